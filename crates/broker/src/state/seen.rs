//! Which messages are already stored, so that a resend or a replay is not stored twice; and, of the
//! streams that this node reseals, where they lie and which have gone quiet.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeInclusive};

use foldhash::HashMap;
use sealmq_store::Position;
use sealmq_wire::envelope::{ChannelHeader, Flags, StreamId};
use sealmq_wire::ranges::Ranges;
use sealmq_wire::repair::Tail;
use sealmq_wire::{MemberId, Micros};
use serde::{Deserialize, Serialize};

use super::Millis;
use super::record::Message;

// Both limits forget the oldest part. That lets a duplicate through, which readers discard;
// closing gaps instead would confirm messages that were never stored.
const MAX_STREAMS: usize = 500_000;
const MAX_RUNS: usize = 256;
/// A stream is quiet once it has had nothing new for this long.
const QUIET_AFTER: Millis = 2000;

/// A gateway, a device and one of its streams.
pub(crate) type StreamKey = (MemberId, MemberId, StreamId);

/// Numbers one connection of one device, from its hello on. It is 0 before any hello.
pub(crate) type Visit = u32;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Stream {
    sequences: Ranges,
    /// The end of the log when it last had a new message.
    last: Position,
    /// Only for a stream that this node reseals.
    #[serde(skip)]
    own: Option<Box<Own>>,
}

#[derive(Default)]
struct Own {
    /// `None` for heartbeats and QoS 0, which nobody asks for again.
    listing: Option<Listing>,
    /// The visit that brought its latest new messages, and their unbroken run.
    fresh: (Visit, u32, u32),
    /// The visit that brought its latest duplicates, and those.
    again: (Visit, Ranges),
}

/// What a survey needs to know of a stream.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    topic: Box<str>,
    /// None of its messages lies before this.
    first: Position,
    /// The gateway time of its last message. While it is quiet, no other stream has the same.
    time: Micros,
    /// When that message came, until it is found to be quiet.
    heard: Option<Millis>,
}

/// The part of a stream that someone wants.
pub(crate) struct Extent {
    /// How many of those messages were stored.
    pub count: u64,
    /// They lie within this.
    pub positions: RangeInclusive<Position>,
}

#[derive(Default)]
pub(crate) struct Seen {
    /// This node's id, once the log has said.
    pub node: Option<MemberId>,
    streams: HashMap<StreamKey, Stream>,
    /// Every listed stream is in one of these two.
    busy: Vec<StreamKey>,
    quiet: BTreeMap<Micros, StreamKey>,
    /// The highest key that `quiet` has had.
    quiet_until: Micros,
}

impl Seen {
    pub fn restore(streams: Vec<(StreamKey, Stream)>) -> Self {
        Self { streams: streams.into_iter().collect(), ..Self::default() }
    }

    pub fn snapshot(&self) -> Vec<(StreamKey, Stream)> {
        let copy =
            |it: &Stream| Stream { sequences: it.sequences.clone(), last: it.last, own: None };
        self.streams.iter().map(|(key, stream)| (*key, copy(stream))).collect()
    }

    pub fn listings(&self) -> Vec<(StreamKey, Listing)> {
        let listed = |(key, stream): (&StreamKey, &Stream)| Some((*key, stream.listing()?.clone()));
        self.streams.iter().filter_map(listed).collect()
    }

    pub fn restore_listings(&mut self, listings: Vec<(StreamKey, Listing)>) {
        for (key, listing) in listings {
            let Some(stream) = self.streams.get_mut(&key) else { continue };
            if listing.heard.is_some() {
                self.busy.push(key);
            } else {
                self.quiet.insert(listing.time, key);
                self.quiet_until = self.quiet_until.max(listing.time);
            }
            stream.own.get_or_insert_default().listing = Some(listing);
        }
    }

    pub fn contains(&self, header: &ChannelHeader) -> bool {
        let stream = self.streams.get(&key_of(header));
        stream.is_some_and(|stream| stream.sequences.contains(header.origin.sequence))
    }

