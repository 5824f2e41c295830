//! The thread that keeps a device connected, and the state that it shares with the callers.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mio::Waker;
use sealmq_mqtt::Scratch;

use super::DeviceSession;
use crate::Error;
use crate::clock::Now;
use crate::connection::{self, Connection, Network};
use crate::route::Itinerary;

pub(super) struct Shared {
    pub state: Mutex<State>,
    pub changed: Condvar,
    pub waker: Waker,
}

pub(super) struct State {
    pub session: DeviceSession,
    pub connection: Option<Connection>,
    pub scratch: Scratch,
    pub itinerary: Itinerary,
    /// When to connect, if there is no connection and none is being made.
    pub retry_at: Option<Duration>,
    /// Why the last connection ended.
    pub problem: Option<Error>,
    /// When the thread will next wake by itself.
    pub wakes_at: Duration,
    pub closing: bool,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn run(&self, mut network: Network) {
        loop {
            if self.lock().retry_at.take_if(|at| *at <= Now::read().steady).is_some() {
                let connected = self.connect(&network);
                self.lock().fail_if(connected);
            }
            let (mut guard, now) = (self.lock(), Now::read());
            let state = &mut *guard;
            network.notify([state.connection.as_mut(), None]);
            let stepped = state.step(now);
            state.fail_if(stepped);
            if state.closing {
                let mut connection =
                    state.connection.take().filter(|_| state.session.is_connected());
                connection.iter_mut().for_each(|it| drop(state.session.farewell(now, &mut it.out)));
                drop(guard);
                return connection.map_or((), |connection| connection.close(&mut network));
            }
            if state.session.is_connected() {
                state.itinerary.connected(now.steady);
                state.problem = None;
                if state.itinerary.should_return(now.steady, state.session.identity()) {
                    (state.connection, state.retry_at) = (None, Some(now.steady));
                    state.session.disconnected();
                }
            }
            let job = state.session.tend_spool(now).unwrap_or_else(|error| {
                state.problem = Some(error);
                None
            });
            let socket = state
                .connection
                .as_ref()
                .map(|it| if it.is_readable() { Duration::ZERO } else { it.deadline() });
            state.wakes_at =
                [socket, state.retry_at, state.itinerary.deadline(), state.session.deadline()]
                    .into_iter()
                    .flatten()
                    .min()
                    .unwrap_or_default();
            let wakes_at = state.wakes_at;
            drop(guard);
            self.changed.notify_all();
            match job.map(|job| job.run()) {
                Some(Ok(position)) => self.lock().session.synced(position),
                Some(Err(error)) => self.lock().problem = Some(error.into()),
                None => {}
            }
            if let Err(error) = network.sleep(wakes_at) {
                self.lock().fail_if(Err(error));
            }
        }
    }

    /// The name lookup can block, so it runs outside the lock.
    fn connect(&self, network: &Network) -> Result<(), Error> {
        let mut out = Vec::new();
        let (target, attempt) = {
            let State { session, itinerary, .. } = &mut *self.lock();
            session.reload()?;
            let (target, via) = itinerary.current(session.identity(), true)?;
            session.connect_via(via, &mut out)?;
            (target, itinerary.attempts())
        };
        let mut connection =
            Connection::open(network.registry(), connection::MAIN, &target, attempt)?;
        connection.out = out;
        self.lock().connection = Some(connection);
        Ok(())
    }
}

impl State {
    fn step(&mut self, now: Now) -> Result<(), Error> {
        if let Some(connection) = &mut self.connection {
            connection.receive(&mut self.scratch, now, |packet, out| {
                self.session.handle(now, packet, out)
            })?;
            connection.pulse(now, !self.session.identity().standbys().is_empty())?;
        }
        self.pump(now)
    }

    pub fn pump(&mut self, now: Now) -> Result<(), Error> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        loop {
            let more = self.session.transmit(now, &mut connection.out)?;
            connection.send(&mut self.scratch, now)?;
            if !more || connection.is_blocked() {
                return Ok(());
            }
        }
    }

    pub fn fail_if(&mut self, result: Result<(), Error>) {
        if let Err(error) = result {
            self.retry_at =
                Some(self.itinerary.failed(Now::read().steady, self.session.identity(), &error));
            (self.connection, self.problem) = (None, Some(error));
            self.session.disconnected();
        }
    }

    pub fn is_behind(&self) -> bool {
        self.connection.as_ref().is_some_and(Connection::is_blocked)
    }

    pub fn is_flushed(&self) -> bool {
        self.session.pending() == 0 && !self.is_behind()
    }

    pub fn refused(&self) -> Option<Error> {
        match &self.problem {
            Some(Error::NotAccepted(name)) => Some(Error::NotAccepted(name.clone())),
            Some(Error::Stock(why)) if self.session.identity().standbys().is_empty() => {
                Some(Error::Stock(why.clone()))
            }
            _ => None,
        }
    }

    pub fn cause(&self) -> String {
        let problem = self.problem.as_ref().map(Error::to_string);
        let held_back = || self.session.held_back().map(|error| error.to_string());
        problem.or_else(held_back).unwrap_or("it has not answered".into())
    }

    pub fn unreachable(&self) -> Error {
        Error::Unreachable {
            address: self.itinerary.describe(self.session.identity()),
            cause: self.cause(),
        }
    }
}
