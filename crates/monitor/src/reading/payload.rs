//! The kinds of payload that the monitor understands.

use sealmq_signals::senml::{self, Record, Value};
use sealmq_signals::{Frame, FrameError, MISSING, Signal};

use super::{Content, Numeric, Vital, Wave, WaveKind};
use crate::time::{MINUTE, Millis};

/// A signal that is sampled at least this often is a waveform.
const WAVE_HZ: f64 = 10.0;
/// The most numbers and samples that are read from one frame, which bounds its delay of others.
const MAX_NUMERICS: usize = 4096;
const MAX_SAMPLES: usize = 100_000;

/// Reads a payload whose last sample was taken at `time`.
pub fn parse(topic: &str, payload: &[u8], time: f64) -> Content {
    let last_level = topic.rsplit('/').next().unwrap_or_default();
    match Frame::decode(payload) {
        Ok(decoded) => return frame(&decoded, time),
        Err(FrameError::NotAFrame) => {}
        Err(error) => return unparsed(error),
    }
    if payload.starts_with(b"\x89PNG\r\n\x1a\n") {
        Content::Image("image/png")
    } else if payload.starts_with(b"\xff\xd8\xff") {
        Content::Image("image/jpeg")
    } else if senml::is_pack(payload) {
        senml::parse(payload, time / 1e3).map_or_else(unparsed, |it| pack(&it, last_level, time))
    } else if let Some(number) = number(payload) {
        let raw = (!number.is_nan()).then_some(number);
        let numeric = Numeric::new(last_level, "", time, raw, Vital::named(last_level));
        Content::Signals { numerics: vec![numeric], waves: Vec::new() }
    } else if text(payload)
        .is_some_and(|text| text.replacen(',', ".", 1).parse::<f64>().is_ok_and(f64::is_finite))
    {
        unparsed(
            "the comma could mark decimals or part two numbers; send one, with a decimal point",
        )
    } else {
        unparsed("the payload is not a frame, a PNG, a JPEG, or SenML or a number in UTF-8")
    }
}

pub fn frame(frame: &Frame, time: f64) -> Content {
    let (start, mut numerics, mut waves) = (time - frame.due_s() * 1e3, Vec::new(), Vec::new());
    for signal in frame.signals() {
        if frame.sample_count() > MAX_SAMPLES || numerics.len() + waves.len() > MAX_NUMERICS {
            return unparsed("the frame holds more samples than the monitor reads");
        } else if let Some(wave) = wave(&signal, start) {
            waves.push(wave);
            continue;
        }
        let vital = Vital::named(signal.name());
        let interval = signal.sampling().map(|it| (1e3 / it.rate_hz).min(1e9) as Millis);
        numerics.extend(signal.samples().map(|sample| {
            let time = start + sample.time_s * 1e3;
            Numeric {
                interval,
                ..Numeric::new(signal.name(), signal.unit(), time, sample.value, vital)
            }
        }));
    }
    Content::Signals { numerics, waves }
}

fn wave(signal: &Signal<'_>, start: f64) -> Option<Wave> {
    let (first, last) = (signal.samples().next()?.time_s, signal.samples().next_back()?.time_s);
    let measured = (signal.sample_count() - 1) as f64 / (last - first).max(1e-6);
    let rate = signal.sampling().map_or(measured, |it| it.rate_hz);
    if rate < WAVE_HZ {
        return None;
    }
    let (gain, baseline, samples) = match signal.sampling().zip(signal.digital()) {
        Some((sampling, samples)) => (sampling.gain, sampling.baseline, samples.collect()),
        // A table's waveform has no converter, so it gets seven digits.
        None => {
            let largest =
                signal.samples().filter_map(|it| it.value).fold(1e-9, |a, b| b.abs().max(a));
            let gain = 10_f64.powf(7.0 - largest.log10().ceil());
            let digital = |value: f64| (value * gain).round() as i32;
            (gain, 0, signal.samples().map(|it| it.value.map_or(MISSING, digital)).collect())
        }
    };
    Some(Wave {
        signal: signal.name().into(),
        unit: signal.unit().into(),
        kind: WaveKind::named(signal.name()),
        time: start + first * 1e3,
        rate,
        gain,
        baseline,
        samples,
    })
}

fn pack(records: &[Record], last_level: &str, time: f64) -> Content {
    if records.iter().any(|record| record.time_s * 1e3 > time + MINUTE as f64) {
        return unparsed("a SenML record is dated after the message that carries it");
    }
    let one_signal = records.iter().all(|record| record.name == records[0].name);
    let numeric = |record: &Record| {
        let raw = match record.value {
            Value::Number(number) => Some(number),
            Value::Missing | Value::Other => None,
        };
        let (name, own) = (&*record.name, &record.name[record.base_len..]);
        // The longest ending that names a vital: `abp/sys` is not the cuff's `sys`.
        let endings = name.match_indices([':', '/', '.']).map(|(at, _)| &name[at..]);
        let vital = [name].into_iter().chain(endings).chain([own]).find_map(Vital::named);
        // Only a record with no name of its own is named by the topic.
        let vital = vital.or(Vital::named(last_level).filter(|_| one_signal && own.is_empty()));
        // Text in a vital's place, such as `---`, is a sensor that is off.
        let wanted = vital.is_some() || record.value != Value::Other;
        wanted.then(|| Numeric::new(name, &record.unit, record.time_s * 1e3, raw, vital))
    };
    let mut numerics: Vec<_> = records.iter().filter_map(numeric).collect();
    numerics.sort_by_key(|numeric| numeric.time);
    Content::Signals { numerics, waves: Vec::new() }
}

fn number(payload: &[u8]) -> Option<f64> {
    text(payload)?.parse().ok().filter(|number: &f64| !number.is_infinite())
}

/// A payload that is short enough to be a number.
fn text(payload: &[u8]) -> Option<&str> {
    let text = str::from_utf8(payload).ok().filter(|text| text.len() < 64)?;
    Some(text.trim_start_matches('\u{feff}').trim())
}

fn unparsed(problem: impl ToString) -> Content {
    Content::Unparsed(problem.to_string().lines().next().unwrap_or_default().into())
}
