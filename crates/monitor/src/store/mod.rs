//! All that the monitor keeps. Several processes may have it open at once.
//!
//! | File | Holds |
//! |---|---|
//! | `store-key` | the store's key, wrapped under the caller's |
//! | `readings.db` | readings, trends and the read position |
//! | `control.db` | users, patients, limits, alarms and the audit log |
//!
//! Whatever takes an [`Actor`] checks that actor's wards, and writes the audit log before it gives
//! or changes anything.

pub mod audit;
pub mod users;
pub mod verify;

pub(crate) mod alarms;
pub(crate) mod history;
pub(crate) mod patients;
pub(crate) mod readings;
pub(crate) mod sessions;
pub(crate) mod trends;

mod database;
mod retention;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::hmac;
use aws_lc_rs::signature::Ed25519KeyPair;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sealmq_seal::{OsRandom, Secret, rest};
use sealmq_store::{Folder, read_whole, replace_whole};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::audit::Deed;
use self::database::{Database, Sql};
pub use self::retention::Usage;
use crate::access::Actor;
use crate::settings;

const KEY: &str = "store-key";
const CONTROL: &str = "control.db";
const READINGS: &str = "readings.db";

/// The monitor's folder.
pub struct Store {
    folder: PathBuf,
    key: Secret,
    signer: Ed25519KeyPair,
    control: Database,
    readings: Database,
}

impl Store {
    /// Opens the store in `folder`, or makes it. Its own key is kept wrapped under `wrapping`.
    pub fn open(folder: &Path, wrapping: &Secret) -> Result<Self> {
        let shown = folder.display();
        let disk = Folder::open(folder).with_context(|| format!("cannot open {shown}"))?;
        let turn = File::open(folder)?;
        turn.lock()?;
        let key = match read_whole(&disk, KEY)? {
            Some(wrap) => {
                let key =
                    rest::open(wrapping, KEY, &wrap).ok().and_then(|it| it[..].try_into().ok());
                Secret::from_bytes(key.with_context(|| {
                    format!("{shown} was made with another key\nhint: use its own site or key file")
                })?)
            }
            None => {
                ensure!(
                    !folder.join(CONTROL).exists(),
                    "{shown} has lost its `{KEY}`\nhint: put it back from a copy of the store"
                );
                let key = Secret::generate(&mut OsRandom);
                replace_whole(&disk, KEY, &rest::seal(wrapping, KEY, key.expose(), &mut OsRandom))?;
                key
            }
        };
        let open = |name, schema| {
            Database::open(folder.join(name), schema).map_err(|error| {
                anyhow!(
                    "cannot open {name} in {shown}: {error}\nhint: check the disk, or use a copy"
                )
            })
        };
        Ok(Self {
            folder: folder.into(),
            signer: Ed25519KeyPair::from_seed_unchecked(&derive(&key, "audit"))?,
            control: open(CONTROL, include_str!("control.sql"))?,
            readings: open(READINGS, include_str!("readings.sql"))?,
            key,
        })
    }

    /// Whether `folder` holds a store.
    pub fn exists(folder: &Path) -> bool {
        folder.join(KEY).exists()
    }

    /// Reads a wrapping key of 64 hex digits from `path`. With `create`, a missing file is made.
    pub fn key_file(path: &Path, create: bool) -> Result<Secret> {
        let read = || {
            if create && !path.exists() {
                Folder::open(std::path::absolute(path)?.parent().unwrap_or(path))?;
                let mut file =
                    File::options().write(true).create_new(true).mode(0o600).open(path)?;
                writeln!(file, "{}", hex::encode(Secret::generate(&mut OsRandom).expose()))?;
                file.sync_all()?;
            }
            let digits = hex::decode(sealmq_signals::rows::decode(&fs::read(path)?).trim()).ok();
            digits.and_then(|it| it.try_into().ok()).context("it does not hold 64 hex digits")
        };
        read().map(Secret::from_bytes).map_err(|error| {
            anyhow!(
                "cannot use {}: {error}\nhint: give the store's key with --key-file",
                path.display()
            )
        })
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A key for the monitor's own identity to rest under.
    pub fn identity_key(&self) -> Secret {
        Secret::from_bytes(self.derive("identity"))
    }

    /// Where the dashboard was last served, such as `https://localhost:8443`.
    pub fn address(&self) -> Result<Option<String>> {
        self.get("address")
    }

    /// Copies the store, in use or not, into a new folder. The copy opens with the same key.
    pub fn copy(&self, actor: &Actor, to: &Path) -> Result<()> {
        let shown = to.display();
        ensure!(!to.exists(), "{shown} already exists\nhint: choose a new path for --out");
        self.log(actor, Deed::new("store.copy").detail(shown.to_string()))?;
        let copy = || {
            let disk = Folder::open(to)?;
            self.readings.copy(&to.join(READINGS))?;
            self.control.copy(&to.join(CONTROL))?;
            // The key goes last, so that a copy that was cut short does not open.
            for name in [settings::FILE, KEY] {
                match fs::read(self.folder.join(name)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    bytes => replace_whole(&disk, name, &bytes?)?,
                }
            }
            anyhow::Ok(())
        };
        copy()
            .map_err(|error| anyhow!("cannot write {shown}: {error}\nhint: check the disk's space"))
    }

    pub(crate) fn derive(&self, purpose: &str) -> [u8; 32] {
        derive(&self.key, purpose)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let sql = "SELECT sealed FROM meta WHERE name = ?";
        let sealed: Option<Vec<u8>> = self.control.read(|db| db.value(sql, [name]))?;
        sealed.map(|sealed| self.open_json(name, &sealed)).transpose()
    }

    pub(crate) fn set(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let sealed = self.seal_json(name, value)?;
        self.control.write(|db| db.run("REPLACE INTO meta VALUES (?, ?)", (name, sealed))).map(drop)
    }

    pub(crate) fn seal_json(&self, name: &str, value: &impl Serialize) -> Result<Vec<u8>> {
        Ok(self.seal(name, &serde_json::to_vec(value)?))
    }

    pub(crate) fn open_json<T: DeserializeOwned>(&self, name: &str, sealed: &[u8]) -> Result<T> {
        // The parser's error could quote what was sealed.
        serde_json::from_slice(&self.unseal(name, sealed)?).map_err(|_| damaged(name))
    }

    fn seal(&self, name: &str, plain: &[u8]) -> Vec<u8> {
        rest::seal(&self.key, name, plain, &mut OsRandom)
    }

    fn unseal(&self, name: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let mut plain = rest::open(&self.key, name, sealed).map_err(|_| damaged(name))?;
        Ok(std::mem::take(&mut plain))
    }
}

/// 256 random bits, fit for a cookie or an address.
pub fn random_text() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Secret::generate(&mut OsRandom).expose())
}

fn derive(key: &Secret, purpose: &str) -> [u8; 32] {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.expose());
    let tag = hmac::sign(&key, format!("sealmq/1 monitor {purpose}").as_bytes());
    std::array::from_fn(|index| tag.as_ref()[index])
}

fn damaged(name: &str) -> anyhow::Error {
    anyhow!("the store's {name} has been altered or damaged\nhint: check the disk, or use a copy")
}
