//! The little that the log needs of a file system, and the real one.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// One flat folder. Changes to its names are durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// The names of its files, in no particular order.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file that exists, to read and write.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Opens a file that is only to be appended to.
    fn open_to_append(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open(name)
    }
    /// Makes an empty file, replacing any of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Renames a file, replacing any called `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the names durable.
    fn sync(&self) -> io::Result<()>;
}

/// An open file. Writes are durable only after [`File::sync`].
pub trait File: Send + Sync {
    /// Its length.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` from `offset`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes` at `offset`.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Cuts it to `len` bytes.
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Hands the system whatever writes it has kept back. After an error, such as a full disk, it
    /// still has them, and calling again is safe.
    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
    /// Makes durable what the system has been handed.
    fn sync(&self) -> io::Result<()>;
}

/// A real folder. It and its files are for their owner alone.
#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    /// If the log here is direct, the memory that its segments pass on.
    direct: Option<Arc<Mutex<Vec<Vec<u8>>>>>,
}

/// Reads a whole file, or gives `None` if there is none.
pub fn read_whole(disk: &dyn Disk, name: &str) -> io::Result<Option<Vec<u8>>> {
    let file = match disk.open(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let mut bytes = vec![0; file.size()? as usize];
    file.read_at(&mut bytes, 0)?;
    Ok(Some(bytes))
}

/// Replaces a file durably. A crash leaves either the old contents or the new.
pub fn replace_whole(disk: &dyn Disk, name: &str, bytes: &[u8]) -> io::Result<()> {
    let temporary = format!("{name}.new");
    let file = disk.create(&temporary)?;
    file.write_at(bytes, 0)?;
    file.sync()?;
    disk.rename(&temporary, name)?;
    disk.sync()
}

impl Folder {
    /// Opens the folder at `path`, making it and its parents durably if they are absent.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        if let Some(parent) = path.parent().filter(|_| !path.is_dir()) {
            let parent = Self::open(parent)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            parent.sync()?;
        }
        Ok(Self { path, direct: None })
    }

    /// Has a log here bypass the system's cache, where the file system allows. That takes far less
    /// CPU time, but what has not been synced then dies with the process.
    #[must_use]
    pub fn direct(self) -> Self {
        Self { direct: Some(Arc::default()), ..self }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn file(&self, name: &str, create: bool) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create).truncate(create).mode(0o600);
        Ok(Arc::new(options.open(self.path.join(name))?))
    }
}

impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(&self.path)?.map(|entry| entry.map(name)).collect()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.file(name, false)
    }

    #[cfg(target_os = "linux")]
    fn open_to_append(&self, name: &str) -> io::Result<Arc<dyn File>> {
        match self
            .direct
            .clone()
            .map(|spares| crate::direct::Direct::open(&self.path.join(name), spares))
        {
            Some(Ok(file)) => Ok(Arc::new(file)),
            _ => self.open(name),
        }
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.file(name, true)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.path)?.sync_all()
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
