//! `sealmq bench fleet`: enrolment and revocation on real nodes, and a node with 100,000 devices.

use std::fmt;
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use sealmq_client::{Address, Device, Identity};
use sealmq_mqtt::rustls::{ClientConnection, StreamOwned};
use sealmq_mqtt::{Connect, Publish, Version};
use sealmq_node::Init;
use sealmq_seal::device::{DeviceSecret, Sealer};
use sealmq_seal::enrol::Keyring;
use sealmq_seal::{OsRandom, Secret};
use sealmq_vault::admin::{Answer, Command, Issued, NewMember};
use sealmq_wire::Suite;
use sealmq_wire::envelope::{DeviceHeader, Flags};
use sealmq_wire::policy::PublicKeys;
use serde::Serialize;

use crate::measure;
use crate::rig::{self, Node, Rig, Role};

const BEDS: usize = 500;
const REVOCATIONS: usize = 20;
const IDENTITIES: usize = 100_000;
const ADDED_AT_ONCE: usize = 10_000;
const PATIENCE: Duration = Duration::from_secs(60);

/// The benchmark's result.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    hardware: String,
    add_500_s: f64,
    enrol_500_s: f64,
    /// From the command on the authority to the end of a device's connection to a gateway.
    revoke_worst_ms: f64,
    add_100k_s: f64,
    restart_100k_s: f64,
    publish_100k_s: f64,
    cached_secrets: u64,
    /// Before any device has published, after all have, and after all have again.
    vault_mb: Vec<u64>,
    broker_mb: u64,
}

/// Runs it, which takes about a minute.
pub fn run(program: &Path) -> Result<Report> {
    let mut report = Report { hardware: measure::hardware(), ..Report::default() };
    ward(program, &mut report)?;
    eprintln!("adding {IDENTITIES} devices");
    large_site(program, &mut report).map(|()| report)
}

fn timed<T>(seconds: &mut f64, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    work().inspect(|_| *seconds = start.elapsed().as_secs_f64())
}

fn bed(number: usize) -> NewMember {
    NewMember::new(&format!("bed{number}"), Role::Device, &[format!("ward1/bed{number}/#")])
}

fn ward(program: &Path, report: &mut Report) -> Result<()> {
    let rig = Rig::start(program)?;
    let folders = timed(&mut report.add_500_s, || rig.ward.add_all((0..BEDS).map(bed)))?;
    let enrol = |folder: &std::path::PathBuf| {
        Identity::open(folder, &Address::default(), PATIENCE).map(drop)
    };
    timed(&mut report.enrol_500_s, || Ok(folders.iter().try_for_each(enrol)?))?;
    for (number, folder) in folders.iter().enumerate().take(REVOCATIONS) {
        let (device, mut seconds) = (Device::open(folder)?, 0.0);
        rig::wait_for(|| device.status().connected.then_some(()))?;
        timed(&mut seconds, || {
            rig.cloud.site.admin(&Command::Revoke(bed(number).name))?;
            rig::wait_for(|| (!device.status().connected).then_some(()))
        })?;
        report.revoke_worst_ms = report.revoke_worst_ms.max(seconds * 1e3);
    }
    Ok(())
}

fn large_site(program: &Path, report: &mut Report) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut node = Node::start(program, &folder.path().join("site"), Init::default())?;
    let secrets = timed(&mut report.add_100k_s, || {
        (0..IDENTITIES)
            .step_by(ADDED_AT_ONCE)
            .map(|first| add_preshared(&node, first))
            .collect::<Result<Vec<_>>>()
    })?;
    // The vault goes by the envelope and not by who brings it, so one connection serves for all.
    let courier = Identity::open(
        &node.add(Role::Device, "courier", "courier")?,
        &Address::default(),
        PATIENCE,
    )?;
    node.stop()?;
    timed(&mut report.restart_100k_s, || node.up())?;
    let [_, vault, broker] = node.processes()?;
    let tls = ClientConnection::new(courier.tls()?, "127.0.0.1".try_into()?)?;
    let (mut stream, mut out) =
        (StreamOwned::new(tls, TcpStream::connect(("127.0.0.1", node.port))?), Vec::new());
    Connect::new(Version::V5, "").encode(&mut out)?;
    report.vault_mb.push(measure::memory(vault)? / 1_000_000);
    for round in 1..=2 {
        for (number, secret) in secrets.iter().flatten().enumerate() {
            let (topic, mut envelope) =
                (format!("ward1/bed{number}/ecg"), [0; 100 + DeviceHeader::OVERHEAD]);
            if Sealer::new(secret, &topic, &mut OsRandom, &[])
                .seal(Suite::default(), Flags::NONE, 0, &mut envelope)
                .is_ok()
            {
                Publish::new(&topic, &envelope).encode(Version::V5, &mut out)?;
            }
        }
        let status = timed(&mut report.publish_100k_s, || {
            stream.write_all(&std::mem::take(&mut out))?;
            rig::wait_for(|| {
                node.site
                    .status()
                    .ok()
                    .filter(|it| it.broker.counters.stored == (round * IDENTITIES) as u64)
            })
        })?;
        report.cached_secrets = status.vault.cached_secrets;
        report.vault_mb.push(measure::memory(vault)? / 1_000_000);
    }
    report.broker_mb = measure::memory(broker)? / 1_000_000;
    Ok(())
}

fn add_preshared(node: &Node, first: usize) -> Result<Vec<DeviceSecret>> {
    let secrets: Vec<_> = (0..ADDED_AT_ONCE).map(|_| Secret::generate(&mut OsRandom)).collect();
    let member = |(number, secret): (usize, &Secret)| {
        let keyring = Keyring::generate(&mut OsRandom);
        let keys = PublicKeys {
            signing: keyring.signing().public(),
            tls: keyring.tls().public(),
            wrapping: Vec::new(),
        };
        NewMember { keys: Some(keys), preshared: Some(secret.clone()), ..bed(number) }
    };
    let Answer::Added(issued) =
        node.site.admin(&Command::Add((first..).zip(&secrets).map(member).collect()))?
    else {
        bail!("the vault added nobody");
    };
    let pair = |(issued, secret)| match issued {
        Issued::Card(membership, _) => Ok(DeviceSecret { device: membership.id, epoch: 1, secret }),
        Issued::Token(_) => bail!("the vault gave a token for keys"),
    };
    issued.into_iter().zip(secrets).map(pair).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "On {}.\n", self.hardware)?;
        writeln!(
            f,
            "{BEDS} beds on a gateway: added in {:.2} s, and enrolled one by one in {:.2} s",
            self.add_500_s, self.enrol_500_s
        )?;
        writeln!(
            f,
            "revoked on the authority, cut off on the gateway: {:.0} ms at worst of {REVOCATIONS}",
            self.revoke_worst_ms
        )?;
        writeln!(
            f,
            "{IDENTITIES} devices on one node: added in {:.1} s; it restarts in {:.1} s",
            self.add_100k_s, self.restart_100k_s
        )?;
        writeln!(
            f,
            "one reading from each, with {} secrets cached: {:.1} s",
            self.cached_secrets, self.publish_100k_s
        )?;
        writeln!(
            f,
            "vault memory before, after and after a second round: {:?} MB; broker {} MB",
            self.vault_mb, self.broker_mb
        )
    }
}
