//! A session whose packets someone else's MQTT client carries: the base of `sealmq.paho`.
//!
//! The session takes that client for a stock broker. What it sends becomes calls for the client to
//! make, and the client's callbacks become its packets.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use sealmq_client::sans_io::{DeviceSession, Now, ReaderSession, Via};
use sealmq_client::{Address, DeviceOptions, Error, Identity, ReaderOptions, Stock};
use sealmq_mqtt::{
    Ack, AckKind, ConnAck, Frame, MAX_PACKET_SIZE, Packet, Properties, Publish, QoS, Reason,
    SubAck, Version,
};
use sealmq_wire::{bulletin, control};

use crate::arguments;
use crate::device::Status;
use crate::errors::{self, OrRaise};
use crate::event::{self, Origin};
use crate::fork::Unforked;
use crate::waiting::{self, lock};

#[pyclass(module = "sealmq._native", frozen)]
pub struct Carried {
    state: Unforked<Mutex<Option<State>>>,
    /// Filters that match all that the session will subscribe to.
    #[pyo3(get)]
    routes: Vec<String>,
}

/// What the client is to do, in this order, and how many seconds may pass before the next poll.
#[derive(Default, IntoPyObject)]
struct Calls {
    subscribe: Vec<(u16, Vec<(String, u8)>)>,
    publish: Vec<(String, Vec<u8>, u8, bool)>,
    acknowledge: Vec<u16>,
    idle: f64,
}

struct State {
    end: End,
    out: Vec<u8>,
    /// Whether the session believes that it has a connection.
    linked: bool,
    problem: Option<String>,
}

enum End {
    Device(Box<DeviceSession>, u64),
    Reader(Box<ReaderSession>),
}

#[pymethods]
impl Carried {
    #[staticmethod]
    fn device(py: Python<'_>, identity: PathBuf, timeout: f64) -> PyResult<Self> {
        let options =
            DeviceOptions { patience: arguments::seconds(timeout)?, ..Default::default() };
        waiting::aside(py, move || {
            let session = DeviceSession::open(&identity, &options)?;
            let routes = vec![inbox(session.identity())];
            Ok(Self::new(End::Device(session.into(), options.spool_limit), routes))
        })
    }

    #[staticmethod]
    fn reader(
        identity: PathBuf,
        filters: &Bound<'_, PyAny>,
        timeout: f64,
        resume: bool,
        name: Option<String>,
        attested: bool,
    ) -> PyResult<Self> {
        let patience = arguments::seconds(timeout)?;
        let options = ReaderOptions { patience, resume, name, attested, ..Default::default() };
        let (py, mut routes) = (filters.py(), arguments::filters(filters)?);
        waiting::aside(py, move || {
            let session = ReaderSession::open(&identity, routes.clone(), options)?;
            routes.extend([inbox(session.identity()), bulletin::topic("+", bulletin::STATUS)]);
            Ok(Self::new(End::Reader(session.into()), routes))
        })
    }

    /// The client has a connection, on which the session starts afresh.
    fn connect(&self, py: Python<'_>) -> PyResult<()> {
        self.step(py, |state| {
            let via = Via { stock: Some(Stock::new("", 0)), ..Via::default() };
            state.out.clear();
            match &mut state.end {
                End::Device(session, _) => {
                    session.reload()?;
                    session.connect_via(via, &mut state.out)?;
                }
                End::Reader(session) => session.connect_via(via, &mut state.out)?,
            }
            state.linked = true;
            let (reason, properties) = (Reason::SUCCESS, Properties::NONE);
            state.handle(Packet::ConnAck(ConnAck { session_present: false, reason, properties }))
        })
    }

    fn disconnect(&self, py: Python<'_>, why: String) -> PyResult<()> {
        self.step(py, |_| Err(Error::Connection(why)))
    }

    fn subscribed(&self, py: Python<'_>, id: u16, codes: Vec<u8>) -> PyResult<()> {
        let reasons = codes.into_iter().map(Reason).collect();
        self.step(py, |state| state.handle(Packet::SubAck(SubAck { id, reasons })))
    }

