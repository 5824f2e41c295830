//! Each limit, and the reason code for passing it.

use sealmq_broker::{AlarmKind, Limits, Transport};
use sealmq_mqtt::*;

use crate::rig::*;

#[test]
fn a_packet_is_refused_on_its_announced_length() {
    let mut rig =
        Rig::limited(Limits { packet_bytes: 1000, login_bytes: 100, ..Limits::default() });
    let client = rig.connect("a");
    rig.send_bytes(client.id, b"\x30\xe8\x07");
    assert_eq!(rig.farewell(client), Some(Reason::PACKET_TOO_LARGE));
    let stranger = rig.accept(Transport::Plain, V5);
    rig.send_bytes(stranger.id, b"\x10\x7f");
    assert_eq!(rig.farewell(stranger), Some(Reason::PACKET_TOO_LARGE));
    assert_eq!(rig.refusals("packet_size"), 2);
}

#[test]
fn a_connection_that_never_logs_in_is_closed() {
    let mut rig = Rig::open();
    let client = rig.accept(Transport::Plain, V5);
    rig.wait_ms(29_000);
    rig.send_bytes(client.id, b"\x10");
    assert!(!rig.is_closed(client));
    rig.wait_ms(1000);
    assert!(rig.is_closed(client));
}

#[test]
fn topics_and_subscriptions_are_bounded() {
    let mut rig = Rig::limited(Limits {
        topic_bytes: 40,
        topic_levels: 3,
        subscriptions: 1,
        ..Limits::default()
    });
    for topic in ["a/b/c/d", "///", &"x".repeat(41)] {
        let client = rig.connect("a");
        assert_eq!(rig.subscribe(client, topic, Q0), Reason::TOPIC_FILTER_INVALID);
        assert_eq!(rig.publish(client, message(topic, b"", Q1)), Some(Reason::TOPIC_NAME_INVALID));
        rig.publish(client, message(topic, b"", Q0));
        assert_eq!(rig.farewell(client), Some(Reason::TOPIC_NAME_INVALID));
    }
    let client = rig.connect("a");
    assert_eq!(rig.subscribe(client, "a/b/c", Q0), Reason::SUCCESS);
    assert_eq!(rig.subscribe(client, "other", Q0), Reason::QUOTA_EXCEEDED);
    assert_eq!(rig.subscribe(client, "a/b/c", Q1), Reason::GRANTED_QOS_1);
}

#[test]
fn connections_and_sessions_are_bounded() {
    let mut rig = Rig::limited(Limits { connections: 1, sessions: 2, ..Limits::default() });
    rig.resume("a");
    let extra = rig.dial(Connect::new(V5, "b"));
    assert_eq!(rig.farewell(extra), Some(Reason::QUOTA_EXCEEDED));
    for name in ["a", "b"] {
        let client = rig.resume(name);
        rig.vanish(client);
    }
    let extra = rig.dial(Connect::new(V311, "c"));
    assert_eq!(rig.farewell(extra), Some(Reason::SERVER_UNAVAILABLE));
}

#[test]
fn the_publish_rate_is_bounded() {
    let mut rig = Rig::limited(Limits { publish_rate: Some(2), ..Limits::default() });
    let client = rig.connect("a");
    for _ in 0..2 {
        rig.wait_ms(1000);
        rig.publish(client, message("t", b"", Q0));
        rig.publish(client, message("t", b"", Q0));
    }
    assert!(!rig.is_closed(client));
    rig.publish(client, message("t", b"", Q0));
    assert_eq!(rig.farewell(client), Some(Reason::RATE_TOO_HIGH));
}

#[test]
fn receive_maximum_and_aliases_are_enforced() {
    let mut rig = Rig::limited(Limits { in_flight: 2, topic_aliases: 1, ..Limits::default() });
    let client = rig.connect("a");
    let alias = list(&[Property::TopicAlias(2)]);
    rig.publish(client, Publish { properties: alias.as_properties(), ..message("t", b"", Q0) });
    assert_eq!(rig.farewell(client), Some(Reason::TOPIC_ALIAS_INVALID));
    let client = rig.connect("a");
    for id in 1..=3 {
        rig.send(client, Packet::Publish(Publish { id, ..message("t", b"", Q2) }));
    }
    assert_eq!(rig.farewell(client), Some(Reason::RECEIVE_MAXIMUM_EXCEEDED));
}

#[test]
fn a_message_over_the_subscribers_maximum_is_skipped_and_counted() {
    let mut rig = Rig::open();
    let small = list(&[Property::MaximumPacketSize(50), Property::ReceiveMaximum(1)]);
    let client =
        rig.connect_with(Connect { properties: small.as_properties(), ..Connect::new(V5, "a") });
    rig.subscribe(client, "t", Q2);
    let publisher = rig.connect("p");
    rig.publish(publisher, message("t", &[0; 50], Q1));
    rig.publish(publisher, message("t", b"fits", Q1));
    assert_eq!((rig.drain_text(client), rig.status().counters.oversize), (vec!["fits".into()], 1));
}

#[test]
fn a_value_past_the_retained_limit_is_delivered_counted_and_alarmed() {
    let mut rig = Rig::limited(Limits { retained_values: 1, ..Limits::default() });
    let client = rig.connect("a");
    rig.subscribe(client, "#", Q0);
    for topic in ["a", "a", "b"] {
        rig.publish(client, retained(topic, b"x", Q0));
    }
    assert_eq!((rig.take(client).len(), rig.status().counters.not_retained), (3, 1));
    assert_eq!(rig.alarms(), [AlarmKind::RetainedFull]);
    rig.restart();
    assert_eq!(rig.status().retained, 1);
}

#[test]
fn a_client_that_reads_no_replies_is_closed() {
    let mut rig =
        Rig::limited(Limits { queued_bytes: 1000, packet_bytes: 1000, ..Limits::default() });
    let client = rig.connect("a");
    rig.stalled.insert(client.id);
    rig.send_bytes(client.id, &b"\xc0\0".repeat(2_200_000));
    rig.wait_ms(1000);
    assert!(rig.is_closed(client));
}
