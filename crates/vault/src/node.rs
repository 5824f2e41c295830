//! This node's own identity, and the founding of a vault.

use alloc::boxed::Box;
use alloc::{string::String, vec, vec::Vec};

use sealmq_seal::enrol::{Home, Keyring, Membership};
use sealmq_seal::sign::{self, SigningKey};
use sealmq_wire::access::Role;
use sealmq_wire::message::{Card, Signed, Statement};
use sealmq_wire::policy::{Member, Policy, SiteId};
use sealmq_wire::{DAY, MemberId, Micros, Refusal, control};
use serde::{Deserialize, Serialize};

use crate::certificate::{Ca, Subject};
use crate::records::Records;
use crate::{Fault, Host, Settings, amend, channel_keys};

const RECORD: &str = "node";
const CA_LIFE: Micros = 30 * 365 * DAY;

/// How a vault comes to be.
#[allow(clippy::large_enum_variant)] // There is only ever one.
pub enum Founding {
    /// As the authority of a new site.
    Authority {
        /// The node's name, which must be valid.
        name: String,
    },
    /// As a gateway that has just enrolled.
    Gateway {
        /// Its place in the site, from its token.
        membership: Box<Membership>,
        /// The keys that it enrolled with.
        keyring: Keyring,
        /// The card that its home gave it.
        card: Card,
        /// The policy at that time.
        policy: Signed<Policy>,
    },
}

pub(crate) struct Node {
    pub stored: Stored,
    pub signing: SigningKey,
    pub ca: Ca,
    /// The listener's certificate and when it was made. It is made again at each start.
    pub certificate: (Vec<u8>, Micros),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub site: SiteId,
    pub id: MemberId,
    pub name: String,
    pub keyring: Keyring,
    pub ca_certificate: Vec<u8>,
    /// The node that added this one, and the card that it gave.
    pub parent: Option<(Home, Card)>,
    /// Device secrets from before this are due for renewal.
    pub rotated: Micros,
}

pub(crate) fn found<H: Host>(
    records: &mut Records<H>,
    settings: &Settings,
    founding: Founding,
) -> Result<(), Fault> {
    let now = records.host.now();
    let (site, id, name, keyring, parent, policy) = match founding {
        Founding::Authority { name } => {
            let keyring = Keyring::generate(&mut records.host);
            let (id, site) = (u32::from_be_bytes(records.host.array()), keyring.signing().public());
            let member = Member {
                id,
                name: name.clone(),
                role: Role::Gateway,
                home: id,
                topics: vec!["#".into()],
                former_topics: Vec::new(),
                suites: Vec::new(),
                revision: 0,
                keys: Some(keyring.public(&keyring.wrapping())),
                revoked: false,
            };
            let policy = Policy {
                version: now,
                lease_ends: now + settings.lease,
                rotated: 0,
                members: vec![member],
                channels: Vec::new(),
                channels_set: 0,
                failover: Vec::new(),
            };
            let policy = keyring.signing().sign(&site, &policy);
            (site, id, name, keyring, None, policy)
        }
        Founding::Gateway { membership, keyring, card, policy } => {
            let Membership { site, id, name, home, .. } = *membership;

            (site, id, name, keyring, Some((home, card)), policy)
        }
    };
    let key = keyring.ca();
    let ca_certificate =
        Ca::new(&key, &name).issue(Subject::Ca, &key.public(), now + CA_LIFE, &mut records.host);
    records.put(RECORD, &Stored { site, id, name, keyring, ca_certificate, parent, rotated: now });
    records.put(amend::POLICY, &policy);
    channel_keys::new_epoch(records, 0);
    Ok(())
}

impl Node {
    pub fn load<H: Host>(records: &mut Records<H>, settings: &Settings) -> Result<Self, Fault> {
        let stored: Stored = records.require(RECORD)?;
        let (signing, ca) = (stored.keyring.signing(), Ca::new(&stored.keyring.ca(), &stored.name));
        let mut node = Self { stored, signing, ca, certificate: (Vec::new(), 0) };
        node.renew_certificate(settings, &mut records.host);
        Ok(node)
    }

    pub fn save<H: Host>(&self, records: &mut Records<H>) {
        records.put(RECORD, &self.stored);
    }

    pub fn renew_certificate(&mut self, settings: &Settings, host: &mut impl Host) {
        let (now, key) = (host.now(), self.stored.keyring.tls().public());
        let mut hosts = [core::slice::from_ref(&settings.host), &settings.other_hosts[..]].concat();
        // That is the name that MQTT clients dial unless they are told another.
        hosts.extend((settings.host == "127.0.0.1").then(|| "localhost".into()));
        let subject = Subject::Server(&self.stored.name, &hosts);
        self.certificate =
            (self.ca.issue(subject, &key, now + settings.certificate_life, host), now);
    }

    pub fn id(&self) -> MemberId {
        self.stored.id
    }

    pub fn site(&self) -> &SiteId {
        &self.stored.site
    }

    pub fn is_authority(&self) -> bool {
        self.stored.parent.is_none()
    }

    pub fn sign<T: Statement>(&self, statement: &T) -> Signed<T> {
        self.signing.sign(self.site(), statement)
    }

    /// Checks the authority's signature on a policy.
    pub fn verify_policy(&self, signed: &Signed<Policy>) -> Result<Policy, Refusal> {
        // A site's id is its authority's key.
        sign::verify(self.site(), self.site(), signed)
    }

    /// A topic or filter for an identity that this node added.
    pub fn inbox(&self, name: &str, what: &str) -> String {
        control::inbox(&self.stored.name, name, what)
    }

    /// Every CA that this node trusts, and that its identities are to.
    pub fn cas(&self, settings: &Settings) -> Vec<Vec<u8>> {
        [core::slice::from_ref(&self.stored.ca_certificate), &settings.outside_tls.cas].concat()
    }

    /// What an identity that this node added knows of its place.
    pub fn membership(&self, settings: &Settings, member: &Member) -> Membership {
        let home = Home {
            name: self.stored.name.clone(),
            host: settings.host.clone(),
            port: settings.port,
            signing: self.signing.public(),
        };
        Membership {
            site: self.stored.site,
            id: member.id,
            name: member.name.clone(),
            role: member.role,
            home,
        }
    }
}
