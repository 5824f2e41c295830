//! The vault's answer to a run of a device's messages.

use crate::envelope::{StreamId, TAG_LEN};
use crate::fields::{Fields, join};
use crate::{FormatError, Refusal};

/// Says that messages `first..=last` of a stream are on the gateway's disk, or never will be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Receipt {
    /// The stream.
    pub stream: StreamId,
    /// The first sequence number that it covers.
    pub first: u32,
    /// The last.
    pub last: u32,
    /// Why the vault refused them, if it did.
    pub refusal: Option<Refusal>,
}

impl Receipt {
    /// The first byte: version 1, kind 4.
    pub const FORMAT: u8 = 0x14;
    /// The length before the tag.
    pub const LEN: usize = 22;

    /// Says that every envelope of a stream that is longer than `most` is refused. That length takes
    /// the place of the last sequence number.
    pub fn limit(stream: StreamId, most: u32) -> Self {
        Self { stream, first: 0, last: most, refusal: Some(Refusal::TooLarge) }
    }

    /// Whether it answers the envelope of `len` bytes that has this place in its stream.
    pub fn covers(&self, sequence: u32, len: usize) -> bool {
        match self.refusal {
            Some(Refusal::TooLarge) => len > self.last as usize,
            _ => (self.first..=self.last).contains(&sequence),
        }
    }

    /// What the key of its tag is bound to, on a stream that carries `topic`. For a
    /// [`limit`](Self::limit) that is no valid topic, so a device that knows of none ignores it.
    #[cfg(feature = "alloc")]
    pub fn key_topic<'a>(&self, topic: &'a str) -> alloc::borrow::Cow<'a, str> {
        match self.refusal {
            Some(Refusal::TooLarge) => [topic, "\0limit"].concat().into(),
            _ => topic.into(),
        }
    }

    /// Splits a receipt from its tag, without verifying it.
    pub fn parse(bytes: &[u8]) -> Result<(Self, [u8; TAG_LEN]), FormatError> {
        let mut fields = Fields(bytes);
        fields.format(Self::FORMAT)?;
        let receipt = Self {
            stream: fields.array()?,
            first: fields.u32()?,
            last: fields.u32()?,
            refusal: match fields.u8()? {
                0 => None,
                reason => Some(reason.try_into()?),
            },
        };
        let tag = fields.array()?;
        if receipt.first > receipt.last {
            return Err(FormatError::Malformed);
        }
        fields.end((receipt, tag))
    }

    /// The bytes that the tag covers.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        join(&[
            &[Self::FORMAT],
            &self.stream,
            &self.first.to_be_bytes(),
            &self.last.to_be_bytes(),
            &[self.refusal.map_or(0, |reason| reason as u8)],
        ])
    }
}
