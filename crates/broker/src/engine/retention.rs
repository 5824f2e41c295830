//! Removes the oldest segments, and says when the log is full of what cannot go.

use std::{io, mem};

use sealmq_mqtt::QoS;
use sealmq_store::Position;

use super::Core;
use super::deliver::Grant;
use super::timers::Timer;
use crate::state::Millis;
use crate::state::record::{Message, Record};
use crate::state::retained::Value;
use crate::state::session::{BRIDGE, Session};
use crate::state::window::Stage;
use crate::{AlarmKind, Side};

const CHECK_EVERY: Millis = 60_000;
const RETRY: Millis = 250;
/// A log in memory is small, so publishers wait for a subscriber that has acknowledged this recently.
const STILL_READING: Millis = 5000;

#[derive(Default)]
pub(super) struct Quota {
    /// Whether publishers must wait.
    pub full: bool,
    /// Whether to look at the oldest segment at the next poll.
    pub due: bool,
    /// Whether removal waits for a sync or a checkpoint.
    pub awaits_disk: bool,
    /// The copies of retained values end here, and must be durable before the originals go.
    carried_until: Position,
}

impl Core {
    pub(super) fn apply_retention(&mut self) {
        if !mem::take(&mut self.quota.due) || !self.is_ready() {
            return;
        }
        self.quota.awaits_disk = false;
        let held = self.remove_segments().unwrap_or_else(|error| {
            self.on_disk_trouble(&error);
            true
        });
        let full = held && self.is_over_quota();
        let wait = if full { RETRY } else { CHECK_EVERY.min(self.journal.max_age / 16).max(RETRY) };
        self.timers.set_earliest(Timer::Retention, self.now + wait);
        // Waiting for a subscriber that keeps reading is ordinary flow control.
        if mem::replace(&mut self.quota.full, full) != full && self.journal.is_durable() {
            let problem = "the log is full of messages that the parent has not acknowledged, so \
                           publishers wait; restore the uplink, or let the log grow";
            match full {
                true => self.report.condition(self.now, AlarmKind::QuotaFull, problem.into()),
                false => self.report.clear(self.now, AlarmKind::QuotaFull),
            }
        }
    }

    /// Whether the log is too far behind even for sessions' records. They may overrun the quota by
    /// half of what control messages may.
    pub(super) fn is_log_spent(&self) -> bool {
        let journal = &self.journal;
        let over = journal.size() >= journal.max_bytes.saturating_add(journal.segment_bytes / 2);
        journal.is_durable() && (journal.is_stuck() || self.quota.full && over)
    }

    /// Leaves room for the current segment to fill.
    fn is_over_quota(&self) -> bool {
        self.journal.size() + self.journal.segment_bytes > self.journal.max_bytes
    }

    /// Says whether it stopped at a segment that someone must not lose.
    fn remove_segments(&mut self) -> io::Result<bool> {
        // Carried values make new segments, which must not be carried again in the same pass.
        for _ in 0..self.journal.filled.len() {
            let Some(&(end, filled)) = self.journal.filled.front() else { break };
            let (durable, start) = (self.journal.is_durable(), self.journal.log.start());
            let needs = |session: &Session| session.floor(start).is_some_and(|floor| floor < end);
            if !self.is_over_quota() && self.now < filled + self.journal.max_age {
                // Memory is given back early, unless that would mostly copy retained values about.
                let spare = !durable && self.journal.size() > 2 * self.retained.bytes();
                if !spare || self.sessions.iter().any(|(_, session)| needs(session)) {
                    break;
                }
            }
            let reading = |it: &Session| it.conn.is_some() && self.now < it.acked + STILL_READING;
            if self.has_link(Side::Up) && needs(&self.sessions[BRIDGE])
                || !durable && self.sessions.iter().any(|(_, it)| reading(it) && needs(it))
            {
                return Ok(true);
            }
            self.carry_retained(end)?;
            let unreplayable = durable && self.journal.checkpointed < end;
            if unreplayable || self.quota.carried_until > self.journal.log.synced() {
                // A job that is running may be the checkpoint that is needed.
                self.journal.checkpoint_due |= unreplayable && !self.journal.syncing;
                self.quota.awaits_disk = true;
                break;
            }
            self.overrun_subscribers(end)?;
            self.journal.remove_before(end)?;
            self.seen.forget_before(end);
            self.landmarks.forget_before(end);
        }
        Ok(false)
    }

