//! What a child must not use after a fork: it would seal with its parent's nonces, speak on its
//! parent's connection, and wait for locks whose holders it did not inherit.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use pyo3::PyResult;
use sealmq_client::Error;

use crate::errors::OrRaise;

/// How many forks lie between this process and the one that loaded the module. Asking the system
/// for the process's id would cost as much as sealing a reading.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// A value that only the process that made it can reach.
pub struct Unforked<T> {
    value: Option<T>,
    forks: u32,
}

impl<T> Unforked<T> {
    #[allow(unsafe_code)]
    pub fn new(value: T) -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler touches only an atomic, and Python never unloads an extension.
        WATCH.call_once(|| assert_eq!(unsafe { libc::pthread_atfork(None, None, Some(count)) }, 0));
        Self { value: Some(value), forks: FORKS.load(Ordering::Relaxed) }
    }

    #[inline]
    pub fn get(&self) -> PyResult<&T> {
        match &self.value {
            Some(value) if !self.is_inherited() => Ok(value),
            _ => Err(Error::Forked).or_raise(),
        }
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Ordering::Relaxed)
    }
}

/// Another of the parent's threads may have been halfway through changing the value.
impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}
