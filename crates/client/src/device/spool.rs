//! Sealed readings that wait for their receipts.
//!
//! The spool is a log of two kinds of record: a message, and a mark that every message before some
//! position has been answered. A mark that is lost only causes a resend, which the broker drops.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use sealmq_store::{Cursor, Disk, Log, Position, Record, SyncJob};
use sealmq_wire::envelope::{DeviceHeader, Flags};
use sealmq_wire::heartbeat::Progress;
use sealmq_wire::{Micros, SECOND};

use super::lanes::{Lane, Lanes, Span, Spans};

/// The most backfill that is in flight while it is being overtaken, and so the most that a live
/// reading waits behind. A shorter backlog simply goes in order.
pub(crate) const BACKFILL_WINDOW: u64 = 128 << 10;
/// So does one that is younger than this.
const BACKFILL_AGE: Micros = 30 * SECOND;
/// What was spooled up to twice this long before connecting still counts as live.
const RECENT: Duration = Duration::from_secs(2);

const MESSAGE: u8 = 1;
const MARK: u8 = 2;
const SEGMENT: u64 = 8 << 20;
/// A message is synced here unless its receipt comes within this time. Either way it is then on a
/// disk, and a device with a healthy link spares its flash most syncs.
const SYNC_AFTER: Duration = Duration::from_millis(20);

pub(crate) struct Spool {
    log: Log,
    /// One reads in order, and the other ahead.
    cursors: [Cursor; 2],
    lanes: Lanes,
    /// What has been answered beyond `answered`.
    early: Spans,
    /// Two recent ends of the spool, older first, and when it had them.
    recent: [(Position, Duration); 2],
    /// Every message before this has been answered.
    answered: Position,
    marked: Position,
    /// The end of the last message.
    last: Position,
    /// How many messages are unanswered.
    pub pending: u64,
    /// The bytes found damaged in spools that this one has adopted.
    damaged: u64,
    /// What to see synced or answered, and by when.
    due: Option<(Position, Duration)>,
}

pub(crate) struct Spooled<'a> {
    pub topic: &'a str,
    pub envelope: &'a [u8],
    pub header: DeviceHeader,
    pub span: Span,
    /// Whether live readings are overtaking it.
    pub backfill: bool,
}

