//! What a reader yields.

use std::mem;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyRange};
use sealmq_client::{Event, Notice};

/// A message's identity, which is the same at every hop and on every resend.
#[pyclass(module = "sealmq", frozen, eq, hash)]
#[derive(PartialEq, Eq, Hash)]
pub struct Origin(pub sealmq_client::Origin);

/// An authentic reading.
#[pyclass(module = "sealmq", frozen)]
pub struct Message {
    #[pyo3(get)]
    payload: Py<PyBytes>,
    about: sealmq_client::Message,
}

#[pymethods]
impl Origin {
    #[getter]
    fn device(&self) -> u32 {
        self.0.device
    }

    #[getter]
    fn stream(&self) -> String {
        hex::encode(self.0.stream)
    }

    #[getter]
    fn sequence(&self) -> u32 {
        self.0.sequence
    }

    fn __str__(&self) -> String {
        format!("{}-{}-{}", self.device(), self.stream(), self.sequence())
    }

    fn __repr__(&self) -> String {
        format!("<Origin {}>", self.__str__())
    }
}

#[pymethods]
impl Message {
    #[getter]
    fn topic(&self) -> &str {
        &self.about.topic
    }

    #[getter]
    fn origin(&self) -> Origin {
        Origin(self.about.origin)
    }

    #[getter]
    fn source(&self) -> &str {
        &self.about.source
    }

    #[getter]
    fn gateway(&self) -> &str {
        &self.about.gateway
    }

    #[getter]
    fn device_time(&self) -> f64 {
        self.about.device_time as f64 / 1e6
    }

    #[getter]
    fn gateway_time(&self) -> f64 {
        self.about.gateway_time as f64 / 1e6
    }

    #[getter]
    fn trusted_time(&self) -> bool {
        self.about.trusted_time
    }

    #[getter]
    fn live(&self) -> bool {
        self.about.live
    }

    #[getter]
    fn late(&self) -> bool {
        self.about.late
    }

    #[getter]
    fn retain(&self) -> bool {
        self.about.retain
    }

    #[getter]
    fn attested(&self) -> bool {
        self.about.attested
    }

    #[getter]
    fn urgent(&self) -> bool {
        self.about.urgent
    }

    fn signals<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("sealmq.frames")?.call_method1("decode", (&self.payload,))
    }

    /// Leaves out the payload, which is patient data.
    fn __repr__(&self, py: Python<'_>) -> String {
        let (topic, len) = (self.topic(), self.payload.as_bytes(py).len());
        format!("<Message on {topic:?} from {}, {len} bytes>", self.source())
    }
}

/// A `Message` or a `sealmq.Notice`.
pub fn to_python(py: Python<'_>, event: Event) -> PyResult<Bound<'_, PyAny>> {
    match event {
        Event::Message(mut about) => {
            let payload = PyBytes::new(py, &mem::take(&mut about.payload)).unbind();
            Ok(Bound::new(py, Message { payload, about })?.into_any())
        }
        Event::Notice(it) => notice(py, &it),
    }
}

fn notice<'py>(py: Python<'py>, notice: &Notice) -> PyResult<Bound<'py, PyAny>> {
    let fields = PyDict::new(py);
    let about = |kind, source: Option<&str>, topic: Option<&str>| {
        fields.set_item("source", source)?;
        fields.set_item("topic", topic).map(|()| kind)
    };
    let kind = match notice {
        Notice::Gap(gap) => {
            let (first, last) = (*gap.missing.start() as isize, *gap.missing.end() as isize);
            fields.set_item("stream", hex::encode(gap.stream))?;
            fields.set_item("missing", PyRange::new(py, first, last.saturating_add(1))?)?;
            about(if gap.at_start { "joined" } else { "gap" }, Some(&gap.source), Some(&gap.topic))?
        }
        Notice::Repaired { source, topic, stream } => {
            fields.set_item("stream", hex::encode(stream))?;
            about("repaired", Some(source), Some(topic))?
        }
        Notice::Silent { source, topic } => about("silent", Some(source), Some(topic))?,
        Notice::Heard { source, topic } => about("heard", Some(source), Some(topic))?,
        Notice::Gateway(gateway) => {
            fields.set_item("health", gateway.health.to_string())?;
            about("gateway", Some(&gateway.name), None)?
        }
        Notice::Security(event) => about("security", Some(&event.id), None)?,
        Notice::Refused { topic, .. } => about("refused", None, Some(topic))?,
        Notice::WaitingForKey(topic) => about("waiting_for_key", None, Some(topic))?,
        Notice::AttestedSkipped(topic) => about("attested_skipped", None, Some(topic))?,
        Notice::Disconnected(_) => "disconnected",
        Notice::Reconnected => "reconnected",
        _ => "other",
    };
    let text = notice.to_string().replace("(--attested)", "(attested=True)");
    py.import("sealmq")?.getattr("Notice")?.call((kind, text), Some(&fields))
}
