//! Alarms, from a device to a screen and a webhook.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;

use base64::prelude::{BASE64_STANDARD, Engine};
use hkdf::Hkdf;
use sealmq_client::DeviceOptions;
use sealmq_lab::proxy::{Fate, Proxy};

use crate::*;

#[test]
fn a_limit_alarm_is_raised_latches_survives_a_kill_and_is_acknowledged() {
    let mut station = Station::start("");
    let (nurse, bed) =
        (station.user("nurse", "clinician", "ward1"), station.device("bed1", "ward1/bed1"));
    let limits =
        json!({"hr": {"high": 110, "critical_high": 140, "delay_s": 0, "latching": "none"}});
    let set = nurse.call("PUT", "/api/wards/ward1/limits", &limits).unwrap();
    assert!(holds(&set["effective"]["hr"], &json!({"high": 110, "latching": "high"})), "{set}");
    assert_eq!(
        status(&nurse, "PUT", "/api/wards/ward1/limits", &json!({"hr": {"low": 9, "high": 8}})),
        400
    );

    let mut screen = Screen::open(&nurse);
    for (rate, alarm) in [
        ("115", json!({"priority": "medium", "state": "active", "text": "HR 115 above 110"})),
        ("150", json!({"priority": "high", "state": "active", "technical": false})),
        ("80", json!({"priority": "high", "state": "latched"})),
    ] {
        bed.publish("ward1/bed1/hr", rate.as_bytes()).unwrap();
        screen.alarm(alarm);
    }
    let history = || nurse.get("/api/alarms/history?bed=ward1/bed1").unwrap();
    wait_for(|| matching(&history(), json!({"state": "latched"})).pop()).unwrap();
    station.kill_and_restart();

    let snapshot = Screen::open(&nurse).expect(json!({"type": "snapshot"}));
    assert!(
        holds(&snapshot["beds"][0], &json!({"id": "ward1/bed1", "state": "stale"})),
        "{snapshot}"
    );
    let alarm =
        matching(&snapshot["alarms"], json!({"state": "latched", "text": "HR 150 above 140"}))
            .remove(0);
    let answered = post(&nurse, &format!("/api/alarms/{}/acknowledge", alarm["id"]), Value::Null);
    assert!(holds(&answered, &json!({"state": "ended", "acknowledged_by": "nurse"})));
    assert_eq!(nurse.get("/api/wards/ward1/limits").unwrap(), set);
}

#[test]
fn backfill_from_a_spool_raises_nothing_and_a_lost_node_and_device_do() {
    let mut station = Station::start("");
    let (nurse, bed) =
        (station.user("nurse", "clinician", "*"), station.device("bed1", "ward1/bed1"));
    nurse
        .call("PUT", "/api/wards/ward1/limits", &json!({"hr": {"high": 120, "delay_s": 0}}))
        .unwrap();
    let mut screen = Screen::open(&nurse);
    bed.publish("ward1/bed1/hr", b"70").unwrap();
    screen.bed(json!({"state": "live"}));

    station.node.stop().unwrap();
    bed.publish("ward1/bed1/hr", b"190").unwrap();
    let sent = Instant::now();
    screen.alarm(json!({"kind": "monitor", "priority": "high", "state": "active"}));
    while sent.elapsed().as_secs() < 6 {
        assert!(screen.expect(json!({"type": "tick"}))["problem"].is_string());
    }
    station.node.up().unwrap();
    screen.alarm(json!({"kind": "monitor", "priority": "high", "state": "ended"}));
    station.wait_until_stored(2);
    assert!(station.run("export --bed ward1/bed1").contains(",hr,190,,backfill"));
    screen.expect(json!({"type": "tick", "problem": null}));
    assert_eq!(
        matching(&json!(screen.seen), json!({"alarm": {"kind": "limit"}})),
        [] as [Value; 0]
    );
    assert_eq!(nurse.get("/api/beds").unwrap()[0]["vitals"]["hr"]["value"], 70.0);
}

#[test]
fn a_silent_device_and_a_security_event_raise_technical_alarms() {
    let station = Station::start("");
    let (nurse, admin) =
        (station.user("nurse", "clinician", "*"), station.user("admin", "administrator", "*"));
    let (bed, mut screen) = (station.device("bed1", "ward1/bed1"), Screen::open(&nurse));
    bed.publish(TOPIC, sealmq_signals::SimulatedPatient::new(1, 1).next_frame().as_bytes())
        .unwrap();
    screen.bed(json!({"state": "live"}));
    assert_eq!(status(&nurse, "DELETE", "/api/beds/ward1/bed1", NULL), 409);
    let alarm =
        screen.alarm(json!({"kind": "silent", "technical": true, "text": "No readings from bed1"}));
    assert!(holds(
        &nurse.get("/api/beds").unwrap()[0],
        &json!({"state": "stale", "vitals": {"hr": {"state": "stale"}}})
    ));
    nurse.call("DELETE", "/api/beds/ward1/bed1", NULL).unwrap();
    screen.alarm(json!({"id": alarm["id"], "state": "ended"}));

    let stray = identity(&station.node.add(Role::Device, "stray", "ward1/bed2/#").unwrap());
    Raw::connect(&stray, station.node.port).publish("ward1/bed2/hr", b"not an envelope");
    screen.alarm(json!({"kind": "security", "state": "latched"}));
    let events = admin.get("/api/security").unwrap();
    assert_eq!(matching(&events, json!({"kind": "bad_tag", "count": 1})).len(), 1, "{events}");
    wait_for(|| matching(&admin.get("/api/gateways").unwrap(), json!({"health": "online"})).pop())
        .unwrap();
}

