//! A segment that is written past the system's cache.
//!
//! A busy log touches each page once, so caching it is waste: finding, zeroing and filling those
//! pages was a quarter of a node's CPU time. Here appends gather in memory, and each sync writes
//! them as whole blocks, the last padded with zeroes.

use std::collections::VecDeque;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::{FallocateFlags, OFlags, fallocate};

use crate::disk::{File, lock};
use crate::record::BLOCK;

/// Space is reserved this far ahead, so that a full disk shows before memory has filled.
const RESERVE: u64 = 4 << 20;
/// The last few writes stay in memory, for cursors that are just behind.
const KEPT_CHUNKS: usize = 8;
/// A chunk with more memory than this is freed, not used again.
const LARGEST_REUSED: usize = 4 << 20;
/// One with no more than this is used again, however small the writes.
const ALWAYS_REUSED: usize = 128 << 10;

/// Memory that one segment leaves to the next, which then touches no fresh pages.
pub(crate) type Spares = Arc<Mutex<Vec<Vec<u8>>>>;

pub(crate) struct Direct {
    file: fs::File,
    tail: Mutex<Tail>,
    /// The chunk whose write failed, if any. The lock keeps two writes of the same last block from
    /// passing each other.
    unwritten: Mutex<Option<Arc<Chunk>>>,
    spares: Spares,
}

struct Tail {
    /// What has been handed to a sync, oldest first.
    recent: VecDeque<Arc<Chunk>>,
    /// The last block that was handed over, and all that has been appended since.
    filling: Chunk,
    handed: u64,
    reserved: u64,
}

/// Bytes of the file from a block's start, at an address that is a multiple of the block size.
#[derive(Default)]
struct Chunk {
    start: u64,
    len: usize,
    memory: Vec<u8>,
}

impl Direct {
    /// Fails if the file system cannot do this.
    pub fn open(path: &Path, spares: Spares) -> io::Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(OFlags::DIRECT.bits() as i32)
            .open(path)?;
        let len = file.metadata()?.len();
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, len + BLOCK as u64)?;
        let filling = Chunk::read(&file, len, len)?;
        let tail = Tail { recent: VecDeque::new(), filling, handed: len, reserved: len };
        Ok(Self { file, tail: Mutex::new(tail), unwritten: Mutex::default(), spares })
    }
}

impl File for Direct {
    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.tail).filling.end())
    }

    fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        let tail = lock(&self.tail);
        let kept = || tail.recent.iter().map(|chunk| &**chunk).chain([&tail.filling]);
        let on_disk =
            kept().next().map_or(0, |first| first.start).min(offset + buffer.len() as u64);
        let older =
            (offset < on_disk).then(|| Chunk::read(&self.file, offset, on_disk)).transpose()?;
        for chunk in older.iter().chain(kept()) {
            let Some(bytes) =
                offset.checked_sub(chunk.start).and_then(|at| chunk.bytes().get(at as usize..))
            else {
                continue;
            };
            let len = bytes.len().min(buffer.len());
            buffer[..len].copy_from_slice(&bytes[..len]);
            (buffer, offset) = (&mut buffer[len..], offset + len as u64);
        }
        if buffer.is_empty() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut tail = lock(&self.tail);
        if offset != tail.filling.end() {
            return Err(io::Error::other("a log is written only at its end"));
        }
        let end = (offset + bytes.len() as u64).next_multiple_of(BLOCK as u64);
        if end > tail.reserved {
            fallocate(&self.file, FallocateFlags::KEEP_SIZE, offset, end + RESERVE - offset)?;
            tail.reserved = end + RESERVE;
        }
        tail.filling.extend(bytes);
        Ok(())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.flush()?;
        self.file.set_len(len)?;
        let filling = Chunk::read(&self.file, len, len)?;
        let tail = Tail { recent: VecDeque::new(), filling, handed: len, reserved: len };
        let old = std::mem::replace(&mut *lock(&self.tail), tail);
        old.recent.into_iter().for_each(|chunk| recycle(chunk, &self.spares));
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        let mut unwritten = lock(&self.unwritten);
        let write = |chunk: &Arc<Chunk>| {
            self.file
                .write_all_at(&chunk.aligned()[..chunk.len.next_multiple_of(BLOCK)], chunk.start)
        };
        unwritten.iter().try_for_each(write)?;
        *unwritten = lock(&self.tail).hand_over(&self.spares);
        unwritten.iter().try_for_each(write)?;
        *unwritten = None;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

