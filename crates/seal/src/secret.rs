//! The 32 bytes behind every key, and the two things done with them: deriving and authenticating.

#[cfg(any(test, not(feature = "alloc")))]
mod lean;
#[cfg(feature = "alloc")]
mod library;

use core::fmt;

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use zeroize::{Zeroize, ZeroizeOnDrop};

#[cfg(not(feature = "alloc"))]
use self::lean as hashing;
#[cfg(feature = "alloc")]
use self::library as hashing;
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
        hashing::expand(&self.0, &[DOMAIN, purpose.as_bytes(), &[0], fixed, last], out);
    }

    pub(crate) fn derive(&self, purpose: &str, fixed: &[u8], last: &[u8]) -> Self {
        let mut child = Self([0; 32]);
        self.expand(purpose, fixed, last, &mut child.0);
        child
    }

    /// The first `N` bytes of HMAC-SHA-256 over `parts` joined.
    pub(crate) fn tag<const N: usize>(&self, parts: &[&[u8]]) -> [u8; N] {
        let mut tag = [0; N];
        hashing::mac(&self.0, parts, &mut tag);
        tag
    }

    #[inline(always)] // A frame of its own would be on firmware's deepest path.
    pub(crate) fn verifies<const N: usize>(&self, parts: &[&[u8]], tag: &[u8; N]) -> bool {
        self.tag::<N>(parts).ct_eq(tag).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
