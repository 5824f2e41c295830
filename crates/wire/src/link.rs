//! The byte stream between a broker and its vault.
//!
//! Both directions carry frames: a four-byte length, a version byte, then items. The broker's items
//! are `(topic, payload)` and nothing else. The vault gives exactly one [`Verdict`] for each, in
//! order, and may put other [`Output`]s between them or send those unasked. The broker acts on
//! outputs in the order given, so that a key is in the log before the data that needs it.
//!
//! The vault signs each frame's envelopes 64 at a time, so full frames are cheapest. Its socket
//! blocks, so the broker must keep reading while it has something to write.

use alloc::{boxed::Box, vec::Vec};

use crate::access::Access;
use crate::envelope::MAX_ENVELOPE;
use crate::fields::Fields;
use crate::repair::Order;
use crate::{FormatError, Refusal, versioned};

/// The longest frame that a vault reads. A broker starts a new frame once one holds [`FULL_FRAME`]
/// bytes, so that it never passes this.
pub const MAX_REQUEST: usize = FULL_FRAME + MAX_ENVELOPE + (1 << 17);
/// The size at which a frame counts as full.
pub const FULL_FRAME: usize = 256 << 10;
/// The longest frame that a broker reads. The access table of a large site comes in one.
pub const MAX_REPLY: usize = 256 << 20;

const VERSION: u8 = 1;

/// The vault's answer to one item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// The channel envelope to publish on the item's topic in its place.
    Sealed(&'a [u8]),
    /// It was a control message, and has been acted on.
    Handled,
    /// It was refused.
    Refused(Refusal),
}

/// An item from the vault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Output<'a> {
    /// The answer to the oldest unanswered item.
    Verdict(Verdict<'a>),
    /// A control message or a security event to publish at QoS 1.
    Publish {
        /// Its topic.
        topic: &'a str,
        /// Its payload. An empty one that is retained clears the retained value.
        payload: &'a [u8],
        /// Whether it is retained.
        retain: bool,
        /// Its message expiry interval in seconds, or 0 for none.
        expiry: u32,
    },
    /// A receipt to publish at QoS 0, once all that came before it is on disk.
    Receipt {
        /// Its topic.
        topic: &'a str,
        /// Its payload.
        payload: &'a [u8],
    },
    /// A control message to publish at QoS 0 at once, for someone who is connected and waiting; or
    /// this node's status, which is retained too.
    Reply {
        /// Its topic.
        topic: &'a str,
        /// Its payload.
        payload: &'a [u8],
    },
    /// A change to who may do what.
    Access(Box<Access>),
    /// Messages to send again from the log.
    Resend(Box<Order>),
}

/// Marks a frame that is being written at the end of a buffer.
#[derive(Debug, Clone, Copy)]
#[must_use = "a frame has no length until it is ended"]
pub struct OpenFrame(usize);

impl OpenFrame {
    /// Starts a frame.
    pub fn begin(out: &mut Vec<u8>) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0, 0, 0, 0, VERSION]);
        Self(start)
    }

    /// The bytes of items so far.
    pub fn filled(self, out: &[u8]) -> usize {
        out.len() - self.0 - 5
    }

    /// Ends the frame, or takes it back if it has no items.
    pub fn end(self, out: &mut Vec<u8>) {
        match self.filled(out) {
            0 => out.truncate(self.0),
            len => out[self.0..self.0 + 4].copy_from_slice(&(len as u32 + 1).to_be_bytes()),
        }
    }
}

/// Finds the frame at the start of `stream`: its items and the bytes that it takes, or `None` if it
/// has not all arrived. A length past `limit` is an error at once.
pub fn frame(stream: &[u8], limit: usize) -> Result<Option<(&[u8], usize)>, FormatError> {
    let mut fields = Fields(stream);
    let Ok(len) = fields.u32().map(|len| len as usize) else { return Ok(None) };
    if len > limit {
        return Err(FormatError::Malformed);
    }
    let Ok(body) = fields.bytes(len) else { return Ok(None) };
    let mut body = Fields(body);
    body.format(VERSION)?;
    Ok(Some((body.0, 4 + len)))
}

