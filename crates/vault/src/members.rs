//! The identities that this node added: the record of each, and keeping it current.

mod cards;
mod enrolment;

use alloc::{format, string::String, vec::Vec};

use sealmq_seal::enrol::TokenSecret;
use sealmq_wire::access::Role;
use sealmq_wire::message::{Card, Claim};
use sealmq_wire::policy::{Amendment, Member, PublicKeys};
use sealmq_wire::{MemberId, Micros};
use serde::{Deserialize, Serialize};

use crate::directory::Directory;
use crate::{Fault, Host, Vault};

/// A tick renews no more certificates than this, so that readings never wait long behind it.
const RENEWALS_A_TICK: usize = 64;

/// The stored record of one identity.
#[derive(Default, Serialize, Deserialize)]
struct Local {
    invitation: Option<Invitation>,
    keys: Option<PublicKeys>,
    card: Option<Card>,
    /// Whether the card is newer than the one given at enrolment.
    renewed: bool,
}

#[derive(Serialize, Deserialize)]
struct Invitation {
    secret: TokenSecret,
    tls_key: Vec<u8>,
    expires: Micros,
    /// What the token was spent on.
    claim: Option<Claim>,
}

/// What stays in memory of a [`Local`].
#[derive(Default)]
pub(crate) struct Brief {
    /// The key in the token's certificate, and when the token expires.
    pub invitation: Option<(Vec<u8>, Micros)>,
    /// When the card was issued, and when it expires.
    pub card: Option<(Micros, Micros)>,
    renewed: bool,
    /// The start of the digest of the CAs on the card.
    cas: [u8; 8],
    pub last_contact: Option<Micros>,
}

impl Brief {
    /// When its certificate expires, or its token if it has not enrolled.
    pub fn expires(&self) -> Option<Micros> {
        let token = || self.invitation.as_ref().map(|(_, expires)| *expires);
        self.card.map(|(_, expires)| expires).or_else(token)
    }
}

impl<H: Host> Vault<H> {
    pub(crate) fn load_members(&mut self) -> Result<(), Fault> {
        let here = |member: &&Member| member.home == self.node.id() && !member.revoked;
        let members = self.directory.policy.members.iter().filter(here);
        for (id, signed) in
            members.map(|member| (member.id, member.keys.is_some())).collect::<Vec<_>>()
        {
            let Some(local) = self.records.get::<Local>(&record(id))? else { continue };
            self.brief(id, &local);
            if let Some(keys) = local.keys.filter(|_| !signed) {
                let enrolment = Amendment::Enrol(id, keys);
                self.policy
                    .unsigned
                    .extend(self.directory.apply(self.node.id(), &enrolment).map(|_| enrolment));
            }
        }
        Ok(())
    }

    /// Brings the local identities into line with a directory that has replaced `earlier`.
    pub(crate) fn follow_rights(&mut self, earlier: &Directory) -> Result<(), Fault> {
        let changed = |id: &MemberId| {
            let revision =
                |directory: &Directory| directory.active(*id).map(|member| member.revision);
            revision(&self.directory) != revision(earlier)
        };
        for id in self.locals.keys().copied().filter(changed).collect::<Vec<_>>() {
            if self.directory.active(id).is_some() {
                self.renew_card(id)?;
            } else {
                self.locals.remove(&id);
                self.records.remove(&record(id));
                self.erase_secrets(id);
            }
        }
        Ok(())
    }

    pub(crate) fn tend_members(&mut self) -> Result<(), Fault> {
        let (age, rotated) = (self.settings.certificate_life / 12, self.node.stored.rotated);
        let due = |issued: Micros| issued < rotated || self.now.saturating_sub(issued) >= age;
        let (mut expired, mut old, cas) =
            (Vec::new(), Vec::new(), digest(&self.node.cas(&self.settings)));
        for (&id, brief) in &self.locals {
            if brief.invitation.as_ref().is_some_and(|(_, expires)| *expires <= self.now) {
                expired.push(id);
            }
            // An unmodified client cannot fetch a new certificate.
            let fetches =
                || self.directory.get(id).is_some_and(|member| member.role != Role::Client);
            if old.len() < RENEWALS_A_TICK
                && brief.card.is_some_and(|(issued, _)| due(issued) || brief.cas != cas)
                && fetches()
            {
                old.push(id);
            }
        }
        let own = due(self.node.certificate.1);
        if own {
            self.node.renew_certificate(&self.settings, &mut self.records.host);
        }
        for &id in &expired {
            let local = Local { invitation: None, ..self.records.require(&record(id))? };
            self.save(id, &local);
        }
        if own || !expired.is_empty() {
            self.send_tables();
        }
        old.into_iter().try_for_each(|id| self.renew_card(id))
    }

    pub(crate) fn heard_from(&mut self, id: MemberId) {
        if let Some(brief) = self.locals.get_mut(&id) {
            brief.last_contact = Some(self.now);
        }
    }

    fn save(&mut self, id: MemberId, local: &Local) {
        self.records.put(&record(id), local);
        self.brief(id, local);
    }

    fn brief(&mut self, id: MemberId, local: &Local) {
        let brief = self.locals.entry(id).or_default();
        brief.invitation = local.invitation.as_ref().map(|it| (it.tls_key.clone(), it.expires));
        brief.card = local.card.as_ref().map(|card| (card.issued, card.expires));
        brief.renewed = local.renewed;
        brief.cas = local.card.as_ref().map(|card| digest(&card.cas)).unwrap_or_default();
    }
}

fn digest(cas: &[Vec<u8>]) -> [u8; 8] {
    let digest = sealmq_seal::sign::digest(&cas.concat());
    core::array::from_fn(|index| digest[index])
}

fn record(id: MemberId) -> String {
    format!("member/{id}")
}
