//! What a column's heading says: its name, its unit and whether it holds times.

use crate::label;

pub(super) struct Heading {
    pub(super) name: String,
    pub(super) unit: String,
    pub(super) role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Time,
    Date,
    /// Says whose row it is. It must not be published as if it were a measurement.
    Patient,
    /// Numbers the rows, or holds other personal details.
    Identifier,
    Unnamed,
    Signal,
}

impl Heading {
    pub(super) fn parse(cell: &str) -> Self {
        let text = label::tidy(cell.trim_start_matches('#'));
        let bracketed = [('[', ']'), ('(', ')'), ('（', '）')]
            .into_iter()
            .find_map(|(open, close)| text.strip_suffix(close)?.split_once(open))
            .filter(|(name, _)| !name.is_empty());
        let (name, mut unit) = bracketed.map_or((&*text, ""), |(n, u)| (n.trim(), u.trim()));

        let key = name.to_lowercase().replace([' ', '_', '-', '/', '.'], "");
        // `t` and `T [s]` are times, but `T` and `t [°C]` are temperatures.
        let is_short_time = text == "t" || key == "t" && seconds_per(unit).is_some();
        let role = if name.is_empty() {
            Role::Unnamed
        } else if is_listed(TIME_NAMES, &key) || is_short_time {
            Role::Time
        } else if is_listed("date datum fecha", &key) {
            Role::Date
        } else if is_listed(PATIENTS, &key) {
            Role::Patient
        } else if is_listed(IDENTIFIERS, &key) {
            Role::Identifier
        } else if let Some(suffix) = time_with_unit(&key) {
            unit = if unit.is_empty() { suffix } else { unit };
            Role::Time
        } else {
            Role::Signal
        };
        Self { name: name.into(), unit: unit.into(), role }
    }
}

/// The seconds in one `unit`, if it is a unit of time.
pub(super) fn seconds_per(unit: &str) -> Option<f64> {
    let unit = unit.to_lowercase();
    TIME_UNITS.iter().find(|(names, _)| is_listed(names, &unit)).map(|(_, seconds)| *seconds)
}

const TIME_NAMES: &str = "time timestamp datetime dateandtime timeanddate elapsed elapsedtime \
    timeelapsed clock clocktime charttime recordedat zeit uhrzeit zeitstempel temps heure tiempo hora";
const PATIENTS: &str = "patient patientid patientname subject subjectid caseid mrn bed";
const IDENTIFIERS: &str = "id index row hadmid stayid name dob dateofbirth room";
const TIME_UNITS: [(&str, f64); 7] = [
    ("s sec secs second seconds", 1.0),
    ("ms msec millis millisecond milliseconds", 1e-3),
    ("us µs μs microseconds", 1e-6),
    ("ns nanoseconds", 1e-9),
    ("min mins minute minutes", 60.0),
    ("h hr hrs hour hours", 3600.0),
    ("d day days", 86_400.0),
];

/// Finds the unit in `time_ms`, `t_s`, `Time in minutes` or `seconds`. A unit alone counts only
/// when spelled out, since `HR` and `Min` are signals.
fn time_with_unit(key: &str) -> Option<&str> {
    if is_listed("seconds milliseconds minutes hours sec secs", key) {
        return Some(key);
    }
    if is_listed("ts tsec tms", key) {
        return Some(&key[1..]);
    }
    let rests = TIME_NAMES.split(' ').filter_map(|name| key.strip_prefix(name));
    rests.map(|rest| rest.strip_prefix("in").unwrap_or(rest)).find(|u| seconds_per(u).is_some())
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}
