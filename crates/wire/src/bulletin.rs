//! What a gateway tells the whole site about itself. These are signed JSON, so that any MQTT client
//! can show them. They hold no reading and no reading's topic.
//!
//! | Topic | Carries |
//! |---|---|
//! | `hospital/NODE/broker/status` | a [`GatewayStatus`], retained, at QoS 0 |
//! | `hospital/NODE/broker/security` | a [`SecurityEvent`], at QoS 1 |

use alloc::{format, string::String, vec::Vec};
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::message::Statement;
pub use crate::topic::bulletin as split;
use crate::{Micros, SECOND};

/// How often a gateway publishes its status.
pub const INTERVAL: Micros = 10 * SECOND;
/// A gateway is down once it has missed two intervals. The last second allows for the journey.
pub const DOWN_AFTER: Micros = 2 * INTERVAL + SECOND;
/// The longest bulletin that anyone reads.
pub const MAX_LEN: usize = 8 << 10;
/// The last level of a status's topic.
pub const STATUS: &str = "status";
/// The last level of a security event's topic.
pub const SECURITY: &str = "security";

/// A gateway's heartbeat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayStatus {
    /// The gateway's name.
    pub id: String,
    /// When it was signed. It rises with each one.
    pub time: Micros,
    /// Online or degraded.
    pub status: Health,
    /// Why it is degraded.
    pub why: Vec<String>,
    /// The version of the policy that it holds.
    pub policy_version: u64,
    /// How many devices it has heard from in the last two intervals.
    pub devices: u64,
    /// The bytes of its log that its uplink has yet to take.
    pub queued_bytes: u64,
    /// The age of the oldest message among them.
    pub oldest_queued_ms: Option<u64>,
}

/// How a gateway is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Nothing is wrong.
    Online,
    /// It runs, and something needs attention.
    Degraded,
    /// Its status has stopped coming. Only an observer says this.
    Down,
}

/// Something that a gateway has met and that may be an attack.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecurityEvent {
    /// The gateway's name.
    pub id: String,
    /// When it was signed. It rises with each one.
    pub time: Micros,
    /// What it met.
    pub kind: Threat,
    /// The identity that was used or claimed, if the policy has it.
    pub identity: Option<String>,
    /// The IP address that it came from, if the broker knows.
    pub address: Option<String>,
    /// How often it has happened since the last event like this one.
    pub count: u64,
}

/// The kinds of [`SecurityEvent`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Threat {
    /// A message was altered or forged.
    BadTag,
    /// A stored message came again, and no reconnection explains it.
    Replay,
    /// Logins or enrolments failed.
    GuessedLogin,
    /// An identity asked for a topic that is not its own.
    ForbiddenTopic,
    /// One identity is in use in two places.
    TwoPlaces,
    /// A device sends far more messages than it used to.
    UnusualRate,
    /// A device sends far larger messages than it used to.
    UnusualSize,
}

/// A bulletin's topic, or with `+` for `node` a filter.
pub fn topic(node: &str, kind: &str) -> String {
    format!("hospital/{node}/broker/{kind}")
}

impl GatewayStatus {
    /// Whether this is news to an observer that holds `last` and whose clock says `now`. Its time
    /// must rise, except to undo a clock that was ahead.
    pub fn follows(&self, last: Option<&Self>, now: Micros) -> bool {
        let recent = self.time.abs_diff(now) <= DOWN_AFTER;
        last.is_none_or(|last| self.time > last.time || (recent && last.time > now + DOWN_AFTER))
    }
}

impl Statement for GatewayStatus {
    const PURPOSE: &'static str = STATUS;
}

impl Statement for SecurityEvent {
    const PURPOSE: &'static str = SECURITY;
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Online => "online",
            Self::Degraded => "degraded",
            Self::Down => "down",
        })
    }
}

impl fmt::Display for SecurityEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            Threat::BadTag => "an altered or forged message",
            Threat::Replay => "a replayed message",
            Threat::GuessedLogin => "a failed login",
            Threat::ForbiddenTopic => "a forbidden topic",
            Threat::TwoPlaces => "one identity in two places",
            Threat::UnusualRate => "an unusual rate of messages",
            Threat::UnusualSize => "an unusually large message",
        };
        write!(f, "{} met {what}", self.id)?;
        self.identity.iter().try_for_each(|name| write!(f, ", as {}", name.escape_debug()))?;
        self.address
            .iter()
            .try_for_each(|address| write!(f, ", from {}", address.escape_debug()))?;
        if self.count > 1 { write!(f, ", {} times", self.count) } else { Ok(()) }
    }
}
