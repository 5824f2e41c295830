//! SIGKILL, at random moments, for every process between a device and a cloud reader.

mod common;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Stdio};
use std::thread::{self, sleep};
use std::time::Duration;

use common::*;
use rig::Signal;
use serde_json::Value;

const ROUNDS: usize = 36;
const LINES: usize = 1000;

fn start_reader(here: &Path, life: usize) -> Child {
    let file = |kind| File::create(here.join(format!("read-{life:03}.{kind}"))).unwrap();
    let mut command = sealmq(here, "sub --identity identities/station -t ward1/# --json");
    command.stdout(file("json")).stderr(file("err")).spawn().unwrap()
}

/// The identity, round and index of each message that one life of the reader printed whole.
fn printed(here: &Path, life: usize) -> Vec<(String, (usize, usize))> {
    let text = fs::read_to_string(here.join(format!("read-{life:03}.json"))).unwrap();
    let parse = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        let numbers: Vec<_> = line["payload"]
            .as_str()
            .unwrap()
            .split_whitespace()
            .map(|it| it.parse().unwrap())
            .collect();
        (format!("{}/{}", line["stream"], line["sequence"]), (numbers[0], numbers[1]))
    };
    text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(parse).collect()
}

#[test]
fn every_message_with_a_receipt_arrives_once_and_in_order() {
    let (mut rig, ..) = site();
    let here = &rig.folder.path().to_owned();
    run(here, "sub --identity identities/station -t ward1/# -W 0.01");
    let (mut random, mut lives, mut confirmed) = (fastrand::Rng::with_seed(2), 1, Vec::new());
    let mut reader = start_reader(here, 0);

    for round in 0..=ROUNDS {
        let mut command = sealmq(here, "pub --identity identities/bed1 -t ward1/bed1/ecg -l -W 60");
        let mut device = command.stderr(Stdio::null()).spawn().unwrap();
        let mut stdin = device.stdin.take().unwrap();
        let feeder = thread::spawn(move || {
            for index in 0..LINES {
                sleep(Duration::from_micros(if index % 10 == 0 { 1000 } else { 0 }));
                writeln!(stdin, "{}", format_args!("{round} {index:<500}")).ok()?;
            }
            Some(())
        });
        sleep(Duration::from_micros(random.u64(..120_000)));
        let part = |node: &Node, index: usize| {
            wait_for(|| rig::signal(node.processes().ok()?[index], Signal::KILL).ok()).unwrap()
        };
        match round % 6 {
            _ if round == ROUNDS => {}
            0 => device.kill().unwrap(),
            1 => part(&rig.ward, 1),
            2 => part(&rig.ward, 2),
            3 => rig.cloud.kill().and_then(|()| rig.cloud.up()).unwrap(),
            4 => rig.ward.kill().and_then(|()| rig.ward.up()).unwrap(),
            _ => {
                reader.kill().and_then(|()| reader.wait()).unwrap();
                reader = start_reader(here, lives);
                lives += 1;
            }
        }
        feeder.join().unwrap();
        let status = device.wait().unwrap();
        assert!(status.success() || round % 6 == 0, "round {round}: {status}\n{}", rig.ward.log());
        confirmed.extend(status.success().then_some(round));
    }
    wait_for(|| {
        printed(here, lives - 1).last().filter(|(_, at)| *at == (ROUNDS, LINES - 1)).map(drop)
    })
    .unwrap();
    reader.kill().and_then(|()| reader.wait()).unwrap();

    let (mut identities, mut order) = (BTreeMap::new(), Vec::new());
    for life in 0..lives {
        let messages = printed(here, life);
        assert!(
            messages.is_sorted_by(|a, b| a.1 < b.1),
            "life {life} saw a duplicate or a reordering"
        );
        for (identity, at) in messages {
            match identities.insert(at, identity.clone()) {
                None => order.push(at),
                Some(earlier) => {
                    assert_eq!(earlier, identity, "a message that came again changed its identity")
                }
            }
        }
        let errors = fs::read_to_string(here.join(format!("read-{life:03}.err"))).unwrap();
        assert!(
            !errors.contains("gap") && !errors.contains("refused a") && !errors.contains("joined"),
            "{errors}"
        );
    }
    assert!(order.is_sorted());
    for round in 0..=ROUNDS {
        let indices: Vec<_> = order.iter().filter(|at| at.0 == round).map(|at| at.1).collect();
        let expected = if confirmed.contains(&round) { LINES } else { indices.len() };
        assert!(indices.into_iter().eq(0..expected), "round {round} has a hole");
    }
    assert!(["the vault ended", "the broker ended"].iter().all(|it| rig.ward.log().contains(it)));
}

#[test]
fn no_part_outlives_a_killed_supervisor() {
    let (mut rig, device, _) = site();
    let [supervisor, parts @ ..] = rig.ward.processes().unwrap();
    rig::signal(supervisor, Signal::KILL).unwrap();
    let running = |pid| {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|status| !status.contains("zombie"))
    };
    wait_for(|| (!parts.into_iter().any(running)).then_some(())).unwrap();
    assert!(!rig.ward.stop().unwrap().success());
    rig.ward.up().unwrap();
    send(&Device::open(device).unwrap(), b"back");
}
