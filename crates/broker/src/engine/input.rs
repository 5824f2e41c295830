//! Cuts input into packets, dispatches them, and stops reading publishers when the broker is behind.

use std::borrow::Cow;
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use sealmq_mqtt::{Connect, Frame, Packet, Publish, QoS, Reason, Version};
use sealmq_wire::access::Role;
use sealmq_wire::link;
use sealmq_wire::topic::is_control;

use super::Core;
use super::deliver::SHARE_ALONE;
use crate::state::Slot;
use crate::state::connection::Phase;
use crate::state::session::BRIDGE;
use crate::state::subject::is_bulletin;
use crate::{Action, ConnId, Reading, Side};

/// The longest packet other than a PUBLISH. Decoding one can take several times its size.
const MAX_OTHER_PACKET: usize = 1 << 20;
/// No honest client has more requests open than there are packet ids, twice over.
const MAX_REPLIES: usize = 1 << 17;
const MAX_REPLY_BYTES: usize = 1 << 20;

/// Something a peer did that ends its connection.
pub(super) struct Fault {
    pub reason: Reason,
    /// What it is counted under.
    pub counter: &'static str,
    pub detail: Cow<'static, str>,
}

impl Fault {
    pub fn new(
        reason: Reason,
        counter: &'static str,
        detail: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self { reason, counter, detail: detail.into() }
    }

    pub fn protocol(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::PROTOCOL_ERROR, "bad_packet", detail)
    }
}

impl From<sealmq_mqtt::Error> for Fault {
    fn from(error: sealmq_mqtt::Error) -> Self {
        let too_large = matches!(error, sealmq_mqtt::Error::TooLarge { .. });
        let counter = if too_large { "packet_size" } else { "bad_packet" };
        Self::new(error.reason(), counter, error.to_string())
    }
}

impl Core {
    /// Takes bytes that arrived on any connection, cut anywhere.
    pub fn receive(&mut self, now: Duration, id: ConnId, bytes: &[u8]) -> Reading {
        self.set_clock(now);
        let Some(conn) = self.conns.get_mut(id).filter(|_| !self.stopped) else {
            return Reading::Continue;
        };
        conn.heard = self.now;
        if let Phase::Bridge(side) = conn.phase {
            self.bridges[side].heard(self.now);
        }
        self.feed(id, bytes);
        if self.conns[id].paused { Reading::Pause } else { Reading::Continue }
    }

    /// Whether the vault, the disk or the quota is behind.
    #[inline]
    pub(super) fn is_pressed(&self) -> bool {
        self.vault.is_behind() || self.journal.is_behind() || self.quota.full
    }

    /// Lets paused publishers go on, longest waiting first, for as long as there is room.
    pub(super) fn resume_publishers(&mut self) {
        while !self.is_pressed() {
            let Some(id) = self.agenda.paused.pop_front() else { return };
            self.resume(id);
        }
    }

    /// Reads what a paused connection has sent, and has the driver go on unless it pauses again.
    pub(super) fn resume(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get_mut(id).filter(|conn| conn.paused) else { return };
        (conn.paused, conn.heard) = (false, self.now);
        let held = mem::take(&mut conn.partial);
        self.feed(id, &held);
        match &self.conns[id] {
            conn if conn.paused => {}
            conn if conn.hung_up => self.forget(id),
            _ => self.agenda.actions.push_back(Action::Resume(id)),
        }
    }

    fn feed(&mut self, id: ConnId, mut bytes: &[u8]) {
        let fed = bytes.len();
        let mut result =
            self.complete_partial(id, &mut bytes).and_then(|()| self.consume(id, bytes));
        if !self.conns[id].partial.is_empty() || self.conns[id].room > 0 {
            result = result.and_then(|()| self.find_room(id, fed));
        }
        if let Err(fault) = result.and_then(|()| self.check_backlog_of_replies(id)) {
            self.fail(id, &fault);
        }
    }

