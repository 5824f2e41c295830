//! Patients and Observations, by the vital signs profiles of FHIR R4.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use sealmq_signals::MISSING;
use serde_json::{Value, json};

use super::{Selection, Summary};
use crate::reading::{Numeric, Vital, Wave, WaveKind, plain};
use crate::store::patients::Person;
use crate::time::Millis;
use crate::{Store, time};

const LOINC: &str = "http://loinc.org";
const UCUM: &str = "http://unitsofmeasure.org";
const MDC: &str = "urn:iso:std:iso:11073:10101";
const CATEGORY: &str = "http://terminology.hl7.org/CodeSystem/observation-category";
const ABSENT: &str = "http://terminology.hl7.org/CodeSystem/data-absent-reason";

/// A collection that is written as it grows.
pub struct Bundle<'a> {
    store: &'a Store,
    started: bool,
}

impl<'a> Bundle<'a> {
    const START: &'static str = r#"{"resourceType":"Bundle","type":"collection""#;

    pub fn new(store: &'a Store) -> Self {
        Self { store, started: false }
    }

    /// The same `name` gives the same id in every export, so a receiver can tell what it has had.
    pub fn add(&mut self, out: &mut dyn Write, name: &str, mut resource: Value) -> Result<()> {
        match std::mem::replace(&mut self.started, true) {
            true => out.write_all(b",\n")?,
            false => writeln!(out, "{},\"entry\":[", Self::START)?,
        }
        let id = self.uuid(name);
        resource["id"] = json!(id);
        let resource = serde_json::to_string(&resource)?;
        Ok(write!(out, r#"{{"fullUrl":"urn:uuid:{id}","resource":{resource}}}"#)?)
    }

    /// FHIR allows no empty array.
    pub fn finish(self, out: &mut dyn Write) -> Result<()> {
        Ok(writeln!(out, "{}}}", if self.started { "\n]" } else { Self::START })?)
    }

    fn uuid(&self, name: &str) -> String {
        let mut bytes = self.store.derive(&format!("resource {name}"));
        (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
        [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
    }
}

pub fn observations(store: &Store, selection: &Selection, out: &mut dyn Write) -> Result<Summary> {
    let (mut bundle, mut summary, mut named) =
        (Bundle::new(store), Summary::default(), BTreeSet::new());
    selection.each(store, |piece, person| {
        let Some(person) = person else {
            summary.unassigned += 1;
            return Ok(());
        };
        let subject = format!("patient {}", person.id);
        if named.insert(person.id) {
            bundle.add(out, &subject, patient(person))?;
        }
        let reference = format!("urn:uuid:{}", bundle.uuid(&subject));
        let leads: Vec<_> = piece.waves.iter().filter(|wave| wave.kind == WaveKind::Ecg).collect();
        let ecgs = leads.chunk_by(|a, b| a.time == b.time).map(ecg);
        for (what, time, mut observation) in vital_signs(&piece.numerics).into_iter().chain(ecgs) {
            observation["resourceType"] = json!("Observation");
            observation["status"] = json!("final");
            observation["subject"] = json!({"reference": reference});
            observation["device"] = json!({"display": piece.source.device});
            observation["effectiveDateTime"] = json!(time::format(time));
            if !piece.head.trusted_time {
                observation["note"] =
                    json!([{"text": "The time is when the gateway received it."}]);
            }
            bundle.add(out, &format!("{what} at {time} in reading {}", piece.id), observation)?;
            summary.written += 1;
        }
        Ok(())
    })?;
    bundle.finish(out).map(|()| summary)
}

pub fn concept(system: &str, codes: &[&str]) -> Value {
    json!({"coding": codes.iter().map(|code| json!({"system": system, "code": code})).collect::<Vec<_>>()})
}

fn patient(person: &Person) -> Value {
    let mut patient = json!({"resourceType": "Patient", "name": [{"text": text(&person.name)}]});
    if let Some(mrn) = &person.mrn {
        let kind = concept("http://terminology.hl7.org/CodeSystem/v2-0203", &["MR"]);
        patient["identifier"] = json!([{"type": kind, "value": text(mrn)}]);
    }
    if let Some(born) = &person.born {
        patient["birthDate"] = json!(born);
    }
    patient
}

/// FHIR's strings allow no spaces but the ordinary ones.
pub fn text(text: &str) -> String {
    text.replace(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}', " ")
}

/// Each with what tells it from the others of its time, and that time.
fn vital_signs(numerics: &[Numeric]) -> Vec<(String, Millis, Value)> {
    let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (numeric, vital) in numerics.iter().filter_map(|numeric| Some((numeric, numeric.vital?))) {
        let group = if coding(vital).0 == "bp" { vital.sensor() } else { vital };
        groups.entry((numeric.time, group)).or_default().insert(vital, numeric.value);
    }
    let observation = |((time, group), values): ((Millis, Vital), BTreeMap<Vital, Option<f64>>)| {
        let part = |vital| measured(vital, values.get(&vital).copied());
        let panel = |[systolic, diastolic, mean]: [Vital; 3]| {
            let parts =
                [systolic, diastolic].into_iter().chain(values.contains_key(&mean).then_some(mean));
            json!({"code": concept(LOINC, &["85354-9"]), "component": parts.map(part).collect::<Vec<_>>()})
        };
        let mut observation = match group {
            Vital::Sys => panel([Vital::Sys, Vital::Dia, Vital::Mean]),
            Vital::NbpSys => panel([Vital::NbpSys, Vital::NbpDia, Vital::NbpMean]),
            single => part(single),
        };
        let profile = format!("http://hl7.org/fhir/StructureDefinition/{}", coding(group).0);
        observation["meta"] = json!({"profile": [profile]});
        observation["category"] = json!([concept(CATEGORY, &["vital-signs"])]);
        observation["method"] = json!({"text": group.sensor_label()});
        (group.label().into(), time, observation)
    };
    groups.into_iter().map(observation).collect()
}

/// `value` is none if it was not sent, and holds none if the sensor was off.
fn measured(vital: Vital, value: Option<Option<f64>>) -> Value {
    let (_, codes, unit) = coding(vital);
    let mut measured = json!({"code": concept(LOINC, codes)});
    match value {
        Some(Some(value)) => {
            measured["valueQuantity"] =
                json!({"value": value, "unit": unit, "system": UCUM, "code": unit});
        }
        Some(None) => measured["dataAbsentReason"] = concept(ABSENT, &["error"]),
        None => measured["dataAbsentReason"] = concept(ABSENT, &["unknown"]),
    }
    measured
}

/// Its profile, LOINC codes and UCUM unit.
fn coding(vital: Vital) -> (&'static str, &'static [&'static str], &'static str) {
    match vital {
        Vital::Hr | Vital::Pulse => ("heartrate", &["8867-4"], "/min"),
        Vital::Spo2 => ("oxygensat", &["2708-6", "59408-5"], "%"),
        Vital::Resp => ("resprate", &["9279-1"], "/min"),
        Vital::Temp => ("bodytemp", &["8310-5"], "Cel"),
        Vital::Sys | Vital::NbpSys => ("bp", &["8480-6"], "mm[Hg]"),
        Vital::Dia | Vital::NbpDia => ("bp", &["8462-4"], "mm[Hg]"),
        Vital::Mean | Vital::NbpMean => ("bp", &["8478-0"], "mm[Hg]"),
    }
}

fn ecg(leads: &[&Wave]) -> (String, Millis, Value) {
    let component = |wave: &&Wave| {
        let code = match &*plain(&wave.signal) {
            "I" => "131329",
            "II" => "131330",
            "III" => "131389",
            "AVR" => "131390",
            "AVL" => "131391",
            "AVF" => "131392",
            "V5" => "131335",
            _ => "131328",
        };
        let (mut code, mut origin) = (concept(MDC, &[code]), json!({"value": wave.offset()}));
        code["text"] = json!(text(&wave.signal));
        if matches!(&*wave.unit, "mV" | "uV" | "V") {
            origin = json!({"value": wave.offset(), "unit": wave.unit, "system": UCUM, "code": wave.unit});
        } else if !wave.unit.is_empty() {
            origin["unit"] = json!(text(&wave.unit));
        }
        let sample = |it: &i32| if *it == MISSING { "E".into() } else { it.to_string() };
        json!({"code": code, "valueSampledData": {
            "origin": origin,
            "period": 1e3 / wave.rate,
            "factor": 1.0 / wave.gain,
            "dimensions": 1,
            "data": wave.samples.iter().map(sample).collect::<Vec<_>>().join(" "),
        }})
    };
    let observation = json!({
        "category": [concept(CATEGORY, &["procedure"])],
        "code": concept(MDC, &["131328"]),
        "component": leads.iter().map(component).collect::<Vec<_>>(),
    });
    (format!("ECG {}", leads[0].signal), leads[0].time.round() as Millis, observation)
}
