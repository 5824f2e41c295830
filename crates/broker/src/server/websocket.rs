//! MQTT over WebSocket (RFC 6455; MQTT 5, section 6).
//!
//! Frames are unwrapped as their bytes arrive, since packets need not line up with them
//! [MQTT-6.0.0-2]. No frame is ever buffered whole, so MQTT's own limits are the only ones needed.
//! A library that gathers each frame first would hold memory that those limits cannot see.

mod upgrade;

use std::io::{self, ErrorKind};
use std::mem;

use sealmq_mqtt::{Buffer, Flow};

use crate::Outbox;

/// Pings go unanswered while this much is unsent, which bounds what they can queue.
const MAX_PONGS: usize = 4 << 10;

const CONTINUATION: u8 = 0;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;
const FINAL: u8 = 0x80;

#[derive(Default)]
pub(super) struct WebSocket {
    /// The bytes to write to the peer.
    pub output: Buffer,
    secure: bool,
    upgraded: bool,
    /// The unfinished request, frame header or control frame.
    held: Vec<u8>,
    /// What is left of the current data frame, and its mask turned to suit.
    remaining: u64,
    mask: [u8; 4],
    /// Whether a fragmented message is under way.
    fragmented: bool,
}

impl WebSocket {
    pub fn new(secure: bool) -> Self {
        Self { secure, ..Self::default() }
    }

    /// Replaces what the peer sent with the MQTT bytes in it.
    pub fn unwrap(&mut self, input: &mut Buffer, origins: &[String]) -> io::Result<Flow> {
        let mut raw = input.as_slice().to_vec();
        input.clear();
        if !self.upgraded {
            self.held.append(&mut raw);
            let Some(len) = self.upgrade(origins)? else { return Ok(Flow::Drained) };
            raw = mem::take(&mut self.held).split_off(len);
        }
        let mut rest = &mut raw[..];
        while !rest.is_empty() {
            let len = if self.remaining == 0 {
                1
            } else {
                self.remaining.min(rest.len() as u64) as usize
            };
            let (bytes, after) = rest.split_at_mut(len);
            rest = after;
            if self.remaining > 0 {
                unmask(bytes, self.mask);
                self.mask.rotate_left(len % 4);
                self.remaining -= len as u64;
                input.extend(bytes);
            } else if self.take_header_byte(bytes[0])? == Flow::Closed {
                return Ok(Flow::Closed);
            }
        }
        Ok(Flow::Drained)
    }

    /// Queues an outbox as one frame, and gives its length.
    pub fn wrap(&mut self, outbox: &Outbox) -> usize {
        self.put_header(BINARY, outbox.len());
        outbox.pieces().for_each(|piece| self.output.extend(piece));
        outbox.len()
    }

    pub fn say_goodbye(&mut self) {
        if self.upgraded {
            self.put_header(CLOSE, 2);
            self.output.extend(&1000u16.to_be_bytes());
        }
    }

    /// Answers the request once it is whole, and gives its length.
    fn upgrade(&mut self, origins: &[String]) -> io::Result<Option<usize>> {
        let Some((response, outcome)) = upgrade::answer(&self.held, self.secure, origins) else {
            return Ok(None);
        };
        self.output.extend(response.as_bytes());
        self.upgraded = outcome.is_ok();
        outcome.map(Some).map_err(invalid)
    }

    fn take_header_byte(&mut self, byte: u8) -> io::Result<Flow> {
        self.held.push(byte);
        let [first, second, ref rest @ ..] = self.held[..] else { return Ok(Flow::More) };
        let (opcode, last, short) = (first & 0x0f, first & FINAL != 0, second & 0x7f);
        let allowed = match opcode {
            CONTINUATION => self.fragmented,
            BINARY => !self.fragmented,
            CLOSE | PING | PONG => last && short < 126,
            _ => false, // Text included [MQTT-6.0.0-1].
        };
        if !allowed || first & 0x70 != 0 || second & 0x80 == 0 {
            return Err(invalid("a WebSocket frame is not masked binary data or a control frame"));
        }
        let extended = [0, 2, 8][usize::from(short.saturating_sub(125))];
        let Some((len, rest)) = rest.split_at_checked(extended) else { return Ok(Flow::More) };
        let Some((&mask, body)) = rest.split_first_chunk() else { return Ok(Flow::More) };
        match opcode {
            CONTINUATION | BINARY => {
                let long = len.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
                self.remaining = if extended == 0 { short.into() } else { long };
                (self.mask, self.fragmented) = (mask, !last);
            }
            _ if body.len() < short.into() => return Ok(Flow::More),
            CLOSE => return Ok(Flow::Closed),
            PING if self.output.len() < MAX_PONGS => {
                let mut body = body.to_vec();
                unmask(&mut body, mask);
                self.put_header(PONG, body.len());
                self.output.extend(&body);
            }
            _ => {}
        }
        self.held.clear();
        Ok(Flow::More)
    }

    fn put_header(&mut self, opcode: u8, len: usize) {
        let long = (len as u64).to_be_bytes();
        let (short, extended) = match len {
            ..126 => (len as u8, &long[8..]),
            126..65_536 => (126, &long[6..]),
            _ => (127, &long[..]),
        };
        self.output.extend(&[FINAL | opcode, short]);
        self.output.extend(extended);
    }
}

fn unmask(bytes: &mut [u8], mask: [u8; 4]) {
    bytes.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
