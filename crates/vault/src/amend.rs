//! Keeping in step with the authority: asking it for changes, and adopting what it signs.

use alloc::{string::String, vec::Vec};
use core::mem;

use hashbrown::HashMap;
use sealmq_wire::access::Role;
use sealmq_wire::link::Output;
use sealmq_wire::message::{Ask, Request, Signed};
use sealmq_wire::policy::{Amendment, Policy};
use sealmq_wire::{MemberId, Micros, Refusal, SECOND, control, versioned};

use crate::directory::Directory;
use crate::node::Node;
use crate::records::Records;
use crate::{Fault, Host, Vault};

pub(crate) const POLICY: &str = "policy";
/// The revocations made here that the authority has yet to sign.
const REVOKED: &str = "revoked";
/// Requests to the authority are durable, so they are repeated only in case it lost its state.
const RESEND: Micros = 60 * SECOND;
/// The most amendments in one request: more than a gateway's share of the policy can hold.
pub(crate) const MAX_AMENDMENTS: usize = 1 << 16;
const REMIND: Micros = 10 * SECOND;

pub(crate) struct PolicyState {
    pub signed: Signed<Policy>,
    /// Enrolments and revocations that hold here already, and that the signed policy lacks.
    pub unsigned: Vec<Amendment>,
    /// How many of those the authority has been sent, and when it was last sent them all.
    sent: (usize, Micros),
    reminded: Micros,
    /// The version that was in force when a policy came that was too long for this host.
    pub outgrown: Option<u64>,
    /// The digest of what an administrator last proposed, and when.
    pub proposed: Option<([u8; 32], Micros)>,
    /// On the authority: the digest of the view that each reader was last sent.
    pub views: HashMap<MemberId, [u8; 32]>,
}

impl PolicyState {
    pub fn load<H: Host>(
        records: &mut Records<H>,
        node: &Node,
    ) -> Result<(Self, Directory), Fault> {
        let signed: Signed<Policy> = records.require(POLICY)?;
        let policy = node.verify_policy(&signed).map_err(|_| Fault::Sealed(POLICY.into()))?;
        let mut directory = Directory::new(policy);
        let mut unsigned: Vec<Amendment> = records.get(REVOKED)?.unwrap_or_default();
        overlay(&mut directory, node.id(), &mut unsigned);
        let state = Self {
            signed,
            unsigned,
            sent: (0, 0),
            reminded: 0,
            outgrown: None,
            proposed: None,
            views: HashMap::new(),
        };
        Ok((state, directory))
    }
}

