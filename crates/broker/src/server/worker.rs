//! A worker thread: reads its sockets, then writes whatever that caused.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use sealmq_mqtt::rustls::{self, CertificateError};
use sealmq_mqtt::{Buffer, Link};

use super::hub::{Hub, KEEPER, Turn, WAKER};
use super::rest::Rest;
use super::socket::{Ending, Io, Socket};
use crate::{Error, Reading, Transport};

const EVENTS: usize = 256;
/// Output is flushed after this much input, even if more sockets are ready.
const BATCH: usize = 256 << 10;
/// So many connections are accepted before those already open are served again.
const ACCEPTS: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const ACCEPT_WARNING: Duration = Duration::from_secs(10);

pub(super) struct Worker {
    index: usize,
    poll: Poll,
    hub: Arc<Hub>,
    rest: Option<Rest>,
    listeners: Vec<Listener>,
    /// Its own sockets by token, so that finding one takes no lock.
    sockets: Vec<Option<Arc<Socket>>>,
    /// Sockets that had more to read than one turn takes.
    unfinished: Vec<Arc<Socket>>,
    input: Buffer,
    unflushed: usize,
    turn: Turn,
}

pub(super) struct Listener {
    socket: TcpListener,
    transport: Transport,
    websocket: bool,
    /// When to accept, if connections may be waiting.
    due: Option<Duration>,
    warned: Option<Duration>,
}

impl Listener {
    pub fn new(socket: TcpListener, transport: Transport, websocket: bool) -> Self {
        Self { socket, transport, websocket, due: None, warned: None }
    }

    fn accept(&mut self, hub: &Hub) {
        let now = hub.now();
        if self.due.is_none_or(|due| now < due) {
            return;
        }
        for _ in 0..ACCEPTS {
            match self.socket.accept() {
                // Failing to set up one connection, usually one already reset, costs only that one.
                Ok((stream, peer)) => drop(self.admit(hub, stream, peer)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return self.due = None,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.warned.is_none_or(|at| now >= at + ACCEPT_WARNING) {
                        self.warned = Some(now);
                        tracing::warn!(
                            "cannot accept connections: {error}; raise the limit on open files"
                        );
                    }
                    return self.due = Some(now + ACCEPT_RETRY);
                }
            }
        }
    }

    fn admit(&self, hub: &Hub, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let link = match self.transport {
            Transport::Plain => Link::plain(stream)?,
            Transport::Tls => {
                let config = hub.state.lock().tls.clone();
                Link::server(stream, config.ok_or(ErrorKind::NotFound)?)?
            }
        };
        let io = Io::accepted(link, self.websocket);
        hub.adopt(io, |core, now| core.accept(now, self.transport, peer.ip()))
    }
}

impl Worker {
    pub fn new(index: usize, poll: Poll, hub: Arc<Hub>, rest: Duration) -> Self {
        Self {
            index,
            poll,
            hub,
            rest: Rest::new(rest),
            listeners: Vec::new(),
            sockets: Vec::new(),
            unfinished: Vec::new(),
            input: Buffer::default(),
            unflushed: 0,
            turn: Turn::default(),
        }
    }

    /// Listeners take the tokens just below the waker's.
    pub fn listen(&mut self, mut listener: Listener) -> io::Result<()> {
        let token = Token(WAKER.0 - 1 - self.listeners.len());
        self.poll.registry().register(&mut listener.socket, token, Interest::READABLE)?;
        self.listeners.push(listener);
        Ok(())
    }

