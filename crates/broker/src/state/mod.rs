//! The tables that a core keeps. Each looks after itself; `engine` holds the rules that join them.

pub(crate) mod ahead;
pub(crate) mod connection;
pub(crate) mod journal;
pub(crate) mod landmarks;
mod memory;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod retained;
pub(crate) mod router;
pub(crate) mod seen;
pub(crate) mod session;
pub(crate) mod stamp;
pub(crate) mod subject;
pub(crate) mod window;

/// The broker's clock: milliseconds that start from the wall clock when a core opens, and then
/// follow the monotonic clock alone.
pub(crate) type Millis = u64;

/// A session's number in the log, never reused.
pub(crate) type SessionKey = u64;

/// A session's place in memory.
pub(crate) type Slot = u32;

pub(crate) fn millis(duration: std::time::Duration) -> Millis {
    // Small enough that sums of times never overflow.
    duration.as_millis().min(1 << 60) as Millis
}

pub(crate) fn seconds(count: u32) -> Millis {
    Millis::from(count) * 1000
}
