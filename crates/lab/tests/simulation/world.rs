//! The simulated machines and the links between them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use sealmq_broker::{Action, ConnId, Core, Retention, Settings, Side, SyncJob, Transport};
use sealmq_client::sans_io::{DeviceSession, Now, ReaderSession};
use sealmq_client::{
    Calibration, Credentials, Delivery, Error, Event, Identity, Notice, Origin, ReaderOptions,
};
use sealmq_mqtt::{Frame, Packet, Version};
use sealmq_seal::Random;
use sealmq_store::SimDisk;
use sealmq_vault::{Founding, Vault};
use sealmq_wire::access::Role;

use crate::common::{self, Node, Seeded, TOPIC, exchange};

const WARD: usize = 0;
const CLOUD: usize = 1;
/// Each link's client, and the node that it connects to.
const DEVICE: usize = 0;
const BRIDGE: usize = 1;
const READER: usize = 2;
const SERVERS: [usize; 3] = [WARD, CLOUD, CLOUD];

pub struct World {
    /// The numbers of the messages that had receipts, and of those that were safe in the spool.
    pub confirmed: BTreeSet<u32>,
    pub written: BTreeSet<u32>,
    pub kept: Vec<u32>,
    pub faults: u64,
    pub duplicates: u64,
    elapsed: Duration,
    machines: [Machine; 2],
    links: [Option<Link>; 3],
    clients: [Credentials; 3],
    device: DeviceSession<Seeded>,
    spool: SimDisk,
    /// How many spooled messages are from earlier lives, and then this life's, oldest first.
    unanswered: (u64, VecDeque<u32>),
    published: u32,
    reader: ReaderSession,
    position: SimDisk,
    uncommitted: Vec<u32>,
    identities: BTreeMap<u32, Origin>,
}

struct Machine {
    node: Node,
    disk: SimDisk,
    core: Core,
    job: Option<SyncJob>,
    vault: Link,
}

/// A connection: the broker's name for it, and the bytes on their way to and from that broker.
struct Link {
    id: ConnId,
    inbound: Vec<u8>,
    outbound: Vec<u8>,
    /// Outbound bytes that have arrived, short of a whole packet.
    arrived: Vec<u8>,
    /// The ward's name for the bridge.
    uplink: Option<ConnId>,
}

fn some_of(bytes: &mut Vec<u8>) -> Vec<u8> {
    let len = if fastrand::u8(..4) == 0 { fastrand::usize(..=bytes.len()) } else { bytes.len() };
    bytes.drain(..len).collect()
}

fn identity(credentials: &Credentials) -> Identity {
    Identity::on_disk(Arc::new(SimDisk::default()), credentials.clone()).unwrap()
}

fn open_device(credentials: &Credentials, spool: &SimDisk) -> DeviceSession<Seeded> {
    DeviceSession::new(
        identity(credentials),
        Arc::new(spool.clone()),
        Calibration::default(),
        Seeded,
    )
    .unwrap()
}

fn open_reader(credentials: &Credentials, position: &SimDisk) -> ReaderSession {
    ReaderSession::new(
        identity(credentials),
        vec!["#".into()],
        ReaderOptions::default(),
        Some(Arc::new(position.clone())),
    )
    .unwrap()
}

impl Link {
    fn new(id: ConnId) -> Self {
        Self { id, inbound: Vec::new(), outbound: Vec::new(), arrived: Vec::new(), uplink: None }
    }

    fn deliver(
        &mut self,
        mut handle: impl FnMut(Packet<'_>, &mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.arrived.extend(some_of(&mut self.outbound));
        while let Some(frame) = Frame::parse(&self.arrived, usize::MAX).unwrap() {
            handle(Packet::decode(frame, Version::V5).unwrap(), &mut self.inbound)?;
            self.arrived.drain(..frame.size);
        }
        Ok(())
    }
}

impl Machine {
    fn start(mut node: Node, disk: SimDisk, now: Duration) -> Self {
        let (core, vault) = Self::open_broker(&mut node, &disk, now);
        Self { node, disk, core, job: None, vault }
    }

