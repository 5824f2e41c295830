use sealmq_signals::{Frame, SimulatedPatient};

#[test]
fn the_seed_and_the_bed_decide_the_frames() {
    let frames = |seed, bed| SimulatedPatient::new(seed, bed).take(3).collect::<Vec<_>>();
    assert_eq!(frames(1, 2), frames(1, 2));
    assert_ne!(frames(1, 2), frames(1, 3));
    assert_ne!(frames(1, 2), frames(2, 2));
}

#[test]
fn the_waves_agree_with_the_numerics() {
    for bed in 0..8 {
        let minute: Vec<_> = SimulatedPatient::new(7, bed).take(60).collect();
        let mean = |name| values(&minute, name).iter().sum::<f64>() / 60.0;
        let beats = rises(&values(&minute, "II"), 0.65);
        assert!((beats.len() as f64 - mean("HR")).abs() < 2.5);
        assert!(rises(&values(&minute, "PLETH"), 0.75).len().abs_diff(beats.len()) <= 1);
        assert!(
            (rises(&values(&minute, "RESP_WAVE"), 0.5).len() as f64 - mean("RESP")).abs() < 2.0
        );

        let intervals = || beats.windows(2).map(|pair| pair[1] - pair[0]);
        assert!(intervals().max().unwrap() - intervals().min().unwrap() > 10);
        assert!((93.0..=100.0).contains(&mean("SpO2")) && (36.0..37.6).contains(&mean("TEMP")));
        assert_eq!(crate::series(&minute, "II")[360 * 59].0, 59.0);
    }
}

fn values(frames: &[Frame], name: &str) -> Vec<f64> {
    crate::series(frames, name).iter().map(|sample| sample.1.unwrap()).collect()
}

fn rises(values: &[f64], level: f64) -> Vec<usize> {
    (1..values.len()).filter(|&at| values[at - 1] < level && values[at] >= level).collect()
}
