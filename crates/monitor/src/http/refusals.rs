//! Auditing strangers' bad credentials, at a rate that cannot flood the log.

use std::time::Duration;

use foldhash::HashSet;

use crate::access::Actor;
use crate::store::audit::Deed;

const PERIOD: Duration = Duration::from_secs(60);
/// The most that get an entry of their own in a period.
const NAMED: usize = 10;

/// Those of the present period.
#[derive(Default)]
pub struct Refusals {
    began: Duration,
    /// Each kind of credential with the address that it came from.
    named: HashSet<(&'static str, Option<String>)>,
    others: u64,
}

impl Refusals {
    /// Gives the entry for a refused credential, unless it is only to be counted.
    pub fn note(&mut self, kind: &'static str, address: Option<String>) -> Option<(Actor, Deed)> {
        let is_named = self.named.len() < NAMED && self.named.insert((kind, address.clone()));
        self.others += u64::from(!is_named);
        is_named.then(|| entry(kind.into(), address))
    }

    /// Ends the period if it is over, and gives the entry for those that were only counted.
    pub fn sum_up(&mut self, now: Duration) -> Option<(Actor, Deed)> {
        if now.saturating_sub(self.began) < PERIOD {
            return None;
        }
        let Self { others, .. } = std::mem::replace(self, Self { began: now, ..Self::default() });
        (others > 0).then(|| entry(format!("{others} more refused credentials"), None))
    }
}

fn entry(detail: String, address: Option<String>) -> (Actor, Deed) {
    let actor = Actor { name: "unknown:".into(), address, ..Actor::default() };
    (actor, Deed::new("session.start").detail(detail).failed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_a_few_entries_and_a_sum_in_each_period() {
        let mut refusals = Refusals::default();
        for period in 1..3 {
            let flood = (0..1000).map(|it| Some((it / 2).to_string()));
            assert_eq!(flood.filter_map(|it| refusals.note("token", it)).count(), NAMED);
            assert_eq!(refusals.others, 990);
            assert!(refusals.sum_up(PERIOD * period - PERIOD / 2).is_none());
            assert!(refusals.sum_up(PERIOD * period).is_some());
        }
        assert!(refusals.sum_up(PERIOD * 3).is_none());
    }
}
