//! What the vault works out once for each stream: its keys, its rights and its readers.

use alloc::boxed::Box;
use alloc::{format, string::String, vec::Vec};
use core::num::NonZeroUsize;

use lru::LruCache;
use sealmq_seal::channel::{ChannelKey, ChannelSealer};
use sealmq_seal::device::StreamKey;
use sealmq_seal::suite::Cipher;
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::envelope::StreamId;
use sealmq_wire::{MemberId, Micros, Suite, topic};

use crate::{Host, Vault};

pub(crate) struct Streams {
    pub cache: LruCache<(MemberId, StreamId), Box<Stream>>,
    /// Rises whenever any device's secrets change. It is cheaper than finding that device's streams.
    pub renewals: u64,
}

pub(crate) struct Stream {
    pub topic: String,
    /// `None` for an unmodified client's plaintext.
    pub inbound: Option<Inbound>,
    /// `None` if the policy does not let it publish here.
    pub route: Option<Route>,
}

pub(crate) struct Inbound {
    pub epoch: u16,
    pub key: StreamKey,
    /// A cipher for each suite that has sealed an authentic message.
    pub ciphers: Vec<(Suite, Cipher)>,
    pub allowed: Vec<Suite>,
    pub retired: Option<Micros>,
    /// [`Streams::renewals`] when `retired` was read.
    pub renewals: u64,
    /// Its place among the current frame's receipts, if it has one there.
    pub run: usize,
}

pub(crate) struct Route {
    /// Makes the envelope for the topic itself. If `private`, only this vault can open that: it is
    /// the record that the receipt stands for, whether or not the channel has any reader.
    pub logged: ChannelSealer,
    pub private: bool,
    /// Each reader's own copy, and the topic that it goes to.
    pub copies: Vec<(String, ChannelSealer)>,
    pub needs_lease: bool,
}

/// A cache whose table grows with use, up to `capacity`.
pub(crate) fn bounded<K: core::hash::Hash + Eq, V>(capacity: NonZeroUsize) -> LruCache<K, V> {
    let mut cache = LruCache::unbounded();
    cache.resize(capacity);
    cache
}

impl Streams {
    pub fn new(capacity: NonZeroUsize) -> Self {
        Self { cache: bounded(capacity), renewals: 0 }
    }

    pub fn note_renewal(&mut self) {
        self.renewals += 1;
    }
}

impl<H: Host> Vault<H> {
    pub(crate) fn forget_routes(&mut self) {
        self.streams.cache.clear();
    }

    /// Picks the channel for what `source` publishes on `topic`, and gets its readers their keys.
    pub(crate) fn route(&mut self, source: MemberId, role: Role, topic: &str) -> Option<Route> {
        let source = self.directory.active(source)?;
        let rightful = source.role == role && self.directory.serves(self.node.id(), source);
        if !rightful
            || topic::check_name(topic).is_err()
            || !topic::any_covers(&source.topics, topic)
        {
            return None;
        }
        let channel = self.directory.channel(topic);
        let suite = channel.map_or(Suite::default(), |channel| channel.suite);
        let private = channel.is_some_and(|channel| channel.per_reader);
        let random = &mut self.records.host;
        let (root, mut copies) = (self.channel.current.root.clone(), Vec::new());
        for reader in self.directory.with_role(Role::Reader) {
            // A reader that has enrolled elsewhere, unknown here as yet, asks for its key later.
            if self.channel.grant(reader, topic, private) && private {
                let what = format!("{}/{}/{topic}", subject::DATA, self.node.id());
                let inbox = control::inbox(self.directory.home_name(reader), &reader.name, &what);
                copies.push((
                    inbox,
                    ChannelKey::private(&root, reader.id).sealer(topic, suite, random)?,
                ));
            }
        }
        let key = if private {
            ChannelKey::private(&root, self.node.id())
        } else {
            ChannelKey::shared(&root)
        };
        let logged = key.sealer(topic, suite, random)?;
        Some(Route {
            logged,
            private,
            copies,
            needs_lease: channel.is_some_and(|channel| channel.needs_lease),
        })
    }
}
