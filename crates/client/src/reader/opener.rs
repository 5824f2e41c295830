//! Whom a reader trusts and which keys it holds, and so whether an envelope opens.

use std::collections::BTreeSet;
use std::iter;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sealmq_seal::batch::{Verified, Verifier};
use sealmq_seal::bulletin;
use sealmq_seal::channel::{ChannelKey, ChannelOpener};
use sealmq_seal::sign::{self, VerifyingKey};
use sealmq_seal::wrap::{Expected, WrappingKey};
use sealmq_wire::envelope::{ChannelEnvelope, ChannelHeader, Flags, StreamId};
use sealmq_wire::message::{Purpose, Signed, Statement, Wrap};
use sealmq_wire::policy::{SiteId, View, ViewSource};
use sealmq_wire::{MemberId, Micros, Refusal, topic, versioned};

use super::Message;
use crate::Credentials;

/// Past this many cached streams, or bytes of wraps, they are dropped and fetched again.
const MAX_CACHED: usize = 1 << 16;
const MAX_WRAP_BYTES: usize = 64 << 20;
const MAX_WRAP: usize = 80 << 10;

pub(crate) struct Opener {
    site: SiteId,
    reader: MemberId,
    wrapping: WrappingKey,
    pub view_version: u64,
    /// The epochs whose gateway has said that it no longer has their key.
    lost: HashSet<(MemberId, u32)>,
    gateways: HashMap<MemberId, Option<Gateway>>,
    sources: HashMap<MemberId, ViewSource>,
    /// The gateways that are not revoked and speak for any source.
    speakers: BTreeSet<MemberId>,
    /// Wraps by gateway, epoch and name. Most are old, so each is opened only when it is needed.
    wraps: HashMap<(MemberId, u32), HashMap<String, Signed<Wrap>>>,
    /// What has come since these were last dropped.
    wrap_bytes: usize,
    keys: HashMap<(MemberId, u32, bool, String), ChannelKey>,
    streams: HashMap<(MemberId, StreamId), Stream>,
    /// Wraps that did not verify, for the session to report.
    pub bad_wraps: Vec<Refusal>,
}

/// Why an envelope did not open.
pub(crate) enum Closed {
    Refused(Refusal),
    /// The view does not have its gateway or source. A newer one may be on its way.
    Stranger,
    /// It is authentic, and this gateway has yet to send the key of this epoch.
    NoKey(Arc<str>, u32),
}

struct Gateway {
    name: Arc<str>,
    key: VerifyingKey,
    verifier: Box<Verifier>,
}

/// What has been checked and derived for a stream.
struct Stream {
    topic: Arc<str>,
    source: Arc<str>,
    attested: bool,
    opener: ChannelOpener,
}

impl From<Refusal> for Closed {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Opener {
    pub fn new(credentials: &Credentials) -> Result<Self, Refusal> {
        let mut opener = Self {
            site: credentials.membership.site,
            reader: credentials.membership.id,
            wrapping: credentials.keyring.wrapping(),
            view_version: 0,
            lost: HashSet::default(),
            gateways: HashMap::default(),
            sources: HashMap::default(),
            speakers: BTreeSet::new(),
            wraps: HashMap::default(),
            wrap_bytes: 0,
            keys: HashMap::default(),
            streams: HashMap::default(),
            bad_wraps: Vec::new(),
        };
        credentials.view.iter().try_for_each(|(_, view)| opener.take_view(view)).map(|()| opener)
    }

