//! One connection's socket, which its worker reads and any thread may write.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use mio::event::{Event, Source};
use mio::net::{TcpStream, UnixStream};
use mio::{Interest, Registry, Token};
use parking_lot::{Mutex, RwLock};
use sealmq_mqtt::{Buffer, Flow, Link, Scratch, tls};

use super::hub::Hub;
use super::websocket::WebSocket;
use crate::{ConnId, Outbox};

const SLICES: usize = 128;
/// Holds a full frame from the vault, which is then used where it lies.
const VAULT_READ: usize = 512 << 10;
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub(super) struct Socket {
    pub id: ConnId,
    pub worker: usize,
    /// `None` once it is closed.
    io: Mutex<Option<Io>>,
    // These two change only under the core's lock.
    paused: AtomicBool,
    retired: AtomicBool,
    /// Only its worker uses this.
    unfinished: AtomicBool,
}

pub(super) struct Io {
    stream: Stream,
    /// The outbox being written, and how much of it has gone.
    writing: Option<(Outbox, usize)>,
    /// Why a write failed, for the read that will find the connection ended.
    broken: Option<io::Error>,
}

enum Stream {
    Net {
        link: Link,
        web: Option<Box<WebSocket>>,
        /// Whether its first byte is still to show if it is a WebSocket.
        undecided: bool,
        /// Whether the core is still to be told its certificate's key.
        anonymous: bool,
    },
    Vault {
        stream: UnixStream,
        hung_up: bool,
        /// A unix socket reports room every time its peer reads, so it is asked only when stuck.
        awaits_room: bool,
    },
}

/// What came of serving a socket, besides its input.
#[derive(Default)]
pub(super) struct News {
    /// Whether to read it again without waiting for an event.
    pub more: bool,
    /// The key in its certificate, and when that expires.
    pub key: Option<(Vec<u8>, SystemTime)>,
    pub written: Option<Outbox>,
    pub ending: Option<Ending>,
}

pub(super) enum Ending {
    Closed(String),
    /// TLS or WebSocket would not go on with the peer.
    Rejected(io::Error),
}

impl Socket {
    pub fn new(id: ConnId, worker: usize, io: Io) -> Self {
        let [paused, retired, unfinished] = Default::default();
        Self { id, worker, io: Mutex::new(Some(io)), paused, retired, unfinished }
    }

    pub fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Ordering::Release);
    }

    /// Gives the earlier value.
    pub fn set_unfinished(&self, unfinished: bool) -> bool {
        self.unfinished.swap(unfinished, Ordering::Relaxed)
    }

    /// Notes that its token may now be another socket's.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::Release);
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Acquire)
    }

    pub fn register(&self, registry: &Registry) -> io::Result<()> {
        let mut io = self.io.lock();
        let Some((source, interest)) = io.as_mut().map(Io::source) else { return Ok(()) };
        source.register(registry, self.token(), interest)
    }

    /// Has the system report it afresh to its worker, which is how a paused one is resumed.
    pub fn rearm(&self, registry: &Registry) {
        if let Some(io) = &mut *self.io.lock() {
            io.rearm(registry, self.token());
        }
    }

    /// Writes an outbox, and gives it back unless the socket's worker has to finish it.
    pub fn send(
        &self,
        registry: &Registry,
        scratch: &mut Scratch,
        outbox: Outbox,
    ) -> Option<Outbox> {
        let mut io = self.io.lock();
        let Some(io) = io.as_mut() else { return Some(outbox) };
        let written = match &mut io.stream {
            Stream::Net { web: Some(web), .. } => web.wrap(&outbox),
            _ => 0,
        };
        io.writing = Some((outbox, written));
        io.resume_write(registry, self.token(), scratch)
    }

    /// Makes one read into `input`, and goes on with any write that was stuck.
    pub fn serve(
        &self,
        hub: &Hub,
        event: Option<&Event>,
        scratch: &mut Scratch,
        input: &mut Buffer,
    ) -> News {
        let mut news = News::default();
        let mut io = self.io.lock();
        let Some(io) = io.as_mut() else { return news };
        match (&mut io.stream, event) {
            (Stream::Net { link, .. }, Some(event)) => link.notice(event),
            (Stream::Vault { hung_up, .. }, Some(event)) => *hung_up |= event.is_read_closed(),
            (_, None) => {}
        }
        let readable =
            event.is_none_or(|it| it.is_readable() || it.is_read_closed() || it.is_error());
        if readable && !self.paused.load(Ordering::Acquire) {
            let result = io.read(&hub.origins, scratch, input);
            news.key = io.take_key();
            news.more = matches!(result, Ok(Flow::More));
            news.ending = match result {
                Ok(Flow::More | Flow::Drained) => None,
                Ok(Flow::Closed) => Some(Ending::Closed(
                    io.broken
                        .take()
                        .map_or("the peer closed the connection".into(), |it| it.to_string()),
                )),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    Some(Ending::Rejected(error))
                }
                Err(error) => Some(Ending::Closed(error.to_string())),
            };
        }
        news.written = io.resume_write(hub.registry(self), self.token(), scratch);
        if news.ending.is_some() {
            news.written = news.written.or(io.writing.take().map(|(outbox, _)| outbox));
        }
        news
    }

    /// Stops sending, and gives the TCP socket to drop now or later.
    pub fn close(&self, scratch: &mut Scratch) -> Option<TcpStream> {
        let Stream::Net { mut link, web, .. } = self.io.lock().take()?.stream else { return None };
        if let Some(mut web) = web {
            web.say_goodbye();
            // The connection is ending either way.
            let _ = link.write(scratch, web.output.as_slice());
        }
        Some(link.finish(scratch))
    }

    fn token(&self) -> Token {
        Token(self.id.index())
    }
}

