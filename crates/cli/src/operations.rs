//! Commands for running a site from day to day.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use sealmq_node::{Finding, Level, Reloaded, Side, StockSettings};
use sealmq_vault::admin::Command;

use crate::setup::Up;
use crate::shared::{self, BrokerFlags, CloudFlags, SiteFlag};
use crate::status::Query;

#[derive(Subcommand)]
pub enum Commands {
    /// Run a node as a client of the ward's own Mosquitto, or of another stock broker
    Bridge(Box<Bridge>),
    /// Print the Mosquitto configuration and ACL that match a node
    Mosquitto(Box<Mosquitto>),
    /// Let gateways stand in for each other, in this order
    Failover(Failover),
    /// Check a node's settings, certificates, ports, permissions, disk and sandbox
    Check(Query),
    /// Have a running node read its settings again, without dropping connections
    Reload(Query),
}

#[derive(Args)]
pub struct Bridge {
    #[command(flatten)]
    up: Up,
    #[command(flatten)]
    ward: BrokerFlags,
    #[command(flatten)]
    cloud: CloudFlags,
}

#[derive(Args)]
pub struct Mosquitto {
    #[command(flatten)]
    site: SiteFlag,
    /// Describe the cloud's broker in place of the ward's
    #[arg(long)]
    cloud: bool,
    /// Print one file in place of both
    #[arg(long, value_name = "FILE")]
    only: Option<File>,
    /// Where Mosquitto finds the ACL, its certificate and its passwords
    #[arg(long, value_name = "DIR", default_value = "/etc/mosquitto")]
    folder: PathBuf,
    /// Where Mosquitto keeps its database
    #[arg(long, value_name = "DIR", default_value = "/var/lib/mosquitto")]
    data: PathBuf,
    #[command(flatten)]
    broker: BrokerFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum File {
    Config,
    Acl,
}

#[derive(Args)]
pub struct Failover {
    /// The gateways; one alone leaves its group
    #[arg(value_name = "GATEWAY", required = true)]
    gateways: Vec<String>,
    #[command(flatten)]
    site: SiteFlag,
}

impl Commands {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Bridge(bridge) => bridge.run(),
            Self::Mosquitto(mosquitto) => mosquitto.run(),
            Self::Failover(failover) => failover.run(),
            Self::Check(query) => check(&query),
            Self::Reload(query) => {
                shared::print(&query.site.open()?.reload()?, query.json, reloaded)
            }
        }
    }
}

impl Bridge {
    fn run(self) -> Result<()> {
        let (flags, settings) =
            ([self.ward.settings(), self.cloud.settings()], self.up.site.open()?.settings()?);
        let said = [&flags[0], &flags[1], &settings.ward_broker, &settings.cloud_broker];
        ensure!(
            said.into_iter().any(|it| *it != StockSettings::default()),
            "no stock broker is named\nhint: give the ward's with -h HOST -p PORT, or as url under [ward_broker] in sealmq.toml"
        );
        self.up.run_with(flags)
    }
}

impl Mosquitto {
    fn run(self) -> Result<()> {
        let (site, side) = (self.site.open()?, if self.cloud { Side::Cloud } else { Side::Ward });
        let sealmq_node::Mosquitto { config, acl } =
            site.mosquitto(side, &self.broker.settings(), [&self.folder, &self.data])?;
        shared::print(&(), false, |()| match self.only {
            Some(File::Config) => config,
            Some(File::Acl) => acl,
            None => {
                let folder = self.folder.display();
                format!(
                    "# ==> {folder}/mosquitto.conf <==\n{config}\n# ==> {folder}/acl <==\n{acl}"
                )
            }
        })
    }
}

impl Failover {
    fn run(self) -> Result<()> {
        self.site.open()?.admin(&Command::SetFailover(self.gateways.clone()))?;
        match &self.gateways[..] {
            [alone] => println!("{alone} is in no failover group"),
            all => println!(
                "set the failover group {}; each device learns of it at its next contact",
                all.join(", ")
            ),
        }
        Ok(())
    }
}

fn check(query: &Query) -> Result<()> {
    let findings = query.site.open()?.check();
    shared::print(&findings, query.json, |findings| findings.iter().map(describe).collect())?;
    let problems = findings.iter().filter(|finding| finding.level == Level::Problem).count();
    ensure!(problems == 0, "found {problems} problem{}", if problems == 1 { "" } else { "s" });
    Ok(())
}

fn describe(Finding { subject, level, message, hint }: &Finding) -> String {
    let level = match level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Problem => "PROBLEM",
    };
    let hint = hint.as_ref().map(|hint| format!("{:9}hint: {hint}\n", "")).unwrap_or_default();
    format!("{level:9}{subject}: {message}\n{hint}")
}

fn reloaded(Reloaded { applied, need_restart }: &Reloaded) -> String {
    let mut text = match &applied[..] {
        [] => "reloaded; no setting in use has changed\n".into(),
        _ => format!("reloaded {}\n", applied.join(", ")),
    };
    if !need_restart.is_empty() {
        text += &format!("these need a restart: {}\n", need_restart.join(", "));
    }
    text
}
