//! Adding identities, and changing what they may do.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use sealmq_client::Identity;
use sealmq_node::{Newcomer, Side};
use sealmq_vault::admin::{Command, NewMember};
use sealmq_wire::access::Role;
use sealmq_wire::{Suite, UnknownSuite, policy};

use crate::shared::SiteFlag;
use crate::shared::via::{self, Via};

#[derive(Subcommand)]
pub enum Device {
    /// Add one, and write its identity folder
    Add {
        #[command(flatten)]
        add: Add,
        #[command(flatten)]
        suites: Suites,
        /// Put its keys and a pre-shared secret in the folder now, for a device that cannot enrol
        #[arg(long)]
        psk: bool,
        /// Write a pre-shared secret as a C header and a state file, for the C library
        #[arg(long, conflicts_with_all = ["psk", "gateway", "BrokerFlags"])]
        firmware: bool,
        #[command(flatten)]
        via: Via,
    },
    /// Add every device in a spreadsheet's CSV file, or none
    Import(crate::import::Import),
}

#[derive(Subcommand)]
pub enum Client {
    /// Add one, and write its PEM files
    Add {
        #[command(flatten)]
        add: Add,
        /// Its certificate from a CA under [tls] in the settings, in place of a new one
        #[arg(long, value_name = "FILE")]
        cert: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum Reader {
    /// Add one, and write its identity folder
    Add {
        #[command(flatten)]
        add: Add,
        #[command(flatten)]
        via: Via,
    },
}

#[derive(Subcommand)]
pub enum Other {
    /// Add one, and write what it needs to connect
    Add(Add),
}

#[derive(Args)]
#[group(skip)]
pub struct Add {
    /// Its name; name beds and devices, never patients
    name: String,
    #[command(flatten)]
    site: SiteFlag,
    /// What it may publish, read or carry, such as 'ward1/bed4/#'; may be repeated
    #[arg(short, long, value_name = "FILTER", required = true)]
    topic: Vec<String>,
    /// A new folder for it; for a gateway, a new file
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// On the authority: add it for this gateway, whose own administrator then sees no token
    #[arg(long, value_name = "NAME")]
    gateway: Option<String>,
}

#[derive(Args)]
pub struct Suites {
    /// A suite that the device may use; may be repeated. It picks the cheapest for each message's
    /// size. One of auto (all), aes-256-gcm, aes-128-gcm, chacha20-poly1305, salsa20-blake2b,
    /// ascon-aead128, aegis-128l, aegis-128x2 and aegis-256
    #[arg(long, value_parser = suites, value_delimiter = ',')]
    suite: Vec<Vec<Suite>>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("rights").args(["topic", "suite"]).required(true).multiple(true))]
pub struct Change {
    /// The identity
    name: String,
    #[command(flatten)]
    site: SiteFlag,
    /// One of its new topics; may be repeated
    #[arg(short, long, value_name = "FILTER")]
    topic: Vec<String>,
    #[command(flatten)]
    suites: Suites,
}

#[derive(Args)]
pub struct Revoke {
    /// The identity; a gateway takes with it all that it added
    name: String,
    #[command(flatten)]
    site: SiteFlag,
}

#[derive(Args)]
pub struct Rotate {
    /// One identity [default: all on this node, and on the authority all in the site]
    name: Option<String>,
    #[command(flatten)]
    site: SiteFlag,
}

#[derive(Args)]
pub struct Channel {
    /// The topics; where filters overlap, the one that was set last applies
    filter: String,
    #[command(flatten)]
    site: SiteFlag,
    /// The suite from gateway to reader
    #[arg(long, default_value_t)]
    suite: Suite,
    /// Reseal for each reader under that reader's own key
    #[arg(long)]
    per_reader: bool,
    /// Stop delivering, and leave readings on the devices, while the policy's lease has run out
    #[arg(long)]
    needs_lease: bool,
}

/// The suites that a flag's or a cell's text stands for.
pub fn suites(text: &str) -> Result<Vec<Suite>, UnknownSuite> {
    if text.eq_ignore_ascii_case("auto") {
        Ok(Suite::ALL.into())
    } else {
        text.parse().map(|suite| vec![suite])
    }
}

impl Device {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add { add, suites, firmware: true, .. } => add.firmware(&suites),
            Self::Add { add, suites, psk, via, .. } => add.run(Role::Device, Some(via), |new| {
                (new.member.suites, new.preshared) = (suites.chosen(), psk);
                Ok(())
            }),
            Self::Import(import) => import.run(),
        }
    }
}

