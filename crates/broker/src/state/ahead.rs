//! The messages that overtake a session's backlog.

use std::collections::VecDeque;

use sealmq_store::Position;

/// Their positions, rising. Each stays until the backlog has passed it, so that it goes only once.
#[derive(Default)]
pub(crate) struct Ahead {
    positions: VecDeque<Position>,
    /// So many at the front have been sent.
    sent: usize,
}

impl Ahead {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn push(&mut self, position: Position) {
        self.positions.push_back(position);
    }

    /// Those that wait for room, in order.
    pub fn waiting(&self) -> impl Iterator<Item = Position> {
        self.positions.range(self.sent..).copied()
    }

    /// Notes that the first of those has been sent.
    pub fn mark_sent(&mut self) {
        self.sent += 1;
    }

    pub fn was_sent(&self, position: Position) -> bool {
        self.positions.binary_search(&position).is_ok_and(|index| index < self.sent)
    }

    /// Forgets those that lie before a backlog, or all if there is none.
    #[inline]
    pub fn trim(&mut self, backlog: Option<Position>) {
        let Some(backlog) = backlog else { return *self = Self::default() };
        while self.positions.pop_front_if(|position| *position < backlog).is_some() {
            self.sent = self.sent.saturating_sub(1);
        }
    }
}
