//! A real monitor and a client of its API, for the demo and the tests, and its benchmark.

mod bench;
mod client;
mod process;

pub(crate) use self::bench::arrival;
pub use self::bench::{Report, run};
pub use self::client::{Answer, Client, Live};
pub use self::process::Process;