impl Io {
    pub fn accepted(link: Link, websocket: bool) -> Self {
        let anonymous = link.tls_state().is_some();
        Self::new(Stream::Net { link, web: None, undecided: websocket, anonymous })
    }

    pub fn dialled(link: Link) -> Self {
        Self::new(Stream::Net { link, web: None, undecided: false, anonymous: false })
    }

    pub fn vault(stream: UnixStream) -> Self {
        Self::new(Stream::Vault { stream, hung_up: false, awaits_room: false })
    }

    fn new(stream: Stream) -> Self {
        Self { stream, writing: None, broken: None }
    }

    fn source(&mut self) -> (&mut dyn Source, Interest) {
        match &mut self.stream {
            Stream::Net { link, .. } => (link, BOTH),
            Stream::Vault { stream, awaits_room: true, .. } => (stream, BOTH),
            Stream::Vault { stream, .. } => (stream, Interest::READABLE),
        }
    }

    fn rearm(&mut self, registry: &Registry, token: Token) {
        let (source, interest) = self.source();
        match source.reregister(registry, token, interest) {
            // It is about to be registered, with the interest that it has by then.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => self.abandon(error),
            Ok(()) => {}
        }
    }

    fn read(
        &mut self,
        origins: &RwLock<Vec<String>>,
        scratch: &mut Scratch,
        input: &mut Buffer,
    ) -> io::Result<Flow> {
        let (link, web, undecided) = match &mut self.stream {
            Stream::Net { link, web, undecided, .. } => (link, web, undecided),
            Stream::Vault { stream, hung_up, .. } => return read_vault(stream, *hung_up, input),
        };
        let flow = link.read(scratch, input);
        if *undecided && let Some(&first) = input.as_slice().first() {
            // No MQTT connection starts with the G of GET.
            *web = (first == b'G').then(|| Box::new(WebSocket::new(link.tls_state().is_some())));
            *undecided = false;
        }
        match web.as_mut().map(|web| web.unwrap(input, &origins.read())).transpose()? {
            Some(Flow::Closed) => Ok(Flow::Closed),
            _ => flow,
        }
    }

    fn take_key(&mut self) -> Option<(Vec<u8>, SystemTime)> {
        let Stream::Net { link, anonymous: anonymous @ true, .. } = &mut self.stream else {
            return None;
        };
        let certificate = link.peer_certificate()?;
        *anonymous = false;
        tls::holder(certificate)
    }

    fn resume_write(
        &mut self,
        registry: &Registry,
        token: Token,
        scratch: &mut Scratch,
    ) -> Option<Outbox> {
        let done = self.broken.is_some()
            || self.write(scratch).unwrap_or_else(|error| {
                self.abandon(error);
                true
            });
        if let Stream::Vault { awaits_room, .. } = &mut self.stream
            && std::mem::replace(awaits_room, !done) == done
        {
            self.rearm(registry, token);
        }
        self.writing.take_if(|_| done).map(|(outbox, _)| outbox)
    }

    /// Says whether everything has reached the socket.
    fn write(&mut self, scratch: &mut Scratch) -> io::Result<bool> {
        while let Some((outbox, written)) =
            self.writing.as_mut().filter(|(all, done)| *done < all.len())
        {
            let mut slices = [IoSlice::new(&[]); SLICES];
            let slices = outbox.slices(*written, &mut slices);
            let len = match &mut self.stream {
                Stream::Net { link, .. } => link.write_vectored(scratch, slices)?,
                Stream::Vault { stream, .. } => match stream.write_vectored(slices) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                    other => other?,
                },
            };
            *written += len;
            if len < slices.iter().map(|slice| slice.len()).sum() {
                return Ok(false);
            }
        }
        let Stream::Net { link, web, .. } = &mut self.stream else { return Ok(true) };
        if let Some(WebSocket { output, .. }) =
            web.as_deref_mut().filter(|it| !it.output.is_empty())
        {
            output.consume(link.write(scratch, output.as_slice())?);
            output.release(0);
            return Ok(output.is_empty() && link.is_flushed());
        }
        link.flush(scratch)
    }

    /// Only the reader ends a connection, so that what the peer sent last is not lost.
    fn abandon(&mut self, error: io::Error) {
        self.broken = Some(error);
        // This makes an event for the reader. If it fails, the socket has already had one.
        let _ = match &self.stream {
            Stream::Net { link, .. } => link.socket().shutdown(Shutdown::Both),
            Stream::Vault { stream, .. } => stream.shutdown(Shutdown::Both),
        };
    }
}

fn read_vault(stream: &mut UnixStream, hung_up: bool, input: &mut Buffer) -> io::Result<Flow> {
    let room = input.spare(VAULT_READ);
    let wanted = room.len();
    match stream.read(room) {
        Ok(0) => Ok(Flow::Closed),
        Ok(len) => {
            input.advance(len);
            Ok(if len == wanted || hung_up { Flow::More } else { Flow::Drained })
        }
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(Flow::More),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Flow::Drained),
        Err(error) => Err(error),
    }
}
