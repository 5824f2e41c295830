//! A broker under test: starting it, giving it clients, and reading what it costs.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use sealmq_client::sans_io::{DeviceSession, ReaderSession};
use sealmq_client::{Address, Calibration, Delivery, Identity, ReaderOptions};
use sealmq_mqtt::rustls::ClientConfig;
use sealmq_mqtt::{QoS, tls};
use sealmq_node::{Init, Newcomer};
use sealmq_seal::OsRandom;
use sealmq_store::{Disk, SimDisk};
use sealmq_vault::admin::NewMember;
use tempfile::TempDir;

use super::clients::{Reading, Sealing, Stock};
use super::peers::{self, Peer};
use super::swarm::Swarm;
use crate::rig::{Node, Process, Role, free_port};

/// What `--only` calls every form of our own broker.
pub(super) const OURS: &str = "sealmq";

#[derive(Clone, Copy)]
pub(crate) enum Contender {
    /// `sealmq broker --open`.
    Open {
        workers: u16,
    },
    /// A node with its vault. With `lane`, readers take envelopes over its plain listener.
    Sealed {
        workers: u16,
        lane: bool,
    },
    Peer {
        peer: Peer,
        tls: bool,
    },
}

/// A contender's processes, which end when this is dropped.
pub(crate) struct Running {
    pub port: u16,
    /// Each process's part and id.
    pub processes: Vec<(&'static str, u32)>,
    server: Server,
    folder: TempDir,
}

enum Server {
    Node { node: Node, lane: bool },
    Stock { _process: Process, tls: Option<Arc<ClientConfig>> },
}

impl Contender {
    /// The program's name.
    pub fn family(self) -> &'static str {
        match self {
            Self::Peer { peer, .. } => peer.name(),
            _ => OURS,
        }
    }

    pub fn name(self) -> String {
        let (form, workers) = match self {
            Self::Peer { peer, .. } => return peer.name().into(),
            Self::Open { workers } => ("open", workers),
            Self::Sealed { workers, lane: true } => ("sealed, lane", workers),
            Self::Sealed { workers, lane: false } => ("sealed, TLS", workers),
        };
        match workers {
            1 => format!("{OURS} {form}"),
            _ => format!("{OURS} {form}, {workers} workers"),
        }
    }

    pub fn start(self, program: &Path) -> Result<Running> {
        let (folder, port) = (tempfile::Builder::new().prefix("sealmq-").tempdir()?, free_port()?);
        match self {
            Self::Open { workers } => {
                let mut command = Command::new(program);
                command.args(["broker", "--open", &port.to_string()]);
                command.args(["--workers", &workers.to_string()]);
                Running::spawn(command, folder, port, None)
            }
            Self::Peer { peer, tls } => {
                let config = tls.then(|| certify(folder.path())).transpose()?;
                Running::spawn(peer.command(folder.path(), port, tls)?, folder, port, config)
            }
            Self::Sealed { workers, lane } => {
                let ports = vec![("workers", workers), ("plain_port", if lane { port } else { 0 })];
                let init = Init { ports, ..Init::default() };
                let node = Node::start(program, &folder.path().join("node"), init)?;
                let parts = ["supervisor", "vault", "broker"];
                let processes = parts.into_iter().zip(node.processes()?).collect();
                Ok(Running {
                    port: node.port,
                    processes,
                    server: Server::Node { node, lane },
                    folder,
                })
            }
        }
    }
}

impl Running {
    /// Our node, if that is what this is.
    pub fn node(&self) -> Option<&Node> {
        match &self.server {
            Server::Node { node, .. } => Some(node),
            Server::Stock { .. } => None,
        }
    }

