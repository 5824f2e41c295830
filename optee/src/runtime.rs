//! What Rust and the ciphers expect of an operating system.

use core::ffi::c_ulong;

use optee_utee_sys::TEE_Panic;
use talc::locking::AssumeUnlockable;
use talc::{ClaimOnOom, Span, Talc, Talck};

const HEAP: usize = 9 << 20;

static mut ARENA: [u8; HEAP] = [0; HEAP];

/// OP-TEE's own allocator scatters small blocks over the whole heap, and with a large policy soon
/// has no room for a message. There is no lock, since one call runs at a time.
#[global_allocator]
static ALLOCATOR: Talck<AssumeUnlockable, ClaimOnOom> =
    // SAFETY: nothing else uses the arena.
    Talc::new(unsafe { ClaimOnOom::new(Span::from_array(&raw mut ARENA)) }).lock();

/// OP-TEE ends every session and discards the memory. The message could hold anything, and is dropped.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        // SAFETY: it takes any number.
        unsafe { TEE_Panic(0) }
    }
}

// The precompiled `alloc` names these two, though nothing unwinds.
#[unsafe(no_mangle)]
extern "C" fn _Unwind_Resume() -> ! {
    unreachable!()
}

#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

/// Says that the processor has no optional instructions. Those that the build was told of, with
/// `-C target-feature`, are used without asking.
#[unsafe(no_mangle)]
extern "C" fn getauxval(_: c_ulong) -> c_ulong {
    0
}
