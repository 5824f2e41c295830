//! The ways in which a monitor is started: by its node, on a ward with no uplink, after a restore,
//! alone, and by the demo.

use std::io::{BufRead, BufReader};

use crate::*;

/// Follows the link that `user add` printed.
fn accept(printed: &str, certificate: &Path, port: u16) -> Client {
    let (address, code) = printed.lines().last().unwrap().split_once("/#invitation=").unwrap();
    assert!(address.ends_with(&format!(":{port}")), "{printed}");
    let guest = wait_for(|| Client::new(certificate, port).ok()).unwrap();
    let body = json!({"code": code, "password": PASSWORD});
    guest
        .in_session(
            &wait_for(|| guest.send("POST", "/api/session/invitation", &body).ok()).unwrap(),
        )
        .unwrap()
}

fn shows(client: &Client, device: &Device, rate: u32) {
    let mut screen =
        Screen::open(&wait_for(|| client.get("/api/about").ok().map(|_| client.clone())).unwrap());
    screen.expect(json!({"type": "tick", "problem": null}));
    device.publish("ward1/bed1/hr", rate.to_string().as_bytes()).unwrap();
    screen.bed(json!({"vitals": {"hr": {"value": rate, "state": "live"}}}));
}

#[test]
fn a_ward_runs_its_monitor_and_starts_it_again_with_no_uplink() {
    let (ward, port) = with_port("web_port");
    let (mut rig, device, _) = site_with(Init::default(), ward);
    let folder = rig.ward.site.folder().to_owned();
    let printed = run(&folder, "user add nurse --role clinician --ward ward1 --site .");
    let (nurse, device) =
        (accept(&printed, &folder.join("monitor/cert.pem"), port), Device::open(device).unwrap());
    shows(&nurse, &device, 71);
    rig.cloud.stop().unwrap();
    rig.ward.stop().unwrap();
    rig.ward.up().unwrap();
    shows(&nurse, &device, 72);
}

#[test]
fn a_copy_of_the_store_carries_on_beside_a_restored_node() {
    let mut station = Station::start("");
    let (nurse, bed) =
        (station.user("nurse", "clinician", "*"), station.device("bed1", "ward1/bed1"));
    shows(&nurse, &bed, 71);
    station.wait_until_stored(1);
    std::fs::write(station.path("phrase"), PASSWORD).unwrap();
    station.run("backup --out backup --passphrase-file phrase");
    station.run("store copy --out copy");
    station.monitor.kill().unwrap();
    station.node.stop().unwrap();
    std::fs::remove_dir_all(station.path("site")).unwrap();
    station.run("restore backup --passphrase-file phrase");
    std::fs::rename(station.path("copy"), station.path("site/monitor")).unwrap();
    station.node.up().unwrap();
    station.monitor = monitor(&station.node, station.monitor.port);
    shows(&nurse, &bed, 72);
    station.wait_until_stored(2);
    assert!(station.run("export --bed ward1/bed1").contains(",hr,71,"));
    station.run("audit verify");
}

#[test]
fn it_runs_alone_with_a_readers_identity() {
    let (rig, device, reader) = site();
    let (folder, data) = (rig.folder.path(), rig.folder.path().join("data"));
    assert!(fail(folder, "monitor --identity nothing --data data").contains("hint"));
    let arguments =
        ["--identity".as_ref(), reader.as_os_str(), "--data".as_ref(), data.as_os_str()];
    let monitor = Process::start(program(), &arguments, 0).unwrap();
    let [nurse, admin] = ["clinician", "administrator"].map(|role| {
        let printed = run(folder, &format!("user add {role} --role {role} --ward * --data data"));
        accept(&printed, &data.join("cert.pem"), monitor.port)
    });
    shows(&nurse, &Device::open(device).unwrap(), 71);
    assert_eq!(status(&admin, "GET", "/api/identities", NULL), 404);
    assert!(
        monitor.log().contains("nobody can sign in yet") && monitor.log().contains("fingerprint")
    );
}

#[test]
fn the_demo_prints_an_address_and_a_sign_in_that_work() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = sealmq(folder.path(), "demo --beds 2 --seconds 60")
        .env("TMPDIR", folder.path())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = lines.find(|line| line.starts_with("dashboard")).unwrap();
    let (port, sign_in) =
        (address.trim_end_matches('/').rsplit(':').next().unwrap(), lines.next().unwrap());
    let rig = std::fs::read_dir(folder.path())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.is_dir());
    let guest =
        Client::new(&rig.unwrap().join("cloud/monitor/cert.pem"), port.parse().unwrap()).unwrap();
    let mut screen =
        Screen::open(&guest.sign_in("nurse", sign_in.rsplit(' ').next().unwrap()).unwrap());
    let bed = screen
        .bed(json!({"id": "ward1/bed1", "state": "live", "patient": {"name": "Ada Example"}}));
    assert!(
        ["hr", "spo2", "resp", "temp", "sys"]
            .iter()
            .all(|vital| bed["vitals"][vital]["value"].is_number())
    );
    rig::signal(demo.id(), rig::Signal::INT).unwrap();
    assert!(lines.any(|line| line.contains("unchanged and in order")));
    lines.for_each(drop);
    assert!(demo.wait().unwrap().success());
}

#[test]
fn the_hospitals_certificate_is_served_and_replaced_and_a_broken_one_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new, served] = ["old", "new", "served"].map(|name| folder.path().join(name));
    for path in [&old, &new] {
        let words = "req -x509 -newkey rsa:2048 -nodes -subj /CN=monitor -addext \
            subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout - -out -";
        let pem = stdout(
            std::process::Command::new("openssl").args(words.split_whitespace()).output().unwrap(),
        );
        std::fs::write(path, &pem[pem.find("-----BEGIN CERTIFICATE").unwrap()..]).unwrap();
        std::fs::write(path.with_extension("both"), pem.replace('\n', "\r\n")).unwrap();
    }
    std::fs::copy(old.with_extension("both"), &served).unwrap();
    let station = Station::start(&format!("[tls]\ncertificate = {served:?}\nkey = {served:?}"));
    let serves =
        |path: &Path| Client::new(path, station.monitor.port).unwrap().get("/api/about").is_ok();
    assert!(serves(&old) && !serves(&new));
    std::fs::write(&served, "broken").unwrap();
    wait_for(|| station.monitor.log().contains("cannot serve with").then_some(())).unwrap();
    assert!(serves(&old));
    std::fs::copy(new.with_extension("both"), &served).unwrap();
    wait_for(|| serves(&new).then_some(())).unwrap();
}
