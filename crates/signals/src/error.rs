//! What can go wrong with a recording. No message quotes a sample.

use std::io;
use std::path::{Path, PathBuf};

use crate::{CsvError, FrameError, HeaderError};

/// Why a recording cannot be read, or cannot be read further.
///
/// Each message includes its cause, so none has a separate `source`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordingError {
    /// A file cannot be opened or read.
    #[error(
        "cannot read {path}: {cause}\nhint: check the path and its permissions; a WFDB record needs its header and all its signal files in one folder"
    )]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// A table or a header is over its limit.
    #[error("cannot read {path}: {cause}\nhint: split the recording into shorter ones")]
    TooLarge {
        /// The file.
        path: PathBuf,
        /// Which limit.
        cause: io::Error,
    },
    /// The path is not a kind of recording that is supported.
    #[error(
        "{0} is not a recording that sealmq reads\nhint: name a WFDB header (.hea), or save the table as .csv, .tsv or .txt"
    )]
    UnknownKind(PathBuf),
    /// A signal file has no header beside it.
    #[error(
        "no header in the folder of {0} describes it\nhint: download the record's .hea file into the same folder"
    )]
    NoHeader(PathBuf),
    /// A WFDB header is malformed.
    #[error("{path}: {cause}")]
    Header {
        /// The header.
        path: PathBuf,
        /// The line and the fault.
        cause: HeaderError,
    },
    /// The files of a WFDB record do not fit together.
    #[error(
        "{path}: {problem}\nhint: name the record's main header, with all its files from the same download"
    )]
    Inconsistent {
        /// The file that does not fit.
        path: PathBuf,
        /// How it does not fit.
        problem: &'static str,
    },
    /// A signal file is shorter than its header says.
    #[error(
        "{path} is cut short: it holds {found} of the {expected} sampling intervals that its header promises\nhint: download it again, or correct the length on the header's first line"
    )]
    Truncated {
        /// The signal file.
        path: PathBuf,
        /// The length that the file has.
        found: u64,
        /// The length that the header gives.
        expected: u64,
    },
    /// A compressed signal file is damaged.
    #[error("{path} is damaged or is not FLAC: {cause}\nhint: download it again")]
    Flac {
        /// The signal file.
        path: PathBuf,
        /// What the decoder said.
        cause: String,
    },
    /// A signal's samples do not add up to the checksum in the header.
    #[error(
        "signal {signal} in {path} does not match the checksum in its header, so its samples may be damaged\nhint: download the record again; if you edited it, set that checksum to 0"
    )]
    Checksum {
        /// The signal file.
        path: PathBuf,
        /// The signal's name.
        signal: String,
    },
    /// A vitals table is malformed or ambiguous.
    #[error("{path}: {cause}")]
    Csv {
        /// The table.
        path: PathBuf,
        /// The place and the fault.
        cause: CsvError,
    },
    /// The recording's timing or calibration is beyond what a frame can hold.
    #[error(transparent)]
    Frame(#[from] FrameError),
}

/// Something to tell the user that does not stop the reading.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// The checksum differs, but it is 0, which writers put when they computed none.
    #[error("signal {signal} has no checksum in its header, so damage to it would go unnoticed")]
    NoChecksum {
        /// The signal's name.
        signal: String,
    },
    /// A column of a table was left out.
    #[error("column {column} is left out: {reason}")]
    SkippedColumn {
        /// The column, counted from 1.
        column: usize,
        /// Why it is not a signal.
        reason: &'static str,
    },
}

impl RecordingError {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::FileTooLarge => Self::TooLarge { path: path.into(), cause },
            _ => Self::Io { path: path.into(), cause },
        }
    }

    pub(crate) fn inconsistent(path: &Path, problem: &'static str) -> Self {
        Self::Inconsistent { path: path.into(), problem }
    }
}
