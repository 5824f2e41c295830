//! Seeded searches: routing against a plain model, crashes at any moment, and damaged input.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use sealmq_broker::{Core, Retention, Settings, Transport};
use sealmq_mqtt::*;
use sealmq_store::{Disk, Log, SimDisk};
use sealmq_wire::topic::covers;

use crate::rig::*;
use crate::site::*;

fn levels(choices: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(choices), 1..4)
        .prop_map(|levels| levels.join("/"))
        .prop_filter("invalid", |it| !it.is_empty() && !it.contains("#/"))
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn routing_and_retained_values_agree_with_plain_matching(
        steps in vec((levels(&["a", "ab", "", "$x", "+", "#"]), levels(&["a", "ab", "", "$x"])), 1..30),
    ) {
        let mut rig = Rig::new(open_settings(), None);
        let (client, publisher) = (rig.connect("a"), rig.connect("p"));
        let (mut filters, mut topics) = (BTreeSet::new(), BTreeSet::new());
        for (filter, topic) in &steps {
            if filters.remove(filter) {
                rig.send(client, Packet::Unsubscribe(Unsubscribe { id: 1, filters: vec![filter] }));
                rig.take(client);
            } else {
                rig.subscribe(client, filter, Q0);
                let expected: Vec<String> = topics.iter().filter(|it: &&String| covers(filter, it)).cloned().collect();
                prop_assert_eq!(rig.drain_text(client), expected);
                filters.insert(filter);
            }
            rig.publish(publisher, retained(topic, topic.as_bytes(), Q0));
            topics.insert(topic.clone());
            prop_assert_eq!(rig.take(client).len(), usize::from(filters.iter().any(|it| covers(it, topic))));
        }
    }

    #[test]
    fn damaged_packets_from_any_role_leave_the_broker_serving(
        role in select(&["bed", "nurse", "pump", "ward", "open"][..]),
        damage in vec(any::<(Index, u8)>(), 1..5),
        cut in 1..200usize,
    ) {
        let mut bytes = conversation();
        for (at, value) in damage {
            *at.get_mut(&mut bytes) = value;
        }
        let mut rig = if role == "open" { Rig::open() } else { Rig::ward() };
        let client = rig.accept(Transport::Tls, V5);
        rig.core.identify(client.id, role.as_bytes());
        bytes.chunks(cut).for_each(|chunk| rig.send_bytes(client.id, chunk));
        rig.wait_ms(200_000);
        rig.restart();
        let pump = rig.login("pump");
        prop_assert_eq!(rig.publish(pump, message("ward/x", b"x", Q1)), Some(Reason::SUCCESS));
    }

    #[test]
    fn damaged_vault_frames_lose_no_reading(damage in vec(any::<(Index, u8)>(), 1..4)) {
        let mut rig = Rig::ward();
        let bed = rig.login("bed");
        let vault = rig.vault.take().unwrap();
        rig.publish(bed, message("ward/x", &reading(0, "x"), Q1));
        let mut bytes = answer_item("ward/x", &reading(0, "x"));
        for (at, value) in damage {
            *at.get_mut(&mut bytes) = value;
        }
        rig.send_bytes(vault.conn, &bytes);
        rig.attach(vault);
        prop_assert!(rig.next(bed).is_some(), "the device has its answer");
    }

    #[test]
    fn records_of_any_content_never_panic_a_start(
        records in vec((select(&[0x01u8, 0x11, 0x12][..]), vec(prop_oneof![4 => 0..3u8, 1 => any::<u8>()], 0..60)), 1..20),
    ) {
        let disk: Arc<dyn Disk> = Arc::new(SimDisk::default());
        let (mut log, _) = Log::open(disk.clone()).unwrap();
        for (format, body) in &records {
            log.append(&[&[*format], body]);
        }
        log.sync().unwrap();
        let mut core = Core::open(open_settings(), Some(disk), Duration::ZERO, 0, [0; 32]).unwrap();
        while core.poll(Duration::from_secs(100)).is_some() {}
        prop_assert!(core.status(Duration::from_secs(100)).ready);
    }
}

/// A publisher and a subscriber that keep the rules of QoS 2, across power cuts at random moments.
#[test]
fn qos_2_is_exactly_once_and_in_order_across_power_cuts() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let retention = Retention { max_bytes: 64 << 10, ..Retention::default() };
        let mut rig = Rig::new(Settings { retention, ..open_settings() }, Some(SimDisk::default()));
        let (mut publisher, mut subscriber) = (rig.resume("p"), rig.resume("s"));
        rig.subscribe(subscriber, "t", Q2);
        let (mut next, mut released, mut sent) = (0, false, false);
        let (mut held, mut received) = (BTreeSet::new(), Vec::new());
        for step in 0..4000 {
            let calm = step >= 3900;
            rig.hold_syncs = !calm && random.u8(..3) == 0;
            rig.wait_ms(random.u64(..50));
            if !calm && random.u8(..40) == 0 {
                rig.cut_power(random.u64(..));
                (publisher, subscriber, sent) = (rig.resume("p"), rig.resume("s"), false);
            }
            if !sent && released {
                rig.ack(publisher, AckKind::PubRel, 1);
            } else if !sent {
                rig.send(publisher, Packet::Publish(message("t", next.to_string().as_bytes(), Q2)));
            }
            sent = true;
            if let Some(answer) = rig.next(publisher).filter(|_| step < 3950) {
                released = answer.ack().kind == AckKind::PubRec;
                (next, sent) = (next + u32::from(!released), false);
            }
            while let Some(got) =
                (calm || random.u8(..4) > 0).then(|| rig.next(subscriber)).flatten()
            {
                match got.packet() {
                    Packet::Publish(publish) => {
                        received.extend(held.insert(publish.id).then(|| got.text()));
                        rig.ack(subscriber, AckKind::PubRec, publish.id);
                    }
                    _ => {
                        held.remove(&got.ack().id);
                        rig.ack(subscriber, AckKind::PubComp, got.ack().id);
                    }
                }
            }
        }
        assert!(next > 500 && received == numbers(0..next + 1), "seed {seed}");
    }
}

