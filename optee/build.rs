//! Writes the trusted application's header, and has it linked as one.

use optee_utee_build::{Error, TaConfig};

/// One instance serves every session, since secure memory has room for one such heap. It is kept
/// between sessions, so that a vault's restart does not wait for it to be loaded.
const SINGLE_INSTANCE_MULTI_SESSION_KEEP_ALIVE: u32 = 1 << 2 | 1 << 3 | 1 << 4;

fn main() -> Result<(), Error> {
    println!("cargo:rustc-link-arg=-nostartfiles");
    let config =
        TaConfig::new_default_with_cargo_env(include_str!("../crates/tee/uuid.txt").trim())?
            .ta_flags(SINGLE_INSTANCE_MULTI_SESSION_KEEP_ALIVE)
            // This is OP-TEE's own heap. Rust's is in runtime.rs.
            .ta_data_size(64 << 10)
            .ta_stack_size(256 << 10)
            .trace_level(1);
    optee_utee_build::build(config)
}
