//! Sessions: what the broker remembers about a client between packets and between connections.

use std::collections::BTreeMap;
use std::ops::{Bound, Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;
use sealmq_mqtt::SubscribeOptions;
use sealmq_store::Position;
use sealmq_wire::MemberId;
use sealmq_wire::envelope::StreamId;
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::ahead::Ahead;
use super::record::Message;
use super::router::Target;
use super::window::{Stage, Window};
use super::{Millis, SessionKey, Slot, seconds};
use crate::{ConnId, Side};

/// The bridge is a session too, owed every message that goes up.
pub(crate) const BRIDGE: Slot = 0;
pub(crate) const BRIDGE_KEY: SessionKey = 1;
/// So is the link to a stock ward broker. It has the one key that no client ever had.
pub(crate) const WARD: Slot = 1;
pub(crate) const WARD_KEY: SessionKey = 0;

#[derive(Default)]
pub(crate) struct Session {
    pub key: SessionKey,
    pub header: Header,
    pub conn: Option<ConnId>,
    pub subscriptions: BTreeMap<Box<str>, Subscription>,
    pub window: Window,
    /// Where in the log its backlog starts. With none, it is given messages as they are published.
    pub backlog: Option<Position>,
    /// What goes before the rest of that backlog.
    pub ahead: Ahead,
    /// How many messages in the backlog are its turn in a shared subscription.
    pub shared_backlog: u64,
    /// No message at or after this is owed to it, so catching up can stop here.
    pub matched_until: Position,
    /// Every QoS 2 message before this has been given a packet id, and must not get another.
    pub exact_from: Position,
    /// The subscriptions that are still being sent retained values.
    pub walks: Vec<Walk>,
    /// The QoS 2 packet ids that it has published and not released, and whether each is stored.
    pub incoming: BTreeMap<u16, bool>,
    /// Whether the log has its header.
    pub logged: bool,
    /// Whether that header has a will.
    pub logged_will: bool,
    /// Whether its header waits for room in the log.
    pub header_due: bool,
    /// The end of the log after the last change to its subscriptions.
    pub subscribed_until: Position,
    /// Whether it has moved on since its progress was last logged.
    pub moved: bool,
    /// Whether it is in the queue of sessions to send more to.
    pub queued: bool,
    /// When it last acknowledged a message.
    pub acked: Millis,
    /// When its timer is set for.
    pub timer: Option<Millis>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub client_id: Arc<str>,
    /// The principal that it belongs to, in sealed mode.
    pub owner: Option<(Box<str>, MemberId)>,
    /// How many seconds it outlives its connection; `u32::MAX` for ever.
    pub expiry: u32,
    /// When its connection ended.
    pub left: Option<Millis>,
    pub will: Option<Box<Will>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Will {
    pub topic: String,
    /// What the log may hold: the message in open mode, and its envelope in sealed mode.
    pub stored: Option<Vec<u8>>,
    /// In sealed mode, the message and its stream. They are never written.
    #[serde(skip)]
    pub plaintext: Option<(StreamId, Vec<u8>)>,
    pub properties: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
    pub delay: u32,
    pub expiry: Option<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Subscription {
    /// The options byte of MQTT 5.
    pub options: u8,
    /// The subscription identifier, or 0.
    pub id: u32,
    /// It is owed the messages from here on.
    pub since: Position,
}

/// A subscription's place among the retained values.
pub(crate) struct Walk {
    pub filter: Box<str>,
    /// The last topic looked at.
    pub after: Option<String>,
    /// The end of the log when it began.
    pub began: Position,
}

pub(crate) struct Sessions {
    slab: Slab<Session>,
    by_id: HashMap<Arc<str>, Slot>,
    by_owner: HashMap<Box<str>, Vec<Slot>>,
    pub next_key: SessionKey,
}

impl Side {
    /// The link whose session this is.
    #[inline]
    pub(crate) fn of(slot: Slot) -> Option<Self> {
        Self::BOTH.get(slot as usize).copied()
    }

    #[inline]
    pub(crate) fn slot(self) -> Slot {
        if self == Self::Up { BRIDGE } else { WARD }
    }
}

impl Session {
    /// Whether its subscriptions and its place in the log outlive a restart.
    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.logged && self.header.expiry > 0
    }

    /// The oldest position that it still needs of a log that begins at `start`.
    pub fn floor(&self, start: Position) -> Option<Position> {
        let needed = self.window.iter().filter(|it| !it.retained && it.stage != Stage::Completion);
        needed.map(|it| it.position).filter(|position| *position >= start).chain(self.backlog).min()
    }

    /// Whether any retained value is still to be sent or acknowledged.
    pub fn is_owed_retained(&self) -> bool {
        !self.walks.is_empty() || self.window.iter().any(|it| it.retained && it.stage == Stage::Ack)
    }

    /// How many messages of shared subscriptions it lacks, in a log that begins at `start`.
    pub fn shared_owed(&self, start: Position) -> u64 {
        let open = self.window.iter().filter(|it| it.shared && it.stage != Stage::Completion);
        let waiting = self.backlog.map_or(0, |_| self.shared_backlog);
        open.filter(|flight| flight.position >= start).count() as u64 + waiting
    }

    /// Its shared subscriptions.
    pub fn shared_filters(&self) -> impl Iterator<Item = &str> {
        let from = (Bound::Included("$share/"), Bound::Unbounded);
        let filters = self.subscriptions.range::<str, _>(from).map(|(filter, _)| &**filter);
        filters.take_while(|filter| filter.starts_with("$share/"))
    }

    /// Notes that the message at `position` is to be sent from the log.
    #[inline]
    pub fn defer(&mut self, position: Position) {
        if self.backlog.is_none() {
            (self.backlog, self.shared_backlog) = (Some(position), 0);
        }
    }

    /// Notes that a message that it was owed has left its backlog.
    pub fn take_from_backlog(&mut self, message: &Message<'_>) {
        let shared = message.is_shared_with(self.key);
        self.shared_backlog = self.shared_backlog.saturating_sub(shared.into());
    }

    /// Moves its backlog on to `position`, which may end it.
    pub fn advance(&mut self, position: Position) {
        self.backlog = Some(position).filter(|position| *position < self.matched_until);
        self.ahead.trim(self.backlog);
    }

    pub fn will_due(&self) -> Option<Millis> {
        Some(self.header.left? + seconds(self.header.will.as_ref()?.delay))
    }

    pub fn expires(&self) -> Option<Millis> {
        let expiry = Some(self.header.expiry).filter(|expiry| *expiry != u32::MAX);
        Some(self.header.left? + seconds(expiry?))
    }
}

impl Subscription {
    pub fn options(self) -> SubscribeOptions {
        SubscribeOptions::from_byte(self.options).unwrap_or_default()
    }

    pub fn target(self, slot: Slot) -> Target {
        let SubscribeOptions { qos, no_local, retain_as_published, .. } = self.options();
        Target {
            slot,
            id: self.id,
            since: self.since,
            qos,
            no_local,
            keep_retain: retain_as_published,
        }
    }
}

impl Sessions {
    pub fn new(durable: bool) -> Self {
        let mut slab = Slab::new();
        for key in [BRIDGE_KEY, WARD_KEY] {
            let header = Header { expiry: u32::MAX, ..Header::default() };
            slab.insert(Session { key, header, logged: durable, ..Session::default() });
        }
        Self {
            slab,
            by_id: HashMap::default(),
            by_owner: HashMap::default(),
            next_key: BRIDGE_KEY + 1,
        }
    }

    /// How many clients have one.
    pub fn len(&self) -> usize {
        self.slab.len() - Side::BOTH.len()
    }

    pub fn find(&self, client_id: &str) -> Option<Slot> {
        self.by_id.get(client_id).copied()
    }

    /// The sessions of one principal.
    pub fn owned_by(&self, name: &str) -> &[Slot] {
        self.by_owner.get(name).map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut Session> {
        self.slab.get_mut(slot as usize)
    }

    /// Every session, the links' first.
    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Session)> {
        self.slab.iter().map(|(slot, session)| (slot as Slot, session))
    }

    pub fn slots(&self) -> Vec<Slot> {
        self.iter().map(|(slot, _)| slot).collect()
    }

    pub fn insert(&mut self, key: SessionKey, header: Header) -> Slot {
        self.next_key = self.next_key.max(key.saturating_add(1));
        let client_id = header.client_id.clone();
        let slot = self.slab.insert(Session { key, header, ..Session::default() }) as Slot;
        self.by_id.insert(client_id, slot);
        if let Some((name, _)) = &self.slab[slot as usize].header.owner {
            self.by_owner.entry(name.clone()).or_default().push(slot);
        }
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> Session {
        let session = self.slab.remove(slot as usize);
        if self.find(&session.header.client_id) == Some(slot) {
            self.by_id.remove(&session.header.client_id);
        }
        if let Some((name, _)) = &session.header.owner
            && let Some(slots) = self.by_owner.get_mut(name)
        {
            slots.retain(|other| *other != slot);
            if slots.is_empty() {
                self.by_owner.remove(name);
            }
        }
        session
    }
}

impl Index<Slot> for Sessions {
    type Output = Session;

    #[inline]
    fn index(&self, slot: Slot) -> &Session {
        &self.slab[slot as usize]
    }
}

impl IndexMut<Slot> for Sessions {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut Session {
        &mut self.slab[slot as usize]
    }
}
