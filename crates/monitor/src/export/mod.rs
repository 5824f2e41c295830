//! Readings and the audit log as CSV and FHIR R4.
//!
//! An [`Export`] is checked and logged when it is made, and written later, a row at a time.

mod csv;
mod fhir;
mod fhir_audit;

use std::io::{BufWriter, Write};
use std::str::FromStr;

use anyhow::Result;
use serde_json::value::RawValue;

use crate::access::{Actor, Wards, ward_of};
use crate::reading::Wave;
use crate::store::audit::{Deed, Filter};
use crate::store::patients::{Person, Wearers};
use crate::store::readings::{Piece, Source};
use crate::store::verify::Line;
use crate::time::{END, Millis};
use crate::{Fault, Store};

/// How an export is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A table.
    Csv,
    /// A FHIR R4 Bundle.
    Fhir,
    /// For the audit log: an entry a line, with its hash and signature.
    Jsonl,
}

/// Whose readings.
#[derive(Debug, Clone)]
pub enum Subject {
    /// All that came from a bed, such as `ward1/bed4`.
    Bed(String),
    /// All that devices measured while this patient wore them.
    Patient(i64),
}

/// An export that has been allowed and logged.
pub struct Export {
    format: Format,
    content: Content,
}

/// What an export held.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summary {
    /// Rows, Observations or entries.
    pub written: u64,
    /// Messages that FHIR could not take, because no patient wore their device.
    pub unassigned: u64,
}

enum Content {
    Readings(Selection),
    Audit(Actor, Filter),
}

struct Selection {
    sources: Vec<Source>,
    span: (Millis, Millis),
    wearers: Wearers,
    patient: Option<i64>,
    waves: bool,
}

impl Format {
    /// The ending of a file's name, and the media type.
    pub fn file_type(self) -> (&'static str, &'static str) {
        match self {
            Self::Csv => ("csv", "text/csv; charset=utf-8"),
            Self::Fhir => ("json", "application/fhir+json"),
            Self::Jsonl => ("jsonl", "application/jsonl"),
        }
    }
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "csv" => Ok(Self::Csv),
            "fhir" => Ok(Self::Fhir),
            "jsonl" => Ok(Self::Jsonl),
            _ => Err("choose csv or fhir, or for the audit log also jsonl"),
        }
    }
}

impl Export {
    /// The readings that were taken from one time until another, with or without waveforms.
    pub fn readings(
        store: &Store,
        actor: &Actor,
        format: Format,
        subject: &Subject,
        (from, to): (Millis, Millis),
        waves: bool,
    ) -> Result<Self> {
        let deed = Deed::new(match format {
            Format::Csv => "export.csv",
            Format::Fhir => "export.fhir",
            Format::Jsonl => {
                return Err(Fault::bad("readings are not exported as jsonl", "choose csv or fhir"));
            }
        });
        let (mut sources, patient, deed) = match subject {
            Subject::Bed(bed) => {
                actor.require(ward_of(bed))?;
                let sources = store.sources("bed = ?", [bed])?;
                if sources.is_empty() {
                    return Err(Fault::missing(
                        "reading from that bed, which is named like ward1/bed4",
                    ));
                }
                (sources, None, deed.at(bed))
            }
            Subject::Patient(id) => {
                let patient = store.patient(actor, *id)?;
                let devices: Vec<_> = patient.assignments.iter().map(|it| &it.device).collect();
                let condition = "device IN (SELECT value FROM json_each(?))";
                let mut sources = store.sources(condition, [serde_json::to_string(&devices)?])?;
                sources.retain(|source| actor.wards.has(ward_of(&source.bed)));
                let wards = sources.iter().map(|source| ward_of(&source.bed));
                let wards: Wards = wards.chain([&*patient.details.ward]).collect();
                (sources, Some(*id), deed.wards(wards))
            }
        };
        sources.retain(|source| source.span.0 < to && source.span.1 > from);
        let devices: Vec<_> = sources.iter().map(|source| &*source.device).collect();
        let wearers = store.wearers_of(&devices, from, to)?;
        let named = patient
            .map_or_else(|| wearers.spans().map(|it| it.patient.id).collect(), |id| vec![id]);
        store.log(actor, deed.during(from, to).patients(named))?;
        let selection = Selection { sources, span: (from, to), wearers, patient, waves };
        Ok(Self { format, content: Content::Readings(selection) })
    }

