//! The bridge to a parent node.

use sealmq_broker::{AlarmKind, Retention, Settings, Side, Transport};
use sealmq_mqtt::*;
use sealmq_wire::control;
use sealmq_wire::envelope::{Flags, Origin};
use sealmq_wire::link::Output;

use crate::pair::Pair;
use crate::rig::*;
use crate::site::*;

#[test]
fn l1_readings_wait_out_an_outage_and_a_power_cut() {
    let mut pair = Pair::new();
    let (nurse, bed) = (pair.cloud.nurse(), pair.ward.login("bed"));
    pair.ward.send_readings(bed, 0..5000);
    pair.ward.cut_power(3);
    pair.ward.wait_ms(60_000);
    let uplink = pair.ward.status().uplink.unwrap();
    assert!(
        !uplink.connected && uplink.queued_bytes > 500_000 && uplink.oldest_age_ms >= Some(60_000)
    );

    pair.link();
    pair.flow();
    assert_eq!(pair.cloud.drain_opened(nurse), numbers(0..5000));
    let uplink = pair.ward.status().uplink.unwrap();
    assert_eq!((uplink.connected, uplink.queued_bytes, uplink.oldest_age_ms), (true, 0, None));
}

#[test]
fn l4_l5_links_that_drop_with_a_full_window_store_each_reading_once() {
    let mut pair = Pair::new();
    let (nurse, bed) = (pair.cloud.nurse(), pair.ward.login("bed"));
    pair.ward.send_readings(bed, 0..100);
    for attempt in 0..30 {
        pair.link();
        pair.carry_up(attempt * 500);
        pair.cut();
    }
    pair.link();
    pair.flow();
    assert_eq!(pair.cloud.drain_opened(nurse), numbers(0..100));
    assert_eq!(pair.cloud.status().counters.stored, 100);
    assert_eq!(pair.ward.status().uplink.unwrap().queued_bytes, 0);
}

#[test]
fn l2_a_silent_link_is_noticed_and_loses_nothing() {
    let mut pair = Pair::new();
    let (nurse, bed) = (pair.cloud.nurse(), pair.ward.login("bed"));
    pair.link();
    pair.flow();
    pair.ward.send_readings(bed, 0..10);
    pair.ward.wait_ms(5100);
    assert_eq!(pair.ward.status().uplink.unwrap().last_error.unwrap(), "the link fell silent");
    assert_eq!(pair.ward.alarms(), [AlarmKind::UplinkDown]);
    pair.link();
    pair.flow();
    assert_eq!(pair.cloud.drain_opened(nurse), numbers(0..10));
    assert_eq!(pair.ward.alarms(), []);
}

#[test]
fn l6_a_parent_that_withholds_acknowledgements_raises_an_alarm() {
    let mut pair = Pair::new();
    let bed = pair.ward.login("bed");
    pair.link();
    pair.flow();
    pair.cloud.hold_syncs = true;
    pair.ward.send_readings(bed, 0..1);
    for _ in 0..12 {
        pair.ward.wait_ms(1000);
        pair.flow();
    }
    // The vault has been told, with nobody asking, and at most once a second.
    let last = pair.ward.vault().reports.pop().unwrap();
    assert!(last.problems[0].contains("acknowledges nothing"));
    assert!(last.oldest_queued_ms >= Some(11_000) && pair.ward.vault().reports.len() <= 14);
    assert_eq!(pair.ward.alarms(), [AlarmKind::UplinkStalled]);
    assert!(pair.ward.status().uplink.unwrap().oldest_age_ms >= Some(12_000));
    pair.cloud.hold_syncs = false;
    pair.flow();
    assert_eq!(pair.ward.alarms(), []);
}

#[test]
fn l10_retained_values_clears_and_expiries_cross_after_an_outage() {
    let mut pair = Pair::new();
    let pump = pair.ward.login("pump");
    pair.link();
    pair.ward.publish(pump, retained("ward/old", b"old", Q0));
    pair.flow();
    assert_eq!(pair.cloud.status().retained, 1);
    pair.cut();
    pair.ward.publish(pump, retained("ward/old", b"", Q0));
    let expiry = list(&[Property::MessageExpiry(100)]);
    pair.ward.publish(
        pump,
        Publish { properties: expiry.as_properties(), ..retained("ward/new", b"new", Q1) },
    );
    pair.ward.publish(pump, message("ward/live", b"best effort", Q0));
    pair.link();
    pair.flow();
    let nurse = pair.cloud.nurse();
    let got = pair.cloud.drain(nurse);
    assert_eq!(got.len(), 1);
    assert_eq!(
        (got[0].publish().topic, got[0].publish().properties.message_expiry()),
        ("ward/new", Some(98))
    );
    assert_eq!(pair.ward.status().counters.dropped_qos0, 1);
}

