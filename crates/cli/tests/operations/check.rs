//! `sealmq check`.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::common::*;
use crate::lone_node;

#[test]
fn a_sound_site_passes_stopped_or_running() {
    let (folder, mut node) = lone_node(Init::default());
    node.configure("log", "max_size = '1000 TB'").unwrap();
    let report = run(folder.path(), "check --site site");
    assert!(report.contains("warning  disk") && report.contains("ok       sandbox"), "{report}");
    node.up().unwrap();
    assert!(!run(folder.path(), "check --site site").contains("PROBLEM"));
}

#[test]
fn every_problem_is_found_in_one_run_and_has_a_next_step() {
    let (folder, node) = lone_node(Init::default());
    let problems = || {
        let output = sealmq(folder.path(), "check --json --site site").output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        let findings: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let problems = findings.iter().filter(|finding| finding["level"] == "problem");
        let problems = problems.inspect(|it| assert!(it["hint"].is_string(), "{it}"));
        problems.map(|it| it["subject"].as_str().unwrap().to_owned()).collect::<Vec<_>>().join(", ")
    };
    let _taken = TcpListener::bind(("127.0.0.1", node.port)).unwrap();
    node.configure("node", &format!("plain_port = {}", node.port)).unwrap();
    node.configure("tls", "trusted = 'absent.pem'").unwrap();
    node.configure("ward_broker", "url = 'mqtts://127.0.0.1'\ncafile = 'sealmq.toml'").unwrap();
    fs::set_permissions(node.site.vault_folder(), Permissions::from_mode(0o755)).unwrap();
    fs::remove_file(node.site.folder().join("root-key")).unwrap();
    assert_eq!(problems(), "certificates, ward broker, ports, ports, permissions, vault");
    node.configure("log", "max_sise = '1 GB'").unwrap();
    assert_eq!(problems(), "settings");
}
