//! A bad link: a TCP proxy between two loopback ports.
//!
//! On any link it delays, limits bandwidth, swallows bytes, cuts and records. A connection that
//! starts with a plain CONNECT is also taken apart into packets, and a rule decides the fate of each.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sealmq_mqtt::{Connect, Frame, MAX_PACKET_SIZE, Packet, Publish, Version};
use sealmq_wire::envelope::{ChannelEnvelope, DeviceHeader, Flags, Origin};

/// The most that is read at once. A slow link passes it on in one piece.
const CHUNK: usize = 16 << 10;
/// Past this many chunks on their way, the sender is not read.
const CHUNKS_IN_FLIGHT: usize = 16;
const CONNECT: u8 = 0x10;

/// The proxy. Dropping it closes its port and its connections.
pub struct Proxy {
    /// The port to connect to in place of the server's.
    pub port: u16,
    shared: Arc<Shared>,
}

/// A direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// From a client to the server.
    Up,
    /// From the server to a client.
    Down,
}

/// One MQTT packet on its way.
pub struct Crossing<'a> {
    /// Its direction.
    pub way: Way,
    /// The number of its connection, from 0.
    pub connection: usize,
    /// The packet.
    pub packet: Packet<'a>,
    /// The bytes that it came as.
    pub bytes: &'a [u8],
    version: Version,
}

/// What becomes of a packet.
pub enum Fate {
    /// It goes on.
    Pass,
    /// It is lost.
    Drop,
    /// It is withheld until [`Proxy::release`].
    Hold,
    /// These bytes go in its place.
    Replace(Vec<u8>),
    /// It is lost, and its connection ends once what came before it has gone on.
    Cut,
}

type Rule = Box<dyn FnMut(&Crossing<'_>) -> Fate + Send>;
type Shared = Mutex<State>;

#[derive(Default)]
struct State {
    delay: Duration,
    bytes_a_second: Option<u32>,
    swallowing: [bool; 2],
    refusing: bool,
    closed: bool,
    rule: Option<Rule>,
    recorded: Option<[Vec<u8>; 2]>,
    carried: [u64; 2],
    accepted: usize,
    open: HashMap<usize, Arc<Connection>>,
}

struct Connection {
    number: usize,
    /// The socket that each way is read from.
    sockets: [TcpStream; 2],
    /// What each way withholds. Its lock is also held for every write, to keep packets whole.
    held: [Mutex<Vec<u8>>; 2],
    /// Known once the client has sent a plain CONNECT.
    version: OnceLock<Version>,
}

impl Proxy {
    /// Starts a healthy link to a loopback port.
    pub fn start(to: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { port: listener.local_addr()?.port(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock().closed) {
                // The client sees its connection close, as if it had been refused.
                drop(Connection::open(client, to, &shared));
            }
        });
        Ok(proxy)
    }

    /// Delays each way by this long.
    pub fn delay(&self, delay: Duration) {
        self.shared.lock().delay = delay;
    }

    /// Limits each way of each connection to so many bytes a second.
    pub fn limit(&self, bytes_a_second: u32) {
        self.shared.lock().bytes_a_second = Some(bytes_a_second.max(1));
    }

    /// Loses all that goes this way, and closes nothing.
    pub fn swallow(&self, way: Way) {
        self.shared.lock().swallowing[way as usize] = true;
    }

    /// Ends every connection. New ones are taken.
    pub fn cut(&self) {
        self.shared.lock().open.values().for_each(|connection| connection.end());
    }

    /// Ends every connection, and takes no new one until [`heal`](Self::heal).
    pub fn refuse(&self) {
        self.shared.lock().refusing = true;
        self.cut();
    }

    /// Lets `rule` decide the fate of each packet on plain connections. It must not call the proxy.
    pub fn rule(&self, rule: impl FnMut(&Crossing<'_>) -> Fate + Send + 'static) {
        self.shared.lock().rule = Some(Box::new(rule));
    }

    /// Sends on what has been withheld from connections that are still open.
    pub fn release(&self) {
        let open: Vec<_> = self.shared.lock().open.values().cloned().collect();
        for (connection, way) in open.iter().flat_map(|it| [(it, Way::Up), (it, Way::Down)]) {
            let mut held = connection.held[way as usize].lock();
            drop(connection.to(way).write_all(&std::mem::take(&mut *held)));
        }
    }

    /// Ends every fault and the rule.
    pub fn heal(&self) {
        let mut state = self.shared.lock();
        (state.delay, state.bytes_a_second, state.rule) = (Duration::ZERO, None, None);
        (state.swallowing, state.refusing) = ([false; 2], false);
    }

    /// Keeps all that is sent from now on.
    pub fn record(&self) {
        self.shared.lock().recorded.get_or_insert_default();
    }

    /// What has been sent this way since [`record`](Self::record), whatever became of it.
    pub fn recorded(&self, way: Way) -> Vec<u8> {
        self.shared.lock().recorded.as_ref().map_or(Vec::new(), |it| it[way as usize].clone())
    }

    /// What has been recorded both ways.
    pub fn capture(&self) -> Vec<u8> {
        [self.recorded(Way::Up), self.recorded(Way::Down)].concat()
    }

    /// How many bytes have been sent this way.
    pub fn carried(&self, way: Way) -> u64 {
        self.shared.lock().carried[way as usize]
    }

    /// How many connections it has passed on.
    pub fn connections(&self) -> usize {
        self.shared.lock().accepted
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.refuse();
        // This wakes the listener's thread.
        drop(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)));
    }
}

