//! SUBSCRIBE and UNSUBSCRIBE.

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
        let answer = |&(filter, options): &(&str, SubscribeOptions)| match self
            .objection(id, slot, filter)
        {
            Some((reason, counter)) => {
                let what = format_args!("a subscription to {}: {reason}", Quoted(filter));
                self.report.refuse(self.now, Some(&self.conns[id]), counter, what);
                reason
            }
            None => {
                self.subscribe(slot, filter, options, number);
                Reason(options.qos as u8)
            }
        };
        let reasons = request.filters.iter().map(answer).collect();
        self.confirm(id, slot, &Packet::SubAck(SubAck { id: request.id, reasons }))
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

    fn objection(&self, id: ConnId, slot: Slot, filter: &str) -> Option<(Reason, &'static str)> {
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
        } else {
            None
        }
    }

    fn subscribe(&mut self, slot: Slot, filter: &str, options: SubscribeOptions, id: u32) {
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
        let subscription = Subscription { options: options.to_byte(), id, since };
        self.add_subscription(slot, filter, subscription, owed);
        self.log_change(slot, Change::Subscribed { filter: filter.into(), subscription, owed });
    }

    fn confirm(&mut self, id: ConnId, slot: Slot, packet: &Packet<'_>) -> Result<(), Fault> {
        let mut bytes = Vec::new();
        packet.encode(self.conns[id].version, &mut bytes)?;
        let after = self.durable_for(slot);
        self.reply(id, after, Response::Encoded(bytes.into()));
        Ok(())
    }
}
