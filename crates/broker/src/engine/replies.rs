//! Acknowledgements in both directions. Ours leave in order, once what they confirm is on disk.

use std::mem;

use sealmq_mqtt::{Ack, AckKind, Frame, QoS, Reason, Version};
use sealmq_store::Position;

use super::Core;
use super::input::Fault;
use crate::state::connection::{Phase, Reply, Response};
use crate::state::record::Change;
use crate::state::window::Stage;
use crate::state::{SessionKey, Slot};
use crate::{ConnId, Side};

/// The position of a reply that waits for the vault.
const UNDECIDED: Position = Position::MAX;

/// Who is owed an answer to a PUBLISH. The connection and the session may have ended since.
#[derive(Clone, Copy)]
pub(super) struct Sender {
    pub conn: ConnId,
    pub slot: Slot,
    pub key: SessionKey,
    pub id: u16,
    pub qos: QoS,
    /// The number of the place that is kept for the answer among the connection's replies.
    pub reply: Option<u32>,
}

impl Sender {
    pub fn exact_id(self) -> u16 {
        if self.qos == QoS::ExactlyOnce { self.id } else { 0 }
    }

    fn ack(self, reason: Reason) -> Response {
        let kind = if self.qos == QoS::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck };
        Response::Ack(Ack { kind, id: self.id, reason })
    }
}

impl Core {
    /// Sends a reply once the log is durable up to `after`, and all earlier replies have gone.
    #[inline]
    pub(super) fn reply(&mut self, id: ConnId, after: Position, what: Response) {
        let conn = &mut self.conns[id];
        if conn.replies.is_empty() && after <= self.journal.log.synced() {
            return self.respond(id, what);
        }
        conn.reply_bytes += what.held_bytes();
        conn.replies.push_back(Reply { after, what });
        if !mem::replace(&mut conn.waiting, true) {
            self.agenda.waiting.push(id);
        }
    }

    /// Keeps a place for an answer that the vault has yet to give [MQTT-4.6.0-2].
    pub(super) fn postpone(&mut self, sender: Sender) -> Sender {
        if sender.qos == QoS::AtMostOnce {
            return sender;
        }
        let conn = &self.conns[sender.conn];
        let number = conn.replied.wrapping_add(conn.replies.len() as u32);
        self.reply(sender.conn, UNDECIDED, sender.ack(Reason::UNSPECIFIED_ERROR));
        Sender { reply: Some(number), ..sender }
    }

    /// Answers a PUBLISH once everything logged so far is durable. That covers the message, or the
    /// original of a duplicate.
    #[inline]
    pub(super) fn answer(&mut self, sender: Sender, reason: Reason) {
        if sender.qos == QoS::AtMostOnce {
            return;
        }
        if sender.qos == QoS::ExactlyOnce
            && let Some(session) =
                self.sessions.get_mut(sender.slot).filter(|it| it.key == sender.key)
        {
            match session.incoming.get_mut(&sender.id) {
                Some(stored) if !reason.is_error() => *stored = true,
                _ => drop(session.incoming.remove(&sender.id)),
            }
        }
        let reply = Reply { after: self.journal.commit(), what: sender.ack(reason) };
        let Some(conn) = self.conns.get_mut(sender.conn).filter(|it| it.phase != Phase::Closing)
        else {
            return;
        };
        match sender.reply {
            None => self.reply(sender.conn, reply.after, reply.what),
            Some(number) => {
                conn.replies[number.wrapping_sub(conn.replied) as usize] = reply;
                self.agenda.release = true;
            }
        }
    }

    pub(super) fn release_replies(&mut self) {
        if !mem::take(&mut self.agenda.release) {
            return;
        }
        // A refusal closes a 3.1.1 connection, so the vault's word on it has to go first.
        self.release_receipts();
        let synced = self.journal.log.synced();
        let mut waiting = mem::take(&mut self.agenda.waiting);
        waiting.retain(|&id| {
            while let Some(conn) = self.conns.get_mut(id) {
                let Some(reply) = conn.replies.pop_front_if(|reply| reply.after <= synced) else {
                    conn.waiting = !conn.replies.is_empty();
                    return conn.waiting;
                };
                conn.reply_bytes -= reply.what.held_bytes();
                conn.replied = conn.replied.wrapping_add(1);
                self.respond(id, reply.what);
            }
            false
        });
        waiting.append(&mut self.agenda.waiting);
        self.agenda.waiting = waiting;
    }