/// Appends a broker's item, whose payload is `parts` joined.
pub fn put_item(out: &mut Vec<u8>, topic: &str, parts: &[&[u8]]) {
    out.extend_from_slice(&(topic.len() as u16).to_be_bytes());
    out.extend_from_slice(topic.as_bytes());
    put_bytes(out, parts);
}

/// Takes the next of a broker's items from the front of `items`.
pub fn take_item<'a>(items: &mut &'a [u8]) -> Result<(&'a str, &'a [u8]), FormatError> {
    let mut fields = Fields(items);
    let item = read_item(&mut fields)?;
    *items = fields.0;
    Ok(item)
}

/// Appends the start of a [`Verdict::Sealed`], whose `len` bytes the caller then appends.
pub fn begin_sealed(out: &mut Vec<u8>, len: usize) {
    out.push(SEALED);
    out.extend_from_slice(&(len as u32).to_be_bytes());
}

impl<'a> Output<'a> {
    /// Appends this item to an open frame.
    pub fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Verdict(Verdict::Sealed(envelope)) => {
                begin_sealed(out, envelope.len());
                out.extend_from_slice(envelope);
            }
            Self::Verdict(Verdict::Handled) => out.push(HANDLED),
            Self::Verdict(Verdict::Refused(reason)) => out.extend([REFUSED, reason as u8]),
            Self::Publish { topic, payload, retain, expiry } => {
                out.extend([PUBLISH, retain.into()]);
                out.extend(expiry.to_be_bytes());
                put_item(out, topic, &[payload]);
            }
            Self::Receipt { topic, payload } => {
                out.push(RECEIPT);
                put_item(out, topic, &[payload]);
            }
            Self::Reply { topic, payload } => {
                out.push(REPLY);
                put_item(out, topic, &[payload]);
            }
            Self::Access(ref access) => {
                out.push(ACCESS);
                put_bytes(out, &[&versioned::encode(access)]);
            }
            Self::Resend(ref order) => {
                out.push(RESEND);
                put_bytes(out, &[&versioned::encode(order)]);
            }
        }
    }

    /// Takes the next of a vault's items from the front of `items`.
    pub fn take(items: &mut &'a [u8]) -> Result<Self, FormatError> {
        let fields = &mut Fields(items);
        let output = match fields.u8()? {
            SEALED => Self::Verdict(Verdict::Sealed(read_bytes(fields)?)),
            HANDLED => Self::Verdict(Verdict::Handled),
            REFUSED => Self::Verdict(Verdict::Refused(fields.u8()?.try_into()?)),
            PUBLISH => {
                let (retain, expiry) = (fields.u8()? != 0, fields.u32()?);
                let (topic, payload) = read_item(fields)?;
                Self::Publish { topic, payload, retain, expiry }
            }
            RECEIPT => {
                read_item(fields).map(|(topic, payload)| Self::Receipt { topic, payload })?
            }
            REPLY => read_item(fields).map(|(topic, payload)| Self::Reply { topic, payload })?,
            ACCESS => Self::Access(versioned::decode(read_bytes(fields)?)?),
            RESEND => Self::Resend(versioned::decode(read_bytes(fields)?)?),
            _ => return Err(FormatError::Malformed),
        };
        *items = fields.0;
        Ok(output)
    }
}

const SEALED: u8 = 1;
const HANDLED: u8 = 2;
const REFUSED: u8 = 3;
const PUBLISH: u8 = 4;
const RECEIPT: u8 = 5;
const REPLY: u8 = 6;
const ACCESS: u8 = 7;
const RESEND: u8 = 8;

fn put_bytes(out: &mut Vec<u8>, parts: &[&[u8]]) {
    let len: usize = parts.iter().map(|part| part.len()).sum();
    out.extend_from_slice(&(len as u32).to_be_bytes());
    for part in parts {
        out.extend_from_slice(part);
    }
}

fn read_bytes<'a>(fields: &mut Fields<'a>) -> Result<&'a [u8], FormatError> {
    let len = fields.u32()?;
    fields.bytes(len as usize)
}

fn read_item<'a>(fields: &mut Fields<'a>) -> Result<(&'a str, &'a [u8]), FormatError> {
    let len = fields.u16()?;
    let topic = str::from_utf8(fields.bytes(len.into())?).map_err(|_| FormatError::Malformed)?;
    Ok((topic, read_bytes(fields)?))
}
