//! This node's signed status and security events, and those of the gateways below it.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::mem;

use sealmq_seal::bulletin::{sign, verify};
use sealmq_seal::sign::VerifyingKey;
use sealmq_wire::access::Role;
use sealmq_wire::bulletin::{self, DOWN_AFTER, GatewayStatus, Health, INTERVAL, SecurityEvent};
use sealmq_wire::link::Output;
use sealmq_wire::message::Request;
use sealmq_wire::report::{MAX_SIGHTINGS, Report, Sighting};
use sealmq_wire::{MemberId, Micros, Refusal, control, versioned};

use crate::admin::GatewayInfo;
use crate::{Host, Vault};

/// With these, a status is within [`bulletin::MAX_LEN`] however its text has to be escaped.
const MAX_REASONS: usize = 6;
const MAX_REASON: usize = 300;
const KEPT_EVENTS: usize = 20;
/// Each time that a gateway still shows an old policy, the wait doubles, so many times.
const MAX_DOUBLINGS: u32 = 6;

#[derive(Default)]
pub(crate) struct Bulletins {
    /// The broker's latest.
    report: Report,
    /// Whether that is from the current broker. Until then, nothing is said.
    reported: bool,
    /// This node's latest status, and when the next is due.
    own: Option<(GatewayStatus, Micros)>,
    /// The time on this node's latest bulletin.
    time: Micros,
    below: BTreeMap<MemberId, Heard>,
    pub events: VecDeque<SecurityEvent>,
}

#[derive(Default)]
struct Heard {
    status: Option<GatewayStatus>,
    /// By the steady clock: when that came or, before it, when the gateway was first looked for.
    at: Micros,
    /// How many of its statuses in a row have shown an old policy.
    behind: u32,
}

impl<H: Host> Vault<H> {
    pub(crate) fn take_report(&mut self, mut report: Report) {
        for mut sighting in mem::take(&mut report.sightings).into_iter().take(MAX_SIGHTINGS) {
            sighting.identity = sighting.identity.filter(|id| self.directory.get(*id).is_some());
            self.watch.sight(sighting);
        }
        report.problems.truncate(MAX_REASONS);
        (self.bulletins.report, self.bulletins.reported) = (report, true);
        self.publish_status();
    }

    pub(crate) fn tend_bulletins(&mut self) {
        for gateway in self.directory.descendants(self.node.id()).filter(|it| it.keys.is_some()) {
            let heard = Heard { at: self.steady, ..Heard::default() };
            self.bulletins.below.entry(gateway.id).or_insert(heard);
        }
        self.bulletins.below.retain(|id, _| self.directory.active(*id).is_some());
        if !self.bulletins.reported {
            return;
        }
        self.publish_status();
        self.watch.take_due(self.steady).into_iter().for_each(|due| self.publish_event(due));
    }

    /// Has the status go out as soon as a new broker has reported.
    pub(crate) fn forget_status(&mut self) {
        (self.bulletins.own, self.bulletins.reported) = (None, false);
    }

    /// Takes a bulletin of a gateway below. Others that a stock broker brings are passed over.
    pub(crate) fn take_bulletin(
        &mut self,
        node: &str,
        kind: &str,
        bytes: &[u8],
    ) -> Result<(), Refusal> {
        let below = |it: &&_| self.directory.is_below(it, self.node.id());
        let gateway =
            self.directory.named(node).filter(below).filter(|it| it.role == Role::Gateway);
        let Some((id, keys)) = gateway.and_then(|it| Some((it.id, it.keys.as_ref()?))) else {
            return Ok(());
        };
        let (site, key) = (self.node.site(), VerifyingKey::from_bytes(&keys.signing)?);
        if kind == bulletin::SECURITY {
            let event: SecurityEvent = verify(site, &key, bytes)?;
            if event.id == node && !self.bulletins.events.contains(&event) {
                self.keep_event(event);
            }
            return Ok(());
        }
        let status: GatewayStatus = verify(site, &key, bytes)?;
        let heard = self.bulletins.below.entry(id).or_default();
        if status.id != node || !status.follows(heard.status.as_ref(), self.now) {
            return Ok(());
        }
        let is_behind = status.policy_version < self.directory.policy.version;
        let behind = if is_behind { heard.behind + 1 } else { 0 };
        *heard = Heard { status: Some(status), at: self.steady, behind };
        // A stock broker may have dropped the policy, and may keep no retained copy.
        let resend = behind.is_power_of_two() || behind.is_multiple_of(1 << MAX_DOUBLINGS);
        if is_behind && resend && self.node.is_authority() {
            let payload = &versioned::encode(&Request::Policy(self.policy.signed.clone()));
            let topic = &control::request(node, &self.node.stored.name);
            Output::Reply { topic, payload }.put(&mut self.out);
        }
        Ok(())
    }

