//! The processes that `sealmq up` runs.
//!
//! A part's standard input is a socket to the supervisor. On it come its settings, then its end of
//! each new link between broker and vault. When that socket closes the part stops, so no part
//! outlives the supervisor.

mod broker;
mod vault;

use std::fmt;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use broker::run_open;
use sealmq_mqtt::Stock;
use sealmq_seal::Secret;
use sealmq_vault::OutsideTls;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::{Settings, Site, channel};

/// The broker's answer when it has taken new settings. Any other is the reason why not.
pub(crate) const RELOADED: &str = "reloaded";

/// One of a node's processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Holds the keys.
    Vault,
    /// Faces the network.
    Broker,
}

/// A part's first message. The settings are those that the node last accepted, so a file that was
/// broken since cannot keep a part from restarting.
#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    pub settings: String,
    /// For the vault alone: its root key, and the certificates from outside.
    pub secrets: Option<(Secret, OutsideTls)>,
    /// For the broker alone, which cannot read their files: the ward's and the cloud's stock brokers.
    pub stocks: [Option<Stock>; 2],
}

impl Part {
    /// Both, in the order in which they start.
    pub const ALL: [Self; 2] = [Self::Vault, Self::Broker];

    /// Runs this part in this process, which must have no other thread yet.
    pub fn run(self, site: &Site) -> Result<()> {
        if self == Self::Vault {
            crate::sandbox::hide_memory()?;
        }
        // Ctrl-C and systemd signal the whole group; the supervisor stops the parts in order.
        // A limit on the size of files is a full disk, and no reason to die.
        for signal in [SIGHUP, SIGINT, SIGTERM, SIGXFSZ] {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        let control = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        control.local_addr().context("only `sealmq up` can start a part")?;
        let Start { settings, secrets, stocks } = channel::receive(&control)?;
        let mut settings = Settings::parse(&settings)?;
        match self {
            Self::Vault => {
                let (root, outside_tls) = secrets.context("no root key came")?;
                settings.vault.outside_tls = outside_tls;
                vault::run(site, &settings, root, &control)
            }
            Self::Broker => broker::run(site, &settings, stocks, control),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vault => "vault",
            Self::Broker => "broker",
        })
    }
}
