//! What a vault needs from whatever runs it.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::{string::String, vec::Vec};
use core::cell::{Cell, RefCell};

use sealmq_seal::Random;
use sealmq_wire::{FormatError, Micros};

/// A clock, randomness and durable storage. Records reach it encrypted.
pub trait Host: Random {
    /// The longest policy that it has the memory for.
    const MAX_POLICY: usize = sealmq_wire::MAX_PAYLOAD;

    /// The time.
    fn now(&self) -> Micros;
    /// The record called `name`.
    fn load(&mut self, name: &str) -> Result<Option<Vec<u8>>, Fault>;
    /// Stores each record, or removes those that are `None`: durably, and all or none.
    fn commit(&mut self, changes: BTreeMap<String, Option<Vec<u8>>>) -> Result<(), Fault>;
}

/// Why a vault cannot go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The host's storage failed.
    #[error("the vault's storage failed: {0}; check the disk's space and health")]
    Storage(String),
    /// A record does not decrypt.
    #[error(
        "the vault's record `{0}` does not open with this root key; restore the matching key or a backup"
    )]
    Sealed(String),
    /// A record is absent or does not decode.
    #[error("the vault's record `{0}` is unusable: {1}")]
    Record(String, FormatError),
    /// The broker sent something that is not a frame.
    #[error("the broker sent a bad frame: {0}")]
    Link(FormatError),
    /// The trusted execution environment failed, or cannot be reached.
    #[error("{0}")]
    Tee(String),
}

/// A host in memory with a clock that is moved by hand, for tests and benchmarks. Clones share the
/// records and the clock, so a vault can be dropped and opened again.
#[derive(Clone)]
pub struct MemoryHost<R> {
    /// The stored records.
    pub records: Rc<RefCell<BTreeMap<String, Vec<u8>>>>,
    /// The time.
    pub clock: Rc<Cell<Micros>>,
    /// The source of randomness.
    pub random: R,
}

impl<R: Random> Random for MemoryHost<R> {
    fn fill(&mut self, out: &mut [u8]) {
        self.random.fill(out);
    }
}

impl<R: Random> Host for MemoryHost<R> {
    fn now(&self) -> Micros {
        self.clock.get()
    }

    fn load(&mut self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.records.borrow().get(name).cloned())
    }

    fn commit(&mut self, changes: BTreeMap<String, Option<Vec<u8>>>) -> Result<(), Fault> {
        let mut records = self.records.borrow_mut();
        for (name, record) in changes {
            match record {
                Some(record) => records.insert(name, record),
                None => records.remove(&name),
            };
        }
        Ok(())
    }
}
