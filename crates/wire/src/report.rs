//! What a broker tells its own vault, which signs it into [bulletins](crate::bulletin). A broker
//! could lie here, so a report decides no right and moves no key.

use alloc::{string::String, vec::Vec};
use core::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::MemberId;
use crate::bulletin::Threat;

/// The topic of the item that carries a [`Report`]. No peer may publish on it: `~` is in no name.
pub const TOPIC: &str = "_sealmq/~/report";
/// The most sightings in one report.
pub const MAX_SIGHTINGS: usize = 64;

/// A broker's state. It sends one to a vault that attaches, and then at most one a second, when
/// there is something new to say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The conditions that degrade it, each with its cause and the next step.
    pub problems: Vec<String>,
    /// The bytes of its log that its uplink has yet to take.
    pub queued_bytes: u64,
    /// The age of the oldest message among them.
    pub oldest_queued_ms: Option<u64>,
    /// What it has met since the last report.
    pub sightings: Vec<Sighting>,
}

/// Something that may be an attack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// Its kind.
    pub kind: Threat,
    /// The identity that was used or claimed.
    pub identity: Option<MemberId>,
    /// Where it came from.
    pub address: Option<IpAddr>,
    /// How often.
    pub count: u64,
}
