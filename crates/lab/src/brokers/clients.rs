//! The three kinds of client that a swarm can hold: stock MQTT, a sealing device and a reader.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sealmq_client::sans_io::{DeviceSession, Lane, Now, ReaderSession};
use sealmq_client::{Delivery, Event};
use sealmq_mqtt::{
    Ack, AckKind, Connect, Packet, Publish, QoS, Subscribe, SubscribeOptions, Version,
};

const FILTERS_PER_PACKET: usize = 100;

/// A client without its sockets. What it has to say, it appends to `out`.
pub(crate) trait Client {
    fn connect(&mut self, out: &mut Vec<u8>) -> Result<()>;

    fn disconnected(&mut self);

    /// Whether it is logged in and subscribed.
    fn is_ready(&self) -> bool;

    fn handle(
        &mut self,
        now: Now,
        packet: Packet<'_>,
        inbox: &mut Inbox,
        out: &mut Vec<u8>,
    ) -> Result<()>;

    fn version(&self) -> Version {
        Version::V5
    }

    fn publish(&mut self, _: Now, _topic: &str, _payload: &[u8], _: &mut Vec<u8>) -> Result<()> {
        bail!("this client cannot publish")
    }

    /// How many of its messages the broker has yet to confirm.
    fn unconfirmed(&self) -> u64 {
        0
    }

    /// Does what is due. Says whether there is more to send once `out` has been emptied.
    fn transmit(&mut self, _: Now, _out: &mut Vec<u8>) -> Result<bool> {
        Ok(false)
    }

    /// When [`transmit`](Self::transmit) next has something to do.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn take_lane(&mut self) -> Option<Lane> {
        None
    }

    fn handle_lane(&mut self, _: Now, _: Packet<'_>, _: &mut Inbox) -> Result<()> {
        bail!("this client has no lane")
    }
}

/// A count of messages, with a sum that a duplicate in place of a lost message would upset.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub count: u64,
    sum: u64,
}

/// What one subscriber has received.
#[derive(Default)]
pub(crate) struct Inbox {
    pub tally: Tally,
    /// Each message's time on the way, in milliseconds, if that is wanted.
    pub latencies: Option<Vec<f64>>,
}

/// An MQTT 3.1.1 client, which every peer can serve.
pub(super) struct Stock {
    id: String,
    qos: QoS,
    filters: Vec<String>,
    /// How many answers stand between it and being ready.
    awaited: usize,
    packet_id: u16,
    unconfirmed: u64,
}

pub(super) struct Sealing {
    pub session: DeviceSession,
    pub delivery: Delivery,
}

pub(super) struct Reading {
    pub session: ReaderSession,
    /// Whether the lane is attached, if there is to be one.
    pub lane: Option<bool>,
}

impl Tally {
    /// Starts `payload` with its number and the time, and counts it.
    pub fn stamp(&mut self, now: Now, payload: &mut [u8]) {
        payload[..8].copy_from_slice(&self.count.to_le_bytes());
        payload[8..16].copy_from_slice(&(now.steady.as_nanos() as u64).to_le_bytes());
        self.add(payload);
    }

    fn add(&mut self, payload: &[u8]) {
        self.count += 1;
        self.sum = self.sum.wrapping_add(word(payload, 0).wrapping_mul(payload.len() as u64));
    }
}

impl Inbox {
    fn take(&mut self, now: Now, payload: &[u8]) {
        self.tally.add(payload);
        if let Some(latencies) = &mut self.latencies {
            let took = now.steady.saturating_sub(Duration::from_nanos(word(payload, 8)));
            latencies.push(took.as_secs_f64() * 1e3);
        }
    }
}

impl Stock {
    pub fn new(id: String, qos: QoS, filters: Vec<String>) -> Self {
        Self { id, qos, filters, awaited: 1, packet_id: 0, unconfirmed: 0 }
    }
}

impl Client for Stock {
    fn version(&self) -> Version {
        Version::V311
    }

    fn connect(&mut self, out: &mut Vec<u8>) -> Result<()> {
        Ok(Connect { keep_alive: 60, ..Connect::new(self.version(), &self.id) }.encode(out)?)
    }

    fn disconnected(&mut self) {
        (self.awaited, self.unconfirmed) = (1, 0);
    }

    fn is_ready(&self) -> bool {
        self.awaited == 0
    }

