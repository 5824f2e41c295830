//! A reader's connection and its lane: logging in, subscribing, and sorting the packets that come.

use std::time::Duration;

use sealmq_mqtt::{
    Connect, Packet, Property, PropertyList, QoS, RetainHandling, SubAck, Subscribe,
    SubscribeOptions, Version,
};
use sealmq_wire::control::subject;
use sealmq_wire::{bulletin, login, topic};

use super::intake::{Arrival, Way};
use super::{RECEIVE_MAXIMUM, ReaderSession};
use crate::Error;
use crate::clock::Now;
use crate::route::Via;

/// The most filters in one SUBSCRIBE packet, which is AWS IoT Core's limit.
const FILTERS_A_PACKET: usize = 8;
/// The packet ids of the subscriptions leave this remainder, by kind, when divided by the last.
const CONTROL: u16 = 1;
const PRIVATE: u16 = 2;
const DATA: u16 = 3;
const EVENTS: u16 = 5;
const KINDS: u16 = 8;
const SESSION_SECONDS: u32 = 30 * 86_400;

/// The plain connection that the broker has offered.
#[derive(Clone)]
pub struct Lane {
    /// Its port.
    pub port: u16,
    /// The CONNECT packet that attaches it.
    pub connect: Vec<u8>,
}

impl ReaderSession {
    /// Starts a connection.
    pub fn connect(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        self.connect_via(Via::default(), out)
    }

    /// Starts a connection to its home, a standby or a stock broker.
    pub fn connect_via(&mut self, via: Via, out: &mut Vec<u8>) -> Result<(), Error> {
        self.disconnected();
        if via.standby != self.via.standby {
            self.vigil.moved(&self.identity.credentials().membership.home.name);
        }
        self.via = via;
        // A standby would keep a queue for a reader that has gone home. It is asked for gaps instead.
        let resume = self.options.resume && self.via.standby.is_none();
        let expiry = Property::SessionExpiry(if resume { SESSION_SECONDS } else { 0 });
        let lane = self.options.lane && self.via.stock.is_none();
        let lane = lane.then_some(Property::User((login::LANE, "1")));
        let properties = PropertyList::new(
            &[&[expiry, Property::ReceiveMaximum(RECEIVE_MAXIMUM)], lane.as_slice()].concat(),
        )?;
        let client_id = self.via.client_id(self.identity.name(), &self.name);
        let properties = properties.as_properties();
        Connect { clean_start: !resume, properties, ..self.via.connect(&client_id) }.encode(out)?;
        // Keys come at QoS 0, so that a window full of messages that need them cannot hold them up.
        let (keys, resent) = (format!("{}/#", subject::KEY), format!("{}/+", subject::RESENT));
        let control = [subject::VIEW, subject::CARD, subject::ROSTER, &keys, &resent];
        let control = control.map(|what| self.identity.inbox(what)).into_iter();
        let control: Vec<_> = control.chain([bulletin::topic("+", bulletin::STATUS)]).collect();
        let private = |filter| self.identity.inbox(&format!("{}/+/{filter}", subject::DATA));
        let private: Vec<_> = self.filters.iter().map(private).collect();
        let events = [bulletin::topic("+", bulletin::SECURITY)];
        let wanted = self.options.security || topic::any_overlap(&self.bulletins, &events);
        let qos = if self.options.best_effort { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        let data = SubscribeOptions {
            retain_handling: RetainHandling::IfNew,
            ..SubscribeOptions::new(qos)
        };
        for (kind, filters, options) in [
            (CONTROL, &control[..], SubscribeOptions::default()),
            (EVENTS, &events[..wanted.into()], data),
            (PRIVATE, &private, data),
            (DATA, &self.filters, data),
        ] {
            let ids = (kind..u16::MAX).step_by(KINDS.into());
            for (id, filters) in ids.zip(filters.chunks(FILTERS_A_PACKET)) {
                let filters = filters.iter().map(|filter| (&**filter, options)).collect();
                Subscribe { id, filters, properties: Default::default() }
                    .encode(self.via.version(), out)?;
            }
        }
        Ok(())
    }

    /// Notes that the connection has ended. The broker will send again what it has no PUBACK for.
    pub fn disconnected(&mut self) {
        (self.subscribed, self.lane, self.lane_attached) = (false, None, false);
        self.owed.clear();
        self.ready.retain(|(_, owed)| owed.is_none());
        self.held.keep_best_effort();
    }

    /// Takes a packet from the TLS connection.
    pub fn handle(&mut self, now: Now, packet: Packet<'_>) -> Result<(), Error> {
        self.via.check(self.identity.name(), &packet)?;
        match packet {
            Packet::ConnAck(ack) => {
                let port = ack.properties.user(login::LANE_PORT).and_then(|port| port.parse().ok());
                if let Some((port, ticket)) = port.zip(ack.properties.user(login::LANE_TICKET)) {
                    let (mut connect, password) = (Vec::new(), Some(ticket.as_bytes()));
                    Connect {
                        username: Some(login::LANE),
                        password,
                        ..Connect::new(Version::V5, "")
                    }
                    .encode(&mut connect)?;
                    self.lane = Some(Lane { port, connect });
                }
            }
            Packet::SubAck(SubAck { id, reasons }) if id % KINDS == DATA => {
                let first = usize::from(id / KINDS) * FILTERS_A_PACKET;
                match self
                    .filters
                    .iter()
                    .skip(first)
                    .zip(reasons)
                    .find(|(_, reason)| reason.is_error())
                {
                    Some((filter, sealmq_mqtt::Reason::NOT_AUTHORIZED)) => {
                        return Err(self.identity.forbidden(filter));
                    }
                    Some((_, reason)) => {
                        return Err(Error::connection(format!(
                            "the broker refused the subscription: {reason}"
                        )));
                    }
                    None if first + FILTERS_A_PACKET < self.filters.len() => {}
                    None => self.begin(now)?,
                }
            }
            Packet::SubAck(SubAck { id: CONTROL, .. }) if self.filters.is_empty() => {
                self.begin(now)?
            }
            Packet::Publish(publish) => self.take(now, publish)?,
            _ => {}
        }
        Ok(())
    }

    /// Takes a packet from the lane, where anyone may have changed it.
    pub fn handle_lane(&mut self, now: Now, packet: Packet<'_>) -> Result<(), Error> {
        match packet {
            Packet::Publish(publish) => self.offer(
                now,
                Arrival {
                    topic: publish.topic,
                    envelope: publish.payload,
                    id: publish.id,
                    way: Way::Lane,
                },
            ),
            Packet::ConnAck(ack) if !ack.reason.is_error() => {
                self.lane_attached = true;
                Ok(())
            }
            _ => Err(self.distrust_lane()),
        }
    }

    /// The lane that the broker has offered, once.
    pub fn take_lane(&mut self) -> Option<Lane> {
        self.lane.take()
    }

    /// Notes that the lane has ended with `error`. One that never attached, as behind a firewall, is
    /// not tried again.
    pub fn lane_failed(&mut self, error: Error) -> Error {
        if self.lane_attached { error } else { self.distrust_lane() }
    }

    /// Gives up the lane for good. The error ends the connection, and the next is TLS alone.
    pub(super) fn distrust_lane(&mut self) -> Error {
        self.options.lane = false;
        Error::connection("the plain link failed or was tampered with, so all now goes over TLS")
    }

    fn begin(&mut self, now: Now) -> Result<(), Error> {
        (self.subscribed, self.greet_at) = (true, Duration::ZERO);
        self.vigil.subscribed(now.steady);
        self.repairs.subscribed(now.steady, now.wall);
        self.repairs.save()
    }
}
