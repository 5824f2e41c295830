//! The core, driven by hand with a pretend clock and a simulated disk.

mod bridge;
mod copies;
mod delivery;
mod durability;
mod fairness;
mod limits;
mod losses;
mod plain;
mod protocol;
mod random;
mod retention;
mod rig;
mod sealed;
mod site;
