//! Ed25519 signatures, each bound to a site and a purpose.

use alloc::vec::Vec;
use core::marker::PhantomData;

use sealmq_wire::message::{Signed, Statement};
use sealmq_wire::policy::SiteId;
use sealmq_wire::{Refusal, versioned};
use sha2::{Digest, Sha256};

use crate::Secret;
use crate::secret::DOMAIN;

/// An identity's private signing key.
pub struct SigningKey(ed25519::Private);

/// An identity's public signing key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VerifyingKey(ed25519_dalek::VerifyingKey);

/// SHA-256.
pub fn digest(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

impl SigningKey {
    /// The key that `seed` stands for.
    pub fn from_seed(seed: &Secret) -> Self {
        Self(ed25519::Private::new(seed.expose()))
    }

    /// Its public half.
    pub fn public(&self) -> [u8; 32] {
        self.0.public()
    }

    /// Encodes and signs `statement`.
    pub fn sign<T: Statement>(&self, site: &SiteId, statement: &T) -> Signed<T> {
        let body = versioned::encode(statement);
        let signature = self.0.sign(&message(T::PURPOSE, site, &digest(&body)));
        Signed {
            body,
            signature: core::array::from_fn(|half| signature.as_chunks().0[half]),
            kind: PhantomData,
        }
    }

    /// Answers a broker's challenge on the plain listener.
    pub fn sign_login(&self, node: &str, client_id: &str, challenge: &[u8; 32]) -> [u8; 64] {
        self.0.sign(&sealmq_wire::login::transcript(node, client_id, challenge))
    }

    pub(crate) fn sign_digest(&self, purpose: &str, site: &SiteId, digest: &[u8; 32]) -> [u8; 64] {
        self.0.sign(&message(purpose, site, digest))
    }
}

impl VerifyingKey {
    /// Reads a key, refusing those of small order, under which anyone can sign.
    pub fn from_bytes(bytes: &[u8; 32]) -> Result<Self, Refusal> {
        let key = ed25519_dalek::VerifyingKey::from_bytes(bytes).ok().filter(|key| !key.is_weak());
        key.map(Self).ok_or(Refusal::UnknownKey)
    }

    /// Verifies and decodes a statement.
    pub fn verify<T: Statement>(&self, site: &SiteId, signed: &Signed<T>) -> Result<T, Refusal> {
        let signature = signed.signature.as_flattened();
        self.verify_digest(T::PURPOSE, site, &digest(&signed.body), signature)?;
        Ok(versioned::decode(&signed.body)?)
    }

    pub(crate) fn verify_digest(
        &self,
        purpose: &str,
        site: &SiteId,
        digest: &[u8; 32],
        signature: &[u8],
    ) -> Result<(), Refusal> {
        ed25519::verifies(&self.0, &message(purpose, site, digest), signature)
            .then_some(())
            .ok_or(Refusal::BadSignature)
    }
}

/// Verifies and decodes a statement by the holder of `key`.
pub fn verify<T: Statement>(
    site: &SiteId,
    key: &[u8; 32],
    signed: &Signed<T>,
) -> Result<T, Refusal> {
    VerifyingKey::from_bytes(key)?.verify(site, signed)
}

fn message(purpose: &str, site: &SiteId, digest: &[u8; 32]) -> Vec<u8> {
    [DOMAIN, purpose.as_bytes(), &[0], site, digest].concat()
}

/// AWS-LC's assembly signs in half the time, and verifies in two thirds.
#[cfg(feature = "std")]
mod ed25519 {
    use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

    pub struct Private(Ed25519KeyPair);

    impl Private {
        pub fn new(seed: &[u8; 32]) -> Self {
            Self(Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed"))
        }

        pub fn public(&self) -> [u8; 32] {
            self.0.public_key().as_ref().try_into().expect("a public key has 32 bytes")
        }

        pub fn sign(&self, message: &[u8]) -> [u8; 64] {
            self.0.sign(message).as_ref().try_into().expect("a signature has 64 bytes")
        }
    }

    pub fn verifies(key: &ed25519_dalek::VerifyingKey, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, key.as_bytes()).verify(message, signature).is_ok()
    }
}

#[cfg(not(feature = "std"))]
mod ed25519 {
    use ed25519_dalek::{Signature, Signer, SigningKey, Verifier, VerifyingKey};

    pub struct Private(SigningKey);

    impl Private {
        pub fn new(seed: &[u8; 32]) -> Self {
            Self(SigningKey::from_bytes(seed))
        }

        pub fn public(&self) -> [u8; 32] {
            self.0.verifying_key().to_bytes()
        }

        pub fn sign(&self, message: &[u8]) -> [u8; 64] {
            self.0.sign(message).to_bytes()
        }
    }

    pub fn verifies(key: &VerifyingKey, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .and_then(|signature| key.verify(message, &signature))
            .is_ok()
    }
}
