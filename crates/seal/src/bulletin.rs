//! Signed JSON: `{"version":1,"body":{…},"signature":"…"}`. The signature covers the body's bytes
//! as they stand, so nothing has to be put in a canonical form.

use alloc::{format, vec::Vec};

use sealmq_wire::Refusal;
use sealmq_wire::bulletin::MAX_LEN;
use sealmq_wire::message::Statement;
use sealmq_wire::policy::SiteId;

use crate::sign::{SigningKey, VerifyingKey, digest};

const OPENING: &str = r#"{"version":1,"body":"#;
const MIDDLE: &str = r#","signature":""#;
const CLOSING: &str = r#""}"#;

/// Encodes and signs a bulletin.
pub fn sign<T: Statement>(site: &SiteId, key: &SigningKey, body: &T) -> Vec<u8> {
    let body = serde_json::to_string(body).expect("a bulletin has only text and numbers");
    let signature = hex::encode(key.sign_digest(T::PURPOSE, site, &digest(body.as_bytes())));
    format!("{OPENING}{body}{MIDDLE}{signature}{CLOSING}").into_bytes()
}

/// Verifies and decodes a bulletin.
pub fn verify<T: Statement>(site: &SiteId, key: &VerifyingKey, bytes: &[u8]) -> Result<T, Refusal> {
    let split = || {
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_LEN)?;
        let inner = text.strip_prefix(OPENING)?.strip_suffix(CLOSING)?;
        let (body, signature) = inner.rsplit_once(MIDDLE)?;
        Some((body, hex::decode(signature).ok()?))
    };
    let (body, signature) = split().ok_or(Refusal::Malformed)?;
    key.verify_digest(T::PURPOSE, site, &digest(body.as_bytes()), &signature)?;
    serde_json::from_str(body).map_err(|_| Refusal::Malformed)
}
