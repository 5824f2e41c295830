//! Sends from the log: unacknowledged messages again, retained values, then whatever was missed.

use std::{io, mem};

use sealmq_mqtt::{Ack, AckKind, QoS, Reason};
use sealmq_store::Position;
use sealmq_wire::topic::{any_covers, covers};

use super::Core;
use super::deliver::{Grant, Parcel, Place};
use super::timers::Timer;
use crate::state::Slot;
use crate::state::connection::Response;
use crate::state::journal::Span;
use crate::state::record::Message;
use crate::state::router::{Matches, Target};
use crate::state::session::Subscription;
use crate::state::window::{Flight, Stage};
use crate::{AlarmKind, ConnId, Side};

/// The bytes of log that a session may read in one turn: about half a millisecond of work, which
/// is as long as it can keep others waiting.
pub(super) const TURN: usize = 1 << 20;
/// What looking at one record or retained topic counts for, beyond its bytes.
const STEP: usize = 128;
/// What a read of the disk counts for. The log bypasses the system's cache, so each one waits.
const MISS: usize = 64 << 10;
const LARGEST_KEPT_RECORD: usize = 256 << 10;

impl Core {
    /// Gives a session a turn at the next poll, if it is connected and is owed anything.
    #[inline]
    pub(super) fn plan_catch_up(&mut self, slot: Slot) {
        let Some(session) = self.sessions.get_mut(slot) else { return };
        let owed =
            session.backlog.is_some() || session.window.has_unsent() || !session.walks.is_empty();
        if owed && session.conn.is_some() && !mem::replace(&mut session.queued, true) {
            self.agenda.catch_up.push_back(slot);
        }
    }

    pub(super) fn catch_up(&mut self) {
        for _ in 0..self.agenda.catch_up.len() {
            let Some(slot) = self.agenda.catch_up.pop_front() else { return };
            let Some(session) = self.sessions.get_mut(slot) else { continue };
            session.queued = false;
            let Some(id) = session.conn else { continue };
            let mut budget = TURN;
            self.journal.misses = 0;
            self.resend(id, slot, &mut budget);
            let result = self.with_buffers(|core, record, matches| {
                core.send_ahead(id, slot, record, matches, &mut budget)?;
                core.send_retained(id, slot, record, &mut budget)?;
                core.send_backlog(id, slot, record, matches, &mut budget)
            });
            self.note_progress(slot);
            match result {
                Err(_) => self.timers.set_earliest(Timer::CatchUp(slot), self.now + 1000),
                Ok(()) if budget == 0 => {
                    self.timers.set_earliest(Timer::CatchUp(slot), self.now + 1)
                }
                Ok(()) => {}
            }
        }
    }

    /// Sends a message that is already in flight.
    pub(super) fn send_from_log(&mut self, id: ConnId, packet: u16, dup: bool) {
        let Some(slot) = self.session_of(id) else { return };
        let Some(&mut flight) = self.sessions[slot].window.get_mut(packet) else { return };
        match self.with_buffers(|core, record, matches| {
            core.send_flight(id, slot, flight, dup, record, matches)
        }) {
            Ok(true) => {}
            Ok(false) => self.land(slot, packet, flight.stage),
            Err(_) => self.agenda.doomed.push((id, Reason::UNSPECIFIED_ERROR)),
        }
    }

    /// Copies out the first intact record at or after `from`, and reports any trouble.
    pub(super) fn read(
        &mut self,
        from: Position,
        record: &mut Vec<u8>,
    ) -> io::Result<Option<Span>> {
        let result = self.journal.read(from, record);
        if let Err(error) = &result {
            let problem =
                format!("the log cannot be read: {error}; check the disk and the file limit");
            self.report.event(self.now, AlarmKind::Damage, problem);
        }
        if self.journal.skipped > 0 {
            let bytes = mem::take(&mut self.journal.skipped);
            self.report.counters.damaged_bytes += bytes;
            let problem =
                format!("{bytes} bytes of the log have decayed and were skipped; check the disk");
            self.report.event(self.now, AlarmKind::Damage, problem);
        }
        result
    }

