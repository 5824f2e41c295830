//! Appending, syncing, starting segments and removing old ones.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use crate::disk::{Disk, File};
use crate::record::{Header, MAX_RECORD, RECORD_OVERHEAD};
use crate::recover::{self, Damage};

/// A place in the log, in bytes since it was made. It never goes back, except that a crash takes
/// the end back to at least the last sync.
pub type Position = u64;

/// An emptied write buffer keeps no more room than this, so that one image does not pin 16 MB.
const KEPT_BUFFER: usize = 4 << 20;

/// A log, open for appending.
///
/// A record moves through three stages: [`append`](Self::append) puts it in memory, where cursors
/// already see it; [`write`](Self::write) hands it to the system, so that it survives SIGKILL
/// (unless the folder is [`direct`](crate::Folder::direct)); a
/// [`SyncJob`] makes it survive a power cut.
pub struct Log {
    pub(crate) disk: Arc<dyn Disk>,
    /// Never empty. The last is the one being written.
    pub(crate) segments: VecDeque<Segment>,
    pub(crate) file: Arc<dyn File>,
    /// The records from `written` on.
    pub(crate) pending: Vec<u8>,
    pub(crate) written: Position,
    synced: Position,
}

/// One file of the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    /// The position of its first byte.
    pub start: Position,
    /// The position after its last written byte.
    pub end: Position,
}

/// A sync that can run on another thread while the log takes more records.
#[must_use]
pub struct SyncJob {
    file: Arc<dyn File>,
    position: Position,
}

impl Log {
    /// Opens the log on `disk`, or starts one. Only the last segment is read. A torn tail is moved
    /// to a file of its own and reported; what remains is synced.
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<(Self, Option<Damage>)> {
        let (segments, file, damage) = recover::open(&*disk)?;
        let end = segments.back().map_or(0, |segment| segment.end);
        Ok((Self { disk, segments, file, pending: Vec::new(), written: end, synced: end }, damage))
    }

    /// Appends a record whose body is `parts` joined, and gives its position.
    pub fn append(&mut self, parts: &[&[u8]]) -> Position {
        self.append_with(|out| parts.iter().for_each(|part| out.extend_from_slice(part)))
    }

    /// Appends a record whose body `fill` adds to the end of the buffer that it is given.
    ///
    /// # Panics
    /// If the body is empty or longer than [`MAX_RECORD`].
    pub fn append_with(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Position {
        let (position, start) = (self.end(), self.pending.len());
        self.pending.extend_from_slice(&[0; RECORD_OVERHEAD]);
        fill(&mut self.pending);
        let (header, body) = self.pending[start..].split_at_mut(RECORD_OVERHEAD);
        assert!((1..=MAX_RECORD).contains(&body.len()), "a record's length is out of range");
        header.copy_from_slice(&Header::encode(position, position - self.synced, body));
        position
    }

    /// Hands the appended records to the system. After an error, such as a full disk, they are
    /// still in memory, and calling again is safe.
    pub fn write(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        self.file.write_at(&self.pending, self.written - self.active().start)?;
        self.written = self.end();
        let last = self.segments.len() - 1;
        self.segments[last].end = self.written;
        self.pending.clear();
        self.pending.shrink_to(KEPT_BUFFER);
        Ok(())
    }

    /// Writes, then gives the job that makes it all durable, or `None` if it already is. Pass the
    /// job's result to [`mark_synced`](Self::mark_synced).
    pub fn sync_job(&mut self) -> io::Result<Option<SyncJob>> {
        self.write()?;
        let job = || SyncJob { file: self.file.clone(), position: self.written };
        Ok((self.synced < self.written).then(job))
    }

    /// Records that a [`SyncJob`] has finished.
    pub fn mark_synced(&mut self, position: Position) {
        self.synced = self.synced.max(position);
    }

    /// Writes and syncs on this thread.
    pub fn sync(&mut self) -> io::Result<()> {
        if let Some(job) = self.sync_job()? {
            self.mark_synced(job.run()?);
        }
        Ok(())
    }

    /// Syncs the current segment and starts another. The caller decides when, so that it can open
    /// each with a summary of those before. After an error the current segment stays in use.
    pub fn roll(&mut self) -> io::Result<()> {
        self.sync()?;
        // Padding and reserved space go, so that the segment ends where the next one starts.
        self.file.truncate(self.written - self.active().start)?;
        self.file.sync()?;
        let (segment, file) = recover::create(&*self.disk, self.written).inspect_err(|_| {
            // The current segment will grow past it. If it cannot go now, the next open drops it.
            drop(self.disk.remove(&recover::file_name(self.written)));
        })?;
        self.segments.push_back(segment);
        (self.file, self.written, self.synced) = (file, segment.end, segment.end);
        Ok(())
    }

    /// Removes the segments that end at or before `position`, except the current one.
    pub fn remove_before(&mut self, position: Position) -> io::Result<()> {
        while self.segments.len() > 1 && self.segments[0].end <= position {
            self.disk.remove(&recover::file_name(self.segments[0].start))?;
            self.segments.pop_front();
        }
        Ok(())
    }

    /// The segments, oldest first.
    pub fn segments(&self) -> &VecDeque<Segment> {
        &self.segments
    }

    /// The segment being written.
    pub fn active(&self) -> Segment {
        self.segments[self.segments.len() - 1]
    }

    /// The start of the oldest segment.
    pub fn start(&self) -> Position {
        self.segments[0].start
    }

    /// The position that the next record will have.
    pub fn end(&self) -> Position {
        self.written + self.pending.len() as u64
    }

    /// Everything before this has been handed to the system.
    pub fn written(&self) -> Position {
        self.written
    }

    /// Everything before this is durable.
    pub fn synced(&self) -> Position {
        self.synced
    }
}

impl SyncJob {
    /// Syncs, and gives the position before which the log is now durable. After an error the system
    /// may have dropped the data, so the log must be opened again, not synced again.
    pub fn run(self) -> io::Result<Position> {
        self.attempt()?
    }

    /// Like [`run`](Self::run), but keeps the two failures apart. The outer one, such as a full
    /// disk, has lost nothing, and a later job may succeed.
    pub fn attempt(self) -> io::Result<io::Result<Position>> {
        self.file.flush()?;
        Ok(self.file.sync().map(|()| self.position))
    }
}