impl Reader {
    pub fn run(self) -> Result<()> {
        let Self::Add { add, via } = self;
        add.run(Role::Reader, Some(via), |_| Ok(()))
    }
}

impl Other {
    pub fn run(self, role: Role) -> Result<()> {
        let Self::Add(add) = self;
        add.run(role, None, |_| Ok(()))
    }
}

impl Client {
    pub fn run(self) -> Result<()> {
        let Self::Add { add, cert } = self;
        add.run(Role::Client, None, |new| cert.map_or(Ok(()), |path| new.certified_by(&path)))
    }
}

impl Add {
    fn firmware(self, suites: &Suites) -> Result<()> {
        let (site, name, out) = (self.site.open()?, &self.name, self.out.display());
        let mut member = NewMember::new(name, Role::Device, &self.topic);
        member.suites = suites.chosen();
        site.add_firmware(Newcomer { member, preshared: true, out: self.out.clone() })?;
        println!("added device {name}; keep {out} secret, and delete it once the device has it");
        if site.settings()?.plain_port.is_none() {
            println!("for it to connect here, set plain_port in sealmq.toml and restart the node");
        }
        println!("next: build it with {out}/sealmq_identity.h, or give it {out}/state");
        Ok(())
    }

    fn run(
        self,
        role: Role,
        via: Option<Via>,
        adjust: impl FnOnce(&mut Newcomer) -> Result<()>,
    ) -> Result<()> {
        let (site, member) = (self.site.open()?, NewMember::new(&self.name, role, &self.topic));
        let mut newcomer = Newcomer { member, preshared: false, out: self.out.clone() };
        adjust(&mut newcomer)?;
        let own = newcomer.member.keys.is_some();
        let home = self.gateway.is_none().then_some(&site);
        let stock = via.map(|via| via.stock(home, role == Role::Reader, Some(&self.name)));
        let stock = stock.transpose()?.flatten();
        site.add_for(self.gateway.as_deref(), vec![newcomer])?;
        stock.iter().try_for_each(|stock| Identity::set_stock(&self.out, stock))?;
        let (out, node) = (self.out.display(), site.settings()?.vault);
        let next = match role {
            Role::Device => format!("sealmq pub --identity {out} -t TOPIC -m TEXT"),
            Role::Reader => format!("sealmq sub --identity {out} -t FILTER"),
            Role::Gateway => {
                let cloud = site.stock(Side::Cloud).ok().flatten();
                let cloud = cloud.map(|it| format!(" --cloud {}", sealmq_node::stock_url(&it)));
                format!("sealmq init --site DIR --join {out}{}", cloud.unwrap_or_default())
            }
            _ if self.gateway.is_some() => {
                format!("connect to that gateway, with the files in {out}")
            }
            _ if own => format!("connect with its own certificate and key, trusting {out}/ca.pem"),
            _ => format!(
                "mosquitto_pub -h {} -p {} --cafile {out}/ca.pem --cert {out}/cert.pem --key {out}/key.pem -t TOPIC -m TEXT",
                node.host, node.port
            ),
        };
        println!(
            "added {role} {}; keep {out} secret, and move it to where it is needed",
            self.name
        );
        stock.iter().for_each(|stock| println!("{}", via::describe(stock)));
        println!("next: {next}");
        Ok(())
    }
}

impl Suites {
    fn chosen(&self) -> Vec<Suite> {
        Suite::ALL.into_iter().filter(|suite| self.suite.concat().contains(suite)).collect()
    }
}

impl Change {
    pub fn run(self) -> Result<()> {
        self.site.open()?.admin(&Command::Change {
            name: self.name.clone(),
            topics: self.topic,
            suites: self.suites.chosen(),
        })?;
        println!("changed {}", self.name);
        Ok(())
    }
}

impl Revoke {
    pub fn run(self) -> Result<()> {
        self.site.open()?.admin(&Command::Revoke(self.name.clone()))?;
        println!("revoked {}; other nodes learn of it as soon as they are connected", self.name);
        Ok(())
    }
}

impl Rotate {
    pub fn run(self) -> Result<()> {
        self.site.open()?.admin(&Command::Rotate(self.name))?;
        println!("rotated; each device and reader follows as soon as it is connected");
        Ok(())
    }
}

impl Channel {
    pub fn run(self) -> Result<()> {
        let Self { filter, site, suite, per_reader, needs_lease } = self;
        site.open()?.admin(&Command::SetChannel(policy::Channel {
            filter: filter.clone(),
            suite,
            per_reader,
            needs_lease,
        }))?;
        println!("set the channel {filter}");
        Ok(())
    }
}
