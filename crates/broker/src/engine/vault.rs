//! The link to the vault: items out in frames, and the vault's outputs acted on in order.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use sealmq_mqtt::{QoS, Reason};
use sealmq_store::Position;
use sealmq_wire::envelope::{AttestedHeader, ChannelEnvelope, Flags, Origin, StreamId};
use sealmq_wire::link::{self, OpenFrame, Output, Verdict};
use sealmq_wire::topic::is_control;
use sealmq_wire::{FormatError, MemberId, Refusal};

use super::Core;
use super::control::Source;
use super::input::Fault;
use super::replays::Passage;
use super::replies::Sender;
use crate::state::Slot;
use crate::state::connection::Phase;
use crate::state::record::Message;
use crate::state::session::Will;
use crate::state::subject::{copied_topic, is_bulletin};
use crate::{AlarmKind, ConnId, Transport};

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
    line: VecDeque<Item>,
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
    concluded: Vec<(Sender, Reason)>,
    /// Receipts, as link items, and the position that must be durable before they go.
    receipts: VecDeque<(Position, Vec<u8>)>,
    /// The topic of the latest verdict.
    last_topic: String,
    /// Wills that have fired and await their verdicts. A restart publishes their sealed copies.
    pub fired: BTreeMap<StreamId, Box<Will>>,
}

struct Item {
    purpose: Purpose,
    sender: Option<Sender>,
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

    fn end_frame(&mut self) {
        if let Some((frame, mut buffer)) = self.filling.take() {
            frame.end(&mut buffer);
            self.frames.push_back(buffer.into());
        }
    }

    /// Takes the oldest item that the vault has been sent, and puts its topic in `topic`.
    fn take_answered(&mut self, topic: &mut String) -> Result<Item, FormatError> {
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
}

impl Core {
    /// Starts a link to a vault, ending any earlier one. What that left unanswered is sent again.
    pub fn attach_vault(&mut self, now: Duration) -> ConnId {
        self.set_clock(now);
        if let Some(old) = self.vault.conn {
            self.close(old, Reason::SUCCESS);
        }
        let vault = &mut self.vault;
        vault.handed = 0;
        if let Some(first) = vault.frames.front_mut().filter(|_| vault.answered > 0) {
            let mut buffer = Vec::new();
            let frame = OpenFrame::begin(&mut buffer);
            buffer.extend_from_slice(&first[FRAME_HEADER + mem::take(&mut vault.answered)..]);
            frame.end(&mut buffer);
            *first = buffer.into();
        }
        self.report.clear(self.now, AlarmKind::VaultDown);
        self.report_afresh();
        *self.vault.conn.insert(self.conns.insert(Phase::Vault, Transport::Plain, self.now))
    }

    pub(super) fn on_vault_lost(&mut self) {
        self.vault.conn = None;
        if !self.stopped {
            let problem = "the vault has gone; readings wait until it is started again";
            self.report.condition(self.now, AlarmKind::VaultDown, problem.into());
        }
    }

    pub(super) fn can_flush_vault(&self) -> bool {
        let vault = &self.vault;
        // While a write is under way, the open frame goes on filling.
        vault.conn.is_some_and(|id| !self.conns[id].is_sending())
            && (vault.filling.is_some() || vault.handed < vault.frames.len())
    }

    pub(super) fn flush_vault(&mut self) {
        let Some(id) = self.vault.conn.filter(|_| self.can_flush_vault()) else { return };
        self.vault.end_frame();
        let handed = mem::replace(&mut self.vault.handed, self.vault.frames.len());
        let frames = self.vault.frames.range(handed..);
        self.conns.write(id, |out| frames.for_each(|frame| out.share(frame.clone())));
    }

    /// Acts on the frame at the start of `bytes` and gives its size, if it is whole.
    pub(super) fn on_vault_bytes(&mut self, bytes: &[u8]) -> Result<Option<usize>, Fault> {
        let unreadable = |error| {
            let detail = format!("the vault sent a frame that cannot be used: {error}");
            Fault::new(Reason::MALFORMED_PACKET, "vault_link", detail)
        };
        let Some((items, size)) = link::frame(bytes, link::MAX_REPLY).map_err(unreadable)? else {
            return Ok(None);
        };
        let mut receipts = Vec::new();
        let result = self.on_vault_items(items, &mut receipts);
        if !receipts.is_empty() {
            self.vault.receipts.push_back((self.journal.commit(), receipts));
            self.agenda.release = true;
        }
        let mut concluded = mem::take(&mut self.vault.concluded);
        concluded.drain(..).for_each(|(sender, reason)| self.answer(sender, reason));
        self.vault.concluded = concluded;
        result.map(|()| Some(size)).map_err(unreadable)
    }

    pub(super) fn release_receipts(&mut self) {
        let synced = self.journal.log.synced();
        while let Some((_, items)) = self.vault.receipts.pop_front_if(|(after, _)| *after <= synced)
        {
            let mut items = &items[..];
            while let Ok((topic, payload)) = link::take_item(&mut items) {
                self.publish_control(Message::new(topic, payload, self.now), Source::Vault, None);
            }
        }
    }

    /// Clears a retained value, once the readings that came before are back from the vault.
    pub(super) fn clear_in_turn(&mut self, message: &Message<'_>, sender: Option<Sender>) {
        if !self.vault.line.is_empty() {
            let sender = sender.map(|sender| self.postpone(sender));
            return self.vault.wait_in_line(Purpose::Clear(message.topic.into()), sender);
        }
        self.publish_clear(message, Source::Client);
        if let Some(sender) = sender {
            self.answer(sender, Reason::SUCCESS);
        }
    }

