//! Writes one message to one subscriber, or leaves it in the log for later.

use bytes::Bytes;
use sealmq_mqtt::{MAX_PACKET_SIZE, Property, Publish, QoS, Reason, Version};
use sealmq_store::Position;
use sealmq_wire::control::POLICY;
use sealmq_wire::envelope::ChannelEnvelope;
use sealmq_wire::topic::is_control;

use super::Core;
use super::stock::stock_name;
use crate::state::Slot;
use crate::state::connection::{Phase, Response};
use crate::state::record::{Change, Message};
use crate::state::router::Target;
use crate::state::session::Session;
use crate::state::subject::is_bulletin;
use crate::state::window::{Flight, Stage};
use crate::{AlarmKind, ConnId, Side};

/// From this size, a payload with several receivers is shared. Below it, a copy costs less than
/// the reference count and the extra slice in each write.
const SHARE_AMONG: usize = 4 << 10;
/// From this size, a payload is never copied into an outbox, so that pooled outboxes stay small.
pub(super) const SHARE_ALONE: usize = 64 << 10;
/// Messages that can wait in the log do so while this much is queued for the socket.
const HIGH_WATER: usize = 1 << 20;
/// A subscriber with less than this queued is keeping up.
const KEEPING_UP: usize = 64 << 10;

/// A message being handed out.
pub(super) struct Parcel<'a> {
    pub message: &'a Message<'a>,
    pub position: Position,
    share: bool,
    /// The payload, once the first receiver has needed it shared.
    shared: Option<Bytes>,
}

/// The terms on which one session gets a message.
#[derive(Clone, Copy)]
pub(super) struct Grant<'a> {
    pub qos: QoS,
    pub retain: bool,
    /// Its subscriptions that match. It gets one copy for them all [MQTT-3.3.4-2].
    pub targets: &'a [Target],
}

/// Where a message comes in a session's order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    InTurn,
    /// Before the backlog that it is part of.
    Ahead,
    /// It is a retained value, for a new subscription.
    Retained,
}

impl<'a> Parcel<'a> {
    #[inline]
    pub fn new(message: &'a Message<'a>, position: Position, receivers: usize) -> Self {
        let share = message.payload.len() >= if receivers > 1 { SHARE_AMONG } else { SHARE_ALONE };
        Self { message, position, share, shared: None }
    }
}

impl<'a> Grant<'a> {
    #[inline]
    pub fn of(message: &Message<'_>, targets: &'a [Target]) -> Self {
        let qos = targets.iter().map(|target| target.qos).max().unwrap_or_default();
        let retain = message.retain && targets.iter().any(|target| target.keep_retain);
        Self { qos: qos.min(message.qos), retain, targets }
    }

    /// A link's terms. A retained value or its clearing must outlast an outage even at QoS 0.
    pub fn upward(message: &Message<'_>) -> Self {
        let reliable = message.retain || message.qos != QoS::AtMostOnce;
        let qos = if reliable { QoS::AtLeastOnce } else { QoS::AtMostOnce };
        Self { qos, retain: message.retain, targets: &[] }
    }
}

impl Core {
    /// Gives a session a message that has just been published.
    #[inline]
    pub(super) fn offer(&mut self, slot: Slot, grant: Grant<'_>, parcel: &mut Parcel<'_>) {
        let Session { conn, backlog, .. } = self.sessions[slot];
        if grant.qos == QoS::AtMostOnce {
            match conn {
                Some(id) if self.takes_qos0(id, parcel.message.topic) => {
                    self.transmit(id, grant, parcel, 0, false);
                }
                None if Side::of(slot).is_none() => {}
                _ => self.report.counters.dropped_qos0 += 1,
            }
            return;
        }
        self.sessions[slot].matched_until = parcel.position + 1;
        match conn {
            Some(id) if backlog.is_none() && self.has_room(id, slot) => {
                self.launch(id, slot, grant, parcel, Place::InTurn);
            }
            _ => {
                let session = &mut self.sessions[slot];
                session.defer(parcel.position);
                session.shared_backlog += u64::from(parcel.message.is_shared_with(session.key));
                if self.open.is_none() && grant.qos == QoS::AtLeastOnce {
                    self.try_overtaking(slot, grant, parcel);
                }
            }
        }
    }

