//! A sparse index of the log by the time at which this node's vault resealed what is in it.

use sealmq_store::Position;
use sealmq_wire::Micros;
use serde::{Deserialize, Serialize};

/// A search then starts at most two reads early, and 10 GB of log take 40,000 marks.
const SPACING: u64 = 256 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Landmarks {
    /// A position, and the latest time before it. Both rise, even if the clock has gone back. Each
    /// follows an envelope, so none parts one from the single readers' copies that precede it.
    marks: Vec<(Position, Micros)>,
    latest: Micros,
}

impl Landmarks {
    /// Notes that what was resealed at `time` ends at `end`.
    #[inline]
    pub fn note(&mut self, time: Micros, end: Position) {
        self.latest = self.latest.max(time);
        if end >= self.marks.last().map_or(0, |(position, _)| *position) + SPACING {
            self.marks.push((end, self.latest));
        }
    }

    /// Where to start looking for what was resealed at `since` or later, and lies at `from` or later.
    pub fn start(&self, since: Micros, from: Position) -> Position {
        let passed = self.marks.partition_point(|&(at, latest)| latest < since || at <= from);
        self.marks[..passed].last().map_or(0, |(position, _)| *position)
    }

    pub fn forget_before(&mut self, start: Position) {
        self.marks.retain(|(position, _)| *position >= start);
    }
}
