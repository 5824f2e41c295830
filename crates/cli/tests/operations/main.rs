//! Watching a node and changing it while it runs.

mod check;
#[path = "../common/mod.rs"]
mod common;
mod endpoints;
mod units;

use std::fs;

use common::*;
use sealmq_lab::rig::Signal;
use sealmq_mqtt::{Packet, Properties, Subscribe, SubscribeOptions};
use serde_json::Value;
use tempfile::TempDir;

fn lone_node(init: Init) -> (TempDir, Node) {
    let folder = tempfile::tempdir().unwrap();
    let node = Node::init(program(), &folder.path().join("site"), init).unwrap();
    (folder, node)
}

fn until(what: &str, holds: impl Fn() -> bool) {
    wait_for(|| holds().then_some(())).expect(what);
}

#[test]
fn a_reload_changes_settings_and_drops_no_connection() {
    let (folder, mut node) = lone_node(Init::default());
    let (here, file) = (folder.path(), node.site.folder().join("sealmq.toml"));
    assert!(fail(here, "reload --site site").contains("not running"));
    node.up().unwrap();
    let bed = identity(&node.add(Role::Device, "bed1", "ward1/#").unwrap());
    let (mut held, processes) = (Raw::connect(&bed, node.port), node.processes().unwrap());
    let mut still_connected =
        || assert!(!held.publish("_sealmq/authority/vault/bed1", &[]).is_error());

    node.configure("keys", "token_life = '1h'").unwrap();
    node.configure("limits", "connections = 1").unwrap();
    node.configure("node", "workers = 1").unwrap();
    let said = "reloaded keys.token_life, limits.connections\nthese need a restart: node.workers\n";
    assert_eq!(run(here, "reload --site site"), said);
    let life_of_a_token = |name| {
        node.add(Role::Reader, name, "#").unwrap();
        let status = node.site.vault_status().unwrap();
        let (_, expires) = status.expiries.iter().find(|(holder, _)| holder == name).unwrap();
        ((expires - status.policy_version) as f64 / 3.6e9).round()
    };
    assert_eq!(life_of_a_token("first"), 1.0);
    fail(here, "pub --identity identities/bed1 -t ward1/a -m one-too-many -W 1");
    still_connected();

    let good = fs::read_to_string(&file).unwrap().replace("'1h'", "'2h'");
    fs::write(&file, good.replace("[log]", "[log]\nmax_age = 'soon'")).unwrap();
    let error = fail(here, "reload --site site");
    assert!(
        error.contains("keeps its earlier settings") && error.contains("log.max_age"),
        "{error}"
    );
    rig::signal(processes[0], Signal::HUP).unwrap();
    until("no complaint", || node.log().matches("not reloaded").count() == 2);
    assert_eq!(life_of_a_token("second"), 1.0);

    fs::write(&file, good).unwrap();
    processes.into_iter().for_each(|process| rig::signal(process, Signal::HUP).unwrap());
    until("no reload", || node.log().matches("reloaded the settings").count() == 2);
    assert_eq!((life_of_a_token("third"), node.processes().unwrap()), (2.0, processes));
    still_connected();

    // A part that restarts has the reloaded settings, whatever the file says by then.
    fs::write(&file, "broken").unwrap();
    rig::signal(processes[1], Signal::KILL).unwrap();
    until("no new vault", || node.processes().is_ok_and(|now| now != processes));
    assert_eq!(life_of_a_token("fourth"), 2.0);
}

#[test]
fn a_monitor_that_cannot_start_does_not_stop_readings() {
    let (init, port) = with_port("web_port");
    let _taken = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    let (_folder, mut node) = lone_node(init);
    node.up().unwrap();
    until("no restarts", || node.log().matches("the monitor ended").count() >= 2);
    send(&Device::open(node.add(Role::Device, "bed1", "ward1/#").unwrap()).unwrap(), b"72");
    assert!(node.stop().unwrap().success());
}

#[test]
fn every_process_logs_json_and_a_security_event_has_fields() {
    let (folder, mut node) = lone_node(Init::default());
    node.configure("operations", "log_format = 'JSON'").unwrap();
    node.up().unwrap();
    let bed = identity(&node.add(Role::Device, "bed1", "ward1/bed1/#").unwrap());
    let filters = vec![("ward1/bed2/ecg", SubscribeOptions::default())];
    let request = Subscribe { id: 1, filters, properties: Properties::NONE };
    assert!(Raw::connect(&bed, node.port).ask(Packet::Subscribe(request)).is_error());
    until("no event", || node.log().contains("security event"));
    let status = run(folder.path(), "status --site site");
    assert!(status.contains("met a forbidden topic, as bed1"), "{status}");
    node.stop().unwrap();
    let lines: Vec<Value> =
        node.log().lines().map(|it| serde_json::from_str(it).expect(it)).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    assert!(lines.iter().any(|line| line["target"].as_str().unwrap().starts_with("sealmq_broker")));
    assert!(
        lines.iter().any(|line| line["threat"] == "forbidden_topic" && line["identity"] == "bed1")
    );
}

#[test]
fn status_shows_gateways_devices_queues_and_expiries() {
    let (mut rig, device, _) = site();
    let here = &rig.folder.path().to_owned();
    let _standby = rig.cloud.join("ward2", rig::WARD_TOPICS, Init::default()).unwrap();
    assert!(fail(here, "failover ward1 ward9 --site cloud").contains("ward9"));
    assert!(fail(here, "failover ward1 ward2 --site ward1").contains("only the authority"));
    run(here, "failover ward1 ward2 --site cloud");
    let shows = |site: &str, words: &str| {
        let status = || run(here, &format!("status --site {site}"));
        let flat = || status().split_whitespace().collect::<Vec<_>>().join(" ");
        wait_for(|| flat().contains(words).then_some(()))
            .unwrap_or_else(|_| panic!("{}", status()));
    };
    shows("ward1", "failover ward2");
    shows("cloud", "ward2 online");
    run(here, "failover ward2 --site cloud");
    until("still a group", || rig.ward.site.vault_status().unwrap().failover.is_empty());

    let device = Device::open(device).unwrap();
    rig.cloud.stop().unwrap();
    send(&device, b"72");
    for words in ["ward1 degraded (", "devices 1 heard", "queued, the oldest for", "Z bed1"] {
        shows("ward1", words);
    }
    let json: Value = serde_json::from_str(&run(here, "status --json --site ward1")).unwrap();
    assert_eq!(json["vault"]["gateways"][0]["health"], "degraded");
    assert!(
        json["broker"]["uplink"]["queued_bytes"].as_u64() > Some(0) && json["pids"].is_object()
    );
}
