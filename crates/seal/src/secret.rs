//! The 32 bytes behind every key, and the two things done with them: deriving and authenticating.

use core::fmt;

use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use zeroize::{Zeroize, ZeroizeOnDrop};

use crate::Random;

/// Opens every derivation's and every signature's input.
pub(crate) const DOMAIN: &[u8] = b"sealmq/1 ";

/// Uniformly random secret bytes, wiped on drop and hidden from `Debug`.
#[derive(Clone, Serialize, Deserialize, Zeroize, ZeroizeOnDrop)]
pub struct Secret([u8; 32]);

impl Secret {
    /// A new one.
    pub fn generate(random: &mut impl Random) -> Self {
        Self(random.array())
    }

    /// Takes bytes that were made at random elsewhere.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The bytes, for handing to a key store or a device's firmware.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// HKDF-Expand. Of `fixed` and `last`, only `last` may vary in length for a given purpose.
    pub(crate) fn expand(&self, purpose: &str, fixed: &[u8], last: &[u8], out: &mut [u8]) {
        let info = [DOMAIN, purpose.as_bytes(), &[0], fixed, last];
        Hkdf::<Sha256>::from_prk(&self.0)
            .expect("a secret is as long as the hash")
            .expand_multi_info(&info, out)
            .expect("keys are far shorter than HKDF's limit");
    }

    pub(crate) fn derive(&self, purpose: &str, fixed: &[u8], last: &[u8]) -> Self {
        let mut child = Self([0; 32]);
        self.expand(purpose, fixed, last, &mut child.0);
        child
    }

    /// The first `N` bytes of HMAC-SHA-256 over `parts` joined.
    pub(crate) fn tag<const N: usize>(&self, parts: &[&[u8]]) -> [u8; N] {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes any key length");
        parts.iter().for_each(|part| mac.update(part));
        let full = mac.finalize().into_bytes();
        core::array::from_fn(|index| full[index])
    }

    pub(crate) fn verifies<const N: usize>(&self, parts: &[&[u8]], tag: &[u8; N]) -> bool {
        self.tag::<N>(parts).ct_eq(tag).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
