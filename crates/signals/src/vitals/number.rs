//! Numbers with a decimal point or a decimal comma.

use super::CellProblem;

/// Which decimal marks a file is known to use. That settles cells such as `1,234`.
#[derive(Clone, Copy)]
pub(super) struct Notation {
    point: bool,
    comma: bool,
}

impl Notation {
    pub(super) fn of<'a>(cells: impl Iterator<Item = &'a str>, delimiter: u8) -> Self {
        let (mut point, mut comma) = (false, false);
        for cell in cells.filter(|cell| !may_group_thousands(cell) && parse(cell).is_some()) {
            point |= cell.contains('.');
            comma |= cell.contains(',');
        }
        // Only commas between the columns rule out a locale in which a point groups thousands.
        Self { point: point || !comma && delimiter == b',', comma }
    }

    /// Returns `None` for a missing value.
    pub(super) fn read(self, cell: &str) -> Result<Option<f64>, CellProblem> {
        if is_missing(cell) {
            return Ok(None);
        }
        let value = parse(cell).ok_or(CellProblem::NotANumber)?;
        let is_decimal =
            if cell.contains(',') { self.comma && !self.point } else { self.point && !self.comma };
        if may_group_thousands(cell) && !is_decimal {
            return Err(CellProblem::AmbiguousNumber);
        }
        Ok(Some(value))
    }
}

pub(super) fn is_missing(cell: &str) -> bool {
    const MARKS: [&str; 8] = ["nan", "-nan", "na", "n/a", "#n/a", "null", "none", "?"];
    cell.chars().all(|c| matches!(c, '-' | '–' | '—'))
        || MARKS.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// Whether the writer meant a number or a time, readable or not.
pub(super) fn starts_like_one(cell: &str) -> bool {
    cell.trim_start_matches(['-', '−', '+', '.', ',', '<', '>', '[']).starts_with(char::is_numeric)
}

pub(super) fn parse(cell: &str) -> Option<f64> {
    let parsed = cell.parse().or_else(|_| cell.replace(',', ".").replace('−', "-").parse());
    parsed.ok().filter(|value: &f64| value.is_finite())
}

fn may_group_thousands(cell: &str) -> bool {
    cell.trim_start_matches(['-', '−', '+']).split_once(['.', ',']).is_some_and(|(head, tail)| {
        (1..=3).contains(&head.len())
            && !head.starts_with('0')
            && tail.len() == 3
            && tail.bytes().all(|byte| byte.is_ascii_digit())
    })
}
