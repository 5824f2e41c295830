//! The paper's topology: a real Mosquitto on the ward and another in the cloud, each running on what
//! `sealmq mosquitto` prints.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command};

use sealmq_lab::rig::OtherBroker;
use sealmq_node::Site;
use tempfile::TempDir;

use crate::common::*;

pub const PASSWORD: &str = "correct-horse";
const USERS: [&str; 5] = ["cloud", "ward1", "bed1", "desk", "station"];

#[derive(Clone, Copy, PartialEq)]
pub enum Login {
    Certificate,
    Password,
    Anonymous,
}

/// The device `bed1` and the reader `desk` use the ward's broker, and `station` the cloud's.
pub struct Topology {
    bridge: Child,
    pub cloud: Node,
    pub ward_broker: OtherBroker,
    pub cloud_broker: OtherBroker,
    logins: [Login; 2],
    folder: TempDir,
}

impl Login {
    fn url(self, port: u16) -> String {
        format!("{}://127.0.0.1:{port}", if self == Self::Anonymous { "mqtt" } else { "mqtts" })
    }

    /// The keys of a node's settings, and their values.
    fn keys(self, here: &Path, user: &str) -> Vec<(&'static str, String)> {
        let file = |name: &str| here.join(name).display().to_string();
        let own = match self {
            Self::Anonymous => return Vec::new(),
            Self::Password => [("username", user.into()), ("password_file", file("password"))],
            Self::Certificate => {
                [("cert", file(&format!("{user}.pem"))), ("key", file(&format!("{user}.key")))]
            }
        };
        [("cafile", file("ca.pem"))].into_iter().chain(own).collect()
    }

    fn flags(self, here: &Path, user: &str, prefix: &str) -> String {
        let flag =
            |(key, value): (&str, _)| format!(" --{prefix}{} {value}", key.replace('_', "-"));
        self.keys(here, user).into_iter().map(flag).collect()
    }
}

impl Topology {
    /// Each side has a login and a version of MQTT. Both brokers have `limits`, in a node's keys.
    pub fn start(ward: (Login, &str), cloud: (Login, &str), limits: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let here = folder.path();
        make_logins(here);
        let init = Init { name: Some("cloud".into()), ..Init::default() };
        let mut authority = Node::init(program(), &here.join("cloud"), init).unwrap();
        let cloud_broker = OtherBroker::mosquitto_with(|port, folder| {
            let keys = cloud.0.keys(here, "cloud").into_iter();
            let keys: String = keys.map(|(key, value)| format!("{key} = '{value}'\n")).collect();
            let (url, version) = (cloud.0.url(port), cloud.1);
            let lines = format!("url = '{url}'\nversion = '{version}'\n{keys}{limits}");
            authority.configure("cloud_broker", &lines)?;
            let said = run(here, "gateway add ward1 --site cloud -t ward1/# --out ward1.token");
            assert!(said.contains(&format!("--cloud {url}")), "{said}");
            run(here, "reader add station --site cloud -t ward1/# --out station");
            Ok(configure(here, "--site cloud --cloud", folder))
        });
        let cloud_broker = cloud_broker.unwrap();
        authority.up().unwrap();
        authority.wait_for_uplink().unwrap();

        let (url, login) = (cloud.0.url(cloud_broker.port), cloud.0.flags(here, "ward1", "cloud-"));
        let port = rig::free_port().unwrap();
        let joining = format!("--join ward1.token --cloud {url} --cloud-version {}", cloud.1);
        run(here, &format!("init --site ward1 --tls-port {port} {joining}{login}"));
        let gateway = Node::at(program(), Site::open(&here.join("ward1")).unwrap()).unwrap();
        gateway.configure("cloud_broker", limits).unwrap();
        let mut bridge = None;
        let ward_broker = OtherBroker::mosquitto_with(|port, folder| {
            let mut flags = format!("--site ward1 -h 127.0.0.1 -p {port} -V {}", ward.1);
            flags += &ward.0.flags(here, "ward1", "");
            if !limits.is_empty() {
                gateway
                    .configure("ward_broker", &format!("url = '{}'\n{limits}", ward.0.url(port)))?;
            }
            let mut command = sealmq(here, &format!("bridge --until-stdin-closes {flags}"));
            command.env("SEALMQ_LOG", "debug").stderr(fs::File::create(here.join("ward1.log"))?);
            let out = bridge.insert(command.spawn()?).stdout.take().unwrap();
            let ready = BufReader::new(out).lines().next().transpose()?.unwrap_or_default();
            assert!(ready.contains(&ward.0.url(port)), "{ready}{}", gateway.log());
            run(here, "device add bed1 --site ward1 -t ward1/bed1/# --out bed1");
            run(here, "reader add desk --site ward1 -t ward1/# --out desk");
            Ok(configure(here, &flags, folder))
        });
        let (ward_broker, bridge) = (ward_broker.unwrap(), bridge.unwrap());
        let logins = [ward.0, cloud.0];
        Self { bridge, cloud: authority, ward_broker, cloud_broker, logins, folder }
    }

    pub fn here(&self) -> &Path {
        self.folder.path()
    }

    pub fn gateway(&self) -> sealmq_node::Status {
        Site::open(&self.here().join("ward1")).unwrap().status().unwrap()
    }

    /// The flags with which an identity logs in.
    pub fn acting_as(&self, name: &str) -> String {
        let login = match self.logins[usize::from(name == "station")] {
            Login::Certificate => format!("--cert {name}.pem --key {name}.key"),
            Login::Password => format!("-u {name} -P {PASSWORD}"),
            Login::Anonymous => String::new(),
        };
        format!("--identity {name} {login}")
    }

    pub fn logs(&self) -> String {
        let gateway = fs::read_to_string(self.here().join("ward1.log")).unwrap();
        [gateway, self.cloud.log(), self.ward_broker.log(), self.cloud_broker.log()].join("\n\n")
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        // This closes its input.
        drop(self.bridge.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.logs());
        }
    }
}

pub fn tool(here: &Path, words: &str) -> std::process::Output {
    let mut words = words.split_whitespace();
    Command::new(words.next().unwrap()).args(words).current_dir(here).output().unwrap()
}

pub fn make_logins(here: &Path) {
    let new = "openssl req -x509 -nodes -days 90 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    stdout(tool(here, &format!("{new} -subj /CN=ca -keyout ca.key -out ca.pem")));
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for name in USERS.into_iter().chain(["server"]) {
        let files = format!("-keyout {name}.key -out {name}.pem");
        stdout(tool(here, &format!("{new} {signed} -subj /CN={name} {files}")));
    }
    let users: String = USERS.iter().map(|user| format!("{user}:{PASSWORD}\n")).collect();
    for (name, text) in [("passwords", users), ("password", format!("\u{feff}{PASSWORD}\r\n"))] {
        fs::write(here.join(name), text).unwrap();
        fs::set_permissions(here.join(name), fs::Permissions::from_mode(0o600)).unwrap();
    }
    stdout(tool(here, "mosquitto_passwd -U passwords"));
}

/// Puts in `folder` what the printed configuration expects there, and gives that configuration.
pub fn configure(here: &Path, flags: &str, folder: &Path) -> String {
    for name in ["ca.pem", "server.pem", "server.key", "passwords"] {
        fs::copy(here.join(name), folder.join(name)).unwrap();
    }
    let words = format!("mosquitto {flags} --folder {0} --data {0}", folder.display());
    fs::write(folder.join("acl"), run(here, &format!("{words} --only acl"))).unwrap();
    run(here, &format!("{words} --only config"))
}
