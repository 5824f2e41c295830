//! The readable parts of the three envelopes: from a device, from the broker on behalf of an
//! unmodified client, and from a vault to a channel's readers.

use serde::{Deserialize, Serialize};

use crate::fields::{Fields, join};
use crate::{FormatError, MAX_PAYLOAD, MemberId, Micros, Suite};

/// The length of every suite's tag.
pub const TAG_LEN: usize = 16;
/// The most messages under one signature.
pub const MAX_LEAVES: usize = 64;
/// The longest envelope of any kind.
pub const MAX_ENVELOPE: usize = MAX_PAYLOAD + ChannelHeader::LEN + TAG_LEN + Proof::MAX_LEN;

/// One device on one topic since one start.
pub type StreamId = [u8; 12];

/// A message's identity, the same at every hop and on every resend.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The device or client that published it.
    pub device: MemberId,
    /// Its stream.
    pub stream: StreamId,
    /// Its place in the stream, from 0.
    pub sequence: u32,
}

/// Authenticated facts about a message. A channel envelope keeps those that the device set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags(u8);

/// What precedes the ciphertext in a device's envelope.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeviceHeader {
    /// The suite that sealed it.
    pub suite: Suite,
    /// Its flags.
    pub flags: Flags,
    /// Which of the device's secrets sealed it.
    pub epoch: u16,
    /// Its identity.
    pub origin: Origin,
    /// When the device sealed it.
    pub time: Micros,
}

/// What the broker puts before an unmodified client's plaintext, for the vault alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AttestedHeader {
    /// [`Flags::RETAIN`] and [`Flags::BEST_EFFORT`], as the PUBLISH packet had them.
    pub flags: Flags,
    /// The client's id in the policy, with a stream and sequence of the broker's choosing.
    pub origin: Origin,
}

/// What precedes the ciphertext in a channel envelope.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChannelHeader {
    /// The suite that sealed it.
    pub suite: Suite,
    /// Its flags.
    pub flags: Flags,
    /// The gateway whose vault sealed it.
    pub gateway: MemberId,
    /// Which of that gateway's channel keys sealed it.
    pub epoch: u32,
    /// Random bytes that the vault mixes into the cipher key, so that it needs no durable counter.
    pub salt: [u8; 12],
    /// The nonce: how many messages the vault sealed before with this salt.
    pub counter: u32,
    /// The identity that it had in the device's envelope.
    pub origin: Origin,
    /// When the device sealed it.
    pub device_time: Micros,
    /// When the vault resealed it.
    pub gateway_time: Micros,
}

/// A channel envelope, split but not verified.
#[derive(Debug, Clone, Copy)]
pub struct ChannelEnvelope<'a> {
    /// The header.
    pub header: ChannelHeader,
    /// The header's bytes, the ciphertext and the tag: what the Merkle leaf covers.
    pub sealed: &'a [u8],
    /// What ties it to the gateway's signature.
    pub proof: Proof<'a>,
}

/// The path from one leaf to a signed Merkle root.
#[derive(Debug, Clone, Copy)]
pub struct Proof<'a> {
    /// The sibling of each node on the path that has one, from the leaf up.
    pub siblings: &'a [[u8; 32]],
    /// The gateway's Ed25519 signature.
    pub signature: &'a [u8; 64],
    /// The leaf's place in its batch.
    pub index: u8,
    /// The number of leaves in the batch.
    pub count: u8,
}

impl Flags {
    /// No flag.
    pub const NONE: Self = Self(0);
    /// Brokers keep it as the topic's retained value.
    pub const RETAIN: Self = Self(1);
    /// QoS 0: it has no receipt and is not resent.
    pub const BEST_EFFORT: Self = Self(2);
    /// The device's time came from a gateway's hello.
    pub const TRUSTED_TIME: Self = Self(4);
    /// An unmodified client sent it as plaintext, so only the broker vouches for its origin.
    pub const ATTESTED: Self = Self(8);
    /// It tells of a stream's progress and holds no reading.
    pub const HEARTBEAT: Self = Self(16);
    /// An alarm, which may overtake backfill.
    pub const URGENT: Self = Self(32);
    /// It was resealed for one reader, under that reader's own key.
    pub const PRIVATE: Self = Self(64);

    /// Whether `flag` is set.
    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// These flags, and `flag` too if `on`.
    #[must_use]
    #[inline]
    pub fn with(self, flag: Self, on: bool) -> Self {
        Self(self.0 | if on { flag.0 } else { 0 })
    }

    /// These flags, less `flag`.
    #[must_use]
    pub fn without(self, flag: Self) -> Self {
        Self(self.0 & !flag.0)
    }

    fn read(fields: &mut Fields<'_>) -> Result<Self, FormatError> {
        match fields.u8()? {
            bits @ ..128 => Ok(Self(bits)),
            _ => Err(FormatError::Malformed),
        }
    }
}

impl Origin {
    fn read(fields: &mut Fields<'_>) -> Result<Self, FormatError> {
        Ok(Self { device: fields.u32()?, stream: fields.array()?, sequence: fields.u32()? })
    }

    #[inline]
    fn to_bytes(self) -> [u8; 20] {
        join(&[&self.device.to_be_bytes(), &self.stream, &self.sequence.to_be_bytes()])
    }
}

