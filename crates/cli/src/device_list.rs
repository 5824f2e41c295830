//! Reading a spreadsheet's list of devices. A cell grants rights, so nothing in doubt is guessed.
//! A cell that is no name or filter may hold a patient's name, so no error quotes one.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use anyhow::{Error, Result, anyhow, bail};
use sealmq_signals::rows::{self, DELIMITERS, Row};
use sealmq_vault::admin::NewMember;
use sealmq_wire::Suite;
use sealmq_wire::access::Role;
use sealmq_wire::policy::{self, MAX_NAME};

use crate::identities;

/// That is room for the 100,000 devices that a site can have.
pub const MAX_MB: u64 = 20;
/// The hint for a row whose problem already says how to mend it.
pub const CORRECT: &str = "correct that row and import the list again; no device was added";

/// Headings of the name's column, in lower case and without spaces or marks. One of a later group
/// counts only if there is none of an earlier.
const NAMES: [&[&str]; 3] = [
    &["name", "names", "devicename"],
    &["device", "devices", "identity"],
    &["deviceid", "clientid"],
];
/// These may also be plural or numbered, as in `Topics` and `Topic 2`.
const TOPICS: &[&str] = &["topic", "topicfilter", "mqtttopic", "mqtttopicfilter"];
const SUITES: &[&str] = &["suite", "ciphersuite", "cipher"];
/// What may stand between the filters or suites of one cell.
const LIST_MARKS: [char; 4] = [';', ',', '|', '\n'];

/// A device, and the line that it is on.
pub struct Entry {
    pub line: u64,
    pub member: NewMember,
}

/// Reads a file. There is at least one device, and each name is valid, so it is safe in a path.
pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>> {
    let text = rows::decode(bytes);
    let header = DELIMITERS.into_iter().find_map(|delimiter| {
        rows::rows(&text, delimiter).find_map(|row| Header::of(&row, delimiter))
    });
    let Some(header) = header else {
        bail!(
            "no row has the headings `name` and `topic`\nhint: put such a row above the devices, \
             and save the sheet as CSV"
        );
    };
    if header.names.len() > 1 {
        return Err(at(header.line, "several columns could be the name", "rename all but one"));
    }
    let (mut entries, mut lines) = (Vec::new(), HashMap::new());
    for row in rows::rows(&text, header.delimiter).filter(|row| header.is_device(row)) {
        let member = header.read(&row)?;
        // Names that differ only in case would share a folder on some file systems.
        if let Some(first) = lines.insert(member.name.to_ascii_lowercase(), row.line) {
            let problem = format!("{} is on line {first} too", member.name);
            return Err(at(
                row.line,
                problem,
                "give a device one row, with `;` between its topics",
            ));
        }
        entries.push(Entry { line: row.line, member });
    }
    if entries.is_empty() {
        return Err(at(header.line, "no device follows the headings", "add a row for each"));
    }
    Ok(entries)
}

/// An error in the row on `line`.
pub fn at(line: u64, problem: impl Display, hint: &str) -> Error {
    anyhow!("line {line}: {problem}\nhint: {hint}")
}

/// Which columns hold what.
struct Header {
    line: u64,
    delimiter: u8,
    /// Up to the last column that has a heading.
    width: usize,
    names: Vec<usize>,
    topics: Vec<usize>,
    suites: Vec<usize>,
}

impl Header {
    fn of(row: &Row, delimiter: u8) -> Option<Self> {
        let fold = |cell: &str| cell.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        // A remark such as "(optional)" is no part of a heading.
        let headings: Vec<_> =
            row.cells().map(|cell| fold(cell.split(['(', '[']).next().unwrap_or(cell))).collect();
        let columns = |wanted: &dyn Fn(&str) -> bool| -> Vec<_> {
            (0..headings.len()).filter(|column| wanted(&headings[*column])).collect()
        };
        let listed = |stems: &[&str]| {
            columns(&|heading| {
                let stem = heading.trim_end_matches(char::is_numeric);
                stems.contains(&stem.strip_suffix('s').unwrap_or(stem))
            })
        };
        let mut names = NAMES.iter().map(|group| columns(&|heading| group.contains(&heading)));
        let (last, _) = row.cells().enumerate().filter(|(_, cell)| !cell.is_empty()).last()?;
        Some(Self {
            line: row.line,
            delimiter,
            width: last + 1,
            names: names.find(|columns| !columns.is_empty())?,
            topics: Some(listed(TOPICS)).filter(|columns| !columns.is_empty())?,
            suites: listed(SUITES),
        })
    }

    /// Leaves out what is above, blank rows, comments, and the headings again where lists were joined.
    fn is_device(&self, row: &Row) -> bool {
        let is_note = row.cell(0).starts_with(['#', '`']) && row.cells().skip(1).all(str::is_empty);
        let is_repeat = Self::of(row, self.delimiter)
            .is_some_and(|it| (it.names, it.topics) == (self.names.clone(), self.topics.clone()));
        row.line > self.line && !row.cells().all(str::is_empty) && !is_note && !is_repeat
    }

    fn read(&self, row: &Row) -> Result<NewMember> {
        let (line, name) = (row.line, row.cell(self.names[0]));
        if row.cells().any(|cell| cell.lines().skip(1).any(|text| self.is_like_a_row(text))) {
            return Err(at(line, "a quote is left open, and takes in the rows below", "close it"));
        }
        if row.cells().skip(self.width).any(|cell| !cell.is_empty()) {
            let hint = "give each column a heading, and put quotes around a cell that holds a list";
            return Err(at(line, "it has more cells than there are headings", hint));
        }
        if name.is_empty() {
            return Err(at(line, "the name is empty", "fill it in, or remove the row"));
        }
        if !policy::is_valid_name(name) {
            let problem = format!("column {} cannot be a name", self.names[0] + 1);
            let hint = format!(
                "use up to {MAX_NAME} letters, digits, `.`, `_` and `-`, starting with a letter or \
                 digit; name beds and devices, never patients"
            );
            return Err(at(line, problem, &hint));
        }
        let topics = items(row, &self.topics);
        if topics.is_empty() {
            let hint = "give it a filter such as ward1/bed4/#, or remove the row";
            return Err(at(line, format!("{name} has no topic"), hint));
        }
        if topics.iter().any(|topic| topic.contains(char::is_whitespace)) {
            let problem = format!("a topic of {name} has a space, so it could be several");
            let hint = "put `;` between filters; for a topic with a space, use `sealmq device add`";
            return Err(at(line, problem, hint));
        }
        let mut suites = Vec::new();
        for text in items(row, &self.suites) {
            let unknown = |why| at(line, format!("{name}: {why}"), CORRECT);
            suites.extend(identities::suites(&text.replace([' ', '_'], "-")).map_err(unknown)?);
        }
        let suites = Suite::ALL.into_iter().filter(|suite| suites.contains(suite)).collect();
        Ok(NewMember { suites, ..NewMember::new(name, Role::Device, &topics) })
    }

    /// Whether a later line of a cell has a name and a topic where a device's row would.
    fn is_like_a_row(&self, text: &str) -> bool {
        rows::rows(text, self.delimiter).any(|row| {
            policy::is_valid_name(row.cell(self.names[0]))
                && items(&row, &self.topics).iter().any(|it| it.contains('/') || !it.contains(' '))
        })
    }
}

/// What is listed in `columns`, each once.
fn items<'a>(row: &'a Row, columns: &[usize]) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    (columns.iter().flat_map(|column| row.cell(*column).split(LIST_MARKS)))
        .map(|item| item.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\''))
        .filter(|item| !item.is_empty() && seen.insert(*item))
        .collect()
}
