//! Making a node from a backup.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use sealmq_vault::admin::Command;
use sealmq_vault::{Host, Vault};

use super::archive::{Head, Unlocked};
use super::rehost::rehost;
use crate::root_key::{self, Owner, Store};
use crate::storage::Storage;
use crate::{Passphrase, Settings, Site};

/// What `sealmq restore` is told.
#[derive(Debug, Clone)]
pub struct Restore {
    /// The file that [`Site::backup`] wrote.
    pub file: PathBuf,
    /// Its passphrase.
    pub passphrase: Passphrase,
    /// The node's new host. The old one stays among `other_hosts`.
    pub host: Option<String>,
    /// Where to keep the root key, wherever the old machine kept it.
    pub root_key: Store,
}

impl Restore {
    /// Makes the node in `folder`, which must be new or empty. An error leaves it as it was.
    pub fn run(self, folder: &Path) -> Result<Site> {
        ensure!(
            self.root_key != Store::Optee,
            "a backup cannot be restored into OP-TEE\nhint: make a new node there"
        );
        let file = File::open(&self.file).map_err(|error| {
            let shown = self.file.display();
            anyhow!("cannot read {shown}: {error}\nhint: give the file that `sealmq backup` wrote")
        })?;
        Site::make(folder, &[], |site| {
            let log = site.broker_folder();
            let Head { mut settings, root, records } = Unlocked::new(file, &self.passphrase)?
                .read(|name, bytes| {
                    let mut options = OpenOptions::new();
                    let file =
                        options.write(true).create_new(true).mode(0o600).open(log.join(name));
                    let mut file = BufWriter::with_capacity(1 << 16, file?);
                    io::copy(bytes, &mut file)?;
                    file.flush()?;
                    file.get_ref().sync_all()
                })?;
            File::open(log)?.sync_all()?;
            if let Some(host) = &self.host {
                settings = rehost(&settings, host)?;
            }
            let mut storage = Storage::open(&site.vault_folder(), true)?;
            storage
                .commit(records.into_iter().map(|(name, bytes)| (name, Some(bytes))).collect())?;
            let mut vault = Vault::open(storage, root.clone(), Settings::parse(&settings)?.vault)?;
            let owner = Owner::of(vault.admin(Command::Status)??)?;
            root_key::store(site, &root, &self.root_key, owner)?;
            Ok(settings)
        })
    }
}
