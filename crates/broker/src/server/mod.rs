//! Drives a [`Core`] with sockets and threads.
//!
//! Each socket is read by one worker, but written by whichever thread made its output, so a message
//! crosses the broker without a hand-off. Sockets and TLS are used outside the core's lock.

mod config;
mod dial;
mod hub;
mod rest;
mod socket;
mod websocket;
mod worker;

use std::fs::{File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};
use std::{io, panic};

use mio::Poll;
use mio::net::TcpListener;
use parking_lot::Mutex;
use sealmq_store::{Disk, Folder};
use socket2::{Domain, SockRef, Type};

pub use self::config::{Addresses, Config};
use self::hub::{Hub, Turn};
use self::socket::Io;
use self::worker::{Listener, Worker};
use crate::{Core, Dial, Error, Mode, Side, Status, SyncJob, Transport};

/// Room for a whole ward to reconnect at once. The system may cap it.
const LISTEN_BACKLOG: i32 = 16_384;
/// Lets several full frames wait for the vault without a wake-up for each. The system may cap it.
const VAULT_BUFFER: usize = 2 << 20;

/// A broker that has its log and its ports, and has not started.
///
/// Once it is bound, it uses only its data folder, TCP sockets, threads, and DNS for its links.
pub struct Server {
    hub: Arc<Hub>,
    workers: Vec<Worker>,
    jobs: Receiver<Option<SyncJob>>,
    dials: Vec<Receiver<Option<Box<Dial>>>>,
    addresses: Addresses,
    lock: Option<File>,
}

/// A running broker. It runs until [`stop`](Self::stop), even if every handle is dropped.
#[derive(Clone)]
pub struct Handle {
    hub: Arc<Hub>,
    addresses: Addresses,
    running: Arc<Mutex<Option<Running>>>,
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    /// Keeps other brokers out of the data folder.
    _lock: Option<File>,
}

impl Server {
    /// Opens the log, restores its state and binds the listeners. It starts no thread.
    pub fn bind(config: Config) -> Result<Self, Error> {
        config.check()?;
        let (disk, lock) = config.data.as_deref().map(open_folder).transpose()?.unzip();
        let (tls, tls_address) = config.tls.map(listen).transpose()?.unzip();
        let (plain, plain_address) = config.plain.map(listen).transpose()?.unzip();
        let open = matches!(config.mode, Mode::Open { .. });
        let settings = config.settings(plain_address.map(|address| address.port()));
        let mut seed = [0; 32];
        aws_lc_rs::rand::fill(&mut seed)
            .map_err(|_| Error::system(io::Error::other("no random bytes")))?;
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let core = Core::open(settings, disk, Duration::ZERO, wall, seed)?;

        let count = config.workers.or_else(|| thread::available_parallelism().ok());
        let polls = (0..count.map_or(1, usize::from)).map(|_| Poll::new());
        let polls: Vec<Poll> = polls.collect::<io::Result<_>>().map_err(Error::system)?;
        let (job_sender, jobs) = mpsc::channel();
        let (diallers, dials) = Side::BOTH.map(|_| mpsc::channel()).into_iter().unzip();
        let hub = Hub::new(core, &polls, job_sender, diallers, config.websocket_origins);
        let hub = Arc::new(hub.map_err(Error::system)?);
        let mut workers: Vec<_> = polls
            .into_iter()
            .enumerate()
            .map(|(index, poll)| Worker::new(index, poll, hub.clone(), config.rest))
            .collect();
        // On a sealed broker, the plain listener has only its two stated uses.
        for (socket, transport, web) in
            [(tls, Transport::Tls, true), (plain, Transport::Plain, open)]
        {
            if let Some(socket) = socket {
                workers[hub::KEEPER]
                    .listen(Listener::new(socket, transport, web))
                    .map_err(Error::system)?;
            }
        }
        let addresses = Addresses { tls: tls_address, plain: plain_address };
        Ok(Self { hub, workers, jobs, dials, addresses, lock })
    }

    /// The addresses that it is bound to, with the ports that the system chose.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// Starts its threads. In sealed mode, clients wait in the listen queue until it is ready.
    pub fn start(self) -> Result<Handle, Error> {
        let Self { hub, workers, jobs, dials, addresses, lock } = self;
        let mut threads = Vec::new();
        let launch = || {
            for worker in workers {
                threads.push(spawn("broker", &hub, |_| worker.run())?);
            }
            threads.push(spawn("broker-sync", &hub, move |hub| run_syncs(hub, &jobs))?);
            // These are never joined, because a name lookup cannot be interrupted.
            dials.into_iter().try_for_each(|dials| {
                spawn("broker-dial", &hub, move |hub| dial::run(hub, &dials)).map(drop)
            })
        };
        let launched = launch();
        let running = Arc::new(Mutex::new(Some(Running { threads, _lock: lock })));
        let handle = Handle { hub, addresses, running };
        match launched {
            Ok(()) => Ok(handle),
            Err(error) => handle.stop().and(Err(error)),
        }
    }
}

