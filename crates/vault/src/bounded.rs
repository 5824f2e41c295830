//! Taking the broker's items in a small heap, as a trusted application must.

use alloc::{format, string::String};
use core::num::NonZeroUsize;

use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::envelope::DeviceHeader;
use sealmq_wire::link::{self, Output};
use sealmq_wire::receipt::Receipt;
use sealmq_wire::{Refusal, topic};

use crate::{Fault, Host, Vault};

/// No more items are taken once the answers come to this.
const FULL_OUTPUT: usize = 256 << 10;
/// About what an envelope's header, proof and inbox add to it.
const COPY_OVERHEAD: usize = 512;
/// What a signature and a request add to a policy.
const POLICY_OVERHEAD: usize = 1024;
/// A list of empty strings decodes to some fifty times its length, so only gateways may send more.
const MAX_REQUEST: usize = 32 << 10;
const MAX_REMEMBERED_WRAPS: usize = 4096;

impl<H: Host> Vault<H> {
    /// Answers the first of a broker's `items`, at least one, and gives their length. An envelope
    /// that is longer than `longest` is refused, and need not be whole. One that is resealed for
    /// each reader must fit that with all its copies.
    pub fn process_within(&mut self, items: &[u8], longest: usize) -> Result<usize, Fault> {
        self.call(|vault| {
            vault.fit_caches();
            let (mut rest, mut staged) = (items, 0);
            while !rest.is_empty() && staged.max(vault.out.len()) < FULL_OUTPUT {
                let (topic, payload) = link::take_item(&mut rest).map_err(Fault::Link)?;
                let copies = vault.copies(topic);
                let most = match copies {
                    _ if topic::is_control(topic) => vault.longest_control(topic),
                    1 => longest,
                    _ => (longest / copies).saturating_sub(COPY_OVERHEAD + topic.len()),
                };
                if payload.len() > most {
                    vault.refuse_large(topic, payload, most)?;
                    continue;
                }
                staged += copies * (payload.len() + COPY_OVERHEAD + topic.len());
                vault.take_item(topic, payload)?;
                // Each suite's cipher has a kilobyte, and anyone can make a stream try them all.
                if let Some(inbound) =
                    vault.streams.cache.iter_mut().next().and_then(|(_, it)| it.inbound.as_mut())
                    && inbound.ciphers.len() > 1
                {
                    inbound.ciphers = inbound.ciphers.split_off(inbound.ciphers.len() - 1);
                }
            }
            vault.finish_frame();
            Ok(items.len() - rest.len())
        })
    }

    /// This node's name and the authority's, unless they are the same node.
    pub fn authority_above(&self) -> Option<(String, String)> {
        let names = || (self.node.stored.name.clone(), self.directory.authority().name.clone());
        (!self.node.is_authority()).then(names)
    }

    /// Warns before the policy outgrows this host, and says when it has.
    pub(crate) fn policy_size_alarm(&self) -> Option<String> {
        let limit = H::MAX_POLICY >> 10;
        if self.policy.outgrown == Some(self.directory.policy.version) {
            return Some(format!(
                "the authority's newest policy is over this vault's limit of {limit} KiB, so changes \
                 and revocations are not in force here; split the site in two"
            ));
        }
        (self.policy.signed.body.len() > H::MAX_POLICY / 10 * 9).then(|| {
            format!("the policy is near this vault's limit of {limit} KiB; split the site in two")
        })
    }

    /// The broker says who sent it. A broker that lies could as well stop the vault.
    fn longest_control(&self, topic: &str) -> usize {
        let is_gateway = |name: &str| {
            let sender = self.directory.named(name);
            sender.is_some_and(|it| it.role == Role::Gateway && it.keys.is_some())
        };
        match control::request_sender(topic).is_none_or(is_gateway) {
            true => H::MAX_POLICY + POLICY_OVERHEAD,
            false => MAX_REQUEST,
        }
    }

    /// How many envelopes a reading on `topic` becomes.
    fn copies(&self, topic: &str) -> usize {
        if !self.directory.channel(topic).is_some_and(|channel| channel.per_reader) {
            return 1;
        }
        let readers = self.directory.with_role(Role::Reader);
        1 + readers.filter(|reader| topic::any_covers(&reader.topics, topic)).count()
    }

    /// A stream on a channel with a copy for each reader has a cipher for each.
    fn fit_caches(&mut self) {
        let private = self.directory.policy.channels.iter().any(|channel| channel.per_reader);
        let copies = 1 + if private { self.directory.with_role(Role::Reader).count() } else { 0 };
        let streams = NonZeroUsize::new(self.settings.cached_keys.get() / copies);
        self.streams.cache.resize(streams.unwrap_or(NonZeroUsize::MIN));
        if self.channel.sent.len() > MAX_REMEMBERED_WRAPS {
            self.channel.forget_sent();
        }
    }

    /// The envelope cannot be authenticated, so its device is told no more than the stream's limit,
    /// which is true whoever sent it.
    fn refuse_large(&mut self, topic: &str, start: &[u8], most: usize) -> Result<(), Fault> {
        self.finish_frame();
        if topic == control::POLICY {
            self.policy.outgrown = Some(self.directory.policy.version);
        }
        Output::Verdict(self.refuse(Refusal::TooLarge)).put(&mut self.out);
        let (Ok(header), false) = (DeviceHeader::parse(start), topic::is_control(topic)) else {
            return Ok(());
        };
        let usable = self.secret(header.origin.device, header.epoch)?;
        if let Some((usable, device)) = usable.zip(self.directory.active(header.origin.device)) {
            let limit = Receipt::limit(header.origin.stream, most as u32);
            let key = usable.secret.stream_key(&limit.stream, &limit.key_topic(topic));
            let payload = &[&limit.to_bytes()[..], &key.receipt_tag(&limit)].concat();
            let topic = &self.node.inbox(&device.name, subject::RECEIPT);
            Output::Receipt { topic, payload }.put(&mut self.out);
        }
        Ok(())
    }
}
