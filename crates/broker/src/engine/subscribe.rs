//! SUBSCRIBE and UNSUBSCRIBE.

use foldhash::HashSet;
use sealmq_mqtt::{
    Packet, QoS, Reason, RetainHandling, SubAck, Subscribe, SubscribeOptions, Unsubscribe,
};
use sealmq_wire::topic::any_covers;

use super::Core;
use super::input::Fault;
use crate::ConnId;
use crate::state::Slot;
use crate::state::connection::Response;
use crate::state::record::Change;
use crate::state::report::Quoted;
use crate::state::router::{is_valid_filter, split_shared};
use crate::state::session::{Subscription, Walk};

impl Core {
    pub(super) fn on_subscribe(
        &mut self,
        id: ConnId,
        slot: Slot,
        request: &Subscribe<'_>,
    ) -> Result<(), Fault> {
        let is_shared = |filter| split_shared(filter).0.is_some();
        if request.filters.iter().any(|(filter, options)| options.no_local && is_shared(filter)) {
            return Err(Fault::protocol("a shared subscription has No Local")); // [MQTT-3.8.3-4]
        }
        let number = request.properties.subscription_id().unwrap_or(0);
        let mut bulletins = Vec::new();
        let answer = |&(filter, options): &(&str, SubscribeOptions)| match self
            .objection(id, slot, filter, options, number)
        {
            Some((reason, counter)) => {
                let what = format_args!("a subscription to {}: {reason}", Quoted(filter));
                self.report.refuse(self.now, Some(&self.conns[id]), counter, what);
                if reason == Reason::NOT_AUTHORIZED && !self.is_node(id) {
                    self.sight_forbidden(id);
                }
                reason
            }
            None => {
                if self.subscribe(slot, filter, options, number) && self.statuses.may_match(filter)
                {
                    bulletins.push(filter.into());
                }
                Reason(options.qos as u8)
            }
        };
        let reasons = request.filters.iter().map(answer).collect();
        self.confirm(id, slot, &Packet::SubAck(SubAck { id: request.id, reasons }))?;
        bulletins.into_iter().for_each(|filter| self.reply(id, 0, Response::Statuses(filter)));
        Ok(())
    }

    pub(super) fn on_unsubscribe(
        &mut self,
        id: ConnId,
        slot: Slot,
        request: &Unsubscribe<'_>,
    ) -> Result<(), Fault> {
        let answer = |filter: &&str| match self.unsubscribe(slot, filter) {
            true => Reason::SUCCESS,
            false => Reason::NO_SUBSCRIPTION_EXISTED,
        };
        let reasons = request.filters.iter().map(answer).collect();
        self.confirm(id, slot, &Packet::UnsubAck(SubAck { id: request.id, reasons }))
    }

    /// Removes a subscription, and says whether there was one.
    pub(super) fn unsubscribe(&mut self, slot: Slot, filter: &str) -> bool {
        let existed = self.remove_subscription(slot, filter);
        if existed {
            self.log_change(slot, Change::Unsubscribed { filter: filter.into() });
            self.sessions[slot].subscribed_until = self.journal.log.end();
        }
        existed
    }

    pub(super) fn add_subscription(
        &mut self,
        slot: Slot,
        filter: &str,
        subscription: Subscription,
        owed: bool,
    ) {
        self.router.insert(filter, subscription.target(slot));
        let session = &mut self.sessions[slot];
        session.subscriptions.insert(filter.into(), subscription);
        if owed {
            session.walks.retain(|walk| *walk.filter != *filter);
            let began = self.journal.log.end();
            session.walks.push(Walk { filter: filter.into(), after: None, began });
        }
    }

    pub(super) fn remove_subscription(&mut self, slot: Slot, filter: &str) -> bool {
        let session = &mut self.sessions[slot];
        let existed = session.subscriptions.remove(filter).is_some();
        if existed {
            session.walks.retain(|walk| *walk.filter != *filter);
            self.router.remove(filter, slot);
        }
        existed
    }

