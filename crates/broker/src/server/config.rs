//! How a server is set up.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use sealmq_mqtt::Stock;
use serde::{Deserialize, Serialize};

use crate::{Error, Limits, Mode, Retention, Settings};

/// What [`Server::bind`](crate::Server::bind) needs. Start from [`sealed`](Self::sealed) or
/// [`open`](Self::open).
#[derive(Debug, Clone)]
pub struct Config {
    /// Whether there is a vault.
    pub mode: Mode,
    /// The log's folder. Only open mode can do without.
    pub data: Option<PathBuf>,
    /// The mutual TLS listener, for MQTT and MQTT over WebSocket. Sealed mode only.
    pub tls: Option<SocketAddr>,
    /// The plain TCP listener. In open mode it must be on loopback, and also takes WebSocket.
    pub plain: Option<SocketAddr>,
    /// Web origins, such as `https://ward.example`, whose pages may connect. Pages from loopback,
    /// and from the TLS listener's own host name, always may.
    pub websocket_origins: Vec<String>,
    /// The number of worker threads; one for each core if `None`.
    pub workers: Option<NonZeroUsize>,
    /// How long a worker that has little to do lets input gather before it looks again. It saves
    /// wake-ups, where the vault's pace hides the delay.
    pub rest: Duration,
    /// What peers may ask for.
    pub limits: Limits,
    /// How much of the log is kept.
    pub retention: Retention,
    /// A stock broker that devices and readers use, and that this node attaches to as a client.
    pub ward: Option<Stock>,
    /// A stock broker that takes the place of the parent node.
    pub cloud: Option<Stock>,
}

/// Where a server listens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    /// The mutual TLS listener.
    pub tls: Option<SocketAddr>,
    /// The plain TCP listener.
    pub plain: Option<SocketAddr>,
}

impl Config {
    /// A node's broker, with its log in `data` and a TLS listener.
    pub fn sealed(data: impl Into<PathBuf>, tls: SocketAddr) -> Self {
        Self {
            mode: Mode::Sealed,
            data: Some(data.into()),
            tls: Some(tls),
            plain: None,
            ..Self::open(tls)
        }
    }

    /// An anonymous broker that keeps nothing on disk.
    pub fn open(plain: SocketAddr) -> Self {
        Self {
            mode: Mode::Open { deny: Vec::new() },
            data: None,
            tls: None,
            plain: Some(plain),
            websocket_origins: Vec::new(),
            workers: None,
            rest: Duration::ZERO,
            limits: Limits::default(),
            retention: Retention::default(),
            ward: None,
            cloud: None,
        }
    }

    /// Says whether a broker could start with this, short of opening its folder and its ports.
    pub fn check(&self) -> Result<(), Error> {
        self.settings(None).check()?;
        let problem = match self.mode {
            Mode::Sealed if self.data.is_none() => {
                "a receipt promises a disk, so give a data folder"
            }
            Mode::Open { .. } if self.tls.is_some() => {
                "open mode has no vault to give it a certificate, so use the plain listener"
            }
            Mode::Open { .. } if !self.plain.is_some_and(|plain| plain.ip().is_loopback()) => {
                "open mode lets anyone in, so listen on a loopback address such as 127.0.0.1"
            }
            _ => return Ok(()),
        };
        Err(Error::Settings(problem.into()))
    }

    pub(super) fn settings(&self, lane_port: Option<u16>) -> Settings {
        let Self { mode, limits, retention, ward, cloud, .. } = self.clone();
        Settings { mode, limits, retention, lane_port, ward, cloud }
    }
}
