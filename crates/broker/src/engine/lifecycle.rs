//! How connections and sessions end.

use std::mem;
use std::time::Duration;

use sealmq_mqtt::{ConnAck, Notice, Packet, Properties, Reason, Version};

use super::Core;
use super::input::Fault;
use super::timers::Timer;
use crate::state::connection::Phase;
use crate::state::record::{Change, Event};
use crate::state::report::Quoted;
use crate::state::{Millis, Slot};
use crate::{Action, AlarmKind, ConnId};

/// How long a closing connection has to take its last bytes.
const LINGER: Millis = 1000;

impl Core {
    /// Reports that a connection has ended, and why. The reason is shown if it was a link to a broker.
    pub fn closed(&mut self, now: Duration, id: ConnId, why: &str) {
        self.set_clock(now);
        let Some(conn) = self.conns.get_mut(id) else { return };
        match conn.phase {
            Phase::Dialled(side) | Phase::Bridge(side) => self.on_link_ended(side, why.into()),
            // What it sent before it left is still to be read.
            _ if conn.paused => return conn.hung_up = true,
            _ => {}
        }
        self.forget(id);
    }

    /// Reports that a connection ended because its TLS or WebSocket layer refused the peer.
    pub fn rejected(&mut self, now: Duration, id: ConnId, why: &str) {
        self.set_clock(now);
        if let Some(conn) = self.conns.get(id).filter(|conn| conn.peer.is_some()) {
            let what = format_args!("a connection: {}", Quoted(why));
            self.report.refuse(self.now, Some(conn), "handshake", what);
        }
        self.closed(now, id, why);
    }

    /// Counts and logs a fault, tells the peer what its version allows, and closes.
    pub(super) fn fail(&mut self, id: ConnId, fault: &Fault) {
        let conn = &self.conns[id];
        let what = format_args!("a connection: {}", fault.detail);
        self.report.refuse(self.now, Some(conn), fault.counter, what);
        let unparsed = matches!(fault.counter, "bad_packet" | "packet_size")
            && fault.reason != Reason::UNSUPPORTED_VERSION;
        match conn.phase {
            // 3.1.1 closes on a bad CONNECT with no answer [MQTT-3.1.4-1].
            Phase::Opening if conn.version == Version::V311 && unparsed => {}
            Phase::Opening => {
                if fault.counter != "login" || !self.throttle(id, fault.reason) {
                    self.refuse_login(id, fault.reason);
                }
                return;
            }
            Phase::Dialled(side) | Phase::Bridge(side) => {
                self.bridges[side].last_error = Some(fault.detail.to_string())
            }
            _ => {}
        }
        self.close(id, fault.reason);
    }

    pub(super) fn refuse_login(&mut self, id: ConnId, reason: Reason) {
        let ack = ConnAck { session_present: false, reason, properties: Properties::NONE };
        self.conns.send(id, &Packet::ConnAck(ack));
        self.hang_up(id);
    }

    /// Ends a connection from this side. What is already queued for it is still sent.
    pub(super) fn close(&mut self, id: ConnId, reason: Reason) {
        let conn = &self.conns[id];
        let in_session = matches!(conn.phase, Phase::Client(_) | Phase::Bridge(_));
        if in_session && conn.version == Version::V5 {
            self.conns.send(id, &Packet::Disconnect(Notice::new(reason)));
        }
        self.hang_up(id);
    }

    pub(super) fn close_doomed(&mut self) {
        while let Some((id, reason)) = self.agenda.doomed.pop() {
            if self.conns.get(id).is_some() {
                self.close(id, reason);
            }
        }
    }

    /// Ends a connection that the driver no longer has.
    pub(super) fn forget(&mut self, id: ConnId) {
        self.detach(id);
        self.remove_conn(id);
    }

    /// Has the driver close a connection that is already detached.
    pub(super) fn drop_conn(&mut self, id: ConnId) {
        self.remove_conn(id);
        self.agenda.actions.push_back(Action::Close(id));
    }

    pub(super) fn remove_conn(&mut self, id: ConnId) {
        self.set_conn_timer(id, None);
        self.newcomers.remove(&id);
        self.conns.remove(id);
    }

