//! The vault's state at rest: versioned values, encrypted under the root key.

use alloc::collections::BTreeMap;
use alloc::{string::String, vec::Vec};
use core::mem;

use sealmq_seal::{Secret, rest};
use sealmq_wire::{FormatError, versioned};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use crate::{Fault, Host};

pub(crate) struct Records<H> {
    pub host: H,
    root: Secret,
    /// The changes of the current call, which are committed together.
    staged: BTreeMap<String, Option<Vec<u8>>>,
}

impl<H: Host> Records<H> {
    pub fn new(host: H, root: Secret) -> Self {
        Self { host, root, staged: BTreeMap::new() }
    }

    pub fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Fault> {
        let sealed = match self.staged.get(name) {
            Some(staged) => staged.clone(),
            None => self.host.load(name)?,
        };
        let Some(sealed) = sealed else { return Ok(None) };
        let bytes =
            rest::open(&self.root, name, &sealed).map_err(|_| Fault::Sealed(name.into()))?;
        versioned::decode(&bytes).map(Some).map_err(|error| Fault::Record(name.into(), error))
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Fault> {
        self.get(name)?.ok_or_else(|| Fault::Record(name.into(), FormatError::Truncated))
    }

    pub fn put(&mut self, name: &str, value: &impl Serialize) {
        let bytes = Zeroizing::new(versioned::encode(value));
        let sealed = rest::seal(&self.root, name, &bytes, &mut self.host);
        self.staged.insert(name.into(), Some(sealed));
    }

    pub fn remove(&mut self, name: &str) {
        self.staged.insert(name.into(), None);
    }

    pub fn commit(&mut self) -> Result<(), Fault> {
        if self.staged.is_empty() {
            return Ok(());
        }
        self.host.commit(mem::take(&mut self.staged))
    }
}
