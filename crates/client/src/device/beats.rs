//! A device's heartbeats: what each topic's readers are told, and when.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use sealmq_seal::device::Sealer;
use sealmq_wire::heartbeat::{Heartbeat, Progress};

/// The longest that a topic goes without a reading or a heartbeat.
const INTERVAL: Duration = Duration::from_secs(5);
/// A program that publishes and ends within this time sends only its farewell.
const FIRST: Duration = Duration::from_secs(1);
/// A busy topic needs heartbeats only to name its place and its previous stream. The wait between
/// them doubles up to this.
const BUSY: Duration = Duration::from_secs(30);
/// So many topics keep the promise of an interval. Any others only tell of new progress.
const MAX_PROMISED: usize = 64;
/// Past this many topics, those with nothing left to tell are forgotten.
const MAX_TRAILS: usize = 16_384;

#[derive(Default)]
pub(crate) struct Beats {
    place: [u8; 8],
    trails: HashMap<Arc<str>, Trail>,
    promised: usize,
    /// No heartbeat is due before this.
    next: Option<Duration>,
}

#[derive(Default)]
struct Trail {
    current: Progress,
    previous: Progress,
    untold: bool,
    promise: bool,
    /// When it last had a reading or a heartbeat, if it has been used since this start.
    last: Option<Duration>,
    /// When a heartbeat is due however busy it is, and the wait that led to that.
    due: (Duration, Duration),
    sealer: Option<Box<Sealer>>,
}

impl Beats {
    /// `earlier` is how far each topic had come before this start.
    pub fn new(place: [u8; 8], earlier: HashMap<Arc<str>, Progress>) -> Self {
        let trail = |(topic, current)| (topic, Trail { current, ..Trail::default() });
        Self { place, trails: earlier.into_iter().map(trail).collect(), ..Self::default() }
    }

    /// Notes that a gateway has confirmed readings on `topic`, or that some were sent at QoS 0.
    pub fn note(&mut self, now: Duration, topic: &str, progress: Option<Progress>) {
        let trail = match self.trails.get_mut(topic) {
            Some(trail) => trail,
            None => {
                if self.trails.len() >= MAX_TRAILS && self.trails.len().is_power_of_two() {
                    self.trails.retain(|_, trail| trail.promise || trail.untold);
                }
                self.trails.entry(topic.into()).or_default()
            }
        };
        if trail.last.replace(now).is_none() {
            (trail.promise, trail.due) =
                (self.promised < MAX_PROMISED, (now + FIRST, INTERVAL / 2));
            self.promised += usize::from(trail.promise);
        }
        if let Some(progress) = progress {
            if ![trail.current.stream, trail.previous.stream].contains(&progress.stream) {
                trail.previous = std::mem::replace(&mut trail.current, progress);
            }
            for known in [&mut trail.current, &mut trail.previous] {
                if known.stream == progress.stream {
                    known.count = known.count.max(progress.count);
                }
            }
            trail.untold = true;
        }
        self.next = self.next.into_iter().chain(trail.deadline()).min();
    }

    /// Ends the heartbeats' own streams, as after a change of secret.
    pub fn restart(&mut self) {
        self.trails.values_mut().for_each(|trail| trail.sealer = None);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.next
    }

    /// Offers `send` each heartbeat that is due, with the place where its topic's sealer is kept,
    /// until that has no room. A `farewell` tells all that is untold, and takes back each promise.
    pub fn poll<E>(
        &mut self,
        now: Duration,
        farewell: bool,
        mut send: impl FnMut(&str, &mut Option<Box<Sealer>>, Heartbeat) -> Result<bool, E>,
    ) -> Result<(), E> {
        if !farewell && self.next.is_none_or(|next| now < next) {
            return Ok(());
        }
        for (topic, trail) in &mut self.trails {
            let due = match farewell {
                true => trail.untold || (trail.promise && trail.due.1 >= INTERVAL),
                false => trail.deadline().is_some_and(|at| at <= now),
            };
            if !due {
                continue;
            }
            let (current, previous) = (trail.current, trail.previous);
            let interval = if trail.promise && !farewell { INTERVAL.as_secs() as u8 } else { 0 };
            let beat = Heartbeat { place: self.place, current, previous, interval };
            if !send(topic, &mut trail.sealer, beat)? {
                self.next = Some(now + FIRST);
                return Ok(());
            }
            let wait = BUSY.min(2 * trail.due.1);
            (trail.untold, trail.last, trail.due) = (false, Some(now), (now + wait, wait));
            trail.sealer.take_if(|_| !trail.promise);
        }
        // Heartbeats that are nearly due together go together.
        let next = self.trails.values().filter_map(Trail::deadline).min();
        self.next = next.map(|next| next.max(now + FIRST / 4));
        Ok(())
    }
}

impl Trail {
    fn deadline(&self) -> Option<Duration> {
        let last = self.last.filter(|_| self.promise || self.untold)?;
        Some(self.due.0.min(last + INTERVAL))
    }
}
