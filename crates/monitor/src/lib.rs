//! The monitor: a reader with a store, alarms and the dashboard.
//!
//! It reads everything twice. One reader feeds the board, which holds each bed's present state and
//! raises alarms, and never waits for a disk. The other feeds the [`Store`], and commits only what
//! is stored. So neither a slow disk nor a long backlog delays an alarm.
//!
//! Errors are [`anyhow`] errors that end in a hint. One that is the caller's doing holds a [`Fault`].

#![forbid(unsafe_code)]

pub mod access;
pub mod export;
pub mod store;
pub mod time;

mod board;
mod fault;
mod http;
mod reading;
mod service;
mod settings;

pub use fault::Fault;
pub use reading::Arrival;
pub use sealmq_seal::Secret;
pub use service::{Administration, Member, Monitor, Options, Source, Subscription};
pub use store::Store;
