//! `init`, `up` and `broker`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use sealmq_node::{StockSettings, parts};

use crate::serving;
use crate::shared::{CloudFlags, SiteFlag};

#[derive(Args)]
pub struct Init {
    #[command(flatten)]
    site: SiteFlag,
    /// The name or address at which others will reach this node [default: loopback only]
    #[arg(long)]
    host: Option<String>,
    /// The port for MQTT over mutual TLS [default: 8883]
    #[arg(long, value_name = "PORT")]
    tls_port: Option<u16>,
    /// A port for sealed traffic over plain TCP [default: none]
    #[arg(long, value_name = "PORT")]
    plain_port: Option<u16>,
    /// A port for the dashboard, which `sealmq up` then serves over HTTPS [default: none]
    #[arg(long, value_name = "PORT")]
    web_port: Option<u16>,
    /// A loopback port for /metrics, /healthz and /readyz [default: none]
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,
    /// Join a site, with the file from `sealmq gateway add`; that node must be running
    #[arg(long, value_name = "FILE")]
    join: Option<PathBuf>,
    /// The name of a new site's first node [default: authority]
    #[arg(long, conflicts_with = "join")]
    name: Option<String>,
    #[command(flatten)]
    root_key: crate::root_key::StoreFlags,
    /// Where to hold the keys: in a sandboxed process, or in Arm TrustZone under OP-TEE
    #[arg(long, value_name = "BACKEND", value_parser = ["process", "optee"], ignore_case = true)]
    #[arg(conflicts_with = "root_key")]
    vault: Option<String>,
    #[command(flatten)]
    cloud: CloudFlags,
}

#[derive(Args)]
pub struct Up {
    #[command(flatten)]
    pub site: SiteFlag,
    /// Also stop when standard input ends, as when the program that started this one has died
    #[arg(long)]
    until_stdin_closes: bool,
}

#[derive(Args)]
pub struct Broker {
    /// The loopback port
    #[arg(long, value_name = "PORT")]
    open: u16,
    /// Keep sessions, queued messages and retained values here, across restarts
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Refuse subscriptions to this filter; may be repeated
    #[arg(long, value_name = "FILTER")]
    deny: Vec<String>,
    /// The number of threads [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<std::num::NonZeroUsize>,
}

#[derive(Args)]
pub struct Part {
    #[arg(value_parser = ["vault", "broker"])]
    name: String,
    #[command(flatten)]
    site: SiteFlag,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let ports = [
            ("tls_port", self.tls_port),
            ("plain_port", self.plain_port),
            ("web_port", self.web_port),
            ("operations.metrics_port", self.metrics_port),
        ];
        let init = sealmq_node::Init {
            name: self.name,
            host: self.host,
            ports: ports.into_iter().filter_map(|(key, port)| Some((key, port?))).collect(),
            join: self.join,
            cloud: self.cloud.settings(),
            root_key: match (self.root_key.store()?, self.vault) {
                (_, Some(vault)) if vault.eq_ignore_ascii_case("optee") => {
                    sealmq_node::root_key::Store::Optee
                }
                (store, _) => store,
            },
        };
        init.run(&self.site.site)?;
        let folder = self.site.site.display();
        println!(
            "made a node in {folder}; its settings are in sealmq.toml there\nnext: sealmq up --site {folder}"
        );
        Ok(())
    }
}

impl Up {
    pub fn run(self) -> Result<()> {
        self.run_with(Default::default())
    }

    /// `flags` amend the settings of the ward's and the cloud's stock brokers.
    pub fn run_with(self, flags: [StockSettings; 2]) -> Result<()> {
        let site = self.site.open()?;
        serving::prepare_with(site.settings()?.json_logs);
        if self.until_stdin_closes {
            serving::stop_when_stdin_closes();
        }
        sealmq_node::supervise(&site, &std::env::current_exe()?, flags, serving::say_ready)
    }
}

impl Broker {
    pub fn run(self) -> Result<()> {
        serving::prepare();
        parts::run_open(self.open, self.data, self.deny, self.workers, |address| {
            serving::say_ready(&format!("plain, anonymous MQTT on {address}"));
        })
    }
}

impl Part {
    pub fn run(self) -> Result<()> {
        serving::prepare();
        let part = if self.name == "vault" { parts::Part::Vault } else { parts::Part::Broker };
        part.run(&self.site.open()?)
    }
}
