//! Which spooled message goes next: alarms, then live readings, then backfill.
//!
//! A message's span runs from the end of the one before it to its own end, so spans have no holes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use sealmq_store::Position;

pub(crate) type Span = Range<Position>;

/// A set of positions.
#[derive(Default, Clone)]
pub(crate) struct Spans(BTreeMap<Position, Position>);

/// The order of sending on one connection.
#[derive(Default)]
pub(crate) struct Lanes {
    /// Where the oldest message that has not been sent starts, unless it is `ahead`.
    pub main: Position,
    /// While backfill is being overtaken: where the live readings began, and have come to.
    pub live: Option<Span>,
    /// The starts of the urgent messages that are unanswered, and how many have been looked at.
    urgent: (VecDeque<Position>, usize),
    /// What is beyond `main`, and has been sent or answered.
    ahead: Spans,
}

/// Which way a message was chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Urgent,
    Live,
    Main,
}

impl Spans {
    pub fn insert(&mut self, Range { mut start, end }: Span) {
        if let Some((&before, _)) = self.0.range(..start).next_back().filter(|it| *it.1 == start) {
            start = before;
        }
        let end = self.0.remove(&end).unwrap_or(end);
        self.0.insert(start, end);
    }

    /// The first position from `position` on that is not in the set.
    pub fn skip(&self, position: Position) -> Position {
        self.0.range(..=position).next_back().map_or(position, |(_, end)| position.max(*end))
    }

    /// Like [`skip`](Self::skip), and forgets all before that.
    pub fn consume(&mut self, mut position: Position) -> Position {
        while let Some(first) = self.0.first_entry().filter(|first| *first.key() <= position) {
            position = position.max(first.remove());
        }
        position
    }
}

impl Lanes {
    /// Starts again from `oldest`, leaving out what has been `answered` beyond it.
    pub fn rewind(&mut self, oldest: Position, answered: &Spans) {
        (self.main, self.live, self.urgent.1, self.ahead) = (oldest, None, 0, answered.clone());
    }

    pub fn add_urgent(&mut self, start: Position) {
        self.urgent.0.push_back(start);
    }

    /// Forgets the urgent messages before `oldest`.
    pub fn trim(&mut self, oldest: Position) {
        while self.urgent.0.pop_front_if(|start| *start < oldest).is_some() {
            self.urgent.1 = self.urgent.1.saturating_sub(1);
        }
    }

    /// Where the next message starts, in a spool that ends at `end`. Backfill that is being
    /// overtaken is offered only if it `has_room`.
    pub fn choose(&mut self, end: Position, has_room: bool) -> Option<(Lane, Position)> {
        self.main = self.ahead.consume(self.main);
        self.live.take_if(|live| live.start <= self.main);
        while let Some(&start) = self.urgent.0.get(self.urgent.1) {
            self.urgent.1 += 1;
            if start >= self.main && self.ahead.skip(start) == start {
                return Some((Lane::Urgent, start));
            }
        }
        if let Some(live) = &mut self.live {
            live.end = self.ahead.skip(live.end);
            if live.end < end {
                return Some((Lane::Live, live.end));
            }
        }
        (self.main < end && (has_room || self.live.is_none())).then_some((Lane::Main, self.main))
    }

    /// Notes that the chosen message has been taken.
    pub fn took(&mut self, lane: Lane, span: Span) {
        if lane == Lane::Main { self.main = span.end } else { self.ahead.insert(span) }
    }
}
