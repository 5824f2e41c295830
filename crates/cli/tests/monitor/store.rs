//! What is kept: each message once, encrypted, and found again by its time and its patient.

use sealmq_monitor::time::{self, HOUR, MINUTE};
use sealmq_signals::SimulatedPatient;

use crate::*;

#[test]
fn kills_of_the_monitor_lose_nothing_and_double_nothing() {
    let mut station = Station::start("");
    let (nurse, bed) =
        (station.user("nurse", "clinician", "*"), station.device("bed1", "ward1/bed1"));
    let (mut rng, mut sent, start) =
        (fastrand::Rng::with_seed(6), 0, time::now() / HOUR * HOUR - 2 * HOUR);
    for round in 0..6 {
        for _ in 0..300 {
            sent += 1;
            let pack = json!([{"n": "hr", "v": sent, "t": start / 1000 + sent % 60}]);
            bed.publish("ward1/bed1/vitals", pack.to_string().as_bytes()).unwrap();
            std::thread::sleep(std::time::Duration::from_micros(rng.u64(..800)));
        }
        station.monitor.kill().unwrap();
        // The reader forgets what it has seen, so only the store can tell what comes twice.
        if round % 2 == 1 {
            std::fs::remove_dir_all(station.path("site/monitor/identity/position")).unwrap();
        }
        station.monitor = monitor(&station.node, station.monitor.port);
    }
    station.wait_until_stored(sent as u64);
    let csv = station.run("export --bed ward1/bed1");
    let mut values: Vec<i64> =
        csv.lines().skip(1).map(|row| row.split(',').nth(6).unwrap().parse().unwrap()).collect();
    values.sort_unstable();
    assert!(values.into_iter().eq(1..=sent));
    let trends = nurse.get(&format!("/api/beds/ward1/bed1/trends?from={}", start - HOUR)).unwrap();
    assert!(trends["step"].as_i64() >= Some(MINUTE));
    assert_eq!(trends["vitals"]["hr"][0].as_array().unwrap()[1..], [1.0, 900.5, 1800.0]);
}

#[test]
fn a_late_reading_belongs_to_whoever_wore_the_device_then() {
    let station = Station::start("");
    let (nurse, bed) =
        (station.user("nurse", "clinician", "*"), station.device("bed1", "ward1/bed1"));
    let changed = time::now() - 10 * MINUTE;
    let first = admit(&nurse, "First", "ward1", "bed1", changed - HOUR);
    let second = admit(&nurse, "Second", "ward1", "bed1", changed);
    let overlap = json!({"device": "bed1", "from": changed - 5, "to": changed + 5});
    assert_eq!(
        status(&nurse, "POST", &format!("/api/patients/{first}/assignments"), &overlap),
        409
    );
    let pack = json!([{"bn": "hr", "bt": changed as f64 / 1e3, "t": -1, "v": 61}, {"t": 0, "v": 62}, {"t": -7200, "v": 60}]);
    bed.publish("ward1/bed1/vitals", pack.to_string().as_bytes()).unwrap();
    station.wait_until_stored(1);
    for (patient, rate) in [(first, 61), (second, 62)] {
        let csv = station.run(&format!("export --patient {patient}"));
        assert!(
            csv.lines().count() == 2 && csv.contains(&format!(",bed1,{patient},hr,{rate},")),
            "{csv}"
        );
    }
    assert!(station.run("export --bed ward1/bed1").contains(",bed1,,hr,60,"));
    let trends = nurse.get("/api/beds/ward1/bed1/trends").unwrap();
    assert_eq!([0, 1].map(|at| &trends["patients"][at]["patient"]["name"]), ["First", "Second"]);
    assert!(holds(
        &nurse.get("/api/beds").unwrap()[0],
        &json!({"patient": {"name": "Second"}, "vitals": {"hr": null}})
    ));
}

