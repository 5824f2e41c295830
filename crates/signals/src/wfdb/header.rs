//! Parses a WFDB header (`.hea`).

use std::path::{Component, Path};
use std::str::FromStr;

use super::Format;
use crate::{label, rows};

/// A WFDB header with its defaults filled in.
///
/// Comments, the start time and the date are not kept: they can identify a patient, and frames
/// count time from the record's start.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// Sampling intervals per second.
    pub rate_hz: f64,
    /// The record's length in sampling intervals, if the header gives it.
    pub length: Option<u64>,
    /// The signals. Empty in the main header of a multi-segment record.
    pub signals: Vec<SignalSpec>,
    /// The segments. Empty in an ordinary header.
    pub segments: Vec<SegmentSpec>,
}

/// One signal line of a header.
#[derive(Clone, Debug, PartialEq)]
pub struct SignalSpec {
    /// The signal file, relative to the header's folder.
    pub file: String,
    /// How the file stores samples.
    pub format: Format,
    /// Samples of this signal in each sampling interval.
    pub samples_per_frame: usize,
    /// By how many sampling intervals the stored signal lags.
    pub skew: usize,
    /// Bytes before the file's first sample. In a FLAC file it counts samples.
    pub offset: u64,
    /// Digital steps per physical unit.
    pub gain: f64,
    /// The digital value of physical zero.
    pub baseline: i32,
    /// The physical unit.
    pub unit: String,
    /// The value that format 8's first difference is added to.
    pub initial_value: i32,
    /// The sum of the stored samples, modulo 2^16.
    pub checksum: Option<u16>,
    /// The signal's description, made distinct within the header.
    pub name: String,
}

/// One segment line of a multi-segment header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentSpec {
    /// The segment's record name, or `None` for a gap.
    pub name: Option<String>,
    /// The segment's length in sampling intervals.
    pub length: u64,
}

/// A fault in a header.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: expected {expected}\nhint: correct that line, or download the header again")]
pub struct HeaderError {
    /// The line, counted from 1.
    pub line: usize,
    /// What should have stood there.
    pub expected: &'static str,
}

impl Header {
    /// Parses the bytes of a header file. Any input is safe.
    pub fn parse(bytes: &[u8]) -> Result<Self, HeaderError> {
        let text = rows::decode(bytes);
        let mut lines = (1..)
            .zip(text.lines().map(str::trim))
            .filter(|(_, text)| !text.is_empty() && !text.starts_with('#'));
        let at = |line| move |expected| HeaderError { line, expected };

        let (first, text) = lines.next().unwrap_or((1, ""));
        let record = record_line(text).map_err(at(first))?;
        let mut header = Self {
            rate_hz: record.rate_hz,
            length: record.length,
            signals: Vec::new(),
            segments: Vec::new(),
        };
        let mut names = label::Distinct::default();
        let (mut per_tick, mut ticks_held) = (0, 1);
        for index in 0..record.segment_count.unwrap_or(record.signal_count.into()) {
            let (line, text) =
                lines.next().ok_or(at(first)("as many signal or segment lines as it announces"))?;
            if record.segment_count.is_some() {
                header.segments.push(segment_line(text).map_err(at(line))?);
                continue;
            }
            let mut signal = signal_line(text, index).map_err(at(line))?;
            per_tick = signal.samples_per_frame.saturating_add(per_tick);
            ticks_held = signal.skew.saturating_add(1).max(ticks_held);
            if per_tick.saturating_mul(ticks_held) > MAX_BUFFERED_SAMPLES {
                return Err(at(line)("fewer samples per frame, or a smaller skew"));
            }
            signal.name = names.name(signal.name);
            header.signals.push(signal);
        }
        Ok(header)
    }
}

/// Bounds what a header can make the reader hold in memory, to 64 MB.
const MAX_BUFFERED_SAMPLES: usize = 1 << 24;
/// Keeps sample indexes within 64 bits. It is 35 years at 1 kHz.
pub(super) const MAX_LENGTH: u64 = (1 << 40) - 1;
// The defaults that the format defines.
const DEFAULT_RATE_HZ: f64 = 250.0;
const DEFAULT_GAIN: f64 = 200.0;
const DEFAULT_UNIT: &str = "mV";

type Parsed<T> = Result<T, &'static str>;

struct RecordLine {
    segment_count: Option<usize>,
    signal_count: u16,
    rate_hz: f64,
    length: Option<u64>,
}

