//! A bed's past: its waveforms at any zoom, its images, and payloads that were not understood.

use anyhow::Result;
use serde::Serialize;

use super::audit::Deed;
use super::patients::{Span, Wearers};
use super::readings::Source;
use super::{Sql, Store};
use crate::Fault;
use crate::access::{Actor, ward_of};
use crate::reading::{Wave, WaveKind};
use crate::time::{END, HOUR, Millis};

const MAX_SIGNALS: usize = 64;
const LISTED: usize = 200;

#[derive(Serialize)]
pub struct History {
    from: Millis,
    to: Millis,
    patients: Vec<Span>,
    waves: Vec<Plot>,
}

#[derive(Serialize)]
pub struct Attachment {
    id: i64,
    kind: &'static str,
    time: Millis,
    topic: String,
    device: String,
    bytes: i64,
    media_type: Option<String>,
    problem: Option<String>,
}

/// A look at one bed for a time, which notes whose readings it meets.
pub(super) struct Window<'a> {
    store: &'a Store,
    actor: &'a Actor,
    bed: &'a str,
    span: (Millis, Millis),
    pub sources: Vec<Source>,
    wearers: Wearers,
    seen: Vec<Span>,
}

/// One signal on a grid of equal steps.
#[derive(Serialize)]
struct Plot {
    signal: String,
    kind: WaveKind,
    unit: String,
    runs: Vec<Run>,
    #[serde(skip)]
    grid: Grid,
}

struct Grid {
    start: f64,
    step: f64,
    /// Whether each step holds one sample.
    exact: bool,
    cells: Vec<Option<Cell>>,
}

#[derive(Clone, Copy)]
struct Cell {
    range: Option<(f32, f32)>,
    backfill: bool,
}

#[derive(Serialize)]
struct Run {
    time: f64,
    step: f64,
    backfill: bool,
    min: Vec<Option<f32>>,
    max: Option<Vec<Option<f32>>>,
}

impl<'a> Window<'a> {
    pub fn open(
        store: &'a Store,
        actor: &'a Actor,
        bed: &'a str,
        (from, to): (Millis, Millis),
        (longest, in_words): (Millis, &str),
    ) -> Result<Self> {
        actor.require(ward_of(bed))?;
        if to - from > longest {
            return Err(Fault::bad("that is too long a time", format!("ask for up to {in_words}")));
        }
        let mut sources = store.sources("bed = ?", [bed])?;
        sources.retain(|source| source.span.0 < to && source.span.1 > from);
        let devices: Vec<_> = sources.iter().map(|source| &*source.device).collect();
        let wearers = store.wearers_of(&devices, from, to)?;
        Ok(Self { store, actor, bed, span: (from, to), sources, wearers, seen: Vec::new() })
    }

    pub fn saw(&mut self, source: &Source, time: Millis) {
        let span = self.wearers.at(&source.device, time).filter(|span| !self.seen.contains(span));
        self.seen.extend(span.cloned());
    }

    /// Logs the look, and gives whose readings it met.
    pub fn close(mut self, action: &'static str) -> Result<Vec<Span>> {
        let deed = Deed::new(action).at(self.bed).during(self.span.0, self.span.1);
        self.store.log(self.actor, deed.patients(self.seen.iter().map(|span| span.patient.id)))?;
        self.seen.sort_by_key(|span| span.from);
        Ok(self.seen)
    }
}

impl Store {
    pub(crate) fn history(
        &self,
        actor: &Actor,
        bed: &str,
        (from, to): (Millis, Millis),
        points: usize,
    ) -> Result<History> {
        let mut window = Window::open(self, actor, bed, (from, to), (HOUR, "an hour"))?;
        let mut plots = Vec::<Plot>::new();
        self.scan(&window.sources.clone(), (from, to), |piece| {
            for wave in piece.waves {
                window.saw(piece.source, wave.time as Millis);
                let is_its = |plot: &Plot| plot.signal == wave.signal && plot.unit == wave.unit;
                if !plots.iter().any(is_its) && plots.len() < MAX_SIGNALS {
                    let (signal, unit) = (wave.signal.clone(), wave.unit.clone());
                    let grid = Grid::new(&wave, from as f64, (to - from) as f64, points);
                    plots.push(Plot { signal, kind: wave.kind, unit, runs: Vec::new(), grid });
                }
                if let Some(plot) = plots.iter_mut().find(|plot| is_its(plot)) {
                    plot.grid.draw(&wave, piece.head.backfill);
                }
            }
            Ok(())
        })?;
        plots.iter_mut().for_each(|plot| plot.runs = plot.grid.runs());
        plots.sort_by_key(|plot| plot.kind);
        Ok(History { from, to, patients: window.close("read.history")?, waves: plots })
    }

