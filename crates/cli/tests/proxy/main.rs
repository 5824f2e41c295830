//! `sealmq proxy` with Mosquitto's tools and MQTT.js, and the completions and manual.

#[path = "../common/mod.rs"]
mod common;

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use common::*;
use sealmq_mqtt::{
    Ack, AckKind, Connect, Frame, Packet, Publish, QoS, Reason, Subscribe, SubscribeOptions,
    Version,
};

const NOBODY: u32 = 65534;

struct Proxy {
    rig: Rig,
    child: Option<Child>,
    port: u16,
    socket: PathBuf,
}

/// A client of MQTT 5 that acknowledges only when it is told to.
struct Manual(TcpStream);

impl Proxy {
    fn start() -> Self {
        let (rig, ..) = site();
        let socket = rig.folder.path().join("mqtt.sock");
        let mut proxy = Self { rig, child: None, port: rig::free_port().unwrap(), socket };
        proxy.up();
        proxy
    }

    fn up(&mut self) {
        let identities = "--identity identities/bed1 --with identities/station";
        let words = format!("proxy {identities} --listen {} --socket mqtt.sock", self.port);
        let log = File::options().create(true).append(true).open(self.path("proxy.log")).unwrap();
        let child = self.child.insert(sealmq(self.folder(), &words).stderr(log).spawn().unwrap());
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        assert!(line.is_some_and(|line| line.unwrap().contains("ready")), "{}", self.log());
    }

    fn kill(&mut self) {
        drop(self.child.take().map(|mut child| child.kill().and_then(|()| child.wait())));
    }

