//! MQTT 5 properties (section 2.2.2), read in place.

use crate::codec::{self, Input};
use crate::{Error, Version};

/// The checked properties of one packet. Always empty in MQTT 3.1.1, and not written there.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

/// Properties being put together for a packet to send.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PropertyList(Vec<u8>);

/// The places where a property may appear, as bits.
pub(crate) mod place {
    pub(crate) const CONNECT: u16 = 1;
    pub(crate) const CONNACK: u16 = 1 << 1;
    pub(crate) const PUBLISH: u16 = 1 << 2;
    pub(crate) const WILL: u16 = 1 << 3;
    /// Every acknowledgement but CONNACK.
    pub(crate) const ACK: u16 = 1 << 4;
    pub(crate) const SUBSCRIBE: u16 = 1 << 5;
    pub(crate) const UNSUBSCRIBE: u16 = 1 << 6;
    pub(crate) const DISCONNECT: u16 = 1 << 7;
    pub(crate) const AUTH: u16 = 1 << 8;
    pub(crate) const ANY: u16 = u16::MAX;
}

macro_rules! properties {
    ($($id:literal $name:ident $getter:ident $type:ty, $form:ident, $($place:ident)|+, $doc:literal;)*) => {
        /// One property.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Property<'a> {
            $(#[doc = $doc] $name($type),)*
        }

        impl<'a> Properties<'a> {
            $(#[doc = $doc]
            pub fn $getter(self) -> Option<$type> {
                self.iter().find_map(|property| match property {
                    Property::$name(value) => Some(value),
                    _ => None,
                })
            })*
        }

        impl<'a> Property<'a> {
            /// The next property, with its identifier and the places that allow it.
            fn read(input: &mut Input<'a>) -> Result<(Self, u8, u16), Error> {
                match input.u8()? {
                    $($id => Ok((Self::$name(read::$form(input)?), $id, $(place::$place)|+)),)*
                    _ => Err(Error::Malformed("a property is unknown")),
                }
            }

            fn write(self, out: &mut Vec<u8>) -> Result<(), Error> {
                match self {
                    $(Self::$name(value) => {
                        out.push($id);
                        write::$form(out, value)
                    })*
                }
            }
        }
    };
}

properties! {
    0x01 PayloadIsText payload_is_text bool, flag, PUBLISH | WILL, "Payload Format Indicator.";
    0x02 MessageExpiry message_expiry u32, long, PUBLISH | WILL, "Message Expiry Interval, in seconds.";
    0x03 ContentType content_type &'a str, text, PUBLISH | WILL, "Content Type.";
    0x08 ResponseTopic response_topic &'a str, topic, PUBLISH | WILL, "Response Topic.";
    0x09 CorrelationData correlation_data &'a [u8], binary, PUBLISH | WILL, "Correlation Data.";
    0x0B SubscriptionId subscription_id u32, varint, PUBLISH | SUBSCRIBE, "Subscription Identifier. A PUBLISH may have several.";
    0x11 SessionExpiry session_expiry u32, long, CONNECT | CONNACK | DISCONNECT, "Session Expiry Interval, in seconds.";
    0x12 AssignedClientId assigned_client_id &'a str, text, CONNACK, "Assigned Client Identifier.";
    0x13 ServerKeepAlive server_keep_alive u16, short, CONNACK, "Server Keep Alive, in seconds.";
    0x15 AuthMethod auth_method &'a str, text, CONNECT | CONNACK | AUTH, "Authentication Method.";
    0x16 AuthData auth_data &'a [u8], binary, CONNECT | CONNACK | AUTH, "Authentication Data.";
    0x17 RequestProblemInfo request_problem_info bool, flag, CONNECT, "Request Problem Information.";
    0x18 WillDelay will_delay u32, long, WILL, "Will Delay Interval, in seconds.";
    0x19 RequestResponseInfo request_response_info bool, flag, CONNECT, "Request Response Information.";
    0x1A ResponseInfo response_info &'a str, text, CONNACK, "Response Information.";
    0x1C ServerReference server_reference &'a str, text, CONNACK | DISCONNECT, "Server Reference.";
    0x1F ReasonString reason_string &'a str, text, CONNACK | ACK | DISCONNECT | AUTH, "Reason String.";
    0x21 ReceiveMaximum receive_maximum u16, short, CONNECT | CONNACK, "Receive Maximum.";
    0x22 TopicAliasMaximum topic_alias_maximum u16, short, CONNECT | CONNACK, "Topic Alias Maximum.";
    0x23 TopicAlias topic_alias u16, short, PUBLISH, "Topic Alias.";
    0x24 MaximumQosIsOne maximum_qos_is_one bool, flag, CONNACK, "Maximum QoS: 1 if true, 0 if false, and 2 if absent.";
    0x25 RetainAvailable retain_available bool, flag, CONNACK, "Retain Available.";
    0x26 User first_user (&'a str, &'a str), pair, ANY, "User Property, a name and a value. There may be several.";
    0x27 MaximumPacketSize maximum_packet_size u32, long, CONNECT | CONNACK, "Maximum Packet Size.";
    0x28 WildcardsAvailable wildcards_available bool, flag, CONNACK, "Wildcard Subscription Available.";
    0x29 SubscriptionIdsAvailable subscription_ids_available bool, flag, CONNACK, "Subscription Identifiers Available.";
    0x2A SharedAvailable shared_available bool, flag, CONNACK, "Shared Subscription Available.";
}

impl<'a> Properties<'a> {
    /// No properties.
    pub const NONE: Self = Self(&[]);

