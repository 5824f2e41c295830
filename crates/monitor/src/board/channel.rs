//! One vital or waveform of a bed, and whether it is current.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::reading::Arrival;
use crate::time::{HOUR, MINUTE, Millis, SECOND};

/// A vital that may be occasional, and comes less often than this, is a spot measurement.
pub const SPOT_AFTER: Millis = MINUTE + 10 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Live,
    SensorOff,
    Stale,
    Backfill,
    Gap,
}

pub struct Channel {
    pub topic: Arc<str>,
    pub device: Arc<str>,
    pub state: State,
    /// When the latest sample was taken.
    pub time: Millis,
    /// When it last said that its sensor was off.
    pub off_at: Option<Duration>,
    /// Whether its device has been reported silent.
    pub silenced: bool,
    /// Whether it may be measured only now and then.
    occasional: bool,
    heard: Duration,
    /// The times between its latest samples, newest first.
    intervals: Vec<Millis>,
}

impl Channel {
    /// One that has yet to [`hear`](Self::hear) its first sample, due every `interval` if known.
    pub fn new(arrival: &Arrival, interval: Option<Millis>, occasional: bool) -> Self {
        Self {
            topic: arrival.topic.clone(),
            device: arrival.device.clone(),
            state: State::Stale,
            time: 0,
            off_at: None,
            silenced: false,
            occasional,
            heard: Duration::ZERO,
            intervals: interval.into_iter().collect(),
        }
    }

    pub fn hear(&mut self, now: Duration, arrival: &Arrival, time: Millis, off: bool) {
        if self.time > 0 && time > self.time {
            self.intervals.truncate(2);
            self.intervals.insert(0, time - self.time);
        }
        (self.topic, self.device) = (arrival.topic.clone(), arrival.device.clone());
        (self.time, self.heard, self.silenced) = (time, now, false);
        self.state = if off { State::SensorOff } else { State::Live };
        self.off_at = if off { Some(now) } else { self.off_at };
    }

    /// Makes it stale if its next sample is overdue, and says whether that changed it.
    pub fn age(&mut self, now: Duration) -> bool {
        let patience = match self.interval() {
            _ if self.is_spot() => 4 * HOUR,
            Some(interval) => (interval * 5 / 2).clamp(5 * SECOND, 3 * MINUTE),
            None => 15 * SECOND,
        };
        let overdue = self.unheard_for(now) > patience;
        let changes = self.state != State::Stale && (overdue || self.silenced);
        if changes {
            self.state = State::Stale;
        }
        changes
    }

    pub fn unheard_for(&self, now: Duration) -> Millis {
        now.saturating_sub(self.heard).as_millis() as Millis
    }

    pub fn carries(&self, device: &str, topic: &str) -> bool {
        *self.device == *device && *self.topic == *topic
    }

    /// Whether it is stale although more was to come.
    pub fn is_missed(&self) -> bool {
        let expected = self.silenced || self.interval().is_some() && !self.is_spot();
        self.state == State::Stale && expected
    }

    pub fn is_spot(&self) -> bool {
        self.occasional && self.interval().is_none_or(|interval| interval > SPOT_AFTER)
    }

    /// The median, so that neither one outage nor one burst changes it.
    fn interval(&self) -> Option<Millis> {
        match self.intervals[..] {
            [a, b, c] => Some(a.min(b).max(a.max(b).min(c))),
            _ => self.intervals.iter().copied().min(),
        }
    }
}
