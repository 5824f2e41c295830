//! A queue of bytes that a socket can read straight into.

/// Received bytes that have not been consumed yet.
///
/// Its spare room stays initialised, so a read needs neither `unsafe` nor fresh zeroes.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Buffer {
    /// The bytes held.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// The bytes held, to change in place.
    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..self.end]
    }

    /// How many bytes are held.
    #[inline]
    pub fn len(&self) -> usize {
        self.end - self.start
    }

    /// Whether no bytes are held.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Drops the first `len` bytes, or all of them if there are fewer.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len.min(self.len());
        if self.is_empty() {
            self.clear();
        }
    }

    /// Drops every byte and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        (self.start, self.end) = (0, 0);
    }

    /// Appends a copy of `bytes`.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.spare(bytes.len())[..bytes.len()].copy_from_slice(bytes);
        self.end += bytes.len();
    }

    /// Room for at least `len` more bytes. Follow it with [`advance`](Self::advance).
    pub fn spare(&mut self, len: usize) -> &mut [u8] {
        if self.bytes.len() - self.end < len {
            if self.start > 0 {
                self.bytes.copy_within(self.start..self.end, 0);
                (self.start, self.end) = (0, self.len());
            }
            if self.bytes.len() - self.end < len {
                self.bytes.resize(self.end + len, 0);
            }
        }
        &mut self.bytes[self.end..]
    }

    /// Takes in the first `len` bytes of the [`spare`](Self::spare) room.
    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.end = (self.end + len).min(self.bytes.len());
    }

    /// Frees the memory if nothing is held and it has grown past `keep` bytes.
    pub fn release(&mut self, keep: usize) {
        if self.is_empty() && self.bytes.capacity() > keep {
            *self = Self::default();
        }
    }
}
