//! `sealmq monitor`, as a child of this process.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Result, bail};

/// A monitor. It stops when this is dropped, or when this process dies.
pub struct Process {
    /// Such as `https://127.0.0.1:8443`.
    pub address: String,
    /// Its port.
    pub port: u16,
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Process {
    /// Starts it on `port`, or with 0 on any, and waits until it is ready.
    pub fn start(program: &Path, arguments: &[&OsStr], port: u16) -> Result<Self> {
        let (mut command, log) = (Command::new(program), tempfile::NamedTempFile::new()?);
        command
            .args(["monitor", "--until-stdin-closes", "--web-port", &port.to_string()])
            .args(arguments);
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?);
        let mut process = Self { address: String::new(), port, child: command.spawn()?, log };
        let line =
            process.child.stdout.take().and_then(|out| BufReader::new(out).lines().next()?.ok());
        let Some(address) =
            line.as_deref().and_then(|line| line.strip_prefix("ready: dashboard on "))
        else {
            process.child.wait()?;
            bail!("the monitor did not start:\n{}", process.log());
        };
        (process.address, process.port) =
            (address.into(), address.rsplit(':').next().unwrap_or_default().parse()?);
        Ok(process)
    }

    /// Starts one with no site, from a reader's folder and a data folder, on any port.
    pub(crate) fn alone(program: &Path, identity: &Path, data: &Path) -> Result<Self> {
        let arguments =
            ["--identity".as_ref(), identity.as_os_str(), "--data".as_ref(), data.as_os_str()];
        Self::start(program, &arguments, 0)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has logged.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        drop(self.child.wait());
    }
}
