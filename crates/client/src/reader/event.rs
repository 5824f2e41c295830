//! What a reader hands to its caller.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use sealmq_wire::bulletin::{GatewayStatus, Health, SecurityEvent};
use sealmq_wire::envelope::{Origin, StreamId};
use sealmq_wire::{Micros, Refusal};

/// A reading, or something to know about the readings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// An authentic reading that this reader has not had before.
    Message(Message),
    /// Something that an operator should be shown.
    Notice(Notice),
}

/// An authentic reading.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Its topic.
    pub topic: Arc<str>,
    /// The bytes that the device published.
    pub payload: Vec<u8>,
    /// Its identity, which is the same however often it is sent.
    pub origin: Origin,
    /// The name of the device or client that published it.
    pub source: Arc<str>,
    /// The name of the gateway that resealed and signed it.
    pub gateway: Arc<str>,
    /// When the device sealed it, in microseconds since 1970.
    pub device_time: Micros,
    /// When the gateway resealed it.
    pub gateway_time: Micros,
    /// Whether the device had its time from a gateway. If not, go by `gateway_time`.
    pub trusted_time: bool,
    /// Whether its time is trusted and within five seconds of this reader's clock.
    pub live: bool,
    /// Whether later messages of its stream came first. It fills a gap that was reported, and is
    /// not the topic's latest value.
    pub late: bool,
    /// Whether it was published to be retained.
    pub retain: bool,
    /// Whether it was published at QoS 0.
    pub best_effort: bool,
    /// Whether an unmodified client sent it as plaintext, so that only the broker vouches for it.
    pub attested: bool,
    /// Whether it was published as an alarm, which may overtake its stream.
    pub urgent: bool,
}

/// Something that an operator should be shown.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// Messages are missing. The reader asks their gateway for them.
    Gap(Gap),
    /// Every message that was reported missing from this stream has now come.
    Repaired {
        /// The name of the device.
        source: Arc<str>,
        /// The topic.
        topic: Arc<str>,
        /// The stream.
        stream: StreamId,
    },
    /// A device promised another message on this topic, and neither a reading nor a heartbeat came.
    Silent {
        /// The name of the device.
        source: Arc<str>,
        /// The topic.
        topic: Arc<str>,
    },
    /// A device that was silent on this topic has been heard again.
    Heard {
        /// The name of the device.
        source: Arc<str>,
        /// The topic.
        topic: Arc<str>,
    },
    /// A gateway has become degraded or down, or is online again after that.
    Gateway(Gateway),
    /// A gateway has met something that may be an attack.
    Security(SecurityEvent),
    /// A message or key did not verify, and was discarded.
    Refused {
        /// The topic that it came on, which nothing vouches for.
        topic: String,
        /// Why.
        refusal: Refusal,
    },
    /// Messages on this topic are held until their gateway sends the key.
    WaitingForKey(String),
    /// An unmodified client publishes on this topic, and this reader did not ask for such messages.
    AttestedSkipped(String),
    /// The connection has ended, for this reason. The reader is connecting again.
    Disconnected(String),
    /// The reader is subscribed again.
    Reconnected,
}

/// A run of messages that did not arrive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gap {
    /// The name of the device.
    pub source: Arc<str>,
    /// The topic.
    pub topic: Arc<str>,
    /// The stream.
    pub stream: StreamId,
    /// The missing sequence numbers.
    pub missing: RangeInclusive<u32>,
    /// Whether they precede all that this reader has had of the stream, as when it joins late.
    pub at_start: bool,
}

/// A gateway, as a reader sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gateway {
    /// Its name.
    pub name: Arc<str>,
    /// What it last said of itself, or down once it has missed two intervals.
    pub health: Health,
    /// Its latest status, if one has come.
    pub status: Option<GatewayStatus>,
}

/// What a reader has met since it was opened.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReaderCounters {
    /// Messages handed over.
    pub delivered: u64,
    /// Replays and resends that were dropped.
    pub duplicates: u64,
    /// Messages reported missing from within a stream.
    pub missing: u64,
    /// Messages from unmodified clients that were passed over.
    pub attested_skipped: u64,
    /// Messages and keys that did not verify, by reason.
    pub refused: BTreeMap<Refusal, u64>,
}

/// Leaves out the payload, which is patient data.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Message");
        fields
            .field("topic", &self.topic)
            .field("origin", &self.origin)
            .field("len", &self.payload.len());
        fields.finish_non_exhaustive()
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gap(Gap { source, topic, missing, at_start: true, .. }) => {
                write!(
                    f,
                    "joined {source} on {topic} after its first {} messages",
                    missing.end() + 1
                )
            }
            Self::Gap(Gap { source, topic, missing, .. }) => {
                write!(
                    f,
                    "gap: messages {} to {} from {source} on {topic} are missing",
                    missing.start(),
                    missing.end()
                )
            }
            Self::Repaired { source, topic, .. } => {
                write!(f, "repaired: nothing more from {source} on {topic} is missing")
            }
            Self::Silent { source, topic } => write!(f, "{source} has gone silent on {topic}"),
            Self::Heard { source, topic } => write!(f, "{source} is heard again on {topic}"),
            Self::Gateway(Gateway { name, health, status }) => {
                write!(f, "gateway {name} is {health}")?;
                let why = status.iter().filter(|_| *health == Health::Degraded);
                why.flat_map(|it| &it.why).try_for_each(|why| write!(f, "; {}", why.escape_debug()))
            }
            Self::Security(event) => write!(f, "security: {event}"),
            Self::Refused { topic, refusal } => {
                write!(f, "refused a message on {}: {refusal}", topic.escape_debug())
            }
            Self::WaitingForKey(topic) => write!(
                f,
                "holding messages on {topic} until their gateway sends the key; check its uplink"
            ),
            Self::AttestedSkipped(topic) => {
                write!(
                    f,
                    "skipping {topic}: an unmodified client publishes there, and attested messages were not asked for (--attested)"
                )
            }
            Self::Disconnected(cause) => write!(f, "disconnected: {cause}; connecting again"),
            Self::Reconnected => f.write_str("connected again"),
        }
    }
}
