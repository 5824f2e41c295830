//! What a server's threads share, and how any of them carries out the core's actions.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Poll, Registry, Token, Waker};
use parking_lot::{Condvar, Mutex, RwLock};
use sealmq_mqtt::rustls::ServerConfig;
use sealmq_mqtt::{Scratch, tls};
use sealmq_wire::access::Site;

use super::socket::{Io, Socket};
use crate::{Action, ConnId, Core, Dial, Error, Outbox, SyncJob};

/// The worker that accepts connections and wakes for the core's timers.
pub(super) const KEEPER: usize = 0;
pub(super) const WAKER: Token = Token(usize::MAX);
/// Connections go to workers in runs of this many, so that a few busy ones share a core's cache.
const TOGETHER: usize = 4;
/// After this many rounds of writing, a thread goes back to its own work and the keeper takes over.
const ROUNDS: usize = 4;
/// So many closed sockets are kept this long, so that their peers can read why they were closed.
const LINGERING: usize = 128;
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Hub {
    pub state: Mutex<State>,
    /// Signalled when the broker becomes ready, and when it ends.
    pub changed: Condvar,
    pub origins: RwLock<Vec<String>>,
    workers: Vec<(Registry, Waker)>,
    jobs: Sender<Option<SyncJob>>,
    /// By side.
    dials: Vec<Sender<Option<Box<Dial>>>>,
    /// Closed sockets, and when to drop each.
    lingering: Mutex<VecDeque<(Duration, TcpStream)>>,
    started: Instant,
    ready: AtomicBool,
    ending: AtomicBool,
}

pub(super) struct State {
    pub core: Core,
    pub tls: Option<Arc<ServerConfig>>,
    pub end: Option<Result<(), Error>>,
    /// By [`ConnId::index`].
    sockets: Vec<Option<Arc<Socket>>>,
    /// When the keeper will next look at the core.
    keeper_wakes: Option<Duration>,
}

/// One thread's working memory for carrying out actions.
#[derive(Default)]
pub(super) struct Turn {
    pub scratch: Scratch,
    tasks: Vec<Task>,
    written: Vec<(ConnId, Outbox)>,
}

/// An action that makes a system call, and so waits until the lock is released.
enum Task {
    Send(Arc<Socket>, Outbox),
    Close(Arc<Socket>),
    Resume(Arc<Socket>),
    Sync(SyncJob),
    Dial(Box<Dial>),
    End(Error),
}

impl Hub {
    pub fn new(
        core: Core,
        polls: &[Poll],
        jobs: Sender<Option<SyncJob>>,
        dials: Vec<Sender<Option<Box<Dial>>>>,
        origins: Vec<String>,
    ) -> io::Result<Self> {
        let handles =
            |poll: &Poll| Ok((poll.registry().try_clone()?, Waker::new(poll.registry(), WAKER)?));
        let ready = AtomicBool::new(core.is_ready());
        let state = State { core, tls: None, end: None, sockets: Vec::new(), keeper_wakes: None };
        Ok(Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            origins: RwLock::new(origins),
            workers: polls.iter().map(handles).collect::<io::Result<_>>()?,
            jobs,
            dials,
            lingering: Mutex::default(),
            started: Instant::now(),
            ready,
            ending: AtomicBool::new(false),
        })
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Acquire)
    }

    pub fn is_ending(&self) -> bool {
        self.ending.load(Ordering::Acquire)
    }

    /// Gives a new socket to a worker, if `admit` gets a connection for it from the core.
    pub fn adopt(
        &self,
        io: Io,
        admit: impl FnOnce(&mut Core, Duration) -> Option<ConnId>,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return Ok(());
        }
        let Some(id) = admit(&mut state.core, self.now()) else { return Ok(()) };
        let socket = Arc::new(Socket::new(id, id.index() / TOGETHER % self.workers.len(), io));
        if state.sockets.len() <= id.index() {
            state.sockets.resize(id.index() + 1, None);
        }
        // The core may have ended the earlier holder of this index, with the close not yet polled.
        let earlier = state.sockets[id.index()].replace(socket.clone());
        earlier.iter().for_each(|earlier| earlier.retire());
        drop(state);
        if let Some(earlier) = earlier {
            earlier.close(&mut Scratch::default());
        }
        socket.register(self.registry(&socket)).inspect_err(|error| {
            let mut state = self.state.lock();
            state.core.closed(self.now(), id, &error.to_string());
            state.remove(id);
        })
    }

    pub fn registry(&self, socket: &Socket) -> &Registry {
        &self.workers[socket.worker].0
    }

    /// Closes a socket whose peer may still be writing.
    pub fn close_gently(&self, socket: &Socket, scratch: &mut Scratch) {
        let Some(mut stream) = socket.close(scratch) else { return };
        if self.registry(socket).deregister(&mut stream).is_ok() && !self.is_ending() {
            let mut lingering = self.lingering.lock();
            lingering.push_back((self.now() + LINGER, stream));
            match lingering.len() {
                1 => self.wake(KEEPER),
                ..=LINGERING => {}
                _ => drop(lingering.pop_front()),
            }
        }
    }

    /// Drops the closed sockets that have had their time, and says when the next will have.
    pub fn drop_lingering(&self) -> Option<Duration> {
        let mut lingering = self.lingering.lock();
        while lingering.pop_front_if(|(until, _)| *until <= self.now()).is_some() {}
        lingering.front().map(|(until, _)| *until)
    }

    /// Tells every thread to finish. The first error is the one that is kept.
    pub fn end(&self, result: Result<(), Error>) {
        let mut state = self.state.lock();
        if !matches!(state.end, Some(Err(_))) {
            state.end = Some(result);
        }
        drop(state);
        self.ending.store(true, Ordering::Release);
        self.lingering.lock().clear();
        (0..self.workers.len()).for_each(|worker| self.wake(worker));
        // A thread that has already finished needs no telling.
        let _ = self.jobs.send(None);
        self.dials.iter().for_each(|dials| drop(dials.send(None)));
        self.changed.notify_all();
    }

    fn wake(&self, worker: usize) {
        if let Err(error) = self.workers[worker].1.wake() {
            tracing::error!("cannot wake a worker: {error}");
        }
    }

    /// Runs under the lock, so that two changes cannot be applied in the wrong order.
    fn apply_site(&self, state: &mut State, site: &Site) {
        // One of them may be a peer's, which must not be able to spoil the rest.
        let cas: Vec<_> = site.client_cas.iter().filter(|ca| tls::trust(&[ca]).is_ok()).collect();
        let config = match &site.listener {
            Some(listener) => tls::server_config(&cas, &listener.chain, &listener.key.0),
            None => tls::server_config(&cas, &[&site.certificate], &site.tls_key.0),
        };
        let outcome = config.map(|config| state.tls = Some(config));
        state.core.site_applied(outcome.map_err(|error| error.to_string()));
        self.ready.store(true, Ordering::Release);
        self.changed.notify_all();
        self.wake(KEEPER);
    }
}

