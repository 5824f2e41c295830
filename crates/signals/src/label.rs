//! Names and units from files, made fit for a frame.

use std::collections::HashMap;

/// The longest name or unit in a frame, in bytes. An export repeats the name on every row.
pub(crate) const MAX_BYTES: usize = 255;

/// Control characters are refused because readers print names to terminals.
pub(crate) fn is_valid(text: &str) -> bool {
    text.len() <= MAX_BYTES && !text.chars().any(char::is_control)
}

/// Puts `text` on one line and shortens it, leaving room for the suffix that [`Distinct`] adds.
pub(crate) fn tidy(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let mut line = words.filter(|w| !w.is_empty()).collect::<Vec<_>>().join(" ");
    line.truncate(line.floor_char_boundary(MAX_BYTES - 16));
    line
}

/// Tells apart signals that share a name, as the two `ECG` leads of many records do.
#[derive(Default)]
pub(crate) struct Distinct(HashMap<String, usize>);

impl Distinct {
    pub(crate) fn name(&mut self, name: String) -> String {
        let uses = self.0.entry(name.clone()).or_default();
        *uses += 1;
        match *uses {
            1 => name,
            nth => format!("{name} #{nth}"),
        }
    }
}
