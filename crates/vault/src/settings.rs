//! What an operator may tune.

use alloc::{string::String, vec::Vec};
use core::num::NonZeroUsize;

use sealmq_wire::access::TlsIdentity;
use sealmq_wire::{DAY, Micros};
use serde::{Deserialize, Serialize};

/// A vault's settings. They are read at each start, and none of them is stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The host name or IP address at which others reach this node.
    pub host: String,
    /// Further names for its certificate.
    pub other_hosts: Vec<String>,
    /// Its TLS port.
    pub port: u16,
    /// Where the parent node is, if it has moved since this one joined.
    pub uplink: Option<(String, u16)>,
    /// How long a policy that this node signs stays current.
    pub lease: Micros,
    /// How long a token works.
    pub token_life: Micros,
    /// How long a certificate is valid. It is renewed after a twelfth of that.
    pub certificate_life: Micros,
    /// The age at which a device secret is renewed.
    pub device_secret_age: Micros,
    /// The age at which the channel keys are replaced.
    pub channel_key_age: Micros,
    /// The bytes sealed after which they are replaced.
    pub channel_key_volume: u64,
    /// How many devices' secrets, and how many streams' keys, are kept in memory.
    pub cached_keys: NonZeroUsize,
    /// What the site's own CA has issued.
    pub outside_tls: OutsideTls,
}

/// Certificates from a CA other than the node's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideTls {
    /// The CAs, in DER, that the node and the identities that it added trust beside its own.
    pub cas: Vec<Vec<u8>>,
    /// What the listener presents.
    pub listener: Option<TlsIdentity>,
    /// Why newer files could not be used, which is raised as an alarm.
    pub problem: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            other_hosts: Vec::new(),
            port: 8883,
            uplink: None,
            lease: DAY,
            token_life: 7 * DAY,
            certificate_life: 360 * DAY,
            device_secret_age: 7 * DAY,
            channel_key_age: DAY,
            channel_key_volume: 64_000_000_000,
            cached_keys: const { NonZeroUsize::new(32_768).unwrap() },
            outside_tls: OutsideTls::default(),
        }
    }
}
