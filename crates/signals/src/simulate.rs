//! Simulated patients, for demonstrations and load. Plausible to look at; not a physiological model.

use std::f64::consts::TAU;
use std::ops::Range;

use fastrand::Rng;

use crate::{Frame, Sampling};

/// An endless source of one frame per second of signal.
///
/// Each holds `II` (ECG, 360 Hz), `PLETH` (90 Hz) and `RESP_WAVE` (30 Hz), and one reading each
/// of `HR`, `SpO2`, `RESP`, `TEMP`, `ABPSys`, `ABPDias` and `ABPMean`.
pub struct SimulatedPatient {
    rng: Rng,
    second: u64,
    heart_rate: Drift,
    breath_rate: Drift,
    spo2: Drift,
    temperature: Drift,
    systolic: Drift,
    diastolic: Drift,
    /// The second at which the first episode begins, if there are any.
    unwell_from: Option<u64>,
    ecg_scale: f64,
    /// The part of the current breath that has passed, from 0 to 1.
    breath: f64,
    since_beat_s: f64,
    beat_interval_s: f64,
    previous_interval_s: f64,
}

impl SimulatedPatient {
    /// The patient in `bed`. The same seed and bed give the same frames; other beds differ.
    pub fn new(seed: u64, bed: u32) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ u64::from(bed));
        let heart_rate = Drift::new(&mut rng, 58.0..96.0, 1.0);
        let beat_interval_s = 60.0 / heart_rate.value;
        Self {
            second: 0,
            heart_rate,
            breath_rate: Drift::new(&mut rng, 12.0..19.0, 0.3),
            spo2: Drift::new(&mut rng, 95.5..98.5, 0.2),
            temperature: Drift::new(&mut rng, 36.4..37.3, 0.01),
            systolic: Drift::new(&mut rng, 108.0..134.0, 1.0),
            diastolic: Drift::new(&mut rng, 62.0..80.0, 0.6),
            unwell_from: None,
            ecg_scale: 0.8 + 0.4 * rng.f64(),
            breath: rng.f64(),
            since_beat_s: rng.f64() * beat_interval_s,
            beat_interval_s,
            previous_interval_s: beat_interval_s,
            rng,
        }
    }

    /// Gives the patient an episode every three minutes, the first after `first_s` seconds: by turns
    /// a racing heart and falling oxygen, each bad enough for an alarm.
    pub fn with_episodes(self, first_s: u64) -> Self {
        Self { unwell_from: Some(first_s), ..self }
    }

    /// The next second of signal.
    pub fn next_frame(&mut self) -> Frame {
        let unwell_for = self.unwell_from.and_then(|first| self.second.checked_sub(first));
        match unwell_for.filter(|since| since % EPISODE_EVERY_S < EPISODE_S) {
            Some(since) if (since / EPISODE_EVERY_S).is_multiple_of(2) => {
                self.heart_rate.pull(185.0)
            }
            Some(_) => self.spo2.pull(84.0),
            None => {}
        }
        let (mut ecg, mut pleth, mut chest) = (Vec::new(), Vec::new(), Vec::new());
        for tick in 0..ECG_HZ {
            self.advance(1.0 / f64::from(ECG_HZ));
            ecg.push(self.ecg_mv());
            if tick % (ECG_HZ / PLETH_HZ) == 0 {
                pleth.push(self.sum_of_beats(&PULSE, |_| 1.0) * (1.0 + 0.05 * self.chest()));
            }
            if tick % (ECG_HZ / CHEST_HZ) == 0 {
                chest.push(self.chest());
            }
        }
        let heart_rate = self.heart_rate.step(&mut self.rng);
        let spo2 = self.spo2.step(&mut self.rng).min(100.0);
        let breath_rate = self.breath_rate.step(&mut self.rng);
        let temperature = self.temperature.step(&mut self.rng);
        let systolic = self.systolic.step(&mut self.rng);
        let diastolic = self.diastolic.step(&mut self.rng);

        let mut frame = Frame::builder();
        let mut add = |name, unit, gain: f64, values: &[f64]| {
            let sampling = Sampling {
                rate_hz: values.len() as f64,
                first_index: self.second * values.len() as u64,
                gain,
                baseline: 0,
            };
            let samples: Vec<_> = values.iter().map(|v| (v * gain).round() as i32).collect();
            frame.digital(name, unit, sampling, &samples);
        };
        add("II", "mV", 200.0, &ecg);
        add("PLETH", "NU", 100.0, &pleth);
        add("RESP_WAVE", "NU", 100.0, &chest);
        add("HR", "bpm", 1.0, &[heart_rate]);
        add("SpO2", "%", 1.0, &[spo2]);
        add("RESP", "/min", 1.0, &[breath_rate]);
        add("TEMP", "degC", 10.0, &[temperature]);
        add("ABPSys", "mmHg", 1.0, &[systolic]);
        add("ABPDias", "mmHg", 1.0, &[diastolic]);
        add("ABPMean", "mmHg", 1.0, &[(systolic + 2.0 * diastolic) / 3.0]);
        // Starting again keeps the source endless at any speed, where times would pass their limit.
        self.second = (self.second + 1) % crate::signal::MAX_TIME_S as u64;
        frame.finish().expect("one second of fixed, valid signals")
    }

    fn advance(&mut self, seconds: f64) {
        self.breath = (self.breath + seconds * self.breath_rate.value / 60.0).fract();
        self.since_beat_s += seconds;
        if self.since_beat_s >= self.beat_interval_s {
            self.since_beat_s -= self.beat_interval_s;
            self.previous_interval_s = self.beat_interval_s;
            // The heart speeds up on breathing in (sinus arrhythmia), and no two beats are alike.
            let variation = 1.0 - 0.04 * self.chest() + 0.02 * noise(&mut self.rng);
            self.beat_interval_s = 60.0 / self.heart_rate.value * variation;
        }
    }

    fn chest(&self) -> f64 {
        (TAU * self.breath).sin()
    }

    fn ecg_mv(&mut self) -> f64 {
        // The QT interval follows the square root of the beat interval (Bazett).
        let waves = self.sum_of_beats(&PQRS, |_| 1.0) + self.sum_of_beats(&T, f64::sqrt);
        waves * self.ecg_scale + 0.03 * self.chest() + 0.01 * noise(&mut self.rng)
    }

    /// Adds up the previous, current and next beat, whose waves overlap. `stretch` maps a beat's
    /// interval to the factor by which its waves slow down.
    fn sum_of_beats(&self, waves: &[Wave], stretch: fn(f64) -> f64) -> f64 {
        let (previous, current) = (self.previous_interval_s, self.beat_interval_s);
        let mut sum = 0.0;
        for (offset_s, interval_s) in [(previous, previous), (0.0, current), (-current, current)] {
            let since_peak_s = (self.since_beat_s + offset_s) / stretch(interval_s);
            for wave in waves {
                let distance = (since_peak_s - wave.at_s) / wave.width_s;
                if distance.abs() < 4.0 {
                    sum += wave.height * (-0.5 * distance * distance).exp();
                }
            }
        }
        sum
    }
}

