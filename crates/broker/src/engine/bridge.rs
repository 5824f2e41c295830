//! The connections to other brokers: the parent node or a stock cloud broker, and a stock ward
//! broker. What each sends is an ordinary session's backlog.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use foldhash::HashMap;
use sealmq_mqtt::{
    Abilities, Connect, KeepAlive, Packet, Property, PropertyList, Pulse, Reason, Stock, Version,
};
use sealmq_wire::MemberId;

use super::Core;
use super::downlink::Asking;
use super::input::Fault;
use super::overtake::Pace;
use super::stalls::Stalls;
use super::stock::Inbound;
use super::timers::Timer;
use crate::state::connection::{Lacks, Phase, Told};
use crate::state::session::Walk;
use crate::state::window::{Flight, Window};
use crate::state::{Millis, millis};
use crate::{Action, AlarmKind, ConnId, Dial, Side, Transport};

/// The user property in which a node's CONNACK tells a gateway its name.
pub(super) const NODE_NAME: &str = "sealmq-node";
pub(super) const LAST_RETRY: Millis = 2000;
const FIRST_RETRY: Millis = 50;
const PING_AFTER: Duration = Duration::from_secs(2);
/// With the ping, a silent link is noticed in five seconds.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long the other broker waits for a silent link, in seconds. AWS IoT Core takes no less.
const KEEP_ALIVE: u16 = 30;
/// An identity is answered on a link for this long after it was heard there: two of its greetings.
const CALLER_LIFE: Millis = 600_000;

pub(super) struct Bridges {
    links: [Bridge; 2],
    /// Whether both have the same address, so that one copy of a message serves.
    pub shared: bool,
}

#[derive(Default)]
pub(super) struct Bridge {
    /// The broker, if it is a stock one.
    pub stock: Option<Stock>,
    /// The parent node's name, once it has given it.
    pub parent: Option<String>,
    pub last_error: Option<String>,
    /// The filters that it should subscribe to.
    pub wanted: Vec<String>,
    /// The filters that the other broker is known to hold for it.
    pub subscribed: Vec<String>,
    /// Whether it has been sent their retained values since this start.
    pub briefed: bool,
    pub asking: Asking,
    /// When each principal was last heard by way of a stock broker.
    pub callers: HashMap<MemberId, Millis>,
    pub inbound: Inbound,
    pub stalls: Stalls,
    /// Set while live readings overtake its backlog.
    pub pace: Option<Pace>,
    link: Link,
    alive: Option<KeepAlive>,
    /// Attempts since the other broker last showed that it works.
    failures: u32,
    /// Which of a cluster's nodes to use.
    turn: usize,
    /// Connections in a row that fell silent with messages in flight. On a slow link, a ping can
    /// be stuck behind one large message, so each doubles the patience.
    silences: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Link {
    #[default]
    Idle,
    /// `outdated` if the other broker's address has changed since.
    Dialling {
        outdated: bool,
    },
    Open(ConnId),
}

impl Bridges {
    pub fn new(cloud: Option<Stock>, ward: Option<Stock>) -> Self {
        let links = [cloud, ward].map(|stock| Bridge { stock, ..Bridge::default() });
        let mut bridges = Self { links, shared: false };
        bridges.compare();
        bridges
    }

    fn compare(&mut self) {
        let [cloud, ward] =
            self.links.each_ref().map(|it| it.stock.as_ref().map(|it| (&it.host, it.port)));
        self.shared = cloud.is_some() && cloud == ward;
    }
}

impl Bridge {
    pub fn heard(&mut self, now: Millis) {
        if let Some(alive) = &mut self.alive {
            alive.heard(Duration::from_millis(now));
        }
    }

    pub fn has_heard(&self, id: MemberId, now: Millis) -> bool {
        self.callers.get(&id).is_some_and(|at| now < at + CALLER_LIFE)
    }
}

impl Side {
    /// Its alarms: for being down, stalled, and refused a subscription.
    pub(super) fn alarms(self) -> [AlarmKind; 3] {
        match self {
            Self::Up => {
                [AlarmKind::UplinkDown, AlarmKind::UplinkStalled, AlarmKind::DownlinkRefused]
            }
            Self::Ward => [AlarmKind::WardDown, AlarmKind::WardStalled, AlarmKind::WardRefused],
        }
    }
}

impl Core {
    /// Answers an [`Action::Dial`]: there is a connection, whose TLS handshake may still be going on.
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

