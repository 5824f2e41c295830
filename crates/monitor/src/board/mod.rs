//! The present state of every bed, and its alarms. It takes readings and the time, and touches no
//! socket, file or clock. Every timer runs on the steady clock.

pub mod alarm;
pub mod limits;
pub mod view;

mod bed;
mod channel;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use sealmq_client::sans_io::Now;
use sealmq_client::{Health, SecurityEvent};
use sealmq_wire::envelope::StreamId;

use self::alarm::{Alarm, Alarms, Cause, Condition, Kind, Priority};
use self::bed::{Bed, MAX_GAPS};
use self::channel::{Channel, State};
use self::limits::{Limits, Table};
use crate::Fault;
use crate::access::{Wards, ward_of};
use crate::reading::{Arrival, Reading, Wave, bed_of};
use crate::store::patients::Wearers;
use crate::time;

const MAX_BEDS: usize = 10_000;
/// So that one device with a wide filter cannot take every place.
const MAX_BEDS_OF_DEVICE: usize = 1000;
/// How long beds have to be heard after the monitor starts, or after its link comes back.
const GRACE: Duration = Duration::from_secs(15);
/// A shorter loss of the link raises nothing, and gives beds only this long.
const BLIP: Duration = Duration::from_secs(5);
/// The subject of the alarm for the monitor's own link.
const LINK: &str = "link";

#[derive(Default)]
pub struct Board {
    pub beds: BTreeMap<String, Bed>,
    pub alarms: Alarms,
    pub limits: Limits,
    pub wearers: Wearers,
    /// Why no readings are coming, if none can.
    pub problem: Option<String>,
    /// What has changed, until the caller takes it.
    pub news: News,
    /// Since when the link has been unsound.
    lost_at: Duration,
    /// When beds will have had time to be heard again, since it came back.
    settled_at: Duration,
    /// The wards whose readings each gateway has carried.
    gateways: HashMap<Arc<str>, Wards>,
    /// How many of the beds each device was the first to send for.
    founded: HashMap<Arc<str>, usize>,
}

#[derive(Default)]
pub struct News {
    /// Beds that have changed or gone.
    pub beds: BTreeSet<String>,
    /// Each with its bed, and whether it is the one for the tile.
    pub waves: Vec<(String, bool, Arc<Wave>)>,
    /// Beds that have begun to send, and so are to be expected after a restart.
    pub arrived: Vec<String>,
}

impl Board {
    pub fn new(now: Now, expected: Vec<String>, alarms: Alarms, limits: Limits) -> Self {
        let awaited = |id| (id, Bed { awaited: Some(now.steady + GRACE), ..Bed::default() });
        Self {
            beds: expected.into_iter().map(awaited).collect(),
            alarms,
            limits,
            problem: Some("the monitor is starting".into()),
            lost_at: now.steady,
            ..Self::default()
        }
    }

    pub fn take(&mut self, now: Now, arrival: &Arrival, reading: Reading) {
        let id = reading.bed.clone();
        if !self.beds.contains_key(&id) && !self.has_room(now, &arrival.device) {
            return;
        }
        self.gateways.entry(arrival.gateway.clone()).or_default().add(ward_of(&id));
        let expecting = self.is_expecting(now);
        let bed = self.beds.entry(id.clone()).or_default();
        if bed.founder.is_none() {
            bed.founder = Some(arrival.device.clone());
            *self.founded.entry(arrival.device.clone()).or_default() += 1;
        }
        let had_none = bed.channels().next().is_none();
        let (numerics, waves) = bed.sort(now.steady, arrival, reading);
        for wave in waves {
            let taken = bed.take_wave(now.steady, arrival, wave);
            self.news.waves.extend(taken.map(|(place, wave)| (id.clone(), place == 0, wave)));
        }
        for moment in numerics.chunk_by(|a, b| a.time == b.time) {
            moment.iter().for_each(|numeric| bed.take_numeric(now.steady, arrival, numeric));
            bed.awaited.take_if(|_| !bed.vitals.is_empty() || !bed.waves.is_empty());
            rules::apply(now, &id, bed, &self.limits, expecting, &mut self.alarms);
        }
        if had_none && bed.channels().next().is_some() {
            bed.awaited = None;
            self.news.arrived.push(id.clone());
        }
        self.review(now, &id);
    }

