//! The base of `sealmq.Reader`.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use pyo3::prelude::*;
use sealmq_client::{Error, ReaderOptions};

use crate::errors::{self, OrRaise};
use crate::fork::Unforked;
use crate::waiting::{self, SLICE, lock};
use crate::{arguments, event};

/// Events leave the core only in [`take`](Self::take), which never waits. So a wait that is
/// interrupted or cancelled holds no message, and none is committed unseen.
#[pyclass(module = "sealmq._native", frozen)]
pub struct Reader {
    reader: Unforked<Mutex<Option<sealmq_client::Reader>>>,
    /// Tells a thread that waits to let go of the reader.
    closing: AtomicBool,
}

#[pymethods]
impl Reader {
    #[new]
    #[pyo3(signature = (identity, filters, *, host, port, plain_port, timeout, resume, name, qos, attested, security, share, tls_only))]
    #[allow(clippy::too_many_arguments)] // They are keywords.
    fn new(
        identity: PathBuf,
        filters: &Bound<'_, PyAny>,
        host: Option<String>,
        port: Option<u16>,
        plain_port: Option<u16>,
        timeout: f64,
        resume: bool,
        name: Option<String>,
        qos: i64,
        attested: bool,
        security: bool,
        share: Option<(u32, u32)>,
        tls_only: bool,
    ) -> PyResult<Self> {
        let options = ReaderOptions {
            address: arguments::address(host, port, plain_port),
            patience: arguments::seconds(timeout)?,
            best_effort: arguments::is_best_effort(qos)?,
            lane: !tls_only,
            resume,
            name,
            attested,
            security,
            share,
            ..ReaderOptions::default()
        };
        let (py, filters) = (filters.py(), arguments::filters(filters)?);
        let open = move || sealmq_client::Reader::open_with(identity, &filters, options);
        let reader = Unforked::new(Mutex::new(Some(waiting::aside(py, open)?)));
        Ok(Self { reader, closing: AtomicBool::new(false) })
    }

    /// The next event that has already arrived.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Ok(mut reader) = self.reader.get()?.try_lock() else { return Ok(None) };
        let event = reader.as_mut().ok_or_else(errors::closed)?.try_recv().or_raise()?;
        drop(reader);
        event.map(|event| event::to_python(py, event)).transpose()
    }

    /// Commits if that is due, and waits a moment for the network.
    fn wait(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        let timeout = arguments::seconds(timeout)?.min(SLICE);
        self.with(py, |reader| reader.wait(timeout))
    }

    fn recv<'py>(&self, py: Python<'py>, timeout: f64) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (timeout, mut start) = (arguments::seconds(timeout)?, None::<Instant>);
        loop {
            if let Some(event) = self.take(py)? {
                return Ok(Some(event));
            }
            let left = match start {
                None => timeout,
                Some(start) if start.elapsed() >= timeout => return Ok(None),
                Some(start) => timeout.saturating_sub(start.elapsed()),
            };
            start.get_or_insert_with(Instant::now);
            self.wait(py, left.as_secs_f64())?;
            py.check_signals()?;
        }
    }

    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, sealmq_client::Reader::commit)
    }

    fn close(&self, py: Python<'_>, commit: bool) -> PyResult<()> {
        let Ok(reader) = self.reader.get() else { return Ok(()) };
        self.closing.store(true, Ordering::Relaxed);
        py.detach(|| lock(reader).take().filter(|_| commit).map_or(Ok(()), |it| it.close()))
            .or_raise()
    }

    #[getter]
    fn closed(&self) -> bool {
        self.reader.is_inherited() || self.closing.load(Ordering::Relaxed)
    }
}

impl Reader {
    fn with(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut sealmq_client::Reader) -> Result<(), Error> + Send,
    ) -> PyResult<()> {
        let reader = self.reader.get()?;
        if self.closed() {
            return Err(errors::closed());
        }
        py.detach(|| lock(reader).as_mut().map(work)).ok_or_else(errors::closed)?.or_raise()
    }
}
