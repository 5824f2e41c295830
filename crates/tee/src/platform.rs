//! What the secure world's operating system provides.

use sealmq_seal::Random;
use sealmq_vault::Fault;

/// Randomness, and storage that the normal world can neither read nor change unnoticed.
pub trait Platform: Random + Clone {
    /// An open object.
    type Object: Object;

    /// Opens an object for this caller alone, if it exists. It is an error if another has it open.
    fn open(&self, name: &str) -> Result<Option<Self::Object>, Fault>;
    /// Makes an object that holds `bytes`, all or nothing, and opens it. None may have that name.
    fn create(&self, name: &str, bytes: &[u8]) -> Result<Self::Object, Fault>;
}

/// An object in secure storage. Dropping it closes it.
pub trait Object {
    /// Its length.
    fn size(&mut self) -> Result<usize, Fault>;
    /// Fills `out`.
    fn read(&mut self, offset: usize, out: &mut [u8]) -> Result<(), Fault>;
    /// Writes durably, and all or nothing.
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Fault>;
    /// Removes it.
    fn delete(self) -> Result<(), Fault>;
}