    fn folder(&self) -> &Path {
        self.rig.folder.path()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("proxy.log")).unwrap()
    }

    /// One of Mosquitto's tools, such as `pub -t a -m b`, over TCP unless it says `--unix`.
    fn mosquitto(&self, words: &str) -> Command {
        let tcp = format!("-h 127.0.0.1 -p {}", self.port);
        let place = if words.ends_with("--unix") { self.socket.to_str().unwrap() } else { &tcp };
        let mut command = Command::new("timeout");
        command.args(format!("60 mosquitto_{words} {place}").split_whitespace());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn ok(&self, words: &str) -> String {
        stdout(self.mosquitto(words).output().unwrap())
    }

    fn reader(&self) -> Reader {
        Reader::open(self.path("identities/station"), &[TOPIC]).unwrap()
    }

    fn send(&self, payloads: impl IntoIterator<Item = u32>) {
        let device = Device::open(self.path("identities/bed1")).unwrap();
        payloads.into_iter().for_each(|it| send(&device, it.to_string().as_bytes()));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Manual {
    fn subscribe(proxy: &Proxy, filters: &[&str]) -> Self {
        let mut client = Self(TcpStream::connect(("127.0.0.1", proxy.port)).unwrap());
        client.0.set_read_timeout(Some(PATIENCE)).unwrap();
        let connect = Connect { clean_start: false, ..Connect::new(Version::V5, "screen") };
        client.send(Packet::Connect(connect));
        let filters = filters.iter().map(|it| (*it, SubscribeOptions::new(QoS::AtLeastOnce)));
        let properties = Default::default();
        client.send(Packet::Subscribe(Subscribe { id: 1, filters: filters.collect(), properties }));
        client.read(|packet| assert!(matches!(packet, Packet::ConnAck(_))));
        client.read(|packet| match packet {
            Packet::SubAck(ack) => assert!(!ack.reasons.into_iter().any(Reason::is_error)),
            other => panic!("{other:?}"),
        });
        client
    }

    fn send(&mut self, packet: Packet<'_>) {
        let mut bytes = Vec::new();
        packet.encode(Version::V5, &mut bytes).unwrap();
        self.0.write_all(&bytes).unwrap();
    }

    fn read<T>(&mut self, take: impl FnOnce(Packet<'_>) -> T) -> T {
        let mut bytes = Vec::new();
        while Frame::parse(&bytes, usize::MAX).unwrap().is_none() {
            assert_eq!((&self.0).take(1).read_to_end(&mut bytes).unwrap(), 1);
        }
        take(
            Packet::decode(Frame::parse(&bytes, usize::MAX).unwrap().unwrap(), Version::V5)
                .unwrap(),
        )
    }

    /// The next message, which is acknowledged if `acknowledge`.
    fn message(&mut self, acknowledge: bool) -> String {
        let (id, payload) = self.read(|packet| match packet {
            Packet::Publish(Publish { id, payload, .. }) => (id, text(payload)),
            other => panic!("{other:?}"),
        });
        if acknowledge {
            self.send(Packet::Ack(Ack::new(AckKind::PubAck, id)));
        }
        payload
    }

    /// Says goodbye, and waits until the proxy has read all before it.
    fn leave(mut self) {
        self.send(Packet::Disconnect(Default::default()));
        self.0.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn mosquittos_tools_publish_sealed_and_subscribe_opened() {
    let proxy = Proxy::start();
    let mut reader = proxy.reader();
    for (version, place) in [("mqttv311", ""), ("mqttv5", ""), ("mqttv5", "--unix")] {
        let sub = format!("sub -V {version} -t ward1/+/ecg -q 1 -c -i {version}{place}x");
        proxy.ok(&format!("{sub} -E {place}"));
        for qos in ["0", "1", "2"] {
            proxy.ok(&format!("pub -V {version} -t {TOPIC} -q {qos} -m {qos} {place}"));
            let message = next(&mut reader);
            assert_eq!((&*text(&message.payload), &*message.source), (qos, "bed1"));
            assert!(!message.attested);
        }
        assert_eq!(proxy.ok(&format!("{sub} -C 3 {place}")), "0\n1\n2\n");
    }
    proxy.ok("pub -t ward1/bed1/name -q 1 -r -m kept");
    let mut waiting = Reader::open(proxy.path("identities/station"), &["ward1/bed1/name"]).unwrap();
    next(&mut waiting);
    assert_eq!(proxy.ok("sub -t ward1/bed1/name -C 1 -F %r,%p"), "1,kept\n");
}

#[test]
fn mqtt_js_does_both_over_tcp_and_the_socket() {
    let proxy = Proxy::start();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/proxy/mqtt_js.mjs");
    let places = [proxy.port.to_string(), proxy.socket.display().to_string()];
    for ((version, facts), place) in
        [("3", ""), ("5", " from bed1, live true")].into_iter().zip(places)
    {
        let said = Command::new("node").arg(&script).args([version, &place]).output().unwrap();
        let lines = ["ecg 1 at 0", "ecg 1 at 1", "ecg 1 at 2", "xray 1 3000000", "will 1 gone"];
        assert_eq!(stdout(said), lines.map(|line| format!("ward1/bed1/{line}{facts}\n")).concat());
    }
}

#[test]
fn what_was_acknowledged_survives_a_killed_proxy_with_its_gateway_down() {
    let mut proxy = Proxy::start();
    let mut reader = proxy.reader();
    proxy.rig.ward.stop().unwrap();
    proxy.ok(&format!("pub -t {TOPIC} -q 1 -m safe --repeat 20"));
    proxy.kill();
    proxy.rig.ward.up().unwrap();
    proxy.up();
    for sequence in 0..20 {
        assert_eq!(next(&mut reader).origin.sequence, sequence);
    }
}

#[test]
fn the_position_moves_only_past_what_the_client_acknowledged() {
    let mut proxy = Proxy::start();
    Manual::subscribe(&proxy, &[TOPIC]).leave();
    proxy.send(0..5);
    let mut client = Manual::subscribe(&proxy, &[TOPIC]);
    assert_eq!([true, true, false].map(|it| client.message(it)), ["0", "1", "2"]);
    client.leave();
    let mut client = Manual::subscribe(&proxy, &[TOPIC]);
    assert_eq!(client.message(false), "2");

    // Many times longer than a reader takes to commit, were it let.
    std::thread::sleep(std::time::Duration::from_millis(300));
    proxy.kill();
    proxy.up();
    let mut client = Manual::subscribe(&proxy, &[TOPIC]);
    let mut got = vec![client.message(true)];
    while got.last().unwrap() != "4" {
        got.push(client.message(true));
    }
    assert!(got.ends_with(&["2", "3", "4"].map(String::from)), "{got:?}");
    client.leave();

    let mut child = proxy.child.take().unwrap();
    rig::signal(child.id(), rig::Signal::TERM).unwrap();
    assert!(child.wait().unwrap().success() && !proxy.socket.exists());
    proxy.send([5]);
    proxy.up();
    assert_eq!(Manual::subscribe(&proxy, &[TOPIC]).message(true), "5");
}

#[test]
fn notices_reach_a_client_that_asks_and_the_log() {
    let mut proxy = Proxy::start();
    let mut client = Manual::subscribe(&proxy, &["$sealmq/notice", TOPIC]);
    proxy.rig.cloud.stop().unwrap();
    while !client.message(false).starts_with("disconnected") {}
    assert!(proxy.log().contains("disconnected"));
}

#[test]
fn what_the_identities_may_not_do_is_refused_and_logged() {
    let proxy = Proxy::start();
    let forbidden = |version| {
        let words = format!("pub -V {version} -t ward1/bed2/ecg -q 1 -m saturation");
        proxy.mosquitto(&words).output().unwrap()
    };
    assert!(text(&forbidden("mqttv5").stderr).contains("Not authorized"));
    assert!(!forbidden("mqttv311").status.success());
    let denied = proxy.mosquitto("sub -t _sealmq/# -C 1").output().unwrap();
    assert!(text(&denied.stderr).contains("denied"));

    let mut browser = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
    browser.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(browser.read(&mut [0]).unwrap(), 0);
    let log = proxy.log();
    assert!(log.contains("bed1 has no right to") && log.contains("does not speak MQTT"), "{log}");
    assert!(!log.contains("saturation"));

    run(proxy.folder(), "revoke bed1 --site ward1");
    let publish = || proxy.mosquitto(&format!("pub -t {TOPIC} -q 1 -m 97")).output().unwrap();
    wait_for(|| (!publish().status.success()).then_some(())).unwrap();

    let second =
        |words| fail(proxy.folder(), &format!("proxy --identity identities/station {words}"));
    assert!(second(format!("--listen {}", proxy.port)).contains("--listen"));
    assert!(second("--socket mqtt.sock".into()).contains("in use"));
    assert!(second("--socket other --with identities/station".into()).contains("one reader"));
}

#[test]
fn another_user_is_kept_out() {
    let proxy = Proxy::start();
    let socket = fs::metadata(&proxy.socket).unwrap();
    assert_eq!(socket.mode() & 0o777, 0o600);
    if socket.uid() != 0 {
        return eprintln!("skipped: only root can be a second user");
    }
    let mut reader = proxy.reader();
    let attempt = |words: &str| {
        let output = proxy.mosquitto(words).uid(NOBODY).gid(NOBODY).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{words}");
        text(&output.stderr)
    };
    let refusals = || proxy.log().matches("refused a connection from user 65534").count();
    let publish = format!("pub -t {TOPIC} -q 1 -m intruder");
    attempt(&publish);
    assert_eq!(refusals(), 1);
    attempt("sub -t # -C 1 -W 1");
    fs::set_permissions(proxy.folder(), Permissions::from_mode(0o755)).unwrap();
    assert!(attempt(&format!("{publish} --unix")).contains("Permission denied"));
    let before = refusals();
    fs::set_permissions(&proxy.socket, Permissions::from_mode(0o666)).unwrap();
    attempt(&format!("{publish} --unix"));
    assert!(before >= 2 && refusals() == before + 1);

    proxy.ok(&format!("pub -t {TOPIC} -q 1 -m owner"));
    assert_eq!(next(&mut reader).payload, b"owner");
}

#[test]
fn bash_completes_commands_and_every_command_has_a_manual_page() {
    let folder = tempfile::tempdir().unwrap();
    let ask = "COMP_WORDS=(sealmq pro); COMP_CWORD=1; _sealmq sealmq pro sealmq; echo $COMPREPLY";
    fs::write(folder.path().join("ask"), run(folder.path(), "completions bash") + ask).unwrap();
    let bash = Command::new("bash").arg(folder.path().join("ask")).output().unwrap();
    assert_eq!(stdout(bash), "proxy\n");

    assert!(run(folder.path(), "man").contains("sealmq\\-proxy(1)"));
    run(folder.path(), "man --out man1");
    let page = fs::read_to_string(folder.path().join("man1/sealmq-device-add.1")).unwrap();
    assert!(page.contains("\\-\\-topic") && !folder.path().join("man1/sealmq-part.1").exists());
}
