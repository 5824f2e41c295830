//! An admitted message: drop it if it is a duplicate, log it, and find who gets it.

use std::mem;

use sealmq_mqtt::QoS;
use sealmq_store::Position;
use sealmq_wire::Refusal;
use sealmq_wire::envelope::{ChannelEnvelope, ChannelHeader, Flags};
use sealmq_wire::topic::is_control;

use super::Core;
use super::control::Source;
use super::deliver::{Grant, Parcel};
use super::replays::Passage;
use crate::state::record::{Message, Pick, pick};
use crate::state::retained::Value;
use crate::state::router::Matches;
use crate::state::stamp::Stamp;
use crate::state::subject::copied_topic;
use crate::{AlarmKind, ConnId, Side};

impl Core {
    /// Publishes a channel envelope: from the node on connection `via`, or from this node's vault,
    /// which may have had it from a device by `passage`.
    pub(super) fn publish_envelope(
        &mut self,
        message: &Message<'_>,
        via: Option<ConnId>,
        passage: Option<(Passage, ConnId)>,
    ) -> Result<(), Refusal> {
        let header = ChannelEnvelope::parse(message.payload)?.header;
        let child = via.and_then(|id| self.conns[id].principal.as_ref());
        if child.is_some_and(|child| !child.speaks_for.contains(&header.gateway)) {
            return Err(Refusal::Forbidden);
        }
        let (up, across) = self.ways(via.map_or(Source::Vault, |id| self.source_of(id)));
        let retain = header.flags.has(Flags::RETAIN);
        let readings = u64::from(!header.flags.has(Flags::HEARTBEAT));
        let visit = passage.map_or(0, |(passage, _)| passage.visit);
        let new = self.seen.insert(&header, message, self.journal.log.end(), visit);
        if !new {
            self.report.counters.duplicates += readings;
            if let Some((passage, conn)) = passage {
                self.judge_duplicate(&header, passage, conn);
            }
            // A bridge that resends a clear undoes the values after it, so those count again.
            let undone = || self.retained.get(message.topic).is_none_or(|value| value.restored);
            if !(retain && via.is_some() && undone()) {
                return Ok(());
            }
        }
        // The envelope's flags are authenticated and the packet's are not. A message that will get
        // a receipt is therefore stored, whatever QoS it arrived at.
        let least =
            if header.flags.has(Flags::BEST_EFFORT) { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        let qos = message.qos.max(least);
        if self.distribute(&Message { qos, retain, up, across, sealed: true, ..*message }) {
            self.report.counters.stored += readings;
            self.note_landmark(&header, self.journal.log.end());
        }
        if !new && let Some(value) = self.retained.get(message.topic) {
            self.retained.set(message.topic, Value { restored: true, ..value });
        }
        Ok(())
    }

    /// Indexes an envelope whose record ends at `end`, if this node sealed it.
    #[inline]
    pub(super) fn note_landmark(&mut self, header: &ChannelHeader, end: Position) {
        if self.seen.node == Some(header.gateway) {
            self.landmarks.note(header.gateway_time, end);
        }
    }

    /// Clears a reading's retained value, and the copies that were sealed for single readers.
    pub(super) fn publish_clear(&mut self, message: &Message<'_>, source: Source) {
        let (up, across) = self.ways(source);
        self.publish(&Message { retain: true, up, across, ..*message });
        for topic in self.retained.copies_of(message.topic) {
            // Only a copy's issuer has the right to clear it at the parent.
            let up = self.directory.issues(&topic);
            let clear = Message::new(&topic, &[], self.now);
            let clear = Message { qos: QoS::AtLeastOnce, retain: true, ..clear };
            self.publish_control(clear, if up { Source::Vault } else { Source::Parent }, None);
        }
    }

    /// Publishes a message that counts as stored if it is logged.
    #[inline]
    pub(super) fn publish(&mut self, message: &Message<'_>) {
        self.report.counters.stored +=
            u64::from(self.distribute(message) && !is_control(message.topic));
    }

    /// Logs a message if anything will need it later, and says so; and offers it to each subscriber.
    pub(super) fn distribute(&mut self, message: &Message<'_>) -> bool {
        let retain = message.retain && !self.is_outdated(message);
        let mut matches = mem::take(&mut self.scratch.matches);
        let mut picks = mem::take(&mut self.scratch.picks);
        self.router.resolve(message.topic, &mut matches);
        picks.clear();
        for &group in &matches.groups {
            picks.extend(self.pick_member(group));
        }
        if matches.groups.len() > 1 {
            picks.as_chunks_mut::<{ size_of::<Pick>() }>().0.sort_unstable();
        }
        let kept = retain && self.may_retain(message);
        let message = Message { retain, kept, picks: &picks, ..*message };
        let position = self.journal.log.end();
        self.narrow(&mut matches, &message, position);

        let awaited = || message.up || matches.targets.iter().any(|it| it.qos != QoS::AtMostOnce);
        let logged =
            retain || message.qos != QoS::AtMostOnce && (self.journal.is_durable() || awaited());
        if logged {
            self.journal.append(&message);
            self.journal.commit();
        }
        self.fan_out(&message, position, &matches);
        (self.scratch.matches, self.scratch.picks) = (matches, picks);
        logged
    }

    /// Whether this is a reading that was taken before its topic's retained value. An unmodified
    /// client's never is: they come in order, and a will is sealed long before its time.
    fn is_outdated(&mut self, message: &Message<'_>) -> bool {
        let header =
            message.header().filter(|it| self.open.is_none() && !it.flags.has(Flags::ATTESTED));
        let Some((header, value)) =
            header.and_then(|it| Some((it, self.retained.get(message.topic)?)))
        else {
            return false;
        };
        let held = value.stamp.or_else(|| {
            let mut record = Vec::new();
            self.fetch(value.position, &mut record).ok()??.header().as_ref().map(Stamp::of)
        });
        held.is_some_and(|held| Stamp::of(&header).is_older_than(held, self.now * 1000))
    }

    /// Applies a message to the retained values and to every session that is owed it.
    #[inline]
    pub(super) fn fan_out(&mut self, message: &Message<'_>, position: Position, matches: &Matches) {
        if message.retain {
            self.retained.update(message, position);
        }
        let receivers =
            matches.targets.len() + usize::from(message.up) + usize::from(message.across);
        let mut parcel = Parcel::new(message, position, receivers);
        for targets in matches.targets.chunk_by(|a, b| a.slot == b.slot) {
            self.offer(targets[0].slot, Grant::of(message, targets), &mut parcel);
        }
        for side in Side::BOTH {
            if message.goes(side) {
                self.offer(side.slot(), Grant::upward(message), &mut parcel);
            }
        }
    }

    /// Puts in `matches` the subscriptions that are owed the logged message at `position`.
    pub(super) fn rematch(
        &mut self,
        matches: &mut Matches,
        message: &Message<'_>,
        position: Position,
    ) {
        self.router.resolve(message.topic, matches);
        self.narrow(matches, message, position);
    }

    /// Adds the chosen members of shared subscriptions, and takes out who is not owed the message.
    #[inline]
    fn narrow(&self, matches: &mut Matches, message: &Message<'_>, position: Position) {
        if !message.picks.is_empty() {
            for group in matches.groups.iter().map(|&key| &self.router.groups[key]) {
                let chosen = |slot| message.has_pick(pick(self.sessions[slot].key, group.tag));
                matches.targets.extend(group.members.iter().filter(|member| chosen(member.slot)));
            }
            matches.targets.sort_by_key(|target| target.slot);
        }
        matches.targets.retain(|target| {
            let own = target.no_local && self.sessions[target.slot].key == message.publisher;
            target.since <= position && !own
        });
    }

    /// Members take turns. One that is away or behind is passed over while another is not.
    fn pick_member(&mut self, key: usize) -> impl Iterator<Item = u8> + use<> {
        let group = &mut self.router.groups[key];
        let count = group.members.len();
        let session = |index: usize| &self.sessions[group.members[index].slot];
        let turns = || (0..count).map(|step| (group.turn + step) % count);
        let connected = || turns().filter(|&index| session(index).conn.is_some());
        let idle = connected().find(|&index| session(index).backlog.is_none());
        let index = idle.or_else(|| connected().next()).unwrap_or(group.turn % count);
        let chosen = pick(session(index).key, group.tag);
        group.turn = index + 1;
        chosen.into_iter()
    }

    fn may_retain(&mut self, message: &Message<'_>) -> bool {
        if message.payload.is_empty() {
            return false; // [MQTT-3.3.1-6]
        }
        let value = Value::of(message, 0);
        let usage = self.retained.usage_with(message.topic, value);
        let is_new = || self.retained.get(message.topic).is_none();
        let fits = (usage.values <= self.limits.retained_values || !is_new())
            && usage.bytes <= self.journal.max_bytes / if value.forwarded { 8 } else { 2 };
        // This vault's keys for readers are retained control messages, and must not be crowded out.
        let is_own = || {
            self.open.is_none()
                && !value.forwarded
                && is_control(message.topic)
                && copied_topic(message.topic).is_none()
        };
        if fits || is_own() {
            return true;
        }
        self.report.counters.not_retained += 1;
        let problem = "a value was delivered but not retained, because retained values are at \
                       their limit; clear some, or raise the limits";
        self.report.event(self.now, AlarmKind::RetainedFull, problem.into());
        false
    }
}
