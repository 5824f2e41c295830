//! Sends the vault what waits for it, and acts on its outputs in order.

use std::mem;
use std::time::Duration;

use sealmq_mqtt::{QoS, Reason};
use sealmq_wire::envelope::ChannelEnvelope;
use sealmq_wire::link::{self, Output, Verdict};
use sealmq_wire::topic::is_control;
use sealmq_wire::{FormatError, Refusal};

use super::Core;
use super::control::Source;
use super::input::Fault;
use super::replies::Sender;
use super::vault_link::{Item, Purpose};
use crate::state::connection::Phase;
use crate::state::record::Message;
use crate::state::subject::{copied_topic, is_bulletin};
use crate::{AlarmKind, ConnId, Transport};

impl Core {
    /// Starts a link to a vault, ending any earlier one. What that left unanswered is sent again.
    pub fn attach_vault(&mut self, now: Duration) -> ConnId {
        self.set_clock(now);
        if let Some(old) = self.vault.conn {
            self.close(old, Reason::SUCCESS);
        }
        self.vault.rewind();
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
        // While a write is under way, the open frame goes on filling.
        self.vault.conn.is_some_and(|id| !self.conns[id].is_sending()) && self.vault.has_unsent()
    }

    pub(super) fn flush_vault(&mut self) {
        let Some(id) = self.vault.conn.filter(|_| self.can_flush_vault()) else { return };
        let frames = self.vault.take_unsent();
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
