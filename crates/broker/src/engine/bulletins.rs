//! Gateways' statuses and security events, on their way to subscribers, the links and the vault.

use std::collections::BTreeMap;

use bytes::Bytes;
use sealmq_mqtt::{QoS, Reason};
use sealmq_wire::access::Role;
use sealmq_wire::topic::covers;
use sealmq_wire::{Refusal, bulletin};

use super::Core;
use super::control::Source;
use super::deliver::{Grant, Parcel};
use super::replies::Sender;
use super::vault_link::Purpose;
use crate::state::record::Message;
use crate::state::router::Target;
use crate::{ConnId, Side};

/// More gateways than a site has.
const MAX_STATUSES: usize = 16_384;

/// The latest status on each topic, and where it came from. They are kept in memory alone, so that
/// they pass a full disk and a backlog; each is replaced within seconds of a restart.
#[derive(Default)]
pub(super) struct Statuses(BTreeMap<Box<str>, (Bytes, Source)>);

impl Statuses {
    /// A first-level wildcard matches no bulletin.
    pub fn may_match(&self, filter: &str) -> bool {
        !self.0.is_empty() && filter.starts_with("hospital/")
    }

    /// The topic and the payload of this node's own.
    pub fn own(&self, node: &str) -> Option<(&str, &[u8])> {
        let (topic, (status, _)) =
            self.0.get_key_value(&*bulletin::topic(node, bulletin::STATUS))?;
        Some((topic, status))
    }

    /// Forgets those of gateways that are no longer part of the site.
    pub fn keep(&mut self, node: &str, descendants: &[String]) {
        let stays = |name: &str| name == node || descendants.iter().any(|it| it == name);
        self.0.retain(|topic, _| bulletin::split(topic).is_some_and(|(name, _)| stays(name)));
    }
}

impl Core {
    /// Takes a bulletin from a gateway that has the right to that node's by name. A right to
    /// readings, however wide, is not enough.
    pub(super) fn admit_bulletin(
        &mut self,
        message: Message<'_>,
        sender: Sender,
    ) -> Result<(), Refusal> {
        let (node, _) = bulletin::split(message.topic).ok_or(Refusal::Forbidden)?;
        let prefix = bulletin::topic(node, "");
        let allows = |filter: &String| filter.starts_with(&prefix) && covers(filter, message.topic);
        let principal = self.conns[sender.conn].principal.as_ref();
        let allowed =
            principal.is_some_and(|it| it.role == Role::Gateway && it.publish.iter().any(allows));
        if !allowed || node == self.directory.node() {
            return Err(Refusal::Forbidden);
        }
        if !(1..=bulletin::MAX_LEN).contains(&message.payload.len()) {
            return Err(Refusal::Malformed);
        }
        self.publish_bulletin(message.topic, message.payload, self.source_of(sender.conn));
        self.answer(sender, Reason::SUCCESS);
        Ok(())
    }

    pub(super) fn publish_bulletin(&mut self, topic: &str, payload: &[u8], source: Source) {
        let message = Message::new(topic, payload, self.now);
        let (up, across) = self.ways(source);
        let routed = Message { up, across, ..message };
        if !source.is_vault() {
            self.expect_echo(&routed);
            if !self.vault.is_behind() {
                self.vault.submit(&message, &[], Purpose::Bulletin, None);
            }
        }
        if bulletin::split(topic).is_some_and(|(_, kind)| kind == bulletin::SECURITY) {
            let spent = source.link().is_some() && self.is_log_spent();
            let qos = if spent { QoS::AtMostOnce } else { QoS::AtLeastOnce };
            self.distribute(&Message { qos, ..routed });
            return;
        }
        if self.statuses.0.len() < MAX_STATUSES || self.statuses.0.contains_key(topic) {
            self.statuses.0.insert(topic.into(), (Bytes::copy_from_slice(payload), source));
        }
        self.distribute(&message);
        for side in Side::BOTH.into_iter().filter(|side| routed.goes(*side)) {
            if let Some(id) = self.sessions[side.slot()].conn {
                self.send_status(id, &message, &[]);
            }
        }
    }

    /// Gives a new subscription the statuses that it matches, as retained values.
    pub(super) fn send_statuses(&mut self, id: ConnId, filter: &str) {
        let Some(slot) = self.session_of(id) else { return };
        let Some(target) = self.sessions[slot].subscriptions.get(filter).map(|it| it.target(slot))
        else {
            return;
        };
        for (topic, status) in self.statuses_where(|topic, _| covers(filter, topic)) {
            self.send_status(id, &Message::new(&topic, &status, self.now), &[target]);
        }
    }

    /// Gives a link that has just connected the statuses that it would have carried.
    pub(super) fn send_held_statuses(&mut self, side: Side, id: ConnId) {
        let goes = |(up, across)| if side == Side::Up { up } else { across };
        for (topic, status) in self.statuses_where(|_, source| goes(self.ways(source))) {
            self.send_status(id, &Message::new(&topic, &status, self.now), &[]);
        }
    }

    fn statuses_where(&self, wanted: impl Fn(&str, Source) -> bool) -> Vec<(Box<str>, Bytes)> {
        let chosen = self.statuses.0.iter().filter(|(topic, (_, source))| wanted(topic, *source));
        chosen.map(|(topic, (status, _))| (topic.clone(), status.clone())).collect()
    }

    fn send_status(&mut self, id: ConnId, message: &Message<'_>, targets: &[Target]) {
        if self.conns[id].queued() < self.limits.queued_bytes {
            let grant = Grant { qos: QoS::AtMostOnce, retain: true, targets };
            self.transmit(id, grant, &mut Parcel::new(message, 0, 1), 0, false);
        }
    }
}
