//! Splits a file into a header and rows of cells, leaving out what surrounds the table.

use super::heading::{Heading, Role};
use super::{CellProblem, CsvError, number};
use crate::label;
pub(super) use crate::rows::Row;
use crate::rows::{DELIMITERS, decode, rows};

pub(super) struct Sheet {
    pub(super) delimiter: u8,
    pub(super) header: Row,
    pub(super) headings: Vec<Heading>,
    /// The column with the times.
    pub(super) time: usize,
    /// There is at least one row.
    pub(super) rows: Vec<Row>,
}

impl Sheet {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, CsvError> {
        let text = decode(bytes);
        let mut sheet = DELIMITERS
            .into_iter()
            .find_map(|delimiter| Self::find_header(&text, delimiter))
            .ok_or(CsvError::NoHeader)?;
        sheet.rows = rows(&text, sheet.delimiter)
            .filter(|row| row.line > sheet.header.line && !row.is_comment())
            .collect();
        sheet.take_units_row();
        if sheet.rows.is_empty() {
            return Err(CsvError::NoRows { line: sheet.header.line });
        }
        sheet.rows.iter().try_for_each(|row| sheet.check_shape(row))?;
        Ok(sheet)
    }

    /// The header is the last row before the data that could be one: a title may look like one too.
    fn find_header(text: &str, delimiter: u8) -> Option<Self> {
        let mut found: Option<Self> = None;
        for row in rows(text, delimiter).take(MAX_ROWS_BEFORE_DATA) {
            if found.as_ref().is_some_and(|sheet| number::starts_like_one(row.cell(sheet.time))) {
                break;
            }
            let headings: Vec<_> = row.cells().map(Heading::parse).collect();
            let column = |role| headings.iter().position(|heading| heading.role == role);
            let has_value = row
                .cells()
                .any(|cell| number::starts_like_one(cell) && !cell.contains(char::is_alphabetic));
            if let Some(time) = column(Role::Time).or(column(Role::Date))
                && column(Role::Signal).is_some()
                && !has_value
                && !found.as_ref().is_some_and(|sheet| sheet.is_units_row(&row))
            {
                found = Some(Self { delimiter, header: row, headings, time, rows: Vec::new() });
            }
        }
        found
    }

    /// A row of units, such as `seconds,bpm,%`, which could pass for a header by itself.
    fn is_units_row(&self, row: &Row) -> bool {
        let cell = row.cell(self.time).trim_matches(BRACKETS);
        row.line == self.header.line + 1 && super::heading::seconds_per(cell).is_some()
    }

    fn take_units_row(&mut self) {
        let has_no_number = |row: &Row| {
            !row.cells().any(|cell| number::starts_like_one(cell) && !cell.starts_with("1/"))
        };
        if self.rows.first().is_some_and(has_no_number) {
            let units = self.rows.remove(0);
            for (heading, unit) in self.headings.iter_mut().zip(units.cells()) {
                if heading.unit.is_empty() && !number::is_missing(unit) {
                    heading.unit = label::tidy(unit.trim_matches(BRACKETS));
                }
            }
        }
    }

    /// A row of another shape would put values under the wrong signal.
    fn check_shape(&self, row: &Row) -> Result<(), CsvError> {
        let is_named = |heading: &Heading| heading.role != Role::Unnamed;
        let width = self.headings.iter().rposition(is_named).map_or(0, |last| last + 1);
        for (column, cell) in row.cells.iter().enumerate() {
            let later_lines = cell.split_once('\n').map_or("", |(_, rest)| rest);
            if later_lines.bytes().filter(|&byte| byte == self.delimiter).count() + 1 >= width {
                return Err(row.error(column, CellProblem::OpenQuote));
            }
            if column >= width && !cell.trim().is_empty() {
                return Err(row.error(column, CellProblem::ExtraCell));
            }
        }
        if row.cells.len() < width {
            return Err(row.error(row.cells.len(), CellProblem::ShortRow));
        }
        Ok(())
    }
}

impl Row {
    pub(super) fn error(&self, column: usize, problem: CellProblem) -> CsvError {
        CsvError::Cell { line: self.line, column: column + 1, problem }
    }

    /// A spreadsheet's `#REF!` starts like a comment, but the values beside it must not vanish.
    fn is_comment(&self) -> bool {
        self.cell(0).starts_with(['#', '`'])
            && self.cells().all(|cell| number::parse(cell).is_none())
    }
}

const MAX_ROWS_BEFORE_DATA: usize = 200;
const BRACKETS: [char; 4] = ['(', ')', '[', ']'];
