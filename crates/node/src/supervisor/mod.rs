//! `sealmq up`: starts the vault and the broker, joins them, and restarts whichever dies.

mod journal;
mod lookup;
mod monitor;
mod process;
mod reload;
mod socket;

use std::fs::File;
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sd_notify::NotifyState;
use sealmq_seal::Secret;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::monitor::Monitor;
use self::process::Backoff;
pub use self::reload::Reloaded;
use self::reload::{Loaded, Reloader};
use crate::channel::{self, Purpose};
use crate::metrics::{self, Restarts};
use crate::parts::Part;
use crate::{Settings, Site, StockSettings, root_key, sandbox};

/// A part that keeps dying is restarted this often at the least.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const STABLE: Duration = Duration::from_secs(1);
/// How long a command that was run on the stopped site may keep the node from starting.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

enum Event {
    Ready,
    Ended(Part),
    Restart(Part),
    /// What parts start with from now on.
    Loaded(Box<Loaded>),
    /// A socket on which the broker is to be given new settings.
    Reload(UnixStream),
    /// The broker may no longer be able to look its parent up.
    LookupReplaced,
    Stop,
}

struct Running {
    child: Child,
    control: UnixStream,
    since: Instant,
}

struct Supervisor<'a> {
    site: &'a Site,
    program: &'a Path,
    root: Secret,
    loaded: Loaded,
    running: [Option<Running>; 2],
    monitor: Option<Monitor>,
    restarts: Arc<Restarts>,
    events: Sender<Event>,
}

/// Runs the node until SIGTERM or SIGINT, and reads its settings again on SIGHUP. Each part is
/// `program part NAME --site DIR`, which must call [`Part::run`].
///
/// `flags` amend the settings of the ward's and the cloud's stock brokers. `ready` is called once,
/// when the node first serves, with a description of where.
pub fn supervise(
    site: &Site,
    program: &Path,
    flags: [StockSettings; 2],
    ready: impl FnOnce(&str),
) -> Result<()> {
    sandbox::hide_memory()?;
    let loaded = Loaded::new(site, site.read_settings()?.0, &flags, None)?;
    let _claim = claim(site)?;
    site.make_folders()?;
    let (root, restarts) = (root_key::load(site)?, Arc::<Restarts>::default());
    if let Some(address) = loaded.settings.metrics {
        metrics::serve(site, address, restarts.clone())?;
    }
    let (events, inbox) = mpsc::channel();
    let requests = Reloader::start(site, flags, loaded.clone(), events.clone());
    socket::serve(site, requests.clone())?;
    let (mut signals, on_signal) = (Signals::new([SIGTERM, SIGINT, SIGHUP])?, events.clone());
    thread::spawn(move || {
        signals.forever().all(|signal| match signal {
            SIGHUP => requests.send((socket::Request::Reload, None)).is_ok(),
            _ => on_signal.send(Event::Stop).is_ok(),
        })
    });
    let (watched, on_change) = (site.clone(), events.clone());
    let files = lookup::inodes(sandbox::NAME_LOOKUP);
    thread::spawn(move || lookup::watch(&watched, files, &on_change));
    journal::start(site);

    let running = [None, None];
    let supervisor =
        Supervisor { site, program, root, loaded, running, monitor: None, restarts, events };
    supervisor.run(inbox, ready)
}

fn claim(site: &Site) -> Result<File> {
    let start = Instant::now();
    loop {
        match site.try_claim()? {
            Some(claim) => return Ok(claim),
            None if start.elapsed() < CLAIM_PATIENCE => thread::sleep(CLAIM_PATIENCE / 100),
            None => bail!(
                "this site is already running\nhint: see `sealmq status --site {}`",
                site.folder().display()
            ),
        }
    }
}