impl Handle {
    /// Links the broker to a vault, in place of any earlier one. Unanswered items are sent again.
    pub fn attach_vault(&self, stream: UnixStream) -> Result<(), Error> {
        stream.set_nonblocking(true).map_err(Error::system)?;
        SockRef::from(&stream).set_send_buffer_size(VAULT_BUFFER).map_err(Error::system)?;
        let io = Io::vault(mio::net::UnixStream::from_std(stream));
        self.hub.adopt(io, |core, now| Some(core.attach_vault(now))).map_err(Error::system)?;
        Turn::default().flush(&self.hub, false);
        Ok(())
    }

    /// Takes the limits, retention, web origins and stock brokers of `config`, and ignores the rest.
    /// No client is dropped, and each keeps the limits that it was told. An error changes nothing.
    pub fn reload(&self, config: &Config) -> Result<(), Error> {
        self.hub.state.lock().core.reload(self.hub.now(), config.settings(None))?;
        self.hub.origins.write().clone_from(&config.websocket_origins);
        Turn::default().flush(&self.hub, false);
        Ok(())
    }

    /// Whether it serves clients. In sealed mode, that starts with the vault's first table.
    pub fn ready(&self) -> bool {
        self.hub.is_ready()
    }

    /// Waits until it is [`ready`](Self::ready), has ended or has run out of time, and says whether
    /// it is ready.
    pub fn wait_ready(&self, timeout: Duration) -> bool {
        let waiting = |state: &mut hub::State| !self.ready() && state.end.is_none();
        self.hub.changed.wait_while_for(&mut self.hub.state.lock(), waiting, timeout);
        self.ready()
    }

    /// The addresses that it is bound to, with the ports that the system chose.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// Counts, alarms and the state of the bridge.
    pub fn status(&self) -> Status {
        self.hub.state.lock().core.status(self.hub.now())
    }

    /// Blocks until the broker has stopped: `Ok` after [`stop`](Self::stop), or the fatal error.
    pub fn wait(&self) -> Result<(), Error> {
        self.hub.changed.wait_while(&mut self.hub.state.lock(), |state| state.end.is_none());
        self.stop()
    }

    /// Stops cleanly: syncs, checkpoints, tells clients and frees the ports and the data folder.
    /// Further calls give the same result.
    pub fn stop(&self) -> Result<(), Error> {
        let mut running = self.running.lock();
        if let Some(Running { threads, _lock }) = running.take() {
            self.hub.end(Ok(()));
            // A thread that panicked has already said so through the hub.
            threads.into_iter().for_each(|thread| drop(thread.join()));
            let mut state = self.hub.state.lock();
            if matches!(state.end, Some(Ok(()))) {
                state.end = Some(state.core.stop(self.hub.now()));
                drop(state);
                Turn::default().flush(&self.hub, true);
                state = self.hub.state.lock();
            }
            state.close_sockets();
        }
        self.hub.state.lock().end.clone().unwrap_or(Ok(()))
    }
}

fn run_syncs(hub: &Hub, jobs: &Receiver<Option<SyncJob>>) {
    let mut turn = Turn::default();
    while let Ok(Some(job)) = jobs.recv() {
        let done = job.run();
        hub.state.lock().core.synced(hub.now(), done);
        turn.flush(hub, false);
    }
}

fn spawn(
    name: &str,
    hub: &Arc<Hub>,
    body: impl FnOnce(&Hub) + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let hub = hub.clone();
    let guarded = move || {
        if panic::catch_unwind(panic::AssertUnwindSafe(|| body(&hub))).is_err() {
            hub.end(Err(Error::Panic));
        }
    };
    thread::Builder::new().name(name.into()).spawn(guarded).map_err(Error::system)
}

fn open_folder(path: &Path) -> Result<(Arc<dyn Disk>, File), Error> {
    let open = || {
        let folder = Folder::open(path)?.direct();
        let lock = File::open(path)?;
        match lock.try_lock() {
            Ok(()) => Ok((Arc::new(folder) as Arc<dyn Disk>, lock)),
            Err(TryLockError::WouldBlock) => Err(io::Error::other("another broker is using it")),
            Err(TryLockError::Error(error)) => Err(error),
        }
    };
    open().map_err(|error| Error::Folder(path.into(), Arc::new(error)))
}

fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bind = || {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(LISTEN_BACKLOG)?;
        let listener = TcpListener::from_std(socket.into());
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind().map_err(|error| Error::Listen(address, Arc::new(error)))
}
