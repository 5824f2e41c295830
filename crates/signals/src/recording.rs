//! Opens a recording of any supported kind.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::vitals::Table;
use crate::wfdb::{self, Record};
use crate::{CsvError, Frame, RecordingError, Warning, rows};

/// A table is held whole, in several times its size.
const MAX_TABLE_MB: u64 = 100;

/// A WFDB record or a vitals table, as an iterator of frames in time order.
///
/// The iterator ends after its first error. A WFDB record is read as it goes, so a wrong checksum
/// shows only at the end of the record or segment. A table is read and checked whole on opening.
pub struct Recording {
    source: Source,
    warnings: Vec<Warning>,
    failed: bool,
}

impl Recording {
    /// Opens a WFDB record by its header, its name without an extension or one of its signal
    /// files, or a vitals table in a `.csv`, `.tsv` or `.txt` file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, RecordingError> {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let as_record_name = path.with_added_extension("hea");
        let header: PathBuf = match extension.to_str() {
            Some("hea") => path.into(),
            Some("csv" | "tsv" | "txt") => {
                let bytes = rows::read(path, MAX_TABLE_MB).map_err(RecordingError::io(path))?;
                return Self::from_csv(&bytes)
                    .map_err(|cause| RecordingError::Csv { path: path.into(), cause });
            }
            _ if as_record_name.is_file() => as_record_name,
            other => {
                fs::metadata(path).map_err(RecordingError::io(path))?;
                if !matches!(other, Some("dat" | "mat")) {
                    return Err(RecordingError::UnknownKind(path.into()));
                }
                wfdb::find_header(path).ok_or_else(|| RecordingError::NoHeader(path.into()))?
            }
        };
        let source = Source::Wfdb(Box::new(Record::open(&header)?));
        Ok(Self { source, warnings: Vec::new(), failed: false })
    }

    /// Reads a vitals table from the bytes of a file. Any input is safe.
    pub fn from_csv(bytes: &[u8]) -> Result<Self, CsvError> {
        let mut warnings = Vec::new();
        let source = Source::Table(Table::parse(bytes, &mut warnings)?);
        Ok(Self { source, warnings, failed: false })
    }

    /// The names of the signals.
    pub fn signal_names(&self) -> Vec<&str> {
        match &self.source {
            Source::Wfdb(record) => record.signal_names().collect(),
            Source::Table(table) => table.signal_names().collect(),
        }
    }

    /// How long the recording lasts, in seconds.
    pub fn duration_s(&self) -> f64 {
        match &self.source {
            Source::Wfdb(record) => record.duration_s(),
            Source::Table(table) => table.duration_s(),
        }
    }

    /// The warnings so far. A table's are known on opening, and a WFDB record's at its end.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

impl Iterator for Recording {
    type Item = Result<Frame, RecordingError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let next = match &mut self.source {
            Source::Wfdb(record) => record.next_frame(&mut self.warnings),
            Source::Table(table) => table.next_frame().map_err(Into::into),
        };
        self.failed = next.is_err();
        next.transpose()
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("signals", &self.signal_names())
            .field("duration_s", &self.duration_s())
            .finish_non_exhaustive()
    }
}

enum Source {
    Wfdb(Box<Record>),
    Table(Table),
}
