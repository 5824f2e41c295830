//! Roles, wards, sessions and the guards around them.

use std::io::Read;
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::*;

/// Each route with the roles that the documentation gives it.
const ROUTES: &str = "
    C    POST /api/emergency
    C    DELETE /api/emergency
    CDAU GET /api/wards
    CDAU POST /api/session/touch
    CDAU POST /api/session/password
    CD   GET /api/beds
    C    DELETE /api/beds/WARD/none
    C    GET /api/beds/WARD/bed1/trends
    C    GET /api/beds/WARD/bed1/history
    C    GET /api/beds/WARD/bed1/attachments
    C    GET /api/beds/WARD/bed1/attachments/1
    CDA  GET /api/alarms
    CA   POST /api/alarms/1/acknowledge
    CA   GET /api/alarms/history
    C    GET /api/alarms/history?bed=WARD/bed1
    CA   GET /api/wards/WARD/limits
    CA   PUT /api/wards/WARD/limits
    C    GET /api/beds/WARD/bed1/limits
    C    PUT /api/beds/WARD/bed1/limits
    C    GET /api/patients
    C    POST /api/patients
    C    PUT /api/patients/PATIENT
    C    GET /api/devices
    C    POST /api/patients/PATIENT/assignments
    C    PUT /api/patients/PATIENT/assignments/9
    C    DELETE /api/patients/PATIENT/assignments/9
    C    GET /api/export/csv?bed=WARD/bed1
    C    GET /api/export/fhir?patient=PATIENT
    A    GET /api/gateways
    A    GET /api/identities
    A    POST /api/identities
    A    DELETE /api/identities/WARD-spare
    AU   GET /api/security
    A    GET /api/users
    A    POST /api/users
    A    PUT /api/users/WARD-spare
    A    POST /api/users/WARD-spare/invitation
    A    POST /api/users/WARD-spare/token
    A    DELETE /api/users/WARD-spare/token
    U    GET /api/audit
    U    GET /api/audit/export
    U    GET /api/audit/checkpoint
    U    GET /api/audit/verify";

/// Two wards, each with a bed that has sent, a patient in it, and a spare user and device.
fn two_wards() -> (Station, [Device; 2]) {
    let station = Station::start("");
    let chief = station.user("chief", "clinician", "*");
    let devices = ["east", "west"].map(|ward| {
        let device = station.device(ward, &format!("{ward}/bed1"));
        station.node.add(Role::Device, &format!("{ward}-spare"), &format!("{ward}/spare")).unwrap();
        station.run(&format!("user add {ward}-spare --role auditor --ward {ward}"));
        admit(&chief, &format!("Patient of {ward}"), ward, ward, 0);
        device.publish(&format!("{ward}/bed1/hr"), b"70").unwrap();
        device
    });
    station.wait_until_stored(2);
    (station, devices)
}

#[test]
fn every_route_keeps_to_its_roles_and_wards() {
    let (station, _devices) = two_wards();
    let roles = [('C', "clinician"), ('D', "display"), ('A', "administrator"), ('U', "auditor")];
    let users = roles.map(|(letter, role)| (letter, station.user(role, role, "east")));
    let mut refusals = 0;
    for line in ROUTES.trim().lines() {
        let [allowed, method, route] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!()
        };
        let [own, other] = [("east", "1"), ("west", "2")]
            .map(|it| route.replace("WARD", it.0).replace("PATIENT", it.1));
        let body = &match route {
            _ if route.contains("assignments") => json!({"device": "east"}),
            _ if route.contains("patients") => json!({"name": "N N", "ward": "east"}),
            _ => json!({}),
        };
        assert_eq!(status(&station.guest(), method, &own, body), 401, "{line}");
        for (letter, user) in &users {
            let got = status(user, method, &own, body);
            assert_eq!(got == 403, !allowed.contains(*letter), "{letter} got {got} for {line}");
            assert!(got < 500 && got != 401 && got != 405, "{letter} got {got} for {line}");
            if own != other {
                assert_eq!(status(user, method, &other, body), 403, "{letter} and {other}");
            }
            refusals += usize::from(got == 403) + usize::from(own != other);
        }
    }
    let [nurse, wall, admin, auditor] = users.map(|(_, user)| user);
    let lists = [(&nurse, "beds"), (&nurse, "patients"), (&nurse, "devices"), (&wall, "beds")];
    for (user, list) in lists.into_iter().chain([(&admin, "users"), (&admin, "identities")]) {
        let text = user.get(&format!("/api/{list}")).unwrap().to_string();
        assert!(text.contains("east") && !text.contains("west"), "{list}: {text}");
    }
    assert_eq!(wall.get("/api/beds").unwrap()[0]["patient"], Value::Null);
    for (user, path, body) in [
        (&nurse, "/api/patients", json!({"name": "N", "ward": "west"})),
        (&nurse, "/api/patients/1/assignments", json!({"device": "west"})),
        (&admin, "/api/users", json!({"name": "n", "role": "clinician", "wards": ["*"]})),
        (&admin, "/api/identities", json!({"name": "n", "role": "reader", "topics": ["+/bed1/#"]})),
    ] {
        assert_eq!(status(user, "POST", path, &body), 403, "{body}");
    }
    let denied = auditor.get("/api/audit?action=denied&limit=1000").unwrap();
    assert_eq!(denied["entries"].as_array().unwrap().len(), refusals + 4);
    assert_eq!(auditor.get("/api/audit?action=patient&text=west").unwrap()["entries"], json!([]));
}

