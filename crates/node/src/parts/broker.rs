//! The broker's process, in a node or on its own.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use sealmq_broker::{Config, Handle, Mode, Server};
use sealmq_mqtt::Stock;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::vault::CALL_EVERY;
use super::{RELOADED, Start};
use crate::channel::Purpose;
use crate::sandbox::{self, Confinement};
use crate::site::{self, STATUS_SOCKET};
use crate::{Settings, Site, VaultBackend, channel};

/// Runs an anonymous broker on a loopback port until SIGTERM or SIGINT.
pub fn run_open(
    port: u16,
    data: Option<PathBuf>,
    deny: Vec<String>,
    workers: Option<NonZeroUsize>,
    ready: impl FnOnce(SocketAddr),
) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let config = Config {
        mode: Mode::Open { deny },
        data,
        workers,
        ..Config::open((Ipv4Addr::LOCALHOST, port).into())
    };
    let broker = Server::bind(config)?.start()?;
    broker.addresses().plain.map(ready);
    serve_until(&broker, move || signals.forever().next().map_or((), drop))
}

pub(super) fn run(
    site: &Site,
    settings: &Settings,
    stocks: [Option<Stock>; 2],
    control: UnixStream,
) -> Result<()> {
    let _held = site::hold(&site.folder().join("run"))?;
    let server = Server::bind(config(site, settings, stocks))?;
    let status = site.listen(STATUS_SOCKET)?;
    sandbox::confine(Confinement::Broker(&site.broker_folder()), settings.sandbox_required)?;

    let broker = server.start()?;
    let (reporter, mut to_supervisor, linked) =
        (broker.clone(), control.try_clone()?, broker.clone());
    thread::spawn(move || {
        if reporter.wait_ready(Duration::from_secs(365 * 86_400)) {
            drop(to_supervisor.write_all(&[1]));
        }
        report(&reporter, &status);
    });
    let site = site.clone();
    serve_until(&broker, move || {
        while let Ok(Some((socket, purpose))) = channel::receive_with_purpose(&control) {
            if purpose == Purpose::Reload {
                let outcome = reload(&site, &linked, &socket);
                let answer =
                    outcome.map_or_else(|error| format!("{error:#}"), |()| RELOADED.into());
                drop((&socket).write_all(answer.as_bytes()));
            } else if let Err(error) = linked.attach_vault(socket) {
                return tracing::error!("cannot use the link to the vault: {error}");
            }
        }
    })
}

fn config(site: &Site, settings: &Settings, [ward, cloud]: [Option<Stock>; 2]) -> Config {
    let at = |port| SocketAddr::new(settings.listen, port);
    Config {
        plain: settings.plain_port.map(at),
        websocket_origins: settings.websocket_origins.clone(),
        workers: settings.workers,
        rest: if settings.vault_backend == VaultBackend::Optee {
            CALL_EVERY / 2
        } else {
            Duration::ZERO
        },
        limits: settings.limits.clone(),
        retention: settings.retention.clone(),
        ward,
        cloud,
        ..Config::sealed(site.broker_folder(), at(settings.vault.port))
    }
}

fn reload(site: &Site, broker: &Handle, socket: &UnixStream) -> Result<()> {
    let Start { settings, stocks, .. } = channel::receive(socket)?;
    Ok(broker.reload(&config(site, &Settings::parse(&settings)?, stocks))?)
}

/// Stops the broker cleanly once `wait` returns, unless it has failed before.
fn serve_until(broker: &Handle, wait: impl FnOnce() + Send + 'static) -> Result<()> {
    let (ended, outcome) = std::sync::mpsc::channel();
    let (stopper, watcher, failed) = (broker.clone(), broker.clone(), ended.clone());
    thread::spawn(move || {
        wait();
        ended.send(stopper.stop())
    });
    thread::spawn(move || watcher.wait().map_err(|error| failed.send(Err(error))));
    Ok(outcome.recv()??)
}

fn report(broker: &Handle, listener: &UnixListener) {
    for mut client in listener.incoming().flatten() {
        // Whoever asked may have gone.
        drop(serde_json::to_vec(&broker.status()).map(|status| client.write_all(&status)));
    }
}
