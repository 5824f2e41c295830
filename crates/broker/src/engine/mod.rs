//! The broker's rules. Each file adds one concern to [`Core`].
//!
//! A message passes through `input` (framing), `admit` (rights), `vault` (resealing), `publish`
//! (log and match) and `deliver`. Whoever cannot take it at once gets it later from `backlog`.
//! A stock broker's messages enter by `stock` in place of `admit`; `bridge` and `link` keep
//! the connections to other brokers up.

mod access;
mod admit;
mod backlog;
mod bridge;
mod bulletins;
mod connect;
mod control;
mod deliver;
mod downlink;
mod input;
mod intake;
mod lifecycle;
mod link;
mod logins;
mod overtake;
mod persist;
mod plain;
mod publish;
mod recover;
mod repair;
mod replays;
mod replies;
mod retention;
mod stalls;
mod stock;
mod subscribe;
mod timers;
mod token;
mod vault;
mod vault_link;
mod watch;
mod wills;

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use bytes::Bytes;
use foldhash::HashMap;
use sealmq_mqtt::{PropertyList, Reason};
use sealmq_store::Disk;
use sealmq_wire::{MemberId, Micros};

pub use self::stock::STOCK_POLICY;
use self::timers::{Timer, Timers};
use crate::state::connection::{Connections, Phase};
use crate::state::journal::Journal;
use crate::state::landmarks::Landmarks;
use crate::state::report::Report;
use crate::state::retained::Retained;
use crate::state::router::{Matches, Router};
use crate::state::seen::Seen;
use crate::state::session::Sessions;
use crate::state::{Millis, Slot, millis};
use crate::{
    Action, AlarmKind, ConnId, Error, Limits, Mode, Outbox, Settings, Side, Status, Transport,
};

/// So many connections beyond the limit are let in, to be told that the broker is full.
const SPARE_CONNECTIONS: usize = 256;

/// A broker with no sockets, threads or clocks.
///
/// Tell it what happened, then call [`poll`](Self::poll) until that gives `None`, and again at the
/// [`deadline`](Self::deadline). Every `now` is a reading of one monotonic clock, from any origin.
/// The same calls on the same disk always give the same actions.
pub struct Core {
    limits: Limits,
    /// The denied filters in open mode, and `None` in sealed mode.
    open: Option<Vec<String>>,
    lane_port: Option<u16>,

    now: Millis,
    /// The broker's clock and the caller's, at one moment.
    epoch: (Millis, Duration),
    random: (hmac::Key, u64),

    conns: Connections,
    sessions: Sessions,
    router: Router,
    retained: Retained,
    seen: Seen,
    landmarks: Landmarks,
    journal: Journal,
    report: Report,
    timers: Timers,
    directory: access::Directory,
    vault: vault_link::VaultLink,
    bridges: bridge::Bridges,
    echoes: stock::Echoes,
    statuses: bulletins::Statuses,
    repairs: repair::Repairs,
    watch: watch::Watch,
    logins: logins::Logins,
    visits: replays::Visits,
    quota: retention::Quota,
    /// The reserved lane that each unspent ticket attaches.
    tickets: HashMap<String, ConnId>,
    logged_in: usize,
    /// Every accepted connection that has not logged in, oldest first, among some that have.
    newcomers: BTreeSet<ConnId>,
    intake: intake::Intake,
    /// The current second, and how many requests each principal has made in it.
    requests: (u64, HashMap<MemberId, u32>),

    agenda: Agenda,
    scratch: Scratch,
    stopped: bool,
}

/// Work that is put off until the next poll, so that it is done once for a whole batch of input.
#[derive(Default)]
struct Agenda {
    actions: VecDeque<Action>,
    paused: VecDeque<ConnId>,
    /// Connections with replies that wait for the vault or the disk.
    waiting: Vec<ConnId>,
    /// Whether any of those replies may have become due.
    release: bool,
    /// Sessions that may be able to take more from the log.
    catch_up: VecDeque<Slot>,
    /// Sessions whose progress is still to be logged.
    moved: Vec<Slot>,
    /// Sessions whose header is still to be logged.
    headers: Vec<Slot>,
    /// Connections to close, found at a point where closing is not safe.
    doomed: Vec<(ConnId, Reason)>,
}

/// Buffers kept between messages, so that a message allocates nothing.
#[derive(Default)]
struct Scratch {
    matches: Matches,
    picks: Vec<u8>,
    topic: String,
    properties_in: PropertyList,
    properties_out: PropertyList,
    record: Vec<u8>,
    /// The buffer that the current input lies in, if subscribers can share it.
    input: Option<Bytes>,
}