    fn open_broker(node: &mut Node, disk: &SimDisk, now: Duration) -> (Core, Link) {
        // A small log has small segments, so that crashes also fall around rolls and checkpoints.
        let settings = Settings {
            retention: Retention { max_bytes: 2 << 20, ..Retention::default() },
            ..Settings::default()
        };
        let mut core =
            Core::open(settings, Some(Arc::new(disk.clone())), now, node.now(), Seeded.array())
                .unwrap();
        node.vault.attach().unwrap();
        let link = Link::new(core.attach_vault(now));
        (core, link)
    }

    fn restart_vault(&mut self, now: Duration) {
        self.node.vault = Box::new(
            Vault::open(self.node.host.clone(), common::root(), self.node.settings.clone())
                .unwrap(),
        );
        self.node.vault.attach().unwrap();
        self.vault = Link::new(self.core.attach_vault(now));
    }

    fn run_vault(&mut self) {
        self.vault.arrived.extend(some_of(&mut self.vault.outbound));
        let used = self.node.vault.process(&self.vault.arrived).unwrap();
        self.vault.arrived.drain(..used);
        self.node.vault.tick().unwrap();
        self.vault.inbound.append(self.node.vault.output());
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let mut cloud = Node::authority();
        let gateway = cloud.enrolled("ward", Role::Gateway, "ward1/#");
        let Credentials { membership, keyring, card, policy, .. } = gateway.clone();
        let founding = Founding::Gateway {
            membership: Box::new(membership),
            keyring,
            card,
            policy: policy.unwrap(),
        };
        let mut ward = Node::found("ward", cloud.host.clock.clone(), founding);
        let device = ward.enrolled_below(&mut cloud, "bed1", Role::Device, TOPIC);
        let reader = cloud.enrolled("station", Role::Reader, "#");
        exchange(&mut cloud, &mut ward);
        let (spool, position) = (SimDisk::default(), SimDisk::default());
        let mut world = Self {
            confirmed: BTreeSet::new(),
            written: BTreeSet::new(),
            kept: Vec::new(),
            faults: 0,
            duplicates: 0,
            elapsed: Duration::ZERO,
            machines: [ward, cloud]
                .map(|node| Machine::start(node, SimDisk::default(), Duration::ZERO)),
            links: [None, None, None],
            device: open_device(&device, &spool),
            reader: open_reader(&reader, &position),
            clients: [device, gateway, reader],
            spool,
            unanswered: Default::default(),
            published: 0,
            position,
            uncommitted: Vec::new(),
            identities: BTreeMap::new(),
        };
        world.run_until(|world| world.reader.is_subscribed());
        world
    }

    pub fn publish(&mut self) {
        let payload =
            [&self.published.to_be_bytes()[..], &vec![0; fastrand::usize(..900)]].concat();
        let origin = self
            .device
            .publish(self.now(), TOPIC, &payload, Delivery::default(), &mut Vec::new())
            .unwrap();
        self.device.write().unwrap();
        self.identities.insert(self.published, origin);
        self.unanswered.1.push_back(self.published);
        self.written.insert(self.published);
        self.published += 1;
    }

