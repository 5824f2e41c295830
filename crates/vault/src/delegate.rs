//! Adding identities on the authority for a gateway below it. Pre-shared secrets go down, and tokens
//! come back, wrapped from vault to vault, so that the gateway's own administrator sees neither.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;

use sealmq_wire::access::Role;
use sealmq_wire::message::{Ask, Purpose, Signed, Wrap};
use sealmq_wire::policy::Member;
use sealmq_wire::{MemberId, Micros, Refusal, SECOND};
use serde::Serialize;

use crate::admin::{Answer, Denied, Issued, NewMember};
use crate::commands::Failure;
use crate::{Fault, Host, Vault};

/// Their tokens come to about 32 KB, which every broker carries.
const MEMBERS_AN_ASK: usize = 32;
/// An ask goes at QoS 0, and may overtake the policy that it needs, so it is repeated.
const ASK_AGAIN: Micros = SECOND / 2;

/// An identity, and the signing key that it was given, if it was.
type Slot = (MemberId, Option<[u8; 32]>);

/// On the authority: what the administrator who is waiting has asked for, and what has come of it.
#[derive(Default)]
pub(crate) struct Delegation {
    issued: BTreeMap<Slot, Option<Issued>>,
    /// By the steady clock.
    ask_at: Micros,
}

impl<H: Host> Vault<H> {
    pub(crate) fn add_at(
        &mut self,
        gateway: &str,
        mut members: Vec<NewMember>,
    ) -> Result<Answer, Failure> {
        if let Some((_, authority)) = self.authority_above() {
            return Err(Denied::NotAuthority(authority).into());
        }
        let home = match self.find(gateway)? {
            home if home.id == self.node.id() => return self.add(members),
            home if home.role == Role::Gateway => home.clone(),
            other => return Err(Denied::NotGateway(other.name.clone(), other.role).into()),
        };
        self.enter(home.id, &mut members)?;
        let slots = members.iter().map(|new| Ok(slot(self.find(&new.name)?.id, new)));
        let slots = slots.collect::<Result<Vec<_>, Denied>>()?;
        let mut earlier = mem::take(&mut self.delegation.issued);
        let current =
            |issued: &Issued| !matches!(issued, Issued::Token(it) if it.expires <= self.now);
        let mut issued: BTreeMap<_, _> = slots
            .iter()
            .map(|slot| (*slot, earlier.remove(slot).flatten().filter(current)))
            .collect();
        let lacking = slots.iter().zip(members).filter(|(slot, _)| issued[slot].is_none());
        let lacking: Vec<_> =
            lacking.map(|((id, _), new)| (*id, new)).take(MEMBERS_AN_ASK).collect();
        if lacking.is_empty() {
            return Ok(Answer::Added(
                slots.iter().filter_map(|slot| issued.remove(slot)?).collect(),
            ));
        }
        self.delegation.issued = issued;
        if self.steady >= self.delegation.ask_at {
            self.delegation.ask_at = self.steady + ASK_AGAIN;
            self.send_wrapped(&home, Ask::Invite, &lacking);
        }
        Ok(Answer::Pending)
    }

    /// Whether an earlier try at the same command has put `new` in the policy, under another node.
    pub(crate) fn is_delegated(&self, home: MemberId, new: &NewMember) -> bool {
        let same = |member: &Member| {
            (member.home, member.role, &member.topics, &member.suites)
                == (home, new.role, &new.topics, &new.suites)
                && member.keys.as_ref().is_none_or(|held| {
                    new.keys.as_ref().is_some_and(|keys| keys.signing == held.signing)
                })
        };
        home != self.node.id() && self.directory.named(&new.name).is_some_and(same)
    }

    /// On a gateway. A repeat gets the same answers, which only the authority can open.
    pub(crate) fn take_invite(
        &mut self,
        from: &Member,
        wrapped: &Signed<Wrap>,
    ) -> Result<Result<(), Refusal>, Fault> {
        if from.id != self.directory.authority().id {
            return Ok(Err(Refusal::Forbidden));
        }
        let wanted: Vec<(MemberId, NewMember)> =
            match self.open_from(from, Purpose::Invitations, wrapped) {
                Ok(wanted) => wanted,
                Err(refusal) => return Ok(Err(refusal)),
            };
        let mut answers = Vec::new();
        for (id, new) in wanted {
            let member = self.directory.active(id).filter(|member| member.home == self.node.id());
            let (Some(member), slot) = (member.cloned(), slot(id, &new)) else { continue };
            match self.issued_before(&member, &new)? {
                Some(issued) => answers.push((slot, issued)),
                None if member.keys.is_none() => answers.push((slot, self.invite(&member, new)?)),
                None => {}
            }
        }
        if answers.iter().any(|(_, issued)| matches!(issued, Issued::Token(_))) {
            self.send_tables();
        }
        if !answers.is_empty() {
            self.send_wrapped(from, Ask::Invited, &answers);
        }
        Ok(Ok(()))
    }

    /// On the authority.
    pub(crate) fn take_invited(
        &mut self,
        from: &Member,
        wrapped: &Signed<Wrap>,
    ) -> Result<(), Refusal> {
        let answers: Vec<(Slot, Issued)> = self.open_from(from, Purpose::Invitations, wrapped)?;
        for (slot, issued) in answers {
            let its_own = self.directory.get(slot.0).is_some_and(|member| member.home == from.id);
            if let Some(lacking @ None) = self.delegation.issued.get_mut(&slot).filter(|_| its_own)
            {
                (*lacking, self.delegation.ask_at) = (Some(issued), 0);
            }
        }
        Ok(())
    }

    fn send_wrapped(
        &mut self,
        to: &Member,
        kind: fn(Signed<Wrap>) -> Ask,
        contents: &impl Serialize,
    ) {
        // A gateway that has yet to join has no key, and the administrator's wait runs out.
        if let Ok(wrapped) = self.wrap_for(to, Purpose::Invitations, 0, contents) {
            self.ask_gateway(to, &kind(wrapped));
        }
    }
}

fn slot(id: MemberId, new: &NewMember) -> Slot {
    (id, new.keys.as_ref().map(|keys| keys.signing))
}
