//! Rows of cells from delimited text, as people and spreadsheets save it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};

/// The separators, in the order in which to try them. The comma comes last, because it also occurs
/// inside the cells of the other two.
pub const DELIMITERS: [u8; 3] = [b'\t', b';', b','];

/// One row of a table.
pub struct Row {
    /// The line on which it starts, counted from 1.
    pub line: u64,
    pub(crate) cells: StringRecord,
}

impl Row {
    /// A cell, without spaces and quotes around it. Past the row's end it is empty.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", unwrap)
    }

    /// Each [`cell`](Self::cell).
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(unwrap)
    }
}

/// A file's bytes, or an error of the kind `FileTooLarge` if it has more than `most_mb` million.
pub fn read(path: &Path, most_mb: u64) -> io::Result<Vec<u8>> {
    let (file, most, mut bytes) = (File::open(path)?, most_mb * 1_000_000, Vec::new());
    // A pipe has no length until it has been read.
    if file.metadata()?.len() > most || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        let cause = format!("it is over the limit of {most_mb} MB");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}

/// A file's text, whatever its encoding and line ends.
pub fn decode(bytes: &[u8]) -> String {
    let mut detector = chardetng::EncodingDetector::new();
    // The text that matters is in the header, and detection is slow on the rest.
    let start = &bytes[..bytes.len().min(64 * 1024)];
    detector.feed(start, start.len() == bytes.len());
    // A Western domain settles a near tie, in which the two bytes of `µV` would be one Chinese character.
    let encoding: &encoding_rs::Encoding = detector.guess(Some(b"de"), true);
    let (text, ..) = encoding.decode(bytes);
    // With one kind of line end, the reader's line numbers are an editor's.
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The rows that are not empty.
pub fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records()
        .map(|record| record.expect("valid UTF-8 in memory, with rows of any length"))
        .map(|cells| {
            // The reader's position is from before the blank lines that it skips.
            let (line, byte) = cells.position().map_or((1, 0), |at| (at.line(), at.byte()));
            let blank = text.as_bytes()[byte as usize..].iter().take_while(|&&b| b == b'\n');
            Row { line: line + blank.count() as u64, cells }
        })
        .filter(|row| row.cells().any(|cell| !cell.is_empty()))
}

/// PhysioNet's exports use single quotes, and double quotes survive after a leading space.
fn unwrap(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || c == '\'' || c == '"')
}
