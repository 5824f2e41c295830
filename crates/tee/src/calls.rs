//! Everything that the normal world can ask of the secure world, and all that it is told.
//!
//! A message in either direction is link items or frames, then a versioned [`Call`] or [`Reply`],
//! then that one's length in four bytes. The bulk comes first so that neither side moves it.

use alloc::boxed::Box;
use alloc::{string::String, vec::Vec};

use sealmq_seal::Secret;
use sealmq_seal::enrol::Token;
use sealmq_vault::admin::{Answer, Command, Denied};
use sealmq_vault::{Settings, Step};
use sealmq_wire::{FormatError, Micros, versioned};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The command that takes a message, and gives the start of the answer and how much more there is.
pub const CALL: u32 = 1;
/// The command that gives more of that answer.
pub const MORE: u32 = 2;

/// The secret in a call is a vault's name in secure storage. It opens nothing, but keeps other users
/// of the machine from that vault.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// Makes a joining gateway's keys, unless it has them, and asks for its request to enrol.
    Claim(Secret, Box<Token>),
    Start(Secret, Box<Settings>, Start),
    Erase(Secret),
    Attach,
    /// Comes with the broker's items.
    Process,
    Tick,
    Alarms,
    Admin(Box<Command>),
    Rehearse(Step, u32),
}

/// How a vault in the secure world is started.
#[derive(Serialize, Deserialize)]
pub enum Start {
    /// It exists.
    Open,
    /// It is made, as the authority of a new site, with this name.
    Authority(String),
    /// It is made as a gateway, from its home's answer to its claim.
    Welcome(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    /// The request to publish.
    Claim(Vec<u8>),
    /// How many bytes of the items were answered.
    Took(usize),
    Alarms(Vec<String>),
    Answer(Box<Result<Answer, Denied>>),
    /// The vault is closed, and must be started again.
    Failed(String),
}

/// A call, and the normal world's time.
pub(crate) type Request = (Micros, Call);

pub(crate) fn append(bulk: &mut Vec<u8>, message: &impl Serialize) {
    let message = versioned::encode(message);
    bulk.reserve_exact(message.len() + 4);
    bulk.extend_from_slice(&message);
    bulk.extend((message.len() as u32).to_be_bytes());
}

pub(crate) fn split<T: DeserializeOwned>(bytes: &[u8]) -> Result<(&[u8], T), FormatError> {
    let (rest, len) = bytes.split_last_chunk().ok_or(FormatError::Truncated)?;
    let start = rest.len().checked_sub(u32::from_be_bytes(*len) as usize);
    let (bulk, message) = rest.split_at(start.ok_or(FormatError::Truncated)?);
    Ok((bulk, versioned::decode(message)?))
}
