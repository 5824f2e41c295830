//! A device's side of sealmq for C, with no heap and no operating system. `include/sealmq.h` is
//! generated from this crate, and `docs/c.md` is its manual.
//!
//! # Safety
//!
//! Every function asks the same: a pointer that is not null points to as many bytes as its type or
//! length says, and nothing else uses them during the call.

#![no_std]
#![allow(clippy::missing_safety_doc)] // It is said once, above.

mod calls;
mod device;
mod pointers;
mod status;
mod stream;

use sealmq_seal::device::StoredState;
use sealmq_wire::Suite;
use sealmq_wire::envelope::{DeviceHeader, TAG_LEN};
use sealmq_wire::heartbeat::Heartbeat;
use sealmq_wire::login_token::LoginToken;

pub use crate::calls::*;
use crate::pointers::Storage;
pub use crate::status::*;

/// The length of the state that a device keeps across resets.
pub const STATE_LEN: usize = 48;
/// How many random bytes a start needs.
pub const RANDOM_LEN: usize = 32;
/// The size of a password, with its closing zero.
pub const PASSWORD_SIZE: usize = 63;
/// The length of a hello.
pub const HELLO_LEN: usize = 23;
/// Where the payload starts in an envelope.
pub const HEADER_LEN: usize = 32;
/// How much longer an envelope is than its payload.
pub const OVERHEAD: usize = 48;
/// The length of a sealed heartbeat.
pub const HEARTBEAT_LEN: usize = 90;

/// Suite: AES-256-GCM, if built with `aes-gcm`.
pub const AES_256_GCM: u8 = 1;
/// Suite: ChaCha20-Poly1305, if built with `chacha20-poly1305`.
pub const CHACHA20_POLY1305: u8 = 2;
/// Suite: Salsa20 with BLAKE2b, if built with `salsa20-blake2b`.
pub const SALSA20_BLAKE2B: u8 = 3;
/// Suite: AES-128-GCM, if built with `aes-gcm`.
pub const AES_128_GCM: u8 = 4;
/// Suite: Ascon-AEAD128, which every build has.
pub const ASCON_AEAD128: u8 = 5;
/// Suite: AEGIS-128L, if built with `aegis`.
pub const AEGIS_128L: u8 = 6;
/// Suite: AEGIS-256, if built with `aegis`.
pub const AEGIS_256: u8 = 7;
/// Suite: AEGIS-128X2, if built with `aegis`.
pub const AEGIS_128X2: u8 = 8;

/// Flag: brokers keep the message as its topic's retained value.
pub const RETAIN: u8 = 1;
/// Flag: the message is an alarm.
pub const URGENT: u8 = 32;

/// A device. It holds keys, and cannot be moved or copied once it is started.
#[repr(C)]
pub struct DeviceStorage {
    opaque: [u64; 21],
}

/// One topic of a device. It holds keys, and cannot be moved or copied once it is started.
#[repr(C)]
pub struct StreamStorage {
    opaque: [u32; 29],
    opaque_words: [usize; 4],
}

/// The gateway's verified word on messages `first` to `last` of a stream.
#[repr(C)]
pub struct Receipt {
    /// The stream's id.
    pub stream: [u8; 12],
    /// The first sequence number that it covers.
    pub first: u32,
    /// The last.
    pub last: u32,
    /// 0 if they are on the gateway's disk. Otherwise they never will be: 5 if the device may not
    /// publish on that topic, and 6 if it may not use that suite.
    pub refusal: u8,
}

impl Storage for DeviceStorage {
    type Content = device::Device;
    const KIND: usize = 0x5ea1_de71;
}

impl Storage for StreamStorage {
    type Content = stream::Stream;
    const KIND: usize = 0x5ea1_57e3;
}

// cbindgen can only copy numbers into the header, so they are checked against their sources.
const _: () = {
    assert!(STATE_LEN == StoredState::LEN);
    assert!(PASSWORD_SIZE == 2 * (LoginToken::LEN + TAG_LEN) + 1);
    assert!(HEADER_LEN == DeviceHeader::LEN && OVERHEAD == DeviceHeader::OVERHEAD);
    assert!(HEARTBEAT_LEN == Heartbeat::LEN + OVERHEAD);
    assert!(AES_256_GCM == Suite::Aes256Gcm as u8 && AES_128_GCM == Suite::Aes128Gcm as u8);
    assert!(CHACHA20_POLY1305 == Suite::ChaCha20Poly1305 as u8);
    assert!(SALSA20_BLAKE2B == Suite::Salsa20Blake2b as u8);
    assert!(ASCON_AEAD128 == Suite::AsconAead128 as u8 && AEGIS_256 == Suite::Aegis256 as u8);
    assert!(AEGIS_128L == Suite::Aegis128L as u8 && AEGIS_128X2 == Suite::Aegis128X2 as u8);
};

/// Nothing defines what this calls, so a program links only if the compiler has shown that no
/// path leads here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    extern "C" {
        fn sealmq_panicked() -> !;
    }
    // SAFETY: it takes nothing, and does not return.
    unsafe { sealmq_panicked() }
}
