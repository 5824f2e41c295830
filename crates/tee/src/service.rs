//! The secure world's side: one session's vault, and what the normal world may ask of it.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::{format, vec::Vec};
use core::cell::Cell;
use core::mem;
use core::num::NonZeroUsize;

use sealmq_seal::enrol::{Keyring, Membership, Token};
use sealmq_seal::{Random, Secret};
use sealmq_vault::admin::{Answer, Command, Denied};
use sealmq_vault::{Fault, Founding, Host, Settings, Vault};
use sealmq_wire::access::Role;
use sealmq_wire::message::Claim;
use sealmq_wire::{Micros, SECOND, policy, versioned};

use crate::calls::{self, Call, Reply, Request, Start};
use crate::store::Store;
use crate::{MAX_ADDED, MAX_CACHED_KEYS, MAX_ENVELOPE, MAX_PAYLOAD, MAX_POLICY, Platform};

/// The record of a gateway's place and keys, from its claim until its welcome.
const JOINING: &str = "joining";
/// Epochs and certificates count seconds in 32 bits. This is in 2096.
const LATEST: Micros = 4_000_000_000 * SECOND;

/// One session with the normal world. Nothing that it is given is trusted.
pub struct Service<P: Platform> {
    platform: P,
    clock: Rc<Cell<Micros>>,
    vault: Option<Box<Vault<SecureHost<P>>>>,
}

struct SecureHost<P: Platform> {
    store: Store<P>,
    clock: Rc<Cell<Micros>>,
}

impl<P: Platform> Service<P> {
    /// A session with no vault open.
    pub fn new(platform: P) -> Self {
        Self { platform, clock: Rc::default(), vault: None }
    }

    /// Answers a call. `input` must be a copy that the normal world cannot reach, of at most
    /// [`MAX_CALL`](crate::MAX_CALL) bytes.
    pub fn call(&mut self, input: &[u8]) -> Vec<u8> {
        let request = calls::split::<Request>(input).map_err(|error| {
            failed(
                &format!("the call is unusable: {error}"),
                "build it from the same release as sealmq",
            )
        });
        let reply = request.and_then(|(items, (now, call))| {
            self.clock.set(now.min(LATEST));
            self.carry_out(call, items)
        });
        let reply = reply.unwrap_or_else(|fault| {
            self.vault = None;
            Reply::Failed(fault.to_string())
        });
        let mut output = self.vault.as_mut().map_or(Vec::new(), |vault| mem::take(vault.output()));
        calls::append(&mut output, &reply);
        output
    }

    fn carry_out(&mut self, call: Call, items: &[u8]) -> Result<Reply, Fault> {
        if matches!(call, Call::Claim(..) | Call::Start(..) | Call::Erase(_)) {
            self.vault = None;
        }
        match (call, &mut self.vault) {
            (Call::Claim(handle, token), _) => {
                return self.claim(&handle, &token).map(Reply::Claim);
            }
            (Call::Start(handle, settings, start), _) => {
                self.vault = Some(Box::new(self.start(&handle, fitted(*settings), start)?));
            }
            (Call::Erase(handle), _) => Store::erase(&self.platform, &handle)?,
            (_, None) => return Err(failed("no vault is open", "start the node again")),
            (Call::Attach, Some(vault)) => vault.attach()?,
            (Call::Process, Some(vault)) => {
                return vault.process_within(items, MAX_ENVELOPE).map(Reply::Took);
            }
            (Call::Tick, Some(vault)) => vault.tick()?,
            (Call::Alarms, Some(vault)) => return Ok(Reply::Alarms(vault.alarms())),
            (Call::Admin(command), Some(vault)) => {
                return Ok(Reply::Answer(Box::new(admin(vault, *command)?)));
            }
            (Call::Rehearse(step, repeats), Some(vault)) => {
                vault.rehearse(step.within(MAX_PAYLOAD), repeats)?;
            }
        }
        Ok(Reply::Done)
    }

    /// The keys are bound to the first token, so that no other site can have the use of them.
    fn claim(&mut self, handle: &Secret, token: &Token) -> Result<Vec<u8>, Fault> {
        let mut store = Store::open_or_create(self.platform.clone(), handle)?;
        if store.names().next().is_none() {
            let joining = (&token.membership, Keyring::generate(&mut self.platform));
            store.commit([(JOINING.into(), Some(versioned::encode(&joining)))].into())?;
        }
        let (membership, _, claim) = joining(&mut store)?;
        if membership != token.membership {
            return Err(failed("these keys were made for another token", "use a new folder"));
        }
        Ok(versioned::encode(&token.secret.request(&membership.site, claim)))
    }