    /// Moves from `bytes` only what the unfinished packet lacks, so the rest is read in place.
    fn complete_partial(&mut self, id: ConnId, bytes: &mut &[u8]) -> Result<(), Fault> {
        while !self.conns[id].partial.is_empty() && !self.conns[id].paused {
            if self.is_unwanted(id, &self.conns[id].partial) {
                let head = mem::take(&mut self.conns[id].partial);
                return self.consume(id, &head);
            }
            let size = self.announced_size(id)?;
            let partial = &mut self.conns[id].partial;
            if size == Some(partial.len()) {
                let whole = Bytes::from(mem::take(partial));
                self.scratch.input = (whole.len() >= SHARE_ALONE).then(|| whole.clone());
                let result = self.consume(id, &whole);
                self.scratch.input = None;
                if !self.conns[id].paused {
                    self.release_room(id);
                }
                return result;
            }
            let lacking = size.map_or(1, |size| size - partial.len());
            let (head, rest) = bytes.split_at(lacking.min(bytes.len()));
            if head.is_empty() {
                break;
            }
            partial.reserve_exact(lacking);
            partial.extend_from_slice(head);
            *bytes = rest;
        }
        Ok(())
    }

    pub(super) fn announced_size(&self, id: ConnId) -> Result<Option<usize>, Fault> {
        let conn = &self.conns[id];
        match conn.phase {
            Phase::Vault => match conn.partial.first_chunk().map(|len| u32::from_be_bytes(*len)) {
                Some(len) if len as usize > link::MAX_REPLY => Err(Fault::protocol("a huge frame")),
                len => Ok(len.map(|len| 4 + len as usize)),
            },
            _ => Ok(Frame::announced_size(&conn.partial, self.size_limit(id, &conn.partial))?),
        }
    }

    #[inline]
    fn size_limit(&self, id: ConnId, bytes: &[u8]) -> usize {
        let conn = &self.conns[id];
        match (conn.phase, bytes) {
            (Phase::Opening, _) => self.limits.login_bytes,
            (_, [0x30..=0x3f, ..]) => conn.told.packet_bytes as usize,
            _ => MAX_OTHER_PACKET.min(conn.told.packet_bytes as usize),
        }
    }

    /// Acts on the whole packets in `bytes`, and keeps the rest.
    fn consume(&mut self, id: ConnId, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() && !self.conns[id].paused {
            let (phase, version) = (self.conns[id].phase, self.conns[id].version);
            let slot = match phase {
                Phase::Closing | Phase::Throttled(_) | Phase::Lane(_) | Phase::Reserved(_) => {
                    return Ok(());
                }
                Phase::Vault => match self.on_vault_bytes(bytes)? {
                    Some(size) => {
                        bytes = &bytes[size..];
                        continue;
                    }
                    None => break,
                },
                Phase::Client(slot) => Some(slot),
                Phase::Bridge(side) => match self.pass_over(side, id, bytes) {
                    0 => Some(side.slot()),
                    size => {
                        bytes = &bytes[size..];
                        continue;
                    }
                },
                Phase::Opening | Phase::Dialled(_) => None,
            };
            let Some(frame) = Frame::parse(bytes, self.size_limit(id, bytes))? else { break };
            match slot {
                Some(slot) if frame.is_publish() => {
                    let publish = match Publish::decode(frame, version) {
                        Err(error) if self.conns[id].stock.is_some() => {
                            self.pass_over_malformed(id, &bytes[..frame.size], &error);
                            bytes = &bytes[frame.size..];
                            continue;
                        }
                        decoded => decoded?,
                    };
                    if self.is_pressed() && slot != BRIDGE && self.must_wait(id, &publish) {
                        self.pause(id);
                        break;
                    }
                    self.on_publish(id, slot, &publish)?;
                }
                Some(slot) => self.on_packet(id, slot, frame)?,
                // A will is work for the vault, like a PUBLISH.
                None if self.vault.is_behind() && self.brings_will(id, frame) => {
                    self.pause(id);
                    break;
                }
                None => self.on_first_packet(id, frame)?,
            }
            bytes = &bytes[frame.size..];
        }
        self.conns[id].partial.extend_from_slice(bytes);
        Ok(())
    }

