//! A disk in memory that can fill up or lose power.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::disk::{Disk, File, lock};

/// What a disk writes whole or not at all.
const SECTOR: usize = 512;

/// A simulated folder. Clones share it.
#[derive(Clone, Default)]
pub struct SimDisk {
    names: Arc<Mutex<Names>>,
    full: Arc<AtomicBool>,
}

impl SimDisk {
    /// Loses power. Each sector that was not synced is kept or lost at random, as is each file's
    /// unsynced length and each unsynced change of name. Drop whatever has the disk open first.
    pub fn cut_power(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut names = lock(&self.names);
        let Names { live, durable } = &mut *names;
        durable.retain(|name, _| live.contains_key(name) || random.bool());
        for (name, file) in &*live {
            if random.bool() {
                durable.insert(name.clone(), file.clone());
            }
        }
        *live = durable.clone();
        for file in live.values() {
            lock(&file.contents).cut_power(&mut random);
        }
    }

    /// Makes every write that would grow a file fail, or succeed again.
    pub fn set_full(&self, full: bool) {
        self.full.store(full, Ordering::Relaxed);
    }
}

impl Disk for SimDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(lock(&self.names).live.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(lock(&self.names).live.get(name).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let file = Arc::new(SimFile { contents: Mutex::default(), full: self.full.clone() });
        lock(&self.names).live.insert(name.to_owned(), file.clone());
        Ok(file)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let live = &mut lock(&self.names).live;
        let file = live.remove(from).ok_or(io::ErrorKind::NotFound)?;
        live.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        lock(&self.names).live.remove(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut names = lock(&self.names);
        names.durable = names.live.clone();
        Ok(())
    }
}

#[derive(Default)]
struct Names {
    live: BTreeMap<String, Arc<SimFile>>,
    durable: BTreeMap<String, Arc<SimFile>>,
}

struct SimFile {
    contents: Mutex<Contents>,
    full: Arc<AtomicBool>,
}

#[derive(Default)]
struct Contents {
    live: Vec<u8>,
    durable: Vec<u8>,
    /// The two agree before this offset.
    clean: usize,
}

impl Contents {
    fn cut_power(&mut self, random: &mut fastrand::Rng) {
        let (a, b) = (self.live.len(), self.durable.len());
        self.durable.resize(random.usize(a.min(b)..=a.max(b)), 0);
        let sectors = self.durable.chunks_mut(SECTOR).zip(self.live.chunks(SECTOR));
        for (old, new) in sectors.filter(|_| random.bool()) {
            let len = old.len().min(new.len());
            old[..len].copy_from_slice(&new[..len]);
        }
        self.live = self.durable.clone();
        self.clean = self.live.len();
    }
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.contents).live.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let contents = lock(&self.contents);
        let bytes = contents.live.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut contents = lock(&self.contents);
        let range = offset as usize..offset as usize + bytes.len();
        if range.end > contents.live.len() {
            if self.full.load(Ordering::Relaxed) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            contents.live.resize(range.end, 0);
        }
        contents.clean = contents.clean.min(range.start);
        contents.live[range].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        let mut contents = lock(&self.contents);
        contents.clean = contents.clean.min(len as usize);
        contents.live.resize(len as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let Contents { live, durable, clean } = &mut *lock(&self.contents);
        durable.truncate(*clean);
        durable.extend_from_slice(&live[*clean..]);
        *clean = live.len();
        Ok(())
    }
}
