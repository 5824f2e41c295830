//! The caller's pointers, checked as far as they can be and turned into references.
//!
//! Every function here asks the same of its caller: a pointer that is not null points to as many
//! bytes as is said, which nothing else uses during the call.

use core::ffi::c_char;
use core::{ptr, slice};

use zeroize::Zeroize;

use crate::status::{self, Status};

/// The caller's memory for a `Self::Content`.
pub(crate) trait Storage: Sized {
    type Content;
    /// Tells one kind of storage from another.
    const KIND: usize;
    /// Stops the build if the content has outgrown it.
    const FITS: () = assert!(
        size_of::<Guarded<Self::Content>>() <= size_of::<Self>()
            && align_of::<Guarded<Self::Content>>() <= align_of::<Self>()
    );
}

/// The guard depends on the address, because a copy of a stream would use its nonces again.
#[repr(C)]
struct Guarded<T> {
    guard: usize,
    content: T,
}

/// Puts `content` in `storage`, whatever that held. It is made here, off the caller's frame.
#[inline(never)]
pub(crate) unsafe fn put<'a, S: Storage>(
    storage: *mut S,
    content: impl FnOnce() -> S::Content,
) -> Result<&'a mut S::Content, Status> {
    let guarded = guarded(storage)?;
    // SAFETY: `guarded` checked the size and alignment.
    unsafe {
        guarded.write(Guarded { guard: storage.addr() ^ S::KIND, content: content() });
        Ok(&mut (*guarded).content)
    }
}

/// What was [`put`] in `storage`.
pub(crate) unsafe fn get<'a, S: Storage>(storage: *mut S) -> Result<&'a mut S::Content, Status> {
    let guarded = guarded(storage)?;
    // SAFETY: only `put` writes that guard.
    unsafe {
        if (*guarded).guard != storage.addr() ^ S::KIND {
            return Err(status::NOT_STARTED);
        }
        Ok(&mut (*guarded).content)
    }
}

/// Overwrites `storage` with zeros.
pub(crate) unsafe fn wipe<S: Storage>(storage: *mut S) -> Result<Status, Status> {
    // SAFETY: any bytes may be written there.
    unsafe { output(guarded(storage)?.cast(), size_of::<S>())? }.zeroize();
    Ok(status::OK)
}

/// `len` bytes to read. With none, the pointer may be null.
pub(crate) unsafe fn input<'a>(bytes: *const u8, len: usize) -> Result<&'a [u8], Status> {
    if len == 0 {
        return Ok(&[]);
    }
    check_span(bytes, len)?;
    // SAFETY: see above.
    Ok(unsafe { slice::from_raw_parts(bytes, len) })
}

/// `len` bytes to write.
pub(crate) unsafe fn output<'a>(bytes: *mut u8, len: usize) -> Result<&'a mut [u8], Status> {
    check_span(bytes, len)?;
    // SAFETY: see above.
    Ok(unsafe { slice::from_raw_parts_mut(bytes, len) })
}

/// The first `N` of `len` bytes to write.
pub(crate) unsafe fn array<'a, const N: usize>(
    bytes: *mut u8,
    len: usize,
) -> Result<&'a mut [u8; N], Status> {
    // SAFETY: see above.
    unsafe { output(bytes, len) }?.first_chunk_mut().ok_or(status::BAD_LENGTH)
}

/// UTF-8 text of 1 to `limit` bytes that ends with a zero.
pub(crate) unsafe fn text<'a>(text: *const c_char, limit: usize) -> Result<&'a str, Status> {
    let text = aligned(text.cast_mut())?.cast::<u8>();
    // SAFETY: it reads no further than the zero.
    let len = (0..=limit).find(|index| unsafe { text.add(*index).read() } == 0);
    let len = len.filter(|len| *len > 0).ok_or(status::BAD_ARGUMENT)?;
    // SAFETY: those bytes have just been read.
    str::from_utf8(unsafe { slice::from_raw_parts(text, len) }).map_err(|_| status::BAD_ARGUMENT)
}

/// Copies `len` bytes, unless they are already in place.
pub(crate) unsafe fn place(from: *const u8, to: *mut u8, len: usize) -> Result<(), Status> {
    if len > 0 && from != to {
        check_span(from, len)?;
        if from.addr().abs_diff(to.addr()) < len {
            return Err(status::BAD_POINTER);
        }
        // SAFETY: they do not overlap.
        unsafe { ptr::copy_nonoverlapping(from, to, len) };
    }
    Ok(())
}

pub(crate) fn aligned<T>(pointer: *mut T) -> Result<*mut T, Status> {
    (!pointer.is_null() && pointer.is_aligned()).then_some(pointer).ok_or(status::BAD_POINTER)
}

pub(crate) fn check_span(bytes: *const u8, len: usize) -> Result<(), Status> {
    aligned(bytes.cast_mut())?;
    let fits = len <= isize::MAX as usize && bytes.addr().checked_add(len).is_some();
    fits.then_some(()).ok_or(status::BAD_LENGTH)
}

fn guarded<S: Storage>(storage: *mut S) -> Result<*mut Guarded<S::Content>, Status> {
    let () = S::FITS;
    Ok(aligned(storage)?.cast())
}
