//! Turns the time column into seconds from the earliest row.

use super::clock::{self, DATE_FORMATS, DAY_S, TwoParts};
use super::heading::seconds_per;
use super::number::{self, Notation};
use super::sheet::{Row, Sheet};
use super::{CellProblem, CsvError};
use crate::signal::MAX_TIME_S;

/// The time of each row. A table with its newest row first is turned round.
pub(super) fn read(
    sheet: &mut Sheet,
    date_column: Option<usize>,
    notation: Notation,
) -> Result<Vec<f64>, CsvError> {
    let first = sheet.rows[0].cell(sheet.time);
    let mut times = if number::parse(first).is_some() {
        numbers(sheet, notation)?
    } else if date_column.is_none() && clock::split(first).0.is_empty() {
        from_first(past_midnights(clocks(sheet, false)?), 1.0)
    } else {
        dates(sheet, date_column)?
    };
    if times.is_sorted_by(|a, b| a >= b) && times.last() < times.first() {
        sheet.rows.reverse();
        times.reverse();
        times = from_first(times, 1.0);
    }
    for (pair, row) in times.windows(2).zip(&sheet.rows[1..]) {
        if pair[1] < pair[0] {
            return Err(row.error(sheet.time, CellProblem::OutOfOrder));
        }
    }
    match times.iter().position(|time| !(0.0..=MAX_TIME_S).contains(time)) {
        Some(at) => Err(sheet.rows[at].error(sheet.time, CellProblem::TooLate)),
        None => Ok(times),
    }
}

fn numbers(sheet: &Sheet, notation: Notation) -> Result<Vec<f64>, CsvError> {
    let values = each_row(sheet, |row| match notation.read(row.cell(sheet.time)) {
        Ok(None) | Err(CellProblem::NotANumber) => Err(CellProblem::NotATime),
        Ok(Some(value)) => Ok(value),
        Err(problem) => Err(problem),
    })?;
    let unit = &sheet.headings[sheet.time].unit;
    // A bare number is seconds, unless it looks like a spreadsheet's serial date or like Unix
    // time in a finer unit.
    let is_suspect = (20_000.0..80_000.0).contains(&values[0]) || values[0] > MAX_TIME_S;
    let scale = seconds_per(unit).or((unit.is_empty() && !is_suspect).then_some(1.0));
    let scale = scale.ok_or_else(|| sheet.header.error(sheet.time, CellProblem::TimeUnit))?;
    Ok(if scale == 1.0 && values[0] == 0.0 { values } else { from_first(values, scale) })
}

fn clocks(sheet: &Sheet, has_dates: bool) -> Result<Vec<f64>, CsvError> {
    let unit = sheet.headings[sheet.time].unit.to_lowercase();
    let two_parts = match unit.as_str() {
        _ if has_dates => TwoParts::HoursMinutes,
        "hh:mm" | "h:mm" => TwoParts::HoursMinutes,
        "mm:ss" | "m:ss" => TwoParts::MinutesSeconds,
        _ => TwoParts::Unknown,
    };
    let mut first_has_offset = None;
    each_row(sheet, |row| match clock::split(row.cell(sheet.time)) {
        // Spreadsheets leave out a time of midnight.
        (date, "") if has_dates && !date.is_empty() => Ok(0.0),
        (date, time) if has_dates || date.is_empty() => {
            let (seconds, has_offset) = clock::clock_s(time, two_parts)?;
            let is_alike = *first_has_offset.get_or_insert(has_offset) == has_offset;
            is_alike.then_some(seconds).ok_or(CellProblem::NotATime)
        }
        _ => Err(CellProblem::NotATime),
    })
}

/// Tries every date format. Only intervals matter, so the order of day and month is a problem
/// only if it changes them.
fn dates(sheet: &Sheet, date_column: Option<usize>) -> Result<Vec<f64>, CsvError> {
    let clocks = clocks(sheet, true)?;
    let column = date_column.unwrap_or(sheet.time);
    let mut agreed: Option<Vec<f64>> = None;
    let mut furthest = 0;
    for format in DATE_FORMATS {
        let times: Vec<_> = (sheet.rows.iter().zip(&clocks))
            .map_while(|(row, s)| {
                Some(clock::date_s(clock::split(row.cell(column)).0, format)? + s)
            })
            .collect();
        if times.len() < sheet.rows.len() {
            furthest = furthest.max(times.len());
            continue;
        }
        let times = from_first(times, 1.0);
        let differs = agreed.as_ref().and_then(|a| a.iter().zip(&times).position(|(a, b)| a != b));
        if let Some(at) = differs {
            return Err(sheet.rows[at].error(column, CellProblem::AmbiguousDate));
        }
        agreed = Some(times);
    }
    agreed.ok_or_else(|| sheet.rows[furthest].error(column, CellProblem::NotATime))
}

/// A clock that falls back by more than half a day has passed midnight.
fn past_midnights(mut times: Vec<f64>) -> Vec<f64> {
    let (mut days_s, mut previous) = (0.0, f64::MIN);
    for time in &mut times {
        if previous - *time > DAY_S / 2.0 && previous < DAY_S {
            days_s += DAY_S;
        }
        previous = *time;
        *time += days_s;
    }
    times
}

/// Rounds to microseconds, which removes the noise that subtracting large times leaves.
fn from_first(mut times: Vec<f64>, scale: f64) -> Vec<f64> {
    let first = times[0];
    for time in &mut times {
        *time = ((*time - first) * scale * 1e6).round() / 1e6;
    }
    times
}

fn each_row(
    sheet: &Sheet,
    mut read: impl FnMut(&Row) -> Result<f64, CellProblem>,
) -> Result<Vec<f64>, CsvError> {
    sheet.rows.iter().map(|row| read(row).map_err(|why| row.error(sheet.time, why))).collect()
}
