//! PUBLISH from a stock broker, where anyone may have published anything. What this node has no use
//! for, its own echoes included, is acknowledged and ignored.

use std::hash::BuildHasher;
use std::mem;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use sealmq_mqtt::{Ack, AckKind, Frame, Publish, QoS, Reason};
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, POLICY, subject};
use sealmq_wire::envelope::{AttestedHeader, DeviceHeader, Flags};
use sealmq_wire::topic::is_control;
use sealmq_wire::{MemberId, bulletin};

use super::Core;
use super::control::Source;
use super::replies::Sender;
use super::vault_link::Purpose;
use crate::state::Millis;
use crate::state::connection::Response;
use crate::state::record::Message;
use crate::state::subject::{addressee, is_bulletin, is_request, target};
use crate::{AlarmKind, ConnId, Side};

/// The policy's topic at a stock broker. Its own has a `*`, which RabbitMQ turns into a `+` and NATS
/// takes for a wildcard.
pub const STOCK_POLICY: &str = "_sealmq/~/policy";

/// A message that comes back within this time is an echo. One that takes longer goes round once
/// more, and no copy is added on the way.
const ECHO_LIFE: Millis = 5000;
const MAX_ECHOES: usize = 1 << 17;
/// The subjects that only an identity's own node sends, and so never has reason to take.
const LOCAL_SUBJECTS: [&str; 5] =
    [subject::RECEIPT, subject::HELLO, subject::SECRET, subject::WELCOME, subject::CARD];
/// How long a key is kept if MQTT 3.1.1 has dropped its expiry: as long as a vault asks, in seconds.
const KEY_LIFE: u32 = 90 * 86_400;
/// A PUBLISH's packet id lies within this many bytes of its start.
const LONGEST_HEAD: usize = 5 + 2 + u16::MAX as usize + 2;

/// What is kept about one connection's input.
#[derive(Default)]
pub(super) struct Inbound {
    /// The current second, and how many messages it has brought in all and in each principal's name.
    second: u64,
    total: u32,
    each: HashMap<MemberId, u32>,
    /// The start of a packet that is too large to take, and how much of it is still to come.
    unwanted: (Vec<u8>, usize),
}

/// Digests of recent control messages, each with the link that it came by or `None` if it was sent.
/// MQTT 3.1.1 has no No Local, and two links may lead to one broker.
#[derive(Default)]
pub(super) struct Echoes(HashMap<u64, (Millis, Option<Side>)>);

impl Echoes {
    pub fn forget_old(&mut self, now: Millis) {
        self.0.retain(|_, (at, _)| now < *at + ECHO_LIFE);
    }

    fn note(&mut self, message: &Message<'_>, way: Option<Side>) {
        if self.0.len() < MAX_ECHOES {
            self.0.insert(digest(message), (message.time, way));
        }
    }

    /// Whether this was just sent, or has just come by the other link.
    fn has(&self, message: &Message<'_>, side: Side) -> bool {
        let earlier = self.0.get(&digest(message));
        earlier.is_some_and(|(at, way)| message.time < at + ECHO_LIFE && *way != Some(side))
    }
}

impl Core {
    pub(super) fn admit_stock(
        &mut self,
        side: Side,
        publish: &Publish<'_>,
        expiry: Option<u32>,
        sender: Sender,
    ) {
        let Publish { topic, payload, qos, .. } = *publish;
        let (topic, qos) =
            (if topic == STOCK_POLICY { POLICY } else { topic }, qos.min(QoS::AtLeastOnce));
        let message =
            Message { qos, publisher: sender.key, ..Message::new(topic, payload, self.now) };
        // The vault believes an attested header, so only this broker may write one.
        if !self.limits.fits(topic) || payload.first() == Some(&AttestedHeader::FORMAT) {
        } else if is_bulletin(topic) {
            self.take_bulletin(side, &message);
        } else if is_control(topic) {
            if let Some(message) = self.vet_control(side, Message { expiry, ..message }) {
                self.publish_control(message, Source::Stock(side), None);
            }
        } else if side == Side::Ward
            && let Ok(header) = DeviceHeader::parse(payload)
        {
            let device = header.origin.device;
            if self.directory.knows(device) {
                self.bridges[side].callers.insert(device, self.now);
            }
            // The broker sets these flags when it sends something again of its own accord.
            let passage =
                self.visits.passage(device, self.now).filter(|_| !publish.dup && !publish.retain);
            let sender = self.postpone(sender);
            return self.vault.submit(&message, &[], Purpose::Reading(passage), Some(sender));
        }
        self.answer(sender, Reason::SUCCESS);
    }

