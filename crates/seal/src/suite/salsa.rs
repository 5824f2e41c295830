//! HECS4MQTT's suite: Salsa20/20, then keyed BLAKE2b over the ciphertext.

use salsa20::Salsa20;
use salsa20::cipher::{KeyIvInit, StreamCipher};
use sealmq_wire::envelope::TAG_LEN;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{KeyBytes, Tag, leading};

/// The first half of the key encrypts and the second authenticates.
pub(super) struct SalsaBlake(Zeroizing<KeyBytes>);

impl SalsaBlake {
    pub fn new(key: &KeyBytes) -> Self {
        Self(Zeroizing::new(*key))
    }

    pub fn seal(&self, nonce: &[u8; 8], associated: &[u8], buffer: &mut [u8]) -> Tag {
        self.apply_keystream(nonce, buffer);
        self.tag(nonce, associated, buffer)
    }

    pub fn open(&self, nonce: &[u8; 8], associated: &[u8], buffer: &mut [u8], tag: &Tag) -> bool {
        let authentic = self.tag(nonce, associated, buffer).ct_eq(tag).into();
        if authentic {
            self.apply_keystream(nonce, buffer);
        }
        authentic
    }

    fn apply_keystream(&self, nonce: &[u8; 8], buffer: &mut [u8]) {
        Salsa20::new(leading::<32>(&*self.0).into(), nonce.into()).apply_keystream(buffer);
    }

    fn tag(&self, nonce: &[u8; 8], associated: &[u8], ciphertext: &[u8]) -> Tag {
        let mut mac =
            blake2b_simd::Params::new().hash_length(TAG_LEN).key(&self.0[32..]).to_state();
        // The length fixes where the associated data ends and the ciphertext starts.
        mac.update(nonce).update(&(associated.len() as u64).to_be_bytes()).update(associated);
        *leading(mac.update(ciphertext).finalize().as_bytes())
    }
}
