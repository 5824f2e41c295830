//! PUBLISH from a peer: its limits and rights, and which way it goes.

use std::mem;

use sealmq_mqtt::{Properties, Property, PropertyList, Publish, QoS, Reason, Version};
use sealmq_wire::access::Role;
use sealmq_wire::envelope::{AttestedHeader, StreamId};
use sealmq_wire::topic::{any_covers, is_control};
use sealmq_wire::{Refusal, report};

use super::Core;
use super::input::Fault;
use super::replays::Passage;
use super::replies::Sender;
use super::vault_link::Purpose;
use crate::state::Slot;
use crate::state::record::Message;
use crate::state::report::Quoted;
use crate::state::subject::{is_bulletin, is_request};
use crate::{ConnId, Side, Transport};

/// A client with more topics than this starts new streams, so that its table stays bounded.
const MAX_STREAMS: usize = 1 << 17;

impl Core {
    #[inline]
    pub(super) fn on_publish(
        &mut self,
        id: ConnId,
        slot: Slot,
        publish: &Publish<'_>,
    ) -> Result<(), Fault> {
        self.report.counters.received += 1;
        if publish.properties.is_empty() {
            return self.admit(id, slot, publish, None);
        }
        let mut topic = mem::take(&mut self.scratch.topic);
        let mut properties = mem::take(&mut self.scratch.properties_in);
        self.resolve_alias(id, publish, &mut topic)?;
        if publish.properties.subscription_id().is_some() && Side::of(slot).is_none() {
            return Err(Fault::protocol("PUBLISH has a subscription identifier")); // [MQTT-3.3.4-6]
        }
        properties.clear();
        // Properties are neither sealed nor signed, so a sealed broker stores and forwards none.
        if self.open.is_some() {
            forwarded(publish.properties, &mut properties)?;
        }
        let resolved =
            Publish { topic: &topic, properties: properties.as_properties(), ..*publish };
        let result = self.admit(id, slot, &resolved, publish.properties.message_expiry());
        (self.scratch.topic, self.scratch.properties_in) = (topic, properties);
        result
    }

    pub(super) fn may_publish(&self, id: ConnId, topic: &str) -> bool {
        match (&self.open, &self.conns[id].principal) {
            (Some(deny), _) => !any_covers(deny, topic),
            // These go to the vault, which must not take a peer's for the broker's or a gateway's.
            _ if topic == report::TOPIC || is_bulletin(topic) => false,
            (None, Some(principal)) => any_covers(&principal.publish, topic),
            // Only the parent node has no principal.
            (None, None) => self.may_come_down(topic),
        }
    }

    /// Whether a connection is the parent's or a gateway's.
    pub(super) fn is_node(&self, id: ConnId) -> bool {
        matches!(self.conns[id].role(), Some(Role::Gateway) | None)
    }

    /// Counts and logs a refused message, and gives the code for its acknowledgement.
    pub(super) fn refuse(&mut self, id: Option<ConnId>, topic: &str, refusal: Refusal) -> Reason {
        let conn = id.and_then(|id| self.conns.get(id));
        let what = format_args!("a message on {}: {refusal}", Quoted(topic));
        self.report.refuse(self.now, conn, refusal.name(), what);
        match refusal {
            Refusal::Malformed => Reason::PAYLOAD_FORMAT_INVALID,
            _ => Reason::NOT_AUTHORIZED,
        }
    }

