//! Telling live readings from backfill across a step of this machine's clock, or of a device's.
//!
//! Devices keep time on steady clocks, so after a step they still go by this clock's old setting,
//! until each is given the new one. A time may thus be current by one setting and old by another.

use std::time::Duration;

use foldhash::HashMap;
use sealmq_client::Origin;
use sealmq_client::sans_io::Now;
use sealmq_wire::MemberId;
use sealmq_wire::envelope::StreamId;

use crate::time::{self, Millis, SECOND};

/// As a reader has it.
const LIVE_WITHIN: Millis = 5 * SECOND;
/// An old setting of the clock is dropped once no device has gone by it for this long.
const UNUSED_FOR: Duration = Duration::from_secs(90);
/// Past this many streams, it starts afresh.
const MAX_STREAMS: usize = 100_000;

/// A setting is the machine's time less its steady clock.
#[derive(Default)]
pub struct Clocks {
    setting: Option<Millis>,
    /// Earlier ones, each with when it was last of use.
    earlier: Vec<(Millis, Duration)>,
    streams: HashMap<(MemberId, StreamId), Stream>,
}

/// A stream's latest message.
#[derive(Clone, Copy)]
struct Stream {
    /// The one that it goes by.
    setting: Millis,
    time: Millis,
    /// When it came, on the steady clock.
    came: Millis,
    /// Whether it came soon after the one before.
    brisk: bool,
    /// Since when the stream has been current only by another setting.
    doubted: Option<Millis>,
}

impl Clocks {
    /// If a message that was sealed at `time` is live, this gives its time by the present setting.
    pub fn live(&mut self, now: Now, origin: Origin, time: Millis) -> Option<Millis> {
        let (came, present) = (now.steady.as_millis() as Millis, self.read(now));
        let is_current = |setting: &Millis| (setting + came - time).abs() <= LIVE_WITHIN;
        let fitting = Some(present).filter(is_current).or_else(|| {
            let (old, used) = self.earlier.iter_mut().find(|(old, _)| is_current(old))?;
            *used = now.steady;
            Some(*old)
        });
        if self.streams.len() > MAX_STREAMS {
            self.streams.clear();
        }
        let new =
            Stream { setting: fitting.unwrap_or(present), time, came, brisk: true, doubted: None };
        let stream = self.streams.entry((origin.device, origin.stream)).or_insert(new);
        let last = *stream;
        let doubted = fitting.filter(|_| last.goes_on_behind(time, came));
        // A backlog is soon past the age at which it looks live. What stays so has a new setting.
        let doubted = doubted.map(|_| last.doubted.unwrap_or(came));
        let doubted = doubted.filter(|since| came - since <= 2 * LIVE_WITHIN);
        let live = fitting.filter(|_| doubted.is_none());
        // A time in the future shows how far the device's own clock is ahead.
        let setting = live.unwrap_or(last.setting.max(time - came));
        let brisk = doubted.is_some() || came - last.came <= 2 * LIVE_WITHIN;
        *stream = Stream { setting, brisk, doubted, ..new };
        live.map(|setting| time - setting + present)
    }

    /// Gives the present setting, and notes a step.
    fn read(&mut self, now: Now) -> Millis {
        let setting = time::from_micros(now.wall) - now.steady.as_millis() as Millis;
        if let Some(old) =
            self.setting.replace(setting).filter(|old| (old - setting).abs() > SECOND)
        {
            self.earlier.truncate(3);
            self.earlier.insert(0, (old, now.steady));
        }
        self.earlier.retain(|(_, used)| now.steady < *used + UNUSED_FOR);
        setting
    }
}

impl Stream {
    /// Whether the next message is old by this one's setting, and follows it as a backlog does:
    /// at a brisk stream's pace, or faster than time passes.
    fn goes_on_behind(&self, time: Millis, came: Millis) -> bool {
        let (step, waited) = (time - self.time, came - self.came);
        let follows = self.brisk && (0..=2 * LIVE_WITHIN).contains(&step) || step > 2 * waited;
        // The margin keeps the drift of a setting from making a doubt.
        follows && self.setting + came - time > LIVE_WITHIN + SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::DAY;

    const START: Millis = 1_800_000_000_000;

    /// Whether it is live: `second` is when it comes, and `sealed` its time, both from the start.
    fn hear(clocks: &mut Clocks, step: i64, second: i64, sealed: i64) -> bool {
        let wall = START + (second + step) * SECOND;
        let now = Now { steady: Duration::from_secs(second as u64), wall: wall as u64 * 1000 };
        let origin = Origin { device: 1, stream: [0; 12], sequence: 0 };
        let live = clocks.live(now, origin, START + sealed * SECOND);
        live.inspect(|time| assert!((time - wall).abs() <= LIVE_WITHIN)).is_some()
    }

    #[test]
    fn a_device_stays_live_across_a_step_and_when_it_gets_the_new_time() {
        for step in [DAY / SECOND, 8, -8, -DAY / SECOND] {
            let clocks = &mut Clocks::default();
            assert!(hear(clocks, 0, 0, 0));
            assert!((1..600).all(|second| hear(clocks, step, second, second)));
            assert!((600..700).all(|second| hear(clocks, step, second, second + step)));
            assert!(!hear(clocks, step, 800, 800));
        }
    }

    #[test]
    fn backfill_as_old_as_the_step_is_not_live() {
        // After a step forward the device has the new time, and after one back it has not.
        for (step, lead) in [(60, 60), (-60, 0)] {
            for back_at in [63, 80] {
                let clocks = &mut Clocks::default();
                assert!(hear(clocks, 0, 0, 0) && hear(clocks, step, 1, 1 + lead));
                assert!((2..back_at - 6).all(|sealed| !hear(clocks, step, back_at, sealed + lead)));
                assert!(hear(clocks, step, back_at, back_at + lead));
            }
        }
    }

    #[test]
    fn backfill_as_old_as_a_device_s_clock_is_ahead_is_not_live() {
        let clocks = &mut Clocks::default();
        assert!(hear(clocks, 0, 0, 0) && !hear(clocks, 0, 1, 61));
        assert!((62..=123).all(|sealed| !hear(clocks, 0, 63, sealed)));
        assert!(hear(clocks, 0, 64, 64), "its clock has been set right");
    }

    #[test]
    fn a_cuff_is_live_after_a_step_back_by_nearly_its_interval() {
        let clocks = &mut Clocks::default();
        assert!(hear(clocks, 0, 0, 0) && hear(clocks, 0, 300, 300) && hear(clocks, -295, 600, 305));
    }

    #[test]
    fn a_device_that_is_taken_for_a_backlog_is_live_again_soon() {
        let clocks = &mut Clocks::default();
        assert!(hear(clocks, 0, 0, 0));
        let live = (61..80).filter(|second| hear(clocks, -60, *second, second - 60));
        assert!(live.eq(72..80));
    }
}
