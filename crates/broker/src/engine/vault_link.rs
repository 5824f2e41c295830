//! What waits for the vault's verdict, and the frames in which it is sent.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use bytes::Bytes;
use sealmq_mqtt::{QoS, Reason};
use sealmq_store::Position;
use sealmq_wire::envelope::{AttestedHeader, Flags, Origin, StreamId};
use sealmq_wire::link::{self, OpenFrame};
use sealmq_wire::{FormatError, MemberId};

use super::control::Source;
use super::replays::Passage;
use super::replies::Sender;
use crate::ConnId;
use crate::state::Slot;
use crate::state::record::Message;
use crate::state::session::Will;

/// Publishers wait while this much is unanswered: sixteen full frames keep a vault busy.
const MAX_BYTES: usize = 16 * link::FULL_FRAME;
const MAX_ITEMS: usize = 1 << 15;
/// A frame's length and version.
const FRAME_HEADER: usize = 5;
const SPARE_BUFFERS: usize = 4;

#[derive(Default)]
pub(super) struct VaultLink {
    pub conn: Option<ConnId>,
    /// Everything that waits for the vault, in order.
    pub line: VecDeque<Item>,
    /// The frames that are not fully answered. They are sent again to a vault that restarts.
    frames: VecDeque<Bytes>,
    /// The bytes of items in the first that are answered.
    answered: usize,
    /// How many the current vault has been sent.
    handed: usize,
    /// The frame being filled.
    filling: Option<(OpenFrame, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    bytes: usize,
    /// Answers held until the end of the vault's frame, which may publish more on their account.
    pub concluded: Vec<(Sender, Reason)>,
    /// Receipts, as link items, and the position that must be durable before they go.
    pub receipts: VecDeque<(Position, Vec<u8>)>,
    /// The topic of the latest verdict.
    pub last_topic: String,
    /// Wills that have fired and await their verdicts. A restart publishes their sealed copies.
    pub fired: BTreeMap<StreamId, Box<Will>>,
}

pub(super) struct Item {
    pub purpose: Purpose,
    pub sender: Option<Sender>,
    qos: QoS,
    expiry: Option<u32>,
}

/// Why something is in line.
pub(super) enum Purpose {
    /// Its envelope is to be published. A device's says how it came, unless it may well be a repeat.
    Reading(Option<Passage>),
    /// It is a control message.
    Request(Source),
    /// It is another gateway's bulletin. The vault counts its own refusals of those.
    Bulletin,
    /// It is this broker's report.
    Report,
    /// It is the token with which this connection claims to be this device.
    Login(ConnId, MemberId),
    /// Its envelope is to be kept with this session's will, if that is still the one on this stream.
    Will(Slot, StreamId),
    /// It is the will on this stream, which has fired.
    FiredWill(StreamId),
    /// Not sent: it clears this topic's retained value, after the readings that came before it.
    Clear(Box<str>),
    /// Not sent: it repeats a QoS 2 message that is further up the line.
    Repeat,
}

impl VaultLink {
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.bytes > MAX_BYTES || self.line.len() > MAX_ITEMS
    }

    /// Whether it is so far behind that even the policy is better dropped than kept.
    pub fn is_swamped(&self) -> bool {
        self.bytes > 8 * MAX_BYTES || self.line.len() > 2 * MAX_ITEMS
    }

    /// Where the request that the vault is acting on came from. Its verdict follows its answers.
    pub fn asker(&self) -> Source {
        match self.line.front().map(|item| &item.purpose) {
            Some(Purpose::Request(source)) => *source,
            _ => Source::Client,
        }
    }

    /// Queues a message's topic, with `prefix` and its payload.
    pub fn submit(
        &mut self,
        message: &Message<'_>,
        prefix: &[u8],
        purpose: Purpose,
        sender: Option<Sender>,
    ) {
        let (frame, buffer) = self.filling.get_or_insert_with(|| {
            let mut buffer = self.spare.pop().unwrap_or_default();
            (OpenFrame::begin(&mut buffer), buffer)
        });
        let before = buffer.len();
        link::put_item(buffer, message.topic, &[prefix, message.payload]);
        self.bytes += buffer.len() - before;
        if frame.filled(buffer) >= link::FULL_FRAME {
            self.end_frame();
        }
        self.line.push_back(Item { purpose, sender, qos: message.qos, expiry: message.expiry });
    }

