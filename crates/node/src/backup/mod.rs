//! Copying a whole node into one encrypted file, and making a node from such a file.

mod archive;
mod rehost;
mod restore;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use age::secrecy::ExposeSecret;
use anyhow::{Context, Result, anyhow, bail, ensure};
pub use restore::Restore;
use sealmq_seal::rest;

use self::archive::{Head, LogFile};
use crate::site::SETTINGS;
use crate::{Passphrase, Site, raise_file_limit, root_key};

/// The passphrase alone guards every key of the node, against guessing with no rate limit.
const SHORTEST_PASSPHRASE: usize = 12;
/// Segments come and go seconds apart, and a listing takes milliseconds.
const LISTING_ATTEMPTS: usize = 50;

/// What a backup holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Summary {
    /// How many of the vault's records.
    pub records: usize,
    /// How many bytes of the broker's log.
    pub log_bytes: u64,
    /// Names in the site's folder that are not the node's, and were not copied.
    pub left_out: Vec<String>,
}

impl Site {
    /// Writes the node, running or stopped, to the new file `out`. That appears whole or not at all.
    pub fn backup(&self, out: &Path, passphrase: &Passphrase) -> Result<Summary> {
        ensure!(
            self.root_key()?.store != root_key::Store::Optee,
            "this node's keys never leave OP-TEE, so it has no backup\nhint: give a gateway a \
             standby with `sealmq failover`, and replace a lost one; see docs/optee.md"
        );
        let shown = out.display();
        ensure!(
            out.symlink_metadata().is_err(),
            "{shown} already exists\nhint: choose a new path for --out"
        );
        ensure!(
            passphrase.0.expose_secret().chars().count() >= SHORTEST_PASSPHRASE,
            "the passphrase is too short to guard a node's keys\nhint: use at least \
             {SHORTEST_PASSPHRASE} characters, such as six random words"
        );
        let (root, (settings, _)) = (root_key::load(self)?, self.read_settings()?);
        // The log goes first. As after a crash, the vault then knows every key that the log uses.
        let log = pin_log(&self.broker_folder())?;
        let records = self.records()?;
        if let Some((name, _)) =
            records.iter().find(|(name, sealed)| rest::open(&root, name, sealed).is_err())
        {
            bail!(
                "the vault's record `{name}` does not open with the root key, so this backup could \
                 not be restored\nhint: put back this node's own `root-key` file, and check the disk"
            );
        }
        let summary = Summary {
            records: records.len(),
            log_bytes: log.iter().map(|file| file.len).sum(),
            left_out: self.foreign_names()?,
        };
        let head = Head { settings, root, records };
        write_new(out, |file| archive::write(file, passphrase, &head, log)).map_err(|error| {
            anyhow!(
                "cannot write {shown}: {error}\nhint: choose a folder that you may write to and \
                 that has room, and try again"
            )
        })?;
        Ok(summary)
    }

    fn foreign_names(&self) -> io::Result<Vec<String>> {
        let own = [SETTINGS, root_key::FILE, "vault", "broker", "run", "lost+found"];
        Ok(list(self.folder())?.into_iter().filter(|name| !own.contains(&&**name)).collect())
    }
}

/// Fixes the log as it is at one moment. Whole records never change and other files are replaced
/// whole, so an open file and a length stay true while the broker goes on writing, and even after it
/// removes the file.
fn pin_log(folder: &Path) -> Result<Vec<LogFile>> {
    // A long log can have more segments than the usual soft limit of 1,024 open files.
    raise_file_limit();
    let attempt = || {
        let names = list(folder)?;
        let files = names.iter().map(|name| File::open(folder.join(name)));
        let files = match files.collect::<io::Result<Vec<_>>>() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            files => files?,
        };
        let mut log = Vec::new();
        for (name, file) in names.iter().cloned().zip(files) {
            let metadata = file.metadata()?;
            ensure!(metadata.is_file() && archive::is_plain(&name), "`{name}` is not the broker's");
            log.push(LogFile { name, len: metadata.len(), file });
        }
        // The newest segment ends in padding, which the broker overwrites and at last cuts off.
        if let Some(newest) = log.iter_mut().rfind(|file| file.name.ends_with(".log")) {
            match sealmq_store::settled_len(&newest.name, &newest.file) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
                len => newest.len = len?.unwrap_or(newest.len),
            }
        }
        Ok((list(folder)? == names).then_some(log))
    };
    let log = (0..LISTING_ATTEMPTS).find_map(|_| attempt().transpose());
    log.context("its files keep changing").flatten().map_err(|error| {
        anyhow!(
            "cannot copy {}: {error}\nhint: move anything out of it that is not the broker's, and \
             try again as the user that owns it",
            folder.display()
        )
    })
}

/// A folder's names in order, without those of files that are still being written.
fn list(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    let mut names: Vec<_> =
        fs::read_dir(folder)?.map(|entry| entry.map(name)).collect::<io::Result<_>>()?;
    names.retain(|name| !name.ends_with(".new") && name != "lost+found");
    names.sort();
    Ok(names)
}

fn write_new(path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("it is not a file's name")?;
    let partial = tempfile::Builder::new().prefix("sealmq-partial-").tempfile_in(folder)?;
    fill(partial.as_file())?;
    partial.as_file().sync_all()?;
    partial.persist_noclobber(&path)?;
    Ok(File::open(folder)?.sync_all()?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sealmq_store::{Folder, Log};

    #[test]
    fn a_pinned_log_ends_with_a_record_and_not_with_padding() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Folder::open(folder.path()).unwrap().direct();
        let (mut log, _) = Log::open(Arc::new(disk)).unwrap();
        log.append(&[b"record"]);
        log.sync().unwrap();
        assert_eq!(super::pin_log(folder.path()).unwrap()[0].len, log.end());
    }
}
