//! Nodes whose vault is in a TEE. With `SEALMQ_TEE_RELAY=ADDRESS` that is every node, and the TEE is
//! the real trusted application behind that relay. Otherwise it is the same service in this process.

use std::cell::{Cell, RefCell};
use std::net::TcpStream;
use std::rc::Rc;

use sealmq_seal::{OsRandom, Secret};
use sealmq_tee::{MemoryPlatform, Port, Remote, Service};
use sealmq_vault::Fault;

use super::Seeded;

const RELAY: &str = "SEALMQ_TEE_RELAY";

thread_local! {
    static WANTED: Cell<bool> = Cell::new(std::env::var_os(RELAY).is_some());
}

/// A node's session, and its vault's name.
#[derive(Clone)]
pub struct Tee(Rc<Session>);

struct Session {
    port: RefCell<Box<dyn Port>>,
    handle: Secret,
}

/// Makes nodes in this process, for a test that restores their records or administers a gateway.
pub fn outside_tee<T>(make: impl FnOnce() -> T) -> T {
    placed(false, make)
}

pub fn inside_tee<T>(make: impl FnOnce() -> T) -> T {
    placed(true, make)
}

impl Tee {
    /// The session for a new node, if that is to be in a TEE.
    pub fn if_wanted() -> Option<Self> {
        let port = || -> Box<dyn Port> {
            match std::env::var(RELAY) {
                Ok(address) => Box::new(TcpStream::connect(address).unwrap()),
                _ => Box::new(in_memory()),
            }
        };
        let session = || Session { port: port().into(), handle: Secret::generate(&mut OsRandom) };
        WANTED.get().then(|| Self(Rc::new(session())))
    }

    pub fn remote(&self, clock: &Rc<Cell<u64>>) -> Remote {
        let clock = clock.clone();
        Remote::new(Box::new(self.clone()), self.0.handle.clone(), move || clock.get())
    }
}

/// Secure storage slows down as it fills.
impl Drop for Session {
    fn drop(&mut self) {
        let port = self.port.replace(Box::new(in_memory()));
        drop(Remote::new(port, self.handle.clone(), || 0).erase());
    }
}

impl Port for Tee {
    fn call(&mut self, input: &[u8]) -> Result<Vec<u8>, Fault> {
        self.0.port.borrow_mut().call(input)
    }
}

fn in_memory() -> impl Port {
    Service::new(MemoryPlatform { disk: Rc::default(), random: Seeded })
}

fn placed<T>(in_tee: bool, make: impl FnOnce() -> T) -> T {
    let usual = WANTED.replace(in_tee);
    let made = make();
    WANTED.set(usual);
    made
}
