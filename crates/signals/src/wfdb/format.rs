//! How WFDB signal files store their samples.

/// A storage format. Each variant gives its number in a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// 0: nothing is stored.
    Null,
    /// 8: 8-bit differences from the previous sample.
    Differences,
    /// 16, 24 and 32: two's complement of this many bits, low byte first.
    LittleEndian(u32),
    /// 61: 16-bit two's complement, high byte first.
    BigEndian,
    /// 80 and 160: offset binary of 8 or 16 bits.
    Offset(u32),
    /// 212: two 12-bit samples in three bytes.
    Packed212,
    /// 310: three 10-bit samples in two 16-bit words.
    Packed310,
    /// 311: three 10-bit samples in one 32-bit word.
    Packed311,
    /// 508, 516 and 524: FLAC of 8, 16 or 24 bits.
    Flac(u32),
}

impl Format {
    pub(super) fn from_number(number: u32) -> Option<Self> {
        Some(match number {
            0 => Self::Null,
            8 => Self::Differences,
            16 | 24 | 32 => Self::LittleEndian(number),
            61 => Self::BigEndian,
            80 | 160 => Self::Offset(number / 10),
            212 => Self::Packed212,
            310 => Self::Packed310,
            311 => Self::Packed311,
            508 | 516 | 524 => Self::Flac(number - 500),
            _ => return None,
        })
    }

    /// The value that marks an invalid sample: the lowest that the format can store.
    pub(super) fn sentinel(self) -> Option<i32> {
        let bits = match self {
            Self::Null | Self::Differences => return None,
            Self::LittleEndian(bits) | Self::Offset(bits) | Self::Flac(bits) => bits,
            Self::BigEndian => 16,
            Self::Packed212 => 12,
            Self::Packed310 | Self::Packed311 => 10,
        };
        Some(i32::MIN >> (32 - bits))
    }

    /// How many samples `bytes` uncompressed bytes hold. A file may end inside a group.
    pub(super) fn samples_in(self, bytes: u64) -> u64 {
        match self {
            Self::Packed212 => bytes / 3 * 2 + bytes % 3 / 2,
            Self::Packed310 => bytes / 4 * 3 + bytes % 4 / 2,
            Self::Packed311 => bytes / 4 * 3 + (bytes % 4).saturating_sub(1),
            _ => bytes / self.group_bytes() as u64,
        }
    }

    /// Appends the samples in `bytes`, which start at a group's first byte.
    pub(super) fn unpack(self, bytes: &[u8], out: &mut Vec<i32>) {
        let end = out.len() + self.samples_in(bytes.len() as u64) as usize;
        for group in bytes.chunks(self.group_bytes()) {
            let word = group.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
            match self {
                // Neither has groups of bytes to unpack.
                Self::Null | Self::Flac(_) => return,
                Self::Differences => out.push(signed(word, 8)),
                Self::LittleEndian(bits) => out.push(signed(word, bits)),
                Self::BigEndian => out.push(signed(word.swap_bytes() >> 16, 16)),
                Self::Offset(bits) => out.push(word as i32 - (1 << (bits - 1))),
                Self::Packed212 => {
                    let second = (word >> 4 & 0xf00) | word >> 16;
                    out.extend([word, second].map(|w| signed(w, 12)));
                }
                Self::Packed310 => {
                    let third = (word >> 11 & 0x1f) | (word >> 27) << 5;
                    out.extend([word >> 1, word >> 17, third].map(|w| signed(w, 10)));
                }
                Self::Packed311 => {
                    out.extend([word, word >> 10, word >> 20].map(|w| signed(w, 10)))
                }
            }
        }
        out.truncate(end);
    }

    fn group_bytes(self) -> usize {
        match self {
            Self::Null | Self::Flac(_) | Self::Differences => 1,
            Self::LittleEndian(bits) | Self::Offset(bits) => bits as usize / 8,
            Self::BigEndian => 2,
            Self::Packed212 => 3,
            Self::Packed310 | Self::Packed311 => 4,
        }
    }
}

/// Reads the low `bits` of `word` as two's complement.
fn signed(word: u32, bits: u32) -> i32 {
    (word << (32 - bits)) as i32 >> (32 - bits)
}