/// A device that resends whatever has no receipt, with segments coming and going beneath it.
#[test]
fn a_receipt_means_stored_once_whatever_fails() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let retention = Retention { max_bytes: 64 << 10, ..Retention::default() };
        let mut rig = Rig::node("ward", Settings { retention, ..sealed_settings() }, false);
        let (mut bed, mut nurse) = (rig.login("bed"), rig.nurse());
        rig.subscribe(bed, "_sealmq/ward/to/bed/receipt", Q0);
        rig.publish(bed, message("ward/kept", &reading(u32::MAX, "!kept"), Q0));
        rig.take(bed);
        let (mut confirmed, mut sent, mut received) = (0, 0, Vec::new());
        while confirmed < 1500 {
            rig.hold_syncs = random.u8(..3) == 0;
            rig.vault().asleep = random.u8(..5) == 0;
            rig.disk.as_ref().unwrap().set_full(random.u8(..30) == 0);
            if rig.paused.is_empty() && sent < confirmed + 20 {
                rig.publish(bed, message("ward/ecg", &reading(sent, &sent.to_string()), Q0));
                sent += 1;
            }
            rig.wait_ms(random.u64(..100));
            confirmed += rig.take(bed).len() as u32;
            for text in if random.bool() { rig.drain_opened(nurse) } else { Vec::new() } {
                // A reader discards what it has seen, as QoS 1 requires of it.
                if text != "!kept" && text.parse::<usize>().unwrap() >= received.len() {
                    received.push(text);
                }
            }
            if random.u8(..50) == 0 {
                rig.disk.as_ref().unwrap().set_full(false);
                rig.cut_power(random.u64(..));
                (bed, nurse, sent) = (rig.login("bed"), rig.login("nurse"), confirmed);
            }
        }
        assert!(
            received.len() > 1450 && received == numbers(0..received.len() as u32),
            "seed {seed}"
        );
        rig.disk.as_ref().unwrap().set_full(false);
        rig.cut_power(seed);
        let (bed, fresh) = (rig.login("bed"), rig.dial_as("nurse", Connect::new(V5, "fresh")));
        for sequence in 0..confirmed {
            rig.publish(bed, message("ward/ecg", &reading(sequence, "again"), Q0));
        }
        assert_eq!(rig.status().counters.duplicates, u64::from(confirmed), "seed {seed}");
        rig.take(fresh);
        rig.subscribe(fresh, "ward/kept", Q1);
        assert_eq!(rig.drain_opened(fresh), ["!kept"], "seed {seed}");
    }
}

/// One of each packet that a client sends.
fn conversation() -> Vec<u8> {
    let properties = list(&[
        Property::SessionExpiry(100),
        Property::TopicAliasMaximum(2),
        Property::User(("sealmq-lane", "")),
    ]);
    let alias = list(&[Property::TopicAlias(1), Property::MessageExpiry(5)]);
    let filters =
        vec![("ward/#", SubscribeOptions::new(Q2)), ("$share/g/ward/+", SubscribeOptions::new(Q1))];
    let payload = reading(0, "!x");
    let mut packets = vec![
        Packet::Connect(Connect {
            keep_alive: 60,
            properties: properties.as_properties(),
            ..Connect::new(V5, "c")
        }),
        Packet::Subscribe(Subscribe { id: 1, filters, properties: Properties::NONE }),
        Packet::Publish(Publish {
            properties: alias.as_properties(),
            ..retained("ward/x", &payload, Q2)
        }),
        Packet::Publish(Publish { properties: alias.as_properties(), ..retained("", b"", Q2) }),
        Packet::Publish(message("_sealmq/ward/vault/nurse", b"ask", Q1)),
    ];
    let steps = [AckKind::PubRec, AckKind::PubRel, AckKind::PubComp, AckKind::PubAck];
    packets.extend(steps.map(|kind| Packet::Ack(Ack::new(kind, 1))));
    packets.extend([
        Packet::Unsubscribe(Unsubscribe { id: 2, filters: vec!["ward/#"] }),
        Packet::Disconnect(Notice::default()),
    ]);
    let mut bytes = Vec::new();
    packets.iter().for_each(|packet| packet.encode(V5, &mut bytes).unwrap());
    bytes
}
