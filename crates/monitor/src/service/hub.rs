//! The board, and those who watch it. Nothing here waits for a socket or a disk.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::access::{Actor, Role, ward_of};
use crate::board::Board;
use crate::board::alarm::Alarm;
use crate::board::view::{BedView, WaveView};
use crate::store::alarms::Note;
use crate::time::{self, Millis};

/// A viewer with this much unsent is dropped. It is the first seconds of 1,000 beds' waves, twice.
const MAX_UNSENT: usize = 48 << 20;

pub struct Hub {
    pub board: Board,
    pub viewers: HashMap<u64, Viewer>,
    pub journal: SyncSender<Note>,
}

pub struct Viewer {
    pub actor: Actor,
    choice: Choice,
    /// Events, each after a comma.
    unsent: String,
    pub slow: bool,
    pub wake: Arc<Notify>,
}

/// The beds whose waves a viewer wants.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    tiles: HashSet<String>,
    full: HashSet<String>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event<'a> {
    Snapshot { now: Millis, beds: Vec<BedView<'a>>, alarms: Vec<&'a Alarm> },
    Bed { bed: BedView<'a> },
    BedRemoved { id: &'a str },
    Alarm { alarm: &'a Alarm },
    Wave(WaveView<'a>),
    Tick { now: Millis, problem: Option<&'a str> },
    Bye { reason: &'a str },
}

impl Hub {
    /// Passes on what has changed on the board. Each event is encoded once, however many get it.
    pub fn flush(&mut self) {
        let Self { board, viewers, journal } = self;
        let (news, alarms) =
            (std::mem::take(&mut board.news), std::mem::take(&mut board.alarms.changed));
        let mut send = |wants: &dyn Fn(&Viewer) -> bool, event: &dyn Fn() -> String| {
            let mut text = None;
            for viewer in viewers.values_mut().filter(|viewer| wants(viewer)) {
                viewer.push(text.get_or_insert_with(event));
            }
        };
        let note = |note| {
            if journal.try_send(note).is_err() {
                tracing::error!("the store is far behind, and an alarm's record is lost");
            }
        };
        for (cause, alarm) in alarms {
            send(&|viewer| alarm.is_for(&viewer.actor), &|| Event::Alarm { alarm: &alarm }.text());
            note(Note::Alarm(cause, Box::new(alarm)));
        }
        for id in &news.beds {
            let Some(bed) = board.beds.get(id) else {
                send(&|viewer| sees(&viewer.actor, id), &|| Event::BedRemoved { id }.text());
                note(Note::Expect(id.clone(), false));
                continue;
            };
            for role in [Role::Clinician, Role::Display] {
                let event =
                    || Event::Bed { bed: BedView::new(id, bed, &board.limits, role) }.text();
                send(&|viewer| viewer.actor.role == Some(role) && sees(&viewer.actor, id), &event);
            }
        }
        for (id, first, wave) in &news.waves {
            let wants = |viewer: &Viewer| viewer.choice.has(id, *first) && sees(&viewer.actor, id);
            send(&wants, &|| Event::Wave(WaveView::new(id, wave)).text());
        }
        news.arrived.into_iter().for_each(|id| note(Note::Expect(id, true)));
    }

    /// Starts a viewer, or starts it again with new rights.
    pub fn admit(&mut self, id: u64, actor: Actor, wake: Arc<Notify>) {
        let choice = self.viewers.remove(&id).map(|old| old.choice).unwrap_or_default();
        let mut viewer =
            Viewer { actor, choice: Choice::default(), unsent: String::new(), slow: false, wake };
        let (beds, alarms) = (self.beds(&viewer.actor), self.alarms(&viewer.actor));
        viewer.push(&Event::Snapshot { now: time::now(), beds, alarms }.text());
        self.viewers.insert(id, viewer);
        self.choose(id, choice);
    }

    pub fn choose(&mut self, id: u64, mut choice: Choice) {
        let Some(viewer) = self.viewers.get_mut(&id) else { return };
        choice.tiles.retain(|bed| !choice.full.contains(bed));
        for id in choice.full.iter().chain(&choice.tiles) {
            let Some(bed) = self.board.beds.get(id).filter(|_| sees(&viewer.actor, id)) else {
                continue;
            };
            for (place, trace) in bed.waves.iter().enumerate() {
                if choice.has(id, place == 0) && !viewer.choice.has(id, place == 0) {
                    let events =
                        trace.recent.iter().map(|wave| Event::Wave(WaveView::new(id, wave)));
                    events.for_each(|event| viewer.push(&event.text()));
                }
            }
        }
        viewer.choice = choice;
    }

    pub fn tick(&mut self, id: u64) {
        let tick = Event::Tick { now: time::now(), problem: self.board.problem.as_deref() };
        self.viewers.get_mut(&id).into_iter().for_each(|viewer| viewer.push(&tick.text()));
    }

    pub fn beds(&self, actor: &Actor) -> Vec<BedView<'_>> {
        let (role, limits) = (actor.role.unwrap_or(Role::Display), &self.board.limits);
        let own = self.board.beds.iter().filter(|(id, _)| sees(actor, id));
        own.map(|(id, bed)| BedView::new(id, bed, limits, role)).collect()
    }

    /// The ids of the patients in the beds that `actor` sees.
    pub fn patients(&self, actor: &Actor) -> Vec<i64> {
        let own = self.board.beds.iter().filter(|(id, _)| sees(actor, id));
        own.filter_map(|(_, bed)| Some(bed.patient.as_ref()?.id)).collect()
    }

    pub fn alarms(&self, actor: &Actor) -> Vec<&Alarm> {
        self.board.alarms.iter().filter(|alarm| alarm.is_for(actor)).collect()
    }
}

impl Viewer {
    /// All that is unsent, as a JSON array.
    pub fn take(&mut self) -> Option<String> {
        let mut text = Some(std::mem::take(&mut self.unsent)).filter(|text| !text.is_empty())?;
        text.replace_range(..1, "[");
        Some(text + "]")
    }

    fn push(&mut self, event: &str) {
        self.slow |= self.unsent.len() > MAX_UNSENT;
        if !self.slow {
            self.unsent.extend([",", event]);
        }
        self.wake.notify_one();
    }
}

impl Choice {
    fn has(&self, bed: &str, first: bool) -> bool {
        first && self.tiles.contains(bed) || self.full.contains(bed)
    }
}

impl Event<'_> {
    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("every key is text")
    }
}

fn sees(actor: &Actor, bed: &str) -> bool {
    actor.role.is_some_and(Role::sees_beds) && actor.wards.has(ward_of(bed))
}
