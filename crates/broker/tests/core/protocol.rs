//! MQTT itself: sessions, wills, options and properties.

use sealmq_mqtt::*;

use crate::rig::*;

#[test]
fn b2_versions_mix_and_keep_alive_0_never_times_out() {
    let mut rig = Rig::open();
    let (old, new) = (rig.connect_with(Connect::new(V311, "old")), rig.connect("new"));
    rig.subscribe(old, "a", Q1);
    rig.subscribe(new, "a", Q1);
    rig.wait_ms(86_400_000);
    let properties = list(&[
        Property::User(("k", "1")),
        Property::ResponseTopic("back"),
        Property::CorrelationData(b"7"),
        Property::User(("k", "2")),
    ]);
    let publisher = rig.connect("");
    rig.publish(
        publisher,
        Publish { properties: properties.as_properties(), ..message("a", b"x", Q1) },
    );
    assert_eq!(rig.drain_text(old), ["x"]);
    assert_eq!(rig.drain(new)[0].publish().properties, properties.as_properties());
}

#[test]
fn input_may_be_cut_at_any_byte() {
    let mut bytes = Vec::new();
    Connect::new(V5, "a").encode(&mut bytes).unwrap();
    let filters = vec![("t", SubscribeOptions::default())];
    Subscribe { id: 1, filters, properties: Properties::NONE }.encode(V5, &mut bytes).unwrap();
    Packet::PingReq.encode(V5, &mut bytes).unwrap();
    Publish::new("t", &[1; 200]).encode(V5, &mut bytes).unwrap();
    Packet::PingReq.encode(V5, &mut bytes).unwrap();
    let answers = |size: usize| {
        let mut rig = Rig::open();
        let client = rig.accept(sealmq_broker::Transport::Plain, V5);
        bytes.chunks(size).for_each(|chunk| rig.send_bytes(client.id, chunk));
        rig.take_bytes(client.id)
    };
    let whole = answers(bytes.len());
    assert!(whole.len() > 200 && (1..40).all(|size| answers(size) == whole));
}

#[test]
fn a_silent_client_is_dropped_and_its_will_published() {
    let mut rig = Rig::open();
    let watcher = rig.connect("watcher");
    rig.subscribe(watcher, "gone", Q1);
    let client = rig.connect_with(Connect {
        keep_alive: 10,
        will: Some(will(&list(&[]))),
        ..Connect::new(V5, "a")
    });
    rig.wait_ms(14_000);
    rig.send(client, Packet::PingReq);
    rig.wait_ms(14_999);
    assert!(!rig.is_closed(client));
    rig.wait_ms(1);
    assert_eq!(rig.farewell(client), Some(Reason::KEEP_ALIVE_TIMEOUT));
    assert_eq!(rig.drain_text(watcher), ["bye"]);
}

#[test]
fn a_will_waits_for_its_delay_and_is_cancelled_by_a_return_or_a_goodbye() {
    let mut rig = Rig::open();
    let watcher = rig.connect("watcher");
    rig.subscribe(watcher, "gone", Q1);
    let (delay, lasting) = (list(&[Property::WillDelay(5)]), list(&[Property::SessionExpiry(60)]));
    let connect = Connect {
        clean_start: false,
        will: Some(will(&delay)),
        properties: lasting.as_properties(),
        ..Connect::new(V5, "a")
    };
    let client = rig.connect_with(connect);
    rig.vanish(client);
    rig.wait_ms(4000);
    let client = rig.connect_with(connect);
    rig.send(client, Packet::Disconnect(Notice::default()));
    rig.wait_ms(10_000);
    let client = rig.connect_with(connect);
    rig.send(client, Packet::Disconnect(Notice::new(Reason::DISCONNECT_WITH_WILL)));
    rig.wait_ms(4900);
    assert!(rig.take(watcher).is_empty());
    rig.wait_ms(100);
    assert_eq!(rig.drain_text(watcher), ["bye"]);
}

#[test]
fn sessions_and_messages_expire_on_time() {
    let mut rig = Rig::open();
    let lasting = list(&[Property::SessionExpiry(100)]);
    let connect = Connect {
        clean_start: false,
        properties: lasting.as_properties(),
        ..Connect::new(V5, "a")
    };
    let client = rig.connect_with(connect);
    rig.subscribe(client, "t", Q1);
    rig.vanish(client);
    let publisher = rig.connect("p");
    for seconds in [50, 200] {
        let expiry = list(&[Property::MessageExpiry(seconds)]);
        rig.publish(
            publisher,
            Publish { properties: expiry.as_properties(), ..retained("t", b"x", Q1) },
        );
    }
    rig.wait_ms(99_000);
    let client = rig.connect_with(connect);
    let left: Vec<_> =
        rig.drain(client).iter().map(|it| it.publish().properties.message_expiry()).collect();
    assert_eq!((left, rig.status().counters.timed_out), (vec![Some(101)], 1));

    rig.vanish(client);
    rig.wait_ms(101_000);
    let client = rig.dial(connect);
    assert!(!rig.next(client).unwrap().connack().session_present);
    rig.subscribe(client, "t", Q1);
    assert!(rig.drain(client).is_empty(), "the retained value has expired too");
}

#[test]
fn a_second_connection_takes_over_the_session_and_its_open_messages() {
    let mut rig = Rig::open();
    let first = rig.resume("a");
    rig.subscribe(first, "t", Q2);
    rig.publish_numbers("t", 0..2, Q2);
    let sent = rig.take(first);
    rig.ack(first, AckKind::PubRec, sent[0].publish().id);
    let second = rig.resume("a");
    assert!(rig.is_closed(first));
    let again = rig.take(second);
    assert_eq!(again[0].ack(), Ack::new(AckKind::PubRel, sent[0].publish().id));
    assert_eq!(again[1].publish(), Publish { dup: true, ..sent[1].publish() });
}

