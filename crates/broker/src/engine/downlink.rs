//! What a link subscribes to at the other broker.

use std::mem;

use sealmq_mqtt::{
    Packet, Properties, QoS, RetainHandling, SubAck, Subscribe, SubscribeOptions, Unsubscribe,
};
use sealmq_wire::access::Role;
use sealmq_wire::topic::{covers, is_control};
use sealmq_wire::{bulletin, control};

use super::Core;
use super::link::LAST_RETRY;
use super::stock::stock_name;
use super::timers::Timer;
use crate::Side;
use crate::state::record::Event;

/// The most filters in one packet to a stock broker, which is AWS IoT Core's limit.
const STOCK_FILTERS: usize = 8;

/// The answer so far to one round of SUBSCRIBE packets.
#[derive(Default)]
pub(super) struct Asking {
    /// The packet id and the filters of each that is unanswered.
    open: Vec<(u16, Vec<String>)>,
    refused: Vec<String>,
}

impl Core {
    /// Subscribes again if what a link should subscribe to has changed.
    pub(super) fn review_filters(&mut self, side: Side) {
        let wanted = match side {
            _ if !self.has_link(side) => Vec::new(),
            Side::Up => self.uplink_filters(),
            Side::Ward => self.ward_filters(),
        };
        if wanted != self.bridges[side].wanted {
            self.bridges[side].wanted = wanted;
            self.subscribe_downlink(side);
        }
    }

    pub(super) fn subscribe_downlink(&mut self, side: Side) {
        let (bridge, session) = (&mut self.bridges[side], &mut self.sessions[side.slot()]);
        let Some(id) = session.conn else { return };
        let (wanted, held) = (&bridge.wanted, &bridge.subscribed);
        let (most, name): (_, fn(&str) -> &str) = match bridge.stock {
            Some(_) => (STOCK_FILTERS, stock_name),
            None => (usize::MAX, |filter| filter),
        };
        let stale: Vec<&str> =
            held.iter().filter(|it| !wanted.contains(it)).map(|it| name(it)).collect();
        for filters in stale.chunks(most) {
            let request = Unsubscribe { id: session.window.next_id(), filters: filters.into() };
            self.conns.send(id, &Packet::Unsubscribe(request));
        }
        let options = |filter: &String| SubscribeOptions {
            qos: QoS::AtLeastOnce,
            no_local: true,
            retain_as_published: side == Side::Up,
            // A link that flaps does not bring the retained values down each time. A start does,
            // since the log may have been restored from before they changed.
            retain_handling: match bridge.briefed && held.contains(filter) {
                _ if side == Side::Ward => RetainHandling::Never,
                true => RetainHandling::IfNew,
                false => RetainHandling::Always,
            },
        };
        let mut open = Vec::new();
        for chunk in wanted.chunks(most) {
            let filters = chunk.iter().map(|filter| (name(filter), options(filter))).collect();
            let request =
                Subscribe { id: session.window.next_id(), filters, properties: Properties::NONE };
            open.push((request.id, chunk.to_vec()));
            self.conns.send(id, &Packet::Subscribe(request));
        }
        (bridge.asking, bridge.briefed) = (Asking { open, refused: Vec::new() }, true);
        self.conclude_downlink(side);
    }

    pub(super) fn on_downlink_answer(&mut self, side: Side, ack: &SubAck) {
        let Asking { open, refused } = &mut self.bridges[side].asking;
        let Some(index) = open.iter().position(|(id, _)| *id == ack.id) else { return };
        let mut reasons = ack.reasons.iter();
        let is_refused = |_: &String| reasons.next().is_none_or(|reason| reason.is_error());
        refused.extend(open.remove(index).1.into_iter().filter(is_refused));
        self.conclude_downlink(side);
    }

    fn conclude_downlink(&mut self, side: Side) {
        let (far, bridge) = (self.far_end(side), &mut self.bridges[side]);
        if !bridge.asking.open.is_empty() {
            return;
        }
        let refused = mem::take(&mut bridge.asking.refused);
        let held: Vec<String> =
            bridge.wanted.iter().filter(|it| !refused.contains(it)).cloned().collect();
        if held != bridge.subscribed {
            let event = if side == Side::Up { Event::Downlink } else { Event::WardFilters };
            self.journal.note(&event(held.clone()));
            bridge.subscribed = held;
        }
        let kind = side.alarms()[2];
        let Some(filter) = refused.first() else { return self.report.clear(self.now, kind) };
        let (filter, hint) = match bridge.stock {
            Some(_) => (stock_name(filter), "allow it in that broker's access list"),
            None => (filter.as_str(), "this ends once both have the same policy"),
        };
        let problem = format!("{far} refuses the bridge's subscription to {filter:?}; {hint}");
        self.report.condition(self.now, kind, problem);
        self.timers.set_earliest(Timer::Downlink(side), self.now + LAST_RETRY);
    }

    fn uplink_filters(&self) -> Vec<String> {
        let directory = &self.directory;
        let mut filters = match directory.uplink() {
            Some(uplink) => uplink.downlink.clone(),
            // The authority asks on behalf of the gateways that are attached to it directly.
            None => {
                let children =
                    directory.descendants().iter().filter_map(|name| directory.by_name(name));
                let attached = children.filter(|it| {
                    it.role == Role::Gateway && !self.sessions.owned_by(&it.name).is_empty()
                });
                let theirs = attached.flat_map(|gateway| &gateway.subscribe);
                let theirs = theirs.filter(|it| is_control(it) && *it != control::POLICY).cloned();
                [control::request(directory.node(), "+")].into_iter().chain(theirs).collect()
            }
        };
        if self.bridges[Side::Up].stock.is_some() && !directory.descendants().is_empty() {
            filters.push(bulletin::topic("+", "+"));
        }
        filters
    }

    /// Some brokers send a copy for each filter that matches, so none is within another.
    fn ward_filters(&self) -> Vec<String> {
        let mut topics = self.directory.site.as_ref().map_or(Vec::new(), |it| it.topics.clone());
        topics.sort_unstable();
        topics.dedup();
        let is_outermost =
            |inner: &&String| !topics.iter().any(|it| it != *inner && covers(it, inner));
        let mut filters: Vec<String> = topics.iter().filter(is_outermost).cloned().collect();
        // To a stock broker the control root is a level like any other.
        if !filters.iter().any(|filter| covers(filter, "+/+/vault/+")) {
            filters.push(control::request("+", "+"));
        }
        filters
    }
}