#[test]
fn a_live_stream_keeps_to_its_role_and_wards_and_ends_with_its_user() {
    let (station, [east, west]) = two_wards();
    let [nurse, wall, admin] =
        [("nurse", "clinician", "east"), ("wall", "display", "*"), ("admin", "administrator", "*")]
            .map(|(name, role, ward)| station.user(name, role, ward));
    assert!(
        station.user("auditor", "auditor", "*").live().is_err() && station.guest().live().is_err()
    );
    let mut screens = [&nurse, &wall, &admin].map(Screen::open);
    for screen in &mut screens {
        screen.live.choose(&[], &["east/bed1".into(), "west/bed1".into()]).unwrap();
    }
    let frame = sealmq_signals::SimulatedPatient::new(1, 1).next_frame();
    for (device, ward) in [(&west, "west"), (&east, "east")] {
        device.publish(&format!("{ward}/bed1/signals"), frame.as_bytes()).unwrap();
        device.publish(&format!("{ward}/bed1/spo2"), b"0").unwrap();
        screens[1].alarm(json!({"bed": format!("{ward}/bed1"), "kind": "sensor_off"}));
    }
    screens[0].expect(json!({"type": "wave", "bed": "east/bed1", "signal": "II", "rate": 360}));
    let [of_nurse, of_wall, of_admin] = screens.each_mut().map(|screen| {
        let now = sealmq_monitor::time::now();
        while screen.expect(json!({"type": "tick"}))["now"].as_i64() < Some(now) {}
        json!(screen.seen).to_string()
    });
    assert!(of_nurse.contains("Patient of east") && !of_nurse.contains("west"), "{of_nurse}");
    assert!(of_wall.contains("west/bed1") && !of_wall.contains("Patient of"), "{of_wall}");
    assert!(!of_admin.contains("bed1"), "{of_admin}");

    let [nurse_screen, _, _] = &mut screens;
    assert_eq!(
        status(&nurse, "POST", "/api/emergency", &json!({"ward": "*", "reason": "all"})),
        400
    );
    assert_eq!(
        status(&nurse, "POST", "/api/emergency", &json!({"ward": "west", "reason": " "})),
        400
    );
    post(&nurse, "/api/emergency", json!({"ward": "west", "reason": "cardiac arrest"}));
    assert_eq!(nurse_screen.expect(json!({"type": "snapshot"}))["beds"][1]["id"], "west/bed1");
    nurse.get("/api/beds/west/bed1/trends").unwrap();
    nurse.call("DELETE", "/api/emergency", NULL).unwrap();
    assert_eq!(
        nurse_screen.expect(json!({"type": "snapshot"}))["beds"].as_array().unwrap().len(),
        1
    );
    assert_eq!(status(&nurse, "GET", "/api/beds/west/bed1/trends", NULL), 403);
    let log = station.run("audit export --user nurse --ward west");
    let marked: Vec<_> =
        log.lines().map(parse).filter(|line| line["entry"]["emergency"] == true).collect();
    let actions: Vec<_> = marked.iter().map(|line| &line["entry"]["action"]).collect();
    assert_eq!(actions, ["emergency.start", "read.live", "read.trends", "emergency.end"]);
    assert!(holds(&marked[0]["entry"], &json!({"detail": "cardiac arrest"})));
    assert_eq!(marked[2]["entry"]["patients"], json!([2]));

    station.run("user disable nurse");
    nurse_screen.expect(json!({"type": "bye", "reason": "signed_out"}));
    assert!(
        nurse_screen.live.read().is_err() && station.guest().sign_in("nurse", PASSWORD).is_err()
    );
}

