//! PhysioNet's WFDB records.
//!
//! The `wfdb` crate (0.1.6) is not used: it refuses MIMIC's record names and start times, has no
//! FLAC formats, ignores skew and samples per frame, and verifies no checksums.
//!
//! WFDB calls the samples of all signals in one sampling interval a frame. Here that is a *tick*,
//! to keep it apart from [`Frame`](crate::Frame).

mod format;
mod header;
mod record;
mod segment;
mod signal_file;

use std::fs;
use std::path::{Path, PathBuf};

pub use format::Format;
pub use header::{Header, HeaderError, SegmentSpec, SignalSpec};
pub(crate) use record::Record;

use crate::{RecordingError, rows};

/// That is room for half a million segments.
const MAX_HEADER_MB: u64 = 10;

/// Finds the header of a signal file. MIMIC's numerics have a header under another name.
pub(crate) fn find_header(signal_file: &Path) -> Option<PathBuf> {
    let namesake = signal_file.with_extension("hea");
    if namesake.is_file() {
        return Some(namesake);
    }
    let name = signal_file.file_name()?.to_str()?;
    let describes_it =
        |path: &Path| read_header(path).is_ok_and(|h| h.signals.iter().any(|s| s.file == name));
    fs::read_dir(signal_file.with_file_name("."))
        .ok()?
        .filter_map(|entry| Some(signal_file.with_file_name(entry.ok()?.file_name())))
        .filter(|path| path.extension().is_some_and(|e| e.eq_ignore_ascii_case("hea")))
        .filter(|path| describes_it(path))
        .min()
}

fn read_header(path: &Path) -> Result<Header, RecordingError> {
    let bytes = rows::read(path, MAX_HEADER_MB).map_err(RecordingError::io(path))?;
    Header::parse(&bytes).map_err(|cause| RecordingError::Header { path: path.into(), cause })
}