#[test]
fn a_gap_raises_an_alarm_until_it_is_repaired() {
    let (init, plain) = with_port("plain_port");
    let (station, link) = (Station::start_with("", init), Proxy::start(plain).unwrap());
    let address = Address { plain_port: Some(link.port), ..Address::default() };
    let options = DeviceOptions { address, patience: PATIENCE, ..Default::default() };
    let folder = station.node.add(Role::Device, "bed1", "ward1/bed1/#").unwrap();
    let bed = Device::open_with(folder, options).unwrap();
    let mut screen = Screen::open(&station.user("nurse", "clinician", "*"));
    bed.publish("ward1/bed1/hr", b"70").unwrap();
    screen.bed(json!({"state": "live", "gap": false}));

    link.rule(|crossing| match crossing.reading() {
        Some(origin) if origin.sequence == 1 => Fate::Hold,
        _ => Fate::Pass,
    });
    for rate in [b"71", b"72"] {
        bed.publish("ward1/bed1/hr", rate).unwrap();
    }
    let gap = json!({"kind": "gap", "bed": "ward1/bed1", "priority": "low", "state": "active"});
    let alarm = screen.alarm(gap);
    link.release();
    link.heal();
    screen.alarm(json!({"id": alarm["id"], "state": "ended"}));
    station.wait_until_stored(3);
}

#[test]
fn zeros_and_missing_values_in_real_numerics_raise_technical_alarms() {
    let Some(data) = recordings() else { return };
    let station = Station::start("");
    let nurse = station.user("nurse", "clinician", "*");
    let mut screen = Screen::open(&nurse);
    for (bed, record, sensor) in [
        ("mimic", "mimic3wdb/s00001-2896-10-10-00-31n.hea", "hr"),
        ("bidmc", "bidmc/bidmc_01_Numerics.csv", "spo2"),
    ] {
        let device = station.device(bed, &format!("ward1/{bed}"));
        for frame in sealmq_signals::Recording::open(data.join(record)).unwrap().take(480) {
            device.publish(&format!("ward1/{bed}/numerics"), frame.unwrap().as_bytes()).unwrap();
        }
        screen.alarm(json!({"bed": format!("ward1/{bed}"), "kind": "sensor_off", "vital": sensor, "technical": true}));
    }
    let zeros =
        |event: &&Value| event["alarm"]["text"].as_str().is_some_and(|it| it.contains(" 0 below"));
    assert_eq!(screen.seen.iter().find(zeros), None);
}

#[test]
fn an_unanswered_alarm_goes_to_the_webhook_signed_until_it_is_taken() {
    let (receiver, secret) = (TcpListener::bind("127.0.0.1:0").unwrap(), [9; 32]);
    let station = Station::start(&format!(
        "[webhook]\nurl = 'http://{}/page'\nsecret = 'whsec_{}'\nhigh_after_seconds = 0",
        receiver.local_addr().unwrap(),
        BASE64_STANDARD.encode(secret)
    ));
    let (nurse, bed) =
        (station.user("nurse", "clinician", "*"), station.device("bed1", "ward1/bed1"));
    admit(&nurse, "Ada Secret", "ward1", "bed1", 0);
    nurse
        .call(
            "PUT",
            "/api/beds/ward1/bed1/limits",
            &json!({"spo2": {"critical_low": 85, "delay_s": 0}}),
        )
        .unwrap();
    let mut screen = Screen::open(&nurse);
    bed.publish("ward1/bed1/vitals", br#"[{"n": "spo2", "u": "/", "v": 0.79}]"#).unwrap();
    screen.alarm(json!({"priority": "high", "escalated": null}));

    receiver.set_nonblocking(true).unwrap();
    let ids = [500, 204].map(|answer| {
        let mut socket = BufReader::new(wait_for(|| receiver.accept().ok()).unwrap().0);
        socket.get_ref().set_nonblocking(false).unwrap();
        let lines = socket.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let headers: HashMap<String, String> = lines
            .filter_map(|line| line.split_once(": ").map(|(name, it)| (name.into(), it.into())))
            .collect();
        let mut body = String::new();
        socket
            .by_ref()
            .take(headers["content-length"].parse().unwrap())
            .read_to_string(&mut body)
            .unwrap();
        // HKDF's first step is HMAC, keyed with the salt.
        let signed = format!("{}.{}.{body}", headers["webhook-id"], headers["webhook-timestamp"]);
        let (tag, _) = Hkdf::<sha2::Sha256>::extract(Some(&secret), signed.as_bytes());
        assert_eq!(headers["webhook-signature"], format!("v1,{}", BASE64_STANDARD.encode(tag)));
        assert!(holds(
            &parse(&body)["data"],
            &json!({"bed": "ward1/bed1", "text": "SpO2 79 below 85"})
        ));
        assert!(!body.contains("Ada"));
        let response = format!("HTTP/1.1 {answer} X\r\ncontent-length: 0\r\n\r\n");
        socket.get_mut().write_all(response.as_bytes()).unwrap();
        headers["webhook-id"].clone()
    });
    assert_eq!(ids[0], ids[1]);
    screen.alarm(json!({"kind": "monitor", "state": "active"}));
    assert!(screen.alarm(json!({"kind": "limit"}))["escalated"].is_number());
}
