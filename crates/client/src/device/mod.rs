//! The publishing end.

mod beats;
mod calibration;
mod driver;
mod keeper;
mod lanes;
mod session;
mod slots;
mod spool;
mod window;
mod worker;

pub use calibration::{Calibration, Choice};
pub use driver::{Device, DeviceOptions, DeviceStatus};
pub use session::{Delivery, DeviceSession};
