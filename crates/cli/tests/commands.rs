//! The command line, as an engineer would use it.

mod common;

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use common::*;
use sealmq_node::Site;
use serde_json::Value;

const PUB: &str = "pub --identity identities/bed1 -t ward1/bed1/ecg";
const SUB: &str = "sub --identity identities/station -t ward1/# -W 60";

#[test]
fn two_nodes_are_set_up_with_commands_alone() {
    let folder = tempfile::tempdir().unwrap();
    // Longer than a Unix socket's path may be.
    let here = &folder.path().join("a".repeat(120));
    fs::create_dir(here).unwrap();
    let start = |name: &str, more: &str| {
        run(here, &format!("init --site {name} --tls-port {} {more}", rig::free_port().unwrap()));
        let mut node = Node::at(program(), Site::open(&here.join(name)).unwrap()).unwrap();
        node.up().unwrap();
        node
    };
    let mut cloud = start("cloud", "--host localhost");
    run(here, "gateway add ward1 --site cloud --topic ward1/# --out ward1.token");
    let mut ward = start("ward", "--join ward1.token");
    run(here, "device add bed4 --site ward --topic ward1/bed4/# --out bed4");
    run(here, "reader add station --site cloud --topic ward1/# --out station");
    run(here, "reader add desk --site ward --topic ward1/+/spo2 --out desk");
    let subs = ["station -t ward1/#", "desk -t ward1/+/spo2"]
        .map(|it| subscribe(here, &format!("sub -C 1 -W 60 -v --identity {it}")));
    run(here, "pub --identity bed4 -t ward1/bed4/spo2 -m 97");
    assert_eq!(
        subs.map(|sub| stdout(sub.wait_with_output().unwrap())),
        ["ward1/bed4/spo2 97\n"; 2]
    );

    let status: Value = serde_json::from_str(&run(here, "status --site ward --json")).unwrap();
    assert_eq!(
        (&status["vault"]["counters"]["resealed"], &status["broker"]["uplink"]["connected"]),
        (&1.into(), &true.into())
    );
    assert!(run(here, "status --site ward").contains("connected"));
    assert!(
        run(here, "list --site cloud")
            .lines()
            .any(|line| line.starts_with("bed4") && line.contains("ward1/bed4/#"))
    );
    let shown: Value = serde_json::from_str(&run(here, "show bed4 --site ward --json")).unwrap();
    assert!(shown["epoch"] == 1 && shown["expires"].is_u64() && shown["last_contact"].is_u64());
    for secret in ["cloud/root-key", "cloud/vault", "bed4", "bed4/identity", "ward1.token"] {
        assert_eq!(
            fs::metadata(here.join(secret)).unwrap().permissions().mode() & 0o077,
            0,
            "{secret}"
        );
    }

    assert!(fail(here, "up --site ward").contains("already running"));
    assert!(fail(here, "init --site again --join ward1.token").contains("used"));
    let processes = ward.processes().unwrap();
    assert!(ward.stop().unwrap().success() && cloud.stop().unwrap().success());
    assert!(processes.iter().all(|pid| !fs::exists(format!("/proc/{pid}")).unwrap()));
    assert!(fail(here, "status --site ward").contains("not running"));
}

#[test]
fn any_bytes_arrive_from_empty_to_16_mib_in_every_suite() {
    let (rig, ..) = site();
    let here = rig.folder.path();
    let image: Vec<u8> = std::iter::repeat_with(|| fastrand::u128(..).to_le_bytes())
        .take(1 << 20)
        .flatten()
        .collect();
    fs::write(here.join("image"), &image).unwrap();
    let sub = subscribe(here, &format!("{SUB} -C 10 --save saved"));
    run(here, &format!("{PUB} -n"));
    run(here, &format!("{PUB} -f image"));
    for suite in sealmq_client::Suite::ALL {
        run(here, &format!("change bed1 --site ward1 --suite {suite}"));
        run(here, &format!("channel ward1/# --site cloud --suite {suite}"));
        run(here, &format!("{PUB} -m {suite}"));
    }
    let saved: Vec<_> = stdout(sub.wait_with_output().unwrap())
        .lines()
        .map(|path| fs::read(path).unwrap())
        .collect();
    assert!(saved[0].is_empty() && saved[1] == image);
    assert!(
        saved[2..]
            .iter()
            .map(|it| text(it))
            .eq(sealmq_client::Suite::ALL.map(|suite| suite.name()))
    );

    fs::write(here.join("image"), [&image[..], &[0]].concat()).unwrap();
    assert!(fail(here, &format!("{PUB} -f image")).contains("over the limit"));
}

