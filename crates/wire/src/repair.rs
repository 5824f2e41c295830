//! Gap repair. A reader signs a [`Resend`]; the gateway's vault checks its rights and gives its
//! broker an [`Order`]; the broker publishes the stored envelopes to the reader's inbox, on
//! `data/GATEWAY_ID/TOPIC`, and then a [`Resent`] on `resent/GATEWAY_ID`. All of it goes at QoS 0,
//! since the reader asks again for whatever it still lacks.

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::envelope::StreamId;
use crate::{MemberId, Micros};

/// The most wants in one request.
pub const MAX_WANTS: usize = 32;
/// The most envelopes in one answer: half of Mosquitto's default queue.
pub const MAX_ENVELOPES: usize = 500;
/// An answer ends once it has passed this many bytes.
pub const MAX_BYTES: usize = 1 << 20;
/// The most tails in one answer.
pub const MAX_TAILS: usize = 256;

/// What a reader asks of one gateway.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resend {
    /// The gateway.
    pub gateway: MemberId,
    /// Random, and repeated in the answer.
    pub nonce: u64,
    /// The messages that it lacks.
    pub wants: Vec<Want>,
    /// Asks which streams on its filters have gone quiet, since a broker may have dropped their
    /// ends, or all of them.
    pub survey: Option<Survey>,
}

/// A run of one stream's messages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Want {
    /// The stream's topic.
    pub topic: String,
    /// Its device.
    pub device: MemberId,
    /// The stream.
    pub stream: StreamId,
    /// The first sequence number.
    pub first: u32,
    /// The last.
    pub last: u32,
    /// Only what was resealed at this gateway time or later is wanted.
    pub since: Micros,
}

/// A question about streams that have gone quiet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// The reader's filters.
    pub filters: Vec<String>,
    /// Only streams whose last message has a later gateway time are wanted.
    pub after: Micros,
}

/// A request that the vault has found to be within its reader's rights.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The node that added the reader.
    pub home: String,
    /// The reader's name.
    pub reader: String,
    /// What it asks.
    pub resend: Resend,
}

/// The end of an answer. Nothing vouches for it, so it only decides when the reader asks again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resent {
    /// The request's nonce.
    pub nonce: u64,
    /// How many envelopes were sent for each want.
    pub sent: Vec<u32>,
    /// Whether the answer stopped at a limit, so that a want may have more than was sent.
    pub cut: bool,
    /// The quiet streams, oldest first.
    pub tails: Vec<Tail>,
    /// The `after` of the next survey.
    pub surveyed: Micros,
}

/// The end of a stream of QoS 1 readings that has had nothing for two seconds, and that the
/// gateway's uplink has taken whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tail {
    /// Its topic.
    pub topic: String,
    /// Its device.
    pub device: MemberId,
    /// The stream.
    pub stream: StreamId,
    /// Its highest sequence number.
    pub last: u32,
}