impl Supervisor<'_> {
    fn run(mut self, inbox: mpsc::Receiver<Event>, ready: impl FnOnce(&str)) -> Result<()> {
        let mut ready = Some(ready);
        let mut waits = Part::ALL.map(|_| Backoff::new(LONGEST_WAIT, STABLE));
        Part::ALL.into_iter().try_for_each(|part| self.start(part))?;
        for event in inbox {
            match event {
                // Only the broker says so, once it has heard from the vault.
                Event::Ready => {
                    let Some(ready) = ready.take() else { continue };
                    self.start_monitor();
                    drop(sd_notify::notify(&[NotifyState::Ready]));
                    ready(&self.loaded.describe());
                }
                Event::Ended(part) => {
                    let Some(mut running) = self.running[part as usize].take() else { continue };
                    let status = running.child.wait()?;
                    if ready.is_some() && status.code().is_some() {
                        bail!("the {part} could not start");
                    }
                    tracing::error!("the {part} ended ({status}); restarting it");
                    self.restarts[part as usize].fetch_add(1, Ordering::Relaxed);
                    let wait = waits[part as usize].after(running.since.elapsed());
                    let events = self.events.clone();
                    thread::spawn(move || {
                        thread::sleep(wait);
                        events.send(Event::Restart(part)).ok();
                    });
                }
                Event::Restart(part) => self.start(part)?,
                Event::Loaded(loaded) => {
                    let before = std::mem::replace(&mut self.loaded, *loaded).settings.web_port;
                    if before != self.settings().web_port && ready.is_none() {
                        self.start_monitor();
                    }
                }
                Event::Reload(socket) => {
                    if let Some(broker) = &self.running[Part::Broker as usize] {
                        drop(channel::send_socket(&broker.control, &socket, Purpose::Reload));
                    }
                }
                Event::LookupReplaced => {
                    if let Some(broker) = &self.running[Part::Broker as usize] {
                        tracing::warn!(
                            "a file for name lookups was replaced and a link is down; stopping the broker so that it can read the new one"
                        );
                        // It stops cleanly, and its end is an event like any other.
                        drop(broker.control.shutdown(Shutdown::Write));
                    }
                }
                Event::Stop => break,
            }
        }
        Ok(())
    }

    fn settings(&self) -> &Settings {
        &self.loaded.settings
    }

    fn command(&self) -> std::process::Command {
        process::command(self.program, self.settings().json_logs)
    }

    /// Stops any that runs, and starts one if the settings have a port for it.
    fn start_monitor(&mut self) {
        self.monitor = None;
        self.monitor = self.settings().web_port.map(|_| Monitor::start(self.site, self.command()));
    }

    fn start(&mut self, part: Part) -> Result<()> {
        let (control, theirs) = UnixStream::pair()?;
        let mut command = self.command();
        command.args(["part", &part.to_string(), "--site"]).arg(self.site.folder());
        let child = command.stdin(OwnedFd::from(theirs)).spawn();
        let child = child.with_context(|| format!("cannot run {}", self.program.display()))?;
        drop(command);
        let (mut watched, events) = (control.try_clone()?, self.events.clone());
        thread::spawn(move || {
            if watched.read_exact(&mut [0]).is_ok() {
                events.send(Event::Ready).ok();
                drop(std::io::copy(&mut watched, &mut std::io::sink()));
            }
            events.send(Event::Ended(part)).ok();
        });
        let start = match part {
            Part::Vault => self.loaded.for_vault(self.root.clone()),
            Part::Broker => self.loaded.for_broker(),
        };
        // A part that has died already fails these writes, and its end is an event like any other.
        drop(channel::send(&control, &start));
        self.running[part as usize] = Some(Running { child, control, since: Instant::now() });
        if let [Some(vault), Some(broker)] = &self.running {
            let (one, other) = UnixStream::pair()?;
            drop(channel::send_socket(&vault.control, &one, Purpose::Link));
            drop(channel::send_socket(&broker.control, &other, Purpose::Link));
        }
        Ok(())
    }
}

/// The monitor goes first and the vault last, so that each can still finish what it was given.
impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.monitor = None;
        for Running { child, control, .. } in self.running.iter_mut().rev().flatten() {
            drop(control.shutdown(Shutdown::Write));
            process::await_end(child);
        }
    }
}
