//! One MQTT connection to a node, and the waiting and retrying around it.

use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Registry, Token};
use sealmq_mqtt::rustls::ClientConfig;
use sealmq_mqtt::{Buffer, Flow, Frame, KeepAlive, Link, Notice, Packet, Pulse, Scratch, Version};
use sealmq_seal::enrol::CertificateKey;
use sealmq_wire::envelope::MAX_ENVELOPE;

use crate::Error;
use crate::clock::Now;

pub(crate) const MAIN: Token = Token(0);
pub(crate) const LANE: Token = Token(1);
pub(crate) const WAKER: Token = Token(2);
/// What CONNECT promises the broker. The client pings sooner, to notice a dead link.
pub(crate) const KEEP_ALIVE_SECONDS: u16 = 60;

const PING_AFTER: Duration = Duration::from_secs(10);
/// With a standby: a ping after this long, and as long for its answer.
const HASTY_PING: Duration = Duration::from_secs(2);
const MAX_PACKET: usize = MAX_ENVELOPE + (1 << 17);
/// Emptied buffers keep no more room than this, so that one image does not pin 16 MB for good.
const KEPT_BUFFER: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Target {
    pub host: String,
    pub port: u16,
    /// The configuration, and the name that the certificate must have.
    pub tls: Option<(Arc<ClientConfig>, String)>,
    pub version: Version,
}

pub(crate) struct Connection {
    pub out: Vec<u8>,
    link: Link,
    incoming: Buffer,
    /// How much of `out` has gone.
    sent: usize,
    readable: bool,
    blocked: bool,
    keep_alive: KeepAlive,
    /// Whether there is somewhere else to go.
    hasty: bool,
    version: Version,
}

pub(crate) struct Network {
    pub scratch: Scratch,
    poll: Poll,
    events: Events,
}

/// The waits between attempts: 25 ms, doubling to 1 s, less up to half so that a fleet spreads out.
#[derive(Default)]
pub(crate) struct Backoff {
    pub failures: u32,
}

pub(crate) fn tls(
    cas: &[Vec<u8>],
    certificate: &[u8],
    key: &CertificateKey,
) -> Result<Arc<ClientConfig>, Error> {
    sealmq_mqtt::tls::client_config(cas, &[certificate], &key.to_pkcs8().0)
        .map_err(|_| Error::Corrupt("certificate", sealmq_wire::FormatError::Malformed))
}

impl Target {
    pub fn new(host: &str, port: u16, tls: Option<(Arc<ClientConfig>, String)>) -> Self {
        Self { host: host.into(), port, tls, version: Version::V5 }
    }
}

impl Connection {
    /// Starts connecting. Successive attempts take turns among the host's addresses.
    pub fn open(
        registry: &Registry,
        token: Token,
        target: &Target,
        attempt: u32,
    ) -> Result<Self, Error> {
        let open = || {
            let addresses = (&*target.host, target.port).to_socket_addrs()?;
            let address = addresses.as_slice().iter().cycle().nth(attempt as usize % 64);
            let stream = TcpStream::connect(*address.ok_or(io::ErrorKind::AddrNotAvailable)?)?;
            let mut link = match &target.tls {
                Some((config, name)) => Link::client(stream, config.clone(), name)?,
                None => Link::plain(stream)?,
            };
            registry.register(&mut link, token, Interest::READABLE | Interest::WRITABLE)?;
            Ok::<_, io::Error>(link)
        };
        Ok(Self {
            out: Vec::new(),
            link: open().map_err(Error::connection)?,
            incoming: Buffer::default(),
            sent: 0,
            readable: false,
            blocked: false,
            keep_alive: KeepAlive::new(Now::read().steady, PING_AFTER, PING_AFTER),
            hasty: false,
            version: target.version,
        })
    }

    /// Makes one read if there may be bytes, and hands over each whole packet.
    pub fn receive(
        &mut self,
        scratch: &mut Scratch,
        now: Now,
        mut handle: impl FnMut(Packet<'_>, &mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.readable {
            return Ok(());
        }
        let held = self.incoming.len();
        let flow = self.link.read(scratch, &mut self.incoming);
        if self.incoming.len() > held {
            self.keep_alive.heard(now.steady);
        }
        while let Some(frame) = Frame::parse(self.incoming.as_slice(), MAX_PACKET)? {
            let packet = Packet::decode(frame, self.version)?;
            if let Packet::ConnAck(ack) = &packet
                && let Some(seconds @ 1..) = ack.properties.server_keep_alive()
                && Duration::from_secs(seconds.into()) < PING_AFTER
            {
                let interval = HASTY_PING.min(Duration::from_secs(seconds.into()));
                (self.keep_alive, self.hasty) =
                    (KeepAlive::new(now.steady, interval, HASTY_PING), true);
            }
            handle(packet, &mut self.out)?;
            self.incoming.consume(frame.size);
        }
        self.incoming.release(KEPT_BUFFER);
        match flow.map_err(Error::connection)? {
            Flow::Closed => return Err(Error::connection("the broker closed the connection")),
            flow => self.readable = flow == Flow::More,
        }
        Ok(())
    }

