//! How a newcomer turns a one-time token into an identity.

use alloc::{string::String, vec::Vec};

use p256::elliptic_curve::sec1::ToSec1Point;
use p256::pkcs8::EncodePrivateKey;
use sealmq_wire::access::{Role, TlsKey};
use sealmq_wire::message::{Claim, Request, Signed, Welcome};
use sealmq_wire::policy::{PublicKeys, SiteId};
use sealmq_wire::{MemberId, Micros, Refusal, versioned};
use serde::{Deserialize, Serialize};

use crate::sign::{self, SigningKey, VerifyingKey};
use crate::wrap::{self, WrappingKey};
use crate::{Random, Secret};

/// What an operator carries from a node to a newcomer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    /// Who the newcomer is, and where it belongs.
    pub membership: Membership,
    /// When the token stops working.
    pub expires: Micros,
    /// What the newcomer proves that it holds. It is never sent.
    pub secret: TokenSecret,
    /// The certificate of [`TokenSecret::tls_key`], which may connect only to enrol.
    pub certificate: Vec<u8>,
    /// The CA certificates that the home's certificate may chain to, in DER.
    pub cas: Vec<Vec<u8>>,
}

/// The public facts about an identity that never change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// The authority's fingerprint.
    pub site: SiteId,
    /// Its number.
    pub id: MemberId,
    /// Its name.
    pub name: String,
    /// Its role.
    pub role: Role,
    /// The node that added it.
    pub home: Home,
}

/// How to reach a node and recognise it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// Its name.
    pub name: String,
    /// Its host name or IP address.
    pub host: String,
    /// Its TLS port.
    pub port: u16,
    /// Its vault's Ed25519 key.
    pub signing: [u8; 32],
}

/// A token's secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TokenSecret(pub Secret);

/// An identity's private keys, all derived from one seed that never leaves it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Keyring(Secret);

/// A P-256 key, for TLS and for signing certificates.
pub struct CertificateKey(pub p256::SecretKey);

impl TokenSecret {
    /// The key with which the newcomer passes mutual TLS before it has a certificate of its own.
    pub fn tls_key(&self) -> CertificateKey {
        CertificateKey::derive(&self.0, "token tls")
    }

    /// The request to enrol with `claim`.
    pub fn request(&self, site: &SiteId, claim: Claim) -> Request {
        Request::Enrol { proof: self.proof_key().tag(&[site, &versioned::encode(&claim)]), claim }
    }

    /// Checks that the token's holder made `proof`, and that the claim's keys are usable.
    pub fn verify(&self, site: &SiteId, claim: &Claim, proof: &[u8; 32]) -> Result<(), Refusal> {
        if !self.proof_key().verifies(&[site, &versioned::encode(claim)], proof) {
            return Err(Refusal::BadTag);
        }
        let usable = are_usable(&claim.keys) && !claim.keys.wrapping.is_empty();
        usable.then_some(()).ok_or(Refusal::Malformed)
    }

    fn proof_key(&self) -> Secret {
        self.0.derive("token proof", &[], &[])
    }
}

/// Whether each of `keys` is a valid key of its kind.
pub fn are_usable(keys: &PublicKeys) -> bool {
    VerifyingKey::from_bytes(&keys.signing).is_ok()
        && keys.tls.len() == 65
        && p256::PublicKey::from_sec1_bytes(&keys.tls).is_ok()
        && (keys.wrapping.is_empty() || wrap::is_public_key(&keys.wrapping))
}

impl Membership {
    /// Verifies the home's answer to `claim`.
    pub fn open_welcome(&self, claim: &Claim, bytes: &[u8]) -> Result<Welcome, Refusal> {
        let signed: Signed<Welcome> = versioned::decode(bytes)?;
        let welcome = sign::verify(&self.site, &self.home.signing, &signed)?;
        (welcome.claim == *claim).then_some(welcome).ok_or(Refusal::Forbidden)
    }
}

impl Keyring {
    /// New keys.
    pub fn generate(random: &mut impl Random) -> Self {
        Self(Secret::generate(random))
    }

    /// The key that signs.
    pub fn signing(&self) -> SigningKey {
        SigningKey::from_seed(&self.0.derive("signing", &[], &[]))
    }

    /// The key that opens a reader's wraps. A device uses a new one each time instead.
    pub fn wrapping(&self) -> WrappingKey {
        WrappingKey::from_seed(&self.0.derive("wrapping", &[], &[]))
    }

    /// The key in its certificate.
    pub fn tls(&self) -> CertificateKey {
        CertificateKey::derive(&self.0, "tls")
    }

    /// A node's CA key.
    pub fn ca(&self) -> CertificateKey {
        CertificateKey::derive(&self.0, "ca")
    }

    /// The public keys, with `wrapping` as the one that opens wraps.
    pub fn public(&self, wrapping: &WrappingKey) -> PublicKeys {
        PublicKeys {
            signing: self.signing().public(),
            tls: self.tls().public(),
            wrapping: wrapping.public(),
        }
    }
}

impl CertificateKey {
    /// Its public half, as an uncompressed point.
    pub fn public(&self) -> Vec<u8> {
        self.0.public_key().to_sec1_point(false).as_bytes().to_vec()
    }

    /// The private key, as TLS libraries take it.
    pub fn to_pkcs8(&self) -> TlsKey {
        TlsKey(self.0.to_pkcs8_der().expect("a valid key encodes").as_bytes().to_vec())
    }

    fn derive(seed: &Secret, purpose: &str) -> Self {
        // One 32-byte string in 2^32 is not below the curve's order.
        let candidate = |attempt| seed.derive(purpose, &[attempt], &[]);
        let key = (0..=u8::MAX)
            .find_map(|attempt| p256::SecretKey::from_slice(candidate(attempt).expose()).ok());
        Self(key.expect("256 candidates do not all fail"))
    }
}
