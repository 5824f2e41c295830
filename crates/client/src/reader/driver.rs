//! [`Reader`]: a session and its sockets, run on the caller's thread.

use std::path::Path;
use std::time::Duration;

use super::{Event, Gateway, Notice, ReaderCounters, ReaderOptions, ReaderSession};
use crate::Error;
use crate::clock::Now;
use crate::connection::{self, Connection, Network, Target};
use crate::route::Itinerary;

/// A subscriber.
///
/// Asking for the next event with [`recv`](Self::recv) or [`recv_timeout`](Self::recv_timeout) says
/// that the caller is done with all before it, and lets the reader commit its position. A message
/// that was handed over but not committed comes again after a restart, with the same
/// [`origin`](crate::Message::origin). End with [`close`](Self::close): dropping does not commit.
pub struct Reader {
    session: ReaderSession,
    network: Network,
    main: Option<Connection>,
    lane: Option<Connection>,
    itinerary: Itinerary,
    /// Where the main connection leads.
    target: Option<Target>,
    retry_at: Duration,
    /// Why the reader is not subscribed, if it is not.
    problem: Option<String>,
    /// Whether the caller has been told that it is subscribed, and so must be told when it is not.
    opened: bool,
    process: u32,
}

impl Reader {
    /// Opens an identity folder, enrolling it on first use, and returns once it is subscribed. From
    /// then on the node keeps messages for it, even while it is away.
    pub fn open(identity: impl AsRef<Path>, filters: &[impl AsRef<str>]) -> Result<Self, Error> {
        Self::open_with(identity, filters, ReaderOptions::default())
    }

    /// Like [`open`](Self::open), with options.
    pub fn open_with(
        identity: impl AsRef<Path>,
        filters: &[impl AsRef<str>],
        options: ReaderOptions,
    ) -> Result<Self, Error> {
        let deadline = Now::read().steady.saturating_add(options.patience);
        let filters = filters.iter().map(|filter| filter.as_ref().into()).collect();
        let mut reader = Self {
            itinerary: Itinerary::new(options.address.clone()),
            target: None,
            session: ReaderSession::open(identity.as_ref(), filters, options)?,
            network: Network::new()?,
            main: None,
            lane: None,
            retry_at: Duration::ZERO,
            problem: None,
            opened: false,
            process: std::process::id(),
        };
        while !reader.session.is_subscribed() {
            if Now::read().steady >= deadline {
                let address = reader.itinerary.describe(reader.session.identity());
                return Err(Error::Unreachable {
                    address,
                    cause: reader.problem.unwrap_or("it has not answered".into()),
                });
            }
            reader.turn(deadline, false)?;
        }
        (reader.opened, reader.problem) = (true, None);
        Ok(reader)
    }

