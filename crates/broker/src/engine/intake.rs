//! The memory for large packets that have not all arrived.
//!
//! A packet is given room for its whole length or none, so one that has room can always finish.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use foldhash::HashMap;
use sealmq_mqtt::Reason;
use sealmq_wire::MemberId;

use super::Core;
use super::input::Fault;
use super::timers::Timer;
use crate::ConnId;
use crate::state::Millis;
use crate::state::connection::Phase;

/// Packets up to these sizes need no room, after login and before it.
const SMALL: usize = 64 << 10;
const SMALL_LOGIN: usize = 4 << 10;
/// While others wait, a connection that has room must send `PROGRESS` bytes in each `PERIOD`.
const PROGRESS: usize = 16 << 10;
const PERIOD: Millis = 10_000;

#[derive(Default)]
pub(super) struct Intake {
    holders: BTreeMap<ConnId, Holder>,
    total: usize,
    by_owner: HashMap<Owner, usize>,
    /// Paused connections and the room that each needs, longest waiting first.
    waiting: VecDeque<(ConnId, usize)>,
    /// Whether one of those waits for the total, so that later packets must not pass it.
    exhausted: bool,
    /// Whether room has been freed since they were looked at.
    pub due: bool,
}

/// A principal, or `None` for everyone who has not logged in.
type Owner = Option<MemberId>;

struct Holder {
    owner: Owner,
    /// The bytes that it has sent in this period.
    progress: usize,
}

impl Core {
    /// Finds room for the packet that a connection is left with after `fed` bytes, or pauses it.
    pub(super) fn find_room(&mut self, id: ConnId, fed: usize) -> Result<(), Fault> {
        let small = match self.conns[id].phase {
            _ if self.conns[id].paused => return Ok(()),
            Phase::Client(_) => SMALL,
            Phase::Opening => SMALL_LOGIN,
            _ => return Ok(()),
        };
        let size = self.announced_size(id)?.filter(|size| *size > small).unwrap_or(0);
        if size == self.conns[id].room {
            if let Some(holder) = self.intake.holders.get_mut(&id) {
                holder.progress = holder.progress.saturating_add(fed);
            }
            return Ok(());
        }
        self.release_room(id);
        if size > 0 && (self.intake.exhausted || !self.take_room(id, size)) {
            self.conns[id].paused = true;
            self.intake.waiting.push_back((id, size));
            self.timers.set_earliest(Timer::Intake, self.now + PERIOD);
        }
        Ok(())
    }

    pub(super) fn release_room(&mut self, id: ConnId) {
        let size = mem::take(&mut self.conns[id].room);
        let intake = &mut self.intake;
        if size > 0
            && let Some(Holder { owner, .. }) = intake.holders.remove(&id)
        {
            intake.total -= size;
            intake.by_owner.entry(owner).and_modify(|held| *held -= size);
            intake.due = !intake.waiting.is_empty();
        }
    }

    /// Resumes the waiting connections that there is room for now.
    pub(super) fn share_out_room(&mut self) {
        if !mem::take(&mut self.intake.due) {
            return;
        }
        self.intake.exhausted = false;
        let (mut waiting, mut admitted) = (mem::take(&mut self.intake.waiting), Vec::new());
        waiting.retain(|&(id, size)| {
            if !self.conns.get(id).is_some_and(|conn| conn.paused) {
                return false;
            }
            let fits = !self.intake.exhausted && self.take_room(id, size);
            admitted.extend(fits.then_some(id));
            !fits
        });
        self.intake.waiting = waiting;
        admitted.into_iter().for_each(|id| self.resume(id));
    }

    /// Ends the connections that keep others waiting and send next to nothing.
    pub(super) fn close_stalled_packets(&mut self) {
        self.intake.due = true;
        if self.intake.waiting.is_empty() {
            return;
        }
        for (&id, holder) in &mut self.intake.holders {
            let conn = &self.conns[id];
            if conn.paused {
                holder.progress = PROGRESS;
            } else if mem::take(&mut holder.progress) < PROGRESS {
                let what = format_args!("a connection that stalled in a large packet");
                self.report.refuse(self.now, Some(conn), "stalled_packet", what);
                self.agenda.doomed.push((id, Reason::QUOTA_EXCEEDED));
            }
        }
        self.timers.set_earliest(Timer::Intake, self.now + PERIOD);
    }

    fn take_room(&mut self, id: ConnId, size: usize) -> bool {
        let (conn, intake) = (&mut self.conns[id], &mut self.intake);
        let owner = conn.principal.as_ref().map(|principal| principal.id);
        let held = intake.by_owner.entry(owner).or_default();
        // One packet always fits, however small the limit.
        let over = |held: usize, limit: usize| held > 0 && held + size > limit;
        if self.open.is_none() && over(*held, self.limits.partial_bytes / 4) {
            return false;
        }
        if over(intake.total, self.limits.partial_bytes) {
            intake.exhausted = true;
            return false;
        }
        *held += size;
        intake.total += size;
        conn.room = size;
        // The period that is under way is not held against it.
        intake.holders.insert(id, Holder { owner, progress: PROGRESS });
        true
    }
}
