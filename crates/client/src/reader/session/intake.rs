//! What arrives: keys and views are taken in, and envelopes are opened, refused or held.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use foldhash::HashSet;
use sealmq_mqtt::{Publish, Subscribe, SubscribeOptions};
use sealmq_seal::channel;
use sealmq_wire::control::subject;
use sealmq_wire::envelope::{ChannelEnvelope, DeviceHeader, Flags};
use sealmq_wire::message::Ask;
use sealmq_wire::{MemberId, Refusal, bulletin, topic, versioned};

use super::{ASK_AGAIN, COMMIT_DELAY, Item, Opened, Owed, ReaderSession};
use crate::clock::Now;
use crate::reader::opener::Closed;
use crate::{Credentials, Error, Notice};

/// How long a message from an unknown gateway or device waits for a newer view.
const STRANGER_WAIT: Duration = Duration::from_secs(10);
/// The most bytes that are held. An honest broker's window is smaller.
const MAX_HELD: usize = 64 << 20;
const MAX_BULLETINS: usize = 1024;

/// An envelope as it came.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    pub topic: &'a str,
    pub envelope: &'a [u8],
    /// Its packet id, or 0 at QoS 0.
    pub id: u16,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Tls,
    Lane,
    /// On this reader's own topic, where this gateway may put private copies.
    Inbox(MemberId),
}

/// The envelopes that cannot be opened yet.
#[derive(Default)]
pub(super) struct Held {
    /// When to ask for what they lack.
    pub ask_at: Option<Duration>,
    queue: VecDeque<Waiting>,
    /// The latest bulletins of gateways that are not in the view.
    bulletins: VecDeque<(String, Vec<u8>)>,
    /// Nothing overtakes them from the same gateway on the same topic. Other gateways are not held up.
    lines: HashSet<(MemberId, String)>,
    bytes: usize,
    /// When the view was last asked for, and the last such time that the broker has answered.
    view_asked: Duration,
    view_current: Duration,
}

struct Waiting {
    line: (MemberId, String),
    envelope: Vec<u8>,
    id: u16,
    way: Way,
    since: Duration,
    /// What it lacks, unless it only waits its turn.
    lacks: Option<Closed>,
}

impl Held {
    /// The broker sends the others again.
    pub fn keep_best_effort(&mut self) {
        self.take()
            .into_iter()
            .filter(|waiting| waiting.id == 0)
            .for_each(|waiting| self.push(waiting));
    }

    pub fn holds(&self, topic: &str) -> bool {
        self.lines.iter().any(|(_, held)| held == topic)
    }

    fn push(&mut self, waiting: Waiting) {
        // A key that was pushed is usually a moment behind, so the first request waits a little.
        self.ask_at.get_or_insert(waiting.since + COMMIT_DELAY);
        self.bytes += size_of::<Waiting>() + waiting.line.1.len() + waiting.envelope.len();
        self.lines.insert(waiting.line.clone());
        self.queue.push_back(waiting);
    }

    fn take(&mut self) -> VecDeque<Waiting> {
        self.lines.clear();
        self.bytes = 0;
        mem::take(&mut self.queue)
    }
}

impl ReaderSession {
    pub(super) fn take(&mut self, now: Now, publish: Publish<'_>) -> Result<(), Error> {
        let Publish { topic, payload, id, retain, .. } = publish;
        let arrival = Arrival { topic, envelope: payload, id, way: Way::Tls };
        if bulletin::split(topic).is_some() {
            self.offer_bulletin(now, topic, payload);
            self.pass_over(id);
            return Ok(());
        }
        if !topic::is_control(topic) {
            return self.offer(now, arrival);
        }
        // On a stock broker, `#` matches everyone's control topics.
        let Some(what) = topic.strip_prefix(&self.identity.inbox("")) else {
            self.pass_over(id);
            return Ok(());
        };
        let outcome = match what.split_once('/').unwrap_or((what, "")) {
            _ if payload.is_empty() => Ok(()),
            (subject::DATA, path) => match path
                .split_once('/')
                .and_then(|(from, topic)| Some((from.parse().ok()?, topic)))
            {
                Some((from, topic)) => {
                    return self.offer(now, Arrival { topic, way: Way::Inbox(from), ..arrival });
                }
                None => Err(Refusal::Malformed),
            },
            (subject::KEY, path) => self.opener.take_wrap(path, payload, !retain, now.wall),
            (subject::RESENT, from) => {
                if let Some((from, answer)) = from.parse().ok().zip(versioned::decode(payload).ok())
                {
                    self.repairs.take_answer(from, answer);
                }
                Ok(())
            }
            (subject::ROSTER, _) => self.identity.take_roster(payload)?,
            (subject::CARD, _) => self.identity.take_card(payload)?,
            (subject::VIEW, _) => self.take_view(payload)?.inspect(|()| {
                for (topic, payload) in mem::take(&mut self.held.bulletins) {
                    self.offer_bulletin(now, &topic, &payload);
                }
            }),
            _ => Ok(()),
        };
        self.pass_over(id);
        for refusal in outcome.err().into_iter().chain(mem::take(&mut self.opener.bad_wraps)) {
            self.refuse(topic, refusal, None);
        }
        self.retry_held(now)
    }

