//! One event loop that holds every connection of a load.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use sealmq_client::sans_io::Now;
use sealmq_mqtt::rustls::ClientConfig;
use sealmq_mqtt::{Buffer, Flow, Frame, Link, MAX_PACKET_SIZE, Packet, Scratch, Version};

use super::clients::{Client, Inbox};

const MAIN: usize = 0;
const LANE: usize = 1;
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Within the keep-alive that every client asks for.
const PING_AFTER: Duration = Duration::from_secs(10);

/// Clients of one broker on loopback. A client whose connection fails connects again.
pub(crate) struct Swarm {
    pub members: Vec<Member>,
    /// How many connections have failed.
    pub failures: u64,
    pub last_failure: Option<String>,
    port: u16,
    poll: Poll,
    events: Events,
    scratch: Scratch,
    /// The members that may have something to send.
    stirred: Vec<usize>,
    timers: BinaryHeap<Reverse<(Duration, usize)>>,
}

pub(crate) struct Member {
    pub client: Box<dyn Client>,
    pub inbox: Inbox,
    tls: Option<Arc<ClientConfig>>,
    wires: [Option<Wire>; 2],
    /// When to connect, unless it is to stay away.
    connect_at: Option<Duration>,
    ping_at: Duration,
    wakes_at: Duration,
    stirred: bool,
}

struct Wire {
    link: Link,
    incoming: Buffer,
    out: Vec<u8>,
    sent: usize,
    readable: bool,
    /// Whether it has ever had much to read at once.
    busy: bool,
}

impl Swarm {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self {
            members: Vec::new(),
            failures: 0,
            last_failure: None,
            port,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            scratch: Scratch::default(),
            stirred: Vec::new(),
            timers: BinaryHeap::new(),
        })
    }

    /// Adds a client that is not yet connected.
    pub fn add(&mut self, client: Box<dyn Client>, tls: Option<Arc<ClientConfig>>) {
        self.members.push(Member {
            client,
            inbox: Inbox::default(),
            tls,
            wires: [None, None],
            connect_at: None,
            ping_at: Duration::MAX,
            wakes_at: Duration::MAX,
            stirred: false,
        });
    }

    /// Starts a member's connection in the next turn.
    pub fn connect(&mut self, index: usize) {
        self.members[index].connect_at = Some(Duration::ZERO);
        self.stir(index);
    }

    /// Closes a member's sockets with no goodbye.
    pub fn disconnect(&mut self, index: usize) {
        let member = &mut self.members[index];
        (member.wires, member.connect_at) = ([None, None], None);
        member.client.disconnected();
    }

    /// Queues a message. All that a member has queued goes in one write, in the next turn.
    pub fn publish(&mut self, index: usize, now: Now, topic: &str, payload: &[u8]) -> Result<()> {
        self.stir(index);
        let Member { client, wires: [main, _], .. } = &mut self.members[index];
        let mut nowhere = Vec::new();
        client.publish(now, topic, payload, main.as_mut().map_or(&mut nowhere, |it| &mut it.out))
    }

    /// Sends what is queued, waits for the broker up to `deadline`, and takes in what has come.
    pub fn turn(&mut self, deadline: Duration) -> Result<()> {
        self.serve_stirred();
        let timer = self.timers.peek().map_or(deadline, |Reverse((at, _))| deadline.min(*at));
        match self.poll.poll(&mut self.events, Some(timer.saturating_sub(Now::read().steady))) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => return Ok(()),
            other => other?,
        }
        for event in &self.events {
            let (index, side) = (event.token().0 / 2, event.token().0 % 2);
            let member = &mut self.members[index];
            if let Some(wire) = &mut member.wires[side] {
                wire.link.notice(event);
                wire.readable |= event.is_readable() || event.is_error();
            }
            if !std::mem::replace(&mut member.stirred, true) {
                self.stirred.push(index);
            }
        }
        let now = Now::read().steady;
        while let Some(Reverse((at, index))) =
            self.timers.peek().copied().filter(|it| it.0.0 <= now)
        {
            self.timers.pop();
            if self.members[index].wakes_at == at {
                self.members[index].wakes_at = Duration::MAX;
                self.stir(index);
            }
        }
        self.serve_stirred();
        Ok(())
    }

    fn stir(&mut self, index: usize) {
        if !std::mem::replace(&mut self.members[index].stirred, true) {
            self.stirred.push(index);
        }
    }

    fn serve_stirred(&mut self) {
        for place in 0..self.stirred.len() {
            let (index, now) = (self.stirred[place], Now::read());
            if let Err(error) = self.serve(index, now) {
                (self.failures, self.last_failure) =
                    (self.failures + 1, Some(format!("{error:#}")));
                self.disconnect(index);
                self.members[index].connect_at = Some(now.steady + RETRY_AFTER);
            }
            let member = &mut self.members[index];
            member.stirred = false;
            if let Some(at) = member.deadline().filter(|at| *at < member.wakes_at) {
                member.wakes_at = at;
                self.timers.push(Reverse((at, index)));
            }
        }
        self.stirred.clear();
    }

    fn serve(&mut self, index: usize, now: Now) -> Result<()> {
        let (member, scratch) = (&mut self.members[index], &mut self.scratch);
        if member.connect_at.take_if(|at| *at <= now.steady).is_some() {
            let mut main = Wire::open(&self.poll, 2 * index + MAIN, self.port, member.tls.clone())?;
            member.client.connect(&mut main.out)?;
            (member.wires, member.ping_at) = ([Some(main), None], now.steady + PING_AFTER);
        }
        let Member { client, inbox, wires: [Some(main), lane], ping_at, .. } = member else {
            return Ok(());
        };
        let version = client.version();
        main.receive(scratch, version, |now, packet, out| client.handle(now, packet, inbox, out))?;
        if let Some(offer) = client.take_lane() {
            let wire = Wire::open(&self.poll, 2 * index + LANE, offer.port, None)?;
            lane.insert(wire).out = offer.connect;
        }
        if let Some(lane) = lane {
            lane.receive(scratch, version, |now, packet, _| {
                client.handle_lane(now, packet, inbox)
            })?;
            lane.send(scratch)?;
        }
        if *ping_at <= now.steady {
            Packet::PingReq.encode(version, &mut main.out)?;
        }
        // This ends because a client has only so much queued, and nothing here adds to it.
        loop {
            let more = client.transmit(now, &mut main.out)?;
            if !main.out.is_empty() {
                *ping_at = now.steady + PING_AFTER;
            }
            if !(main.send(scratch)? && more) {
                return Ok(());
            }
        }
    }
}

