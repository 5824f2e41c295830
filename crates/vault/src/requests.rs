//! Control messages from the broker: each is authenticated here, then passed to its handler.

use alloc::boxed::Box;

use sealmq_seal::sign;
use sealmq_wire::access::Role;
use sealmq_wire::bulletin::{self, Threat};
use sealmq_wire::hello::Hello;
use sealmq_wire::link::{Output, Verdict};
use sealmq_wire::login_token::LoginToken;
use sealmq_wire::message::{Ask, Card, Request, Signed};
use sealmq_wire::policy::Member;
use sealmq_wire::repair::{MAX_WANTS, Order, Resend};
use sealmq_wire::topic::{self, any_covers, is_control};
use sealmq_wire::{MemberId, Refusal, control, report, versioned};

use crate::{Fault, Host, Vault};

impl<H: Host> Vault<H> {
    pub(crate) fn control(&mut self, topic: &str, payload: &[u8]) -> Result<(), Fault> {
        // This is only shown to an administrator, so the broker's word is enough.
        let sender = control::request_sender(topic).and_then(|name| self.directory.named(name));
        let sender = sender.map(|member| member.id).filter(|_| is_control(topic));
        let is_hello = payload.first() == Some(&Hello::FORMAT);
        if let Some(id) = sender {
            self.heard_from(id);
            self.send_current_cas(id)?;
            if payload.is_empty() || is_hello {
                self.brief_caller(id)?;
            }
        }
        let outcome = if payload.is_empty() {
            Ok(Ok(Ok(())))
        } else if let Some((node, kind)) = bulletin::split(topic) {
            Ok(Ok(self.take_bulletin(node, kind, payload)))
        } else if topic == report::TOPIC {
            versioned::decode(payload).map(|report| self.take_report(report)).map(|()| Ok(Ok(())))
        } else if topic == control::POLICY {
            versioned::decode(payload).map(|policy| self.adopt(policy))
        } else if payload.first() == Some(&LoginToken::FORMAT) {
            Ok(self.log_in(payload))
        } else if is_hello {
            Hello::parse(payload).map(|hello| self.hello(&hello))
        } else {
            versioned::decode(payload).map(|request| self.request(request))
        };
        let verdict = match outcome.unwrap_or(Ok(Err(Refusal::Malformed)))? {
            Ok(()) => Verdict::Handled,
            Err(refusal) => {
                match refusal {
                    // Only a token's proof has a tag.
                    Refusal::BadTag => self.watch.raise(Threat::GuessedLogin, sender),
                    Refusal::BadSignature => self.watch.raise(Threat::BadTag, sender),
                    _ => {}
                }
                self.refuse(refusal)
            }
        };
        Output::Verdict(verdict).put(&mut self.out);
        Ok(())
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal) -> Verdict<'static> {
        *self.counters.refused.entry(refusal).or_default() += 1;
        Verdict::Refused(refusal)
    }

    /// Signs an ask, and sends it once to another gateway's vault.
    pub(crate) fn ask_gateway(&mut self, gateway: &Member, ask: &Ask) {
        let request = Request::Ask { sender: self.node.id(), ask: self.node.sign(ask) };
        let topic = &control::request(&gateway.name, &self.node.stored.name);
        Output::Reply { topic, payload: &versioned::encode(&request) }.put(&mut self.out);
    }

    fn request(&mut self, request: Request) -> Result<Result<(), Refusal>, Fault> {
        match request {
            Request::Enrol { claim, proof } => self.enrol(claim, &proof),
            Request::Ask { sender, ask } => self.ask(sender, ask),
            Request::Card(card) => Ok(self.take_card(&card)),
            Request::Remind(policy) => self.recall(&policy),
            Request::Policy(policy) => self.adopt_newer(policy),
        }
    }

    fn ask(&mut self, sender: MemberId, signed: Signed<Ask>) -> Result<Result<(), Refusal>, Fault> {
        let verified =
            self.directory.active(sender).ok_or(Refusal::UnknownKey).and_then(|member| {
                let keys = member.keys.as_ref().ok_or(Refusal::UnknownKey)?;
                Ok((sign::verify(self.node.site(), &keys.signing, &signed)?, member.clone()))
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
            (Role::Gateway, Ask::Post(post)) => self.take_post(&member, *post),
            (Role::Gateway, Ask::Invite(wrapped)) => self.take_invite(&member, &wrapped),
            (Role::Gateway, Ask::Invited(wrapped)) => Ok(self.take_invited(&member, &wrapped)),
            (Role::Reader, Ask::Resend(resend)) => Ok(self.order(&member, resend)),
            (Role::Reader, Ask::View) if self.node.is_authority() => {
                self.resend_view(&member);
                Ok(Ok(()))
            }
            (Role::Reader, Ask::View) => {
                let (topic, payload) = &self.to_authority(&Request::Ask { sender, ask: signed });
                Output::Reply { topic, payload }.put(&mut self.out);
                Ok(Ok(()))
            }
            _ => Ok(Err(Refusal::Forbidden)),
        }
    }

    /// Has the broker send a reader what it missed, if it may read all that it asks for.
    fn order(&mut self, reader: &Member, resend: Resend) -> Result<(), Refusal> {
        let filters = resend.survey.iter().flat_map(|survey| &survey.filters);
        let mut asked = resend.wants.iter().map(|want| &want.topic).chain(filters);
        let rightful =
            asked.all(|it| topic::check_filter(it).is_ok() && any_covers(&reader.topics, it));
        if !rightful || resend.gateway != self.node.id() || resend.wants.len() > MAX_WANTS {
            return Err(Refusal::Forbidden);
        }
        let home = self.directory.home_name(reader).into();
        Output::Resend(Box::new(Order { home, reader: reader.name.clone(), resend }))
            .put(&mut self.out);
        Ok(())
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