    /// Answers an [`Action::Dial`]: the other broker could not be reached.
    pub fn link_failed(&mut self, now: Duration, side: Side, why: &str) {
        self.set_clock(now);
        self.bridges[side].last_error = Some(why.into());
        self.on_link_lost(side);
    }

    /// [`link_connected`](Self::link_connected), for a driver that has only an uplink.
    pub fn uplink_connected(&mut self, now: Duration) -> ConnId {
        self.link_connected(now, Side::Up)
    }

    /// [`link_failed`](Self::link_failed), for a driver that has only an uplink.
    pub fn uplink_failed(&mut self, now: Duration, why: &str) {
        self.link_failed(now, Side::Up, why);
    }

    #[inline]
    pub(super) fn has_link(&self, side: Side) -> bool {
        self.bridges[side].stock.is_some() || side == Side::Up && self.directory.uplink().is_some()
    }

    /// The host and port that a link is using, or will try next.
    pub(super) fn link_address(&self, side: Side) -> Option<(&str, u16)> {
        let bridge = &self.bridges[side];
        match &bridge.stock {
            Some(stock) => stock.addresses().nth(bridge.turn % (stock.others.len() + 1)),
            None => {
                self.directory.uplink().filter(|_| side == Side::Up).map(|it| (&*it.host, it.port))
            }
        }
    }

    /// What to call the other end.
    pub(super) fn far_end(&self, side: Side) -> &'static str {
        match side {
            Side::Ward => "the ward broker",
            Side::Up if self.bridges[side].stock.is_some() => "the cloud broker",
            Side::Up => "the parent",
        }
    }

    pub(super) fn dial(&mut self, side: Side) {
        let (Some(site), Some((host, port)), Link::Idle) =
            (&self.directory.site, self.link_address(side), self.bridges[side].link)
        else {
            return;
        };
        let (broker, tls) = match (&self.bridges[side].stock, &site.uplink) {
            (Some(stock), _) => {
                (Stock { host: host.into(), port, ..stock.clone() }, !stock.cas.is_empty())
            }
            (None, Some(uplink)) => {
                let (cas, chain) = (uplink.cas.clone(), vec![uplink.certificate.clone()]);
                (Stock { cas, chain, key: site.tls_key.0.clone(), ..Stock::new(host, port) }, true)
            }
            (None, None) => return,
        };
        self.bridges[side].link = Link::Dialling { outdated: false };
        self.agenda.actions.push_back(Action::Dial(Box::new(Dial { side, broker, tls })));
    }

    pub(super) fn set_stock(&mut self, side: Side, stock: Option<Stock>) {
        let bridge = &mut self.bridges[side];
        if bridge.stock != stock {
            (bridge.stock, bridge.parent, bridge.briefed, bridge.failures) =
                (stock, None, false, 0);
            self.sessions[side.slot()].walks.clear();
            self.bridges.compare();
            if self.is_ready() {
                self.review_link(side, true);
            }
        }
    }

    /// Follows a change to the site or the settings, by which the other broker may have `moved`.
    pub(super) fn review_link(&mut self, side: Side, moved: bool) {
        let bridge = &mut self.bridges[side];
        match bridge.link {
            Link::Idle => self.dial(side),
            Link::Dialling { .. } if moved => bridge.link = Link::Dialling { outdated: true },
            Link::Open(id) if moved => {
                bridge.last_error = Some("its address, login or CA changed".into());
                self.close(id, Reason::SUCCESS);
            }
            _ => {}
        }
        self.review_filters(side);
        if !self.has_link(side) {
            side.alarms().into_iter().for_each(|kind| self.report.clear(self.now, kind));
            // The uplink's backlog is kept for whatever takes its place.
            let session = &mut self.sessions[side.slot()];
            if side == Side::Ward && session.floor(0).is_some() {
                (session.window, session.backlog) = (Window::default(), None);
                session.ahead.trim(None);
                self.note_progress(side.slot());
            }
        }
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
            if !ack.session_present {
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

impl Index<Side> for Bridges {
    type Output = Bridge;

    #[inline]
    fn index(&self, side: Side) -> &Bridge {
        &self.links[side as usize]
    }
}

impl IndexMut<Side> for Bridges {
    #[inline]
    fn index_mut(&mut self, side: Side) -> &mut Bridge {
        &mut self.links[side as usize]
    }
}