    /// Waits for the next event. A lost connection is a [`Notice`], not an error.
    pub fn recv(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.recv_timeout(Duration::from_secs(3600))? {
                return Ok(event);
            }
        }
    }

    /// Waits up to `timeout` for the next event.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Event>, Error> {
        let (mut deadline, mut late) = (None, false);
        loop {
            match self.try_recv()? {
                None if !late => {}
                event => return Ok(event),
            }
            let deadline =
                *deadline.get_or_insert_with(|| Now::read().steady.saturating_add(timeout));
            self.turn(deadline, false)?;
            late = Now::read().steady >= deadline;
        }
    }

    /// The next event, if one has already arrived. This neither waits nor commits, so a caller can
    /// gather a batch with it, store that, and then call [`recv`](Self::recv).
    pub fn try_recv(&mut self) -> Result<Option<Event>, Error> {
        self.session.next_event(Now::read()).or_else(|error| self.recover(error).map(|()| None))
    }

    /// The other half of [`recv_timeout`](Self::recv_timeout): commits if that is due, and waits
    /// once for the network, for up to `timeout`. It hands nothing over, so it can be abandoned.
    pub fn wait(&mut self, timeout: Duration) -> Result<(), Error> {
        self.turn(Now::read().steady.saturating_add(timeout), false)
    }

    /// Like [`wait`](Self::wait), but goes on reading until `count` events may be ready, the broker
    /// may be waiting for a commit, or `time` has passed. It is for a caller that stores batches;
    /// keep `time` under a second.
    pub fn gather(&mut self, count: usize, time: Duration) -> Result<(), Error> {
        let deadline = Now::read().steady.saturating_add(time);
        while !self.session.has_batch(count) && Now::read().steady < deadline {
            self.turn(deadline, true)?;
        }
        Ok(())
    }

    /// Commits every event so far, now.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.check_process()?;
        let (mut nowhere, now) = (Vec::new(), Now::read());
        self.session.commit(now, self.main.as_mut().map_or(&mut nowhere, |main| &mut main.out))?;
        let sent =
            self.main.as_mut().map_or(Ok(()), |main| main.send(&mut self.network.scratch, now));
        sent.or_else(|error| self.recover(error))
    }

    /// What it has met since it was opened.
    pub fn counters(&self) -> &ReaderCounters {
        self.session.counters()
    }

    /// The gateways whose status has come, and how each is.
    pub fn gateways(&self) -> Vec<Gateway> {
        self.session.gateways()
    }

    /// Whether envelopes are coming over the node's plain listener.
    pub fn uses_lane(&self) -> bool {
        self.lane.is_some()
    }

    /// Commits and disconnects.
    pub fn close(mut self) -> Result<(), Error> {
        self.commit()?;
        if let Some(main) = self.main.take() {
            main.close(&mut self.network);
        }
        Ok(())
    }

    fn check_process(&self) -> Result<(), Error> {
        if std::process::id() == self.process { Ok(()) } else { Err(Error::Forked) }
    }

    fn turn(&mut self, deadline: Duration, gathering: bool) -> Result<(), Error> {
        self.check_process()?;
        self.exchange(deadline, gathering).or_else(|error| self.recover(error))?;
        if !self.session.is_subscribed() {
            return Ok(());
        }
        let now = Now::read().steady;
        self.itinerary.connected(now);
        if self.problem.take().is_some() && self.opened {
            self.session.notify(Notice::Reconnected);
        }
        if self.itinerary.should_return(now, self.session.identity()) {
            (self.main, self.lane, self.retry_at) = (None, None, now);
            self.session.disconnected();
        }
        Ok(())
    }

    /// Sends what is due, waits once, and takes in what has come.
    fn exchange(&mut self, deadline: Duration, gathering: bool) -> Result<(), Error> {
        let now = Now::read();
        let Some(main) = &mut self.main else {
            self.session.tend(now, &mut Vec::new())?;
            if now.steady < self.retry_at {
                return self.network.sleep(deadline.min(self.retry_at));
            }
            let (target, via) = self.itinerary.current(self.session.identity(), false)?;
            let (registry, attempt) = (self.network.registry(), self.itinerary.attempts());
            let main =
                Connection::open(registry, connection::MAIN, self.target.insert(target), attempt)?;
            return self.session.connect_via(via, &mut self.main.insert(main).out);
        };
        self.session.tend(now, &mut main.out)?;
        main.send(&mut self.network.scratch, now)?;
        let ready = self.session.has_ready() && self.opened;
        // The session puts off most of its chores until what is ready has been taken.
        let session =
            if ready { (!gathering).then_some(now.steady) } else { self.session.deadline() };
        let due = [session, self.itinerary.deadline()];
        let wakes_at = due.into_iter().flatten().fold(deadline.min(main.deadline()), Duration::min);
        self.network.wait(wakes_at, [Some(main), self.lane.as_mut()])?;
        let (now, scratch) = (Now::read(), &mut self.network.scratch);
        main.receive(scratch, now, |packet, _| self.session.handle(now, packet))?;
        main.pulse(now, !self.session.identity().standbys().is_empty())?;
        if let Some(lane) = &mut self.lane {
            let result = lane.send(scratch, now).and_then(|()| {
                lane.receive(scratch, now, |packet, _| self.session.handle_lane(now, packet))
            });
            return result.map_err(|error| self.session.lane_failed(error));
        }
        if let Some((offer, main)) = self.session.take_lane().zip(self.target.as_ref()) {
            let (target, attempt) =
                (self.itinerary.lane(main, offer.port), self.itinerary.attempts());
            let lane =
                Connection::open(self.network.registry(), connection::LANE, &target, attempt);
            self.lane.insert(lane.map_err(|error| self.session.lane_failed(error))?).out =
                offer.connect;
        }
        Ok(())
    }

    /// Arranges to connect again, if that can cure `error`.
    fn recover(&mut self, error: Error) -> Result<(), Error> {
        (self.main, self.lane) = (None, None);
        self.session.disconnected();
        self.retry_at = self.itinerary.failed(Now::read().steady, self.session.identity(), &error);
        if !error.is_transient() {
            return Err(error);
        }
        if self.problem.replace(error.to_string()).is_none() && self.opened {
            self.session.notify(Notice::Disconnected(error.to_string()));
        }
        Ok(())
    }
}
