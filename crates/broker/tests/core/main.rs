//! The core, driven by hand with a pretend clock and a simulated disk.

mod bridge;
mod delivery;
mod durability;
mod limits;
mod plain;
mod protocol;
mod random;
mod retention;
mod rig;
mod sealed;
mod site;
