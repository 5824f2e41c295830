//! SUBSCRIBE, UNSUBSCRIBE and their acknowledgements.

use crate::codec::{Input, put_binary};
use crate::frame::put_packet;
use crate::properties::place;
use crate::{Error, Properties, QoS, Reason, Version};

/// A SUBSCRIBE packet. The syntax of its filters is left to the server, which answers each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscribe<'a> {
    /// The packet identifier, never 0.
    pub id: u16,
    /// At least one filter.
    pub filters: Vec<(&'a str, SubscribeOptions)>,
    /// MQTT 5 properties, the subscription identifier among them.
    pub properties: Properties<'a>,
}

/// How one filter is subscribed. MQTT 3.1.1 carries only the QoS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubscribeOptions {
    /// The highest QoS to deliver at.
    pub qos: QoS,
    /// Leave out what this client itself published.
    pub no_local: bool,
    /// Keep the retain flag on live messages.
    pub retain_as_published: bool,
    /// When to send the retained values that match.
    pub retain_handling: RetainHandling,
}

/// When a subscription is sent the retained values that match it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetainHandling {
    /// On every SUBSCRIBE.
    #[default]
    Always = 0,
    /// Only if the session did not have the subscription.
    IfNew = 1,
    /// Never.
    Never = 2,
}

/// An UNSUBSCRIBE packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsubscribe<'a> {
    /// The packet identifier, never 0.
    pub id: u16,
    /// At least one filter.
    pub filters: Vec<&'a str>,
}

/// A SUBACK or UNSUBACK packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubAck {
    /// The identifier of the request.
    pub id: u16,
    /// One code for each filter; a 3.1.1 UNSUBACK has none.
    pub reasons: Vec<Reason>,
}

impl SubscribeOptions {
    /// The default options at this QoS.
    pub fn new(qos: QoS) -> Self {
        Self { qos, ..Self::default() }
    }

    /// Reads the options byte of MQTT 5.
    pub fn from_byte(byte: u8) -> Result<Self, Error> {
        Ok(Self {
            qos: QoS::from_level(byte & 3)?,
            no_local: byte & 4 != 0,
            retain_as_published: byte & 8 != 0,
            retain_handling: match byte >> 4 {
                0 => RetainHandling::Always,
                1 => RetainHandling::IfNew,
                2 => RetainHandling::Never,
                _ => return Err(Error::Malformed("reserved options are set")), // [MQTT-3.8.3-5]
            },
        })
    }

    /// The options byte of MQTT 5.
    pub fn to_byte(self) -> u8 {
        self.qos as u8
            | u8::from(self.no_local) << 2
            | u8::from(self.retain_as_published) << 3
            | (self.retain_handling as u8) << 4
    }
}

impl<'a> Subscribe<'a> {
    /// Appends the packet to `out`. Fails, and appends nothing, if a filter is too long for MQTT.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), Error> {
        put_packet(out, 0x82, |out| {
            out.extend_from_slice(&self.id.to_be_bytes());
            self.properties.write(version, out);
            for (filter, options) in &self.filters {
                put_binary(out, filter.as_bytes())?;
                out.push(match version {
                    Version::V311 => options.qos as u8,
                    Version::V5 => options.to_byte(),
                });
            }
            Ok(())
        })
    }

    pub(crate) fn decode(body: &'a [u8], version: Version) -> Result<Self, Error> {
        let mut input = Input(body);
        Ok(Self {
            id: input.packet_id()?,
            properties: Properties::read(&mut input, version, place::SUBSCRIBE)?,
            filters: one_or_more(input, |input| {
                let (filter, byte) = (input.string()?, input.u8()?);
                let options = match version {
                    Version::V311 => SubscribeOptions::new(QoS::from_level(byte)?),
                    Version::V5 => SubscribeOptions::from_byte(byte)?,
                };
                Ok((filter, options))
            })?,
        })
    }
}

impl<'a> Unsubscribe<'a> {
    /// Appends the packet to `out`. Fails, and appends nothing, if a filter is too long for MQTT.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), Error> {
        put_packet(out, 0xa2, |out| {
            out.extend_from_slice(&self.id.to_be_bytes());
            Properties::NONE.write(version, out);
            let mut filters = self.filters.iter();
            filters.try_for_each(|filter| put_binary(out, filter.as_bytes()))
        })
    }

    pub(crate) fn decode(body: &'a [u8], version: Version) -> Result<Self, Error> {
        let mut input = Input(body);
        let id = input.packet_id()?;
        Properties::read(&mut input, version, place::UNSUBSCRIBE)?;
        let filters = one_or_more(input, Input::string)?;
        Ok(Self { id, filters })
    }
}

impl SubAck {
    pub(crate) const SUBACK: u8 = 0x90;
    pub(crate) const UNSUBACK: u8 = 0xb0;

    pub(crate) fn encode(
        &self,
        kind: u8,
        version: Version,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        put_packet(out, kind, |out| {
            out.extend_from_slice(&self.id.to_be_bytes());
            Properties::NONE.write(version, out);
            let codes = self.reasons.iter().map(|reason| reason.0);
            match (version, kind) {
                (Version::V5, _) => out.extend(codes),
                (Version::V311, Self::SUBACK) => out.extend(codes.map(|code| code.min(0x80))),
                (Version::V311, _) => {}
            }
            Ok(())
        })
    }

    pub(crate) fn decode(kind: u8, body: &[u8], version: Version) -> Result<Self, Error> {
        let mut input = Input(body);
        let id = input.packet_id()?;
        Properties::read(&mut input, version, place::ACK)?;
        let reasons = match (version, kind) {
            (Version::V311, Self::UNSUBACK) => input.finish().map(|()| Vec::new())?,
            _ => one_or_more(input, |input| match input.u8()? {
                0x81.. if version == Version::V311 => Err(Error::Malformed("a code is unknown")),
                code => Ok(Reason(code)),
            })?,
        };
        Ok(Self { id, reasons })
    }
}

fn one_or_more<'a, T>(
    mut input: Input<'a>,
    mut item: impl FnMut(&mut Input<'a>) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    if input.is_empty() {
        return Err(Error::Protocol("the list of filters is empty")); // [MQTT-3.8.3-2]
    }
    std::iter::from_fn(|| (!input.is_empty()).then(|| item(&mut input))).collect()
}
