//! Connections, and the bytes waiting to go out on them.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;
use sealmq_mqtt::{Ack, MAX_PACKET_SIZE, Packet, Reason, Version};
use sealmq_store::Position;
use sealmq_wire::access::{Principal, Role};
use sealmq_wire::envelope::StreamId;
use sealmq_wire::login::CHALLENGE_LEN;
use slab::Slab;

use super::seen::Visit;
use super::{Millis, Slot};
use crate::{ConnId, Limits, Outbox, Side, Transport};

/// Emptied outboxes are kept for reuse up to this much memory, so that idle connections hold none.
const POOL_BYTES: usize = 16 << 20;
const LARGEST_POOLED: usize = 2 << 20;

pub(crate) struct Connection {
    pub id: ConnId,
    pub phase: Phase,
    pub transport: Transport,
    pub peer: Option<IpAddr>,
    pub version: Version,
    pub principal: Option<Arc<Principal>>,
    /// Input that is not a whole packet yet, or all input while it is paused.
    pub partial: Vec<u8>,
    /// The size of the large packet that it has been given room for, or 0.
    pub room: usize,
    pub paused: bool,
    /// Whether the peer closed it while it was paused.
    pub hung_up: bool,
    /// Replies that wait for the vault or the disk, in the order of their requests.
    pub replies: VecDeque<Reply>,
    /// The bytes that those hold beyond their fixed size.
    pub reply_bytes: usize,
    /// How many replies have left that queue, which numbers those in it.
    pub replied: u32,
    /// Whether it is in the list of connections with replies.
    pub waiting: bool,
    /// The QoS 1 and 2 messages that it has published and that are not yet acknowledged.
    pub unacked: u32,
    pub opened: Millis,
    pub heard: Millis,
    /// Which visit of a device it is.
    pub visit: Visit,
    /// How long it may be silent, in milliseconds; 0 for ever.
    pub patience: u32,
    pub timer: Option<Millis>,
    /// When its certificate expires.
    pub expires: Millis,
    /// The most unacknowledged messages that it takes.
    pub window: u16,
    /// How many of those places a backlog leaves to what overtakes it.
    pub spare: u16,
    /// The most unacknowledged bytes of a backlog, while that is being overtaken.
    pub pace: u32,
    /// What the peer lacks, if it is a stock broker.
    pub stock: Option<Lacks>,
    /// The longest packet that it takes.
    pub max_packet: u32,
    pub told: Told,
    pub extras: Option<Box<Extras>>,
    outbox: Option<Outbox>,
    /// The length of the outbox that the driver has.
    sending: usize,
    /// Whether it is in the queue of connections to hand to the driver.
    ready: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Not logged in yet.
    Opening,
    Client(Slot),
    /// Has no socket. It holds a reader's data until that reader's lane attaches.
    Reserved(ConnId),
    /// Carries data for that reader's TLS connection.
    Lane(ConnId),
    Vault,
    /// A link to another broker, before its CONNACK.
    Dialled(Side),
    Bridge(Side),
    /// Its login has failed, and it has to wait to be told.
    Throttled(Reason),
    /// Has only its last bytes to send.
    Closing,
}

/// What a stock broker cannot do.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lacks {
    pub retain: bool,
    pub qos1: bool,
}

/// The limits that a peer was told at login. A reload leaves them as they are.
#[derive(Clone, Copy, Default)]
pub(crate) struct Told {
    pub packet_bytes: u32,
    pub in_flight: u16,
    pub topic_aliases: u16,
}

/// What few connections need.
#[derive(Default)]
pub(crate) struct Extras {
    pub aliases_in: HashMap<u16, Box<str>>,
    pub aliases_out: HashMap<Box<str>, u16>,
    pub alias_limit: u16,
    /// An unmodified client's stream on each topic, and its last sequence number.
    pub streams: HashMap<Box<str>, (StreamId, u32)>,
    /// The start of the current second, and what it has published in it.
    pub rate: (Millis, u32),
    pub challenge: Option<[u8; CHALLENGE_LEN]>,
    /// The body of a CONNECT that waits for its challenge to be answered.
    pub connect: Vec<u8>,
    pub lane: Option<Lane>,
    /// A digest of its certificate's key, if no principal has that.
    pub stranger: u32,
}

pub(crate) struct Lane {
    /// The lane, or what is reserved for it.
    pub conn: ConnId,
    pub ticket: String,
    /// The mark of each envelope in flight there.
    pub marks: HashMap<u16, [u8; 16]>,
}

pub(crate) struct Reply {
    /// It goes once the log is durable up to here.
    pub after: Position,
    pub what: Response,
}

pub(crate) enum Response {
    Ack(Ack),
    /// A SUBACK or UNSUBACK.
    Encoded(Box<[u8]>),
    /// The gateways' statuses, for the new subscription with this filter.
    Statuses(Box<str>),
    /// The QoS 2 message with this packet id.
    Deliver {
        id: u16,
        dup: bool,
    },
}

#[derive(Default)]
pub(crate) struct Connections {
    slab: Slab<Connection>,
    serial: u32,
    ready: VecDeque<ConnId>,
    pool: Vec<Outbox>,
    pool_bytes: usize,
    /// The bytes in every outbox, the driver's included.
    queued: usize,
}

impl Told {
    pub fn of(limits: &Limits) -> Self {
        let Limits { packet_bytes, in_flight, topic_aliases, .. } = *limits;
        Self { packet_bytes: packet_bytes as u32, in_flight, topic_aliases }
    }
}

impl Response {
    #[inline]
    pub fn held_bytes(&self) -> usize {
        match self {
            Self::Encoded(bytes) => bytes.len(),
            Self::Statuses(filter) => filter.len(),
            _ => 0,
        }
    }
}

