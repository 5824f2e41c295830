//! Gap repair, as `sealmq_wire::repair` describes it: what a reader has missed is found in the log a
//! turn at a time, and sent to its inbox.

use std::collections::VecDeque;
use std::io;

use foldhash::HashMap;
use sealmq_store::Position;
use sealmq_wire::control::{inbox, subject};
use sealmq_wire::envelope::{Flags, StreamId};
use sealmq_wire::repair::{
    MAX_BYTES, MAX_ENVELOPES, MAX_TAILS, MAX_WANTS, Order, Resent, Survey, Want,
};
use sealmq_wire::topic::any_covers;
use sealmq_wire::{MemberId, Micros, versioned};

use super::Core;
use super::backlog::TURN;
use super::timers::Timer;
use crate::Side;
use crate::state::Millis;
use crate::state::record::Message;

/// The most orders that wait, of one reader and in all. A reader that gets no answer asks again.
const MAX_JOBS: (usize, usize) = (4, 1024);
const JOB_LIFE: Millis = 30_000;
/// An answer is cut once its search has read this much. The next goes on from there.
const MAX_SEARCH: u64 = 64 << 20;
/// A survey is cut once it has looked at so many streams.
const MAX_SURVEYED: usize = 4096;
/// The most streams with bookmarks, and the most bookmarks in each.
const MAX_BOOKMARKS: (usize, usize) = (4096, 2 * MAX_WANTS);
/// How long to wait for a link that is busy.
const BUSY_RETRY: Millis = 20;

#[derive(Default)]
pub(super) struct Repairs {
    /// They take turns.
    jobs: VecDeque<Job>,
    /// By reader and stream, newest first.
    bookmarks: HashMap<(String, MemberId, StreamId), VecDeque<Bookmark>>,
}

struct Job {
    order: Order,
    /// The link that it came by.
    side: Option<Side>,
    /// The reader's `data/GATEWAY_ID/`, which each topic follows.
    prefix: String,
    /// One for each want.
    hunts: Vec<Hunt>,
    position: Position,
    /// What lies from here on, the link has yet to carry.
    carried: Position,
    searched: u64,
    /// How many envelopes have been sent, and their bytes.
    sent: (usize, usize),
    ends: Millis,
}

/// The search for one want.
#[derive(Default)]
struct Hunt {
    /// How many of its messages are still to be passed, and where they may lie.
    left: u64,
    from: Position,
    until: Position,
    /// Every one that has been sent has a lower sequence number than this.
    above: u64,
    sent: u32,
}

/// Where a search was cut: no message in its run that is as late as `since` lies before `position`.
struct Bookmark {
    first: u64,
    last: u32,
    since: Micros,
    position: Position,
}

impl Job {
    /// Where the next message that it wants may lie, unless there is none.
    fn next(&self) -> Option<Position> {
        let open = self.hunts.iter().filter(|hunt| hunt.is_open(self.position));
        open.map(|hunt| hunt.from.max(self.position)).min()
    }

    fn is_spent(&self) -> bool {
        self.sent.0 >= MAX_ENVELOPES || self.sent.1 >= MAX_BYTES || self.searched >= MAX_SEARCH
    }
}

impl Hunt {
    fn is_open(&self, position: Position) -> bool {
        self.left > 0 && position <= self.until
    }
}

