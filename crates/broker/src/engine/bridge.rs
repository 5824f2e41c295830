//! The connection to the parent node. What it sends is an ordinary session's backlog.

use std::time::Duration;

use sealmq_mqtt::{
    Connect, KeepAlive, Packet, Properties, Property, PropertyList, Pulse, QoS, Reason,
    RetainHandling, Subscribe, SubscribeOptions, Unsubscribe, Version,
};
use sealmq_wire::access::Uplink;

use super::Core;
use super::input::Fault;
use super::timers::Timer;
use crate::state::connection::{Phase, Told};
use crate::state::record::{Event, Message};
use crate::state::session::BRIDGE;
use crate::state::{Millis, millis};
use crate::{Action, AlarmKind, ConnId, Dial, Transport, UplinkStatus};

const FIRST_RETRY: Millis = 50;
const LAST_RETRY: Millis = 2000;
const PING_AFTER: Duration = Duration::from_secs(2);
/// With the ping, a silent link is noticed in five seconds.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long the parent waits for a silent bridge, in seconds.
const KEEP_ALIVE: u16 = 30;
/// A message that is unacknowledged this long after the link came up raises an alarm.
const STALLED: Millis = 10_000;

#[derive(Default)]
pub(super) struct Bridge {
    pub last_error: Option<String>,
    /// The filters that the parent is known to hold for it.
    pub subscribed: Vec<String>,
    /// Whether it has been sent their retained values since this start.
    briefed: bool,
    link: Link,
    alive: Option<KeepAlive>,
    /// Attempts since the parent last showed that it works.
    failures: u32,
    /// Connections in a row that fell silent with messages in flight. On a slow link, a ping can
    /// be stuck behind one large message, so each doubles the patience.
    silences: u32,
    /// The packet id of the SUBSCRIBE that is out, and its filters.
    asking: Option<(u16, Vec<String>)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Link {
    #[default]
    Idle,
    /// `outdated` if the parent's address has changed since.
    Dialling {
        outdated: bool,
    },
    Open(ConnId),
}

impl Bridge {
    pub fn heard(&mut self, now: Millis) {
        if let Some(alive) = &mut self.alive {
            alive.heard(Duration::from_millis(now));
        }
    }
}

impl Core {
    /// Answers an [`Action::Dial`]: there is a connection, whose TLS handshake may still be going on.
    pub fn uplink_connected(&mut self, now: Duration) -> ConnId {
        self.set_clock(now);
        let id = self.conns.insert(Phase::Dialled, Transport::Tls, self.now);
        let wanted = self.bridge.link == Link::Dialling { outdated: false } && !self.stopped;
        self.bridge.link = Link::Open(id);
        self.set_conn_timer(id, Some(self.now + millis(PING_AFTER + PATIENCE)));
        if !wanted {
            self.close(id, Reason::SUCCESS);
        } else if let Err(fault) = self.greet_parent(id) {
            self.fail(id, &fault);
        }
        id
    }

    /// Answers an [`Action::Dial`]: the parent could not be reached.
    pub fn uplink_failed(&mut self, now: Duration, why: &str) {
        self.set_clock(now);
        self.bridge.last_error = Some(why.into());
        self.on_uplink_lost();
    }

    pub(super) fn dial(&mut self) {
        let Some(site) = self.directory.site.as_ref().filter(|_| self.bridge.link == Link::Idle)
        else {
            return;
        };
        if let Some(uplink) = site.uplink.clone() {
            self.bridge.link = Link::Dialling { outdated: false };
            let dial = Dial { uplink, key: site.tls_key.clone() };
            self.agenda.actions.push_back(Action::Dial(Box::new(dial)));
        }
    }

    /// Follows a change to the site. A renewed certificate waits for the next connection.
    pub(super) fn on_uplink_settings(&mut self, old: Option<Uplink>) {
        let parent = |uplink: &Uplink| (uplink.host.clone(), uplink.port, uplink.cas.clone());
        let moved = self.uplink().map(parent) != old.as_ref().map(parent);
        let refiltered =
            self.uplink().map(|it| &it.downlink) != old.as_ref().map(|it| &it.downlink);
        match self.bridge.link {
            Link::Idle => self.dial(),
            Link::Dialling { .. } if moved => self.bridge.link = Link::Dialling { outdated: true },
            Link::Open(id) if moved => {
                self.bridge.last_error = Some("the parent's address or CA changed".into());
                self.close(id, Reason::SUCCESS);
            }
            Link::Open(_) if refiltered => self.subscribe_downlink(),
            _ => {}
        }
        if self.uplink().is_none() {
            self.report.clear(self.now, AlarmKind::UplinkDown);
            self.report.clear(self.now, AlarmKind::DownlinkRefused);
        }
    }

