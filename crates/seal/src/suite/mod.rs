//! Every suite behind one interface: encrypt in place, with a detached 16-byte tag.
//!
//! Firmware has Ascon, and those of the others whose features it names. With `alloc` all are there.

#[cfg(feature = "std")]
mod assembly;
mod portable;
#[cfg(feature = "salsa20-blake2b")]
mod salsa;
#[cfg(all(not(feature = "std"), any(feature = "aes-gcm", feature = "chacha20-poly1305")))]
mod standard;

#[cfg(feature = "aegis")]
use aegis::{aegis128l::Aegis128L, aegis128x2::Aegis128X2, aegis256::Aegis256};
use ascon_aead::AsconAead128;
use sealmq_wire::envelope::TAG_LEN;
use sealmq_wire::{Refusal, Suite};
use zeroize::Zeroizing;

#[cfg(feature = "std")]
use self::assembly::Standard;
#[cfg(feature = "salsa20-blake2b")]
use self::salsa::SalsaBlake;
#[cfg(all(not(feature = "std"), any(feature = "aes-gcm", feature = "chacha20-poly1305")))]
use self::standard::Standard;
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
    #[cfg(any(feature = "aes-gcm", feature = "chacha20-poly1305"))]
    Standard(Standard),
    #[cfg(feature = "salsa20-blake2b")]
    Salsa(SalsaBlake),
    Ascon(AsconAead128),
    #[cfg(feature = "aegis")]
    Aegis128L(Zeroizing<[u8; 16]>),
    #[cfg(feature = "aegis")]
    Aegis128X2(Zeroizing<[u8; 16]>),
    #[cfg(feature = "aegis")]
    Aegis256(Zeroizing<[u8; 32]>),
    /// A suite that this firmware lacks. It opens nothing, and wipes what it is given to seal.
    #[cfg(not(feature = "alloc"))]
    Absent,
}

/// Whether this build has `suite`.
pub fn is_built(suite: Suite) -> bool {
    let features = [
        (cfg!(feature = "aes-gcm"), matches!(suite, Suite::Aes128Gcm | Suite::Aes256Gcm)),
        (cfg!(feature = "chacha20-poly1305"), suite == Suite::ChaCha20Poly1305),
        (cfg!(feature = "salsa20-blake2b"), suite == Suite::Salsa20Blake2b),
        (
            cfg!(feature = "aegis"),
            matches!(suite, Suite::Aegis128L | Suite::Aegis128X2 | Suite::Aegis256),
        ),
    ];
    features.iter().all(|(on, brings_it)| *on || !brings_it)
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
            #[cfg(feature = "aes-gcm")]
            Suite::Aes128Gcm => Keyed::Standard(Standard::aes_128_gcm(leading(key))),
            #[cfg(feature = "aes-gcm")]
            Suite::Aes256Gcm => Keyed::Standard(Standard::aes_256_gcm(leading(key))),
            #[cfg(feature = "chacha20-poly1305")]
            Suite::ChaCha20Poly1305 => Keyed::Standard(Standard::chacha20_poly1305(leading(key))),
            #[cfg(feature = "salsa20-blake2b")]
            Suite::Salsa20Blake2b => Keyed::Salsa(SalsaBlake::new(key)),
            Suite::AsconAead128 => Keyed::Ascon(portable::keyed(leading::<16>(key))),
            #[cfg(feature = "aegis")]
            Suite::Aegis128L => Keyed::Aegis128L(Zeroizing::new(*leading(key))),
            #[cfg(feature = "aegis")]
            Suite::Aegis128X2 => Keyed::Aegis128X2(Zeroizing::new(*leading(key))),
            #[cfg(feature = "aegis")]
            Suite::Aegis256 => Keyed::Aegis256(Zeroizing::new(*leading(key))),
            #[cfg(not(feature = "alloc"))]
            #[allow(unreachable_patterns)] // Firmware may name every feature.
            _ => Keyed::Absent,
        })
    }

    /// Encrypts `buffer`. A nonce must never be used twice under one key.
    #[inline]
    pub fn seal(&self, nonce: &Nonce, associated: &[u8], buffer: &mut [u8]) -> Tag {
        match &self.0 {
            #[cfg(any(feature = "aes-gcm", feature = "chacha20-poly1305"))]
            Keyed::Standard(key) => key.seal(leading(nonce), associated, buffer),
            #[cfg(feature = "salsa20-blake2b")]
            Keyed::Salsa(key) => key.seal(leading(nonce), associated, buffer),
            Keyed::Ascon(key) => portable::seal(key, &nonce[..16], associated, buffer),
            #[cfg(feature = "aegis")]
            Keyed::Aegis128L(key) => {
                Aegis128L::new(key, leading(nonce)).encrypt_in_place(buffer, associated)
            }
            #[cfg(feature = "aegis")]
            Keyed::Aegis128X2(key) => {
                Aegis128X2::new(key, leading(nonce)).encrypt_in_place(buffer, associated)
            }
            #[cfg(feature = "aegis")]
            Keyed::Aegis256(key) => Aegis256::new(key, nonce).encrypt_in_place(buffer, associated),
            #[cfg(not(feature = "alloc"))]
            Keyed::Absent => portable::blank(buffer),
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
            #[cfg(any(feature = "aes-gcm", feature = "chacha20-poly1305"))]
            Keyed::Standard(key) => key.open(leading(nonce), associated, buffer, tag),
            #[cfg(feature = "salsa20-blake2b")]
            Keyed::Salsa(key) => key.open(leading(nonce), associated, buffer, tag),
            Keyed::Ascon(key) => portable::open(key, &nonce[..16], associated, buffer, tag),
            #[cfg(feature = "aegis")]
            Keyed::Aegis128L(key) => Aegis128L::new(key, leading(nonce))
                .decrypt_in_place(buffer, tag, associated)
                .is_ok(),
            #[cfg(feature = "aegis")]
            Keyed::Aegis128X2(key) => Aegis128X2::new(key, leading(nonce))
                .decrypt_in_place(buffer, tag, associated)
                .is_ok(),
            #[cfg(feature = "aegis")]
            Keyed::Aegis256(key) => {
                Aegis256::new(key, nonce).decrypt_in_place(buffer, tag, associated).is_ok()
            }
            #[cfg(not(feature = "alloc"))]
            Keyed::Absent => false,
        };
        authentic.then_some(()).ok_or(Refusal::BadTag)
    }

    /// Keys a suite with a key of its own, derived from `secret`.
    pub(crate) fn derive(suite: Suite, secret: &Secret, context: &[u8]) -> Self {
        let mut key = Zeroizing::new([0; 64]);
        derive_key(suite, secret, context, &mut key);
        Self::new(suite, &key)
    }
}

pub(crate) fn derive_key(suite: Suite, secret: &Secret, context: &[u8], key: &mut KeyBytes) {
    secret.expand("cipher", &[suite as u8], context, key);
}

fn leading<const N: usize>(bytes: &[u8]) -> &[u8; N] {
    bytes.first_chunk().expect("keys and nonces are long enough for every suite")
}
