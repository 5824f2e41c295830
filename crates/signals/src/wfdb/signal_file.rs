//! Reads one signal file piece by piece, and sorts its samples by signal.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::mem;
use std::path::{Path, PathBuf};

use claxon::FlacReader;

use super::{Format, SignalSpec};
use crate::{MISSING, RecordingError, Warning};

pub(super) struct SignalFile {
    path: PathBuf,
    decoder: Decoder,
    lanes: Vec<Lane>,
    /// The ticks that the file holds, if that can be told without reading it.
    stored_ticks: Option<u64>,
    /// The ticks to read from it.
    ticks: u64,
    samples: Vec<i32>,
}

impl SignalFile {
    /// Opens the file that all of `signals` name. There is at least one.
    pub(super) fn open(header: &Path, signals: &[SignalSpec]) -> Result<Self, RecordingError> {
        let SignalSpec { format, offset, samples_per_frame, .. } = signals[0];
        let path = header.with_file_name(&signals[0].file);
        if signals.iter().any(|signal| signal.format != format) {
            return Err(RecordingError::inconsistent(&path, "its signals have different formats"));
        }
        let mut file = File::open(&path).map_err(RecordingError::io(&path))?;
        let (decoder, stored_ticks) = if let Format::Flac(bits) = format {
            let reader = FlacReader::new(file).map_err(flac_error(&path))?;
            let info = reader.streaminfo();
            if info.channels as usize != signals.len()
                || info.bits_per_sample > bits
                || signals.iter().any(|signal| signal.samples_per_frame != samples_per_frame)
            {
                let problem = "its FLAC channels are not the signals that the header lists";
                return Err(RecordingError::inconsistent(&path, problem));
            }
            let ticks = info.samples.map(|n| n.saturating_sub(offset) / samples_per_frame as u64);
            (Decoder::Flac { reader: Box::new(reader), to_skip: offset }, ticks)
        } else {
            let size = file.metadata().map_err(RecordingError::io(&path))?.len();
            file.seek(SeekFrom::Start(offset.min(size))).map_err(RecordingError::io(&path))?;
            let per_tick: u64 = signals.iter().map(|s| s.samples_per_frame as u64).sum();
            let ticks = format.samples_in(size.saturating_sub(offset)) / per_tick;
            (Decoder::Plain { file, format, bytes: Vec::new(), lane: 0 }, Some(ticks))
        };
        let lanes = signals.iter().map(Lane::new).collect();
        Ok(Self { path, decoder, lanes, stored_ticks, ticks: 0, samples: Vec::new() })
    }

    pub(super) fn stored_ticks(&self) -> Option<u64> {
        self.stored_ticks
    }

    /// Sets how much to read. A short file is refused here, before any of it has been published.
    pub(super) fn set_length(&mut self, ticks: u64) -> Result<(), RecordingError> {
        self.ticks = ticks;
        for lane in &mut self.lanes {
            lane.wanted = ticks * lane.spec.samples_per_frame as u64;
        }
        match self.stored_ticks {
            Some(found) if found < ticks => Err(self.truncated(found)),
            _ => Ok(()),
        }
    }

    /// Appends the next `count` samples of the file's signal number `lane` to `out`.
    pub(super) fn take(
        &mut self,
        lane: usize,
        count: usize,
        out: &mut Vec<i32>,
    ) -> Result<(), RecordingError> {
        while self.lanes[lane].ready.len() < count && !self.lanes[lane].is_complete() {
            if !self.read_piece()? {
                let Lane { seen, spec, .. } = &self.lanes[lane];
                return Err(self.truncated(seen / spec.samples_per_frame as u64));
            }
        }
        let ready = &mut self.lanes[lane].ready;
        let end = out.len() + count;
        out.extend(ready.drain(..count.min(ready.len())));
        // A skewed signal runs out before the others.
        out.resize(end, MISSING);
        Ok(())
    }

