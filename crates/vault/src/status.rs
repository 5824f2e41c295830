//! The vault's state and alarms, as an operator is shown them.

use alloc::{format, string::String, vec::Vec};

use sealmq_wire::DAY;
use sealmq_wire::bulletin::INTERVAL;

use crate::admin::{Counters, Status};
use crate::{Host, Vault};

const SHOWN_EXPIRIES: usize = 10;

impl<H: Host> Vault<H> {
    /// What needs an operator's attention.
    pub fn alarms(&self) -> Vec<String> {
        let down = self.down_gateways().map(|name| {
            format!("gateway {name} is down: it has missed two heartbeats; check it and its uplink")
        });
        self.own_alarms().into_iter().chain(down).collect()
    }

    /// The alarms that make this node itself degraded.
    pub(crate) fn own_alarms(&self) -> Vec<String> {
        let (policy, mut alarms) = (&self.directory.policy, Vec::new());
        let authority = &self.directory.authority().name;
        // The authority takes a policy's version from its clock, so that is when the lease began.
        let half_gone = policy.version.midpoint(policy.lease_ends);
        if self.now >= policy.lease_ends {
            alarms.push(format!(
                "the policy's lease has run out, because the authority ({authority}) has not been reached; \
                 revocations made elsewhere are not in force here until the uplink is mended"
            ));
        } else if self.now >= half_gone {
            alarms.push(format!("half of the policy's lease has gone without word from the authority ({authority}); check the uplink"));
        }
        alarms.extend(self.settings.outside_tls.problem.clone());
        alarms.extend(self.policy_size_alarm());
        let soon = self.now + (30 * DAY).min(self.settings.certificate_life / 12);
        let expiring = self
            .locals
            .values()
            .filter(|brief| brief.card.is_some_and(|(_, expires)| expires < soon));
        if let count @ 1.. = expiring.count() {
            alarms.push(format!(
                "{count} certificates expire soon or have expired; `sealmq list` shows whose"
            ));
        }
        alarms.extend(self.absent_peers().map(|name| {
            format!(
                "{name}, which stands in for this gateway, has not been heard; until it is, \
                 device secrets are not renewed and new devices cannot fail over to it"
            )
        }));
        alarms
    }

    pub(crate) fn status(&self) -> Status {
        let policy = &self.directory.policy;
        let expiries = self.locals.iter().filter_map(|(id, brief)| Some((brief.expires()?, *id)));
        let mut expiries: Vec<_> = expiries.collect();
        expiries.sort_unstable();
        let named = |(expires, id)| Some((self.directory.get(id)?.name.clone(), expires));
        let mut status = Status {
            node: self.node.stored.name.clone(),
            authority: self.directory.authority().name.clone(),
            site: hex::encode(self.node.site()),
            policy_version: policy.version,
            lease_ends: policy.lease_ends,
            channel_epoch: self.channel.current.number,
            members: Default::default(),
            unsigned_changes: self.policy.unsigned.len() as u64,
            cached_secrets: self.secrets.len() as u64,
            counters: Counters { threats: self.watch.totals.clone(), ..self.counters.clone() },
            alarms: self.alarms(),
            gateways: self.gateways(),
            devices_heard: self.watch.heard_since(self.steady.saturating_sub(2 * INTERVAL)),
            failover: self.directory.peers(self.node.id()).map(|it| it.name.clone()).collect(),
            unshared: self.failover.unshared(),
            expiries: expiries.into_iter().filter_map(named).take(SHOWN_EXPIRIES).collect(),
            events: self.bulletins.events.iter().cloned().collect(),
        };
        for member in policy.members.iter().filter(|member| !member.revoked) {
            *status.members.entry(member.role).or_default() += 1;
        }
        status
    }
}
