//! The vault's tables of who may do what, and what a change to them does to those connected.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use sealmq_mqtt::Reason;
use sealmq_wire::MemberId;
use sealmq_wire::access::{Access, Principal, Site, Uplink};
use sealmq_wire::topic::any_covers;

use super::Core;
use super::timers::Timer;
use crate::state::connection::Phase;
use crate::state::record::Event;
use crate::state::router::split_shared;
use crate::state::subject::issuer;
use crate::state::{Millis, Slot, millis};
use crate::{Action, ConnId, Side, Transport};

#[derive(Default)]
pub(super) struct Directory {
    pub site: Option<Site>,
    by_name: HashMap<String, Arc<Principal>>,
    by_key: HashMap<Vec<u8>, Arc<Principal>>,
    ids: HashSet<MemberId>,
}

impl Directory {
    pub fn node(&self) -> &str {
        self.site.as_ref().map_or("", |site| &site.node)
    }

    /// The parent node, as the vault has it.
    #[inline]
    pub fn uplink(&self) -> Option<&Uplink> {
        self.site.as_ref()?.uplink.as_ref()
    }

    /// The names of the nodes below this one.
    pub fn descendants(&self) -> &[String] {
        self.site.as_ref().map_or(&[], |site| &site.descendants)
    }

    /// Whether this node's vault is the one that issues what a control topic carries.
    pub fn issues(&self, topic: &str) -> bool {
        self.site.as_ref().is_some_and(|site| issuer(topic) == Some(site.id))
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Principal>> {
        self.by_name.get(name)
    }

    /// The id of the identity with this name, enrolled or not.
    pub fn id_of(&self, name: &str) -> Option<MemberId> {
        self.by_name(name).or_else(|| self.by_name(&format!("{name}~"))).map(|it| it.id)
    }

    #[inline]
    pub fn knows(&self, id: MemberId) -> bool {
        self.ids.contains(&id)
    }

    /// Says whether any principal that was already known has changed or gone.
    fn update(&mut self, principals: Vec<Principal>, replace: bool) -> bool {
        let mut changed = false;
        if replace {
            let kept: HashSet<&str> = principals.iter().map(|it| it.name.as_str()).collect();
            let before = self.by_name.len();
            self.by_name.retain(|name, _| kept.contains(name.as_str()));
            self.by_key.retain(|_, principal| kept.contains(principal.name.as_str()));
            changed = self.by_name.len() < before;
            self.ids.clear();
        }
        self.ids.extend(principals.iter().map(|principal| principal.id));
        for principal in principals {
            if self.by_name(&principal.name).is_some_and(|old| **old == principal) {
                continue;
            }
            let principal = Arc::new(principal);
            if let Some(old) = self.by_name.insert(principal.name.clone(), principal.clone()) {
                changed = true;
                if self.by_key.get(&old.tls_key).is_some_and(|holder| Arc::ptr_eq(holder, &old)) {
                    self.by_key.remove(&old.tls_key);
                }
            }
            self.by_key.insert(principal.tls_key.clone(), principal);
        }
        changed
    }
}

impl Core {
    /// Names the key that a TLS client proved: the uncompressed P-256 point in its certificate.
    pub fn identify(&mut self, id: ConnId, public_key: &[u8]) {
        let principal = self.directory.by_key.get(public_key).filter(|_| !public_key.is_empty());
        if let Some(conn) = self.conns.get_mut(id).filter(|conn| conn.phase == Phase::Opening) {
            conn.principal = principal.cloned();
            if principal.is_none() {
                conn.extras().stranger = crc32fast::hash(public_key);
            }
        }
    }

    /// Ends a connection once `valid_for` has passed, which is when its certificate expires.
    pub fn expire_after(&mut self, now: Duration, id: ConnId, valid_for: Duration) {
        self.set_clock(now);
        if let Some(conn) = self.conns.get_mut(id) {
            conn.expires = self.now.saturating_add(millis(valid_for));
            self.timers.set_earliest(Timer::Certificates, conn.expires);
        }
    }