    /// Whether a connected session can take another QoS 1 or 2 message now.
    #[inline]
    pub(super) fn has_room(&self, id: ConnId, slot: Slot) -> bool {
        let (window, conn) = (&self.sessions[slot].window, &self.conns[id]);
        let bytes = self.limits.in_flight_bytes.min(conn.pace as usize);
        window.has_room(conn.window - conn.spare, bytes, false) && self.is_draining(id)
    }

    /// Whether a connection, and its lane, are below the high-water mark.
    #[inline]
    pub(super) fn is_draining(&self, id: ConnId) -> bool {
        let conn = &self.conns[id];
        conn.queued() < HIGH_WATER
            && conn.lane().is_none_or(|lane| self.conns[lane.conn].queued() < HIGH_WATER)
    }

    /// Whether a QoS 0 message that can wait should go now.
    pub(super) fn is_draining_for(&self, id: ConnId, topic: &str) -> bool {
        self.conns[self.outlet(id, topic)].queued() < HIGH_WATER
    }

    /// How much may be queued before even a control message cannot be.
    pub(super) fn control_allowance(&self) -> usize {
        self.limits.queued_bytes.min(usize::MAX / 4) + self.limits.packet_bytes + 2 * HIGH_WATER
    }

    /// Puts a QoS 1 or 2 message in flight.
    #[inline]
    pub(super) fn launch(
        &mut self,
        conn: ConnId,
        slot: Slot,
        grant: Grant<'_>,
        parcel: &mut Parcel<'_>,
        place: Place,
    ) {
        let (retained, ahead) = (place == Place::Retained, place == Place::Ahead);
        let session = &mut self.sessions[slot];
        let (id, position) = (session.window.next_id(), parcel.position);
        let exact = grant.qos == QoS::ExactlyOnce;
        let stage = if exact { Stage::Receipt } else { Stage::Ack };
        let shared = !retained && parcel.message.is_shared_with(session.key);
        let size = parcel.message.size() as u32;
        let flight = Flight { position, size, id, stage, retained, shared, ahead };
        if exact && session.is_persistent() {
            // After a crash it must go again under the same id, so the id is durable before it goes.
            if !retained {
                session.exact_from = position + 1;
            }
            session.window.push(flight);
            self.log_change(slot, Change::Sent { id, position, retained });
            let after = self.journal.commit();
            self.reply(conn, after, Response::Deliver { id, dup: false });
        } else if self.transmit(conn, grant, parcel, id, false) {
            self.sessions[slot].window.push(flight);
        } else {
            self.note_progress(slot);
        }
    }

