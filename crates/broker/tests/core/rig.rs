//! A driver in memory, and clients that act through it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use sealmq_broker::*;
use sealmq_mqtt::*;
use sealmq_store::{Disk, SimDisk};

pub use QoS::{AtLeastOnce as Q1, AtMostOnce as Q0, ExactlyOnce as Q2};
pub use Version::{V5, V311};

use crate::site::Vault;

pub struct Rig {
    pub core: Core,
    pub disk: Option<SimDisk>,
    pub settings: Settings,
    pub now: Duration,
    /// The wall clock, in seconds.
    pub wall: u64,
    /// What it said when the core opened.
    began: u64,
    pub hold_syncs: bool,
    pub stalled: BTreeSet<ConnId>,
    pub vault: Option<Vault>,
    pub dials: usize,
    pub last_dial: Option<Dial>,
    pub paused: BTreeSet<ConnId>,
    /// Where the next client comes from.
    pub address: Ipv4Addr,
    job: Option<SyncJob>,
    stuck: Vec<(ConnId, Outbox)>,
    output: BTreeMap<ConnId, Vec<u8>>,
    closed: BTreeSet<ConnId>,
}

#[derive(Clone, Copy)]
pub struct Client {
    pub id: ConnId,
    pub version: Version,
}

/// A packet that a client received.
pub struct Got(Vec<u8>, Version);

pub fn open_settings() -> Settings {
    Settings { mode: Mode::Open { deny: vec!["secret/#".into()] }, ..Settings::default() }
}