    fn admit(
        &mut self,
        id: ConnId,
        slot: Slot,
        publish: &Publish<'_>,
        expiry: Option<u32>,
    ) -> Result<(), Fault> {
        let key = self.sessions[slot].key;
        let Publish { topic, payload, qos, retain, properties, .. } = *publish;
        let sender = Sender { conn: id, slot, key, id: publish.id, qos, reply: None };
        if let Some(side) = Side::of(slot).filter(|_| self.conns[id].stock.is_some()) {
            self.admit_stock(side, publish, expiry, sender);
            return Ok(());
        }
        self.check_limits(id, slot, publish)?;
        let session = &mut self.sessions[slot];
        if !self.limits.fits(topic) {
            return self.refuse_topic(sender);
        }
        if qos == QoS::ExactlyOnce {
            // A repeat is answered as the first was, and not delivered again [MQTT-4.3.3-10].
            match session.incoming.get(&publish.id) {
                Some(true) => {
                    self.answer(sender, Reason::SUCCESS);
                    return Ok(());
                }
                Some(false) => {
                    let sender = self.postpone(sender);
                    self.vault.wait_in_line(Purpose::Repeat, Some(sender));
                    return Ok(());
                }
                None => drop(session.incoming.insert(publish.id, false)),
            }
        }
        let message = Message {
            properties,
            qos,
            retain,
            expiry,
            publisher: sender.key,
            exact_id: sender.exact_id(),
            ..Message::new(topic, payload, self.now)
        };
        let outcome = match &self.open {
            Some(deny) if any_covers(deny, topic) => Err(Refusal::Forbidden),
            Some(_) => {
                self.publish(&message);
                self.answer(sender, Reason::SUCCESS);
                Ok(())
            }
            None => self.admit_sealed(message, sender),
        };
        if let Err(refusal) = outcome {
            // A gateway's other messages are refused now and then, while a policy is on its way.
            let may_be_early = is_control(topic) || is_bulletin(topic);
            if refusal == Refusal::Forbidden && !(may_be_early && self.is_node(id)) {
                self.sight_forbidden(id);
            }
            let reason = self.refuse(Some(id), topic, refusal);
            self.answer(sender, reason);
        }
        Ok(())
    }

    /// Unless it refuses the message, this sees that the sender is answered, now or later.
    fn admit_sealed(&mut self, mut message: Message<'_>, sender: Sender) -> Result<(), Refusal> {
        let conn = &self.conns[sender.conn];
        let (role, control) = (conn.role(), is_control(message.topic));
        let clears =
            message.retain && message.payload.is_empty() && conn.transport == Transport::Tls;
        let is_node = self.is_node(sender.conn);
        if role == Some(Role::Device) {
            message.expiry = None;
        }
        if is_bulletin(message.topic) {
            return self.admit_bulletin(message, sender);
        }
        // The vault believes this header, so only the broker may write it.
        if (control || role == Some(Role::Device))
            && message.payload.first() == Some(&AttestedHeader::FORMAT)
        {
            return Err(Refusal::Malformed);
        }
        if role == Some(Role::Device) && !control && !clears {
            // Its rights are the vault's to judge, since only the vault's refusal can be believed.
            let purpose = Purpose::Reading(Some(Passage::direct(conn.visit)));
            let sender = self.postpone(sender);
            self.vault.submit(&message, &[], purpose, Some(sender));
            return Ok(());
        }
        if !self.may_publish(sender.conn, message.topic) {
            return Err(Refusal::Forbidden);
        }
        if role == Some(Role::Device) && control {
            self.note_greeting(sender.conn, message.payload);
        }
        match role {
            _ if control && !is_node && !self.takes_request(sender.conn, &message) => {
                self.answer(sender, Reason::QUOTA_EXCEEDED);
            }
            _ if control => {
                message.retain &= is_node && !is_request(message.topic);
                if !is_node {
                    // Whoever gets no answer asks again, so its requests need no room in the log.
                    message.qos = QoS::AtMostOnce;
                }
                self.publish_control(message, self.source_of(sender.conn), Some(sender));
            }
            Some(Role::Gateway) if clears => {
                self.publish_clear(&message, self.source_of(sender.conn));
                self.answer(sender, Reason::SUCCESS);
            }
            Some(Role::Gateway) => {
                self.publish_envelope(&message, Some(sender.conn), None)?;
                self.answer(sender, Reason::SUCCESS);
            }
            Some(Role::Device | Role::Client) if clears => {
                self.clear_in_turn(&message, Some(sender))
            }
            Some(Role::Client) => {
                let device = self.conns[sender.conn].principal.as_ref().map_or(0, |it| it.id);
                let (stream, sequence) = self.next_in_stream(sender.conn, message.topic);
                let sender = Some(self.postpone(sender));
                self.vault.attest(
                    &message,
                    (device, stream, sequence),
                    Purpose::Reading(None),
                    sender,
                );
            }
            _ => return Err(Refusal::Forbidden),
        }
        Ok(())
    }