    fn start(
        &self,
        handle: &Secret,
        settings: Settings,
        start: Start,
    ) -> Result<Vault<SecureHost<P>>, Fault> {
        let platform = self.platform.clone();
        let store = match start {
            Start::Authority(_) => Some(Store::open_or_create(platform, handle)?),
            _ => Store::open(platform, handle)?,
        };
        let mut store = store.ok_or_else(|| {
            let hint = "a node in the TEE runs only on the machine that made it; check that \
                        tee-supplicant has its own folder, or revoke this node and add it again";
            failed("its secure storage does not hold this node's vault", hint)
        })?;
        let exists = store.names().any(|name| name != JOINING);
        let founding = match start {
            // A welcome comes twice if `init` failed after the first.
            Start::Open | Start::Welcome(_) if exists => None,
            Start::Authority(name) if !exists && policy::is_valid_name(&name) => {
                Some(Founding::Authority { name })
            }
            Start::Welcome(answer) => Some(welcomed(&mut store, &answer)?),
            _ => return Err(failed("the vault cannot be started so", "run `sealmq init` again")),
        };
        let (root, host) = (store.root.clone(), SecureHost { store, clock: self.clock.clone() });
        match founding {
            Some(founding) => Vault::create(host, root, settings, founding),
            None => Vault::open(host, root, settings),
        }
    }
}

/// A gateway's administrator may be the attacker, and so gets no token and no say in the policy. An
/// authority has nobody above it, and must take its administrator's word.
fn admin<H: Host>(vault: &mut Vault<H>, command: Command) -> Result<Result<Answer, Denied>, Fault> {
    let command = match (command, vault.authority_above()) {
        (Command::Reload(settings), _) => Command::Reload(Box::new(fitted(*settings))),
        (Command::Add(members) | Command::AddAt(_, members), None) if members.len() > MAX_ADDED => {
            return Ok(Err(Denied::TooMany(MAX_ADDED)));
        }
        (command, None)
        | (
            command @ (Command::List(_)
            | Command::Status
            | Command::Rotate(_)
            | Command::SetOutsideTls(_)),
            _,
        ) => command,
        (Command::SetChannel(_) | Command::SetFailover(_), Some((_, authority))) => {
            return Ok(Err(Denied::NotAuthority(authority)));
        }
        (_, Some((node, authority))) => return Ok(Err(Denied::InTee { node, authority })),
    };
    vault.admin(command)
}

fn fitted(settings: Settings) -> Settings {
    let most = const { NonZeroUsize::new(MAX_CACHED_KEYS).unwrap() };
    Settings { cached_keys: settings.cached_keys.min(most), ..settings }
}

fn joining<P: Platform>(store: &mut Store<P>) -> Result<(Membership, Keyring, Claim), Fault> {
    let record = store.load(JOINING)?.and_then(|record| versioned::decode(&record).ok());
    let (membership, keyring): (Membership, Keyring) =
        record.ok_or_else(|| failed("this vault is not joining a site", "use a new folder"))?;
    let keys = keyring.public(&keyring.wrapping());
    let claim = Claim { id: membership.id, role: Role::Gateway, keys };
    Ok((membership, keyring, claim))
}

fn welcomed<P: Platform>(store: &mut Store<P>, answer: &[u8]) -> Result<Founding, Fault> {
    let (membership, keyring, claim) = joining(store)?;
    let welcome = membership.open_welcome(&claim, answer).map_err(|refusal| {
        failed(&format!("the welcome was refused: {refusal}"), "run the same command again")
    })?;
    let policy =
        welcome.policy.filter(|policy| policy.body.len() <= MAX_POLICY).ok_or_else(|| {
            let problem = format!("the site's policy is over {} KiB", MAX_POLICY >> 10);
            failed(&problem, "split the site in two, or use the process vault")
        })?;
    Ok(Founding::Gateway { membership: Box::new(membership), keyring, card: welcome.card, policy })
}

fn failed(problem: &str, hint: &str) -> Fault {
    Fault::Tee(format!("the trusted application says that {problem}\nhint: {hint}"))
}

impl<P: Platform> Random for SecureHost<P> {
    fn fill(&mut self, out: &mut [u8]) {
        self.store.platform.fill(out);
    }
}

impl<P: Platform> Host for SecureHost<P> {
    const MAX_POLICY: usize = MAX_POLICY;

    fn now(&self) -> Micros {
        self.clock.get()
    }

    fn load(&mut self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        self.store.load(name)
    }

    fn commit(&mut self, changes: BTreeMap<String, Option<Vec<u8>>>) -> Result<(), Fault> {
        self.store.commit(changes)
    }
}