    /// Compares the checksums, once every sample has been taken.
    pub(super) fn verify(&self, warnings: &mut Vec<Warning>) -> Result<(), RecordingError> {
        for lane in &self.lanes {
            let signal = lane.spec.name.clone();
            match lane.spec.checksum.filter(|&expected| expected != lane.sum) {
                None => {}
                Some(0) => {
                    // Once per signal, however many segments the record has.
                    let warning = Warning::NoChecksum { signal };
                    if !warnings.contains(&warning) {
                        warnings.push(warning);
                    }
                }
                Some(_) => {
                    return Err(RecordingError::Checksum { path: self.path.clone(), signal });
                }
            }
        }
        Ok(())
    }

    /// Returns `false` at the end of the file.
    fn read_piece(&mut self) -> Result<bool, RecordingError> {
        match &mut self.decoder {
            Decoder::Plain { file, format, bytes, lane } => {
                bytes.clear();
                file.take(PIECE_BYTES)
                    .read_to_end(bytes)
                    .map_err(RecordingError::io(&self.path))?;
                self.samples.clear();
                format.unpack(bytes, &mut self.samples);
                for &sample in &self.samples {
                    if self.lanes[*lane].push(sample) {
                        *lane = if *lane + 1 == self.lanes.len() { 0 } else { *lane + 1 };
                    }
                }
                Ok(!self.samples.is_empty())
            }
            Decoder::Flac { reader, to_skip } => {
                let block = reader.blocks().read_next_or_eof(mem::take(&mut self.samples));
                let Some(block) = block.map_err(flac_error(&self.path))? else {
                    return Ok(false);
                };
                if block.channels() as usize != self.lanes.len() {
                    let problem = "its number of FLAC channels changes";
                    return Err(RecordingError::inconsistent(&self.path, problem));
                }
                let skipped = (*to_skip).min(block.duration().into());
                *to_skip -= skipped;
                for (channel, lane) in (0..).zip(&mut self.lanes) {
                    for &sample in &block.channel(channel)[skipped as usize..] {
                        lane.push(sample);
                    }
                }
                self.samples = block.into_buffer();
                Ok(true)
            }
        }
    }

    fn truncated(&self, found: u64) -> RecordingError {
        RecordingError::Truncated { path: self.path.clone(), found, expected: self.ticks }
    }
}

/// A multiple of every format's group size, so that no group straddles two pieces.
const PIECE_BYTES: u64 = 12 * 1024;

enum Decoder {
    /// Signals take turns; `lane` has the next one.
    Plain {
        file: File,
        format: Format,
        bytes: Vec<u8>,
        lane: usize,
    },
    Flac {
        reader: Box<FlacReader<File>>,
        to_skip: u64,
    },
}

/// One signal's samples between the file and the frames.
struct Lane {
    spec: SignalSpec,
    sentinel: Option<i32>,
    ready: VecDeque<i32>,
    seen: u64,
    wanted: u64,
    left_in_tick: usize,
    previous: i32,
    sum: u16,
}

impl Lane {
    fn new(spec: &SignalSpec) -> Self {
        Self {
            spec: spec.clone(),
            sentinel: spec.format.sentinel(),
            ready: VecDeque::new(),
            seen: 0,
            wanted: 0,
            left_in_tick: spec.samples_per_frame,
            previous: spec.initial_value,
            sum: 0,
        }
    }

    fn is_complete(&self) -> bool {
        self.seen == self.wanted
    }

    /// Takes one stored value, and returns whether it ends this signal's turn in the tick.
    fn push(&mut self, mut sample: i32) -> bool {
        // Files are often padded past the record's end.
        if !self.is_complete() {
            if matches!(self.spec.format, Format::Differences) {
                sample = self.previous.wrapping_add(sample);
                self.previous = sample;
            }
            // The checksum covers what is stored: sentinels, and samples that skew drops.
            self.sum = self.sum.wrapping_add(sample as u16);
            if self.seen >= (self.spec.skew * self.spec.samples_per_frame) as u64 {
                self.ready.push_back(if Some(sample) == self.sentinel { MISSING } else { sample });
            }
            self.seen += 1;
        }
        self.left_in_tick -= 1;
        let ends_turn = self.left_in_tick == 0;
        if ends_turn {
            self.left_in_tick = self.spec.samples_per_frame;
        }
        ends_turn
    }
}

fn flac_error(path: &Path) -> impl FnOnce(claxon::Error) -> RecordingError {
    move |cause| RecordingError::Flac { path: path.into(), cause: cause.to_string() }
}
