//! The reading end.

mod driver;
mod event;
mod opener;
mod options;
mod position;
mod repair;
mod session;
mod vigil;

pub use driver::Reader;
pub use event::{Event, Gap, Gateway, Message, Notice, ReaderCounters};
pub use options::ReaderOptions;
pub use session::{Lane, ReaderSession};
