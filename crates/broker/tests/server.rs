//! Servers with real sockets, threads and files, on loopback.

mod common;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use sealmq_broker::{AlarmKind, Config, Error, Handle, Server};
use sealmq_mqtt::rustls::{ClientConnection, StreamOwned};
use sealmq_mqtt::*;
use sealmq_wire::access::{Access, Principal, Role, Site, TlsKey, Uplink};
use sealmq_wire::bulletin::Threat;
use sealmq_wire::link::Output;
use sealmq_wire::report::{self, Report};
use sealmq_wire::{control, versioned};

use self::common::*;

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn readings_of_every_size_cross_two_nodes_over_tls() {
    let (ca, folder) = (Authority::new(), tempfile::tempdir().unwrap());
    let (ward_key, bed_key, nurse_key) = (ca.issue(), ca.issue(), ca.issue());
    let members = [
        ("ward", WARD, Role::Gateway, &ward_key),
        ("bed", 1, Role::Device, &bed_key),
        ("nurse", 2, Role::Reader, &nurse_key),
    ];
    let members = members.map(|(name, id, role, key)| Principal {
        tls_key: key.point.clone(),
        ..principal(name, id, role)
    });
    let cloud =
        start_node(&folder.path().join("cloud"), ca.access("cloud", &ca.issue(), &members, None));
    let ward_access = ca.access("ward", &ward_key, &members, cloud.addresses().tls);
    let ward = start_node(&folder.path().join("ward"), ward_access.clone());

    let mut nurse = Peer::new(ca.connect(&cloud, &nurse_key), "nurse");
    nurse.subscribe("ward/#");
    let mut bed = Peer::new(ca.connect(&ward, &bed_key), "bed");
    let text = |sequence: u32| {
        "x".repeat(match sequence {
            100 => 16 << 20,
            _ => (sequence as usize * 7919) % 30_000,
        })
    };
    for sequence in 0..1000 {
        bed.publish("ward/ecg", &reading(sequence, &text(sequence)), sequence as u16 + 1);
        if sequence == 500 {
            attach_vault(&ward, ward_access.clone());
        }
    }
    for sequence in 0..1000 {
        assert_eq!(bed.next_ack(), Ack::new(AckKind::PubAck, sequence as u16 + 1));
        assert!(opened(&nurse.next_message()) == text(sequence), "reading {sequence} differs");
    }
    assert_eq!(cloud.status().counters.stored, 1000);
    assert!(ward.status().uplink.unwrap().connected);
    assert!(ward.stop().is_ok() && ward.wait().is_ok() && cloud.stop().is_ok());
}

#[test]
fn a_broken_certificate_changes_nothing_and_an_unknown_key_is_refused() {
    let (ca, folder) = (Authority::new(), tempfile::tempdir().unwrap());
    let key = ca.issue();
    let members = [Principal { tls_key: key.point.clone(), ..principal("nurse", 2, Role::Reader) }];
    let mut access = ca.access("ward", &ca.issue(), &members, None);
    let ward = start_node(folder.path(), access.clone());
    access.site.as_mut().unwrap().certificate = b"broken".to_vec();
    attach_vault(&ward, access);
    while !ward.status().alarms.iter().any(|alarm| alarm.kind == AlarmKind::BadCertificate) {
        thread::yield_now();
    }
    Peer::new(WebSocket::open(ca.connect(&ward, &key), "https://localhost").unwrap(), "nurse")
        .subscribe("ward/#");

    let mut stranger = Peer { stream: ca.connect(&ward, &ca.issue()), input: Buffer::default() };
    assert_eq!(stranger.log_in("stranger"), Reason::NOT_AUTHORIZED);
    ward.stop().unwrap();
}

#[test]
fn a_certificate_from_another_ca_is_a_guess_and_a_probe_is_not() {
    let (ca, folder) = (Authority::new(), tempfile::tempdir().unwrap());
    let ward = Server::bind(Config::sealed(folder.path(), any_port())).unwrap().start().unwrap();
    let reports = attach_vault(&ward, ca.access("ward", &ca.issue(), &[], None));
    drop(tcp(ward.addresses().tls));
    let mut probe = tcp(ward.addresses().tls);
    probe.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    drop(probe.read_to_end(&mut Vec::new()));
    assert!(ca.connect(&ward, &Authority::new().issue()).read(&mut [0]).is_err());
    let next = || reports.recv_timeout(PATIENCE).unwrap().sightings;
    let sightings = std::iter::repeat_with(next).find(|it| !it.is_empty()).unwrap();
    assert_eq!(
        sightings.iter().map(|it| (it.kind, it.count)).collect::<Vec<_>>(),
        [(Threat::GuessedLogin, 1)]
    );
    ward.stop().unwrap();
}