    pub(crate) fn attachments(
        &self,
        actor: &Actor,
        bed: &str,
        (from, to): (Millis, Millis),
    ) -> Result<Vec<Attachment>> {
        let (mut window, mut found) =
            (Window::open(self, actor, bed, (from, to), (END, ""))?, Vec::new());
        let sql = "SELECT reading, time, topic, bytes, media_type, problem FROM attachments
                   WHERE source = ? AND time >= ? AND time < ? ORDER BY time DESC LIMIT ?";
        for source in window.sources.clone() {
            let read = |row: &rusqlite::Row<'_>| {
                let (time, media_type): (_, Option<_>) = (row.get(1)?, row.get(4)?);
                window.saw(&source, time);
                Ok(Attachment {
                    id: row.get(0)?,
                    kind: if media_type.is_some() { "image" } else { "unparsed" },
                    time,
                    topic: row.get(2)?,
                    device: source.device.clone(),
                    bytes: row.get(3)?,
                    media_type,
                    problem: row.get(5)?,
                })
            };
            found
                .extend(self.readings.read(|db| db.all(sql, (source.id, from, to, LISTED), read))?);
        }
        found.sort_by_key(|attachment| std::cmp::Reverse(attachment.time));
        found.truncate(LISTED);
        window.close("read.attachments").map(|_| found)
    }

    /// Its media type if it is an image, and its bytes.
    pub(crate) fn attachment(
        &self,
        actor: &Actor,
        bed: &str,
        id: i64,
    ) -> Result<(Option<String>, Vec<u8>)> {
        actor.require(ward_of(bed))?;
        let sql = "SELECT source, time, media_type, sealed FROM attachments
                   JOIN readings ON readings.id = reading JOIN sources ON sources.id = source
                   WHERE reading = ? AND bed = ?";
        let mut found = self.readings.read(|db| {
            db.all(sql, (id, bed), |row| {
                let (source, time): (i64, Millis) = (row.get(0)?, row.get(1)?);
                Ok((
                    source,
                    time,
                    row.get(2)?,
                    self.open_reading(source, row.get_ref(3)?.as_blob()?)?.1,
                ))
            })
        })?;
        let (source, time, media_type, bytes) =
            found.pop().ok_or_else(|| Fault::missing("such attachment"))?;
        let mut window = Window::open(self, actor, bed, (time, time + 1), (END, ""))?;
        window
            .sources
            .clone()
            .iter()
            .filter(|it| it.id == source)
            .for_each(|it| window.saw(it, time));
        window.close("read.attachments").map(|_| (media_type, bytes))
    }
}

impl Grid {
    fn new(wave: &Wave, from: f64, span: f64, points: usize) -> Self {
        let (period, wanted) = (1e3 / wave.rate, span / points as f64);
        let exact = period >= wanted;
        let (start, step) =
            if exact { (from + (wave.time - from) % period, period) } else { (from, wanted) };
        Self { start, step, exact, cells: vec![None; (span / step).ceil() as usize + 1] }
    }

    fn draw(&mut self, wave: &Wave, backfill: bool) {
        let rounding = if self.exact { 0.5 } else { 0.0 };
        for (index, value) in wave.values().enumerate() {
            let at = ((wave.time_of(index) - self.start) / self.step + rounding) as usize;
            let Some(cell) = self.cells.get_mut(at) else { return };
            let cell = cell.get_or_insert(Cell { range: None, backfill });
            if let Some(value) = value.map(|value| value as f32) {
                let (min, max) = cell.range.unwrap_or((value, value));
                cell.range = Some((min.min(value), max.max(value)));
            }
        }
    }

    fn runs(&self) -> Vec<Run> {
        let (mut at, kind) = (0, |cell: &Option<Cell>| cell.map(|cell| cell.backfill));
        let stretches = self.cells.chunk_by(|a, b| kind(a) == kind(b)).filter_map(|cells| {
            let time = self.start + at as f64 * self.step;
            at += cells.len();
            let side = |pick: fn((f32, f32)) -> f32| {
                cells.iter().map(|it| (*it)?.range.map(pick)).collect()
            };
            let (min, max) = (side(|range| range.0), (!self.exact).then(|| side(|range| range.1)));
            Some(Run { time, step: self.step, backfill: kind(&cells[0])?, min, max })
        });
        stretches.collect()
    }
}
