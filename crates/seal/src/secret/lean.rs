//! HMAC and HKDF-Expand for firmware, over the library's SHA-256 compression function. The `hmac`
//! and `hkdf` crates keep up to four hash states, which is most of a microcontroller's stack; these
//! use one, in turn.

use sha2::block_api::compress256;
use zeroize::Zeroize;

/// HKDF-Expand-SHA-256 (RFC 5869) with `info` joined, for an `out` of up to 8,160 bytes.
#[inline(always)]
pub(super) fn expand(key: &[u8; 32], info: &[&[u8]], out: &mut [u8]) {
    run(key, info, out, true);
}

/// HMAC-SHA-256 (RFC 2104) of `parts` joined, cut to an `out` of up to 32 bytes.
#[inline(always)]
pub(super) fn mac(key: &[u8; 32], parts: &[&[u8]], out: &mut [u8]) {
    run(key, parts, out, false);
}

/// FIPS 180-4, 5.3.3.
const INITIAL: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

#[derive(Zeroize)]
struct Hash {
    state: [u32; 8],
    block: [u8; 64],
    len: usize,
    digest: [u8; 32],
}

#[inline(never)]
fn run(key: &[u8; 32], parts: &[&[u8]], out: &mut [u8], numbered: bool) {
    let mut hash = Hash { state: [0; 8], block: [0; 64], len: 0, digest: [0; 32] };
    for (index, byte) in out.iter_mut().enumerate() {
        if index % 32 == 0 {
            hash.start(key, 0x36);
            if index > 0 {
                hash.push_digest();
            }
            for part in parts {
                part.iter().for_each(|byte| hash.push(*byte));
            }
            if numbered {
                hash.push((index / 32 + 1) as u8);
            }
            hash.finish();
            hash.start(key, 0x5c);
            hash.push_digest();
            hash.finish();
        }
        *byte = hash.digest[index % 32];
    }
    hash.zeroize();
}

impl Hash {
    #[inline(always)]
    fn start(&mut self, key: &[u8; 32], pad: u8) {
        (self.state, self.len) = (INITIAL, 0);
        (0..64).for_each(|index| self.push(key.get(index).unwrap_or(&0) ^ pad));
    }

    #[inline(never)]
    fn push(&mut self, byte: u8) {
        self.block[self.len % 64] = byte;
        self.len += 1;
        if self.len.is_multiple_of(64) {
            compress256(&mut self.state, core::slice::from_ref(&self.block));
        }
    }

    #[inline(always)]
    fn push_digest(&mut self) {
        (0..32).for_each(|index| self.push(self.digest[index]));
    }

    /// Pads as in FIPS 180-4, 5.1.1.
    #[inline(always)]
    fn finish(&mut self) {
        let bits = self.len as u32 * 8;
        self.push(0x80);
        while self.len % 64 != 56 {
            self.push(0);
        }
        u64::from(bits).to_be_bytes().into_iter().for_each(|byte| self.push(byte));
        for (bytes, word) in self.digest.as_chunks_mut().0.iter_mut().zip(&self.state) {
            *bytes = word.to_be_bytes();
        }
    }
}

#[cfg(all(test, feature = "alloc"))]
mod tests {
    use super::super::library;

    #[test]
    fn it_agrees_with_the_libraries_at_every_length() {
        let bytes: [u8; 200] = core::array::from_fn(|index| (index * 7) as u8);
        let key = bytes.last_chunk().unwrap();
        for len in 0..bytes.len() {
            let parts = [&bytes[..len / 3], &bytes[len / 3..len]];
            let (mut lean, mut usual) = ([0; 132], [0; 132]);
            super::mac(key, &parts, &mut lean[..len % 33]);
            library::mac(key, &parts, &mut usual[..len % 33]);
            super::expand(key, &parts, &mut lean[32..][..len / 2]);
            library::expand(key, &parts, &mut usual[32..][..len / 2]);
            assert_eq!(lean, usual);
        }
    }
}
