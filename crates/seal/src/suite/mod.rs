//! Every suite behind one interface: encrypt in place, with a detached 16-byte tag.

#[cfg(feature = "std")]
mod assembly;
mod portable;
mod salsa;

use aegis::{aegis128l::Aegis128L, aegis128x2::Aegis128X2, aegis256::Aegis256};
use ascon_aead::AsconAead128;
use sealmq_wire::envelope::TAG_LEN;
use sealmq_wire::{Refusal, Suite};
use zeroize::Zeroizing;

#[cfg(feature = "std")]
use self::assembly::Standard;
#[cfg(not(feature = "std"))]
use self::portable::Standard;
use self::salsa::SalsaBlake;
use crate::Secret;

/// A suite's tag.
pub type Tag = [u8; TAG_LEN];

/// Key material. Each suite takes as many leading bytes as it needs.
pub type KeyBytes = [u8; 64];

/// A nonce. Each suite takes as many leading bytes as it needs.
pub type Nonce = [u8; 32];

/// One suite under one key.
pub struct Cipher(Keyed);

// Boxing the larger variants would put the device's path on the heap.
#[allow(clippy::large_enum_variant)]
enum Keyed {
    Standard(Standard),
    Salsa(SalsaBlake),
    Ascon(AsconAead128),
    Aegis128L(Zeroizing<[u8; 16]>),
    Aegis128X2(Zeroizing<[u8; 16]>),
    Aegis256(Zeroizing<[u8; 32]>),
}

/// The nonce for a message counter.
#[inline]
pub fn nonce(counter: u32) -> Nonce {
    let mut nonce = [0; 32];
    nonce[..4].copy_from_slice(&counter.to_be_bytes());
    nonce
}

impl Cipher {
    /// Keys a suite.
    pub fn new(suite: Suite, key: &KeyBytes) -> Self {
        Self(match suite {
            Suite::Aes128Gcm => Keyed::Standard(Standard::aes_128_gcm(leading(key))),
            Suite::Aes256Gcm => Keyed::Standard(Standard::aes_256_gcm(leading(key))),
            Suite::ChaCha20Poly1305 => Keyed::Standard(Standard::chacha20_poly1305(leading(key))),
            Suite::Salsa20Blake2b => Keyed::Salsa(SalsaBlake::new(key)),
            Suite::AsconAead128 => Keyed::Ascon(portable::keyed(leading::<16>(key))),
            Suite::Aegis128L => Keyed::Aegis128L(Zeroizing::new(*leading(key))),
            Suite::Aegis128X2 => Keyed::Aegis128X2(Zeroizing::new(*leading(key))),
            Suite::Aegis256 => Keyed::Aegis256(Zeroizing::new(*leading(key))),
        })
    }

    /// Encrypts `buffer`. A nonce must never be used twice under one key.
    #[inline]
    pub fn seal(&self, nonce: &Nonce, associated: &[u8], buffer: &mut [u8]) -> Tag {
        match &self.0 {
            Keyed::Standard(key) => key.seal(leading(nonce), associated, buffer),
            Keyed::Salsa(key) => key.seal(leading(nonce), associated, buffer),
            Keyed::Ascon(key) => portable::seal(key, &nonce[..16], associated, buffer),
            Keyed::Aegis128L(key) => {
                Aegis128L::new(key, leading(nonce)).encrypt_in_place(buffer, associated)
            }
            Keyed::Aegis128X2(key) => {
                Aegis128X2::new(key, leading(nonce)).encrypt_in_place(buffer, associated)
            }
            Keyed::Aegis256(key) => Aegis256::new(key, nonce).encrypt_in_place(buffer, associated),
        }
    }

    /// Decrypts `buffer`. After an error its contents mean nothing.
    #[inline]
    pub fn open(
        &self,
        nonce: &Nonce,
        associated: &[u8],
        buffer: &mut [u8],
        tag: &Tag,
    ) -> Result<(), Refusal> {
        let authentic = match &self.0 {
            Keyed::Standard(key) => key.open(leading(nonce), associated, buffer, tag),
            Keyed::Salsa(key) => key.open(leading(nonce), associated, buffer, tag),
            Keyed::Ascon(key) => portable::open(key, &nonce[..16], associated, buffer, tag),
            Keyed::Aegis128L(key) => Aegis128L::new(key, leading(nonce))
                .decrypt_in_place(buffer, tag, associated)
                .is_ok(),
            Keyed::Aegis128X2(key) => Aegis128X2::new(key, leading(nonce))
                .decrypt_in_place(buffer, tag, associated)
                .is_ok(),
            Keyed::Aegis256(key) => {
                Aegis256::new(key, nonce).decrypt_in_place(buffer, tag, associated).is_ok()
            }
        };
        authentic.then_some(()).ok_or(Refusal::BadTag)
    }

    /// Keys a suite with a key of its own, derived from `secret`.
    pub(crate) fn derive(suite: Suite, secret: &Secret, context: &[u8]) -> Self {
        let mut key = Zeroizing::new([0; 64]);
        secret.expand("cipher", &[suite as u8], context, &mut *key);
        Self::new(suite, &key)
    }
}

fn leading<const N: usize>(bytes: &[u8]) -> &[u8; N] {
    bytes.first_chunk().expect("keys and nonces are long enough for every suite")
}
