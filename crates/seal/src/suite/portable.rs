//! The suites from RustCrypto, which need neither a heap nor an operating system.

use ascon_aead::aead::{AeadInOut, KeyInit, consts::U16};

use super::Tag;

pub(super) fn keyed<A: KeyInit>(key: &[u8]) -> A {
    A::new_from_slice(key).expect("the key has its suite's length")
}

pub(super) fn seal<A>(key: &A, nonce: &[u8], associated: &[u8], buffer: &mut [u8]) -> Tag
where
    A: AeadInOut<TagSize = U16>,
{
    let nonce = nonce.try_into().expect("the nonce has its suite's length");
    match key.encrypt_inout_detached(nonce, associated, buffer.into()) {
        Ok(tag) => tag.into(),
        // Messages are far shorter than any suite's limit.
        Err(_) => blank(buffer),
    }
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

/// Stands for a message that cannot be sealed, where firmware must not panic. Nobody accepts it.
pub(super) fn blank(buffer: &mut [u8]) -> Tag {
    buffer.fill(0);
    Tag::default()
}