impl Core {
    pub(super) fn take_order(&mut self, mut order: Order, side: Option<Side>) {
        let Some(node) = self.seen.node else { return };
        order.resend.wants.truncate(MAX_WANTS);
        let hunts = order
            .resend
            .wants
            .iter()
            .map(|want| self.plan_hunt(node, &order.reader, want))
            .collect();
        let prefix = inbox(&order.home, &order.reader, &format!("{}/{node}/", subject::DATA));
        let (position, ends) = (self.journal.log.start(), self.now + JOB_LIFE);
        let mut job = Job {
            order,
            side,
            prefix,
            hunts,
            position,
            carried: 0,
            searched: 0,
            sent: (0, 0),
            ends,
        };
        if job.next().is_none() {
            return self.conclude(&job);
        }
        job.carried = self.carried(side);
        let jobs = &mut self.repairs.jobs;
        let same_reader =
            || jobs.iter().enumerate().filter(|(_, it)| it.order.reader == job.order.reader);
        if same_reader().any(|(_, it)| it.order == job.order) {
            return;
        }
        let oldest = same_reader().min_by_key(|(_, it)| it.ends).map(|(index, _)| index);
        if let Some(index) = oldest.filter(|_| same_reader().count() >= MAX_JOBS.0) {
            jobs.remove(index);
        }
        if jobs.len() < MAX_JOBS.1 {
            jobs.push_back(job);
            self.timers.set_earliest(Timer::Repair, self.now + 1);
        }
    }

    /// Gives a turn to the next order whose link can take an answer.
    pub(super) fn repair(&mut self) {
        let now = self.now;
        self.repairs.jobs.retain(|job| now < job.ends);
        let is_free = |job: &Job| {
            job.side.is_none_or(|side| {
                self.sessions[side.slot()].conn.is_some_and(|id| self.is_draining(id))
            })
        };
        let chosen = self.repairs.jobs.iter().position(is_free);
        if let Some(mut job) = chosen.and_then(|index| self.repairs.jobs.remove(index)) {
            match self.with_buffers(|core, record, _| core.search(&mut job, record)) {
                Ok(false) => self.repairs.jobs.push_back(job),
                // A failed read has raised its alarm, and the answer says that it was cut.
                Ok(true) | Err(_) => self.conclude(&job),
            }
        }
        if !self.repairs.jobs.is_empty() {
            self.timers.set_earliest(Timer::Repair, now + chosen.map_or(BUSY_RETRY, |_| 1));
        }
    }

    fn plan_hunt(&self, node: MemberId, reader: &str, want: &Want) -> Hunt {
        let Want { device, stream, first, last, since, .. } = *want;
        let Some(extent) = self.seen.extent(&(node, device, stream), first, last) else {
            return Hunt::default();
        };
        let bookmarks = self.repairs.bookmarks.get(&(reader.into(), device, stream));
        let applies =
            |it: &&Bookmark| it.first <= first.into() && last <= it.last && it.since <= since;
        let marked = bookmarks.into_iter().flatten().filter(applies).map(|it| it.position).max();
        let from = self.landmarks.start(since, *extent.positions.start()).max(marked.unwrap_or(0));
        let until = *extent.positions.end();
        Hunt {
            left: if from <= until { extent.count } else { 0 },
            from,
            until,
            above: first.into(),
            sent: 0,
        }
    }

    /// Goes on for one turn, and says whether the answer is ready.
    fn search(&mut self, job: &mut Job, record: &mut Vec<u8>) -> io::Result<bool> {
        let mut budget = TURN;
        self.journal.misses = 0;
        while budget > 0 {
            let Some(from) = job.next().filter(|from| *from < job.carried && !job.is_spent())
            else {
                return Ok(true);
            };
            let Some(span) = self.read(from, record)? else {
                job.position = Position::MAX;
                return Ok(true);
            };
            self.charge(&mut budget, record.len());
            job.position = span.next;
            job.searched += record.len() as u64;
            if let Some(message) = Message::published(record) {
                self.resend_if_wanted(job, &message);
            }
        }
        Ok(false)
    }

