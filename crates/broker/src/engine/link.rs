//! One connection to another broker, from its CONNECT to its end.

use std::time::Duration;

use sealmq_mqtt::{
    Abilities, Connect, KeepAlive, Packet, Property, PropertyList, Pulse, Reason, Version,
};

use super::Core;
use super::bridge::Link;
use super::input::Fault;
use super::timers::Timer;
use crate::state::connection::{Lacks, Phase, Told};
use crate::state::session::Walk;
use crate::state::window::Flight;
use crate::state::{Millis, millis};
use crate::{AlarmKind, ConnId, Side, Transport};

/// The user property in which a node's CONNACK tells a gateway its name.
pub(super) const NODE_NAME: &str = "sealmq-node";
pub(super) const LAST_RETRY: Millis = 2000;
const FIRST_RETRY: Millis = 50;
const PING_AFTER: Duration = Duration::from_secs(2);
/// With the ping, a silent link is noticed in five seconds.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long the other broker waits for a silent link, in seconds. AWS IoT Core takes no less.
const KEEP_ALIVE: u16 = 30;

impl Core {
    /// Answers an [`Action::Dial`](crate::Action::Dial): there is a connection, whose TLS handshake may still be going on.
    pub fn link_connected(&mut self, now: Duration, side: Side) -> ConnId {
        self.set_clock(now);
        let id = self.conns.insert(Phase::Dialled(side), Transport::Tls, self.now);
        let wanted = self.bridges[side].link == Link::Dialling { outdated: false } && !self.stopped;
        self.bridges[side].link = Link::Open(id);
        self.set_conn_timer(id, Some(self.now + millis(PING_AFTER + PATIENCE)));
        if !wanted {
            self.close(id, Reason::SUCCESS);
        } else if let Err(fault) = self.greet(side, id) {
            self.fail(id, &fault);
        }
        id
    }

    /// Answers an [`Action::Dial`](crate::Action::Dial): the other broker could not be reached.
    pub fn link_failed(&mut self, now: Duration, side: Side, why: &str) {
        self.set_clock(now);
        self.bridges[side].last_error = Some(why.into());
        self.on_link_lost(side);
    }

    /// Notes that the other end has closed a link, just before it is lost.
    pub(super) fn on_link_ended(&mut self, side: Side, why: String) {
        self.bridges[side].last_error = Some(why);
        self.blame_oldest(side);
    }

    pub(super) fn on_link_lost(&mut self, side: Side) {
        let session = &mut self.sessions[side.slot()];
        session.conn = None;
        session.window.rewind();
        let bridge = &mut self.bridges[side];
        (bridge.link, bridge.alive, bridge.pace) = (Link::Idle, None, None);
        (bridge.asking, bridge.inbound) = Default::default();
        let wait = LAST_RETRY.min(FIRST_RETRY << bridge.failures.min(16));
        bridge.failures = bridge.failures.saturating_add(1);
        if let Some((host, port)) = self.link_address(side).filter(|_| !self.stopped) {
            let why = self.bridges[side].last_error.as_deref().unwrap_or("the connection ended");
            let name = if side == Side::Up { "uplink to" } else { "link to the ward broker at" };
            let problem = format!(
                "the {name} {host}:{port} is down ({why}); messages are kept until it is back"
            );
            self.report.condition(self.now, side.alarms()[0], problem);
            self.timers.set_earliest(Timer::Dial(side), self.now + wait);
        }
        self.bridges[side].turn += 1;
    }

    pub(super) fn on_link_answer(
        &mut self,
        side: Side,
        id: ConnId,
        packet: Packet<'_>,
    ) -> Result<(), Fault> {
        let far = self.far_end(side);
        let Packet::ConnAck(ack) = packet else {
            return Err(Fault::protocol(format!("{far} did not answer with CONNACK")));
        };
        if ack.reason.is_error() {
            self.drop_link(side, id, format!("{far} refused this node: {}", ack.reason));
            return Ok(());
        }
        let (conn, bridge) = (&mut self.conns[id], &mut self.bridges[side]);
        let abilities =
            bridge.stock.as_ref().map_or_else(Abilities::default, |it| it.abilities).within(&ack);
        conn.phase = Phase::Bridge(side);
        conn.set_window(abilities.receive_maximum.min(self.limits.in_flight));
        conn.max_packet = abilities.max_packet;
        let session = &mut self.sessions[side.slot()];
        (session.conn, session.acked) = (Some(id), self.now);
        if !ack.session_present {
            session.incoming.clear();
        }
        if bridge.stock.is_some() {
            let qos1 = ack.properties.maximum_qos_is_one() == Some(false);
            conn.stock = Some(Lacks { retain: !abilities.retain, qos1 });
            // Its limit may have been raised, and if not the alarm comes back at once.
            let unfit = side == Side::Up && self.report.has(AlarmKind::PolicyTooLarge);
            if unfit {
                self.report.clear(self.now, AlarmKind::PolicyTooLarge);
            }
            if unfit || !ack.session_present {
                let (filter, began) = ("_sealmq/#".into(), self.journal.log.end());
                session.walks = vec![Walk { filter, after: None, began }];
            }
        } else {
            bridge.parent = ack.properties.user(NODE_NAME).map(String::from);
        }
        let granted = ack.properties.server_keep_alive().filter(|seconds| *seconds > 0);
        let interval = PING_AFTER.min(Duration::from_secs(granted.unwrap_or(KEEP_ALIVE).into()));
        let patience = PATIENCE * (1 << bridge.silences.min(7));
        bridge.alive = Some(KeepAlive::new(Duration::from_millis(self.now), interval, patience));
        bridge.last_error = None;
        if side == Side::Ward && (ack.session_present || !self.seen.is_empty()) {
            self.visits.excuse(self.now);
        }
        self.report.clear(self.now, side.alarms()[0]);
        self.on_link_timer(side, id);
        self.subscribe_downlink(side);
        self.send_held_statuses(side, id);
        self.begin_trial(side, id);
        self.review_backlog(side);
        self.plan_catch_up(side.slot());
        Ok(())
    }