    fn pause(&mut self, id: ConnId) {
        self.conns[id].paused = true;
        self.agenda.paused.push_back(id);
    }

    fn brings_will(&self, id: ConnId, frame: Frame<'_>) -> bool {
        self.conns[id].role() == Some(Role::Client)
            && frame.first_byte == 0x10
            && Connect::decode(frame.body).is_ok_and(|connect| connect.will.is_some())
    }

    fn must_wait(&self, id: ConnId, publish: &Publish<'_>) -> bool {
        if self.open.is_some() {
            return publish.qos != QoS::AtMostOnce || publish.retain;
        }
        // A status takes no room, and matters most when there is none.
        if publish.qos == QoS::AtMostOnce && is_bulletin(publish.topic) {
            return false;
        }
        // A paused reader could acknowledge nothing, so a full log refuses its requests instead.
        if self.conns[id].role() == Some(Role::Reader) {
            return self.vault.is_behind();
        }
        // Control messages may overrun the quota a little: renewing a certificate can be the very
        // thing that brings the uplink back.
        let margin =
            self.journal.size() < self.journal.max_bytes.saturating_add(self.journal.segment_bytes);
        self.vault.is_behind() || self.journal.is_behind() || !(margin && is_control(publish.topic))
    }

    fn on_first_packet(&mut self, id: ConnId, frame: Frame<'_>) -> Result<(), Fault> {
        let conn = &mut self.conns[id];
        if let Phase::Dialled(side) = conn.phase {
            let packet = Packet::decode(frame, conn.version)?;
            return self.on_link_answer(side, id, packet);
        }
        if conn.extras.as_ref().is_some_and(|extras| extras.challenge.is_some()) {
            return match Packet::decode(frame, Version::V5)? {
                Packet::Auth(auth) => self.on_auth(id, &auth),
                _ => Err(Fault::protocol("a packet came in place of AUTH")), // [MQTT-3.1.2-30]
            };
        }
        if frame.first_byte != 0x10 {
            conn.version = Version::V311;
            return Err(Fault::protocol("the first packet is not CONNECT")); // [MQTT-3.1.0-1]
        }
        // Clients of other versions understand a refusal in the older format.
        conn.version = Connect::version_of(frame.body).unwrap_or(Version::V311);
        self.on_connect(id, &Connect::decode(frame.body)?, frame.body)
    }

    fn on_packet(&mut self, id: ConnId, slot: Slot, frame: Frame<'_>) -> Result<(), Fault> {
        let packet = match (Packet::decode(frame, self.conns[id].version)?, Side::of(slot)) {
            (Packet::Ack(ack), _) => return self.on_ack(id, slot, ack, frame),
            (packet, Some(side)) => return self.on_link_packet(side, id, packet),
            (packet, None) => packet,
        };
        match packet {
            Packet::Subscribe(subscribe) => self.on_subscribe(id, slot, &subscribe),
            Packet::Unsubscribe(unsubscribe) => self.on_unsubscribe(id, slot, &unsubscribe),
            Packet::Disconnect(notice) => self.on_disconnect(id, slot, &notice),
            Packet::Auth(auth) => self.on_auth(id, &auth),
            Packet::PingReq => {
                self.conns.send(id, &Packet::PingResp);
                Ok(())
            }
            _ => Err(Fault::protocol("a second CONNECT, or a packet that only servers send")),
        }
    }

    /// Keeps a client that sends requests and reads no replies from using memory without end.
    fn check_backlog_of_replies(&self, id: ConnId) -> Result<(), Fault> {
        let conn = &self.conns[id];
        let flooded = conn.queued() > 2 * self.control_allowance()
            || conn.replies.len() > MAX_REPLIES
            || conn.reply_bytes > MAX_REPLY_BYTES;
        match conn.phase {
            Phase::Client(_) | Phase::Bridge(_) if flooded => {
                Err(Fault::new(Reason::QUOTA_EXCEEDED, "unread", "it does not read its replies"))
            }
            _ => Ok(()),
        }
    }
}
