//! The monitor's commands.

mod audit;
mod records;
mod serve;
mod site;
mod user;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::{Args, Subcommand};
use sealmq_monitor::Store;
use sealmq_monitor::access::Actor;
use sealmq_node::Site;

/// Within a site.
const FOLDER: &str = "monitor";

#[derive(Subcommand)]
pub enum Commands {
    /// Run the dashboard, with its alarms and its store
    Monitor(Box<serve::Serve>),
    /// Manage the dashboard's users
    #[command(subcommand)]
    User(user::User),
    /// Verify or export the monitor's audit log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Write the monitor's readings as CSV or FHIR
    Export(records::Readings),
    /// Describe or copy the monitor's store
    #[command(subcommand)]
    Store(records::Folder),
}

/// Where the monitor keeps all it has.
#[derive(Args)]
pub struct StoreFlags {
    /// The node's folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["data", "key_file"])]
    site: Option<PathBuf>,
    /// The folder of a monitor that runs alone
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// That folder's key, which is best kept elsewhere [default: DATA/key]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl Commands {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Monitor(serve) => serve.run(),
            Self::User(user) => user.run(),
            Self::Audit(audit) => audit.run(),
            Self::Export(readings) => readings.run(),
            Self::Store(folder) => folder.run(),
        }
    }
}

impl StoreFlags {
    fn site(&self) -> Result<Option<Site>> {
        self.site.as_deref().map(Site::open).transpose()
    }

    /// Opens a store that exists.
    fn open(&self) -> Result<Store> {
        let folder = self.folder()?;
        let hint = "hint: check the path, or run `sealmq monitor` first";
        ensure!(Store::exists(&folder), "{} holds no monitor's store\n{hint}", folder.display());
        self.open_or_make()
    }

    fn open_or_make(&self) -> Result<Store> {
        if let Some(site) = self.site()? {
            return site_store(&site);
        }
        let folder = self.folder()?;
        let path = self.key_file.clone().unwrap_or(folder.join("key"));
        Store::open(&folder, &Store::key_file(&path, !Store::exists(&folder))?)
    }

    fn folder(&self) -> Result<PathBuf> {
        let folder = self.site()?.map(|site| site.folder().join(FOLDER)).or(self.data.clone());
        folder.ok_or(anyhow!(
            "no monitor is named\nhint: give --site DIR, or --data DIR for one that runs alone"
        ))
    }
}

/// Opens or makes the store of a node's monitor.
pub fn site_store(site: &Site) -> Result<Store> {
    Store::open(&site.folder().join(FOLDER), &site.derived_key("monitor")?)
}

/// Whoever runs the command, for the audit log.
pub fn operator() -> Actor {
    let named = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    Actor::operator(&named.unwrap_or_else(|| rustix::process::getuid().as_raw().to_string()))
}

/// Lets `write` fill a new file that only its owner can read, or else standard output.
fn output<T>(path: Option<&Path>, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let Some(path) = path else { return write(&mut std::io::stdout().lock()) };
    let mut file =
        File::options().write(true).create_new(true).mode(0o600).open(path).map_err(|error| {
            anyhow!("cannot make {}: {error}\nhint: choose a new path for --out", path.display())
        })?;
    let written = write(&mut file).and_then(|result| Ok(file.sync_all().map(|()| result)?));
    written.inspect_err(|_| drop(std::fs::remove_file(path)))
}
