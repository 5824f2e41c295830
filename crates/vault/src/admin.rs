//! What an administrator can ask of a vault. No answer holds a payload key or a reading.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use sealmq_seal::Secret;
use sealmq_seal::enrol::{Membership, Token};
use sealmq_wire::access::Role;
use sealmq_wire::bulletin::{GatewayStatus, Health, SecurityEvent, Threat};
use sealmq_wire::message::Card;
use sealmq_wire::policy::{self, Channel, MAX_NAME, PublicKeys};
use sealmq_wire::{Micros, Refusal, Suite, topic};
use serde::{Deserialize, Serialize};

/// A command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    /// Adds identities, all or none.
    Add(Vec<NewMember>),
    /// Replaces an identity's topics, its suites, or both.
    Change {
        /// The identity.
        name: String,
        /// Its new topics, unless empty.
        topics: Vec<String>,
        /// Its new suites, unless empty.
        suites: Vec<Suite>,
    },
    /// Revokes an identity. It takes effect on this node before the answer.
    Revoke(String),
    /// Rotates one identity's secret and certificate, or else everything on this node; on the
    /// authority, everything on every node.
    Rotate(Option<String>),
    /// Sets how some topics are resealed. Only the authority can.
    SetChannel(Channel),
    /// Replaces the certificates that come from outside, until the vault next starts.
    SetOutsideTls(crate::OutsideTls),
    /// Describes every identity, or the one named.
    List(Option<String>),
    /// Describes the vault.
    Status,
    /// Makes these gateways stand in for one another, in this order. One alone leaves its group.
    /// Only the authority can.
    SetFailover(Vec<String>),
    /// Replaces the settings, until the vault next starts.
    Reload(Box<crate::Settings>),
    /// Adds identities that will connect to the gateway with this name. Only the authority can.
    AddAt(String, Vec<NewMember>),
}

/// An identity to add.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewMember {
    /// Its name.
    pub name: String,
    /// Its role.
    pub role: Role,
    /// What it may publish, read or carry.
    pub topics: Vec<String>,
    /// The suites that a device may use. Empty means all.
    pub suites: Vec<Suite>,
    /// Its keys, if it cannot enrol by itself. It then gets a card in place of a token.
    pub keys: Option<PublicKeys>,
    /// The first secret of a device that is given its keys.
    pub preshared: Option<Secret>,
    /// When the certificate expires, for a client that has one from another CA.
    pub certified_until: Option<Micros>,
}

/// The answer to a [`Command`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Answer {
    /// It is done.
    Done,
    /// The authority has been asked and has not yet answered. Send the same command again.
    Pending,
    /// What each new identity needs, in the order that they were given.
    Added(Vec<Issued>),
    /// Identities.
    Members(Vec<MemberInfo>),
    /// The vault's state.
    Status(Box<Status>),
}

/// What a new identity is given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Issued {
    /// A token to enrol with.
    Token(Token),
    /// Its place and its card, for one that was given keys.
    Card(Membership, Card),
}

/// An identity, as an administrator sees it. Only its home knows the optional parts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberInfo {
    /// Its name.
    pub name: String,
    /// Its role.
    pub role: Role,
    /// The node that added it.
    pub home: String,
    /// What it may publish, read or carry.
    pub topics: Vec<String>,
    /// The names of the suites that it may use.
    pub suites: Vec<String>,
    /// Where it is in its life.
    pub state: State,
    /// The epoch of a device's newest secret.
    pub epoch: Option<u16>,
    /// When its certificate expires, or its token if it has not enrolled.
    pub expires: Option<Micros>,
    /// When this vault last heard from it.
    pub last_contact: Option<Micros>,
}

/// Where an identity is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It has been added, and has not enrolled.
    Invited,
    /// It has enrolled.
    Active,
    /// It has been revoked.
    Revoked,
}

/// A vault's state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The node's name.
    pub node: String,
    /// The name of the site's authority.
    pub authority: String,
    /// The authority's fingerprint, in hex.
    pub site: String,
    /// The policy's version.
    pub policy_version: u64,
    /// When the policy's lease ends.
    pub lease_ends: Micros,
    /// The current epoch of this node's channel keys.
    pub channel_epoch: u32,
    /// How many identities of each role are not revoked.
    pub members: BTreeMap<Role, u64>,
    /// This node's enrolments and revocations that the authority has yet to sign.
    pub unsigned_changes: u64,
    /// How many devices' secrets are in memory.
    pub cached_secrets: u64,
    /// What it has done since it started.
    pub counters: Counters,
    /// What needs an operator's attention.
    pub alarms: Vec<String>,
    /// This node, and then each gateway below it that has been heard or is down.
    pub gateways: Vec<GatewayInfo>,
    /// How many devices it has heard from in the last 20 seconds.
    pub devices_heard: u64,
    /// The other gateways of its failover group.
    pub failover: Vec<String>,
    /// How many secrets those gateways have yet to confirm, and one for each that has not been
    /// heard. At 0, every device can fail over.
    pub unshared: u64,
    /// The ten certificates and tokens issued here that expire soonest, by their holder's name.
    pub expiries: Vec<(String, Micros)>,
    /// The latest security events, here and below, oldest first.
    pub events: Vec<SecurityEvent>,
}

