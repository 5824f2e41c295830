//! A checksummed, segmented, append-only log. The broker's log, a device's spool and a reader's
//! position are each one of these.
//!
//! The log reaches storage only through [`Disk`], so tests can swap a [`Folder`] for a [`SimDisk`]
//! and cut its power.

#![forbid(unsafe_code)]

mod cursor;
#[cfg(target_os = "linux")]
mod direct;
mod disk;
mod log;
mod record;
mod recover;
mod sim;

pub use cursor::{Cursor, Record};
pub use disk::{Disk, File, Folder, read_whole, replace_whole};
pub use log::{Log, Position, Segment, SyncJob};
pub use record::{MAX_RECORD, RECORD_OVERHEAD};
pub use recover::{Damage, settled_len};
pub use sim::SimDisk;
