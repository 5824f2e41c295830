//! sealmq's cryptography: suites, envelopes, receipts, signatures and key wraps. It composes
//! library primitives as `docs/protocol.md` specifies, and touches no file, socket or clock.
//!
//! Without the `alloc` feature only [`device`] and [`suite`] remain, and they use no heap. Then
//! each suite but Ascon is a feature too.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

pub mod device;
pub mod suite;

#[cfg(feature = "alloc")]
pub mod batch;
#[cfg(feature = "alloc")]
pub mod bulletin;
#[cfg(feature = "alloc")]
pub mod channel;
#[cfg(feature = "alloc")]
pub mod enrol;
#[cfg(feature = "alloc")]
pub mod rest;
#[cfg(feature = "alloc")]
pub mod sign;
#[cfg(feature = "alloc")]
pub mod wrap;

mod random;
mod secret;

#[cfg(feature = "std")]
pub use random::OsRandom;
pub use random::Random;
pub use secret::Secret;