    /// Writes a PUBLISH, unless it is more than the receiver takes [MQTT-3.1.2-25]. Says whether
    /// it went out as asked, so that an acknowledgement will follow unless it is at QoS 0.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        to: ConnId,
        grant: Grant<'_>,
        parcel: &mut Parcel<'_>,
        id: u16,
        dup: bool,
    ) -> bool {
        let message = parcel.message;
        let outlet = self.outlet(to, message.topic);
        let conn = &mut self.conns[to];
        let version = conn.version;
        let Grant { qos, retain, .. } = grant;
        let mut publish =
            Publish { qos, id, retain, dup, ..Publish::new(message.topic, message.payload) };
        if let Some(lacks) = conn.stock {
            publish.topic = stock_name(message.topic);
            publish.retain &= !lacks.retain;
            if lacks.qos1 {
                (publish.qos, publish.id, publish.dup) = (QoS::AtMostOnce, 0, false);
            }
        }
        let mut new_alias = None;
        if version == Version::V5 {
            let list = &mut self.scratch.properties_out;
            list.clear();
            list.extend(message.properties);
            let mut alias = None;
            if let Some(extras) =
                conn.extras.as_ref().filter(|it| it.alias_limit > 0 && outlet == to)
            {
                alias = extras.aliases_out.get(message.topic).copied();
                if alias.is_some() {
                    publish.topic = "";
                } else if extras.aliases_out.len() < extras.alias_limit.into() {
                    new_alias = Some(extras.aliases_out.len() as u16 + 1);
                }
            }
            let waited =
                || (self.now.saturating_sub(message.time) / 1000).min(u32::MAX.into()) as u32;
            // These are all numbers that were checked on their way in, so none can fail.
            let mut add = |property| list.push(property).unwrap_or_default();
            if let Some(expiry) = message.expiry {
                add(Property::MessageExpiry(expiry.saturating_sub(waited()))); // [MQTT-3.3.2-6]
            }
            if let Some(alias) = alias.or(new_alias) {
                add(Property::TopicAlias(alias));
            }
            for target in grant.targets.iter().filter(|target| target.id != 0) {
                add(Property::SubscriptionId(target.id));
            }
            publish.properties = list.as_properties();
        }
        let limit = conn.max_packet as usize;
        if limit < MAX_PACKET_SIZE && publish.size(version) > limit {
            self.on_oversize(to, message);
            return false;
        }
        let as_asked = publish.qos == qos;
        if let Some(alias) = new_alias {
            conn.extras().aliases_out.insert(message.topic.into(), alias);
        }
        if outlet != to
            && id != 0
            && let (Some(lane), Ok(envelope)) =
                (conn.lane_mut(), ChannelEnvelope::parse(message.payload))
        {
            lane.marks.insert(id, envelope.header.mark());
        }
        let input = self.scratch.input.as_ref();
        self.conns.write(outlet, |out| {
            // The limit on incoming packets keeps this far below what MQTT can describe.
            if publish.encode_header(version, message.payload.len(), out.own()).is_err() {
            } else if parcel.share {
                out.share(
                    parcel.shared.get_or_insert_with(|| share(input, message.payload)).clone(),
                );
            } else {
                out.own().extend_from_slice(message.payload);
            }
        });
        self.report.counters.delivered += 1;
        as_asked
    }

    /// The connection that carries this topic to a client: its own, or its lane.
    #[inline]
    fn outlet(&self, id: ConnId, topic: &str) -> ConnId {
        let lane = self.conns[id].lane();
        lane.filter(|_| !is_control(topic) && !is_bulletin(topic)).map_or(id, |lane| lane.conn)
    }

    #[inline]
    fn takes_qos0(&mut self, id: ConnId, topic: &str) -> bool {
        let queued = self.conns[self.outlet(id, topic)].queued();
        let Core { limits, conns, .. } = &*self;
        if queued < limits.queued_bytes
            && (queued < KEEPING_UP || conns.queued() < limits.total_queued_bytes)
        {
            return true;
        }
        if self.open.is_some() || !is_control(topic) {
            return false;
        }
        // A reader that silently missed a key would be stuck. One that reconnects gets it retained.
        let fits = queued < self.control_allowance();
        if !fits && self.agenda.doomed.last().is_none_or(|(last, _)| *last != id) {
            self.agenda.doomed.push((id, Reason::QUOTA_EXCEEDED));
        }
        fits
    }

    #[cold]
    fn on_oversize(&mut self, to: ConnId, message: &Message<'_>) {
        self.report.counters.oversize += 1;
        let Phase::Bridge(side) = self.conns[to].phase else { return };
        if message.topic != POLICY {
            return self.give_up_message(side, Reason::PACKET_TOO_LARGE);
        }
        let (size, limit) = (message.payload.len(), self.conns[to].max_packet);
        let problem = format!(
            "the policy ({size} bytes) is over the cloud broker's packet limit ({limit}), so \
             gateways get no changes or revocations; raise that limit"
        );
        self.report.condition(self.now, AlarmKind::PolicyTooLarge, problem);
    }
}

/// Shares the input's own buffer if the payload is most of it, and a copy otherwise.
fn share(input: Option<&Bytes>, payload: &[u8]) -> Bytes {
    let holds = |input: &&Bytes| input.as_ptr_range().contains(&payload.as_ptr());
    match input.filter(holds).filter(|input| payload.len() > input.len() / 2) {
        Some(input) => input.slice_ref(payload),
        None => Bytes::copy_from_slice(payload),
    }
}
