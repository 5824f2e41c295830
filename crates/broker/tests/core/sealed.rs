//! Sealed mode: identities, rights, the vault, duplicates and receipts.

use sealmq_broker::AlarmKind;
use sealmq_mqtt::*;
use sealmq_wire::envelope::{AttestedHeader, ChannelEnvelope, Flags, Origin};
use sealmq_wire::link::Output;

use crate::rig::*;
use crate::site::*;

const RECEIPTS: &str = "_sealmq/ward/to/bed/receipt";

#[test]
fn readers_do_not_wait_for_the_disk_but_receipts_and_acknowledgements_do() {
    let mut rig = Rig::ward();
    let (nurse, bed) = (rig.nurse(), rig.login("bed"));
    rig.subscribe(bed, RECEIPTS, Q0);
    rig.hold_syncs = true;
    assert_eq!(rig.publish(bed, message("ward/ecg", &reading(0, "beat"), Q1)), None);
    assert_eq!(
        rig.publish(bed, Publish { id: 2, ..message("ward/ecg", &reading(0, "beat"), Q1) }),
        None
    );
    assert_eq!(rig.drain_opened(nurse), ["beat"]);
    assert!(rig.take(bed).is_empty());

    rig.hold_syncs = false;
    rig.settle();
    let got = rig.take(bed);
    assert_eq!([got[0].text(), got[1].text()], ["0", "0"]);
    assert_eq!([got[2].ack().id, got[3].ack().id], [1, 2]);
    let counters = rig.status().counters;
    assert_eq!((counters.stored, counters.duplicates), (1, 1));
}

#[test]
fn duplicates_are_known_after_a_power_cut_and_after_a_clean_stop() {
    let mut rig = Rig::ward();
    rig.nurse();
    let bed = rig.login("bed");
    rig.send_readings(bed, 0..5);
    rig.cut_power(1);
    let bed = rig.login("bed");
    rig.send_readings(bed, 3..8);
    rig.stop();
    rig.restart();
    let (bed, nurse) = (rig.login("bed"), rig.login("nurse"));
    rig.send_readings(bed, 0..9);
    assert_eq!(rig.drain_opened(nurse), numbers(0..9));
}

#[test]
fn the_envelope_and_not_the_packet_decides_what_is_stored_and_retained() {
    let mut rig = Rig::ward();
    let bed = rig.login("bed");
    rig.publish(bed, retained("ward/a", &reading(0, "flag in the packet"), Q1));
    rig.publish(bed, message("ward/b", &reading(1, "!flag in the envelope"), Q0));
    rig.cut_power(2);
    let nurse = rig.nurse();
    let got = rig.drain(nurse);
    assert_eq!(
        got.iter().map(|it| (it.publish().topic, it.publish().qos)).collect::<Vec<_>>(),
        [("ward/b", Q1)]
    );
}

