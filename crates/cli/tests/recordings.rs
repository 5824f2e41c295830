//! Real recordings through the whole path, against values worked out by other software.

mod common;

use std::collections::BTreeMap;
use std::path::Path;

use common::*;
use serde_json::Value;

/// Each signal's values in an export. A missing sample is `None`.
fn signals(csv: &str) -> BTreeMap<String, Vec<Option<f64>>> {
    let (mut lines, mut signals) = (csv.lines(), BTreeMap::<_, Vec<_>>::new());
    assert_eq!(lines.next(), Some("bed,signal,time_s,value"));
    for line in lines {
        let ["bed1", signal, _, value] = line.split(',').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        signals
            .entry(signal.to_owned())
            .or_default()
            .push((!value.is_empty()).then(|| value.parse().unwrap()));
    }
    signals
}

fn demo(record: &Path) -> BTreeMap<String, Vec<Option<f64>>> {
    let folder = tempfile::tempdir().unwrap();
    let said = stdout(
        sealmq(folder.path(), "demo --speed max --export out.csv --record")
            .arg(record)
            .output()
            .unwrap(),
    );
    assert!(said.contains("unchanged and in order"), "{said}");
    signals(&std::fs::read_to_string(folder.path().join("out.csv")).unwrap())
}

fn expected(folder: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap()
}

#[test]
fn every_wfdb_record_arrives_unchanged() {
    let Some(folder) = recordings() else { return };
    for (name, record) in expected(&folder)["records"].as_object().unwrap() {
        let got = demo(&folder.join(format!("{name}.hea")));
        assert_eq!(got.len(), record["signals"].as_array().unwrap().len());
        for signal in record["signals"].as_array().unwrap() {
            let number = |key: &str| signal[key].as_f64().unwrap();
            let invalid = match signal["format"].as_str().unwrap() {
                "80" => -128.0,
                "212" => -2048.0,
                _ => -32768.0,
            };
            let values = &got[signal["name"].as_str().unwrap()];
            let digital: Vec<_> = values
                .iter()
                .map(|it| {
                    it.map_or(invalid, |it| (it * number("gain") + number("baseline")).round())
                })
                .collect();
            let missing = values.iter().filter(|it| it.is_none()).count();
            assert_eq!(
                [digital.len() as f64, digital.iter().sum(), missing as f64],
                ["samples", "sum", "invalid"].map(number),
                "{name}"
            );
            assert!(
                digital
                    .iter()
                    .zip(signal["first5"].as_array().unwrap())
                    .all(|(got, first)| first == got)
            );
        }
    }
}

#[test]
fn every_vitals_table_arrives_unchanged() {
    let Some(folder) = recordings() else { return };
    for (name, table) in expected(&folder)["csv"].as_object().unwrap() {
        let got = demo(&folder.join(name));
        assert_eq!(got.len(), table["columns"].as_object().unwrap().len() - 1);
        for (signal, values) in got {
            let (column, missing) =
                (&table["columns"][&signal], values.iter().filter(|it| it.is_none()).count());
            assert!(
                table["sample_count"] == values.len() && column["missing"] == missing,
                "{name} {signal}"
            );
            assert_eq!(column["sum"], values.iter().flatten().sum::<f64>());
        }
    }
}

#[test]
fn the_demo_runs_simulated_patients_and_shows_each_hop() {
    let said = run(&std::env::temp_dir(), "demo --beds 3 --seconds 1 --speed 20");
    for part in [
        "3 beds",
        "the device sealed",
        "the ward broker stored",
        "the cloud broker stored",
        "the reader opened",
        "unchanged and in order",
        "latency",
    ] {
        assert!(said.contains(part), "{said}");
    }
}

#[test]
fn replay_publishes_a_table_and_sub_prints_its_samples() {
    let (rig, ..) = site();
    let here = rig.folder.path();
    std::fs::write(here.join("vitals.csv"), "Time [s];HR\r\n0;72\r\n1;\r\n2;73,5\r\n").unwrap();
    let sub = subscribe(here, "sub --identity identities/station -t # --csv -C 3 -W 60");
    assert!(
        run(here, "replay vitals.csv --identity identities/bed1 -t ward1/bed1/vitals --speed 50")
            .starts_with("3 samples")
    );
    assert_eq!(
        signals(&stdout(sub.wait_with_output().unwrap()))["HR"],
        [Some(72.0), None, Some(73.5)]
    );
}
