//! Carrying out an administrator's commands.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::{vec, vec::Vec};

use hashbrown::HashSet;
use sealmq_seal::{enrol, sign};
use sealmq_wire::access::Role;
use sealmq_wire::policy::{Amendment, Channel, Member};
use sealmq_wire::{MemberId, Micros, SECOND, Suite, topic, versioned};

use crate::admin::{Answer, Command, Denied, MemberInfo, NewMember, State};
use crate::directory::Directory;
use crate::{Fault, Host, Settings, Vault, authority};

/// While an administrator waits, the same proposal goes to the authority no more often than this.
const PROPOSE_AGAIN: Micros = 30 * SECOND;
/// The most gateways in a failover group.
const MAX_GROUP: usize = 8;

pub(crate) enum Failure {
    Denied(Denied),
    Fault(Fault),
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Self::Denied(denied)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl<H: Host> Vault<H> {
    pub(crate) fn command(&mut self, command: Command) -> Result<Answer, Failure> {
        match command {
            Command::Add(members) => self.add(members),
            Command::AddAt(gateway, members) => self.add_at(&gateway, members),
            Command::Change { name, topics, suites } => self.change(&name, topics, suites),
            Command::Revoke(name) => self.revoke(&name),
            Command::Rotate(name) => self.rotate(name.as_deref()),
            Command::SetChannel(channel) => self.set_channel(channel),
            Command::SetFailover(names) => self.set_failover(&names),
            Command::Reload(settings) => Ok(self.reload(*settings)),
            Command::SetOutsideTls(tls) => {
                self.settings.outside_tls = tls;
                self.send_tables();
                Ok(Answer::Done)
            }
            Command::List(name) => self.list(name.as_deref()),
            Command::Status => Ok(Answer::Status(Box::new(self.status()))),
        }
    }

    /// Replaces the channel keys now. Certificates follow tick by tick, and devices when prompted.
    pub(crate) fn rotate_all(&mut self) -> Result<(), Fault> {
        self.node.stored.rotated = self.now.max(self.node.stored.rotated + 1);
        self.node.save(&mut self.records);
        self.rekey();
        let is_device =
            |id: &_| self.directory.get(*id).is_some_and(|member| member.role == Role::Device);
        let devices: Vec<_> = self.locals.keys().copied().filter(is_device).collect();
        devices.into_iter().try_for_each(|device| self.prompt(device, false))
    }

    pub(crate) fn add(&mut self, mut members: Vec<NewMember>) -> Result<Answer, Failure> {
        if !self.enter(self.node.id(), &mut members)? {
            return Ok(Answer::Pending);
        }
        let mut issued = Vec::new();
        for new in members {
            let member = self.directory.named(&new.name).ok_or(Denied::Malformed)?.clone();
            issued.push(self.invite(&member, new)?);
        }
        self.send_tables();
        Ok(Answer::Added(issued))
    }

    /// Gets `members` into the policy, under `home`. Says whether they are there yet.
    pub(crate) fn enter(
        &mut self,
        home: MemberId,
        members: &mut [NewMember],
    ) -> Result<bool, Failure> {
        let (mut directory, mut amendments) = (self.directory.clone(), Vec::new());
        let mut names = HashSet::new();
        // The broker knows a client by its TLS key alone.
        let active = self.directory.policy.members.iter().filter(|member| !member.revoked);
        let mut tls_keys: HashSet<_> =
            active.filter_map(|member| Some(sign::digest(&member.keys.as_ref()?.tls))).collect();
        for (index, new) in members.iter_mut().enumerate() {
            if new.role == Role::Device && new.suites.is_empty() {
                new.suites = Suite::ALL.to_vec();
            }
            if self.is_delegated(home, new) && names.insert(new.name.clone()) {
                continue;
            }
            let at = |denied| Denied::Entry(index, Box::new(denied));
            let complete =
                new.preshared.is_some() == (new.keys.is_some() && new.role == Role::Device);
            if !complete || !new.keys.as_ref().map_or(new.role != Role::Client, enrol::are_usable) {
                return Err(at(Denied::Malformed).into());
            }
            if new.keys.as_ref().is_some_and(|keys| !tls_keys.insert(sign::digest(&keys.tls))) {
                return Err(at(Denied::KeyTaken(new.name.clone())).into());
            }
            if !names.insert(new.name.clone()) || home != self.node.id() || !self.awaits_token(new)
            {
                let amendment = Amendment::Add(Member { home, ..self.draft(&directory, new) });
                directory.apply(home, &amendment).map_err(at)?;
                amendments.push(amendment);
            }
        }
        let intent: Vec<_> = members.iter().map(|new| (&new.name, new.role, &new.topics)).collect();
        Ok(amendments.is_empty()
            || self.propose(directory, amendments, &versioned::encode(&intent))?)
    }

    /// Whether `new` is in the policy already but has no token: the authority has just answered, or
    /// the token that it had has expired.
    fn awaits_token(&self, new: &NewMember) -> bool {
        self.directory.named(&new.name).is_some_and(|member| {
            (member.home, member.role, &member.topics, &member.suites)
                == (self.node.id(), new.role, &new.topics, &new.suites)
                && member.keys.is_none()
                && self.locals.get(&member.id).is_none_or(|brief| brief.invitation.is_none())
        })
    }

    fn draft(&mut self, directory: &Directory, new: &NewMember) -> Member {
        let mut ids = core::iter::repeat_with(|| u32::from_be_bytes(self.records.host.array()));
        Member {
            id: ids.find(|id| directory.get(*id).is_none()).unwrap_or_default(),
            name: new.name.clone(),
            role: new.role,
            home: self.node.id(),
            topics: new.topics.clone(),
            former_topics: Vec::new(),
            suites: new.suites.clone(),
            revision: 0,
            keys: None,
            revoked: false,
        }
    }

    /// Signs `directory`, or asks the authority for the `amendments` that made it. Says which.
    fn propose(
        &mut self,
        directory: Directory,
        amendments: Vec<Amendment>,
        intent: &[u8],
    ) -> Result<bool, Failure> {
        authority::check_size::<H>(&directory, self.node.id())?;
        if self.node.is_authority() {
            self.enact(directory)?;
            return Ok(true);
        }
        let digest = sign::digest(&[intent, &self.directory.policy.version.to_be_bytes()].concat());
        let repeat =
            |(last, at): (_, Micros)| last == digest && self.now.abs_diff(at) < PROPOSE_AGAIN;
        if !self.policy.proposed.is_some_and(repeat) {
            self.policy.proposed = Some((digest, self.now));
            self.ask_authority(amendments);
        }
        Ok(false)
    }

    fn change(
        &mut self,
        name: &str,
        topics: Vec<String>,
        suites: Vec<Suite>,
    ) -> Result<Answer, Failure> {
        let member = self.find(name)?;
        let topics = if topics.is_empty() { member.topics.clone() } else { topics };
        let suites = if suites.is_empty() { member.suites.clone() } else { suites };
        if (&topics, &suites) == (&member.topics, &member.suites) {
            return Ok(Answer::Done);
        }
        let amendment =
            Amendment::Change { id: member.id, revision: member.revision, topics, suites };
        let mut directory = self.directory.clone();
        directory.apply(self.node.id(), &amendment)?;
        let intent = versioned::encode(&amendment);
        Ok(if self.propose(directory, vec![amendment], &intent)? {
            Answer::Done
        } else {
            Answer::Pending
        })
    }

    fn revoke(&mut self, name: &str) -> Result<Answer, Failure> {
        let amendment = Amendment::Revoke(self.find(name)?.id);
        let mut directory = self.directory.clone();
        directory.apply(self.node.id(), &amendment)?;
        self.replace_directory(directory)?;
        self.note(amendment)?;
        Ok(Answer::Done)
    }

    fn rotate(&mut self, name: Option<&str>) -> Result<Answer, Failure> {
        match name.map(|name| self.find(name)).transpose()? {
            Some(member) if !self.locals.contains_key(&member.id) => {
                let home = self.directory.home_name(member).into();
                return Err(Denied::HomeElsewhere(member.name.clone(), home).into());
            }
            Some(&Member { id, role, .. }) => {
                self.renew_card(id)?;
                match role {
                    Role::Device => self.prompt(id, true)?,
                    _ => self.rekey(),
                }
            }
            None if self.node.is_authority() => {
                let mut directory = self.directory.clone();
                directory.policy.rotated = self.now.max(directory.policy.rotated + 1);
                self.enact(directory)?;
            }
            None => self.rotate_all()?,
        }
        Ok(Answer::Done)
    }

    fn set_channel(&mut self, channel: Channel) -> Result<Answer, Failure> {
        let mut directory = self.settings_draft()?;
        Denied::check_filter(&channel.filter)?;
        directory.policy.channels.retain(|other| other.filter != channel.filter);
        directory.policy.channels.insert(0, channel);
        self.propose(directory, Vec::new(), &[])?;
        Ok(Answer::Done)
    }

    fn list(&mut self, name: Option<&str>) -> Result<Answer, Failure> {
        let mut members = self.directory.policy.members.clone();
        if let Some(name) = name {
            members.retain(|member| member.name == name);
            members.first().ok_or_else(|| Denied::unknown(name))?;
        }
        let describe = |member: Member| {
            let epoch = self.secrets_of(member.id)?.map(|secrets| secrets.released_epoch());
            let brief = self.locals.get(&member.id);
            Ok(MemberInfo {
                home: self.directory.home_name(&member).into(),
                suites: member.suites.iter().map(Suite::to_string).collect(),
                state: match (member.revoked, member.keys) {
                    (true, _) => State::Revoked,
                    (false, Some(_)) => State::Active,
                    (false, None) => State::Invited,
                },
                epoch,
                expires: brief.and_then(|brief| brief.expires()),
                last_contact: brief.and_then(|brief| brief.last_contact),
                name: member.name,
                role: member.role,
                topics: member.topics,
            })
        };
        Ok(Answer::Members(members.into_iter().map(describe).collect::<Result<_, Fault>>()?))
    }

    /// Makes these gateways a group. Earlier groups stay behind it, since readers must still accept
    /// what a gateway resealed while it stood in.
    fn set_failover(&mut self, names: &[String]) -> Result<Answer, Failure> {
        let mut directory = self.settings_draft()?;
        let gateways = names.iter().map(|name| match self.find(name)? {
            member if member.role == Role::Gateway => Ok(member),
            member => Err(Denied::NotGateway(member.name.clone(), member.role)),
        });
        let gateways = gateways.collect::<Result<Vec<_>, _>>()?;
        let group: Vec<_> = gateways.iter().map(|gateway| gateway.id).collect();
        if !(1..=MAX_GROUP).contains(&group.len())
            || HashSet::<_>::from_iter(&group).len() < group.len()
        {
            return Err(Denied::GroupSize(MAX_GROUP).into());
        }
        let is_apart = |one: &&&Member| {
            let shares =
                |it: &&Member| it.id != one.id && topic::any_overlap(&it.topics, &one.topics);
            group.len() > 1 && !gateways.iter().any(shares)
        };
        if let Some(apart) = gateways.iter().find(is_apart) {
            return Err(Denied::GroupTopics(apart.name.clone()).into());
        }
        directory.policy.failover.retain(|other| *other != group);
        directory.policy.failover.insert(0, group);
        self.propose(directory, Vec::new(), &[])?;
        Ok(Answer::Done)
    }

    /// A copy of the directory in which to change what only the authority may.
    fn settings_draft(&self) -> Result<Directory, Denied> {
        if !self.node.is_authority() {
            return Err(Denied::NotAuthority(self.directory.authority().name.clone()));
        }
        let mut directory = self.directory.clone();
        directory.policy.channels_set = self.now.max(directory.policy.channels_set + 1);
        Ok(directory)
    }

    fn reload(&mut self, settings: Settings) -> Answer {
        self.secrets.resize(settings.cached_keys);
        self.streams.cache.resize(settings.cached_keys);
        self.settings = settings;
        self.node.renew_certificate(&self.settings, &mut self.records.host);
        self.send_tables();
        Answer::Done
    }

    pub(crate) fn find(&self, name: &str) -> Result<&Member, Denied> {
        self.directory.named(name).ok_or_else(|| Denied::unknown(name))
    }
}