    pub(super) fn offer(&mut self, now: Now, arrival: Arrival<'_>) -> Result<(), Error> {
        let Arrival { topic, id, way, .. } = arrival;
        // An empty message is how a retained value is cleared. If one was put in an envelope's place
        // on the lane, the broker misses that envelope's mark.
        // On a stock broker, a device's own envelope comes too, before the gateway has resealed it.
        let unsealed =
            self.via.stock.is_some() && arrival.envelope.first() == Some(&DeviceHeader::FORMAT);
        if arrival.envelope.is_empty() || unsealed {
            self.pass_over(id);
            return Ok(());
        }
        let Ok(envelope) = ChannelEnvelope::parse(arrival.envelope) else {
            return self.reject(arrival, Refusal::Malformed);
        };
        let line = || (envelope.header.gateway, topic.to_owned());
        let lacks = match !self.held.queue.is_empty() && self.held.lines.contains(&line()) {
            true => None,
            false => match self.attempt(now, arrival, envelope)? {
                None => return Ok(()),
                lacks => lacks,
            },
        };
        match self.held.bytes > MAX_HELD {
            true if id == 0 || way == Way::Lane => {
                return self.reject(arrival, Refusal::UnknownKey);
            }
            true => return Err(Error::connection("the broker sends more than it may")),
            false => self.held.push(Waiting {
                line: line(),
                envelope: arrival.envelope.into(),
                id,
                way,
                since: now.steady,
                lacks,
            }),
        }
        Ok(())
    }

    /// Asks gateways for missing keys, and the broker for the newest view.
    pub(super) fn ask_for_held(&mut self, now: Now, out: &mut Vec<u8>) -> Result<(), Error> {
        self.held.ask_at = (!self.held.queue.is_empty()).then_some(now.steady + ASK_AGAIN);
        let (mut asked, mut overdue, mut strangers) = (HashSet::default(), Vec::new(), false);
        for Waiting { line: (gateway, topic), since, lacks, .. } in &self.held.queue {
            let waited = now.steady.saturating_sub(*since);
            // A stock broker may have dropped the view, and may retain none.
            let wait = if self.via.stock.is_some() { Duration::ZERO } else { STRANGER_WAIT };
            strangers |= matches!(lacks, Some(Closed::Stranger)) && waited >= wait;
            let Some(Closed::NoKey(name, epoch)) = lacks else { continue };
            // One key usually opens every topic that waits, so ask for each scope once.
            let filter = self
                .identity
                .credentials()
                .card
                .topics
                .iter()
                .find(|filter| topic::covers(filter, topic));
            if asked.insert((
                *gateway,
                *epoch,
                channel::scope(filter.map_or("", |filter| filter), topic),
            )) {
                let request = self.identity.ask(&Ask::Keys {
                    gateway: *gateway,
                    epoch: *epoch,
                    topic: topic.clone(),
                });
                self.request(name, &request, out)?;
                overdue.extend((waited >= 2 * ASK_AGAIN).then(|| topic.clone()));
            }
        }
        if strangers {
            self.held.view_asked = now.steady;
            let view = self.identity.inbox(subject::VIEW);
            Subscribe {
                id: 4,
                filters: vec![(&view, SubscribeOptions::default())],
                properties: Default::default(),
            }
            .encode(self.via.version(), out)?;
            self.ask_for_view(out)?;
        }
        for topic in overdue {
            if self.first_telling(&topic) {
                self.notify(Notice::WaitingForKey(topic));
            }
        }
        Ok(())
    }

    pub(super) fn ask_for_view(&self, out: &mut Vec<u8>) -> Result<(), Error> {
        match self.via.stock {
            Some(_) => {
                self.request(self.via.node(&self.identity), &self.identity.ask(&Ask::View), out)
            }
            None => Ok(()),
        }
    }

    /// Acknowledges, in its turn, a packet that the caller is not given.
    fn pass_over(&mut self, id: u16) {
        self.ready.extend((id != 0).then_some((Item::Nothing, Some(Owed { id, mark: None }))));
    }

