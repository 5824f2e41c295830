//! The vault's process: one thread between the broker's link and the admin socket.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sealmq_mqtt::Buffer;
use sealmq_seal::Secret;

use crate::admin::Request;
use crate::sandbox::{self, Confinement};
use crate::site::ADMIN_SOCKET;

use crate::{Settings, Site, VaultBackend, channel, site};

const TICK: Duration = Duration::from_secs(1);
const READ: usize = 512 << 10;
/// Emptied buffers keep no more room than this, so that one image does not pin 16 MB for good.
const KEPT_BUFFER: usize = 8 << 20;
/// Readings wait while a command is read or answered, so a stalled one is cut off.
const ADMIN_PATIENCE: Duration = Duration::from_secs(2);

/// A call into OP-TEE, its signature and the broker's sync cost as much as many readings, so what
/// comes within this of the last call waits for the next. An idle node and a backlog do not wait.
pub(super) const CALL_EVERY: Duration = Duration::from_millis(100);
const FULL_CALL: usize = 64 << 10;

pub(super) fn run(
    site: &Site,
    settings: &Settings,
    root: Secret,
    control: &UnixStream,
) -> Result<()> {
    let in_optee = settings.vault_backend == VaultBackend::Optee;
    // Otherwise the storage holds the folder.
    let _held = in_optee.then(|| site::hold(&site.vault_folder())).transpose()?;
    let (mut vault, storage) = site.start_vault(root.clone(), settings)?;
    let admin = site.listen(ADMIN_SOCKET)?;
    let confinement = if in_optee { Confinement::OpteeVault } else { Confinement::Vault };
    sandbox::confine(confinement, settings.sandbox_required)?;

    let (mut link, mut incoming) = (None::<UnixStream>, Buffer::default());
    let (mut next_tick, mut alarms) = (Instant::now(), Vec::new());
    let mut next_call = Instant::now();
    loop {
        let mut sources = [
            PollFd::new(control, PollFlags::IN),
            PollFd::new(&admin, PollFlags::IN),
            PollFd::new(link.as_ref().unwrap_or(control), PollFlags::IN),
        ];
        let timeout = Timespec::try_from(next_tick.saturating_duration_since(Instant::now()))?;
        rustix::io::retry_on_intr(|| poll(&mut sources, Some(&timeout)))?;
        let [relinked, commanded, sent] = sources.map(|source| !source.revents().is_empty());
        if relinked {
            let Some(socket) = channel::receive_socket(control)? else { return Ok(()) };
            rustix::net::sockopt::set_socket_send_buffer_size(&socket, KEPT_BUFFER)?;
            link = Some(socket);
            incoming.clear();
            vault.attach()?;
        } else if let Some(socket) = link.as_mut().filter(|_| sent) {
            if in_optee {
                std::thread::sleep(next_call.saturating_duration_since(Instant::now()));
            }
            match socket.read(incoming.spare(READ)) {
                Ok(len @ 1..) => incoming.advance(len),
                _ => link = None,
            }
            if in_optee && incoming.as_slice().len() < FULL_CALL {
                next_call = Instant::now() + CALL_EVERY;
            }
            let used = vault.process(incoming.as_slice())?;
            incoming.consume(used);
            incoming.release(KEPT_BUFFER);
        }
        if Instant::now() >= next_tick {
            next_tick = Instant::now() + TICK;
            vault.tick()?;
            let raised = std::mem::replace(&mut alarms, vault.alarms()?);
            alarms
                .iter()
                .filter(|alarm| !raised.contains(alarm))
                .for_each(|alarm| tracing::warn!("{alarm}"));
        }
        let request = commanded.then(|| admin.accept().ok()).flatten().and_then(|(client, _)| {
            client
                .set_read_timeout(Some(ADMIN_PATIENCE))
                .and(client.set_write_timeout(Some(ADMIN_PATIENCE)))
                .ok()?;
            Some((channel::receive(&client).ok()?, client))
        });
        let answer = match request {
            Some((Request::Command(command), client)) => Some((vault.admin(command)?, client)),
            Some((Request::Records, client)) => {
                let records =
                    storage.as_ref().ok_or_else(|| "the records are in OP-TEE".to_owned());
                let records =
                    records.and_then(|it| it.snapshot().map_err(|fault| fault.to_string()));
                drop(channel::send(&client, &records));
                None
            }
            Some((Request::Derived(purpose), client)) => {
                drop(channel::send(&client, &crate::root_key::derive(&root, &purpose)));
                None
            }
            None => None,
        };
        // The broker hears first, so a revocation is on its way when the command returns.
        if link.as_mut().is_some_and(|socket| socket.write_all(vault.output()).is_err()) {
            link = None;
        }
        vault.output().clear();
        vault.output().shrink_to(KEPT_BUFFER);
        if let Some((answer, client)) = answer {
            drop(channel::send(&client, &answer));
        }
    }
}
