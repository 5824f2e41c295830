//! Someone else's broker, for a throw-away site to use.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sealmq_mqtt::Stock;
use tempfile::TempDir;

use super::{Process, free_port};

/// A broker that knows nothing of sealing, on a loopback port. It is killed when this is dropped.
pub struct OtherBroker {
    /// Its port.
    pub port: u16,
    /// Its working folder, which holds its settings and its log.
    pub folder: TempDir,
    command: Command,
    child: Option<Process>,
}

impl OtherBroker {
    /// Mosquitto as it comes, but for letting in anonymous clients.
    pub fn mosquitto() -> Result<Self> {
        Self::mosquitto_with(|port, _| {
            Ok(format!("listener {port} 127.0.0.1\nallow_anonymous true"))
        })
    }

    /// Mosquitto with the configuration that `settings` makes from its port and its folder.
    pub fn mosquitto_with(settings: impl FnOnce(u16, &Path) -> Result<String>) -> Result<Self> {
        Self::start(|port, folder| {
            // Under root it would otherwise become a user who cannot read the folder.
            let (file, text) = (folder.join("mosquitto.conf"), settings(port, folder)?);
            fs::write(&file, format!("user root\n{text}\n"))?;
            // Debian keeps it where an ordinary user's PATH does not look.
            let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
            let mut command = Command::new("mosquitto");
            command.env("PATH", path).arg("-c").arg(file);
            Ok(command)
        })
    }

    /// `sealmq broker --open`, with its log in the `data` folder of [`folder`](Self::folder).
    pub fn open(program: &Path) -> Result<Self> {
        Self::start(|port, _| {
            let mut command = Command::new(std::path::absolute(program)?);
            command.args(["broker", "--open", &port.to_string(), "--data", "data"]);
            Ok(command)
        })
    }

    /// How an anonymous client reaches it over plain TCP.
    pub fn stock(&self) -> Stock {
        Stock::new("127.0.0.1", self.port)
    }

    /// Ends it with SIGKILL, if it runs.
    pub fn kill(&mut self) {
        self.child = None;
    }

    /// Kills it if it runs, starts it, and waits until it listens.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let log = File::options().create(true).append(true).open(self.folder.path().join("log"))?;
        let spawned = self.command.stdout(log.try_clone()?).stderr(log).spawn();
        let program = self.command.get_program().display();
        let child =
            self.child.insert(Process(spawned.with_context(|| format!("cannot run {program}"))?));
        ensure!(child.listens(self.port)?, "{program} did not start:\n{}", self.log());
        Ok(())
    }

    /// What it has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn start(command: impl FnOnce(u16, &Path) -> Result<Command>) -> Result<Self> {
        let (port, folder) = (free_port()?, tempfile::Builder::new().prefix("sealmq-").tempdir()?);
        let mut command = command(port, folder.path())?;
        command.current_dir(folder.path()).stdin(Stdio::null());
        let mut broker = Self { port, folder, command, child: None };
        broker.restart().map(|()| broker)
    }
}

impl Drop for OtherBroker {
    fn drop(&mut self) {
        self.kill();
    }
}
