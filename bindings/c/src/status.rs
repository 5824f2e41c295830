//! What each call returns.

use core::ffi::c_char;

use sealmq_wire::Refusal;

/// The outcome of a call. Below zero it failed, and wrote nothing that may be sent.
pub type Status = i32;

/// Done.
pub const OK: Status = 0;
/// The answer is no: nothing is due, known or covered.
pub const NO: Status = 1;
/// Done, and the gateway asks for `sealmq_ratchet`.
pub const RENEW: Status = 2;
/// A pointer is null or misaligned, or buffers overlap.
pub const BAD_POINTER: Status = -1;
/// A buffer is too short, or a length is past its limit.
pub const BAD_LENGTH: Status = -2;
/// A topic, name or flag is not valid.
pub const BAD_ARGUMENT: Status = -3;
/// The device or stream was not started, or has been stopped, moved or copied.
pub const NOT_STARTED: Status = -4;
/// The stored state is damaged.
pub const BAD_STATE: Status = -5;
/// The library was built without that suite.
pub const NO_SUITE: Status = -6;
/// A counter has run out.
pub const EXHAUSTED: Status = -7;
/// The bytes are not a message of that kind.
pub const MALFORMED: Status = -8;
/// The message is forged, damaged, old or for another topic.
pub const NOT_AUTHENTIC: Status = -9;

/// Says what a status means and what to do, in text that lasts for ever.
#[no_mangle]
pub extern "C" fn sealmq_status_text(status: Status) -> *const c_char {
    const TEXTS: [&str; 12] = [
        "not authentic; ignore it\0",
        "malformed; ignore it\0",
        "a counter ran out; add the device again\0",
        "suite not built in; see SEALMQ_SUITES\0",
        "damaged state; use the older copy\0",
        "not started, or moved; start it\0",
        "bad topic, name or flag\0",
        "buffer too short or too long\0",
        "null, misaligned or overlapping pointer\0",
        "ok\0",
        "no\0",
        "call sealmq_ratchet\0",
    ];
    let index = status.wrapping_sub(NOT_AUTHENTIC) as usize;
    TEXTS.get(index).unwrap_or(&"unknown\0").as_ptr().cast()
}

pub(crate) fn refused(refusal: impl Into<Refusal>) -> Status {
    match refusal.into() {
        Refusal::Malformed => MALFORMED,
        _ => NOT_AUTHENTIC,
    }
}

/// Runs the body of a call, so that it can use `?`.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Result<Status, Status>) -> Status {
    body().unwrap_or_else(|failure| failure)
}
