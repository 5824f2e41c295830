//! Fixed-size fields, read from the front of a slice or written to the front of one.

use crate::FormatError;

/// Reads big-endian fields.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], FormatError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(FormatError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8], FormatError> {
        self.0.split_off(..len).ok_or(FormatError::Truncated)
    }

    pub fn u8(&mut self) -> Result<u8, FormatError> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, FormatError> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, FormatError> {
        self.array().map(u32::from_be_bytes)
    }

    /// Seven bytes of microseconds last beyond the year 4000.
    pub fn time(&mut self) -> Result<u64, FormatError> {
        let mut wide = [0; 8];
        wide[1..].copy_from_slice(self.bytes(7)?);
        Ok(u64::from_be_bytes(wide))
    }

    /// Gives `value` if every byte has been read.
    pub fn end<T>(self, value: T) -> Result<T, FormatError> {
        self.0.is_empty().then_some(value).ok_or(FormatError::Malformed)
    }

    /// Reads the byte that opens every format.
    pub fn format(&mut self, expected: u8) -> Result<(), FormatError> {
        match self.u8()? {
            found if found == expected => Ok(()),
            found => Err(FormatError::Version(found)),
        }
    }
}

/// Joins `parts`, whose lengths must add up to `N`. It cannot panic, which firmware relies on.
#[inline]
pub(crate) fn join<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut out = [0; N];
    debug_assert_eq!(parts.iter().map(|part| part.len()).sum::<usize>(), N);
    let mut rest = &mut out[..];
    for part in parts {
        if let Some(place) = rest.split_off_mut(..part.len()) {
            place.copy_from_slice(part);
        }
    }
    out
}
