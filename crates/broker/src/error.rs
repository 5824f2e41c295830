//! Why a broker cannot start or go on.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

/// A failure that stops the broker. A peer's faults are never one of these.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The configuration contradicts itself.
    #[error("the broker's settings cannot work: {0}")]
    Settings(String),
    /// A listener could not be bound.
    #[error("cannot listen on {0}: {1}\nhint: stop whatever uses that port, or choose another")]
    Listen(SocketAddr, Arc<io::Error>),
    /// The data folder could not be opened, or another broker has it.
    #[error("cannot use the data folder {0}: {1}\nhint: give each broker a folder of its own")]
    Folder(PathBuf, Arc<io::Error>),
    /// The disk failed in a way that makes further promises unsafe.
    #[error(
        "the broker's log failed: {0}\nhint: check the disk, then start again; \
         everything that was acknowledged had been synced"
    )]
    Disk(Arc<io::Error>),
    /// The data folder was written by a later release.
    #[error("the data folder holds a record of format {0}, unknown here\nhint: upgrade sealmq")]
    Format(u8),
    /// The system refused a thread, a poller or random bytes.
    #[error("the system refused the broker: {0}\nhint: check the limits on files and threads")]
    System(Arc<io::Error>),
    /// One of the broker's threads panicked.
    #[error("a broker thread panicked\nhint: start again, and report the message printed above")]
    Panic,
}

impl Error {
    pub(crate) fn disk(error: io::Error) -> Self {
        Self::Disk(Arc::new(error))
    }

    pub(crate) fn system(error: io::Error) -> Self {
        Self::System(Arc::new(error))
    }
}