    /// Checks bytes that [`as_bytes`](Self::as_bytes) gave earlier.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::check(bytes, place::ANY)
    }

    /// The encoded properties, without their length.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Each property, in the order sent.
    pub fn iter(self) -> impl Iterator<Item = Property<'a>> {
        let mut input = Input(self.0);
        std::iter::from_fn(move || Some(Property::read(&mut input).ok()?.0))
    }

    /// The value of the first user property with this name.
    pub fn user(self, name: &str) -> Option<&'a str> {
        self.iter().find_map(|property| match property {
            Property::User((key, value)) if key == name => Some(value),
            _ => None,
        })
    }

    #[inline]
    pub(crate) fn read(input: &mut Input<'a>, version: Version, place: u16) -> Result<Self, Error> {
        if version == Version::V311 {
            return Ok(Self::NONE);
        }
        match input.varint()? {
            0 => Ok(Self::NONE),
            len => Self::check(input.take(len as usize)?, place),
        }
    }

    #[inline]
    pub(crate) fn encoded_len(self, version: Version) -> usize {
        match version {
            Version::V311 => 0,
            Version::V5 => codec::varint_len(self.0.len()) + self.0.len(),
        }
    }

    #[inline]
    pub(crate) fn write(self, version: Version, out: &mut Vec<u8>) {
        if version == Version::V5 {
            codec::put_varint(out, self.0.len());
            out.extend_from_slice(self.0);
        }
    }

    fn check(bytes: &'a [u8], here: u16) -> Result<Self, Error> {
        let mut input = Input(bytes);
        let mut seen = 0u64;
        while !input.is_empty() {
            let (property, id, places) = Property::read(&mut input)?;
            if places & here == 0 {
                return Err(Error::Malformed("a property is in the wrong packet"));
            }
            let repeats = match property {
                Property::TopicAlias(0) => return Err(Error::ZeroAlias), // [MQTT-3.3.2-8]
                Property::ReceiveMaximum(0)
                | Property::MaximumPacketSize(0)
                | Property::SubscriptionId(0) => {
                    return Err(Error::Protocol("a property that cannot be 0 is 0"));
                }
                Property::User(_) => true,
                Property::SubscriptionId(_) => here != place::SUBSCRIBE,
                _ => false,
            };
            if !repeats && seen & (1 << id) != 0 {
                return Err(Error::Protocol("a property appears twice"));
            }
            seen |= 1 << id;
        }
        Ok(Self(bytes))
    }
}

/// Shows only the size, since properties can carry logins and patient data.
impl std::fmt::Debug for Properties<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Properties({} bytes)", self.0.len())
    }
}

impl PropertyList {
    /// A list of these properties. Fails if a value is too long for MQTT.
    pub fn new(properties: &[Property<'_>]) -> Result<Self, Error> {
        let mut list = Self::default();
        properties.iter().try_for_each(|&p| list.push(p))?;
        Ok(list)
    }

    /// Adds a property. Fails, and adds nothing, if its value is too long for MQTT.
    pub fn push(&mut self, property: Property<'_>) -> Result<(), Error> {
        let start = self.0.len();
        property.write(&mut self.0).inspect_err(|_| self.0.truncate(start))
    }

    /// Adds all the properties of another packet.
    pub fn extend(&mut self, properties: Properties<'_>) {
        self.0.extend_from_slice(properties.0);
    }

    /// Empties the list and keeps its memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The list, in the form that packets hold.
    pub fn as_properties(&self) -> Properties<'_> {
        Properties(&self.0)
    }
}

mod read {
    use super::{Error, Input};

    pub fn flag(input: &mut Input<'_>) -> Result<bool, Error> {
        match input.u8()? {
            value @ 0..=1 => Ok(value == 1),
            _ => Err(Error::Protocol("a property that is 0 or 1 is neither")),
        }
    }

    pub fn short(input: &mut Input<'_>) -> Result<u16, Error> {
        input.u16()
    }

    pub fn long(input: &mut Input<'_>) -> Result<u32, Error> {
        input.u32()
    }

    pub fn varint(input: &mut Input<'_>) -> Result<u32, Error> {
        input.varint()
    }

    pub fn text<'a>(input: &mut Input<'a>) -> Result<&'a str, Error> {
        input.string()
    }

    pub fn topic<'a>(input: &mut Input<'a>) -> Result<&'a str, Error> {
        input.topic()
    }

    pub fn binary<'a>(input: &mut Input<'a>) -> Result<&'a [u8], Error> {
        input.binary()
    }

    pub fn pair<'a>(input: &mut Input<'a>) -> Result<(&'a str, &'a str), Error> {
        Ok((input.string()?, input.string()?))
    }
}

mod write {
    use super::{Error, codec};
    pub(super) use codec::put_binary as binary;
    pub(super) use text as topic;

    pub fn flag(out: &mut Vec<u8>, value: bool) -> Result<(), Error> {
        out.push(value.into());
        Ok(())
    }

    pub fn short(out: &mut Vec<u8>, value: u16) -> Result<(), Error> {
        out.extend_from_slice(&value.to_be_bytes());
        Ok(())
    }

    pub fn long(out: &mut Vec<u8>, value: u32) -> Result<(), Error> {
        out.extend_from_slice(&value.to_be_bytes());
        Ok(())
    }

    pub fn varint(out: &mut Vec<u8>, value: u32) -> Result<(), Error> {
        if value >= 1 << 28 {
            return Err(Error::Protocol("a subscription identifier is over 28 bits"));
        }
        codec::put_varint(out, value as usize);
        Ok(())
    }

    pub fn text(out: &mut Vec<u8>, value: &str) -> Result<(), Error> {
        binary(out, value.as_bytes())
    }

    pub fn pair(out: &mut Vec<u8>, (name, value): (&str, &str)) -> Result<(), Error> {
        text(out, name)?;
        text(out, value)
    }
}
