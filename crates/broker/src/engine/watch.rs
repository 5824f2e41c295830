//! A sealed broker's round, once a second: it looks for what only time shows, and reports its state
//! and its sightings to the vault.

use std::collections::BTreeMap;
use std::mem;
use std::net::IpAddr;

use sealmq_wire::bulletin::Threat;
use sealmq_wire::report::{self, MAX_SIGHTINGS, Report, Sighting};
use sealmq_wire::{MemberId, versioned};

use super::Core;
use super::timers::Timer;
use super::vault_link::Purpose;
use crate::state::Millis;
use crate::state::record::Message;
use crate::{ConnId, Side};

const ROUND: Millis = 1000;
/// So many places in a report are kept for each kind's count of the sightings that had none.
const KINDS: usize = 8;

#[derive(Default)]
pub(super) struct Watch {
    /// Whether the vault has yet to answer a report.
    pub report_out: bool,
    /// What the current vault was last told, less the sightings.
    reported: Option<Report>,
    sightings: BTreeMap<(Threat, Option<MemberId>, Option<IpAddr>), u64>,
}

impl Core {
    /// Notes something that may be an attack, for the next report.
    pub(super) fn sight(
        &mut self,
        kind: Threat,
        identity: Option<MemberId>,
        address: Option<IpAddr>,
    ) {
        let (sightings, key) = (&mut self.watch.sightings, (kind, identity, address));
        let has_place = sightings.len() < MAX_SIGHTINGS - KINDS || sightings.contains_key(&key);
        if self.open.is_none() {
            *sightings.entry(if has_place { key } else { (kind, None, None) }).or_default() += 1;
        }
    }

    pub(super) fn sight_forbidden(&mut self, id: ConnId) {
        let conn = &self.conns[id];
        self.sight(Threat::ForbiddenTopic, conn.principal.as_ref().map(|it| it.id), conn.peer);
    }

    /// Has the next round, which is at once, tell a new vault everything.
    pub(super) fn report_afresh(&mut self) {
        self.watch.reported = None;
        if self.directory.site.is_some() {
            self.timers.set_earliest(Timer::Watch, self.now);
        }
    }

    pub(super) fn keep_watch(&mut self) {
        self.timers.set_earliest(Timer::Watch, self.now + ROUND);
        self.seen.find_quiet(self.now);
        self.echoes.forget_old(self.now);
        self.conns.empty_pool();
        self.review_logins();
        if self.bridges[Side::Up].stock.is_some() {
            self.review_filters(Side::Up);
        }
        let [uplink, _] = Side::BOTH.map(|side| {
            self.look_for_passed_over(side);
            self.review_backlog(side);
            self.link_status(side).unwrap_or_default()
        });
        let state = Report {
            problems: self.report.conditions(),
            queued_bytes: uplink.queued_bytes,
            oldest_queued_ms: uplink.oldest_age_ms,
            sightings: Vec::new(),
        };
        let watch = &mut self.watch;
        let news = watch.reported.as_ref() != Some(&state) || !watch.sightings.is_empty();
        if !news || watch.report_out || self.vault.conn.is_none() {
            return;
        }
        let sightings = mem::take(&mut watch.sightings).into_iter();
        let sightings = sightings.map(|((kind, identity, address), count)| Sighting {
            kind,
            identity,
            address,
            count,
        });
        let payload =
            versioned::encode(&Report { sightings: sightings.collect(), ..state.clone() });
        (watch.reported, watch.report_out) = (Some(state), true);
        self.vault.submit(
            &Message::new(report::TOPIC, &payload, self.now),
            &[],
            Purpose::Report,
            None,
        );
    }
}
