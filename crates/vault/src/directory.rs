//! The policy with an index, and the rules for changing it.

use alloc::{string::String, vec::Vec};
use core::iter;

use hashbrown::HashMap;
use sealmq_seal::enrol;
use sealmq_wire::access::Role;
use sealmq_wire::policy::{Amendment, Channel, Member, Policy};
use sealmq_wire::{MemberId, Suite, topic};

use crate::admin::Denied;

/// The most filters that one identity may have.
const MAX_TOPICS: usize = 64;
/// The most gateways between an identity and the authority.
const MAX_DEPTH: usize = 8;

#[derive(Clone)]
pub(crate) struct Directory {
    pub policy: Policy,
    by_id: HashMap<MemberId, usize>,
    /// Only members that are not revoked.
    by_name: HashMap<String, usize>,
    /// The places of the members that are not devices, which are few beside them.
    others: Vec<usize>,
}

impl Directory {
    pub fn new(mut policy: Policy) -> Self {
        let members = core::mem::take(&mut policy.members);
        let mut directory =
            Self { policy, by_id: HashMap::new(), by_name: HashMap::new(), others: Vec::new() };
        members.into_iter().for_each(|member| directory.insert(member));
        directory
    }

    pub fn get(&self, id: MemberId) -> Option<&Member> {
        self.by_id.get(&id).map(|&index| &self.policy.members[index])
    }

    pub fn active(&self, id: MemberId) -> Option<&Member> {
        self.get(id).filter(|member| !member.revoked)
    }

    pub fn named(&self, name: &str) -> Option<&Member> {
        self.by_name.get(name).map(|&index| &self.policy.members[index])
    }

    /// The members that are not revoked and have `role`, which is not `Device`.
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Member> {
        let others = self.others.iter().map(|&index| &self.policy.members[index]);
        others.filter(move |member| member.role == role && !member.revoked)
    }

    pub fn authority(&self) -> &Member {
        &self.policy.members[0]
    }

    /// The member's home, that node's home, and so on up to the authority.
    pub fn ancestors<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Member> {
        let home = |member: &&Member| self.get(member.home).filter(|home| home.id != member.id);
        iter::successors(Some(member), home).skip(1).take(MAX_DEPTH + 1)
    }

    /// The gateways below `node`.
    pub fn descendants(&self, node: MemberId) -> impl Iterator<Item = &Member> {
        self.with_role(Role::Gateway).filter(move |gateway| self.is_below(gateway, node))
    }

    /// The gateways that stand in for `gateway`, in order of preference.
    pub fn peers(&self, gateway: MemberId) -> impl Iterator<Item = &Member> {
        let group = self.group(gateway);
        let is_peer = move |id: &&MemberId| **id != gateway && self.group(**id) == group;
        let members = group.into_iter().flat_map(|group| &self.policy.failover[group]);
        members.filter(is_peer).filter_map(|id| self.active(*id))
    }

    /// Whether `member` is another gateway's device or reader, which may fail over to `gateway`.
    pub fn is_guest(&self, member: &Member, gateway: MemberId) -> bool {
        self.peers(member.home).any(|peer| peer.id == gateway && carries(peer, member))
    }

    /// Whether `gateway` is the home of `member`, or stands in for that.
    pub fn serves(&self, gateway: MemberId, member: &Member) -> bool {
        member.home == gateway || self.is_guest(member, gateway)
    }