/// `name[/segments] signals [rate[/counter rate[(base)]] [length [time [date]]]]`
fn record_line(text: &str) -> Parsed<RecordLine> {
    const START: &str = "a record name and the number of signals";
    const RATE: &str = "a sampling frequency above 0 in the third field";
    let mut fields = text.split_whitespace();
    let (_, segments) = split(fields.next().ok_or(START)?, '/');
    let segment_count = optional(segments, "the number of segments after the slash")?;
    let signal_count = number(fields.next().ok_or(START)?, START)?;
    let rate = fields.next().map(|field| split(field, '/').0);
    let rate_hz = optional(rate, RATE)?.unwrap_or(DEFAULT_RATE_HZ);
    if !(rate_hz.is_normal() && rate_hz > 0.0) {
        return Err(RATE);
    }
    // A length of 0 means that the writer did not know it.
    let length = fields.next().map(length).transpose()?.filter(|&length| length > 0);
    Ok(RecordLine { segment_count, signal_count, rate_hz, length })
}

/// `name length`
fn segment_line(text: &str) -> Parsed<SegmentSpec> {
    let mut fields = text.split_whitespace();
    let name = file_name(fields.next().unwrap_or_default())?;
    let length = length(fields.next().unwrap_or_default())?;
    Ok(SegmentSpec { name: (name != "~").then_some(name), length })
}

/// `file format[xN][:skew][+offset] [gain[(baseline)][/unit] [bits [zero [first [sum [block [name]]]]]]]`
fn signal_line(text: &str, index: usize) -> Parsed<SignalSpec> {
    const FORMAT: &str = "format 8, 16, 24, 32, 61, 80, 160, 212, 310, 311, 508, 516 or 524";
    const GAIN: &str = "a gain such as 200 or 200(1024)/mV in the third field";
    let mut fields = text.split_whitespace().peekable();
    let file = file_name(fields.next().unwrap_or_default())?;

    let (storage, offset) = split(fields.next().ok_or(FORMAT)?, '+');
    let (storage, skew) = split(storage, ':');
    let (format, samples_per_frame) = split(storage, 'x');
    let format = Format::from_number(number(format, FORMAT)?).ok_or(FORMAT)?;

    let (calibration, unit) = split(fields.next().unwrap_or("0"), '/');
    let (gain, baseline) = split(calibration.trim_end_matches(')'), '(');
    let gain: f64 = number(gain, GAIN)?;
    if !gain.is_finite() {
        return Err(GAIN);
    }

    // Hand-written headers go on to the name without giving all the numbers.
    let mut integer = |expected| {
        optional::<i32>(fields.next_if(|field| !field.starts_with(char::is_alphabetic)), expected)
    };
    integer("the ADC resolution in the fourth field")?;
    let zero = integer("the ADC zero in the fifth field")?.unwrap_or(0);
    let initial_value = integer("the initial value in the sixth field")?.unwrap_or(zero);
    // Writers disagree on whether the checksum is signed.
    let checksum = integer("the checksum in the seventh field")?.map(|sum| sum as u16);
    integer("the block size in the eighth field")?;
    let name = label::tidy(&fields.collect::<Vec<_>>().join(" "));

    Ok(SignalSpec {
        format: if file == "~" { Format::Null } else { format },
        file,
        samples_per_frame: optional(samples_per_frame, "samples per frame after the x")?
            .unwrap_or(1)
            .max(1),
        skew: optional(skew, "a skew of 0 or more after the colon")?.unwrap_or(0),
        offset: optional(offset, "a byte offset after the plus sign")?.unwrap_or(0),
        // A gain of 0 marks an uncalibrated signal, for which the default applies.
        gain: if gain == 0.0 { DEFAULT_GAIN } else { gain },
        baseline: optional(baseline, GAIN)?.unwrap_or(zero),
        unit: label::tidy(unit.filter(|unit| !unit.is_empty()).unwrap_or(DEFAULT_UNIT)),
        initial_value,
        checksum,
        name: if name.is_empty() { format!("signal {index}") } else { name },
    })
}

/// A downloaded header must not be able to have any other file on this machine published.
fn file_name(text: &str) -> Parsed<String> {
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if Path::new(text).components().all(stays_inside) {
        Ok(text.into())
    } else {
        Err("the name of a file inside the header's folder")
    }
}

fn length(text: &str) -> Parsed<u64> {
    text.parse().ok().filter(|&n| n <= MAX_LENGTH).ok_or("the length as a whole number of samples")
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(head, tail)| (head, Some(tail)))
}

fn number<T: FromStr>(text: &str, expected: &'static str) -> Parsed<T> {
    text.parse().map_err(|_| expected)
}

fn optional<T: FromStr>(text: Option<&str>, expected: &'static str) -> Parsed<Option<T>> {
    text.map(|text| number(text, expected)).transpose()
}