    /// Copies to the end of the log the retained values that lie before `end`.
    fn carry_retained(&mut self, end: Position) -> io::Result<()> {
        let old = self.retained.iter().filter(|(_, value)| value.position < end);
        let mut old: Vec<(String, Value)> =
            old.map(|(topic, value)| (topic.into(), value)).collect();
        old.sort_unstable_by_key(|(_, value)| value.position);
        let mut record = Vec::new();
        for (topic, value) in old {
            let current = value.expires.is_none_or(|at| self.now < at);
            if current && self.fetch(value.position, &mut record)?.is_some() {
                Record::carry(&mut record);
                let position = self.journal.log.append(&[&record]);
                self.retained.set(&topic, Value { position, ..value });
                self.quota.carried_until = self.journal.commit();
            } else {
                self.retained.remove(&topic);
            }
        }
        Ok(())
    }

    /// Moves every backlog up to `end`, and counts the deliveries that are lost by it.
    fn overrun_subscribers(&mut self, end: Position) -> io::Result<()> {
        let start = self.journal.log.start();
        let (mut lost, mut overrun, mut from) = (0, Vec::new(), end);
        let mut flights = Vec::new();
        for (slot, session) in self.sessions.iter() {
            if session.floor(start).is_some_and(|floor| floor < end) {
                // Even one that is connected may never get what it has not acknowledged.
                let window = session.window.iter().filter(|it| it.stage != Stage::Completion);
                let doomed =
                    window.filter(|it| !it.retained && (start..end).contains(&it.position));
                flights.extend(doomed.map(|flight| flight.position));
                from = from.min(session.backlog.unwrap_or(end));
                overrun.push(slot);
            }
        }
        self.with_buffers(|core, record, matches| {
            flights.sort_unstable();
            for same in flights.chunk_by(|a, b| a == b) {
                let spared = core.fetch(same[0], record)?.is_some_and(|it| it.is_heartbeat());
                lost += if spared { 0 } else { same.len() as u64 };
            }
            while from < end {
                let Some(span) = core.read(from, record)?.filter(|span| span.position < end) else {
                    break;
                };
                from = span.next;
                let Some(message) = Message::published(record) else { continue };
                core.rematch(matches, &message, span.position);
                let weight = u64::from(!message.is_heartbeat());
                let owed = |it: &Session| {
                    it.backlog.is_some_and(|from| from <= span.position)
                        && !it.ahead.was_sent(span.position)
                };
                let sessions = matches.targets.chunk_by(|a, b| a.slot == b.slot);
                let reliable = sessions.filter(|it| Grant::of(&message, it).qos != QoS::AtMostOnce);
                for targets in reliable {
                    let session = &mut core.sessions[targets[0].slot];
                    if owed(session) {
                        session.take_from_backlog(&message);
                        lost += weight;
                    }
                }
                let misses =
                    |side: &&Side| message.goes(**side) && owed(&core.sessions[side.slot()]);
                lost += weight * Side::BOTH.iter().filter(misses).count() as u64;
            }
            io::Result::Ok(())
        })?;
        for slot in overrun {
            let session = &mut self.sessions[slot];
            if let Some(backlog) = session.backlog {
                session.advance(backlog.max(end));
            }
            self.note_progress(slot);
        }
        self.count_expired(lost);
        Ok(())
    }

    pub(super) fn count_expired(&mut self, lost: u64) {
        if lost > 0 {
            self.report.counters.expired += lost;
            let problem = "retention removed messages that an absent or stalled subscriber had not \
                           acknowledged; bring it back sooner, or keep more of the log";
            self.report.event(self.now, AlarmKind::Expired, problem.into());
        }
    }
}
