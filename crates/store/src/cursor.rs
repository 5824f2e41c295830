//! Reading the log in order, past any damage.

use std::io;
use std::sync::Arc;

use crate::disk::File;
use crate::log::{Log, Position, Segment};
use crate::record::{Header, MAGIC, RECORD_OVERHEAD};
use crate::recover::file_name;

/// A cursor's first read; each further one doubles, up to [`LONGEST_READ`]. Looking up one record
/// is then cheap, and a long scan makes few calls.
const FIRST_READ: usize = 4 << 10;
const LONGEST_READ: usize = 128 << 10;

/// A place in a [`Log`], with a read buffer. A new one allocates nothing.
#[derive(Default)]
pub struct Cursor {
    position: Position,
    skipped: u64,
    /// The open file of an older segment, and that segment's start.
    file: Option<(Position, Arc<dyn File>)>,
    window: Window,
}

/// An intact record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    /// Where it starts.
    pub position: Position,
    /// Where it ends.
    pub next: Position,
    /// Its body.
    pub body: &'a [u8],
}

impl Cursor {
    /// A cursor at the start or end of a record or segment. One that is before the oldest segment
    /// moves up to it.
    pub fn at(position: Position) -> Self {
        Self { position, ..Self::default() }
    }

    /// Where the next read starts.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Moves, keeping the buffer.
    pub fn seek(&mut self, position: Position) {
        self.position = position;
    }

    /// The damaged or missing bytes that it has passed since the last call. Report them.
    pub fn take_skipped(&mut self) -> u64 {
        std::mem::take(&mut self.skipped)
    }

    /// How often it has had to read a file since the last call.
    pub fn take_reads(&mut self) -> usize {
        std::mem::take(&mut self.window.reads)
    }

    /// The next intact record, written or not, or `None` at the end of the log.
    pub fn next<'a>(&'a mut self, log: &'a Log) -> io::Result<Option<Record<'a>>> {
        self.position = self.position.max(log.start());
        while self.position < log.written {
            let index = log.segments.partition_point(|segment| segment.end <= self.position);
            let segment = log.segments[index];
            self.skipped += segment.start.saturating_sub(self.position);
            self.position = self.position.max(segment.start + MAGIC.len() as u64);
            let file = match &self.file {
                _ if segment == log.active() => &log.file,
                Some((start, file)) if *start == segment.start => file,
                _ => {
                    &self.file.insert((segment.start, log.disk.open(&file_name(segment.start))?)).1
                }
            };
            let Some((position, header)) = self.window.find(&**file, segment, self.position)?
            else {
                self.skipped += segment.end.saturating_sub(self.position);
                self.position = self.position.max(segment.end);
                continue;
            };
            self.skipped += position - self.position;
            let body = &self.window.from(position)[RECORD_OVERHEAD..][..header.len];
            self.position = position + (RECORD_OVERHEAD + header.len) as u64;
            return Ok(Some(Record { position, next: self.position, body }));
        }
        let position = self.position;
        let pending = log.pending.get((position - log.written) as usize..).unwrap_or_default();
        let Some(header) = Header::decode(position, pending) else { return Ok(None) };
        self.position += (RECORD_OVERHEAD + header.len) as u64;
        let body = &pending[RECORD_OVERHEAD..][..header.len];
        Ok(Some(Record { position, next: self.position, body }))
    }
}

/// Some bytes of one segment.
#[derive(Default)]
pub(crate) struct Window {
    start: Position,
    len: usize,
    buffer: Vec<u8>,
    reads: usize,
}

impl Window {
    /// Finds the first intact record of `segment` at or after `from`, and leaves it in the window.
    pub fn find(
        &mut self,
        file: &dyn File,
        segment: Segment,
        from: Position,
    ) -> io::Result<Option<(Position, Header)>> {
        let mut position = from;
        while position + RECORD_OVERHEAD as u64 <= segment.end {
            let bytes = self.load(file, segment, position, RECORD_OVERHEAD)?;
            let Some(header) = Header::decode(position, bytes) else {
                position += 1;
                continue;
            };
            let len = RECORD_OVERHEAD + header.len;
            if position + len as u64 > segment.end {
                break;
            }
            if header.matches(&self.load(file, segment, position, len)?[RECORD_OVERHEAD..len]) {
                return Ok(Some((position, header)));
            }
            position += len as u64;
        }
        Ok(None)
    }

    fn from(&self, position: Position) -> &[u8] {
        &self.buffer[(position - self.start) as usize..self.len]
    }

    /// At least `len` bytes from `position`, which the segment must have.
    fn load(
        &mut self,
        file: &dyn File,
        segment: Segment,
        position: Position,
        len: usize,
    ) -> io::Result<&[u8]> {
        if position < self.start || position + len as u64 > self.start + self.len as u64 {
            let room = (2 * self.buffer.len()).clamp(FIRST_READ, LONGEST_READ).max(len);
            let len = room.min((segment.end - position) as usize);
            if self.buffer.len() < len || self.buffer.len() > room {
                self.buffer = vec![0; room];
            }
            self.len = 0;
            self.reads += 1;
            file.read_at(&mut self.buffer[..len], position - segment.start)?;
            (self.start, self.len) = (position, len);
        }
        Ok(self.from(position))
    }
}
