//! How a reader is set up.

use std::time::Duration;

use sealmq_seal::{Secret, sign};
use sealmq_wire::{MemberId, versioned};

use crate::Address;

/// How a [`Reader`](crate::Reader) is opened.
#[derive(Debug, Clone)]
pub struct ReaderOptions {
    /// Where to connect.
    pub address: Address,
    /// How long opening keeps trying to reach the node. The default is 10 s.
    pub patience: Duration,
    /// Whether to go on from where this identity last stopped on these filters. It is the default.
    /// Without it, the reader starts from the retained values and keeps nothing.
    pub resume: bool,
    /// Readers with different names have positions of their own, even on the same filters.
    pub name: Option<String>,
    /// Whether to take messages from unmodified clients, for which only the broker vouches.
    pub attested: bool,
    /// Whether to subscribe at QoS 0, so that a slow reader skips messages and stays current.
    pub best_effort: bool,
    /// Whether to take envelopes over the node's plain listener if it has one. It is the default.
    pub lane: bool,
    /// Whether to be told of gateways' security events.
    pub security: bool,
    /// With `(k, n)`, this is the k-th of n readers, from 1, that divide the devices among them.
    pub share: Option<(u32, u32)>,
    /// A key under which to keep the identity's own keys. See [`Identity::open_locked`](crate::Identity::open_locked).
    pub lock: Option<Secret>,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        let patience = Duration::from_secs(10);
        Self {
            address: Address::default(),
            patience,
            resume: true,
            name: None,
            attested: false,
            best_effort: false,
            lane: true,
            security: false,
            share: None,
            lock: None,
        }
    }
}

impl ReaderOptions {
    /// What tells one of an identity's read positions from another.
    pub(crate) fn session_name(&self, filters: &[String]) -> String {
        let filters: std::collections::BTreeSet<_> = filters.iter().collect();
        let mut bytes = versioned::encode(&(filters, self.attested, self.best_effort));
        bytes.extend(self.share.iter().flat_map(versioned::encode));
        bytes.extend(self.name.iter().flat_map(|name| versioned::encode(&(0u8, name))));
        hex::encode(&sign::digest(&bytes)[..8])
    }

    /// Whether `device` is in this reader's share. Devices' numbers are random.
    pub(crate) fn takes(&self, device: MemberId) -> bool {
        self.share.is_none_or(|(share, shares)| device % shares + 1 == share)
    }
}
