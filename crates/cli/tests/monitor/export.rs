//! CSV, and FHIR against the published schema.

use sealmq_signals::{Frame, MISSING, Sampling, SimulatedPatient};

use crate::*;

#[test]
fn exports_are_valid_fhir_and_harmless_csv() {
    let station = Station::start("");
    let (nurse, auditor) =
        (station.user("nurse", "clinician", "ward1"), station.user("auditor", "auditor", "*"));
    let (bed, idle) = (station.device("bed1", "ward1/=bed"), station.device("bed2", "ward1/bed2"));
    let mut ecg = Frame::builder();
    let sampling = Sampling { rate_hz: 360.0, first_index: 0, gain: 200.0, baseline: 1024 };
    ecg.digital("MLII", "mV", sampling, &[995, MISSING, 1000]);
    ecg.digital("V5", "mV", sampling, &[1011, 1011, 1012]);
    let pack = json!([
        {"n": "temp", "u": "K", "v": 310.15}, {"n": "spo2", "u": "/", "v": 0.97}, {"n": "pulse", "v": 0},
        {"n": "sys", "u": "Pa", "v": 16000},
    ]);
    bed.publish("ward1/=bed/ecg", ecg.finish().unwrap().as_bytes()).unwrap();
    // Topics have no order among themselves, and the checks below take the first of each kind.
    station.wait_until_stored(1);
    bed.publish("ward1/=bed/vitals", pack.to_string().as_bytes()).unwrap();
    station.wait_until_stored(2);
    bed.publish("ward1/=bed/all", SimulatedPatient::new(1, 1).next_frame().as_bytes()).unwrap();
    idle.publish("ward1/bed2/hr", b"70").unwrap();
    station.wait_until_stored(4);
    admit(&nurse, "Zoë\u{a0}<b>O'Neil", "ward1", "bed1", 0);
    post(&nurse, "/api/emergency", json!({"ward": "ward2", "reason": "=1+1"}));

    let bundle = nurse.get("/api/export/fhir?patient=1").unwrap();
    assert_eq!(bundle, parse(&station.run("export --patient 1 --format fhir")));
    let observation = |code: &str| {
        let entries = bundle["entry"].as_array().unwrap().iter().map(|entry| &entry["resource"]);
        entries.filter(|it| it["code"]["coding"][0]["code"] == code).cloned().collect::<Vec<_>>()
    };
    let samples = &observation("131328")[0]["component"][0]["valueSampledData"];
    assert!(holds(
        samples,
        &json!({"data": "995 E 1000", "factor": 0.005, "origin": {"value": -5.12, "code": "mV"}})
    ));
    assert!((samples["period"].as_f64().unwrap() - 2.7778).abs() < 1e-4);
    assert!(holds(
        &observation("8310-5")[0],
        &json!({"valueQuantity": {"value": 37, "code": "Cel"}})
    ));
    assert!(holds(
        &observation("2708-6")[0],
        &json!({"valueQuantity": {"value": 97, "code": "%"}})
    ));
    assert_eq!(observation("8867-4")[0]["dataAbsentReason"]["coding"][0]["code"], "error");
    let cuff = &observation("85354-9")[0];
    assert!(holds(
        &cuff["component"][0],
        &json!({"valueQuantity": {"value": 120.01, "code": "mm[Hg]"}})
    ));
    assert!(cuff["component"][1]["dataAbsentReason"].is_object());
    assert_eq!(cuff["subject"]["reference"], bundle["entry"][0]["fullUrl"]);

    let unassigned =
        sealmq(station.folder.path(), "export --site site --bed ward1/bed2 --format fhir")
            .output()
            .unwrap();
    assert!(text(&unassigned.stderr).contains("1 messages were left out"));
    let events = auditor.get("/api/audit/export?format=fhir").unwrap();
    assert!(events.to_string().contains("110127") && events.to_string().contains("BTG"));
    let mut broken = bundle.clone();
    broken["entry"][1]["resource"]["effectiveDateTime"] = json!("yesterday");
    let mut validator = node_script("fhir.mjs");
    for (at, bundle) in [bundle, events, parse(&stdout(unassigned)), broken].iter().enumerate() {
        std::fs::write(station.path(&at.to_string()), bundle.to_string()).unwrap();
        validator.arg(station.path(&at.to_string()));
    }
    let verdicts = stdout(validator.output().unwrap());
    assert!(
        verdicts.starts_with("valid\nvalid\nvalid\n") && verdicts.contains("effectiveDateTime"),
        "{verdicts}"
    );

    let csv = nurse.send("GET", "/api/export/csv?bed=ward1/%3Dbed", NULL).unwrap().text();
    let cells: Vec<_> =
        csv.lines().skip(1).take(2).map(|row| row.split_once(',').unwrap().1).collect();
    assert_eq!(cells, ["ward1,'=bed,bed1,1,MLII,-0.145,mV,", "ward1,'=bed,bed1,1,MLII,,mV,"]);
    assert!(csv.contains(",pulse,0,,sensor_off") && csv.lines().count() == 1 + 6 + 4 + 487);
    assert!(
        auditor
            .send("GET", "/api/audit/export?format=csv", NULL)
            .unwrap()
            .text()
            .contains(",'=1+1,")
    );
    assert!(station.fail("export --bed nowhere").contains("named like ward1/bed4"));
}
