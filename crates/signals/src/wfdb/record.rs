//! Joins the segments of a record. An ordinary record is a single segment.

use std::path::{Path, PathBuf};
use std::vec;

use super::segment::Segment;
use super::{Header, SegmentSpec, SignalSpec, read_header};
use crate::{Frame, RecordingError, Warning};

pub(crate) struct Record {
    layout: Layout,
    ticks: u64,
    current: Segment,
    upcoming: vec::IntoIter<SegmentSpec>,
}

impl Record {
    pub(crate) fn open(path: &Path) -> Result<Self, RecordingError> {
        let mut header = read_header(path)?;
        let layout = Layout::of(path, &header)?;
        if header.segments.is_empty() {
            let current = Segment::open(path, &header, 0, header.length)?;
            let upcoming = vec::IntoIter::default();
            return Ok(Self { layout, ticks: current.end_tick(), current, upcoming });
        }
        header.segments.retain(|segment| segment.length > 0);
        let ticks = header.segments.iter().fold(0, |sum, s| s.length.saturating_add(sum));
        let mut upcoming = header.segments.into_iter();
        match upcoming.next() {
            Some(first) if header.length.is_none_or(|length| length == ticks) => {
                Ok(Self { current: layout.open(&first, 0)?, layout, ticks, upcoming })
            }
            _ => {
                Err(RecordingError::inconsistent(path, "its segments do not add up to its length"))
            }
        }
    }

    pub(crate) fn signal_names(&self) -> impl Iterator<Item = &str> {
        self.layout.signals.iter().map(|signal| signal.name.as_str())
    }

    pub(crate) fn duration_s(&self) -> f64 {
        self.ticks as f64 / self.layout.rate_hz
    }

    pub(crate) fn next_frame(
        &mut self,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<Frame>, RecordingError> {
        loop {
            if let Some(frame) = self.current.next_frame()? {
                return Ok(Some(frame));
            }
            self.current.verify(warnings)?;
            let Some(next) = self.upcoming.next() else {
                return Ok(None);
            };
            self.current = self.layout.open(&next, self.current.end_tick())?;
        }
    }
}

/// What all segments share.
struct Layout {
    main_header: PathBuf,
    rate_hz: f64,
    signals: Vec<SignalSpec>,
    /// A fixed layout matches signals by position, and a variable one by name.
    is_fixed: bool,
}

impl Layout {
    fn of(path: &Path, header: &Header) -> Result<Self, RecordingError> {
        // A variable layout opens with an empty segment that lists every signal. In a fixed one,
        // any segment does.
        let signals = match header.segments.iter().find_map(|segment| segment.name.as_ref()) {
            Some(name) => read_header(&segment_header(path, name))?.signals,
            None => header.signals.clone(),
        };
        if signals.is_empty() {
            return Err(RecordingError::inconsistent(path, "it lists no signals"));
        }
        let is_fixed = header.segments.first().is_none_or(|segment| segment.length > 0);
        Ok(Self { main_header: path.into(), rate_hz: header.rate_hz, signals, is_fixed })
    }

    fn open(&self, spec: &SegmentSpec, first_tick: u64) -> Result<Segment, RecordingError> {
        let (path, mut header) = match &spec.name {
            Some(name) => {
                let path = segment_header(&self.main_header, name);
                let header = read_header(&path)?;
                (path, header)
            }
            None => (self.main_header.clone(), self.gap()),
        };
        let refuse = |problem| Err(RecordingError::inconsistent(&path, problem));
        if !header.segments.is_empty() {
            return refuse("a segment has segments of its own");
        }
        // Headers of one record may round a rate such as 1/60 differently.
        if (header.rate_hz / self.rate_hz - 1.0).abs() > 1e-5 {
            return refuse("its sampling frequency is not the record's");
        }
        header.rate_hz = self.rate_hz;
        if header.length.is_some_and(|length| length < spec.length) {
            return refuse("it is shorter than the record's main header says");
        }
        if self.is_fixed {
            for (own, shared) in header.signals.iter_mut().zip(&self.signals) {
                own.name.clone_from(&shared.name);
            }
        }
        let mut segment = Segment::open(&path, &header, first_tick, Some(spec.length))?;
        if !segment.arrange(&self.signals) {
            return refuse("it has a signal that the record's layout does not list");
        }
        Ok(segment)
    }

    /// A gap is a segment with none of the signals.
    fn gap(&self) -> Header {
        Header { rate_hz: self.rate_hz, length: None, signals: Vec::new(), segments: Vec::new() }
    }
}

fn segment_header(main_header: &Path, name: &str) -> PathBuf {
    main_header.with_file_name(format!("{name}.hea"))
}
