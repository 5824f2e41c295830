//! What a broker tells its operator.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A broker at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Whether it serves. In sealed mode, that starts with the vault's first table.
    pub ready: bool,
    /// Whether a vault is attached.
    pub vault_attached: bool,
    /// Clients that have logged in.
    pub connections: usize,
    /// Sessions, connected or not.
    pub sessions: usize,
    /// Retained values.
    pub retained: usize,
    /// Publishers that are not being read, because the vault, the disk or the quota is behind.
    pub paused: usize,
    /// The size of the log.
    pub log_bytes: u64,
    /// Totals since it started.
    pub counters: Counters,
    /// The bridge, if the node has a parent or a stock cloud broker.
    pub uplink: Option<UplinkStatus>,
    /// The link to a stock ward broker, if there is one.
    #[serde(default)]
    pub ward: Option<UplinkStatus>,
    /// What needs attention.
    pub alarms: Vec<Alarm>,
}

/// Totals since a broker started.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// PUBLISH packets received, control messages included.
    pub received: u64,
    /// Messages appended to the log, not counting control messages, bulletins and heartbeats.
    pub stored: u64,
    /// PUBLISH packets sent to subscribers and up the bridge.
    pub delivered: u64,
    /// Envelopes that were already stored, and were only confirmed again.
    pub duplicates: u64,
    /// Logins, subscriptions, publishes and packets that were refused, by reason.
    pub refusals: BTreeMap<String, u64>,
    /// QoS 0 messages not sent to a stalled subscriber, or up a bridge that was down.
    pub dropped_qos0: u64,
    /// Deliveries that retention removed from the log before their subscriber came for them.
    pub expired: u64,
    /// Messages of shared subscriptions that the chosen member still lacked when its session ended.
    pub lost_shared: u64,
    /// Wills that the vault had not sealed when the broker stopped.
    pub lost_wills: u64,
    /// Deliveries dropped because the publisher's own expiry interval ran out.
    pub timed_out: u64,
    /// Deliveries dropped because they were over the receiver's Maximum Packet Size, or this node's.
    pub oversize: u64,
    /// Values that were delivered but not retained, because the limit was reached.
    pub not_retained: u64,
    /// Messages that the parent node or a stock broker refused for good.
    pub refused_by_parent: u64,
    /// Bytes of the log that were found torn, decayed or missing.
    pub damaged_bytes: u64,
    /// Envelopes that were sent again from the log, to readers that had missed them.
    #[serde(default)]
    pub resent: u64,
    /// Syncs of the log, each of which confirms a group of messages.
    pub syncs: u64,
}

/// A link to another broker: the parent node, or a stock one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UplinkStatus {
    /// The parent's host and port.
    pub address: String,
    /// Whether the parent has accepted the connection.
    pub connected: bool,
    /// The length of the log from the oldest message that the parent has not acknowledged.
    pub queued_bytes: u64,
    /// That message's age.
    pub oldest_age_ms: Option<u64>,
    /// Why the last connection ended or failed. Connecting clears it.
    pub last_error: Option<String>,
}

/// Something that needs attention.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    /// What kind of thing.
    pub kind: AlarmKind,
    /// The cause and the next step.
    pub message: String,
}

/// The kinds of [`Alarm`]. A condition's alarm ends with it; an event's stays for a day.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlarmKind {
    /// Condition: no vault is attached.
    VaultDown,
    /// Condition: the log cannot be written, so publishers wait.
    DiskFull,
    /// Condition: the log is at its size limit and none of it may go, so publishers wait.
    QuotaFull,
    /// Condition: the bridge is not connected.
    UplinkDown,
    /// Condition: the bridge is connected, but a message has long gone unacknowledged.
    UplinkStalled,
    /// Condition: the parent refuses one of the bridge's subscriptions.
    DownlinkRefused,
    /// Condition: the link to the stock ward broker is not connected.
    WardDown,
    /// Condition: that link is connected, but a message has long gone unacknowledged.
    WardStalled,
    /// Condition: the stock ward broker refuses one of this node's subscriptions.
    WardRefused,
    /// Condition: the policy is over the stock cloud broker's packet limit.
    PolicyTooLarge,
    /// Condition: the vault's latest certificates are unusable, so earlier ones stay in use.
    BadCertificate,
    /// Event: part of the log was damaged.
    Damage,
    /// Event: retention removed messages that a subscriber had not acknowledged.
    Expired,
    /// Event: a value was not retained.
    RetainedFull,
    /// Event: a message could not be given to the parent or to a stock broker.
    RefusedByParent,
    /// Event: a shared subscription's messages ended with a member's session.
    SharedLost,
    /// Event: a will could not be published.
    WillLost,
}