pub fn list(properties: &[Property<'_>]) -> PropertyList {
    PropertyList::new(properties).unwrap()
}

pub fn message<'a>(topic: &'a str, payload: &'a [u8], qos: QoS) -> Publish<'a> {
    Publish { qos, id: u16::from(qos != Q0), ..Publish::new(topic, payload) }
}

pub fn retained<'a>(topic: &'a str, payload: &'a [u8], qos: QoS) -> Publish<'a> {
    Publish { retain: true, ..message(topic, payload, qos) }
}

pub fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

impl Rig {
    pub fn open() -> Self {
        Self::new(open_settings(), Some(SimDisk::default()))
    }

    pub fn limited(limits: Limits) -> Self {
        Self::new(Settings { limits, ..open_settings() }, Some(SimDisk::default()))
    }

    pub fn new(settings: Settings, disk: Option<SimDisk>) -> Self {
        Self::at(settings, disk, 1_800_000_000)
    }

    fn at(settings: Settings, disk: Option<SimDisk>, wall: u64) -> Self {
        let shared = disk.clone().map(|disk| Arc::new(disk) as Arc<dyn Disk>);
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&wall.to_be_bytes());
        let core = Core::open(settings.clone(), shared, Duration::ZERO, wall * 1_000_000, seed);
        Self {
            core: core.unwrap(),
            disk,
            settings,
            now: Duration::ZERO,
            wall,
            began: wall,
            hold_syncs: false,
            stalled: BTreeSet::new(),
            vault: None,
            dials: 0,
            last_dial: None,
            paused: BTreeSet::new(),
            address: Ipv4Addr::LOCALHOST,
            job: None,
            stuck: Vec::new(),
            output: BTreeMap::new(),
            closed: BTreeSet::new(),
        }
    }

    /// Starts again on the same disk, as after SIGKILL.
    pub fn restart(&mut self) {
        let vault = self.vault.take();
        *self = Self::at(self.settings.clone(), self.disk.clone(), self.wall + 1);
        match vault {
            Some(vault) => self.attach(vault),
            None => self.settle(),
        }
    }

    pub fn cut_power(&mut self, seed: u64) {
        self.disk.as_ref().unwrap().cut_power(seed);
        self.restart();
    }

    pub fn stop(&mut self) {
        self.core.stop(self.now).unwrap();
        self.settle();
    }

    /// Carries out actions until there are none.
    pub fn settle(&mut self) {
        loop {
            if let Some(job) = self.job.take_if(|_| !self.hold_syncs) {
                self.core.synced(self.now, job.run());
            }
            let flowing = |(id, _): &mut (ConnId, Outbox)| !self.stalled.contains(id);
            for (id, outbox) in self.stuck.extract_if(.., flowing) {
                self.output.entry(id).or_default().extend(outbox.to_vec());
                self.core.sent(id, outbox);
            }
            let time = self.time();
            if let Some(vault) = self.vault.as_mut().filter(|vault| !vault.asleep) {
                let answer =
                    vault.answer(&self.output.remove(&vault.conn).unwrap_or_default(), time);
                self.core.receive(self.now, vault.conn, &answer);
            }
            match self.core.poll(self.now) {
                None => return,
                Some(Action::Send(id, outbox)) => self.stuck.push((id, outbox)),
                Some(Action::Close(id)) => assert!(self.closed.insert(id)),
                Some(Action::Resume(id)) => assert!(self.paused.remove(&id)),
                Some(Action::Sync(job)) => assert!(self.job.replace(job).is_none()),
                Some(Action::Dial(dial)) => {
                    (self.dials, self.last_dial) = (self.dials + 1, Some(*dial))
                }
                Some(Action::Site(_)) => {}
                Some(Action::Fatal(error)) => panic!("{error}"),
            }
        }
    }

    /// Lets time pass, waking the core only when it asked to be woken.
    pub fn wait_ms(&mut self, millis: u64) {
        let until = self.now + Duration::from_millis(millis);
        self.settle();
        while let Some(deadline) = self.core.deadline().filter(|deadline| *deadline <= until) {
            assert!(deadline > self.now, "the core wants polling and has nothing to do");
            self.now = deadline;
            self.settle();
        }
        self.now = until;
        self.wall += millis / 1000;
    }

    /// The wall clock, in microseconds.
    pub fn time(&self) -> u64 {
        self.began * 1_000_000 + self.now.as_micros() as u64
    }

    pub fn status(&mut self) -> Status {
        self.core.status(self.now)
    }

    pub fn refusals(&mut self, reason: &str) -> u64 {
        self.status().counters.refusals.get(reason).copied().unwrap_or(0)
    }

    pub fn alarms(&mut self) -> Vec<AlarmKind> {
        self.status().alarms.iter().map(|alarm| alarm.kind).collect()
    }

    pub fn accept(&mut self, transport: Transport, version: Version) -> Client {
        let id = self.core.accept(self.now, transport, self.address.into()).unwrap();
        Client { id, version }
    }

    pub fn send_bytes(&mut self, id: ConnId, bytes: &[u8]) {
        if self.core.receive(self.now, id, bytes) == Reading::Pause {
            self.paused.insert(id);
        }
        self.settle();
    }

    pub fn take_bytes(&mut self, id: ConnId) -> Vec<u8> {
        self.output.remove(&id).unwrap_or_default()
    }

    pub fn send(&mut self, client: Client, packet: Packet<'_>) {
        let mut bytes = Vec::new();
        packet.encode(client.version, &mut bytes).unwrap();
        self.send_bytes(client.id, &bytes);
    }

    /// The oldest packet that a client has not looked at.
    pub fn next(&mut self, client: Client) -> Option<Got> {
        let bytes = self.output.get_mut(&client.id)?;
        let size = Frame::parse(bytes, usize::MAX).unwrap()?.size;
        Some(Got(bytes.drain(..size).collect(), client.version))
    }

    /// The same, if it starts with this byte.
    pub fn next_if(&mut self, client: Client, first: u8) -> Option<Got> {
        (self.output.get(&client.id)?.first() == Some(&first)).then(|| self.next(client))?
    }

    pub fn take(&mut self, client: Client) -> Vec<Got> {
        let bytes = self.take_bytes(client.id);
        let mut rest = &bytes[..];
        let next = || rest.split_off(..Frame::parse(rest, usize::MAX).unwrap()?.size);
        std::iter::from_fn(next).map(|packet| Got(packet.to_vec(), client.version)).collect()
    }

    pub fn is_closed(&self, client: Client) -> bool {
        self.closed.contains(&client.id)
    }

    /// The reason that a closed connection was given last.
    pub fn farewell(&mut self, client: Client) -> Option<Reason> {
        assert!(self.is_closed(client), "the connection is still open");
        self.take(client).last().map(Got::reason)
    }

    pub fn vanish(&mut self, client: Client) {
        self.core.closed(self.now, client.id, "cut");
        self.settle();
    }

    /// Sends a CONNECT, and leaves the answer unread.
    pub fn dial(&mut self, connect: Connect<'_>) -> Client {
        let client = self.accept(Transport::Plain, connect.version);
        self.send(client, Packet::Connect(connect));
        client
    }

    pub fn connect_with(&mut self, connect: Connect<'_>) -> Client {
        let client = self.dial(connect);
        assert_eq!(self.next(client).unwrap().reason(), Reason::SUCCESS);
        client
    }

    pub fn connect(&mut self, client_id: &str) -> Client {
        self.connect_with(Connect::new(V5, client_id))
    }

    /// Connects to a session that never expires.
    pub fn resume(&mut self, client_id: &str) -> Client {
        self.connect_with(Connect { clean_start: false, ..Connect::new(V311, client_id) })
    }

    pub fn subscribe(&mut self, client: Client, filter: &str, qos: QoS) -> Reason {
        self.subscribe_with(client, filter, SubscribeOptions::new(qos), &[])
    }

    pub fn subscribe_with(
        &mut self,
        client: Client,
        filter: &str,
        options: SubscribeOptions,
        properties: &[Property<'_>],
    ) -> Reason {
        let properties = list(properties);
        let (filters, properties) = (vec![(filter, options)], properties.as_properties());
        self.send(client, Packet::Subscribe(Subscribe { id: 9, filters, properties }));
        self.next(client).unwrap().reason()
    }

    /// Publishes, finishes any exchange, and gives the broker's answer if there is one yet.
    pub fn publish(&mut self, client: Client, publish: Publish<'_>) -> Option<Reason> {
        self.send(client, Packet::Publish(publish));
        let reason = (publish.qos != Q0).then(|| self.next(client))??.reason();
        if publish.qos == Q2 && !reason.is_error() {
            self.ack(client, AckKind::PubRel, publish.id);
            assert_eq!(self.next(client).unwrap().ack().kind, AckKind::PubComp);
        }
        Some(reason)
    }

    pub fn publish_numbers(&mut self, topic: &str, range: std::ops::Range<u32>, qos: QoS) {
        let client = self.connect("");
        for number in numbers(range) {
            let answer = self.publish(client, message(topic, number.as_bytes(), qos));
            assert_eq!(answer, (qos != Q0).then_some(Reason::SUCCESS));
        }
        self.vanish(client);
    }

    pub fn ack(&mut self, client: Client, kind: AckKind, id: u16) {
        self.send(client, Packet::Ack(Ack::new(kind, id)));
    }

    /// Receives and acknowledges until nothing more comes, and gives the messages.
    pub fn drain(&mut self, client: Client) -> Vec<Got> {
        let mut messages = Vec::new();
        loop {
            self.wait_ms(20);
            let (batch, mut replies) = (self.take(client), Vec::new());
            if batch.is_empty() {
                return messages;
            }
            for got in batch {
                let (kind, id) = match got.packet() {
                    Packet::Publish(Publish { qos: Q0, .. }) => (None, 0),
                    Packet::Publish(Publish { qos: Q1, id, .. }) => (Some(AckKind::PubAck), id),
                    Packet::Publish(Publish { qos: Q2, id, .. }) => (Some(AckKind::PubRec), id),
                    Packet::Ack(Ack { kind: AckKind::PubRel, id, .. }) => {
                        (Some(AckKind::PubComp), id)
                    }
                    other => panic!("a subscriber got {other:?}"),
                };
                if let Some(kind) = kind {
                    Ack::new(kind, id).encode(client.version, &mut replies);
                }
                if kind != Some(AckKind::PubComp) {
                    messages.push(got);
                }
            }
            self.send_bytes(client.id, &replies);
        }
    }

    pub fn drain_text(&mut self, client: Client) -> Vec<String> {
        self.drain(client).iter().map(Got::text).collect()
    }

    /// Every byte in every file.
    pub fn disk_bytes(&self) -> Vec<u8> {
        let disk = self.disk.as_ref().unwrap();
        let read = |name: &String| sealmq_store::read_whole(disk, name).unwrap().unwrap();
        disk.list().unwrap().iter().flat_map(read).collect()
    }
}

impl Got {
    pub fn packet(&self) -> Packet<'_> {
        Packet::decode(Frame::parse(&self.0, usize::MAX).unwrap().unwrap(), self.1).unwrap()
    }

    pub fn publish(&self) -> Publish<'_> {
        let Packet::Publish(publish) = self.packet() else { panic!("got {:?}", self.packet()) };
        publish
    }

    pub fn ack(&self) -> Ack {
        let Packet::Ack(ack) = self.packet() else { panic!("got {:?}", self.packet()) };
        ack
    }

    pub fn connack(&self) -> ConnAck<'_> {
        let Packet::ConnAck(ack) = self.packet() else { panic!("got {:?}", self.packet()) };
        ack
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.publish().payload).into()
    }

    pub fn reason(&self) -> Reason {
        match self.packet() {
            Packet::ConnAck(ConnAck { reason, .. }) | Packet::Ack(Ack { reason, .. }) => reason,
            Packet::Disconnect(notice) | Packet::Auth(notice) => notice.reason,
            Packet::SubAck(ack) | Packet::UnsubAck(ack) => ack.reasons[0],
            other => panic!("{other:?} has no reason"),
        }
    }
}
