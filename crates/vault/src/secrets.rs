//! Device secrets: their epochs, the cache that serves them, the hello and renewal.

use alloc::{format, string::String, vec, vec::Vec};

use lru::LruCache;
use sealmq_seal::Secret;
use sealmq_seal::device::DeviceSecret;
use sealmq_wire::control::subject;
use sealmq_wire::hello::{Hello, HelloReply};
use sealmq_wire::link::Output;
use sealmq_wire::message::{Purpose, Signed, Wrap};
use sealmq_wire::policy::Member;
use sealmq_wire::{DAY, MemberId, Micros, Refusal, SECOND, versioned};
use serde::{Deserialize, Serialize};

use crate::{Fault, Host, Vault};

/// How far a pre-shared secret may have ratcheted since the vault last saw it used.
const MAX_RATCHETS: usize = 64;
/// How long a pre-shared secret's spool is accepted after the next is first used. Other devices say
/// when they are done with an epoch.
const DRAIN_TIME: Micros = 90 * DAY;

/// A device cannot make its vault keep more secrets than this, or make them faster.
const MAX_EPOCHS: usize = 64;
const CATCH_UP_PAUSE: Micros = 5 * SECOND;

/// The birth of a secret that its device is not given until every standby holds it.
const UNRELEASED: Micros = Micros::MAX;

pub(crate) type SecretCache = LruCache<MemberId, Secrets>;

/// One device's secrets, oldest first. The last is active, and the others are drain-only.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Secrets {
    epochs: Vec<(DeviceSecret, Micros)>,
    ratchets: bool,
    /// Whether an administrator has asked for a new one.
    due: bool,
}

/// A secret that a device may use.
pub(crate) struct Usable {
    pub secret: DeviceSecret,
    /// When the next epoch began, if it has.
    pub retired: Option<Micros>,
    /// Whether it is a ratchet step that the vault has yet to see in use.
    pub ahead: bool,
}

impl Secrets {
    pub const FIRST: u16 = 1;

    pub fn new(first: DeviceSecret, now: Micros, ratchets: bool) -> Self {
        Self { epochs: vec![(first, now)], ratchets, due: false }
    }

    pub fn newest(&self) -> &(DeviceSecret, Micros) {
        &self.epochs[self.epochs.len() - 1]
    }

    /// The device, unless these are not all one device's.
    pub fn device(&self) -> Option<MemberId> {
        let device = self.epochs.first()?.0.device;
        self.epochs.iter().all(|(secret, _)| secret.device == device).then_some(device)
    }

    /// The newest epoch that the device may have.
    pub fn released_epoch(&self) -> u16 {
        self.newest().0.epoch.saturating_sub(self.is_withheld().into())
    }

    fn is_withheld(&self) -> bool {
        self.newest().1 == UNRELEASED
    }

    fn find(&self, epoch: u16) -> Option<Usable> {
        if let Some(index) = self.epochs.iter().position(|(secret, _)| secret.epoch == epoch) {
            let retired = self
                .epochs
                .get(index + 1)
                .map(|(_, born)| *born)
                .filter(|born| *born != UNRELEASED);
            return Some(Usable { secret: self.epochs[index].0.clone(), retired, ahead: false });
        }
        let secret = self.ahead().find(|secret| secret.epoch == epoch)?;
        Some(Usable { secret, retired: None, ahead: true })
    }

    fn ahead(&self) -> impl Iterator<Item = DeviceSecret> + use<> {
        let first = self.ratchets.then(|| self.newest().0.ratchet()).flatten();
        core::iter::successors(first, DeviceSecret::ratchet).take(MAX_RATCHETS)
    }
}

impl<H: Host> Vault<H> {
    pub(crate) fn secrets_of(&mut self, device: MemberId) -> Result<Option<&Secrets>, Fault> {
        let serves = |member: &Member| self.directory.serves(self.node.id(), member);
        if !self.secrets.contains(&device) && self.directory.active(device).is_some_and(serves) {
            let Some(secrets) = self.records.get(&record(device))? else { return Ok(None) };
            self.secrets.put(device, secrets);
        }
        Ok(self.secrets.get(&device))
    }

    pub(crate) fn secret(&mut self, device: MemberId, epoch: u16) -> Result<Option<Usable>, Fault> {
        Ok(self.secrets_of(device)?.and_then(|secrets| secrets.find(epoch)))
    }

    pub(crate) fn save_secrets(&mut self, device: MemberId, secrets: Secrets) {
        self.records.put(&record(device), &secrets);
        self.secrets.put(device, secrets);
        if self.is_home_of(device) {
            self.failover.owe(device);
        }
    }

    pub(crate) fn erase_secrets(&mut self, device: MemberId) {
        self.records.remove(&record(device));
        self.secrets.pop(&device);
    }

    /// Follows a pre-shared secret to `epoch`, which has just sealed an authentic message.
    pub(crate) fn ratchet_to(&mut self, device: MemberId, epoch: u16) -> Result<(), Fault> {
        let Some(mut secrets) = self.secrets_of(device)?.cloned() else { return Ok(()) };
        let drained = secrets
            .epochs
            .iter()
            .skip(1)
            .filter(|(_, born)| born.saturating_add(DRAIN_TIME) < self.now)
            .count();
        let steps = secrets.ahead().take_while(|secret| secret.epoch <= epoch);
        secrets.epochs.drain(..drained);
        secrets.epochs.extend(steps.map(|secret| (secret, self.now)));
        secrets.epochs.drain(..secrets.epochs.len().saturating_sub(2 * MAX_EPOCHS));
        secrets.due = false;
        self.save_secrets(device, secrets);
        self.streams.note_renewal();
        Ok(())
    }

