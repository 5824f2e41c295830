//! A ward and a cloud, joined by a link that the test can cut.

use std::mem;

use sealmq_broker::{AlarmKind, ConnId, Retention, Settings, Transport};
use sealmq_mqtt::*;
use sealmq_wire::control;
use sealmq_wire::envelope::{Flags, Origin};
use sealmq_wire::link::Output;

use crate::rig::*;
use crate::site::*;

struct Pair {
    ward: Rig,
    cloud: Rig,
    /// The two ends of the link.
    ends: Option<(ConnId, ConnId)>,
}

impl Pair {
    fn new() -> Self {
        Self::with(sealed_settings())
    }

    fn with(ward: Settings) -> Self {
        let cloud = Rig::node("cloud", sealed_settings(), false);
        Self { ward: Rig::node("ward", ward, true), cloud, ends: None }
    }

    /// Answers the ward's next dial, and carries the login.
    fn link(&mut self) {
        self.ward.wait_ms(2000);
        assert_eq!(mem::take(&mut self.ward.dials), 1);
        let far = self.cloud.accept(Transport::Tls, V5).id;
        self.cloud.core.identify(far, b"ward");
        self.ends = Some((self.ward.core.uplink_connected(self.ward.now), far));
        self.ward.settle();
        self.carry_up(usize::MAX);
        self.carry_down();
    }

    fn cut(&mut self) {
        let (near, far) = self.ends.take().unwrap();
        self.ward.core.closed(self.ward.now, near, "cut");
        self.cloud.core.closed(self.cloud.now, far, "cut");
    }

    /// Carries at most `limit` bytes, and loses the rest.
    fn carry_up(&mut self, limit: usize) -> usize {
        let (near, far) = self.ends.unwrap();
        let bytes = self.ward.take_bytes(near);
        self.cloud.send_bytes(far, &bytes[..bytes.len().min(limit)]);
        bytes.len()
    }

    fn carry_down(&mut self) -> usize {
        let (near, far) = self.ends.unwrap();
        let bytes = self.cloud.take_bytes(far);
        self.ward.send_bytes(near, &bytes);
        bytes.len()
    }

    fn flow(&mut self) {
        loop {
            self.ward.wait_ms(5);
            if self.carry_up(usize::MAX) + self.carry_down() == 0 {
                return;
            }
        }
    }
}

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
        ward.core.uplink_failed(ward.now, "refused");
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
