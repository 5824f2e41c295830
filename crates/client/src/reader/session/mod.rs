//! A reader's protocol logic: open in order, and acknowledge what is committed.

mod intake;
mod link;
mod upkeep;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use sealmq_mqtt::{Ack, AckKind, Property, PropertyList};
use sealmq_store::{Disk, Folder};
use sealmq_wire::access::Role;
use sealmq_wire::envelope::Origin;
use sealmq_wire::{LIVE_WITHIN, MemberId, Refusal, bulletin, login, topic};

use self::intake::Held;
pub use self::link::Lane;
use super::opener::Opener;
use super::position::{Novelty, Position};
use super::repair::{Arrived, Clue, Evidence, Repairs};
use super::vigil::Vigil;
use super::{Event, Gateway, Message, Notice, ReaderCounters, ReaderOptions};
use crate::claim::Claim;
use crate::clock::Now;
use crate::route::Via;
use crate::{Error, Identity};

const RECEIVE_MAXIMUM: u16 = 4096;
/// A stock broker may send as few as this before it waits.
const STOCK_WINDOW: u16 = 10;
/// A commit waits this long for more to join it, unless it already has [`FULL_COMMIT`].
const COMMIT_DELAY: Duration = Duration::from_millis(5);
const FULL_COMMIT: (usize, usize) = (2048, 4 << 20);
const GREET_EVERY: Duration = Duration::from_secs(300);
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// A reader without its sockets and clock.
pub struct ReaderSession {
    identity: Identity,
    filters: Vec<String>,
    /// The filters that name gateways' bulletins, which then come as messages too.
    bulletins: Vec<String>,
    options: ReaderOptions,
    /// What tells this session from the identity's others.
    name: String,
    via: Via,
    repairs: Repairs,
    vigil: Vigil,
    /// When it began to wait, unless something new and authentic has come since.
    idle_since: Option<Duration>,
    opener: Opener,
    position: Position,
    subscribed: bool,
    /// When to tell the node's vault, for its record of last contact, that the reader is here.
    greet_at: Duration,
    lane: Option<Lane>,
    lane_attached: bool,
    /// Opened messages and notices, in order, each with the acknowledgement that it earns.
    ready: VecDeque<(Item, Option<Owed>)>,
    held: Held,
    owed: Vec<Owed>,
    uncommitted_bytes: usize,
    commit_at: Option<Duration>,
    /// The topics that a notice has named, and the message whose gap was last reported.
    told_of: HashSet<String>,
    gap_told: Option<Origin>,
    counters: ReaderCounters,
    _claim: Option<Claim>,
}

enum Item {
    Nothing,
    Event(Event),
    /// It has yet to be judged against the position.
    Opened(Opened),
}

struct Opened {
    message: Message,
    gateway: MemberId,
    heartbeat: bool,
    /// Whether it answers a request.
    resent: bool,
}

impl From<Notice> for Item {
    fn from(notice: Notice) -> Self {
        Self::Event(Event::Notice(notice))
    }
}

/// A PUBACK to send after the next commit. One for the lane names its envelope.
#[derive(Clone, Copy)]
struct Owed {
    id: u16,
    mark: Option<[u8; 16]>,
}

