//! Sites whose brokers are Mosquitto's.

#[path = "../common/mod.rs"]
mod common;
mod topology;

use std::fs;
use std::io::Write;
use std::path::Path;

use common::*;
use sealmq_lab::rig::OtherBroker;
use topology::{Login, PASSWORD, Topology, tool};

const LIMITS: &str = "max_packet = '64 KiB'\nreceive_maximum = 5\nretain = false";

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

fn publish(site: &Topology, lines: &str) {
    let words = format!("pub {} -t {TOPIC} -l -W 60", site.acting_as("bed1"));
    let mut child = sealmq(site.here(), &words).spawn().unwrap();
    child.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    stdout(child.wait_with_output().unwrap());
}

fn listen(site: &Topology, reader: &str, count: u32) -> std::process::Child {
    subscribe(site.here(), &format!("sub {} -t ward1/# -C {count} -W 60", site.acting_as(reader)))
}

/// Enrolment, keys, receipts, a rotation and a revocation, each across both brokers.
fn everything_crosses(site: &Topology) {
    let here = site.here();
    let readers = ["desk", "station"].map(|reader| listen(site, reader, 400));
    publish(site, &numbers(0..200));
    let epoch = site.gateway().vault.channel_epoch;
    run(here, "rotate --site cloud");
    wait_for(|| (site.gateway().vault.channel_epoch > epoch).then_some(())).unwrap();
    publish(site, &numbers(200..400));
    for reader in readers {
        assert_eq!(stdout(reader.wait_with_output().unwrap()), numbers(0..400));
    }
    assert_eq!(
        (site.gateway().broker.connections, site.cloud.site.status().unwrap().broker.connections),
        (0, 0)
    );
    wait_for(|| run(here, "status --site cloud").contains("ward1 online").then_some(())).unwrap();
    assert!(run(here, "check --site cloud").contains("accepts this node's login"));

    run(here, "revoke bed1 --site cloud");
    wait_for(|| run(here, "show bed1 --site ward1").contains("revoked").then_some(())).unwrap();
    let resealed = site.gateway().vault.counters.resealed;
    fail(here, &format!("pub {} -t {TOPIC} -m late -W 1", site.acting_as("bed1")));
    assert_eq!(site.gateway().vault.counters.resealed, resealed);

    assert!(!site.logs().contains(PASSWORD));
    for name in ["bed1", "desk", "station"] {
        let stock = Identity::stock(&here.join(name)).unwrap().unwrap();
        assert!(stock.key.is_empty() && stock.password.is_none() && stock.username.is_none());
    }
}

#[test]
fn everything_crosses_brokers_that_announce_their_limits() {
    let site = Topology::start((Login::Password, "5"), (Login::Certificate, "5"), LIMITS);
    let config = fs::read_to_string(site.ward_broker.folder.path().join("mosquitto.conf")).unwrap();
    for line in
        ["max_packet_size 65536", "max_inflight_messages 5", "retain_available false", "max_qos 1"]
    {
        assert!(config.lines().any(|it| it == line), "{config}");
    }
    fs::write(site.here().join("image"), vec![0; 100_000]).unwrap();
    let error = fail(site.here(), &format!("pub {} -t {TOPIC} -f image", site.acting_as("bed1")));
    assert!(error.contains("65536"), "{error}");
    everything_crosses(&site);
}

#[test]
fn everything_crosses_brokers_that_only_document_their_limits() {
    everything_crosses(&Topology::start(
        (Login::Certificate, "3.1.1"),
        (Login::Password, "3.1.1"),
        LIMITS,
    ));
}

#[test]
fn everything_crosses_open_brokers_named_by_flags() {
    everything_crosses(&Topology::start(
        (Login::Anonymous, "mqttv311"),
        (Login::Anonymous, "5"),
        "",
    ));
}

#[test]
fn brokers_that_are_killed_lose_nothing() {
    let mut site = Topology::start((Login::Password, "5"), (Login::Password, "5"), "");
    let reader = listen(&site, "station", 6000);
    let words = format!("pub {} -t {TOPIC} -l -W 60", site.acting_as("bed1"));
    let mut device = sealmq(site.here(), &words).spawn().unwrap();
    let mut input = device.stdin.take().unwrap();
    for round in 0..3 {
        input.write_all(numbers(2000 * round..2000 * (round + 1)).as_bytes()).unwrap();
        let begun = || site.gateway().vault.counters.resealed > u64::from(2000 * round);
        wait_for(|| begun().then_some(())).unwrap();
        // Neither has saved anything yet, so each forgets all that it acknowledged.
        if round == 1 { &mut site.cloud_broker } else { &mut site.ward_broker }.restart().unwrap();
    }
    drop(input);
    stdout(device.wait_with_output().unwrap());
    let read = stdout(reader.wait_with_output().unwrap());
    let mut read: Vec<u32> = read.lines().map(|line| line.parse().unwrap()).collect();
    read.sort_unstable();
    assert!(read.into_iter().eq(0..6000));
}