    /// The position that must be durable before a change to this session is confirmed.
    pub(super) fn durable_for(&mut self, slot: Slot) -> Position {
        if self.sessions[slot].is_persistent() { self.journal.commit() } else { 0 }
    }

    #[inline]
    pub(super) fn on_ack(
        &mut self,
        id: ConnId,
        slot: Slot,
        ack: Ack,
        frame: Frame<'_>,
    ) -> Result<(), Fault> {
        if ack.kind == AckKind::PubRel {
            self.on_release(id, slot, ack.id);
            return Ok(());
        }
        if ack.kind != AckKind::PubComp {
            self.check_mark(id, slot, ack, frame)?;
        }
        let session = &mut self.sessions[slot];
        session.acked = self.now;
        let Some(flight) = session.window.get_mut(ack.id) else {
            if ack.kind == AckKind::PubRec && !ack.reason.is_error() {
                let reason = unknown_id(self.conns[id].version);
                self.reply(id, 0, Response::Ack(Ack { kind: AckKind::PubRel, reason, ..ack }));
            } else if let Some(side) = Side::of(slot) {
                self.on_stray_ack(side, id, ack);
            }
            return Ok(());
        };
        match (ack.kind, flight.stage) {
            (AckKind::PubAck, Stage::Ack) => {
                if let Some(side) = Side::of(slot) {
                    let flight = *flight;
                    self.on_link_verdict(side, id, flight, ack.reason)?;
                }
                self.land(slot, ack.id, Stage::Ack);
            }
            (AckKind::PubRec, Stage::Receipt) if ack.reason.is_error() => {
                self.land(slot, ack.id, Stage::Receipt);
            }
            (AckKind::PubRec, Stage::Receipt | Stage::Completion) => {
                if mem::replace(&mut flight.stage, Stage::Completion) == Stage::Receipt {
                    self.log_change(slot, Change::Released { id: ack.id });
                }
                let after = self.durable_for(slot);
                self.reply(id, after, Response::Ack(Ack::new(AckKind::PubRel, ack.id)));
            }
            (AckKind::PubComp, Stage::Completion) => self.land(slot, ack.id, Stage::Completion),
            _ => return Err(Fault::protocol("an acknowledgement does not fit its message's QoS")),
        }
        Ok(())
    }

    /// Takes a message out of the window, for good.
    #[inline]
    pub(super) fn land(&mut self, slot: Slot, id: u16, stage: Stage) {
        self.sessions[slot].window.remove(id);
        if stage != Stage::Ack {
            self.log_change(slot, Change::Finished { id });
        }
        self.note_progress(slot);
        self.plan_catch_up(slot);
    }

    fn on_release(&mut self, id: ConnId, slot: Slot, packet: u16) {
        let reason = match self.sessions[slot].incoming.remove(&packet) {
            Some(_) => {
                self.log_change(slot, Change::Completed { id: packet });
                Reason::SUCCESS
            }
            None => unknown_id(self.conns[id].version),
        };
        // Were the id still held after a crash, the next message to use it would be dropped.
        let after = self.durable_for(slot);
        self.reply(id, after, Response::Ack(Ack { kind: AckKind::PubComp, id: packet, reason }));
    }

    #[inline]
    fn respond(&mut self, id: ConnId, what: Response) {
        let conn = &mut self.conns[id];
        let version = conn.version;
        match what {
            // A stock broker would only bring the message again.
            Response::Ack(ack) if conn.stock.is_some() => {
                self.conns.write(id, |out| Ack::new(ack.kind, ack.id).encode(version, out.own()));
            }
            // 3.1.1 cannot say no, and a plain acknowledgement would claim that it is stored.
            Response::Ack(ack) if version == Version::V311 && ack.reason.is_error() => {
                self.close(id, ack.reason);
            }
            Response::Ack(ack) => {
                let frees = match ack.kind {
                    AckKind::PubAck | AckKind::PubComp => true,
                    AckKind::PubRec => ack.reason.is_error(),
                    AckKind::PubRel => false,
                };
                conn.unacked = conn.unacked.saturating_sub(frees.into());
                self.conns.write(id, |out| ack.encode(version, out.own()));
            }
            // Retained values start once this has been sent.
            Response::Encoded(bytes) => self.conns.write(id, |out| out.own().extend(&*bytes)),
            Response::Statuses(filter) => self.send_statuses(id, &filter),
            Response::Deliver { id: packet, dup } => self.send_from_log(id, packet, dup),
        }
    }
}

fn unknown_id(version: Version) -> Reason {
    if version == Version::V5 { Reason::PACKET_ID_NOT_FOUND } else { Reason::SUCCESS }
}
