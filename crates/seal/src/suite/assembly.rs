//! AES-GCM and ChaCha20-Poly1305 from AWS-LC, which has assembly for each processor.

use aws_lc_rs::aead::{self, Aad, Algorithm, LessSafeKey, Nonce, UnboundKey};

use super::{Tag, leading};

pub(super) struct Standard(LessSafeKey);

impl Standard {
    pub fn aes_128_gcm(key: &[u8; 16]) -> Self {
        Self::new(&aead::AES_128_GCM, key)
    }

    pub fn aes_256_gcm(key: &[u8; 32]) -> Self {
        Self::new(&aead::AES_256_GCM, key)
    }

    pub fn chacha20_poly1305(key: &[u8; 32]) -> Self {
        Self::new(&aead::CHACHA20_POLY1305, key)
    }

    pub fn seal(&self, nonce: &[u8; 12], associated: &[u8], buffer: &mut [u8]) -> Tag {
        let tag =
            self.0.seal_in_place_separate_tag(Nonce::from(nonce), Aad::from(associated), buffer);
        *leading(tag.expect("messages are far shorter than the suite's limit").as_ref())
    }

    pub fn open(&self, nonce: &[u8; 12], associated: &[u8], buffer: &mut [u8], tag: &Tag) -> bool {
        self.0
            .open_in_place_separate_tag(Nonce::from(nonce), Aad::from(associated), tag, buffer)
            .is_ok()
    }

    fn new(algorithm: &'static Algorithm, key: &[u8]) -> Self {
        Self(LessSafeKey::new(
            UnboundKey::new(algorithm, key).expect("the key has its suite's length"),
        ))
    }
}
