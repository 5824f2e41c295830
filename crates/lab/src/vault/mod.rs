//! `sealmq bench vault`: the MQT-TZ paper's experiments, on the process vault and, where this
//! machine has it, on the vault in OP-TEE.

mod keys;
mod patients;

use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Result, bail, ensure};
use sealmq_node::Init;
use sealmq_node::root_key::{Store, check_optee};
use sealmq_seal::device::{DeviceSecret, Sealer};
use sealmq_seal::enrol::Keyring;
use sealmq_seal::{OsRandom, Secret};
use sealmq_vault::admin::{Answer, Command, Issued, NewMember};
use sealmq_wire::Suite;
use sealmq_wire::envelope::{DeviceHeader, Flags, TAG_LEN};
use sealmq_wire::message::Card;
use sealmq_wire::policy::PublicKeys;
use serde::Serialize;

use crate::measure;
use crate::rig::{Node, Role};

const PARTS: [&str; 3] = ["keys", "cache", "patients"];

/// The benchmark's result.
#[derive(Debug, Serialize)]
pub struct Report {
    hardware: String,
    /// Whether this is a virtual Arm machine, whose figures say nothing of any hardware.
    pub(crate) emulated: bool,
    /// Why there is no column for OP-TEE, if there is none.
    no_optee: Option<String>,
    pub(crate) columns: Vec<Column>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Column {
    pub vault: &'static str,
    pub steps: Vec<keys::Timing>,
    pub caches: Vec<keys::Cache>,
    pub patients: Vec<patients::Load>,
}

/// A device with a pre-shared secret, which needs no enrolment.
struct Bed {
    topic: String,
    secret: DeviceSecret,
    keyring: Keyring,
    card: Card,
}

/// Runs the parts named in `only`, or all. Each load of patients lasts five times `time`.
pub fn run(program: &Path, time: Duration, only: &[String]) -> Result<Report> {
    let unknown = only.iter().find(|name| !PARTS.contains(&name.as_str()));
    if let Some(name) = unknown {
        bail!("`bench vault` has no part `{name}`\nhint: use {}", PARTS.join(", "));
    }
    let wanted = |part| only.is_empty() || only.iter().any(|name| name == part);
    let no_optee = check_optee().err().and_then(|why| Some(why.to_string().lines().next()?.into()));
    let stores = [("process", Store::File), ("optee", Store::Optee)];
    let column = |(vault, root_key): (_, Store)| {
        eprintln!("measuring the {vault} vault");
        let (folder, in_optee) = (tempfile::tempdir()?, root_key == Store::Optee);
        let init = Init { root_key, ..Init::default() };
        let mut node = Node::init(program, &folder.path().join("site"), init)?;
        let mut measure = || {
            let count = if wanted("patients") { patients::MOST } else { keys::DEVICES };
            let (beds, mut column) =
                (add_beds(&node, count)?, Column { vault, ..Column::default() });
            if wanted("keys") {
                column.steps = keys::steps(&node.site, &beds, time)?;
            }
            if wanted("cache") {
                column.caches = keys::caches(&node.site, &beds[..keys::DEVICES])?;
            }
            if wanted("patients") {
                column.patients = patients::run(&mut node, &beds, 5 * time)?;
            }
            Ok(column)
        };
        let column = measure();
        drop(node.stop());
        if in_optee { node.site.erase_from_optee().and(column) } else { column }
    };
    let columns = stores.into_iter().take(if no_optee.is_none() { 2 } else { 1 }).map(column);
    let columns = columns.collect::<Result<_>>()?;
    let board = fs::read_to_string("/proc/device-tree/compatible").unwrap_or_default();
    Ok(Report {
        hardware: measure::hardware(),
        emulated: board.contains("dummy-virt"),
        no_optee,
        columns,
    })
}

fn add_beds(node: &Node, count: usize) -> Result<Vec<Bed>> {
    let keys = |_| (Keyring::generate(&mut OsRandom), Secret::generate(&mut OsRandom));
    let keys: Vec<_> = (0..count).map(keys).collect();
    let topic = |number| format!("ward1/bed{number}/ecg");
    let member = |(number, (keyring, secret)): (usize, &(Keyring, Secret))| {
        let (signing, tls) = (keyring.signing().public(), keyring.tls().public());
        NewMember {
            keys: Some(PublicKeys { signing, tls, wrapping: Vec::new() }),
            preshared: Some(secret.clone()),
            ..NewMember::new(&format!("bed{number}"), Role::Device, &[topic(number)])
        }
    };
    let members = keys.iter().enumerate().map(member).collect();
    let Answer::Added(issued) = node.site.admin(&Command::Add(members))? else {
        bail!("the vault added nobody");
    };
    let bed = |(number, (issued, (keyring, secret)))| match issued {
        Issued::Card(_, card) => {
            let secret = DeviceSecret { device: card.id, epoch: 1, secret };
            Ok(Bed { topic: topic(number), secret, keyring, card })
        }
        Issued::Token(_) => bail!("the vault gave a token for keys"),
    };
    issued.into_iter().zip(keys).enumerate().map(bed).collect()
}

impl Bed {
    fn sealer(&self) -> Sealer {
        Sealer::new(&self.secret, &self.topic, &mut OsRandom, &[])
    }
}

fn seal(sealer: &mut Sealer, payload: &[u8]) -> Result<Vec<u8>> {
    let mut envelope = [&[0; DeviceHeader::LEN], payload, &[0; TAG_LEN]].concat();
    let sealed = sealer.seal(Suite::default(), Flags::NONE, 0, &mut envelope);
    ensure!(sealed.is_ok(), "a reading could not be sealed");
    Ok(envelope)
}

impl Report {
    /// One row for each of the first column's entries.
    fn table<T>(
        &self,
        f: &mut fmt::Formatter<'_>,
        title: &str,
        entries: impl Fn(&Column) -> &[T],
        row: impl Fn(&T) -> (String, String),
    ) -> fmt::Result {
        for (index, first) in self.columns.iter().take(1).flat_map(&entries).enumerate() {
            if index == 0 {
                let names = self.columns.iter().map(|column| format!("{:>36}", column.vault));
                writeln!(f, "\n{title:<52}{}", names.collect::<String>())?;
            }
            let cell = |column| format!("{:>36}", row(&entries(column)[index]).1);
            writeln!(
                f,
                "  {:<50}{}",
                row(first).0,
                self.columns.iter().map(cell).collect::<String>()
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label =
            if self.emulated { "Emulated: these are QEMU's figures, not hardware's. " } else { "" };
        writeln!(f, "{label}On {}.", self.hardware)?;
        if let Some(why) = &self.no_optee {
            writeln!(f, "There is no column for OP-TEE: {why}")?;
        }
        let step = |it: &keys::Timing| (it.step.clone(), format!("{:.1}", it.micros));
        self.table(f, "Microseconds to", |it| &it.steps, step)?;
        let title = format!("Microseconds a reading, from {} devices at random", keys::DEVICES);
        let cache =
            |it: &keys::Cache| (format!("{} keys cached", it.keys), format!("{:.0}", it.micros));
        self.table(f, &title, |it| &it.caches, cache)?;
        let load = |it: &patients::Load| {
            let cell = format!(
                "{:.1}% + {:.1}% = {:.1}% for {:.1} s",
                it.vault_cpu,
                it.broker_cpu,
                it.vault_cpu + it.broker_cpu,
                it.seconds
            );
            (format!("{} patients, {} readings delivered", it.patients, it.delivered), cell)
        };
        self.table(
            f,
            "Share of one core, vault + broker, ECG at 321.25 Hz",
            |it| &it.patients,
            load,
        )
    }
}
