//! What a reader has seen, kept across restarts.
//!
//! It is a log of [`Update`]s. Each holds the streams that changed, and each segment starts with
//! one that holds them all.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::HashMap;
use sealmq_store::{Cursor, Disk, Log};
use sealmq_wire::envelope::{Origin, StreamId};
use sealmq_wire::ranges::Ranges;
use sealmq_wire::{DAY, MemberId, Micros, versioned};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A stream is forgotten after this long, which is well past the brokers' default retention.
const MEMORY: Micros = 90 * DAY;
/// Past this many gaps in a stream, the oldest is given up, so that a lossy link costs no more: at
/// QoS 1, whose gaps can be repaired, and at QoS 0.
const MAX_GAPS: [usize; 2] = [16_384, 1024];
/// Past this many streams of one device, its oldest are forgotten early.
const MAX_STREAMS: usize = 200_000;
const SMALLEST_SEGMENT: u64 = 256 << 10;
/// The most streams in one record.
const CHUNK: usize = 4096;

pub(crate) type Key = (MemberId, StreamId);

#[derive(Default)]
pub(crate) struct Position {
    log: Option<Log>,
    streams: HashMap<Key, Seen>,
    changed: Vec<Key>,
    /// Each device's last gateway time on a forgotten stream. What is no newer may be a replay.
    horizons: HashMap<MemberId, Micros>,
    /// The size at which the segment is replaced.
    full_at: u64,
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct Seen {
    ranges: Ranges,
    last_time: Micros,
    #[serde(skip)]
    changed: bool,
}

#[derive(Serialize, Deserialize)]
struct Update {
    horizons: Vec<(MemberId, Micros)>,
    streams: Vec<(Key, Seen)>,
}

/// How a message stands to those seen before.
pub(crate) enum Novelty {
    Next,
    /// It fills a gap.
    Late,
    Duplicate,
    /// It is too old to tell.
    Forgotten,
    /// These are missing before it, and whether it is the first of its stream to be seen.
    After(RangeInclusive<u32>, bool),
}

impl Position {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self, Error> {
        let (log, _) = Log::open(disk)?;
        let (mut position, mut cursor) =
            (Self { full_at: SMALLEST_SEGMENT, ..Self::default() }, Cursor::at(0));
        while let Some(record) = cursor.next(&log)? {
            let update: Update = versioned::decode(record.body)
                .map_err(|error| Error::Corrupt("read position", error))?;
            position.horizons.extend(update.horizons);
            position.streams.extend(update.streams);
        }
        Ok(Self { log: Some(log), ..position })
    }

    pub fn judge(&self, origin: Origin, gateway_time: Micros) -> Novelty {
        let seen = self.streams.get(&(origin.device, origin.stream));
        if seen.is_some_and(|seen| seen.ranges.contains(origin.sequence)) {
            return Novelty::Duplicate;
        }
        if self.horizons.get(&origin.device).is_some_and(|horizon| gateway_time <= *horizon) {
            return Novelty::Forgotten;
        }
        match (seen.and_then(|seen| seen.ranges.last()), origin.sequence) {
            (None, 0) => Novelty::Next,
            (None, sequence) => Novelty::After(0..=sequence - 1, true),
            (Some(last), sequence) if sequence < last => Novelty::Late,
            (Some(last), sequence) if sequence - last > 1 => {
                Novelty::After(last + 1..=sequence - 1, false)
            }
            _ => Novelty::Next,
        }
    }

    /// One more than a stream's highest sequence number, and its latest gateway time.
    pub fn end_of(&self, key: Key) -> Option<(u32, Micros)> {
        let seen = self.streams.get(&key)?;
        Some((seen.ranges.last()?.saturating_add(1), seen.last_time))
    }

    /// The runs within `wanted` that have not been seen.
    pub fn missing(&self, key: Key, wanted: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let runs = self.streams.get(&key).into_iter().flat_map(|seen| seen.ranges.runs());
        let mut from = wanted.start;
        let before = move |run: RangeInclusive<u32>| {
            let missing = from..wanted.end.min(*run.start());
            from = from.max(run.end().saturating_add(1));
            missing
        };
        runs.chain([u32::MAX..=u32::MAX]).map(before).filter(|missing| !missing.is_empty())
    }

    /// Says whether an old gap had to be given up.
    pub fn record(&mut self, origin: Origin, gateway_time: Micros, best_effort: bool) -> bool {
        let key = (origin.device, origin.stream);
        let seen = self.streams.entry(key).or_default();
        seen.ranges.insert(origin.sequence);
        seen.last_time = seen.last_time.max(gateway_time);
        let crowded = seen.ranges.runs().len() > MAX_GAPS[usize::from(best_effort)];
        if let Some(gap) = crowded.then(|| seen.ranges.gaps().next()).flatten() {
            seen.ranges.insert_run(*gap.start(), *gap.end());
        }
        if !std::mem::replace(&mut seen.changed, true) {
            self.changed.push(key);
        }
        crowded
    }

    /// Makes it durable.
    pub fn commit(&mut self, now: Micros) -> Result<(), Error> {
        let full = self.log.as_ref().is_some_and(|log| log.end() - log.start() >= self.full_at);
        if full {
            self.forget_old(now);
            self.changed = self.streams.keys().copied().collect();
        }
        if let Some(log) = self.log.as_mut().filter(|_| full) {
            log.roll()?;
        }
        let mut horizons = full.then(|| self.horizons.clone().into_iter().collect());
        while !self.changed.is_empty() || horizons.is_some() {
            let keys = self.changed.drain(self.changed.len().saturating_sub(CHUNK)..);
            let streams = keys.filter_map(|key| {
                let seen = self.streams.get_mut(&key)?;
                seen.changed = false;
                Some((key, seen.clone()))
            });
            let update = Update {
                horizons: horizons.take().unwrap_or_default(),
                streams: streams.collect(),
            };
            if let Some(log) = &mut self.log {
                log.append(&[&versioned::encode(&update)]);
            }
        }
        let Some(log) = &mut self.log else { return Ok(()) };
        log.sync()?;
        if full {
            log.remove_before(log.active().start)?;
            self.full_at = SMALLEST_SEGMENT + 4 * (log.end() - log.start());
        }
        Ok(())
    }

    fn forget_old(&mut self, now: Micros) {
        // One wrong clock, the reader's or a gateway's, must not be enough to forget a stream.
        let newest = self.streams.values().map(|seen| seen.last_time).max().unwrap_or_default();
        let mut times: HashMap<MemberId, Vec<Micros>> = HashMap::default();
        self.streams
            .iter()
            .for_each(|((device, _), seen)| times.entry(*device).or_default().push(seen.last_time));
        times.retain(|_, times| times.len() > MAX_STREAMS);
        times.values_mut().for_each(|times| times.sort_unstable_by(|a, b| b.cmp(a)));
        let is_old = |(device, _): &Key, seen: &mut Seen| {
            seen.last_time + MEMORY < now.min(newest)
                || times.get(device).is_some_and(|times| seen.last_time <= times[MAX_STREAMS])
        };
        for ((device, _), seen) in self.streams.extract_if(is_old) {
            let horizon = self.horizons.entry(device).or_default();
            *horizon = seen.last_time.max(*horizon);
        }
    }
}