impl Core {
    /// Opens the log on `disk` and restores what it holds. With no disk, nothing is durable.
    ///
    /// `wall` is the only reading of the wall clock that a core ever takes; it tells how long the
    /// broker was down. `seed` must be secret and fresh: challenges and tickets come from it.
    pub fn open(
        settings: Settings,
        disk: Option<Arc<dyn Disk>>,
        now: Duration,
        wall: Micros,
        seed: [u8; 32],
    ) -> Result<Self, Error> {
        settings.check()?;
        let (journal, damage) = Journal::open(disk, &settings.retention).map_err(Error::disk)?;
        let sealed = matches!(settings.mode, Mode::Sealed);
        let mut core = Self {
            limits: settings.limits,
            open: match settings.mode {
                Mode::Open { deny } => Some(deny),
                Mode::Sealed => None,
            },
            lane_port: settings.lane_port,
            now: wall / 1000,
            epoch: (0, now),
            random: (hmac::Key::new(hmac::HMAC_SHA256, &seed), 0),
            conns: Connections::default(),
            sessions: Sessions::new(journal.is_durable()),
            router: Router::new(sealed),
            retained: Retained::default(),
            seen: Seen::default(),
            landmarks: Landmarks::default(),
            journal,
            report: Report::default(),
            timers: Timers::default(),
            directory: access::Directory::default(),
            vault: vault_link::VaultLink::default(),
            bridges: bridge::Bridges::new(settings.cloud, settings.ward),
            echoes: stock::Echoes::default(),
            statuses: bulletins::Statuses::default(),
            repairs: repair::Repairs::default(),
            watch: watch::Watch::default(),
            logins: logins::Logins::default(),
            visits: replays::Visits::default(),
            quota: retention::Quota::default(),
            tickets: HashMap::default(),
            logged_in: 0,
            newcomers: BTreeSet::new(),
            intake: intake::Intake::default(),
            requests: Default::default(),
            agenda: Agenda::default(),
            scratch: Scratch::default(),
            stopped: false,
        };
        core.recover(damage)?;
        core.epoch.0 = core.now;
        if core.is_ready() {
            core.begin_serving();
        }
        Ok(core)
    }

    /// Whether it serves clients. In sealed mode, that starts with the vault's first table.
    pub fn is_ready(&self) -> bool {
        self.open.is_some() || self.directory.site.is_some()
    }

    /// Takes new limits, retention and stock brokers. The mode and the lanes' port stay as they are.
    pub fn reload(&mut self, now: Duration, settings: Settings) -> Result<(), Error> {
        self.set_clock(now);
        let mode = self.open.clone().map_or(Mode::Sealed, |deny| Mode::Open { deny });
        let settings = Settings { mode, ..settings };
        settings.check()?;
        self.limits = settings.limits;
        self.journal.keep(&settings.retention);
        (self.quota.due, self.intake.due) = (true, true);
        self.set_stock(Side::Up, settings.cloud);
        self.set_stock(Side::Ward, settings.ward);
        Ok(())
    }

    /// Takes a new connection, or gives `None` if the driver should close it at once.
    pub fn accept(&mut self, now: Duration, transport: Transport, peer: IpAddr) -> Option<ConnId> {
        self.set_clock(now);
        if !self.is_ready() || self.stopped {
            return None;
        }
        if self.conns.len() >= self.limits.connections.saturating_add(SPARE_CONNECTIONS)
            && !self.evict_newcomer()
        {
            let what = format_args!("a connection from {peer}: the limit is reached");
            self.report.refuse(self.now, None, "connections", what);
            return None;
        }
        let id = self.conns.insert(Phase::Opening, transport, self.now);
        self.conns[id].peer = Some(peer);
        self.newcomers.insert(id);
        self.set_conn_timer(id, Some(self.now + millis(self.limits.login_time)));
        Some(id)
    }

    /// Gives back the outbox of an [`Action::Send`], once it is written or its connection is gone.
    pub fn sent(&mut self, id: ConnId, outbox: Outbox) {
        self.conns.sent(id, outbox);
        if let Some(slot) = self.session_of(id) {
            self.plan_catch_up(slot);
        }
    }