#[test]
fn sub_resumes_exactly_where_it_stopped() {
    let (rig, ..) = site();
    let here = rig.folder.path();
    assert_eq!(run(here, "sub --identity identities/station -t ward1/# -W 0.1"), "");
    let mut publisher = sealmq(here, &format!("{PUB} -l")).spawn().unwrap();
    publisher.stdin.take().unwrap().write_all(b"one\r\ntwo\n\n\xff\nlast").unwrap();
    stdout(publisher.wait_with_output().unwrap());
    assert_eq!(run(here, &format!("{SUB} -C 1")), "one\n");
    assert_eq!(run(here, &format!("{SUB} -C 2")), "two\n\n");
    let lines: Vec<Value> = run(here, &format!("{SUB} -C 2 --json"))
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(lines[0]["payload_base64"] == "/w==" && lines[1]["payload"] == "last");
    assert!(
        lines[1]["device"] == "bed1" && lines[1]["gateway"] == "ward1" && lines[1]["sequence"] == 4
    );
    let timed_out =
        sealmq(here, "sub --identity identities/station -t ward1/# -C 1 -W 0.2").output().unwrap();
    assert_eq!((timed_out.status.code(), &*timed_out.stdout), (Some(27), &b""[..]));
}

#[test]
fn a_reader_added_later_opens_retained_values_and_qos_0_arrives() {
    let (rig, ..) = site();
    let here = rig.folder.path();
    run(here, &format!("{PUB} -r -m kept"));
    run(here, "rotate --site ward1");
    rig.cloud.add(Role::Reader, "late", "ward1/+/ecg").unwrap();
    assert_eq!(run(here, "sub --identity identities/late -t ward1/+/ecg -C 1 -W 60"), "kept\n");
    let sub = subscribe(here, "sub --identity identities/late -t ward1/+/ecg -C 1 -W 60");
    run(here, &format!("{PUB} -q 0 -m passing"));
    assert_eq!(stdout(sub.wait_with_output().unwrap()), "passing\n");
}

#[test]
fn readings_wait_on_the_device_and_on_the_ward() {
    let (mut rig, _, reader) = site();
    let here = &rig.folder.path().to_owned();
    let mut reader = Reader::open(reader, &["ward1/#"]).unwrap();
    rig.cloud.stop().unwrap();
    run(here, &format!("{PUB} -m enrolled-with-the-uplink-down"));
    rig.ward.stop().unwrap();
    assert!(fail(here, &format!("{PUB} -W 0.3 -m spooled")).contains("safe in the spool"));
    rig.ward.up().unwrap();
    run(here, &format!("{PUB} -m last"));
    rig.cloud.up().unwrap();
    let messages = [(); 3].map(|()| next(&mut reader));
    assert_eq!(
        messages.each_ref().map(|it| text(&it.payload)),
        ["enrolled-with-the-uplink-down", "spooled", "last"]
    );
    assert!(!messages[1].live && !messages[1].trusted_time);
}

#[test]
fn two_processes_publish_as_one_device_and_an_abandoned_spool_is_taken_over() {
    let (mut rig, device, reader) = site();
    let mut reader = Reader::open(reader, &["ward1/#"]).unwrap();
    let [first, second] = [(); 2].map(|()| Device::open(&device).unwrap());
    send(&first, b"1");
    send(&second, b"2");
    rig.ward.stop().unwrap();
    second.publish(TOPIC, b"3").unwrap();
    drop((first, second));
    rig.ward.up().unwrap();
    send(&Device::open(&device).unwrap(), b"4");
    assert_eq!([(); 4].map(|()| text(&next(&mut reader).payload)), ["1", "2", "3", "4"]);
}