    /// This node, and each gateway below it.
    pub(crate) fn gateways(&self) -> Vec<GatewayInfo> {
        let own = self.own_status();
        let own = GatewayInfo { name: own.id.clone(), health: own.status, last: Some(own) };
        let below = self.bulletins.below.iter().filter_map(|(id, Heard { status, at, .. })| {
            let health = match status {
                _ if self.steady > at + DOWN_AFTER => Health::Down,
                status => status.as_ref()?.status,
            };
            let name = self.directory.active(*id)?.name.clone();
            Some(GatewayInfo { name, health, last: status.clone() })
        });
        [own].into_iter().chain(below).collect()
    }

    /// The names of the gateways below that have missed two intervals.
    pub(crate) fn down_gateways(&self) -> impl Iterator<Item = &String> {
        let down = self.bulletins.below.iter().filter(|(_, it)| self.steady > it.at + DOWN_AFTER);
        down.filter_map(|(id, _)| Some(&self.directory.active(*id)?.name))
    }

    fn own_status(&self) -> GatewayStatus {
        let Report { problems, queued_bytes, oldest_queued_ms, .. } = &self.bulletins.report;
        let why = problems.iter().cloned().chain(self.own_alarms()).take(MAX_REASONS);
        let printable =
            |why: String| why.chars().filter(|c| !c.is_control()).take(MAX_REASON).collect();
        let why: Vec<String> = why.map(printable).collect();
        GatewayStatus {
            id: self.node.stored.name.clone(),
            time: self.now.max(self.bulletins.time + 1),
            status: if why.is_empty() { Health::Online } else { Health::Degraded },
            why,
            policy_version: self.directory.policy.version,
            devices: self.watch.heard_since(self.steady.saturating_sub(2 * INTERVAL)),
            queued_bytes: *queued_bytes,
            oldest_queued_ms: *oldest_queued_ms,
        }
    }

    /// Publishes the status if it is due, or if this node has become degraded or has recovered.
    fn publish_status(&mut self) {
        let troubled = !self.bulletins.report.problems.is_empty() || !self.own_alarms().is_empty();
        let due = match &self.bulletins.own {
            Some((last, due)) if self.steady < *due => {
                if troubled == (last.status == Health::Degraded) {
                    return;
                }
                *due
            }
            // Ticks come a little late, and that must not add up.
            Some((_, due)) => (due + INTERVAL).max(self.steady + INTERVAL / 2),
            None => self.steady + INTERVAL,
        };
        let status = self.own_status();
        let payload = &sign(self.node.site(), &self.node.signing, &status);
        let topic = &bulletin::topic(&status.id, bulletin::STATUS);
        Output::Reply { topic, payload }.put(&mut self.out);
        (self.bulletins.time, self.bulletins.own) = (status.time, Some((status, due)));
    }

    fn publish_event(&mut self, Sighting { kind, identity, address, count }: Sighting) {
        self.bulletins.time = self.now.max(self.bulletins.time + 1);
        let event = SecurityEvent {
            id: self.node.stored.name.clone(),
            time: self.bulletins.time,
            kind,
            identity: identity.and_then(|id| Some(self.directory.get(id)?.name.clone())),
            address: address.map(|address| address.to_string()),
            count,
        };
        let payload = sign(self.node.site(), &self.node.signing, &event);
        self.publish(&bulletin::topic(&event.id, bulletin::SECURITY), &payload, false);
        self.keep_event(event);
    }

    fn keep_event(&mut self, event: SecurityEvent) {
        let events = &mut self.bulletins.events;
        events.insert(events.partition_point(|it| it.time <= event.time), event);
        events.drain(..events.len().saturating_sub(KEPT_EVENTS));
    }
}
