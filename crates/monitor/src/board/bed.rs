//! One bed's present state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use sealmq_signals::MISSING;
use sealmq_wire::envelope::StreamId;

use super::channel::{Channel, SPOT_AFTER, State};
use crate::reading::{Arrival, Content, Numeric, Reading, Vital, Wave, WaveKind};
use crate::store::patients::Person;
use crate::time::{HOUR, Millis, SECOND};

/// A number that was taken this long before its message was sealed is backfill.
const CURRENT_WITHIN: Millis = 10 * SECOND;
const BACKFILL_SHOWN: Duration = Duration::from_secs(5);
/// How soon a current reading must follow a new bed's backfill.
const CURRENT_DUE: Duration = Duration::from_secs(60);
const UNPARSED_SHOWN: Duration = Duration::from_secs(60);
/// How much of each wave is kept for a screen that starts to watch, in time and at most in samples.
const RECENT: (f64, usize) = (8e3, 16_000);
const MAX_WAVES: usize = 32;
/// The most devices and topics that are told apart for one vital.
const MAX_SOURCES: usize = 8;
pub const MAX_GAPS: usize = 64;

#[derive(Default)]
pub struct Bed {
    /// One for each device and topic that sends a vital, the longest known first.
    pub vitals: Vec<Value>,
    /// The one for a tile comes first.
    pub waves: Vec<Trace>,
    /// The device that was last heard here, and the time of the latest message.
    pub device: Option<Arc<str>>,
    pub heard: Millis,
    /// The device whose share of the board it counts against.
    pub founder: Option<Arc<str>>,
    pub patient: Option<Person>,
    pub gaps: BTreeSet<StreamId>,
    pub image: Option<Millis>,
    /// Until when to show that backfill came, and that a payload was not understood.
    pub backfill: Option<Duration>,
    pub unparsed: Option<Duration>,
    /// When to give up waiting for a first current reading, after a restart or after backfill.
    pub awaited: Option<Duration>,
}

pub struct Value {
    pub vital: Vital,
    pub channel: Channel,
    pub value: Option<f64>,
    pub derived: bool,
    /// When this source took its first.
    began: Millis,
    /// When the device sent it.
    pub sent: Millis,
    /// Since when it has been past an ordinary limit, and a critical one.
    pub past_since: [Option<Duration>; 2],
}

pub struct Trace {
    pub channel: Channel,
    /// Never empty.
    pub recent: VecDeque<Arc<Wave>>,
}

impl Bed {
    /// Takes in all but the live signals, which it gives back.
    pub fn sort(
        &mut self,
        now: Duration,
        arrival: &Arrival,
        reading: Reading,
    ) -> (Vec<Numeric>, Vec<Wave>) {
        (self.device, self.heard) = (Some(arrival.device.clone()), self.heard.max(arrival.time));
        match reading.content {
            Content::Image(_) => self.image = self.image.max(Some(arrival.time)),
            Content::Unparsed(_) if arrival.live => self.unparsed = Some(now + UNPARSED_SHOWN),
            Content::Signals { mut numerics, waves } if arrival.live => {
                let count = numerics.len();
                numerics.retain(|numeric| numeric.time >= arrival.time - CURRENT_WITHIN);
                if numerics.len() < count {
                    self.take_backfill(now);
                }
                return (numerics, waves);
            }
            _ => self.take_backfill(now),
        }
        Default::default()
    }

    fn take_backfill(&mut self, now: Duration) {
        self.backfill = Some(now + BACKFILL_SHOWN);
        // A device whose clock is wrong sends nothing else, and must not go unwatched in silence.
        if self.channels().next().is_none() {
            self.awaited.get_or_insert(now + CURRENT_DUE);
        }
    }

    pub fn take_numeric(&mut self, now: Duration, arrival: &Arrival, numeric: &Numeric) {
        let Some(vital) = numeric.vital else { return };
        // A cuff is silent between measurements, however often its monitor reports.
        let cuff = vital.sensor() == Vital::NbpSys;
        let interval = numeric.interval.filter(|_| !cuff);
        // A heart rate that the monitor counts is no match for the device's own, or another's valid one.
        let is_own = |held: &Value| held.channel.device == arrival.device;
        let outranks = |held: &Value| {
            let state = held.channel.state;
            !held.derived && (state == State::Live || state != State::Stale && is_own(held))
        };
        if !numeric.derived {
            let yields = |held: &Value| held.derived && (numeric.value.is_some() || is_own(held));
            self.vitals.retain(|held| !(held.vital == vital && yields(held)));
        } else if self.sources(vital).any(outranks) {
            return;
        }
        let sources = || self.vitals.iter().enumerate().filter(|(_, held)| held.vital == vital);
        let own = sources().find(|(_, held)| held.channel.carries(&arrival.device, &arrival.topic));
        let oldest = || sources().min_by_key(|(_, held)| held.channel.time);
        let at = own.or_else(|| oldest().filter(|_| sources().count() >= MAX_SOURCES));
        let at = at.map(|(at, _)| at).unwrap_or_else(|| {
            self.vitals.push(Value {
                vital,
                channel: Channel::new(arrival, interval, vital.is_occasional()),
                value: None,
                derived: numeric.derived,
                began: numeric.time,
                sent: 0,
                past_since: [None; 2],
            });
            self.vitals.len() - 1
        });
        let held = &mut self.vitals[at];
        let Channel { state, time, .. } = held.channel;
        if cuff && numeric.raw.is_none() && state == State::Live && numeric.time < time + HOUR {
            return;
        }
        held.channel.hear(now, arrival, numeric.time, numeric.value.is_none());
        (held.value, held.derived, held.sent) = (numeric.value, numeric.derived, arrival.time);
    }

