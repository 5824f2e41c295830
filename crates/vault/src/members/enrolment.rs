//! Giving a newcomer its token, and admitting whoever proves to hold it.

use sealmq_seal::Secret;
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::{Token, TokenSecret};
use sealmq_wire::access::Role;
use sealmq_wire::control::subject;
use sealmq_wire::link::Output;
use sealmq_wire::message::{Card, Claim, Welcome};
use sealmq_wire::policy::{Amendment, Member, PublicKeys};
use sealmq_wire::{Micros, Refusal, SECOND, versioned};

use super::{Invitation, Local, record};
use crate::admin::{Issued, NewMember};
use crate::certificate::Subject;
use crate::secrets::Secrets;
use crate::{Fault, Host, Vault};

/// A token outlives its use by this much, in case the answer is lost and the newcomer asks again.
const RETRY_WINDOW: Micros = 24 * 3600 * SECOND;

impl<H: Host> Vault<H> {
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
}
