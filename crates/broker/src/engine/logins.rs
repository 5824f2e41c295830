//! What logins give away: guessing, and one identity in two places.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use sealmq_mqtt::Reason;
use sealmq_wire::bulletin::Threat;

use super::Core;
use crate::ConnId;
use crate::state::Millis;
use crate::state::connection::{Connection, Phase};

/// Each table stops growing here.
const MAX_ENTRIES: usize = 4096;
/// An address is refused at once this many times. Then each refusal waits twice as long as the last.
const FREE_FAILURES: u32 = 5;
const FIRST_DELAY: Millis = 125;
const LAST_DELAY: Millis = 2000;
/// Failures and takeovers are forgotten once there has been none for this long.
const MEMORY: Millis = 60_000;
/// A certificate that was once good, and keeps being refused, is a sighting this seldom.
const STRANGER_EVERY: Millis = 3_600_000;
/// Two connections are two places once both have been heard this long after the second began.
const OVERLAP: Millis = 10_000;
/// So many takeovers in a row are a fight, if each ends a connection that is from another address
/// or is too young for its client to have given it up.
const FIGHT: u32 = 5;
const YOUNG: Millis = 3000;
const WITHDRAWN_TICKETS: usize = 256;

#[derive(Default)]
pub(super) struct Logins {
    failures: HashMap<IpAddr, Streak>,
    /// By client id.
    takeovers: HashMap<Arc<str>, Streak>,
    /// When each was last a sighting.
    strangers: HashMap<(u32, Option<IpAddr>), Millis>,
    /// The principals that are connected from two addresses, and when each may next be a sighting.
    scattered: BTreeMap<String, Millis>,
    /// Lanes' tickets whose readers left before using them, and may yet do so.
    withdrawn: VecDeque<String>,
}

#[derive(Default)]
struct Streak {
    count: u32,
    last: Millis,
}

impl Logins {
    pub fn note_withdrawn(&mut self, ticket: String) {
        self.withdrawn.truncate(WITHDRAWN_TICKETS - 1);
        self.withdrawn.push_front(ticket);
    }

    pub fn was_withdrawn(&self, ticket: &[u8]) -> bool {
        self.withdrawn.iter().any(|withdrawn| withdrawn.as_bytes() == ticket)
    }
}

impl Streak {
    fn extend(&mut self, now: Millis) -> u32 {
        (self.count, self.last) = (self.count.saturating_add(1), now);
        self.count
    }
}

impl Core {
    /// Reports that TLS refused a client for its certificate, or for having none. Call it before
    /// [`rejected`](Self::rejected).
    pub fn distrusted(&mut self, now: Duration, id: ConnId, expired: bool) {
        self.set_clock(now);
        match self.conns.get(id).filter(|conn| conn.peer.is_some()) {
            Some(_) if expired => self.sight_stranger(id),
            Some(_) => self.sight_guess(id, None),
            None => {}
        }
    }

    pub(super) fn sight_guess(&mut self, id: ConnId, name: Option<&str>) {
        let identity = name.and_then(|name| self.directory.id_of(name));
        self.sight(Threat::GuessedLogin, identity, self.conns[id].peer);
    }

    /// Notes a certificate that may be a revoked member's, or one whose policy is still on its way.
    pub(super) fn sight_stranger(&mut self, id: ConnId) {
        let (conn, strangers) = (&self.conns[id], &mut self.logins.strangers);
        let key = (conn.extras.as_ref().map_or(0, |extras| extras.stranger), conn.peer);
        if !strangers.contains_key(&key) {
            if strangers.len() < MAX_ENTRIES {
                strangers.insert(key, self.now);
            }
            self.sight_guess(id, None);
        }
    }

    /// Makes a failed login wait for its refusal, if its address keeps failing, and says so. Only a
    /// failure ever waits, so a real device at the same address notices nothing.
    pub(super) fn throttle(&mut self, id: ConnId, reason: Reason) -> bool {
        let (conn, failures) = (&mut self.conns[id], &mut self.logins.failures);
        let Some(address) = conn.peer.filter(|_| self.open.is_none()) else { return false };
        let count = match failures.len() < MAX_ENTRIES || failures.contains_key(&address) {
            true => failures.entry(address).or_default().extend(self.now),
            false => u32::MAX,
        };
        let Some(excess) = count.checked_sub(FREE_FAILURES + 1) else { return false };
        (conn.phase, conn.partial, conn.extras) = (Phase::Throttled(reason), Vec::new(), None);
        let what = format_args!("a login slowly, since many have failed");
        self.report.refuse(self.now, Some(conn), "throttled", what);
        self.release_room(id);
        self.set_conn_timer(id, Some(self.now + LAST_DELAY.min(FIRST_DELAY << excess.min(16))));
        true
    }

    /// Looks at a login that is about to succeed, and perhaps to take its session from another.
    pub(super) fn note_login(
        &mut self,
        id: ConnId,
        client_id: &Arc<str>,
        displaced: Option<ConnId>,
    ) {
        let conn = &self.conns[id];
        let Some(principal) = conn.principal.clone() else { return };
        let elsewhere = |other: &Connection| machine(other) != machine(conn);
        if self.connections_of(&principal.name).any(elsewhere) {
            self.logins.scattered.entry(principal.name.clone()).or_default();
        }
        let contested = displaced
            .map(|old| &self.conns[old])
            .is_some_and(|old| !old.paused && (elsewhere(old) || self.now < old.opened + YOUNG));
        let takeovers = &mut self.logins.takeovers;
        if !contested {
            takeovers.remove(client_id);
        } else if (takeovers.len() < MAX_ENTRIES || takeovers.contains_key(client_id))
            && takeovers
                .entry(client_id.clone())
                .or_default()
                .extend(self.now)
                .is_multiple_of(FIGHT)
        {
            self.sight(Threat::TwoPlaces, Some(principal.id), conn.peer);
        }
    }

    pub(super) fn review_logins(&mut self) {
        let (logins, now) = (&mut self.logins, self.now);
        logins.failures.retain(|_, streak| now < streak.last + MEMORY);
        logins.takeovers.retain(|_, streak| now < streak.last + MEMORY);
        logins.strangers.retain(|_, at| now < *at + STRANGER_EVERY);
        for (name, mut due) in std::mem::take(&mut logins.scattered) {
            // A device that has moved leaves a connection behind, which is never heard again.
            let Some(latest) = self.connections_of(&name).max_by_key(|conn| conn.heard) else {
                continue;
            };
            let others = || self.connections_of(&name).filter(|it| machine(it) != machine(latest));
            if others().next().is_none() {
                continue;
            }
            let rival = others().find(|it| it.heard > it.opened.max(latest.opened) + OVERLAP);
            if let Some(rival) = rival.filter(|_| now >= due) {
                let newer = if rival.opened > latest.opened { rival } else { latest };
                self.sight(Threat::TwoPlaces, newer.principal.as_ref().map(|it| it.id), newer.peer);
                due = now + MEMORY;
            }
            self.logins.scattered.insert(name, due);
        }
    }

    fn connections_of(&self, name: &str) -> impl Iterator<Item = &Connection> {
        let sessions = self.sessions.owned_by(name).iter();
        sessions.filter_map(|&slot| self.conns.get(self.sessions[slot].conn?))
    }
}

/// Its address, with the two that `localhost` has counted as one.
fn machine(conn: &Connection) -> Option<IpAddr> {
    conn.peer.map(|address| match address.to_canonical() {
        IpAddr::V6(address) if address.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        address => address,
    })
}
