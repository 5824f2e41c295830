//! Tests of the public API, in one binary so that they link once.

mod export;
mod frame;
mod properties;
mod reference;
mod senml;
mod simulate;
mod vitals;
mod wfdb;

use sealmq_signals::{Frame, Recording};

/// A signal's times and values.
type Series = Vec<(f64, Option<f64>)>;

/// Reads a recording to its end, and checks the promises that hold for all frames.
fn frames(recording: Recording) -> Vec<Frame> {
    let frames: Vec<_> = recording.map(Result::unwrap).collect();
    assert!(frames.iter().map(Frame::due_s).is_sorted());
    for frame in &frames {
        let is_single = frame.signals().all(|signal| signal.sample_count() == 1);
        assert!(is_single || frame.due_s() - frame.start_s() <= 1.0);
    }
    frames
}

fn series(frames: &[Frame], name: &str) -> Series {
    let signals = frames.iter().flat_map(Frame::signals).filter(|signal| signal.name() == name);
    signals.flat_map(|signal| signal.samples()).map(|s| (s.time_s, s.value)).collect()
}

fn digital(frames: &[Frame], name: &str) -> Vec<i32> {
    let signals = frames.iter().flat_map(Frame::signals).filter(|signal| signal.name() == name);
    signals.flat_map(|signal| signal.digital().unwrap()).collect()
}
