//! Spending a token.

use std::time::Duration;

use sealmq_mqtt::{Packet, Publish, QoS, Stock, Subscribe, SubscribeOptions};
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::{Keyring, Membership, Token};
use sealmq_seal::sign::VerifyingKey;
use sealmq_seal::wrap::{Expected, WrappingKey};
use sealmq_seal::{Random, Secret};
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::message::{Claim, Purpose, Signed, Wrap};
use sealmq_wire::{Micros, Refusal, versioned};
use serde::{Deserialize, Serialize};

use crate::clock::Now;
use crate::connection::{self, Backoff, Connection, Network, Target};
use crate::route::Via;
use crate::{Address, Credentials, Error};

/// How long to wait for the vault's answer before connecting and asking again.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

/// A token, and the keys that are to be claimed with it.
#[derive(Serialize, Deserialize)]
pub struct Enrolment {
    token: Token,
    keyring: Keyring,
    /// The seed of the key that a device's first secret is wrapped to. It is not kept afterwards.
    ephemeral: Secret,
}

/// A request to enrol on its way to a node, and what to make of the answer.
struct Errand<'a, F> {
    token: &'a Token,
    request: &'a [u8],
    finish: F,
}

impl Enrolment {
    /// Makes new keys for the holder of `token`.
    pub fn new(token: Token, random: &mut impl Random) -> Self {
        Self { token, keyring: Keyring::generate(random), ephemeral: Secret::generate(random) }
    }

    /// The topic and payload to publish. Sending it again is safe.
    pub fn request(&self) -> (String, Vec<u8>) {
        let Membership { site, name, home, .. } = &self.token.membership;
        let request = self.token.secret.request(site, self.claim(&self.wrapping()));
        (control::request(&home.name, name), versioned::encode(&request))
    }

    /// Verifies the node's answer.
    pub fn finish(&self, answer: &[u8], now: Micros) -> Result<Credentials, Refusal> {
        let answer = unless_refused(answer)?;
        let (membership, wrapping) = (&self.token.membership, self.wrapping());
        let welcome = membership.open_welcome(&self.claim(&wrapping), answer)?;
        let secrets = match (membership.role, &welcome.secret) {
            (Role::Device, Some(wrap)) => vec![open_secret(membership, &wrapping, wrap, 1, now)?],
            (Role::Device, None) => return Err(Refusal::Malformed),
            _ => Vec::new(),
        };
        Ok(Credentials {
            membership: membership.clone(),
            keyring: self.keyring.clone(),
            card: welcome.card,
            secrets,
            preshared: false,
            known_from: 0,
            view: None,
            policy: welcome.policy,
        })
    }

    /// Enrols over the network.
    pub(crate) fn run(
        &self,
        address: &Address,
        stock: Option<&Stock>,
        patience: Duration,
    ) -> Result<Credentials, Error> {
        let finish = |answer: &[u8]| self.finish(answer, Now::read().wall);
        Errand { token: &self.token, request: &self.request().1, finish }
            .run(address, stock, patience)
    }

    /// Sends a request for keys that were made elsewhere, and gives the welcome, unverified.
    pub fn carry(
        token: &Token,
        request: &[u8],
        address: &Address,
        patience: Duration,
    ) -> Result<Vec<u8>, Error> {
        let finish = |answer: &[u8]| unless_refused(answer).map(<[u8]>::to_vec);
        Errand { token, request, finish }.run(address, address.stock.as_ref(), patience)
    }

    fn wrapping(&self) -> WrappingKey {
        match self.token.membership.role {
            Role::Device => WrappingKey::from_seed(&self.ephemeral),
            _ => self.keyring.wrapping(),
        }
    }

    fn claim(&self, wrapping: &WrappingKey) -> Claim {
        let Membership { id, role, .. } = self.token.membership;
        Claim { id, role, keys: self.keyring.public(wrapping) }
    }
}

impl<T, F: Fn(&[u8]) -> Result<T, Refusal>> Errand<'_, F> {
    fn run(
        &self,
        address: &Address,
        stock: Option<&Stock>,
        patience: Duration,
    ) -> Result<T, Error> {
        let (Membership { name, home, .. }, start) = (&self.token.membership, Now::read());
        if start.wall >= self.token.expires {
            return Err(Error::TokenSpent(name.clone()));
        }
        let tls = connection::tls(
            &self.token.cas,
            &self.token.certificate,
            &self.token.secret.tls_key(),
        )?;
        let (mut network, mut backoff) = (Network::new()?, Backoff::default());
        loop {
            let (target, via) =
                address.first(home, stock, Some(tls.clone()), backoff.failures as usize)?;
            let cause = match self.attempt(&mut network, &target, &via, backoff.failures) {
                Err(Error::Connection(cause)) => cause,
                Err(Error::NotAccepted(name) | Error::Enrolment(name, Refusal::Stale)) => {
                    return Err(Error::TokenSpent(name));
                }
                other => return other,
            };
            let wait = backoff.next_wait();
            if Now::read().steady + wait - start.steady > patience {
                return Err(Error::Unreachable { address: address.describe(home, stock), cause });
            }
            std::thread::sleep(wait);
        }
    }

    fn attempt(
        &self,
        network: &mut Network,
        target: &Target,
        via: &Via,
        attempt: u32,
    ) -> Result<T, Error> {
        let Membership { name, home, .. } = &self.token.membership;
        let mut connection =
            Connection::open(network.registry(), connection::MAIN, target, attempt)?;
        let inbox = control::inbox(&home.name, name, subject::WELCOME);
        let topic = control::request(&home.name, name);
        let client_id = via.client_id(name, &format!("enrol-{:08x}", fastrand::u32(..)));
        via.connect(if via.stock.is_some() { &client_id } else { "" })
            .encode(&mut connection.out)?;
        let filters = vec![(&*inbox, SubscribeOptions::new(QoS::AtMostOnce))];
        Subscribe { id: 1, filters, properties: Default::default() }
            .encode(via.version(), &mut connection.out)?;
        connection.converse(network, Now::read().steady + ANSWER_WAIT, |packet, out| match packet {
            // On a cluster, an earlier request could be answered before the subscription holds.
            Packet::SubAck(_) => {
                Ok(Publish::new(&topic, self.request).encode(via.version(), out).map(|()| None)?)
            }
            Packet::Publish(publish) => match (self.finish)(publish.payload) {
                Ok(welcome) => Ok(Some(welcome)),
                Err(refusal) => Err(Error::Enrolment(name.clone(), refusal)),
            },
            other => via.check(name, &other).map(|()| None),
        })
    }
}

fn unless_refused(answer: &[u8]) -> Result<&[u8], Refusal> {
    match answer {
        [refusal] => Err(Refusal::try_from(*refusal)?),
        welcome => Ok(welcome),
    }
}

/// Opens the wrap of a device's secret for `epoch`, which only its home may have made.
pub(crate) fn open_secret(
    membership: &Membership,
    key: &WrappingKey,
    wrap: &Signed<Wrap>,
    epoch: u16,
    now: Micros,
) -> Result<DeviceSecret, Refusal> {
    let expected = Expected {
        site: &membership.site,
        issuer: &VerifyingKey::from_bytes(&membership.home.signing)?,
        recipient: membership.id,
        purpose: Purpose::DeviceSecret,
        epoch: epoch.into(),
        now,
    };
    Ok(DeviceSecret { device: membership.id, epoch, secret: key.open(wrap, expected)? })
}
