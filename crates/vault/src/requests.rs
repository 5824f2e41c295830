//! Control messages from the broker: each is authenticated here, then passed to its handler.

use sealmq_seal::sign;
use sealmq_wire::access::Role;
use sealmq_wire::hello::Hello;
use sealmq_wire::link::{Output, Verdict};
use sealmq_wire::message::{Ask, Card, Request, Signed};
use sealmq_wire::{MemberId, Refusal, control, versioned};

use crate::{Fault, Host, Vault};

impl<H: Host> Vault<H> {
    pub(crate) fn control(&mut self, topic: &str, payload: &[u8]) -> Result<(), Fault> {
        // This is only shown to an administrator, so the broker's word is enough.
        let sender = control::request_sender(topic).and_then(|name| self.directory.named(name));
        if let Some(id) = sender.map(|member| member.id) {
            self.heard_from(id);
            self.send_current_cas(id)?;
        }
        let outcome = if payload.is_empty() {
            Ok(Ok(Ok(())))
        } else if topic == control::POLICY {
            versioned::decode(payload).map(|policy| self.adopt(policy))
        } else if payload.first() == Some(&Hello::FORMAT) {
            Hello::parse(payload).map(|hello| self.hello(&hello))
        } else {
            versioned::decode(payload).map(|request| self.request(request))
        };
        let verdict = match outcome.unwrap_or(Ok(Err(Refusal::Malformed)))? {
            Ok(()) => Verdict::Handled,
            Err(refusal) => self.refuse(refusal),
        };
        Output::Verdict(verdict).put(&mut self.out);
        Ok(())
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal) -> Verdict<'static> {
        *self.counters.refused.entry(refusal).or_default() += 1;
        Verdict::Refused(refusal)
    }

    fn request(&mut self, request: Request) -> Result<Result<(), Refusal>, Fault> {
        match request {
            Request::Enrol { claim, proof } => self.enrol(claim, &proof),
            Request::Ask { sender, ask } => self.ask(sender, &ask),
            Request::Card(card) => Ok(self.take_card(&card)),
            Request::Remind(policy) => self.recall(&policy),
        }
    }

    fn ask(&mut self, sender: MemberId, ask: &Signed<Ask>) -> Result<Result<(), Refusal>, Fault> {
        let verified =
            self.directory.active(sender).ok_or(Refusal::UnknownKey).and_then(|member| {
                let keys = member.keys.as_ref().ok_or(Refusal::UnknownKey)?;
                Ok((sign::verify(self.node.site(), &keys.signing, ask)?, member.clone()))
            });
        let (ask, member) = match verified {
            Ok(verified) => verified,
            Err(refusal) => return Ok(Err(refusal)),
        };
        match (member.role, ask) {
            (Role::Reader, Ask::Keys { gateway, epoch, topic }) if gateway == self.node.id() => {
                self.resend_keys(&member, epoch, &topic)
            }
            (Role::Device, Ask::Renew { epoch, oldest, wrapping }) => {
                self.renew(sender, epoch, oldest, &wrapping)
            }
            (Role::Gateway, Ask::Amend(amendments)) => self.amend(sender, &amendments),
            _ => Ok(Err(Refusal::Forbidden)),
        }
    }

    /// Takes the bridge's renewed certificate from the parent node.
    fn take_card(&mut self, signed: &Signed<Card>) -> Result<(), Refusal> {
        let stored = &mut self.node.stored;
        let (home, held) = stored.parent.as_mut().ok_or(Refusal::Forbidden)?;
        let card = sign::verify(&stored.site, &home.signing, signed)?;
        if card.id != stored.id {
            return Err(Refusal::Forbidden);
        }
        if card.issued > held.issued {
            *held = card;
            self.node.save(&mut self.records);
            self.send_tables();
        }
        Ok(())
    }
}
