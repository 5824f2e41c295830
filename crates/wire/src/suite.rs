//! The names and numbers of the cipher suites.

use core::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::FormatError;

/// An AEAD with a 16-byte tag. The discriminant is its number on the wire.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
#[repr(u8)]
pub enum Suite {
    /// AES-256-GCM.
    #[default]
    Aes256Gcm = 1,
    /// ChaCha20-Poly1305.
    ChaCha20Poly1305 = 2,
    /// Salsa20, then keyed BLAKE2b over the ciphertext, with separate keys.
    Salsa20Blake2b = 3,
    /// AES-128-GCM.
    Aes128Gcm = 4,
    /// Ascon-AEAD128 (NIST SP 800-232): the smallest code, for microcontrollers.
    AsconAead128 = 5,
    /// AEGIS-128L: very fast wherever the processor has AES instructions.
    Aegis128L = 6,
    /// AEGIS-256.
    Aegis256 = 7,
    /// AEGIS-128X2: two AEGIS-128L states side by side, for processors with vector AES.
    Aegis128X2 = 8,
}

/// A name that is not a suite's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "unknown suite; use aes-256-gcm, aes-128-gcm, chacha20-poly1305, salsa20-blake2b, \
     ascon-aead128, aegis-128l, aegis-128x2 or aegis-256"
)]
pub struct UnknownSuite;

impl Suite {
    /// Every suite.
    pub const ALL: [Self; 8] = [
        Self::Aes256Gcm,
        Self::ChaCha20Poly1305,
        Self::Salsa20Blake2b,
        Self::Aes128Gcm,
        Self::AsconAead128,
        Self::Aegis128L,
        Self::Aegis256,
        Self::Aegis128X2,
    ];

    /// The name that settings and flags use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aes256Gcm => "aes-256-gcm",
            Self::ChaCha20Poly1305 => "chacha20-poly1305",
            Self::Salsa20Blake2b => "salsa20-blake2b",
            Self::Aes128Gcm => "aes-128-gcm",
            Self::AsconAead128 => "ascon-aead128",
            Self::Aegis128L => "aegis-128l",
            Self::Aegis256 => "aegis-256",
            Self::Aegis128X2 => "aegis-128x2",
        }
    }
}

impl From<Suite> for u8 {
    fn from(suite: Suite) -> u8 {
        suite as u8
    }
}

impl TryFrom<u8> for Suite {
    type Error = FormatError;

    fn try_from(number: u8) -> Result<Self, FormatError> {
        let found = Self::ALL.into_iter().find(|suite| *suite as u8 == number);
        found.ok_or(FormatError::Malformed)
    }
}

impl FromStr for Suite {
    type Err = UnknownSuite;

    fn from_str(name: &str) -> Result<Self, UnknownSuite> {
        let found = Self::ALL.into_iter().find(|suite| suite.name().eq_ignore_ascii_case(name));
        found.ok_or(UnknownSuite)
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
