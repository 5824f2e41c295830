//! What a vault tells its broker: who it is, and who may do what. The vault derives all of it from
//! the signed policy, which the broker therefore never has to verify.

use alloc::{string::String, vec::Vec};
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::MemberId;

/// A change to the broker's tables. The first on each link has `replace` set and a `site`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// The node's own settings, if they changed.
    pub site: Option<Site>,
    /// Whether every principal that is not in `principals` is removed.
    pub replace: bool,
    /// Principals to add, or to change by name.
    pub principals: Vec<Principal>,
}

/// A node's place in the site, and its TLS identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// This node's name.
    pub node: String,
    /// Its number in envelopes and in the topics of its keys.
    pub id: MemberId,
    /// The filters over what it may carry.
    pub topics: Vec<String>,
    /// The names of all nodes below it.
    pub descendants: Vec<String>,
    /// The key of both the listener and the bridge.
    pub tls_key: TlsKey,
    /// The listener's certificate, in DER.
    pub certificate: Vec<u8>,
    /// What the listener presents in place of those two, if the site has a CA of its own.
    pub listener: Option<TlsIdentity>,
    /// The CA certificates that clients' certificates must chain to, in DER.
    pub client_cas: Vec<Vec<u8>>,
    /// The parent node, unless this one is the root.
    pub uplink: Option<Uplink>,
}

/// How the bridge reaches the parent node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uplink {
    /// The parent's host name or IP address, which its certificate must have.
    pub host: String,
    /// Its TLS port.
    pub port: u16,
    /// The CA certificates that the parent's certificate must chain to, in DER.
    pub cas: Vec<Vec<u8>>,
    /// The bridge's client certificate, in DER.
    pub certificate: Vec<u8>,
    /// The filters that the bridge subscribes to there.
    pub downlink: Vec<String>,
}

/// Someone who may connect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    /// Unique on the node. It holds no `/`.
    pub name: String,
    /// Its number in envelopes.
    pub id: MemberId,
    /// How the broker treats what it publishes.
    pub role: Role,
    /// The P-256 key in its certificate, as an uncompressed point of 65 bytes.
    pub tls_key: Vec<u8>,
    /// The Ed25519 key with which a device logs in to the plain listener.
    pub login_key: Option<[u8; 32]>,
    /// The filters that cover what it may publish, control topics included.
    pub publish: Vec<String>,
    /// The filters that cover what it may subscribe to, control topics included.
    pub subscribe: Vec<String>,
    /// For a gateway: itself and the gateways below it, whose envelopes it may bring.
    pub speaks_for: Vec<MemberId>,
}

/// What an identity is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Publishes sealed readings.
    Device,
    /// Opens readings.
    Reader,
    /// A node.
    Gateway,
    /// An unmodified MQTT client, which publishes plaintext over TLS.
    Client,
    /// Holds a token, and may only ask to enrol. No member of the policy has this role.
    Newcomer,
}

/// A certificate that was issued elsewhere, and its key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsIdentity {
    /// The certificate and then its intermediates, in DER.
    pub chain: Vec<Vec<u8>>,
    /// Its key.
    pub key: TlsKey,
}

/// A private key in DER.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsKey(pub Vec<u8>);

impl fmt::Debug for TlsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TlsKey(..)")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Reader => "reader",
            Self::Gateway => "gateway",
            Self::Client => "client",
            Self::Newcomer => "newcomer",
        })
    }
}