impl Connection {
    #[inline]
    pub fn role(&self) -> Option<Role> {
        self.principal.as_ref().map(|principal| principal.role)
    }

    /// The bytes that have not reached its socket.
    #[inline]
    pub fn queued(&self) -> usize {
        self.sending + self.outbox.as_ref().map_or(0, Outbox::len)
    }

    /// Sets its window, and keeps a sixteenth for what overtakes a backlog.
    pub fn set_window(&mut self, window: u16) {
        (self.window, self.spare) = (window, window / 16);
    }

    pub fn is_sending(&self) -> bool {
        self.sending > 0
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub fn lane(&self) -> Option<&Lane> {
        self.extras.as_ref()?.lane.as_ref()
    }

    pub fn lane_mut(&mut self) -> Option<&mut Lane> {
        self.extras.as_mut()?.lane.as_mut()
    }
}

impl Connections {
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    #[inline]
    pub fn queued(&self) -> usize {
        self.queued
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.slab.iter().map(|(_, conn)| conn)
    }

    #[inline]
    pub fn get(&self, id: ConnId) -> Option<&Connection> {
        self.slab.get(id.index()).filter(|conn| conn.id == id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: ConnId) -> Option<&mut Connection> {
        self.slab.get_mut(id.index()).filter(|conn| conn.id == id)
    }

    pub fn insert(&mut self, phase: Phase, transport: Transport, now: Millis) -> ConnId {
        self.serial = self.serial.wrapping_add(1);
        let id = ConnId(u64::from(self.serial) << 32 | self.slab.vacant_key() as u64);
        self.slab.insert(Connection {
            id,
            phase,
            transport,
            peer: None,
            version: Version::V5,
            principal: None,
            partial: Vec::new(),
            room: 0,
            paused: false,
            hung_up: false,
            replies: VecDeque::new(),
            reply_bytes: 0,
            replied: 0,
            waiting: false,
            unacked: 0,
            opened: now,
            heard: now,
            visit: 0,
            patience: 0,
            timer: None,
            expires: Millis::MAX,
            window: 0,
            spare: 0,
            pace: u32::MAX,
            stock: None,
            max_packet: MAX_PACKET_SIZE as u32,
            told: Told::default(),
            extras: None,
            outbox: None,
            sending: 0,
            ready: false,
        });
        id
    }

    pub fn remove(&mut self, id: ConnId) -> Connection {
        let conn = self.slab.remove(id.index());
        self.queued -= conn.queued();
        conn
    }

    /// Lets `fill` add to a connection's outbox.
    #[inline]
    pub fn write(&mut self, id: ConnId, fill: impl FnOnce(&mut Outbox)) {
        let conn = &mut self.slab[id.index()];
        let outbox = conn.outbox.get_or_insert_with(|| {
            let pooled = self.pool.pop();
            pooled.inspect(|outbox| self.pool_bytes -= outbox.footprint()).unwrap_or_default()
        });
        let before = outbox.len();
        fill(outbox);
        self.queued += outbox.len() - before;
        if !conn.ready {
            conn.ready = true;
            self.ready.push_back(id);
        }
    }

    /// Queues a packet that the broker made itself.
    pub fn send(&mut self, id: ConnId, packet: &Packet<'_>) {
        let version = self[id].version;
        self.write(id, |out| {
            if let Err(error) = packet.encode(version, out.own()) {
                tracing::error!("cannot write a packet: {error}");
            }
        });
    }

    /// Takes back what has not been handed to the driver.
    pub fn unqueue(&mut self, id: ConnId) -> Option<Outbox> {
        self[id].outbox.take().inspect(|outbox| self.queued -= outbox.len())
    }

    /// Puts a connection in the queue for [`next_ready`](Self::next_ready).
    pub fn wake(&mut self, id: ConnId) {
        if !std::mem::replace(&mut self[id].ready, true) {
            self.ready.push_back(id);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next connection that the driver is free to write to, with its bytes if it has any.
    pub fn next_ready(&mut self) -> Option<(ConnId, Option<Outbox>)> {
        while let Some(id) = self.ready.pop_front() {
            let Some(conn) = self.get_mut(id) else { continue };
            conn.ready = false;
            if conn.sending == 0 && !matches!(conn.phase, Phase::Reserved(_)) {
                let outbox = conn.outbox.take().filter(|outbox| !outbox.is_empty());
                conn.sending = outbox.as_ref().map_or(0, Outbox::len);
                return Some((id, outbox));
            }
        }
        None
    }

    /// Frees the outboxes that are kept for reuse. Each would otherwise stay as large as its largest burst.
    pub fn empty_pool(&mut self) {
        (self.pool, self.pool_bytes) = (Vec::new(), 0);
    }

    /// Takes back an outbox that the driver has written.
    pub fn sent(&mut self, id: ConnId, mut outbox: Outbox) {
        if let Some(conn) = self.get_mut(id) {
            let more = conn.outbox.is_some() || conn.phase == Phase::Closing;
            let len = std::mem::take(&mut conn.sending);
            self.queued -= len;
            if more {
                self.wake(id);
            }
        }
        outbox.clear();
        let footprint = outbox.footprint();
        if footprint <= LARGEST_POOLED && self.pool_bytes + footprint <= POOL_BYTES {
            self.pool_bytes += footprint;
            self.pool.push(outbox);
        }
    }
}

impl Index<ConnId> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, id: ConnId) -> &Connection {
        &self.slab[id.index()]
    }
}

impl IndexMut<ConnId> for Connections {
    #[inline]
    fn index_mut(&mut self, id: ConnId) -> &mut Connection {
        &mut self.slab[id.index()]
    }
}
