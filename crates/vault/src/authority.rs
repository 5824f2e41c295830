//! The authority's own work: signing the policy, and each reader's part of it.

use alloc::collections::BTreeMap;
use alloc::{string::String, vec::Vec};

use sealmq_seal::sign;
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::link::Output;
use sealmq_wire::message::Signed;
use sealmq_wire::policy::{Amendment, Member, Policy, View, ViewGateway, ViewSource};
use sealmq_wire::{MAX_PAYLOAD, MemberId, Refusal, topic, versioned};

use crate::admin::Denied;
use crate::directory::Directory;
use crate::{Fault, Host, Vault, amend};

/// What a gateway below the authority may add, with all below it.
const BRANCH_BYTES: usize = 4 << 20;
const BRANCH_READERS: usize = 250;

impl<H: Host> Vault<H> {
    /// Signs a changed directory and puts it into force.
    pub(crate) fn enact(&mut self, directory: Directory) -> Result<(), Fault> {
        self.replace_directory(directory)?;
        self.sign_policy();
        Ok(())
    }

    /// Makes those of a gateway's amendments that it may make.
    pub(crate) fn amend(
        &mut self,
        by: MemberId,
        amendments: &[Amendment],
    ) -> Result<Result<(), Refusal>, Fault> {
        if !self.node.is_authority() || amendments.len() > amend::MAX_AMENDMENTS {
            return Ok(Err(Refusal::Forbidden));
        }
        let mut directory = self.directory.clone();
        let results: Vec<_> = amendments.iter().map(|change| directory.apply(by, change)).collect();
        let grows = !amendments
            .iter()
            .all(|change| matches!(change, Amendment::Revoke(_) | Amendment::Enrol(..)));
        if grows && check_size::<H>(&directory, by).is_err() {
            return Ok(Err(Refusal::Forbidden));
        }
        if results.contains(&Ok(true)) {
            self.enact(directory)?;
        }
        Ok(if results.iter().all(Result::is_ok) { Ok(()) } else { Err(Refusal::Forbidden) })
    }

    /// Takes back what this authority signed and then lost, so a restore revives no one.
    pub(crate) fn recall(&mut self, signed: &Signed<Policy>) -> Result<Result<(), Refusal>, Fault> {
        let other = match self.node.verify_policy(signed) {
            Ok(policy) if self.node.is_authority() => Directory::new(policy),
            Ok(_) => return Ok(Err(Refusal::Forbidden)),
            Err(refusal) => return Ok(Err(refusal)),
        };
        let newer = other.policy.version > self.directory.policy.version;
        if newer || self.directory.forgets(&other) {
            let mut directory = self.directory.clone();
            directory.remember(other.policy);
            self.enact(directory)?;
        }
        Ok(Ok(()))
    }

    pub(crate) fn sign_policy(&mut self) {
        let policy = &mut self.directory.policy;
        // Taken from the clock, so that it still rises after a restore from backup.
        policy.version = self.now.max(policy.version + 1);
        policy.lease_ends = self.now + self.settings.lease;
        self.policy.signed = self.node.sign(policy);
        self.records.put(amend::POLICY, &self.policy.signed);
        self.policy.unsigned.clear();
        self.save_revocations();
        self.publish_policy();
    }

    /// Sends a reader its view, for a broker that retains nothing.
    pub(crate) fn resend_view(&mut self, reader: &Member) {
        let view = View {
            version: self.directory.policy.version,
            reader: reader.id,
            ..view(&self.directory, &reader.topics)
        };
        let topic = &control::inbox(self.directory.home_name(reader), &reader.name, subject::VIEW);
        Output::Reply { topic, payload: &versioned::encode(&self.node.sign(&view)) }
            .put(&mut self.out);
    }

    /// The views go first, so a reader's broker knows of a device before that device can publish.
    fn publish_policy(&mut self) {
        let mut by_topics: BTreeMap<&[String], (View, [u8; 32])> = BTreeMap::new();
        let mut changed = Vec::new();
        for reader in self.directory.with_role(Role::Reader) {
            let (view, digest) = by_topics.entry(&reader.topics).or_insert_with(|| {
                let view = view(&self.directory, &reader.topics);
                let digest = sign::digest(&versioned::encode(&view));
                (view, digest)
            });
            if self.policy.views.insert(reader.id, *digest) != Some(*digest) {
                (view.version, view.reader) = (self.directory.policy.version, reader.id);
                let topic =
                    control::inbox(self.directory.home_name(reader), &reader.name, subject::VIEW);
                changed.push((topic, versioned::encode(&self.node.sign(view))));
            }
        }
        for (topic, view) in changed {
            self.publish(&topic, &view, true);
        }
        if self.directory.descendants(self.node.id()).next().is_some() {
            self.publish(control::POLICY, &versioned::encode(&self.policy.signed), true);
        }
    }
}

/// The policy travels as one message, so it must fit one even after everyone has enrolled. No one
/// branch of the site may use it up, or multiply the views that the authority has to sign.
pub(crate) fn check_size<H: Host>(directory: &Directory, by: MemberId) -> Result<(), Denied> {
    let size = |member: &Member| {
        versioned::encode(member).len()
            + match (&member.keys, member.role) {
                (Some(_), _) => 0,
                (None, Role::Device | Role::Client) => 100,
                (None, _) => 1320,
            }
    };
    let policy = &directory.policy;
    let total =
        policy.members.iter().map(size).sum::<usize>() + versioned::encode(&policy.channels).len();
    if total + 1024 > MAX_PAYLOAD {
        return Err(Denied::PolicyFull(MAX_PAYLOAD >> 20));
    }
    if total + 1024 > H::MAX_POLICY {
        return Err(Denied::PolicyFullInTee(H::MAX_POLICY >> 10));
    }
    let line = directory
        .get(by)
        .into_iter()
        .flat_map(|node| [node].into_iter().chain(directory.ancestors(node)));
    let Some(branch) = line.filter(|node| node.id != node.home).last() else { return Ok(()) };
    let members = || policy.members.iter().filter(|member| directory.is_below(member, branch.id));
    let readers = members().filter(|member| member.role == Role::Reader && !member.revoked);
    if members().map(size).sum::<usize>() > BRANCH_BYTES || readers.count() > BRANCH_READERS {
        return Err(Denied::BranchFull(branch.name.clone(), BRANCH_BYTES >> 20, BRANCH_READERS));
    }
    Ok(())
}

fn view(directory: &Directory, topics: &[String]) -> View {
    let mut view = View { topics: topics.to_vec(), ..View::default() };
    for member in &directory.policy.members {
        if !topic::any_overlap(&member.topics, topics)
            && !topic::any_overlap(&member.former_topics, topics)
        {
            continue;
        }
        let (id, name) = (member.id, member.name.clone());
        match (member.role, &member.keys) {
            (Role::Gateway, Some(keys)) => {
                let signing = (!member.revoked).then_some(keys.signing);
                view.gateways.push(ViewGateway { id, name, signing });
            }
            (Role::Device | Role::Client, _) => view.sources.push(ViewSource {
                id,
                name,
                attested: member.role == Role::Client,
                topics: [&member.topics[..], &member.former_topics].concat(),
                gateways: directory.speakers(member),
            }),
            _ => {}
        }
    }
    view
}
