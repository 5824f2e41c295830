//! A reader's protocol logic: subscribe, open in order, and acknowledge what is committed.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use sealmq_mqtt::{
    Ack, AckKind, Connect, Packet, Property, PropertyList, Publish, QoS, RetainHandling, SubAck,
    Subscribe, SubscribeOptions, Version,
};
use sealmq_seal::sign;
use sealmq_store::Disk;
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::envelope::{ChannelEnvelope, Flags};
use sealmq_wire::message::Ask;
use sealmq_wire::{Micros, Refusal, SECOND, login, topic, versioned};

use super::opener::{Closed, Opener};
use super::position::{Novelty, Position};
use super::{Event, Gap, Message, Notice, ReaderCounters};
use crate::clock::Now;
use crate::{Address, Error, Identity, connection};

const LIVE_WITHIN: Micros = 5 * SECOND;
const RECEIVE_MAXIMUM: u16 = 4096;
const SESSION_SECONDS: u32 = 30 * 86_400;
/// A commit waits this long for more to join it, unless it already has [`FULL_COMMIT`].
const COMMIT_DELAY: Duration = Duration::from_millis(5);
const FULL_COMMIT: (usize, usize) = (1024, 1 << 20);
const GREET_EVERY: Duration = Duration::from_secs(300);
const ASK_AGAIN: Duration = Duration::from_secs(1);
/// How long a message from an unknown gateway or device waits for a newer view.
const STRANGER_WAIT: Duration = Duration::from_secs(10);
/// The most bytes of QoS 0 messages that wait for a key. The broker's window bounds the others.
const MAX_HELD: usize = 64 << 20;

/// How a [`Reader`](crate::Reader) is opened.
#[derive(Debug, Clone)]
pub struct ReaderOptions {
    /// Where to connect.
    pub address: Address,
    /// How long opening keeps trying to reach the node. The default is 10 s.
    pub patience: Duration,
    /// Whether to go on from where this identity last stopped on these filters. It is the default.
    /// Without it, the reader starts from the retained values and keeps nothing.
    pub resume: bool,
    /// Whether to take messages from unmodified clients, for which only the broker vouches.
    pub attested: bool,
    /// Whether to subscribe at QoS 0, so that a slow reader skips messages and stays current.
    pub best_effort: bool,
    /// Whether to take envelopes over the node's plain listener if it has one. It is the default.
    pub lane: bool,
}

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
    /// Envelopes that cannot be opened yet, and their topics, on which nothing may overtake them.
    held: VecDeque<Held>,
    held_topics: HashSet<String>,
    held_bytes: usize,
    retry_at: Option<Duration>,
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

struct Held {
    topic: String,
    envelope: Vec<u8>,
    id: u16,
    on_lane: bool,
    since: Duration,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        let patience = Duration::from_secs(10);
        Self {
            address: Address::default(),
            patience,
            resume: true,
            attested: false,
            best_effort: false,
            lane: true,
        }
    }
}