    /// Sends as much of `out` as the socket takes.
    pub fn send(&mut self, scratch: &mut Scratch, now: Now) -> Result<(), Error> {
        let sent = self.link.write(scratch, &self.out[self.sent..]).map_err(Error::connection)?;
        if sent > 0 {
            self.keep_alive.sent(now.steady);
            // Room in a full socket shows that the peer is alive, though a ping would be stuck.
            if self.blocked {
                self.keep_alive.heard(now.steady);
            }
        }
        self.sent += sent;
        self.blocked = self.sent < self.out.len();
        if self.sent > self.out.len() / 2 && (!self.blocked || self.sent > KEPT_BUFFER) {
            self.out.drain(..self.sent);
            self.out.shrink_to(KEPT_BUFFER);
            self.sent = 0;
        }
        Ok(())
    }

    /// Sends and receives until `handle` gives something.
    pub fn converse<T>(
        &mut self,
        network: &mut Network,
        deadline: Duration,
        mut handle: impl FnMut(Packet<'_>, &mut Vec<u8>) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let mut outcome = None;
        while Now::read().steady < deadline {
            self.send(&mut network.scratch, Now::read())?;
            network.wait(deadline, [Some(self), None])?;
            let received = self.receive(&mut network.scratch, Now::read(), |packet, out| {
                if outcome.is_none() {
                    outcome = handle(packet, out)?;
                }
                Ok(())
            });
            match outcome.take() {
                Some(outcome) => return Ok(outcome),
                None => received?,
            }
        }
        Err(Error::connection("the node did not answer"))
    }

    /// Pings an idle broker, and gives up on a silent one: sooner if it `has_standby`.
    pub fn pulse(&mut self, now: Now, has_standby: bool) -> Result<(), Error> {
        if has_standby && !std::mem::replace(&mut self.hasty, true) {
            self.keep_alive = KeepAlive::new(now.steady, HASTY_PING, HASTY_PING);
        }
        match self.keep_alive.poll(now.steady) {
            Pulse::Fine => Ok(()),
            Pulse::Ping => Ok(Packet::PingReq.encode(self.version, &mut self.out)?),
            Pulse::Silent => Err(Error::connection("the broker has gone silent")),
        }
    }

    pub fn deadline(&self) -> Duration {
        self.keep_alive.deadline()
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Whether the socket has yet to take some of `out`.
    pub fn is_blocked(&self) -> bool {
        self.blocked || !self.link.is_flushed()
    }

    /// Says goodbye, and waits for the broker to close first: closing with bytes unread would reset
    /// the connection, and the broker could lose what it had yet to read.
    pub fn close(mut self, network: &mut Network) {
        let deadline = Now::read().steady + Duration::from_secs(1);
        if Packet::Disconnect(Notice::default()).encode(self.version, &mut self.out).is_ok() {
            drop(self.converse::<()>(network, deadline, |_, _| Ok(None)));
        }
    }
}

impl Network {
    pub fn new() -> Result<Self, Error> {
        let poll = Poll::new().map_err(Error::connection)?;
        Ok(Self { scratch: Scratch::default(), poll, events: Events::with_capacity(4) })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// Waits for the main connection or the lane, unless either may have bytes already.
    pub fn wait(
        &mut self,
        deadline: Duration,
        connections: [Option<&mut Connection>; 2],
    ) -> Result<(), Error> {
        let busy = connections.iter().flatten().any(|connection| connection.readable);
        self.sleep(if busy { Duration::ZERO } else { deadline })?;
        self.notify(connections);
        Ok(())
    }

    pub fn sleep(&mut self, deadline: Duration) -> Result<(), Error> {
        match self.poll.poll(&mut self.events, Some(deadline.saturating_sub(Now::read().steady))) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                Err(Error::connection(error))
            }
            _ => Ok(()),
        }
    }

    /// Tells the connections what the last [`sleep`](Self::sleep) found.
    pub fn notify(&mut self, mut connections: [Option<&mut Connection>; 2]) {
        for event in &self.events {
            if let Some(Some(connection)) = connections.get_mut(event.token().0) {
                connection.link.notice(event);
                connection.readable |=
                    event.is_readable() || event.is_error() || event.is_read_closed();
            }
        }
    }
}

impl Backoff {
    pub fn next_wait(&mut self) -> Duration {
        let longest = (25 << self.failures.min(6)).min(1000);
        self.failures = self.failures.wrapping_add(1);
        Duration::from_millis(fastrand::u64(longest / 2..=longest))
    }
}
