//! The audit log under tampering.

use crate::*;

/// Edits a copy of the store with Python's SQLite, and gives what `audit verify` says of it.
fn tamper(folder: &Path, name: &str, sql: &str, more: &str) -> std::process::Output {
    run(folder, &format!("store copy --data data --out {name}"));
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    let mut python = std::process::Command::new("python3");
    stdout(
        python
            .args(["-c", script])
            .arg(folder.join(name).join("control.db"))
            .arg(sql)
            .output()
            .unwrap(),
    );
    sealmq(folder, &format!("audit verify --data {name} --key-file data/key {more}"))
        .output()
        .unwrap()
}

#[test]
fn an_edit_a_removal_and_a_cut_tail_are_found_in_the_store_and_in_an_export() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    for name in ["ada", "bob", "cy"] {
        run(folder, &format!("user add {name} --role auditor --ward * --data data"));
    }
    run(folder, "audit checkpoint --data data --out head");
    assert!(
        run(folder, "audit verify --data data --checkpoint head")
            .starts_with("all 7 entries are intact")
    );

    let cut = "DELETE FROM audit WHERE number > 5";
    for (name, sql, problem) in [
        (
            "edited",
            "UPDATE audit SET sealed = (SELECT sealed FROM audit WHERE number = 1) WHERE number = 3",
            "entry 3 has been altered",
        ),
        (
            "garbled",
            "UPDATE audit SET sealed = 'text' WHERE number = 2",
            "entry 2 has been altered",
        ),
        (
            "unsigned",
            "UPDATE audit SET signature = zeroblob(64) WHERE number = 4",
            "entry 4 has been altered",
        ),
        ("removed", "DELETE FROM audit WHERE number = 4", "entry 4 has been removed"),
        ("beheaded", "DELETE FROM audit WHERE number = 1", "entry 1 has been removed"),
        (
            "closed-up",
            "DELETE FROM audit WHERE number = 4; UPDATE audit SET number = number - 1 WHERE number > 4",
            "entry 4 has been altered",
        ),
        ("cut", cut, "the log has been cut"),
    ] {
        let output = tamper(folder, name, sql, "--checkpoint head");
        assert!(
            !output.status.success() && text(&output.stderr).contains(problem),
            "{name}: {output:?}"
        );
    }
    let evidence = run(folder, "audit export --data garbled --key-file data/key --format csv");
    assert!(evidence.contains(",damaged,") && evidence.contains(",cy,"), "{evidence}");
    assert!(stdout(tamper(folder, "regrown", cut, "")).contains("only a --checkpoint"));
    run(folder, "user add eve --role auditor --ward * --data regrown --key-file data/key");
    assert!(
        fail(folder, "audit verify --data regrown --key-file data/key --checkpoint head")
            .contains("grown again")
    );
    run(folder, "user add eve --role auditor --ward * --data other");
    assert!(fail(folder, "audit verify --data other --checkpoint head").contains("another log's"));
    assert!(fail(folder, "audit verify --data other --key-file data/key").contains("another key"));

    let export = run(folder, "audit export --data data");
    let lines: Vec<_> = export.lines().collect();
    let verify = |content: String| {
        std::fs::write(folder.join("log"), content).unwrap();
        let output = sealmq(folder, "audit verify --file log --checkpoint head").output().unwrap();
        text(&[output.stdout, output.stderr].concat())
    };
    assert!(verify(format!("\u{feff}{}\r\n", lines.join("\r\n"))).contains("intact"));
    assert!(verify(export.replacen("bob", "eve", 1)).contains("entry 3 has been altered"));
    assert!(
        verify([&lines[..1], &lines[2..]].concat().join("\n")).contains("entry 2 has been removed")
    );
    assert!(verify(lines[..6].join("\n")).contains("has been cut"));
}

#[test]
fn every_read_of_patient_data_is_logged_and_can_be_searched() {
    let station = Station::start("");
    let (nurse, auditor) =
        (station.user("nurse", "clinician", "*"), station.user("auditor", "auditor", "*"));
    let (bed, id) =
        (station.device("bed1", "ward1/bed1"), admit(&nurse, "Ada", "ward1", "bed1", 0));
    bed.publish(TOPIC, sealmq_signals::SimulatedPatient::new(1, 1).next_frame().as_bytes())
        .unwrap();
    bed.publish(TOPIC, b"?").unwrap();
    station.wait_until_stored(2);
    Screen::open(&nurse).expect(json!({"type": "snapshot"}));
    let of_bed = ["trends", "history?from=FROM", "attachments", "attachments/2"]
        .map(|it| format!("beds/ward1/bed1/{it}"));
    let others =
        ["beds", "patients", "alarms", "export/csv?bed=ward1/bed1", "export/fhir?patient=1"];
    for path in of_bed.iter().map(String::as_str).chain(others) {
        let path = path.replace("FROM", &(sealmq_monitor::time::now() - 600_000).to_string());
        assert_eq!(status(&nurse, "GET", &format!("/api/{path}"), NULL), 200, "{path}");
    }
    let (mut entries, mut query) = (Vec::new(), String::new());
    while query != "null" {
        let page = auditor.get(&format!("/api/audit?user=nurse&limit=4&before={query}")).unwrap();
        entries
            .extend(matching(&page["entries"], json!({"patients": [id], "address": "127.0.0.1"})));
        query = page["next"].to_string();
    }
    let actions: Vec<_> =
        entries.iter().rev().map(|entry| entry["action"].as_str().unwrap()).collect();
    let expected = "patient.add patient.assign read.live read.trends read.history read.attachments \
        read.attachments read.beds read.patients read.alarms export.csv export.fhir";
    assert_eq!(actions.join(" "), expected);
    assert_eq!(auditor.get("/api/audit/verify").unwrap()["problem"], Value::Null);
}
