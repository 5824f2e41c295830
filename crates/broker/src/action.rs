//! What a core and its driver say to each other.

use std::io;
use std::sync::Arc;

use sealmq_store::{Disk, Position, replace_whole};
use sealmq_wire::access::{Site, TlsKey, Uplink};

use crate::state::journal::CHECKPOINT;
use crate::{Error, Outbox};

/// Names a client's connection, the uplink or the vault link. None is ever reused, and a core
/// ignores one that has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub(crate) u64);

/// How a client came in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// Mutual TLS. Call [`Core::identify`](crate::Core::identify) before passing on any bytes.
    Tls,
    /// Plain TCP.
    Plain,
}

/// Whether a driver should go on reading a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Go on.
    Continue,
    /// Stop until [`Action::Resume`]. Bytes that are passed in anyway are kept for then.
    Pause,
}

/// Something for the driver to do.
pub enum Action {
    /// Write all of these bytes, then give the outbox back with [`Core::sent`](crate::Core::sent).
    /// The connection is handed nothing more until then.
    Send(ConnId, Outbox),
    /// Close this connection. The core has already forgotten it.
    Close(ConnId),
    /// Read this connection again.
    Resume(ConnId),
    /// Run this job on any thread, and pass its result to [`Core::synced`](crate::Core::synced).
    /// There is one at a time.
    Sync(SyncJob),
    /// Connect to the parent node, then call [`Core::uplink_connected`](crate::Core::uplink_connected)
    /// or [`Core::uplink_failed`](crate::Core::uplink_failed). There is one at a time.
    Dial(Box<Dial>),
    /// Serve new TLS connections with this site's key and certificates.
    Site(Box<Site>),
    /// Stop: the core can keep no more promises.
    Fatal(Error),
}

/// What it takes to reach the parent node.
#[derive(Debug, Clone)]
pub struct Dial {
    /// Its address, its CA and the bridge's certificate.
    pub uplink: Uplink,
    /// The key of that certificate.
    pub key: TlsKey,
}

/// A sync of the log, and sometimes a checkpoint after it.
#[must_use = "nothing is acknowledged until the job has run"]
pub struct SyncJob {
    pub(crate) log: Option<sealmq_store::SyncJob>,
    pub(crate) checkpoint: Option<(Arc<dyn Disk>, Position, Vec<u8>)>,
}

/// The result of a [`SyncJob`].
#[must_use = "nothing is acknowledged until the core has the result"]
pub struct SyncDone {
    pub(crate) log: io::Result<Option<Position>>,
    pub(crate) checkpoint: Option<io::Result<Position>>,
}

impl ConnId {
    /// A small number that no other open connection has, for a driver's tables.
    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

impl SyncJob {
    /// Blocks until the disk has answered.
    pub fn run(self) -> SyncDone {
        let log = self.log.map(sealmq_store::SyncJob::run).transpose();
        // A checkpoint describes the log up to its position, so that much must be durable first.
        let checkpoint = self.checkpoint.filter(|_| log.is_ok()).map(|(disk, position, bytes)| {
            replace_whole(&*disk, CHECKPOINT, &bytes).map(|()| position)
        });
        SyncDone { log, checkpoint }
    }
}
