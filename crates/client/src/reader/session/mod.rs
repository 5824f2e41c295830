//! A reader's protocol logic: subscribe, open in order, and acknowledge what is committed.

mod intake;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use sealmq_mqtt::{
    Ack, AckKind, Connect, Packet, Property, PropertyList, Publish, QoS, RetainHandling, SubAck,
    Subscribe, SubscribeOptions, Version,
};
use sealmq_store::Disk;
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::{Micros, Refusal, SECOND, login, topic};

use self::intake::{Arrival, Held, Way};
use super::opener::Opener;
use super::position::{Novelty, Position};
use super::{Event, Gap, Message, Notice, ReaderCounters, ReaderOptions};
use crate::clock::Now;
use crate::{Error, Identity, connection};

const LIVE_WITHIN: Micros = 5 * SECOND;
const RECEIVE_MAXIMUM: u16 = 4096;
const SESSION_SECONDS: u32 = 30 * 86_400;
/// A commit waits this long for more to join it, unless it already has [`FULL_COMMIT`].
const COMMIT_DELAY: Duration = Duration::from_millis(5);
const FULL_COMMIT: (usize, usize) = (2048, 4 << 20);
const GREET_EVERY: Duration = Duration::from_secs(300);
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// The plain connection that the broker has offered.
#[derive(Clone)]
pub struct Lane {
    /// Its port.
    pub port: u16,
    /// The CONNECT packet that attaches it.
    pub connect: Vec<u8>,
}

/// A reader without its sockets and clock.
pub struct ReaderSession {
    identity: Identity,
    filters: Vec<String>,
    options: ReaderOptions,
    client_id: String,
    opener: Opener,
    position: Position,
    subscribed: bool,
    /// When to tell the node's vault, for its record of last contact, that the reader is here.
    greet_at: Duration,
    lane: Option<Lane>,
    lane_attached: bool,
    /// Opened messages and notices, in order, each with the acknowledgement that it earns.
    ready: VecDeque<(Option<Event>, Option<Owed>)>,
    held: Held,
    owed: Vec<Owed>,
    uncommitted_bytes: usize,
    commit_at: Option<Duration>,
    /// The topics that a notice has named, and the message whose gap was last reported.
    told_of: HashSet<String>,
    gap_told: Option<sealmq_wire::envelope::Origin>,
    counters: ReaderCounters,
}

/// A PUBACK to send after the next commit. One for the lane names its envelope.
#[derive(Clone, Copy)]
struct Owed {
    id: u16,
    mark: Option<[u8; 16]>,
}

impl ReaderSession {
    /// A session whose position is on `disk`, or is not kept if there is none.
    pub fn new(
        identity: Identity,
        filters: Vec<String>,
        options: ReaderOptions,
        disk: Option<Arc<dyn Disk>>,
    ) -> Result<Self, Error> {
        identity.require(Role::Reader)?;
        if filters.is_empty() {
            return Err(Error::Topic(String::new(), topic::TopicError::Empty));
        }
        for filter in &filters {
            topic::check_filter(filter).map_err(|error| Error::Topic(filter.clone(), error))?;
        }
        let name = disk.as_ref().map_or_else(
            || format!("{:016x}", fastrand::u64(..)),
            |_| options.session_name(&filters),
        );
        let (position, opener) = (
            disk.map(Position::open).transpose()?.unwrap_or_default(),
            Opener::new(identity.credentials())
                .map_err(|_| Error::Corrupt("view", sealmq_wire::FormatError::Malformed))?,
        );
        Ok(Self {
            client_id: format!("{}/{name}", identity.name()),
            identity,
            filters,
            options,
            opener,
            position,
            subscribed: false,
            greet_at: Duration::ZERO,
            lane: None,
            lane_attached: false,
            ready: VecDeque::new(),
            held: Held::default(),
            owed: Vec::new(),
            uncommitted_bytes: 0,
            commit_at: None,
            told_of: HashSet::default(),
            gap_told: None,
            counters: ReaderCounters::default(),
        })
    }

