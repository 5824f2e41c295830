//! MQTT 3.1.1 and 5 packets, and the TLS link that carries them.
//!
//! Packets borrow from the bytes they were read from, and are written to the caller's buffer.
//! The same types serve clients and servers:
//!
//! ```
//! use sealmq_mqtt::{Frame, Packet, Publish, QoS, Version};
//!
//! let sent = Publish { qos: QoS::AtLeastOnce, id: 7, ..Publish::new("ward/bed1/ecg", b"beat") };
//! let mut bytes = Vec::new();
//! sent.encode(Version::V5, &mut bytes)?;
//!
//! let frame = Frame::parse(&bytes, 1024)?.expect("the packet is whole");
//! assert_eq!(frame.size, bytes.len());
//! assert_eq!(Packet::decode(frame, Version::V5)?, Packet::Publish(sent));
//! # Ok::<(), sealmq_mqtt::Error>(())
//! ```
//!
//! [`Link`] moves those bytes over TCP or TLS, and [`tls`] builds its configurations.

#![forbid(unsafe_code)]

mod buffer;
mod codec;
mod connect;
mod dial;
mod frame;
mod keep_alive;
mod link;
mod packet;
mod properties;
mod publish;
mod reason;
mod records;
mod stock;
mod subscribe;
pub mod tls;
mod types;

pub use buffer::Buffer;
pub use connect::{ConnAck, Connect, Will};
pub use dial::dial;
pub use frame::{Frame, MAX_PACKET_SIZE};
pub use keep_alive::{KeepAlive, Pulse};
pub use link::{Flow, Link, Scratch};
pub use packet::{Notice, Packet};
pub use properties::{Properties, Property, PropertyList};
pub use publish::{Ack, AckKind, Publish};
pub use reason::Reason;
pub use rustls;
pub use stock::{Abilities, Stock};
pub use subscribe::{RetainHandling, SubAck, Subscribe, SubscribeOptions, Unsubscribe};
pub use types::{Error, QoS, Version};
