//! Readings, WFDB records, vitals CSV, SenML and simulated patients.
//!
//! A [`Recording`] or a [`SimulatedPatient`] yields [`Frame`]s, the payloads that a device
//! publishes. A reader decodes them and may hand them to an [`Export`]. The accepted files and
//! the byte layout are in `docs/recordings.md`.
//!
//! ```
//! use sealmq_signals::{Export, Frame, Recording};
//!
//! let mut export = Export::new(Vec::new())?;
//! for frame in Recording::from_csv(b"Time [s];Temp [C]\n0;36,6\n60;NA\n")? {
//!     let mut payload = Vec::new();
//!     frame?.encode(&mut payload);
//!     export.write("bed-1", &Frame::decode(&payload)?)?;
//! }
//! assert_eq!(
//!     export.finish()?,
//!     b"bed,signal,time_s,value\nbed-1,Temp,0.0,36.6\nbed-1,Temp,60.0,\n"
//! );
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

pub mod rows;
pub mod senml;

mod error;
mod export;
mod frame;
mod label;
mod recording;
mod signal;
mod simulate;
mod vitals;
mod wfdb;

pub use error::{RecordingError, Warning};
pub use export::{Export, push_text_cell};
pub use frame::{Frame, FrameBuilder, FrameError};
pub use recording::Recording;
pub use signal::{MISSING, Sample, Sampling, Signal};
pub use simulate::SimulatedPatient;
pub use vitals::{CellProblem, CsvError};
pub use wfdb::{Format, Header, HeaderError, SegmentSpec, SignalSpec};
