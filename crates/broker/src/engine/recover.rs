//! Rebuilds the state after a restart: the checkpoint, then the records that follow it.

use foldhash::HashMap;
use sealmq_store::{Damage, Position, RECORD_OVERHEAD, read_whole};
use sealmq_wire::FormatError;
use sealmq_wire::envelope::ChannelEnvelope;

use super::Core;
use crate::state::journal::CHECKPOINT;
use crate::state::record::{Change, Checkpoint, Event, Message, Record};
use crate::state::retained::Value;
use crate::state::seen::Seen;
use crate::state::session::{BRIDGE, BRIDGE_KEY, WARD, WARD_KEY};
use crate::state::window::{Flight, Stage};
use crate::state::{SessionKey, Slot};
use crate::{AlarmKind, Error, Side};

type Slots = HashMap<SessionKey, Slot>;

impl Core {
    pub(super) fn recover(&mut self, damage: Option<Damage>) -> Result<(), Error> {
        let mut problems = Vec::new();
        if let Some(damage) = damage {
            self.report.counters.damaged_bytes += damage.bytes;
            problems.push(damage.to_string());
        }
        let checkpoint = self.load_checkpoint(&mut problems)?;
        let (position, end) = (checkpoint.position, self.journal.log.end());
        let mut slots = Slots::from_iter([(BRIDGE_KEY, BRIDGE), (WARD_KEY, WARD)]);
        self.restore(checkpoint, &mut slots);
        if position > end {
            self.report.counters.damaged_bytes += position - end;
            problems.push(format!("the last {} bytes of the log are missing", position - end));
            self.cut_back(end)?;
        } else {
            self.each_record(position, |core, at, record| core.replay(at, record, &mut slots))?;
        }
        self.settle();
        if position > end {
            // The lost positions are about to be used again, so the old checkpoint must go first.
            self.checkpoint_now().map_err(Error::disk)?;
        }
        if !problems.is_empty() {
            let problem = format!("{}; every intact record was kept", problems.join("; "));
            self.report.event(self.now, AlarmKind::Damage, problem);
        }
        Ok(())
    }

    fn load_checkpoint(&mut self, problems: &mut Vec<String>) -> Result<Checkpoint, Error> {
        let read = self.journal.disk.as_ref().map(|disk| read_whole(&**disk, CHECKPOINT));
        let bytes = read.transpose().map_err(Error::disk)?.flatten();
        match bytes.as_deref().map(Checkpoint::decode) {
            Some(Ok(checkpoint)) => return Ok(checkpoint),
            Some(Err(FormatError::Version(version))) => return Err(Error::Format(version)),
            None if self.journal.log.start() == 0 => {}
            _ => {
                self.report.counters.damaged_bytes += bytes.map_or(0, |bytes| bytes.len() as u64);
                problems.push(
                    "the checkpoint is damaged or missing, so sessions older than the log are lost"
                        .into(),
                );
            }
        }
        Ok(Checkpoint::default())
    }

    fn restore(&mut self, checkpoint: Checkpoint, slots: &mut Slots) {
        self.now = self.now.max(checkpoint.time);
        self.journal.checkpointed = checkpoint.position;
        self.journal.filled = checkpoint.filled.into();
        self.sessions.next_key = self.sessions.next_key.max(checkpoint.next_key);
        self.seen = Seen::restore(checkpoint.streams);
        for (topic, value) in &checkpoint.retained {
            self.retained.set(topic, *value);
        }
        for event in checkpoint.events {
            self.apply(event, slots);
        }
    }

