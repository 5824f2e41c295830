//! Several processes may publish as one device. Each claims a spool of its own, and takes over any
//! whose process has gone.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealmq_store::{Disk, Folder};

use super::spool::Spool;
use crate::Error;
use crate::claim::Claim;

const SPOOLS: &str = "spool";

pub(crate) struct Slot {
    pub disk: Folder,
    number: u32,
    _claim: Claim,
}

/// Claims the first free spool in an identity folder, and moves abandoned messages into it.
pub(crate) fn claim(identity: &Path) -> Result<(Slot, Spool), Error> {
    let _lock = Claim::take(identity)?;
    let spools = Folder::open(identity.join(SPOOLS))?;
    let mut number = 0;
    let slot = loop {
        let disk = Folder::open(spools.path().join(number.to_string()))?;
        match Claim::try_take(disk.path())? {
            Some(claim) => break Slot { disk, number, _claim: claim },
            None => number += 1,
        }
    };
    let mut spool = Spool::open(Arc::new(slot.disk.clone()))?;
    let others = spools
        .list()?
        .into_iter()
        .filter(|name| name.parse().is_ok_and(|other: u32| other != number));
    for path in others.map(|name| spools.path().join(name)).collect::<Vec<PathBuf>>() {
        if let Some(_claim) = Claim::try_take(&path)? {
            spool.adopt(Spool::open(Arc::new(Folder::open(&path)?))?)?;
            fs::remove_dir_all(path)?;
        }
    }
    Ok((slot, spool))
}

impl Slot {
    /// Removes an empty spool other than the first, so that old secrets need not be kept for it.
    pub fn give_up(&self, identity: &Path) -> Result<(), Error> {
        if self.number > 0 {
            let _lock = Claim::take(identity)?;
            fs::remove_dir_all(self.disk.path())?;
        }
        Ok(())
    }
}

/// Whether another spool exists, whose messages may need any of the device's secrets.
pub(crate) fn is_shared(identity: &Path) -> bool {
    fs::read_dir(identity.join(SPOOLS)).map_or(true, |spools| spools.count() > 1)
}