    pub fn fault(&mut self) {
        let (power_cut, now) = (fastrand::bool().then(|| fastrand::u64(..)), self.elapsed);
        self.faults += 1;
        match fastrand::usize(..8) {
            index @ (WARD | CLOUD) => {
                (0..3)
                    .filter(|link| SERVERS[*link] == index || *link == BRIDGE)
                    .for_each(|link| self.cut(link));
                let machine = &mut self.machines[index];
                machine.job = None;
                power_cut.inspect(|seed| machine.disk.cut_power(*seed));
                (machine.core, machine.vault) =
                    Machine::open_broker(&mut machine.node, &machine.disk, now);
            }
            2 => self.machines[fastrand::usize(..2)].restart_vault(now),
            3 => {
                self.cut(DEVICE);
                if let Some(seed) = power_cut {
                    self.spool.cut_power(seed);
                    self.written.retain(|number| self.confirmed.contains(number));
                }
                self.device = open_device(&self.clients[DEVICE], &self.spool);
                self.unanswered = (self.device.pending(), VecDeque::new());
            }
            4 => {
                self.cut(READER);
                power_cut.inspect(|seed| self.position.cut_power(*seed));
                self.duplicates += self.reader.counters().duplicates;
                self.reader = open_reader(&self.clients[READER], &self.position);
                self.uncommitted.clear();
            }
            link => self.cut(link - 5),
        }
    }

    /// Runs without faults until the last message has been confirmed and committed.
    pub fn settle(&mut self) {
        self.run_until(|world| {
            world.device.pending() == 0 && world.kept.last() == Some(&(world.published - 1))
        });
    }

    pub fn step(&mut self) {
        let passed = Duration::from_micros(fastrand::u64(..4000));
        let clock = &self.machines[WARD].node.host.clock;
        clock.set(clock.get() + passed.as_micros() as u64);
        self.elapsed += passed;
        let (now, index) = (self.elapsed, fastrand::usize(..2));
        let machine = &mut self.machines[index];
        match fastrand::u8(..10) {
            0 => machine.job.take().into_iter().for_each(|job| machine.core.synced(now, job.run())),
            1 => machine.run_vault(),
            2 => {
                _ = machine.core.receive(
                    now,
                    machine.vault.id,
                    &some_of(&mut machine.vault.inbound),
                )
            }
            3 => self.run_device().unwrap_or_else(|error| self.drop_on(DEVICE, &error)),
            4 => self.run_reader().unwrap_or_else(|error| self.drop_on(READER, &error)),
            5 => {
                if let Some(Link { uplink: Some(id), outbound, .. }) = &mut self.links[BRIDGE] {
                    self.machines[WARD].core.receive(now, *id, &some_of(outbound));
                }
            }
            6..9 => {
                let client = fastrand::usize(..3);
                if let Some(link) = &mut self.links[client] {
                    self.machines[SERVERS[client]].core.receive(
                        now,
                        link.id,
                        &some_of(&mut link.inbound),
                    );
                }
            }
            _ => {}
        }
        self.run_broker(index);
    }

    fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let finished = (0..200_000).any(|_| {
            self.step();
            done(self)
        });
        assert!(
            finished,
            "stuck with {} in the spool, and {:?} of {} read",
            self.device.pending(),
            self.kept.last(),
            self.published
        );
    }

    fn now(&self) -> Now {
        Now { steady: self.elapsed, wall: self.machines[WARD].node.now() }
    }

    fn run_broker(&mut self, index: usize) {
        while let Some(action) = self.machines[index].core.poll(self.elapsed) {
            let is_server = |links: &[Option<Link>; 3], id| {
                (0..3).find(|it| {
                    SERVERS[*it] == index && links[*it].as_ref().is_some_and(|link| link.id == id)
                })
            };
            let is_uplink = |links: &[Option<Link>; 3], id| {
                index == WARD && links[BRIDGE].as_ref().is_some_and(|link| link.uplink == Some(id))
            };
            let machine = &mut self.machines[index];
            match action {
                Action::Send(id, outbox) => {
                    if id == machine.vault.id {
                        machine.vault.outbound.extend(outbox.to_vec());
                    } else if let Some(client) = is_server(&self.links, id) {
                        self.links[client].as_mut().unwrap().outbound.extend(outbox.to_vec());
                    } else if is_uplink(&self.links, id) {
                        self.links[BRIDGE].as_mut().unwrap().inbound.extend(outbox.to_vec());
                    }
                    machine.core.sent(id, outbox);
                }
                Action::Close(id) => is_server(&self.links, id)
                    .or(is_uplink(&self.links, id).then_some(BRIDGE))
                    .into_iter()
                    .for_each(|client| self.cut(client)),
                Action::Sync(job) => machine.job = Some(job),
                Action::Dial(_) => match self.accept(BRIDGE) {
                    Some(link) => {
                        self.links[BRIDGE] = Some(Link {
                            uplink: Some(
                                self.machines[WARD].core.link_connected(self.elapsed, Side::Up),
                            ),
                            ..link
                        })
                    }
                    None => {
                        self.machines[WARD].core.link_failed(self.elapsed, Side::Up, "not ready")
                    }
                },
                Action::Fatal(error) => panic!("{error}"),
                Action::Resume(_) | Action::Site(_) => {}
            }
        }
    }

