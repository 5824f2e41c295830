//! Statuses and security events, reports to the vault, and devices' heartbeats.

use sealmq_broker::{Retention, Settings};
use sealmq_mqtt::*;
use sealmq_wire::envelope::Flags;
use sealmq_wire::link::Output;
use sealmq_wire::report;

use crate::pair::Pair;
use crate::rig::*;
use crate::site::*;

const STATUS: &str = "hospital/ward/broker/status";
const SECURITY: &str = "hospital/ward/broker/security";

fn watcher(rig: &mut Rig) -> Client {
    let nurse = rig.login("nurse");
    assert_eq!(rig.subscribe(nurse, "hospital/+/broker/+", Q1), Reason::GRANTED_QOS_1);
    nurse
}

#[test]
fn the_latest_status_and_every_event_reach_the_cloud_and_its_vault() {
    let mut pair = Pair::new();
    for payload in [b"old", b"new"] {
        pair.ward.vault_says(Output::Reply { topic: STATUS, payload });
        pair.ward.vault_says(Output::Publish {
            topic: SECURITY,
            payload,
            retain: false,
            expiry: 0,
        });
    }
    let early = watcher(&mut pair.cloud);
    pair.link();
    pair.flow();
    assert_eq!(topics(&pair.cloud.drain(early)), [STATUS, SECURITY, SECURITY]);
    assert_eq!(pair.cloud.vault().topics, [STATUS, SECURITY, SECURITY]);
    assert!(pair.ward.vault().topics.is_empty());
    for rig in [&mut pair.ward, &mut pair.cloud] {
        let late = watcher(rig);
        let got = rig.drain(late);
        assert_eq!(got.len(), 1);
        assert_eq!(
            (got[0].text(), got[0].publish().retain, got[0].publish().qos),
            ("new".into(), true, Q0)
        );
        assert_eq!(rig.status().counters.stored, 0);
    }
}

#[test]
fn a_wildcard_matches_bulletins_only_below_their_first_level() {
    let mut rig = Rig::ward();
    rig.change_principal("nurse", |nurse| nurse.subscribe.push("#".into()));
    rig.vault_says(Output::Reply { topic: STATUS, payload: b"kept" });
    let nurse = rig.login("nurse");
    for filter in ["#", "+/+/broker/status"] {
        rig.subscribe(nurse, filter, Q1);
    }
    rig.vault_says(Output::Reply { topic: STATUS, payload: b"live" });
    assert!(rig.drain(nurse).is_empty());
    rig.subscribe(nurse, "hospital/#", Q1);
    assert_eq!(rig.drain_text(nurse), ["live"]);
}

#[test]
fn no_peer_publishes_a_report_or_anothers_bulletin() {
    let mut rig = Rig::node("cloud", sealed_settings(), false);
    for name in ["bed", "nurse", "pump", "ward"] {
        rig.change_principal(name, |it| it.publish.extend(["#".into(), "_sealmq/#".into()]));
        let peer = rig.login(name);
        for topic in
            [report::TOPIC, "hospital/annex/broker/status", "hospital/cloud/broker/security"]
        {
            assert_eq!(rig.publish(peer, message(topic, b"x", Q1)), Some(Reason::NOT_AUTHORIZED));
        }
        let own = rig.publish(peer, message(STATUS, b"x", Q1));
        assert_eq!(own == Some(Reason::SUCCESS), name == "ward");
    }
    assert_eq!(rig.vault().topics, [STATUS]);
}

#[test]
fn an_idle_broker_reports_once_to_each_vault() {
    let mut rig = Rig::ward();
    rig.wait_ms(60_000);
    assert_eq!(rig.vault().reports, [report::Report::default()]);
    let vault = rig.vault.take().unwrap();
    rig.attach(vault);
    assert_eq!(rig.vault().reports.len(), 2);
}

#[test]
fn a_status_passes_a_full_disk_and_a_backlog() {
    let mut pair = Pair::new();
    let (nurse, bed) = (watcher(&mut pair.cloud), pair.ward.login("bed"));
    pair.ward.send_readings(bed, 0..5000);
    pair.link();
    pair.ward.disk.as_ref().unwrap().set_full(true);
    assert_eq!(pair.ward.publish(bed, message("ward/ecg", &reading(5000, "x"), Q1)), None);
    pair.ward.wait_ms(1000);
    assert!(pair.ward.vault().reports.pop().unwrap().problems[0].contains("cannot be written"));
    pair.ward.vault_says(Output::Reply { topic: STATUS, payload: b"degraded" });
    pair.carry_up(usize::MAX);
    assert_eq!(pair.cloud.drain_text(nurse), ["degraded"]);
    assert!(pair.cloud.status().counters.stored < 5000);
}

#[test]
fn heartbeats_are_carried_and_never_counted_as_readings() {
    let retention = Retention { max_bytes: 100_000, ..Retention::default() };
    let mut rig = Rig::node("ward", Settings { retention, ..sealed_settings() }, false);
    let (nurse, bed) = (rig.nurse(), rig.login("bed"));
    let beat = |sequence| Sample::at(sequence).with(Flags::HEARTBEAT);
    [0, 0, 1].into_iter().for_each(|sequence| rig.send_sample(bed, beat(sequence)));
    assert_eq!(sequences(&rig.take(nurse)), [0, 1]);
    rig.vanish(nurse);
    (2..2000).for_each(|sequence| rig.send_sample(bed, beat(sequence)));
    let status = rig.status();
    assert!(status.log_bytes <= 100_000);
    let counters = status.counters;
    assert_eq!(
        (counters.stored, counters.duplicates, counters.expired, status.alarms),
        (0, 0, 0, vec![])
    );
}
