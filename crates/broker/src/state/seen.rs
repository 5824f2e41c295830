//! Which messages are already stored, so that a resend or a replay is not stored twice.

use foldhash::HashMap;
use sealmq_store::Position;
use sealmq_wire::MemberId;
use sealmq_wire::envelope::{ChannelHeader, StreamId};
use sealmq_wire::ranges::Ranges;
use serde::{Deserialize, Serialize};

// Both limits forget the oldest part. That lets a duplicate through, which readers discard;
// closing gaps instead would confirm messages that were never stored.
const MAX_STREAMS: usize = 500_000;
const MAX_RUNS: usize = 256;

/// A gateway, a device and one of its streams.
pub(crate) type StreamKey = (MemberId, MemberId, StreamId);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stream {
    sequences: Ranges,
    /// The end of the log when it last had a new message.
    last: Position,
}

#[derive(Default)]
pub(crate) struct Seen(HashMap<StreamKey, Stream>);

impl Seen {
    pub fn restore(streams: Vec<(StreamKey, Stream)>) -> Self {
        Self(streams.into_iter().collect())
    }

    pub fn snapshot(&self) -> Vec<(StreamKey, Stream)> {
        self.0.iter().map(|(key, stream)| (*key, stream.clone())).collect()
    }

    pub fn contains(&self, header: &ChannelHeader) -> bool {
        let stream = self.0.get(&(header.gateway, header.origin.device, header.origin.stream));
        stream.is_some_and(|stream| stream.sequences.contains(header.origin.sequence))
    }

    /// Records a message, and says whether it is new.
    pub fn insert(&mut self, header: &ChannelHeader, position: Position) -> bool {
        if self.0.len() >= MAX_STREAMS {
            self.forget_older_half();
        }
        let origin = header.origin;
        let stream = self.0.entry((header.gateway, origin.device, origin.stream)).or_default();
        if !stream.sequences.insert(origin.sequence) {
            return false;
        }
        stream.last = position;
        if stream.sequences.runs().len() > MAX_RUNS {
            let all = std::mem::take(&mut stream.sequences);
            for run in all.runs().skip(MAX_RUNS / 2) {
                stream.sequences.insert_run(*run.start(), *run.end());
            }
        }
        true
    }

    /// Forgets the streams that have had nothing new since before `position`.
    pub fn forget_before(&mut self, position: Position) {
        self.0.retain(|_, stream| stream.last >= position);
    }

    fn forget_older_half(&mut self) {
        let mut ages: Vec<_> = self.0.iter().map(|(key, stream)| (stream.last, *key)).collect();
        let (older, ..) = ages.select_nth_unstable(self.0.len() / 2);
        for (_, key) in older {
            self.0.remove(key);
        }
    }
}
