//! Timers. Activity only notes the time; a timer checks it when it fires, so none is reset per packet.

use std::collections::{BTreeMap, BTreeSet};

use sealmq_mqtt::Reason;

use super::Core;
use crate::state::connection::Phase;
use crate::state::{Millis, Slot};
use crate::{ConnId, Side};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Conn(ConnId),
    /// Its will or its expiry.
    Session(Slot),
    /// Go on with a backlog whose turn ran out.
    CatchUp(Slot),
    Progress,
    Disk,
    Retention,
    Dial(Side),
    Downlink(Side),
    /// Look for what only time shows, and report to the vault.
    Watch,
    Repair,
    Certificates,
    Intake,
}

#[derive(Default)]
pub(super) struct Timers {
    queue: BTreeSet<(Millis, Timer)>,
    /// The timers whose time is not kept by a connection or a session.
    loose: BTreeMap<Timer, Millis>,
}

impl Timers {
    pub fn next(&self) -> Option<Millis> {
        self.queue.first().map(|(at, _)| *at)
    }

    /// Sets a timer, unless it is already set for sooner.
    pub fn set_earliest(&mut self, timer: Timer, at: Millis) {
        let old = self.loose.get(&timer).copied();
        if old.is_none_or(|old| at < old) {
            self.loose.insert(timer, at);
            self.replace(timer, old, Some(at));
        }
    }

    pub fn replace(&mut self, timer: Timer, old: Option<Millis>, new: Option<Millis>) {
        if let Some(old) = old {
            self.queue.remove(&(old, timer));
        }
        if let Some(new) = new {
            self.queue.insert((new, timer));
        }
    }

    fn pop(&mut self, now: Millis) -> Option<Timer> {
        self.next().filter(|at| *at <= now)?;
        let (_, timer) = self.queue.pop_first()?;
        self.loose.remove(&timer);
        Some(timer)
    }
}

impl Core {
    pub(super) fn fire_timers(&mut self) {
        while let Some(timer) = self.timers.pop(self.now) {
            match timer {
                Timer::Conn(id) => self.on_conn_timer(id),
                Timer::Session(slot) => self.on_session_timer(slot),
                Timer::CatchUp(slot) => self.plan_catch_up(slot),
                Timer::Progress => self.log_progress(),
                Timer::Disk => self.journal.resting = false,
                Timer::Retention => self.quota.due = true,
                Timer::Certificates => self.close_expired(),
                Timer::Intake => self.close_stalled_packets(),
                Timer::Dial(side) => self.dial(side),
                Timer::Downlink(side) => self.subscribe_downlink(side),
                Timer::Watch => self.keep_watch(),
                Timer::Repair => self.repair(),
            }
        }
    }

    pub(super) fn set_conn_timer(&mut self, id: ConnId, at: Option<Millis>) {
        let old = std::mem::replace(&mut self.conns[id].timer, at);
        self.timers.replace(Timer::Conn(id), old, at);
    }

    pub(super) fn set_session_timer(&mut self, slot: Slot) {
        let session = &mut self.sessions[slot];
        let at = session.will_due().into_iter().chain(session.expires()).min();
        let old = std::mem::replace(&mut session.timer, at);
        self.timers.replace(Timer::Session(slot), old, at);
    }

    fn on_conn_timer(&mut self, id: ConnId) {
        let conn = &self.conns[id];
        match conn.phase {
            Phase::Opening | Phase::Reserved(_) => {
                let what = format_args!("a connection that did not log in in time");
                self.report.refuse(self.now, Some(conn), "login_time", what);
                self.close(id, Reason::MAXIMUM_CONNECT_TIME);
            }
            Phase::Client(_) => {
                // One that is paused cannot be heard, through no fault of its own.
                let heard = if conn.paused { self.now } else { conn.heard };
                match heard + Millis::from(conn.patience) {
                    due if due > self.now => self.set_conn_timer(id, Some(due)),
                    _ => self.close(id, Reason::KEEP_ALIVE_TIMEOUT), // [MQTT-3.1.2-22]
                }
            }
            Phase::Dialled(side) | Phase::Bridge(side) => self.on_link_timer(side, id),
            Phase::Throttled(reason) => self.refuse_login(id, reason),
            Phase::Closing => self.drop_conn(id),
            Phase::Lane(_) | Phase::Vault => {}
        }
    }
}
