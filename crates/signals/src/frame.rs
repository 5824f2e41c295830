//! The payload that a device publishes: a short stretch of one bed's signals.

use std::{fmt, iter};

use crate::signal::{self, Encoded, Kind};
use crate::{Sample, Sampling, Signal};

/// Up to a second of one bed's signals, or a single sample of each.
///
/// A frame keeps its checked encoding and lends views into it, so decoding allocates exactly the
/// input's size and encoding is one copy.
#[derive(Clone, PartialEq)]
pub struct Frame {
    bytes: Vec<u8>,
    start_s: f64,
    due_s: f64,
    sample_count: usize,
}

/// Collects the signals of a new [`Frame`].
pub struct FrameBuilder {
    bytes: Vec<u8>,
    signal_count: usize,
    scratch: Vec<u8>,
}

/// Why bytes or signals do not make a frame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The payload is something else, such as text.
    #[error(
        "the payload is not a signal frame\nhint: frames come from `sealmq replay` and `sealmq demo`; read other payloads as they are"
    )]
    NotAFrame,
    /// The frame has a version that this build does not know.
    #[error(
        "the frame has version {0}, but this build reads version {VERSION}\nhint: upgrade the reader"
    )]
    Version(u8),
    /// The bytes end early, run on or do not follow the layout.
    #[error(
        "the frame is cut short or malformed\nhint: check the publisher's encoder against docs/recordings.md"
    )]
    Malformed,
    /// The content breaks the given rule.
    #[error("the frame breaks a rule: {0}\nhint: see the frame format in docs/recordings.md")]
    Invalid(&'static str),
}

impl Frame {
    /// Starts a new frame.
    pub fn builder() -> FrameBuilder {
        let mut bytes = Vec::with_capacity(1280);
        bytes.extend([MAGIC[0], MAGIC[1], VERSION, 0, 0]);
        FrameBuilder { bytes, signal_count: 0, scratch: Vec::new() }
    }

    /// Reads a frame that fills `bytes` exactly. Any input is safe.
    pub fn decode(bytes: &[u8]) -> Result<Self, FrameError> {
        let summary = check(bytes)?;
        Ok(Self { bytes: bytes.to_vec(), ..summary })
    }

    /// Appends the frame's encoding to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes);
    }

    /// The frame's encoding, without a copy.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The time of the first sample, in seconds from the record's start.
    pub fn start_s(&self) -> f64 {
        self.start_s
    }

    /// When a live device could send the frame: the time of its last sample, in seconds from the
    /// record's start. It lies between 0 and 10^10.
    pub fn due_s(&self) -> f64 {
        self.due_s
    }

    /// The number of samples in all signals, missing ones included.
    pub fn sample_count(&self) -> usize {
        self.sample_count
    }

    /// The signals, in their source's order.
    pub fn signals(&self) -> impl Iterator<Item = Signal<'_>> {
        let mut rest = &self.bytes[PREFIX_BYTES..];
        iter::from_fn(move || take_signal(&mut rest).ok())
    }
}

impl FrameBuilder {
    /// Adds evenly spaced digital samples, with [`MISSING`](crate::MISSING) for a missing one.
    pub fn digital(&mut self, name: &str, unit: &str, sampling: Sampling, samples: &[i32]) {
        let width = signal::narrow(samples, &mut self.scratch);
        self.push(name, unit, Kind::Digital { sampling, width });
    }

    /// Adds readings that each carry their own time.
    pub fn readings(&mut self, name: &str, unit: &str, samples: impl IntoIterator<Item = Sample>) {
        for Sample { time_s, value } in samples {
            self.scratch.extend(time_s.to_le_bytes());
            self.scratch.extend(value.unwrap_or(f64::NAN).to_le_bytes());
        }
        self.push(name, unit, Kind::Readings);
    }

    /// Applies the checks of [`Frame::decode`], so that no device sends what a reader refuses.
    pub fn finish(mut self) -> Result<Frame, FrameError> {
        let count = u16::try_from(self.signal_count).map_err(|_| SIGNAL_COUNT)?;
        self.bytes[PREFIX_BYTES - 2..PREFIX_BYTES].copy_from_slice(&count.to_le_bytes());
        let summary = check(&self.bytes)?;
        Ok(Frame { bytes: self.bytes, ..summary })
    }

    fn push(&mut self, name: &str, unit: &str, kind: Kind) {
        let signal = Encoded { name, unit, kind, data: &self.scratch };
        self.bytes = postcard::to_extend(&signal, std::mem::take(&mut self.bytes))
            .expect("postcard can write any of these fields to a Vec");
        self.scratch.clear();
        self.signal_count += 1;
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("due_s", &self.due_s)
            .field("signals", &self.signals().collect::<Vec<_>>())
            .finish()
    }
}

/// The longest stretch in one frame, which bounds how late a live sample is sent.
pub(crate) const MAX_SPAN_S: f64 = 1.0;

/// Sources fill a frame with about this many bytes of samples. With its names and timing, a
/// two-lead ECG frame then comes to 1 KB.
pub(crate) const TARGET_DATA_BYTES: usize = 960;

/// The first byte cannot start UTF-8, so no text payload passes for a frame.
const MAGIC: [u8; 2] = [0xa5, b'F'];
const VERSION: u8 = 1;
const PREFIX_BYTES: usize = 5;
const SIGNAL_COUNT: FrameError = FrameError::Invalid("a frame holds 1 to 65,535 signals");

/// Checks an encoding without allocating, and returns its frame less the bytes.
fn check(bytes: &[u8]) -> Result<Frame, FrameError> {
    let (count, mut rest) = match bytes.strip_prefix(&MAGIC).ok_or(FrameError::NotAFrame)? {
        [VERSION, low, high, rest @ ..] => (usize::from(u16::from_le_bytes([*low, *high])), rest),
        [VERSION, ..] | [] => return Err(FrameError::Malformed),
        [version, ..] => return Err(FrameError::Version(*version)),
    };
    if count == 0 {
        return Err(SIGNAL_COUNT);
    }
    let (mut start_s, mut due_s, mut sample_count) = (f64::INFINITY, 0.0_f64, 0);
    for _ in 0..count {
        let signal = take_signal(&mut rest)?;
        let (first, last) = signal.check()?;
        start_s = start_s.min(first);
        due_s = due_s.max(last);
        sample_count += signal.sample_count();
    }
    if !rest.is_empty() {
        return Err(FrameError::Malformed);
    }
    if sample_count > count && due_s - start_s > MAX_SPAN_S {
        return Err(FrameError::Invalid(
            "a frame spans at most 1 s, or holds one sample per signal",
        ));
    }
    Ok(Frame { bytes: Vec::new(), start_s, due_s, sample_count })
}

fn take_signal<'a>(bytes: &mut &'a [u8]) -> Result<Signal<'a>, FrameError> {
    let (encoded, rest) = postcard::take_from_bytes(bytes).map_err(|_| FrameError::Malformed)?;
    *bytes = rest;
    Ok(Signal(encoded))
}