    fn resend_if_wanted(&mut self, job: &mut Job, message: &Message<'_>) {
        // On a per-reader channel the reader gets its own copy, never the vault's record.
        let topic = if message.sealed {
            Some(message.topic)
        } else {
            message.topic.strip_prefix(&job.prefix)
        };
        let Some((topic, header)) = topic.and_then(|topic| Some((topic, message.header()?))) else {
            return;
        };
        let origin = header.origin;
        let wanted = |(want, _): &(&Want, &mut Hunt)| {
            (want.device, want.stream) == (origin.device, origin.stream)
                && (want.first..=want.last).contains(&origin.sequence)
                && self.seen.node == Some(header.gateway)
        };
        let mut sends = false;
        for (want, hunt) in job.order.resend.wants.iter().zip(&mut job.hunts).filter(wanted) {
            hunt.left = hunt.left.saturating_sub(message.sealed.into());
            // The vault has checked the reader's right to the want's topic, not to its stream.
            let due = want.topic == topic
                && header.gateway_time >= want.since
                && header.flags.has(Flags::PRIVATE) != message.sealed
                && message.expires().is_none_or(|at| self.now < at);
            hunt.above = hunt.above.max(if due { u64::from(origin.sequence) + 1 } else { 0 });
            hunt.sent += u32::from(due);
            sends |= due;
        }
        if sends {
            job.sent = (job.sent.0 + 1, job.sent.1 + message.payload.len());
            self.report.counters.resent += 1;
            self.send_to_reader(job.side, &format!("{}{topic}", job.prefix), message.payload);
        }
    }

    fn conclude(&mut self, job: &Job) {
        let Order { home, reader, resend } = &job.order;
        let sent = job.hunts.iter().map(|hunt| hunt.sent).collect();
        let mut answer =
            Resent { nonce: resend.nonce, sent, cut: job.next().is_some(), ..Resent::default() };
        let bookmarks = &mut self.repairs.bookmarks;
        let unfinished =
            |(_, hunt): &(_, &Hunt)| hunt.is_open(job.position) && hunt.from < job.position;
        for (want, hunt) in resend.wants.iter().zip(&job.hunts).filter(unfinished) {
            if bookmarks.len() >= MAX_BOOKMARKS.0 {
                bookmarks.clear();
            }
            let marks = bookmarks.entry((reader.clone(), want.device, want.stream)).or_default();
            marks.truncate(MAX_BOOKMARKS.1 - 1);
            let Want { last, since, .. } = *want;
            marks.push_front(Bookmark { first: hunt.above, last, since, position: job.position });
        }
        if let Some(survey) = &resend.survey {
            self.survey(survey, job.side, &mut answer);
        }
        let what = format!("{}/{}", subject::RESENT, self.seen.node.unwrap_or_default());
        self.send_to_reader(job.side, &inbox(home, reader, &what), &versioned::encode(&answer));
    }

    fn survey(&self, survey: &Survey, side: Option<Side>, answer: &mut Resent) {
        answer.surveyed = survey.after;
        let mut carried = None;
        for (index, (time, position, tail)) in self.seen.quiet_after(survey.after).enumerate() {
            if position >= *carried.get_or_insert_with(|| self.carried(side)) {
                return;
            }
            if index >= MAX_SURVEYED || answer.tails.len() >= MAX_TAILS {
                return answer.cut = true;
            }
            answer.surveyed = time;
            if any_covers(&survey.filters, &tail.topic) {
                answer.tails.push(tail);
            }
        }
    }

    /// How much of the log has had its chance to reach a reader that asks by this link.
    fn carried(&self, side: Option<Side>) -> Position {
        let used = |link: &Side| side.is_some_and(|side| side == *link || self.bridges.shared);
        let floor = |link: Side| self.sessions[link.slot()].floor(self.journal.log.start());
        Side::BOTH
            .into_iter()
            .filter(used)
            .filter_map(floor)
            .min()
            .unwrap_or(self.journal.log.end())
    }

    fn send_to_reader(&mut self, side: Option<Side>, topic: &str, payload: &[u8]) {
        let (up, across) = (side == Some(Side::Up), side == Some(Side::Ward));
        self.distribute(&Message { up, across, ..Message::new(topic, payload, self.now) });
    }
}
