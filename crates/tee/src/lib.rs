//! Both sides of the call into a vault that runs in a trusted execution environment.
//!
//! In the secure world a [`Service`] takes bytes from a normal world that it does not trust, and
//! keeps its vault's records in the [`Platform`]'s secure storage. `optee/` binds it to OP-TEE. In
//! the normal world a `Remote` stands for that vault.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

mod calls;
mod platform;
mod service;
mod store;

#[cfg(feature = "std")]
mod libteec;
#[cfg(feature = "std")]
mod memory;
#[cfg(feature = "std")]
pub mod relay;
#[cfg(feature = "std")]
mod remote;

pub use calls::{CALL, MORE, Start};
#[cfg(feature = "std")]
pub use libteec::Libteec;
#[cfg(feature = "std")]
pub use memory::{MemoryDisk, MemoryObject, MemoryPlatform};
pub use platform::{Object, Platform};
#[cfg(feature = "std")]
pub use remote::{Port, Remote};
use sealmq_wire::envelope::DeviceHeader;
pub use service::Service;

/// The trusted application's name.
pub const UUID: &str = include_str!("../uuid.txt").trim_ascii();

/// The longest payload. A message is held three times over while it is resealed, in a heap of 9 MiB.
pub const MAX_PAYLOAD: usize = 512 << 10;
/// The longest signed policy, which is enough for about 1,300 devices.
pub const MAX_POLICY: usize = 192 << 10;
/// The most devices' secrets, and the most streams' keys, that are kept in the heap.
pub const MAX_CACHED_KEYS: usize = 1024;
/// The longest input: one envelope with the longest topic, and the call that carries them.
pub const MAX_CALL: usize = MAX_ENVELOPE + (65 << 10);

const MAX_ENVELOPE: usize = MAX_PAYLOAD + DeviceHeader::OVERHEAD;
/// The most identities in one command, whose tokens are all in the heap at once.
const MAX_ADDED: usize = 500;