    /// Starts a connection.
    pub fn connect(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        self.disconnected();
        let expiry = Property::SessionExpiry(if self.options.resume { SESSION_SECONDS } else { 0 });
        let lane = self.options.lane.then_some(Property::User((login::LANE, "1")));
        let properties = PropertyList::new(
            &[&[expiry, Property::ReceiveMaximum(RECEIVE_MAXIMUM)], lane.as_slice()].concat(),
        )?;
        let connect = Connect {
            clean_start: !self.options.resume,
            keep_alive: connection::KEEP_ALIVE_SECONDS,
            properties: properties.as_properties(),
            ..Connect::new(Version::V5, &self.client_id)
        };
        connect.encode(out)?;
        // Keys come at QoS 0, so that a window full of messages that need them cannot hold them up.
        let control = [subject::VIEW, subject::CARD, &format!("{}/#", subject::KEY)]
            .map(|what| self.identity.inbox(what));
        let private = |filter| self.identity.inbox(&format!("{}/+/{filter}", subject::DATA));
        let private: Vec<_> = self.filters.iter().map(private).collect();
        let qos = if self.options.best_effort { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        let data = SubscribeOptions {
            retain_handling: RetainHandling::IfNew,
            ..SubscribeOptions::new(qos)
        };
        for (id, filters, options) in [
            (1, &control[..], SubscribeOptions::default()),
            (2, &private, data),
            (3, &self.filters, data),
        ] {
            let filters = filters.iter().map(|filter| (&**filter, options)).collect();
            Subscribe { id, filters, properties: Default::default() }.encode(Version::V5, out)?;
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
        connection::check(self.identity.name(), &packet)?;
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
            Packet::SubAck(SubAck { id: 3, reasons }) => {
                match self.filters.iter().zip(reasons).find(|(_, reason)| reason.is_error()) {
                    Some((filter, sealmq_mqtt::Reason::NOT_AUTHORIZED)) => {
                        return Err(self.identity.forbidden(filter));
                    }
                    Some((_, reason)) => {
                        return Err(Error::connection(format!(
                            "the broker refused the subscription: {reason}"
                        )));
                    }
                    None => self.subscribed = true,
                }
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
    fn distrust_lane(&mut self) -> Error {
        self.options.lane = false;
        Error::connection("the plain link failed or was tampered with, so all now goes over TLS")
    }

    /// Hands over the next event. From now on its message counts as seen.
    pub fn next_event(&mut self, now: Now) -> Result<Option<Event>, Error> {
        while let Some((event, owed)) = self.ready.pop_front() {
            let event = match event {
                Some(Event::Message(message)) => self.deliver(now, message, owed)?,
                other => {
                    self.owe(now, owed, 0);
                    other
                }
            };
            if event.is_some() {
                return Ok(event);
            }
        }
        Ok(None)
    }

    /// Queues a notice behind the messages that are ready.
    pub fn notify(&mut self, notice: Notice) {
        self.ready.push_back((Some(Event::Notice(notice)), None));
    }

    /// Stores what has been handed over, then acknowledges it.
    pub fn commit(&mut self, now: Now, out: &mut Vec<u8>) -> Result<(), Error> {
        self.position.commit(now.wall)?;
        (self.commit_at, self.uncommitted_bytes) = (None, 0);
        for Owed { id, mark } in self.owed.drain(..) {
            let ack = Ack::new(AckKind::PubAck, id);
            match mark.map(hex::encode) {
                Some(mark) => ack.encode_with(
                    PropertyList::new(&[Property::User((login::MARK, &mark))])?.as_properties(),
                    out,
                )?,
                None => ack.encode(Version::V5, out),
            }
        }
        Ok(())
    }

    /// Commits if that is due, and asks again for missing keys. Call it only when the caller is done
    /// with every event so far.
    pub fn tend(&mut self, now: Now, out: &mut Vec<u8>) -> Result<(), Error> {
        if self.commit_at.is_some_and(|at| at <= now.steady) {
            self.commit(now, out)?;
        }
        if self.subscribed && self.greet_at <= now.steady {
            self.greet_at = now.steady + GREET_EVERY;
            let home = &self.identity.credentials().membership.home.name;
            Publish::new(&control::request(home, self.identity.name()), &[])
                .encode(Version::V5, out)?;
        }
        if self.subscribed && self.held.ask_at.is_some_and(|at| at <= now.steady) {
            self.ask_for_held(now, out)?;
        }
        Ok(())
    }

    /// When to call [`tend`](Self::tend) again.
    pub fn deadline(&self) -> Option<Duration> {
        let sends = self.held.ask_at.into_iter().chain([self.greet_at]).filter(|_| self.subscribed);
        sends.chain(self.commit_at).min()
    }

    /// Whether the broker has confirmed the subscription on this connection.
    pub fn is_subscribed(&self) -> bool {
        self.subscribed
    }

    /// What it has met since it was opened.
    pub fn counters(&self) -> &ReaderCounters {
        &self.counters
    }

    /// Its identity.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    fn deliver(
        &mut self,
        now: Now,
        mut message: Message,
        owed: Option<Owed>,
    ) -> Result<Option<Event>, Error> {
        let gap = match self.position.judge(message.origin, message.gateway_time) {
            Novelty::Next => None,
            Novelty::Late => {
                message.late = true;
                None
            }
            Novelty::Duplicate => {
                self.counters.duplicates += 1;
                self.owe(now, owed, message.payload.len());
                return Ok(None);
            }
            Novelty::Forgotten => {
                self.refuse(&message.topic, Refusal::Stale, owed);
                return Ok(None);
            }
            // What was dropped from the lane is still unacknowledged, and will come again over TLS.
            Novelty::After(_, false) if owed.is_some_and(|owed| owed.mark.is_some()) => {
                return Err(self.distrust_lane());
            }
            Novelty::After(missing, at_start) => Some((missing, at_start)),
        };
        if let Some((missing, at_start)) =
            gap.filter(|_| self.gap_told.replace(message.origin) != Some(message.origin))
        {
            self.counters.missing +=
                if at_start { 0 } else { u64::from(missing.end() - missing.start()) + 1 };
            let (source, topic, stream) =
                (message.source.clone(), message.topic.clone(), message.origin.stream);
            self.ready.push_front((Some(Event::Message(message)), owed));
            return Ok(Some(Event::Notice(Notice::Gap(Gap {
                source,
                topic,
                stream,
                missing,
                at_start,
            }))));
        }
        self.position.record(message.origin, message.gateway_time);
        self.owe(now, owed, message.payload.len());
        if message.attested && !self.options.attested {
            self.counters.attested_skipped += 1;
            let notice = self
                .first_telling(&message.topic)
                .then(|| Notice::AttestedSkipped(message.topic.to_string()));
            return Ok(notice.map(Event::Notice));
        }
        self.counters.delivered += 1;
        message.live =
            message.trusted_time && now.wall.abs_diff(message.device_time) <= LIVE_WITHIN;
        Ok(Some(Event::Message(message)))
    }

    fn owe(&mut self, now: Now, owed: Option<Owed>, bytes: usize) {
        self.owed.extend(owed);
        self.uncommitted_bytes += owed.map_or(0, |_| bytes);
        let delay = match owed {
            // Nobody waits for the commit of a QoS 0 message.
            None => ASK_AGAIN,
            Some(_)
                if self.owed.len() >= FULL_COMMIT.0 || self.uncommitted_bytes >= FULL_COMMIT.1 =>
            {
                Duration::ZERO
            }
            Some(_) => COMMIT_DELAY,
        };
        self.commit_at = Some(self.commit_at.unwrap_or(Duration::MAX).min(now.steady + delay));
    }

    fn refuse(&mut self, topic: &str, refusal: Refusal, owed: Option<Owed>) {
        *self.counters.refused.entry(refusal).or_default() += 1;
        self.notify(Notice::Refused {
            topic: topic.chars().take(topic::MAX_LEN).collect(),
            refusal,
        });
        self.ready.extend(owed.map(|owed| (None, Some(owed))));
    }

    fn first_telling(&mut self, topic: &str) -> bool {
        self.told_of.len() < 64 && self.told_of.insert(topic.into())
    }
}
