//! How a device learns the time, and whether its secret is due for renewal.

use crate::envelope::TAG_LEN;
use crate::fields::{Fields, join};
use crate::{FormatError, MemberId, Micros};

/// A device's question.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hello {
    /// The device.
    pub device: MemberId,
    /// The secret under which to answer.
    pub epoch: u16,
    /// Never repeated, so that an old answer is of no use.
    pub nonce: [u8; 16],
}

/// The vault's answer. Its tag covers the [`Hello`] too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HelloReply {
    /// The gateway's time.
    pub time: Micros,
    /// Random bytes for the device to mix into its stream ids.
    pub entropy: [u8; 16],
    /// Whether the device should move to a new secret.
    pub renew: bool,
}

impl Hello {
    /// The first byte: version 1, kind 5.
    pub const FORMAT: u8 = 0x15;

    /// Reads a hello.
    pub fn parse(bytes: &[u8]) -> Result<Self, FormatError> {
        let mut fields = Fields(bytes);
        fields.format(Self::FORMAT)?;
        let hello = Self { device: fields.u32()?, epoch: fields.u16()?, nonce: fields.array()? };
        fields.end(hello)
    }

    /// Its bytes.
    pub fn to_bytes(&self) -> [u8; 23] {
        join(&[&[Self::FORMAT], &self.device.to_be_bytes(), &self.epoch.to_be_bytes(), &self.nonce])
    }
}

impl HelloReply {
    /// The first byte: version 1, kind 6.
    pub const FORMAT: u8 = 0x16;
    /// The length before the tag.
    pub const LEN: usize = 25;

    /// Splits an answer from its tag, without verifying it.
    pub fn parse(bytes: &[u8]) -> Result<(Self, [u8; TAG_LEN]), FormatError> {
        let mut fields = Fields(bytes);
        fields.format(Self::FORMAT)?;
        let (time, entropy) = (fields.time()?, fields.array()?);
        let renew = match fields.u8()? {
            flag @ ..2 => flag == 1,
            _ => return Err(FormatError::Malformed),
        };
        let tag = fields.array()?;
        fields.end((Self { time, entropy, renew }, tag))
    }

    /// The bytes before the tag.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        join(&[&[Self::FORMAT], &self.time.to_be_bytes()[1..], &self.entropy, &[self.renew.into()]])
    }
}
