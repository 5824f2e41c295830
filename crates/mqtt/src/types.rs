//! The small types that every packet shares.

use crate::Reason;

/// The protocol that a connection speaks, fixed by its CONNECT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// MQTT 3.1.1, which has no properties and few reason codes.
    V311,
    /// MQTT 5.0.
    V5,
}

/// How hard a message is tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QoS {
    /// QoS 0: never acknowledged.
    #[default]
    AtMostOnce = 0,
    /// QoS 1: sent until a PUBACK.
    AtLeastOnce = 1,
    /// QoS 2: handed over in two round trips.
    ExactlyOnce = 2,
}

impl QoS {
    /// The level with this number.
    #[inline]
    pub fn from_level(level: u8) -> Result<Self, Error> {
        match level {
            0 => Ok(Self::AtMostOnce),
            1 => Ok(Self::AtLeastOnce),
            2 => Ok(Self::ExactlyOnce),
            _ => Err(Error::Malformed("the QoS is above 2")),
        }
    }
}

/// Why a packet could not be read or written. A receiver closes the connection after any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The bytes are not an MQTT packet.
    #[error("malformed MQTT packet: {0}")]
    Malformed(&'static str),
    /// The packet parses, but the specification forbids it.
    #[error("MQTT protocol error: {0}")]
    Protocol(&'static str),
    /// A CONNECT asks for a protocol that is not spoken here.
    #[error("MQTT protocol level {0} is not supported; set the client to MQTT 3.1.1 or 5")]
    UnsupportedVersion(u8),
    /// A topic name holds a wildcard.
    #[error("a published topic holds `+` or `#`; wildcards belong only in subscriptions")]
    WildcardInTopic,
    /// A topic alias is zero.
    #[error("topic alias 0 is not allowed; aliases start at 1")]
    ZeroAlias,
    /// A packet or one of its fields is too long.
    #[error("{size} bytes is over the limit of {limit}; send less in one packet")]
    TooLarge {
        /// The size that was announced or asked for.
        size: usize,
        /// The most that is allowed.
        limit: usize,
    },
}

impl Error {
    /// The reason code that tells the peer about this error.
    pub fn reason(self) -> Reason {
        match self {
            Self::Malformed(_) => Reason::MALFORMED_PACKET,
            Self::Protocol(_) => Reason::PROTOCOL_ERROR,
            Self::UnsupportedVersion(_) => Reason::UNSUPPORTED_VERSION,
            Self::WildcardInTopic => Reason::TOPIC_NAME_INVALID,
            Self::ZeroAlias => Reason::TOPIC_ALIAS_INVALID,
            Self::TooLarge { .. } => Reason::PACKET_TOO_LARGE,
        }
    }
}
