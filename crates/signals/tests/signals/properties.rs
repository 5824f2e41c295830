//! Parsers survive any input, and frames keep what is put in them.

use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use sealmq_signals::{Export, Frame, Header, Recording, Sample, Sampling, SimulatedPatient};

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn digital_samples_round_trip(
        samples in vec(any::<i32>(), 1..300),
        shift in 0..32,
        baseline: i32,
        gain in 1e-9..1e9,
        first_index in 0..1_u64 << 40,
    ) {
        let samples: Vec<_> = samples.iter().map(|sample| sample >> shift).collect();
        let sampling = Sampling { rate_hz: 360.0, first_index, gain, baseline };
        let mut frame = Frame::builder();
        frame.digital("II", "mV", sampling, &samples);
        let frame = Frame::decode(frame.finish()?.as_bytes())?;
        prop_assert_eq!(frame.signals().next().unwrap().sampling(), Some(sampling));
        prop_assert_eq!(crate::digital(&[frame], "II"), samples);
    }

    #[test]
    fn readings_reach_the_export_exactly(time_s in 0.0..1e9, value: f64) {
        let mut frame = Frame::builder();
        frame.readings("HR", "", [Sample { time_s, value: Some(value) }]);
        let mut export = Export::new(Vec::new())?;
        export.write("bed", &Frame::decode(frame.finish()?.as_bytes())?)?;
        let text = String::from_utf8(export.finish()?)?;
        let cells: Vec<_> = text.lines().last().unwrap().split(',').collect();
        prop_assert_eq!(cells[2].parse::<f64>()?, time_s);
        prop_assert_eq!(cells[3].parse::<f64>()?.to_bits(), value.to_bits());
    }

    #[test]
    fn a_damaged_frame_is_refused_or_usable(edits in vec(any::<(Index, u8)>(), 1..30)) {
        let mut bytes = SimulatedPatient::new(1, 1).next_frame().as_bytes().to_vec();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(frame) = Frame::decode(&bytes) {
            let samples = || frame.signals().flat_map(|signal| signal.samples());
            prop_assert_eq!(samples().count(), frame.sample_count());
            prop_assert!(samples().all(|s| s.time_s.is_finite() && s.value.is_none_or(f64::is_finite)));
        }
    }

    #[test]
    fn noise_is_refused(bytes in vec(any::<u8>(), 0..200)) {
        prop_assert!(Frame::decode(&[b"\xa5F\x01\x01\x00", &bytes[..]].concat()).is_err());
        prop_assert!(Header::parse(&bytes).is_err());
        prop_assert!(Recording::from_csv(&bytes).is_err());
    }

    #[test]
    fn a_damaged_header_is_refused_or_readable(
        text in damaged(&[
            "r 2 360 20\nr.dat 212x2:1+3 200(1)/mV 11 0 0 0 0 I\nr.dat 212 0 11 0 0 0 0 II\n",
            "r 1 0.5/125\nr.dat 8x3\n",
            "r/2 1 250 20\n~ 10\nr 10\n",
        ]),
    ) {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("r.hea"), &text)?;
        fs::write(folder.path().join("r.dat"), [0x81; 200])?;
        if let Ok(recording) = Recording::open(folder.path().join("r")) {
            prop_assert!(Header::parse(text.as_bytes()).is_ok());
            prop_assert!(recording.take(100).flatten().map(|frame| frame.due_s()).is_sorted());
        }
    }

    #[test]
    fn a_table_that_opens_reads_to_its_end(
        text in damaged(&[
            "Time [s],HR,SpO2\n0,72,97\n0.5,NaN,98\n2,71,\n",
            "Date;Time;T (°C)\n14.03.2024;23:59;36,6\n15.03.2024;00:01;36,7\n",
            "time\tHR\n2024-03-14T08:00:00+01:00\t72\n2024-03-14T08:00:01.5Z\t73\n",
        ]),
    ) {
        if let Ok(recording) = Recording::from_csv(text.as_bytes()) {
            prop_assert!(!crate::frames(recording).is_empty());
        }
    }
}

/// Valid files with a few characters replaced, which get further into a parser than noise does.
fn damaged(originals: &'static [&'static str]) -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "",
        " ",
        "\n",
        "\r",
        "\t",
        ",",
        ";",
        ":",
        ".",
        "\"",
        "-",
        "+",
        "/",
        "(",
        "x",
        "~",
        "#",
        "é",
        "0",
        "1",
        "9",
        "e300",
        "e-300",
        "NaN",
        "4294967296",
        "18446744073709551615",
    ];
    (select(originals), vec((any::<Index>(), select(PIECES)), 1..4)).prop_map(
        |(original, edits)| {
            let mut pieces: Vec<_> = original.split_inclusive(|_| true).collect();
            for (at, piece) in edits {
                *at.get_mut(&mut pieces) = piece;
            }
            pieces.concat()
        },
    )
}
