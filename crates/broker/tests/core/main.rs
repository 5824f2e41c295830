//! The core, driven by hand with a pretend clock and a simulated disk.

mod bridge;
mod bulletins;
mod copies;
mod delivery;
mod durability;
mod fairness;
mod limits;
mod losses;
mod order;
mod pair;
mod plain;
mod protocol;
mod random;
mod reload;
mod repair;
mod retention;
mod rig;
mod sealed;
mod sightings;
mod site;
mod stock;
mod stock_ward;
