//! `sealmq up`: starts the vault and the broker, joins them, and restarts whichever dies.

use std::fs;
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sealmq_vault::{OutsideTls, admin};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::monitor::Monitor;
use crate::parts::{Part, Start};
use crate::process::{self, Backoff};
use crate::{Settings, Site, channel, root_key, sandbox};

/// A part that keeps dying is restarted this often at the least.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A part that has run this long counts as having recovered.
const STABLE: Duration = Duration::from_secs(1);
const TLS_LOOK: Duration = Duration::from_secs(1);
const LOOKUP_LOOK: Duration = Duration::from_secs(1);
/// How long a command that was run on the stopped site may keep the node from starting.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

enum Event {
    Ready,
    Ended(Part),
    Restart(Part),
    Tls(OutsideTls),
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
    starts: [Start; 2],
    running: [Option<Running>; 2],
    events: Sender<Event>,
}

/// Runs the node until SIGTERM or SIGINT. Each part is `program part NAME --site DIR`, which must
/// call [`Part::run`]. `ready` is called once, when the node first serves.
pub fn supervise(site: &Site, program: &Path, ready: impl FnOnce(&Settings)) -> Result<()> {
    sandbox::hide_memory()?;
    let (text, mut settings) = site.read_settings()?;
    site.load_tls(&mut settings)?;
    let start = Instant::now();
    let _claim = loop {
        match site.try_claim()? {
            Some(claim) => break claim,
            None if start.elapsed() < CLAIM_PATIENCE => thread::sleep(CLAIM_PATIENCE / 100),
            None => bail!(
                "this site is already running\nhint: see `sealmq status --site {}`",
                site.folder().display()
            ),
        }
    };
    site.make_folders()?;
    let secrets = (root_key::load(site)?, settings.vault.outside_tls.clone());
    let starts = [Some(secrets), None].map(|secrets| Start { settings: text.clone(), secrets });
    let (events, inbox) = mpsc::channel();
    let (mut signals, on_signal) = (Signals::new([SIGTERM, SIGINT])?, events.clone());
    thread::spawn(move || signals.forever().try_for_each(|_| on_signal.send(Event::Stop)));

    if settings.tls.trusted.is_some() {
        let (site, settings, events) = (site.clone(), settings.clone(), events.clone());
        thread::spawn(move || watch_tls(&site, settings, &events));
    }
    let (watched, files, on_change) = (site.clone(), inodes(sandbox::NAME_LOOKUP), events.clone());
    thread::spawn(move || watch_lookup(&watched, files, &on_change));
    let mut supervisor = Supervisor { site, program, starts, running: [None, None], events };
    let (mut ready, mut waits) =
        (Some(ready), [(); 2].map(|()| Backoff::new(LONGEST_WAIT, STABLE)));
    // It is dropped first, so that it stops while its node still serves.
    let mut _monitor = None;
    Part::ALL.into_iter().try_for_each(|part| supervisor.start(part))?;
    for event in inbox {
        match event {
            // Only the broker says so, once it has heard from the vault.
            Event::Ready => {
                let Some(ready) = ready.take() else { continue };
                _monitor = settings.web_port.map(|_| Monitor::start(site, program));
                ready(&settings);
            }
            Event::Ended(part) => {
                let Some(mut running) = supervisor.running[part as usize].take() else { continue };
                let status = running.child.wait()?;
                if ready.is_some() && status.code().is_some() {
                    bail!("the {part} could not start");
                }
                tracing::error!("the {part} ended ({status}); restarting it");
                let wait = waits[part as usize].after(running.since.elapsed());
                let events = supervisor.events.clone();
                thread::spawn(move || {
                    thread::sleep(wait);
                    events.send(Event::Restart(part))
                });
            }
            Event::Restart(part) => supervisor.start(part)?,
            Event::Tls(tls) => supervisor.starts[Part::Vault as usize]
                .secrets
                .iter_mut()
                .for_each(|(_, held)| held.clone_from(&tls)),
            Event::LookupReplaced => {
                if let Some(broker) = &supervisor.running[Part::Broker as usize] {
                    tracing::warn!(
                        "a file for name lookups was replaced and the uplink is down; stopping the broker so that it can read the new one"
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

/// Gives the vault the hospital's certificates whenever they change. Broken ones change nothing, and
/// raise an alarm.
fn watch_tls(site: &Site, settings: Settings, events: &Sender<Event>) {
    let mut current = settings.vault.outside_tls;
    loop {
        thread::sleep(TLS_LOOK);
        let latest = settings
            .tls
            .load(site.folder(), &settings.vault.host, Some(&current.cas))
            .unwrap_or_else(|error| {
                let problem =
                    format!("{error:#}; the earlier certificates stay in use until that is mended");
                OutsideTls { problem: Some(problem), ..current.clone() }
            });
        // A vault that restarts meanwhile is started with them.
        if latest != current
            && events.send(Event::Tls(latest.clone())).is_ok()
            && site.admin(&admin::Command::SetOutsideTls(latest.clone())).is_ok()
        {
            current = latest;
        }
    }
}

/// Landlock binds to files and not to names, so only a new broker can read a replaced resolv.conf.
/// A restart disconnects every client, so it waits until the uplink is down.
fn watch_lookup(site: &Site, mut readable: Vec<Option<(u64, u64)>>, events: &Sender<Event>) {
    let is_cut_off =
        || site.status().is_ok_and(|it| it.broker.uplink.is_some_and(|up| !up.connected));
    loop {
        thread::sleep(LOOKUP_LOOK);
        let latest = inodes(sandbox::NAME_LOOKUP);
        if latest != readable && is_cut_off() && events.send(Event::LookupReplaced).is_ok() {
            readable = latest;
        }
    }
}

/// The file that each path leads to now.
fn inodes(paths: &[impl AsRef<Path>]) -> Vec<Option<(u64, u64)>> {
    paths.iter().map(|path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))).collect()
}

impl Supervisor<'_> {
    fn start(&mut self, part: Part) -> Result<()> {
        let (control, theirs) = UnixStream::pair()?;
        let mut command = process::command(self.program);
        command.args(["part", &part.to_string(), "--site"]).arg(self.site.folder());
        let child = command.stdin(OwnedFd::from(theirs)).spawn();
        let child = child.with_context(|| format!("cannot run {}", self.program.display()))?;
        drop(command);
        let (mut watched, events) = (control.try_clone()?, self.events.clone());
        thread::spawn(move || {
            if watched.read_exact(&mut [0]).is_ok() {
                events.send(Event::Ready)?;
                drop(std::io::copy(&mut watched, &mut std::io::sink()));
            }
            events.send(Event::Ended(part))
        });
        // A part that has died already fails these writes, and its end is an event like any other.
        drop(channel::send(&control, &self.starts[part as usize]));
        self.running[part as usize] = Some(Running { child, control, since: Instant::now() });
        if let [Some(vault), Some(broker)] = &self.running {
            let (one, other) = UnixStream::pair()?;
            drop(channel::send_socket(&vault.control, &one));
            drop(channel::send_socket(&broker.control, &other));
        }
        Ok(())
    }
}

/// The broker goes first, so that the vault can still answer what it was last given.
impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        for Running { child, control, .. } in self.running.iter_mut().rev().flatten() {
            drop(control.shutdown(Shutdown::Write));
            process::await_end(child);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_replaced_behind_a_link_is_noticed_and_one_edited_in_place_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let [link, file, new] = ["link", "file", "new"].map(|name| folder.path().join(name));
        fs::write(&file, "a").and_then(|()| std::os::unix::fs::symlink(&file, &link)).unwrap();
        let before = inodes(&[&link]);
        fs::write(&file, "b").unwrap();
        assert_eq!(inodes(&[&link]), before);
        fs::write(&new, "c").and_then(|()| fs::rename(&new, &file)).unwrap();
        assert_ne!(inodes(&[&link]), before);
    }
}
