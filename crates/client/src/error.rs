//! What can go wrong, each with the next step. No error holds a key or a payload.

use std::io;
use std::path::PathBuf;

use sealmq_wire::access::Role;
use sealmq_wire::topic::TopicError;
use sealmq_wire::{FormatError, MAX_PAYLOAD, Refusal};

/// An error from a [`Device`](crate::Device) or a [`Reader`](crate::Reader).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // Each message says what its variant means.
pub enum Error {
    #[error("{} is not an identity folder\nhint: make one with `sealmq device add` or `sealmq reader add`", .0.display())]
    NoIdentity(PathBuf),
    #[error("{} already holds an identity\nhint: choose another folder", .0.display())]
    IdentityExists(PathBuf),
    #[error(
        "the identity's {0} cannot be read: {1}\nhint: restore the folder, or revoke the identity and add it again"
    )]
    Corrupt(&'static str, FormatError),
    #[error(
        "the identity is locked with another key\nhint: it belongs to the program that locked it, such as the monitor; add another reader"
    )]
    Locked,
    #[error("{name} is a {is}, and this needs a {needs}\nhint: add one with `sealmq {needs} add`")]
    WrongRole { name: String, is: Role, needs: Role },
    #[error(
        "the token for {0} has expired, or has been used by another copy of this folder\nhint: run `sealmq revoke {0}` if it was used, then add it again"
    )]
    TokenSpent(String),
    #[error("the node refused to enrol {0}: {1}\nhint: revoke it and add it again")]
    Enrolment(String, Refusal),
    #[error(
        "the node does not accept {0}: it was revoked, its certificate or token expired, or it belongs to another site\nhint: see `sealmq show {0}` on the node"
    )]
    NotAccepted(String),
    #[error(
        "cannot reach the node at {address}: {cause}\nhint: check that `sealmq up` is running there or, if that is a stock broker, that the node is attached to it and its ACL has this identity"
    )]
    Unreachable { address: String, cause: String },
    #[error(
        "the stock broker cannot be used: {0}\nhint: check the user name, password, certificate and MQTT version that this identity has for it"
    )]
    Stock(String),
    #[error(
        "a message needs a packet of {size} bytes, and the broker takes at most {limit}\nhint: send it in parts, or raise the broker's limit"
    )]
    TooLargeForBroker { size: usize, limit: usize },
    #[error(
        "share {0} of {1} does not exist\nhint: number the readers from 1, as in 1/3, 2/3 and 3/3"
    )]
    Share(u32, u32),
    #[error("{0}")]
    Connection(String),
    #[error("`{}` cannot be used: {}", .0.escape_debug(), .1)]
    Topic(String, TopicError),
    #[error("{name} has no right to `{topic}`; its topics are {}\nhint: use one of those, or run `sealmq change {name} --topic ...` on the node", allowed.join(", "))]
    Forbidden { name: String, topic: String, allowed: Vec<String> },
    #[error("a payload of {0} bytes is over the limit of {MAX_PAYLOAD}\nhint: send it in parts")]
    TooLarge(usize),
    #[error(
        "the gateway refused {count} messages on `{topic}`: {refusal}\nhint: see the device's rights with `sealmq show`"
    )]
    Refused { count: u64, topic: String, refusal: Refusal },
    #[error(
        "{pending} messages have no receipt yet ({cause})\nhint: they are safe in the spool, and go out when this identity next connects"
    )]
    Undelivered { pending: u64, cause: String },
    #[error(
        "the spool is full ({0} bytes wait for the gateway), so this message was not taken\nhint: restore the link to the gateway, or raise the spool's limit"
    )]
    SpoolFull(u64),
    #[error(
        "{0} bytes of the spool were damaged on disk, and the readings in them are lost\nhint: check this device's storage"
    )]
    SpoolDamaged(u64),
    #[error(
        "another process is reading the same filters with this identity\nhint: stop it, add another reader, or read without resuming"
    )]
    Busy,
    #[error("this was opened before a fork\nhint: open it again in the child process")]
    Forked,
    #[error(
        "the identity folder cannot be read or written: {0}\nhint: check its permissions and the disk's space"
    )]
    Disk(#[from] io::Error),
}

impl Error {
    /// Whether connecting again may cure it.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Connection(_))
    }

    pub(crate) fn connection(cause: impl ToString) -> Self {
        Self::Connection(cause.to_string())
    }
}

impl From<sealmq_mqtt::Error> for Error {
    fn from(error: sealmq_mqtt::Error) -> Self {
        Self::connection(error)
    }
}
