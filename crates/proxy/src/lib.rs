//! A local MQTT endpoint that seals what an unmodified client publishes, and opens what it
//! subscribes to. Plaintext crosses only a socket that no other user of the machine can use.
//!
//! One [`Device`] takes every client's messages. Each subscription is a
//! [`Reader`](sealmq_client::Reader) of its own, with its own position.

#![forbid(unsafe_code)]

mod client;
mod feed;
mod listen;
mod peer;
mod serve;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use sealmq_client::{Device, DeviceOptions, Error, Identity, ReaderOptions};
use sealmq_wire::access::Role;
use tracing::{info, warn};

pub use crate::listen::Listeners;
use crate::{client::Client, feed::Feed};

/// A client that subscribes to this gets its readers' notices, as text.
pub const NOTICE_TOPIC: &str = "$sealmq/notice";

/// The longest wait between looks at whether to stop.
const NAP: Duration = Duration::from_millis(100);
const MAX_CLIENTS: usize = 256;
/// How long stopping waits for the last receipts.
const LAST_RECEIPTS: Duration = Duration::from_secs(2);

/// The identities that clients share, and the clients.
pub struct Proxy {
    device: Option<Device>,
    /// Whether the node is turning the device away, so that nothing spooled would ever leave.
    rejected: AtomicBool,
    reader: Option<PathBuf>,
    options: ReaderOptions,
    clients: Mutex<Vec<Arc<Client>>>,
    /// By client id and filter: the feeds whose client left before it had acknowledged everything.
    parked: Mutex<HashMap<(String, String), Feed>>,
}

impl Proxy {
    /// Opens a device's folder, a reader's, or one of each.
    pub fn open(folders: &[&Path], options: ReaderOptions) -> Result<Self> {
        let (mut device, mut reader) = (None, None);
        for folder in folders {
            let identity = Identity::open(folder, &options.address, options.patience)?;
            match identity.credentials().membership.role {
                Role::Device if device.is_none() => {
                    let address = options.address.clone();
                    let options = DeviceOptions { address, ..DeviceOptions::default() };
                    device = Some(Device::open_with(folder, options)?);
                }
                Role::Reader if reader.is_none() => reader = Some(folder.into()),
                role => bail!(
                    "{} is a {role}, and a proxy takes one device and one reader\nhint: run a proxy for each further identity",
                    identity.name()
                ),
            }
        }
        let (rejected, clients, parked) = Default::default();
        Ok(Self { device, rejected, reader, options, clients, parked })
    }

    /// Serves until `stop` is set.
    pub fn run(self, listeners: &Listeners, stop: &AtomicBool) -> Result<()> {
        let served = thread::scope(|scope| {
            let mut accept = {
                let (this, mut problem) = (&self, None);
                move || {
                    for socket in listeners.accept(NAP)? {
                        let Some(client) = this.admit(Client::new(socket)) else { continue };
                        thread::Builder::new().spawn_scoped(scope, move || {
                            serve::serve(this, &client);
                            this.clients.lock().retain(|other| !Arc::ptr_eq(other, &client));
                        })?;
                    }
                    this.watch_device(&mut problem);
                    anyhow::Ok(())
                }
            };
            let mut served = Ok(());
            while served.is_ok() && !stop.load(Ordering::Relaxed) {
                served = accept();
            }
            self.clients.lock().iter().for_each(|client| client.hang_up());
            served
        });
        if let Some(device) = self.device {
            device.flush(LAST_RECEIPTS).unwrap_or_else(|error| warn!("{error}"));
            device.close()?;
        }
        served
    }

    fn admit(&self, client: Client) -> Option<Arc<Client>> {
        let mut clients = self.clients.lock();
        if clients.len() >= MAX_CLIENTS {
            warn!("refused a connection: {MAX_CLIENTS} clients are connected");
            return None;
        }
        clients.push(Arc::new(client));
        clients.last().cloned()
    }

    /// Logs what clients cannot be told, since their messages were acknowledged from the spool.
    fn watch_device(&self, told: &mut Option<String>) {
        let Some(device) = &self.device else { return };
        let outcome = device.flush(Duration::ZERO);
        self.rejected.store(matches!(outcome, Err(Error::NotAccepted(_))), Ordering::Relaxed);
        match outcome {
            Ok(()) | Err(Error::Undelivered { .. } | Error::NotAccepted(_)) => {}
            Err(error) => warn!("{error}"),
        }
        let problem = device.status().problem;
        match (std::mem::replace(told, problem), told) {
            (None, Some(problem)) => warn!("not connected to the gateway: {problem}"),
            (Some(_), None) => info!("connected to the gateway again"),
            _ => {}
        }
    }
}
