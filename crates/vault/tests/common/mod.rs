//! Vaults in memory with a clock that is moved by hand. The tests play the broker.

#![allow(dead_code, unused_imports)]

mod tee;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use sealmq_client::Credentials;
use sealmq_client::sans_io::Enrolment;
use sealmq_seal::device::{DeviceSecret, Sealer};
use sealmq_seal::enrol::Token;
use sealmq_seal::{Random, Secret};
use sealmq_tee::Start;
use sealmq_vault::admin::{Answer, Command, Denied, Issued, NewMember, Status};
use sealmq_vault::{Backend, Founding, MemoryHost, Settings, Vault};
use sealmq_wire::access::{Principal, Role};
use sealmq_wire::envelope::Flags;
use sealmq_wire::link::{self, OpenFrame, Output, Verdict};
use sealmq_wire::message::{Ask, Request};
use sealmq_wire::{Refusal, Suite, control, report, versioned};

use self::tee::Tee;
pub use self::tee::{inside_tee, outside_tee};

pub const TOPIC: &str = "ward1/bed1/ecg";

pub struct Node {
    pub name: String,
    pub vault: Box<dyn Backend>,
    /// If it is in a TEE, only its clock is in `host`.
    pub tee: Option<Tee>,
    pub host: MemoryHost<Seeded>,
    pub settings: Settings,
    /// Every control message and receipt that the vault has put out and that no test has taken.
    pub sent: Vec<(String, Vec<u8>)>,
    pub orders: Vec<sealmq_wire::repair::Order>,
    pub principals: BTreeMap<String, Principal>,
}

/// The thread's `fastrand` generator, so that a seed fixes every key.
#[derive(Clone)]
pub struct Seeded;

impl Random for Seeded {
    fn fill(&mut self, out: &mut [u8]) {
        fastrand::fill(out);
    }
}

pub fn root() -> Secret {
    Secret::from_bytes([9; 32])
}

impl Node {
    pub fn authority() -> Self {
        let (clock, name) = (Rc::new(Cell::new(1_800_000_000_000_000)), "cloud".into());
        match Tee::if_wanted() {
            Some(tee) => Self::found_in(tee, "cloud", clock, Start::Authority(name)),
            None => Self::found("cloud", clock, Founding::Authority { name }),
        }
    }

    pub fn found(name: &str, clock: Rc<Cell<u64>>, founding: Founding) -> Self {
        let host = MemoryHost { records: Rc::default(), clock, random: Seeded };
        let vault = Vault::create(host.clone(), root(), Settings::default(), founding).unwrap();
        Self::started(name, host, Box::new(vault), None)
    }

    fn found_in(tee: Tee, name: &str, clock: Rc<Cell<u64>>, start: Start) -> Self {
        let mut vault = tee.remote(&clock);
        vault.start(Settings::default(), start).unwrap();
        let host = MemoryHost { records: Rc::default(), clock, random: Seeded };
        Self::started(name, host, Box::new(vault), Some(tee))
    }

    fn started(
        name: &str,
        host: MemoryHost<Seeded>,
        vault: Box<dyn Backend>,
        tee: Option<Tee>,
    ) -> Self {
        let mut node = Self {
            name: name.into(),
            vault,
            tee,
            host,
            settings: Settings::default(),
            orders: Vec::new(),
            sent: Vec::new(),
            principals: BTreeMap::new(),
        };
        node.restart();
        node
    }

    /// Adds a gateway for `ward1/#` below this node.
    pub fn gateway(&mut self, name: &str) -> Self {
        if let Some(tee) = Tee::if_wanted() {
            let token = self.invite(NewMember::new(name, Role::Gateway, &["ward1/#"]));
            let claim = tee.remote(&self.host.clock).claim(&token).unwrap();
            self.send(&control::request(&self.name, name), &claim).unwrap();
            let welcome = Start::Welcome(self.take("/welcome").pop().unwrap());
            return Self::found_in(tee, name, self.host.clock.clone(), welcome);
        }
        let Credentials { membership, keyring, card, policy, .. } =
            self.enrolled(name, Role::Gateway, "ward1/#");
        let founding = Founding::Gateway {
            membership: Box::new(membership),
            keyring,
            card,
            policy: policy.unwrap(),
        };
        Self::found(name, self.host.clock.clone(), founding)
    }

    pub fn restart(&mut self) {
        match &self.tee {
            Some(tee) => {
                tee.remote(&self.host.clock).start(self.settings.clone(), Start::Open).unwrap()
            }
            None => {
                self.vault =
                    Box::new(Vault::open(self.host.clone(), root(), self.settings.clone()).unwrap())
            }
        }
        self.vault.attach().unwrap();
        self.collect();
        self.send(report::TOPIC, &versioned::encode(&report::Report::default())).unwrap();
    }

    pub fn now(&self) -> u64 {
        self.host.clock.get()
    }

    /// Moves the clock on, for every node of the site, and ticks this one.
    pub fn wait(&mut self, micros: u64) {
        self.host.clock.set(self.now() + micros);
        self.vault.tick().unwrap();
        self.collect();
    }

    pub fn admin(&mut self, command: Command) -> Result<Answer, Denied> {
        self.host.clock.set(self.now() + 1);
        let answer = self.vault.admin(command).unwrap();
        self.collect();
        answer
    }

    pub fn status(&mut self) -> Status {
        let Ok(Answer::Status(status)) = self.admin(Command::Status) else { panic!() };
        *status
    }

    pub fn invite(&mut self, member: NewMember) -> Token {
        let Ok(Answer::Added(mut issued)) = self.admin(Command::Add(vec![member])) else {
            panic!("not added")
        };
        let Issued::Token(token) = issued.remove(0) else { panic!("no token") };
        token
    }

