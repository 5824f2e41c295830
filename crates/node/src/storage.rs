//! The vault's host on an ordinary machine: its records in one redb file.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use sealmq_client::sans_io::Now;
use sealmq_seal::{OsRandom, Random};
use sealmq_vault::{Fault, Host};
use sealmq_wire::Micros;

use crate::site;

const FILE: &str = "records.redb";
/// The name carries the version of this layout.
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records/1");
const CACHE: usize = 8 << 20;

/// Every record by its name, still encrypted.
pub(crate) type Records = Vec<(String, Vec<u8>)>;

/// Clones share the open file, so a driver can keep one after it has given one to the vault.
#[derive(Clone)]
pub(crate) struct Storage {
    database: Arc<Database>,
    _held: Arc<File>,
}

impl Storage {
    /// Opens the records in the vault's `folder`, making the file only if `create` is set.
    pub fn open(folder: &Path, create: bool) -> Result<Self> {
        let (held, path) = (site::hold(folder)?, folder.join(FILE));
        let open = || {
            let file = OpenOptions::new()
                .read(true)
                .write(true)
                .create_new(create)
                .mode(0o600)
                .open(&path)?;
            anyhow::Ok(
                Database::builder()
                    .set_cache_size(CACHE)
                    .create_with_backend(redb::backends::FileBackend::new(file))?,
            )
        };
        let database = open().with_context(|| format!("cannot open {}", path.display()))?;
        held.sync_all()?;
        let mut storage = Self { database: database.into(), _held: held.into() };
        if create {
            // The table cannot be read until a write has made it.
            storage.commit(BTreeMap::new())?;
        }
        Ok(storage)
    }

    /// The records as of the last commit.
    pub fn snapshot(&self) -> Result<Records, Fault> {
        fault(|| {
            let table = self.database.begin_read()?.open_table(RECORDS)?;
            let records = table.iter()?.map(|entry| {
                entry.map(|(name, record)| (name.value().into(), record.value().into()))
            });
            Ok(records.collect::<Result<_, _>>()?)
        })
    }
}

impl Random for Storage {
    fn fill(&mut self, out: &mut [u8]) {
        OsRandom.fill(out);
    }
}

impl Host for Storage {
    fn now(&self) -> Micros {
        Now::read().wall
    }

    fn load(&mut self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        fault(|| {
            let table = self.database.begin_read()?.open_table(RECORDS)?;
            Ok(table.get(name)?.map(|record| record.value().to_vec()))
        })
    }

    fn commit(&mut self, changes: BTreeMap<String, Option<Vec<u8>>>) -> Result<(), Fault> {
        fault(|| {
            let transaction = self.database.begin_write()?;
            let mut table = transaction.open_table(RECORDS)?;
            for (name, record) in &changes {
                match record {
                    Some(record) => table.insert(&**name, &**record)?,
                    None => table.remove(&**name)?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        })
    }
}

fn fault<T>(work: impl FnOnce() -> Result<T, redb::Error>) -> Result<T, Fault> {
    work().map_err(|error| Fault::Storage(error.to_string()))
}
