//! What a driver needs of a vault, wherever that runs.

use alloc::{string::String, vec::Vec};

use crate::admin::{Answer, Command, Denied};
use crate::{Fault, Host, Step, Vault};

/// A [`Vault`] in this process, or a way to one elsewhere. Each method is the vault's own.
#[allow(missing_docs)]
pub trait Backend {
    fn attach(&mut self) -> Result<(), Fault>;
    fn process(&mut self, stream: &[u8]) -> Result<usize, Fault>;
    fn tick(&mut self) -> Result<(), Fault>;
    fn admin(&mut self, command: Command) -> Result<Result<Answer, Denied>, Fault>;
    fn alarms(&mut self) -> Result<Vec<String>, Fault>;
    fn rehearse(&mut self, step: Step, repeats: u32) -> Result<(), Fault>;
    fn output(&mut self) -> &mut Vec<u8>;
}

impl<H: Host> Backend for Vault<H> {
    fn attach(&mut self) -> Result<(), Fault> {
        Vault::attach(self)
    }

    fn process(&mut self, stream: &[u8]) -> Result<usize, Fault> {
        Vault::process(self, stream)
    }

    fn tick(&mut self) -> Result<(), Fault> {
        Vault::tick(self)
    }

    fn admin(&mut self, command: Command) -> Result<Result<Answer, Denied>, Fault> {
        Vault::admin(self, command)
    }

    fn alarms(&mut self) -> Result<Vec<String>, Fault> {
        Ok(Vault::alarms(self))
    }

    fn rehearse(&mut self, step: Step, repeats: u32) -> Result<(), Fault> {
        Vault::rehearse(self, step, repeats)
    }

    fn output(&mut self) -> &mut Vec<u8> {
        Vault::output(self)
    }
}
