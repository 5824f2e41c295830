//! A node that uses the hospital's own CA. Field cases K2 and K3.

mod common;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use common::*;

fn tool(here: &Path, words: &str) -> Output {
    let mut words = words.split_whitespace();
    Command::new(words.next().unwrap()).args(words).current_dir(here).output().unwrap()
}

/// Makes `NAME.pem` and `NAME.key`: a CA, or a certificate that `issuer` signs.
fn certify(here: &Path, name: &str, key: &str, issuer: Option<&str>) {
    let signed = issuer.map_or(String::new(), |ca| {
        format!("-CA {ca}.pem -CAkey {ca}.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1")
    });
    stdout(tool(
        here,
        &format!(
            "openssl req -x509 -nodes -days 9 -newkey {key} -subj /CN={name} -keyout {name}.key -out {name}.pem {signed}"
        ),
    ));
}

fn join(here: &Path, to: &str, files: &[&str]) {
    let bytes: Vec<_> = files.iter().flat_map(|file| fs::read(here.join(file)).unwrap()).collect();
    fs::write(here.join("new"), bytes).unwrap();
    fs::rename(here.join("new"), here.join(to)).unwrap();
}

fn restart_with(node: &mut Node, tls: &str) {
    node.stop().unwrap();
    let path = node.site.folder().join("sealmq.toml");
    fs::write(
        &path,
        fs::read_to_string(&path).unwrap().replace("[tls]\n", &format!("[tls]\n{tls}\n")),
    )
    .unwrap();
    node.up().unwrap();
}

#[test]
fn certificates_and_cas_change_without_a_restart() {
    const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
    let (mut rig, ward_device, reader) = site();
    let (here, port) = (&rig.folder.path().to_owned(), rig.cloud.port);
    for (name, key, issuer) in [
        ("ca", P256, None),
        ("other", P256, None),
        ("first", "rsa:2048", Some("ca")),
        ("second", P256, Some("ca")),
        ("pump", P256, Some("ca")),
        ("scale", P256, Some("other")),
    ] {
        certify(here, name, key, issuer);
    }
    let mut reader = Reader::open(&reader, &["#"]).unwrap();
    let ward_device = Device::open(ward_device).unwrap();

    // Those that have enrolled learn of the CA, and only then does the listener use it.
    join(here, "cloud/cas.pem", &["ca.pem", "other.pem"]);
    restart_with(&mut rig.cloud, "trusted = 'cas.pem'");
    let knows = |reader: &mut Reader| {
        reader
            .recv_timeout(std::time::Duration::ZERO)
            .ok()
            .map(|_| identity(&here.join("identities/station")))
    };
    wait_for(|| knows(&mut reader).filter(|it| it.credentials().card.cas.len() == 3)).unwrap();
    send(&ward_device, b"the bridge has had its card too");
    next(&mut reader);
    join(here, "cloud/server.pem", &["first.pem", "first.key"]);
    restart_with(&mut rig.cloud, "certificate = 'server.pem'\nkey = 'server.pem'");
    send(&ward_device, b"through the hospital's certificate");
    next(&mut reader);

    let presents = |name: &str| {
        let said = tool(
            here,
            &format!("openssl s_client -connect 127.0.0.1:{port} -cert pump.pem -key pump.key"),
        )
        .stdout;
        text(&said).replace(' ', "").contains(&format!("subject=CN={name}")).then_some(())
    };
    presents("first").unwrap();
    let mut old = Raw::connect(&identity(&rig.cloud.add(Role::Reader, "new", "#").unwrap()), port);
    join(here, "cloud/server.pem", &["second.pem", "second.key"]);
    wait_for(|| presents("second")).unwrap();

    join(here, "cloud/server.pem", &["first.pem", "second.key"]);
    wait_for(|| {
        run(here, "status --site cloud")
            .contains("the earlier certificates stay in use")
            .then_some(())
    })
    .unwrap();
    presents("second").unwrap();
    run(here, "reader add meanwhile --site cloud --topic # --out meanwhile");
    assert_eq!(
        old.publish("x", b"the old connection still answers"),
        sealmq_mqtt::Reason::NOT_AUTHORIZED
    );
    join(here, "cloud/server.pem", &["second.pem", "second.key"]);

    let publishes = |name: &str| {
        let words = format!(
            "mosquitto_pub -h 127.0.0.1 -p {port} --cafile ca.pem --cert {name}.pem --key {name}.key -q 1 -t lab/{name} -m 1"
        );
        tool(here, &words).status.success()
    };
    assert!(!publishes("pump"), "a trusted CA alone lets nobody in");
    for name in ["pump", "scale"] {
        run(
            here,
            &format!(
                "client add {name} --site cloud --topic lab/{name} --cert {name}.pem --out {name}"
            ),
        );
        assert!(publishes(name));
    }
    assert!(
        fail(here, "client add rsa --site cloud --topic lab/rsa --cert first.pem --out rsa")
            .contains("P-256")
    );
    assert!(
        fail(here, "client add twin --site cloud --topic lab/twin --cert pump.pem --out twin")
            .contains("key of another")
    );
    join(here, "cloud/cas.pem", &["ca.pem"]);
    wait_for(|| (!publishes("scale")).then_some(())).unwrap();
    assert!(publishes("pump"));
}