impl Spool {
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        // A torn tail is normal after a power cut: those readings were never confirmed to anyone.
        let (log, _) = Log::open(disk)?;
        let (mut cursor, mut answered) = (Cursor::at(log.active().start), log.start());
        while let Some(record) = cursor.next(&log)? {
            if let [MARK, position @ ..] = record.body {
                answered = position.try_into().map_or(answered, u64::from_be_bytes);
            }
        }
        let answered = answered.clamp(log.start(), log.end());
        let mut spool = Self {
            log,
            cursors: [cursor, Cursor::default()],
            lanes: Lanes::default(),
            early: Spans::default(),
            recent: [(answered, Duration::ZERO); 2],
            answered,
            marked: answered,
            last: answered,
            pending: 0,
            damaged: 0,
            due: None,
        };
        spool.recount()?;
        spool.cursors[0].take_skipped();
        Ok(spool)
    }

    /// Adds a message, whose envelope `fill` appends to the buffer.
    pub fn push(
        &mut self,
        now: Duration,
        topic: &str,
        urgent: bool,
        fill: impl FnOnce(&mut Vec<u8>),
    ) {
        if urgent {
            self.lanes.add_urgent(self.last);
        }
        if now >= self.recent[1].1 + RECENT {
            self.recent = [self.recent[1], (self.last, now)];
        }
        self.log.append_with(|out| {
            out.push(MESSAGE);
            out.extend_from_slice(&(topic.len() as u16).to_be_bytes());
            out.extend_from_slice(topic.as_bytes());
            fill(out);
        });
        (self.last, self.pending) = (self.log.end(), self.pending + 1);
        self.due.get_or_insert((self.last, now + SYNC_AFTER));
    }

    /// The next message to send, when the device's own time is `time`. Backfill that is being
    /// overtaken is offered only if it `has_room`.
    pub fn next<T>(
        &mut self,
        now: Duration,
        time: Micros,
        has_room: bool,
        take: impl FnOnce(Spooled<'_>) -> T,
    ) -> io::Result<Option<T>> {
        'choosing: while let Some((lane, start)) = self.lanes.choose(self.last, has_room) {
            let cursor = &mut self.cursors[usize::from(lane != Lane::Main)];
            cursor.seek(start);
            while let Some(record) = cursor.next(&self.log)? {
                let Some(mut message) = parse(record, start) else { continue };
                if lane == Lane::Main
                    && self.lanes.live.is_none()
                    && message.header.time + BACKFILL_AGE < time
                {
                    let recent = self.recent.iter().find(|(_, at)| now <= *at + 2 * RECENT);
                    let live = recent.map_or(self.last, |(end, _)| *end);
                    if live > start + BACKFILL_WINDOW {
                        self.lanes.live = Some(live..live);
                        continue 'choosing;
                    }
                }
                message.backfill = lane == Lane::Main && self.lanes.live.is_some();
                self.lanes.took(lane, message.span.clone());
                return Ok(Some(take(message)));
            }
            // The rest is damaged.
            self.lanes.took(lane, start..self.last);
        }
        Ok(None)
    }

    /// Goes back to the oldest unanswered message.
    pub fn rewind(&mut self) {
        self.lanes.rewind(self.answered, &self.early);
    }

    /// Notes that a message has been answered.
    pub fn answer(&mut self, now: Duration, span: Span) {
        self.pending = self.pending.saturating_sub(1);
        if span.start > self.answered {
            return self.early.insert(span);
        }
        self.answered = self.early.consume(span.end.max(self.answered));
        self.lanes.trim(self.answered);
        self.due.get_or_insert((self.answered, now + SYNC_AFTER));
    }

    /// Notes that nothing is in flight or left to send.
    pub fn settle(&mut self) {
        (self.answered, self.pending) = (self.early.consume(self.last), 0);
    }

    /// How far each topic had come among the answered messages that are still in the last segment.
    pub fn earlier(&self) -> io::Result<HashMap<Arc<str>, Progress>> {
        let (mut cursor, mut earlier) = (Cursor::at(self.log.active().start), HashMap::default());
        while let Some(record) = cursor.next(&self.log)?.filter(|it| it.next <= self.answered) {
            if let Some(Spooled { topic, header: DeviceHeader { origin, .. }, .. }) =
                parse(record, 0)
            {
                earlier.insert(
                    topic.into(),
                    Progress { stream: origin.stream, count: origin.sequence + 1 },
                );
            }
        }
        Ok(earlier)
    }

    /// The bytes found damaged since the last call, if any were.
    pub fn take_damage(&mut self) -> Option<u64> {
        Some(std::mem::take(&mut self.damaged) + self.cursors[0].take_skipped())
            .filter(|bytes| *bytes > 0)
    }

    pub fn backlog(&self) -> u64 {
        self.last - self.answered
    }

    /// The lowest epoch among the unanswered messages. Adopted ones may be out of epoch order.
    ///
    /// Older secrets are erased on the strength of this, so the mark is made durable first: otherwise
    /// a crash could bring back messages whose receipts can no longer be checked.
    pub fn oldest_epoch(&mut self) -> io::Result<Option<u16>> {
        self.mark();
        self.log.sync()?;
        let (mut cursor, mut oldest) = (Cursor::at(self.answered), None);
        while let Some(record) = cursor.next(&self.log)? {
            let epoch = parse(record, 0).map(|message| message.header.epoch);
            oldest = oldest.into_iter().chain(epoch).min();
        }
        Ok(oldest)
    }

    /// Hands the messages to the system, so that they outlive this process.
    pub fn write(&mut self) -> io::Result<()> {
        self.log.write()?;
        if self.log.end() - self.log.active().start >= SEGMENT {
            self.roll()?;
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due.map(|(_, at)| at)
    }

    /// Once something is due: writes the mark, and gives a sync to run if one is needed.
    pub fn tend(&mut self, now: Duration) -> io::Result<Option<SyncJob>> {
        let Some((position, _)) = self.due.take_if(|(_, at)| *at <= now) else { return Ok(None) };
        let safe = self.answered.max(self.log.synced());
        if self.last > safe {
            self.due = Some((self.last, now + SYNC_AFTER));
        }
        if self.marked < self.answered {
            self.mark();
            self.log.write()?;
            self.log.remove_before(self.answered)?;
        }
        if position > safe { self.log.sync_job() } else { Ok(None) }
    }

    pub fn synced(&mut self, position: Position) {
        self.log.mark_synced(position);
    }

    /// Syncs now, unless every message has been answered or synced already.
    pub fn sync(&mut self) -> io::Result<()> {
        if self.last > self.answered.max(self.log.synced()) { self.log.sync() } else { Ok(()) }
    }

    /// Leaves the spool durable, and small if it is empty.
    pub fn close(&mut self) -> io::Result<()> {
        if self.pending == 0 && self.log.end() - self.log.start() > 64 << 10 {
            self.answered = self.log.end();
            self.last = self.answered;
            self.roll()?;
        } else if self.marked < self.answered {
            self.mark();
        }
        if self.pending == 0 { self.log.write() } else { self.log.sync() }
    }

    /// Copies the messages of a spool whose process has gone, and syncs them.
    pub fn adopt(&mut self, mut other: Self) -> io::Result<()> {
        let cursor = &mut other.cursors[0];
        cursor.seek(other.answered);
        while let Some(record) = cursor.next(&other.log)? {
            if let Some(Spooled { topic, envelope, header, .. }) = parse(record, 0) {
                let urgent = header.flags.has(Flags::URGENT);
                self.push(Duration::ZERO, topic, urgent, |out| out.extend_from_slice(envelope));
                self.write()?;
            }
        }
        self.damaged += cursor.take_skipped();
        self.log.sync()
    }

    fn recount(&mut self) -> io::Result<()> {
        self.cursors[0].seek(self.answered);
        while let Some(record) = self.cursors[0].next(&self.log)? {
            if let Some(message) = parse(record, self.last) {
                if message.header.flags.has(Flags::URGENT) {
                    self.lanes.add_urgent(self.last);
                }
                (self.last, self.pending) = (record.next, self.pending + 1);
            }
        }
        self.recent = [(self.last, Duration::ZERO); 2];
        self.rewind();
        Ok(())
    }

    /// Each segment starts with a mark, so opening reads only the last.
    fn roll(&mut self) -> io::Result<()> {
        self.log.roll()?;
        self.mark();
        self.log.write()?;
        self.log.remove_before(self.answered)
    }

    fn mark(&mut self) {
        self.log.append(&[&[MARK], &self.answered.to_be_bytes()]);
        self.marked = self.answered;
    }
}

/// The message in a record, if it holds one. The message before it ended at `start`.
fn parse(record: Record<'_>, start: Position) -> Option<Spooled<'_>> {
    let [MESSAGE, high, low, rest @ ..] = record.body else { return None };
    let (topic, envelope) = rest.split_at_checked(u16::from_be_bytes([*high, *low]).into())?;
    Some(Spooled {
        topic: str::from_utf8(topic).ok()?,
        envelope,
        header: DeviceHeader::parse(envelope).ok()?,
        span: start..record.next,
        backfill: false,
    })
}
