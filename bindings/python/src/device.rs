//! The base of `sealmq.Device`.

use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use sealmq_client::{Delivery, DeviceOptions, Error};

use crate::arguments;
use crate::errors::{self, OrRaise};
use crate::event::Origin;
use crate::fork::Unforked;
use crate::waiting::{self, SLICE};

/// The fields of `sealmq.DeviceStatus`.
pub type Status = (bool, String, u64, u64, u64, Option<String>);

#[pyclass(module = "sealmq._native", frozen, subclass)]
pub struct Device(Unforked<RwLock<Option<sealmq_client::Device>>>);

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (identity, *, host=None, port=None, plain_port=None, timeout=30.0, spool_limit=None))]
    fn new(
        py: Python<'_>,
        identity: PathBuf,
        host: Option<String>,
        port: Option<u16>,
        plain_port: Option<u16>,
        timeout: f64,
        spool_limit: Option<u64>,
    ) -> PyResult<Self> {
        let mut options = DeviceOptions::default();
        options.address = arguments::address(host, port, plain_port);
        options.patience = arguments::seconds(timeout)?;
        options.spool_limit = spool_limit.unwrap_or(options.spool_limit);
        let device = waiting::aside(py, || sealmq_client::Device::open_with(identity, options))?;
        Ok(Self(Unforked::new(RwLock::new(Some(device)))))
    }

    /// Seals a reading and spools it, without waiting for the network, and gives its identity.
    #[pyo3(signature = (topic, payload, qos=1, retain=false, *, urgent=false))]
    fn publish(
        &self,
        topic: &str,
        payload: &Bound<'_, PyAny>,
        qos: i64,
        retain: bool,
        urgent: bool,
    ) -> PyResult<Option<Origin>> {
        let delivery = arguments::delivery(qos, retain, urgent)?;
        self.send(payload.py(), &[(topic, &arguments::payload(payload)?)], delivery)
    }

    /// Publishes pairs of topic and payload with one write, and gives the identity of the last.
    #[pyo3(signature = (messages, qos=1, retain=false, *, urgent=false))]
    fn publish_all(
        &self,
        messages: &Bound<'_, PyAny>,
        qos: i64,
        retain: bool,
        urgent: bool,
    ) -> PyResult<Option<Origin>> {
        let delivery = arguments::delivery(qos, retain, urgent)?;
        let pairs: Vec<(PyBackedStr, Bound<'_, PyAny>)> =
            messages.try_iter()?.map(|pair| pair?.extract()).collect::<PyResult<_>>()?;
        let payloads = pairs.iter().map(|(_, payload)| arguments::payload(payload));
        let payloads = payloads.collect::<PyResult<Vec<_>>>()?;
        let batch: Vec<_> = pairs.iter().zip(&payloads).map(|(a, b)| (&*a.0, &**b)).collect();
        self.send(messages.py(), &batch, delivery)
    }

    fn _flush(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        let patience = arguments::seconds(timeout)?;
        let (mut receipts, mut since) = (0, Instant::now());
        while !self.with(py, |device| device.flush_within(SLICE.min(patience)))? {
            py.check_signals()?;
            let now = self.with(py, |device| Ok(device.status().receipts))?;
            if std::mem::replace(&mut receipts, now) != now {
                since = Instant::now();
            } else if since.elapsed() >= patience {
                return self.with(py, |device| device.flush(Duration::ZERO));
            }
        }
        Ok(())
    }

    fn _status(&self, py: Python<'_>) -> PyResult<Status> {
        let it = self.with(py, |device| Ok(device.status()))?;
        Ok((it.connected, it.gateway, it.pending, it.receipts, it.refused, it.problem))
    }

    fn _close(&self, py: Python<'_>) -> PyResult<()> {
        let Ok(device) = self.0.get() else { return Ok(()) };
        let take = || device.write().unwrap_or_else(PoisonError::into_inner).take();
        py.detach(|| take().map_or(Ok(()), sealmq_client::Device::close)).or_raise()
    }

    /// Whether it has been closed, or belongs to the process that this one was forked from.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.with(py, |_| Ok(())).is_err()
    }
}

impl Device {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&sealmq_client::Device) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let device = self.0.get()?;
        py.detach(|| device.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(work))
            .ok_or_else(errors::closed)?
            .or_raise()
    }

    fn send(
        &self,
        py: Python<'_>,
        batch: &[(&str, &[u8])],
        delivery: Delivery,
    ) -> PyResult<Option<Origin>> {
        // At QoS 0 the core would do this waiting, deaf to Ctrl-C.
        while delivery.best_effort && self.with(py, |device| Ok(device.is_behind()))? {
            py.detach(|| thread::sleep(Duration::from_micros(200)));
            py.check_signals()?;
        }
        Ok(self.with(py, |device| device.publish_all(batch.iter().copied(), delivery))?.map(Origin))
    }
}