    /// Lets time pass.
    pub fn tick(&mut self, now: Now) {
        let expecting = self.is_expecting(now);
        for (id, bed) in &mut self.beds {
            if bed.age(now.steady) | seat(now, id, bed, &self.wearers, &mut self.alarms) {
                self.news.beds.insert(id.clone());
            }
            rules::apply(now, id, bed, &self.limits, expecting, &mut self.alarms);
        }
        // A link that comes straight back needs nobody.
        let lost = self.problem.is_some() && now.steady >= self.lost_at + BLIP;
        let text = self.problem.as_ref().filter(|_| lost).map(|why| format!("No readings: {why}"));
        self.trouble(now, LINK, Priority::High, text);
    }

    pub fn set_problem(&mut self, now: Now, problem: Option<String>) {
        // A link that goes again before it has settled was never back, so flapping hides nothing.
        match (&self.problem, &problem) {
            (None, Some(_)) if now.steady >= self.settled_at => self.lost_at = now.steady,
            (Some(_), None) if self.beds.values().any(|bed| bed.channels().next().is_some()) => {
                self.settled_at =
                    now.steady + if now.steady < self.lost_at + BLIP { BLIP } else { GRACE };
            }
            _ => {}
        }
        self.problem = problem;
    }

    /// A device has broken its promise to send on `topic`, or has been heard again.
    pub fn set_silent(&mut self, now: Now, topic: &str, device: &str, silent: bool) {
        let id = bed_of(topic, device);
        let Some(bed) = self.beds.get_mut(&id) else { return };
        let own = bed.channels_mut().filter(|it| it.carries(device, topic));
        own.for_each(|channel| channel.silenced = silent);
        self.review(now, &id);
    }

    /// Messages of a stream are missing, or have all come.
    pub fn set_gap(&mut self, now: Now, topic: &str, device: &str, stream: StreamId, open: bool) {
        let id = bed_of(topic, device);
        let Some(bed) = self.beds.get_mut(&id) else { return };
        match open {
            true if bed.gaps.len() < MAX_GAPS => drop(bed.gaps.insert(stream)),
            true => {}
            false => drop(bed.gaps.remove(&stream)),
        }
        self.review(now, &id);
    }

    pub fn set_gateway(&mut self, now: Now, name: &str, health: Health) {
        let cause = Cause::new(Kind::Gateway, name, None);
        let priority = match health {
            Health::Online => return self.alarms.clear(now, &cause, |_| false),
            Health::Degraded => Priority::Low,
            Health::Down => Priority::High,
        };
        if health == Health::Degraded {
            self.alarms.end_above(now, &cause, priority);
        }
        let (text, wards) = (format!("Gateway {name} is {health}"), self.wards_of(name));
        self.alarms.raise(now, cause, Condition { priority, text, wards, reading_time: None });
    }

    pub fn security(&mut self, now: Now, event: &SecurityEvent) {
        let plain = SecurityEvent { identity: None, address: None, count: 1, ..event.clone() };
        let (text, wards) = (format!("Security: {plain}"), self.wards_of(&event.id));
        self.announce(now, Kind::Security, &text.clone(), Priority::Low, text, wards);
    }

    /// Raises an alarm for something that has happened. It stays until it is acknowledged.
    pub fn announce(
        &mut self,
        now: Now,
        kind: Kind,
        subject: &str,
        priority: Priority,
        text: String,
        wards: Wards,
    ) {
        let cause = Cause::new(kind, subject, None);
        if !self.alarms.has(&cause) {
            self.alarms.raise(
                now,
                cause.clone(),
                Condition { priority, text, wards, reading_time: None },
            );
            self.alarms.clear(now, &cause, |_| true);
        }
    }

    /// Raises or clears an alarm about the monitor itself.
    pub fn trouble(&mut self, now: Now, subject: &str, priority: Priority, text: Option<String>) {
        let (cause, wards) = (Cause::new(Kind::Monitor, subject, None), Wards::default());
        match text {
            Some(text) => self.alarms.raise(
                now,
                cause,
                Condition { priority, text, wards, reading_time: None },
            ),
            None => self.alarms.clear(now, &cause, |_| false),
        }
    }