#[test]
fn control_messages_reach_the_right_vault_once() {
    let mut pair = Pair::new();
    let policy =
        Output::Publish { topic: control::POLICY, payload: b"v1", retain: true, expiry: 0 };
    pair.cloud.vault_says(policy);
    let nurse = pair.ward.login("nurse");
    pair.ward.subscribe(nurse, "_sealmq/ward/to/nurse/#", Q1);
    pair.link();
    for node in ["ward", "cloud"] {
        pair.ward.publish(nurse, message(&control::request(node, "nurse"), b"ask", Q1));
    }
    pair.flow();
    pair.cut();
    for _ in 0..3 {
        pair.link();
        pair.flow();
        pair.cut();
    }
    let key = "_sealmq/ward/to/nurse/key";
    pair.cloud.vault_says(Output::Publish {
        topic: key,
        payload: b"wrap",
        retain: true,
        expiry: 0,
    });
    pair.link();
    pair.flow();
    assert_eq!(pair.ward.vault().topics, ["_sealmq/ward/vault/nurse", control::POLICY]);
    assert_eq!(pair.cloud.vault().topics, ["_sealmq/cloud/vault/nurse"]);
    assert_eq!(pair.ward.drain_text(nurse), ["wrap"]);
    assert_eq!((pair.ward.status().retained, pair.cloud.status().counters.received), (2, 1));
}

#[test]
fn the_downlink_follows_the_site_and_retries_a_refusal() {
    let mut pair = Pair::new();
    pair.link();
    pair.flow();
    let wanted = vec![control::everything_for("annex")];
    pair.ward.change_access(|it| {
        it.site.as_mut().unwrap().uplink.as_mut().unwrap().downlink = wanted.clone()
    });
    pair.flow();
    assert_eq!(pair.ward.alarms(), [AlarmKind::DownlinkRefused]);
    pair.cloud.change_principal("ward", |ward| ward.subscribe.extend(wanted));
    pair.ward.wait_ms(2000);
    pair.flow();
    assert_eq!(pair.ward.alarms(), []);
    for topic in ["_sealmq/ward/to/x", "_sealmq/annex/to/x"] {
        pair.cloud.vault_says(Output::Publish { topic, payload: b"x", retain: false, expiry: 0 });
    }
    pair.flow();
    assert_eq!(
        (pair.ward.status().counters.received, pair.cloud.status().counters.received),
        (1, 0)
    );
}

#[test]
fn a_message_that_the_parent_refuses_is_counted_and_does_not_block_the_rest() {
    let mut pair = Pair::new();
    pair.cloud.change_principal("ward", |ward| ward.publish = vec!["ward/ecg".into()]);
    let (nurse, bed) = (pair.cloud.nurse(), pair.ward.login("bed"));
    pair.ward.publish(bed, message("ward/other", &reading(0, "refused"), Q1));
    pair.ward.send_readings(bed, 1..3);
    pair.link();
    pair.flow();
    assert_eq!(pair.cloud.drain_opened(nurse), numbers(1..3));
    assert_eq!(pair.ward.status().counters.refused_by_parent, 1);
    assert_eq!(pair.ward.alarms(), [AlarmKind::RefusedByParent]);
}

#[test]
fn a_full_log_pushes_back_sooner_than_lose_what_the_parent_lacks() {
    let retention = Retention { max_bytes: 100_000, max_age: std::time::Duration::from_secs(60) };
    let mut pair = Pair::with(Settings { retention, ..sealed_settings() });
    let (nurse, bed) = (pair.cloud.nurse(), pair.ward.login("bed"));
    let mut sent = 0;
    while pair.ward.paused.is_empty() {
        pair.ward.publish(bed, message("ward/ecg", &reading(sent, &sent.to_string()), Q1));
        sent += 1;
        assert!(sent < 1000, "the log grows past its limit");
    }
    pair.ward.wait_ms(120_000);
    assert_eq!(pair.ward.alarms(), [AlarmKind::QuotaFull]);
    assert!(!pair.ward.is_closed(bed));

    pair.link();
    pair.flow();
    assert_eq!(pair.ward.next(bed).unwrap().reason(), Reason::SUCCESS);
    assert_eq!(pair.cloud.drain_opened(nurse), numbers(0..sent));
    assert_eq!((pair.ward.alarms(), pair.ward.status().counters.expired), (vec![], 0));
}

