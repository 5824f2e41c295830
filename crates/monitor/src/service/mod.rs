//! A running monitor: its threads, and the state that they share.

pub(crate) mod hub;

mod chores;
mod clocks;
mod readers;
mod webhook;

use std::fs::{File, TryLockError};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use sealmq_client::sans_io::Now;
use sealmq_client::{Address, Gateway};
use sealmq_seal::Secret;
use sealmq_wire::access::Role;
use serde::Serialize;

use self::hub::Hub;
use crate::access::Actor;
use crate::board::Board;
use crate::board::alarm::Priority;
use crate::http::client::Client;
use crate::http::{Refusals, Throttle, Tls};
use crate::settings::Settings;
use crate::store::audit::Deed;
use crate::time::{Millis, SECOND};
use crate::{Store, http};

/// How often time passes on the board, which is how closely an alarm keeps to its delay.
const TICK: Duration = Duration::from_millis(250);

/// How a [`Monitor`] is started.
pub struct Options {
    /// Its folder, which also holds its settings.
    pub store: Store,
    /// Where to serve. Port 0 is any free one.
    pub listen: SocketAddr,
    /// The name by which browsers reach it.
    pub host: String,
    /// What to read.
    pub source: Source,
    /// The way to manage the site's identities, if there is one.
    pub administration: Option<Box<dyn Administration>>,
}

/// Asked before each attempt to open a reader. Its error is shown as what the monitor waits for.
pub type Source = Box<dyn FnMut() -> Result<Subscription> + Send>;

/// A reader's identity, and what it is to read.
pub struct Subscription {
    /// The identity's folder.
    pub identity: PathBuf,
    /// Where it connects.
    pub address: Address,
    /// Its filters. With none, it reads all that it may.
    pub topics: Vec<String>,
    /// The key that the folder is kept under.
    pub lock: Option<Secret>,
}

/// A node's identities. Whatever these give as errors is shown to the administrator.
pub trait Administration: Send + Sync {
    /// Describes them all.
    fn list(&self) -> Result<Vec<Member>>;

    /// Adds one, and gives the name and the bytes of the file that makes a folder its own.
    fn add(&self, name: &str, role: Role, topics: &[String]) -> Result<(String, Vec<u8>)>;

    /// Revokes one.
    fn revoke(&self, name: &str) -> Result<()>;
}

/// An identity.
#[derive(Debug, Clone, Serialize)]
pub struct Member {
    /// Its name.
    pub name: String,
    /// Its role.
    pub role: Role,
    /// The node that added it.
    pub home: String,
    /// What it may publish, read or carry.
    pub topics: Vec<String>,
    /// `invited`, `active` or `revoked`.
    pub state: &'static str,
    /// When its certificate or its token expires.
    pub expires: Option<Millis>,
    /// When it was last heard.
    pub last_contact: Option<Millis>,
}

/// A monitor that serves until it is dropped.
pub struct Monitor {
    app: Arc<App>,
    address: String,
    threads: Vec<JoinHandle<()>>,
    _claim: File,
}

pub(crate) struct App {
    pub store: Store,
    pub settings: Settings,
    pub hub: Mutex<Hub>,
    pub gateways: Mutex<Vec<Gateway>>,
    /// The name of its own reader, once that is known.
    pub identity: Mutex<String>,
    pub administration: Option<Box<dyn Administration>>,
    pub tls: Tls,
    pub throttle: Throttle,
    pub refusals: Mutex<Refusals>,
    pub client: Client,
    pub port: u16,
    /// Held from a change to the store's limits or patients until the board has it too.
    pub editing: Mutex<()>,
    source: Mutex<Source>,
    recording: AtomicBool,
    stop: AtomicBool,
}

