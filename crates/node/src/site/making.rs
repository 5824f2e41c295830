//! Making a node's folder whole, or not at all.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use sealmq_store::{Disk, Folder, replace_whole};

use super::{SETTINGS, Site};
use crate::root_key;

impl Site {
    /// Makes a node in `folder`, which if it exists may hold only the names in `allowed`. `fill`
    /// writes the node's state and gives its settings. If it fails, that state is removed.
    pub(crate) fn make(
        folder: &Path,
        allowed: &[&str],
        fill: impl FnOnce(&Self) -> Result<String>,
    ) -> Result<Self> {
        let (shown, site) = (folder.display(), Self(std::path::absolute(folder)?));
        let new_folders: Vec<_> = site.0.ancestors().take_while(|path| !path.exists()).collect();
        let disk = Folder::open(folder).map_err(|error| {
            anyhow!("cannot make {shown}: {error}\nhint: choose a folder that you may write to")
        })?;
        // Without the claim, a second command that failed would remove the first one's work.
        let (claim, names) = (site.try_claim()?, disk.list()?);
        if names.iter().any(|name| name == SETTINGS) {
            bail!(
                "{shown} already holds a site\nhint: start it with `sealmq up --site {shown}`, or choose another folder"
            );
        }
        let is_foreign = |name: &String| !allowed.contains(&&**name) && name != "lost+found";
        if claim.is_none() || names.iter().any(is_foreign) {
            bail!("{shown} is not empty\nhint: choose a new or empty folder");
        }
        // The settings go last: they are what marks the folder as a site.
        let made = site.make_folders().and_then(|()| fill(&site));
        let made = made.and_then(|text| Ok(replace_whole(&disk, SETTINGS, text.as_bytes())?));
        if made.is_err() {
            site.folders().into_iter().for_each(|folder| drop(fs::remove_dir_all(folder)));
            for name in [SETTINGS, root_key::FILE] {
                drop((disk.remove(name), disk.remove(&format!("{name}.new"))));
            }
            drop(new_folders.into_iter().try_for_each(fs::remove_dir));
        }
        made.map(|()| site)
    }

    pub(crate) fn make_folders(&self) -> Result<()> {
        Ok(self.folders().into_iter().try_for_each(|folder| Folder::open(folder).map(drop))?)
    }

    fn folders(&self) -> [PathBuf; 3] {
        [self.vault_folder(), self.broker_folder(), self.0.join("run")]
    }
}
