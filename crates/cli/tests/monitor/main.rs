//! The monitor as a real process beside a real node, through its API and its commands.

#[path = "../common/mod.rs"]
mod common;

mod access;
mod alarms;
mod audit;
mod export;
mod oidc;
mod running;
mod store;

use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use common::*;
use sealmq_lab::monitor::{Client, Live, Process};
use serde_json::{Value, json};

const PASSWORD: &str = "correct horse battery";
const NULL: &Value = &Value::Null;

/// One node, in `folder`/site, and its monitor.
struct Station {
    monitor: Process,
    node: Node,
    folder: tempfile::TempDir,
}

/// A live stream, read an event at a time.
struct Screen {
    live: Live,
    waiting: VecDeque<Value>,
    /// Every event that has been read.
    seen: Vec<Value>,
}

impl Station {
    fn start(settings: &str) -> Self {
        Self::start_with(settings, Init::default())
    }

    fn start_with(settings: &str, init: Init) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let node = Node::start(program(), &folder.path().join("site"), init).unwrap();
        std::fs::create_dir(folder.path().join("site/monitor")).unwrap();
        std::fs::write(folder.path().join("site/monitor/monitor.toml"), settings).unwrap();
        Self { monitor: monitor(&node, 0), node, folder }
    }

    fn kill_and_restart(&mut self) {
        self.monitor.kill().unwrap();
        self.monitor = monitor(&self.node, self.monitor.port);
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, words: &str) -> String {
        run(self.folder.path(), &format!("{words} --site site"))
    }

    fn fail(&self, words: &str) -> String {
        fail(self.folder.path(), &format!("{words} --site site"))
    }

    fn guest(&self) -> Client {
        Client::new(&self.path("site/monitor/cert.pem"), self.monitor.port).unwrap()
    }

    /// Adds a user, and signs them in.
    fn user(&self, name: &str, role: &str, ward: &str) -> Client {
        let words =
            format!("user add {name} --role {role} --ward {ward} --password-stdin --site site");
        let mut child = sealmq(self.folder.path(), &words).spawn().unwrap();
        write!(child.stdin.take().unwrap(), "{PASSWORD}\r\n").unwrap();
        stdout(child.wait_with_output().unwrap());
        self.guest().sign_in(name, PASSWORD).unwrap()
    }

    fn device(&self, name: &str, bed: &str) -> Device {
        Device::open(self.node.add(Role::Device, name, &format!("{bed}/#")).unwrap()).unwrap()
    }

    fn wait_until_stored(&self, count: u64) {
        let stored = || parse(&self.run("store status --json"))["readings"].as_u64().unwrap();
        wait_for(|| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            (stored() >= count).then_some(())
        })
        .unwrap();
    }
}

impl Screen {
    /// Waits for the snapshot, so that whatever happens next comes as an event.
    fn open(client: &Client) -> Self {
        let mut live = client.live().unwrap();
        let waiting = serde_json::from_str(&live.read().unwrap()).unwrap();
        Self { live, waiting, seen: Vec::new() }
    }

    /// The next event that holds all that `pattern` does.
    fn expect(&mut self, pattern: Value) -> Value {
        let start = Instant::now();
        loop {
            while let Some(event) = self.waiting.pop_front() {
                self.seen.push(event.clone());
                if holds(&event, &pattern) {
                    return event;
                }
            }
            let text = self.live.read().ok().filter(|_| start.elapsed() < PATIENCE);
            let text = text.unwrap_or_else(|| panic!("no {pattern} in {}", json!(self.seen)));
            self.waiting = serde_json::from_str(&text).unwrap();
        }
    }

    fn alarm(&mut self, pattern: Value) -> Value {
        self.expect(json!({"type": "alarm", "alarm": pattern}))["alarm"].take()
    }

    fn bed(&mut self, pattern: Value) -> Value {
        self.expect(json!({"type": "bed", "bed": pattern}))["bed"].take()
    }
}

fn monitor(node: &Node, port: u16) -> Process {
    Process::start(program(), &["--site".as_ref(), node.site.folder().as_ref()], port).unwrap()
}

fn holds(value: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields.iter().all(|(name, it)| holds(&value[name], it)),
        Value::Number(number) => value.as_f64() == number.as_f64(),
        other => value == other,
    }
}

/// The items of a list that hold all that `pattern` does.
fn matching(list: &Value, pattern: Value) -> Vec<Value> {
    list.as_array().unwrap().iter().filter(|item| holds(item, &pattern)).cloned().collect()
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn status(client: &Client, method: &str, path: &str, body: &Value) -> u16 {
    client.send(method, path, body).unwrap().status
}

fn post(client: &Client, path: &str, body: Value) -> Value {
    client.call("POST", path, &body).unwrap()
}

/// Adds a patient who wears `device` from `from`, and gives their id.
fn admit(client: &Client, name: &str, ward: &str, device: &str, from: i64) -> i64 {
    let patient = json!({"name": name, "mrn": "MRN-73519", "born": "1950-03-21", "ward": ward});
    let id = post(client, "/api/patients", patient)["id"].as_i64().unwrap();
    post(
        client,
        &format!("/api/patients/{id}/assignments"),
        json!({"device": device, "from": from}),
    );
    id
}

/// One of the scripts beside this file, which use the packages that `scripts/test` installs.
fn node_script(name: &str) -> std::process::Command {
    let mut command = std::process::Command::new("node");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/monitor").join(name));
    command
}
