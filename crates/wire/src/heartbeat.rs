//! What a device says of a topic's progress, so that a dropped tail shows.
//!
//! A heartbeat is the payload of an envelope that has [`Flags::HEARTBEAT`]. It travels on the topic
//! that it tells of, at QoS 1 so that it stays behind the readings, in a stream of its own. It is
//! never spooled or sent again.
//!
//! [`Flags::HEARTBEAT`]: crate::envelope::Flags::HEARTBEAT

use crate::FormatError;
use crate::envelope::StreamId;
use crate::fields::{Fields, join};

/// A heartbeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heartbeat {
    /// Tells one installation of an identity from a copy of it. It is the same in each of its processes.
    pub place: [u8; 8],
    /// The topic's stream of readings.
    pub current: Progress,
    /// The stream before it on this topic.
    pub previous: Progress,
    /// The most seconds until this topic has another message, or 0 if none is promised.
    pub interval: u8,
}

/// How far a stream has come. The default stands for no stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    /// The stream.
    pub stream: StreamId,
    /// One more than the highest sequence number that has a receipt.
    pub count: u32,
}

impl Heartbeat {
    /// The first byte: version 1, kind 8.
    pub const FORMAT: u8 = 0x18;
    /// Its length.
    pub const LEN: usize = 42;

    /// Reads a heartbeat.
    pub fn parse(bytes: &[u8]) -> Result<Self, FormatError> {
        let mut fields = Fields(bytes);
        fields.format(Self::FORMAT)?;
        let place = fields.array()?;
        let mut progress = || Ok(Progress { stream: fields.array()?, count: fields.u32()? });
        let (current, previous) = (progress()?, progress()?);
        let interval = fields.u8()?;
        fields.end(Self { place, current, previous, interval })
    }

    /// Its bytes.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        join(&[
            &[Self::FORMAT],
            &self.place,
            &self.current.stream,
            &self.current.count.to_be_bytes(),
            &self.previous.stream,
            &self.previous.count.to_be_bytes(),
            &[self.interval],
        ])
    }
}
