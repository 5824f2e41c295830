//! A running node's state, from both of its parts.

use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow, bail};
use sealmq_vault::admin::{Answer, Command};
use serde::Serialize;

use crate::Site;
use crate::site::{ADMIN_SOCKET, STATUS_SOCKET};

/// What `sealmq status` shows.
#[derive(Debug, Clone, Serialize)]
pub struct Status {
    /// The vault's state.
    pub vault: sealmq_vault::admin::Status,
    /// The broker's.
    pub broker: sealmq_broker::Status,
    /// Their process ids.
    pub pids: Pids,
}

/// The process ids of a node's parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Pids {
    /// The vault's.
    pub vault: u32,
    /// The broker's.
    pub broker: u32,
}

impl Site {
    /// Asks the running node.
    pub fn status(&self) -> Result<Status> {
        let (Ok(broker), Ok(vault)) = (self.connect(STATUS_SOCKET), self.connect(ADMIN_SOCKET))
        else {
            bail!(
                "the node is not running\nhint: start it with `sealmq up --site {}`",
                self.folder().display()
            );
        };
        let pids = Pids { vault: peer(vault)?, broker: peer(broker.try_clone()?)? };
        let Answer::Status(vault) = self.admin(&Command::Status)? else {
            bail!("the vault gave no status")
        };
        broker.set_read_timeout(Some(std::time::Duration::from_secs(10)))?;
        let broker = serde_json::from_reader(std::io::BufReader::new(broker))
            .map_err(|error| anyhow!("the broker gave no status: {error}"))?;
        Ok(Status { vault: *vault, broker, pids })
    }
}

#[cfg(target_os = "linux")]
fn peer(socket: UnixStream) -> Result<u32> {
    Ok(rustix::net::sockopt::socket_peercred(socket)?.pid.as_raw_pid() as u32)
}

/// Other systems do not say who is at the other end.
#[cfg(not(target_os = "linux"))]
fn peer(_: UnixStream) -> Result<u32> {
    Ok(0)
}
