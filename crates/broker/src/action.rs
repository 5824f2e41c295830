//! What a core and its driver say to each other.

use std::io;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use sealmq_mqtt::Stock;
use sealmq_store::{Disk, Position, replace_whole};
use sealmq_wire::access::Site;

use crate::state::journal::CHECKPOINT;
use crate::{Error, Outbox};

/// Names a client's connection, a link to another broker or the vault link. None is ever reused, and a core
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

/// One of a node's two links to other brokers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// To the parent node, or to the stock cloud broker in its place.
    Up,
    /// To the stock ward broker.
    Ward,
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
    /// Connect to another broker, then call [`Core::link_connected`](crate::Core::link_connected)
    /// or [`Core::link_failed`](crate::Core::link_failed). There is one at a time for each side.
    Dial(Box<Dial>),
    /// Serve new TLS connections with this site's key and certificates.
    Site(Box<Site>),
    /// Stop: the core can keep no more promises.
    Fatal(Error),
}

/// What it takes to reach another broker.
#[derive(Debug, Clone)]
pub struct Dial {
    /// Which link it is for.
    pub side: Side,
    /// The address to try, the CAs, and this node's certificate and key.
    pub broker: Stock,
    /// Whether the link is TLS.
    pub tls: bool,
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
    /// The outer error is a write that can be tried again, and the inner one a sync that cannot.
    pub(crate) log: io::Result<io::Result<Position>>,
    pub(crate) checkpoint: Option<io::Result<Position>>,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Up, Self::Ward];

    /// The client id of `node` at a stock broker: 23 letters and digits, which every broker has to
    /// accept [MQTT-3.1.3-5].
    pub fn client_id(self, node: &str) -> String {
        let kind = if self == Self::Up { 'C' } else { 'W' };
        format!("sealmq{kind}{}", hex::encode(&digest(&SHA256, node.as_bytes()).as_ref()[..8]))
    }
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
        let log = self.log.map_or(Ok(Ok(0)), sealmq_store::SyncJob::attempt);
        // A checkpoint describes the log up to its position, so that much must be durable first.
        let checkpoint =
            self.checkpoint.filter(|_| matches!(log, Ok(Ok(_)))).map(|(disk, position, bytes)| {
                replace_whole(&*disk, CHECKPOINT, &bytes).map(|()| position)
            });
        SyncDone { log, checkpoint }
    }
}