impl Iterator for SimulatedPatient {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        Some(self.next_frame())
    }
}

const ECG_HZ: u32 = 360;
const PLETH_HZ: u32 = 90;
const CHEST_HZ: u32 = 30;
const EPISODE_EVERY_S: u64 = 180;
const EPISODE_S: u64 = 25;

/// A bell curve, timed from the R peak.
struct Wave {
    at_s: f64,
    width_s: f64,
    height: f64,
}

const PQRS: [Wave; 4] = [
    wave(-0.16, 0.022, 0.14),
    wave(-0.028, 0.008, -0.12),
    wave(0.0, 0.010, 1.2),
    wave(0.028, 0.009, -0.26),
];
const T: [Wave; 1] = [wave(0.27, 0.048, 0.3)];
/// The systolic peak and its reflection, with the dicrotic notch between them.
const PULSE: [Wave; 2] = [wave(0.30, 0.07, 1.0), wave(0.54, 0.10, 0.42)];

const fn wave(at_s: f64, width_s: f64, height: f64) -> Wave {
    Wave { at_s, width_s, height }
}

/// A vital sign that wanders about the patient's usual value and is pulled back to it.
struct Drift {
    value: f64,
    usual: f64,
    largest_step: f64,
}

impl Drift {
    fn new(rng: &mut Rng, range: Range<f64>, largest_step: f64) -> Self {
        let usual = range.start + rng.f64() * (range.end - range.start);
        Self { value: usual, usual, largest_step }
    }

    fn pull(&mut self, towards: f64) {
        self.value += 0.2 * (towards - self.value);
    }

    fn step(&mut self, rng: &mut Rng) -> f64 {
        self.value += 0.05 * (self.usual - self.value) + self.largest_step * noise(rng);
        self.value
    }
}

/// Between -1 and 1, most often near 0.
fn noise(rng: &mut Rng) -> f64 {
    rng.f64() - rng.f64()
}
