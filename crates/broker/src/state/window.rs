//! The QoS 1 and 2 messages that a subscriber has been given and has not finished with.

use std::collections::VecDeque;

use sealmq_store::Position;

/// One message in flight. Its bytes stay in the log.
#[derive(Clone, Copy)]
pub(crate) struct Flight {
    pub position: Position,
    pub size: u32,
    pub id: u16,
    pub stage: Stage,
    /// Whether it is a retained value for a new subscription, and so out of the log's order.
    pub retained: bool,
    /// Whether a shared subscription chose this session for it.
    pub shared: bool,
    /// Whether it has overtaken the backlog.
    pub ahead: bool,
}

/// The packet that the subscriber owes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Ack,
    Receipt,
    Completion,
}

#[derive(Default)]
pub(crate) struct Window {
    /// In the order first sent, which is the order to resend them in [MQTT-4.6.0-1].
    flights: VecDeque<Flight>,
    /// By [`Flight::ahead`], so that neither kind keeps the other out.
    bytes: [usize; 2],
    /// So many at the back have not been sent on the current connection.
    unsent: usize,
    last_id: u16,
    /// So many ids after `last_id` are known to be free.
    free_ids: u16,
}

impl Window {
    pub fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.flights.iter()
    }

    /// Whether a new message may go, under a limit on their number and one on their bytes.
    #[inline]
    pub fn has_room(&self, count: u16, bytes: usize, ahead: bool) -> bool {
        self.unsent == 0
            && self.flights.len() < count.into()
            && self.bytes[usize::from(ahead)] < bytes
    }

    /// A packet id that is not in flight, even if one has been withheld since the ids last wrapped.
    #[inline]
    pub fn next_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id % u16::MAX + 1;
            if self.free_ids == 0 {
                let ahead = |flight: &Flight| flight.id.wrapping_sub(self.last_id);
                let to_wrap = u16::MAX - self.last_id + 1;
                self.free_ids = self.flights.iter().map(ahead).fold(to_wrap, u16::min);
            }
            if self.free_ids > 0 {
                self.free_ids -= 1;
                return self.last_id;
            }
        }
    }

    #[inline]
    pub fn push(&mut self, flight: Flight) {
        self.bytes[usize::from(flight.ahead)] += flight.size as usize;
        self.flights.push_back(flight);
    }

    /// Acknowledgements mostly come in order, so this mostly looks at one flight.
    #[inline]
    pub fn get_mut(&mut self, id: u16) -> Option<&mut Flight> {
        self.flights.iter_mut().find(|flight| flight.id == id)
    }

    #[inline]
    pub fn remove(&mut self, id: u16) {
        let Some(at) = self.flights.iter().position(|flight| flight.id == id) else { return };
        if at >= self.flights.len() - self.unsent {
            self.unsent -= 1;
        }
        if let Some(flight) = self.flights.remove(at) {
            self.bytes[usize::from(flight.ahead)] -= flight.size as usize;
        }
    }

    /// Marks every flight as due to be sent again.
    pub fn rewind(&mut self) {
        self.unsent = self.flights.len();
        self.flights.shrink_to_fit();
    }

    /// Takes the next flight to send again, unless `count` are already out.
    pub fn resend(&mut self, count: u16) -> Option<Flight> {
        let sent = self.flights.len() - self.unsent;
        let flight = *self.flights.get(sent).filter(|_| sent < count.into())?;
        self.unsent -= 1;
        Some(flight)
    }

    pub fn is_unsent(&self, id: u16) -> bool {
        self.flights.iter().rev().take(self.unsent).any(|flight| flight.id == id)
    }

    pub fn has_unsent(&self) -> bool {
        self.unsent > 0
    }
}
