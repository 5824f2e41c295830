//! HMAC and HKDF-Expand from RustCrypto.

use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

#[inline]
pub(super) fn expand(key: &[u8; 32], info: &[&[u8]], out: &mut [u8]) {
    Hkdf::<Sha256>::from_prk(key)
        .expect("a secret is as long as the hash")
        .expand_multi_info(info, out)
        .expect("keys are far shorter than HKDF's limit");
}

#[inline]
pub(super) fn mac(key: &[u8; 32], parts: &[&[u8]], out: &mut [u8]) {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes any key length");
    parts.iter().for_each(|part| mac.update(part));
    out.copy_from_slice(&mac.finalize().into_bytes()[..out.len()]);
}