    fn accept(&mut self, client: usize) -> Option<Link> {
        let core = &mut self.machines[SERVERS[client]].core;
        let id = core.accept(self.elapsed, Transport::Tls, Ipv4Addr::LOCALHOST.into())?;
        core.identify(id, &self.clients[client].keyring.tls().public());
        Some(Link::new(id))
    }

    fn run_device(&mut self) -> Result<(), Error> {
        let now = self.now();
        if let Some(job) = self.device.tend_spool(now)? {
            self.device.synced(job.run()?);
        }
        let Some(link) = &mut self.links[DEVICE] else {
            self.links[DEVICE] = self.accept(DEVICE);
            return self.links[DEVICE]
                .as_mut()
                .map_or(Ok(()), |link| self.device.connect(false, &mut link.inbound));
        };
        let before = self.device.receipts();
        link.deliver(|packet, out| self.device.handle(now, packet, out))?;
        for _ in before..self.device.receipts() {
            match &mut self.unanswered {
                (0, own) => self.confirmed.extend(own.pop_front()),
                (earlier, _) => *earlier -= 1,
            }
        }
        assert!(self.device.take_failure().is_none());
        self.device.transmit(now, &mut link.inbound).map(drop)
    }

    fn run_reader(&mut self) -> Result<(), Error> {
        let now = self.now();
        let Some(link) = &mut self.links[READER] else {
            self.links[READER] = self.accept(READER);
            return self.links[READER]
                .as_mut()
                .map_or(Ok(()), |link| self.reader.connect(&mut link.inbound));
        };
        link.deliver(|packet, _| self.reader.handle(now, packet))?;
        while fastrand::u8(..20) > 0
            && let Some(event) = self.reader.next_event(now)?
        {
            match event {
                Event::Message(message) => {
                    let number = u32::from_be_bytes(*message.payload.first_chunk().unwrap());
                    assert_eq!(message.origin, self.identities[&number]);
                    self.uncommitted.push(number);
                }
                Event::Notice(Notice::WaitingForKey(_) | Notice::Gateway(_)) => {}
                Event::Notice(notice) => panic!("{notice}"),
            }
        }
        if fastrand::u8(..3) == 0 {
            self.reader.commit(now, &mut link.inbound)?;
            self.reader.tend(now, &mut link.inbound)?;
            self.kept.extend(take(&mut self.uncommitted));
        }
        Ok(())
    }

    fn drop_on(&mut self, client: usize, error: &Error) {
        assert!(error.is_transient(), "{error}");
        self.cut(client);
    }

    fn cut(&mut self, client: usize) {
        let Some(link) = self.links[client].take() else { return };
        self.machines[SERVERS[client]].core.closed(self.elapsed, link.id, "cut");
        match (client, link.uplink) {
            (_, Some(id)) => self.machines[WARD].core.closed(self.elapsed, id, "cut"),
            (DEVICE, _) => self.device.disconnected(),
            _ => self.reader.disconnected(),
        }
    }
}
