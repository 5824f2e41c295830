//! The two clocks that a session is told.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use sealmq_wire::Micros;

/// A moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// A clock that never steps, from any origin. Timers use this.
    pub steady: Duration,
    /// The machine's idea of the time, which may be wrong.
    pub wall: Micros,
}

impl Now {
    /// Reads the machine's clocks.
    pub fn read() -> Self {
        // A device dates readings by this clock, so it has to run on through a suspend.
        #[cfg(target_os = "linux")]
        let steady = clock_gettime(ClockId::Boottime);
        #[cfg(not(target_os = "linux"))]
        let steady = clock_gettime(ClockId::Monotonic);
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Micros;
        Self { steady: steady.try_into().unwrap_or_default(), wall }
    }
}