#[test]
fn forged_requests_and_guesses_are_refused() {
    let station = Station::start("");
    let (guest, nurse) = (station.guest(), station.user("nurse", "clinician", "*"));
    let without = |name| {
        let mut client = nurse.clone();
        client.headers.remove(name);
        client
    };
    let other_session = guest.sign_in("NURSE", PASSWORD).unwrap().headers["x-csrf-token"].clone();
    let elsewhere = nurse.with("origin", "https://127.0.0.1:1");
    for client in [&without("x-csrf-token"), &nurse.with("x-csrf-token", other_session), &elsewhere]
    {
        assert_eq!(status(client, "POST", "/api/session/touch", NULL), 403);
    }
    assert!(elsewhere.live().is_err() && without("origin").live().is_err() && nurse.live().is_ok());
    let right = json!({"name": "nurse", "password": PASSWORD});
    assert_eq!(status(&elsewhere, "POST", "/api/session", &right), 403);
    assert_eq!(
        status(&guest.with("content-type", "text/plain"), "POST", "/api/session", &right),
        400
    );
    assert_eq!(status(&nurse, "POST", "/api/patients", &json!("x".repeat(66_000))), 413);

    let page = guest.send("GET", "/", NULL).unwrap();
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    assert_eq!((page.status, status(&guest, "GET", "/../../Cargo.toml", NULL)), (200, 404));
    let cookie = guest.send("POST", "/api/session", &right).unwrap();
    assert!(cookie.header("set-cookie").unwrap().ends_with("Secure; HttpOnly; SameSite=Strict"));

    let wrong = json!({"name": "nurse", "password": "not the password"});
    assert_eq!(
        [(); 6].map(|()| status(&guest, "POST", "/api/session", &wrong)),
        [401, 401, 401, 401, 401, 429]
    );
    assert!(guest.send("POST", "/api/session", &right).unwrap().header("retry-after").is_some());
    assert_eq!(
        status(&guest, "POST", "/api/session", &json!({"name": PASSWORD, "password": ""})),
        401
    );
    let log = station.run("audit export --action session.start");
    assert!(log.matches(r#""success":false"#).count() == 6 && !log.contains(PASSWORD), "{log}");
}

#[test]
fn bad_tokens_and_invitations_are_audited_and_cannot_flood_the_log() {
    let mut station = Station::start("");
    let (guest, guess) = (station.guest(), json!({"code": "a-guess", "password": PASSWORD}));
    let stranger = guest.with("authorization", "Bearer a-guess");
    assert_eq!([(); 30].map(|()| status(&stranger, "GET", "/api/beds", NULL)), [401; 30]);
    assert_eq!(status(&guest, "POST", "/api/session/invitation", &guess), 401);
    // A monitor that stops sums up its last minute.
    rig::signal(station.monitor.id(), rig::Signal::TERM).unwrap();
    station.monitor = monitor(&station.node, 0);
    let log = station.run("audit export --action session.start");
    let entries = json!(Vec::from_iter(log.lines().map(|line| parse(line)["entry"].take())));
    for detail in ["token", "invitation"] {
        let refusal = json!({"detail": detail, "success": false, "address": "127.0.0.1"});
        assert!(!matching(&entries, refusal).is_empty(), "{log}");
    }
    let summed = log.contains("more refused credentials");
    assert!(summed && log.lines().count() <= 5 && !log.contains("a-guess"), "{log}");
}

#[test]
fn an_address_has_a_limited_number_of_connections() {
    let station = Station::start("");
    let connect = || TcpStream::connect(("127.0.0.1", station.monitor.port)).unwrap();
    let held = [(); 256].map(|()| connect());
    assert!(station.guest().get("/api/about").is_err());
    drop(held);
    wait_for(|| station.guest().get("/api/about").ok()).unwrap();
}

#[test]
fn an_export_ends_with_its_session_or_user() {
    let station = Station::start("");
    let (bed, mut patient) =
        (station.device("bed1", "ward1/bed1"), sealmq_signals::SimulatedPatient::new(1, 1));
    // As CSV this is 18 MB, which is more than sockets hold.
    for _ in 0..600 {
        bed.publish(TOPIC, patient.next_frame().as_bytes()).unwrap();
    }
    station.wait_until_stored(600);
    let users = ["ada", "bob"].map(|name| station.user(name, "clinician", "*"));
    let path = "/api/export/csv?bed=ward1/bed1";
    let exports = users.each_ref().map(|user| user.begin("GET", path, NULL).unwrap());
    users[0].call("DELETE", "/api/session", NULL).unwrap();
    station.run("user disable bob");
    for (answer, mut body) in exports {
        let mut got = Vec::new();
        assert!(answer.status == 200 && body.read_to_end(&mut got).is_err());
        assert!(got.len() < 12_000_000, "{}", got.len());
    }
}

#[test]
fn idleness_signs_out_a_person_and_not_a_display() {
    let station = Station::start("idle_seconds = 3");
    let wall = station.user("wall", "display", "*");
    let nurse = station.user("nurse", "clinician", "*");
    Screen::open(&nurse).expect(json!({"type": "bye", "reason": "signed_out"}));
    assert_eq!(status(&nurse, "POST", "/api/session/touch", NULL), 401);
    Screen::open(&wall).expect(json!({"type": "tick", "problem": null}));
    wait_for(|| station.run("audit export --action session.end").contains("idle").then_some(()))
        .unwrap();
}

#[test]
fn an_administrator_cannot_get_at_readings_quietly() {
    let station = Station::start("");
    let (admin, nurse) =
        (station.user("admin", "administrator", "*"), station.user("nurse", "clinician", "east"));
    let mut screen = Screen::open(&nurse);
    assert_eq!(status(&admin, "PUT", "/api/users/ADMIN", &json!({"role": "clinician"})), 403);

    let added = post(
        &admin,
        "/api/users",
        json!({"name": "alias", "role": "clinician", "wards": ["east"]}),
    );
    let alarm =
        screen.alarm(json!({"kind": "security", "text": "admin has added the clinician alias"}));
    assert_eq!(
        status(&admin, "POST", &format!("/api/alarms/{}/acknowledge", alarm["id"]), NULL),
        403
    );
    let code = added["invitation"].as_str().unwrap().strip_prefix("/#invitation=").unwrap();
    let accept = |password| {
        let body = json!({"code": code, "password": password});
        status(&station.guest(), "POST", "/api/session/invitation", &body)
    };
    assert_eq!(["short", PASSWORD, PASSWORD].map(accept), [400, 200, 401]);

    let token = post(&admin, "/api/users/alias/token", Value::Null)["token"].take();
    screen.alarm(json!({"text": "admin has made a token for the clinician alias"}));
    let program =
        station.guest().with("authorization", format!("Bearer {}", token.as_str().unwrap()));
    assert_eq!(status(&program, "GET", "/api/beds", NULL), 200);
    let acknowledge = format!("/api/alarms/{}/acknowledge", alarm["id"]);
    assert_eq!([&program, &nurse].map(|user| status(user, "POST", &acknowledge, NULL)), [403, 200]);
    admin.call("DELETE", "/api/users/alias/token", NULL).unwrap();
    assert_eq!(status(&program, "GET", "/api/beds", NULL), 401);

    let reader = post(
        &admin,
        "/api/identities",
        json!({"name": "tap", "role": "reader", "topics": ["east/#"]}),
    );
    screen.alarm(json!({"text": "admin has added the reader tap"}));
    std::fs::create_dir(station.path("tap")).unwrap();
    let content = BASE64_STANDARD.decode(reader["content"].as_str().unwrap()).unwrap();
    std::fs::write(station.path("tap").join(reader["file"].as_str().unwrap()), content).unwrap();
    Reader::open(station.path("tap"), &["east/#"]).unwrap();
    admin.call("DELETE", "/api/identities/tap", NULL).unwrap();
    let identities = admin.get("/api/identities").unwrap();
    assert_eq!(matching(&identities, json!({"name": "tap", "state": "revoked"})).len(), 1);
    let own = matching(&identities, json!({"role": "reader", "state": "active"})).remove(0);
    assert_eq!(
        status(
            &admin,
            "DELETE",
            &format!("/api/identities/{}", own["name"].as_str().unwrap()),
            NULL
        ),
        409
    );

    let log = station.run("audit export --user admin --format csv");
    for action in ["user.add", "user.invite", "user.token", "identity.add", "identity.revoke"] {
        assert!(log.contains(action), "{log}");
    }
}
