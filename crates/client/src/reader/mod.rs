//! The reading end.

mod driver;
mod event;
mod opener;
mod position;
mod session;

pub use driver::Reader;
pub use event::{Event, Gap, Message, Notice, ReaderCounters};
pub use session::{Lane, ReaderOptions, ReaderSession};