    pub fn run(mut self) {
        let mut events = Events::with_capacity(EVENTS);
        let mut again = Vec::new();
        while !self.hub.is_ending() {
            let timeout = self.flush_and_plan();
            let timeout = self.rest(timeout);
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return self.hub.end(Err(Error::system(error))),
                Ok(()) => {}
            }
            mem::swap(&mut again, &mut self.unfinished);
            events.iter().for_each(|event| self.on_event(event));
            for socket in again.drain(..) {
                socket.set_unfinished(false);
                self.serve(socket, None);
            }
            if self.hub.is_ready() {
                self.listeners.iter_mut().for_each(|listener| listener.accept(&self.hub));
            }
        }
    }

    /// Gives how long to sleep.
    fn flush_and_plan(&mut self) -> Option<Duration> {
        self.unflushed = 0;
        let deadline = self.turn.flush(&self.hub, self.index == KEEPER);
        if !self.unfinished.is_empty() {
            return Some(Duration::ZERO);
        }
        let accepts = self.listeners.iter().filter_map(|it| it.due).filter(|_| self.hub.is_ready());
        let lingering = (self.index == KEEPER).then(|| self.hub.drop_lingering()).flatten();
        accepts.chain(deadline).chain(lingering).min().map(|at| at.saturating_sub(self.hub.now()))
    }

    /// Rests if that is due, and gives what is left of the time to sleep.
    fn rest(&mut self, timeout: Option<Duration>) -> Option<Duration> {
        let Some(rest) = &mut self.rest else { return timeout };
        let rest = rest.take(self.hub.now(), timeout);
        thread::sleep(rest);
        timeout.map(|timeout| timeout - rest)
    }

    fn on_event(&mut self, event: &Event) {
        if event.token() == WAKER {
            return;
        }
        let index = event.token().0;
        if let Some(listener) = self.listeners.get_mut(WAKER.0 - 1 - index) {
            listener.due.get_or_insert(Duration::ZERO);
            return;
        }
        if self.sockets.len() <= index {
            self.sockets.resize(index + 1, None);
        }
        let known = &mut self.sockets[index];
        if known.as_ref().is_none_or(|socket| socket.is_retired()) {
            let state = self.hub.state.lock();
            *known = state.socket_at(index).filter(|socket| socket.worker == self.index).cloned();
        }
        if let Some(socket) = known.clone() {
            self.serve(socket, Some(event));
        }
    }

    fn serve(&mut self, socket: Arc<Socket>, event: Option<&Event>) {
        let (hub, id) = (&*self.hub, socket.id);
        self.input.clear();
        let news = socket.serve(hub, event, &mut self.turn.scratch, &mut self.input);
        if news.more && !socket.set_unfinished(true) {
            self.unfinished.push(socket.clone());
        }
        if self.input.is_empty()
            && news.key.is_none()
            && news.written.is_none()
            && news.ending.is_none()
        {
            return;
        }

        let mut state = hub.state.lock();
        let now = hub.now();
        if let Some((key, expires)) = &news.key {
            state.core.identify(id, key);
            state.core.expire_after(
                now,
                id,
                expires.duration_since(SystemTime::now()).unwrap_or_default(),
            );
        }
        if let Some(outbox) = news.written {
            state.core.sent(id, outbox);
        }
        if !self.input.is_empty()
            && state.core.receive(now, id, self.input.as_slice()) == Reading::Pause
        {
            socket.set_paused(true);
        }
        match &news.ending {
            None => {}
            Some(Ending::Closed(why)) => state.core.closed(now, id, why),
            Some(Ending::Rejected(error)) => {
                if let Some(expired) = certificate_fault(error) {
                    state.core.distrusted(now, id, expired);
                }
                state.core.rejected(now, id, &error.to_string());
            }
        }
        if news.ending.is_some() {
            state.remove(id);
        }
        drop(state);
        match news.ending {
            None => {}
            Some(Ending::Closed(_)) => drop(socket.close(&mut self.turn.scratch)),
            Some(Ending::Rejected(_)) => hub.close_gently(&socket, &mut self.turn.scratch),
        }
        self.rest.iter_mut().for_each(|rest| rest.read += self.input.len());
        self.unflushed += self.input.len();
        if self.unflushed >= BATCH {
            self.flush_and_plan();
        }
    }
}

/// If TLS refused a client for its certificate, or for having none: whether that had only expired.
fn certificate_fault(error: &io::Error) -> Option<bool> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(fault) => Some(matches!(
            fault,
            CertificateError::Expired | CertificateError::ExpiredContext { .. }
        )),
        rustls::Error::NoCertificatesPresented => Some(false),
        _ => None,
    }
}
