//! Looking out for attacks: each device's baseline, and how often security events may go out.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use hashbrown::HashMap;
use sealmq_wire::bulletin::Threat;
use sealmq_wire::report::Sighting;
use sealmq_wire::{MemberId, Micros, SECOND};

/// A device's rate is counted in windows this long, and it has a baseline after so many.
const WINDOW: Micros = 5 * SECOND;
const LEARNING: u32 = 6;
/// A device leaves its baseline at this many times its peak, and so many messages or bytes more.
/// A resend after the longest silence that a device tolerates only doubles a window's count.
const FACTOR: u32 = 8;
const SPARE_MESSAGES: u32 = 50;
const SPARE_BYTES: u32 = 4096;
/// A device that is back in its former place within this time is in both.
const BOTH_PLACES: Micros = 90 * SECOND;
const MAX_PLACES: usize = 256;
/// In each period, each kind of threat gets so many events, and one identity only one of them.
const PERIOD: Micros = 10 * SECOND;
const EVENTS_A_PERIOD: usize = 3;
/// Past this many identities of one kind, sightings are counted together, with no name.
const MAX_NAMED: usize = 16;

type Place = [u8; 8];

/// All times here are by the vault's steady clock.
#[derive(Default)]
pub(crate) struct Watch {
    devices: HashMap<MemberId, Conduct>,
    threats: BTreeMap<Threat, Tally>,
    /// How often each kind has been met since the vault started.
    pub totals: BTreeMap<Threat, u64>,
}

#[derive(Default)]
struct Conduct {
    heard: Micros,
    /// The current window's start, and its live messages.
    window: (Micros, u32),
    windows: u32,
    most: u32,
    largest: u32,
    /// Its latest place and the one before, each with when it was last there.
    places: [Option<(Place, Micros)>; 2],
}

#[derive(Default)]
struct Tally {
    /// What has yet to go out, oldest first.
    waiting: Vec<Sighting>,
    period: Micros,
    told: Vec<Option<MemberId>>,
}

impl Watch {
    /// Notes an authentic reading. Backfill is not `live`, and comes as fast as it can.
    #[inline]
    pub fn note_reading(&mut self, device: MemberId, len: usize, live: bool, now: Micros) {
        let conduct = self.devices.entry(device).or_default();
        if now >= conduct.window.0 + WINDOW {
            conduct.windows = conduct.windows.saturating_add((conduct.window.1 > 0).into());
            (conduct.most, conduct.window) = (conduct.most.max(conduct.window.1), (now, 0));
        }
        conduct.window.1 = conduct.window.1.saturating_add(live.into());
        let bound = |peak: u32, spare| peak.saturating_mul(FACTOR).saturating_add(spare);
        let learned = conduct.windows >= LEARNING;
        let fast = learned && live && conduct.window.1 == bound(conduct.most, SPARE_MESSAGES);
        let large = learned && len as u32 > bound(conduct.largest, SPARE_BYTES);
        (conduct.heard, conduct.largest) = (now, conduct.largest.max(len as u32));
        if fast {
            self.raise(Threat::UnusualRate, Some(device));
        }
        if large {
            self.raise(Threat::UnusualSize, Some(device));
        }
    }

    /// Notes a heartbeat that came here.
    pub fn note_heartbeat(&mut self, device: MemberId, place: Place, now: Micros) {
        self.devices.entry(device).or_default().heard = now;
        self.note_place(device, place, now);
    }

    /// Notes where a device is, by a heartbeat here or at a peer.
    pub fn note_place(&mut self, device: MemberId, place: Place, now: Micros) {
        let [latest, former] = &mut self.devices.entry(device).or_default().places;
        let left = latest.replace((place, now)).filter(|(latest, _)| *latest != place);
        let Some(left) = left else { return };
        if former.replace(left).is_some_and(|(was, at)| was == place && now <= at + BOTH_PLACES) {
            self.raise(Threat::TwoPlaces, Some(device));
        }
    }

    /// The places of the `wanted` devices that have been heard since `since`.
    pub fn places(
        &self,
        since: Micros,
        wanted: impl Fn(MemberId) -> bool,
    ) -> Vec<(MemberId, Place)> {
        let heard = self
            .devices
            .iter()
            .filter(|(id, conduct)| conduct.heard >= since.max(1) && wanted(**id));
        heard.filter_map(|(id, it)| Some((*id, it.places[0]?.0))).take(MAX_PLACES).collect()
    }

    pub fn heard_since(&self, since: Micros) -> u64 {
        self.devices.values().filter(|conduct| conduct.heard > since).count() as u64
    }

    #[cold]
    pub fn raise(&mut self, kind: Threat, identity: Option<MemberId>) {
        self.sight(Sighting { kind, identity, address: None, count: 1 });
    }

    pub fn sight(&mut self, mut sighting: Sighting) {
        let total = self.totals.entry(sighting.kind).or_default();
        *total = total.saturating_add(sighting.count);
        let waiting = &mut self.threats.entry(sighting.kind).or_default().waiting;
        if waiting.len() >= MAX_NAMED && waiting.iter().all(|it| it.identity != sighting.identity) {
            sighting.identity = None;
        }
        match waiting.iter_mut().find(|it| it.identity == sighting.identity) {
            Some(earlier) => {
                earlier.count = earlier.count.saturating_add(sighting.count);
                earlier.address = sighting.address.or(earlier.address);
            }
            None => waiting.push(sighting),
        }
    }

    /// Takes the sightings that may become events now.
    pub fn take_due(&mut self, now: Micros) -> Vec<Sighting> {
        let mut due = Vec::new();
        for Tally { waiting, period, told } in self.threats.values_mut() {
            if told.is_empty() || now >= *period + PERIOD {
                (*period, *told) = (now, Vec::new());
            }
            due.extend(waiting.extract_if(.., |sighting| {
                let goes = told.len() < EVENTS_A_PERIOD && !told.contains(&sighting.identity);
                told.extend(goes.then_some(sighting.identity));
                goes
            }));
        }
        due
    }
}