    /// A retained status may come before the view that names its gateway, and be that gateway's last.
    fn offer_bulletin(&mut self, now: Now, topic: &str, payload: &[u8]) {
        if payload.is_empty() {
            return;
        }
        let known = bulletin::split(topic).is_some_and(|(node, _)| self.opener.knows(node));
        if !known && payload.len() <= bulletin::MAX_LEN {
            let held = &mut self.held.bulletins;
            held.drain(..(held.len() + 1).saturating_sub(MAX_BULLETINS));
            held.push_back((topic.into(), payload.into()));
        } else if let Err(refusal) = self.take_bulletin(now, topic, payload) {
            self.refuse(topic, refusal, None);
        }
    }

    fn take_view(&mut self, bytes: &[u8]) -> Result<Result<(), Refusal>, Error> {
        let decoded = versioned::decode(bytes).map_err(Refusal::from);
        let view = match decoded.and_then(|view| self.opener.take_view(&view).map(|()| view)) {
            Ok(view) => view,
            // There, the retained view is older than one that was asked for.
            Err(Refusal::Stale) if self.via.stock.is_some() => return Ok(Ok(())),
            Err(refusal) => return Ok(Err(refusal)),
        };
        let version = self.opener.view_version;
        let is_newer = |it: &Credentials| it.view.as_ref().is_none_or(|(held, _)| *held < version);
        if is_newer(self.identity.credentials()) {
            self.identity.update(|it| {
                if is_newer(it) {
                    it.view = Some((version, view))
                }
            })?;
        }
        self.held.view_current = self.held.view_asked;
        Ok(Ok(()))
    }

    fn retry_held(&mut self, now: Now) -> Result<(), Error> {
        for mut waiting in self.held.take() {
            let arrival = Arrival {
                topic: &waiting.line.1,
                envelope: &waiting.envelope,
                id: waiting.id,
                way: waiting.way,
            };
            let in_turn = !self.held.lines.contains(&waiting.line);
            if let (true, Ok(envelope)) = (in_turn, ChannelEnvelope::parse(arrival.envelope)) {
                match self.attempt(now, arrival, envelope)? {
                    None => continue,
                    // Only a view that was fetched well after it came shows that it is no one's.
                    Some(Closed::Stranger)
                        if self.held.view_current >= waiting.since + STRANGER_WAIT =>
                    {
                        self.reject(arrival, Refusal::UnknownKey)?;
                        continue;
                    }
                    lacks => waiting.lacks = lacks,
                }
            }
            self.held.push(waiting);
        }
        Ok(())
    }

    /// Opens or refuses an envelope, or says what it lacks.
    fn attempt(
        &mut self,
        now: Now,
        arrival: Arrival<'_>,
        envelope: ChannelEnvelope<'_>,
    ) -> Result<Option<Closed>, Error> {
        let (Arrival { topic, id, way, .. }, header) = (arrival, envelope.header);
        let misplaced = matches!(way, Way::Inbox(from) if from != header.gateway);
        // On the topic itself, a private envelope is the gateway's own record of the copies.
        let is_record = header.flags.has(Flags::PRIVATE) && !matches!(way, Way::Inbox(_));
        let opened = if misplaced || !topic::any_covers(&self.filters, topic) {
            Err(Refusal::Forbidden.into())
        } else if is_record || !self.options.takes(header.origin.device) {
            self.opener.verify(topic, envelope).map(|_| None)
        } else {
            self.opener.open(topic, envelope, now.wall).map(Some)
        };
        for refusal in mem::take(&mut self.opener.bad_wraps) {
            self.refuse(&self.identity.inbox(subject::KEY), refusal, None);
        }
        match opened {
            Ok(message) => {
                let owed =
                    (id != 0).then(|| Owed { id, mark: (way == Way::Lane).then(|| header.mark()) });
                let (gateway, resent) = (header.gateway, id == 0 && matches!(way, Way::Inbox(_)));
                let heartbeat = header.flags.has(Flags::HEARTBEAT);
                let opened = |message| Item::Opened(Opened { message, gateway, heartbeat, resent });
                self.ready.push_back((message.map_or(Item::Nothing, opened), owed));
                Ok(None)
            }
            Err(Closed::Refused(refusal)) => self.reject(arrival, refusal).map(|()| None),
            Err(lacks) => Ok(Some(lacks)),
        }
    }

    /// What fails on the lane is not acknowledged, since the broker may have sent it intact.
    fn reject(
        &mut self,
        Arrival { topic, id, way, .. }: Arrival<'_>,
        refusal: Refusal,
    ) -> Result<(), Error> {
        self.refuse(
            topic,
            refusal,
            (id != 0 && way != Way::Lane).then_some(Owed { id, mark: None }),
        );
        if way == Way::Lane { Err(self.distrust_lane()) } else { Ok(()) }
    }
}