    /// Takes a view that the authority signed for this reader.
    pub fn take_view(&mut self, signed: &Signed<View>) -> Result<(), Refusal> {
        let view = sign::verify(&self.site, &self.site, signed)?;
        if view.reader != self.reader {
            return Err(Refusal::Forbidden);
        }
        if view.version < self.view_version {
            return Err(Refusal::Stale);
        }
        if view.version == self.view_version {
            return Ok(());
        }
        let gateways = view.gateways.into_iter().map(|gateway| {
            let key = gateway.signing.and_then(|key| VerifyingKey::from_bytes(&key).ok());
            let trusted = |key| Gateway {
                name: gateway.name.into(),
                key,
                verifier: Box::new(Verifier::new(self.site, key)),
            };
            (gateway.id, key.map(trusted))
        });
        self.gateways = gateways.collect();
        self.sources = view.sources.into_iter().map(|source| (source.id, source)).collect();
        let speakers = self.sources.values().flat_map(|source| source.gateways.iter().copied());
        self.speakers = speakers.filter(|id| self.gateway_name(*id).is_some()).collect();
        self.view_version = view.version;
        self.streams.clear();
        Ok(())
    }

    /// Takes the wrap that came on `key/<path>`. One that is `fresh` is about to be needed.
    pub fn take_wrap(
        &mut self,
        path: &str,
        bytes: &[u8],
        fresh: bool,
        now: Micros,
    ) -> Result<(), Refusal> {
        let mut levels = path.splitn(3, '/');
        let mut number =
            || levels.next().and_then(|level| level.parse().ok()).ok_or(Refusal::Malformed);
        let (gateway, epoch) = (number()?, number()?);
        if bytes.len() > MAX_WRAP {
            return Err(Refusal::Malformed);
        }
        if self.wrap_bytes >= MAX_WRAP_BYTES {
            (self.wraps, self.wrap_bytes, self.keys, self.lost) = Default::default();
        }
        self.wraps
            .entry((gateway, epoch))
            .or_default()
            .insert(path.into(), versioned::decode(bytes)?);
        self.wrap_bytes += 256 + path.len() + bytes.len();
        if fresh {
            self.open_wraps(gateway, epoch, now);
        }
        Ok(())
    }

    pub fn speakers(&self) -> &BTreeSet<MemberId> {
        &self.speakers
    }

    /// The gateways that may have a device's messages.
    pub fn speakers_for(&self, device: MemberId) -> Vec<MemberId> {
        let all = self.sources.get(&device).into_iter().flat_map(|source| &source.gateways);
        all.copied().filter(|id| self.speakers.contains(id)).collect()
    }

    pub fn gateway_name(&self, id: MemberId) -> Option<&str> {
        Some(&self.gateways.get(&id)?.as_ref()?.name)
    }

    pub fn source_name(&self, id: MemberId) -> &str {
        self.sources.get(&id).map_or("", |source| &source.name)
    }

    /// Verifies a bulletin of the gateway called `name`, if the view has it, and gives that too.
    pub fn bulletin<T: Statement>(
        &self,
        name: &str,
        bytes: &[u8],
    ) -> Result<Option<(MemberId, Arc<str>, T)>, Refusal> {
        let mut gateways = self.gateways.iter().filter_map(|(id, it)| Some((*id, it.as_ref()?)));
        let Some((id, gateway)) = gateways.find(|(_, it)| *it.name == *name) else {
            return Ok(None);
        };
        Ok(Some((id, gateway.name.clone(), bulletin::verify(&self.site, &gateway.key, bytes)?)))
    }

    /// Whether the view has a gateway of this name.
    pub fn knows(&self, name: &str) -> bool {
        self.gateways.values().flatten().any(|gateway| *gateway.name == *name)
    }

    /// Checks the gateway's signature, and gives its name.
    pub fn verify<'a>(
        &mut self,
        topic: &str,
        envelope: ChannelEnvelope<'a>,
    ) -> Result<(Verified<'a>, Arc<str>), Closed> {
        let gateway = self.gateways.get_mut(&envelope.header.gateway).ok_or(Closed::Stranger)?;
        let gateway = gateway.as_mut().ok_or(Refusal::UnknownKey)?;
        Ok((gateway.verifier.verify(topic, envelope)?, gateway.name.clone()))
    }