#[test]
fn a_restarted_vault_is_sent_exactly_what_was_unanswered() {
    let mut rig = Rig::ward();
    let (nurse, bed) = (rig.nurse(), rig.login("bed"));
    rig.vault().asleep = true;
    let mut burst = Vec::new();
    for (id, topic) in (1..).zip(["ward/0", "ward/1", "ward/2"]) {
        let payload = reading(id.into(), topic);
        Publish { id, ..message(topic, &payload, Q1) }.encode(V5, &mut burst).unwrap();
    }
    rig.send_bytes(bed.id, &burst);
    let vault = rig.vault.take().unwrap();
    let (topic, payload) = &take_items(&mut rig.take_bytes(vault.conn))[0];
    rig.send_bytes(vault.conn, &answer_item(topic, payload));
    rig.core.closed(rig.now, vault.conn, "killed");
    assert_eq!(rig.alarms(), [AlarmKind::VaultDown]);

    rig.attach(vault);
    assert_eq!(rig.vault().topics, ["ward/1", "ward/2"]);
    assert_eq!(rig.drain_opened(nurse), ["ward/0", "ward/1", "ward/2"]);
    assert_eq!(rig.take(bed).iter().map(|it| it.ack().id).collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(rig.alarms(), []);
}

#[test]
fn publishers_wait_for_a_slow_vault_and_lose_nothing() {
    let mut rig = Rig::ward();
    let (nurse, bed) = (rig.nurse(), rig.login("bed"));
    rig.vault().asleep = true;
    let mut sent = 0;
    while rig.paused.is_empty() {
        rig.publish(bed, message("ward/x", &reading(sent, &"x".repeat(100_000)), Q1));
        sent += 1;
        assert!(sent < 100, "the broker buffers without end");
    }
    // Leaving while paused must not lose what it had already sent.
    rig.vanish(bed);
    rig.vault().asleep = false;
    assert_eq!(rig.drain(nurse).len(), sent as usize);
    assert_eq!(rig.status().connections, 1);
}

#[test]
fn b5_a_device_cannot_subscribe_beyond_its_rights() {
    let mut rig = Rig::ward();
    let bed = rig.login("bed");
    rig.publish(bed, message("ward/x", &reading(0, "!kept"), Q1));
    let filters = ["#", "+/#", "$SYS/#", "$x/#", "$share/g/#", "ward/x", "_sealmq/ward/to/+/#"];
    for filter in filters {
        assert_eq!(rig.subscribe(bed, filter, Q1), Reason::NOT_AUTHORIZED, "{filter}");
    }
    rig.send_readings(bed, 1..3);
    assert!(rig.take(bed).is_empty());
    assert_eq!(rig.refusals("subscription"), filters.len() as u64);
}

#[test]
fn a_wildcard_does_not_reach_the_control_root() {
    let mut rig = Rig::ward();
    rig.change_principal("nurse", |nurse| nurse.subscribe = vec!["#".into()]);
    let output = Output::Publish {
        topic: "_sealmq/ward/to/bed/card",
        payload: b"x",
        retain: true,
        expiry: 0,
    };
    rig.vault_says(output.clone());
    let nurse = rig.login("nurse");
    assert_eq!(rig.subscribe(nurse, "_sealmq/#", Q1), Reason::NOT_AUTHORIZED);
    assert_eq!(rig.subscribe(nurse, "#", Q1), Reason::GRANTED_QOS_1);
    rig.vault_says(output);
    assert!(rig.drain(nurse).is_empty());
}

#[test]
fn b6_a_client_id_belongs_to_its_identity() {
    let mut rig = Rig::ward();
    let (nurse, bed) = (rig.nurse(), rig.login("bed"));
    let desk = rig.dial_as("nurse", Connect::new(V5, "desk"));
    rig.send_readings(bed, 0..2);
    for client_id in ["nurse", "nurse/unused", "desk"] {
        let thief = rig.dial_as("bed", Connect::new(V5, client_id));
        assert_eq!(rig.farewell(thief), Some(Reason::NOT_AUTHORIZED), "{client_id}");
    }
    let stranger = rig.dial_as("nobody", Connect::new(V311, "x"));
    assert_eq!(rig.farewell(stranger), Some(Reason::NOT_AUTHORIZED));
    assert!(!rig.is_closed(nurse) && !rig.is_closed(desk));
    assert_eq!(rig.drain_opened(nurse), numbers(0..2));
}

#[test]
fn b8_a_forbidden_publish_is_never_acknowledged_as_stored() {
    let mut rig = Rig::ward();
    let pump = rig.login_with("pump", V311);
    assert_eq!(rig.publish(pump, message("elsewhere", b"x", Q1)), None);
    assert!(rig.is_closed(pump));

    let bed = rig.login_with("bed", V311);
    rig.send(
        bed,
        Packet::Subscribe(Subscribe {
            id: 1,
            filters: vec![(RECEIPTS, SubscribeOptions::default())],
            properties: Properties::NONE,
        }),
    );
    rig.take(bed);
    rig.send(bed, Packet::Publish(message("elsewhere", &reading(4, "?"), Q1)));
    assert_eq!(
        rig.take(bed).iter().map(Got::text).collect::<Vec<_>>(),
        ["4"],
        "only the vault's refusal"
    );
    assert!(rig.is_closed(bed));

    let nurse = rig.login("nurse");
    assert_eq!(rig.publish(nurse, message("ward/x", b"x", Q1)), Some(Reason::NOT_AUTHORIZED));
    assert_eq!((rig.refusals("forbidden"), rig.status().counters.stored), (3, 0));
}

#[test]
fn a_device_cannot_pass_itself_off_as_an_attested_client() {
    let mut rig = Rig::ward();
    let bed = rig.login("bed");
    let header = AttestedHeader {
        flags: Flags::NONE,
        origin: Origin { device: 3, stream: [0; 12], sequence: 0 },
    };
    let answer = rig.publish(bed, message("ward/x", &header.to_bytes(), Q1));
    assert_eq!(answer, Some(Reason::PAYLOAD_FORMAT_INVALID));
    assert!(rig.vault().topics.is_empty());
}

#[test]
fn a_clients_plaintext_and_will_are_sealed_and_never_written() {
    let mut rig = Rig::ward();
    let nurse = rig.nurse();
    let will = Will {
        topic: "ward/gone",
        payload: b"PLAIN will",
        qos: Q1,
        retain: false,
        properties: Properties::NONE,
    };
    let connect = Connect { will: Some(will), ..Connect::new(V5, "pump") };
    let pump = rig.dial_as("pump", connect);
    rig.take(pump);
    let leak = list(&[Property::User(("PLAIN", "property"))]);
    rig.publish(
        pump,
        Publish { properties: leak.as_properties(), ..message("ward/p", b"PLAIN 0", Q2) },
    );
    rig.publish(pump, message("ward/p", b"PLAIN 1", Q1));
    rig.vanish(pump);
    let got = rig.drain(nurse);
    let headers: Vec<_> =
        got.iter().map(|it| ChannelEnvelope::parse(it.publish().payload).unwrap().header).collect();
    assert_eq!(
        headers.iter().map(|it| (it.origin.device, it.origin.sequence)).collect::<Vec<_>>(),
        [(3, 0), (3, 1), (3, 0)]
    );
    assert_eq!(headers[0].origin.stream, headers[1].origin.stream);
    assert_eq!(opened(got[2].publish().payload), "PLAIN will");

    rig.dial_as("pump", connect);
    rig.wait_ms(1000);
    rig.restart();
    let nurse = rig.login("nurse");
    assert_eq!(rig.drain_opened(nurse), ["PLAIN will"], "the sealed copy outlives the crash");
    rig.dial_as("pump", connect);
    rig.stop();
    assert!(!rig.disk_bytes().windows(5).any(|bytes| bytes == b"PLAIN"));
}

#[test]
fn only_clients_may_leave_wills() {
    let mut rig = Rig::ward();
    let will = Will {
        topic: "ward/gone",
        payload: b"x",
        qos: Q0,
        retain: false,
        properties: Properties::NONE,
    };
    let bed = rig.dial_as("bed", Connect { will: Some(will), ..Connect::new(V5, "bed") });
    assert_eq!(rig.farewell(bed), Some(Reason::NOT_AUTHORIZED));
}

#[test]
fn a_clear_does_not_overtake_the_value_that_is_with_the_vault() {
    let mut rig = Rig::ward();
    let pump = rig.login("pump");
    rig.vault().asleep = true;
    rig.publish(pump, retained("ward/p", b"value", Q1));
    rig.publish(pump, Publish { id: 2, ..retained("ward/p", b"", Q1) });
    rig.vault().asleep = false;
    rig.settle();
    assert_eq!((rig.take(pump).len(), rig.status().retained), (2, 0));
}

#[test]
fn a_qos_2_repeat_waits_for_the_verdict_on_its_original() {
    let mut rig = Rig::ward();
    let (nurse, pump) = (rig.nurse(), rig.login("pump"));
    rig.vault().asleep = true;
    rig.publish(pump, message("ward/p", b"once", Q2));
    let pump = rig.login("pump");
    assert_eq!(rig.publish(pump, Publish { dup: true, ..message("ward/p", b"once", Q2) }), None);
    rig.vault().asleep = false;
    assert_eq!(rig.drain_opened(nurse), ["once"]);
    assert_eq!(rig.next(pump).unwrap().ack(), Ack::new(AckKind::PubRec, 1));
}

#[test]
fn a_gateway_brings_only_envelopes_that_it_speaks_for() {
    let mut rig = Rig::node("cloud", sealed_settings(), false);
    let (nurse, ward) = (rig.nurse(), rig.login("ward"));
    let origin = Origin { device: 1, stream: [1; 12], sequence: 0 };
    let mut bring = |payload: &[u8]| rig.publish(ward, message("ward/x", payload, Q1)).unwrap();
    assert_eq!(bring(b"plaintext"), Reason::PAYLOAD_FORMAT_INVALID);
    assert_eq!(bring(&envelope(99, origin, Flags::NONE, b"forged")), Reason::NOT_AUTHORIZED);
    assert_eq!(bring(&envelope(WARD, origin, Flags::NONE, b"true")), Reason::SUCCESS);
    assert_eq!(rig.drain_opened(nurse), ["true"]);
    assert!(rig.vault().topics.is_empty());
}

#[test]
fn changes_to_the_policy_take_effect_at_once() {
    let mut rig = Rig::ward();
    let (nurse, bed, pump) = (rig.nurse(), rig.login("bed"), rig.login("pump"));
    rig.change_principal("pump", |pump| pump.publish = vec!["ward/only".into()]);
    assert_eq!(rig.publish(pump, message("ward/p", b"x", Q1)), Some(Reason::NOT_AUTHORIZED));
    rig.change_principal("pump", |pump| pump.tls_key = b"new".to_vec());
    assert_eq!(rig.farewell(pump), Some(Reason::NOT_AUTHORIZED));

    rig.send_readings(bed, 0..2);
    rig.change_principal("nurse", |nurse| nurse.subscribe = vec!["ward/other".into()]);
    assert_eq!(rig.farewell(nurse), Some(Reason::NOT_AUTHORIZED));
    rig.send_readings(bed, 2..4);
    let nurse = rig.login("nurse");
    assert!(rig.drain(nurse).is_empty(), "not even what was in flight comes again");

    rig.change_access(|access| access.principals.retain(|it| it.name == "bed"));
    assert!(rig.is_closed(nurse) && !rig.is_closed(bed));
    assert_eq!(rig.status().sessions, 1);
    rig.change_access(|access| access.site.as_mut().unwrap().client_cas.truncate(1));
    assert_eq!(rig.farewell(bed), Some(Reason::ADMINISTRATIVE_ACTION));
}

#[test]
fn a_vault_that_breaks_the_protocol_is_cut_off() {
    let mut rig = Rig::ward();
    rig.vault_says(Output::Verdict(sealmq_wire::link::Verdict::Handled));
    assert_eq!((rig.refusals("vault_link"), rig.alarms()), (1, vec![AlarmKind::VaultDown]));
}