    /// Counts a request against its principal's limits, and reports one that is past them.
    fn takes_request(&mut self, id: ConnId, message: &Message<'_>) -> bool {
        let conn = &self.conns[id];
        let no_room = conn.role() == Some(Role::Reader) && self.is_log_spent();
        let (second, counts) = &mut self.requests;
        if mem::replace(second, self.now / 1000) != *second {
            counts.clear();
        }
        let count = counts.entry(conn.principal.as_ref().map_or(0, |it| it.id)).or_default();
        *count = count.saturating_add(1);
        let problem = if message.payload.len() > self.limits.request_bytes {
            "it is too long"
        } else if *count > self.limits.request_rate {
            "they come too fast"
        } else if no_room {
            "the log has no room for an answer"
        } else {
            return true;
        };
        self.report.refuse(self.now, Some(conn), "requests", format_args!("a request: {problem}"));
        false
    }

    #[inline]
    fn check_limits(&mut self, id: ConnId, slot: Slot, publish: &Publish<'_>) -> Result<(), Fault> {
        let conn = &mut self.conns[id];
        conn.unacked += u32::from(publish.qos != QoS::AtMostOnce);
        if conn.version == Version::V5 && conn.unacked > conn.told.in_flight.into() {
            let detail = "it has more messages in flight than Receive Maximum"; // [MQTT-3.3.4-7]
            return Err(Fault::new(Reason::RECEIVE_MAXIMUM_EXCEEDED, "in_flight", detail));
        }
        let exempt = || Side::of(slot).is_some() || conn.role() == Some(Role::Gateway);
        if let Some(limit) = self.limits.publish_rate.filter(|_| !exempt()) {
            let (since, count) = &mut conn.extras().rate;
            if self.now >= *since + 1000 {
                (*since, *count) = (self.now, 0);
            }
            *count += 1;
            if *count > limit {
                return Err(Fault::new(Reason::RATE_TOO_HIGH, "rate", "it publishes too fast"));
            }
        }
        Ok(())
    }

    /// Only the message is refused where it can be: a bridge would bring it again for ever.
    #[cold]
    fn refuse_topic(&mut self, sender: Sender) -> Result<(), Fault> {
        let detail = "a topic is too long or too deep";
        if sender.qos == QoS::AtMostOnce {
            return Err(Fault::new(Reason::TOPIC_NAME_INVALID, "topic", detail));
        }
        let conn = Some(&self.conns[sender.conn]);
        self.report.refuse(self.now, conn, "topic", format_args!("a message: {detail}"));
        self.answer(sender, Reason::TOPIC_NAME_INVALID);
        Ok(())
    }

    /// Puts the message's real topic in `topic`.
    fn resolve_alias(
        &mut self,
        id: ConnId,
        publish: &Publish<'_>,
        topic: &mut String,
    ) -> Result<(), Fault> {
        topic.clear();
        topic.push_str(publish.topic);
        let Some(alias) = publish.properties.topic_alias() else { return Ok(()) };
        if alias > self.conns[id].told.topic_aliases {
            let detail = "a topic alias is over the maximum"; // [MQTT-3.3.2-9]
            return Err(Fault::new(Reason::TOPIC_ALIAS_INVALID, "bad_packet", detail));
        }
        let aliases = &mut self.conns[id].extras().aliases_in;
        if topic.is_empty() {
            *topic += aliases.get(&alias).ok_or(Fault::protocol("a topic alias was never set"))?;
        } else {
            aliases.insert(alias, publish.topic.into());
        }
        Ok(())
    }

    fn next_in_stream(&mut self, id: ConnId, topic: &str) -> (StreamId, u32) {
        let streams = &mut self.conns[id].extras().streams;
        if let Some((stream, last)) = streams.get_mut(topic).filter(|(_, last)| *last < u32::MAX) {
            *last += 1;
            return (*stream, *last);
        }
        if streams.len() >= MAX_STREAMS {
            streams.clear();
        }
        let first = (self.random(), 0);
        self.conns[id].extras().streams.insert(topic.into(), first);
        first
    }
}

/// Adds to `out` the properties that reach subscribers unchanged (section 3.3.2.3).
pub(super) fn forwarded(properties: Properties<'_>, out: &mut PropertyList) -> Result<(), Fault> {
    let kept = |property: &Property<'_>| {
        !matches!(
            property,
            Property::TopicAlias(_) | Property::MessageExpiry(_) | Property::WillDelay(_)
        )
    };
    Ok(properties.iter().filter(kept).try_for_each(|property| out.push(property))?)
}
