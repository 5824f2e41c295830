//! Checks of the machine: ports, permissions, disk, sandbox and limits.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use rustix::process::{Resource, geteuid, getrlimit};

use super::{Findings, Level};
use crate::sandbox::{self, Confinement};
use crate::{Settings, Side, Site, root_key};

/// With less, the log cannot start a new segment.
const LEAST_DISK: u64 = 100_000_000;

impl Findings {
    /// A running node holds its own ports, so then they are only compared.
    pub(super) fn ports(&mut self, settings: &Settings, running: bool) {
        let at = |port| SocketAddr::new(settings.listen, port);
        let ports = [
            ("tls_port", Some(at(settings.vault.port))),
            ("plain_port", settings.plain_port.map(at)),
            ("web_port", settings.web_port.map(at)),
            ("metrics_port", settings.metrics),
        ];
        let ports: Vec<_> = ports.into_iter().filter_map(|(key, it)| Some((key, it?))).collect();
        for (index, (key, address)) in ports.iter().enumerate() {
            let twin = ports[..index].iter().find(|(_, other)| other.port() == address.port());
            let hint = format!("hint: set another {key} in sealmq.toml");
            let outcome = match twin {
                Some((other, _)) => {
                    Err(anyhow!("{key} and {other} are both {}\n{hint}", address.port()))
                }
                None if running => Ok(()),
                None => TcpListener::bind(address).map(drop).map_err(|error| {
                    anyhow!("cannot listen on {address}: {error}\n{hint}, or stop what uses it")
                }),
            };
            let state = if running { "not tried while the node runs" } else { "free" };
            self.need("ports", outcome, &format!("{key} {address} is {state}"));
        }
    }

    pub(super) fn permissions(&mut self, site: &Site, settings: &Settings) {
        let before = self.0.len();
        let owner = fs::metadata(site.folder()).map_or(0, |folder| folder.uid());
        if owner != geteuid().as_raw() {
            let text = format!(
                "the site belongs to user {owner}, whose rights may differ\nhint: run sealmq's commands as that user"
            );
            self.add(Level::Warning, "permissions", &text);
        }
        let stocks = Side::BOTH.map(|side| side.of(settings));
        let secrets = stocks.iter().flat_map(|it| [it.key.clone(), it.password_file.clone()]);
        let secrets = secrets.chain([settings.tls.listener.clone().map(|(_, key)| key)]).flatten();
        // A key from elsewhere may be shared through a group; the node's own files may not.
        let own =
            [root_key::FILE, "vault", "broker", "run"].map(|name| (name.into(), 0o077, "go="));
        let settings_file = (crate::site::SETTINGS.into(), 0o022, "go-w");
        for (path, mask, cure) in
            secrets.map(|path| (path, 0o007, "o=")).chain(own).chain([settings_file])
        {
            let path = site.folder().join(path);
            let (shown, Ok(file)) = (path.display(), fs::metadata(&path)) else { continue };
            let problem = if file.mode() & mask != 0 {
                format!("{shown} is open to other users\nhint: run `chmod {cure} {shown}`")
            } else if mask == 0o077 && file.uid() != owner {
                format!("{shown} is not the site's owner's\nhint: run `chown -R {owner} {shown}`")
            } else {
                continue;
            };
            self.add(Level::Problem, "permissions", &problem);
        }
        if self.0.len() == before {
            self.add(Level::Ok, "permissions", "keys and data are closed to other users");
        }
    }

    pub(super) fn disk(&mut self, site: &Site, settings: &Settings) {
        let (folder, size) = (site.broker_folder(), |bytes| ByteSize(bytes).display().si());
        let free = rustix::fs::statvfs(&folder).or_else(|_| rustix::fs::statvfs(site.folder()));
        let free = free.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let files = fs::read_dir(&folder).into_iter().flatten().flatten();
        let used: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        let growth = settings.retention.max_bytes.saturating_sub(used);
        let text = format!("{} is free, and the log may grow by {}", size(free), size(growth));
        let hint =
            "hint: make room, or lower max_size under [log]; a full disk holds publishers back";
        match free {
            ..LEAST_DISK => self.add(Level::Problem, "disk", &format!("{text}\n{hint}")),
            _ if free < growth => self.add(Level::Warning, "disk", &format!("{text}\n{hint}")),
            _ => self.add(Level::Ok, "disk", &text),
        }
    }

    /// Confinement holds only the thread that asks for it.
    pub(super) fn sandbox(&mut self, site: &Site, settings: &Settings) {
        let folder = site.folder().to_owned();
        let trial = thread::spawn(move || sandbox::confine(Confinement::Broker(&folder), true));
        let outcome = trial.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let bad = if settings.sandbox_required { Level::Problem } else { Level::Warning };
        self.judge(bad, "sandbox", outcome, "the kernel has seccomp and Landlock");
    }

    pub(super) fn open_files(&mut self, settings: &Settings) {
        let (most, wanted) = (getrlimit(Resource::Nofile).maximum, settings.limits.connections);
        let enough = || -> Result<()> {
            ensure!(
                most.is_none_or(|most| most > wanted as u64),
                "this user may open {} files, and the settings allow {wanted} connections\nhint: raise `ulimit -Hn`, or lower connections under [limits]",
                most.unwrap_or_default()
            );
            Ok(())
        };
        self.judge(
            Level::Warning,
            "open files",
            enough(),
            &format!("enough for {wanted} connections"),
        );
    }
}
