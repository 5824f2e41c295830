//! PUBLISH and its acknowledgements: the hot path, which never allocates.

use std::fmt;

use crate::codec::{self, Input};
use crate::properties::place;
use crate::{Error, Frame, Properties, QoS, Reason, Version, frame};

/// A PUBLISH packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Publish<'a> {
    /// The topic. It is empty only when a topic alias stands for it.
    pub topic: &'a str,
    /// The message.
    pub payload: &'a [u8],
    /// The quality of service.
    pub qos: QoS,
    /// The packet identifier: 0 at QoS 0, and never 0 otherwise.
    pub id: u16,
    /// Whether the message is, or is to be, the topic's retained value.
    pub retain: bool,
    /// Whether this packet may have been sent before.
    pub dup: bool,
    /// MQTT 5 properties.
    pub properties: Properties<'a>,
}

impl<'a> Publish<'a> {
    /// A QoS 0 message with no flags or properties.
    #[inline]
    pub fn new(topic: &'a str, payload: &'a [u8]) -> Self {
        Self {
            topic,
            payload,
            qos: QoS::AtMostOnce,
            id: 0,
            retain: false,
            dup: false,
            properties: Properties::NONE,
        }
    }

    /// Reads a frame for which [`Frame::is_publish`] holds.
    #[inline]
    pub fn decode(frame: Frame<'a>, version: Version) -> Result<Self, Error> {
        let qos = QoS::from_level((frame.first_byte >> 1) & 3)?;
        let dup = frame.first_byte & 8 != 0;
        let mut input = Input(frame.body);
        let topic = input.topic()?;
        let id = match qos {
            QoS::AtMostOnce if dup => return Err(Error::Malformed("DUP is set at QoS 0")), // [MQTT-3.3.1-2]
            QoS::AtMostOnce => 0,
            _ => input.packet_id()?,
        };
        let properties = Properties::read(&mut input, version, place::PUBLISH)?;
        if topic.is_empty() && properties.topic_alias().is_none() {
            return Err(Error::Protocol("the topic is empty")); // [MQTT-4.7.3-1]
        }
        Ok(Self {
            topic,
            payload: input.0,
            qos,
            id,
            retain: frame.first_byte & 1 != 0,
            dup,
            properties,
        })
    }

    /// Appends the packet to `out`. Fails, and appends nothing, if it is too long for MQTT.
    #[inline]
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), Error> {
        self.encode_header(version, self.payload.len(), out)?;
        out.extend_from_slice(self.payload);
        Ok(())
    }

    /// Appends all but the payload, for a caller who will follow it with `payload_len` bytes.
    #[inline]
    pub fn encode_header(
        &self,
        version: Version,
        payload_len: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let topic_len = codec::field_len(self.topic.as_bytes())?;
        let flags = u8::from(self.dup) << 3 | (self.qos as u8) << 1 | u8::from(self.retain);
        frame::put_header(out, 0x30 | flags, self.header_len(version) + payload_len)?;
        out.extend_from_slice(&topic_len.to_be_bytes());
        out.extend_from_slice(self.topic.as_bytes());
        if self.qos != QoS::AtMostOnce {
            out.extend_from_slice(&self.id.to_be_bytes());
        }
        self.properties.write(version, out);
        Ok(())
    }

    /// How many bytes [`encode`](Self::encode) appends.
    #[inline]
    pub fn size(&self, version: Version) -> usize {
        let body = self.header_len(version) + self.payload.len();
        1 + codec::varint_len(body) + body
    }

    #[inline]
    fn header_len(&self, version: Version) -> usize {
        let id = if self.qos == QoS::AtMostOnce { 0 } else { 2 };
        2 + self.topic.len() + id + self.properties.encoded_len(version)
    }
}

/// Leaves out the payload, which can be patient data.
impl fmt::Debug for Publish<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publish")
            .field("topic", &self.topic)
            .field("payload_len", &self.payload.len())
            .field("qos", &self.qos)
            .field("id", &self.id)
            .field("retain", &self.retain)
            .field("dup", &self.dup)
            .finish_non_exhaustive()
    }
}

/// Which step of a QoS 1 or 2 exchange an [`Ack`] is. The value is the packet's first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckKind {
    /// PUBACK, the answer to a QoS 1 PUBLISH.
    PubAck = 0x40,
    /// PUBREC, the answer to a QoS 2 PUBLISH.
    PubRec = 0x50,
    /// PUBREL, the answer to PUBREC.
    PubRel = 0x62,
    /// PUBCOMP, the answer to PUBREL.
    PubComp = 0x70,
}

/// A PUBACK, PUBREC, PUBREL or PUBCOMP packet. Its properties, which are rare, are kept apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// Which of the four it is.
    pub kind: AckKind,
    /// The identifier of the PUBLISH.
    pub id: u16,
    /// The outcome. MQTT 3.1.1 can only say success, so never send it an error.
    pub reason: Reason,
}

impl Ack {
    /// A successful step.
    #[inline]
    pub fn new(kind: AckKind, id: u16) -> Self {
        Self { kind, id, reason: Reason::SUCCESS }
    }

    /// Appends the packet to `out`.
    #[inline]
    pub fn encode(self, version: Version, out: &mut Vec<u8>) {
        let [high, low] = self.id.to_be_bytes();
        if version == Version::V311 || self.reason == Reason::SUCCESS {
            out.extend_from_slice(&[self.kind as u8, 2, high, low]);
        } else {
            out.extend_from_slice(&[self.kind as u8, 3, high, low, self.reason.0]);
        }
    }

    /// Appends the packet to `out` as MQTT 5, with properties.
    pub fn encode_with(self, properties: Properties<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        frame::put_header(out, self.kind as u8, 3 + properties.encoded_len(Version::V5))?;
        out.extend_from_slice(&self.id.to_be_bytes());
        out.push(self.reason.0);
        properties.write(Version::V5, out);
        Ok(())
    }

    /// The properties of the frame that an acknowledgement was decoded from.
    pub fn properties(frame: Frame<'_>) -> Properties<'_> {
        let mut input = Input(frame.body.get(3..).unwrap_or_default());
        Properties::read(&mut input, Version::V5, place::ACK).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn decode(kind: AckKind, body: &[u8], version: Version) -> Result<Self, Error> {
        let mut input = Input(body);
        let mut ack = Self::new(kind, input.packet_id()?);
        if version == Version::V5 && !input.is_empty() {
            ack.reason = Reason(input.u8()?);
            if !input.is_empty() {
                Properties::read(&mut input, version, place::ACK)?;
            }
        }
        input.finish().map(|()| ack)
    }
}
