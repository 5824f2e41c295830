//! One signal's part of a frame, borrowed from the frame's bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{FrameError, label};

/// Stands for a missing sample among digital samples.
pub const MISSING: i32 = i32::MIN;

/// A stretch of one signal. It holds at least one sample.
#[derive(Clone, Copy)]
pub struct Signal<'a>(pub(crate) Encoded<'a>);

/// How evenly spaced digital samples map to times and physical values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// Samples per second.
    pub rate_hz: f64,
    /// How many samples of the record precede this stretch. Times come from this count, so
    /// rounding errors do not add up over a long record.
    pub first_index: u64,
    /// Digital steps per physical unit.
    pub gain: f64,
    /// The digital value of physical zero.
    pub baseline: i32,
}

/// One sample in physical units.
#[derive(Clone, Copy, PartialEq)]
pub struct Sample {
    /// Seconds from the record's start.
    pub time_s: f64,
    /// `None` if the sample is missing.
    pub value: Option<f64>,
}

impl<'a> Signal<'a> {
    /// The signal's name, such as `MLII`.
    pub fn name(&self) -> &'a str {
        self.0.name
    }

    /// The physical unit, such as `mV`. Empty if the source gave none.
    pub fn unit(&self) -> &'a str {
        self.0.unit
    }

    /// The number of samples, missing ones included.
    pub fn sample_count(&self) -> usize {
        self.0.data.len() / self.0.kind.stride()
    }

    /// Rate and calibration, or `None` for readings that each carry their own time.
    pub fn sampling(&self) -> Option<Sampling> {
        match self.0.kind {
            Kind::Digital { sampling, .. } => Some(sampling),
            Kind::Readings => None,
        }
    }

    /// The samples in time order.
    pub fn samples(&self) -> impl DoubleEndedIterator<Item = Sample> + ExactSizeIterator + use<'a> {
        let signal = *self;
        (0..self.sample_count()).map(move |index| signal.sample(index))
    }

    /// The integers that the converter gave, with [`MISSING`] for a missing one. `None` for
    /// readings.
    pub fn digital(&self) -> Option<impl Iterator<Item = i32> + use<'a>> {
        self.sampling()?;
        Some(self.0.data.chunks_exact(self.0.kind.stride()).map(widen))
    }

    /// Checks everything that the accessors rely on, and returns the first and the last time.
    pub(crate) fn check(&self) -> Result<(f64, f64), FrameError> {
        let Encoded { name, unit, kind, data } = self.0;
        let require = |holds, rule| if holds { Ok(()) } else { Err(FrameError::Invalid(rule)) };
        require(
            !name.is_empty() && label::is_valid(name) && label::is_valid(unit),
            "a signal needs a name, and names and units are up to 255 bytes of printable text",
        )?;
        if let Kind::Digital { sampling, width } = kind {
            require(matches!(width, 1 | 2 | 4), "samples are 1, 2 or 4 bytes wide")?;
            require(sampling.is_usable(), "the rate, gain or first index is out of range")?;
        }
        require(
            !data.is_empty() && data.len().is_multiple_of(kind.stride()),
            "a signal holds one or more whole samples",
        )?;
        if let Kind::Readings = kind {
            require(self.samples().map(|s| s.time_s).is_sorted(), "readings are in time order")?;
            require(
                self.samples().all(|s| s.value.is_none_or(f64::is_finite)),
                "values are finite",
            )?;
        }
        let first = self.sample(0).time_s;
        let last = self.sample(self.sample_count() - 1).time_s;
        require(first >= 0.0 && last <= MAX_TIME_S, "times lie between 0 and 10^10 s")?;
        Ok((first, last))
    }

    fn sample(&self, index: usize) -> Sample {
        let stride = self.0.kind.stride();
        let bytes = &self.0.data[index * stride..][..stride];
        match self.0.kind {
            Kind::Digital { sampling, .. } => {
                let digital = widen(bytes);
                let steps = f64::from(digital) - f64::from(sampling.baseline);
                Sample {
                    time_s: (sampling.first_index + index as u64) as f64 / sampling.rate_hz,
                    value: (digital != MISSING).then(|| steps / sampling.gain),
                }
            }
            Kind::Readings => {
                let (floats, _) = bytes.as_chunks();
                let value = f64::from_le_bytes(floats[1]);
                Sample {
                    time_s: f64::from_le_bytes(floats[0]),
                    value: (!value.is_nan()).then_some(value),
                }
            }
        }
    }
}

impl fmt::Debug for Signal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal")
            .field("name", &self.name())
            .field("unit", &self.unit())
            .field("samples", &self.sample_count())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sample").field("time_s", &self.time_s).finish_non_exhaustive()
    }
}

/// About 300 years: past any recording, and small enough for a `Duration`.
pub(crate) const MAX_TIME_S: f64 = 1e10;

/// The postcard layout of a signal.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Encoded<'a> {
    pub(crate) name: &'a str,
    pub(crate) unit: &'a str,
    pub(crate) kind: Kind,
    #[serde(serialize_with = "as_one_block")]
    pub(crate) data: &'a [u8],
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// Little-endian integers of `width` bytes. The lowest value of that width means missing.
    Digital { sampling: Sampling, width: u8 },
    /// Pairs of little-endian doubles: time, then value. NaN means missing.
    Readings,
}

impl Kind {
    fn stride(self) -> usize {
        match self {
            Self::Digital { width, .. } => width.into(),
            Self::Readings => 16,
        }
    }
}

impl Sampling {
    fn is_usable(&self) -> bool {
        let largest_value = f64::from(u32::MAX) / self.gain;
        self.rate_hz.is_finite()
            && self.rate_hz > 0.0
            && self.gain.is_finite()
            && largest_value.is_finite()
            && self.first_index < 1 << f64::MANTISSA_DIGITS
    }
}

/// Appends `samples` to `out` in the narrowest width that holds them, and returns that width.
pub(crate) fn narrow(samples: &[i32], out: &mut Vec<u8>) -> u8 {
    let present = samples.iter().filter(|&&s| s != MISSING);
    // The lowest value of each width is the marker, so the usable range is symmetric.
    match present.map(|s| s.unsigned_abs()).max().unwrap_or(0) {
        0..=0x7f => {
            out.extend(samples.iter().map(|&s| s.max(i8::MIN.into()) as u8));
            1
        }
        0x80..=0x7fff => {
            out.extend(samples.iter().flat_map(|&s| (s.max(i16::MIN.into()) as i16).to_le_bytes()));
            2
        }
        _ => {
            out.extend(samples.iter().flat_map(|s| s.to_le_bytes()));
            4
        }
    }
}

fn widen(bytes: &[u8]) -> i32 {
    match *bytes {
        [a] if a != 0x80 => (a as i8).into(),
        [a, b] if [a, b] != [0, 0x80] => i16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
        _ => MISSING,
    }
}

/// Serde would otherwise visit a slice byte by byte.
fn as_one_block<S: serde::Serializer>(data: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(data)
}
