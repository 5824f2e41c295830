//! Cuts one stretch of a record, with fixed signals and calibration, into frames.

use std::path::Path;

use super::header::MAX_LENGTH;
use super::signal_file::SignalFile;
use super::{Format, Header, SignalSpec};
use crate::frame::{MAX_SPAN_S, TARGET_DATA_BYTES};
use crate::{Frame, MISSING, RecordingError, Sampling, Warning};

pub(super) struct Segment {
    rate_hz: f64,
    files: Vec<SignalFile>,
    tracks: Vec<Track>,
    has_checksums: bool,
    /// Ticks count from the record's start.
    next_tick: u64,
    end_tick: u64,
    block: Block,
}

impl Segment {
    /// Opens the signal files of `header`, which was read from `path`. Without a `length`, the
    /// shortest file decides it.
    pub(super) fn open(
        path: &Path,
        header: &Header,
        first_tick: u64,
        length: Option<u64>,
    ) -> Result<Self, RecordingError> {
        let (mut files, mut tracks) = (Vec::new(), Vec::new());
        for signals in header.signals.chunk_by(|a, b| a.file == b.file) {
            if signals.iter().all(|signal| signal.format == Format::Null) {
                tracks.extend(signals.iter().map(Track::absent));
                continue;
            }
            if tracks.iter().any(|track| track.spec.file == signals[0].file) {
                let problem = "the signals of one file are not on consecutive lines";
                return Err(RecordingError::inconsistent(path, problem));
            }
            for (lane, signal) in signals.iter().enumerate() {
                tracks.push(Track { source: Some((files.len(), lane)), ..Track::absent(signal) });
            }
            files.push(SignalFile::open(path, signals)?);
        }
        let ticks = length
            .or_else(|| files.iter().filter_map(SignalFile::stored_ticks).min())
            .filter(|&ticks| ticks > 0 && first_tick.saturating_add(ticks) <= MAX_LENGTH)
            .ok_or_else(|| {
                RecordingError::inconsistent(path, "it holds no samples, or has no usable length")
            })?;
        for file in &mut files {
            file.set_length(ticks)?;
        }
        Ok(Self {
            rate_hz: header.rate_hz,
            files,
            tracks,
            // A checksum covers the header's length, so it says nothing about another.
            has_checksums: header.length == Some(ticks),
            next_tick: first_tick,
            end_tick: first_tick + ticks,
            block: Block::default(),
        })
    }

    /// Gives the segment the signals of the whole record, matched by name. Those that it lacks are
    /// missing throughout. Returns `false` if it has a signal that `layout` does not.
    pub(super) fn arrange(&mut self, layout: &[SignalSpec]) -> bool {
        let mut own = std::mem::take(&mut self.tracks);
        for signal in layout {
            let found = own.iter().position(|track| track.spec.name == signal.name);
            self.tracks.push(found.map_or_else(|| Track::absent(signal), |at| own.remove(at)));
        }
        own.is_empty()
    }

    pub(super) fn end_tick(&self) -> u64 {
        self.end_tick
    }

    pub(super) fn next_frame(&mut self) -> Result<Option<Frame>, RecordingError> {
        // A part may fall between the samples of a slow signal, but never of the fastest.
        if self.block.next_part == self.block.parts {
            if self.next_tick == self.end_tick {
                return Ok(None);
            }
            self.read_block()?;
        }
        let Block { first_tick, parts, next_part } = self.block;
        self.block.next_part += 1;
        let mut frame = Frame::builder();
        for Track { spec, samples, .. } in &self.tracks {
            let boundary = |part: u64| (part * samples.len() as u64).div_ceil(parts);
            let (start, end) = (boundary(next_part), boundary(next_part + 1));
            if start < end {
                let sampling = Sampling {
                    rate_hz: self.rate_hz * spec.samples_per_frame as f64,
                    first_index: first_tick * spec.samples_per_frame as u64 + start,
                    gain: spec.gain,
                    baseline: spec.baseline,
                };
                let part = &samples[start as usize..end as usize];
                frame.digital(&spec.name, &spec.unit, sampling, part);
            }
        }
        Ok(Some(frame.finish()?))
    }

    /// Compares the checksums, after the last frame.
    pub(super) fn verify(&self, warnings: &mut Vec<Warning>) -> Result<(), RecordingError> {
        if self.has_checksums {
            self.files.iter().try_for_each(|file| file.verify(warnings))?;
        }
        Ok(())
    }

    /// Reads as many ticks as suit one frame, or else one tick to be split among several.
    fn read_block(&mut self) -> Result<(), RecordingError> {
        const TARGET_SAMPLES: u64 = TARGET_DATA_BYTES as u64 / 2;
        let widths = || self.tracks.iter().map(|track| track.spec.samples_per_frame as u64);
        let (per_tick, widest) = (widths().sum::<u64>().max(1), widths().max().unwrap_or(1));
        let ticks = (TARGET_SAMPLES / per_tick)
            .min((self.rate_hz * MAX_SPAN_S) as u64)
            .clamp(1, self.end_tick - self.next_tick);
        let parts_by_time = (ticks as f64 / self.rate_hz / MAX_SPAN_S).ceil() as u64;
        let parts_by_size = ticks * per_tick / TARGET_SAMPLES;
        let parts = parts_by_time.max(parts_by_size).clamp(1, ticks * widest);

        for Track { spec, source, samples } in &mut self.tracks {
            let count = ticks as usize * spec.samples_per_frame;
            samples.clear();
            match *source {
                Some((file, lane)) => self.files[file].take(lane, count, samples)?,
                None => samples.resize(count, MISSING),
            }
        }
        self.block = Block { first_tick: self.next_tick, parts, next_part: 0 };
        self.next_tick += ticks;
        Ok(())
    }
}

/// The ticks now in the tracks, which become `parts` frames of equal duration.
#[derive(Default)]
struct Block {
    first_tick: u64,
    parts: u64,
    next_part: u64,
}

struct Track {
    spec: SignalSpec,
    /// The file, and the signal's place in it.
    source: Option<(usize, usize)>,
    samples: Vec<i32>,
}

impl Track {
    fn absent(spec: &SignalSpec) -> Self {
        Self { spec: spec.clone(), source: None, samples: Vec::new() }
    }
}
