//! The normal world's side: a vault that is reached by calls.

use sealmq_seal::Secret;
use sealmq_seal::enrol::Token;
use sealmq_vault::admin::{Answer, Command, Denied};
use sealmq_vault::{Backend, Fault, Settings, Step};
use sealmq_wire::{Micros, link};

use crate::calls::{self, Call, Reply, Start};
use crate::{MAX_CALL, MAX_ENVELOPE, Platform, Service};

/// A call takes no more items than this, unless one alone is longer.
const FULL_CALL: usize = 128 << 10;

/// A way to one session's [`Service`].
pub trait Port {
    /// Gives the answer to `input`.
    fn call(&mut self, input: &[u8]) -> Result<Vec<u8>, Fault>;
}

/// A vault in the secure world.
pub struct Remote {
    port: Box<dyn Port>,
    clock: Box<dyn Fn() -> Micros>,
    /// The vault's name in secure storage.
    handle: Secret,
    out: Vec<u8>,
}

impl Remote {
    /// Stands for the vault that `handle` names, which is not yet started.
    pub fn new(port: Box<dyn Port>, handle: Secret, clock: impl Fn() -> Micros + 'static) -> Self {
        Self { port, clock: Box::new(clock), handle, out: Vec::new() }
    }

    /// Has a gateway's keys made inside, and gives its request to enrol. Asking again gives the same.
    pub fn claim(&mut self, token: &Token) -> Result<Vec<u8>, Fault> {
        match self.call(&[], Call::Claim(self.handle.clone(), Box::new(token.clone())))? {
            Reply::Claim(request) => Ok(request),
            _ => Err(mismatch()),
        }
    }

    /// Opens or makes the vault.
    pub fn start(&mut self, settings: Settings, start: Start) -> Result<(), Fault> {
        self.call(&[], Call::Start(self.handle.clone(), Box::new(settings), start)).map(drop)
    }

    /// Removes the vault from secure storage, for good.
    pub fn erase(&mut self) -> Result<(), Fault> {
        self.call(&[], Call::Erase(self.handle.clone())).map(drop)
    }

    fn call(&mut self, items: &[u8], call: Call) -> Result<Reply, Fault> {
        let mut input = items.to_vec();
        calls::append(&mut input, &((self.clock)(), call));
        if input.len() > MAX_CALL {
            return Err(Fault::Tee(format!(
                "a call to the trusted application may have at most {MAX_CALL} bytes\nhint: trust \
                 fewer CAs under [tls]"
            )));
        }
        let output = self.port.call(&input)?;
        match calls::split(&output).map_err(|_| mismatch())? {
            (_, Reply::Failed(why)) => Err(Fault::Tee(why)),
            (frames, reply) => {
                self.out.extend_from_slice(frames);
                Ok(reply)
            }
        }
    }

    /// The vault takes fewer than it is offered when its answers fill its room.
    fn hand_over(&mut self, items: &mut Vec<u8>) -> Result<(), Fault> {
        while !items.is_empty() {
            match self.call(items, Call::Process)? {
                Reply::Took(len) if (1..=items.len()).contains(&len) => drop(items.drain(..len)),
                _ => return Err(mismatch()),
            }
        }
        Ok(())
    }
}

impl Backend for Remote {
    fn attach(&mut self) -> Result<(), Fault> {
        self.out.clear();
        self.call(&[], Call::Attach).map(drop)
    }

    /// The items of many frames go in one call, since a call costs as much as several readings.
    fn process(&mut self, stream: &[u8]) -> Result<usize, Fault> {
        let (mut used, mut batch) = (0, Vec::new());
        while let Some((mut items, len)) =
            link::frame(&stream[used..], link::MAX_REQUEST).map_err(Fault::Link)?
        {
            used += len;
            while !items.is_empty() {
                let (topic, payload) = link::take_item(&mut items).map_err(Fault::Link)?;
                // One byte too many is enough for the vault to refuse it.
                let payload = &payload[..payload.len().min(MAX_ENVELOPE + 1)];
                if batch.len() + payload.len() > FULL_CALL {
                    self.hand_over(&mut batch)?;
                }
                link::put_item(&mut batch, topic, &[payload]);
            }
        }
        self.hand_over(&mut batch).map(|()| used)
    }

    fn tick(&mut self) -> Result<(), Fault> {
        self.call(&[], Call::Tick).map(drop)
    }

    fn admin(&mut self, command: Command) -> Result<Result<Answer, Denied>, Fault> {
        // The vault would refuse it, if it could be sent at all.
        if sealmq_wire::versioned::encode(&command).len() > MAX_ENVELOPE {
            return Ok(Err(Denied::TooMany(crate::MAX_ADDED)));
        }
        match self.call(&[], Call::Admin(Box::new(command)))? {
            Reply::Answer(answer) => Ok(*answer),
            _ => Err(mismatch()),
        }
    }

    fn alarms(&mut self) -> Result<Vec<String>, Fault> {
        match self.call(&[], Call::Alarms)? {
            Reply::Alarms(alarms) => Ok(alarms),
            _ => Err(mismatch()),
        }
    }

    fn rehearse(&mut self, step: Step, repeats: u32) -> Result<(), Fault> {
        self.call(&[], Call::Rehearse(step, repeats)).map(drop)
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.out
    }
}

/// A service in this process, for tests.
impl<P: Platform> Port for Service<P> {
    fn call(&mut self, input: &[u8]) -> Result<Vec<u8>, Fault> {
        Ok(Service::call(self, input))
    }
}

fn mismatch() -> Fault {
    Fault::Tee(
        "the trusted application's answer is unusable\nhint: build it from the same release as sealmq"
            .into(),
    )
}
