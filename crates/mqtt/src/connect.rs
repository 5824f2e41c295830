//! CONNECT and CONNACK.

use std::fmt;

use crate::codec::{Input, put_binary};
use crate::frame::put_packet;
use crate::properties::place;
use crate::{Error, Properties, QoS, Reason, Version};

/// A CONNECT packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Connect<'a> {
    /// The protocol for the rest of the connection.
    pub version: Version,
    /// The session's name. If empty, the server picks one.
    pub client_id: &'a str,
    /// Whether to discard any earlier session. In 3.1.1, the new one also ends with the connection.
    pub clean_start: bool,
    /// The longest that the client will stay silent, in seconds; 0 for no limit.
    pub keep_alive: u16,
    /// What to publish if the connection ends without a DISCONNECT.
    pub will: Option<Will<'a>>,
    /// The user name.
    pub username: Option<&'a str>,
    /// The password.
    pub password: Option<&'a [u8]>,
    /// MQTT 5 properties.
    pub properties: Properties<'a>,
}

/// The message that a server publishes for a client that vanished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Will<'a> {
    /// Where it is published.
    pub topic: &'a str,
    /// The message.
    pub payload: &'a [u8],
    /// The quality of service.
    pub qos: QoS,
    /// Whether it is retained.
    pub retain: bool,
    /// MQTT 5 properties, the will delay among them.
    pub properties: Properties<'a>,
}

/// A CONNACK packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnAck<'a> {
    /// Whether the server resumed an earlier session.
    pub session_present: bool,
    /// The outcome. For 3.1.1 it is the nearest of that version's five return codes.
    pub reason: Reason,
    /// MQTT 5 properties.
    pub properties: Properties<'a>,
}

impl<'a> Connect<'a> {
    /// A clean start with no keep-alive, will, login or properties.
    pub fn new(version: Version, client_id: &'a str) -> Self {
        Self {
            version,
            client_id,
            clean_start: true,
            keep_alive: 0,
            will: None,
            username: None,
            password: None,
            properties: Properties::NONE,
        }
    }

    /// Appends the packet to `out`. Fails, and appends nothing, if a field is too long for MQTT.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), Error> {
        let will_flags = |will: Will| 4 | (will.qos as u8) << 3 | u8::from(will.retain) << 5;
        let flags = u8::from(self.clean_start) << 1
            | self.will.map_or(0, will_flags)
            | u8::from(self.password.is_some()) << 6
            | u8::from(self.username.is_some()) << 7;
        let level = if self.version == Version::V5 { 5 } else { 4 };
        put_packet(out, 0x10, |out| {
            put_binary(out, b"MQTT")?;
            out.extend_from_slice(&[level, flags]);
            out.extend_from_slice(&self.keep_alive.to_be_bytes());
            self.properties.write(self.version, out);
            put_binary(out, self.client_id.as_bytes())?;
            if let Some(will) = self.will {
                will.properties.write(self.version, out);
                put_binary(out, will.topic.as_bytes())?;
                put_binary(out, will.payload)?;
            }
            let login = [self.username.map(str::as_bytes), self.password];
            login.iter().flatten().try_for_each(|f| put_binary(out, f))
        })
    }

    /// The version that the body of a CONNECT asks for, even if the rest of it is malformed.
    pub fn version_of(body: &[u8]) -> Result<Version, Error> {
        read_version(&mut Input(body))
    }

    /// Reads the body of a CONNECT.
    pub fn decode(body: &'a [u8]) -> Result<Self, Error> {
        let mut input = Input(body);
        let version = read_version(&mut input)?;
        let flags = input.u8()?;
        let flag = |bit: u8| flags & (1 << bit) != 0;
        if flag(0) {
            return Err(Error::Malformed("the reserved flag is set")); // [MQTT-3.1.2-3]
        }
        if !flag(2) && flags & 0x38 != 0 {
            return Err(Error::Malformed("will flags are set with no will")); // [MQTT-3.1.2-11]
        }
        if version == Version::V311 && flag(6) && !flag(7) {
            return Err(Error::Malformed("a password has no user name")); // 3.1.1 [MQTT-3.1.2-22]
        }
        let keep_alive = input.u16()?;
        let properties = Properties::read(&mut input, version, place::CONNECT)?;
        if properties.auth_data().is_some() && properties.auth_method().is_none() {
            return Err(Error::Protocol("authentication data has no method"));
        }
        let client_id = input.string()?;
        let will = match flag(2) {
            false => None,
            true => Some(Will {
                properties: Properties::read(&mut input, version, place::WILL)?,
                topic: input.topic()?,
                payload: input.binary()?,
                qos: QoS::from_level((flags >> 3) & 3)?,
                retain: flag(5),
            }),
        };
        if will.is_some_and(|will| will.topic.is_empty()) {
            return Err(Error::Protocol("the will's topic is empty")); // [MQTT-4.7.3-1]
        }
        let connect = Self {
            version,
            client_id,
            clean_start: flag(1),
            keep_alive,
            will,
            username: flag(7).then(|| input.string()).transpose()?,
            password: flag(6).then(|| input.binary()).transpose()?,
            properties,
        };
        input.finish().map(|()| connect)
    }
}

