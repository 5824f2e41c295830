//! Tells a replay from a resend. A device says hello at the start of each connection, and sends a
//! message at most once on it. So a duplicate is a replay if its visit has already brought that
//! message, or began with no hello.

use foldhash::HashMap;
use sealmq_wire::MemberId;
use sealmq_wire::bulletin::Threat;
use sealmq_wire::envelope::ChannelHeader;
use sealmq_wire::hello::Hello;

use super::Core;
use crate::state::Millis;
use crate::state::seen::Visit;
use crate::{ConnId, Side};

/// Through a stock broker, a connection's last messages may come this long after the next's hello.
const TRAILING: Millis = 3000;
/// While the ward link is down or unread, hellos are lost and resends pile up at the stock broker.
/// Duplicates mean nothing for this long after.
const EXCUSE: Millis = 10_000;
const NONCES: usize = 8;

/// How a device's envelope came.
#[derive(Clone, Copy)]
pub(super) struct Passage {
    pub visit: Visit,
    /// Whether it may belong to the visit before.
    trailing: bool,
}

#[derive(Default)]
pub(super) struct Visits {
    last: Visit,
    /// The devices on the stock ward broker, whose connections show only by their hellos.
    guests: HashMap<MemberId, Guest>,
    excused_until: Millis,
}

#[derive(Default)]
struct Guest {
    visit: Visit,
    trailing_until: Millis,
    /// Those of its latest hellos, so that one that is replayed starts nothing.
    nonces: Vec<[u8; 16]>,
}

impl Passage {
    /// By a connection of its own.
    #[inline]
    pub fn direct(visit: Visit) -> Self {
        Self { visit, trailing: false }
    }
}

impl Visits {
    pub fn excuse(&mut self, now: Millis) {
        self.excused_until = now + EXCUSE;
    }

    /// How an envelope from the stock ward broker came, unless that cannot be known.
    pub fn passage(&self, device: MemberId, now: Millis) -> Option<Passage> {
        let of =
            |guest: &Guest| Passage { visit: guest.visit, trailing: now < guest.trailing_until };
        (now >= self.excused_until).then(|| self.guests.get(&device).map_or(Passage::direct(0), of))
    }

    fn next(&mut self) -> Visit {
        self.last = self.last % Visit::MAX + 1;
        self.last
    }
}

impl Core {
    /// Looks at a request from a device that is connected here.
    pub(super) fn note_greeting(&mut self, id: ConnId, request: &[u8]) {
        if self.conns[id].visit == 0 && request.first() == Some(&Hello::FORMAT) {
            self.begin_visit(id);
        }
    }

    pub(super) fn begin_visit(&mut self, id: ConnId) {
        self.conns[id].visit = self.visits.next();
    }

    /// Looks at a request from a stock broker.
    pub(super) fn note_ward_greeting(&mut self, request: &[u8]) {
        let known = |hello: &Hello| self.has_link(Side::Ward) && self.directory.knows(hello.device);
        let Some(hello) = Hello::parse(request).ok().filter(known) else { return };
        let visit = self.visits.next();
        let guest = self.visits.guests.entry(hello.device).or_default();
        if !guest.nonces.contains(&hello.nonce) {
            guest.nonces.truncate(NONCES - 1);
            guest.nonces.insert(0, hello.nonce);
            guest.trailing_until = if guest.visit == 0 { 0 } else { self.now + TRAILING };
            guest.visit = visit;
        }
    }

    #[cold]
    pub(super) fn judge_duplicate(&mut self, header: &ChannelHeader, passage: Passage, id: ConnId) {
        if passage.visit == 0 || self.seen.repeats(header, passage.visit, passage.trailing) {
            let address = self.conns.get(id).and_then(|conn| conn.peer);
            self.sight(Threat::Replay, Some(header.origin.device), address);
        }
    }
}