    /// The audit log's entries, oldest first.
    pub fn audit(store: &Store, actor: &Actor, format: Format, filter: Filter) -> Result<Self> {
        store.log(
            actor,
            Deed::new("audit.export").on(format.file_type().0).detail(filter.describe()),
        )?;
        Ok(Self { format, content: Content::Audit(actor.clone(), filter) })
    }

    /// Writes it.
    pub fn write(&self, store: &Store, out: impl Write) -> Result<Summary> {
        let out = &mut BufWriter::with_capacity(64 << 10, out);
        let summary = match (&self.content, self.format) {
            (Content::Readings(selection), Format::Fhir) => {
                fhir::observations(store, selection, out)?
            }
            (Content::Readings(selection), _) => csv::readings(store, selection, out)?,
            (Content::Audit(actor, filter), _) => self.write_audit(store, actor, filter, out)?,
        };
        out.flush()?;
        Ok(summary)
    }

    fn write_audit(
        &self,
        store: &Store,
        actor: &Actor,
        filter: &Filter,
        out: &mut dyn Write,
    ) -> Result<Summary> {
        let (mut bundle, mut written) = (fhir::Bundle::new(store), 0);
        if self.format == Format::Csv {
            out.write_all(csv::AUDIT_HEADER.as_bytes())?;
        }
        store.each_link(|link| {
            let Some(entry) = filter.pick(actor, &link) else { return Ok(()) };
            written += 1;
            match self.format {
                Format::Csv => Ok(out.write_all(csv::entry(&entry).as_bytes())?),
                Format::Fhir => bundle.add(out, &hex::encode(link.hash), fhir_audit::event(&entry)),
                Format::Jsonl => {
                    let (hash, signature) = (hex::encode(link.hash), hex::encode(link.signature));
                    let text = RawValue::from_string(link.text.unwrap_or("null".into()))?;
                    let line = Line { number: link.number, entry: text, hash, signature };
                    Ok(writeln!(out, "{}", serde_json::to_string(&line)?)?)
                }
            }
        })?;
        if self.format == Format::Fhir {
            bundle.finish(out)?;
        }
        Ok(Summary { written, unassigned: 0 })
    }
}

impl Selection {
    /// Gives each message's samples with their patient, split where a device changed hands.
    fn each(
        &self,
        store: &Store,
        mut each: impl FnMut(&Piece<'_>, Option<&Person>) -> Result<()>,
    ) -> Result<()> {
        let mut changes: Vec<_> =
            self.wearers.spans().flat_map(|span| [span.from, span.to.unwrap_or(END)]).collect();
        changes.extend([Millis::MIN, Millis::MAX]);
        changes.sort_unstable();
        store.scan(&self.sources, self.span, |mut piece| {
            let (mut numerics, mut waves) =
                (std::mem::take(&mut piece.numerics), std::mem::take(&mut piece.waves));
            numerics.retain(|numeric| !numeric.derived);
            waves.retain(|_| self.waves);
            let device = &piece.source.device;
            let wearer = |time: Millis| self.wearers.at(device, time).map(|span| &span.patient);
            let id = |time: Millis| wearer(time).map(|patient| patient.id);
            while let Some(time) =
                numerics.first().map(|it| it.time).or(waves.first().map(|it| it.time as Millis))
            {
                // Between two changes of hands, no sample need be looked up.
                let next = changes.partition_point(|it| *it <= time).min(changes.len() - 1);
                let settled = changes[next - 1]..changes[next];
                let theirs = |other: Millis| settled.contains(&other) || id(other) == id(time);
                piece.numerics = numerics.extract_if(.., |numeric| theirs(numeric.time)).collect();
                piece.waves =
                    waves.iter_mut().filter_map(|wave| take_while(wave, theirs)).collect();
                waves.retain(|wave| !wave.samples.is_empty());
                if self.patient.is_none() || self.patient == id(time) {
                    each(&piece, wearer(time))?;
                }
            }
            Ok(())
        })
    }
}

/// Takes the samples from the start of `wave` whose times are `wanted`.
fn take_while(wave: &mut Wave, wanted: impl Fn(Millis) -> bool) -> Option<Wave> {
    let count =
        (0..wave.samples.len()).take_while(|&index| wanted(wave.time_of(index) as Millis)).count();
    let samples = wave.samples.drain(..count).collect();
    let taken = Wave { samples, signal: wave.signal.clone(), unit: wave.unit.clone(), ..*wave };
    wave.time = wave.time_of(count);
    (count > 0).then_some(taken)
}
