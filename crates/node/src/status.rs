//! A running node's state, from both of its parts.

use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow, bail};
use sealmq_broker::UplinkStatus;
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

impl Status {
    /// The node's links to other brokers: `uplink` and `ward`, as far as it has them.
    pub fn links(&self) -> impl Iterator<Item = (&'static str, &UplinkStatus)> {
        let links = [("uplink", &self.broker.uplink), ("ward", &self.broker.ward)];
        links.into_iter().filter_map(|(name, link)| Some((name, link.as_ref()?)))
    }

    /// What needs attention, in either part.
    pub fn alarms(&self) -> impl Iterator<Item = &String> {
        self.vault.alarms.iter().chain(self.broker.alarms.iter().map(|alarm| &alarm.message))
    }

    /// What was not delivered: a name, the count, and the cause in words.
    pub fn undelivered(&self) -> [(&'static str, u64, &'static str); 7] {
        let counters = &self.broker.counters;
        [
            ("expired", counters.expired, "removed by retention before an absent reader came"),
            ("dropped_qos0", counters.dropped_qos0, "QoS 0 dropped"),
            ("timed_out", counters.timed_out, "past their publisher's expiry"),
            ("oversize", counters.oversize, "too large for their reader"),
            ("refused_by_parent", counters.refused_by_parent, "refused by the parent node"),
            ("lost_shared", counters.lost_shared, "lost with a shared subscriber's session"),
            ("lost_wills", counters.lost_wills, "wills lost"),
        ]
    }
}

impl Site {
    /// Asks the running node.
    pub fn status(&self) -> Result<Status> {
        let (Ok(broker), Ok(vault)) = (self.connect(STATUS_SOCKET), self.connect(ADMIN_SOCKET))
        else {
            return Err(self.not_running());
        };
        let pids = Pids { vault: peer(vault)?, broker: peer(broker.try_clone()?)? };
        let vault = self.vault_status()?;
        broker.set_read_timeout(Some(std::time::Duration::from_secs(10)))?;
        let broker = serde_json::from_reader(std::io::BufReader::new(broker))
            .map_err(|error| anyhow!("the broker gave no status: {error}"))?;
        Ok(Status { vault, broker, pids })
    }

    /// Asks the vault, whether or not the node is running.
    pub fn vault_status(&self) -> Result<sealmq_vault::admin::Status> {
        let Answer::Status(status) = self.admin(&Command::Status)? else {
            bail!("the vault gave no status")
        };
        Ok(*status)
    }

    pub(crate) fn not_running(&self) -> anyhow::Error {
        anyhow!(
            "the node is not running\nhint: start it with `sealmq up --site {}`",
            self.folder().display()
        )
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
