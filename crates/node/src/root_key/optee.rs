//! A vault in OP-TEE. Its root key never leaves the secure world, so what the `root-key` file holds
//! in its place is the vault's name in secure storage.

use anyhow::{Result, ensure};
use sealmq_client::sans_io::Now;
use sealmq_seal::Secret;
use sealmq_tee::{Libteec, Remote};

use super::Store;
use crate::site::SETTINGS;
use crate::{Site, VaultBackend};

/// A new session for the vault that `handle` names.
pub(crate) fn session(handle: Secret) -> Result<Remote> {
    Ok(Remote::new(Box::new(Libteec::open()?), handle, || Now::read().wall))
}

/// Says why this machine cannot run a vault in OP-TEE, if it cannot.
pub fn check_optee() -> Result<()> {
    Ok(Libteec::open().map(drop)?)
}

impl Site {
    /// Removes a stopped node's vault from secure storage, for good.
    pub fn erase_from_optee(&self) -> Result<()> {
        ensure!(self.root_key()?.store == Store::Optee, "this node's vault is not in OP-TEE");
        Ok(session(super::load(self)?)?.erase()?)
    }

    /// Keys that have been outside cannot be made secret again, and those inside never come out.
    pub(super) fn check_backend(&self, in_optee: bool) -> Result<()> {
        let Ok(settings) = self.settings() else { return Ok(()) };
        let (is, other) = if in_optee { ("optee", "without") } else { ("process", "with") };
        ensure!(
            in_optee == (settings.vault_backend == VaultBackend::Optee),
            "this node's keys were made for another backend, and cannot move\nhint: put `backend = \
             \"{is}\"` back under [vault] in {SETTINGS}, or make a new node {other} `sealmq init \
             --vault optee`"
        );
        Ok(())
    }
}
