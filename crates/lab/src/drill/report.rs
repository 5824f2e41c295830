//! What the drills found, as data and as a table.

use std::fmt;
use std::time::Duration;

use sealmq_client::SecurityEvent;
use serde::Serialize;

use super::ledger;

/// The table shows this many of a drill's events.
const SHOWN_EVENTS: usize = 3;

/// The result of some drills.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The processor that they ran on.
    pub hardware: String,
    /// Whether they were the controls.
    pub control: bool,
    /// Whether none had a failure.
    pub passed: bool,
    /// Each one's outcome.
    pub drills: Vec<Outcome>,
}

/// The result of one drill.
#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    /// Its name.
    pub drill: &'static str,
    /// The intruder's technique in MITRE ATT&CK.
    pub technique: Option<&'static str>,
    /// How many beds published.
    pub beds: usize,
    /// The readings that they took.
    pub sent: u64,
    /// Those that reached the reader unchanged.
    pub delivered: u64,
    /// The others.
    pub lost: u64,
    /// Deliveries of a reading that had been delivered before.
    pub duplicated: u64,
    /// Deliveries of something that the bed on that topic did not take.
    pub forged: u64,
    /// The longest recovery, in seconds, unless there was none.
    pub recover_s: Option<f64>,
    /// What was seen to happen.
    pub notes: Vec<String>,
    /// The security events whose signatures a reader verified.
    pub events: Vec<SecurityEvent>,
    /// Why it failed. It passed if there is nothing here.
    pub failures: Vec<String>,
}

impl Outcome {
    pub(super) fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub(super) fn fail(&mut self, failure: impl Into<String>) {
        self.failures.push(failure.into());
    }

    pub(super) fn recovered(&mut self, after: Option<Duration>, otherwise: &str) {
        match after.map(|after| after.as_secs_f64()) {
            Some(after) => self.recover_s = Some(after.max(self.recover_s.unwrap_or_default())),
            None => self.fail(otherwise),
        }
    }

    /// Searches what an intruder could see for readings.
    pub(super) fn disclosed(&mut self, place: &str, bytes: &[u8]) {
        let place = format!("{} bytes from {place}", bytes.len());
        match ledger::legible(bytes) {
            0 => self.note(format!("no reading was legible in {place}")),
            count => self.fail(format!("{count} readings were legible in {place}")),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |f: &mut fmt::Formatter<'_>, cells: [&dyn fmt::Display; 9]| {
            let [drill, beds, sent, delivered, lost, duplicated, forged, recover, result] = cells;
            write!(f, "{drill:<12} {beds:>5} {sent:>8} {delivered:>10} {lost:>6} ")?;
            writeln!(f, "{duplicated:>11} {forged:>7} {recover:>9}  {result}")
        };
        let control = if self.control { " These are the controls, which should fail." } else { "" };
        writeln!(f, "On {}.{control}\n", self.hardware)?;
        let heading = [
            "drill",
            "beds",
            "sent",
            "delivered",
            "lost",
            "duplicated",
            "forged",
            "recover",
            "result",
        ];
        row(f, heading.each_ref().map(|cell| cell as _))?;
        for it in &self.drills {
            let Outcome { drill, beds, sent, delivered, lost, duplicated, forged, .. } = it;
            let recover = it.recover_s.map_or("-".into(), |seconds| format!("{seconds:.2} s"));
            let result = if it.failures.is_empty() { "pass" } else { "FAIL" };
            row(f, [drill, beds, sent, delivered, lost, duplicated, forged, &recover, &result])?;
        }
        for Outcome { drill, technique, notes, events, failures, .. } in &self.drills {
            let technique = technique.map(|it| format!(" (MITRE ATT&CK {it})"));
            writeln!(f, "\n{drill}{}", technique.unwrap_or_default())?;
            notes.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
            let (shown, more) = events.split_at(events.len().min(SHOWN_EVENTS));
            shown.iter().try_for_each(|event| writeln!(f, "  signed event: {event}"))?;
            if !more.is_empty() {
                writeln!(f, "  and {} more signed events", more.len())?;
            }
            failures.iter().try_for_each(|failure| writeln!(f, "  FAILED: {failure}"))?;
        }
        Ok(())
    }
}
