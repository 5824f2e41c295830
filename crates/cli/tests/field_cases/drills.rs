//! `sealmq drill`, as an operator runs it: it passes, it can fail, and it tidies up.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

const FAILED: i32 = 3;

pub fn every_outage_is_survived() {
    for (code, it) in drills(["kill", "freeze", "uplink", "disk"], "") {
        // A loaded machine may miss the promised times. The drill must then say so, and only that.
        let failures = lines(&it["failures"]);
        assert!(failures.iter().all(|failure| failure.starts_with("too slow")), "{it}");
        assert_eq!(code, if failures.is_empty() { 0 } else { FAILED }, "{it}");
        assert_whole(&it);
        assert!(it["recover_s"].is_f64() && it["events"] == serde_json::json!([]), "{it}");
    }
}

/// So short a soak is still warming up, so it may find growth; the judge of that has its own test.
pub fn a_short_soak_loses_nothing_and_measures_each_lasting_process() {
    let [(_, it)] = drills(["soak"], "");
    assert!(lines(&it["failures"]).iter().all(|failure| failure.contains("grew")), "{it}");
    assert_whole(&it);
    let notes = lines(&it["notes"]);
    assert_eq!(notes.iter().filter(|note| note.contains("private memory")).count(), 4, "{it}");
}

pub fn every_intruder_is_stopped_and_reported() {
    let expected = [
        ("T1040", "forbidden_topic"),
        ("T1565.002", "bad_tag"),
        ("T1557", "replay"),
        ("T1199", "bad_tag"),
        ("T1110.001", "guessed_login"),
    ];
    let outcomes = drills(["eavesdropper", "tamperer", "replayer", "broker", "guesser"], "");
    for ((code, it), (technique, kind)) in outcomes.into_iter().zip(expected) {
        assert_eq!(code, 0, "{it}");
        assert_whole(&it);
        assert!(it["technique"].as_str().unwrap().starts_with(technique), "{it}");
        assert!(it["events"].as_array().unwrap().iter().any(|event| event["kind"] == kind), "{it}");
    }
}

pub fn every_outage_s_control_fails() {
    let stayed = "not every bed found another gateway";
    assert_controls_fail(
        ["kill", "freeze", "uplink", "disk"],
        [stayed, stayed, "readings were lost", "readings were lost"],
    );
}

pub fn every_intruder_s_control_fails() {
    assert_controls_fail(
        ["eavesdropper", "tamperer", "replayer", "broker", "guesser"],
        ["were legible", "delivered altered", "delivered again", "another bed's", "logins got in"],
    );
}

/// The worst moment is while a gateway is frozen, since it then ignores every signal but one.
pub fn an_interrupted_drill_leaves_nothing_behind() {
    let (child, folder) = start("drill freeze --beds 5 --seconds 600");
    until("a gateway is frozen", || states(folder.path()).iter().any(|it| it.contains("stopped")));
    for _ in 0..2 {
        rig::signal(child.id(), rig::Signal::INT).unwrap();
    }
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(130));
    assert_tidy(folder.path());
}

pub fn bad_arguments_are_refused() {
    let here = &std::env::temp_dir();
    assert!(fail(here, "drill flood").contains("eavesdropper"));
    assert!(fail(here, "drill --beds 0").contains("1..=2000"));
    assert!(fail(here, "drill --seconds 7201").contains("at most 7200"));
}

pub fn the_table_shows_the_counts_the_technique_and_the_event() {
    let (child, _folder) = start("drill replayer --seconds 0.1");
    let table = stdout(child.wait_with_output().unwrap());
    for part in ["sent", "delivered", "lost", "duplicated", "recover", "T1557", "signed event"] {
        assert!(table.contains(part), "{table}");
    }
}

/// Starts the command with a temporary folder of its own, and with no other program to be found.
fn start(words: &str) -> (Child, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut command: Command = sealmq(folder.path(), words);
    (command.env("TMPDIR", folder.path()).env("PATH", "").spawn().unwrap(), folder)
}

/// Runs drills side by side, and gives the exit code and the outcome of each.
fn drills<const N: usize>(names: [&str; N], flags: &str) -> [(i32, Value); N] {
    let running =
        names.map(|name| start(&format!("drill {name} --json --beds 8 --seconds 1 {flags}")));
    running.map(|(child, folder)| {
        let output = child.wait_with_output().unwrap();
        let report = serde_json::from_slice::<Value>(&output.stdout);
        let mut report = report.unwrap_or_else(|_| panic!("{}", text(&output.stderr)));
        assert_eq!(report["passed"], output.status.success());
        assert_tidy(folder.path());
        (output.status.code().unwrap(), report["drills"][0].take())
    })
}

fn assert_controls_fail<const N: usize>(names: [&str; N], reasons: [&str; N]) {
    for ((code, it), reason) in drills(names, "--control").into_iter().zip(reasons) {
        assert_eq!(code, FAILED, "{it}");
        assert!(lines(&it["failures"]).iter().any(|failure| failure.contains(reason)), "{it}");
    }
}

fn assert_whole(it: &Value) {
    assert!(it["sent"].as_u64().unwrap() >= 16 && it["sent"] == it["delivered"], "{it}");
    assert!(["lost", "duplicated", "forged"].iter().all(|count| it[count] == 0), "{it}");
}

fn assert_tidy(folder: &Path) {
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0, "a folder was left");
    until("every process has ended", || states(folder).is_empty());
}

fn lines(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect()
}

/// The state of each process that works in `folder` or names it.
fn states(folder: &Path) -> Vec<String> {
    let state = |process: fs::DirEntry| {
        let (path, name) = (process.path(), folder.as_os_str().as_encoded_bytes());
        let names_it = contains(&fs::read(path.join("cmdline")).ok()?, name);
        let is_in_it = fs::read_link(path.join("cwd")).is_ok_and(|cwd| cwd.starts_with(folder));
        let status =
            fs::read_to_string(path.join("status")).ok().filter(|_| names_it || is_in_it)?;
        status.lines().find(|line| line.starts_with("State:")).map(String::from)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(state).collect()
}