    /// Remembers a control message or bulletin that is going to a stock broker, if it may come back.
    pub(super) fn expect_echo(&mut self, message: &Message<'_>) {
        let goes = |side| message.goes(side) && self.bridges[side].stock.is_some();
        if Side::BOTH.into_iter().any(goes) && !self.is_made_here(message.topic) {
            self.echoes.note(message, None);
        }
    }

    /// Whether a connection is a stock broker's, and `bytes` start a PUBLISH that is too large. MQTT
    /// 3.1.1 cannot announce a limit, and closing would only bring the message again.
    pub(super) fn is_unwanted(&self, id: ConnId, bytes: &[u8]) -> bool {
        self.unwanted_size(id, bytes).is_some()
    }

    /// Gives how many of `bytes` belong to such a packet. It is acknowledged once it has passed.
    #[inline]
    pub(super) fn pass_over(&mut self, side: Side, id: ConnId, bytes: &[u8]) -> usize {
        let left = match self.bridges[side].inbound.unwanted.1 {
            0 => self.unwanted_size(id, bytes).unwrap_or(0),
            left => left,
        };
        if left == 0 {
            return 0;
        }
        let (taken, unwanted) = (left.min(bytes.len()), &mut self.bridges[side].inbound.unwanted);
        unwanted.0.extend_from_slice(&bytes[..taken.min(LONGEST_HEAD - unwanted.0.len())]);
        unwanted.1 = left - taken;
        if unwanted.1 == 0 {
            let head = mem::take(&mut unwanted.0);
            self.acknowledge_unread(id, &head);
            self.report.counters.oversize += 1;
            let far = self.far_end(side);
            let problem = format!(
                "{far} sent a message that is over this node's packet limit, and it was dropped; \
                 find its publisher, or raise the limit"
            );
            self.report.event(self.now, AlarmKind::RefusedByParent, problem);
        }
        taken
    }

    /// Drops a PUBLISH that cannot be decoded, as when RabbitMQ has made a wildcard of a `*`.
    #[cold]
    pub(super) fn pass_over_malformed(
        &mut self,
        id: ConnId,
        packet: &[u8],
        error: &sealmq_mqtt::Error,
    ) {
        let what = format_args!("a message from a stock broker: {error}");
        self.report.refuse(self.now, None, "bad_packet", what);
        self.acknowledge_unread(id, packet);
    }

    fn acknowledge_unread(&mut self, id: ConnId, head: &[u8]) {
        if let Some(packet) = packet_id(head).filter(|packet| *packet != 0) {
            self.reply(id, 0, Response::Ack(Ack::new(AckKind::PubAck, packet)));
        }
    }

    #[inline]
    fn unwanted_size(&self, id: ConnId, bytes: &[u8]) -> Option<usize> {
        let conn = &self.conns[id];
        (conn.stock.is_some() && bytes.first()? >> 4 == 3).then_some(())?;
        Frame::announced_size(bytes, usize::MAX)
            .ok()?
            .filter(|size| *size > conn.told.packet_bytes as usize)
    }

    fn take_bulletin(&mut self, side: Side, message: &Message<'_>) {
        let Some((node, _)) = bulletin::split(message.topic).filter(|_| side == Side::Up) else {
            return;
        };
        let fits = (1..=bulletin::MAX_LEN).contains(&message.payload.len());
        if fits
            && self.directory.descendants().iter().any(|name| name == node)
            && !self.echoes.has(message, side)
            && self.is_within_rate(side, self.directory.id_of(node), message)
        {
            self.publish_bulletin(message.topic, message.payload, Source::Stock(side));
        }
    }