    pub(super) fn on_link_packet(
        &mut self,
        side: Side,
        id: ConnId,
        packet: Packet<'_>,
    ) -> Result<(), Fault> {
        let far = self.far_end(side);
        match packet {
            Packet::PingResp => self.bridges[side].failures = 0,
            Packet::UnsubAck(_) => {}
            Packet::SubAck(ack) => self.on_downlink_answer(side, &ack),
            Packet::Disconnect(notice) => {
                self.on_link_ended(side, format!("{far} ended the connection: {}", notice.reason));
                self.hang_up(id);
            }
            _ => {
                return Err(Fault::protocol(format!("{far} sent a packet that only clients send")));
            }
        }
        Ok(())
    }

    pub(super) fn on_link_timer(&mut self, side: Side, id: ConnId) {
        if self.conns[id].paused {
            // It cannot be heard, and meanwhile its devices give up waiting and send again.
            self.bridges[side].heard(self.now);
            if self.now >= self.conns[id].heard + 1000 {
                self.visits.excuse(self.now);
            }
        }
        let bridge = &mut self.bridges[side];
        let Some(alive) = &mut bridge.alive else {
            return self.drop_link(
                side,
                id,
                format!("{} did not answer CONNECT", self.far_end(side)),
            );
        };
        let pulse = alive.poll(Duration::from_millis(self.now));
        // An answer to the ping brings the next one forward, so look again by then at the latest.
        let next = millis(alive.deadline()).min(self.now + 1000);
        match pulse {
            Pulse::Fine => {}
            Pulse::Ping => self.conns.send(id, &Packet::PingReq),
            Pulse::Silent => {
                let busy = self.sessions[side.slot()].window.iter().next().is_some();
                bridge.silences = if busy { bridge.silences + 1 } else { 0 };
                return self.drop_link(side, id, "the link fell silent".into());
            }
        }
        self.set_conn_timer(id, Some(next));
    }

    /// Takes the other broker's PUBACK. An error here keeps the message for the next connection.
    pub(super) fn on_link_verdict(
        &mut self,
        side: Side,
        id: ConnId,
        flight: Flight,
        reason: Reason,
    ) -> Result<(), Fault> {
        let bridge = &mut self.bridges[side];
        match reason {
            Reason::NOT_AUTHORIZED
            | Reason::TOPIC_NAME_INVALID
            | Reason::PAYLOAD_FORMAT_INVALID
            | Reason::PACKET_TOO_LARGE => self.give_up_message(side, reason),
            _ if reason.is_error() => {
                let detail = format!("{} cannot take a message now: {reason}", self.far_end(side));
                return Err(Fault::new(Reason::UNSPECIFIED_ERROR, "uplink", detail));
            }
            _ => (bridge.failures, bridge.silences) = (0, 0),
        }
        if let Some(pace) = self.bridges[side].pace.as_mut().filter(|_| !flight.ahead) {
            self.conns[id].pace = pace.note(self.now, flight.size);
        }
        self.acquit(side, id);
        Ok(())
    }

    /// Gives up on a message that the other broker will never take, so that the rest can follow.
    pub(super) fn give_up_message(&mut self, side: Side, why: impl std::fmt::Display) {
        self.report.counters.refused_by_parent += 1;
        let far = self.far_end(side);
        let problem = format!(
            "{far} refused a message for good: {why}; it remains only in this node's log, \
             so check this gateway's topics and {far}'s rights and limits"
        );
        self.report.event(self.now, AlarmKind::RefusedByParent, problem);
    }

    pub(super) fn drop_link(&mut self, side: Side, id: ConnId, why: String) {
        self.bridges[side].last_error = Some(why);
        self.hang_up(id);
    }

    fn greet(&mut self, side: Side, id: ConnId) -> Result<(), Fault> {
        let properties = PropertyList::new(&[
            Property::SessionExpiry(u32::MAX),
            Property::ReceiveMaximum(self.limits.in_flight),
            Property::MaximumPacketSize(self.limits.packet_bytes as u32),
        ])?;
        let (node, properties) = (self.directory.node(), properties.as_properties());
        let client_id = side.client_id(node);
        let login = match &self.bridges[side].stock {
            Some(stock) => stock.connect(&client_id),
            None => Connect::new(Version::V5, node),
        };
        let conn = &mut self.conns[id];
        (conn.version, conn.told) = (login.version, Told::of(&self.limits));
        let connect = Connect { clean_start: false, keep_alive: KEEP_ALIVE, properties, ..login };
        self.conns.send(id, &Packet::Connect(connect));
        Ok(())
    }
}
