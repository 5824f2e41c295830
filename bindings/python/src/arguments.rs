//! Python's values as the core takes them.

use std::borrow::Cow;
use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView, PyString};
use sealmq_client::{Address, Delivery, Error, MAX_PAYLOAD};

use crate::errors::OrRaise;

/// Thirty years stand for infinity, which no clock can add.
const FOREVER: f64 = 1e9;

/// The bytes of a payload. A buffer that another thread could change is copied.
#[inline]
pub fn payload<'a>(value: &'a Bound<'_, PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Ok(bytes.as_bytes().into());
    }
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(text.to_str()?.as_bytes().into());
    }
    let Ok(view) = PyMemoryView::from(value) else {
        return Err(PyTypeError::new_err(format!(
            "a payload is bytes, text or a buffer, not {}\nhint: use str() or json.dumps()",
            value.get_type().name()?
        )));
    };
    check_size(view.getattr("nbytes")?.extract()?)?;
    Ok(view.call_method0("tobytes")?.cast::<PyBytes>()?.as_bytes().to_vec().into())
}

#[inline]
pub fn check_size(len: usize) -> PyResult<()> {
    if len <= MAX_PAYLOAD { Ok(()) } else { Err(Error::TooLarge(len)).or_raise() }
}

pub fn seconds(value: f64) -> PyResult<Duration> {
    match value >= 0.0 {
        true => Ok(Duration::from_secs_f64(value.min(FOREVER))),
        false => Err(PyValueError::new_err("a timeout is a number of seconds, 0 or more")),
    }
}

pub fn is_best_effort(qos: i64) -> PyResult<bool> {
    match qos {
        0..=2 => Ok(qos == 0),
        _ => Err(PyValueError::new_err("qos is 0, 1 or 2")),
    }
}

pub fn delivery(qos: i64, retain: bool, urgent: bool) -> PyResult<Delivery> {
    Ok(Delivery { retain, urgent, best_effort: is_best_effort(qos)? })
}

pub fn address(host: Option<String>, port: Option<u16>, plain_port: Option<u16>) -> Address {
    Address { host, port, plain_port, ..Address::default() }
}

pub fn filters(value: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    match value.extract() {
        Ok(one) => Ok(vec![one]),
        Err(_) => value.try_iter()?.map(|filter| filter?.extract()).collect(),
    }
}
