//! Publish and read sealed readings.
//!
//! Both ends start from an identity folder, which `sealmq device add` or `sealmq reader add` wrote.
//! It enrols on first use, and then holds the identity's keys, spool and read position.
//!
//! A [`Device`] seals each reading, keeps it on disk until the gateway's receipt, and reconnects by
//! itself:
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let device = sealmq_client::Device::open("bed4")?;
//! device.publish("ward1/bed4/spo2", b"97")?;
//! device.flush(Duration::from_secs(30))?; // It is now on the gateway's disk.
//! # Ok::<(), sealmq_client::Error>(())
//! ```
//!
//! A [`Reader`] verifies and opens, drops duplicates, reports gaps and resumes where it stopped:
//!
//! ```no_run
//! use sealmq_client::{Event, Reader};
//!
//! let mut reader = Reader::open("station", &["ward1/#"])?;
//! loop {
//!     match reader.recv()? {
//!         Event::Message(message) => println!("{} bytes from {}", message.payload.len(), message.source),
//!         Event::Notice(notice) => eprintln!("{notice}"),
//!     }
//! }
//! # Ok::<(), sealmq_client::Error>(())
//! ```
//!
//! Each is a thin driver around a session in [`sans_io`], which touches no socket or clock.

#![forbid(unsafe_code)]

mod claim;
mod clock;
mod connection;
mod device;
mod enrol;
mod error;
mod identity;
mod reader;
mod route;

pub use device::{Calibration, Choice, Delivery, Device, DeviceOptions, DeviceStatus};
pub use error::Error;
pub use identity::{Credentials, Identity};
pub use reader::{Event, Gap, Gateway, Message, Notice, Reader, ReaderCounters, ReaderOptions};
pub use route::Address;
pub use sealmq_mqtt::{Abilities, Stock};
pub use sealmq_wire::bulletin::{GatewayStatus, Health, SecurityEvent, Threat};
pub use sealmq_wire::envelope::Origin;
pub use sealmq_wire::{MAX_PAYLOAD, Refusal, Suite};

/// The protocol logic alone, for simulations, load generators and other transports. Each session
/// takes packets and the time, and appends the bytes to send to the caller's buffer.
pub mod sans_io {
    pub use crate::clock::Now;
    pub use crate::device::DeviceSession;
    pub use crate::enrol::Enrolment;
    pub use crate::reader::{Lane, ReaderSession};
    pub use crate::route::Via;
}
