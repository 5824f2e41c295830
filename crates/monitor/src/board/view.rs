//! Beds and waves as the API shows them.

use std::collections::BTreeMap;

use sealmq_signals::MISSING;
use serde::{Serialize, Serializer};

use super::bed::Bed;
use super::channel::{Channel, State};
use super::limits::{Limit, Limits};
use crate::access::Role;
use crate::reading::{Vital, Wave, WaveKind};
use crate::store::patients::Person;
use crate::time::Millis;

#[derive(Serialize)]
pub struct BedView<'a> {
    id: &'a str,
    ward: &'a str,
    name: &'a str,
    state: State,
    time: Option<Millis>,
    backfill: bool,
    gap: bool,
    unparsed: bool,
    image: Option<Millis>,
    devices: Vec<&'a str>,
    patient: Option<&'a Person>,
    vitals: BTreeMap<Vital, VitalView>,
    waves: Vec<TraceView<'a>>,
}

#[derive(Serialize)]
struct VitalView {
    value: Option<f64>,
    state: State,
    time: Millis,
    derived: bool,
    spot: bool,
    low: Option<f64>,
    high: Option<f64>,
}

#[derive(Serialize)]
struct TraceView<'a> {
    signal: &'a str,
    kind: WaveKind,
    unit: &'a str,
    state: State,
}

#[derive(Serialize)]
pub struct WaveView<'a> {
    bed: &'a str,
    signal: &'a str,
    kind: WaveKind,
    unit: &'a str,
    time: f64,
    rate: f64,
    scale: f64,
    offset: f64,
    #[serde(serialize_with = "with_nulls")]
    samples: &'a [i32],
}

impl<'a> BedView<'a> {
    pub fn new(id: &'a str, bed: &'a Bed, limits: &Limits, role: Role) -> Self {
        let ((ward, name), state) = (id.split_once('/').unwrap_or_default(), bed.state());
        let stopped = matches!(state, State::Stale | State::Backfill);
        let shown = |channel: &Channel| if stopped { State::Stale } else { channel.state };
        let vitals = bed.shown().into_iter().map(|(vital, held)| {
            let (state, time, spot) =
                (shown(&held.channel), held.channel.time, held.channel.is_spot());
            let Limit { low, high, critical_low, critical_high, .. } = limits.get(id, vital);
            let (low, high) = (low.or(critical_low), high.or(critical_high));
            (
                vital,
                VitalView {
                    value: held.value,
                    state,
                    time,
                    derived: held.derived,
                    spot,
                    low,
                    high,
                },
            )
        });
        let waves = bed.waves.iter().map(|trace| {
            let Wave { signal, kind, unit, .. } = trace.latest();
            TraceView { signal, kind: *kind, unit, state: shown(&trace.channel) }
        });
        Self {
            id,
            ward,
            name,
            state,
            time: bed.channels().map(|channel| channel.time).max(),
            backfill: bed.backfill.is_some(),
            gap: !bed.gaps.is_empty(),
            unparsed: bed.unparsed.is_some(),
            image: bed.image,
            devices: bed.devices(),
            patient: bed.patient.as_ref().filter(|_| role == Role::Clinician),
            vitals: vitals.collect(),
            waves: waves.collect(),
        }
    }
}

impl<'a> WaveView<'a> {
    pub fn new(bed: &'a str, wave: &'a Wave) -> Self {
        Self {
            bed,
            signal: &wave.signal,
            kind: wave.kind,
            unit: &wave.unit,
            time: (wave.time * 10.0).round() / 10.0,
            rate: wave.rate,
            scale: 1.0 / wave.gain,
            offset: wave.offset(),
            samples: &wave.samples,
        }
    }
}

fn with_nulls<S: Serializer>(samples: &&[i32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(samples.iter().map(|&sample| (sample != MISSING).then_some(sample)))
}