impl Monitor {
    /// Starts serving. It connects to its node in the background, for as long as that takes.
    pub fn start(Options { store, listen, host, source, administration }: Options) -> Result<Self> {
        let claim = claim(&store)?;
        let settings = Settings::load(store.folder())?;
        let listener = TcpListener::bind(listen).map_err(|error| {
            anyhow!("cannot listen on {listen}: {error}\nhint: choose another web port")
        })?;
        let port = listener.local_addr()?.port();
        let address = match host.contains(':') {
            true => format!("https://[{host}]:{port}"),
            false => format!("https://{host}:{port}"),
        };
        let (journal, notes) = mpsc::sync_channel(50_000);
        store.set("address", &address)?;
        store.log(&Actor::monitor(), Deed::new("monitor.start"))?;
        let app = Arc::new(App {
            hub: Mutex::new(Hub {
                board: store.board(Now::read())?,
                viewers: Default::default(),
                journal,
            }),
            tls: Tls::new(&store, settings.tls.as_ref(), &host)?,
            gateways: Mutex::default(),
            identity: Mutex::default(),
            throttle: Throttle::default(),
            refusals: Mutex::default(),
            client: Client::default(),
            editing: Mutex::default(),
            source: Mutex::new(source),
            recording: AtomicBool::new(false),
            stop: AtomicBool::new(false),
            store,
            settings,
            administration,
            port,
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let mut monitor = Self { app, address, threads: Vec::new(), _claim: claim };
        monitor.spawn("watch", |app| readers::watch(app))?;
        monitor.spawn("record", |app| readers::record(app))?;
        monitor.spawn("tidy", |app| chores::tidy(app))?;
        monitor.spawn("journal", move |app| chores::journal(app, &notes))?;
        monitor.spawn("serve", move |app| {
            runtime.spawn(http::serve(app.clone(), listener));
            runtime.spawn(webhook::escalate(app.clone()));
            runtime.block_on(async {
                while app.runs() {
                    app.board(Board::tick);
                    tokio::time::sleep(TICK).await;
                }
            });
            runtime.shutdown_timeout(Duration::from_secs(1));
        })?;
        Ok(monitor)
    }

    /// Where a browser finds it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its certificate's SHA-256 fingerprint, as browsers show it.
    pub fn fingerprint(&self) -> String {
        self.app.tls.fingerprint()
    }

    /// Its store.
    pub fn store(&self) -> &Store {
        &self.app.store
    }

    /// Whether it has subscribed, so that no reading from now on can pass it by.
    pub fn is_reading(&self) -> bool {
        self.app.recording.load(Ordering::Relaxed) && self.app.hub.lock().board.problem.is_none()
    }

    /// Whether all its threads run. If not, it must be started again.
    pub fn is_sound(&self) -> bool {
        !self.threads.iter().any(JoinHandle::is_finished)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Arc<App>) + Send + 'static) -> Result<()> {
        let app = self.app.clone();
        self.threads.push(thread::Builder::new().name(name.into()).spawn(move || work(&app))?);
        Ok(())
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.app.stop.store(true, Ordering::Relaxed);
        // One may be waiting for a vault or a disk. All that it has yet to commit will come again.
        let start = Instant::now();
        while !self.threads.iter().all(JoinHandle::is_finished)
            && start.elapsed() < Duration::from_secs(3)
        {
            thread::sleep(Duration::from_millis(5));
        }
        self.app.sum_up_refusals(Duration::MAX);
        self.app.log(&Actor::monitor(), Deed::new("monitor.stop"));
    }
}

impl App {
    /// Works on the board, and tells its viewers what changed.
    pub fn board<T>(&self, work: impl FnOnce(&mut Board, Now) -> T) -> T {
        let mut hub = self.hub.lock();
        let result = work(&mut hub.board, Now::read());
        hub.flush();
        result
    }

    /// Raises or clears an alarm about the monitor itself, and logs a new one.
    pub fn trouble(&self, subject: &str, priority: Priority, text: Option<String>) {
        let is_new = self.board(|board, now| {
            board.trouble(now, subject, priority, text.clone());
            !board.alarms.changed.is_empty()
        });
        text.filter(|_| is_new).into_iter().for_each(|text| tracing::error!("{text}"));
    }

    /// Logs what has happened and cannot be undone.
    pub fn log(&self, actor: &Actor, deed: Deed) {
        if let Err(error) = self.store.log(actor, deed) {
            tracing::error!("cannot write the audit log: {error:#}");
        }
    }

    fn sum_up_refusals(&self, now: Duration) {
        let sum = self.refusals.lock().sum_up(now);
        sum.into_iter().for_each(|(actor, deed)| self.log(&actor, deed));
    }

    pub fn idle(&self) -> Millis {
        Millis::from(self.settings.idle_seconds.get()) * SECOND
    }

    fn runs(&self) -> bool {
        !self.stop.load(Ordering::Relaxed)
    }

    /// Sleeps, and says whether the monitor still runs.
    fn nap(&self, time: Duration) -> bool {
        let start = Instant::now();
        while self.runs() && start.elapsed() < time {
            thread::sleep(Duration::from_millis(100).min(time.saturating_sub(start.elapsed())));
        }
        self.runs()
    }
}

/// Waits a little for a monitor that is on its way out.
fn claim(store: &Store) -> Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let file =
        File::options().append(true).create(true).mode(0o600).open(store.folder().join("lock"))?;
    for _ in 0..100 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(40)),
            locked => return Ok(locked.map(|()| file)?),
        }
    }
    bail!(
        "another monitor is using {}\nhint: stop it, or use another folder",
        store.folder().display()
    )
}
