//! Faults in a vitals table. They give the place and never the cell, which is patient data.

/// Why a vitals table cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CsvError {
    /// No row names a time column and a signal.
    #[error(
        "found no header row with a time column\nhint: start with a row such as `Time [s],HR,SpO2`, separated by commas, semicolons or tabs; save a workbook as CSV"
    )]
    NoHeader,
    /// Nothing follows the header.
    #[error(
        "there are no readings below the header on line {line}\nhint: export the table again with its rows"
    )]
    NoRows {
        /// The header's line, counted from 1.
        line: u64,
    },
    /// No column holds measurements.
    #[error(
        "no column of the header on line {line} holds measurements\nhint: give each signal a column of numbers beside the time"
    )]
    NoSignals {
        /// The header's line, counted from 1.
        line: u64,
    },
    /// A cell is malformed or ambiguous.
    #[error("line {line}, column {column}: {problem}")]
    Cell {
        /// The line, counted from 1.
        line: u64,
        /// The column, counted from 1.
        column: usize,
        /// What is wrong there.
        problem: CellProblem,
    },
}

/// What is wrong with a cell, and how to put it right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CellProblem {
    /// A value is neither a number nor a mark for a missing one.
    #[error(
        "the value is not a number\nhint: write one plain number per cell, with its unit in the header, and leave a missing value empty"
    )]
    NotANumber,
    /// A mark before three digits could be decimal or could group thousands.
    #[error(
        "the comma or point could mark decimals or thousands\nhint: save without thousands separators, as comma-separated values with decimal points"
    )]
    AmbiguousNumber,
    /// A row has a cell that the header does not name.
    #[error(
        "this cell has no name in the header\nhint: name the column; if numbers have decimal commas, separate the columns with semicolons"
    )]
    ExtraCell,
    /// A row has fewer cells than the header.
    #[error(
        "the row ends before this column\nhint: give every row a cell for each column, and delete notes or a half-written last row"
    )]
    ShortRow,
    /// A quoted cell runs over the following rows.
    #[error("a quotation mark opens here and takes in the rows below\nhint: close or remove it")]
    OpenQuote,
    /// A time is missing or unreadable.
    #[error(
        "the time is missing, or is not written like the first row's\nhint: use numbers, hh:mm:ss or YYYY-MM-DD hh:mm:ss throughout, and delete totals and notes"
    )]
    NotATime,
    /// Times are numbers whose unit is unknown.
    #[error(
        "the unit of these times is unclear\nhint: name the column `Time [s]`, or use [ms], [min], [h] or, for spreadsheet serial dates, [d]"
    )]
    TimeUnit,
    /// A time has two parts.
    #[error(
        "the time could be hours:minutes or minutes:seconds\nhint: name the column `Time [hh:mm]` or `Time [mm:ss]`"
    )]
    AmbiguousClock,
    /// The order of day and month changes the result.
    #[error("the date could have its day or its month first\nhint: write dates as YYYY-MM-DD")]
    AmbiguousDate,
    /// Time runs backwards.
    #[error(
        "the time is earlier than the row above\nhint: sort the rows by time; if the clocks changed, give times with their UTC offset"
    )]
    OutOfOrder,
    /// A time is centuries after the first.
    #[error(
        "the time is centuries after the first row's\nhint: check this cell, and the unit in the header"
    )]
    TooLate,
    /// The patient or the bed changes within the table.
    #[error(
        "the patient or bed differs from the rows above\nhint: save one file per patient, or delete this column if all rows are one patient's"
    )]
    OtherPatient,
    /// A time repeats in a table whose rows may belong to different signals or patients.
    #[error(
        "the time repeats, so rows may belong to different signals or patients\nhint: keep one patient per file, with one row per time and one column per signal"
    )]
    RepeatedTime,
}
