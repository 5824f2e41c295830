//! Slowing down whoever guesses passwords.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

/// Failures that are free: for a name from one address, for an address, and for a name. The last is
/// high, so that one stranger cannot lock a clinician out.
const FREE: [u32; 3] = [5, 50, 100];
const FIRST_WAIT: Duration = Duration::from_secs(30);
/// Each further failure doubles the wait, up to this. A count is dropped after twice it.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Throttle {
    /// Failures, and when the last was.
    counts: Mutex<HashMap<(String, String), (u32, Duration)>>,
    hashing: Mutex<()>,
}

impl Throttle {
    /// Counts an attempt as failed in advance, so that many at once gain nothing, or says how long
    /// to wait.
    pub fn attempt(&self, now: Duration, name: &str, address: &str) -> Result<(), Duration> {
        let (mut counts, keys) = (self.counts.lock(), keys(name, address));
        counts.retain(|_, (_, last)| now < *last + 2 * LONGEST_WAIT);
        let waits = keys.iter().zip(FREE).filter_map(|(key, free)| {
            let (count, last) = counts.get(key)?;
            let wait = LONGEST_WAIT.min(FIRST_WAIT * (1 << count.checked_sub(free)?.min(8)));
            (*last + wait).checked_sub(now)
        });
        if let Some(wait) = waits.max() {
            return Err(wait);
        }
        for (place, key) in keys.into_iter().enumerate() {
            let (count, last) = counts.entry(key).or_default();
            // A shared workstation's typos must not add up, so the wider counts lose one a minute.
            let forgiven =
                if place == 0 { 0 } else { (now.saturating_sub(*last).as_secs() / 60) as u32 };
            (*count, *last) = (count.saturating_sub(forgiven) + 1, now);
        }
        Ok(())
    }

    pub fn succeeded(&self, name: &str, address: &str) {
        let (mut counts, [both, others @ ..]) = (self.counts.lock(), keys(name, address));
        counts.remove(&both);
        for key in others {
            counts.entry(key).and_modify(|(count, _)| *count = count.saturating_sub(1));
        }
    }

    /// Hashes take 19 MiB and a core each, so they take turns. None is given if the queue is long.
    pub fn turn(&self) -> Option<MutexGuard<'_, ()>> {
        self.hashing.try_lock_for(Duration::from_secs(10))
    }
}

fn keys(name: &str, address: &str) -> [(String, String); 3] {
    let name = format!("={:.100}", name.to_ascii_lowercase());
    [(name.clone(), address.into()), (String::new(), address.into()), (name, String::new())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_slow_down_without_locking_out_other_places() {
        let (throttle, at) = (Throttle::default(), Duration::from_secs);
        (0..5).for_each(|_| throttle.attempt(at(0), "ada", "a").unwrap());
        assert_eq!(throttle.attempt(at(10), "ADA", "a"), Err(at(20)));
        assert_eq!(throttle.attempt(at(10), "ada", "b"), Ok(()));
        assert_eq!(throttle.attempt(at(31), "ada", "a"), Ok(()));
        assert_eq!(throttle.attempt(at(32), "ada", "a"), Err(at(59)));
        throttle.succeeded("ada", "a");
        assert_eq!(throttle.attempt(at(33), "ada", "a"), Ok(()));

        let allowed = (0..100).filter(|n| throttle.attempt(at(40), &format!("u{n}"), "c").is_ok());
        assert_eq!(allowed.count(), 50);
    }
}