impl DeviceHeader {
    /// The first byte: version 1, kind 1.
    pub const FORMAT: u8 = 0x11;
    /// The header's length.
    pub const LEN: usize = 32;
    /// What a device envelope adds to its payload.
    pub const OVERHEAD: usize = Self::LEN + TAG_LEN;

    /// Reads the header of a whole envelope.
    pub fn parse(envelope: &[u8]) -> Result<Self, FormatError> {
        let mut fields = Fields(envelope);
        fields.format(Self::FORMAT)?;
        let header = Self {
            suite: fields.u8()?.try_into()?,
            flags: Flags::read(&mut fields)?,
            epoch: fields.u16()?,
            origin: Origin::read(&mut fields)?,
            time: fields.time()?,
        };
        check_body(fields.0)?;
        Ok(header)
    }

    /// The header's bytes.
    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        join(&[
            &[Self::FORMAT, self.suite as u8, self.flags.0],
            &self.epoch.to_be_bytes(),
            &self.origin.to_bytes(),
            &self.time.to_be_bytes()[1..],
        ])
    }
}

impl AttestedHeader {
    /// The first byte: version 1, kind 3.
    pub const FORMAT: u8 = 0x13;
    /// The header's length.
    pub const LEN: usize = 22;

    /// Splits an attested envelope into its header and the plaintext.
    pub fn parse(envelope: &[u8]) -> Result<(Self, &[u8]), FormatError> {
        let mut fields = Fields(envelope);
        fields.format(Self::FORMAT)?;
        let header = Self { flags: Flags::read(&mut fields)?, origin: Origin::read(&mut fields)? };
        if fields.0.len() > MAX_PAYLOAD {
            return Err(FormatError::Malformed);
        }
        Ok((header, fields.0))
    }

    /// The header's bytes.
    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        join(&[&[Self::FORMAT, self.flags.0], &self.origin.to_bytes()])
    }
}

impl ChannelHeader {
    /// The first byte: version 1, kind 2.
    pub const FORMAT: u8 = 0x12;
    /// The header's length.
    pub const LEN: usize = 61;

    /// The header's bytes.
    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        join(&[
            &[Self::FORMAT, self.suite as u8, self.flags.0],
            &self.gateway.to_be_bytes(),
            &self.epoch.to_be_bytes(),
            &self.mark(),
            &self.origin.to_bytes(),
            &self.device_time.to_be_bytes()[1..],
            &self.gateway_time.to_be_bytes()[1..],
        ])
    }

    /// The salt and counter, which no other envelope has.
    #[inline]
    pub fn mark(&self) -> [u8; 16] {
        join(&[&self.salt, &self.counter.to_be_bytes()])
    }
}

impl<'a> ChannelEnvelope<'a> {
    /// Splits an envelope, checking only its shape.
    pub fn parse(envelope: &'a [u8]) -> Result<Self, FormatError> {
        let mut fields = Fields(envelope);
        fields.format(ChannelHeader::FORMAT)?;
        let header = ChannelHeader {
            suite: fields.u8()?.try_into()?,
            flags: Flags::read(&mut fields)?,
            gateway: fields.u32()?,
            epoch: fields.u32()?,
            salt: fields.array()?,
            counter: fields.u32()?,
            origin: Origin::read(&mut fields)?,
            device_time: fields.time()?,
            gateway_time: fields.time()?,
        };
        let (rest, &[index, count]) = fields.0.split_last_chunk().ok_or(FormatError::Truncated)?;
        if index >= count || usize::from(count) > MAX_LEAVES {
            return Err(FormatError::Malformed);
        }
        let (rest, signature) = rest.split_last_chunk().ok_or(FormatError::Truncated)?;
        let path_len = 32 * Proof::path(index.into(), count.into()).count();
        let body_len = rest.len().checked_sub(path_len).ok_or(FormatError::Truncated)?;
        let (body, path) = rest.split_at(body_len);
        check_body(body)?;
        Ok(Self {
            header,
            sealed: &envelope[..ChannelHeader::LEN + body_len],
            proof: Proof { siblings: path.as_chunks().0, signature, index, count },
        })
    }
}

impl Proof<'_> {
    /// The longest proof: six siblings, the signature, the index and the count.
    pub const MAX_LEN: usize = 6 * 32 + 64 + 2;

    /// The level and place of each sibling of leaf `index` of `count`, from the leaf up. The last
    /// node of a level with an odd number of nodes has none, and moves up unchanged.
    pub fn path(index: usize, count: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..MAX_LEAVES.ilog2() as usize)
            .map(move |level| (level, (index >> level) ^ 1))
            .filter(move |&(level, sibling)| sibling << level < count)
    }

    /// The length of that leaf's proof.
    pub fn len_for(index: usize, count: usize) -> usize {
        32 * Self::path(index, count).count() + 64 + 2
    }
}

fn check_body(body: &[u8]) -> Result<(), FormatError> {
    match body.len().checked_sub(TAG_LEN) {
        None => Err(FormatError::Truncated),
        Some(..=MAX_PAYLOAD) => Ok(()),
        Some(_) => Err(FormatError::Malformed),
    }
}
