//! What goes before a backlog: alarms for everyone, and on a link also control messages and, when
//! the backlog is old, live readings.

use std::io;

use sealmq_mqtt::QoS;
use sealmq_wire::LIVE_WITHIN;
use sealmq_wire::envelope::{ChannelHeader, Flags};
use sealmq_wire::topic::is_control;

use super::Core;
use super::backlog::grant_for;
use super::deliver::{Grant, Parcel, Place};
use crate::state::record::Message;
use crate::state::router::Matches;
use crate::state::subject::is_bulletin;
use crate::state::{Millis, Slot};
use crate::{ConnId, Side};

/// Live readings overtake a link's backlog from when its oldest message is this old until it ends.
const OLD_BACKLOG: Millis = 60_000;
/// The most that may be ahead of a link's backlog and of a subscriber's. Each costs 8 bytes.
const MOST_AHEAD: (usize, usize) = (1 << 22, 4096);
/// An old backlog may have in flight what its link took in this long, and so delays the rest by
/// about as much. Any less would starve a link with a long round trip.
const PACE_PERIOD: Millis = 1000;
const LEAST_PACE: u32 = 16 << 10;

/// How fast a link takes its backlog.
pub(super) struct Pace {
    since: Millis,
    /// The bytes acknowledged in this period, and in the one before.
    bytes: (u32, u32),
}

impl Pace {
    /// Counts an acknowledged message, and gives the bytes that may now be in flight.
    pub fn note(&mut self, now: Millis, size: u32) -> u32 {
        if now >= self.since + PACE_PERIOD {
            let before = if now < self.since + 2 * PACE_PERIOD { self.bytes.0 } else { 0 };
            (self.since, self.bytes) = (now, (0, before));
        }
        self.bytes.0 = self.bytes.0.saturating_add(size);
        LEAST_PACE.max(self.bytes.0).max(self.bytes.1)
    }
}

impl Core {
    /// Decides whether live readings overtake a link's backlog.
    pub(super) fn review_backlog(&mut self, side: Side) {
        let session = &self.sessions[side.slot()];
        let Some(id) = session.conn else { return };
        let floor = session.backlog.and_then(|_| session.floor(self.journal.log.start()));
        let Some(floor) = floor else {
            return (self.bridges[side].pace, self.conns[id].pace) = (None, u32::MAX);
        };
        if self.bridges[side].pace.is_none() && self.age_from(side, floor) > Some(OLD_BACKLOG) {
            self.bridges[side].pace = Some(Pace { since: self.now, bytes: (0, 0) });
            self.conns[id].pace = LEAST_PACE;
        }
    }

    /// Takes a QoS 1 message that has just joined a backlog, and sends it first if it may go first.
    pub(super) fn try_overtaking(&mut self, slot: Slot, grant: Grant<'_>, parcel: &mut Parcel<'_>) {
        let (side, message) = (Side::of(slot), parcel.message);
        let overtakes = match message.header() {
            // An unmodified client's values are retained in the order in which they come.
            Some(header) if message.retain && header.flags.has(Flags::ATTESTED) => false,
            Some(header) => {
                let old = side.is_some_and(|side| self.bridges[side].pace.is_some());
                header.flags.has(Flags::URGENT) || old && self.is_live(&header)
            }
            // What overtakes is of no use without its keys.
            None => side.is_some() && (is_control(message.topic) || is_bulletin(message.topic)),
        };
        let (session, most) =
            (&mut self.sessions[slot], side.map_or(MOST_AHEAD.1, |_| MOST_AHEAD.0));
        if !overtakes || session.ahead.len() >= most || message.is_shared_with(session.key) {
            return;
        }
        let next = session.ahead.waiting().next().is_none();
        session.ahead.push(parcel.position);
        if let Some(id) = session.conn.filter(|id| next && self.has_room_ahead(*id, slot)) {
            self.sessions[slot].ahead.mark_sent();
            self.launch(id, slot, grant, parcel, Place::Ahead);
        }
    }

    /// Sends what is to overtake the backlog, and found no room or no connection.
    pub(super) fn send_ahead(
        &mut self,
        id: ConnId,
        slot: Slot,
        record: &mut Vec<u8>,
        matches: &mut Matches,
        budget: &mut usize,
    ) -> io::Result<()> {
        while *budget > 0 && self.has_room_ahead(id, slot) {
            let Some(position) = self.sessions[slot].ahead.waiting().next() else { break };
            let message = self.fetch(position, record)?;
            self.sessions[slot].ahead.mark_sent();
            self.charge(budget, message.map_or(0, |message| message.size()));
            let Some(message) = message else { continue };
            self.rematch(matches, &message, position);
            let grant = grant_for(slot, &message, matches);
            if message.expires().is_some_and(|at| self.now >= at) {
                self.report.counters.timed_out += 1;
            } else if grant.qos != QoS::AtMostOnce {
                let (grant, parcel) = (
                    Grant { qos: QoS::AtLeastOnce, ..grant },
                    &mut Parcel::new(&message, position, 1),
                );
                self.launch(id, slot, grant, parcel, Place::Ahead);
            }
        }
        Ok(())
    }

    /// Whether a later retained value on this message's topic has gone before it.
    pub(super) fn is_overtaken(&self, slot: Slot, message: &Message<'_>) -> bool {
        let value = self.retained.get(message.topic);
        value.is_some_and(|value| self.sessions[slot].ahead.was_sent(value.published))
    }

    fn has_room_ahead(&self, id: ConnId, slot: Slot) -> bool {
        let (window, count) = (&self.sessions[slot].window, self.conns[id].window);
        window.has_room(count, self.limits.in_flight_bytes, true) && self.is_draining(id)
    }

    /// Another gateway's backlog was live when it was resealed, so that time must be recent too.
    fn is_live(&self, header: &ChannelHeader) -> bool {
        let fresh = self.seen.node == Some(header.gateway)
            || self.now <= header.gateway_time / 1000 + OLD_BACKLOG;
        header.flags.has(Flags::TRUSTED_TIME)
            && header.gateway_time.abs_diff(header.device_time) <= LIVE_WITHIN
            && fresh
    }
}