    pub(super) fn on_disconnect(
        &mut self,
        id: ConnId,
        slot: Slot,
        notice: &Notice<'_>,
    ) -> Result<(), Fault> {
        let header = &mut self.sessions[slot].header;
        match notice.properties.session_expiry() {
            Some(1..) if header.expiry == 0 => {
                return Err(Fault::protocol("DISCONNECT extends a session that was to end"));
            }
            Some(expiry) => header.expiry = expiry,
            None => {}
        }
        if notice.reason == Reason::SUCCESS {
            header.will = None; // [MQTT-3.14.4-3]
        }
        self.hang_up(id);
        Ok(())
    }

    pub(super) fn on_session_timer(&mut self, slot: Slot) {
        let session = &self.sessions[slot];
        if session.expires().is_some_and(|at| at <= self.now) {
            return self.end_session(slot);
        }
        if session.will_due().is_some_and(|at| at <= self.now) {
            self.publish_will(slot);
            self.log_header(slot);
        }
        self.set_session_timer(slot);
    }

    /// Ends a session that has no connection. A will that was waiting goes now.
    pub(super) fn end_session(&mut self, slot: Slot) {
        self.publish_will(slot);
        let lost = self.sessions[slot].shared_owed(self.journal.log.start());
        if lost > 0 {
            self.report.counters.lost_shared += lost;
            let problem = "a member of a shared subscription ended its session without messages \
                           that were its turn; give members sessions that outlast their connections";
            self.report.event(self.now, AlarmKind::SharedLost, problem.into());
        }
        if self.sessions[slot].logged {
            self.journal.note(&Event::Session(self.sessions[slot].key, Change::Ended));
            self.journal.commit();
        }
        self.remove_session(slot);
    }

    pub(super) fn remove_session(&mut self, slot: Slot) {
        let session = self.sessions.remove(slot);
        self.timers.replace(Timer::Session(slot), session.timer, None);
        for filter in session.subscriptions.keys() {
            self.router.remove(filter, slot);
        }
    }

    /// Ends a connection from this side, with no last word.
    pub(super) fn hang_up(&mut self, id: ConnId) {
        match self.conns[id].phase {
            Phase::Closing => {}
            Phase::Reserved(_) => self.forget(id),
            _ => {
                self.detach(id);
                self.set_conn_timer(id, Some(self.now + LINGER));
                self.conns.wake(id);
            }
        }
    }

    /// Parts a connection from whatever it served.
    fn detach(&mut self, id: ConnId) {
        let conn = &mut self.conns[id];
        let phase = mem::replace(&mut conn.phase, Phase::Closing);
        let lane = conn.extras.take().and_then(|extras| extras.lane);
        (conn.paused, conn.partial) = (false, Vec::new());
        conn.replies.clear();
        conn.reply_bytes = 0;
        self.release_room(id);
        if let Some(lane) = lane {
            self.withdraw_ticket(lane.ticket);
            self.hang_up(lane.conn);
        }
        match phase {
            Phase::Client(slot) => self.leave(slot),
            Phase::Lane(reader) | Phase::Reserved(reader) => {
                // Its reader must not come back here to close the lane again.
                if let Some(lane) = self.conns[reader].extras.as_mut().and_then(|it| it.lane.take())
                {
                    self.withdraw_ticket(lane.ticket);
                    self.close(reader, Reason::UNSPECIFIED_ERROR);
                }
            }
            Phase::Vault => self.on_vault_lost(),
            Phase::Dialled(side) | Phase::Bridge(side) => self.on_link_lost(side),
            Phase::Opening | Phase::Throttled(_) | Phase::Closing => {}
        }
    }

    fn leave(&mut self, slot: Slot) {
        self.logged_in -= 1;
        let session = &mut self.sessions[slot];
        session.conn = None;
        session.header.left = Some(self.now);
        session.window.rewind();
        // A clean stop has already saved the will, for the next start.
        if !self.stopped {
            if session.header.expiry > 0 {
                self.log_header(slot);
            }
            self.on_session_timer(slot);
        }
    }
}
