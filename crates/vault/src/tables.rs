//! The policy, turned into the tables that the broker enforces.

use alloc::boxed::Box;
use alloc::{format, string::String, vec, vec::Vec};

use sealmq_wire::access::{Access, Principal, Role, Site, Uplink};
use sealmq_wire::control::{self, subject};
use sealmq_wire::link::Output;
use sealmq_wire::policy::Member;
use sealmq_wire::{MemberId, bulletin};

use crate::{Host, Vault};

impl<H: Host> Vault<H> {
    pub(crate) fn send_tables(&mut self) {
        let members = self.locals.keys().filter_map(|id| self.directory.active(*id));
        let principals = members.flat_map(|member| [self.newcomer(member), self.principal(member)]);
        let everyone =
            if self.failover.has_peers() { &self.directory.policy.members[..] } else { &[] };
        let guests =
            everyone.iter().filter(|it| !it.revoked && self.directory.is_guest(it, self.node.id()));
        let principals = principals.chain(guests.map(|guest| self.principal(guest)));
        let access = Access {
            site: Some(self.site_table()),
            replace: true,
            principals: principals.flatten().collect(),
        };
        Output::Access(Box::new(access)).put(&mut self.out);
    }

    pub(crate) fn send_principal(&mut self, id: MemberId) {
        let principal = self.directory.active(id).and_then(|member| self.principal(member));
        let access = Access { principals: principal.into_iter().collect(), ..Access::default() };
        Output::Access(Box::new(access)).put(&mut self.out);
    }

    fn site_table(&self) -> Site {
        let stored = &self.node.stored;
        let descendants: Vec<_> =
            self.directory.descendants(stored.id).map(|node| node.name.clone()).collect();
        let uplink = stored.parent.as_ref().map(|(home, card)| {
            let (host, port) =
                self.settings.uplink.clone().unwrap_or((home.host.clone(), home.port));
            let downlink = self.downlink(stored.id);
            Uplink {
                host,
                port,
                cas: card.cas.clone(),
                certificate: card.certificate.clone(),
                downlink,
            }
        });
        Site {
            node: stored.name.clone(),
            id: stored.id,
            topics: self.directory.get(stored.id).map_or(Vec::new(), |it| it.topics.clone()),
            descendants,
            tls_key: stored.keyring.tls().to_pkcs8(),
            certificate: self.node.certificate.0.clone(),
            listener: self.settings.outside_tls.listener.clone(),
            client_cas: self
                .node
                .cas(&self.settings)
                .into_iter()
                .chain(self.failover.cas())
                .collect(),
            uplink,
        }
    }

    /// Whoever holds a member's token. `~` is in no member's name.
    fn newcomer(&self, member: &Member) -> Option<Principal> {
        let (tls_key, _) = self.locals.get(&member.id)?.invitation.clone()?;
        Some(Principal {
            name: format!("{}~", member.name),
            id: member.id,
            role: Role::Newcomer,
            tls_key,
            login_key: None,
            publish: vec![control::request(&self.node.stored.name, &member.name)],
            subscribe: vec![self.node.inbox(&member.name, subject::WELCOME)],
            speaks_for: Vec::new(),
        })
    }

    fn principal(&self, member: &Member) -> Option<Principal> {
        let (keys, name, topics) = (member.keys.as_ref()?, &member.name, member.topics.clone());
        let mut speaks_for = Vec::new();
        let (publish, subscribe) = match member.role {
            Role::Device => {
                let requests = control::request(&self.node.stored.name, name);
                ([topics, vec![requests]].concat(), vec![self.node.inbox(name, "#")])
            }
            Role::Reader => {
                let inbox = control::inbox(self.directory.home_name(member), name, "#");
                let extra = bulletins("+").into_iter().chain([inbox]);
                (vec![control::request("+", name)], topics.into_iter().chain(extra).collect())
            }
            Role::Gateway => {
                speaks_for.extend(self.subtree(member.id).map(|node| node.id));
                let kinds = |id| {
                    [subject::KEY, subject::DATA, subject::RESENT]
                        .map(|kind| format!("{kind}/{id}/#"))
                };
                let to_readers =
                    speaks_for.iter().flat_map(kinds).map(|what| control::inbox("+", "+", &what));
                let own = self.subtree(member.id).flat_map(|node| bulletins(&node.name));
                let publish = topics
                    .into_iter()
                    .chain([control::request("+", "+")])
                    .chain(to_readers)
                    .chain(own);
                (publish.collect(), self.downlink(member.id))
            }
            Role::Client | Role::Newcomer => (topics, Vec::new()),
        };
        Some(Principal {
            name: name.clone(),
            id: member.id,
            role: member.role,
            tls_key: keys.tls.clone(),
            login_key: (member.role == Role::Device).then_some(keys.signing),
            publish,
            subscribe,
            speaks_for,
        })
    }

    /// What a gateway's bridge subscribes to at its parent.
    fn downlink(&self, gateway: MemberId) -> Vec<String> {
        let nodes = self.subtree(gateway).map(|node| control::everything_for(&node.name));
        // A peer's readers need their views while they are guests.
        let peers = self.subtree(gateway).flat_map(|node| self.directory.peers(node.id));
        let outside = peers.filter(|peer| self.subtree(gateway).all(|node| node.id != peer.id));
        let views = outside.map(|peer| control::inbox(&peer.name, "+", subject::VIEW));
        nodes.chain([control::POLICY.into()]).chain(views).collect()
    }

    fn subtree(&self, gateway: MemberId) -> impl Iterator<Item = &Member> {
        self.directory.get(gateway).into_iter().chain(self.directory.descendants(gateway))
    }
}

fn bulletins(node: &str) -> [String; 2] {
    [bulletin::STATUS, bulletin::SECURITY].map(|kind| bulletin::topic(node, kind))
}
