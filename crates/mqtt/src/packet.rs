//! Any packet.

use crate::codec::Input;
use crate::frame::put_packet;
use crate::properties::place;
use crate::{
    Ack, AckKind, ConnAck, Connect, Error, Frame, Properties, Publish, Reason, SubAck, Subscribe,
    Unsubscribe, Version,
};

/// A packet in either direction. Whoever receives one checks that its sender may send that kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    /// CONNECT.
    Connect(Connect<'a>),
    /// CONNACK.
    ConnAck(ConnAck<'a>),
    /// PUBLISH.
    Publish(Publish<'a>),
    /// PUBACK, PUBREC, PUBREL or PUBCOMP.
    Ack(Ack),
    /// SUBSCRIBE.
    Subscribe(Subscribe<'a>),
    /// SUBACK.
    SubAck(SubAck),
    /// UNSUBSCRIBE.
    Unsubscribe(Unsubscribe<'a>),
    /// UNSUBACK.
    UnsubAck(SubAck),
    /// PINGREQ.
    PingReq,
    /// PINGRESP.
    PingResp,
    /// DISCONNECT. In 3.1.1 it is empty, and only a client sends it.
    Disconnect(Notice<'a>),
    /// AUTH, which only MQTT 5 has.
    Auth(Notice<'a>),
}

/// The body of a DISCONNECT or an AUTH. The default is success with no properties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notice<'a> {
    /// Why it was sent.
    pub reason: Reason,
    /// MQTT 5 properties.
    pub properties: Properties<'a>,
}

impl<'a> Packet<'a> {
    /// Reads a packet. A CONNECT names its own version, whatever `version` is.
    #[inline]
    pub fn decode(frame: Frame<'a>, version: Version) -> Result<Self, Error> {
        let ack = |kind| Ack::decode(kind, frame.body, version).map(Self::Ack);
        match frame.first_byte {
            0x30..=0x3f => Publish::decode(frame, version).map(Self::Publish),
            0x40 => ack(AckKind::PubAck),
            0x50 => ack(AckKind::PubRec),
            0x62 => ack(AckKind::PubRel),
            0x70 => ack(AckKind::PubComp),
            _ => Self::decode_rare(frame, version),
        }
    }

    /// Appends the packet to `out`. Fails, and appends nothing, if `version` cannot express it.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), Error> {
        match self {
            Self::Connect(connect) => connect.encode(out),
            Self::ConnAck(ack) => ack.encode(version, out),
            Self::Publish(publish) => publish.encode(version, out),
            Self::Ack(ack) => {
                ack.encode(version, out);
                Ok(())
            }
            Self::Subscribe(subscribe) => subscribe.encode(version, out),
            Self::SubAck(ack) => ack.encode(SubAck::SUBACK, version, out),
            Self::Unsubscribe(unsubscribe) => unsubscribe.encode(version, out),
            Self::UnsubAck(ack) => ack.encode(SubAck::UNSUBACK, version, out),
            Self::PingReq => put_packet(out, 0xc0, |_| Ok(())),
            Self::PingResp => put_packet(out, 0xd0, |_| Ok(())),
            Self::Disconnect(notice) => notice.encode(0xe0, version, out),
            Self::Auth(notice) if version == Version::V5 => notice.encode(0xf0, version, out),
            Self::Auth(_) => Err(Error::Protocol("MQTT 3.1.1 has no AUTH")),
        }
    }

    fn decode_rare(frame: Frame<'a>, version: Version) -> Result<Self, Error> {
        let body = frame.body;
        match frame.first_byte {
            0x10 => Connect::decode(body).map(Self::Connect),
            0x20 => ConnAck::decode(body, version).map(Self::ConnAck),
            0x82 => Subscribe::decode(body, version).map(Self::Subscribe),
            0xa2 => Unsubscribe::decode(body, version).map(Self::Unsubscribe),
            kind @ SubAck::SUBACK => SubAck::decode(kind, body, version).map(Self::SubAck),
            kind @ SubAck::UNSUBACK => SubAck::decode(kind, body, version).map(Self::UnsubAck),
            0xc0 => Input(body).finish().map(|()| Self::PingReq),
            0xd0 => Input(body).finish().map(|()| Self::PingResp),
            0xe0 => Notice::decode(body, version, place::DISCONNECT).map(Self::Disconnect),
            0xf0 if version == Version::V5 => {
                Notice::decode(body, version, place::AUTH).map(Self::Auth)
            }
            _ => Err(Error::Malformed("the packet type or flags are reserved")), // [MQTT-2.1.3-1]
        }
    }
}

impl<'a> Notice<'a> {
    /// A notice with no properties.
    pub fn new(reason: Reason) -> Self {
        Self { reason, properties: Properties::NONE }
    }

    fn decode(body: &'a [u8], version: Version, place: u16) -> Result<Self, Error> {
        let mut input = Input(body);
        let mut notice = Self::default();
        if version == Version::V5 && !input.is_empty() {
            notice.reason = Reason(input.u8()?);
            if !input.is_empty() {
                notice.properties = Properties::read(&mut input, version, place)?;
            }
        }
        input.finish().map(|()| notice)
    }

    fn encode(&self, first_byte: u8, version: Version, out: &mut Vec<u8>) -> Result<(), Error> {
        put_packet(out, first_byte, |out| {
            if version == Version::V5 && *self != Self::default() {
                out.push(self.reason.0);
                self.properties.write(version, out);
            }
            Ok(())
        })
    }
}
