//! Counting beats in an ECG, for a bed that sends no heart rate. After Pan and Tompkins: a beat is
//! a burst in the squared slope, above a share of the recent bursts.

use std::collections::VecDeque;

use super::Wave;

const SLOPE_OVER_S: f64 = 0.02;
const SMOOTH_OVER_S: f64 = 0.04;
/// No second beat comes this soon, which allows 240 a minute.
const REFRACTORY_S: f64 = 0.25;
/// In mV squared. It is above the noise of a flat line, and below a QRS complex of 0.2 mV.
const FLOOR: f64 = 0.002;
const NO_BEAT_S: f64 = 4.0;

#[derive(Default)]
pub struct Beats {
    recent: VecDeque<f64>,
    energy: f64,
    /// How high recent bursts were, and the present one.
    level: f64,
    peak: Option<f64>,
    since_beat_s: f64,
    intervals: VecDeque<f64>,
}

impl Beats {
    /// Takes the next stretch. It gives nothing while it learns, and then a rate or that no beat is
    /// found.
    pub fn count(&mut self, wave: &Wave) -> Option<Option<f64>> {
        let (step, lag) = (1.0 / wave.rate, (wave.rate * SLOPE_OVER_S).clamp(1.0, 200.0) as usize);
        let (to_mv, smoothing) = (wave.millivolts(), (step / SMOOTH_OVER_S).min(1.0));
        for value in wave.values() {
            let value = value.map(|it| it * to_mv).or(self.recent.back().copied()).unwrap_or(0.0);
            self.recent.push_back(value);
            let before = if self.recent.len() > lag { self.recent.pop_front() } else { None };
            let slope = (value - before.unwrap_or(value)).clamp(-100.0, 100.0);
            self.energy += smoothing * (slope * slope - self.energy);
            self.since_beat_s += step;
            self.follow(step);
        }
        if self.since_beat_s > NO_BEAT_S {
            self.intervals.clear();
            return Some(None);
        }
        // The first interval began at no beat, and the median outvotes it.
        let mut sorted = Vec::from(self.intervals.clone());
        sorted.sort_by(f64::total_cmp);
        (sorted.len() >= 4).then(|| Some((60.0 / sorted[sorted.len() / 2]).round()))
    }

    fn follow(&mut self, step: f64) {
        match self.peak {
            Some(peak) if self.since_beat_s < REFRACTORY_S => {
                self.peak = Some(peak.max(self.energy))
            }
            Some(peak) => {
                self.level = match self.intervals.len() {
                    // It learns from the highest bursts, so that tall T waves are not counted.
                    0..4 => self.level.max(peak),
                    // One artefact must not hide the beats after it.
                    _ => 0.7 * self.level + 0.3 * peak.min(3.0 * self.level),
                };
                self.peak = None;
            }
            None if self.energy > FLOOR.max(0.3 * self.level) => {
                self.intervals.push_back(self.since_beat_s.max(REFRACTORY_S));
                if self.intervals.len() > 9 {
                    self.intervals.pop_front();
                }
                (self.since_beat_s, self.peak) = (0.0, Some(self.energy));
            }
            None if self.since_beat_s > 1.5 => self.level *= 1.0 - (2.0 * step).min(1.0),
            None => {}
        }
    }
}