    fn handle(
        &mut self,
        now: Now,
        packet: Packet<'_>,
        inbox: &mut Inbox,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match packet {
            Packet::Publish(publish) => {
                inbox.take(now, publish.payload);
                if publish.qos != QoS::AtMostOnce {
                    Ack::new(AckKind::PubAck, publish.id).encode(self.version(), out);
                }
            }
            Packet::Ack(_) => self.unconfirmed = self.unconfirmed.saturating_sub(1),
            Packet::ConnAck(ack) => {
                ensure!(!ack.reason.is_error(), "the broker refused a client: {}", ack.reason);
                let (chunks, options) =
                    (self.filters.chunks(FILTERS_PER_PACKET), SubscribeOptions::new(self.qos));
                self.awaited = chunks.len();
                for (id, chunk) in (1..).zip(chunks) {
                    let filters = chunk.iter().map(|filter| (&**filter, options)).collect();
                    Subscribe { id, filters, properties: Default::default() }
                        .encode(self.version(), out)?;
                }
            }
            Packet::SubAck(ack) => {
                let granted = ack.reasons.iter().all(|reason| reason.0 == self.qos as u8);
                ensure!(granted, "the broker refused a subscription, or lowered its QoS");
                self.awaited = self.awaited.saturating_sub(1);
            }
            _ => {}
        }
        Ok(())
    }

    fn publish(&mut self, _: Now, topic: &str, payload: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if self.qos != QoS::AtMostOnce {
            self.packet_id = self.packet_id % u16::MAX + 1;
            self.unconfirmed += 1;
        }
        let publish = Publish { qos: self.qos, id: self.packet_id, ..Publish::new(topic, payload) };
        Ok(publish.encode(self.version(), out)?)
    }

    fn unconfirmed(&self) -> u64 {
        self.unconfirmed
    }
}

impl Client for Sealing {
    fn connect(&mut self, out: &mut Vec<u8>) -> Result<()> {
        Ok(self.session.connect(false, out)?)
    }

    fn disconnected(&mut self) {
        self.session.disconnected();
    }

    fn is_ready(&self) -> bool {
        self.session.is_connected() && self.session.has_time()
    }

    fn handle(
        &mut self,
        now: Now,
        packet: Packet<'_>,
        _: &mut Inbox,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.session.handle(now, packet, out)?;
        self.session.take_failure().map_or(Ok(()), |failure| Err(failure.into()))
    }

    fn publish(&mut self, now: Now, topic: &str, payload: &[u8], out: &mut Vec<u8>) -> Result<()> {
        Ok(self.session.publish(now, topic, payload, self.delivery, out).map(drop)?)
    }

    fn unconfirmed(&self) -> u64 {
        self.session.pending()
    }

    fn transmit(&mut self, now: Now, out: &mut Vec<u8>) -> Result<bool> {
        self.session.write()?;
        if let Some(job) = self.session.tend_spool(now)? {
            self.session.synced(job.run()?);
        }
        Ok(self.session.transmit(now, out)?)
    }

    fn deadline(&self) -> Option<Duration> {
        self.session.deadline()
    }
}

impl Reading {
    fn deliver(&mut self, now: Now, inbox: &mut Inbox) -> Result<()> {
        while let Some(event) = self.session.next_event(now)? {
            if let Event::Message(message) = event {
                // Opening a message is part of its latency, so `now` is too early.
                inbox.take(Now::read(), &message.payload);
            }
        }
        Ok(())
    }
}

impl Client for Reading {
    fn connect(&mut self, out: &mut Vec<u8>) -> Result<()> {
        Ok(self.session.connect(out)?)
    }

    fn disconnected(&mut self) {
        self.lane = self.lane.map(|_| false);
        self.session.disconnected();
    }

    fn is_ready(&self) -> bool {
        self.session.is_subscribed() && self.lane != Some(false)
    }

    fn handle(
        &mut self,
        now: Now,
        packet: Packet<'_>,
        inbox: &mut Inbox,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        self.session.handle(now, packet)?;
        self.deliver(now, inbox)
    }

    fn transmit(&mut self, now: Now, out: &mut Vec<u8>) -> Result<bool> {
        Ok(self.session.tend(now, out).map(|()| false)?)
    }

    fn deadline(&self) -> Option<Duration> {
        self.session.deadline()
    }

    fn take_lane(&mut self) -> Option<Lane> {
        self.session.take_lane()
    }

    fn handle_lane(&mut self, now: Now, packet: Packet<'_>, inbox: &mut Inbox) -> Result<()> {
        self.session.handle_lane(now, packet)?;
        self.lane = Some(true);
        self.deliver(now, inbox)
    }
}

fn word(payload: &[u8], at: usize) -> u64 {
    payload.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_le_bytes(*bytes))
}