    fn objection(
        &self,
        id: ConnId,
        slot: Slot,
        filter: &str,
        options: SubscribeOptions,
        number: u32,
    ) -> Option<(Reason, &'static str)> {
        let held = &self.sessions[slot].subscriptions;
        let plain = split_shared(filter).1;
        let principal = self.conns[id].principal.as_ref();
        if !self.limits.fits(filter) || !is_valid_filter(filter) {
            Some((Reason::TOPIC_FILTER_INVALID, "topic"))
        } else if self.open.as_ref().is_some_and(|deny| any_covers(deny, plain)) {
            // Nobody is authorised in open mode, so this is the one code that both versions share.
            Some((Reason::UNSPECIFIED_ERROR, "subscription"))
        } else if principal.is_some_and(|principal| !any_covers(&principal.subscribe, plain)) {
            Some((Reason::NOT_AUTHORIZED, "subscription"))
        } else if held.len() >= self.limits.subscriptions && !held.contains_key(filter) {
            Some((Reason::QUOTA_EXCEEDED, "subscriptions"))
        } else if !self.has_room_for_group(slot, filter) {
            Some((Reason::QUOTA_EXCEEDED, "shared_groups"))
        } else if self.sessions[slot].is_persistent()
            && self.is_log_spent()
            && !self.holds(slot, filter, options, number)
        {
            Some((Reason::QUOTA_EXCEEDED, "log_full"))
        } else {
            None
        }
    }

    /// Each group that matches adds to a message's work and to its record.
    fn has_room_for_group(&self, slot: Slot, filter: &str) -> bool {
        if split_shared(filter).0.is_none() || self.router.has_group(filter) {
            return true;
        }
        let (owner, alone) = (self.sessions[slot].header.owner.as_ref(), [slot]);
        let slots = owner.map_or(&alone[..], |(name, _)| self.sessions.owned_by(name));
        let mut joined = HashSet::default();
        let mut filters = slots.iter().flat_map(|&slot| self.sessions[slot].shared_filters());
        self.router.groups.len() < self.limits.shared_groups
            && filters.all(|filter| {
                joined.insert(filter);
                joined.len() < self.limits.shared_groups_each
            })
    }

    /// Whether a session has this subscription already, on these terms.
    fn holds(&self, slot: Slot, filter: &str, options: SubscribeOptions, id: u32) -> bool {
        // Retain handling acts only at the moment of subscribing.
        self.sessions[slot].subscriptions.get(filter).is_some_and(|held| {
            let same =
                SubscribeOptions { retain_handling: options.retain_handling, ..held.options() };
            (same.to_byte(), held.id) == (options.to_byte(), id)
        })
    }

    /// Says whether the subscription is to be sent retained values.
    fn subscribe(&mut self, slot: Slot, filter: &str, options: SubscribeOptions, id: u32) -> bool {
        let earlier = self.sessions[slot].subscriptions.get(filter).copied();
        // A repeated subscription keeps its backlog [MQTT-3.8.4-4]. One at QoS 0 had none.
        let kept = earlier.filter(|earlier| earlier.options().qos != QoS::AtMostOnce);
        let since = kept.map_or(self.journal.log.end(), |kept| kept.since);
        let wants_retained = match options.retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => earlier.is_none(),
            RetainHandling::Never => false,
        };
        let owed = wants_retained
            && split_shared(filter).0.is_none()
            && self.retained.candidate(filter, None).is_some();
        if let Some(held) =
            earlier.filter(|_| self.is_log_spent() && self.holds(slot, filter, options, id))
        {
            // It needs no record, so a reader can come back and drain a full log.
            self.add_subscription(slot, filter, held, owed);
            return wants_retained;
        }
        let subscription = Subscription { options: options.to_byte(), id, since };
        self.add_subscription(slot, filter, subscription, owed);
        self.log_change(slot, Change::Subscribed { filter: filter.into(), subscription, owed });
        self.sessions[slot].subscribed_until = self.journal.log.end();
        wants_retained
    }

    fn confirm(&mut self, id: ConnId, slot: Slot, packet: &Packet<'_>) -> Result<(), Fault> {
        let mut bytes = Vec::new();
        packet.encode(self.conns[id].version, &mut bytes)?;
        let after = self.durable_for(slot).min(self.sessions[slot].subscribed_until);
        self.reply(id, after, Response::Encoded(bytes.into()));
        Ok(())
    }
}