/// A gateway, as a node above it sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayInfo {
    /// Its name.
    pub name: String,
    /// What it last said of itself, or down once it has missed two intervals.
    pub health: Health,
    /// Its latest status.
    pub last: Option<GatewayStatus>,
}

/// What a vault has done since it started.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Readings resealed.
    pub resealed: u64,
    /// Batches signed.
    pub batches: u64,
    /// Key wraps made.
    pub wraps: u64,
    /// Messages refused, by reason.
    pub refused: BTreeMap<Refusal, u64>,
    /// What may have been attacks, by kind.
    pub threats: BTreeMap<Threat, u64>,
}

/// Why a command was not carried out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[allow(missing_docs)] // Each message says what its variant means.
pub enum Denied {
    #[error(
        "`{0}` cannot be a name; use up to {MAX_NAME} letters, digits, `.`, `_` and `-`, starting with a letter or digit"
    )]
    BadName(String),
    #[error(
        "there is already a {1} called {0}; choose another name, or run `sealmq revoke {0}` first"
    )]
    NameTaken(String, Role),
    #[error("{0}'s certificate has the key of another identity; have one issued for a new key")]
    KeyTaken(String),
    #[error("no identity is called `{0}`; `sealmq list` shows them all")]
    Unknown(String),
    #[error("`{0}` cannot be a topic filter: {1}")]
    BadFilter(String, String),
    #[error("{0} needs between 1 and {1} topic filters")]
    TopicCount(String, usize),
    #[error("{0}: only a device has suites, and it needs at least one")]
    Suites(String),
    #[error(
        "{name}'s topics are outside those of {node} ({topics}); narrow them, or add it on the authority"
    )]
    OutsideNode { name: String, node: String, topics: String },
    #[error(
        "{0}'s topics overlap {1}'s, and one of them sends plaintext while the other seals; give them separate topics"
    )]
    MixedTopics(String, String),
    #[error("at most {0} nodes may be chained; add this on a node nearer the authority")]
    TooDeep(usize),
    #[error("{0} is the site's authority, and cannot be revoked")]
    IsAuthority(String),
    #[error("{0} is outside this node's topics; revoke it on {1} or on the authority")]
    RevokeElsewhere(String, String),
    #[error(
        "{0} cannot be changed here; change it on the node that added it, or revoke a gateway and add it again"
    )]
    Unchangeable(String),
    #[error("{0} was added on {1}; run this there")]
    HomeElsewhere(String, String),
    #[error("only the authority can do this; run it on {0}")]
    NotAuthority(String),
    #[error("the policy would pass its limit of {0} MB; split the site in two")]
    PolicyFull(usize),
    #[error(
        "{0} would pass its share of the policy ({1} MB, and {2} readers); add these on another gateway"
    )]
    BranchFull(String, usize, usize),
    #[error("{0} is a {1}; a failover group holds only gateways")]
    NotGateway(String, Role),
    #[error("name between 1 and {0} gateways, each once")]
    GroupSize(usize),
    #[error(
        "{0} shares no topic with the others, so it could take none of their devices; add a gateway for the same topics"
    )]
    GroupTopics(String),
    #[error("the request is malformed")]
    Malformed,
    #[error("{1}")]
    Entry(usize, Box<Denied>),
    #[error(
        "{node}'s vault runs in a TEE, and takes no change to the policy from its own machine\nhint: run this on {authority}, and to add an identity give `--gateway {node}` there"
    )]
    InTee { node: String, authority: String },
    #[error(
        "the policy would pass the {0} KiB that a vault in a TEE can hold; split the site in two"
    )]
    PolicyFullInTee(usize),
    #[error("a vault in a TEE adds at most {0} identities at once; split the list")]
    TooMany(usize),
}

impl NewMember {
    /// An identity that will enrol with a token.
    pub fn new(name: &str, role: Role, topics: &[impl AsRef<str>]) -> Self {
        let topics = topics.iter().map(|filter| filter.as_ref().into()).collect();
        Self {
            name: name.into(),
            role,
            topics,
            suites: Vec::new(),
            keys: None,
            preshared: None,
            certified_until: None,
        }
    }
}

impl Denied {
    /// Refuses what cannot be the name of an identity or a node.
    pub fn check_name(name: &str) -> Result<(), Self> {
        if policy::is_valid_name(name) { Ok(()) } else { Err(Self::BadName(excerpt(name))) }
    }

    pub(crate) fn unknown(name: &str) -> Self {
        Self::Unknown(excerpt(name))
    }

    pub(crate) fn check_filter(filter: &str) -> Result<(), Self> {
        topic::check_filter(filter).map_err(|why| Self::BadFilter(excerpt(filter), why.to_string()))
    }
}

/// A user's text, made safe and short enough for a message.
fn excerpt(text: &str) -> String {
    text.escape_debug().take(80).collect()
}
