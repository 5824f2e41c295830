//! The log as the core uses it: appends, group commit, segment changes and reads.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use sealmq_store::{Cursor, Damage, Disk, Log, Position};
use sealmq_wire::versioned;

use super::memory::MemoryDisk;
use super::record::{Event, Message};
use super::{Millis, millis};
use crate::Retention;

/// The checkpoint's file, beside the log.
pub(crate) const CHECKPOINT: &str = "checkpoint";

/// A restart reads about one segment twice, which this keeps to tens of milliseconds.
const MAX_SEGMENT: u64 = 64 << 20;
/// A log in memory has small segments, so that it reuses the same few pages.
const MEMORY_SEGMENT: u64 = 1 << 20;
const MEMORY_LOG: u64 = 128 << 20;
/// Publishers wait while this much is unsynced, which bounds memory and the length of a sync.
const MAX_UNSYNCED: u64 = 16 << 20;
/// So many subscribers can catch up from different places, each with a warm read buffer.
const CURSORS: usize = 16;
const READ_AHEAD: u64 = 128 << 10;

pub(crate) struct Journal {
    pub log: Log,
    /// `None` if the log is only in memory.
    pub disk: Option<Arc<dyn Disk>>,
    pub max_bytes: u64,
    pub max_age: Millis,
    pub segment_bytes: u64,
    /// The end of each full segment, and when it filled.
    pub filled: VecDeque<(Position, Millis)>,
    /// When the current segment began.
    pub began: Millis,
    /// Something waits for the log to be durable up to here.
    pub wanted: Position,
    pub syncing: bool,
    /// A restart replays from here, so nothing later may be removed.
    pub checkpointed: Position,
    pub checkpoint_due: bool,
    /// Why the last write failed, until one succeeds.
    pub failure: Option<io::ErrorKind>,
    /// Whether that write was part of a sync, so that only another sync can show it to be over.
    pub sync_refused: bool,
    /// Whether to leave the disk alone until the next retry.
    pub resting: bool,
    /// Damaged bytes that reads have stepped over.
    pub skipped: u64,
    /// Reads that missed their cursor's buffer, and so may have waited for the disk.
    pub misses: usize,
    /// Most recently used first.
    cursors: VecDeque<Cursor>,
}

/// Where a record lies.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub position: Position,
    pub next: Position,
}

impl Journal {
    pub fn open(
        disk: Option<Arc<dyn Disk>>,
        retention: &Retention,
    ) -> io::Result<(Self, Option<Damage>)> {
        let (log, damage) =
            Log::open(disk.clone().unwrap_or_else(|| Arc::new(MemoryDisk::default())))?;
        let mut journal = Self {
            log,
            disk,
            max_bytes: 0,
            max_age: 0,
            segment_bytes: 0,
            filled: VecDeque::new(),
            began: 0,
            wanted: 0,
            syncing: false,
            checkpointed: 0,
            checkpoint_due: false,
            failure: None,
            sync_refused: false,
            resting: false,
            skipped: 0,
            misses: 0,
            cursors: VecDeque::new(),
        };
        journal.keep(retention);
        Ok((journal, damage))
    }

    /// Sets how much is kept.
    pub fn keep(&mut self, retention: &Retention) {
        let (max_bytes, segment) = match self.disk {
            Some(_) => (retention.max_bytes, MAX_SEGMENT),
            None => (retention.max_bytes.min(MEMORY_LOG), MEMORY_SEGMENT),
        };
        (self.max_bytes, self.max_age) = (max_bytes, millis(retention.max_age));
        self.segment_bytes = segment.min(max_bytes / 16);
    }

    #[inline]
    pub fn is_durable(&self) -> bool {
        self.disk.is_some()
    }

    pub fn size(&self) -> u64 {
        self.log.end() - self.log.start()
    }

    #[inline]
    pub fn append(&mut self, message: &Message<'_>) -> Position {
        self.log.append_with(|out| message.encode(out))
    }

    pub fn note(&mut self, event: &Event) {
        if self.is_durable() {
            self.log.append(&[&versioned::encode(event)]);
        }
    }

    /// Asks for a sync, and gives the position that is durable once everything so far is.
    #[inline]
    pub fn commit(&mut self) -> Position {
        if self.is_durable() {
            self.wanted = self.log.end();
        }
        self.wanted
    }

    /// Whether publishers should wait for the disk.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.failure.is_some() || self.has_much_unsynced()
    }

    /// Whether the disk fails, or lags by more than waiting publishers can account for.
    pub fn is_stuck(&self) -> bool {
        self.failure.is_some() || self.log.end() - self.log.synced() > 4 * MAX_UNSYNCED
    }

    /// Whether there is a reason to sync. Records that nobody waits for are one once they pile up.
    pub fn wants_sync(&self) -> bool {
        self.wanted > self.log.synced() || self.checkpoint_due || self.has_much_unsynced()
    }

    #[inline]
    fn has_much_unsynced(&self) -> bool {
        self.is_durable() && self.log.end() - self.log.synced() > MAX_UNSYNCED
    }

    /// Whether the current segment is large or old enough to be closed.
    pub fn is_segment_full(&self, now: Millis) -> bool {
        let len = self.log.end() - self.log.active().start;
        let holds_records = len > sealmq_store::RECORD_OVERHEAD as u64;
        len >= self.segment_bytes || holds_records && now >= self.began + self.max_age / 16
    }

    pub fn roll(&mut self, now: Millis) -> io::Result<()> {
        self.log.roll()?;
        self.filled.push_back((self.log.active().start, now));
        self.began = now;
        self.checkpoint_due = self.is_durable();
        Ok(())
    }

    pub fn remove_before(&mut self, end: Position) -> io::Result<()> {
        // A cursor would keep a removed file's space in use.
        self.cursors.clear();
        self.log.remove_before(end)?;
        while self.filled.pop_front_if(|(filled, _)| *filled <= end).is_some() {}
        // Otherwise a power cut could bring back an older segment, and with it a gap.
        self.disk.as_ref().map_or(Ok(()), |disk| disk.sync())
    }

    /// Copies into `body` the first intact record at or after `from`.
    pub fn read(&mut self, from: Position, body: &mut Vec<u8>) -> io::Result<Option<Span>> {
        let near = |cursor: &Cursor| cursor.position().abs_diff(from) < READ_AHEAD;
        match self.cursors.iter().position(near) {
            Some(index) => self.cursors.swap(0, index),
            None => {
                self.cursors.truncate(CURSORS - 1);
                self.cursors.push_front(Cursor::default());
            }
        }
        let cursor = &mut self.cursors[0];
        cursor.seek(from);
        body.clear();
        let span = cursor.next(&self.log)?.map(|record| {
            body.extend_from_slice(record.body);
            Span { position: record.position, next: record.next }
        });
        self.skipped += cursor.take_skipped();
        self.misses += if self.disk.is_some() { cursor.take_reads() } else { 0 };
        if body.len() as u64 > READ_AHEAD {
            // Its buffer has grown to the size of this record.
            self.cursors.pop_front();
        }
        Ok(span)
    }
}
