//! `sealmq._native`, the half of the Python package that wraps the Rust core. Its types are
//! described in `sealmq/_native.pyi`.
//!
//! Nothing here waits while it holds the GIL, and no wait is longer than 50 ms without
//! a look at Ctrl-C.

mod arguments;
mod carried;
mod device;
mod envelope;
mod errors;
mod event;
mod fork;
mod frame;
mod reader;
mod waiting;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::carried::{Carried, tls_material};
    #[pymodule_export]
    use crate::device::Device;
    #[pymodule_export]
    use crate::envelope::{Sealer, open_channel, open_device, open_receipt, seal_device};
    #[pymodule_export]
    use crate::event::{Message, Origin};
    #[pymodule_export]
    use crate::frame::{decode_frame, encode_readings, encode_waveforms};
    #[pymodule_export]
    use crate::reader::Reader;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const MAX_PAYLOAD: usize = sealmq_client::MAX_PAYLOAD;
}
