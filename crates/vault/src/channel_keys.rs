//! This gateway's channel keys: replacing them, and wrapping them for readers.

use alloc::collections::BTreeMap;
use alloc::{format, string::String, vec::Vec};
use core::mem;

use hashbrown::HashSet;
use sealmq_seal::channel::{self, ChannelKey};
use sealmq_seal::{Secret, sign};
use sealmq_wire::control::{self, subject};
use sealmq_wire::link::Output;
use sealmq_wire::message::Purpose;
use sealmq_wire::policy::Member;
use sealmq_wire::{MemberId, Micros, Refusal, SECOND, topic, versioned};
use serde::{Deserialize, Serialize};

use crate::records::Records;
use crate::{Fault, Host, Vault, wraps};

const CURRENT: &str = "channel";
/// How the names of past epochs' records begin. They sort by age, and only late readers need them.
pub const PAST_KEYS: &str = "channel/";
/// Past this many, the vault forgets which wraps it sent; sending one twice does no harm.
const MAX_REMEMBERED: usize = 1 << 18;
/// Readers refuse a wrap much larger than this many keys make.
const KEYS_A_WRAP: usize = 64;

pub(crate) struct ChannelKeys {
    pub current: Epoch,
    /// The bytes sealed in this epoch since the vault started.
    pub volume: u64,
    /// The reader, scope and privacy of each key of this epoch that the broker has been given.
    pub sent: HashSet<(MemberId, String, bool)>,
    /// The keys to wrap before the next envelope goes out.
    owed: BTreeMap<MemberId, Vec<ChannelKey>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub number: u32,
    born: Micros,
    pub root: Secret,
}

impl ChannelKeys {
    pub fn load<H: Host>(records: &mut Records<H>) -> Result<Self, Fault> {
        Ok(Self {
            current: records.require(CURRENT)?,
            volume: 0,
            sent: HashSet::new(),
            owed: BTreeMap::new(),
        })
    }

    pub fn forget_sent(&mut self) {
        self.sent.clear();
    }

    /// Sees to it that `reader` gets the key to `topic`, if it may read that. Says whether it may.
    pub fn grant(&mut self, reader: &Member, topic: &str, private: bool) -> bool {
        let Some(scope) = scope(reader, topic) else { return false };
        if self.sent.len() >= MAX_REMEMBERED {
            self.sent.clear();
        }
        if reader.keys.is_some() && self.sent.insert((reader.id, scope.clone(), private)) {
            let key = top_key(&self.current.root, reader.id, private).narrow(&scope);
            self.owed.entry(reader.id).or_default().extend(key);
        }
        true
    }
}

/// Starts the epoch after `previous`. Its number comes from the clock, so that a vault restored from
/// a backup does not give an old number to a new key.
pub(crate) fn new_epoch<H: Host>(records: &mut Records<H>, previous: u32) -> Epoch {
    let born = records.host.now();
    let number = ((born / SECOND) as u32).max(previous.wrapping_add(1));
    let epoch = Epoch { number, born, root: Secret::generate(&mut records.host) };
    records.put(CURRENT, &epoch);
    records.put(&format!("{PAST_KEYS}{number}"), &epoch);
    epoch
}

impl<H: Host> Vault<H> {
    /// Replaces every channel key of this gateway. Readers get the new ones with the next message.
    pub(crate) fn rekey(&mut self) {
        self.channel.current = new_epoch(&mut self.records, self.channel.current.number);
        self.channel.volume = 0;
        self.channel.forget_sent();
        self.forget_routes();
    }

    pub(crate) fn tend_channel(&mut self) {
        let old =
            self.now.saturating_sub(self.channel.current.born) >= self.settings.channel_key_age;
        if old || self.channel.volume >= self.settings.channel_key_volume {
            self.rekey();
        }
    }

    pub(crate) fn send_owed_keys(&mut self) {
        for (reader, keys) in mem::take(&mut self.channel.owed) {
            for keys in keys.chunks(KEYS_A_WRAP) {
                self.send_keys(reader, self.channel.current.number, keys);
            }
        }
    }

    /// Answers a reader that lacks the key to `topic`: one that joined after the message was sealed.
    pub(crate) fn resend_keys(
        &mut self,
        reader: &Member,
        epoch: u32,
        topic: &str,
    ) -> Result<Result<(), Refusal>, Fault> {
        let Some(scope) = scope(reader, topic).filter(|_| topic::check_name(topic).is_ok()) else {
            return Ok(Err(Refusal::Forbidden));
        };
        let Some(Epoch { root, .. }) = self.records.get(&format!("{PAST_KEYS}{epoch}"))? else {
            // A wrap of nothing tells the reader to stop waiting, as after a restore from backup.
            self.send_keys(reader.id, epoch, &[]);
            return Ok(Err(Refusal::UnknownKey));
        };
        let key = |private| top_key(&root, reader.id, private).narrow(&scope);
        let keys: Vec<_> = [false, true].into_iter().filter_map(key).collect();
        self.send_keys(reader.id, epoch, &keys);
        Ok(Ok(()))
    }

    fn send_keys(&mut self, reader: MemberId, epoch: u32, keys: &[ChannelKey]) {
        let Some(reader) = self.directory.active(reader).cloned() else { return };
        let Ok(wrapped) = self.wrap_for(&reader, Purpose::ChannelKeys, epoch, &keys) else {
            return;
        };
        // Named by what it holds, so that a repeat replaces the retained wrap and adds none.
        let scopes: Vec<_> = keys.iter().map(|key| (key.scope(), key.is_private())).collect();
        let name = hex::encode(&sign::digest(&versioned::encode(&scopes))[..8]);
        let what = format!("{}/{}/{epoch}/{name}", subject::KEY, self.node.id());
        let topic = &control::inbox(self.directory.home_name(&reader), &reader.name, &what);
        let payload = &versioned::encode(&wrapped);
        let expiry = (wraps::life(Purpose::ChannelKeys) / SECOND) as u32;
        Output::Publish { topic, payload, retain: true, expiry }.put(&mut self.out);
    }
}

fn top_key(root: &Secret, reader: MemberId, private: bool) -> ChannelKey {
    if private { ChannelKey::private(root, reader) } else { ChannelKey::shared(root) }
}

/// The scope of the key that `reader` is given for `topic`, if it may read that.
fn scope(reader: &Member, topic: &str) -> Option<String> {
    let filter = reader.topics.iter().find(|filter| topic::covers(filter, topic))?;
    Some(channel::scope(filter, topic))
}
