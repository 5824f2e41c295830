//! The bytes waiting for one connection.

use std::io::IoSlice;
use std::iter;

use bytes::Bytes;

/// Bytes to write, in order. Large payloads are shared between outboxes, not copied into each.
#[derive(Default)]
pub struct Outbox(Box<Contents>);

#[derive(Default)]
struct Contents {
    own: Vec<u8>,
    /// Each goes before the byte of `own` at its offset.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
}

impl Outbox {
    /// How many bytes there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.own.len() + self.0.shared_len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes, in pieces that are never empty.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let Contents { own, shared, .. } = &*self.0;
        let starts = iter::once(0).chain(shared.iter().map(|(offset, _)| *offset));
        let tail = shared.last().map_or(0, |(offset, _)| *offset);
        let pairs =
            starts.zip(shared).flat_map(|(from, (to, bytes))| [&own[from..*to], &bytes[..]]);
        pairs.chain([&own[tail..]]).filter(|piece| !piece.is_empty())
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        self.pieces().collect::<Vec<_>>().concat()
    }

    /// Fills `slices` with what follows the first `skip` bytes, and gives the part that it filled.
    pub(crate) fn slices<'a, 's>(
        &'a self,
        mut skip: usize,
        slices: &'s mut [IoSlice<'a>],
    ) -> &'s [IoSlice<'a>] {
        let rest = self.pieces().filter_map(|piece| {
            let skipped = skip.min(piece.len());
            skip -= skipped;
            Some(&piece[skipped..]).filter(|rest| !rest.is_empty())
        });
        let filled = slices.iter_mut().zip(rest).map(|(slot, piece)| *slot = IoSlice::new(piece));
        let count = filled.count();
        &slices[..count]
    }

    /// The buffer to append to.
    #[inline]
    pub(crate) fn own(&mut self) -> &mut Vec<u8> {
        &mut self.0.own
    }

    pub(crate) fn share(&mut self, bytes: Bytes) {
        self.0.shared_len += bytes.len();
        self.0.shared.push((self.0.own.len(), bytes));
    }

    pub(crate) fn append(&mut self, other: Self) {
        let Contents { own, shared, shared_len } = *other.0;
        let base = self.0.own.len();
        self.0.shared.extend(shared.into_iter().map(|(offset, bytes)| (base + offset, bytes)));
        self.0.shared_len += shared_len;
        self.0.own.extend_from_slice(&own);
    }

    pub(crate) fn clear(&mut self) {
        self.0.own.clear();
        self.0.shared.clear();
        self.0.shared_len = 0;
    }

    /// The memory that it keeps when cleared.
    pub(crate) fn footprint(&self) -> usize {
        256 + self.0.own.capacity() + self.0.shared.capacity() * size_of::<(usize, Bytes)>()
    }
}