    fn each_record(
        &mut self,
        mut from: Position,
        mut visit: impl FnMut(&mut Self, Position, Record<'_>),
    ) -> Result<(), Error> {
        let mut body = Vec::new();
        while let Some(span) = self.read(from, &mut body).map_err(Error::disk)? {
            match Record::decode(&body) {
                Ok(record) => visit(self, span.position, record),
                Err(FormatError::Version(version)) => return Err(Error::Format(version)),
                Err(_) => self.journal.skipped += body.len() as u64,
            }
            from = span.next;
        }
        Ok(())
    }

    fn replay(&mut self, position: Position, record: Record<'_>, slots: &mut Slots) {
        match record {
            Record::Message(message) => {
                self.now = self.now.max(message.time);
                self.see(&message, position);
                // Even a session that was never logged must not have its key used again.
                self.sessions.next_key =
                    self.sessions.next_key.max(message.publisher.saturating_add(1));
                if let Some(&slot) = slots.get(&message.publisher).filter(|_| message.exact_id != 0)
                {
                    self.sessions[slot].incoming.insert(message.exact_id, true);
                }
                // Nobody is connected, so this only notes who is owed it.
                self.with_buffers(|core, _, matches| {
                    core.rematch(matches, &message, position);
                    core.fan_out(&message, position, matches);
                });
            }
            Record::Carried(message) => {
                self.retained.set(message.topic, Value::of(&message, position));
            }
            Record::Event(event) => self.apply(event, slots),
        }
    }

    fn see(&mut self, message: &Message<'_>, position: Position) {
        if message.sealed
            && let Ok(envelope) = ChannelEnvelope::parse(message.payload)
        {
            self.seen.insert(&envelope.header, message, position, 0);
            self.note_landmark(
                &envelope.header,
                position + (RECORD_OVERHEAD + message.size()) as u64,
            );
        }
    }

    fn apply(&mut self, event: Event, slots: &mut Slots) {
        match event {
            Event::Downlink(filters) => self.bridges[Side::Up].subscribed = filters,
            Event::WardFilters(filters) => self.bridges[Side::Ward].subscribed = filters,
            Event::Node(id, time) => {
                self.seen.node = Some(id);
                self.landmarks.note(time, 0);
            }
            Event::Index(landmarks, listings) => {
                self.landmarks = landmarks;
                self.seen.restore_listings(listings);
            }
            Event::WillFired(stream, will) => drop(self.vault.fired.insert(stream, will)),
            Event::WillSettled(stream) => drop(self.vault.fired.remove(&stream)),
            Event::Header(BRIDGE_KEY | WARD_KEY, _)
            | Event::Session(BRIDGE_KEY | WARD_KEY, Change::Ended) => {}
            Event::Header(key, header) => {
                self.now = self.now.max(header.left.unwrap_or(0));
                if let Some(&slot) = slots.get(&key) {
                    return self.sessions[slot].header = *header;
                }
                // Only damage can have hidden the end of an earlier session with this id.
                if let Some(old) = self.sessions.find(&header.client_id) {
                    slots.remove(&self.sessions[old].key);
                    self.remove_session(old);
                }
                let slot = self.sessions.insert(key, *header);
                self.sessions[slot].logged = true;
                slots.insert(key, slot);
            }
            Event::Session(key, change) => {
                let Some(&slot) = slots.get(&key) else { return };
                if matches!(change, Change::Ended) {
                    slots.remove(&key);
                }
                self.apply_change(slot, change);
            }
        }
    }

    fn apply_change(&mut self, slot: Slot, change: Change) {
        let session = &mut self.sessions[slot];
        match change {
            Change::Ended => self.remove_session(slot),
            Change::Subscribed { filter, subscription, owed } => {
                self.add_subscription(slot, &filter, subscription, owed);
            }
            Change::Unsubscribed { filter } => drop(self.remove_subscription(slot, &filter)),
            Change::Progress { floor, owed, shared } => {
                (session.backlog, session.shared_backlog) = (floor, shared);
                session.ahead.trim(floor);
                if !owed {
                    session.walks.clear();
                }
            }
            Change::Sent { id, position, retained } => {
                if !retained {
                    session.exact_from = position + 1;
                }
                session.window.push(Flight {
                    position,
                    size: 0,
                    id,
                    stage: Stage::Receipt,
                    retained,
                    shared: false,
                    ahead: false,
                });
            }
            Change::Ahead(positions) => positions.into_iter().for_each(|at| session.ahead.push(at)),
            Change::Released { id } => {
                if let Some(flight) = session.window.get_mut(id) {
                    flight.stage = Stage::Completion;
                }
            }
            Change::Finished { id } => session.window.remove(id),
            Change::Completed { id } => drop(session.incoming.remove(&id)),
            Change::Summary { matched_until, exact_from, incoming } => {
                (session.matched_until, session.exact_from) = (matched_until, exact_from);
                session.incoming = incoming.into_iter().map(|id| (id, true)).collect();
            }
        }
    }

    /// Takes out of a checkpoint's state whatever refers to a part of the log that is gone.
    fn cut_back(&mut self, end: Position) -> Result<(), Error> {
        for slot in self.sessions.slots() {
            let session = &mut self.sessions[slot];
            session.matched_until = session.matched_until.min(end);
            session.exact_from = session.exact_from.min(end);
            session.backlog = session.backlog.filter(|position| *position < end);
            session.ahead.trim(None);
            let lost = session
                .window
                .iter()
                .filter(|it| it.position >= end && it.stage != Stage::Completion);
            for id in lost.map(|flight| flight.id).collect::<Vec<_>>() {
                session.window.remove(id);
            }
            for (filter, subscription) in &mut session.subscriptions {
                subscription.since = subscription.since.min(end);
                self.router.insert(filter, subscription.target(slot));
            }
        }
        // Were a lost message still counted as seen, its resend would be confirmed and dropped.
        let node = self.seen.node;
        (self.seen, self.landmarks, self.retained) = Default::default();
        self.seen.node = node;
        self.each_record(0, |core, position, record| {
            if let Record::Message(message) | Record::Carried(message) = record {
                core.see(&message, position);
                if message.retain {
                    core.retained.update(&message, position);
                }
            }
        })
    }

    /// Makes the replayed state that of a broker whose clients have all just left.
    fn settle(&mut self) {
        let start = self.journal.log.start();
        for slot in self.sessions.slots() {
            let session = &mut self.sessions[slot];
            session.window.rewind();
            session.logged_will = session.header.will.is_some();
            if let Some(backlog) = session.backlog {
                session.advance(backlog.max(start));
            }
            if Side::of(slot).is_none() {
                session.header.left.get_or_insert(self.now);
            }
        }
        let known = std::mem::take(&mut self.journal.filled);
        let full = self.journal.log.segments().iter().rev().skip(1).rev();
        let time =
            |end| known.iter().find(|(filled, _)| *filled == end).map_or(self.now, |it| it.1);
        self.journal.filled = full.map(|segment| (segment.end, time(segment.end))).collect();
        self.journal.began = self.journal.filled.back().map_or(self.now, |(_, time)| *time);
    }
}
