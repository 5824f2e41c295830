//! A device's time and secrets: the hello, and renewal.

use std::time::Duration;

use sealmq_seal::device::{DeviceSecret, Sealer, Timekeeper};
use sealmq_seal::wrap::WrappingKey;
use sealmq_seal::{Random, Secret};
use sealmq_wire::message::Ask;
use sealmq_wire::{FormatError, Micros, versioned};

use super::slots;
use super::spool::Spool;
use crate::clock::Now;
use crate::{Error, Identity, enrol};

pub(crate) struct Keeper {
    pub identity: Identity,
    /// The gateway's contribution to stream ids.
    entropy: [u8; 16],
    pub timekeeper: Timekeeper,
    /// The key that the next secret is to be wrapped to, and whether the gateway lost the last.
    renewal: Option<(WrappingKey, bool)>,
}

impl Keeper {
    pub fn new(identity: Identity) -> Result<Self, Error> {
        if identity.credentials().secrets.is_empty() {
            return Err(Error::Corrupt("secret", FormatError::Truncated));
        }
        Ok(Self { identity, entropy: [0; 16], timekeeper: Timekeeper::default(), renewal: None })
    }

    pub fn current(&self) -> &DeviceSecret {
        self.identity.credentials().secrets.last().expect("a device always has a secret")
    }

    pub fn secret(&self, epoch: u16) -> Option<&DeviceSecret> {
        self.identity.credentials().secrets.iter().rfind(|secret| secret.epoch == epoch)
    }

    /// Starts a stream on `topic`.
    pub fn sealer(&self, now: Now, topic: &str, random: &mut impl Random) -> Sealer {
        Sealer::new(
            self.current(),
            topic,
            random,
            &[&self.entropy[..], &now.wall.to_be_bytes()].concat(),
        )
    }

    /// The time, and whether it came from a gateway.
    pub fn time(&self, now: Now) -> (Micros, bool) {
        self.timekeeper.time(steady(now)).unwrap_or((now.wall, false))
    }

    pub fn has_time(&self) -> bool {
        self.timekeeper.time(0).is_some()
    }

    /// When to say hello next.
    pub fn next_hello(&self) -> Duration {
        Duration::from_micros(self.timekeeper.due())
    }

    /// The requests to send now, if any are due.
    pub fn poll(
        &mut self,
        now: Now,
        spool: &mut Spool,
        random: &mut impl Random,
    ) -> Result<Vec<Vec<u8>>, Error> {
        if now.steady < self.next_hello() {
            return Ok(Vec::new());
        }
        let hello = self.timekeeper.ask(steady(now), &self.current().clone(), random.array());
        let mut requests = vec![hello.to_bytes().to_vec()];
        if self.timekeeper.is_ignored() && !self.identity.credentials().preshared {
            requests.extend(self.renew(true, spool, random)?);
        }
        Ok(requests)
    }

    /// Takes the answer to a hello, and gives the request that it calls for, if any. What does not
    /// verify is ignored: it may be meant for another process with this identity.
    pub fn take_hello(
        &mut self,
        now: Now,
        bytes: &[u8],
        spool: &mut Spool,
        random: &mut impl Random,
    ) -> Result<Option<Vec<u8>>, Error> {
        if bytes.is_empty() {
            self.timekeeper.prompt();
            return Ok(None);
        }
        let asked = self.timekeeper.awaited().and_then(|epoch| self.secret(epoch));
        let Some(secret) = asked.cloned() else { return Ok(None) };
        let Ok(reply) = self.timekeeper.take(steady(now), &secret, bytes) else { return Ok(None) };
        self.entropy = reply.entropy;
        if reply.renew && secret.epoch == self.current().epoch {
            // The next hello stays close, and asks again if this request or its answer is lost.
            return self.renew(false, spool, random);
        }
        // A secret that no spool needs could only help whoever steals the device.
        if self.identity.credentials().secrets.len() > 1 {
            let oldest = self.oldest(spool)?;
            if self.identity.credentials().secrets[0].epoch < oldest {
                self.identity.update(|it| it.secrets.retain(|secret| secret.epoch >= oldest))?;
            }
        }
        Ok(None)
    }

    /// Takes the wrap of the next secret.
    pub fn take_secret(&mut self, now: Now, bytes: &[u8], spool: &mut Spool) -> Result<(), Error> {
        let (Some((key, lost)), Ok(wrap)) = (&self.renewal, versioned::decode(bytes)) else {
            return Ok(());
        };
        let (membership, epoch) =
            (&self.identity.credentials().membership, self.current().epoch.wrapping_add(1));
        let Ok(secret) = enrol::open_secret(membership, key, &wrap, epoch, self.time(now).0) else {
            return Ok(());
        };
        self.advance(secret, *lost, spool)
    }

    fn renew(
        &mut self,
        lost: bool,
        spool: &mut Spool,
        random: &mut impl Random,
    ) -> Result<Option<Vec<u8>>, Error> {
        if self.identity.credentials().preshared {
            return self
                .current()
                .ratchet()
                .map_or(Ok(()), |next| self.advance(next, false, spool))
                .map(|()| None);
        }
        let key = WrappingKey::from_seed(&Secret::generate(random));
        let ask = Ask::Renew {
            epoch: self.current().epoch,
            oldest: self.oldest(spool)?,
            wrapping: key.public(),
        };
        self.renewal = Some((key, lost));
        Ok(Some(self.identity.ask(&ask)))
    }

    fn advance(&mut self, next: DeviceSecret, lost: bool, spool: &mut Spool) -> Result<(), Error> {
        let oldest = self.oldest(spool)?;
        self.identity.update(|it| {
            if it.secrets.last().is_none_or(|last| last.epoch < next.epoch) {
                it.known_from = if lost { next.epoch } else { it.known_from };
                it.secrets.retain(|secret| secret.epoch >= oldest);
                it.secrets.push(next);
            }
        })?;
        self.renewal = None;
        self.timekeeper.start_over();
        Ok(())
    }

    /// The oldest epoch that any spool may still hold.
    fn oldest(&self, spool: &mut Spool) -> Result<u16, Error> {
        if self.identity.folder().is_some_and(slots::is_shared) {
            return Ok(0);
        }
        Ok(spool.oldest_epoch()?.unwrap_or(self.current().epoch))
    }
}

fn steady(now: Now) -> Micros {
    now.steady.as_micros() as Micros
}
