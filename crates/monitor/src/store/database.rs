//! One SQLite file, with one writer and any number of readers that never wait for it.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, Params, Row, TransactionBehavior};

const VERSION: i64 = 1;
const IDLE_READERS: usize = 4;

pub struct Database {
    path: PathBuf,
    writer: Mutex<Connection>,
    readers: Mutex<Vec<Connection>>,
}

/// The three ways in which statements are run. Each is prepared once.
pub trait Sql {
    /// Gives the number of rows changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>>;

    /// The first column of the first row, unless there is none or it is null.
    fn value<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params, |row| Ok(row.get::<_, Option<T>>(0)?))?.pop().flatten())
    }
}

impl Database {
    /// Opens the file, and gives a new one its tables.
    pub fn open(path: PathBuf, schema: &str) -> Result<Self> {
        // SQLite gives its other files the same permissions.
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let writer = connect(&path)?;
        writer.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;
             PRAGMA journal_size_limit = 67108864;",
        )?;
        let database = Self { path, writer: Mutex::new(writer), readers: Mutex::default() };
        match database.read(|db| db.value("PRAGMA user_version", []))?.unwrap_or(0) {
            0 => database.write(|db| {
                Ok(db.execute_batch(&format!("{schema}; PRAGMA user_version = {VERSION}"))?)
            })?,
            found => ensure!(found == VERSION, "it has version {found}, from a newer sealmq"),
        }
        Ok(database)
    }

    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = self.readers.lock().pop();
        let connection = idle.map_or_else(|| connect(&self.path), Ok)?;
        let result = work(&connection);
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        result
    }

    /// Does all of `work` or none, and returns once it is on disk.
    pub fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut writer = self.writer.lock();
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = work(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }

    /// The bytes in use, which leaves out pages that wait to be used again.
    pub fn size(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.read(|db| db.value(sql, []))?.unwrap_or(0))
    }

    /// Writes the file as it is at one moment to a new file.
    pub fn copy(&self, to: &std::path::Path) -> Result<()> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(to)?;
        self.read(|db| db.run("VACUUM INTO ?", [to.to_string_lossy()]))?;
        Ok(file.sync_all()?)
    }
}

impl Sql for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }
}

fn connect(path: &std::path::Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}