impl Tail {
    /// Takes what is new, padded, and goes on from its last block in the memory of an old chunk.
    fn hand_over(&mut self, spares: &Spares) -> Option<Arc<Chunk>> {
        if std::mem::replace(&mut self.handed, self.filling.end()) == self.handed {
            return None;
        }
        let large = self.recent.iter().rposition(|chunk| chunk.memory.len() > LARGEST_REUSED);
        let old = large
            .map_or(0, |index| index + 1)
            .max((self.recent.len() + 1).saturating_sub(KEPT_CHUNKS));
        self.recent.drain(..old).for_each(|chunk| recycle(chunk, spares));
        // What a burst has left is freed once the writes are small again.
        let writes = self.recent.iter().map(|chunk| chunk.len).chain([self.filling.len]);
        let useful = (8 * writes.max().unwrap_or(0)).max(ALWAYS_REUSED);
        let spare = lock(spares).pop().filter(|memory| memory.len() <= useful);
        let mut next = Chunk { memory: spare.unwrap_or_default(), ..Chunk::default() };
        let (len, whole) = (self.filling.len, self.filling.len / BLOCK * BLOCK);
        next.start = self.filling.start + whole as u64;
        next.extend(&self.filling.bytes()[whole..]);
        self.filling.aligned_mut()[len..len.next_multiple_of(BLOCK)].fill(0);
        let chunk = Arc::new(std::mem::replace(&mut self.filling, next));
        self.recent.push_back(chunk.clone());
        Some(chunk)
    }
}

impl Chunk {
    /// Reads from the start of the block that holds `from`, up to `to`.
    fn read(file: &fs::File, from: u64, to: u64) -> io::Result<Self> {
        let start = from / BLOCK as u64 * BLOCK as u64;
        let len = (to - start) as usize;
        let mut chunk = Self { start, len, memory: vec![0; len + 2 * BLOCK] };
        if FileExt::read_at(file, &mut chunk.aligned_mut()[..len.next_multiple_of(BLOCK)], start)?
            < len
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(chunk)
    }

    fn end(&self) -> u64 {
        self.start + self.len as u64
    }

    fn bytes(&self) -> &[u8] {
        &self.aligned()[..self.len]
    }

    fn extend(&mut self, bytes: &[u8]) {
        let (from, to) = (self.len, self.len + bytes.len());
        if self.memory.len() < to + 2 * BLOCK {
            let mut larger =
                Self { start: self.start, len: 0, memory: vec![0; to + to / 2 + 2 * BLOCK] };
            larger.aligned_mut()[..from].copy_from_slice(self.bytes());
            *self = larger;
        }
        self.aligned_mut()[from..to].copy_from_slice(bytes);
        self.len = to;
    }

    fn aligned(&self) -> &[u8] {
        self.memory.get(self.memory.as_ptr().align_offset(BLOCK)..).unwrap_or_default()
    }

    fn aligned_mut(&mut self) -> &mut [u8] {
        let skip = self.memory.as_ptr().align_offset(BLOCK);
        &mut self.memory[skip..]
    }
}

fn recycle(chunk: Arc<Chunk>, spares: &Spares) {
    let memory = Arc::into_inner(chunk).map(|chunk| chunk.memory);
    lock(spares).extend(memory.filter(|memory| memory.len() <= LARGEST_REUSED));
}