    /// It looks at every connection, so it does so at most once a second.
    pub(super) fn close_expired(&mut self) {
        let (expired, valid): (Vec<_>, Vec<_>) = self
            .conns
            .iter()
            .map(|conn| (conn.expires, conn.id))
            .partition(|(at, _)| *at <= self.now);
        self.agenda
            .doomed
            .extend(expired.into_iter().map(|(_, id)| (id, Reason::MAXIMUM_CONNECT_TIME)));
        if let Some((next, _)) = valid.into_iter().min().filter(|(at, _)| *at < Millis::MAX) {
            self.timers.set_earliest(Timer::Certificates, next.max(self.now + 1000));
        }
    }

    pub(super) fn apply_access(&mut self, access: Access) {
        let was_ready = self.is_ready();
        let changed = self.directory.update(access.principals, access.replace);
        if let Some(site) = access.site.filter(|site| self.directory.site.as_ref() != Some(site)) {
            self.apply_site(site);
        }
        let first = !was_ready && self.is_ready();
        if changed || first {
            // Sessions first, so that a removed principal's will is gone before its connection is.
            for slot in self.sessions.slots() {
                self.review_session(slot);
            }
            let held = self.conns.iter().filter(|conn| conn.principal.is_some());
            for id in held.map(|conn| conn.id).collect::<Vec<_>>() {
                self.review_connection(id);
            }
        }
        if first {
            self.begin_serving();
        }
    }

    fn apply_site(&mut self, site: Site) {
        self.agenda.actions.push_back(Action::Site(Box::new(site.clone())));
        let trusted = |ca| site.client_cas.contains(ca);
        if self.directory.site.as_ref().is_some_and(|old| !old.client_cas.iter().all(trusted)) {
            // Which CA vouched for whom is not kept, so all show their certificates again.
            let clients =
                self.conns.iter().filter(|it| it.transport == Transport::Tls && it.peer.is_some());
            self.agenda.doomed.extend(clients.map(|conn| (conn.id, Reason::ADMINISTRATIVE_ACTION)));
        }
        if self.seen.node.replace(site.id) != Some(site.id) {
            // Whatever an earlier release logged is no later than this.
            self.landmarks.note(self.now * 1000, self.journal.log.end());
            self.journal.note(&Event::Node(site.id, self.now * 1000));
        }
        let parent = |it: &Uplink| (it.host.clone(), it.port, it.cas.clone());
        let moved = self.directory.uplink().map(parent) != site.uplink.as_ref().map(parent);
        self.statuses.keep(&site.node, &site.descendants);
        self.directory.site = Some(site);
        // A renewed certificate waits for the next connection.
        self.review_link(Side::Up, moved && self.bridges[Side::Up].stock.is_none());
        self.review_link(Side::Ward, false);
    }

    fn review_session(&mut self, slot: Slot) {
        let Some(session) = self.sessions.get_mut(slot).filter(|_| Side::of(slot).is_none()) else {
            return;
        };
        let conn = session.conn;
        let owner = session.header.owner.as_ref();
        let principal =
            owner.and_then(|(name, id)| self.directory.by_name(name).filter(|it| it.id == *id));
        let Some(principal) = principal else {
            (session.header.will, session.header.expiry) = (None, 0);
            return match conn {
                Some(id) => self.close(id, Reason::NOT_AUTHORIZED),
                None => self.end_session(slot),
            };
        };
        let lost = |filter: &&str| !any_covers(&principal.subscribe, split_shared(filter).1);
        let filters = session.subscriptions.keys().map(|filter| &**filter);
        let lost: Vec<String> = filters.filter(lost).map(String::from).collect();
        if session
            .header
            .will
            .take_if(|will| !any_covers(&principal.publish, &will.topic))
            .is_some()
        {
            self.log_header(slot);
        }
        for filter in &lost {
            self.unsubscribe(slot, filter);
        }
        // MQTT has no other way to tell a client that it has lost a subscription.
        if let Some(id) = conn.filter(|_| !lost.is_empty()) {
            self.close(id, Reason::NOT_AUTHORIZED);
        }
    }

    fn review_connection(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get_mut(id) else { return };
        let Some(old) = &conn.principal else { return };
        let same_key = |new: &Principal| match conn.transport {
            Transport::Tls => new.tls_key == old.tls_key,
            Transport::Plain => new.login_key == old.login_key,
        };
        let current = self.directory.by_name(&old.name);
        match current.filter(|new| (new.id, new.role) == (old.id, old.role) && same_key(new)) {
            Some(new) => conn.principal = Some(new.clone()),
            None => self.close(id, Reason::NOT_AUTHORIZED),
        }
    }
}