    /// Records a message, and says whether it is new.
    pub fn insert(
        &mut self,
        header: &ChannelHeader,
        message: &Message<'_>,
        position: Position,
        visit: Visit,
    ) -> bool {
        if self.streams.len() >= MAX_STREAMS {
            self.forget_older_half();
        }
        let (key, sequence) = (key_of(header), header.origin.sequence);
        let stream = self.streams.entry(key).or_default();
        if !stream.sequences.insert(sequence) {
            return false;
        }
        let began = std::mem::replace(&mut stream.last, position) == 0;
        if stream.sequences.runs().len() > MAX_RUNS {
            let all = std::mem::take(&mut stream.sequences);
            for run in all.runs().skip(MAX_RUNS / 2) {
                stream.sequences.insert_run(*run.start(), *run.end());
            }
        }
        if self.node != Some(header.gateway) {
            return true;
        }
        let own = stream.own.get_or_insert_default();
        let (earlier, first, last) = own.fresh;
        let continues = earlier == visit && last.checked_add(1) == Some(sequence);
        own.fresh = (visit, if continues { first } else { sequence }, sequence);
        if !header.flags.has(Flags::HEARTBEAT) && !header.flags.has(Flags::BEST_EFFORT) {
            let listing = own.listing.get_or_insert_with(|| {
                let first = if began { position } else { 0 };
                Listing { topic: message.topic.into(), first, time: Micros::MAX, heard: None }
            });
            if listing.heard.replace(message.time).is_none() {
                self.quiet.remove(&listing.time);
                self.busy.push(key);
            }
            listing.time = header.gateway_time;
        }
        true
    }

    /// Records a duplicate, and says whether this visit has brought that message before. If an
    /// earlier connection may still be `trailing`, a first copy may have been that one's.
    pub fn repeats(&mut self, header: &ChannelHeader, visit: Visit, trailing: bool) -> bool {
        let Some(stream) = self.streams.get_mut(&key_of(header)) else { return false };
        let (own, sequence) = (stream.own.get_or_insert_default(), header.origin.sequence);
        if own.again.0 != visit || own.again.1.runs().len() > MAX_RUNS {
            own.again = (visit, Ranges::default());
        }
        let (brought, first, last) = own.fresh;
        !own.again.1.insert(sequence)
            || !trailing && brought == visit && (first..=last).contains(&sequence)
    }

    /// Where a run of a stream lies, if any of it was stored.
    pub fn extent(&self, key: &StreamKey, first: u32, last: u32) -> Option<Extent> {
        let stream = self.streams.get(key)?;
        let shared = |run: RangeInclusive<u32>| {
            (u64::from(last.min(*run.end())) + 1).saturating_sub(first.max(*run.start()).into())
        };
        let count = stream.sequences.runs().map(shared).sum();
        let positions = stream.listing().map_or(0, |listing| listing.first)..=stream.last;
        (count > 0).then_some(Extent { count, positions })
    }

    /// Lists as quiet the streams that have become so, in the order of their last messages.
    pub fn find_quiet(&mut self, now: Millis) {
        let streams = &mut self.streams;
        let heard = |key: &StreamKey| streams.get(key)?.listing()?.heard;
        let rests = |key: &mut StreamKey| heard(key).is_none_or(|at| at + QUIET_AFTER <= now);
        let mut found: Vec<StreamKey> = self.busy.extract_if(.., rests).collect();
        found.sort_by_cached_key(|key| (streams.get(key).map(|stream| stream.last), *key));
        for key in found {
            let own = streams.get_mut(&key).and_then(|stream| stream.own.as_mut());
            let Some(listing) = own.and_then(|own| own.listing.as_mut()) else { continue };
            // A survey goes on from a time, so no two may share one, and none may go back.
            self.quiet_until = listing.time.max(self.quiet_until + 1);
            (listing.time, listing.heard) = (self.quiet_until, None);
            self.quiet.insert(listing.time, key);
        }
    }

    /// The quiet streams that ended after `after`, oldest first, with when and where each did.
    pub fn quiet_after(&self, after: Micros) -> impl Iterator<Item = (Micros, Position, Tail)> {
        let later = self.quiet.range((Bound::Excluded(after), Bound::Unbounded));
        later.filter_map(|(&time, key @ &(_, device, id))| {
            let stream = self.streams.get(key)?;
            let (topic, last) = (stream.listing()?.topic.to_string(), stream.sequences.last()?);
            Some((time, stream.last, Tail { topic, device, stream: id, last }))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    /// Forgets the streams that have had nothing new since before `position`.
    pub fn forget_before(&mut self, position: Position) {
        self.streams.retain(|_, stream| stream.last >= position);
        self.unlist_forgotten();
    }

    fn forget_older_half(&mut self) {
        let mut ages: Vec<_> =
            self.streams.iter().map(|(key, stream)| (stream.last, *key)).collect();
        let (older, ..) = ages.select_nth_unstable(self.streams.len() / 2);
        for (_, key) in older {
            self.streams.remove(key);
        }
        self.unlist_forgotten();
    }

    fn unlist_forgotten(&mut self) {
        self.busy.retain(|key| self.streams.contains_key(key));
        self.quiet.retain(|_, key| self.streams.contains_key(key));
    }
}

impl Stream {
    fn listing(&self) -> Option<&Listing> {
        self.own.as_ref()?.listing.as_ref()
    }
}

#[inline]
fn key_of(header: &ChannelHeader) -> StreamKey {
    (header.gateway, header.origin.device, header.origin.stream)
}
