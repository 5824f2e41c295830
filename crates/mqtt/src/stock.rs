//! Someone else's broker: how to reach it, and what it cannot do.

use std::fmt;
use std::sync::Arc;

use rustls::ClientConfig;
use serde::{Deserialize, Serialize};

use crate::tls::{self, ConfigError};
use crate::{ConnAck, Connect, MAX_PACKET_SIZE, Version};

/// A stock broker. Nothing that it says is trusted.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stock {
    /// Its host name or IP address.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// The hosts and ports of further nodes of the same cluster, to try in turn after a failure.
    pub others: Vec<(String, u16)>,
    /// The CAs that its certificate may chain to, in DER. With none, the link is plain TCP.
    pub cas: Vec<Vec<u8>>,
    /// The client's certificate and then its intermediates, in DER, if it has one.
    pub chain: Vec<Vec<u8>>,
    /// That certificate's key, in DER.
    pub key: Vec<u8>,
    /// The user name.
    pub username: Option<String>,
    /// The password.
    pub password: Option<Vec<u8>>,
    /// Whether it speaks only MQTT 3.1.1.
    pub mqtt311: bool,
    /// What its documentation says that it can do.
    pub abilities: Abilities,
}

/// What a broker can do. MQTT 5 announces these; for 3.1.1 they come from its documentation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Abilities {
    /// The longest packet that it takes.
    pub max_packet: u32,
    /// How many QoS 1 messages may wait for its PUBACK.
    pub receive_maximum: u16,
    /// Whether it takes retained messages.
    pub retain: bool,
}

impl Stock {
    /// An anonymous MQTT 5 broker on plain TCP.
    pub fn new(host: &str, port: u16) -> Self {
        Self {
            host: host.into(),
            port,
            others: Vec::new(),
            cas: Vec::new(),
            chain: Vec::new(),
            key: Vec::new(),
            username: None,
            password: None,
            mqtt311: false,
            abilities: Abilities::default(),
        }
    }

    /// The host and port of each of its nodes.
    pub fn addresses(&self) -> impl Iterator<Item = (&str, u16)> + Clone {
        let others = self.others.iter().map(|(host, port)| (host.as_str(), *port));
        [(self.host.as_str(), self.port)].into_iter().chain(others)
    }

    /// Its version of MQTT.
    pub fn version(&self) -> Version {
        if self.mqtt311 { Version::V311 } else { Version::V5 }
    }

    /// The TLS configuration, unless the link is plain.
    pub fn tls(&self) -> Result<Option<Arc<ClientConfig>>, ConfigError> {
        let config = || tls::client_config(&self.cas, &self.chain, &self.key);
        (!self.cas.is_empty()).then(config).transpose()
    }

    /// A CONNECT packet with its version and login.
    pub fn connect<'a>(&'a self, client_id: &'a str) -> Connect<'a> {
        Connect {
            username: self.username.as_deref(),
            password: self.password.as_deref(),
            ..Connect::new(self.version(), client_id)
        }
    }
}

impl Abilities {
    /// The lesser of these and of what a CONNACK announces.
    pub fn within(self, ack: &ConnAck<'_>) -> Self {
        let announced = ack.properties;
        Self {
            max_packet: self.max_packet.min(announced.maximum_packet_size().unwrap_or(u32::MAX)),
            receive_maximum: self.receive_maximum.min(announced.receive_maximum().unwrap_or(!0)),
            retain: self.retain && announced.retain_available() != Some(false),
        }
    }
}

/// All that MQTT allows.
impl Default for Abilities {
    fn default() -> Self {
        Self { max_packet: MAX_PACKET_SIZE as u32, receive_maximum: u16::MAX, retain: true }
    }
}

/// Leaves out the password and the key.
impl fmt::Debug for Stock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stock({}:{})", self.host, self.port)
    }
}
