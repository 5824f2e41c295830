//! Locks on folders that several processes may use.

use std::fs::{File, TryLockError};
use std::path::Path;

use crate::Error;

/// A folder is this process's until this is dropped, even if a forked child has a copy.
pub(crate) struct Claim {
    file: File,
    process: u32,
}

impl Claim {
    /// Waits for the folder.
    pub fn take(folder: &Path) -> Result<Self, Error> {
        let claim = Self::open(folder)?;
        claim.file.lock()?;
        Ok(claim)
    }

    /// `None` if another has the folder.
    pub fn try_take(folder: &Path) -> Result<Option<Self>, Error> {
        let claim = Self::open(folder)?;
        match claim.file.try_lock() {
            Ok(()) => Ok(Some(claim)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    fn open(folder: &Path) -> Result<Self, Error> {
        Ok(Self { file: File::open(folder)?, process: std::process::id() })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            drop(self.file.unlock());
        }
    }
}
