//! Letting a trickle of input gather, so that one wake-up serves many packets.

use std::mem;
use std::time::Duration;

/// A worker that read this much in one turn has a backlog.
const BACKLOG: usize = 64 << 10;

/// Decides how long a worker rests after each turn.
pub(super) struct Rest {
    length: Duration,
    /// Bytes read in this turn.
    pub read: usize,
    /// When the last turn that read anything ended, with its rest.
    ended: Option<Duration>,
}

impl Rest {
    pub fn new(length: Duration) -> Option<Self> {
        (!length.is_zero()).then_some(Self { length, read: 0, ended: None })
    }

    /// Ends a turn. There is no rest after a pause or in a backlog, and none past `timeout`.
    pub fn take(&mut self, now: Duration, timeout: Option<Duration>) -> Duration {
        let read = mem::take(&mut self.read);
        if read == 0 {
            return Duration::ZERO;
        }
        let trickles = read < BACKLOG && self.ended.is_some_and(|at| now < at + self.length);
        let rest = if trickles { self.length } else { Duration::ZERO };
        let rest = rest.min(timeout.unwrap_or(rest));
        self.ended = Some(now + rest);
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trickle_brings_a_rest() {
        let ms = Duration::from_millis;
        let mut rest = Rest::new(ms(50)).unwrap();
        for (now, read, timeout, expected) in [
            (0, 100, None, 0),
            (2, 100, None, 50),
            (60, 0, None, 0),
            (70, 100, Some(7), 7),
            (80, BACKLOG, None, 0),
            (200, 100, None, 0),
        ] {
            rest.read = read;
            assert_eq!(rest.take(ms(now), timeout.map(ms)), ms(expected), "at {now}");
        }
    }
}
