//! `bench`.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use sealmq_lab::{brokers, chores, fleet, monitor, papers, pipeline, python, suites, vault};
use serde::Serialize;

use crate::shared;

#[derive(Args)]
pub struct Bench {
    /// Which one
    #[arg(value_enum, default_value_t = Name::Pipeline)]
    name: Name,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// How long each measurement runs
    #[arg(long, default_value = "2", value_parser = shared::seconds)]
    seconds: Duration,
    /// Only this broker, experiment or part, or the rows whose names start so; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// For chores: multiply the usual sizes by this
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    scale: f64,
    /// For papers: the folder for papers.csv, papers.json and papers.html
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// One measurement of `bench papers`, in a process of its own
    #[arg(long, hide = true)]
    worker: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    /// Device to cloud reader, beside the HECS4MQTT paper's pipeline
    Pipeline,
    /// Small messages, many devices and memory, beside the brokers that are on PATH
    Broker,
    /// Large messages to ten readers, beside the brokers that are on PATH
    Fanout,
    /// Sealing with each suite and with `auto`, from 2 B to 1 MB
    Suites,
    /// The Python package, beside `cryptography` and the paper's pipeline
    Python,
    /// Enrolling and revoking 500 beds, and a node with 100,000 devices
    Fleet,
    /// Everyday work through each interface, from cold, at the usual size and at ten times that
    Chores,
    /// 1,000 beds stored and watched by the monitor, for ten times --seconds
    Monitor,
    /// The MQT-TZ paper's experiments on the vault, in OP-TEE too if this machine has it
    Vault,
    /// The five papers' experiments, with each paper's figures and conclusions beside them
    Papers,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        if let Some(job) = &self.worker {
            return papers::work(job).map(|result| println!("{result}"));
        }
        if cfg!(debug_assertions) {
            eprintln!("warning: this is a debug build; measure with `cargo run --release`");
        }
        sealmq_node::raise_file_limit();
        let program = std::env::current_exe()?;
        match self.name {
            Name::Broker => self.print(&brokers::broker(&program, self.seconds, &self.only)?),
            Name::Fanout => self.print(&brokers::fanout(&program, self.seconds, &self.only)?),
            Name::Vault => self.print(&vault::run(&program, self.seconds, &self.only)?),
            Name::Chores => self.print(&chores::run(&program, self.scale, &self.only)?),
            Name::Papers => {
                let out = self.out.display();
                fs::create_dir_all(&self.out).with_context(|| format!("cannot make {out}"))?;
                let report = papers::run(&program, self.seconds, &self.only)?;
                self.print(&report)
                    .and(report.write(&self.out))
                    .map(|()| eprintln!("\nwrote papers.html, papers.csv and papers.json in {out}"))
            }
            _ if !self.only.is_empty() => {
                bail!("this benchmark has no parts to choose with --only")
            }
            Name::Pipeline => self.print(&pipeline::run(&program, self.seconds)?),
            Name::Suites => self.print(&suites::run(self.seconds)),
            Name::Python => self.print(&python::run(&program, self.seconds)?),
            Name::Fleet => self.print(&fleet::run(&program)?),
            Name::Monitor => self.print(&monitor::run(&program, 1000, 10 * self.seconds)?),
        }
    }

    fn print(&self, report: &(impl Serialize + Display)) -> Result<()> {
        shared::print(report, self.json, ToString::to_string)
    }
}
