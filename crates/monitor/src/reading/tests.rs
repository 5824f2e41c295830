use sealmq_signals::{Recording, Sampling, SimulatedPatient};

use super::*;

const START: Millis = 1_800_000_000_000;

fn arrival(payload: &[u8], time: Millis) -> Arrival {
    Arrival {
        origin: Origin { device: 1, stream: [0; 12], sequence: 0 },
        topic: "ward1/bed1/spo2".into(),
        device: "monitor-1".into(),
        gateway: "east".into(),
        time,
        trusted_time: true,
        live: true,
        attested: false,
        payload: payload.into(),
    }
}

fn signals(reading: Reading) -> (Vec<Numeric>, Vec<Wave>) {
    let Content::Signals { numerics, waves } = reading.content else { panic!("not signals") };
    (numerics, waves)
}

/// The heart rates that are counted from these frames.
fn counted(frames: impl Iterator<Item = Frame>) -> Vec<Option<f64>> {
    let mut interpreter = Interpreter::default();
    let numerics =
        frames.flat_map(|it| signals(interpreter.read(&arrival(it.as_bytes(), START))).0);
    numerics.map(|numeric| numeric.value).collect()
}

fn ecg(samples: &[i32]) -> Frame {
    let mut frame = Frame::builder();
    frame.digital(
        "II",
        "mV",
        Sampling { rate_hz: 360.0, first_index: 0, gain: 200.0, baseline: 0 },
        samples,
    );
    frame.finish().unwrap()
}

#[test]
fn frames_keep_one_time_line_through_jitter_and_find_a_new_one_after_a_pause() {
    let (mut interpreter, mut patient) = (Interpreter::default(), SimulatedPatient::new(1, 1));
    let starts = [1000, 2040, 2990, 9000].map(|sealed| {
        let reading = interpreter.read(&arrival(patient.next_frame().as_bytes(), START + sealed));
        (signals(reading).1[0].time - START as f64).round()
    });
    assert_eq!(starts, [3.0, 1003.0, 2003.0, 8003.0]);
}

#[test]
fn names_and_units_are_understood() {
    for (payload, vital, value) in [
        ("97\r\n", Some(Vital::Spo2), Some(97.0)),
        (
            r#"[{"bn": "urn:dev:mac:0024befffe804ff1", "u": "%", "v": 0.97}]"#,
            Some(Vital::Spo2),
            Some(97.0),
        ),
        (r#"[{"bn": "bed4", "n": "HeartRate", "u": "Hz", "v": 1.2}]"#, Some(Vital::Hr), Some(72.0)),
        (r#"[{"n": "bed4/abp/sys", "u": "kPa", "v": 16}]"#, Some(Vital::Sys), Some(120.01)),
        (r#"[{"n": "temp", "u": "[degF]", "v": 98.6}]"#, Some(Vital::Temp), Some(37.0)),
        (r#"[{"n": "temp", "u": "℉", "v": 98.6}]"#, Some(Vital::Temp), Some(37.0)),
        (r#"[{"n": "temp", "u": "°Ｆ", "v": 98.6}]"#, Some(Vital::Temp), Some(37.0)),
        ("\u{feff}97", Some(Vital::Spo2), Some(97.0)),
        (r#"[{"n": "battery", "u": "%EL", "v": 20}]"#, None, None),
    ] {
        let numerics = signals(Interpreter::default().read(&arrival(payload.as_bytes(), START))).0;
        assert_eq!((numerics[0].vital, numerics[0].value), (vital, value), "{payload}");
    }
    for payload in ["", "inf", "120,80", "{}", "[]", r#"[{"n": "hr", "v": 70, "t": 3600}]"#] {
        assert!(
            matches!(parse("a/b/hr", payload.as_bytes(), START as f64), Content::Unparsed(_)),
            "{payload}"
        );
    }
    assert_eq!([bed_of("hr", "dev"), bed_of("*/../x", "dev")], ["hr/dev", "_/_"]);
}

#[test]
fn a_waveform_in_a_table_is_a_wave() {
    let rows: String =
        (0..100).map(|at| format!("{},{}\n", f64::from(at) / 125.0, f64::from(at) / 8.0)).collect();
    let frame = Recording::from_csv(format!("Time [s],RESP\n{rows}").as_bytes())
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let (numerics, waves) = signals(Interpreter::default().read(&arrival(frame.as_bytes(), START)));
    assert!(
        numerics.is_empty()
            && waves[0].kind == WaveKind::Resp
            && (waves[0].rate - 125.0).abs() < 1e-6
    );
    assert_eq!(waves[0].values().nth(9), Some(Some(1.125)));
}

#[test]
fn beats_are_counted_in_a_simulated_ecg_and_none_in_a_flat_one() {
    for bed in 0..4 {
        let frames: Vec<_> = SimulatedPatient::new(3, bed).with_episodes(20).take(45).collect();
        let signal =
            |frame: &Frame, at| Vec::from_iter(frame.signals().nth(at).unwrap().digital().unwrap());
        let rates = counted(frames.iter().map(|frame| ecg(&signal(frame, 0))));
        let (last, sent) = (rates.last().unwrap().unwrap(), f64::from(signal(&frames[44], 3)[0]));
        assert!(
            rates.len() > 38 && sent > 150.0 && (last - sent).abs() < 10.0,
            "{last} and {sent}"
        );
    }
    assert_eq!(counted((0..6).map(|_| ecg(&[7; 360]))).last(), Some(&None));
}

#[test]
fn the_beats_of_a_real_ecg_are_counted() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/mitdb/100.hea");
    let Ok(record) = Recording::open(path) else {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI needs ../shared/data");
        return eprintln!("skipped: ../shared/data is absent");
    };
    let rates: Vec<_> =
        counted(record.map(Result::unwrap)).into_iter().map(Option::unwrap).collect();
    // Its annotators marked 2,273 beats in 1,805.6 s.
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    assert!(
        (mean - 75.5).abs() < 1.0 && rates.iter().all(|rate| (65.0..92.0).contains(rate)),
        "{mean}"
    );
}
