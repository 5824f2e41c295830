//! How a reader is set up.

use std::time::Duration;

use sealmq_seal::sign;
use sealmq_wire::versioned;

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
    /// Whether to take messages from unmodified clients, for which only the broker vouches.
    pub attested: bool,
    /// Whether to subscribe at QoS 0, so that a slow reader skips messages and stays current.
    pub best_effort: bool,
    /// Whether to take envelopes over the node's plain listener if it has one. It is the default.
    pub lane: bool,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        let patience = Duration::from_secs(10);
        Self {
            address: Address::default(),
            patience,
            resume: true,
            attested: false,
            best_effort: false,
            lane: true,
        }
    }
}

impl ReaderOptions {
    /// What tells one of an identity's read positions from another.
    pub(crate) fn session_name(&self, filters: &[String]) -> String {
        let filters: std::collections::BTreeSet<_> = filters.iter().collect();
        hex::encode(
            &sign::digest(&versioned::encode(&(filters, self.attested, self.best_effort)))[..8],
        )
    }
}