    /// The control message to act on, if any. Its flags come from its kind, not from the packet.
    fn vet_control<'a>(&mut self, side: Side, mut message: Message<'a>) -> Option<Message<'a>> {
        let topic = message.topic;
        let name = control::request_sender(topic).filter(|_| is_request(topic));
        let role = name.and_then(|name| self.directory.by_name(name)).map(|it| it.role);
        let for_vault = name.is_some() && target(topic) == self.directory.node();
        let wanted = match side {
            Side::Up => self.may_come_down(topic) && !self.is_made_here(topic),
            // This node's own readers also ask other nodes, for their views and for keys.
            Side::Ward => {
                let fits = message.payload.len() <= self.limits.request_bytes;
                (for_vault || role == Some(Role::Reader)) && (fits || role == Some(Role::Gateway))
            }
        };
        if !wanted {
            return None;
        }
        if for_vault {
            self.note_ward_greeting(message.payload);
        }
        let caller = name.and_then(|name| self.directory.id_of(name));
        if self.echoes.has(&message, side) || !self.is_within_rate(side, caller, &message) {
            return None;
        }
        let behind = if topic == POLICY {
            self.vault.is_swamped()
        } else {
            for_vault && self.vault.is_behind()
        };
        if behind {
            self.report.counters.dropped_qos0 += 1;
            return None;
        }
        if let Some(caller) = caller {
            self.bridges[side].callers.insert(caller, self.now);
        }
        if for_vault && Side::BOTH.into_iter().all(|side| self.bridges[side].stock.is_some()) {
            self.echoes.note(&message, Some(side));
        }
        let kind = addressee(topic).map(|(_, kind)| kind);
        message.retain = match kind {
            Some(subject::DATA) => {
                let retained = message.header().is_some_and(|it| it.flags.has(Flags::RETAIN));
                message.payload.is_empty() || retained && message.qos != QoS::AtMostOnce
            }
            Some(subject::KEY | subject::VIEW | subject::ROSTER) => true,
            _ => topic == POLICY && !message.payload.is_empty(),
        };
        if kind == Some(subject::KEY) {
            message.expiry.get_or_insert(KEY_LIFE);
        }
        // The uplink is never paused, so what it brings must not fill a log that has no room.
        if side == Side::Ward || self.is_log_spent() {
            (message.qos, message.retain) = (QoS::AtMostOnce, false);
        }
        Some(message)
    }

    fn is_made_here(&self, topic: &str) -> bool {
        let local = addressee(topic).is_some_and(|(_, kind)| LOCAL_SUBJECTS.contains(&kind));
        local && target(topic) == self.directory.node() || self.directory.issues(topic)
    }

    /// A link has one principal's allowance, and one name may take a quarter of it. A long message
    /// counts as several, and what this node only passes on to a reader as none.
    fn is_within_rate(
        &mut self,
        side: Side,
        caller: Option<MemberId>,
        message: &Message<'_>,
    ) -> bool {
        if addressee(message.topic).is_some() {
            return true;
        }
        let (inbound, rate) = (&mut self.bridges[side].inbound, self.limits.request_rate);
        if mem::replace(&mut inbound.second, self.now / 1000) != inbound.second {
            inbound.total = 0;
            inbound.each.clear();
        }
        let cost = 1 + (message.payload.len() / self.limits.request_bytes.max(1)) as u32;
        let own = caller.map(|id| inbound.each.entry(id).or_default());
        if inbound.total < rate && own.as_ref().is_none_or(|own| **own < rate.div_ceil(4)) {
            own.into_iter()
                .chain([&mut inbound.total])
                .for_each(|it| *it = it.saturating_add(cost));
            return true;
        }
        let what = format_args!("a request from {}: they come too fast", self.far_end(side));
        self.report.refuse(self.now, None, "requests", what);
        false
    }
}

/// What a topic or filter is called at a stock broker.
pub(super) fn stock_name(topic: &str) -> &str {
    if topic == POLICY { STOCK_POLICY } else { topic }
}

fn digest(message: &Message<'_>) -> u64 {
    FixedState::default().hash_one((message.topic, message.payload))
}

/// The packet id in the start of a QoS 1 PUBLISH.
fn packet_id(head: &[u8]) -> Option<u16> {
    let (_, rest) = head.split_first().filter(|(first, _)| *first & 6 == 2)?;
    let body = &rest[rest.iter().position(|byte| byte & 0x80 == 0)? + 1..];
    let (topic, rest) = body.split_first_chunk()?;
    rest.get(u16::from_be_bytes(*topic).into()..)?.first_chunk().copied().map(u16::from_be_bytes)
}