impl<H: Host> Vault<H> {
    /// Takes a policy that came from the authority.
    pub(crate) fn adopt(&mut self, signed: Signed<Policy>) -> Result<Result<(), Refusal>, Fault> {
        let policy = match self.node.verify_policy(&signed) {
            Ok(_) if signed == self.policy.signed => return Ok(Ok(())),
            Ok(policy) => policy,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (mut directory, mut unsigned) = (Directory::new(policy), self.policy.unsigned.clone());
        overlay(&mut directory, self.node.id(), &mut unsigned);
        let older = directory.policy.version <= self.directory.policy.version;
        if older || directory.forgets(&self.directory) || self.node.is_authority() {
            self.remind();
            return Ok(Err(Refusal::Stale));
        }
        self.records.put(POLICY, &signed);
        let waiting = self.policy.unsigned.len() - self.policy.sent.0;
        self.policy.sent.0 = unsigned.len().saturating_sub(waiting);
        (self.policy.signed, self.policy.unsigned) = (signed, unsigned);
        self.save_revocations();
        self.replace_directory(directory).map(Ok)
    }

    /// Takes a policy that the authority has sent again, and that a newer may have overtaken.
    pub(crate) fn adopt_newer(
        &mut self,
        signed: Signed<Policy>,
    ) -> Result<Result<(), Refusal>, Fault> {
        let held = self.directory.policy.version;
        match self.node.verify_policy(&signed) {
            Ok(policy) if policy.version <= held => Ok(Ok(())),
            _ => self.adopt(signed),
        }
    }

    /// Puts a changed directory into force on this node.
    pub(crate) fn replace_directory(&mut self, directory: Directory) -> Result<(), Fault> {
        let earlier = mem::replace(&mut self.directory, directory);
        if self.directory.policy.rotated > earlier.policy.rotated {
            self.rotate_all()?;
        } else if self.directory.narrows_a_reader(&earlier) {
            self.rekey();
        }
        self.follow_rights(&earlier)?;
        self.follow_group(Some(&earlier));
        self.forget_routes();
        self.send_tables();
        self.tend_failover()
    }

    /// Notes an enrolment or revocation that is already in the directory, for the authority to sign.
    pub(crate) fn note(&mut self, amendment: Amendment) -> Result<(), Fault> {
        // A fleet enrols all at once, and nobody else needs a device's keys, so those wait a tick.
        let can_wait = matches!(amendment, Amendment::Enrol(id, _)
            if self.directory.get(id).is_some_and(|member| member.role == Role::Device));
        self.policy.unsigned.push(amendment);
        if can_wait {
            return Ok(());
        }
        self.save_revocations();
        self.tend_policy()
    }

    /// Asks the authority for changes that hold nowhere until it signs them.
    pub(crate) fn ask_authority(&mut self, amendments: Vec<Amendment>) {
        let ask = self.node.sign(&Ask::Amend(amendments));
        let (topic, payload) = self.to_authority(&Request::Ask { sender: self.node.id(), ask });
        self.publish(&topic, &payload, false);
    }

    pub(crate) fn tend_policy(&mut self) -> Result<(), Fault> {
        if self.node.is_authority() {
            let renew_at =
                self.directory.policy.lease_ends.saturating_sub(self.settings.lease / 24 * 23);
            if !self.policy.unsigned.is_empty() || self.now >= renew_at {
                self.sign_policy();
            }
            return Ok(());
        }
        if self.now.abs_diff(self.policy.sent.1) >= RESEND {
            self.policy.sent = (0, self.now);
            let parent = self.node.stored.parent.as_ref().map_or("", |(home, _)| &home.name);
            let topic = &control::request(parent, &self.node.stored.name);
            Output::Reply { topic, payload: &[] }.put(&mut self.out);
        }
        let fresh = self.policy.unsigned[self.policy.sent.0..].to_vec();
        self.policy.sent.0 = self.policy.unsigned.len();
        if !fresh.is_empty() {
            self.ask_authority(fresh);
        }
        Ok(())
    }

    pub(crate) fn announce_policy(&mut self) {
        self.policy.sent = (0, 0);
        self.policy.views.clear();
        if self.node.is_authority() {
            // Signed afresh, so that even a restored authority's views are newer than readers' own.
            self.sign_policy();
        }
    }

    /// Enrolments need no such record: each is in its member's own.
    pub(crate) fn save_revocations(&mut self) {
        let revocations =
            self.policy.unsigned.iter().filter(|change| matches!(change, Amendment::Revoke(_)));
        self.records.put(REVOKED, &revocations.collect::<Vec<_>>());
    }

    /// Shows the authority this node's policy, in case it was restored from before that.
    fn remind(&mut self) {
        if !self.node.is_authority() && self.now.abs_diff(self.policy.reminded) >= REMIND {
            self.policy.reminded = self.now;
            let (topic, payload) = &self.to_authority(&Request::Remind(self.policy.signed.clone()));
            // The first overtakes the uplink's backlog, which readers would otherwise get before they
            // know its devices. The second is sure to arrive.
            Output::Reply { topic, payload }.put(&mut self.out);
            self.publish(topic, payload, false);
        }
    }

    pub(crate) fn to_authority(&self, request: &Request) -> (String, Vec<u8>) {
        let topic = control::request(&self.directory.authority().name, &self.node.stored.name);
        (topic, versioned::encode(request))
    }
}

/// Applies this node's own changes to a signed policy, and drops those that it already has.
fn overlay(directory: &mut Directory, node: MemberId, unsigned: &mut Vec<Amendment>) {
    unsigned.retain(|amendment| match amendment {
        // A revocation holds here for good, whatever the authority makes of it.
        Amendment::Revoke(id) => directory.revoke(*id),
        other => directory.apply(node, other) == Ok(true),
    });
}
