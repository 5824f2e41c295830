//! Vitals tables: one row per time and one column per signal, as people and monitors save them.

mod clock;
mod error;
mod heading;
mod number;
mod sheet;
mod times;

pub use error::{CellProblem, CsvError};
use heading::Role;
use number::Notation;
use sheet::Sheet;

use crate::frame::{MAX_SPAN_S, TARGET_DATA_BYTES};
use crate::{Frame, FrameError, Sample, Warning, label};

/// A checked table. It is read whole, because its last row can decide what its first one means.
pub(crate) struct Table {
    times: Vec<f64>,
    columns: Vec<Column>,
    next_row: usize,
}

impl Table {
    pub(crate) fn parse(bytes: &[u8], warnings: &mut Vec<Warning>) -> Result<Self, CsvError> {
        let mut sheet = Sheet::parse(bytes)?;
        require_one_patient(&sheet)?;
        let notation = Notation::of(sheet.rows.iter().flat_map(|r| r.cells()), sheet.delimiter);
        let date_column = separate_date(&sheet);
        let times = times::read(&mut sheet, date_column, notation)?;

        let mut columns = Vec::new();
        let mut names = label::Distinct::default();
        let mut has_labels = false;
        for (index, heading) in sheet.headings.iter().enumerate() {
            if index == sheet.time || Some(index) == date_column {
                continue;
            }
            let mut skip =
                |reason| warnings.push(Warning::SkippedColumn { column: index + 1, reason });
            match heading.role {
                Role::Time | Role::Date => skip("another column gives the time"),
                Role::Unnamed if present(&sheet, index).next().is_none() => {}
                Role::Unnamed => skip("it has no name"),
                Role::Patient | Role::Identifier => {
                    has_labels = true;
                    skip("it holds an identifier");
                }
                Role::Signal if is_text(&sheet, index) => {
                    has_labels = true;
                    skip("it holds text");
                }
                Role::Signal => columns.push(Column {
                    name: names.name(heading.name.clone()),
                    unit: heading.unit.clone(),
                    values: (sheet.rows.iter())
                        .map(|row| {
                            notation.read(row.cell(index)).map_err(|why| row.error(index, why))
                        })
                        .collect::<Result<_, _>>()?,
                }),
            }
        }
        if columns.is_empty() {
            return Err(CsvError::NoSignals { line: sheet.header.line });
        }
        // Without its labels, a table of several patients or signals would merge into one.
        if has_labels && let Some(at) = times.windows(2).position(|pair| pair[0] == pair[1]) {
            return Err(sheet.rows[at + 1].error(sheet.time, CellProblem::RepeatedTime));
        }
        Ok(Self { times, columns, next_row: 0 })
    }

    pub(crate) fn signal_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub(crate) fn duration_s(&self) -> f64 {
        self.times.last().copied().unwrap_or(0.0)
    }

    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame>, FrameError> {
        let times = &self.times[self.next_row..];
        let Some(start) = times.first() else {
            return Ok(None);
        };
        let most_rows = (TARGET_DATA_BYTES / (size_of::<[f64; 2]>() * self.columns.len())).max(1);
        let rows = times.iter().take(most_rows).take_while(|&t| t - start < MAX_SPAN_S).count();
        let mut frame = Frame::builder();
        for Column { name, unit, values } in &self.columns {
            let pairs = times[..rows].iter().zip(&values[self.next_row..]);
            frame.readings(name, unit, pairs.map(|(&time_s, &value)| Sample { time_s, value }));
        }
        self.next_row += rows;
        frame.finish().map(Some)
    }
}

struct Column {
    name: String,
    unit: String,
    values: Vec<Option<f64>>,
}

/// A recording is one bed's, so a second patient's rows would be shown as the first one's.
fn require_one_patient(sheet: &Sheet) -> Result<(), CsvError> {
    for (column, _) in sheet.headings.iter().enumerate().filter(|(_, h)| h.role == Role::Patient) {
        let first = present(sheet, column).next();
        let is_other = |cell| !number::is_missing(cell) && Some(cell) != first;
        if let Some(row) = sheet.rows.iter().find(|row| is_other(row.cell(column))) {
            return Err(row.error(column, CellProblem::OtherPatient));
        }
    }
    Ok(())
}

/// The column of dates that goes with a column of clock times.
fn separate_date(sheet: &Sheet) -> Option<usize> {
    let (date, _) = clock::split(sheet.rows[0].cell(sheet.time));
    let column = sheet.headings.iter().position(|heading| heading.role == Role::Date);
    column.filter(|&column| date.is_empty() && column != sheet.time)
}

/// One number makes a column a signal, so that a typing error cannot hide the rest of it.
fn is_text(sheet: &Sheet, column: usize) -> bool {
    let cells = || present(sheet, column);
    cells().any(|cell| !number::starts_like_one(cell))
        && cells().all(|cell| number::parse(cell).is_none())
}

fn present(sheet: &Sheet, column: usize) -> impl Iterator<Item = &str> {
    sheet.rows.iter().map(move |row| row.cell(column)).filter(|cell| !number::is_missing(cell))
}