#[test]
fn mistakes_name_their_cause_and_the_next_step() {
    let (rig, ..) = site();
    let here = rig.folder.path();
    let _busy = Reader::open(here.join("identities/station"), &["ward1/#"]).unwrap();
    rig.ward.add(Role::Reader, "desk", "ward1/bed2/#").unwrap();
    run(here, &format!("init --site clash --tls-port {}", rig.cloud.port));
    run(here, "init --site typo");
    fs::write(here.join("typo/sealmq.toml"), "[node]\ntls_prot = 1").unwrap();
    for (words, cause) in [
        ("init --site cloud", "already holds a site"),
        ("init --site identities", "not empty"),
        ("init --site new --host ward:1", "with no port"),
        ("init --site new --join cloud/sealmq.toml", "sealmq gateway add"),
        ("up --site nowhere", "sealmq init"),
        ("up --site typo", "did you mean `tls_port`"),
        ("up --site clash", "in use"),
        ("device add bed1 --site ward1 --topic ward1/x --out new", "already a device called bed1"),
        ("device add bed/2 --site ward1 --topic ward1/x --out new", "cannot be a name"),
        ("device add bed2 --site ward1 --topic ward2/# --out new", "outside those of ward1"),
        ("device add bed2 --site ward1 --topic ward1/#/x --out new", "whole last level"),
        ("device add bed2 --site ward1 --topic ward1/x --out identities/bed1", "already exists"),
        ("device add bed2 --site ward1 --topic ward1/x --out new --suite rot13", "aes-256-gcm"),
        ("revoke nobody --site cloud", "sealmq list"),
        ("revoke station --site ward1", "revoke it on cloud"),
        ("pub --identity nowhere -t a -m x", "not an identity folder"),
        ("pub --identity identities/station -t a -m x", "is a reader"),
        ("pub --identity identities/bed1 -t ward1/bed2/ecg -m x", "its topics are ward1/bed1/#"),
        ("pub --identity identities/bed1 -t ward1/bed1/# -m x", "name one topic"),
        ("sub --identity identities/desk -t ward1/#", "its topics are ward1/bed2/#"),
        ("sub --identity identities/station -t ward1/#", "another process"),
        ("replay missing.hea --identity identities/bed1 -t ward1/bed1/ecg", "missing.hea"),
        ("demo --speed 0", "or `max`"),
    ] {
        let error = fail(here, words);
        assert!(error.contains(cause), "`{words}` said: {error}");
    }
    assert!(!here.join("new").exists());
}

#[test]
fn a_command_finishes_though_nobody_reads_its_output() {
    let (folder, (reader, writer)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    drop(reader);
    assert!(sealmq(folder.path(), "init --site site").stdout(writer).status().unwrap().success());
    assert!(folder.path().join("site/sealmq.toml").exists());
}

#[test]
fn identities_can_be_added_before_the_node_starts() {
    let folder = tempfile::tempdir().unwrap();
    let mut node = Node::init(program(), &folder.path().join("site"), Init::default()).unwrap();
    let (device, reader) = (
        node.add(Role::Device, "bed1", TOPIC).unwrap(),
        node.add(Role::Reader, "station", TOPIC).unwrap(),
    );
    node.up().unwrap();
    let mut reader = Reader::open(reader, &[TOPIC]).unwrap();
    send(&Device::open(device).unwrap(), b"alone");
    let message = next(&mut reader);
    assert!(
        message.payload == b"alone" && message.trusted_time && &*message.gateway == "authority"
    );
}

#[test]
fn a_gateway_below_a_gateway_reaches_the_cloud() {
    let (rig, _, reader) = site();
    let bay = rig.ward.join("bay", "ward1/bed1/#", Init::default()).unwrap();
    let device = Device::open(bay.add(Role::Device, "patch", TOPIC).unwrap()).unwrap();
    let mut reader = Reader::open(reader, &["#"]).unwrap();
    send(&device, b"two hops");
    let message = next(&mut reader);
    assert_eq!((&*message.payload, &*message.gateway), (&b"two hops"[..], "bay"));
}
