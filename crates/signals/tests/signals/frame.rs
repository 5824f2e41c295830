use sealmq_signals::{Frame, FrameError, MISSING, Sample, Sampling};

const SAMPLING: Sampling = Sampling { rate_hz: 4.0, first_index: 8, gain: 2.0, baseline: -1 };

/// The example in `docs/recordings.md`.
const EXAMPLE: &[u8] =
    b"\xa5F\x01\x01\x00\x02II\x02mV\x00\0\0\0\0\0\0\x10\x40\x08\0\0\0\0\0\0\0\x40\x01\x01\x03\x05\x80\xfd";

#[test]
fn the_encoding_is_the_documented_one() {
    let frame = build("II", SAMPLING, &[5, MISSING, -3]).unwrap();
    let mut out = b"kept".to_vec();
    frame.encode(&mut out);
    assert_eq!(out, [b"kept", EXAMPLE].concat());
    assert_eq!((frame.start_s(), frame.due_s(), frame.sample_count()), (2.0, 2.5, 3));
    let expected = [(2.0, Some(3.0)), (2.25, None), (2.5, Some(-1.0))];
    assert_eq!(crate::series(&[frame], "II"), expected);
}

#[test]
fn values_next_to_the_missing_marks_survive() {
    for value in [127, -127, 128, -128, 32767, -32767, 32768, -32768, i32::MAX, -i32::MAX] {
        let frame = build("II", SAMPLING, &[value, MISSING]).unwrap();
        assert_eq!(crate::digital(&[frame], "II"), [value, MISSING]);
    }
}

#[test]
fn other_bytes_are_refused() {
    for end in 0..EXAMPLE.len() {
        assert!(Frame::decode(&EXAMPLE[..end]).is_err());
    }
    assert_eq!(Frame::decode(&[EXAMPLE, &[0]].concat()), Err(FrameError::Malformed));
    assert_eq!(Frame::decode(b"{\"hr\":72}"), Err(FrameError::NotAFrame));
    assert_eq!(Frame::decode(b"\xa5F\x02"), Err(FrameError::Version(2)));
}

#[test]
fn the_builder_refuses_what_a_reader_would() {
    let readings = |pairs: &[(f64, f64)]| {
        let mut frame = Frame::builder();
        frame.readings(
            "HR",
            "",
            pairs.iter().map(|&(time_s, v)| Sample { time_s, value: Some(v) }),
        );
        frame.finish()
    };
    for result in [
        Frame::builder().finish(),
        build("II", SAMPLING, &[]),
        build("II", SAMPLING, &[0; 6]),
        build("", SAMPLING, &[0]),
        build("\x1b[2J", SAMPLING, &[0]),
        build("II", Sampling { gain: 0.0, ..SAMPLING }, &[0]),
        build("II", Sampling { rate_hz: f64::NAN, ..SAMPLING }, &[0]),
        build("II", Sampling { first_index: u64::MAX, ..SAMPLING }, &[0, 0]),
        readings(&[(0.5, 1.0), (0.25, 1.0)]),
        readings(&[(-1.0, 1.0)]),
        readings(&[(f64::NAN, 1.0)]),
        readings(&[(0.0, f64::INFINITY)]),
    ] {
        assert!(matches!(result, Err(FrameError::Invalid(_))), "{result:?}");
    }
}

#[test]
fn debug_shows_no_values() {
    let debug = |value| {
        let frame = build("II", SAMPLING, &[value]).unwrap();
        let samples: Vec<_> = frame.signals().flat_map(|signal| signal.samples()).collect();
        format!("{frame:?} {samples:?}")
    };
    assert_eq!(debug(1234), debug(77));
    assert!(debug(0).contains("II"));
}

fn build(name: &str, sampling: Sampling, samples: &[i32]) -> Result<Frame, FrameError> {
    let mut frame = Frame::builder();
    frame.digital(name, "mV", sampling, samples);
    frame.finish()
}
