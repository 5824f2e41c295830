//! The vault: the one place on a node that holds payload keys. It reseals readings, enrols
//! identities, hands out wrapped keys and, on one node of a site, signs the policy.
//!
//! It does no I/O of its own. A driver gives it a [`Host`], passes it the broker's frames, an
//! administrator's commands and a tick, and sends [`Vault::output`] to the broker. It trusts the
//! administrator and nothing that comes from the broker.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod admin;

mod amend;
mod authority;
mod backend;
mod bounded;
mod bulletins;
mod certificate;
mod channel_keys;
mod commands;
mod delegate;
mod directory;
mod failover;
mod host;
mod logins;
mod members;
mod node;
mod records;
mod rehearse;
mod requests;
mod reseal;
mod secrets;
mod settings;
mod status;
mod streams;
mod tables;
mod watch;
mod wraps;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

pub use backend::Backend;
pub use channel_keys::PAST_KEYS;
pub use host::{Fault, Host, MemoryHost};
pub use node::Founding;
pub use rehearse::Step;
use sealmq_seal::Secret;
use sealmq_wire::link::{self, OpenFrame, Output};
use sealmq_wire::{MemberId, Micros, SECOND, bulletin, topic};
pub use settings::{OutsideTls, Settings};

use crate::admin::{Answer, Command, Counters, Denied};
use crate::directory::Directory;
use crate::node::Node;
use crate::records::Records;

/// The clock is taken to have stepped if it moves further than this between calls.
const LONGEST_TICK: Micros = 2 * SECOND;

/// One node's vault.
///
/// Every method that returns a [`Fault`] has failed to reach its storage or met a broken broker.
/// Drop the vault without sending its output, and open it again.
pub struct Vault<H> {
    records: Records<H>,
    settings: Settings,
    node: Node,
    /// The signed policy, with this node's own enrolments and revocations applied.
    directory: Directory,
    policy: amend::PolicyState,
    /// What is needed at short notice of each identity that this node added.
    locals: BTreeMap<MemberId, members::Brief>,
    secrets: secrets::SecretCache,
    channel: channel_keys::ChannelKeys,
    streams: streams::Streams,
    staging: reseal::Staging,
    failover: failover::Failover,
    delegation: delegate::Delegation,
    bulletins: bulletins::Bulletins,
    watch: watch::Watch,
    counters: Counters,
    /// The time at the start of the current call.
    now: Micros,
    /// How long it has run, by a clock that follows no step of the host's.
    steady: Micros,
    out: Vec<u8>,
    /// The frame that is open at the end of `out`, during a call.
    frame: Option<OpenFrame>,
}

impl<H: Host> Vault<H> {
    /// Makes a new vault's records on `host`, which must have none.
    pub fn create(
        host: H,
        root: Secret,
        settings: Settings,
        founding: Founding,
    ) -> Result<Self, Fault> {
        let mut records = Records::new(host, root);
        node::found(&mut records, &settings, founding)?;
        Self::load(records, settings)
    }

    /// Opens the vault whose records are on `host`, encrypted under `root`.
    pub fn open(host: H, root: Secret, settings: Settings) -> Result<Self, Fault> {
        Self::load(Records::new(host, root), settings)
    }

    /// Starts the link to a broker, which may have lost anything that it was sent before.
    pub fn attach(&mut self) -> Result<(), Fault> {
        self.out.clear();
        self.call(|vault| {
            vault.send_tables();
            vault.forget_routes();
            vault.channel.forget_sent();
            vault.forget_status();
            vault.announce_policy();
            vault.announce_cards()
        })
    }

    /// Answers the whole frames at the start of `stream`, and gives their length.
    pub fn process(&mut self, stream: &[u8]) -> Result<usize, Fault> {
        self.call(|vault| {
            let mut used = 0;
            while let Some((mut items, len)) =
                link::frame(&stream[used..], link::MAX_REQUEST).map_err(Fault::Link)?
            {
                used += len;
                while !items.is_empty() {
                    let (topic, payload) = link::take_item(&mut items).map_err(Fault::Link)?;
                    vault.take_item(topic, payload)?;
                }
            }
            vault.finish_frame();
            Ok(used)
        })
    }

    /// Does whatever has fallen due. Call it about once a second.
    pub fn tick(&mut self) -> Result<(), Fault> {
        self.call(|vault| {
            vault.tend_policy()?;
            vault.tend_channel();
            vault.tend_bulletins();
            vault.tend_failover()?;
            vault.tend_members()
        })
    }

    /// Carries out an administrator's command.
    pub fn admin(&mut self, command: Command) -> Result<Result<Answer, Denied>, Fault> {
        self.call(|vault| match vault.command(command) {
            Ok(answer) => Ok(Ok(answer)),
            Err(commands::Failure::Denied(denied)) => Ok(Err(denied)),
            Err(commands::Failure::Fault(fault)) => Err(fault),
        })
    }

    /// The frames for the broker. The driver sends them and empties the buffer.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.out
    }

    fn load(mut records: Records<H>, settings: Settings) -> Result<Self, Fault> {
        let node = Node::load(&mut records, &settings)?;
        let (policy, directory) = amend::PolicyState::load(&mut records, &node)?;
        let mut vault = Self {
            channel: channel_keys::ChannelKeys::load(&mut records)?,
            secrets: streams::bounded(settings.cached_keys),
            streams: streams::Streams::new(settings.cached_keys),
            staging: reseal::Staging::default(),
            locals: BTreeMap::new(),
            failover: failover::Failover::load(&mut records)?,
            delegation: Default::default(),
            bulletins: Default::default(),
            watch: Default::default(),
            counters: Counters::default(),
            now: 0,
            steady: 0,
            out: Vec::new(),
            frame: None,
            records,
            settings,
            node,
            directory,
            policy,
        };
        vault.call(|vault| {
            vault.follow_group(None);
            vault.load_members()
        })?;
        Ok(vault)
    }

    fn take_item(&mut self, topic: &str, payload: &[u8]) -> Result<(), Fault> {
        if topic::is_control(topic) || bulletin::split(topic).is_some() {
            self.finish_frame();
            self.control(topic, payload)
        } else {
            self.reseal(topic, payload)
        }
    }

    /// Frames what `work` puts out, and stores what it changed before that can be sent.
    fn call<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        let last = core::mem::replace(&mut self.now, self.records.host.now());
        self.steady += self.now.saturating_sub(last).min(LONGEST_TICK);
        self.frame = Some(OpenFrame::begin(&mut self.out));
        let result = work(self).and_then(|value| self.records.commit().map(|()| value));
        match (&result, self.frame.take()) {
            (Ok(_), Some(frame)) => frame.end(&mut self.out),
            _ => self.out.clear(),
        }
        result
    }

    /// Starts another frame if this one is full, so that no answer passes the broker's limit.
    fn break_frame(&mut self) {
        if let Some(frame) = self.frame.take_if(|frame| frame.filled(&self.out) >= link::FULL_FRAME)
        {
            frame.end(&mut self.out);
            self.frame = Some(OpenFrame::begin(&mut self.out));
        }
    }

    fn publish(&mut self, topic: &str, payload: &[u8], retain: bool) {
        Output::Publish { topic, payload, retain, expiry: 0 }.put(&mut self.out);
        self.break_frame();
    }
}
