//! [`Device`]: what a publisher's own threads ask of its session.

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mio::Waker;
use sealmq_mqtt::Scratch;
use sealmq_wire::envelope::Origin;

use super::worker::{Shared, State};
use super::{Delivery, DeviceSession};
use crate::clock::Now;
use crate::connection::{self, Network};
use crate::route::Itinerary;
use crate::{Address, Error};

/// How long opening waits for the gateway's time, without which readings are never live.
const FIRST_CONTACT: Duration = Duration::from_secs(2);

/// A publisher. It may be shared between threads.
///
/// A message that [`publish`](Self::publish) has taken survives the death of this process, and
/// within about 40 ms is synced to this disk or to the gateway's. It leaves the spool only on the
/// vault's authenticated answer.
pub struct Device {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    spool_limit: u64,
    process: u32,
}

/// How a [`Device`] is opened.
#[derive(Debug, Clone)]
pub struct DeviceOptions {
    /// Where to connect.
    pub address: Address,
    /// How long to keep trying to enrol, on first use. The default is 10 s.
    pub patience: Duration,
    /// The most bytes that may wait in the spool. The default is 1 GiB.
    pub spool_limit: u64,
}

/// A [`Device`] at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// Whether the gateway has accepted its connection.
    pub connected: bool,
    /// The name of that gateway, or of the one that it is trying.
    pub gateway: String,
    /// The gateways that stand in for its home, in order of preference.
    pub standbys: Vec<String>,
    /// Why the last connection failed or ended, unless there is one now.
    pub problem: Option<String>,
    /// How many messages wait for a receipt.
    pub pending: u64,
    /// How many the gateway has confirmed since it was opened.
    pub receipts: u64,
    /// How many it has refused, because the policy no longer gives the device their topic.
    pub refused: u64,
}

impl Default for DeviceOptions {
    fn default() -> Self {
        Self {
            address: Address::default(),
            patience: Duration::from_secs(10),
            spool_limit: 1 << 30,
        }
    }
}

impl Device {
    /// Opens an identity folder, enrolling it on first use. After that it opens even if the gateway
    /// is down, and spools until it is back.
    pub fn open(identity: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(identity, DeviceOptions::default())
    }

