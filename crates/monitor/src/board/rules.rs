//! Which alarms a bed's state calls for.

use std::collections::BTreeMap;
use std::time::Duration;

use sealmq_client::sans_io::Now;

use super::alarm::{ABOVE, Alarms, Cause, Condition, Kind, Priority};
use super::bed::{Bed, Trace, Value};
use super::channel::State;
use super::limits::Limits;
use crate::access::{Wards, ward_of};
use crate::reading::{Vital, WaveKind};

/// A sensor that was off for a single sample still shows for this long.
const OFF_SHOWN: Duration = Duration::from_secs(5);

/// Raises and clears one bed's alarms. While `expecting` is false, no new silence is reported.
pub fn apply(
    now: Now,
    id: &str,
    bed: &mut Bed,
    limits: &Limits,
    expecting: bool,
    alarms: &mut Alarms,
) {
    let (mut gone, mut present) = (alarms.at(id), Vec::new());
    let (mut past, mut lost, mut worst) = (Vec::new(), Vec::new(), BTreeMap::new());
    for held in &mut bed.vitals {
        let is_lost = held.past_since[0].is_some() && held.channel.state != State::Live;
        lost.extend(is_lost.then_some(held.vital));
        if let Some((priority, text)) = past_limit(now.steady, id, held, limits) {
            // Of two that are as bad, the newer may be news.
            let found = (priority, held.past_since[0], text, held.sent);
            if worst.get(&held.vital).is_none_or(|other| found > *other) {
                worst.insert(held.vital, found);
            }
        }
        past.extend(held.past_since[0].map(|_| held.vital));
    }
    for (vital, (priority, _, text, _)) in &worst {
        present.push((Kind::Limit, Some(*vital), *priority, text.clone()));
    }
    present.extend(sensors_off(now.steady, bed));
    if expecting || gone.iter().any(|cause| cause.kind == Kind::Silent) {
        present
            .extend(silence(now.steady, bed).map(|it| (Kind::Silent, None, Priority::Medium, it)));
    }
    if !bed.gaps.is_empty() {
        present.push((Kind::Gap, None, Priority::Low, "Readings are missing".into()));
    }
    if bed.unparsed.is_some() {
        present.push((Kind::Unparsed, None, Priority::Low, "A reading was not understood".into()));
    }
    for (kind, vital, priority, text) in present {
        gone.retain(|cause| (cause.kind, cause.vital) != (kind, vital));
        let reading_time = vital.and_then(|vital| match kind {
            Kind::Limit => worst.get(&vital).map(|(.., sent)| *sent),
            _ => bed.sources(vital).map(|held| held.sent).max(),
        });
        let wards = Wards::from_iter([ward_of(id)]);
        alarms.raise(
            now,
            Cause::new(kind, id, vital),
            Condition { priority, text, wards, reading_time },
        );
    }
    for cause in gone {
        match cause.vital.filter(|_| cause.kind == Kind::Limit) {
            // It is past a limit again, and waits out the delay.
            Some(vital) if past.contains(&vital) => {}
            Some(vital) => {
                // A reading that stops is not one that has recovered.
                let recovered = !lost.contains(&vital)
                    && bed.sources(vital).any(|it| it.channel.state == State::Live);
                alarms.clear(now, &cause, |it| !recovered || limits.get(id, vital).latches(it));
            }
            None => alarms.clear(now, &cause, |priority| priority == Priority::High),
        }
    }
}

fn past_limit(
    now: Duration,
    id: &str,
    held: &mut Value,
    limits: &Limits,
) -> Option<(Priority, String)> {
    let vital = held.vital;
    let (limit, value) =
        (limits.get(id, vital), held.value.filter(|_| held.channel.state == State::Live));
    let passed = value.map_or([None; 2], |value| limit.passed(value));
    for (since, passed) in held.past_since.iter_mut().zip(passed) {
        *since = passed.map(|_| since.unwrap_or(now));
    }
    let lasted = |level: usize| {
        let since = held.past_since[level]?;
        passed[level].filter(|_| (now - since).as_secs_f64() >= limit.delay_s)
    };
    let critical = lasted(1).map(|bound| (Priority::High, bound));
    let (priority, bound) = critical.or(lasted(0).map(|bound| (limit.priority, bound)))?;
    let side = if value? < bound { "below" } else { ABOVE };
    Some((priority, format!("{} {} {side} {bound}", vital.label(), value?)))
}

fn sensors_off(now: Duration, bed: &Bed) -> Vec<(Kind, Option<Vital>, Priority, String)> {
    let is_ecg = |it: &&Trace| it.latest().kind == WaveKind::Ecg && it.channel.state == State::Live;
    let ecgs = || bed.waves.iter().filter(is_ecg);
    let vitals = bed.vitals.iter().filter_map(|held| {
        let is_hr = held.vital == Vital::Hr;
        // An unused socket's alarm, once acknowledged, would hide that of the sensor in use.
        let covered = bed
            .sources(held.vital)
            .filter(|other| held.channel.is_spot() || !other.channel.is_spot())
            .any(|other| !std::ptr::eq(other, held) && other.channel.state == State::Live);
        let no_beat =
            is_hr && ecgs().any(|it| !covered || it.channel.device == held.channel.device);
        (no_beat || !covered).then_some((Some(held.vital.sensor()), &held.channel, no_beat))
    });
    let waves = bed.waves.iter().map(|it| (it.latest().kind.sensor(), &it.channel, false));
    let mut found: Vec<(Kind, Option<Vital>, Priority, String)> = Vec::new();
    for (sensor, channel, no_beat) in vitals.chain(waves) {
        let off = channel.state == State::SensorOff
            || channel.off_at.is_some_and(|at| now < at + OFF_SHOWN);
        if off && !found.iter().any(|it| it.1 == sensor) {
            let (priority, text) = match sensor {
                // It may be asystole.
                _ if no_beat && channel.state == State::SensorOff => {
                    (Priority::High, "No heart rate, though the ECG is on".into())
                }
                Some(sensor) => {
                    let urgent = matches!(sensor, Vital::Hr | Vital::Spo2);
                    let priority = if urgent { Priority::Medium } else { Priority::Low };
                    (priority, format!("{} sensor off", sensor.sensor_label()))
                }
                None => (Priority::Low, "A sensor is off".into()),
            };
            found.push((Kind::SensorOff, sensor, priority, text));
        }
    }
    found
}

fn silence(now: Duration, bed: &Bed) -> Option<String> {
    if bed.awaited.is_some_and(|until| until <= now) {
        return Some(match &bed.device {
            Some(device) => format!("No current readings from {device}; check it and its clock"),
            None => "No readings since the monitor started".into(),
        });
    }
    let device = &bed.channels().find(|channel| channel.is_missed())?.device;
    let mut rest = bed.channels().filter(|it| it.device == *device && !it.is_spot());
    Some(match rest.all(|channel| channel.state == State::Stale) {
        true => format!("No readings from {device}"),
        false => format!("Some readings from {device} have stopped"),
    })
}