/// Leaves out the login and the will's message.
impl fmt::Debug for Connect<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connect")
            .field("version", &self.version)
            .field("client_id", &self.client_id)
            .field("clean_start", &self.clean_start)
            .field("keep_alive", &self.keep_alive)
            .field("will_topic", &self.will.map(|will| will.topic))
            .finish_non_exhaustive()
    }
}

/// The meaning of each 3.1.1 return code, by its number.
const RETURN_CODES: [Reason; 6] = [
    Reason::SUCCESS,
    Reason::UNSUPPORTED_VERSION,
    Reason::CLIENT_ID_INVALID,
    Reason::SERVER_UNAVAILABLE,
    Reason::BAD_CREDENTIALS,
    Reason::NOT_AUTHORIZED,
];

impl<'a> ConnAck<'a> {
    /// Appends the packet to `out`.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), Error> {
        let code = match version {
            Version::V5 => self.reason.0,
            Version::V311 => {
                let exact = RETURN_CODES.iter().position(|&code| code == self.reason);
                exact.unwrap_or(3) as u8
            }
        };
        put_packet(out, 0x20, |out| {
            out.extend_from_slice(&[self.session_present.into(), code]);
            self.properties.write(version, out);
            Ok(())
        })
    }

    pub(crate) fn decode(body: &'a [u8], version: Version) -> Result<Self, Error> {
        let mut input = Input(body);
        let (flags, code) = (input.u8()?, input.u8()?);
        if flags > 1 {
            return Err(Error::Malformed("reserved flags are set")); // [MQTT-3.2.2-1]
        }
        // A 3.1.1 server answers an MQTT 5 client in its own format.
        let version = if input.is_empty() && code == 1 { Version::V311 } else { version };
        let reason = match version {
            Version::V5 if code == 0 || code >= 0x80 => Some(Reason(code)),
            Version::V5 => None,
            Version::V311 => RETURN_CODES.get(usize::from(code)).copied(),
        };
        let ack = Self {
            session_present: flags == 1,
            reason: reason.ok_or(Error::Malformed("the return code is unknown"))?,
            properties: Properties::read(&mut input, version, place::CONNACK)?,
        };
        input.finish().map(|()| ack)
    }
}

fn read_version(input: &mut Input<'_>) -> Result<Version, Error> {
    match (input.binary()?, input.u8()?) {
        (b"MQTT", 4) => Ok(Version::V311),
        (b"MQTT", 5) => Ok(Version::V5),
        (b"MQTT" | b"MQIsdp", level) => Err(Error::UnsupportedVersion(level)),
        _ => Err(Error::Malformed("the protocol name is not MQTT")),
    }
}