    pub(super) fn on_uplink_lost(&mut self) {
        let session = &mut self.sessions[BRIDGE];
        session.conn = None;
        session.window.rewind();
        let bridge = &mut self.bridge;
        (bridge.link, bridge.alive, bridge.asking) = (Link::Idle, None, None);
        let wait = LAST_RETRY.min(FIRST_RETRY << bridge.failures.min(16));
        bridge.failures = bridge.failures.saturating_add(1);
        if let Some(Uplink { host, port, .. }) = self.uplink().filter(|_| !self.stopped) {
            let why = self.bridge.last_error.as_deref().unwrap_or("the connection ended");
            let problem = format!(
                "the uplink to {host}:{port} is down ({why}); messages are kept until it is back"
            );
            self.report.condition(self.now, AlarmKind::UplinkDown, problem);
            self.timers.set_earliest(Timer::Dial, self.now + wait);
        }
    }

    pub(super) fn on_uplink_answer(&mut self, id: ConnId, packet: Packet<'_>) -> Result<(), Fault> {
        let Packet::ConnAck(ack) = packet else {
            return Err(Fault::protocol("the parent did not answer with CONNACK"));
        };
        if ack.reason.is_error() {
            self.drop_uplink(id, format!("the parent refused this node: {}", ack.reason));
            return Ok(());
        }
        let conn = &mut self.conns[id];
        conn.phase = Phase::Uplink;
        conn.window =
            ack.properties.receive_maximum().unwrap_or(u16::MAX).min(self.limits.in_flight);
        conn.max_packet = ack.properties.maximum_packet_size().unwrap_or(conn.max_packet);
        let session = &mut self.sessions[BRIDGE];
        (session.conn, session.acked) = (Some(id), self.now);
        if !ack.session_present {
            session.incoming.clear();
        }
        let granted = ack.properties.server_keep_alive().filter(|seconds| *seconds > 0);
        let interval = PING_AFTER.min(Duration::from_secs(granted.unwrap_or(KEEP_ALIVE).into()));
        let patience = PATIENCE * (1 << self.bridge.silences.min(7));
        self.bridge.alive =
            Some(KeepAlive::new(Duration::from_millis(self.now), interval, patience));
        self.bridge.last_error = None;
        self.report.clear(self.now, AlarmKind::UplinkDown);
        self.on_uplink_timer(id);
        self.subscribe_downlink();
        self.plan_catch_up(BRIDGE);
        Ok(())
    }

    pub(super) fn on_uplink_packet(&mut self, id: ConnId, packet: Packet<'_>) -> Result<(), Fault> {
        match packet {
            Packet::PingResp => self.bridge.failures = 0,
            Packet::UnsubAck(_) => {}
            Packet::SubAck(ack) => {
                if let Some((_, filters)) = self.bridge.asking.take_if(|(id, _)| *id == ack.id) {
                    self.on_downlink_answer(filters, &ack.reasons);
                }
            }
            Packet::Disconnect(notice) => {
                self.drop_uplink(id, format!("the parent ended the connection: {}", notice.reason));
            }
            _ => return Err(Fault::protocol("the parent sent a packet that only clients send")),
        }
        Ok(())
    }

    pub(super) fn on_uplink_timer(&mut self, id: ConnId) {
        let Some(alive) = &mut self.bridge.alive else {
            return self.drop_uplink(id, "the parent did not answer CONNECT".into());
        };
        let pulse = alive.poll(Duration::from_millis(self.now));
        // An answer to the ping brings the next one forward, so look again by then at the latest.
        let next = millis(alive.deadline()).min(self.now + 1000);
        match pulse {
            Pulse::Fine => {}
            Pulse::Ping => self.conns.send(id, &Packet::PingReq),
            Pulse::Silent => {
                let busy = self.sessions[BRIDGE].window.iter().next().is_some();
                self.bridge.silences = if busy { self.bridge.silences + 1 } else { 0 };
                return self.drop_uplink(id, "the link fell silent".into());
            }
        }
        self.set_conn_timer(id, Some(next));
    }

    /// Takes the parent's PUBACK. An error here keeps the message for the next connection.
    pub(super) fn on_parent_verdict(&mut self, reason: Reason) -> Result<(), Fault> {
        match reason {
            Reason::NOT_AUTHORIZED
            | Reason::TOPIC_NAME_INVALID
            | Reason::PAYLOAD_FORMAT_INVALID => {
                self.on_parent_refusal(reason);
            }
            _ if reason.is_error() => {
                let detail = format!("the parent cannot take a message now: {reason}");
                return Err(Fault::new(Reason::UNSPECIFIED_ERROR, "uplink", detail));
            }
            _ => (self.bridge.failures, self.bridge.silences) = (0, 0),
        }
        Ok(())
    }

    /// Gives up on a message that the parent will never take, so that the rest can follow.
    pub(super) fn on_parent_refusal(&mut self, reason: Reason) {
        self.report.counters.refused_by_parent += 1;
        let problem = format!(
            "the parent refused a message for good: {reason}; it remains only in this node's log, \
             so check this gateway's topics and the parent's limits"
        );
        self.report.event(self.now, AlarmKind::RefusedByParent, problem);
    }

