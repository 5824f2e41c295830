//! An MQTT 3.1.1 and 5 broker with a durable log, a link to a vault and a bridge to a parent node.
//!
//! [`Core`] is all of the protocol. It takes bytes and the time as arguments and answers with
//! [`Action`]s, so a test or a simulation can drive it by hand. [`Server`] drives one with sockets
//! and threads:
//!
//! ```
//! use sealmq_broker::{Config, Server};
//!
//! let server = Server::bind(Config::open("127.0.0.1:0".parse()?))?;
//! let broker = server.start()?;
//! assert!(broker.addresses().plain.is_some());
//! broker.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `docs/broker.md` is the manual.

#![forbid(unsafe_code)]

mod action;
mod engine;
mod error;
mod outbox;
mod server;
mod settings;
mod state;
mod status;

pub use action::{Action, ConnId, Dial, Reading, Side, SyncDone, SyncJob, Transport};
pub use engine::{Core, STOCK_POLICY};
pub use error::Error;
pub use outbox::Outbox;
pub use server::{Addresses, Config, Handle, Server};
pub use settings::{Limits, Mode, Retention, Settings};
pub use status::{Alarm, AlarmKind, Counters, Status, UplinkStatus};
