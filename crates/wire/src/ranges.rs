//! The sequence numbers seen on a stream, kept as runs.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// A set of sequence numbers. A stream without gaps costs one run, however long it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges(Vec<(u32, u32)>);

impl Ranges {
    /// Whether `sequence` is in the set.
    pub fn contains(&self, sequence: u32) -> bool {
        let at = self.0.partition_point(|&(_, last)| last < sequence);
        self.0.get(at).is_some_and(|&(first, _)| first <= sequence)
    }

    /// Adds `sequence`, and says whether it was new.
    pub fn insert(&mut self, sequence: u32) -> bool {
        let new = !self.contains(sequence);
        if new {
            self.insert_run(sequence, sequence);
        }
        new
    }

    /// Adds `first..=last`.
    pub fn insert_run(&mut self, first: u32, last: u32) {
        let from = self.0.partition_point(|&(_, end)| end.saturating_add(1) < first);
        let to = self.0.partition_point(|&(start, _)| start <= last.saturating_add(1));
        if from < to {
            self.0[from] = (first.min(self.0[from].0), last.max(self.0[to - 1].1));
            self.0.drain(from + 1..to);
        } else {
            self.0.insert(from, (first, last));
        }
    }

    /// The highest number in the set.
    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|&(_, last)| last)
    }

    /// The runs, in rising order.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = RangeInclusive<u32>> {
        self.0.iter().map(|&(first, last)| first..=last)
    }

    /// The runs that are missing between the lowest and the highest number.
    pub fn gaps(&self) -> impl Iterator<Item = RangeInclusive<u32>> {
        self.0.windows(2).map(|pair| pair[0].1 + 1..=pair[1].0 - 1)
    }
}
