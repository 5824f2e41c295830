//! The bytes of a segment: [`MAGIC`], then records, each a header and a body.

use std::sync::LazyLock;

use crc32fast::Hasher;

use crate::Position;

/// The longest body.
pub const MAX_RECORD: usize = 64 << 20;
/// The bytes that a record adds to its body.
pub const RECORD_OVERHEAD: usize = 16;

/// A segment that was written in whole blocks may end in fewer than this many zeroes.
pub(crate) const BLOCK: usize = 4096;
/// Opens each segment. The last byte is the format's version.
pub(crate) const MAGIC: [u8; 8] = *b"sealmqL\x01";

pub(crate) struct Header {
    pub len: usize,
    /// How far before this record the log was known to be durable when it was appended. Recovery
    /// uses it to tell a torn write from later decay.
    pub unsynced: u32,
    body_sum: u32,
}

impl Header {
    pub fn encode(position: Position, unsynced: u64, body: &[u8]) -> [u8; RECORD_OVERHEAD] {
        let mut bytes = [0; RECORD_OVERHEAD];
        bytes[..4].copy_from_slice(&(body.len() as u32).to_be_bytes());
        bytes[4..8].copy_from_slice(&u32::try_from(unsynced).unwrap_or(u32::MAX).to_be_bytes());
        bytes[8..12].copy_from_slice(&checksum(body).to_be_bytes());
        let sum = header_sum(position, &bytes);
        bytes[12..].copy_from_slice(&sum.to_be_bytes());
        bytes
    }

    /// The header at the start of `bytes`, if an intact one was written at `position`.
    pub fn decode(position: Position, bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.first_chunk::<RECORD_OVERHEAD>()?;
        let word = |index: usize| u32::from_be_bytes(bytes.as_chunks().0[index]);
        let header = Self { len: word(0) as usize, unsynced: word(1), body_sum: word(2) };
        let plausible = (1..=MAX_RECORD).contains(&header.len);
        (plausible && word(3) == header_sum(position, bytes)).then_some(header)
    }

    pub fn matches(&self, body: &[u8]) -> bool {
        checksum(body) == self.body_sum
    }
}

/// Covers the position too, so that a record copied elsewhere is not taken for one.
fn header_sum(position: Position, header: &[u8; RECORD_OVERHEAD]) -> u32 {
    let mut covered = [0; 16];
    covered[..12].copy_from_slice(&header[..12]);
    covered[12..].copy_from_slice(&(position as u32).to_be_bytes());
    checksum(&covered)
}

fn checksum(bytes: &[u8]) -> u32 {
    // Making a hasher probes the processor; cloning one does not.
    static EMPTY: LazyLock<Hasher> = LazyLock::new(Hasher::new);
    let mut hasher = EMPTY.clone();
    hasher.update(bytes);
    hasher.finalize()
}