    /// Queues an unmodified client's plaintext, under the identity that the broker vouches for.
    pub fn attest(
        &mut self,
        message: &Message<'_>,
        (device, stream, sequence): (MemberId, StreamId, u32),
        purpose: Purpose,
        sender: Option<Sender>,
    ) {
        let flags = Flags::NONE
            .with(Flags::RETAIN, message.retain)
            .with(Flags::BEST_EFFORT, message.qos == QoS::AtMostOnce);
        let header = AttestedHeader { flags, origin: Origin { device, stream, sequence } };
        self.submit(message, &header.to_bytes(), purpose, sender);
    }

    /// Queues something that the vault is not sent. There must be an item ahead of it.
    pub fn wait_in_line(&mut self, purpose: Purpose, sender: Option<Sender>) {
        let qos = sender.map_or(QoS::AtLeastOnce, |sender| sender.qos);
        self.line.push_back(Item { purpose, sender, qos, expiry: None });
    }

    /// Whether the current vault has yet to be sent something.
    pub fn has_unsent(&self) -> bool {
        self.filling.is_some() || self.handed < self.frames.len()
    }

    /// The frames that it has not been sent, which now count as sent.
    pub fn take_unsent(&mut self) -> impl Iterator<Item = &Bytes> {
        self.end_frame();
        let handed = mem::replace(&mut self.handed, self.frames.len());
        self.frames.range(handed..)
    }

    /// Makes whatever is unanswered unsent again, for a new vault.
    pub fn rewind(&mut self) {
        self.handed = 0;
        if let Some(first) = self.frames.front_mut().filter(|_| self.answered > 0) {
            let mut buffer = Vec::new();
            let frame = OpenFrame::begin(&mut buffer);
            buffer.extend_from_slice(&first[FRAME_HEADER + mem::take(&mut self.answered)..]);
            frame.end(&mut buffer);
            *first = buffer.into();
        }
    }

    /// Takes the oldest item that the vault has been sent, and puts its topic in `topic`.
    pub fn take_answered(&mut self, topic: &mut String) -> Result<Item, FormatError> {
        let frame =
            self.frames.front().filter(|_| self.handed > 0).ok_or(FormatError::Malformed)?;
        let mut rest = &frame[FRAME_HEADER + self.answered..];
        let before = rest.len();
        topic.clear();
        topic.push_str(link::take_item(&mut rest)?.0);
        self.answered += before - rest.len();
        self.bytes -= before - rest.len();
        if rest.is_empty() {
            (self.answered, self.handed) = (0, self.handed - 1);
            let unshared = self.frames.pop_front().and_then(|frame| frame.try_into_mut().ok());
            let buffer = unshared.filter(|buffer| buffer.capacity() <= 4 * link::FULL_FRAME);
            if let Some(mut buffer) = buffer.filter(|_| self.spare.len() < SPARE_BUFFERS) {
                buffer.clear();
                self.spare.push(buffer.into());
            }
        }
        self.line.pop_front().ok_or(FormatError::Malformed)
    }

    fn end_frame(&mut self) {
        if let Some((frame, mut buffer)) = self.filling.take() {
            frame.end(&mut buffer);
            self.frames.push_back(buffer.into());
        }
    }
}

impl Item {
    pub fn message<'a>(&self, topic: &'a str, payload: &'a [u8], now: u64) -> Message<'a> {
        Message {
            qos: self.qos,
            expiry: self.expiry,
            publisher: self.sender.map_or(0, |sender| sender.key),
            exact_id: self.sender.map_or(0, Sender::exact_id),
            ..Message::new(topic, payload, now)
        }
    }
}