#[test]
fn b1_packets_need_not_line_up_with_websocket_frames() {
    let broker = Server::bind(Config::open(any_port())).unwrap().start().unwrap();
    let mut socket =
        WebSocket::open(tcp(broker.addresses().plain), "http://localhost:3000").unwrap();
    socket.frame_size = 1;
    let mut peer = Peer::new(socket, "browser");
    peer.stream.frame_size = usize::MAX;
    peer.subscribe("a");
    let (large, mut three) = (vec![7; 70_000], Vec::new());
    for payload in [&b"one"[..], &large, b"three"] {
        Publish::new("a", payload).encode(Version::V5, &mut three).unwrap();
    }
    peer.stream.write_all(&three).unwrap();
    assert!([(); 3].map(|()| peer.next_message()) == [b"one".to_vec(), large, b"three".to_vec()]);

    let refused = WebSocket::open(tcp(broker.addresses().plain), "https://elsewhere.example");
    assert!(refused.err().unwrap().starts_with("HTTP/1.1 403"));
    let websocket_origins = vec!["https://elsewhere.example".into()];
    broker.reload(&Config { websocket_origins, ..Config::open(any_port()) }).unwrap();
    assert!(WebSocket::open(tcp(broker.addresses().plain), "https://elsewhere.example").is_ok());
    peer.subscribe("b");
    broker.stop().unwrap();
}

#[test]
fn a_data_folder_serves_one_broker_at_a_time_and_outlives_it() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config { data: Some(folder.path().into()), ..Config::open(any_port()) };
    let broker = Server::bind(config.clone()).unwrap().start().unwrap();
    assert!(matches!(Server::bind(config.clone()), Err(Error::Folder(..))));
    let mut peer = Peer::new(tcp(broker.addresses().plain), "a");
    peer.send(&Packet::Publish(Publish {
        retain: true,
        qos: QoS::AtLeastOnce,
        id: 1,
        ..Publish::new("kept", b"value")
    }));
    peer.next_ack();
    broker.stop().unwrap();
    peer.next(|packet| assert_eq!(packet, Packet::Disconnect(Notice::new(Reason::SHUTTING_DOWN))));

    let broker = Server::bind(config).unwrap().start().unwrap();
    let mut peer = Peer::new(tcp(broker.addresses().plain), "a");
    peer.subscribe("#");
    assert_eq!(peer.next_message(), b"value");
    broker.stop().unwrap();
}

#[test]
fn open_mode_stays_on_loopback() {
    let config = Config::open("0.0.0.0:0".parse().unwrap());
    assert!(matches!(Server::bind(config), Err(Error::Settings(_))));
}

fn any_port() -> SocketAddr {
    "127.0.0.1:0".parse().unwrap()
}

