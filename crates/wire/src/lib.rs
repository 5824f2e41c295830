//! The formats that sealmq's parts exchange: envelope headers, topics, the policy and the vault's
//! messages. There are no ciphers here, so the broker can use all of it without holding a key.
//!
//! `docs/protocol.md` specifies each format. Without the `alloc` feature only the parts that a
//! device needs remain, and they use no heap.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

pub mod envelope;
pub mod heartbeat;
pub mod hello;
pub mod login_token;
pub mod receipt;
pub mod topic;

#[cfg(feature = "alloc")]
pub mod access;
#[cfg(feature = "alloc")]
pub mod bulletin;
#[cfg(feature = "alloc")]
pub mod control;
#[cfg(feature = "alloc")]
pub mod link;
#[cfg(feature = "alloc")]
pub mod login;
#[cfg(feature = "alloc")]
pub mod message;
#[cfg(feature = "alloc")]
pub mod policy;
#[cfg(feature = "alloc")]
pub mod ranges;
#[cfg(feature = "alloc")]
pub mod repair;
#[cfg(feature = "alloc")]
pub mod report;
#[cfg(feature = "alloc")]
pub mod versioned;

mod fields;
mod refusal;
mod suite;

pub use refusal::Refusal;
pub use suite::{Suite, UnknownSuite};

/// The largest payload: a 16 MiB image.
pub const MAX_PAYLOAD: usize = 16 << 20;

/// The number that stands for an identity in envelopes. The policy maps it to a name.
pub type MemberId = u32;

/// Microseconds since the Unix epoch.
pub type Micros = u64;

/// One second, in [`Micros`].
pub const SECOND: Micros = 1_000_000;

/// One day, in [`Micros`].
pub const DAY: Micros = 86_400 * SECOND;

/// A reading is live if its time is trusted and this close to the observer's.
pub const LIVE_WITHIN: Micros = 5 * SECOND;

/// Why bytes are not the format that was expected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    /// The bytes end before the format does.
    #[error("it is cut short")]
    Truncated,
    /// The version byte is not one that this release reads.
    #[error("its format ({0}) is unknown here; if a newer sealmq wrote it, upgrade this one")]
    Version(u8),
    /// A field holds a value that the format forbids.
    #[error("it is malformed")]
    Malformed,
}