    /// Gives the wave back with its place among the bed's, unless the bed has too many.
    pub fn take_wave(
        &mut self,
        now: Duration,
        arrival: &Arrival,
        wave: Wave,
    ) -> Option<(usize, Arc<Wave>)> {
        let wave = Arc::new(wave);
        let at = match self.waves.iter().position(|trace| trace.latest().signal == wave.signal) {
            Some(at) => at,
            None if self.waves.len() >= MAX_WAVES => return None,
            None => {
                let at = self.waves.partition_point(|trace| rank(trace.latest()) <= rank(&wave));
                let channel = Channel::new(arrival, Some(SECOND), false);
                self.waves.insert(at, Trace { channel, recent: VecDeque::new() });
                at
            }
        };
        let Trace { channel, recent } = &mut self.waves[at];
        channel.hear(now, arrival, arrival.time, wave.samples.iter().all(|it| *it == MISSING));
        // Each piece costs as much to keep as some tens of samples.
        let size = |wave: &Wave| wave.samples.len() + 32;
        let mut held: usize = recent.iter().map(|it| size(it)).sum();
        while let Some(old) = recent.front()
            && (held > RECENT.1 || (wave.time - old.time).abs() > RECENT.0)
        {
            held -= size(old);
            recent.pop_front();
        }
        recent.push_back(wave.clone());
        Some((at, wave))
    }

    /// Lets time pass, and says whether that changed anything.
    pub fn age(&mut self, now: Duration) -> bool {
        let flags = [&mut self.backfill, &mut self.unparsed];
        let lapsed =
            flags.map(|flag| flag.take_if(|until| *until <= now).is_some()).contains(&true);
        let changed = self.channels_mut().fold(lapsed, |changed, it| it.age(now) | changed);
        let replaced = |old: &Value| self.vitals.iter().any(|new| new.replaces(old, now));
        let replaced = self.vitals.iter().position(replaced);
        replaced.map(|at| self.vitals.remove(at)).is_some() || changed
    }

    pub fn sources(&self, vital: Vital) -> impl Iterator<Item = &Value> {
        self.vitals.iter().filter(move |held| held.vital == vital)
    }

    /// Each vital's source that is furthest past its limits, or else the first that is current.
    pub fn shown(&self) -> BTreeMap<Vital, &Value> {
        let rank = |held: &Value| {
            let Channel { state, time, .. } = held.channel;
            let past = held.past_since.iter().flatten().count();
            let latest = if held.channel.is_spot() { time } else { Millis::MAX };
            (past, state == State::Live, state != State::Stale, latest)
        };
        let mut shown = BTreeMap::new();
        for held in &self.vitals {
            let best = shown.entry(held.vital).or_insert(held);
            if rank(held) > rank(best) {
                *best = held;
            }
        }
        shown
    }

    pub fn state(&self) -> State {
        // A cuff's last value does not make a bed live whose other signals have stopped.
        let continuous = self.channels().any(|channel| !channel.is_spot());
        let any =
            |state| self.channels().any(|it| it.state == state && !(continuous && it.is_spot()));
        match () {
            () if any(State::Live) && self.gaps.is_empty() => State::Live,
            () if any(State::Live) => State::Gap,
            () if any(State::SensorOff) => State::SensorOff,
            () if self.backfill.is_some() => State::Backfill,
            () => State::Stale,
        }
    }

    /// Stops expecting what has stopped, if the rest still comes.
    pub fn forget_missed(&mut self) {
        if self.channels().any(|channel| channel.state != State::Stale && !channel.is_spot()) {
            self.vitals.retain(|held| !held.channel.is_missed());
            self.waves.retain(|trace| !trace.channel.is_missed());
        }
    }

    /// The devices that send here, the one heard last first.
    pub fn devices(&self) -> Vec<&str> {
        let mut devices = Vec::new();
        for device in self.device.iter().chain(self.channels().map(|channel| &channel.device)) {
            if !devices.contains(&&**device) {
                devices.push(&**device);
            }
        }
        devices
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        let vitals = self.vitals.iter().map(|held| &held.channel);
        vitals.chain(self.waves.iter().map(|trace| &trace.channel))
    }

    pub fn channels_mut(&mut self) -> impl Iterator<Item = &mut Channel> {
        let vitals = self.vitals.iter_mut().map(|held| &mut held.channel);
        vitals.chain(self.waves.iter_mut().map(|trace| &mut trace.channel))
    }
}

impl Value {
    /// Whether this has taken over from `old`: as a later measurement, or as the next device.
    fn replaces(&self, old: &Self, now: Duration) -> bool {
        let follows = || match old.channel.is_spot() {
            // A probe's steady 36.5 does not answer a thermometer's 39.5.
            true if old.past_since[0].is_some() && !self.channel.is_spot() => false,
            true => old.channel.unheard_for(now) > SPOT_AFTER,
            false => old.channel.state == State::Stale && self.began >= old.channel.time,
        };
        self.vital == old.vital
            && self.channel.time > old.channel.time
            && self.channel.state == State::Live
            && follows()
    }
}

impl Trace {
    pub fn latest(&self) -> &Wave {
        self.recent.back().expect("a trace is made with its first wave")
    }
}

/// Lead II is the one that monitors show first.
fn rank(wave: &Wave) -> (WaveKind, bool) {
    (wave.kind, !matches!(&*wave.signal, "II" | "MLII"))
}
