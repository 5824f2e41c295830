//! A real monitor and a client of its API, for the demo and the tests, and its benchmark.

mod process;

pub use self::process::Process;