    fn on_vault_items(
        &mut self,
        mut items: &[u8],
        receipts: &mut Vec<u8>,
    ) -> Result<(), FormatError> {
        while !items.is_empty() {
            let control = |topic, payload| match is_control(topic) {
                true => Ok(Message::new(topic, payload, self.now)),
                false => Err(FormatError::Malformed),
            };
            match Output::take(&mut items)? {
                Output::Verdict(verdict) => {
                    self.on_verdict(verdict)?;
                    self.conclude_unsent();
                }
                Output::Publish { topic, payload, .. } | Output::Reply { topic, payload }
                    if is_bulletin(topic) =>
                {
                    self.publish_bulletin(topic, payload, Source::Vault);
                }
                Output::Publish { topic, payload, .. } if self.withholds(topic, payload) => {}
                Output::Publish { topic, payload, retain, expiry } => {
                    let (qos, expiry) = (QoS::AtLeastOnce, Some(expiry).filter(|it| *it > 0));
                    let message = Message { qos, retain, expiry, ..control(topic, payload)? };
                    self.publish_control(message, Source::Vault, None);
                }
                Output::Reply { topic, payload } => {
                    let source = self.vault.asker().link().map_or(Source::Vault, Source::Answer);
                    self.publish_control(control(topic, payload)?, source, None);
                }
                Output::Receipt { topic, payload } => {
                    link::put_item(receipts, control(topic, payload)?.topic, &[payload]);
                }
                Output::Access(access) => self.apply_access(*access),
                Output::Resend(order) => self.take_order(*order, self.vault.asker().link()),
            }
        }
        Ok(())
    }

    /// Whether this is a single reader's copy of a duplicate, or of a will that has not fired. Copies
    /// come before their verdict, so a log that knows a message has all of its copies.
    fn withholds(&self, topic: &str, payload: &[u8]) -> bool {
        let unfired =
            self.vault.line.front().is_some_and(|item| matches!(item.purpose, Purpose::Will(..)));
        let known =
            || ChannelEnvelope::parse(payload).is_ok_and(|it| self.seen.contains(&it.header));
        copied_topic(topic).is_some() && (unfired || known())
    }

    fn on_verdict(&mut self, verdict: Verdict<'_>) -> Result<(), FormatError> {
        let mut topic = mem::take(&mut self.vault.last_topic);
        let item = self.vault.take_answered(&mut topic)?;
        let outcome = match (verdict, &item.purpose) {
            (Verdict::Sealed(envelope), &Purpose::Reading(passage)) => {
                let passage = passage.zip(item.sender.map(|sender| sender.conn));
                self.publish_envelope(&item.message(&topic, envelope, self.now), None, passage)
            }
            (Verdict::Sealed(envelope), Purpose::FiredWill(_)) => {
                self.publish_envelope(&item.message(&topic, envelope, self.now), None, None)
            }
            (_, Purpose::Report) => {
                self.watch.report_out = false;
                Ok(())
            }
            (_, Purpose::Bulletin) => Ok(()),
            // A stock broker brings its retained values again with every connection.
            (Verdict::Refused(Refusal::Stale), Purpose::Request(Source::Stock(_))) => Ok(()),
            (Verdict::Sealed(envelope), &Purpose::Will(slot, stream)) => {
                self.keep_sealed_will(slot, stream, envelope);
                Ok(())
            }
            (_, &Purpose::Login(id, device)) => {
                self.on_token_verdict(id, device, verdict);
                Ok(())
            }
            (Verdict::Refused(refusal), _) => Err(refusal),
            _ => Ok(()),
        };
        let from = item.sender.map(|sender| sender.conn);
        let reason =
            outcome.map_or_else(|refusal| self.refuse(from, &topic, refusal), |()| Reason::SUCCESS);
        self.vault.concluded.extend(item.sender.map(|sender| (sender, reason)));
        self.vault.last_topic = topic;
        if let Purpose::FiredWill(stream) = item.purpose {
            self.settle_will(stream);
        }
        Ok(())
    }

    /// Acts on what waited for the latest verdict.
    #[inline]
    fn conclude_unsent(&mut self) {
        let unsent = |item: &mut Item| matches!(item.purpose, Purpose::Clear(_) | Purpose::Repeat);
        while let Some(item) = self.vault.line.pop_front_if(unsent) {
            let mut reason = Reason::SUCCESS;
            if let Purpose::Clear(topic) = &item.purpose {
                self.publish_clear(&item.message(topic, &[], self.now), Source::Client);
            } else if let Some(repeat) = item.sender {
                reason = self.outcome_of_original(repeat);
            }
            self.vault.concluded.extend(item.sender.map(|sender| (sender, reason)));
        }
    }

    /// The original was concluded in this frame, or else was answered after an earlier one.
    fn outcome_of_original(&mut self, repeat: Sender) -> Reason {
        let same = |(sender, _): &&(Sender, Reason)| {
            (sender.key, sender.exact_id()) == (repeat.key, repeat.id)
        };
        if let Some((_, reason)) = self.vault.concluded.iter().rfind(same) {
            return *reason;
        }
        let session = self.sessions.get_mut(repeat.slot).filter(|it| it.key == repeat.key);
        match session.is_some_and(|session| session.incoming.contains_key(&repeat.id)) {
            true => Reason::SUCCESS,
            false => Reason::NOT_AUTHORIZED,
        }
    }
}

impl Item {
    fn message<'a>(&self, topic: &'a str, payload: &'a [u8], now: u64) -> Message<'a> {
        Message {
            qos: self.qos,
            expiry: self.expiry,
            publisher: self.sender.map_or(0, |sender| sender.key),
            exact_id: self.sender.map_or(0, Sender::exact_id),
            ..Message::new(topic, payload, now)
        }
    }
}
