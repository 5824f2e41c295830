//! The encoding of everything that is not on the hot path: a version byte, then postcard.

use alloc::{vec, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::FormatError;
use crate::fields::Fields;

/// The version that this release writes.
pub const VERSION: u8 = 1;

/// Encodes `value`.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![VERSION]).expect("sealmq's types have known lengths")
}

/// Decodes a value that fills `bytes`.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, FormatError> {
    let mut fields = Fields(bytes);
    fields.format(VERSION)?;
    match postcard::take_from_bytes(fields.0) {
        Ok((value, [])) => Ok(value),
        Err(postcard::Error::DeserializeUnexpectedEnd) => Err(FormatError::Truncated),
        _ => Err(FormatError::Malformed),
    }
}
