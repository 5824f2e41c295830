//! Accounting for what has not come: heartbeats, gateways' bulletins, and asking for gaps.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use sealmq_mqtt::Publish;
use sealmq_wire::bulletin::{self, GatewayStatus, SecurityEvent};
use sealmq_wire::envelope::{Origin, StreamId};
use sealmq_wire::heartbeat::Heartbeat;
use sealmq_wire::message::Ask;
use sealmq_wire::{MemberId, Micros, Refusal, control, topic};

use super::{Item, ReaderSession};
use crate::clock::Now;
use crate::reader::repair::{Clue, Context, Evidence};
use crate::{Error, Event, Gap, Message, Notice};

/// A reader that has been sent no reading for this long has had all that its broker holds.
const IDLE: Duration = Duration::from_secs(1);

impl ReaderSession {
    /// Compares what a device says that it has sent with what has come.
    pub(super) fn take_heartbeat(&mut self, now: Now, message: &Message, gateway: MemberId) {
        let Ok(beat) = Heartbeat::parse(&message.payload) else { return };
        let known = self.vigil.knows(message);
        self.idle_since.take_if(|_| self.vigil.is_newest(message));
        let mut notices = Vec::from_iter(self.vigil.heard(now, message, Some(beat.interval)));
        // The stream before the first that this reader meets is most likely from before its time.
        for (progress, sure) in [(beat.previous, known), (beat.current, true)] {
            let key = (message.origin.device, progress.stream);
            let at_start = self.position.end_of(key).is_none();
            let clue = Clue { key, topic: &message.topic, gateway, count: progress.count };
            let evidence = if sure || !at_start { Evidence::Gap } else { Evidence::History };
            let missing = self.repairs.suspect(now.steady, clue, &self.position, evidence);
            notices.extend(
                missing.map(|missing| self.gap(message, progress.stream, missing, at_start)),
            );
        }
        notices.into_iter().rev().for_each(|notice| self.ready.push_front((notice.into(), None)));
    }

    pub(super) fn gap(
        &mut self,
        Message { source, topic, .. }: &Message,
        stream: StreamId,
        missing: RangeInclusive<u32>,
        at_start: bool,
    ) -> Notice {
        self.counters.missing +=
            if at_start { 0 } else { u64::from(missing.end() - missing.start()) + 1 };
        Notice::Gap(Gap { source: source.clone(), topic: topic.clone(), stream, missing, at_start })
    }

    /// Takes a gateway's status or security event. Those of gateways outside the view are passed over.
    pub(super) fn take_bulletin(
        &mut self,
        now: Now,
        topic: &str,
        payload: &[u8],
    ) -> Result<(), Refusal> {
        let Some((node, kind)) = bulletin::split(topic) else { return Ok(()) };
        let (id, name, time, (new, notice)) = if kind == bulletin::STATUS {
            let Some((id, name, status)) = self.opener.bulletin::<GatewayStatus>(node, payload)?
            else {
                return Ok(());
            };
            (id, name.clone(), status.time, self.vigil.take_status(now, name, status))
        } else {
            let Some((id, name, event)) = self.opener.bulletin::<SecurityEvent>(node, payload)?
            else {
                return Ok(());
            };
            let new = self.vigil.take_event(name.clone(), &event, now.wall);
            (
                id,
                name,
                event.time,
                (new, (new && self.options.security).then_some(Notice::Security(event))),
            )
        };
        if new && topic::any_covers(&self.bulletins, topic) {
            let message = as_message(now, topic, payload, id, name, time);
            self.ready.push_back((Item::Event(Event::Message(message)), None));
        }
        notice.into_iter().for_each(|notice| self.notify(notice));
        Ok(())
    }

    /// Looks for silence, and asks for what is missing.
    pub(super) fn account(&mut self, now: Now, out: &mut Vec<u8>) -> Result<(), Error> {
        let idle = now.steady >= *self.idle_since.get_or_insert(now.steady) + IDLE;
        if self.vigil.deadline() <= now.steady {
            self.vigil.poll(now.steady, idle).into_iter().for_each(|notice| self.notify(notice));
        }
        if !self.repairs_gaps() || now.steady < self.repairs.deadline() {
            return Ok(());
        }
        let wants = |device, topic: &str| {
            self.options.takes(device)
                && topic::check_name(topic).is_ok()
                && topic::any_covers(&self.filters, topic)
                && !self.held.holds(topic)
        };
        let (opener, position, filters) = (&self.opener, &self.position, &self.filters[..]);
        let context = Context { opener, position, filters, wall: now.wall, idle, wants: &wants };
        let (requests, repaired) = self.repairs.poll(now.steady, &context);
        for request in requests {
            if let Some(gateway) = self.opener.gateway_name(request.gateway) {
                self.request(gateway, &self.identity.ask(&Ask::Resend(request)), out)?;
            }
        }
        for ((device, stream), topic) in repaired {
            let source = self.opener.source_name(device).into();
            self.notify(Notice::Repaired { source, topic, stream });
        }
        Ok(())
    }

    /// A reader that asked to skip messages when it is slow does not fetch them afterwards.
    pub(super) fn repairs_gaps(&self) -> bool {
        !self.options.best_effort && !self.filters.is_empty()
    }

    pub(super) fn request(
        &self,
        node: &str,
        payload: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let topic = control::request(node, self.identity.name());
        Ok(Publish::new(&topic, payload).encode(self.via.version(), out)?)
    }
}

/// A bulletin, for a reader that has named its topic.
fn as_message(
    now: Now,
    topic: &str,
    payload: &[u8],
    id: MemberId,
    name: Arc<str>,
    time: Micros,
) -> Message {
    let mut stream = StreamId::default();
    stream[..8].copy_from_slice(&time.to_be_bytes());
    Message {
        topic: topic.into(),
        payload: payload.into(),
        origin: Origin { device: id, stream, sequence: 0 },
        source: name.clone(),
        gateway: name,
        device_time: time,
        gateway_time: time,
        trusted_time: true,
        live: now.wall.abs_diff(time) <= sealmq_wire::LIVE_WITHIN,
        late: false,
        retain: false,
        best_effort: false,
        attested: false,
        urgent: false,
    }
}
