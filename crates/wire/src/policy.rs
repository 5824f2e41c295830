//! The one document that says who belongs to a site and what each may do, and the part of it that
//! a reader gets.

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::access::Role;
use crate::{MemberId, Micros, Suite};

/// The authority's Ed25519 public key, which is its own fingerprint.
pub type SiteId = [u8; 32];

/// The longest name of an identity.
pub const MAX_NAME: usize = 64;

/// What the authority signs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Rises with every change and every renewal.
    pub version: u64,
    /// When nodes start to raise an alarm unless the policy has been renewed.
    pub lease_ends: Micros,
    /// When the operator last asked every node to rotate its keys.
    pub rotated: Micros,
    /// Every identity, revoked ones included, so that no id is used twice.
    pub members: Vec<Member>,
    /// Settings for the topics that do not use the defaults. The first match applies.
    pub channels: Vec<Channel>,
    /// When those, or the failover groups, were last set.
    pub channels_set: Micros,
    /// Groups of gateways, in order of preference, that stand in for one another. A gateway belongs
    /// to the first that names it; the others record whom it once spoke for.
    pub failover: Vec<Vec<MemberId>>,
}

/// One identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its number in envelopes.
    pub id: MemberId,
    /// Its name, unique among those that are not revoked.
    pub name: String,
    /// What it is for.
    pub role: Role,
    /// The node that added it. The authority is its own home.
    pub home: MemberId,
    /// What it may publish, read or, for a gateway, carry.
    pub topics: Vec<String>,
    /// What a device or client could once publish, so that readers accept what it sent then.
    pub former_topics: Vec<String>,
    /// The suites that a device may use.
    pub suites: Vec<Suite>,
    /// How often its rights have changed. A change names the revision that it replaces, so a
    /// replayed one does nothing.
    pub revision: u32,
    /// Its public keys, once it has enrolled.
    pub keys: Option<PublicKeys>,
    /// Whether it has been revoked, which is final.
    pub revoked: bool,
}

/// The keys that an identity made for itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKeys {
    /// Ed25519.
    pub signing: [u8; 32],
    /// P-256, as an uncompressed point.
    pub tls: Vec<u8>,
    /// X-Wing. Empty for a device, which uses a new key for each secret that it is sent.
    pub wrapping: Vec<u8>,
}

/// How the readings on some topics are resealed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    /// The topics.
    pub filter: String,
    /// The suite.
    pub suite: Suite,
    /// Whether each reader gets its own copy, under its own key.
    pub per_reader: bool,
    /// Whether a gateway stops resealing, leaving readings in devices' spools, once the policy's
    /// lease has run out.
    pub needs_lease: bool,
}

/// A change that a node asks the authority to make.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Amendment {
    /// Adds an identity.
    Add(Member),
    /// Records the keys with which an identity enrolled.
    Enrol(MemberId, PublicKeys),
    /// Revokes an identity, and all that a gateway added.
    Revoke(MemberId),
    /// Replaces an identity's rights.
    Change {
        /// The identity.
        id: MemberId,
        /// The revision that this replaces.
        revision: u32,
        /// Its new topics.
        topics: Vec<String>,
        /// Its new suites.
        suites: Vec<Suite>,
    },
}

/// The part of the policy that one reader needs. The authority signs it too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// The version of the policy that it was taken from.
    pub version: u64,
    /// The reader.
    pub reader: MemberId,
    /// What the reader may read.
    pub topics: Vec<String>,
    /// The gateways that may seal on those topics.
    pub gateways: Vec<ViewGateway>,
    /// The devices and clients that may publish on them.
    pub sources: Vec<ViewSource>,
}

/// A gateway, as a reader knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewGateway {
    /// Its number.
    pub id: MemberId,
    /// Its name.
    pub name: String,
    /// The Ed25519 key that signs its batches and wraps, or `None` once it is revoked.
    pub signing: Option<[u8; 32]>,
}

/// A device or client, as a reader knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewSource {
    /// Its number.
    pub id: MemberId,
    /// Its name.
    pub name: String,
    /// Whether it is an unmodified client, for which only the broker vouches.
    pub attested: bool,
    /// What it may publish, or once could.
    pub topics: Vec<String>,
    /// The gateways that may speak for it.
    pub gateways: Vec<MemberId>,
}

/// Whether `name` may name an identity. Names appear in topics, client ids and certificates.
pub fn is_valid_name(name: &str) -> bool {
    name.len() <= MAX_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}
