//! Checks the codec against an independent one, `rmqtt-codec`, and against damaged input.

use bytes::BytesMut;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rmqtt_codec::{MqttCodec, MqttPacket, v3, v5};
use sealmq_mqtt::*;
use tokio_util::codec::{Decoder, Encoder};

const VERSIONS: [Version; 2] = [Version::V311, Version::V5];

#[test]
fn every_kind_of_packet_survives_the_other_codec() {
    for version in VERSIONS {
        for bytes in samples(version) {
            let ours = decode(&bytes, version).unwrap();
            let mut again = Vec::new();
            ours.encode(version, &mut again).unwrap();
            assert_eq!(again, bytes, "{ours:?}");

            let theirs = other_decode(&bytes, version).unwrap_or_else(|| panic!("{ours:?}"));
            let mut rewritten = BytesMut::new();
            other(version).encode(theirs, &mut rewritten).unwrap();
            assert_eq!(decode(&rewritten, version), Ok(ours));
        }
    }
}

#[test]
fn forbidden_packets_get_the_right_reason() {
    let cases: [(&[u8], Reason); 12] = [
        (b"\x30\x04\0\x01#\0", Reason::TOPIC_NAME_INVALID),
        (b"\x30\x04\0\x01\0\0", Reason::MALFORMED_PACKET),
        (b"\x30\x04\0\x01\xff\0", Reason::MALFORMED_PACKET),
        (b"\x30\x03\0\0\0", Reason::PROTOCOL_ERROR),
        (b"\x36\x06\0\x01a\0\x01\0", Reason::MALFORMED_PACKET),
        (b"\x32\x06\0\x01a\0\0\0", Reason::PROTOCOL_ERROR),
        (b"\x30\x07\0\x01a\x03\x23\0\0", Reason::TOPIC_ALIAS_INVALID),
        (b"\x30\x08\0\x01a\x04\x01\0\x01\0", Reason::PROTOCOL_ERROR),
        (b"\x30\x06\0\x01a\x02\x25\0", Reason::MALFORMED_PACKET),
        (b"\x82\x03\0\x01\0", Reason::PROTOCOL_ERROR),
        (b"\xc0\x80\0", Reason::MALFORMED_PACKET),
        (b"\x30\xff\xff\xff\x7f", Reason::PACKET_TOO_LARGE),
    ];
    for (bytes, reason) in cases {
        assert_eq!(decode(bytes, Version::V5).map_err(Error::reason), Err(reason), "{bytes:x?}");
    }
}

#[test]
fn a_field_too_long_for_mqtt_writes_nothing() {
    let (long, mut out) = ("x".repeat(70_000), vec![1]);
    assert!(Publish::new(&long, b"").encode(Version::V5, &mut out).is_err());
    assert!(Connect::new(Version::V5, &long).encode(&mut out).is_err());
    assert_eq!(out, [1]);
}

proptest! {
    #![proptest_config(Config {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn damaged_packets_are_refused_or_read_alike(
        version in prop::sample::select(&VERSIONS[..]),
        pick: prop::sample::Index,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = pick.get(&samples(version)).clone();
        for (at, value) in damage {
            *at.get_mut(&mut bytes) = value;
        }
        let Ok(ours) = decode(&bytes, version) else { return Ok(()) };
        let mut again = Vec::new();
        ours.encode(version, &mut again).unwrap();
        if !matches!(ours, Packet::ConnAck(_)) {
            prop_assert_eq!(decode(&again, version), Ok(ours.clone()));
        }
        if let Packet::Publish(ours) = ours {
            let Some(MqttPacket::V3(v3::Packet::Publish(theirs)) | MqttPacket::V5(v5::Packet::Publish(theirs))) =
                other_decode(&bytes, version)
            else {
                panic!("only we accept {bytes:x?}");
            };
            prop_assert_eq!(
                (ours.topic, ours.payload, ours.qos as u8, ours.id, ours.retain, ours.dup),
                (&*theirs.topic, &*theirs.payload, theirs.qos.value(), theirs.packet_id.map_or(0, u16::from), theirs.retain, theirs.dup)
            );
        }
    }
}

