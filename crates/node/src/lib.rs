//! A node on a real machine: its folder and settings, its supervised and sandboxed processes, and
//! the administrator's way in.
//!
//! Errors here are for an operator to read, so they are [`anyhow`] errors that end in a hint.

#![forbid(unsafe_code)]

pub mod backup;
pub mod parts;
pub mod root_key;
pub mod sandbox;

mod admin;
mod channel;
mod check;
mod file_limit;
mod firmware;
mod handover;
mod init;
mod metrics;
mod passphrase;
mod settings;
mod site;
mod status;
mod stock;
mod storage;
mod supervisor;
mod tls_files;

pub use check::{Finding, Level};
pub use file_limit::raise_file_limit;
pub use handover::Newcomer;
pub use init::Init;
pub use passphrase::Passphrase;
pub use settings::{Settings, VaultBackend};
pub use site::Site;
pub use status::{Pids, Status};
pub use stock::{Mosquitto, Side, StockSettings, url as stock_url};
pub use supervisor::{Reloaded, supervise};
pub use tls_files::TlsFiles;
