//! Which way a message goes, given where it came from: to subscribers, the vault and the links.

use sealmq_mqtt::{QoS, Reason};
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, POLICY};
use sealmq_wire::topic::any_covers;

use super::Core;
use super::replies::Sender;
use super::vault_link::Purpose;
use crate::state::record::Message;
use crate::state::retained::Value;
use crate::state::session::BRIDGE_KEY;
use crate::state::subject::{addressee, copied_topic, target};
use crate::{ConnId, Side};

/// Where a message came from, which is the one place that it does not go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Client,
    Vault,
    /// The vault, in answer to a request that came by this link.
    Answer(Side),
    Parent,
    Stock(Side),
}

impl Source {
    /// The link that it came by.
    pub fn link(self) -> Option<Side> {
        match self {
            Self::Parent => Some(Side::Up),
            Self::Stock(side) => Some(side),
            _ => None,
        }
    }

    pub fn is_vault(self) -> bool {
        matches!(self, Self::Vault | Self::Answer(_))
    }
}

impl Core {
    /// A gateway that is also this node's parent counts as the parent, so that nothing goes round.
    #[inline]
    pub(super) fn source_of(&self, id: ConnId) -> Source {
        let parent = self.bridges[Side::Up].parent.as_ref();
        match &self.conns[id].principal {
            Some(peer) if parent != Some(&peer.name) => Source::Client,
            _ => Source::Parent,
        }
    }

    /// Whether a reading or a bulletin goes up, and whether it goes to the stock ward broker.
    #[inline]
    pub(super) fn ways(&self, source: Source) -> (bool, bool) {
        self.possible_ways(source, true, true)
    }

    /// Whether the uplink may publish on a topic. It must not replace or clear what is made here.
    pub(super) fn may_come_down(&self, topic: &str) -> bool {
        any_covers(&self.bridges[Side::Up].wanted, topic) && !self.directory.issues(topic)
    }

    /// Sends a control message wherever its topic says, and sees that its sender is answered.
    pub(super) fn publish_control(
        &mut self,
        message: Message<'_>,
        source: Source,
        sender: Option<Sender>,
    ) {
        let Some(site) = &self.directory.site else { return };
        let route = control::route(message.topic, &site.node, &site.descendants);
        if route.publish {
            let (up, across) = self.ways_of_control(&message, source, route.up);
            let message = Message { up, across, ..message };
            self.expect_echo(&message);
            self.distribute(&message);
        }
        // The uplink is never paused, so its unacknowledged messages are what could pile up.
        let shed =
            source == Source::Parent && message.qos == QoS::AtMostOnce && self.vault.is_behind();
        if route.vault && shed {
            self.report.counters.dropped_qos0 += 1;
        } else if route.vault && !source.is_vault() {
            let sender = sender.map(|sender| self.postpone(sender));
            self.vault.submit(&message, &[], Purpose::Request(source), sender);
        } else if let Some(sender) = sender {
            self.answer(sender, Reason::SUCCESS);
        }
    }

    /// Whether a stock broker that has lost everything must be sent this retained control value.
    pub(super) fn is_missed(&mut self, side: Side, message: &Message<'_>, value: Value) -> bool {
        let backlog = self.sessions[side.slot()].backlog;
        let coming = message.goes(side) && backlog.is_some_and(|from| from <= value.published);
        let source = match message.publisher {
            0 => Source::Vault,
            BRIDGE_KEY => Source::Parent,
            _ => Source::Client,
        };
        let route =
            control::route(message.topic, self.directory.node(), self.directory.descendants());
        let (up, across) = self.ways_of_control(message, source, route.up);
        let message = Message { up, across, ..*message };
        let missed = !coming && message.goes(side) && copied_topic(message.topic).is_none();
        if missed {
            self.expect_echo(&message);
        }
        missed
    }

    /// `upward` says whether it is for a node that is neither this one nor below it.
    fn ways_of_control(
        &mut self,
        message: &Message<'_>,
        source: Source,
        upward: bool,
    ) -> (bool, bool) {
        let [cloud, ward] = Side::BOTH.map(|side| self.bridges[side].stock.is_some());
        if !cloud && !ward {
            return self.possible_ways(source, upward, false);
        }
        let absent = cloud && !self.is_awaited_here(message.topic);
        let name = addressee(message.topic).map(|(name, _)| name);
        let id = name.and_then(|name| self.directory.id_of(name));
        let asked = |side| {
            name.is_some() && source == Source::Answer(side)
                || id.is_some_and(|id| self.bridges[side].has_heard(id, self.now))
        };
        let own = target(message.topic) == self.directory.node();
        let lasting = message.qos != QoS::AtMostOnce;
        // Whatever is not attached to this node has only the cloud broker to reach it by.
        let by_cloud = if message.topic == POLICY {
            source.is_vault()
        } else if own {
            let role = name.and_then(|name| self.directory.by_name(name)).map(|it| it.role);
            let remote = self.directory.uplink().is_none() && role != Some(Role::Device);
            asked(Side::Up) || remote && lasting && (absent || message.retain)
        } else {
            absent
        };
        let across = name.is_some() && (asked(Side::Ward) || lasting && (own || id.is_some()));
        self.possible_ways(source, upward || cloud && by_cloud, across)
    }

    /// Of the ways that a message should go, those that there are and that it did not come by.
    #[inline]
    fn possible_ways(&self, source: Source, up: bool, across: bool) -> (bool, bool) {
        let open = |side| self.has_link(side) && source.link() != Some(side);
        let up = up && open(Side::Up);
        let there = self.bridges.shared && (up || source.link().is_some());
        (up, across && open(Side::Ward) && !there)
    }

    /// Whether a client that is connected subscribes to this topic.
    fn is_awaited_here(&mut self, topic: &str) -> bool {
        self.with_buffers(|core, _, matches| {
            core.router.resolve(topic, matches);
            matches.targets.iter().any(|target| core.sessions[target.slot].conn.is_some())
        })
    }
}
