//! Writes frames as CSV, one row per sample.

use std::io::{self, BufWriter, Write};

use crate::Frame;

/// A CSV file with the columns `bed,signal,time_s,value`, in physical units.
///
/// Numbers have the fewest digits that read back as the same `f64`. The writer has its own
/// buffer: call [`finish`](Self::finish) to learn whether the last rows were written.
pub struct Export<W: Write> {
    out: BufWriter<W>,
    rows: u64,
}

impl<W: Write> Export<W> {
    /// Starts an export with its header row.
    pub fn new(out: W) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(64 * 1024, out);
        out.write_all(b"bed,signal,time_s,value\n")?;
        Ok(Self { out, rows: 0 })
    }

    /// Writes every sample of `frame`, signal by signal. A missing sample has an empty value.
    pub fn write(&mut self, bed: &str, frame: &Frame) -> io::Result<()> {
        let mut number = ryu::Buffer::new();
        let mut labels = String::new();
        for signal in frame.signals() {
            // Escaped once per signal: a CSV writer would scan both cells again on every row.
            labels.clear();
            push_text_cell(&mut labels, bed);
            push_text_cell(&mut labels, signal.name());
            for sample in signal.samples() {
                self.out.write_all(labels.as_bytes())?;
                self.out.write_all(number.format_finite(sample.time_s).as_bytes())?;
                self.out.write_all(b",")?;
                if let Some(value) = sample.value {
                    self.out.write_all(number.format_finite(value).as_bytes())?;
                }
                self.out.write_all(b"\n")?;
            }
        }
        self.rows += frame.sample_count() as u64;
        Ok(())
    }

    /// The number of rows so far, not counting the header.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Writes out the rows so far.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Flushes the buffer and returns the writer.
    pub fn finish(mut self) -> io::Result<W> {
        self.out.flush()?;
        self.out.into_inner().map_err(io::IntoInnerError::into_error)
    }
}

/// Appends `text` and a comma. Publishers choose these names, so an apostrophe disarms whatever a
/// spreadsheet would run as a formula, also after a character that some locales split cells at.
pub fn push_text_cell(row: &mut String, text: &str) {
    const SEPARATORS: [char; 5] = [',', ';', '\t', '\r', '\n'];
    let quote = if text.contains(SEPARATORS) || text.contains('"') { "\"" } else { "" };
    row.push_str(quote);
    let mut starts_cell = true;
    for c in text.chars() {
        if starts_cell && "=+-@＝＋－＠".contains(c) {
            row.push('\'');
        }
        if c == '"' {
            row.push('"');
        }
        row.push(c);
        // An importer may drop these before it looks for a formula.
        let is_dropped = c.is_whitespace() || c.is_control() || c == '"' || c == '\u{feff}';
        starts_cell = SEPARATORS.contains(&c) || starts_cell && is_dropped;
    }
    row.push_str(quote);
    row.push(',');
}
