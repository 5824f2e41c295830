//! The publishing end.

mod calibration;
mod driver;
mod keeper;
mod session;
mod slots;
mod spool;
mod window;

pub use calibration::{Calibration, Choice};
pub use driver::{Device, DeviceOptions, DeviceStatus};
pub use session::{Delivery, DeviceSession};
