//! Telling live readings from backfill across a step of this machine's clock.

use std::time::Duration;

use sealmq_client::sans_io::Now;

use crate::time::{self, Millis, SECOND};

/// As a reader has it.
const LIVE_WITHIN: Millis = 5 * SECOND;
/// An old setting of the clock is dropped once no device has gone by it for this long.
const UNUSED_FOR: Duration = Duration::from_secs(90);

/// Devices keep time on steady clocks, so after a step they still go by this clock's old setting.
#[derive(Default)]
pub struct Clocks {
    /// The present setting: the machine's time less its steady clock.
    setting: Option<Millis>,
    /// Earlier ones, each with when it was last of use.
    earlier: Vec<(Millis, Duration)>,
}

impl Clocks {
    /// If `time` is current by an earlier setting, this gives it by the present one.
    pub fn correct(&mut self, now: Now, time: Millis) -> Option<Millis> {
        let steady = now.steady.as_millis() as Millis;
        let setting = time::from_micros(now.wall) - steady;
        if let Some(old) =
            self.setting.replace(setting).filter(|old| (old - setting).abs() > SECOND)
        {
            self.earlier.truncate(3);
            self.earlier.insert(0, (old, now.steady));
        }
        self.earlier.retain(|(_, used)| now.steady < *used + UNUSED_FOR);
        let (old, used) =
            self.earlier.iter_mut().find(|(old, _)| (old + steady - time).abs() <= LIVE_WITHIN)?;
        *used = now.steady;
        Some(time - *old + setting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::DAY;

    #[test]
    fn a_reading_stays_live_across_a_step_and_backfill_does_not_become_so() {
        let (start, mut clocks) = (1_800_000_000_000, Clocks::default());
        let at = |second: i64, step: Millis| Now {
            steady: Duration::from_secs(second as u64),
            wall: (start + second * SECOND + step) as u64 * 1000,
        };
        assert_eq!(clocks.correct(at(0, 0), start), None);
        for second in 1..600 {
            let sent = start + second * SECOND;
            assert_eq!(clocks.correct(at(second, DAY), sent), Some(sent + DAY));
            assert_eq!(clocks.correct(at(second, DAY), sent - 60 * SECOND), None);
        }
        assert_eq!(clocks.correct(at(800, DAY), start + 800 * SECOND), None);
    }
}