#[test]
fn retries_start_fast_and_stop_growing_at_two_seconds() {
    let mut ward = Rig::node("ward", sealed_settings(), true);
    let mut wait = || {
        ward.dials = 0;
        ward.core.link_failed(ward.now, Side::Up, "refused");
        (1..).find(|_| {
            ward.wait_ms(50);
            ward.dials == 1
        })
    };
    let waits: Vec<u64> = (0..8).map(|_| 50 * wait().unwrap()).collect();
    assert_eq!(waits, [50, 100, 200, 400, 800, 1600, 2000, 2000]);
}

#[test]
fn the_parent_publishes_only_within_the_downlink_and_never_as_this_node() {
    let mut pair = Pair::new();
    let (nurse, bed) = (pair.ward.nurse(), pair.ward.login("bed"));
    pair.ward.publish(bed, message("ward/kept", &reading(9, "!kept"), Q1));
    pair.link();
    pair.flow();
    let parent = Client { id: pair.ends.unwrap().0, version: V5 };
    let origin = Origin { device: 1, stream: [1; 12], sequence: 0 };
    let early = envelope(WARD, origin, Flags::NONE, b"not the device's");
    for (topic, payload) in [
        ("ward/ecg", &early[..]),
        ("ward/kept", b""),
        ("_sealmq/other/to/nurse/view", b"x"),
        ("_sealmq/ward/to/nurse/key/7/1/a", b""),
        ("_sealmq/ward/to/nurse/data/7/ward/ecg", b"x"),
    ] {
        let answer = pair.ward.publish(parent, retained(topic, payload, Q1));
        assert_eq!(answer, Some(Reason::NOT_AUTHORIZED), "{topic}");
    }
    assert_eq!(pair.ward.status().retained, 1);
    pair.ward.send_readings(bed, 0..1);
    assert_eq!(pair.ward.drain_opened(nurse), ["!kept", "0"]);
}

#[test]
fn a_resent_clear_does_not_erase_the_values_that_followed_it() {
    let mut pair = Pair::new();
    let pump = pair.ward.login("pump");
    for payload in ["", "first", "second"] {
        pair.ward.publish(pump, retained("ward/p", payload.as_bytes(), Q1));
    }
    for _ in 0..3 {
        pair.link();
        pair.carry_up(usize::MAX);
        pair.cut();
    }
    let nurse = pair.cloud.nurse();
    assert_eq!(pair.cloud.drain_opened(nurse), ["second"]);
}

#[test]
fn l3_a_retained_reading_is_recorded_once_however_the_link_flaps() {
    let mut pair = Pair::new();
    let (nurse, bed) = (pair.cloud.nurse(), pair.ward.login("bed"));
    pair.ward.send_sample(bed, Sample::at(0).with(Flags::RETAIN));
    for _ in 0..5 {
        pair.link();
        pair.carry_up(usize::MAX);
        pair.cut();
    }
    pair.link();
    pair.flow();
    assert_eq!(pair.cloud.drain_opened(nurse), ["0"]);
    assert_eq!(pair.cloud.status().counters.stored, 1);
    assert_eq!((pair.ward.alarms(), pair.cloud.alarms()), (vec![], vec![]));
    assert_eq!(pair.cloud.sightings(), []);
}

#[test]
fn l9_two_nodes_that_point_at_each_other_fall_silent() {
    let cloud = Rig::node("cloud", sealed_settings(), true);
    let mut pair = Pair { cloud, ..Pair::new() };
    pair.ward.change_access(|it| {
        it.principals.push(principal("cloud", WARD, sealmq_wire::access::Role::Gateway))
    });
    pair.link();
    let back = pair.ward.accept(Transport::Tls, V5).id;
    pair.ward.core.identify(back, b"cloud");
    let out = pair.cloud.core.link_connected(pair.cloud.now, Side::Up);
    let rounds_until_silent = |pair: &mut Pair| {
        (0..100).find(|_| {
            pair.cloud.settle();
            let (up, down) = (pair.cloud.take_bytes(out), pair.ward.take_bytes(back));
            pair.ward.send_bytes(back, &up);
            pair.cloud.send_bytes(out, &down);
            up.len() + down.len() + pair.carry_up(usize::MAX) + pair.carry_down() == 0
        })
    };
    assert!(rounds_until_silent(&mut pair).is_some());

    let (near, far, pump) = (pair.ward.nurse(), pair.cloud.nurse(), pair.ward.login("pump"));
    pair.ward.publish(pump, retained("ward/p", b"value", Q1));
    pair.ward.publish(pump, retained("ward/p", b"", Q1));
    pair.ward.vault_says(Output::Publish {
        topic: "_sealmq/nowhere/vault/ward",
        payload: b"x",
        retain: false,
        expiry: 0,
    });
    assert!(rounds_until_silent(&mut pair).is_some());
    assert_eq!((pair.ward.drain(near).len(), pair.cloud.drain(far).len()), (2, 2));
}