#[test]
fn history_images_and_unparsed_payloads_come_back_and_no_file_holds_them_in_the_clear() {
    let station = Station::start("");
    let (nurse, bed) =
        (station.user("nurse", "clinician", "*"), station.device("bed1", "ward1/bed1"));
    admit(&nurse, "Zebedee Quixote", "ward1", "bed1", 0);
    post(
        &station.user("locum", "clinician", "ward2"),
        "/api/emergency",
        json!({"ward": "ward1", "reason": "Quixote fell"}),
    );
    nurse
        .call("PUT", "/api/wards/ward1/limits", &json!({"hr": {"high": 120, "delay_s": 0}}))
        .unwrap();
    let (frame, start) = (SimulatedPatient::new(1, 1).next_frame(), time::now());
    let (image, odd) =
        (b"\x89PNG\r\n\x1a\nan x-ray of a hand", b"<script>a note in no format</script>");
    for payload in [frame.as_bytes(), image, odd, br#"[{"n":"hr","v":187.25}]"#] {
        bed.publish(TOPIC, payload).unwrap();
    }
    station.wait_until_stored(4);

    let history = |points| {
        let path = format!(
            "/api/beds/ward1/bed1/history?from={}&to={}&points={points}",
            start - 2000,
            start + 20_000
        );
        nurse.get(&path).unwrap()["waves"][0]["runs"][0].take()
    };
    let numbers = |list: &Value| -> Vec<f64> { serde_json::from_value(list.clone()).unwrap() };
    let sent: Vec<_> =
        frame.signals().next().unwrap().samples().map(|it| it.value.unwrap()).collect();
    assert_eq!(numbers(&history(10_000)["min"]), sent);
    let envelope = numbers(&history(220)["max"]);
    let highest = |values: &[f64]| values.iter().copied().fold(f64::MIN, f64::max);
    assert!((10..=11).contains(&envelope.len()) && highest(&envelope) == highest(&sent));

    let attachments = nurse.get("/api/beds/ward1/bed1/attachments").unwrap();
    for (kind, media_type, bytes) in
        [("image", "image/png", &image[..]), ("unparsed", "application/octet-stream", odd)]
    {
        let id = &matching(&attachments, json!({"kind": kind, "bytes": bytes.len()}))[0]["id"];
        let answer =
            nurse.send("GET", &format!("/api/beds/ward1/bed1/attachments/{id}"), NULL).unwrap();
        assert_eq!((answer.header("content-type"), &answer.body[..]), (Some(media_type), bytes));
    }
    wait_for(|| {
        nurse.get("/api/alarms/history").unwrap().to_string().contains("187.25").then_some(())
    })
    .unwrap();
    assert_eq!(matching(&nurse.get("/api/alarms").unwrap(), json!({"kind": "unparsed"})).len(), 1);

    let mut files = vec![station.path("site/monitor")];
    let mut all = station.monitor.log().into_bytes();
    while let Some(path) = files.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => files.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => all.extend(std::fs::read(&path).unwrap_or_default()),
        }
    }
    assert!(contains(&all, b"ward1/bed1") && contains(&all, b"$argon2id$"));
    let cookie = nurse.headers["cookie"].split_once('=').unwrap().1;
    for secret in
        ["Quixote", "MRN-73519", "1950-03-21", "187.25", "x-ray", "no format", PASSWORD, cookie]
    {
        assert!(!contains(&all, secret.as_bytes()), "{secret}");
    }
    assert!(!contains(&all, &frame.as_bytes()[100..132]));
    let locked =
        Identity::open(&station.path("site/monitor/identity"), &Address::default(), PATIENCE);
    assert!(locked.is_err());
}

#[test]
fn a_new_patient_inherits_no_cuff_reading_and_another_ward_cannot_take_the_device() {
    let station = Station::start("");
    let (nurse, other) =
        (station.user("nurse", "clinician", "*"), station.user("other", "clinician", "ward1"));
    let (bed, mut screen) = (station.device("bed1", "ward1/bed1"), Screen::open(&nurse));
    admit(&nurse, "First", "ward1", "bed1", 0);
    bed.publish("ward1/bed1/sys", b"120").unwrap();
    screen.bed(json!({"patient": {"name": "First"}, "vitals": {"nbp_sys": {"value": 120}}}));
    let second = admit(&nurse, "Second", "ward2", "bed1", time::now());
    bed.publish("ward1/bed1/hr", b"70").unwrap();
    screen.bed(
        json!({"patient": {"name": "Second"}, "vitals": {"nbp_sys": null, "hr": {"value": 70}}}),
    );
    assert_eq!(
        status(&other, "POST", "/api/patients/1/assignments", &json!({"device": "bed1"})),
        403
    );
    let logged = || station.run("audit export --action read.live").contains(&format!("{second}],"));
    wait_for(|| logged().then_some(())).unwrap();
}
