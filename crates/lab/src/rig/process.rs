//! A child process that has nothing to save.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Child;

use anyhow::Result;

use super::wait_for;

/// A process that is killed when this is dropped.
pub(crate) struct Process(pub Child);

impl Process {
    /// Waits until it listens on a loopback port or has ended, and says which.
    pub fn listens(&mut self, port: u16) -> Result<bool> {
        wait_for(|| match self.0.try_wait() {
            Ok(None) => TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok().map(|_| true),
            _ => Some(false),
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}
