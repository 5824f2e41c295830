//! How firmware logs in to the plain listener, with any MQTT 3.1.1 or 5 client.
//!
//! The device gives its name as both user name and client id, and a token in hex as the password.
//! The broker passes the token's bytes to its vault on the device's request topic, and lets the
//! device in if the verdict is `Handled`.

use crate::envelope::TAG_LEN;
use crate::fields::{Fields, join};
use crate::{FormatError, MemberId};

/// One login of one device at one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LoginToken {
    /// The device.
    pub device: MemberId,
    /// Which of its secrets made the tag.
    pub epoch: u16,
    /// Higher than in every token that the device made before.
    pub count: u64,
}

impl LoginToken {
    /// The first byte: version 1, kind 10.
    pub const FORMAT: u8 = 0x1a;
    /// The length before the tag.
    pub const LEN: usize = 15;

    /// Splits a token from its tag, without verifying it.
    pub fn parse(bytes: &[u8]) -> Result<(Self, [u8; TAG_LEN]), FormatError> {
        let mut fields = Fields(bytes);
        fields.format(Self::FORMAT)?;
        let (device, epoch) = (fields.u32()?, fields.u16()?);
        let (count, tag) = (u64::from_be_bytes(fields.array()?), fields.array()?);
        fields.end((Self { device, epoch, count }, tag))
    }

    /// The bytes before the tag.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        join(&[
            &[Self::FORMAT],
            &self.device.to_be_bytes(),
            &self.epoch.to_be_bytes(),
            &self.count.to_be_bytes(),
        ])
    }
}
