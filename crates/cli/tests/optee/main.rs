//! The vault as a trusted application, on real OP-TEE in an emulated machine. `scripts/tests/optee`
//! builds that, and runs the tests that are ignored here.

#[path = "../common/mod.rs"]
mod common;
mod gateway;
mod guest;
#[path = "../keys/mod.rs"]
mod keys;

use std::process::Command;

use common::*;
use guest::Machine;
use serde_json::Value;

#[test]
#[ignore = "needs scripts/tests/optee"]
fn the_vault_s_own_tests_pass_against_the_trusted_application() {
    let machine = Machine::new();
    let (mut guest, port) = (machine.boot(1), machine.port);
    guest.run(&format!("relay 10.0.2.15:{port} 2>relay.log &"));
    guest.run(&format!("until netstat -ltn | grep -q :{port}; do sleep 0.1; done"));
    for tests in std::env::var("SEALMQ_VAULT_TESTS").unwrap().lines() {
        // The sessions share one heap.
        let mut command = Command::new(tests);
        // That one tests a device, with five thousand calls.
        command
            .args(["--test-threads=1", "--skip", "overtake_old_backfill"])
            .env("SEALMQ_TEE_RELAY", format!("127.0.0.1:{port}"));
        let before = guest.run("cat relay.log").len();
        assert!(command.status().unwrap().success());
        assert!(guest.run("cat relay.log").len() > before, "{tests} opened no session in the TEE");
    }
}

#[test]
#[ignore = "needs scripts/tests/optee"]
fn the_benchmark_has_both_columns_and_says_that_it_is_emulated() {
    let flags = std::env::var("SEALMQ_BENCH").unwrap_or("--seconds 0.2 --only keys,cache".into());
    let machine = Machine::new();
    // The second core is for the patients and the reader.
    let said = machine.boot(2).run(&format!("TMPDIR=/disk sealmq bench vault {flags}"));
    println!("{said}");
    assert!(said.contains("Emulated") && said.lines().any(|line| line.ends_with("  optee")));
}

#[test]
fn without_optee_the_benchmark_has_one_column_and_a_node_says_what_it_lacks() {
    if sealmq_node::root_key::check_optee().is_ok() {
        return eprintln!("skipped: this machine has OP-TEE");
    }
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    let report: Value =
        serde_json::from_str(&run(here, "bench vault --seconds 0.2 --json")).unwrap();
    let [column] = &report["columns"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(report["no_optee"].is_string() && column["steps"].as_array().unwrap().len() == 15);
    assert_eq!(column["patients"][2]["delivered"], 500);

    assert!(fail(here, "init --site tee --vault optee").contains("OP-TEE"));
    assert!(!here.join("tee").exists());
    run(here, "init --site site");
    let settings = std::fs::read_to_string(here.join("site/sealmq.toml")).unwrap();
    let settings = settings.replace("#backend = \"process\"", "backend = \"optee\"");
    std::fs::write(here.join("site/sealmq.toml"), settings).unwrap();
    assert!(fail(here, "up --site site").contains("sealmq init --vault optee"));
}

#[test]
fn the_authority_adds_a_list_of_devices_and_a_reader_for_a_gateway() {
    let rig = Rig::start(program()).unwrap();
    let here = rig.folder.path();
    let beds: String = (1..=40).map(|bed| format!("bed{bed},ward1/bed{bed}/#\n")).collect();
    std::fs::write(here.join("beds.csv"), format!("name,topic\n{beds}")).unwrap();
    run(here, "device import beds.csv --site cloud --gateway ward1 --out beds");
    run(here, "reader add desk --site cloud --gateway ward1 -t ward1/# --out desk");
    let outside = fail(here, "device add pump --site cloud --gateway ward1 -t ward2/# --out pump");
    assert!(outside.contains("outside those of ward1"));
    let below = fail(here, "device add pump --site ward1 --gateway ward1 -t ward1/p --out pump");
    assert!(below.contains("only the authority"));

    let mut reader = Reader::open(here.join("desk"), &["ward1/#"]).unwrap();
    send(&Device::open(here.join("beds/bed1")).unwrap(), b"72");
    assert_eq!(next(&mut reader).payload, b"72");
    assert_eq!(identity(&here.join("beds/bed40")).credentials().membership.home.name, "ward1");
}
