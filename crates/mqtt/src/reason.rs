//! Reason codes (MQTT 5, section 2.4).

use std::fmt;

/// An MQTT 5 reason code. The return codes of 3.1.1 are translated to and from these.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reason(pub u8);

macro_rules! reasons {
    ($($code:literal $name:ident $text:literal,)*) => {
        impl Reason {
            $(#[doc = concat!("`", stringify!($code), "`: ", $text, ".")]
            pub const $name: Self = Self($code);)*

            /// The specification's name for this code.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($code => $text,)*
                    _ => "unknown reason",
                }
            }
        }
    };
}

reasons! {
    0x00 SUCCESS "success",
    0x01 GRANTED_QOS_1 "granted QoS 1",
    0x02 GRANTED_QOS_2 "granted QoS 2",
    0x04 DISCONNECT_WITH_WILL "disconnect with will",
    0x10 NO_MATCHING_SUBSCRIBERS "no matching subscribers",
    0x11 NO_SUBSCRIPTION_EXISTED "no subscription existed",
    0x18 CONTINUE_AUTHENTICATION "continue authentication",
    0x19 REAUTHENTICATE "re-authenticate",
    0x80 UNSPECIFIED_ERROR "unspecified error",
    0x81 MALFORMED_PACKET "malformed packet",
    0x82 PROTOCOL_ERROR "protocol error",
    0x83 IMPLEMENTATION_ERROR "implementation specific error",
    0x84 UNSUPPORTED_VERSION "unsupported protocol version",
    0x85 CLIENT_ID_INVALID "client identifier not valid",
    0x86 BAD_CREDENTIALS "bad user name or password",
    0x87 NOT_AUTHORIZED "not authorized",
    0x88 SERVER_UNAVAILABLE "server unavailable",
    0x89 SERVER_BUSY "server busy",
    0x8A BANNED "banned",
    0x8B SHUTTING_DOWN "server shutting down",
    0x8C BAD_AUTH_METHOD "bad authentication method",
    0x8D KEEP_ALIVE_TIMEOUT "keep alive timeout",
    0x8E SESSION_TAKEN_OVER "session taken over",
    0x8F TOPIC_FILTER_INVALID "topic filter invalid",
    0x90 TOPIC_NAME_INVALID "topic name invalid",
    0x91 PACKET_ID_IN_USE "packet identifier in use",
    0x92 PACKET_ID_NOT_FOUND "packet identifier not found",
    0x93 RECEIVE_MAXIMUM_EXCEEDED "receive maximum exceeded",
    0x94 TOPIC_ALIAS_INVALID "topic alias invalid",
    0x95 PACKET_TOO_LARGE "packet too large",
    0x96 RATE_TOO_HIGH "message rate too high",
    0x97 QUOTA_EXCEEDED "quota exceeded",
    0x98 ADMINISTRATIVE_ACTION "administrative action",
    0x99 PAYLOAD_FORMAT_INVALID "payload format invalid",
    0x9A RETAIN_NOT_SUPPORTED "retain not supported",
    0x9B QOS_NOT_SUPPORTED "QoS not supported",
    0x9C USE_ANOTHER_SERVER "use another server",
    0x9D SERVER_MOVED "server moved",
    0x9E SHARED_NOT_SUPPORTED "shared subscriptions not supported",
    0x9F CONNECTION_RATE_EXCEEDED "connection rate exceeded",
    0xA0 MAXIMUM_CONNECT_TIME "maximum connect time",
    0xA1 SUBSCRIPTION_IDS_NOT_SUPPORTED "subscription identifiers not supported",
    0xA2 WILDCARDS_NOT_SUPPORTED "wildcard subscriptions not supported",
}

impl Reason {
    /// Whether this code reports a failure.
    #[inline]
    pub fn is_error(self) -> bool {
        self.0 >= 0x80
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (0x{:02X})", self.name(), self.0)
    }
}

impl fmt::Debug for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
