//! The figures at one size, and the report that sets two sizes side by side.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::{Interface, Part};
use crate::measure;

/// The benchmark's result.
#[derive(Debug, Serialize)]
pub struct Report {
    hardware: String,
    parts: Vec<Table>,
    /// The interfaces that were not run.
    absent: Vec<Interface>,
}

#[derive(Debug, Serialize)]
struct Table {
    name: &'static str,
    usual: usize,
    unit: &'static str,
    rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
struct Row {
    #[serde(flatten)]
    label: Label,
    usual: f64,
    tenfold: f64,
    growth: f64,
}

#[derive(Debug, Serialize)]
struct Label {
    chore: &'static str,
    interface: Option<Interface>,
    unit: &'static str,
}

#[derive(Default)]
pub(super) struct Sheet(Vec<(Label, f64)>);

impl Sheet {
    pub fn time(&mut self, chore: &'static str, interface: Interface, time: Duration) {
        let label = Label { chore, interface: Some(interface), unit: "ms" };
        self.0.push((label, time.as_secs_f64() * 1e3));
    }

    /// Notes the sum of the peaks of these processes.
    pub fn memory(
        &mut self,
        chore: &'static str,
        processes: impl IntoIterator<Item = u32>,
    ) -> Result<()> {
        let bytes = processes.into_iter().map(measure::peak_memory).sum::<Result<u64>>()?;
        self.0.push((Label { chore, interface: None, unit: "MB" }, bytes as f64 / 1e6));
        Ok(())
    }
}

impl Report {
    pub(super) fn new(absent: Vec<Interface>) -> Self {
        Self { hardware: measure::hardware(), parts: Vec::new(), absent }
    }

    pub(super) fn add(&mut self, part: &Part, usual: usize, small: Sheet, large: Sheet) {
        let row =
            |((label, usual), (_, tenfold))| Row { label, usual, tenfold, growth: tenfold / usual };
        let rows = small.0.into_iter().zip(large.0).map(row).collect();
        self.parts.push(Table { name: part.name, usual, unit: part.unit, rows });
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Chores from cold, on {}.", self.hardware)?;
        for Table { name, usual, unit, rows } in &self.parts {
            let heading = format!("{name}, in {unit}");
            writeln!(f, "\n{heading:<60}{usual:>12}{:>12}  growth", 10 * usual)?;
            for Row { label: Label { chore, interface, unit }, usual, tenfold, growth } in rows {
                let through = interface.map_or("", Interface::name);
                let figures = format!("{usual:>9.0} {unit}{tenfold:>9.0} {unit}{growth:>7.1}×");
                writeln!(f, "  {chore:<48}{through:<10}{figures}")?;
            }
        }
        if !self.absent.is_empty() {
            let names = Vec::from_iter(self.absent.iter().map(|it| it.name())).join(", ");
            writeln!(f, "\nNot installed, so not run: {names}. `scripts/bench chores` runs all.")?;
        }
        Ok(())
    }
}