/// One node, attached to a Mosquitto that wants a password.
fn lone_node(here: &Path) -> (Node, OtherBroker) {
    topology::make_logins(here);
    let init = Init { name: Some("ward1".into()), ..Init::default() };
    let node = Node::init(program(), &here.join("site"), init).unwrap();
    let broker = OtherBroker::mosquitto_with(|port, folder| {
        let login = "cafile = '../ca.pem'\nusername = 'ward1'\npassword_file = '../password'";
        node.configure("ward_broker", &format!("url = 'mqtts://127.0.0.1:{port}'\n{login}"))?;
        run(
            here,
            "device add bed1 --site site -t ward1/bed1/# --out bed1 --password-file password",
        );
        run(here, "reader add desk --site site -t ward1/bed2/# --out desk --direct");
        Ok(topology::configure(here, "--site site", folder))
    });
    (node, broker.unwrap())
}

#[test]
fn the_acl_gives_each_identity_only_its_own_topics() {
    let folder = tempfile::tempdir().unwrap();
    let (here, (_node, broker)) = (folder.path(), lone_node(folder.path()));
    let refused = |user: &str, topic: &str| {
        let at = format!("-h 127.0.0.1 -p {} --cafile ca.pem -V 5 -q 1", broker.port);
        let output =
            tool(here, &format!("mosquitto_pub {at} -u {user} -P {PASSWORD} -t {topic} -m x"));
        text(&output.stderr).contains("Not authorized")
    };
    assert!(!refused("bed1", TOPIC) && !refused("bed1", "_sealmq/ward1/vault/bed1"));
    for topic in ["ward1/bed2/ecg", "_sealmq/ward1/vault/desk", "_sealmq/ward1/to/bed1/receipt"] {
        assert!(refused("bed1", topic), "{topic}");
    }
    assert!(refused("desk", "ward1/bed2/ecg") && refused("station", TOPIC));
    let both = run(here, "mosquitto --site site");
    assert!(both.contains("acl_file /etc/mosquitto/acl") && both.contains("user bed1"), "{both}");
}

#[test]
fn a_wrong_password_is_reported_and_mended_by_a_reload() {
    let folder = tempfile::tempdir().unwrap();
    let (here, (mut node, _broker)) = (folder.path(), lone_node(folder.path()));
    assert_eq!(Identity::stock(&here.join("desk")).unwrap(), None);
    fs::write(here.join("password"), "mistyped").unwrap();
    let checked = sealmq(here, "check --site site").output().unwrap();
    assert!(!checked.status.success() && text(&checked.stdout).contains("it refuses this node"));
    node.up().unwrap();
    wait_for(|| node.site.status().ok()?.broker.ward?.last_error).unwrap();
    assert!(run(here, "status --site site").contains("DOWN"));

    fs::write(here.join("password"), PASSWORD).unwrap();
    assert_eq!(run(here, "reload --site site"), "reloaded ward_broker\n");
    // The folder has the device's own login.
    run(here, &format!("pub --identity bed1 -t {TOPIC} -m 72"));
    assert!(
        fail(here, &format!("pub --identity bed1 -t {TOPIC} -m 72 -P mistyped -W 2"))
            .contains("refused")
    );
    assert!(!node.log().contains("mistyped") && !node.log().contains(PASSWORD));
}

#[test]
fn mistakes_about_a_broker_are_refused_before_anything_is_done() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    run(here, "init --site site");
    let add = "device add bed1 --site site -t a/# --out bed1";
    for (words, cause) in [
        ("bridge --site site".into(), "no stock broker is named"),
        (format!("{add} -h ward.invalid -P secret"), "plain TCP"),
        (format!("{add} -P secret"), "no broker is named"),
        (format!("{add} --broker ws://ward.invalid"), "neither mqtts:// nor mqtt://"),
        (format!("{add} --broker mqtt://bed1:secret@ward.invalid"), "holds a login"),
        (format!("{add} --broker mqtt://ward.invalid --cafile ca.pem"), "use mqtts://"),
        (
            format!("{add} --broker mqtts://ward.invalid --cafile absent.pem"),
            "cannot read absent.pem",
        ),
        (format!("{add} -h ward.invalid -V 3.1"), "5 or 3.1.1"),
    ] {
        let error = fail(here, &words);
        assert!(error.contains(cause) && !error.contains("secret"), "{words}: {error}");
    }
    run(here, &format!("{add} -h ward.invalid -P secret --allow-plain-password"));
    assert!(run(here, "pub --help").contains("-h, --host"));
}
