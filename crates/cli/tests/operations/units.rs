//! The systemd units.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use crate::common::*;
use crate::lone_node;

#[test]
fn the_units_verify_and_their_commands_exist() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["sealmq.service", "sealmq-monitor.service"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging/systemd").join(name);
        let unit = fs::read_to_string(path).unwrap();
        for (_, words) in unit.lines().filter_map(|line| line.split_once("=/usr/bin/sealmq ")) {
            // Flags are read in order, so one that does not exist fails before the help.
            run(folder.path(), &format!("{} --help", words.replace(" $OPTIONS", "")));
        }
        let copy = folder.path().join(name);
        fs::write(&copy, unit.replace("/usr/bin/sealmq", program().to_str().unwrap())).unwrap();
        let output = Command::new("systemd-analyze").arg("verify").arg(copy).output();
        let output = output.expect("install systemd for systemd-analyze");
        let complaints = text(&output.stderr);
        assert!(output.status.success() && !complaints.contains(name), "{complaints}");
    }
}

#[test]
fn a_node_tells_systemd_when_it_is_ready() {
    let (folder, mut node) = lone_node(Init::default());
    let (path, mut said) = (folder.path().join("notify"), [0; 64]);
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    node.up_with(&[("NOTIFY_SOCKET", path.to_str().unwrap())]).unwrap();
    let len = socket.recv(&mut said).unwrap();
    assert_eq!(&said[..len], b"READY=1\n");
}