impl State {
    pub fn socket_at(&self, index: usize) -> Option<&Arc<Socket>> {
        self.sockets.get(index)?.as_ref()
    }

    pub fn remove(&mut self, id: ConnId) -> Option<Arc<Socket>> {
        let socket = self.sockets.get_mut(id.index())?.take_if(|socket| socket.id == id)?;
        socket.retire();
        Some(socket)
    }

    pub fn close_sockets(&mut self) {
        let scratch = &mut Scratch::default();
        self.sockets.drain(..).flatten().for_each(|socket| drop(socket.close(scratch)));
    }

    fn socket(&self, id: ConnId) -> Option<Arc<Socket>> {
        self.socket_at(id.index()).filter(|socket| socket.id == id).cloned()
    }
}

impl Turn {
    /// Carries out what the core wants done. For the keeper, gives the time of its next look.
    pub fn flush(&mut self, hub: &Hub, is_keeper: bool) -> Option<Duration> {
        let mut round = 0;
        loop {
            let mut state = hub.state.lock();
            self.written.drain(..).for_each(|(id, outbox)| state.core.sent(id, outbox));
            if round < ROUNDS {
                self.collect(hub, &mut state);
            }
            if self.tasks.is_empty() {
                let deadline = state.core.deadline();
                let sooner =
                    deadline.is_some_and(|at| state.keeper_wakes.is_none_or(|old| at < old));
                if is_keeper || sooner {
                    state.keeper_wakes = deadline;
                }
                drop(state);
                if sooner && !is_keeper {
                    hub.wake(KEEPER);
                }
                return deadline.filter(|_| is_keeper);
            }
            drop(state);
            self.perform(hub);
            round += 1;
        }
    }

    fn collect(&mut self, hub: &Hub, state: &mut State) {
        let now = hub.now();
        while let Some(action) = state.core.poll(now) {
            match action {
                Action::Send(id, outbox) => match state.socket(id) {
                    Some(socket) => self.tasks.push(Task::Send(socket, outbox)),
                    None => state.core.sent(id, outbox),
                },
                Action::Close(id) => self.tasks.extend(state.remove(id).map(Task::Close)),
                Action::Resume(id) => {
                    let socket = state.socket(id).inspect(|socket| socket.set_paused(false));
                    self.tasks.extend(socket.map(Task::Resume));
                }
                Action::Sync(job) => self.tasks.push(Task::Sync(job)),
                Action::Dial(dial) => self.tasks.push(Task::Dial(dial)),
                Action::Site(site) => hub.apply_site(state, &site),
                Action::Fatal(error) => self.tasks.push(Task::End(error)),
            }
        }
    }

    fn perform(&mut self, hub: &Hub) {
        for task in self.tasks.drain(..) {
            match task {
                Task::Send(socket, outbox) => {
                    let done = socket.send(hub.registry(&socket), &mut self.scratch, outbox);
                    self.written.extend(done.map(|outbox| (socket.id, outbox)));
                }
                Task::Close(socket) => hub.close_gently(&socket, &mut self.scratch),
                Task::Resume(socket) => socket.rearm(hub.registry(&socket)),
                // These threads are gone only once the broker is ending, and `stop` syncs by itself.
                Task::Sync(job) => drop(hub.jobs.send(Some(job))),
                Task::Dial(dial) => drop(hub.dials[dial.side as usize].send(Some(dial))),
                Task::End(error) => hub.end(Err(error)),
            }
        }
    }
}
