//! What the log and the checkpoint hold. `docs/broker.md` lists the layouts.

use sealmq_mqtt::{Properties, QoS};
use sealmq_store::Position;
use sealmq_wire::envelope::{ChannelEnvelope, ChannelHeader, Flags, StreamId};
use sealmq_wire::{FormatError, MemberId, Micros, versioned};
use serde::{Deserialize, Serialize};

use super::landmarks::Landmarks;
use super::retained::Value;
use super::seen::{Listing, Stream, StreamKey};
use super::session::{Header, Subscription, Will};
use super::subject::copied_topic;
use super::{Millis, SessionKey, seconds};
use crate::Side;

/// The body of one log record.
pub(crate) enum Record<'a> {
    /// A message that was published.
    Message(Message<'a>),
    /// A retained value, copied out of a segment that is about to go. It is delivered to no one.
    Carried(Message<'a>),
    Event(Event),
}

/// A message on its way through the broker.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// The properties that subscribers are given unchanged.
    pub properties: Properties<'a>,
    pub qos: QoS,
    pub retain: bool,
    /// Whether it became the retained value, which a limit can prevent.
    pub kept: bool,
    /// Whether the bridge sends it up.
    pub up: bool,
    /// Whether it goes to the stock ward broker.
    pub across: bool,
    /// Whether the payload is a channel envelope, whose identity counts as seen.
    pub sealed: bool,
    pub time: Millis,
    /// Its expiry interval in seconds.
    pub expiry: Option<u32>,
    /// The session that published it, or 0.
    pub publisher: SessionKey,
    /// Its packet id if it came at QoS 2, or 0. One record thus holds the message and its receipt.
    pub exact_id: u16,
    /// The member that each shared subscription chose, as sorted [`Pick`]s.
    pub picks: &'a [u8],
}

/// A session's key and the tag of its shared subscription.
pub(crate) type Pick = [u8; 12];

/// A change to the state that outlives a restart.
#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// A session began, or its header changed.
    Header(SessionKey, Box<Header>),
    Session(SessionKey, Change),
    /// The filters that the parent may hold for the bridge.
    Downlink(Vec<String>),
    /// The will on this stream has fired, and is with the vault.
    WillFired(StreamId, Box<Will>),
    /// That will has been published or refused.
    WillSettled(StreamId),
    /// The filters that the stock ward broker may hold for this node.
    WardFilters(Vec<String>),
    /// This node's id, which tells its own envelopes from others', and the time.
    Node(MemberId, Micros),
    /// In a checkpoint, what gap repair knows of this node's own streams.
    Index(Landmarks, Vec<(StreamKey, Listing)>),
}

/// A change to one session.
#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    Ended,
    /// `owed` says whether the subscription is still to be sent retained values.
    Subscribed {
        filter: Box<str>,
        subscription: Subscription,
        owed: bool,
    },
    Unsubscribed {
        filter: Box<str>,
    },
    /// Nothing before `floor` is still to be sent; nothing at all, if there is none.
    Progress {
        floor: Option<Position>,
        owed: bool,
        /// How many of the messages from `floor` on are its turn in a shared subscription.
        shared: u64,
    },
    /// A QoS 2 message was given a packet id.
    Sent {
        id: u16,
        position: Position,
        retained: bool,
    },
    /// The subscriber has that message.
    Released {
        id: u16,
    },
    /// That packet id is free.
    Finished {
        id: u16,
    },
    /// The publisher released the packet id of a QoS 2 message.
    Completed {
        id: u16,
    },
    /// In a checkpoint, what replaying the earlier messages would have given.
    Summary {
        matched_until: Position,
        exact_from: Position,
        incoming: Vec<u16>,
    },
    /// In a checkpoint, the messages that are still to overtake its backlog.
    Ahead(Vec<Position>),
}

/// The state as of one position, so that a restart replays only what follows it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub position: Position,
    pub time: Millis,
    pub next_key: SessionKey,
    pub events: Vec<Event>,
    pub retained: Vec<(Box<str>, Value)>,
    pub streams: Vec<(StreamKey, Stream)>,
    /// The end of each full segment, and when it filled.
    pub filled: Vec<(Position, Millis)>,
}

const MESSAGE: u8 = 0x11;
const CARRIED: u8 = 0x12;
const FIXED: usize = 34;

impl<'a> Record<'a> {
    pub fn decode(body: &'a [u8]) -> Result<Self, FormatError> {
        match body.first() {
            Some(&MESSAGE) => Message::decode(body).map(Self::Message),
            Some(&CARRIED) => Message::decode(body).map(Self::Carried),
            _ => versioned::decode(body).map(Self::Event),
        }
    }

    /// Turns the body of a message into that of its carried copy.
    pub fn carry(body: &mut [u8]) {
        body[0] = CARRIED;
    }
}

impl<'a> Message<'a> {
    /// A QoS 0 message from no session.
    #[inline]
    pub fn new(topic: &'a str, payload: &'a [u8], time: Millis) -> Self {
        Self {
            topic,
            payload,
            properties: Properties::NONE,
            qos: QoS::AtMostOnce,
            retain: false,
            kept: false,
            up: false,
            across: false,
            sealed: false,
            time,
            expiry: None,
            publisher: 0,
            exact_id: 0,
            picks: &[],
        }
    }