impl Member {
    fn deadline(&self) -> Option<Duration> {
        match self.wires[MAIN] {
            Some(_) => Some(self.client.deadline().map_or(self.ping_at, |at| at.min(self.ping_at))),
            None => self.connect_at,
        }
    }
}

impl Wire {
    fn open(poll: &Poll, token: usize, port: u16, tls: Option<Arc<ClientConfig>>) -> Result<Self> {
        let stream = TcpStream::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
            .context("cannot open a socket; check `ulimit -n`")?;
        let mut link = match tls {
            Some(config) => Link::client(stream, config, "127.0.0.1")?,
            None => Link::plain(stream)?,
        };
        let both = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(&mut link, Token(token), both)?;
        Ok(Self {
            link,
            incoming: Buffer::default(),
            out: Vec::new(),
            sent: 0,
            readable: false,
            busy: false,
        })
    }

    /// Empties the socket, which the load's window keeps from filling for ever.
    fn receive(
        &mut self,
        scratch: &mut Scratch,
        version: Version,
        mut take: impl FnMut(Now, Packet<'_>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        while self.readable {
            let (flow, now) = (self.link.read(scratch, &mut self.incoming)?, Now::read());
            self.busy |= self.incoming.len() > 4096;
            let mut rest = self.incoming.as_slice();
            while let Some(frame) = Frame::parse(rest, MAX_PACKET_SIZE)? {
                take(now, Packet::decode(frame, version)?, &mut self.out)?;
                rest = &rest[frame.size..];
            }
            self.incoming.consume(self.incoming.len() - rest.len());
            ensure!(flow != Flow::Closed, "the broker closed the connection");
            self.readable = flow == Flow::More;
            // Thousands of quiet connections would otherwise each keep room for a full read.
            if !self.busy {
                self.incoming.release(0);
            }
        }
        Ok(())
    }

    /// Says whether the socket took everything.
    fn send(&mut self, scratch: &mut Scratch) -> Result<bool> {
        if self.sent < self.out.len() {
            self.sent += self.link.write(scratch, &self.out[self.sent..])?;
        }
        if self.sent >= self.out.len() / 2 {
            self.out.drain(..std::mem::take(&mut self.sent));
        }
        Ok(self.link.flush(scratch)? && self.out.is_empty())
    }
}
