//! The suites from RustCrypto, which need neither a heap nor an operating system.

use aes_gcm::aead::{AeadInOut, KeyInit, consts::U16};

use super::Tag;

#[cfg(not(feature = "std"))]
#[allow(clippy::large_enum_variant)]
pub(super) enum Standard {
    Aes128(aes_gcm::Aes128Gcm),
    Aes256(aes_gcm::Aes256Gcm),
    ChaCha(chacha20poly1305::ChaCha20Poly1305),
}

#[cfg(not(feature = "std"))]
impl Standard {
    pub fn aes_128_gcm(key: &[u8; 16]) -> Self {
        Self::Aes128(keyed(key))
    }

    pub fn aes_256_gcm(key: &[u8; 32]) -> Self {
        Self::Aes256(keyed(key))
    }

    pub fn chacha20_poly1305(key: &[u8; 32]) -> Self {
        Self::ChaCha(keyed(key))
    }

    pub fn seal(&self, nonce: &[u8; 12], associated: &[u8], buffer: &mut [u8]) -> Tag {
        match self {
            Self::Aes128(key) => seal(key, nonce, associated, buffer),
            Self::Aes256(key) => seal(key, nonce, associated, buffer),
            Self::ChaCha(key) => seal(key, nonce, associated, buffer),
        }
    }

    pub fn open(&self, nonce: &[u8; 12], associated: &[u8], buffer: &mut [u8], tag: &Tag) -> bool {
        match self {
            Self::Aes128(key) => open(key, nonce, associated, buffer, tag),
            Self::Aes256(key) => open(key, nonce, associated, buffer, tag),
            Self::ChaCha(key) => open(key, nonce, associated, buffer, tag),
        }
    }
}

pub(super) fn keyed<A: KeyInit>(key: &[u8]) -> A {
    A::new_from_slice(key).expect("the key has its suite's length")
}

pub(super) fn seal<A>(key: &A, nonce: &[u8], associated: &[u8], buffer: &mut [u8]) -> Tag
where
    A: AeadInOut<TagSize = U16>,
{
    let nonce = nonce.try_into().expect("the nonce has its suite's length");
    let tag = key.encrypt_inout_detached(nonce, associated, buffer.into());
    tag.expect("messages are far shorter than the suite's limit").into()
}

pub(super) fn open<A>(
    key: &A,
    nonce: &[u8],
    associated: &[u8],
    buffer: &mut [u8],
    tag: &Tag,
) -> bool
where
    A: AeadInOut<TagSize = U16>,
{
    let nonce = nonce.try_into().expect("the nonce has its suite's length");
    key.decrypt_inout_detached(nonce, associated, buffer.into(), tag.into()).is_ok()
}
