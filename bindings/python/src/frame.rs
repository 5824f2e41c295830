//! Frames of waveforms and vitals, for `sealmq.frames`.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use sealmq_signals::{Frame, MISSING, Sample, Sampling};

use crate::errors::OrRaise;

/// Name, unit, rate, and the times and values as doubles.
type Columns<'py> = (String, String, Option<f64>, Bound<'py, PyByteArray>, Bound<'py, PyByteArray>);
/// Name, unit, rate, first index, gain, baseline and samples.
type Waveform = (String, String, f64, u64, f64, i32, Vec<Option<i32>>);

#[pyfunction]
pub fn decode_frame<'py>(py: Python<'py>, payload: &[u8]) -> PyResult<Vec<Columns<'py>>> {
    let frame = Frame::decode(payload).or_raise()?;
    let columns = frame.signals().map(|signal| {
        let column = |of: fn(Sample) -> f64| {
            PyByteArray::new_with(py, 8 * signal.sample_count(), |bytes| {
                for (cell, sample) in bytes.chunks_exact_mut(8).zip(signal.samples()) {
                    cell.copy_from_slice(&of(sample).to_ne_bytes());
                }
                Ok(())
            })
        };
        Ok((
            signal.name().into(),
            signal.unit().into(),
            signal.sampling().map(|it| it.rate_hz),
            column(|it| it.time_s)?,
            column(|it| it.value.unwrap_or(f64::NAN))?,
        ))
    });
    columns.collect()
}

#[pyfunction]
pub fn encode_waveforms(waveforms: Vec<Waveform>) -> PyResult<Vec<u8>> {
    let mut frame = Frame::builder();
    for (name, unit, rate_hz, first_index, gain, baseline, samples) in waveforms {
        let samples: Vec<_> = samples.into_iter().map(|it| it.unwrap_or(MISSING)).collect();
        frame.digital(&name, &unit, Sampling { rate_hz, first_index, gain, baseline }, &samples);
    }
    Ok(frame.finish().or_raise()?.as_bytes().into())
}

#[pyfunction]
pub fn encode_readings(
    time_s: f64,
    readings: Vec<(String, String, Option<f64>)>,
) -> PyResult<Vec<u8>> {
    let mut frame = Frame::builder();
    for (name, unit, value) in readings {
        frame.readings(&name, &unit, [Sample { time_s, value }]);
    }
    Ok(frame.finish().or_raise()?.as_bytes().into())
}
