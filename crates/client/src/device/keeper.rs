//! A device's time and secrets: the hello, and renewal.

use std::time::Duration;

use sealmq_seal::device::{DeviceSecret, Sealer};
use sealmq_seal::wrap::WrappingKey;
use sealmq_seal::{Random, Secret};
use sealmq_wire::hello::Hello;
use sealmq_wire::message::Ask;
use sealmq_wire::{FormatError, Micros, versioned};

use super::slots;
use super::spool::Spool;
use crate::clock::Now;
use crate::{Error, Identity, enrol};

const HELLO_EVERY: Duration = Duration::from_secs(300);
/// An answer that takes longer than this gives no time that can be trusted.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(2);
/// A crystal drifts by a few seconds a day.
const TIME_HOLDS: Duration = Duration::from_secs(24 * 3600);
/// Hellos that go unanswered before the device suspects that the gateway has lost its secret.
const SUSPECT_AFTER: u32 = 2;

pub(crate) struct Keeper {
    pub identity: Identity,
    /// The gateway's contribution to stream ids.
    entropy: [u8; 16],
    /// When to say hello next.
    pub next_hello: Duration,
    hello: Option<(Hello, Duration)>,
    unanswered: u32,
    /// The gateway's time at a moment of the steady clock.
    time: Option<(Micros, Duration)>,
    /// The key that the next secret is to be wrapped to, and whether the gateway lost the last.
    renewal: Option<(WrappingKey, bool)>,
}

impl Keeper {
    pub fn new(identity: Identity) -> Result<Self, Error> {
        if identity.credentials().secrets.is_empty() {
            return Err(Error::Corrupt("secret", FormatError::Truncated));
        }
        Ok(Self {
            identity,
            entropy: [0; 16],
            next_hello: Duration::ZERO,
            hello: None,
            unanswered: 0,
            time: None,
            renewal: None,
        })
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
        match self.time.map(|(time, at)| (time, now.steady.saturating_sub(at))) {
            Some((time, age)) => (time + age.as_micros() as Micros, age < TIME_HOLDS),
            None => (now.wall, false),
        }
    }

    pub fn has_time(&self) -> bool {
        self.time.is_some()
    }

    /// The requests to send now, if any are due.
    pub fn poll(
        &mut self,
        now: Now,
        spool: &mut Spool,
        random: &mut impl Random,
    ) -> Result<Vec<Vec<u8>>, Error> {
        if now.steady < self.next_hello {
            return Ok(Vec::new());
        }
        let hello = Hello {
            device: self.current().device,
            epoch: self.current().epoch,
            nonce: random.array(),
        };
        self.unanswered =
            if self.hello.replace((hello, now.steady)).is_some() { self.unanswered + 1 } else { 0 };
        self.next_hello = now.steady
            + MAX_ROUND_TRIP * (1 << self.unanswered.saturating_sub(SUSPECT_AFTER).min(5));
        let mut requests = vec![hello.to_bytes().to_vec()];
        if self.unanswered >= SUSPECT_AFTER && !self.identity.credentials().preshared {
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
            self.next_hello = self.hello.map_or(Duration::ZERO, |_| self.next_hello);
            return Ok(None);
        }
        let Some((hello, sent)) = self.hello else { return Ok(None) };
        let Some(reply) =
            self.secret(hello.epoch).and_then(|secret| secret.open_hello(&hello, bytes).ok())
        else {
            return Ok(None);
        };
        (self.hello, self.entropy) = (None, reply.entropy);
        let round_trip = now.steady.saturating_sub(sent);
        if round_trip <= MAX_ROUND_TRIP {
            self.time = Some((reply.time, sent + round_trip / 2));
        }
        if reply.renew && hello.epoch == self.current().epoch {
            // The next hello stays close, and asks again if this request or its answer is lost.
            return self.renew(false, spool, random);
        }
        if round_trip <= MAX_ROUND_TRIP {
            self.next_hello = now.steady + HELLO_EVERY;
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
        (self.renewal, self.hello, self.next_hello) = (None, None, Duration::ZERO);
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
