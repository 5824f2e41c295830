//! The results, as a table or as JSON.

use std::fmt;

use serde::{Serialize, Serializer};

/// A benchmark's result.
#[derive(Debug, Serialize)]
pub struct Report {
    pub(super) hardware: String,
    pub(super) rows: Vec<Table>,
    /// The peers that were not on PATH.
    pub(super) absent: Vec<&'static str>,
}

/// One load, on each broker.
#[derive(Debug, Serialize)]
pub(super) struct Table {
    name: &'static str,
    title: &'static str,
    results: Vec<Entry>,
}

#[derive(Debug, Serialize)]
pub(super) struct Entry {
    broker: String,
    peer: bool,
    #[serde(flatten)]
    outcome: Outcome,
    /// The best peer's first figure divided by this broker's, so more is better.
    ratio: Option<f64>,
}

/// What one trial found.
#[derive(Debug, Default, Serialize)]
pub(super) struct Outcome {
    /// Brokers are ranked by the first of these, of which less is better.
    #[serde(serialize_with = "as_map")]
    pub figures: Vec<(&'static str, f64)>,
    pub delivered: u64,
    pub lost: u64,
    /// Whether every message was confirmed, and delivered exactly once.
    pub exact: bool,
    pub failed_connections: u64,
    /// Why the trial failed, or else why the last connection did.
    pub problem: Option<String>,
}

impl Table {
    pub fn new(name: &'static str, title: &'static str, mut results: Vec<Entry>) -> Self {
        let peers = results.iter().filter(|entry| entry.peer);
        let best = peers.filter_map(Entry::score).reduce(f64::min);
        for entry in &mut results {
            entry.ratio = best.zip(entry.score()).map(|(best, score)| best / score);
        }
        Self { name, title, results }
    }
}

impl Entry {
    pub fn new(broker: String, peer: bool, outcome: anyhow::Result<Outcome>) -> Self {
        let failed = |error| Outcome { problem: Some(format!("{error:#}")), ..Outcome::default() };
        Self { broker, peer, outcome: outcome.unwrap_or_else(failed), ratio: None }
    }

    /// A broker that drops messages is not ranked: it would look fast.
    fn score(&self) -> Option<f64> {
        self.outcome.figures.first().filter(|_| self.outcome.exact).map(|(_, value)| *value)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "On {}, over loopback, with one worker thread unless stated.", self.hardware)?;
        writeln!(
            f,
            "CPU is for each delivered message. CPU and memory count all a broker's processes."
        )?;
        writeln!(f, "The ratio is the best peer's first figure divided by this broker's.")?;
        self.rows.iter().try_for_each(|table| write!(f, "\n{table}"))?;
        match self.absent.as_slice() {
            [] => Ok(()),
            absent => writeln!(f, "\nNot on PATH, so not run: {}.", absent.join(", ")),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = self.results.iter().map(|entry| &entry.outcome.figures);
        let columns = figures.max_by_key(|it| it.len()).into_iter().flatten();
        let headings: Vec<_> = columns.map(|(name, _)| heading(name)).collect();
        let width = |heading: &String| heading.chars().count().max(8) + 2;
        write!(f, "{}: {}\n  {:<30}{:>7}", self.name, self.title, "", "ratio")?;
        headings.iter().try_for_each(|heading| write!(f, "{heading:>0$}", width(heading)))?;
        writeln!(f)?;
        for Entry { broker, outcome, ratio, .. } in &self.results {
            let ratio = ratio.map_or(String::new(), |ratio| format!("{ratio:.2}×"));
            write!(f, "  {broker:<30}{ratio:>7}")?;
            for ((_, value), heading) in outcome.figures.iter().zip(&headings) {
                let decimals = [1.0, 10.0, 100.0].iter().filter(|limit| value < limit).count();
                write!(f, "{value:>0$.decimals$}", width(heading))?;
            }
            writeln!(f, "{outcome}")?;
        }
        Ok(())
    }
}

/// What went wrong, if anything did.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.figures.is_empty() {
            write!(f, "  FAILED")?;
        } else if self.lost > 0 {
            write!(f, "  LOST {} of {}", self.lost, self.lost + self.delivered)?;
        } else if !self.exact {
            write!(f, "  DUPLICATED, ALTERED or UNCONFIRMED")?;
        }
        if self.failed_connections > 0 {
            write!(f, "  {} connections failed", self.failed_connections)?;
        }
        self.problem.iter().try_for_each(|problem| write!(f, ": {problem}"))
    }
}

fn heading(name: &str) -> String {
    let words = [
        ("messages", "msg"),
        ("_per_second", "/s"),
        ("cpu_us", "CPU µs"),
        ("mb", "MB"),
        ("_", " "),
    ];
    words.iter().fold(name.into(), |name, (from, to)| name.replace(from, to))
}

fn as_map<S: Serializer>(figures: &[(&str, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(figures.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_loses_messages_is_shown_as_such_and_not_ranked() {
        let entry = |name: &str, cpu, lost| {
            let figures = vec![("cpu_us", cpu)];
            let outcome =
                Outcome { figures, delivered: 7, lost, exact: lost == 0, ..Outcome::default() };
            Entry::new(name.into(), name != "ours", Ok(outcome))
        };
        let entries = vec![entry("ours", 2.0, 0), entry("lossy", 1.0, 3), entry("sound", 6.0, 0)];
        let table = Table::new("row", "a load", entries);
        let ratios: Vec<_> = table.results.iter().map(|entry| entry.ratio).collect();
        assert_eq!(ratios, [Some(3.0), None, Some(1.0)]);
        assert!(table.to_string().contains("LOST 3 of 10"), "{table}");
    }
}
