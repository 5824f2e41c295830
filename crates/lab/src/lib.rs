//! Throw-away sites of real processes, and the benchmarks that run on them.

#![forbid(unsafe_code)]

pub mod brokers;
pub mod chores;
pub mod drill;
pub mod fleet;
pub mod measure;
pub mod monitor;
pub mod papers;
pub mod pipeline;
pub mod proxy;
pub mod python;
pub mod rig;
mod script;
pub mod suites;
pub mod vault;