    /// The gateways that serve a device, or may once have.
    pub fn speakers(&self, member: &Member) -> Vec<MemberId> {
        let groups = self.policy.failover.iter().filter(|group| group.contains(&member.home));
        let had = [&member.topics[..], &member.former_topics].concat();
        let stood_in = |id: &MemberId| {
            let overlaps = |gateway: &Member| topic::any_overlap(&gateway.topics, &had);
            member.role == Role::Device && self.get(*id).is_some_and(overlaps)
        };
        let mut all: Vec<_> =
            groups.flatten().copied().filter(stood_in).chain([member.home]).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    pub fn home_name(&self, member: &Member) -> &str {
        self.get(member.home).map_or("", |home| &home.name)
    }

    pub fn channel(&self, topic: &str) -> Option<&Channel> {
        self.policy.channels.iter().find(|channel| topic::covers(&channel.filter, topic))
    }

    /// Makes a change that the gateway `by` asks for, if it may. Says whether anything changed.
    pub fn apply(&mut self, by: MemberId, amendment: &Amendment) -> Result<bool, Denied> {
        match amendment {
            Amendment::Add(member) if self.get(member.id).is_some() => Ok(false),
            Amendment::Add(member) => {
                self.check_new(by, member)?;
                self.insert(member.clone());
                Ok(true)
            }
            Amendment::Enrol(id, keys) => {
                let member = self.get_mut(*id).filter(|member| {
                    let wraps = matches!(member.role, Role::Reader | Role::Gateway);
                    member.home == by
                        && wraps != keys.wrapping.is_empty()
                        && enrol::are_usable(keys)
                });
                let slot = &mut member.ok_or(Denied::Malformed)?.keys;
                Ok(slot.is_none() && slot.replace(keys.clone()).is_none())
            }
            Amendment::Revoke(id) => {
                self.check_revoke(by, self.get(*id).ok_or(Denied::Malformed)?)?;
                Ok(self.revoke(*id))
            }
            Amendment::Change { id, revision, topics, suites } => {
                let member = self.active(*id).ok_or(Denied::Malformed)?;
                if member.revision != *revision {
                    return Ok(false);
                }
                if member.role == Role::Gateway || !self.is_below(member, by) {
                    return Err(Denied::Unchangeable(member.name.clone()));
                }
                self.check_rights(member, topics, suites)?;
                let member = self.get_mut(*id).ok_or(Denied::Malformed)?;
                for old in core::mem::replace(&mut member.topics, topics.clone()) {
                    if member.role != Role::Reader && !member.former_topics.contains(&old) {
                        member.former_topics.push(old);
                    }
                }
                (member.suites, member.revision) = (suites.clone(), revision.saturating_add(1));
                Ok(true)
            }
        }
    }

    /// Revokes a member and all that it added, with no check of who asks.
    pub fn revoke(&mut self, id: MemberId) -> bool {
        let Some(role) = self.active(id).map(|member| member.role) else { return false };
        let members = if role == Role::Gateway { &self.policy.members[..] } else { &[] };
        let below = members.iter().filter(|member| !member.revoked && self.is_below(member, id));
        let doomed: Vec<_> = below.map(|member| member.id).chain([id]).collect();
        for id in &doomed {
            let member = &mut self.policy.members[self.by_id[id]];
            member.revoked = true;
            self.by_name.remove(&member.name);
        }
        true
    }

    /// Whether this lacks something that `earlier` knew, as a policy restored from a backup would.
    pub fn forgets(&self, earlier: &Self) -> bool {
        self.policy.channels_set < earlier.policy.channels_set
            || earlier.policy.members.iter().any(|was| {
                self.get(was.id).is_none_or(|is| {
                    (was.revoked && !is.revoked)
                        || was.revision > is.revision
                        || (was.keys.is_some() && is.keys.is_none())
                })
            })
    }

    /// Takes in whatever this [`forgets`](Self::forgets) of `other`.
    pub fn remember(&mut self, other: Policy) {
        if other.channels_set > self.policy.channels_set {
            (self.policy.channels, self.policy.channels_set) = (other.channels, other.channels_set);
            self.policy.failover = other.failover;
        }
        self.policy.version = self.policy.version.max(other.version);
        for mut member in other.members {
            let (id, revoked) = (member.id, member.revoked);
            let taken = self.named(&member.name).is_some();
            let orphan = self.active(member.home).is_none();
            match self.get_mut(id) {
                Some(known) if known.revision < member.revision => {
                    *known = Member {
                        revoked: known.revoked,
                        keys: known.keys.take().or(member.keys),
                        ..member
                    };
                }
                Some(known) => known.keys = known.keys.take().or(member.keys),
                None => {
                    member.revoked |= taken || orphan;
                    self.insert(member);
                }
            }
            if revoked && self.active(id).is_some() {
                self.revoke(id);
            }
        }
    }

    /// Whether a reader could open something under `earlier` that it may not now.
    pub fn narrows_a_reader(&self, earlier: &Self) -> bool {
        earlier.with_role(Role::Reader).any(|was| {
            let keeps =
                |is: &Member| was.topics.iter().all(|filter| topic::any_covers(&is.topics, filter));
            !self.active(was.id).is_some_and(keeps)
        })
    }

    pub fn is_below(&self, member: &Member, node: MemberId) -> bool {
        self.ancestors(member).any(|ancestor| ancestor.id == node)
    }

    fn group(&self, gateway: MemberId) -> Option<usize> {
        self.policy.failover.iter().position(|group| group.contains(&gateway))
    }

    fn get_mut(&mut self, id: MemberId) -> Option<&mut Member> {
        self.by_id.get(&id).map(|&index| &mut self.policy.members[index])
    }

    fn insert(&mut self, member: Member) {
        let index = self.policy.members.len();
        self.by_id.insert(member.id, index);
        if !member.revoked {
            self.by_name.insert(member.name.clone(), index);
        }
        if member.role != Role::Device {
            self.others.push(index);
        }
        self.policy.members.push(member);
    }

    fn check_new(&self, by: MemberId, member: &Member) -> Result<(), Denied> {
        Denied::check_name(&member.name)?;
        if let Some(other) = self.named(&member.name) {
            return Err(Denied::NameTaken(other.name.clone(), other.role));
        }
        let fresh = member.keys.is_none() && member.former_topics.is_empty() && !member.revoked;
        if !fresh || member.home != by || member.role == Role::Newcomer {
            return Err(Denied::Malformed);
        }
        if self.ancestors(member).count() > MAX_DEPTH {
            return Err(Denied::TooDeep(MAX_DEPTH));
        }
        self.check_rights(member, &member.topics, &member.suites)
    }

    fn check_rights(
        &self,
        member: &Member,
        topics: &[String],
        suites: &[Suite],
    ) -> Result<(), Denied> {
        let name = || member.name.clone();
        let home = self.active(member.home).ok_or(Denied::Malformed)?;
        if !(1..=MAX_TOPICS).contains(&topics.len()) {
            return Err(Denied::TopicCount(name(), MAX_TOPICS));
        }
        if suites.len() > Suite::ALL.len() || suites.is_empty() == (member.role == Role::Device) {
            return Err(Denied::Suites(name()));
        }
        for filter in topics {
            Denied::check_filter(filter)?;
            if !topic::any_covers(&home.topics, filter) {
                return Err(Denied::OutsideNode {
                    name: name(),
                    node: home.name.clone(),
                    topics: home.topics.join(", "),
                });
            }
        }
        // Otherwise a broker could pass off plaintext of its own on a sealing device's topic.
        let clashes = |other: &&Member| topic::any_overlap(&other.topics, topics);
        let clash = match member.role {
            Role::Device => self.with_role(Role::Client).find(clashes),
            Role::Client => {
                let devices = self.policy.members.iter().filter(|other| other.role == Role::Device);
                devices.filter(|device| !device.revoked).find(clashes)
            }
            _ => None,
        };
        clash.map_or(Ok(()), |other| Err(Denied::MixedTopics(name(), other.name.clone())))
    }

    fn check_revoke(&self, by: MemberId, member: &Member) -> Result<(), Denied> {
        let node = self.active(by).ok_or(Denied::Malformed)?;
        let within = member.topics.iter().all(|filter| topic::any_covers(&node.topics, filter));
        if self.is_below(member, by) || (within && member.role != Role::Gateway) {
            Ok(())
        } else if member.id == self.authority().id {
            Err(Denied::IsAuthority(member.name.clone()))
        } else {
            Err(Denied::RevokeElsewhere(member.name.clone(), self.home_name(member).into()))
        }
    }
}

/// Whether `member` can move, and `gateway` has all its topics.
fn carries(gateway: &Member, member: &Member) -> bool {
    matches!(member.role, Role::Device | Role::Reader)
        && member.topics.iter().all(|filter| topic::any_covers(&gateway.topics, filter))
}
