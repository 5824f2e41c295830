//! Vitals over time. Each source's minute is summed up as its readings are stored.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;
use sealmq_wire::versioned;
use serde::{Deserialize, Serialize};

use super::history::Window;
use super::patients::Span;
use super::{Sql, Store, damaged};
use crate::access::Actor;
use crate::reading::{Numeric, Vital};
use crate::time::{DAY, HOUR, MINUTE, Millis, SECOND};

#[derive(Serialize)]
pub struct Trends {
    from: Millis,
    to: Millis,
    step: Millis,
    vitals: BTreeMap<Vital, Vec<Point>>,
    patients: Vec<Span>,
}

/// The time, and the least, mean and greatest value.
type Point = (Millis, Option<f64>, Option<f64>, Option<f64>);

/// What a batch adds, by minute and source.
#[derive(Default)]
pub(super) struct Rollup(BTreeMap<(i64, i64), Cells>);

#[derive(Default, Serialize, Deserialize)]
struct Cells(BTreeMap<Vital, Cell>);

/// In hundredths. With a count of zero, the sensor was off.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cell {
    least: i64,
    greatest: i64,
    sum: i64,
    count: i64,
    derived: bool,
}

impl Rollup {
    pub fn add(&mut self, source: i64, numeric: &Numeric) {
        if numeric.vital.is_some() {
            self.0.entry((numeric.time.div_euclid(MINUTE), source)).or_default().add(numeric);
        }
    }
}

impl Cells {
    fn add(&mut self, numeric: &Numeric) {
        let (sum, count) =
            numeric.value.map_or((0, 0), |value| ((value * 100.0).round() as i64, 1));
        let cell = Cell { least: sum, greatest: sum, sum, count, derived: numeric.derived };
        numeric.vital.into_iter().for_each(|vital| self.merge(vital, cell));
    }

    fn merge(&mut self, vital: Vital, new: Cell) {
        let merge = |old: &mut Cell| match (old.derived, new.derived) {
            // The device's own heart rate outranks one that the monitor counted.
            (false, true) => {}
            (true, false) => *old = new,
            _ if new.count == 0 => {}
            _ if old.count == 0 => *old = new,
            _ => {
                (old.least, old.greatest) =
                    (old.least.min(new.least), old.greatest.max(new.greatest));
                (old.sum, old.count) = (old.sum + new.sum, old.count + new.count);
            }
        };
        self.0.entry(vital).and_modify(merge).or_insert(new);
    }

    fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(vital, cell)| self.merge(vital, cell));
    }
}

impl Store {
    pub(crate) fn trends(
        &self,
        actor: &Actor,
        bed: &str,
        (from, to): (Millis, Millis),
        points: usize,
    ) -> Result<Trends> {
        let mut window = Window::open(self, actor, bed, (from, to), (31 * DAY, "31 days"))?;
        let (sources, mut steps) = (window.sources.clone(), BTreeMap::<Millis, Cells>::new());
        let wanted = (to - from).unsigned_abs().div_ceil(points as u64);
        // Finer than a minute, the readings themselves are needed.
        let grain = if to - from <= HOUR && wanted < MINUTE as u64 { SECOND } else { MINUTE };
        let step = wanted.next_multiple_of(grain as u64) as Millis;
        if grain == SECOND {
            self.scan(&sources, (from, to), |piece| {
                for numeric in piece.numerics.iter().filter(|numeric| numeric.vital.is_some()) {
                    window.saw(piece.source, numeric.time);
                    steps.entry(numeric.time / step * step).or_default().add(numeric);
                }
                Ok(())
            })?;
        } else {
            self.readings.read(|db| {
                let _snapshot = db.unchecked_transaction()?;
                for source in &sources {
                    let (first, last) = (from.max(source.span.0), to.min(source.span.1) - 1);
                    for time in (first / MINUTE..=last / MINUTE).map(|minute| minute * MINUTE) {
                        let Some(cells) = self.minute(db, time / MINUTE, source.id)? else {
                            continue;
                        };
                        [time, time + MINUTE - 1].into_iter().for_each(|it| window.saw(source, it));
                        steps.entry(time / step * step).or_default().absorb(cells);
                    }
                }
                Ok(())
            })?;
        }
        let mut vitals = BTreeMap::<Vital, Vec<Point>>::new();
        for (time, cells) in steps {
            for (vital, Cell { least, greatest, sum, count, .. }) in cells.0 {
                let value = |hundredths: i64| (count > 0).then(|| hundredths as f64 / 100.0);
                let point = (time, value(least), value(sum / count.max(1)), value(greatest));
                vitals.entry(vital).or_default().push(point);
            }
        }
        Ok(Trends { from, to, step, vitals, patients: window.close("read.trends")? })
    }

    pub(super) fn write_rollup(&self, db: &Connection, rollup: Rollup) -> Result<()> {
        for ((minute, source), mut cells) in rollup.0 {
            // One damaged minute must not stop all recording.
            cells.absorb(self.minute(db, minute, source).ok().flatten().unwrap_or_default());
            let sealed = self.seal(&name(minute, source), &versioned::encode(&cells));
            db.run("REPLACE INTO trends VALUES (?, ?, ?)", (minute, source, sealed))?;
        }
        Ok(())
    }

    fn minute(&self, db: &Connection, minute: i64, source: i64) -> Result<Option<Cells>> {
        let sql = "SELECT sealed FROM trends WHERE minute = ? AND source = ?";
        let Some(sealed) = db.value::<Vec<u8>>(sql, (minute, source))? else { return Ok(None) };
        let plain = self.unseal(&name(minute, source), &sealed)?;
        versioned::decode(&plain).map(Some).map_err(|_| damaged("trend"))
    }
}

fn name(minute: i64, source: i64) -> String {
    format!("trend {minute} of source {source}")
}
