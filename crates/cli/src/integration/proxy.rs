//! `proxy`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use sealmq_client::ReaderOptions;
use sealmq_proxy::Listeners;

use crate::serving;
use crate::shared::{self, IdentityFlags};

/// MQTT's own port, which clients try by default.
const PORT: u16 = 1883;

#[derive(Args)]
pub struct Proxy {
    #[command(flatten)]
    identity: IdentityFlags,
    /// A second identity, so that clients can both publish as a device and subscribe as a reader
    #[arg(long, value_name = "DIR")]
    with: Option<PathBuf>,
    /// The loopback port for clients [default: 1883, or none with --socket]
    #[arg(long, value_name = "PORT")]
    listen: Option<u16>,
    /// A Unix socket for clients
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Also pass on messages from unmodified clients, for which only the broker vouches
    #[arg(long)]
    attested: bool,
}

impl Proxy {
    pub fn run(self) -> Result<()> {
        serving::prepare();
        let port = self.listen.or(self.socket.is_none().then_some(PORT));
        let listeners = Listeners::bind(port, self.socket.as_deref())?;
        let address = self.identity.route()?;
        let options = ReaderOptions { address, attested: self.attested, ..Default::default() };
        let folders = [Some(&*self.identity.identity), self.with.as_deref()];
        let proxy =
            sealmq_proxy::Proxy::open(&Vec::from_iter(folders.into_iter().flatten()), options)?;
        let interrupted = shared::interrupted()?;
        serving::say_ready(&format!("MQTT for this user on {listeners}"));
        proxy.run(&listeners, &interrupted)
    }
}
