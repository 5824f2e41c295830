//! Running the real command, and talking to real nodes.

#![allow(dead_code, unused_imports)]

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

pub use sealmq_client::{Address, Device, Event, Identity, Message, Notice, Reader, ReaderOptions};
pub use sealmq_lab::rig::{self, Node, Rig, Role, wait_for};
use sealmq_mqtt::{Packet, Publish, QoS, Reason};
pub use sealmq_node::Init;

pub const TOPIC: &str = "ward1/bed1/ecg";
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn program() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_sealmq"))
}

/// Two nodes, a device on the ward, and the folder of a reader in the cloud.
pub fn site() -> (Rig, PathBuf, PathBuf) {
    site_with(Init::default(), Init::default())
}

pub fn site_with(cloud: Init, ward: Init) -> (Rig, PathBuf, PathBuf) {
    let rig = Rig::start_with(program(), cloud, ward).unwrap();
    let device = rig.ward.add(Role::Device, "bed1", "ward1/bed1/#").unwrap();
    let reader = rig.cloud.add(Role::Reader, "station", "#").unwrap();
    (rig, device, reader)
}

pub fn with_port(key: &'static str) -> (Init, u16) {
    let port = rig::free_port().unwrap();
    (Init { ports: vec![(key, port)], ..Init::default() }, port)
}

/// `sealmq` with these words, run in `folder`.
pub fn sealmq(folder: &Path, words: &str) -> Command {
    let mut command = Command::new(program());
    command.args(words.split_whitespace()).current_dir(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, text(&output.stderr));
    text(&output.stdout)
}

/// Runs a command that must succeed, and gives what it printed.
pub fn run(folder: &Path, words: &str) -> String {
    stdout(sealmq(folder, words).output().unwrap())
}

/// Runs a command that must fail, and gives its error.
pub fn fail(folder: &Path, words: &str) -> String {
    let output = sealmq(folder, words).output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "`{words}` gave {}", output.status);
    text(&output.stderr)
}

/// Starts `sub`, and waits until it is subscribed.
pub fn subscribe(folder: &Path, words: &str) -> Child {
    let mut child = sealmq(folder, words).spawn().unwrap();
    let mut line = String::new();
    BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("subscribed"), "{line}");
    child
}

/// The next message. A reconnection or a wait may come first, but no gap and no refusal.
pub fn next(reader: &mut Reader) -> Message {
    loop {
        match reader.recv_timeout(PATIENCE).unwrap().expect("no message came") {
            Event::Message(message) => return message,
            Event::Notice(
                Notice::Disconnected(_) | Notice::Reconnected | Notice::WaitingForKey(_),
            ) => {}
            Event::Notice(notice) => panic!("{notice}"),
        }
    }
}

pub fn send(device: &Device, payload: &[u8]) {
    device.publish(TOPIC, payload).unwrap();
    device.flush(PATIENCE).unwrap();
}

pub fn identity(folder: &Path) -> Identity {
    Identity::open(folder, &Address::default(), PATIENCE).unwrap()
}

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    memchr::memmem::find(haystack, needle).is_some()
}

/// The PhysioNet recordings, if they are beside the repository.
pub fn recordings() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    assert!(
        folder.is_dir() || std::env::var("CI").as_deref() != Ok("true"),
        "../shared/data is absent"
    );
    folder.canonicalize().inspect_err(|_| eprintln!("skipped: ../shared/data is absent")).ok()
}

/// An identity's own connection, which sends whatever it is told to.
pub struct Raw(rig::Bare);

impl Raw {
    pub fn connect(identity: &Identity, port: u16) -> Self {
        Self(rig::Bare::connect(port, Some(identity), PATIENCE).unwrap())
    }

    pub fn publish(&mut self, topic: &str, payload: &[u8]) -> Reason {
        self.ask(Packet::Publish(Publish {
            qos: QoS::AtLeastOnce,
            id: 1,
            ..Publish::new(topic, payload)
        }))
    }

    /// Sends a packet, and gives the reason code of the answer.
    pub fn ask(&mut self, packet: Packet<'_>) -> Reason {
        self.0.ask(&packet).unwrap()
    }

    /// The reason code of the next packet.
    pub fn answer(&mut self) -> Reason {
        self.0.answer().unwrap()
    }
}