#[test]
fn overlapping_subscriptions_give_one_copy_with_every_identifier() {
    let mut rig = Rig::open();
    let client = rig.connect("a");
    let keeping = SubscribeOptions { retain_as_published: true, ..SubscribeOptions::new(Q0) };
    rig.subscribe_with(client, "t/+", keeping, &[Property::SubscriptionId(1)]);
    rig.subscribe_with(client, "t/#", SubscribeOptions::new(Q1), &[Property::SubscriptionId(2)]);
    let others = SubscribeOptions { no_local: true, ..SubscribeOptions::new(Q2) };
    rig.subscribe_with(client, "t/x", others, &[Property::SubscriptionId(3)]);
    rig.send(client, Packet::Publish(retained("t/x", b"x", Q2)));
    let got = rig.take(client);
    let publish = got[0].publish();
    assert_eq!((got.len(), publish.qos, publish.retain), (2, Q1, true));
    assert_eq!(publish.properties.iter().collect::<Vec<_>>(), [2, 1].map(Property::SubscriptionId));
}

#[test]
fn retained_values_follow_the_handling_option() {
    let mut rig = Rig::open();
    let client = rig.connect("a");
    for topic in ["t", "t/1", "tx", "$t"] {
        rig.publish(client, retained(topic, topic.as_bytes(), Q1));
    }
    let mut values = |filter, retain_handling| {
        rig.subscribe_with(
            client,
            filter,
            SubscribeOptions { retain_handling, ..SubscribeOptions::new(Q1) },
            &[],
        );
        rig.drain_text(client)
    };
    assert_eq!(values("t/#", RetainHandling::IfNew), ["t", "t/1"]);
    assert!(values("t/#", RetainHandling::IfNew).is_empty());
    assert_eq!(values("t/#", RetainHandling::Always), ["t", "t/1"]);
    assert_eq!(values("+", RetainHandling::Always), ["t", "tx"]);
    assert!(values("#", RetainHandling::Never).is_empty());
    assert!(values("$share/g/t", RetainHandling::Always).is_empty());
}

#[test]
fn topic_aliases_work_both_ways() {
    let mut rig = Rig::open();
    let one = list(&[Property::TopicAliasMaximum(1)]);
    let client =
        rig.connect_with(Connect { properties: one.as_properties(), ..Connect::new(V5, "a") });
    rig.subscribe(client, "#", Q0);
    let alias = list(&[Property::TopicAlias(5)]);
    for topic in ["first", "", "second", ""] {
        rig.publish(
            client,
            Publish { properties: alias.as_properties(), ..message(topic, b"x", Q0) },
        );
    }
    let got = rig.take(client);
    let seen: Vec<_> =
        got.iter().map(Got::publish).map(|it| (it.topic, it.properties.topic_alias())).collect();
    assert_eq!(seen, [("first", Some(1)), ("", Some(1)), ("second", None), ("second", None)]);
}

#[test]
fn a_shared_subscription_divides_messages_among_those_present() {
    let mut rig = Rig::open();
    let members = ["a", "b", "c"].map(|name| rig.resume(name));
    for member in members {
        rig.subscribe(member, "$share/g/t", Q1);
    }
    rig.vanish(members[2]);
    rig.publish_numbers("t", 0..4, Q1);
    assert_eq!([0, 1].map(|index| rig.drain_text(members[index])), [["0", "2"], ["1", "3"]]);

    rig.wait_ms(1000);
    members.into_iter().for_each(|member| rig.vanish(member));
    rig.publish_numbers("t", 4..10, Q1);
    rig.cut_power(1);
    let members = ["a", "b", "c"].map(|name| rig.resume(name));
    let mut all = members.map(|member| rig.drain_text(member)).concat();
    all.sort();
    assert_eq!(all, numbers(4..10));
}

#[test]
fn bad_openings_are_answered_as_each_version_allows() {
    let cases: [(&[u8], &[u8]); 5] = [
        (b"\xc0\0", b""),
        (b"\x10\x0c\0\x04MQTX\x04\x02\0\0\0\0", b""),
        (b"\x10\x0e\0\x06MQIsdp\x03\x02\0\0\0\0", b"\x20\x02\0\x01"),
        (b"\x10\x0c\0\x04MQTT\x04\0\0\0\0\0", b"\x20\x02\0\x02"),
        (b"\x10\x0d\0\x04MQTT\x05\x03\0\0\0\0\0", b"\x20\x03\0\x81\0"),
    ];
    let mut rig = Rig::open();
    for (opening, answer) in cases {
        let client = rig.accept(sealmq_broker::Transport::Plain, V5);
        rig.send_bytes(client.id, opening);
        assert_eq!((rig.take_bytes(client.id), rig.is_closed(client)), (answer.to_vec(), true));
    }
}

#[test]
fn denied_and_invalid_filters_are_refused() {
    let mut rig = Rig::open();
    let client = rig.connect("a");
    for filter in ["", "a/#/b", "a+", "$share/g", "$share//a", "$share/+/a"] {
        assert_eq!(rig.subscribe(client, filter, Q0), Reason::TOPIC_FILTER_INVALID, "{filter}");
    }
    assert_eq!(rig.subscribe(client, "$share/g/secret/x", Q0), Reason::UNSPECIFIED_ERROR);
    assert_eq!(rig.publish(client, message("secret/x", b"", Q2)), Some(Reason::NOT_AUTHORIZED));
}

fn will(properties: &PropertyList) -> Will<'_> {
    Will {
        topic: "gone",
        payload: b"bye",
        qos: Q1,
        retain: false,
        properties: properties.as_properties(),
    }
}
