//! Envelopes alone, with no connection.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use sealmq_client::{Address, Calibration, Choice, Error, Identity, Refusal, Suite};
use sealmq_seal::batch::Verifier;
use sealmq_seal::channel::ChannelKey;
use sealmq_seal::device::{self, DeviceSecret};
use sealmq_seal::sign::VerifyingKey;
use sealmq_seal::{OsRandom, Secret};
use sealmq_wire::access::Role;
use sealmq_wire::envelope::{ChannelEnvelope, DeviceHeader, Flags, StreamId};
use sealmq_wire::receipt::Receipt;
use sealmq_wire::{FormatError, Micros};

use crate::arguments;
use crate::errors::OrRaise;
use crate::fork::Unforked;
use crate::waiting::{self, lock};

/// Below this size, sealing takes less time than another thread could use.
const SHARED_FROM: usize = 64 << 10;

/// Seals one topic's readings at QoS 0, for any MQTT client to publish.
#[pyclass(module = "sealmq.envelopes", frozen)]
pub struct Sealer {
    stream: Unforked<Mutex<device::Sealer>>,
    secret: DeviceSecret,
    topic: String,
    choice: Choice,
}

#[pymethods]
impl Sealer {
    #[new]
    fn new(py: Python<'_>, identity: PathBuf, topic: String) -> PyResult<Self> {
        waiting::aside(py, move || {
            let identity = Identity::open(&identity, &Address::default(), Duration::from_secs(10))?;
            identity.require(Role::Device)?;
            identity.require_topic(&topic)?;
            let credentials = identity.credentials();
            let secret = credentials.secrets.last().cloned();
            let secret = secret.ok_or(Error::Corrupt("secret", FormatError::Truncated))?;
            Ok(Self {
                stream: Unforked::new(Mutex::new(start(&secret, &topic))),
                choice: Calibration::measure().choose(&credentials.card.suites),
                secret,
                topic,
            })
        })
    }

    /// The envelope of a payload, in the cheapest suite that the device may use.
    #[pyo3(signature = (payload, /))]
    fn seal<'py>(&self, payload: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
        let (py, stream, payload) =
            (payload.py(), self.stream.get()?, arguments::payload(payload)?);
        envelope_of(py, &payload, |envelope| {
            let (mut stream, suite) = (lock(stream), self.choice.for_len(payload.len()));
            while stream.seal(suite, Flags::BEST_EFFORT, now(), envelope).is_err() {
                *stream = start(&self.secret, &self.topic);
            }
        })
    }
}

/// The first envelope of a stream, with a trusted time. A stream id must never be used twice.
#[pyfunction]
#[pyo3(signature = (payload, *, secret, device, epoch, stream, topic, suite, time_us))]
#[allow(clippy::too_many_arguments)] // They are keywords.
pub fn seal_device<'py>(
    py: Python<'py>,
    payload: &[u8],
    secret: [u8; 32],
    device: u32,
    epoch: u16,
    stream: StreamId,
    topic: &str,
    suite: &str,
    time_us: Micros,
) -> PyResult<Bound<'py, PyBytes>> {
    let suite = Suite::ALL.into_iter().find(|it| it.name() == suite);
    let suite = suite.ok_or_else(|| PyValueError::new_err("there is no such suite"))?;
    let secret = DeviceSecret { device, epoch, secret: Secret::from_bytes(secret) };
    envelope_of(py, payload, |envelope| {
        let mut sealer = device::Sealer::with_stream(&secret, topic, stream);
        sealer.seal(suite, Flags::TRUSTED_TIME, time_us, envelope).expect("the length was checked");
    })
}

/// The payload of a device's envelope, as its gateway's vault opens it.
#[pyfunction]
#[pyo3(signature = (envelope, *, secret, topic))]
pub fn open_device(envelope: &[u8], secret: [u8; 32], topic: &str) -> PyResult<Vec<u8>> {
    let header = DeviceHeader::parse(envelope).map_err(Refusal::from).or_raise()?;
    let (device, epoch) = (header.origin.device, header.epoch);
    let secret = DeviceSecret { device, epoch, secret: Secret::from_bytes(secret) };
    let cipher = secret.stream_key(&header.origin.stream, topic).cipher(header.suite);
    let mut payload = device::ciphertext(envelope).to_vec();
    device::open(&cipher, &header, envelope, &mut payload).map(|()| payload).or_raise()
}

/// The first and last sequence number that an authentic receipt confirms.
#[pyfunction]
#[pyo3(signature = (receipt, *, secret, device, epoch, topic))]
pub fn open_receipt(
    receipt: &[u8],
    secret: [u8; 32],
    device: u32,
    epoch: u16,
    topic: &str,
) -> PyResult<(u32, u32)> {
    let (receipt, tag) = Receipt::parse(receipt).map_err(Refusal::from).or_raise()?;
    let secret = DeviceSecret { device, epoch, secret: Secret::from_bytes(secret) };
    match secret.stream_key(&receipt.stream, topic).verifies(&receipt, &tag) {
        true => receipt.refusal.map_or(Ok((receipt.first, receipt.last)), Err).or_raise(),
        false => Err(Refusal::BadTag).or_raise(),
    }
}

/// The payload of a channel envelope, once its gateway's signature has verified.
#[pyfunction]
#[pyo3(signature = (envelope, *, site, gateway_key, root, topic))]
pub fn open_channel(
    envelope: &[u8],
    site: [u8; 32],
    gateway_key: [u8; 32],
    root: [u8; 32],
    topic: &str,
) -> PyResult<Vec<u8>> {
    let open = || -> Result<_, Refusal> {
        let mut verifier = Verifier::new(site, VerifyingKey::from_bytes(&gateway_key)?);
        let verified = verifier.verify(topic, ChannelEnvelope::parse(envelope)?)?;
        let key = ChannelKey::shared(&Secret::from_bytes(root));
        key.opener(topic, &verified.envelope().header).ok_or(Refusal::UnknownKey)?.open(&verified)
    };
    open().or_raise()
}

/// Lays a payload out in a new `bytes`, and seals it there.
#[inline]
fn envelope_of<'py>(
    py: Python<'py>,
    payload: &[u8],
    seal: impl FnOnce(&mut [u8]) + Send,
) -> PyResult<Bound<'py, PyBytes>> {
    arguments::check_size(payload.len())?;
    PyBytes::new_with(py, payload.len() + DeviceHeader::OVERHEAD, |envelope| {
        let fill = || {
            envelope[DeviceHeader::LEN..][..payload.len()].copy_from_slice(payload);
            seal(envelope);
        };
        if payload.len() < SHARED_FROM {
            fill()
        } else {
            py.detach(fill)
        };
        Ok(())
    })
}

fn start(secret: &DeviceSecret, topic: &str) -> device::Sealer {
    device::Sealer::new(secret, topic, &mut OsRandom, &now().to_be_bytes())
}

#[inline]
fn now() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Micros
}
