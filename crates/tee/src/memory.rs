//! A platform in ordinary memory, for tests. It protects nothing.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sealmq_seal::Random;
use sealmq_vault::Fault;

use crate::{Object, Platform};

/// Clones share the storage.
#[derive(Clone)]
pub struct MemoryPlatform<R> {
    /// The storage.
    pub disk: Rc<MemoryDisk>,
    /// The source of randomness.
    pub random: R,
}

/// Objects in memory.
#[derive(Default)]
pub struct MemoryDisk {
    /// Each by its name.
    pub objects: RefCell<BTreeMap<String, Vec<u8>>>,
    /// How many more changes succeed before the power is cut, if it is to be.
    pub changes_left: Cell<Option<usize>>,
    open: RefCell<BTreeSet<String>>,
}

/// An open object in memory.
pub struct MemoryObject(Rc<MemoryDisk>, String);

impl MemoryDisk {
    fn change(&self, change: impl FnOnce(&mut BTreeMap<String, Vec<u8>>)) -> Result<(), Fault> {
        match self.changes_left.get() {
            Some(0) => return Err(Fault::Tee("the power is cut".into())),
            left => self.changes_left.set(left.map(|left| left - 1)),
        }
        change(&mut self.objects.borrow_mut());
        Ok(())
    }
}

impl<R: Random> Random for MemoryPlatform<R> {
    fn fill(&mut self, out: &mut [u8]) {
        self.random.fill(out);
    }
}

impl<R: Random + Clone> Platform for MemoryPlatform<R> {
    type Object = MemoryObject;

    fn open(&self, name: &str) -> Result<Option<MemoryObject>, Fault> {
        if !self.disk.objects.borrow().contains_key(name) {
            return Ok(None);
        }
        if !self.disk.open.borrow_mut().insert(name.into()) {
            return Err(Fault::Tee("another process has this vault open".into()));
        }
        Ok(Some(MemoryObject(self.disk.clone(), name.into())))
    }

    fn create(&self, name: &str, bytes: &[u8]) -> Result<MemoryObject, Fault> {
        self.disk.change(|objects| assert!(objects.insert(name.into(), bytes.into()).is_none()))?;
        Ok(self.open(name)?.expect("it was just made"))
    }
}

impl Object for MemoryObject {
    fn size(&mut self) -> Result<usize, Fault> {
        Ok(self.0.objects.borrow()[&self.1].len())
    }

    fn read(&mut self, offset: usize, out: &mut [u8]) -> Result<(), Fault> {
        out.copy_from_slice(&self.0.objects.borrow()[&self.1][offset..][..out.len()]);
        Ok(())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        self.0.change(|objects| {
            let object = objects.entry(self.1.clone()).or_default();
            object.resize(object.len().max(offset + bytes.len()), 0);
            object[offset..][..bytes.len()].copy_from_slice(bytes);
        })
    }

    fn delete(self) -> Result<(), Fault> {
        self.0.change(|objects| drop(objects.remove(&self.1)))
    }
}

impl Drop for MemoryObject {
    fn drop(&mut self) {
        self.0.open.borrow_mut().remove(&self.1);
    }
}
