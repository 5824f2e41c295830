//! Clock times and dates in single cells.

use jiff::civil::Date;

use super::{CellProblem, number};

pub(super) const DAY_S: f64 = 86_400.0;

/// The ways to write a date. More than one may fit a column.
pub(super) const DATE_FORMATS: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
];

/// What a time with a single colon means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TwoParts {
    HoursMinutes,
    MinutesSeconds,
    Unknown,
}

/// Splits a cell into its date and its clock time. Either may be empty.
pub(super) fn split(cell: &str) -> (&str, &str) {
    let cell = cell.trim_matches(['[', ']']);
    let Some((before, _)) = cell.split_once(':') else {
        return (cell, "");
    };
    let date = before.trim_end_matches(|c: char| c.is_ascii_digit());
    (date.trim_end_matches(['T', ' ', ',', '_']), &cell[date.len()..])
}

/// Seconds from 1970 to the start of `date`.
pub(super) fn date_s(date: &str, format: &str) -> Option<f64> {
    // Without this, the day of 14/03/24 would also pass for the year 14.
    if format.starts_with("%Y") && !date.get(..4)?.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let date = Date::strptime(format, date).ok()?;
    Some(date.duration_since(Date::constant(1970, 1, 1)).as_secs_f64())
}

/// Seconds from midnight, in UTC if the time has an offset, and whether it has one.
pub(super) fn clock_s(text: &str, two_parts: TwoParts) -> Result<(f64, bool), CellProblem> {
    const BAD: CellProblem = CellProblem::NotATime;
    let end = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c));
    let (digits, suffix) = text.split_at(end.unwrap_or(text.len()));
    let suffix = suffix.trim().to_ascii_lowercase();
    let parts: Option<Vec<_>> = digits.split(':').map(number::parse).collect();
    let has_fraction = digits.contains(['.', ',']);
    let (mut hours, minutes, seconds) = match parts.ok_or(BAD)?[..] {
        [h, m, s] if m < 60.0 && s < 61.0 => (h, m, s),
        [m, s] if s < 60.0 && (has_fraction || two_parts == TwoParts::MinutesSeconds) => {
            (0.0, m, s)
        }
        [h, m] if m < 60.0 && (two_parts == TwoParts::HoursMinutes || !suffix.is_empty()) => {
            (h, m, 0.0)
        }
        [_, last] if last < 60.0 => return Err(CellProblem::AmbiguousClock),
        _ => return Err(BAD),
    };
    let mut offset = None;
    match suffix.as_str() {
        "" => {}
        "am" if hours <= 12.0 => hours %= 12.0,
        "pm" if hours <= 12.0 => hours = hours % 12.0 + 12.0,
        "z" | "utc" => offset = Some(0.0),
        other => offset = Some(offset_s(other).ok_or(BAD)?),
    }
    Ok((hours * 3600.0 + minutes * 60.0 + seconds - offset.unwrap_or(0.0), offset.is_some()))
}

fn offset_s(text: &str) -> Option<f64> {
    let parser = jiff::fmt::temporal::DateTimeParser::new();
    Some(parser.parse_time_zone(text).ok()?.to_fixed_offset().ok()?.seconds().into())
}
