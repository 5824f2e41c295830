//! AES-GCM and ChaCha20-Poly1305 where AWS-LC cannot run.

use super::Tag;
use super::portable::{keyed, open, seal};

#[allow(clippy::large_enum_variant)]
pub(super) enum Standard {
    #[cfg(feature = "aes-gcm")]
    Aes128(aes_gcm::Aes128Gcm),
    #[cfg(feature = "aes-gcm")]
    Aes256(aes_gcm::Aes256Gcm),
    #[cfg(feature = "chacha20-poly1305")]
    ChaCha(chacha20poly1305::ChaCha20Poly1305),
}

impl Standard {
    #[cfg(feature = "aes-gcm")]
    pub fn aes_128_gcm(key: &[u8; 16]) -> Self {
        Self::Aes128(keyed(key))
    }

    #[cfg(feature = "aes-gcm")]
    pub fn aes_256_gcm(key: &[u8; 32]) -> Self {
        Self::Aes256(keyed(key))
    }

    #[cfg(feature = "chacha20-poly1305")]
    pub fn chacha20_poly1305(key: &[u8; 32]) -> Self {
        Self::ChaCha(keyed(key))
    }

    pub fn seal(&self, nonce: &[u8; 12], associated: &[u8], buffer: &mut [u8]) -> Tag {
        match self {
            #[cfg(feature = "aes-gcm")]
            Self::Aes128(key) => seal(key, nonce, associated, buffer),
            #[cfg(feature = "aes-gcm")]
            Self::Aes256(key) => seal(key, nonce, associated, buffer),
            #[cfg(feature = "chacha20-poly1305")]
            Self::ChaCha(key) => seal(key, nonce, associated, buffer),
        }
    }

    pub fn open(&self, nonce: &[u8; 12], associated: &[u8], buffer: &mut [u8], tag: &Tag) -> bool {
        match self {
            #[cfg(feature = "aes-gcm")]
            Self::Aes128(key) => open(key, nonce, associated, buffer, tag),
            #[cfg(feature = "aes-gcm")]
            Self::Aes256(key) => open(key, nonce, associated, buffer, tag),
            #[cfg(feature = "chacha20-poly1305")]
            Self::ChaCha(key) => open(key, nonce, associated, buffer, tag),
        }
    }
}