    /// Like [`open`](Self::open), with options.
    pub fn open_with(identity: impl AsRef<Path>, options: DeviceOptions) -> Result<Self, Error> {
        let session = DeviceSession::open(identity.as_ref(), &options)?;
        let network = Network::new()?;
        let state = State {
            session,
            connection: None,
            scratch: Scratch::default(),
            itinerary: Itinerary::new(options.address.clone()),
            retry_at: Some(Duration::ZERO),
            problem: None,
            wakes_at: Duration::ZERO,
            closing: false,
        };
        let waker = Waker::new(network.registry(), connection::WAKER).map_err(Error::connection)?;
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new(), waker });
        let worker = shared.clone();
        let thread = thread::Builder::new()
            .name("sealmq-device".into())
            .spawn(move || worker.run(network))?;
        let undecided = |state: &mut State| {
            let tried_all = state.itinerary.attempts() > 0;
            !state.session.has_time() && !tried_all
        };
        drop(shared.changed.wait_timeout_while(shared.lock(), FIRST_CONTACT, undecided));
        Ok(Self {
            shared,
            thread: Some(thread),
            spool_limit: options.spool_limit,
            process: std::process::id(),
        })
    }

    /// Seals and spools a reading at QoS 1, and gives its identity. It does not wait for the network.
    pub fn publish(&self, topic: &str, payload: &[u8]) -> Result<Origin, Error> {
        let origin = self.publish_all([(topic, payload)], Delivery::default())?;
        Ok(origin.expect("one message was published"))
    }

    /// Publishes several readings with one write to the spool and one to the network, and gives the
    /// identity of the last. After an error, those before the faulty one have been taken.
    ///
    /// At QoS 0 this needs a connection, and waits while the connection is behind.
    pub fn publish_all<'a>(
        &self,
        messages: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        delivery: Delivery,
    ) -> Result<Option<Origin>, Error> {
        let mut state = self.state()?;
        if delivery.best_effort {
            state = self
                .shared
                .changed
                .wait_while(state, |state| state.is_behind())
                .unwrap_or_else(PoisonError::into_inner);
            // A move to another gateway is no reason to fail.
            let moving = |state: &mut State| {
                !state.session.is_connected() && state.itinerary.attempts() == 0
            };
            state = self
                .shared
                .changed
                .wait_timeout_while(state, FIRST_CONTACT, moving)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            if !state.session.is_connected() {
                return Err(state.refused().unwrap_or_else(|| state.unreachable()));
            }
        }
        // After a full disk, take no more until what is already in memory has been written.
        state.session.write()?;
        let (now, State { session, connection, .. }) = (Now::read(), &mut *state);
        let (mut nowhere, mut last) = (Vec::new(), None);
        let out = connection.as_mut().map_or(&mut nowhere, |connection| &mut connection.out);
        let taken = messages.into_iter().try_for_each(|(topic, payload)| {
            if session.backlog() >= self.spool_limit && !delivery.best_effort {
                return Err(Error::SpoolFull(session.backlog()));
            }
            session.publish(now, topic, payload, delivery, out).map(|origin| last = Some(origin))
        });
        // Sending first takes the messages from memory, and keeps the disk out of their latency.
        let sent = state.pump(now);
        let written = state.session.write();
        let wake = sent.is_err() || state.session.deadline().is_some_and(|at| at < state.wakes_at);
        state.fail_if(sent);
        if wake {
            state.wakes_at = Duration::ZERO;
            self.shared.waker.wake()?;
        }
        taken.and(written).map(|()| last)
    }

    /// Waits until every message has its receipt. It gives up once `patience` passes without a new
    /// receipt, and reports any message that the gateway refused.
    pub fn flush(&self, patience: Duration) -> Result<(), Error> {
        self.wait(patience, State::is_flushed)
    }

    /// Like [`flush`](Self::flush), but it returns within `timeout` however receipts come, and says
    /// whether all are in.
    pub fn flush_within(&self, timeout: Duration) -> Result<bool, Error> {
        let busy = |state: &mut State| !state.is_flushed() && state.refused().is_none();
        let waited = self.shared.changed.wait_timeout_while(self.state()?, timeout, busy);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.session.take_failure().or_else(|| state.refused()).map_or(Ok(state.is_flushed()), Err)
    }

    /// Returns once every message so far would survive a power cut, here or at the gateway.
    pub fn sync(&self) -> Result<(), Error> {
        self.state()?.session.sync()
    }

    /// Whether publishing at QoS 0 would have to wait for the connection.
    pub fn is_behind(&self) -> bool {
        self.shared.lock().is_behind()
    }

    /// Waits while more than `bytes` are in the spool and the gateway is connected. A source that
    /// can slow down, such as a file, calls this so as not to outrun the gateway.
    pub fn throttle(&self, bytes: u64, patience: Duration) -> Result<(), Error> {
        self.wait(patience, |state| {
            state.session.backlog() <= bytes || !state.session.is_connected()
        })
    }

    /// Its state now.
    pub fn status(&self) -> DeviceStatus {
        let state = self.shared.lock();
        DeviceStatus {
            connected: state.session.is_connected(),
            standbys: state
                .session
                .identity()
                .standbys()
                .iter()
                .map(|it| it.name.clone())
                .collect(),
            gateway: state.session.gateway().into(),
            problem: state.problem.as_ref().map(Error::to_string),
            pending: state.session.pending(),
            receipts: state.session.receipts().saturating_sub(state.session.refused()),
            refused: state.session.refused(),
        }
    }

    /// Syncs the spool and disconnects, without waiting for receipts, and reports any refusal
    /// that [`flush`](Self::flush) has not. Dropping does the same, but cannot report.
    pub fn close(mut self) -> Result<(), Error> {
        self.stop()
    }

    fn state(&self) -> Result<MutexGuard<'_, State>, Error> {
        // A child has no thread, and would seal with its parent's nonces.
        if std::process::id() == self.process { Ok(self.shared.lock()) } else { Err(Error::Forked) }
    }

    fn wait(&self, patience: Duration, done: impl Fn(&State) -> bool) -> Result<(), Error> {
        let mut state = self.state()?;
        loop {
            if let Some(error) = state.session.take_failure().or_else(|| state.refused()) {
                return Err(error);
            }
            if done(&state) {
                return Ok(());
            }
            let receipts = state.session.receipts();
            let idle = |state: &mut State| {
                state.session.receipts() == receipts && !done(state) && state.refused().is_none()
            };
            let (woken, waited) = self
                .shared
                .changed
                .wait_timeout_while(state, patience, idle)
                .unwrap_or_else(PoisonError::into_inner);
            state = woken;
            if waited.timed_out() {
                let target = state.itinerary.describe(state.session.identity());
                return Err(Error::Undelivered {
                    pending: state.session.pending(),
                    cause: format!("{target}: {}", state.cause()),
                });
            }
        }
    }

    fn stop(&mut self) -> Result<(), Error> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        let Ok(mut state) = self.state() else {
            std::mem::forget(thread);
            return Err(Error::Forked);
        };
        state.closing = true;
        drop(state);
        self.shared.waker.wake()?;
        drop(thread.join());
        let session = &mut self.shared.lock().session;
        session.close()?;
        session.take_failure().map_or(Ok(()), Err)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        drop(self.stop());
    }
}
