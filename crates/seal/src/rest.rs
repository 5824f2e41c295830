//! Secrets at rest: a vault's records under its root key.

use alloc::vec::Vec;

use sealmq_wire::{Refusal, Suite};
use zeroize::Zeroizing;

use crate::suite::{Cipher, nonce};
use crate::{Random, Secret};

/// The first byte: version 1, kind 7.
const FORMAT: u8 = 0x17;
const HEAD: usize = 1 + 24;

/// Encrypts a record, bound to its `name`. Each gets a key of its own from a random salt.
pub fn seal(root: &Secret, name: &str, record: &[u8], random: &mut impl Random) -> Vec<u8> {
    let mut sealed = [&[FORMAT][..], &random.array::<{ HEAD - 1 }>(), record].concat();
    let (head, body) = sealed.split_at_mut(HEAD);
    let tag = cipher(root, head).seal(&nonce(0), name.as_bytes(), body);
    sealed.extend_from_slice(&tag);
    sealed
}

/// Decrypts the record called `name`.
pub fn open(root: &Secret, name: &str, sealed: &[u8]) -> Result<Zeroizing<Vec<u8>>, Refusal> {
    let (head, rest) = sealed.split_first_chunk::<HEAD>().ok_or(Refusal::Malformed)?;
    let (body, tag) =
        rest.split_last_chunk().filter(|_| head[0] == FORMAT).ok_or(Refusal::Malformed)?;
    let mut record = Zeroizing::new(body.to_vec());
    cipher(root, head).open(&nonce(0), name.as_bytes(), &mut record, tag)?;
    Ok(record)
}

fn cipher(root: &Secret, head: &[u8]) -> Cipher {
    Cipher::derive(Suite::Aes256Gcm, root, head)
}