    /// Adds a publisher to `swarm` for each of `rights`, which are topic filters.
    pub fn add_publishers(&self, swarm: &mut Swarm, rights: &[String], qos: QoS) -> Result<()> {
        let first = swarm.members.len();
        let node = match &self.server {
            Server::Node { node, .. } => node,
            Server::Stock { tls, .. } => {
                for index in first..first + rights.len() {
                    swarm.add(Box::new(Stock::new(name(index), qos, Vec::new())), tls.clone());
                }
                return Ok(());
            }
        };
        let newcomer = |(index, right): (usize, &String)| Newcomer {
            member: NewMember::new(&name(index), Role::Device, &[right]),
            preshared: true,
            out: self.folder.path().join(name(index)),
        };
        let newcomers: Vec<_> = (first..).zip(rights).map(newcomer).collect();
        node.site.add(newcomers.clone())?;
        let delivery = Delivery { best_effort: qos == QoS::AtMostOnce, ..Delivery::default() };
        let calibration = Calibration::measure();
        for newcomer in newcomers {
            let identity = in_memory(&newcomer.out)?;
            let tls = identity.tls()?;
            let session = DeviceSession::new(identity, memory(), calibration.clone(), OsRandom)?;
            swarm.add(Box::new(Sealing { session, delivery }), Some(tls));
        }
        Ok(())
    }

    /// Adds a subscriber to `swarm`.
    pub fn add_subscriber(&self, swarm: &mut Swarm, filters: Vec<String>, qos: QoS) -> Result<()> {
        let name = name(swarm.members.len());
        match &self.server {
            Server::Stock { tls, .. } => {
                swarm.add(Box::new(Stock::new(name, qos, filters)), tls.clone())
            }
            Server::Node { node, lane } => {
                let identity = in_memory(&node.add(Role::Reader, &name, "#")?)?;
                let (tls, resume) = (identity.tls()?, qos != QoS::AtMostOnce);
                let options = ReaderOptions {
                    resume,
                    best_effort: !resume,
                    lane: *lane,
                    ..Default::default()
                };
                let session = ReaderSession::new(identity, filters, options, resume.then(memory))?;
                swarm.add(Box::new(Reading { session, lane: lane.then_some(false) }), Some(tls));
            }
        }
        Ok(())
    }

    /// Applies `gauge`, which reads a process's bytes, to all its processes. The sum is in MB.
    pub fn megabytes(&self, gauge: fn(u32) -> Result<u64>) -> Result<f64> {
        self.processes.iter().map(|(_, process)| Ok(gauge(*process)? as f64 / 1e6)).sum()
    }

    fn spawn(
        mut command: Command,
        folder: TempDir,
        port: u16,
        tls: Option<Arc<ClientConfig>>,
    ) -> Result<Self> {
        let log = folder.path().join("log");
        let file = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let mut process = Process(command.spawn()?);
        ensure!(process.listens(port)?, "it did not start: {}", fs::read_to_string(log)?.trim());
        let processes = vec![("broker", process.0.id())];
        Ok(Self { port, processes, server: Server::Stock { _process: process, tls }, folder })
    }
}

fn name(index: usize) -> String {
    format!("client{index}")
}

fn memory() -> Arc<dyn Disk> {
    Arc::new(SimDisk::default())
}

/// Moves an identity off the real disk, which is the broker's to use.
fn in_memory(folder: &Path) -> Result<Identity> {
    let stored = Identity::open(folder, &Address::default(), Duration::from_secs(30))?;
    Ok(Identity::on_disk(memory(), stored.credentials().clone())?)
}

/// Writes a peer's certificate and key, and gives the configuration of a client that trusts it.
fn certify(folder: &Path) -> Result<Arc<ClientConfig>> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let (chain, key) = ([made.cert.der().to_vec()], made.signing_key.serialized_der());
    for (file, label, der) in
        [(peers::CERTIFICATE, "CERTIFICATE", &chain[0][..]), (peers::KEY, "PRIVATE KEY", key)]
    {
        fs::write(folder.join(file), pem::encode(&pem::Pem::new(label, der)))?;
    }
    Ok(tls::client_config(&chain, &chain, key)?)
}