impl Crossing<'_> {
    /// The packet, if it is a PUBLISH.
    pub fn publish(&self) -> Option<Publish<'_>> {
        if let Packet::Publish(publish) = self.packet { Some(publish) } else { None }
    }

    /// The identity of the sealed reading that it carries, if it does. A heartbeat is not one.
    pub fn reading(&self) -> Option<Origin> {
        let payload = self.publish()?.payload;
        let (flags, origin) = DeviceHeader::parse(payload)
            .map(|header| (header.flags, header.origin))
            .or_else(|_| {
                ChannelEnvelope::parse(payload).map(|it| (it.header.flags, it.header.origin))
            })
            .ok()?;
        (!flags.has(Flags::HEARTBEAT)).then_some(origin)
    }

    /// The bytes of another PUBLISH for this connection, or none if MQTT cannot express it.
    pub fn encode(&self, publish: Publish<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        publish.encode(self.version, &mut bytes).map_or(Vec::new(), |()| bytes)
    }
}

impl Connection {
    fn open(client: TcpStream, to: u16, shared: &Arc<Shared>) -> io::Result<()> {
        let mut state = shared.lock();
        if state.refusing {
            return Ok(());
        }
        let sockets = [client, TcpStream::connect((Ipv4Addr::LOCALHOST, to))?];
        sockets.iter().try_for_each(|socket| socket.set_nodelay(true))?;
        let (number, held, version) = (state.accepted, Default::default(), OnceLock::new());
        let connection = Arc::new(Self { number, sockets, held, version });
        state.accepted += 1;
        state.open.insert(number, connection.clone());
        for way in [Way::Up, Way::Down] {
            let (chunks, queue) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
            let (reader, writer) = (connection.clone(), connection.clone());
            let (for_reader, for_writer) = (shared.clone(), shared.clone());
            thread::spawn(move || {
                reader.read(way, &for_reader, |chunk| chunks.send(chunk).is_ok())
            });
            thread::spawn(move || writer.write(way, &for_writer, queue));
        }
        Ok(())
    }

    /// Hands on each chunk with the time at which it is due.
    fn read(&self, way: Way, shared: &Shared, pass: impl Fn((Instant, Vec<u8>)) -> bool) {
        let (mut buffer, mut pending, mut first) = (vec![0; CHUNK], Vec::new(), true);
        let (mut plain, mut cut) = (false, false);
        while !cut && let Ok(len @ 1..) = (&self.sockets[way as usize]).read(&mut buffer) {
            if std::mem::take(&mut first) {
                plain = if way == Way::Up {
                    buffer[0] == CONNECT
                } else {
                    self.version.get().is_some()
                };
            }
            pending.extend(&buffer[..len]);
            let (mut state, mut out) = (shared.lock(), Vec::new());
            state.carried[way as usize] += len as u64;
            state.recorded.iter_mut().for_each(|it| it[way as usize].extend(&buffer[..len]));
            if plain {
                cut = self.apply(way, &mut state.rule, &mut pending, &mut out).is_none();
            } else {
                out.append(&mut pending);
            }
            let (due, lost) = (Instant::now() + state.delay, state.swallowing[way as usize]);
            drop(state);
            cut |= !lost && !pass((due, out));
        }
    }

    /// Moves whole packets from `pending` to `out`. It gives `None` if the connection is to end.
    fn apply(
        &self,
        way: Way,
        rule: &mut Option<Rule>,
        pending: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let mut at = 0;
        while let Some(frame) = Frame::parse(&pending[at..], MAX_PACKET_SIZE).ok()? {
            let bytes = &pending[at..][..frame.size];
            let version = *self
                .version
                .get_or_init(|| Connect::version_of(frame.body).unwrap_or(Version::V5));
            let judged = rule.as_mut().and_then(|rule| {
                let packet = Packet::decode(frame, version).ok()?;
                Some(rule(&Crossing { way, connection: self.number, packet, bytes, version }))
            });
            match judged.unwrap_or(Fate::Pass) {
                Fate::Pass => out.extend(bytes),
                Fate::Drop => {}
                Fate::Hold => self.held[way as usize].lock().extend(bytes),
                Fate::Replace(other) => out.extend(other),
                Fate::Cut => return None,
            }
            at += frame.size;
        }
        pending.drain(..at);
        Some(())
    }

    fn write(&self, way: Way, shared: &Shared, queue: Receiver<(Instant, Vec<u8>)>) {
        let mut free_at = Instant::now();
        for (due, chunk) in queue {
            let rate = shared.lock().bytes_a_second;
            let takes =
                rate.map_or(Duration::ZERO, |rate| Duration::from_secs(chunk.len() as u64) / rate);
            free_at = free_at.max(due) + takes;
            thread::sleep(free_at.saturating_duration_since(Instant::now()));
            let _whole = self.held[way as usize].lock();
            if self.to(way).write_all(&chunk).is_err() {
                break;
            }
        }
        self.end();
        shared.lock().open.remove(&self.number);
    }

    fn to(&self, way: Way) -> &TcpStream {
        &self.sockets[1 - way as usize]
    }

    fn end(&self) {
        self.sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}
