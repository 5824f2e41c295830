//! Sealed readings that wait for their receipts.
//!
//! The spool is a log of two kinds of record: a message, and a mark that every message before some
//! position has been answered. A mark that is lost only causes a resend, which the broker drops.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sealmq_store::{Cursor, Disk, Log, Position, SyncJob};
use sealmq_wire::envelope::DeviceHeader;

const MESSAGE: u8 = 1;
const MARK: u8 = 2;
const SEGMENT: u64 = 8 << 20;
/// A message is synced here unless its receipt comes within this time. Either way it is then on a
/// disk, and a device with a healthy link spares its flash most syncs.
const SYNC_AFTER: Duration = Duration::from_millis(20);

pub(crate) struct Spool {
    log: Log,
    cursor: Cursor,
    /// Every message before this has been answered.
    answered: Position,
    marked: Position,
    /// The end of the last message.
    last: Position,
    /// How many messages are at or after `answered`.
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
    /// The position after it.
    pub next: Position,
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
            cursor,
            answered,
            marked: answered,
            last: answered,
            pending: 0,
            damaged: 0,
            due: None,
        };
        spool.recount()?;
        spool.cursor.take_skipped();
        Ok(spool)
    }

    /// Adds a message, whose envelope `fill` appends to the buffer.
    pub fn push(&mut self, now: Duration, topic: &str, fill: impl FnOnce(&mut Vec<u8>)) {
        self.log.append_with(|out| {
            out.push(MESSAGE);
            out.extend_from_slice(&(topic.len() as u16).to_be_bytes());
            out.extend_from_slice(topic.as_bytes());
            fill(out);
        });
        (self.last, self.pending) = (self.log.end(), self.pending + 1);
        self.due.get_or_insert((self.last, now + SYNC_AFTER));
    }

    /// The next message to send.
    pub fn next<T>(&mut self, take: impl FnOnce(Spooled<'_>) -> T) -> io::Result<Option<T>> {
        while self.cursor.position() < self.last {
            let Some(record) = self.cursor.next(&self.log)? else { break };
            if let Some(message) = parse(record.body, record.next) {
                return Ok(Some(take(message)));
            }
        }
        Ok(None)
    }

    /// Goes back to the oldest unanswered message.
    pub fn rewind(&mut self) {
        self.cursor.seek(self.answered);
    }

    /// Notes that the oldest message, which ends at `next`, has been answered.
    pub fn answer(&mut self, now: Duration, next: Position) {
        (self.answered, self.pending) = (next, self.pending.saturating_sub(1));
        self.due.get_or_insert((next, now + SYNC_AFTER));
    }

    /// Notes that nothing is in flight or left to send.
    pub fn settle(&mut self) {
        (self.answered, self.pending) = (self.last, 0);
    }

    /// The bytes found damaged since the last call, if any were.
    pub fn take_damage(&mut self) -> Option<u64> {
        Some(std::mem::take(&mut self.damaged) + self.cursor.take_skipped())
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
            let epoch = parse(record.body, record.next).map(|message| message.header.epoch);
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
        while other
            .next(|it| {
                self.push(Duration::ZERO, it.topic, |out| out.extend_from_slice(it.envelope))
            })?
            .is_some()
        {
            self.write()?;
        }
        self.damaged += other.cursor.take_skipped();
        self.log.sync()
    }

    fn recount(&mut self) -> io::Result<()> {
        self.rewind();
        while let Some(record) = self.cursor.next(&self.log)? {
            if parse(record.body, record.next).is_some() {
                (self.last, self.pending) = (record.next, self.pending + 1);
            }
        }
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

fn parse(body: &[u8], next: Position) -> Option<Spooled<'_>> {
    let [MESSAGE, high, low, rest @ ..] = body else { return None };
    let (topic, envelope) = rest.split_at_checked(u16::from_be_bytes([*high, *low]).into())?;
    Some(Spooled {
        topic: str::from_utf8(topic).ok()?,
        envelope,
        header: DeviceHeader::parse(envelope).ok()?,
        next,
    })
}
