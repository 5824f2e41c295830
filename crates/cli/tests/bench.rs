//! The broker benchmarks run, and lose nothing. How fast they run is not judged here.

mod common;

use std::path::Path;

use common::*;
use serde_json::{Value, json};

#[test]
fn broker_reports_the_rows_that_were_asked_for() {
    let report = bench("broker --only sealmq,sealed,plain-100,workers-open,memory-pub");
    let expected = json!([
        ["sealed", "sealmq sealed, TLS"],
        ["plain-100", "sealmq open"],
        ["memory-pub", "sealmq sealed, TLS"],
        ["workers-open", "sealmq open"],
        ["workers-open", "sealmq open, 2 workers"],
    ]);
    assert_eq!(sound_results(&report), expected);
}

#[test]
fn fanout_runs_on_the_lane_and_on_tls_and_is_ranked_against_a_peer() {
    let report = bench("fanout --only 100kb --only sealmq --only mosquitto");
    let mut expected = vec![["100kb", "sealmq sealed, lane"], ["100kb", "sealmq sealed, TLS"]];
    let has_peer = !report["absent"].as_array().unwrap().contains(&json!("mosquitto"));
    expected.extend(has_peer.then_some(["100kb", "mosquitto"]));
    assert_eq!(sound_results(&report), json!(expected));
    assert_eq!(report["rows"][0]["results"][0]["ratio"].is_f64(), has_peer);
}

#[test]
fn the_table_names_the_peers_that_are_absent() {
    let mut command = sealmq(Path::new("."), "bench broker --seconds 0.1 --only untuned-single");
    let table = stdout(command.env("PATH", "").output().unwrap());
    for part in ["CPU µs", "sealmq open", "not run: mosquitto, flashmq, rumqttd, nats-server."] {
        assert!(table.contains(part), "{table}");
    }
}

#[test]
fn an_unknown_name_is_answered_with_the_choices() {
    let error = fail(Path::new("."), "bench fanout --only 7mb");
    assert!(error.contains("7mb") && error.contains("3mb, sealmq, mosquitto"), "{error}");
}

fn bench(words: &str) -> Value {
    let printed = run(Path::new("."), &format!("bench {words} --seconds 0.1 --json"));
    serde_json::from_str(&printed).unwrap()
}

/// Each result's row and broker, once it is known to have figures and no losses.
fn sound_results(report: &Value) -> Value {
    let mut names = Vec::new();
    for row in report["rows"].as_array().unwrap() {
        for result in row["results"].as_array().unwrap() {
            assert!(result["exact"] == true && result["lost"] == 0, "{result}");
            assert!(result["delivered"].as_u64() > Some(0), "{result}");
            let figures = result["figures"].as_object().unwrap();
            assert!(!figures.is_empty() && figures.values().all(Value::is_f64), "{result}");
            names.push(json!([row["name"], result["broker"]]));
        }
    }
    names.into()
}

#[test]
fn the_pipeline_runs_beside_the_paper_s_through_both_interfaces() {
    let said = common::run(&std::env::temp_dir(), "bench pipeline --seconds 0.05 --json");
    let report: serde_json::Value = serde_json::from_str(&said).unwrap();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.iter().filter(|row| row["cpu_ratio"].is_f64()).count(), 4, "{said}");
}

#[test]
fn every_suite_and_auto_are_timed_at_every_size() {
    let said = common::run(&std::env::temp_dir(), "bench suites --seconds 0.1");
    let row =
        |name| said.lines().find(|line| line.starts_with(name)).unwrap().split_whitespace().count();
    assert!(["bytes", "aegis-128l", "salsa20-blake2b", "auto  "].map(row) == [11; 4], "{said}");
}

#[test]
fn chores_are_timed_at_two_sizes_through_each_interface() {
    let report = bench("chores --scale 0.001");
    let parts = report["parts"].as_array().unwrap();
    assert_eq!(
        json!(Vec::from_iter(parts.iter().map(|it| &it["usual"]))),
        json!([1, 100, 87, 500, 4, 100])
    );
    let rows = Vec::from_iter(parts.iter().flat_map(|part| part["rows"].as_array().unwrap()));
    assert!(rows.iter().all(|row| row["growth"].as_f64() > Some(0.0)), "{report}");
    for interface in ["command", "rust", "proxy"] {
        let drains =
            |row: &&Value| row["chore"] == "drain the spool" && row["interface"] == interface;
        assert!(rows.iter().any(drains), "{report}");
    }
}

#[test]
fn papers_writes_every_experiment_to_three_files() {
    let folder = tempfile::tempdir().unwrap();
    let output =
        sealmq(folder.path(), "bench papers --seconds 0.02 --out report").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let read = |name| std::fs::read_to_string(folder.path().join("report").join(name)).unwrap();
    let (report, csv, page): (Value, _, _) = (
        serde_json::from_str(&read("papers.json")).unwrap(),
        read("papers.csv"),
        read("papers.html"),
    );
    let experiments = report["experiments"].as_array().unwrap();
    let figures: Vec<_> =
        experiments.iter().flat_map(|it| it["figures"].as_array().unwrap()).collect();
    assert!(figures.iter().all(|it| it["median"].as_f64().is_some_and(|median| median >= 0.0)));
    assert_eq!(csv.lines().count(), 1 + figures.len());
    for experiment in experiments {
        assert!(experiment["findings"][0]["agrees"].is_boolean());
        assert!(page.contains(&format!("id=\"{}\"", experiment["name"].as_str().unwrap())));
    }
    // Its keys are seeded, so every cipher passes every time.
    assert_eq!(
        (&experiments[2]["name"], &experiments[2]["findings"][0]["agrees"]),
        (&json!("entropy"), &json!(true))
    );
    assert!(page.contains("<svg") && !page.contains("src=") && !page.contains("<link"));
}
