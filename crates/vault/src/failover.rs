//! Standing in for other gateways. The members of a failover group post each other their address,
//! their CAs and their devices' secrets, and each tells its own identities where else they may go.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{string::String, vec::Vec};
use core::mem;

use sealmq_wire::access::Role;
use sealmq_wire::control::subject;
use sealmq_wire::link::Output;
use sealmq_wire::message::{Ask, Post, Purpose, Roster, Signed, Standby, Wrap};
use sealmq_wire::policy::Member;
use sealmq_wire::{MemberId, Micros, Refusal, SECOND, versioned};
use serde::{Deserialize, Serialize};

use crate::directory::Directory;
use crate::records::Records;
use crate::secrets::Secrets;
use crate::{Fault, Host, Vault};

const RECORD: &str = "failover";
/// Posts go at QoS 0, so that they overtake an uplink's backlog; they are repeated instead.
const POST_EVERY: Micros = 10 * SECOND;
const SHARE_AGAIN: Micros = 2 * SECOND;
/// A peer is sent no secrets, and is an alarm, once it has been silent this long.
const ABSENT: Micros = 3 * POST_EVERY;
/// About 16 KB, which every broker carries.
const SECRETS_A_POST: usize = 256;
const MAX_CAS: usize = 32 << 10;
/// The longest certificate of a node's own CA, and the longest host name.
const MAX_OWN_CA: usize = 2 << 10;
const MAX_HOST: usize = 253;
/// Devices say hello, and readers greet, more often than this.
const CONNECTED: Micros = 360 * SECOND;

#[derive(Default)]
pub(crate) struct Failover {
    stored: Stored,
    peers: BTreeMap<MemberId, Peer>,
    /// The own CA of each peer that there has been since this vault started. That never changes,
    /// and lets in no key that is not in the policy; taking one away would disconnect every client.
    cas: BTreeMap<MemberId, Vec<u8>>,
    started: Micros,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// Each peer's whereabouts, and the time on the last post that changed anything.
    known: BTreeMap<MemberId, (Standby, Micros)>,
    /// What this node's identities are told, once it has had a peer.
    roster: Option<(Roster, Signed<Roster>)>,
}

#[derive(Default)]
struct Peer {
    /// Its `started`, and the time on its last post.
    started: Micros,
    issued: Micros,
    /// The time on the last post to it.
    sent: Micros,
    /// By the steady clock: when it was last heard, or joined the group, when to post next, and
    /// when it was last posted to.
    heard: Micros,
    post_at: Micros,
    posted: Micros,
    /// The time on the last of its posts whose secrets were taken.
    taken: Micros,
    /// The devices whose secrets it has yet to be sent.
    unsent: BTreeSet<MemberId>,
    /// Those that each post carries until one is confirmed, and the time on the first.
    unconfirmed: (BTreeSet<MemberId>, Micros),
}

impl Failover {
    pub fn load<H: Host>(records: &mut Records<H>) -> Result<Self, Fault> {
        let (stored, started) = (records.get(RECORD)?.unwrap_or_default(), records.host.now());
        let Stored { known, .. } = &stored;
        let cas =
            known.iter().filter_map(|(id, (it, _))| Some((*id, it.cas.first()?.clone()))).collect();
        Ok(Self { stored, cas, started, ..Self::default() })
    }

    pub fn has_peers(&self) -> bool {
        !self.peers.is_empty()
    }

    /// The peers' CAs, which vouch for their devices and readers.
    pub fn cas(&self) -> impl Iterator<Item = Vec<u8>> {
        self.cas.values().cloned()
    }

    /// Notes that a local device's secrets have changed.
    pub fn owe(&mut self, device: MemberId) {
        self.peers.values_mut().for_each(|peer| _ = peer.unsent.insert(device));
    }

    pub fn unshared(&self) -> u64 {
        let lacks =
            |it: &Peer| it.unsent.len() + it.unconfirmed.0.len() + usize::from(it.started == 0);
        self.peers.values().map(lacks).sum::<usize>() as u64
    }

    /// Whether every peer holds what this vault does for `device`.
    pub fn is_held(&self, device: MemberId) -> bool {
        self.peers.values().all(|peer| {
            peer.started != 0
                && !peer.unsent.contains(&device)
                && !peer.unconfirmed.0.contains(&device)
        })
    }
}