    /// A message has come. Its `id` is 0 unless it is to be acknowledged.
    fn receive(
        &self,
        py: Python<'_>,
        topic: &str,
        payload: &[u8],
        id: u16,
        retain: bool,
    ) -> PyResult<()> {
        let qos = if id == 0 { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        let publish = Publish { qos, id, retain, ..Publish::new(topic, payload) };
        self.step(py, |state| state.handle(Packet::Publish(publish)))
    }

    /// Does what is due. A reader commits here, so the caller must be done with every event.
    fn poll(&self, py: Python<'_>) -> PyResult<Calls> {
        let mut calls = Calls::default();
        self.step(py, |state| {
            let now = Now::read();
            match &mut state.end {
                End::Device(session, _) => {
                    if let Some(job) = session.tend_spool(now)? {
                        session.synced(job.run()?);
                    }
                    while session.transmit(now, &mut state.out)? {
                        drain(&mut state.out, &mut calls)?;
                    }
                }
                End::Reader(session) => session.tend(now, &mut state.out)?,
            }
            drain(&mut state.out, &mut calls)?;
            // The client has a queue of its own. It is the receipts that hold a device back.
            let mut taken = calls.publish.iter().filter(|(_, _, qos, _)| *qos > 0);
            taken.try_for_each(|_| state.handle(Packet::Ack(Ack::new(AckKind::PubAck, 1))))?;
            let deadline = match &state.end {
                End::Device(session, _) => session.deadline(),
                End::Reader(session) => session.deadline(),
            };
            calls.idle = deadline.unwrap_or(Duration::MAX).saturating_sub(now.steady).as_secs_f64();
            Ok(())
        })?;
        Ok(calls)
    }

    fn publish(
        &self,
        topic: &str,
        payload: &Bound<'_, PyAny>,
        qos: i64,
        retain: bool,
        urgent: bool,
    ) -> PyResult<Origin> {
        let (py, payload) = (payload.py(), arguments::payload(payload)?);
        let delivery = arguments::delivery(qos, retain, urgent)?;
        self.with(py, |State { end, out, problem, .. }| {
            let (session, limit) = end.device();
            if delivery.best_effort && !session.is_connected() {
                let why = problem.as_deref().unwrap_or("the client is not connected");
                return Err(Error::Connection(format!("{why}\nhint: QoS 1 spools until it is")));
            }
            if session.backlog() >= limit && !delivery.best_effort {
                return Err(Error::SpoolFull(session.backlog()));
            }
            session.write()?;
            let origin = session.publish(Now::read(), topic, &payload, delivery, out)?;
            session.write().map(|()| Origin(origin))
        })
    }

    fn status(&self, py: Python<'_>) -> PyResult<Status> {
        self.with(py, |State { end, problem, .. }| {
            let (it, _) = end.device();
            let (connected, receipts) =
                (it.is_connected(), it.receipts().saturating_sub(it.refused()));
            let problem = problem.clone().filter(|_| !connected);
            Ok((connected, it.gateway().into(), it.pending(), receipts, it.refused(), problem))
        })
    }

    /// Raises any refusal since the last call or, if the caller gives up, for what has no receipt.
    fn check(&self, py: Python<'_>, giving_up: bool) -> PyResult<()> {
        self.with(py, |State { end, problem, .. }| {
            let (session, _) = end.device();
            let pending = session.pending();
            let cause = || problem.clone().unwrap_or("the gateway has not answered".into());
            let late = || {
                (giving_up && pending > 0).then(|| Error::Undelivered { pending, cause: cause() })
            };
            session.take_failure().or_else(late).map_or(Ok(()), Err)
        })
    }

    /// A reader's next event.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let event = self.with(py, |state| match &mut state.end {
            End::Reader(session) => session.next_event(Now::read()),
            End::Device(..) => Ok(None),
        })?;
        event.map(|event| event::to_python(py, event)).transpose()
    }

    /// Why the session has no connection, or `None` if it has one.
    fn broken(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.with(
            py,
            |state| Ok((!state.linked).then(|| state.problem.clone().unwrap_or_default())),
        )
    }

    /// Whether a device has its gateway's time, or a reader is subscribed.
    fn is_ready(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |state| match &state.end {
            End::Device(session, _) => Ok(session.has_time()),
            End::Reader(session) => Ok(session.is_subscribed()),
        })
    }

    /// Lets go of the folder, and gives the last calls.
    fn close(&self, py: Python<'_>, commit: bool) -> PyResult<Calls> {
        let (state, mut calls) = (self.state.get()?, Calls::default());
        py.detach(|| {
            let Some(State { end, mut out, .. }) = lock(state).take() else { return Ok(()) };
            match end {
                End::Device(mut session, _) => {
                    session.farewell(Now::read(), &mut out)?;
                    session.close()?;
                    session.take_failure().map_or(Ok(()), Err)?;
                }
                End::Reader(mut session) if commit => session.commit(Now::read(), &mut out)?,
                End::Reader(_) => {}
            }
            drain(&mut out, &mut calls)
        })
        .or_raise()?;
        Ok(calls)
    }

    #[getter]
    fn inherited(&self) -> bool {
        self.state.is_inherited()
    }

    /// Raises in a child of the process that opened it.
    fn check_process(&self) -> PyResult<()> {
        self.state.get().map(drop)
    }
}