    /// Asks a device to say hello, and so to learn that its secret is due.
    pub(crate) fn prompt(&mut self, device: MemberId, mark_due: bool) -> Result<(), Fault> {
        if mark_due && let Some(secrets) = self.secrets_of(device)?.cloned() {
            self.save_secrets(device, Secrets { due: true, ..secrets });
        }
        self.reply(device, subject::HELLO, &[]);
        Ok(())
    }

    pub(crate) fn hello(&mut self, hello: &Hello) -> Result<Result<(), Refusal>, Fault> {
        // The group may have been dissolved while a secret was withheld.
        self.release_secret(hello.device)?;
        let Some(usable) = self.secret(hello.device, hello.epoch)? else {
            return Ok(Err(Refusal::UnknownKey));
        };
        // Only its home renews a secret, but any gateway can follow a ratchet.
        let renew = !usable.ahead
            && self.is_home_of(hello.device)
            && (usable.retired.is_some() || self.is_due(hello.device)?);
        let reply = HelloReply { time: self.now, entropy: self.records.host.array(), renew };
        let payload = [&reply.to_bytes()[..], &usable.secret.hello_tag(hello, &reply)].concat();
        self.reply(hello.device, subject::HELLO, &payload);
        Ok(Ok(()))
    }

    /// Gives a device the secret after `held`. Asking again gives the same one, so neither a lost
    /// answer nor a replayed request moves the device on.
    pub(crate) fn renew(
        &mut self,
        device: MemberId,
        held: u16,
        oldest: u16,
        to: &[u8],
    ) -> Result<Result<(), Refusal>, Fault> {
        let home = self.is_home_of(device);
        let secrets = self.secrets_of(device)?.filter(|secrets| home && !secrets.ratchets).cloned();
        let (Some(mut secrets), Some(epoch)) = (secrets, held.checked_add(1)) else {
            return Ok(Err(Refusal::Forbidden));
        };
        let newest = secrets.newest().0.epoch;
        // A device is ahead of a vault that was restored from a backup.
        let rested = self.now.abs_diff(secrets.newest().1) >= CATCH_UP_PAUSE;
        // Such a device can send nothing here until it has a new secret, so it waits for no standby.
        let waits = held == newest && self.failover.has_peers();
        if (held > newest && rested) || (held == newest && self.is_due(device)?) {
            let secret =
                DeviceSecret { device, epoch, secret: Secret::generate(&mut self.records.host) };
            secrets.epochs.retain(|(secret, _)| secret.epoch >= oldest.min(held));
            secrets.epochs.drain(..secrets.epochs.len().saturating_sub(MAX_EPOCHS - 1));
            secrets.epochs.push((secret, if waits { UNRELEASED } else { self.birth() }));
            self.save_secrets(device, Secrets { due: false, ..secrets });
            self.streams.note_renewal();
        }
        if self
            .secrets_of(device)?
            .is_some_and(|it| it.is_withheld() && it.newest().0.epoch == epoch)
        {
            return self.tend_failover().map(Ok);
        }
        let wrapped = self.wrap_secret(device, epoch, to)?;
        Ok(wrapped.map(|wrapped| self.reply(device, subject::SECRET, &versioned::encode(&wrapped))))
    }

    /// Lets a device move on to the secret that was withheld, if every standby now holds it.
    pub(crate) fn release_secret(&mut self, device: MemberId) -> Result<(), Fault> {
        let held = self.is_home_of(device) && self.failover.is_held(device);
        let secrets = self.secrets_of(device)?.filter(|secrets| held && secrets.is_withheld());
        let Some(mut secrets) = secrets.cloned() else { return Ok(()) };
        secrets.epochs.last_mut().into_iter().for_each(|(_, born)| *born = self.birth());
        self.save_secrets(device, secrets);
        self.streams.note_renewal();
        self.prompt(device, false)
    }

    pub(crate) fn wrap_secret(
        &mut self,
        device: MemberId,
        epoch: u16,
        to: &[u8],
    ) -> Result<Result<Signed<Wrap>, Refusal>, Fault> {
        let Some(Usable { secret, .. }) = self.secret(device, epoch)? else {
            return Ok(Err(Refusal::Stale));
        };
        Ok(self.wrap_to(device, to, Purpose::DeviceSecret, epoch.into(), &secret.secret))
    }

    pub(crate) fn is_home_of(&self, device: MemberId) -> bool {
        self.directory.get(device).is_some_and(|member| member.home == self.node.id())
    }

    fn birth(&self) -> Micros {
        self.now.max(self.node.stored.rotated)
    }

    fn is_due(&mut self, device: MemberId) -> Result<bool, Fault> {
        let since =
            self.node.stored.rotated.max(self.now.saturating_sub(self.settings.device_secret_age));
        Ok(self
            .secrets_of(device)?
            .is_some_and(|it| !it.is_withheld() && (it.due || it.newest().1 < since)))
    }

    fn reply(&mut self, device: MemberId, what: &str, payload: &[u8]) {
        if let Some(member) = self.directory.active(device) {
            Output::Reply { topic: &self.node.inbox(&member.name, what), payload }
                .put(&mut self.out);
        }
    }
}

fn record(device: MemberId) -> String {
    format!("secrets/{device}")
}
