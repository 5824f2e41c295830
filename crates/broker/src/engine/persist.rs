//! Gets state onto the disk: session records, group commit, new segments and checkpoints.

use std::time::Duration;
use std::{io, mem};

use sealmq_mqtt::{Reason, RetainHandling};

use super::Core;
use super::timers::Timer;
use crate::state::record::{Change, Checkpoint, Event};
use crate::state::router::split_shared;
use crate::state::session::{BRIDGE, Session};
use crate::state::window::Stage;
use crate::state::{Millis, Slot};
use crate::{Action, AlarmKind, Error, Side, SyncDone, SyncJob};

/// How far a subscriber's logged progress may lag, which is what a crash sends it again.
const PROGRESS_EVERY: Millis = 200;
const DISK_RETRY: Millis = 250;

impl Core {
    /// Takes the result of an [`Action::Sync`].
    pub fn synced(&mut self, now: Duration, done: SyncDone) {
        self.set_clock(now);
        self.journal.syncing = false;
        match done.log {
            Ok(Ok(position)) => self.journal.log.mark_synced(position),
            Ok(Err(error)) => return self.give_up(error),
            Err(error) => {
                // The job may have had a checkpoint with it.
                let journal = &mut self.journal;
                journal.checkpoint_due |= journal.checkpointed < journal.log.active().start;
                return self.on_sync_refused(&error);
            }
        }
        self.journal.sync_refused = false;
        self.report.counters.syncs += 1;
        self.agenda.release = true;
        self.quota.due |= self.quota.awaits_disk;
        match done.checkpoint {
            Some(Ok(position)) => self.journal.checkpointed = position,
            Some(Err(error)) => {
                self.journal.checkpoint_due = true;
                self.on_disk_trouble(&error);
            }
            None => {}
        }
    }

    /// Syncs and checkpoints on this thread, then closes every connection. Poll once more for their
    /// last bytes. No [`SyncJob`] may be running.
    pub fn stop(&mut self, now: Duration) -> Result<(), Error> {
        self.set_clock(now);
        let result = if self.stopped { Ok(()) } else { self.checkpoint_now() };
        self.agenda.actions.retain(|action| matches!(action, Action::Send(..) | Action::Close(_)));
        self.agenda.release = true;
        self.stopped = true;
        self.release_replies();
        for id in self.conns.iter().map(|conn| conn.id).collect::<Vec<_>>() {
            if self.conns.get(id).is_some() {
                self.close(id, Reason::SHUTTING_DOWN);
            }
        }
        result.map_err(Error::disk)
    }

    pub(super) fn checkpoint_now(&mut self) -> io::Result<()> {
        self.journal.checkpoint_due = self.journal.is_durable();
        let done = self.sync_job()?.run();
        self.journal.log.mark_synced(done.log??);
        self.journal.checkpointed = done.checkpoint.transpose()?.unwrap_or(0);
        Ok(())
    }

    /// Logs a session's header, if it has anything that outlives a restart or ever had.
    pub(super) fn log_header(&mut self, slot: Slot) {
        let spent = self.is_log_spent();
        let session = &mut self.sessions[slot];
        // Coming and going must not grow a full log. A crash meanwhile costs only the time it left.
        if spent && session.logged && !session.logged_will && session.header.will.is_none() {
            if !mem::replace(&mut session.header_due, true) {
                self.agenda.headers.push(slot);
            }
            return self.timers.set_earliest(Timer::Progress, self.now + PROGRESS_EVERY);
        }
        let has_will = session.header.will.as_ref().is_some_and(|will| will.stored.is_some());
        if self.journal.is_durable() && (session.logged || session.header.expiry > 0 || has_will) {
            (session.logged, session.logged_will) = (true, session.header.will.is_some());
            self.journal.note(&Event::Header(session.key, Box::new(session.header.clone())));
            self.journal.commit();
        }
    }

    pub(super) fn log_change(&mut self, slot: Slot, change: Change) {
        if self.sessions[slot].is_persistent() {
            self.journal.note(&Event::Session(self.sessions[slot].key, change));
        }
    }

    /// Notes that a session needs less of the log than it did.
    #[inline]
    pub(super) fn note_progress(&mut self, slot: Slot) {
        self.quota.due |= self.quota.full && (slot == BRIDGE || !self.journal.is_durable());
        let session = &mut self.sessions[slot];
        if session.is_persistent() && !mem::replace(&mut session.moved, true) {
            self.agenda.moved.push(slot);
            self.timers.set_earliest(Timer::Progress, self.now + PROGRESS_EVERY);
        }
    }

    /// Nobody waits for progress to be synced: losing it only repeats QoS 1 messages.
    pub(super) fn log_progress(&mut self) {
        if self.journal.failure.is_some() {
            return self.timers.set_earliest(Timer::Progress, self.now + PROGRESS_EVERY);
        }
        for slot in mem::take(&mut self.agenda.headers) {
            if self.sessions.get_mut(slot).is_some_and(|it| mem::take(&mut it.header_due)) {
                self.log_header(slot);
            }
        }
        for slot in mem::take(&mut self.agenda.moved) {
            let Some(session) = self.sessions.get_mut(slot) else { continue };
            session.moved = false;
            let change = progress(session, self.journal.log.start());
            self.log_change(slot, change);
        }
        self.journal.commit();
    }

    pub(super) fn can_sync(&self) -> bool {
        self.journal.wants_sync() && !self.journal.syncing && !self.journal.resting
    }