fn decode(bytes: &[u8], version: Version) -> Result<Packet<'_>, Error> {
    let frame = Frame::parse(bytes, 1 << 20)?.ok_or(Error::Malformed("cut short"))?;
    Packet::decode(frame, version)
}

fn other(version: Version) -> MqttCodec {
    match version {
        Version::V311 => MqttCodec::V3(v3::Codec::default()),
        Version::V5 => MqttCodec::V5(v5::Codec::default()),
    }
}

fn other_decode(bytes: &[u8], version: Version) -> Option<MqttPacket> {
    Some(other(version).decode(&mut bytes.into()).ok()??.0)
}

/// One encoded packet of each kind. Properties are in the order that the other codec writes them.
fn samples(version: Version) -> Vec<Vec<u8>> {
    let list = |properties: &[Property]| PropertyList::new(properties).unwrap();
    let user = Property::User(("name", "value"));
    let message = list(&[Property::CorrelationData(b"42"), Property::ContentType("text"), user]);
    let session = list(&[Property::SessionExpiry(60), user]);
    let delay = list(&[Property::WillDelay(5)]);
    let subscription = list(&[Property::SubscriptionId(456_789)]);
    let auth = list(&[Property::AuthMethod("m"), Property::AuthData(b"d")]);
    let options = SubscribeOptions {
        qos: QoS::ExactlyOnce,
        no_local: true,
        retain_as_published: true,
        retain_handling: RetainHandling::Never,
    };
    let mut packets = vec![
        Packet::Connect(Connect {
            keep_alive: 30,
            will: Some(Will {
                topic: "gone",
                payload: b"bye",
                qos: QoS::AtLeastOnce,
                retain: true,
                properties: delay.as_properties(),
            }),
            username: Some("user"),
            password: Some(b"secret"),
            properties: session.as_properties(),
            ..Connect::new(version, "bed1")
        }),
        Packet::ConnAck(ConnAck {
            session_present: false,
            reason: Reason::NOT_AUTHORIZED,
            properties: session.as_properties(),
        }),
        Packet::Publish(Publish::new("a/é", &[7; 200])),
        Packet::Publish(Publish {
            qos: QoS::ExactlyOnce,
            id: 513,
            retain: true,
            dup: true,
            properties: message.as_properties(),
            ..Publish::new("a/b", b"xyz")
        }),
        Packet::Ack(Ack { reason: Reason::QUOTA_EXCEEDED, ..Ack::new(AckKind::PubAck, 9) }),
        Packet::Subscribe(Subscribe {
            id: 3,
            filters: vec![("a/#", options), ("+", SubscribeOptions::default())],
            properties: subscription.as_properties(),
        }),
        Packet::SubAck(SubAck {
            id: 3,
            reasons: vec![Reason::GRANTED_QOS_2, Reason::NOT_AUTHORIZED],
        }),
        Packet::Unsubscribe(Unsubscribe { id: 4, filters: vec!["a/#", "+"] }),
        Packet::UnsubAck(SubAck { id: 4, reasons: vec![Reason::NO_SUBSCRIPTION_EXISTED] }),
        Packet::PingReq,
        Packet::PingResp,
        Packet::Disconnect(Notice::new(Reason::SESSION_TAKEN_OVER)),
    ];
    let steps = [AckKind::PubAck, AckKind::PubRec, AckKind::PubRel, AckKind::PubComp];
    packets.extend(steps.map(|kind| Packet::Ack(Ack::new(kind, 258))));
    if version == Version::V5 {
        packets.push(Packet::Auth(Notice {
            reason: Reason::CONTINUE_AUTHENTICATION,
            properties: auth.as_properties(),
        }));
    }
    let encode = |packet: &Packet| {
        let mut bytes = Vec::new();
        packet.encode(version, &mut bytes).unwrap();
        bytes
    };
    packets.iter().map(encode).collect()
}
