//! Unmodified clients on a sealed node, with the PEM files from `sealmq client add`.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Output};

use sealmq_mqtt::Reason;
use sealmq_mqtt::rustls::{ClientConnection, NamedGroup, ProtocolVersion};
use tempfile::TempDir;

use crate::common::*;
use crate::{MQTT_JS, PAHO, mosquitto, output, script};

const ALLOWED: &str = "ward1/pump/rate";
const FORBIDDEN: &str = "ward2/pump/rate";
const PEM: &str = "--cafile pump/ca.pem --cert pump/cert.pem --key pump/key.pem";

#[test]
fn plaintext_reaches_only_readers_who_ask_for_it_and_no_file_of_the_node() {
    let mut ward = Ward::start();
    let (asking, wary) =
        (ward.subscribe("asking", "--attested -C 7"), ward.subscribe("wary", "-C 1"));
    let mut sent = Vec::new();
    for (version, qos) in [("311", 1), ("311", 2), ("5", 1), ("5", 2)] {
        let message = format!("plaintext-from-mosquitto-{version}-{qos}");
        stdout(ward.publish(&format!("{PEM} -V {version} -q {qos} -r -t {ALLOWED} -m {message}")));
        sent.push(message);
    }
    for (reason, message) in ward.publish_from_scripts(ALLOWED) {
        assert_eq!(reason, Reason::SUCCESS, "{message}");
        sent.push(message);
    }
    assert_eq!(printed(asking), sent);
    send(&Device::open(ward.node.add(Role::Device, "bed1", TOPIC).unwrap()).unwrap(), b"sealed");
    assert_eq!(printed(wary), ["sealed"]);

    ward.node.stop().unwrap();
    let stored = [all_bytes(ward.node.site.folder()), ward.node.log().into_bytes()].concat();
    assert!(contains(&stored, ALLOWED.as_bytes()), "the search missed the log");
    assert!(!contains(&stored, b"plaintext-from"));
}

#[test]
fn a_forbidden_topic_is_neither_acknowledged_nor_delivered() {
    let ward = Ward::start();
    let reader = ward.subscribe("asking", "--attested -C 1");
    // MQTT 3.1.1 has no way to refuse a message but to hang up.
    let old = ward.publish(&format!("{PEM} -d -V 311 -q 1 -t {FORBIDDEN} -m forbidden"));
    let said = text(&old.stdout);
    assert!(said.contains("sending PUBLISH") && !said.contains("received PUBACK"), "{old:?}");
    let new = ward.publish(&format!("{PEM} -V 5 -q 1 -t {FORBIDDEN} -m forbidden"));
    assert!(text(&new.stderr).contains("Not authorized"), "{new:?}");
    for (reason, message) in ward.publish_from_scripts(FORBIDDEN) {
        assert_eq!(reason, Reason::NOT_AUTHORIZED, "{message}");
    }
    stdout(ward.publish(&format!("{PEM} -q 1 -t {ALLOWED} -m allowed")));
    assert_eq!(printed(reader), ["allowed"]);
}

#[test]
fn a_connection_with_no_certificate_is_refused() {
    Ward::start().refuses_and_serves_on("--cafile pump/ca.pem");
}

#[test]
fn plain_mqtt_on_the_tls_port_is_refused() {
    Ward::start().refuses_and_serves_on("");
}

#[test]
fn tls_1_2_is_refused() {
    let ward = Ward::start();
    // Mosquitto's --tls-version sets only the oldest version, so this takes OpenSSL's own client.
    let handshake = |version: &str| {
        let words = format!(
            "s_client -connect 127.0.0.1:{} -verify_hostname localhost {version} -brief -verify_return_error \
             -CAfile pump/ca.pem -cert pump/cert.pem -key pump/key.pem",
            ward.node.port
        );
        let mut command = Command::new("openssl");
        text(&output(command.args(words.split_whitespace()).current_dir(&ward.folder)).stderr)
    };
    let (new, old) = (handshake("-tls1_3"), handshake("-tls1_2"));
    assert!(new.contains("Protocol version: TLSv1.3"), "{new}");
    assert!(old.contains("alert protocol version") && !old.contains("ESTABLISHED"), "{old}");
}

#[test]
fn our_own_clients_negotiate_a_post_quantum_key_exchange() {
    let ward = Ward::start();
    for (role, name) in [(Role::Device, "bed1"), (Role::Reader, "station")] {
        let config = identity(&ward.node.add(role, name, TOPIC).unwrap()).tls().unwrap();
        let mut tls = ClientConnection::new(config, "127.0.0.1".try_into().unwrap()).unwrap();
        tls.complete_io(&mut TcpStream::connect(("127.0.0.1", ward.node.port)).unwrap()).unwrap();
        assert_eq!(tls.protocol_version(), Some(ProtocolVersion::TLSv1_3));
        let group = tls.negotiated_key_exchange_group().unwrap();
        assert_eq!(group.name(), NamedGroup::X25519MLKEM768);
    }
}

/// A node with one unmodified client, whose files are in `pump`.
struct Ward {
    node: Node,
    folder: TempDir,
}

impl Ward {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let node = Node::start(program(), &folder.path().join("site"), Init::default()).unwrap();
        run(folder.path(), "client add pump --site site --topic ward1/pump/# --out pump");
        Self { node, folder }
    }

    fn subscribe(&self, name: &str, words: &str) -> Child {
        run(self.folder.path(), &format!("reader add {name} --site site --topic # --out {name}"));
        subscribe(self.folder.path(), &format!("sub --identity {name} -t # -W 120 {words}"))
    }

    fn publish(&self, words: &str) -> Output {
        output(mosquitto(self.node.port, &format!("pub {words}")).current_dir(&self.folder))
    }

    /// Checks that a client with only these TLS options is turned away, at no cost to the broker.
    fn refuses_and_serves_on(&self, options: &str) {
        let processes = self.node.processes().unwrap();
        for (options, accepted) in [(options, false), (PEM, true)] {
            let result = self.publish(&format!("{options} -d -q 1 -t {ALLOWED} -m hello"));
            let connected = text(&result.stdout).contains("received CONNACK (0)");
            let log = self.node.log();
            assert_eq!([connected, result.status.success()], [accepted; 2], "{result:?}\n{log}");
        }
        assert_eq!(self.node.processes().unwrap(), processes, "{}", self.node.log());
    }

    /// Publishes with paho-mqtt, and with MQTT.js over TLS and over secure WebSocket. Gives each
    /// PUBACK's reason code, and the message.
    fn publish_from_scripts(&self, topic: &str) -> [(Reason, String); 3] {
        let (port, pem) = (self.node.port.to_string(), self.folder.path().join("pump"));
        [(PAHO, &[][..]), (MQTT_JS, &["mqtts"]), (MQTT_JS, &["wss"])].map(|(client, scheme)| {
            let message = format!("plaintext-from-{}-{}", client[1], scheme.concat());
            let arguments = ["publish", &port, pem.to_str().unwrap(), topic, &message];
            let code = script(client, &[&arguments[..], scheme].concat());
            (Reason(code.trim().parse().expect(&code)), message)
        })
    }
}

fn printed(sub: Child) -> Vec<String> {
    stdout(sub.wait_with_output().unwrap()).lines().map(String::from).collect()
}

fn all_bytes(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| all_bytes(&entry.unwrap().path())).collect(),
        Err(_) if path.is_file() => fs::read(path).unwrap(),
        Err(_) => Vec::new(),
    }
}
