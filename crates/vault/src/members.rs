//! The identities that this node added: their tokens, enrolment and certificates.

use alloc::{format, string::String, vec::Vec};

use sealmq_seal::Secret;
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::{Token, TokenSecret};
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::link::Output;
use sealmq_wire::message::{Card, Claim, Request, Welcome};
use sealmq_wire::policy::{Amendment, Member, PublicKeys};
use sealmq_wire::{MemberId, Micros, Refusal, SECOND, versioned};
use serde::{Deserialize, Serialize};

use crate::admin::{Issued, NewMember};
use crate::certificate::Subject;
use crate::directory::Directory;
use crate::secrets::Secrets;
use crate::{Fault, Host, Vault};

/// A tick renews no more certificates than this, so that readings never wait long behind it.
const RENEWALS_A_TICK: usize = 64;
/// A token outlives its use by this much, in case the answer is lost and the newcomer asks again.
const RETRY_WINDOW: Micros = 24 * 3600 * SECOND;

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

    /// Gives a member that is in the policy, and has not enrolled, its token or its card.
    pub(crate) fn invite(&mut self, member: &Member, new: NewMember) -> Result<Issued, Fault> {
        let membership = self.node.membership(&self.settings, member);
        let mut local = Local::default();
        if let Some(keys) = new.keys {
            let mut card = self.admit(member, &mut local, keys, new.preshared)?;
            card.expires = new.certified_until.unwrap_or(card.expires);
            self.save(member.id, &Local { card: Some(card.clone()), ..local });
            return Ok(Issued::Card(membership, card));
        }
        let secret = TokenSecret(Secret::generate(&mut self.records.host));
        let (tls_key, expires) = (secret.tls_key().public(), self.now + self.settings.token_life);

        local.invitation =
            Some(Invitation { secret: secret.clone(), tls_key, expires, claim: None });
        self.save(member.id, &local);
        Ok(self.token(member, secret, expires))
    }

    /// What [`invite`](Self::invite) gave for `new`, if it did and that is still of use.
    pub(crate) fn issued_before(
        &mut self,
        member: &Member,
        new: &NewMember,
    ) -> Result<Option<Issued>, Fault> {
        let local: Local = self.records.get(&record(member.id))?.unwrap_or_default();
        Ok(match (&new.keys, local.keys.zip(local.card), local.invitation) {
            (Some(keys), Some((held, card)), _) if held.signing == keys.signing => {
                Some(Issued::Card(self.node.membership(&self.settings, member), card))
            }
            (None, None, Some(it)) if self.now < it.expires => {
                Some(self.token(member, it.secret, it.expires))
            }
            _ => None,
        })
    }

    fn token(&mut self, member: &Member, secret: TokenSecret, expires: Micros) -> Issued {
        let (subject, key) = (Subject::Client(&member.name), secret.tls_key().public());
        Issued::Token(Token {
            membership: self.node.membership(&self.settings, member),
            certificate: self.node.ca.issue(subject, &key, expires, &mut self.records.host),
            cas: self.node.cas(&self.settings),
            expires,
            secret,
        })
    }

    pub(crate) fn enrol(
        &mut self,
        claim: Claim,
        proof: &[u8; 32],
    ) -> Result<Result<(), Refusal>, Fault> {
        let member = self.directory.active(claim.id).filter(|member| member.home == self.node.id());
        let Some(member) = member.cloned() else { return Ok(Err(Refusal::UnknownKey)) };
        let answer = self.welcome(&member, claim, proof)?;
        let payload = match &answer {
            Ok(welcome) => versioned::encode(&self.node.sign(welcome)),
            // Anyone could send this, so it does no more than shape the newcomer's error message.
            Err(refusal) => alloc::vec![*refusal as u8],
        };
        let topic = &self.node.inbox(&member.name, subject::WELCOME);
        Output::Reply { topic, payload: &payload }.put(&mut self.out);
        Ok(answer.map(drop))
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

    pub(crate) fn renew_card(&mut self, id: MemberId) -> Result<(), Fault> {
        let mut local: Local = self.records.require(&record(id))?;
        let member =
            self.directory.active(id).filter(|member| member.role != Role::Client).cloned();
        let (Some(member), Some(keys)) = (member, &local.keys) else { return Ok(()) };
        let card = self.issue_card(&member, keys, local.card.as_ref());
        self.publish_card(&member, &card);
        (local.card, local.renewed) = (Some(card), true);
        self.save(id, &local);
        Ok(())
    }

    pub(crate) fn announce_cards(&mut self) -> Result<(), Fault> {
        let renewed = self.locals.iter().filter(|(_, brief)| brief.renewed);
        for member in
            renewed.filter_map(|(id, _)| self.directory.active(*id).cloned()).collect::<Vec<_>>()
        {
            if let Some(card) = self.records.require::<Local>(&record(member.id))?.card {
                self.publish_card(&member, &card);
            }
        }
        Ok(())
    }

    /// An identity that is in contact does not wait its turn to learn of a new CA, since an operator
    /// takes that contact to mean that it has.
    pub(crate) fn send_current_cas(&mut self, id: MemberId) -> Result<(), Fault> {
        let stale = |brief: &Brief| {
            brief.card.is_some() && brief.cas != digest(&self.node.cas(&self.settings))
        };
        if self.locals.get(&id).is_some_and(stale) { self.renew_card(id) } else { Ok(()) }
    }

    /// Sends an identity that has just made contact what a broker with no retained values has not.
    pub(crate) fn brief_caller(&mut self, id: MemberId) -> Result<(), Fault> {
        let (Some(brief), Some(member)) = (self.locals.get(&id), self.directory.active(id)) else {
            return Ok(());
        };
        if brief.renewed && member.role != Role::Gateway {
            let topic = &self.node.inbox(&member.name, subject::CARD);
            if let Some(card) = self.records.require::<Local>(&record(id))?.card {
                let payload = &versioned::encode(&self.node.sign(&card));
                Output::Reply { topic, payload }.put(&mut self.out);
            }
        }
        self.send_roster(id);
        Ok(())
    }

    pub(crate) fn heard_from(&mut self, id: MemberId) {
        if let Some(brief) = self.locals.get_mut(&id) {
            brief.last_contact = Some(self.now);
        }
    }

    fn welcome(
        &mut self,
        member: &Member,
        claim: Claim,
        proof: &[u8; 32],
    ) -> Result<Result<Welcome, Refusal>, Fault> {
        let mut local: Local = self.records.get(&record(member.id))?.unwrap_or_default();
        let Some(invitation) = local.invitation.as_mut().filter(|it| self.now < it.expires) else {
            return Ok(Err(Refusal::Stale));
        };
        if let Err(refusal) = invitation.secret.verify(self.node.site(), &claim, proof) {
            return Ok(Err(refusal));
        }
        let card = match (&invitation.claim, &local.card) {
            _ if claim.role != member.role => return Ok(Err(Refusal::Forbidden)),
            (Some(spent), Some(card)) if *spent == claim => card.clone(),
            // The broker knows a client by this key, and every gateway can see everyone's.
            _ if self
                .directory
                .policy
                .members
                .iter()
                .flat_map(|it| &it.keys)
                .any(|it| it.tls == claim.keys.tls) =>
            {
                return Ok(Err(Refusal::Forbidden));
            }
            (None, _) if member.keys.is_none() => {
                invitation.claim = Some(claim.clone());
                invitation.expires = invitation.expires.min(self.now + RETRY_WINDOW);
                self.admit(member, &mut local, claim.keys.clone(), None)?
            }
            _ => return Ok(Err(Refusal::Stale)),
        };
        let secret = match member.role {
            Role::Device => self.wrap_secret(member.id, Secrets::FIRST, &claim.keys.wrapping)?.ok(),
            _ => None,
        };
        let policy = (member.role == Role::Gateway).then(|| self.policy.signed.clone());
        Ok(Ok(Welcome { claim, card, secret, policy }))
    }

    /// Binds `keys` to a member. It holds here at once, whether or not the authority can be reached.
    fn admit(
        &mut self,
        member: &Member,
        local: &mut Local,
        mut keys: PublicKeys,
        preshared: Option<Secret>,
    ) -> Result<Card, Fault> {
        if member.role != Role::Reader && member.role != Role::Gateway {
            keys.wrapping.clear();
        }
        if member.role == Role::Device {
            let ratchets = preshared.is_some();
            let secret = preshared.unwrap_or_else(|| Secret::generate(&mut self.records.host));
            let first = DeviceSecret { device: member.id, epoch: Secrets::FIRST, secret };
            self.save_secrets(member.id, Secrets::new(first, self.now, ratchets));
        }
        let card = self.issue_card(member, &keys, None);
        (local.keys, local.card) = (Some(keys.clone()), Some(card.clone()));
        self.save(member.id, local);
        let enrolment = Amendment::Enrol(member.id, keys);
        if self.directory.apply(self.node.id(), &enrolment) == Ok(true) {
            self.send_principal(member.id);
            if member.role == Role::Reader {
                self.forget_routes();
            }
            self.note(enrolment)?;
        }
        Ok(card)
    }

    fn issue_card(&mut self, member: &Member, keys: &PublicKeys, previous: Option<&Card>) -> Card {
        let expires = self.now + self.settings.certificate_life;
        Card {
            id: member.id,
            issued: self
                .now
                .max(previous.map_or(0, |card| card.issued + 1))
                .max(self.node.stored.rotated),
            expires,
            topics: member.topics.clone(),
            suites: member.suites.clone(),
            cas: self.node.cas(&self.settings),
            certificate: self.node.ca.issue(
                Subject::Client(&member.name),
                &keys.tls,
                expires,
                &mut self.records.host,
            ),
        }
    }

    fn publish_card(&mut self, member: &Member, card: &Card) {
        let card = self.node.sign(card);
        if member.role == Role::Gateway {
            let topic = control::request(&member.name, &self.node.stored.name);
            self.publish(&topic, &versioned::encode(&Request::Card(card)), false);
        } else {
            self.publish(
                &self.node.inbox(&member.name, subject::CARD),
                &versioned::encode(&card),
                true,
            );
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
