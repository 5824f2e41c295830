//! An identity's card, which holds its certificate and its rights: issuing it and getting it there.

use alloc::vec::Vec;

use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::link::Output;
use sealmq_wire::message::{Card, Request};
use sealmq_wire::policy::{Member, PublicKeys};
use sealmq_wire::{MemberId, versioned};

use super::{Brief, Local, digest, record};
use crate::certificate::Subject;
use crate::{Fault, Host, Vault};

impl<H: Host> Vault<H> {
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

    pub(super) fn issue_card(
        &mut self,
        member: &Member,
        keys: &PublicKeys,
        previous: Option<&Card>,
    ) -> Card {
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
}