impl<H: Host> Vault<H> {
    /// Brings the peers and the guests into line with a directory that has replaced `earlier`.
    pub(crate) fn follow_group(&mut self, earlier: Option<&Directory>) {
        let id = self.node.id();
        let group: Vec<_> = self.directory.peers(id).map(|peer| peer.id).collect();
        if let Some(earlier) = earlier.filter(|earlier| earlier.peers(id).next().is_some()) {
            let is_guest = |directory: &Directory, member| {
                directory.active(member).is_some_and(|member| directory.is_guest(member, id))
            };
            let members = earlier.policy.members.iter().map(|member| member.id);
            let gone =
                members.filter(|it| is_guest(earlier, *it) && !is_guest(&self.directory, *it));
            gone.collect::<Vec<_>>().into_iter().for_each(|guest| self.erase_secrets(guest));
            // New rights may bring a device within a peer's topics.
            let revision =
                |directory: &Directory, id| directory.get(id).map(|member| member.revision);
            let changed = |id: &&_| revision(earlier, **id) != revision(&self.directory, **id);
            self.locals.keys().filter(changed).for_each(|local| self.failover.owe(*local));
        }
        self.failover.peers.retain(|peer, _| group.contains(peer));
        self.failover.stored.known.retain(|peer, _| group.contains(peer));
        for peer in group {
            self.failover
                .peers
                .entry(peer)
                .or_insert(Peer { heard: self.steady, ..Peer::default() });
        }
        self.revise_roster();
    }

    /// Posts to each peer that is due.
    pub(crate) fn tend_failover(&mut self) -> Result<(), Fault> {
        let due = |peer: &Peer| {
            let fresh = peer.unconfirmed.0.is_empty() && !peer.unsent.is_empty();
            self.steady >= peer.post_at || (fresh && peer.is_present(self.steady))
        };
        let peers = self.failover.peers.iter().filter(|(_, peer)| due(peer)).map(|(id, _)| *id);
        peers.collect::<Vec<_>>().into_iter().try_for_each(|peer| self.post(peer))
    }

    pub(crate) fn take_post(
        &mut self,
        from: &Member,
        post: Post,
    ) -> Result<Result<(), Refusal>, Fault> {
        let Post { to, issued, started, heard, taken, standby, places, secrets } = post;
        let sound = to == self.node.id() && standby.name == from.name;
        // A post may be ahead of the policy that makes its sender a peer. It will come again.
        let Some(peer) = self.failover.peers.get_mut(&from.id).filter(|_| sound) else {
            return Ok(Ok(()));
        };
        let known = self.failover.stored.known.get(&from.id);
        peer.issued = peer.issued.max(known.map_or(0, |(_, issued)| *issued));
        if issued <= peer.issued {
            return Ok(Err(Refusal::Stale));
        }
        let bounded = standby.cas.concat().len() <= MAX_CAS && standby.host.len() <= MAX_HOST;
        let Some(ca) = standby.cas.first().filter(|ca| bounded && ca.len() <= MAX_OWN_CA) else {
            return Ok(Err(Refusal::Malformed));
        };
        self.failover.cas.entry(from.id).or_insert_with(|| ca.clone());
        // So a clock that was once ahead does not leave this vault's posts looking stale.
        peer.sent = peer.sent.max(heard);
        (peer.issued, peer.heard) = (issued, self.steady);
        let mut confirmed = BTreeSet::new();
        if mem::replace(&mut peer.started, started) != started {
            // It may have been restored from a backup.
            (peer.unsent, peer.unconfirmed) =
                (self.locals.keys().copied().collect(), (BTreeSet::new(), 0));
            peer.post_at = 0;
        } else if taken >= peer.unconfirmed.1 {
            confirmed = mem::take(&mut peer.unconfirmed.0);
        }
        let moved = known.is_none_or(|(known, _)| *known != standby);
        let shared = match secrets {
            Some(secrets) => self.take_secrets(from, &secrets)?,
            None => false,
        };
        if let Some(peer) = self.failover.peers.get_mut(&from.id).filter(|_| shared) {
            (peer.taken, peer.post_at) = (issued, 0);
        }
        if moved || shared {
            self.failover.stored.known.insert(from.id, (standby, issued));
            self.records.put(RECORD, &self.failover.stored);
        }
        if moved {
            self.revise_roster();
            self.send_tables();
        }
        for (device, place) in places {
            if self.directory.active(device).is_some_and(|it| self.directory.serves(from.id, it)) {
                self.watch.note_place(device, place, self.steady);
            }
        }
        confirmed.into_iter().try_for_each(|device| self.release_secret(device))?;
        self.tend_failover().map(Ok)
    }

    /// Tells a local device or reader where else it may go.
    pub(crate) fn send_roster(&mut self, id: MemberId) {
        let moves = |member: &&Member| matches!(member.role, Role::Device | Role::Reader);
        let member = self.directory.active(id).filter(moves);
        if let Some((member, (_, signed))) = member.zip(self.failover.stored.roster.as_ref()) {
            let topic = &self.node.inbox(&member.name, subject::ROSTER);
            Output::Reply { topic, payload: &versioned::encode(signed) }.put(&mut self.out);
            self.break_frame();
        }
    }