impl ReaderOptions {
    /// What tells one of an identity's read positions from another.
    pub(crate) fn session_name(&self, filters: &[String]) -> String {
        let filters: std::collections::BTreeSet<_> = filters.iter().collect();
        hex::encode(
            &sign::digest(&versioned::encode(&(filters, self.attested, self.best_effort)))[..8],
        )
    }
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
        let (position, mut opener) = (
            disk.map(Position::open).transpose()?.unwrap_or_default(),
            Opener::new(identity.credentials()),
        );
        if let Some(view) = &position.view {
            opener.take_view(view).map_err(|_| {
                Error::Corrupt("read position", sealmq_wire::FormatError::Malformed)
            })?;
        }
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
            held: VecDeque::new(),
            held_topics: HashSet::default(),
            held_bytes: 0,
            retry_at: None,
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
        self.held.retain(|held| held.id == 0);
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
            Packet::Publish(publish) => {
                self.offer(now, publish.topic, publish.payload, publish.id, true)
            }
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
        if self.subscribed && self.retry_at.is_some_and(|at| at <= now.steady) {
            self.retry_at = None;
            self.retry_held(now, Some(out))?;
        }
        Ok(())
    }

    /// When to call [`tend`](Self::tend) again.
    pub fn deadline(&self) -> Option<Duration> {
        let sends = self.retry_at.into_iter().chain([self.greet_at]).filter(|_| self.subscribed);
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

    fn take(&mut self, now: Now, publish: Publish<'_>) -> Result<(), Error> {
        let Publish { topic, payload, id, retain, .. } = publish;
        let Some(what) = control::inbox_subject(topic) else {
            return self.offer(now, topic, payload, id, false);
        };
        let outcome = match what.split_once('/').unwrap_or((what, "")) {
            (subject::DATA, path) => {
                return self.offer(
                    now,
                    path.split_once('/').unwrap_or_default().1,
                    payload,
                    id,
                    false,
                );
            }
            _ if payload.is_empty() => Ok(()),
            (subject::KEY, path) => self.opener.take_wrap(path, payload, !retain, now.wall),
            (subject::CARD, _) => self.identity.take_card(payload)?,
            (subject::VIEW, _) => {
                versioned::decode(payload).map_err(Refusal::from).and_then(|view| {
                    if self.opener.take_view(&view)? {
                        self.position.set_view(view);
                        self.commit_at.get_or_insert(now.steady + COMMIT_DELAY);
                    }
                    Ok(())
                })
            }
            _ => Ok(()),
        };
        self.ready.extend((id != 0).then_some((None, Some(Owed { id, mark: None }))));
        for refusal in outcome.err().into_iter().chain(mem::take(&mut self.opener.bad_wraps)) {
            self.refuse(topic, refusal, None);
        }
        self.retry_held(now, None)
    }

    fn offer(
        &mut self,
        now: Now,
        topic: &str,
        envelope: &[u8],
        id: u16,
        on_lane: bool,
    ) -> Result<(), Error> {
        let behind = !self.held.is_empty() && self.held_topics.contains(topic);
        if behind || self.attempt(now, topic, envelope, id, on_lane, false)?.is_some() {
            self.hold(
                now,
                Held {
                    topic: topic.into(),
                    envelope: envelope.into(),
                    id,
                    on_lane,
                    since: now.steady,
                },
            );
        }
        Ok(())
    }

    /// Opens or refuses an envelope, or says why it must wait.
    fn attempt(
        &mut self,
        now: Now,
        topic: &str,
        bytes: &[u8],
        id: u16,
        on_lane: bool,
        overdue: bool,
    ) -> Result<Option<Closed>, Error> {
        let opened = ChannelEnvelope::parse(bytes)
            .map_err(|error| Closed::Refused(error.into()))
            .and_then(|envelope| {
                if !topic::any_covers(&self.filters, topic) {
                    return Err(Refusal::Forbidden.into());
                }
                Ok((envelope.header, self.opener.open(topic, envelope, now.wall)?))
            });
        for refusal in mem::take(&mut self.opener.bad_wraps) {
            self.refuse(&self.identity.inbox(subject::KEY), refusal, None);
        }
        let refusal = match opened {
            Ok((header, message)) => {
                let event =
                    (!header.flags.has(Flags::HEARTBEAT)).then_some(Event::Message(message));
                self.ready.push_back((
                    event,
                    (id != 0).then(|| Owed { id, mark: on_lane.then(|| header.mark()) }),
                ));
                return Ok(None);
            }
            Err(Closed::Refused(refusal)) => refusal,
            Err(Closed::Stranger) if overdue => Refusal::UnknownKey,
            Err(waiting) => return Ok(Some(waiting)),
        };
        self.refuse(topic, refusal, (id != 0 && !on_lane).then_some(Owed { id, mark: None }));
        if on_lane { Err(self.distrust_lane()) } else { Ok(None) }
    }

    fn hold(&mut self, now: Now, held: Held) {
        if held.id == 0 && self.held_bytes > MAX_HELD {
            return self.refuse(&held.topic, Refusal::UnknownKey, None);
        }
        // A key that was pushed is usually a moment behind, so the first request waits a little.
        self.retry_at.get_or_insert(now.steady + COMMIT_DELAY);
        self.held_bytes += size_of::<Held>() + held.topic.len() + held.envelope.len();
        self.held_topics.insert(held.topic.clone());
        self.held.push_back(held);
    }

    /// Tries the held envelopes again. With `out`, it also asks for the keys that they lack.
    fn retry_held(&mut self, now: Now, mut out: Option<&mut Vec<u8>>) -> Result<(), Error> {
        if out.is_some() && !self.held.is_empty() {
            self.retry_at = Some(now.steady + ASK_AGAIN);
        }
        self.held_topics.clear();
        self.held_bytes = 0;
        let mut asked = HashSet::default();
        for held in mem::take(&mut self.held) {
            let waited = now.steady.saturating_sub(held.since);
            if !self.held_topics.contains(&held.topic) {
                let overdue = out.is_some() && waited >= STRANGER_WAIT;
                match self.attempt(
                    now,
                    &held.topic,
                    &held.envelope,
                    held.id,
                    held.on_lane,
                    overdue,
                )? {
                    None => continue,
                    Some(Closed::NoKey(name, gateway, epoch)) => {
                        // One key usually opens every topic that waits, so ask for each scope once.
                        let rights = &self.identity.credentials().card.topics;
                        let filter =
                            rights.iter().find(|filter| topic::covers(filter, &held.topic));
                        let scope = sealmq_seal::channel::scope(
                            filter.map_or("", |filter| filter),
                            &held.topic,
                        );
                        if let Some(out) =
                            out.as_deref_mut().filter(|_| asked.insert((gateway, epoch, scope)))
                        {
                            let request = self.identity.ask(&Ask::Keys {
                                gateway,
                                epoch,
                                topic: held.topic.clone(),
                            });
                            Publish::new(&control::request(&name, self.identity.name()), &request)
                                .encode(Version::V5, out)?;
                        }
                        if waited >= 2 * ASK_AGAIN && self.first_telling(&held.topic) {
                            self.notify(Notice::WaitingForKey(held.topic.clone()));
                        }
                    }
                    Some(_) => {}
                }
            }
            self.hold(now, held);
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        now: Now,
        mut message: Message,
        owed: Option<Owed>,
    ) -> Result<Option<Event>, Error> {
        let gap = match self.position.judge(message.origin, message.gateway_time) {
            Novelty::Next => None,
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