    pub(super) fn subscribe_downlink(&mut self) {
        let (Some(id), Some(uplink)) = (self.sessions[BRIDGE].conn, self.uplink()) else { return };
        let wanted = uplink.downlink.clone();
        let (held, window) = (&self.bridge.subscribed, &mut self.sessions[BRIDGE].window);
        let stale: Vec<&str> =
            held.iter().filter(|it| !wanted.contains(it)).map(|it| &**it).collect();
        if !stale.is_empty() {
            let request = Unsubscribe { id: window.next_id(), filters: stale };
            self.conns.send(id, &Packet::Unsubscribe(request));
        }
        if wanted.is_empty() {
            self.bridge.asking = None;
            return self.on_downlink_answer(wanted, &[]);
        }
        let options = |filter: &String| SubscribeOptions {
            qos: QoS::AtLeastOnce,
            no_local: true,
            retain_as_published: true,
            // A link that flaps does not bring the retained values down each time. A start does,
            // since the log may have been restored from before they changed.
            retain_handling: match self.bridge.briefed && held.contains(filter) {
                true => RetainHandling::IfNew,
                false => RetainHandling::Always,
            },
        };
        let filters = wanted.iter().map(|filter| (filter.as_str(), options(filter))).collect();
        let packet_id = window.next_id();
        let request = Subscribe { id: packet_id, filters, properties: Properties::NONE };
        self.conns.send(id, &Packet::Subscribe(request));
        (self.bridge.asking, self.bridge.briefed) = (Some((packet_id, wanted)), true);
    }

    /// Also raises or ends the alarm for a parent that answers pings and nothing else.
    pub(super) fn uplink_status(&mut self) -> Option<UplinkStatus> {
        let address = self.uplink().map(|uplink| format!("{}:{}", uplink.host, uplink.port))?;
        let session = &self.sessions[BRIDGE];
        let (connected, acked) = (session.conn.is_some(), session.acked);
        let floor = session.floor(self.journal.log.start());
        let stuck = session.window.iter().next().is_some() && self.now >= acked + STALLED;
        let oldest = floor.and_then(|floor| self.first_message_time(floor));
        let oldest_age_ms = oldest.map(|time| self.now.saturating_sub(time));
        if connected && stuck && oldest_age_ms.is_some_and(|age| age >= STALLED) {
            let problem =
                format!("{address} is connected but acknowledges nothing; check its status");
            self.report.condition(self.now, AlarmKind::UplinkStalled, problem);
        } else {
            self.report.clear(self.now, AlarmKind::UplinkStalled);
        }
        let queued_bytes = floor.map_or(0, |floor| self.journal.log.end() - floor);
        let last_error = self.bridge.last_error.clone();
        Some(UplinkStatus { address, connected, queued_bytes, oldest_age_ms, last_error })
    }

    /// The time of the first message from `position` on. Any that follows it is no older.
    fn first_message_time(&mut self, mut position: u64) -> Option<Millis> {
        self.with_buffers(|core, record, _| {
            loop {
                position = core.read(position, record).ok()??.next;
                if let Some(message) = Message::published(record) {
                    return Some(message.time);
                }
            }
        })
    }

    fn uplink(&self) -> Option<&Uplink> {
        self.directory.site.as_ref()?.uplink.as_ref()
    }

    fn greet_parent(&mut self, id: ConnId) -> Result<(), Fault> {
        let properties = PropertyList::new(&[
            Property::SessionExpiry(u32::MAX),
            Property::ReceiveMaximum(self.limits.in_flight),
            Property::MaximumPacketSize(self.limits.packet_bytes as u32),
        ])?;
        self.conns[id].told = Told::of(&self.limits);
        let connect = Connect {
            clean_start: false,
            keep_alive: KEEP_ALIVE,
            properties: properties.as_properties(),
            ..Connect::new(Version::V5, self.directory.node())
        };
        self.conns.send(id, &Packet::Connect(connect));
        Ok(())
    }

    fn on_downlink_answer(&mut self, mut filters: Vec<String>, reasons: &[Reason]) {
        let mut reasons = reasons.iter();
        let refused = |_: &mut String| reasons.next().is_none_or(|reason| reason.is_error());
        let refused: Vec<String> = filters.extract_if(.., refused).collect();
        if filters != self.bridge.subscribed {
            self.journal.note(&Event::Downlink(filters.clone()));
            self.bridge.subscribed = filters;
        }
        match refused.first() {
            None => self.report.clear(self.now, AlarmKind::DownlinkRefused),
            Some(filter) => {
                let problem = format!(
                    "the parent refuses the bridge's subscription to {filter:?}; \
                     this ends once both have the same policy"
                );
                self.report.condition(self.now, AlarmKind::DownlinkRefused, problem);
                self.timers.set_earliest(Timer::Downlink, self.now + LAST_RETRY);
            }
        }
    }

    fn drop_uplink(&mut self, id: ConnId, why: String) {
        self.bridge.last_error = Some(why);
        self.hang_up(id);
    }
}
