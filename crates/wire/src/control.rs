//! The topics that carry sealmq's own messages, and where a broker sends them.
//!
//! Nodes form a tree: each bridges to the node that added it, and the authority is the root. The
//! second level of a control topic names the node that it is for.
//!
//! | Topic | Carries |
//! |---|---|
//! | `_sealmq/NODE/vault/SENDER` | a request to that node's vault |
//! | `_sealmq/NODE/to/NAME/...` | a vault's message to an identity that the node added |
//! | `_sealmq/*/policy` | the signed policy, retained, for every vault |

use alloc::{format, string::String};

use crate::topic::CONTROL_ROOT;

/// Where the authority publishes the policy.
pub const POLICY: &str = "_sealmq/*/policy";

/// What a broker does with a control message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// Hand it to this node's vault, unless that vault published it.
    pub vault: bool,
    /// Publish it here like any message. When false, it goes only to the vault.
    pub publish: bool,
    /// Send it up the bridge, unless it came down the bridge.
    pub up: bool,
}

/// Routes a control topic on `node`, below which are the nodes named in `descendants`.
pub fn route(topic: &str, node: &str, descendants: &[String]) -> Route {
    let mut levels = topic.split('/').skip(1);
    let target = levels.next().unwrap_or_default();
    let request = target == node && levels.next() == Some("vault");
    let local = target == node || target == "*" || descendants.iter().any(|name| name == target);
    Route { vault: request || topic == POLICY, publish: !request, up: !local }
}

/// The topic on which `sender` asks something of `node`'s vault. An empty message there says only
/// that the sender is connected.
pub fn request(node: &str, sender: &str) -> String {
    format!("{CONTROL_ROOT}/{node}/vault/{sender}")
}

/// The sender that a [`request`] topic names.
pub fn request_sender(topic: &str) -> Option<&str> {
    topic.split('/').nth(3)
}

/// A topic, or with wildcards in `what` a filter, for an identity that `node` added.
pub fn inbox(node: &str, name: &str, what: &str) -> String {
    format!("{CONTROL_ROOT}/{node}/to/{name}/{what}")
}

/// The first level of each kind of [`inbox`] subject.
pub mod subject {
    /// The answer to an enrolment.
    pub const WELCOME: &str = "welcome";
    /// The identity's rights and certificate, retained once they have changed.
    pub const CARD: &str = "card";
    /// A device's receipts.
    pub const RECEIPT: &str = "receipt";
    /// The answer to a device's hello. An empty one asks the device to say hello.
    pub const HELLO: &str = "hello";
    /// A device's next secret.
    pub const SECRET: &str = "secret";
    /// A reader's part of the policy, retained.
    pub const VIEW: &str = "view";
    /// `key/GATEWAY_ID/EPOCH/DIGEST`: channel keys wrapped for a reader, retained.
    pub const KEY: &str = "key";
    /// `data/GATEWAY_ID/TOPIC`: a reading that was resealed, or is resent, for this reader alone.
    pub const DATA: &str = "data";
    /// `resent/GATEWAY_ID`: the end of the answer to a reader's request for what it missed.
    pub const RESENT: &str = "resent";
    /// The gateways that stand in for the identity's home.
    pub const ROSTER: &str = "roster";
}

/// The filter over everything that is for `node`.
pub fn everything_for(node: &str) -> String {
    format!("{CONTROL_ROOT}/{node}/#")
}

/// The `what` of an [`inbox`] topic, or `None` for any other topic.
pub fn inbox_subject(topic: &str) -> Option<&str> {
    let mut levels = topic.splitn(5, '/');
    (levels.next()? == CONTROL_ROOT && levels.nth(1)? == "to").then_some(())?;
    levels.nth(1)
}