    /// The message in a record, if it is a published one.
    pub fn published(body: &'a [u8]) -> Option<Self> {
        Self::stored(body).filter(|_| body[0] == MESSAGE)
    }

    /// The message in a record, published or carried.
    pub fn stored(body: &'a [u8]) -> Option<Self> {
        matches!(body.first(), Some(&(MESSAGE | CARRIED))).then(|| Self::decode(body).ok())?
    }

    /// Whether it is sent on this link.
    #[inline]
    pub fn goes(&self, side: Side) -> bool {
        if side == Side::Up { self.up } else { self.across }
    }

    /// The header of its envelope, if it is a reading or one reader's copy of one.
    pub fn header(&self) -> Option<ChannelHeader> {
        (self.sealed || copied_topic(self.topic).is_some()).then_some(())?;
        ChannelEnvelope::parse(self.payload).ok().map(|envelope| envelope.header)
    }

    pub fn is_heartbeat(&self) -> bool {
        self.header().is_some_and(|header| header.flags.has(Flags::HEARTBEAT))
    }

    pub fn expires(&self) -> Option<Millis> {
        self.expiry.map(|expiry| self.time + seconds(expiry))
    }

    pub fn has_pick(&self, pick: Pick) -> bool {
        self.picks.as_chunks().0.binary_search(&pick).is_ok()
    }

    /// Whether any shared subscription chose this session.
    #[inline]
    pub fn is_shared_with(&self, key: SessionKey) -> bool {
        let picks: &[Pick] = self.picks.as_chunks().0;
        picks.binary_search_by(|pick| pick[..8].cmp(&key.to_be_bytes())).is_ok()
    }

    /// The length of its record's body.
    pub fn size(&self) -> usize {
        let properties = self.properties.as_bytes();
        FIXED + self.topic.len() + properties.len() + self.picks.len() + self.payload.len()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let properties = self.properties.as_bytes();
        let flags =
            [self.retain, self.kept, self.up, self.sealed, self.expiry.is_some(), self.across];
        let mut fixed = [0; FIXED];
        fixed[0] = MESSAGE;
        fixed[1] =
            (2..).zip(flags).fold(self.qos as u8, |all, (bit, on)| all | u8::from(on) << bit);
        fixed[2..10].copy_from_slice(&self.time.to_be_bytes());
        fixed[10..18].copy_from_slice(&self.publisher.to_be_bytes());
        fixed[18..20].copy_from_slice(&self.exact_id.to_be_bytes());
        fixed[20..24].copy_from_slice(&self.expiry.unwrap_or(0).to_be_bytes());
        fixed[24..26].copy_from_slice(&(self.topic.len() as u16).to_be_bytes());
        fixed[26..30].copy_from_slice(&(properties.len() as u32).to_be_bytes());
        fixed[30..].copy_from_slice(&(self.picks.len() as u32).to_be_bytes());
        for part in [&fixed, self.topic.as_bytes(), properties, self.picks, self.payload] {
            out.extend_from_slice(part);
        }
    }

    fn decode(body: &'a [u8]) -> Result<Self, FormatError> {
        let (fixed, mut rest) = body.split_first_chunk::<FIXED>().ok_or(FormatError::Truncated)?;
        let number = |from: usize, to: usize| {
            fixed[from..to].iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        let flag = |bit: u8| fixed[1] & (1 << bit) != 0;
        let mut take = |len: u64| rest.split_off(..len as usize).ok_or(FormatError::Truncated);
        let topic = take(number(24, 26))?;
        let properties = take(number(26, 30))?;
        let picks = take(number(30, 34))?;
        Ok(Self {
            topic: str::from_utf8(topic).map_err(|_| FormatError::Malformed)?,
            payload: rest,
            properties: Properties::from_bytes(properties).map_err(|_| FormatError::Malformed)?,
            qos: QoS::from_level(fixed[1] & 3).map_err(|_| FormatError::Malformed)?,
            retain: flag(2),
            kept: flag(3),
            up: flag(4),
            across: flag(7),
            sealed: flag(5),
            time: number(2, 10).min(1 << 60),
            expiry: flag(6).then(|| number(20, 24) as u32),
            publisher: number(10, 18),
            exact_id: number(18, 20) as u16,
            picks,
        })
    }
}

pub(crate) fn pick(key: SessionKey, tag: u32) -> Pick {
    let mut pick = [0; 12];
    pick[..8].copy_from_slice(&key.to_be_bytes());
    pick[8..].copy_from_slice(&tag.to_be_bytes());
    pick
}

impl Checkpoint {
    /// The versioned encoding, then its CRC-32.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = versioned::encode(self);
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        match bytes.split_last_chunk() {
            Some((body, sum)) if crc32fast::hash(body).to_be_bytes() == *sum => {
                versioned::decode(body)
            }
            _ => Err(FormatError::Malformed),
        }
    }
}