    /// Acknowledging a gap, or a signal that has stopped, accepts its loss.
    pub fn acknowledge(&mut self, now: Now, id: i64, by: &str) -> Option<Alarm> {
        let alarm = self.alarms.acknowledge(now, id, by)?;
        if let Some(id) = &alarm.bed
            && let Some(bed) = self.beds.get_mut(id)
        {
            match alarm.kind {
                Kind::Gap => bed.gaps.clear(),
                Kind::Silent => bed.forget_missed(),
                _ => {}
            }
            self.review(now, id);
        }
        Some(alarm)
    }

    pub fn remove(&mut self, now: Now, id: &str) -> Result<()> {
        let bed = self.beds.get(id).ok_or_else(|| Fault::missing("such bed"))?;
        if bed.channels().any(|channel| channel.state != State::Stale && !channel.is_spot()) {
            return Err(Fault::conflict(
                "the bed is still sending",
                "switch its devices off first",
            ));
        }
        if let Some(founder) = self.beds.remove(id).and_then(|bed| bed.founder) {
            self.founded.entry(founder).and_modify(|count| *count -= 1);
        }
        self.alarms.at(id).iter().for_each(|cause| drop(self.alarms.end(now, cause)));
        self.news.beds.insert(id.into());
        Ok(())
    }

    pub fn set_limits(&mut self, now: Now, place: String, table: Table) {
        let beds = self.beds.keys().filter(|id| **id == place || ward_of(id) == place);
        self.news.beds.extend(beds.cloned());
        self.limits.0.insert(place, table);
        self.tick(now);
    }

    /// The id of the patient whom an alarm concerns.
    pub fn patient_at(&self, alarm: &Alarm) -> Option<i64> {
        Some(self.beds.get(alarm.bed.as_ref()?)?.patient.as_ref()?.id)
    }

    pub fn beds_of(&self, device: &str) -> Vec<String> {
        self.beds
            .iter()
            .filter(|(_, bed)| bed.devices().contains(&device))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// The wards that a gateway carries. It is empty, for the whole site, if none is known.
    pub fn wards_of(&self, gateway: &str) -> Wards {
        self.gateways.get(gateway).cloned().unwrap_or_default()
    }

    /// Says whether a device may add a bed, and raises an alarm if not.
    fn has_room(&mut self, now: Now, device: &str) -> bool {
        let (subject, text) = if self.beds.len() >= MAX_BEDS {
            let text = format!("More than {MAX_BEDS} beds are sending");
            ("beds".into(), text)
        } else if self.founded.get(device).is_some_and(|count| *count >= MAX_BEDS_OF_DEVICE) {
            let text = format!("{device} sends for more than {MAX_BEDS_OF_DEVICE} beds");
            (format!("beds of {device}"), text)
        } else {
            return true;
        };
        let text = text + ", and not all are watched";
        self.announce(now, Kind::Monitor, &subject, Priority::High, text, Wards::default());
        false
    }

    fn review(&mut self, now: Now, id: &str) {
        let expecting = self.is_expecting(now);
        if let Some(bed) = self.beds.get_mut(id) {
            bed.age(now.steady);
            seat(now, id, bed, &self.wearers, &mut self.alarms);
            rules::apply(now, id, bed, &self.limits, expecting, &mut self.alarms);
            self.news.beds.insert(id.into());
        }
    }

    /// Without its link the monitor raises one alarm, and not one for every bed.
    fn is_expecting(&self, now: Now) -> bool {
        self.problem.is_none() && now.steady >= self.settled_at
    }
}

/// Finds who wears the bed's devices now, and says whether that has changed.
fn seat(now: Now, id: &str, bed: &mut Bed, wearers: &Wearers, alarms: &mut Alarms) -> bool {
    let wearer = |device: &str| wearers.at(device, time::from_micros(now.wall));
    let sending = |it: &&Channel| it.state != State::Stale && !it.is_spot();
    let found = bed.channels().filter(sending).find_map(|channel| wearer(&channel.device));
    // A device that has stopped here may by now be on someone else, in another bed.
    let last = || wearer(bed.device.as_ref()?).filter(|span| span.from <= bed.heard);
    let span = found.or_else(last);
    let patient = span.map(|span| &span.patient);
    if patient == bed.patient.as_ref() {
        return false;
    }
    if bed.patient.as_ref().is_some_and(|old| Some(old.id) != patient.map(|new| new.id)) {
        let since = span.map_or(time::END, |span| span.from);
        bed.vitals.retain(|held| !held.channel.is_spot() || held.channel.time >= since);
        alarms.end_answered(now, id);
    }
    bed.patient = patient.cloned();
    true
}
