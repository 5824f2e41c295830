//! Which of two readings on one topic is the older, whatever order they arrived in.

use sealmq_wire::envelope::{ChannelHeader, Flags, Origin};
use sealmq_wire::{DAY, Micros, SECOND};

/// A clock that no gateway has set may be this slow and still have its readings count as new.
const UNSET_SLACK: Micros = 30 * SECOND;
/// One that is further behind than this tells nothing.
const LONGEST_SPOOL: Micros = 90 * DAY;
/// A time this far in the future comes from a clock that has stepped, and would outrank all others.
const FUTURE: Micros = 60 * SECOND;

#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    origin: Origin,
    /// When it was taken, as well as that is known.
    time: Micros,
}

impl Stamp {
    pub fn of(header: &ChannelHeader) -> Self {
        let ChannelHeader { flags, origin, device_time, gateway_time, .. } = *header;
        let taken = if flags.has(Flags::TRUSTED_TIME) {
            device_time
        } else if device_time + LONGEST_SPOOL >= gateway_time {
            device_time + UNSET_SLACK
        } else {
            gateway_time
        };
        Self { origin, time: taken.min(gateway_time) }
    }

    pub fn is_older_than(self, held: Self, now: Micros) -> bool {
        if (self.origin.device, self.origin.stream) == (held.origin.device, held.origin.stream) {
            return self.origin.sequence < held.origin.sequence;
        }
        self.time < held.time && held.time <= now.saturating_add(FUTURE)
    }
}