    /// The next thing for the driver to do.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        self.set_clock(now);
        while self.agenda.actions.is_empty() {
            if !self.stopped {
                self.fire_timers();
                self.resume_publishers();
                self.share_out_room();
                self.release_replies();
                self.close_doomed();
                self.catch_up();
                self.flush_vault();
            }
            self.hand_over_output();
            if !self.stopped {
                self.persist();
                self.apply_retention();
            }
            if !self.has_work() {
                break;
            }
        }
        self.agenda.actions.pop_front()
    }

    /// When to [`poll`](Self::poll) if nothing happens first. A time that has come means at once.
    pub fn deadline(&self) -> Option<Duration> {
        let busy = self.has_work() || !self.agenda.actions.is_empty();
        let at = if busy { self.now } else { self.timers.next().filter(|_| !self.stopped)? };
        Some(self.epoch.1 + Duration::from_millis(at.saturating_sub(self.epoch.0)))
    }

    /// Counts, alarms and the state of the bridge.
    pub fn status(&mut self, now: Duration) -> Status {
        self.set_clock(now);
        let [uplink, ward] = Side::BOTH.map(|side| self.link_status(side));
        Status {
            ready: self.is_ready(),
            vault_attached: self.vault.conn.is_some(),
            connections: self.logged_in,
            sessions: self.sessions.len(),
            retained: self.retained.len(),
            paused: self.conns.iter().filter(|conn| conn.paused).count(),
            log_bytes: self.journal.size(),
            counters: self.report.counters.clone(),
            uplink,
            ward,
            alarms: self.report.alarms(self.now),
        }
    }

    /// Reports whether the certificates of the latest [`Action::Site`] could be used.
    pub fn site_applied(&mut self, outcome: Result<(), String>) {
        let kind = AlarmKind::BadCertificate;
        match outcome {
            Ok(()) => self.report.clear(self.now, kind),
            Err(problem) => self.report.condition(self.now, kind, problem),
        }
    }

    /// Closes the oldest connection that has not logged in, so that idle sockets lock nobody out.
    fn evict_newcomer(&mut self) -> bool {
        while let Some(id) = self.newcomers.pop_first() {
            let conn = &self.conns[id];
            if matches!(conn.phase, Phase::Opening | Phase::Throttled(_) | Phase::Closing) {
                let what = format_args!("a connection that had not logged in, to make room");
                self.report.refuse(self.now, Some(conn), "connections", what);
                self.hang_up(id);
                self.drop_conn(id);
                return true;
            }
        }
        false
    }

    fn set_clock(&mut self, now: Duration) {
        self.now = self.now.max(self.epoch.0 + millis(now.saturating_sub(self.epoch.1)));
    }

    /// Starts what had to wait until messages could be routed.
    fn begin_serving(&mut self) {
        self.publish_fired_wills();
        for slot in self.sessions.slots() {
            self.set_session_timer(slot);
        }
        self.timers.set_earliest(Timer::Retention, self.now);
        if self.open.is_none() {
            self.timers.set_earliest(Timer::Watch, self.now);
        }
    }

    /// Whether another round of [`poll`](Self::poll) would do anything.
    fn has_work(&self) -> bool {
        let Agenda { paused, release, catch_up, doomed, .. } = &self.agenda;
        let pending = *release || !catch_up.is_empty() || !doomed.is_empty();
        let resumable = !paused.is_empty() && !self.is_pressed();
        self.conns.has_ready()
            || !self.stopped
                && (pending
                    || resumable
                    || self.intake.due
                    || self.can_flush_vault()
                    || self.can_sync()
                    || self.quota.due)
    }

    fn hand_over_output(&mut self) {
        while let Some((id, outbox)) = self.conns.next_ready() {
            match outbox {
                Some(outbox) => self.agenda.actions.push_back(Action::Send(id, outbox)),
                None if self.conns[id].phase == Phase::Closing => self.drop_conn(id),
                None => {}
            }
        }
    }

    /// The session whose messages go out on a connection.
    fn session_of(&self, id: ConnId) -> Option<Slot> {
        match self.conns.get(id)?.phase {
            Phase::Client(slot) => Some(slot),
            Phase::Bridge(side) => Some(side.slot()),
            Phase::Lane(reader) => self.session_of(reader),
            _ => None,
        }
    }

    /// Up to 32 unpredictable bytes.
    fn random<const N: usize>(&mut self) -> [u8; N] {
        self.random.1 += 1;
        let block = hmac::sign(&self.random.0, &self.random.1.to_be_bytes());
        std::array::from_fn(|index| block.as_ref()[index])
    }
}