    pub(super) fn persist(&mut self) {
        if self.journal.resting {
            return;
        }
        match self.try_persist() {
            Err(error) => self.on_disk_trouble(&error),
            Ok(()) if self.journal.sync_refused => {}
            Ok(()) if self.journal.failure.take().is_some() => {
                self.report.clear(self.now, AlarmKind::DiskFull);
            }
            Ok(()) => {}
        }
    }

    /// Makes publishers wait, and tries again soon. Nothing that was appended is lost.
    pub(super) fn on_disk_trouble(&mut self, error: &io::Error) {
        let problem = format!(
            "the log cannot be written: {error}; publishers wait until there is room on the disk"
        );
        self.journal.failure = Some(error.kind());
        self.journal.resting = true;
        self.timers.set_earliest(Timer::Disk, self.now + DISK_RETRY);
        self.report.condition(self.now, AlarmKind::DiskFull, problem);
    }

    fn on_sync_refused(&mut self, error: &io::Error) {
        self.journal.sync_refused = true;
        self.journal.commit();
        self.on_disk_trouble(error);
    }

    fn try_persist(&mut self) -> io::Result<()> {
        let full = self.journal.is_segment_full(self.now);
        if full || self.journal.failure.is_some() {
            self.journal.log.write()?;
        }
        // Waiting for a running sync keeps the two from reporting one failure to only one of them.
        if full && !self.journal.syncing {
            let log = self.journal.log.sync_job()?;
            match log.map_or(Ok(Ok(0)), sealmq_store::SyncJob::attempt)? {
                Ok(position) => self.journal.log.mark_synced(position),
                Err(error) => {
                    self.give_up(error);
                    return Ok(());
                }
            }
            self.journal.sync_refused = false;
            self.agenda.release = true;
            self.journal.roll(self.now)?;
            self.quota.due = true;
        }
        if self.can_sync() {
            let job = self.sync_job()?;
            self.journal.syncing = true;
            self.agenda.actions.push_back(Action::Sync(job));
        }
        Ok(())
    }

    fn sync_job(&mut self) -> io::Result<SyncJob> {
        let log = self.journal.log.sync_job()?;
        let due = mem::take(&mut self.journal.checkpoint_due);
        let disk = self.journal.disk.clone().filter(|_| due);
        let checkpoint =
            disk.map(|disk| (disk, self.journal.log.end(), self.checkpoint().encode()));
        Ok(SyncJob { log, checkpoint })
    }

    /// After a failed sync the system may have dropped the data, so nothing more can be promised.
    fn give_up(&mut self, error: io::Error) {
        self.stopped = true;
        self.agenda.actions.push_back(Action::Fatal(Error::disk(error)));
    }

    fn checkpoint(&self) -> Checkpoint {
        let mut events = vec![Event::Downlink(self.bridges[Side::Up].subscribed.clone())];
        if let Some(node) = self.seen.node {
            events.extend([
                Event::WardFilters(self.bridges[Side::Ward].subscribed.clone()),
                Event::Index(self.landmarks.clone(), self.seen.listings()),
                Event::Node(node, 0),
            ]);
        }
        let fired = self.vault.fired.iter();
        events.extend(fired.map(|(stream, will)| Event::WillFired(*stream, will.clone())));
        for (slot, session) in self.sessions.iter().filter(|(_, session)| session.logged) {
            if Side::of(slot).is_none() {
                events.push(Event::Header(session.key, Box::new(session.header.clone())));
            }
            if session.is_persistent() {
                let changes = describe(session, self.journal.log.start());
                events.extend(changes.map(|change| Event::Session(session.key, change)));
            }
        }
        Checkpoint {
            position: self.journal.log.end(),
            time: self.now,
            next_key: self.sessions.next_key,
            events,
            retained: self.retained.iter().map(|(topic, value)| (topic.into(), value)).collect(),
            streams: self.seen.snapshot(),
            filled: self.journal.filled.iter().copied().collect(),
        }
    }
}

fn progress(session: &Session, start: u64) -> Change {
    Change::Progress {
        floor: session.floor(start),
        owed: session.is_owed_retained(),
        shared: session.shared_owed(start),
    }
}

/// The changes that rebuild a session from its header.
fn describe(session: &Session, start: u64) -> impl Iterator<Item = Change> {
    let owed = session.is_owed_retained();
    let subscriptions = session.subscriptions.iter().map(move |(filter, &subscription)| {
        let eligible = subscription.options().retain_handling != RetainHandling::Never
            && split_shared(filter).0.is_none();
        Change::Subscribed { filter: filter.clone(), subscription, owed: owed && eligible }
    });
    let flights =
        session.window.iter().filter(|flight| flight.stage != Stage::Ack).flat_map(|it| {
            let sent = Change::Sent { id: it.id, position: it.position, retained: it.retained };
            [sent]
                .into_iter()
                .chain((it.stage == Stage::Completion).then_some(Change::Released { id: it.id }))
        });
    let summary = Change::Summary {
        matched_until: session.matched_until,
        exact_from: session.exact_from,
        incoming: session
            .incoming
            .iter()
            .filter(|(_, stored)| **stored)
            .map(|(id, _)| *id)
            .collect(),
    };
    let ahead: Vec<_> = session.ahead.waiting().collect();
    let ahead = (!ahead.is_empty()).then_some(Change::Ahead(ahead));
    subscriptions.chain(flights).chain([summary, progress(session, start)]).chain(ahead)
}