    /// The message at exactly `position`, unless retention or damage has taken it.
    pub(super) fn fetch<'a>(
        &mut self,
        position: Position,
        record: &'a mut Vec<u8>,
    ) -> io::Result<Option<Message<'a>>> {
        let found = self.read(position, record)?.filter(|span| span.position == position);
        Ok(found.and_then(|_| Message::stored(record)))
    }

    pub(super) fn with_buffers<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Vec<u8>, &mut Matches) -> T,
    ) -> T {
        let mut record = mem::take(&mut self.scratch.record);
        let mut matches = mem::take(&mut self.scratch.matches);
        let result = work(self, &mut record, &mut matches);
        if record.capacity() <= LARGEST_KEPT_RECORD {
            self.scratch.record = record;
        }
        self.scratch.matches = matches;
        result
    }

    /// Sends again, under their old ids, what an earlier connection left open [MQTT-4.4.0-1].
    fn resend(&mut self, id: ConnId, slot: Slot, budget: &mut usize) {
        while *budget > 0 && self.is_draining(id) {
            let Some(flight) = self.sessions[slot].window.resend(self.conns[id].window) else {
                return;
            };
            let what = match flight.stage {
                Stage::Ack => {
                    self.send_from_log(id, flight.id, true);
                    self.charge(budget, flight.size as usize);
                    continue;
                }
                Stage::Receipt => Response::Deliver { id: flight.id, dup: true },
                Stage::Completion => Response::Ack(Ack::new(AckKind::PubRel, flight.id)),
            };
            let after = self.durable_for(slot);
            self.reply(id, after, what);
            self.charge(budget, 0);
        }
    }

    /// Takes one step of `bytes` from a turn's budget, with the reads of the disk that it needed.
    pub(super) fn charge(&mut self, budget: &mut usize, bytes: usize) {
        *budget = budget.saturating_sub(STEP + bytes + MISS * mem::take(&mut self.journal.misses));
    }

    fn send_flight(
        &mut self,
        id: ConnId,
        slot: Slot,
        flight: Flight,
        dup: bool,
        record: &mut Vec<u8>,
        matches: &mut Matches,
    ) -> io::Result<bool> {
        let Some(message) = self.fetch(flight.position, record)? else {
            // Retention counted the others as it removed them, and a read counts damage.
            self.count_expired(flight.retained.into());
            return Ok(false);
        };
        let principal = self.conns[id].principal.as_ref();
        if principal.is_some_and(|principal| !any_covers(&principal.subscribe, message.topic)) {
            return Ok(false);
        }
        self.rematch(
            matches,
            &message,
            if flight.retained { Position::MAX } else { flight.position },
        );
        let mut grant = grant_for(slot, &message, matches);
        grant.qos = if flight.stage == Stage::Ack { QoS::AtLeastOnce } else { QoS::ExactlyOnce };
        grant.retain |= flight.retained;
        Ok(self.transmit(id, grant, &mut Parcel::new(&message, flight.position, 1), flight.id, dup))
    }

    /// Each subscription goes at its own pace, so a full window does not hold up one at QoS 0.
    fn send_retained(
        &mut self,
        id: ConnId,
        slot: Slot,
        record: &mut Vec<u8>,
        budget: &mut usize,
    ) -> io::Result<()> {
        let mut index = 0;
        while *budget > 0 {
            let session = &self.sessions[slot];
            let Some(walk) = session.walks.get(index) else { break };
            let next = self.retained.candidate(&walk.filter, walk.after.as_deref());
            // A link has no subscriptions. Its walk is for a broker that has lost what it had.
            let link = Side::of(slot).map(|_| Subscription { options: 1, id: 0, since: 0 });
            let subscription = session.subscriptions.get(&walk.filter).copied().or(link);
            let (Some((topic, value)), Some(subscription)) = (next, subscription) else {
                self.sessions[slot].walks.remove(index);
                continue;
            };
            let target = subscription.target(slot);
            let reliable = value.reliable && target.qos != QoS::AtMostOnce;
            // One published since the walk began reaches it as an ordinary message.
            let wanted = covers(&walk.filter, topic)
                && value.expires.is_none_or(|at| self.now < at)
                && !(reliable && value.published >= walk.began);
            let room =
                if reliable { self.has_room(id, slot) } else { self.is_draining_for(id, topic) };
            if wanted && !room {
                index += 1;
                continue;
            }
            let topic = topic.to_owned();
            if wanted && let Some(message) = self.fetch(value.position, record)? {
                *budget = budget.saturating_sub(value.size as usize);
                if Side::of(slot).is_none_or(|side| self.is_missed(side, &message, value)) {
                    self.send_value(id, target, &message, value.position);
                }
            }
            self.charge(budget, 0);
            self.sessions[slot].walks[index].after = Some(topic);
        }
        Ok(())
    }

    fn send_value(
        &mut self,
        id: ConnId,
        target: Target,
        message: &Message<'_>,
        position: Position,
    ) {
        if target.no_local && message.publisher == self.sessions[target.slot].key {
            return;
        }
        let grant = Grant { qos: message.qos.min(target.qos), retain: true, targets: &[target] };
        let parcel = &mut Parcel::new(message, position, 1);
        match grant.qos {
            QoS::AtMostOnce => drop(self.transmit(id, grant, parcel, 0, false)),
            _ => self.launch(id, target.slot, grant, parcel, Place::Retained),
        }
    }

    fn send_backlog(
        &mut self,
        id: ConnId,
        slot: Slot,
        record: &mut Vec<u8>,
        matches: &mut Matches,
        budget: &mut usize,
    ) -> io::Result<()> {
        while *budget > 0 && self.has_room(id, slot) {
            let Some(from) = self.sessions[slot].backlog else { break };
            let Some(Span { position, next }) = self.read(from, record)? else {
                self.sessions[slot].backlog = None;
                break;
            };
            self.charge(budget, record.len());
            let went_ahead = self.sessions[slot].ahead.was_sent(position);
            self.sessions[slot].advance(next);
            let Some(message) = Message::published(record).filter(|_| !went_ahead) else {
                continue;
            };
            if Side::of(slot).is_none() {
                self.rematch(matches, &message, position);
            }
            let mut grant = grant_for(slot, &message, matches);
            if message.retain && Side::of(slot).is_some() && self.is_overtaken(slot, &message) {
                // A reading is still wanted, though not as the value. Anything else is spent.
                grant.retain = false;
                if message.header().is_none() {
                    continue;
                }
            }
            if grant.qos != QoS::AtMostOnce {
                self.sessions[slot].take_from_backlog(&message);
            }
            match grant.qos {
                QoS::AtMostOnce => {}
                QoS::ExactlyOnce if position < self.sessions[slot].exact_from => {}
                _ if message.expires().is_some_and(|at| self.now >= at) => {
                    self.report.counters.timed_out += 1; // [MQTT-3.3.2-5]
                }
                _ => self.launch(
                    id,
                    slot,
                    grant,
                    &mut Parcel::new(&message, position, 1),
                    Place::InTurn,
                ),
            }
        }
        Ok(())
    }
}

/// One session's terms for a logged message. They are QoS 0 if it is not owed it.
pub(super) fn grant_for<'a>(slot: Slot, message: &Message<'_>, matches: &'a Matches) -> Grant<'a> {
    if Side::of(slot).is_some_and(|side| message.goes(side)) {
        return Grant::upward(message);
    }
    let from = matches.targets.partition_point(|target| target.slot < slot);
    let to = matches.targets.partition_point(|target| target.slot <= slot);
    Grant::of(message, &matches.targets[from..to])
}