    pub fn enrol(&mut self, enrolment: &Enrolment) -> Result<Credentials, Refusal> {
        let (topic, request) = enrolment.request();
        self.send(&topic, &request)?;
        enrolment.finish(&self.take("/welcome").pop().unwrap(), self.now())
    }

    pub fn enrolled(&mut self, name: &str, role: Role, topic: &str) -> Credentials {
        let token = self.invite(NewMember::new(name, role, &[topic]));
        self.enrol(&Enrolment::new(token, &mut Seeded)).unwrap()
    }

    /// Adds and enrols on this gateway, by way of `authority`.
    pub fn enrolled_below(
        &mut self,
        authority: &mut Self,
        name: &str,
        role: Role,
        topic: &str,
    ) -> Credentials {
        if self.tee.is_some() {
            let mut issued = self.added_by(authority, vec![NewMember::new(name, role, &[topic])]);
            let Issued::Token(token) = issued.remove(0) else { panic!("no token") };
            return self.enrol(&Enrolment::new(token, &mut Seeded)).unwrap();
        }
        let answer = self.admin(Command::Add(vec![NewMember::new(name, role, &[topic])]));
        assert!(matches!(answer, Ok(Answer::Pending)));
        exchange(authority, self);
        self.enrolled(name, role, topic)
    }

    /// Has `authority` add identities for this gateway.
    pub fn added_by(&mut self, authority: &mut Self, members: Vec<NewMember>) -> Vec<Issued> {
        for _ in 0..=members.len() {
            match authority.admin(Command::AddAt(self.name.clone(), members.clone())).unwrap() {
                Answer::Added(issued) => return issued,
                _ => exchange(authority, self),
            }
        }
        panic!("the gateway did not answer")
    }

    /// Sends one item, and gives the envelope if one came back.
    pub fn send(&mut self, topic: &str, payload: &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
        self.send_all(&[(topic, payload)]).remove(0)
    }

    pub fn send_all(&mut self, items: &[(&str, &[u8])]) -> Vec<Result<Option<Vec<u8>>, Refusal>> {
        let mut bytes = Vec::new();
        let frame = OpenFrame::begin(&mut bytes);
        items.iter().for_each(|(topic, payload)| link::put_item(&mut bytes, topic, &[payload]));
        frame.end(&mut bytes);
        assert_eq!(self.vault.process(&bytes), Ok(bytes.len()));
        let verdicts = self.collect();
        assert_eq!(verdicts.len(), items.len());
        verdicts
    }

    pub fn ask(&mut self, who: &Credentials, ask: &Ask) -> Result<(), Refusal> {
        let ask = who.keyring.signing().sign(&who.membership.site, ask);
        let topic = control::request(&self.name, &who.membership.name);
        self.send(&topic, &versioned::encode(&Request::Ask { sender: who.membership.id, ask }))
            .map(drop)
    }

    /// Takes the payloads sent on topics that contain `part`.
    pub fn take(&mut self, part: &str) -> Vec<Vec<u8>> {
        self.sent
            .extract_if(.., |(topic, _)| topic.contains(part))
            .map(|(_, payload)| payload)
            .collect()
    }

    fn collect(&mut self) -> Vec<Result<Option<Vec<u8>>, Refusal>> {
        let (bytes, mut verdicts) = (std::mem::take(self.vault.output()), Vec::new());
        let mut rest = &bytes[..];
        while let Some((mut items, len)) = link::frame(rest, link::MAX_REPLY).unwrap() {
            rest = &rest[len..];
            while !items.is_empty() {
                match Output::take(&mut items).unwrap() {
                    Output::Verdict(Verdict::Sealed(envelope)) => {
                        verdicts.push(Ok(Some(envelope.to_vec())))
                    }
                    Output::Verdict(Verdict::Handled) => verdicts.push(Ok(None)),
                    Output::Verdict(Verdict::Refused(refusal)) => verdicts.push(Err(refusal)),
                    Output::Publish { topic, payload, .. }
                    | Output::Receipt { topic, payload }
                    | Output::Reply { topic, payload } => {
                        self.sent.push((topic.into(), payload.into()));
                    }
                    Output::Resend(order) => self.orders.push(*order),
                    Output::Access(access) => {
                        self.principals.retain(|_, _| !access.replace);
                        self.principals
                            .extend(access.principals.into_iter().map(|it| (it.name.clone(), it)));
                    }
                }
            }
        }
        verdicts
    }
}

/// Carries each node's messages for the other's vault, until there are none.
pub fn exchange(a: &mut Node, b: &mut Node) {
    let carry = |from: &mut Node, to: &mut Node| {
        let for_vault = |(topic, _): &mut (String, _)| control::route(topic, &to.name, &[]).vault;
        let messages: Vec<_> = from.sent.extract_if(.., for_vault).collect();
        messages.iter().map(|(topic, payload)| to.send(topic, payload)).count()
    };
    while carry(a, b) + carry(b, a) > 0 {}
}

pub fn sealer(secret: &DeviceSecret, topic: &str) -> Sealer {
    Sealer::new(secret, topic, &mut Seeded, &[])
}

pub fn seal_with(sealer: &mut Sealer, suite: Suite, payload: &[u8]) -> Vec<u8> {
    let mut envelope = [&[0; 32], payload, &[0; 16]].concat();
    sealer.seal(suite, Flags::TRUSTED_TIME, 1, &mut envelope).unwrap();
    envelope
}

/// The first message of a new stream.
pub fn seal(secret: &DeviceSecret, topic: &str) -> Vec<u8> {
    seal_with(&mut sealer(secret, topic), Suite::default(), b"reading")
}