    /// The names of the peers that have long been silent.
    pub(crate) fn absent_peers(&self) -> impl Iterator<Item = &String> {
        let absent =
            self.failover.peers.iter().filter(|(_, peer)| self.steady > peer.heard + ABSENT);
        absent.filter_map(|(id, _)| Some(&self.directory.get(*id)?.name))
    }

    fn revise_roster(&mut self) {
        let Stored { known, roster } = &mut self.failover.stored;
        let peers = self.directory.peers(self.node.id());
        let standbys: Vec<_> =
            peers.filter_map(|peer| Some(known.get(&peer.id)?.0.clone())).collect();
        let last = roster.take_if(|(roster, _)| roster.standbys != standbys);
        if last.is_none() && (roster.is_some() || standbys.is_empty()) {
            return;
        }
        let issued = self.now.max(last.map_or(0, |(roster, _)| roster.issued + 1));
        let revised = Roster { issued, standbys };
        *roster = Some((revised.clone(), self.node.sign(&revised)));
        self.records.put(RECORD, &self.failover.stored);
        let connected = |at: Micros| self.now.abs_diff(at) < CONNECTED;
        let locals = self.locals.iter().filter(|(_, it)| it.last_contact.is_some_and(connected));
        locals
            .map(|(id, _)| *id)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.send_roster(id));
    }

    fn post(&mut self, to: MemberId) -> Result<(), Fault> {
        let (Some(peer), Some(member)) =
            (self.failover.peers.get_mut(&to), self.directory.active(to))
        else {
            return Ok(());
        };
        let (member, issued) = (member.clone(), self.now.max(peer.sent.saturating_add(1)));
        if peer.unconfirmed.0.is_empty() {
            let next = core::iter::from_fn(|| peer.unsent.pop_first()).take(SECRETS_A_POST);
            peer.unconfirmed = (next.collect(), issued);
        }
        let present = peer.is_present(self.steady);
        let devices = if present { peer.unconfirmed.0.clone() } else { BTreeSet::new() };
        peer.post_at = self.steady + if devices.is_empty() { POST_EVERY } else { SHARE_AGAIN };
        peer.sent = issued;
        let post = Post {
            to,
            issued,
            started: self.failover.started,
            heard: peer.issued,
            taken: peer.taken,
            standby: Standby {
                name: self.node.stored.name.clone(),
                host: self.settings.host.clone(),
                port: self.settings.port,
                cas: self.node.cas(&self.settings),
            },
            places: self.watch.places(mem::replace(&mut peer.posted, self.steady), |device| {
                self.directory.get(device).is_some_and(|device| device.home == to)
            }),
            secrets: if devices.is_empty() { None } else { self.wrap_secrets(&member, &devices)? },
        };
        self.ask_gateway(&member, &Ask::Post(post.into()));
        Ok(())
    }

    /// Wraps the secrets of those of `devices` for which `peer` stands in.
    fn wrap_secrets(
        &mut self,
        peer: &Member,
        devices: &BTreeSet<MemberId>,
    ) -> Result<Option<Signed<Wrap>>, Fault> {
        let mut all = Vec::new();
        for &device in devices {
            if self.directory.active(device).is_some_and(|it| self.directory.is_guest(it, peer.id))
            {
                all.extend(self.secrets_of(device)?.cloned());
            }
        }
        Ok(self.wrap_for(peer, Purpose::StandbySecrets, 0, &all).ok())
    }

    /// Stores a peer's devices' secrets, and says whether it could take them all.
    fn take_secrets(&mut self, from: &Member, wrapped: &Signed<Wrap>) -> Result<bool, Fault> {
        let Ok(all) = self.open_from::<Vec<Secrets>>(from, Purpose::StandbySecrets, wrapped) else {
            return Ok(false);
        };
        let mut whole = true;
        for secrets in all {
            let Some(device) = secrets.device() else { continue };
            match self.directory.get(device).filter(|member| member.home == from.id) {
                Some(member) if member.revoked => {}
                Some(member) if self.directory.is_guest(member, self.node.id()) => {
                    self.save_secrets(device, secrets);
                }
                // This node's policy is behind the sender's.
                _ => whole = false,
            }
        }
        self.streams.note_renewal();
        Ok(whole)
    }
}

impl Peer {
    fn is_present(&self, steady: Micros) -> bool {
        self.started != 0 && steady <= self.heard + ABSENT
    }
}