fn tcp(address: Option<SocketAddr>) -> TcpStream {
    let stream = TcpStream::connect(address.unwrap()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn start_node(data: &Path, access: Access) -> Handle {
    let node = Server::bind(Config::sealed(data, any_port())).unwrap().start().unwrap();
    assert!(!node.ready());
    attach_vault(&node, access);
    assert!(node.wait_ready(PATIENCE));
    node
}

/// Runs a stand-in vault until the broker ends its link, and gives the reports that it gets.
fn attach_vault(node: &Handle, access: Access) -> Receiver<Report> {
    let (reporter, reports) = mpsc::channel();
    let (near, mut far) = UnixStream::pair().unwrap();
    node.attach_vault(near).unwrap();
    thread::spawn(move || {
        let (mut input, mut chunk) = (Vec::new(), vec![0; 1 << 20]);
        let mut output = frame(&[Output::Access(Box::new(access))]);
        while let Ok(len @ 1..) = far.write_all(&output).and_then(|()| far.read(&mut chunk)) {
            input.extend_from_slice(&chunk[..len]);
            let items = take_items(&mut input);
            for (_, report) in items.iter().filter(|(topic, _)| topic == report::TOPIC) {
                // Most tests do not listen.
                drop(reporter.send(versioned::decode(report).unwrap()));
            }
            output = items.iter().flat_map(|(topic, it)| answer_item(topic, it)).collect();
        }
    });
    reports
}

struct Authority(CertifiedIssuer<'static, KeyPair>);

struct Identity {
    certificate: Vec<u8>,
    key: Vec<u8>,
    point: Vec<u8>,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(
            CertifiedIssuer::self_signed(
                params,
                KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
            )
            .unwrap(),
        )
    }

    fn issue(&self) -> Identity {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap().der().to_vec();
        Identity { certificate, key: key.serialize_der(), point: key.public_key_raw().to_vec() }
    }

    fn access(
        &self,
        node: &str,
        own: &Identity,
        members: &[Principal],
        parent: Option<SocketAddr>,
    ) -> Access {
        let uplink = parent.map(|parent| Uplink {
            host: parent.ip().to_string(),
            port: parent.port(),
            cas: vec![self.0.der().to_vec()],
            certificate: own.certificate.clone(),
            downlink: vec![control::everything_for(node)],
        });
        let site = Site {
            node: node.into(),
            id: WARD,
            topics: vec!["#".into()],
            descendants: Vec::new(),
            tls_key: TlsKey(own.key.clone()),
            certificate: own.certificate.clone(),
            listener: None,
            client_cas: vec![self.0.der().to_vec()],
            uplink,
        };
        Access { site: Some(site), replace: true, principals: members.to_vec() }
    }

    fn connect(&self, node: &Handle, own: &Identity) -> StreamOwned<ClientConnection, TcpStream> {
        let config = tls::client_config(&[self.0.der()], &[&own.certificate], &own.key).unwrap();
        let tls = ClientConnection::new(config, "127.0.0.1".try_into().unwrap()).unwrap();
        StreamOwned::new(tls, tcp(node.addresses().tls))
    }
}

/// A blocking MQTT 5 client.
struct Peer<S> {
    stream: S,
    input: Buffer,
}

impl<S: Read + Write> Peer<S> {
    fn new(stream: S, client_id: &str) -> Self {
        let mut peer = Self { stream, input: Buffer::default() };
        assert_eq!(peer.log_in(client_id), Reason::SUCCESS);
        peer
    }

    fn log_in(&mut self, client_id: &str) -> Reason {
        self.send(&Packet::Connect(Connect::new(Version::V5, client_id)));
        self.next(|packet| match packet {
            Packet::ConnAck(ack) => ack.reason,
            other => panic!("got {other:?}"),
        })
    }

    fn subscribe(&mut self, filter: &str) {
        let filters = vec![(filter, SubscribeOptions::new(QoS::AtLeastOnce))];
        self.send(&Packet::Subscribe(Subscribe { id: 1, filters, properties: Properties::NONE }));
        let granted = SubAck { id: 1, reasons: vec![Reason::GRANTED_QOS_1] };
        self.next(|packet| assert_eq!(packet, Packet::SubAck(granted)));
    }

    fn publish(&mut self, topic: &str, payload: &[u8], id: u16) {
        self.send(&Packet::Publish(Publish {
            qos: QoS::AtLeastOnce,
            id,
            ..Publish::new(topic, payload)
        }));
    }

    fn next_ack(&mut self) -> Ack {
        self.next(|packet| match packet {
            Packet::Ack(ack) => ack,
            other => panic!("got {other:?}"),
        })
    }

    fn next_message(&mut self) -> Vec<u8> {
        let (id, payload) = self.next(|packet| match packet {
            Packet::Publish(publish) => (publish.id, publish.payload.to_vec()),
            other => panic!("got {other:?}"),
        });
        if id != 0 {
            self.send(&Packet::Ack(Ack::new(AckKind::PubAck, id)));
        }
        payload
    }

    fn send(&mut self, packet: &Packet<'_>) {
        let mut bytes = Vec::new();
        packet.encode(Version::V5, &mut bytes).unwrap();
        self.stream.write_all(&bytes).and_then(|()| self.stream.flush()).unwrap();
    }

    fn next<T>(&mut self, look: impl FnOnce(Packet<'_>) -> T) -> T {
        loop {
            if let Some(frame) = Frame::parse(self.input.as_slice(), usize::MAX).unwrap() {
                let (size, seen) = (frame.size, look(Packet::decode(frame, Version::V5).unwrap()));
                self.input.consume(size);
                return seen;
            }
            let len = self.stream.read(self.input.spare(1 << 16)).unwrap();
            assert!(len > 0, "the broker closed the connection");
            self.input.advance(len);
        }
    }
}

/// An independent WebSocket client, as a byte stream.
struct WebSocket<S> {
    socket: tungstenite::WebSocket<S>,
    unread: std::collections::VecDeque<u8>,
    frame_size: usize,
}

impl<S: Read + Write> WebSocket<S> {
    /// Fails with the status line of a refusal.
    fn open(stream: S, origin: &str) -> Result<Self, String> {
        let request =
            tungstenite::ClientRequestBuilder::new("ws://127.0.0.1/mqtt".parse().unwrap());
        match tungstenite::client(
            request.with_sub_protocol("mqtt").with_header("Origin", origin),
            stream,
        ) {
            Ok((socket, _)) => {
                Ok(Self { socket, unread: Default::default(), frame_size: usize::MAX })
            }
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Err(format!("{:?} {}", response.version(), response.status()))
            }
            Err(error) => panic!("{error}"),
        }
    }
}

impl<S: Read + Write> Read for WebSocket<S> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.unread.is_empty() {
            match self.socket.read().unwrap() {
                tungstenite::Message::Binary(bytes) => self.unread.extend(&bytes[..]),
                other => assert_eq!(other, tungstenite::Message::Pong("between frames".into())),
            }
        }
        self.unread.read(buffer)
    }
}

impl<S: Read + Write> Write for WebSocket<S> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let frame = &bytes[..bytes.len().min(self.frame_size)];
        self.socket.send(tungstenite::Message::binary(frame.to_vec())).unwrap();
        self.socket.send(tungstenite::Message::Ping("between frames".into())).unwrap();
        Ok(frame.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