/// The host and port of an identity's node, its CAs, and the identity's certificate and key in DER.
#[pyfunction]
#[allow(clippy::type_complexity)]
pub fn tls_material(
    py: Python<'_>,
    identity: PathBuf,
) -> PyResult<(String, u16, Vec<Vec<u8>>, Vec<u8>, Vec<u8>)> {
    waiting::aside(py, move || {
        let identity = Identity::open(&identity, &Address::default(), Duration::from_secs(10))?;
        let credentials = identity.credentials().clone();
        let (home, card) = (credentials.membership.home, credentials.card);
        let key = credentials.keyring.tls().to_pkcs8().0.to_vec();
        Ok((home.host, home.port, card.cas, card.certificate, key))
    })
}

impl Carried {
    fn new(end: End, routes: Vec<String>) -> Self {
        let problem = Some("the client has not connected; is its loop running?".into());
        let state = State { end, out: Vec::new(), linked: false, problem };
        Self { state: Unforked::new(Mutex::new(Some(state))), routes }
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut State) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let state = self.state.get()?;
        py.detach(|| lock(state).as_mut().map(work)).ok_or_else(errors::closed)?.or_raise()
    }

    /// Like [`with`](Self::with), but what another connection may cure only unlinks the session.
    fn step(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut State) -> Result<(), Error> + Send,
    ) -> PyResult<()> {
        self.with(py, |state| match work(state) {
            Err(error) if error.is_transient() => {
                match &mut state.end {
                    End::Device(session, _) => session.disconnected(),
                    End::Reader(session) => session.disconnected(),
                }
                (state.out, state.linked, state.problem) = (vec![], false, Some(error.to_string()));
                Ok(())
            }
            result => result,
        })
    }
}

impl State {
    fn handle(&mut self, packet: Packet<'_>) -> Result<(), Error> {
        match &mut self.end {
            End::Device(session, _) => session.handle(Now::read(), packet, &mut self.out)?,
            End::Reader(session) => session.handle(Now::read(), packet)?,
        }
        Ok(())
    }
}

impl End {
    /// The session, and its spool's limit.
    fn device(&mut self) -> (&mut DeviceSession, u64) {
        let Self::Device(session, limit) = self else { unreachable!("only a Device asks") };
        (session, *limit)
    }
}

fn inbox(identity: &Identity) -> String {
    control::inbox(&identity.credentials().membership.home.name, identity.name(), "#")
}

fn drain(out: &mut Vec<u8>, calls: &mut Calls) -> Result<(), Error> {
    let mut rest = &out[..];
    while let Some(frame) = Frame::parse(rest, MAX_PACKET_SIZE)? {
        match Packet::decode(frame, Version::V5)? {
            Packet::Publish(it) => {
                calls.publish.push((it.topic.into(), it.payload.into(), it.qos as u8, it.retain))
            }
            Packet::Subscribe(it) => {
                let filters = it.filters.iter().map(|(it, how)| (it.to_string(), how.qos as u8));
                calls.subscribe.push((it.id, filters.collect()));
            }
            Packet::Ack(ack) => calls.acknowledge.push(ack.id),
            _ => {} // The client has sent its own CONNECT.
        }
        rest = &rest[frame.size..];
    }
    out.clear();
    Ok(())
}
