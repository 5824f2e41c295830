//! Wills: checked at login, sealed ahead of time, and published even across a restart.

use sealmq_mqtt::{Properties, PropertyList, QoS, Reason};
use sealmq_wire::access::Role;
use sealmq_wire::envelope::{ChannelEnvelope, Flags, StreamId};
use sealmq_wire::topic::is_control;

use super::Core;
use super::admit::forwarded;
use super::input::Fault;
use super::vault_link::Purpose;
use crate::state::record::{Event, Message};
use crate::state::report::Quoted;
use crate::state::session::Will;
use crate::state::{Millis, Slot};
use crate::{AlarmKind, ConnId};

impl Core {
    /// Checks the will in a CONNECT as its publication would be checked.
    pub(super) fn check_will(
        &mut self,
        id: ConnId,
        will: &sealmq_mqtt::Will<'_>,
    ) -> Result<Box<Will>, Fault> {
        if !self.limits.fits(will.topic) {
            let detail = "its will's topic is too long or too deep";
            return Err(Fault::new(Reason::TOPIC_NAME_INVALID, "topic", detail));
        }
        let open = self.open.is_some();
        let eligible =
            open || self.conns[id].role() == Some(Role::Client) && !is_control(will.topic);
        if !eligible || !self.may_publish(id, will.topic) {
            self.sight_forbidden(id);
            let detail = format!("it may not leave a will on {}", Quoted(will.topic));
            return Err(Fault::new(Reason::NOT_AUTHORIZED, "forbidden", detail));
        }
        let mut properties = PropertyList::default();
        if open {
            forwarded(will.properties, &mut properties)?;
        }
        let clears = will.retain && will.payload.is_empty();
        let (stored, plaintext) = match will.payload.to_vec() {
            payload if open || clears => (Some(payload), None),
            payload => (None, Some((self.random(), payload))),
        };
        Ok(Box::new(Will {
            topic: will.topic.into(),
            stored,
            plaintext,
            properties: properties.as_properties().as_bytes().to_vec(),
            qos: will.qos as u8,
            retain: will.retain,
            delay: will.properties.will_delay().unwrap_or(0),
            expiry: will.properties.message_expiry(),
        }))
    }

    /// Has the vault seal a copy of a new will, so that one can outlive a crash without its
    /// plaintext being written.
    pub(super) fn seal_will(&mut self, slot: Slot) {
        let session = &self.sessions[slot];
        let (Some(will), Some((_, device))) = (session.header.will.clone(), &session.header.owner)
        else {
            return;
        };
        if let Some((stream, plaintext)) = &will.plaintext {
            let purpose = Purpose::Will(slot, *stream);
            let message = will_message(&will, plaintext, self.now);
            self.vault.attest(&message, (*device, *stream, 0), purpose, None);
        }
    }

    /// Keeps the sealed copy with its will, unless that has been replaced or withdrawn.
    pub(super) fn keep_sealed_will(&mut self, slot: Slot, stream: StreamId, envelope: &[u8]) {
        // On a per-reader channel this is only the vault's record, which no reader can open.
        if ChannelEnvelope::parse(envelope).is_ok_and(|it| it.header.flags.has(Flags::PRIVATE)) {
            return;
        }
        let will = self.sessions.get_mut(slot).and_then(|session| session.header.will.as_mut());
        if let Some(will) =
            will.filter(|will| will.plaintext.as_ref().is_some_and(|it| it.0 == stream))
        {
            will.stored = Some(envelope.to_vec());
            self.log_header(slot);
        } else if let Some(will) = self.vault.fired.remove(&stream) {
            self.hold_fired_will(stream, Will { stored: Some(envelope.to_vec()), ..*will });
        }
    }

    pub(super) fn publish_will(&mut self, slot: Slot) {
        let session = &mut self.sessions[slot];
        let Some(will) = session.header.will.take() else { return };
        match (&will.plaintext, &will.stored, &session.header.owner) {
            // Sealed afresh, it has the current key and time. The stream is that of the copy, so
            // the two can never both be delivered.
            (Some((stream, plaintext)), _, Some((_, device))) => {
                let message = will_message(&will, plaintext, self.now);
                self.vault.attest(
                    &message,
                    (*device, *stream, 0),
                    Purpose::FiredWill(*stream),
                    None,
                );
                self.hold_fired_will(*stream, *will);
            }
            (_, Some(stored), owner) => {
                let message =
                    Message { publisher: session.key, ..will_message(&will, stored, self.now) };
                match owner {
                    None => self.publish(&message),
                    Some(_) if stored.is_empty() => self.clear_in_turn(&message, None),
                    Some(_) => self.publish_copy(&message),
                }
            }
            (_, None, _) => self.on_will_lost(&will),
        }
    }

    /// Publishes the sealed copies of the wills that were with the vault when the broker stopped.
    pub(super) fn publish_fired_wills(&mut self) {
        for (stream, will) in self.vault.fired.clone() {
            match &will.stored {
                Some(copy) => self.publish_copy(&will_message(&will, copy, self.now)),
                None => self.on_will_lost(&will),
            }
            self.settle_will(stream);
        }
    }

    pub(super) fn settle_will(&mut self, stream: StreamId) {
        self.vault.fired.remove(&stream);
        self.journal.note(&Event::WillSettled(stream));
        self.journal.commit();
    }

    fn publish_copy(&mut self, message: &Message<'_>) {
        if let Err(refusal) = self.publish_envelope(message, None, None) {
            self.refuse(None, message.topic, refusal);
        }
    }

    fn hold_fired_will(&mut self, stream: StreamId, will: Will) {
        let will = Box::new(Will { plaintext: None, ..will });
        self.journal.note(&Event::WillFired(stream, will.clone()));
        self.journal.commit();
        self.vault.fired.insert(stream, will);
    }

    fn on_will_lost(&mut self, will: &Will) {
        self.report.counters.lost_wills += 1;
        let problem = format!(
            "the will on {} is lost, because the broker stopped before the vault had sealed it; \
             check on its client",
            Quoted(&will.topic)
        );
        self.report.event(self.now, AlarmKind::WillLost, problem);
    }
}

fn will_message<'a>(will: &'a Will, payload: &'a [u8], now: Millis) -> Message<'a> {
    Message {
        properties: Properties::from_bytes(&will.properties).unwrap_or_default(),
        qos: QoS::from_level(will.qos).unwrap_or_default(),
        retain: will.retain,
        expiry: will.expiry,
        ..Message::new(&will.topic, payload, now)
    }
}