    /// Verifies and decrypts an envelope. `live` and `late` are left for the caller to decide.
    pub fn open(
        &mut self,
        topic: &str,
        envelope: ChannelEnvelope<'_>,
        now: Micros,
    ) -> Result<Message, Closed> {
        let header = envelope.header;
        let (verified, gateway) = self.verify(topic, envelope)?;
        let (key, attested) =
            ((header.origin.device, header.origin.stream), header.flags.has(Flags::ATTESTED));
        let fits = |it: &&Stream| {
            it.opener.fits(&header) && *it.topic == *topic && it.attested == attested
        };
        let stream = match self.streams.get(&key).filter(fits) {
            Some(stream) => stream,
            None => {
                let stream = self.admit(topic, &header, &gateway, now)?;
                if self.streams.len() >= MAX_CACHED {
                    self.streams.clear();
                }
                self.streams.entry(key).insert_entry(stream).into_mut()
            }
        };
        Ok(Message {
            topic: stream.topic.clone(),
            payload: stream.opener.open(&verified)?,
            origin: header.origin,
            source: stream.source.clone(),
            gateway,
            device_time: header.device_time,
            gateway_time: header.gateway_time,
            trusted_time: header.flags.has(Flags::TRUSTED_TIME),
            live: false,
            late: false,
            retain: header.flags.has(Flags::RETAIN),
            best_effort: header.flags.has(Flags::BEST_EFFORT),
            attested,
            urgent: header.flags.has(Flags::URGENT),
        })
    }

    /// Checks that the gateway may speak for the source on this topic, and finds the key.
    fn admit(
        &mut self,
        topic: &str,
        header: &ChannelHeader,
        gateway: &Arc<str>,
        now: Micros,
    ) -> Result<Stream, Closed> {
        let source = self.sources.get(&header.origin.device).ok_or(Closed::Stranger)?;
        let attested = header.flags.has(Flags::ATTESTED);
        if !source.gateways.contains(&header.gateway)
            || source.attested != attested
            || topic::check_name(topic).is_err()
        {
            return Err(Refusal::Forbidden.into());
        }
        if !topic::any_covers(&source.topics, topic) {
            return Err(Closed::Stranger);
        }
        let source = source.name.as_str().into();
        self.open_wraps(header.gateway, header.epoch, now);
        let prefixes = topic.match_indices('/').map(|(at, _)| &topic[..at]).chain([topic]);
        let scopes = iter::once("#".into())
            .chain(prefixes.map(|prefix| format!("{prefix}/#")))
            .chain([topic.into()]);
        let mut keys = scopes.filter_map(|scope| {
            self.keys.get(&(header.gateway, header.epoch, header.flags.has(Flags::PRIVATE), scope))
        });
        let opener = keys.find_map(|key| key.opener(topic, header));
        let opener =
            opener.ok_or_else(|| match self.lost.contains(&(header.gateway, header.epoch)) {
                true => Closed::Refused(Refusal::UnknownKey),
                false => Closed::NoKey(gateway.clone(), header.epoch),
            })?;
        Ok(Stream { topic: topic.into(), source, attested, opener })
    }

    fn open_wraps(&mut self, gateway: MemberId, epoch: u32, now: Micros) {
        let Some(Some(Gateway { key: issuer, .. })) = self.gateways.get(&gateway) else { return };
        let expected = Expected {
            site: &self.site,
            issuer,
            recipient: self.reader,
            purpose: Purpose::ChannelKeys,
            epoch,
            now,
        };
        for wrap in self.wraps.remove(&(gateway, epoch)).into_iter().flat_map(HashMap::into_values)
        {
            match self.wrapping.open::<Vec<ChannelKey>>(&wrap, expected) {
                Ok(keys) if keys.is_empty() => _ = self.lost.insert((gateway, epoch)),
                Ok(keys) => {
                    let entry = |key: ChannelKey| {
                        ((gateway, epoch, key.is_private(), key.scope().into()), key)
                    };
                    self.keys.extend(keys.into_iter().map(entry));
                }
                Err(refusal) => self.bad_wraps.push(refusal),
            }
        }
    }
}
