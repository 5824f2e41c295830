//! The flags and small habits that several commands have.

mod broker_flags;
pub mod via;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use anyhow::Result;
pub use broker_flags::{BrokerFlags, CloudFlags};
use clap::Args;
use sealmq_client::{Address, Identity};
use sealmq_node::Site;
use sealmq_wire::Micros;
use signal_hook::consts::{SIGINT, SIGTERM};

#[derive(Args)]
pub struct SiteFlag {
    /// The node's folder
    #[arg(long, value_name = "DIR")]
    pub site: PathBuf,
}

#[derive(Args)]
pub struct IdentityFlags {
    /// The identity's folder, from `sealmq device add` or `sealmq reader add`
    #[arg(long, value_name = "DIR")]
    pub identity: PathBuf,
    #[command(flatten)]
    broker: BrokerFlags,
    /// The node's plain port: a device connects there in place of TLS, and a reader takes its
    /// envelopes there in place of the port that the node announces
    #[arg(long, value_name = "PORT")]
    plain_port: Option<u16>,
}

impl SiteFlag {
    pub fn open(&self) -> Result<Site> {
        Site::open(&self.site)
    }
}

impl IdentityFlags {
    /// The flags amend the identity's stock broker, name a new one, or say where its node has moved.
    pub fn route(&self) -> Result<Address> {
        let (flags, stored) = (self.broker.settings(), Identity::stock(&self.identity)?);
        let plain_port = self.plain_port;
        Ok(if stored.is_some() || flags.is_stock() {
            anyhow::ensure!(
                plain_port.is_none(),
                "--plain-port is a node's, and this goes through a stock broker\nhint: leave it out"
            );
            Address { stock: flags.amend(stored, Path::new(""))?, ..Address::default() }
        } else {
            Address { host: flags.host, port: flags.port, plain_port, ..Address::default() }
        })
    }
}

/// Parses a positive number of seconds.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0 && *seconds <= 1e9);
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds above 0, such as 5 or 0.5")
}

/// A time as RFC 3339, in UTC.
pub fn date(time: Micros) -> String {
    // A sender chooses its times, and the format ends with the year 9999.
    humantime::format_rfc3339_seconds(
        SystemTime::UNIX_EPOCH + Duration::from_micros(time.min(253_402_300_799_000_000)),
    )
    .to_string()
}

/// A number of bytes in SI units, such as 1.5 MB.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// A flag that the first SIGINT or SIGTERM sets. A second ends the process.
pub fn interrupted() -> Result<Arc<AtomicBool>> {
    let flag = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, flag.clone())?;
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}

/// Prints a result as JSON, or as the text that `text` makes.
pub fn print<T: serde::Serialize>(
    value: &T,
    json: bool,
    text: impl FnOnce(&T) -> String,
) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(value)? } else { text(value) };
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}

/// Makes a pipe hold 1 MB in place of 64 KB, so that each read or write moves a whole batch.
pub fn widen_pipe(pipe: impl std::os::fd::AsFd) {
    // It may not be a pipe at all.
    #[cfg(target_os = "linux")]
    rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20).ok();
}
