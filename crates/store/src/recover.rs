//! Finding a log's segments, and its true end after a crash.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{fmt, io};

use crate::cursor::Window;
use crate::disk::{Disk, File, replace_whole};
use crate::log::{Position, Segment};
use crate::record::{BLOCK, MAGIC, RECORD_OVERHEAD};

/// A tail that was not intact when the log was opened.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    /// Where it started, which is now the end of the log.
    pub position: Position,
    /// Its length.
    pub bytes: u64,
    /// The file beside the log that now holds it, unless the disk had no room.
    pub saved_as: Option<String>,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the log ended in {} damaged bytes, as after a power cut", self.bytes)?;
        match &self.saved_as {
            Some(name) => write!(f, "; they are set aside in {name}"),
            None => write!(f, "; there was no room to set them aside"),
        }
    }
}

type Opened = (VecDeque<Segment>, Arc<dyn File>, Option<Damage>);

pub(crate) fn open(disk: &dyn Disk) -> io::Result<Opened> {
    let names = disk.list()?;
    let mut starts: Vec<Position> = names.iter().filter_map(|name| segment_start(name)).collect();
    starts.sort_unstable();
    let mut segments = VecDeque::new();
    let mut last = None;
    for start in starts {
        let file = disk.open(&file_name(start))?;
        check_version(&*file, start)?;
        let end = start.checked_add(file.size()?).filter(|end| *end < 1 << 62);
        let overlaps = segments.back().is_some_and(|previous: &Segment| previous.end > start);
        if overlaps && file.size()? <= MAGIC.len() as u64 {
            // A roll failed after naming it, and the log went on in the segment before.
            disk.remove(&file_name(start))?;
            continue;
        }
        let end = end.filter(|_| !overlaps).ok_or_else(|| {
            io::Error::other(format!("{} is not part of this log; move it away", file_name(start)))
        })?;
        segments.push_back(Segment { start, end });
        last = Some(file);
    }
    let (segment, file, damage) = match (segments.pop_back(), last) {
        (Some(segment), Some(file)) if segment.end - segment.start >= MAGIC.len() as u64 => {
            let end = intact_end(&*file, segment)?;
            let damage = (end < segment.end).then(|| set_aside(disk, &*file, segment, end));
            let damage = damage.transpose()?.flatten();
            // A process that was killed may have written without syncing.
            file.sync()?;
            (Segment { end, ..segment }, disk.open_to_append(&file_name(segment.start))?, damage)
        }
        (empty, _) => {
            let (segment, file) = create(disk, empty.map_or(0, |segment| segment.start))?;
            (segment, file, None)
        }
    };
    segments.push_back(segment);
    Ok((segments, file, damage))
}

pub(crate) fn create(disk: &dyn Disk, start: Position) -> io::Result<(Segment, Arc<dyn File>)> {
    let name = file_name(start);
    replace_whole(disk, &name, &MAGIC)?;
    Ok((Segment { start, end: start + MAGIC.len() as u64 }, disk.open_to_append(&name)?))
}

/// How much of the segment called `name` is whole records, or `None` if that is no segment's name.
///
/// Those bytes never change, even while a log writes the file. What follows them can: it is padding
/// that later records replace, or a tail that the next open cuts off.
pub fn settled_len(name: &str, file: &dyn File) -> io::Result<Option<u64>> {
    let Some(start) = segment_start(name) else { return Ok(None) };
    let end = start.saturating_add(file.size()?);
    if end - start < MAGIC.len() as u64 || end >= 1 << 62 {
        return file.size().map(Some);
    }
    Ok(Some(intact_end(file, Segment { start, end })? - start))
}

fn segment_start(name: &str) -> Option<Position> {
    name.strip_suffix(".log")?.parse().ok()
}

pub(crate) fn file_name(start: Position) -> String {
    format!("{start:020}.log")
}

/// Refuses a later format. Any other change to the first bytes is decay, which costs no record.
fn check_version(file: &dyn File, start: Position) -> io::Result<()> {
    let mut magic = MAGIC;
    if file.size()? >= MAGIC.len() as u64 {
        file.read_at(&mut magic, 0)?;
    }
    if magic[..7] == MAGIC[..7] && magic[7] > MAGIC[7] {
        let (name, version) = (file_name(start), magic[7]);
        return Err(io::Error::other(format!("{name} has log format {version}; upgrade sealmq")));
    }
    Ok(())
}

/// Where the log ends. A power cut can keep a later write and lose an earlier one, and keeping what
/// follows such a hole would break the order of records. So a hole ends the log, unless a later
/// record shows that it had been synced: then it is decay, and cursors step over it.
fn intact_end(file: &dyn File, segment: Segment) -> io::Result<Position> {
    let mut window = Window::default();
    let mut end = segment.start + MAGIC.len() as u64;
    let mut holes = VecDeque::new();
    while let Some((position, header)) = window.find(file, segment, end)? {
        if position > end {
            holes.push_back(end);
        }
        let synced = position.saturating_sub(header.unsynced.into());
        while holes.pop_front_if(|hole| *hole < synced).is_some() {}
        end = position + (RECORD_OVERHEAD + header.len) as u64;
    }
    Ok(holes.front().copied().unwrap_or(end))
}

/// Cuts the segment at `end`, and keeps what follows unless it is only a block's padding.
fn set_aside(
    disk: &dyn Disk,
    file: &dyn File,
    segment: Segment,
    end: Position,
) -> io::Result<Option<Damage>> {
    let mut tail = vec![0; (segment.end - end) as usize];
    file.read_at(&mut tail, end - segment.start)?;
    let in_blocks = (segment.end - segment.start).is_multiple_of(BLOCK as u64);
    if in_blocks && tail.len() < BLOCK && tail.iter().all(|byte| *byte == 0) {
        return file.truncate(end - segment.start).map(|()| None);
    }
    let name = format!("{end:020}.damaged");
    // A full disk is a common cause of a torn tail, and must not keep the log from opening.
    let saved_as = replace_whole(disk, &name, &tail).is_ok().then_some(name);
    file.truncate(end - segment.start)?;
    Ok(Some(Damage { position: end, bytes: tail.len() as u64, saved_as }))
}
