//! Getting an administrator's command to the vault, whether or not the node is running.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use sealmq_seal::Secret;
use sealmq_tee::Start;
use sealmq_vault::admin::{Answer, Command, Denied, MemberInfo};
use sealmq_vault::{Backend, Vault};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::site::ADMIN_SOCKET;
use crate::storage::{Records, Storage};
use crate::{Settings, Site, VaultBackend, channel, root_key};

/// How long to wait for a vault that is starting, or for the authority's answer.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(5);

/// What comes in on the admin socket.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// For the vault. The reply is a `Result<Answer, Denied>`.
    Command(Command),
    /// For its driver, which alone can read the file while it runs. The reply is a
    /// `Result<Records, String>`.
    Records,
    /// For its driver too, which has the root key when its store cannot be asked. The reply is a
    /// `Secret`.
    Derived(String),
}

/// The way to the vault's state.
enum Way {
    Running(UnixStream),
    /// Holds the claim that keeps the node from starting meanwhile.
    Stopped(File),
}

impl Site {
    /// Carries out a command. A refusal is an error that holds a [`Denied`].
    pub fn admin(&self, command: &Command) -> Result<Answer> {
        let (start, request) = (Instant::now(), Request::Command(command.clone()));
        loop {
            let stream = match self.reach()? {
                Way::Running(stream) => stream,
                Way::Stopped(_claim) => return self.admin_stopped(command),
            };
            let asked = Instant::now();
            match ask::<Result<Answer, Denied>>(&stream, &request)?? {
                Answer::Pending if start.elapsed() > patience(command) => bail!(
                    "{}\nhint: see the uplink in `sealmq status`, then run the same command again",
                    unanswered(command)
                ),
                // A long command is asked less often, to leave the vault time for readings.
                Answer::Pending => sleep(PAUSE.max(4 * asked.elapsed())),
                answer => return Ok(answer),
            }
        }
    }

    /// The site's identities, revoked ones included, or only those that have had `name`.
    pub fn members(&self, name: Option<String>) -> Result<Vec<MemberInfo>> {
        let Answer::Members(members) = self.admin(&Command::List(name))? else {
            bail!("the vault gave no list")
        };
        Ok(members)
    }

    /// A key for `purpose`, from which the root key cannot be worked out. It outlives a move of the
    /// root key and a restore, and a running node gives it without asking the key's store.
    pub fn derived_key(&self, purpose: &str) -> Result<Secret> {
        match self.reach()? {
            Way::Running(stream) => ask(&stream, &Request::Derived(purpose.into())),
            Way::Stopped(_claim) => Ok(root_key::derive(&root_key::load(self)?, purpose)),
        }
    }

    /// Opens a stopped node's vault with these settings, as a benchmark does.
    pub fn open_vault(&self, settings: &Settings) -> Result<Box<dyn Backend>> {
        Ok(self.start_vault(root_key::load(self)?, settings)?.0)
    }

    /// Opens the vault where the settings put it. One in this process comes with its storage.
    pub(crate) fn start_vault(
        &self,
        root: Secret,
        settings: &Settings,
    ) -> Result<(Box<dyn Backend>, Option<Storage>)> {
        if settings.vault_backend == VaultBackend::Optee {
            let mut vault = root_key::optee::session(root)?;
            vault.start(settings.vault.clone(), Start::Open)?;
            return Ok((Box::new(vault), None));
        }
        let storage = Storage::open(&self.vault_folder(), false)?;
        Ok((Box::new(Vault::open(storage.clone(), root, settings.vault.clone())?), Some(storage)))
    }

    /// The vault's records at one moment.
    pub(crate) fn records(&self) -> Result<Records> {
        match self.reach()? {
            Way::Running(stream) => {
                ask::<Result<Records, String>>(&stream, &Request::Records)?.map_err(Error::msg)
            }
            Way::Stopped(_claim) => Ok(Storage::open(&self.vault_folder(), false)?.snapshot()?),
        }
    }

    fn reach(&self) -> Result<Way> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if let Ok(stream) = self.connect(ADMIN_SOCKET) {
                return Ok(Way::Running(stream));
            } else if let Some(claim) = self.try_claim()? {
                return Ok(Way::Stopped(claim));
            }
            sleep(PAUSE);
        }
        bail!("the node is running, but its vault does not answer\nhint: see the node's log")
    }

    /// What the vault would have sent its broker is dropped: it says it all again at the next start.
    fn admin_stopped(&self, command: &Command) -> Result<Answer> {
        let (root, mut settings) = (root_key::load(self)?, self.settings()?);
        // These put the CAs on a token or a card.
        if matches!(
            command,
            Command::Add(_) | Command::AddAt(..) | Command::Change { .. } | Command::Rotate(_)
        ) {
            self.load_tls(&mut settings)?;
        }
        let (mut vault, _) = self.start_vault(root, &settings)?;
        match vault.admin(command.clone())?? {
            Answer::Pending => {
                bail!("{}\nhint: start this node with `sealmq up` first", unanswered(command))
            }
            answer => Ok(answer),
        }
    }
}

fn unanswered(command: &Command) -> String {
    match command {
        Command::AddAt(gateway, _) => format!("this needs {gateway}, which has not answered"),
        _ => "this needs the site's authority, which has not answered".into(),
    }
}

/// A gateway issues a long list's tokens a few at a time.
fn patience(command: &Command) -> Duration {
    match command {
        Command::AddAt(_, members) => PATIENCE + Duration::from_millis(100) * members.len() as u32,
        _ => PATIENCE,
    }
}

fn ask<T: DeserializeOwned>(stream: &UnixStream, request: &Request) -> Result<T> {
    channel::ask(stream, request).map_err(|error| {
        anyhow!("the vault stopped before it answered: {error}\nhint: see the node's log")
    })
}
