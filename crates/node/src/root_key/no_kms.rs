//! What a build without the `kms` feature says to a site that needs it.

use anyhow::{Result, bail};
use sealmq_seal::Secret;
use zeroize::Zeroizing;

use super::Owner;

const ABSENT: &str =
    "this sealmq was built without AWS KMS\nhint: use a build with the `kms` feature";

pub(super) fn wrap(_: &str, _: &Owner, _: &Secret) -> Result<(String, Vec<u8>)> {
    bail!(ABSENT)
}

pub(super) fn unwrap(_: &str, _: &Owner, _: Vec<u8>) -> Result<Zeroizing<Vec<u8>>> {
    bail!(ABSENT)
}
