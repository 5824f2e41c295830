//! The control messages that travel between vaults, devices and readers as ordinary MQTT payloads.
//! Each authenticates itself, so any broker may carry it.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::access::Role;
use crate::policy::{Amendment, Policy, PublicKeys, View};
use crate::repair::Resend;
use crate::{MemberId, Micros, Suite};

/// Something that is signed. The purpose is signed with it, so one kind never passes for another.
pub trait Statement: Serialize + DeserializeOwned {
    /// The name of this kind.
    const PURPOSE: &'static str;
}

/// An encoded `T` with an Ed25519 signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Signed<T> {
    /// The encoded statement.
    pub body: Vec<u8>,
    /// The two halves of the signature.
    pub signature: [[u8; 32]; 2],
    /// What the body holds.
    pub kind: PhantomData<T>,
}

/// What a vault is sent, apart from envelopes, hellos and the policy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// A newcomer asks to enrol.
    Enrol {
        /// What it claims.
        claim: Claim,
        /// A MAC over the claim, keyed with its token.
        proof: [u8; 32],
    },
    /// A member asks for something.
    Ask {
        /// The member, whose key signed it.
        sender: MemberId,
        /// What it asks.
        ask: Signed<Ask>,
    },
    /// A gateway's home has renewed its card.
    Card(Signed<Card>),
    /// A gateway holds a policy that the authority seems to have forgotten, as after a restore.
    Remind(Signed<Policy>),
    /// The policy again, for a gateway whose status shows an older one.
    Policy(Signed<Policy>),
}

/// Who a newcomer says that it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Its number.
    pub id: MemberId,
    /// Its role.
    pub role: Role,
    /// The keys that it has just made.
    pub keys: PublicKeys,
}

/// A member's request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ask {
    /// A reader lacks the key to a message.
    Keys {
        /// The gateway that sealed it.
        gateway: MemberId,
        /// The key's epoch.
        epoch: u32,
        /// Its topic.
        topic: String,
    },
    /// A device wants the secret that follows the one that it holds.
    Renew {
        /// The newest epoch that it holds.
        epoch: u16,
        /// The oldest epoch that it may still have in a spool.
        oldest: u16,
        /// An X-Wing key that it made for this request and then forgets.
        wrapping: Vec<u8>,
    },
    /// A gateway wants the policy changed.
    Amend(Vec<Amendment>),
    /// A reader lacks messages.
    Resend(Resend),
    /// A reader wants its view, from a broker that may retain nothing.
    View,
    /// A gateway keeps a member of its failover group up to date.
    Post(Box<Post>),
    /// The authority has added identities for a gateway, and wants their tokens or cards.
    Invite(Signed<Wrap>),
    /// That gateway gives them.
    Invited(Signed<Wrap>),
}

/// What one gateway of a failover group tells another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Post {
    /// The gateway that it is for.
    pub to: MemberId,
    /// When it was made. It is always later than the post before.
    pub issued: Micros,
    /// When the sender's vault started. A new start is sent every secret again.
    pub started: Micros,
    /// The `issued` of the recipient's latest post.
    pub heard: Micros,
    /// The `issued` of the latest whose secrets the sender has stored.
    pub taken: Micros,
    /// Where the sender is.
    pub standby: Standby,
    /// The recipient's devices that have lately been with the sender, and their heartbeats' place.
    pub places: Vec<(MemberId, [u8; 8])>,
    /// Some of the sender's devices' secrets.
    pub secrets: Option<Signed<Wrap>>,
}

/// How to reach a gateway that stands in for another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standby {
    /// Its name.
    pub name: String,
    /// Its host name or IP address.
    pub host: String,
    /// Its TLS port.
    pub port: u16,
    /// The CA certificates that its own may chain to, and its identities' too, in DER.
    pub cas: Vec<Vec<u8>>,
}

/// Where a node's devices and readers go when they cannot reach it. That node signs it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// When it was made. It is always later than the roster before.
    pub issued: Micros,
    /// The gateways, in order of preference.
    pub standbys: Vec<Standby>,
}

/// The answer to an enrolment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The claim that it answers.
    pub claim: Claim,
    /// The newcomer's rights and certificate.
    pub card: Card,
    /// A device's first secret.
    pub secret: Option<Signed<Wrap>>,
    /// The policy, for a gateway.
    pub policy: Option<Signed<Policy>>,
}

/// The part of the policy that concerns one identity, with its certificate. Its home signs it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// The identity.
    pub id: MemberId,
    /// When it was issued. It is always later than the card before.
    pub issued: Micros,
    /// When the certificate expires.
    pub expires: Micros,
    /// What it may publish, read or carry.
    pub topics: Vec<String>,
    /// The suites that it may use.
    pub suites: Vec<Suite>,
    /// Its X.509 certificate, in DER.
    pub certificate: Vec<u8>,
    /// The CA certificates that its home's certificate may chain to, in DER.
    pub cas: Vec<Vec<u8>>,
}

/// Keys encrypted to one recipient.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wrap {
    /// What they are and whom they are for.
    pub label: WrapLabel,
    /// HPKE's encapsulated key.
    pub encapsulated: Vec<u8>,
    /// HPKE's ciphertext.
    pub ciphertext: Vec<u8>,
}

/// What a wrap says of itself. It is signed, and is HPKE's `info` as well.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrapLabel {
    /// The gateway that made it.
    pub issuer: MemberId,
    /// The identity that can open it.
    pub recipient: MemberId,
    /// What the keys are for.
    pub purpose: Purpose,
    /// Their epoch.
    pub epoch: u32,
    /// When it stops being accepted.
    pub expires: Micros,
}

/// What a wrap holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// One device secret.
    DeviceSecret,
    /// Channel keys, each with its scope.
    ChannelKeys,
    /// Devices' secrets, for a gateway that stands in for their home.
    StandbySecrets,
    /// Identities that the authority adds for a gateway, or what that gateway issues them.
    Invitations,
}

impl Statement for Policy {
    const PURPOSE: &'static str = "policy";
}

impl Statement for View {
    const PURPOSE: &'static str = "view";
}

impl Statement for Ask {
    const PURPOSE: &'static str = "ask";
}

impl Statement for Welcome {
    const PURPOSE: &'static str = "welcome";
}

impl Statement for Roster {
    const PURPOSE: &'static str = "roster";
}

impl Statement for Card {
    const PURPOSE: &'static str = "card";
}

impl Statement for Wrap {
    const PURPOSE: &'static str = "wrap";
}