impl ReaderSession {
    /// Opens an identity folder, enrolling it on first use, and claims its position on `filters`.
    pub fn open(
        folder: &Path,
        filters: Vec<String>,
        options: ReaderOptions,
    ) -> Result<Self, Error> {
        let ReaderOptions { address, patience, lock, .. } = &options;
        let identity = Identity::open_locked(folder, address, *patience, lock.clone())?;
        identity.require(Role::Reader)?;
        if !options.resume {
            return Self::new(identity, filters, options, None);
        }
        let disk = Folder::open(folder.join("position").join(options.session_name(&filters)))?;
        let claim = Claim::try_take(disk.path())?.ok_or(Error::Busy)?;
        let session = Self::new(identity, filters, options, Some(Arc::new(disk)))?;
        Ok(Self { _claim: Some(claim), ..session })
    }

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
        if let Some((share, shares)) = options.share.filter(|(k, n)| !(1..=*n).contains(k)) {
            return Err(Error::Share(share, shares));
        }
        let name = disk.as_ref().map_or_else(
            || format!("{:016x}", fastrand::u64(..)),
            |_| options.session_name(&filters),
        );
        let names_bulletins = |filter: &String| {
            matches!(
                filter.split('/').collect::<Vec<_>>()[..],
                ["hospital", _, "broker", bulletin::STATUS | bulletin::SECURITY | "+" | "#"]
            )
        };
        let (bulletins, filters) = filters.into_iter().partition(names_bulletins);
        let repairs = Repairs::open(disk.clone())?;
        let (position, opener) = (
            disk.map(Position::open).transpose()?.unwrap_or_default(),
            Opener::new(identity.credentials())
                .map_err(|_| Error::Corrupt("view", sealmq_wire::FormatError::Malformed))?,
        );
        Ok(Self {
            name,
            via: Via::default(),
            repairs,
            vigil: Vigil::default(),
            idle_since: None,
            bulletins,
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
            _claim: None,
        })
    }

    /// Hands over the next event. From now on its message counts as seen.
    pub fn next_event(&mut self, now: Now) -> Result<Option<Event>, Error> {
        while let Some((item, owed)) = self.ready.pop_front() {
            let event = match item {
                Item::Opened(opened) if !opened.heartbeat => self.deliver(now, opened, owed)?,
                Item::Opened(Opened { message, gateway, .. }) => {
                    self.owe(now, owed, 0);
                    self.repairs.reached(gateway, message.gateway_time);
                    self.take_heartbeat(now, &message, gateway);
                    None
                }
                Item::Event(event) => {
                    self.owe(now, owed, 0);
                    Some(event)
                }
                Item::Nothing => {
                    self.owe(now, owed, 0);
                    None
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
        self.ready.push_back((notice.into(), None));
    }

    /// Stores what has been handed over, then acknowledges it.
    pub fn commit(&mut self, now: Now, out: &mut Vec<u8>) -> Result<(), Error> {
        self.repairs.save()?;
        self.position.commit(now.wall)?;
        (self.commit_at, self.uncommitted_bytes) = (None, 0);
        for Owed { id, mark } in self.owed.drain(..) {
            let ack = Ack::new(AckKind::PubAck, id);
            match mark.map(hex::encode) {
                Some(mark) => ack.encode_with(
                    PropertyList::new(&[Property::User((login::MARK, &mark))])?.as_properties(),
                    out,
                )?,
                None => ack.encode(self.via.version(), out),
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
            let lacks_view = self.via.stock.is_some() && self.opener.view_version == 0;
            self.greet_at = now.steady + if lacks_view { ASK_AGAIN } else { GREET_EVERY };
            self.request(self.via.node(&self.identity), &[], out)?;
            self.ask_for_view(out)?;
        }
        if self.subscribed && self.ready.is_empty() {
            self.account(now, out)?;
        }
        if self.subscribed && self.held.ask_at.is_some_and(|at| at <= now.steady) {
            self.ask_for_held(now, out)?;
        }
        Ok(())
    }

    /// When to call [`tend`](Self::tend) again.
    pub fn deadline(&self) -> Option<Duration> {
        let sends = self.held.ask_at.into_iter().chain([self.greet_at, self.vigil.deadline()]);
        let repairs = self.repairs_gaps().then(|| self.repairs.deadline());
        let sends = sends.chain(repairs).filter(|_| self.subscribed);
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

    /// The gateways whose status has come.
    pub fn gateways(&self) -> Vec<Gateway> {
        self.vigil.gateways().cloned().collect()
    }

    /// Whether [`next_event`](Self::next_event) has anything to look at.
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether it has `count` things to look at, or all that may come before the next commit.
    pub fn has_batch(&self, count: usize) -> bool {
        let window = if self.via.stock.is_some() { STOCK_WINDOW } else { RECEIVE_MAXIMUM };
        self.ready.len() >= count.min(window.into())
    }

    /// Its identity.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    fn deliver(
        &mut self,
        now: Now,
        mut opened: Opened,
        owed: Option<Owed>,
    ) -> Result<Option<Event>, Error> {
        let Opened { message, gateway, resent, .. } = &mut opened;
        let (Origin { device, stream, sequence }, gateway, resent) =
            (message.origin, *gateway, *resent);
        let repairs = self.repairs_gaps() && !message.best_effort;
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
            Novelty::After(_, false)
                if owed.is_some_and(|owed| owed.mark.is_some()) && !message.urgent =>
            {
                return Err(self.distrust_lane());
            }
            Novelty::After(missing, at_start) => Some((missing, at_start)),
        };
        let clue = |count| Clue { key: (device, stream), topic: &message.topic, gateway, count };
        let untold = gap.filter(|_| self.gap_told.replace(message.origin) != Some(message.origin));
        let untold = untold.and_then(|(missing, at_start)| match repairs {
            true => Some((
                self.repairs.suspect(now.steady, clue(sequence), &self.position, Evidence::Gap)?,
                at_start,
            )),
            false => Some((missing, at_start)),
        });
        if let Some((missing, at_start)) = untold {
            let gap = self.gap(message, stream, missing, at_start);
            self.ready.push_front((Item::Opened(opened), owed));
            return Ok(Some(Event::Notice(gap)));
        }
        if self.position.record(message.origin, message.gateway_time, !repairs) {
            self.repairs.despair((device, stream));
        }
        let way = Arrived { time: message.gateway_time, late: message.late, resent };
        if repairs
            && self.repairs.arrived(
                now.steady,
                clue(sequence.saturating_add(1)),
                &self.position,
                way,
            )
        {
            let (source, topic) = (message.source.clone(), message.topic.clone());
            self.ready.push_front((Notice::Repaired { source, topic, stream }.into(), None));
        }
        if !resent {
            self.idle_since = None;
            self.repairs.reached(gateway, message.gateway_time);
            if let Some(notice) = self.vigil.heard(now, message, None) {
                self.ready.push_front((notice.into(), None));
            }
        }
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
        Ok(Some(Event::Message(opened.message)))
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
            // Its window may be full already.
            Some(_) if self.via.stock.is_some() => Duration::ZERO,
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
        self.ready.extend(owed.map(|owed| (Item::Nothing, Some(owed))));
    }

    fn first_telling(&mut self, topic: &str) -> bool {
        self.told_of.len() < 64 && self.told_of.insert(topic.into())
    }
}
