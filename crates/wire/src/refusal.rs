//! The reasons for which a vault, broker or reader refuses a message.

use serde::{Deserialize, Serialize};

use crate::FormatError;

/// Why a message was refused. The discriminant is its number on the wire.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum Refusal {
    /// Truncated, too long, or not an envelope at all.
    #[error("it is not a whole envelope")]
    Malformed = 1,
    /// Its sender or key epoch is unknown or revoked.
    #[error("it was sealed with a key that is unknown or revoked")]
    UnknownKey = 2,
    /// Its bytes or its topic changed after sealing.
    #[error("it was altered after sealing, or moved to another topic")]
    BadTag = 3,
    /// Its signature or proof does not verify.
    #[error("its signature does not verify")]
    BadSignature = 4,
    /// The policy does not give its sender this topic or request.
    #[error("the policy does not let its sender publish there")]
    Forbidden = 5,
    /// The policy does not give its sender this suite.
    #[error("the policy does not let its sender use that cipher suite")]
    Suite = 6,
    /// It is a token, wrap or policy that is spent, expired or superseded.
    #[error("it is expired or superseded")]
    Stale = 7,
    /// It does not fit the heap of a vault that runs in a TEE.
    #[error(
        "it is larger than its gateway's vault takes, which in a TEE is 512 KiB with all its copies"
    )]
    TooLarge = 8,
}

impl Refusal {
    /// Every reason.
    pub const ALL: [Self; 8] = [
        Self::Malformed,
        Self::UnknownKey,
        Self::BadTag,
        Self::BadSignature,
        Self::Forbidden,
        Self::Suite,
        Self::Stale,
        Self::TooLarge,
    ];

    /// The name under which counters show it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::UnknownKey => "unknown_key",
            Self::BadTag => "bad_tag",
            Self::BadSignature => "bad_signature",
            Self::Forbidden => "forbidden",
            Self::Suite => "suite",
            Self::Stale => "stale",
            Self::TooLarge => "too_large",
        }
    }
}

impl TryFrom<u8> for Refusal {
    type Error = FormatError;

    fn try_from(number: u8) -> Result<Self, FormatError> {
        let found = Self::ALL.into_iter().find(|reason| *reason as u8 == number);
        found.ok_or(FormatError::Malformed)
    }
}

impl From<FormatError> for Refusal {
    fn from(_: FormatError) -> Self {
        Self::Malformed
    }
}
