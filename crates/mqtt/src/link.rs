//! A non-blocking TCP connection, with or without TLS.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;

use mio::event::{Event, Source};
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;
use rustls::{ClientConfig, CommonState, ServerConfig};

use crate::Buffer;
use crate::records::{Outgoing, Records, Stop};

/// The most that one system call reads, or encrypts and writes. A batch this size stays in L2.
const BATCH: usize = 256 * 1024;
/// The first read's size. It doubles whenever a read fills it, so a quiet process stays small.
const FIRST_READ: usize = 16 * 1024;
/// Slices shorter than this are joined before encryption, since each would cost a TLS record.
const JOIN_BELOW: usize = 4096;

/// One connection. It owns memory only while half a record is in, or a write is stuck.
///
/// Register it for both interests, then on each event call [`notice`](Self::notice),
/// [`read`](Self::read) until it stops returning [`Flow::More`], and [`write`](Self::write) or
/// [`flush`](Self::flush). The TLS handshake happens inside those calls. After an error, drop it.
pub struct Link {
    stream: TcpStream,
    tls: Option<Box<Tls>>,
    hung_up: bool,
}

/// Working memory that all the links of one thread share.
#[derive(Default)]
pub struct Scratch {
    incoming: Buffer,
    cipher: Buffer,
    joined: Vec<u8>,
    read_size: usize,
}

/// The state of a link after a read. Whichever it is, the read may have added bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// More may be waiting, and no event will say so: read again.
    More,
    /// Nothing more is waiting until the next event.
    Drained,
    /// The peer has closed the connection.
    Closed,
}

struct Tls {
    records: Records,
    partial: Buffer,
    unsent: Buffer,
    /// Whether rustls has refused the peer's bytes. It must not be shown them again.
    failed: bool,
}

impl Link {
    /// A link with no TLS.
    pub fn plain(stream: TcpStream) -> io::Result<Self> {
        Self::new(stream, None)
    }

    /// The client end of a TLS link, to a server whose certificate must carry `name`.
    /// The stream may still be connecting.
    pub fn client(stream: TcpStream, config: Arc<ClientConfig>, name: &str) -> io::Result<Self> {
        let name = ServerName::try_from(name.to_owned()).map_err(|_| {
            let problem = format!("{name:?} is neither a DNS name nor an IP address");
            io::Error::new(ErrorKind::InvalidInput, problem)
        })?;
        let tls = UnbufferedClientConnection::new(config, name).map_err(io::Error::other)?;
        Self::new(stream, Some(Records::Client(tls)))
    }

    /// The server end of a TLS link.
    pub fn server(stream: TcpStream, config: Arc<ServerConfig>) -> io::Result<Self> {
        let tls = UnbufferedServerConnection::new(config).map_err(io::Error::other)?;
        Self::new(stream, Some(Records::Server(tls)))
    }

    /// Takes note of an event for this link.
    ///
    /// A short read is taken to mean that the socket is empty, which saves a system call. Without
    /// this call, a close that arrives together with the last bytes would go unseen.
    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
    }

    /// Makes one read from the socket, and appends the plaintext to `into`.
    pub fn read(&mut self, scratch: &mut Scratch, into: &mut Buffer) -> io::Result<Flow> {
        let size = &mut scratch.read_size;
        let Some(tls) = &mut self.tls else {
            return receive(&self.stream, into, size, self.hung_up);
        };
        tls.check()?;
        let (incoming, cipher) = (&mut scratch.incoming, &mut scratch.cipher);
        incoming.clear();
        incoming.extend(tls.partial.as_slice());
        let flow = receive(&self.stream, incoming, size, self.hung_up)?;
        cipher.clear();
        let stop = tls.records.process(incoming, into, Outgoing::Nothing, cipher);
        if stop.is_err() {
            tls.failed = true;
            tls.records.alert(incoming, cipher);
        }
        tls.partial.clear();
        tls.partial.extend(incoming.as_slice());
        tls.partial.release(if flow == Flow::More { BATCH } else { 0 });
        let sent = tls.send(&self.stream, cipher.as_slice());
        match stop? {
            Stop::PeerClosed => Ok(Flow::Closed),
            _ => sent.map(|()| flow),
        }
    }

    /// Sends as much of `bytes` as the socket takes, and returns how much that was.
    ///
    /// Less than all of it means: call again after the next event. That includes the time that the
    /// connection and its handshake take.
    pub fn write(&mut self, scratch: &mut Scratch, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(scratch, &[IoSlice::new(bytes)])
    }

    /// Like [`write`](Self::write), for at most 1,024 slices in a row.
    pub fn write_vectored(
        &mut self,
        scratch: &mut Scratch,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        if self.tls.is_none() {
            return transmit(&self.stream, slices);
        }
        self.flush(scratch)?;
        match &mut self.tls {
            Some(tls) if !tls.records.state().is_handshaking() => {
                tls.write(&self.stream, scratch, slices)
            }
            _ => Ok(0),
        }
    }

    /// Sends what TLS still holds of earlier writes. Returns whether all of it has gone.
    pub fn flush(&mut self, scratch: &mut Scratch) -> io::Result<bool> {
        let Some(tls) = &mut self.tls else {
            return Ok(true);
        };
        if !tls.unsent.is_empty() {
            let sent = transmit(&self.stream, &[IoSlice::new(tls.unsent.as_slice())])?;
            tls.unsent.consume(sent);
            tls.unsent.release(0);
        }
        if tls.records.state().wants_write() {
            scratch.cipher.clear();
            tls.encrypt(Outgoing::Nothing, &mut scratch.cipher)?;
            tls.send(&self.stream, scratch.cipher.as_slice())?;
        }
        Ok(tls.unsent.is_empty())
    }

    /// Whether every byte that a write accepted has reached the socket.
    pub fn is_flushed(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| tls.unsent.is_empty())
    }

    /// Tells a TLS peer that the close is deliberate, if the socket has room, and closes.
    pub fn close(self, scratch: &mut Scratch) {
        drop(self.finish(scratch));
    }

    /// Like [`close`](Self::close), but only stops sending, and gives the socket.
    ///
    /// Dropping a socket that the peer still writes to resets the connection, which can destroy
    /// the last bytes sent. Keeping it for a moment lets the peer read them.
    pub fn finish(mut self, scratch: &mut Scratch) -> TcpStream {
        if let (Ok(true), Some(tls)) = (self.flush(scratch), &mut self.tls) {
            scratch.cipher.clear();
            if tls.encrypt(Outgoing::Close, &mut scratch.cipher).is_ok() {
                // The connection is ending either way.
                let _ = tls.send(&self.stream, scratch.cipher.as_slice());
            }
        }
        let _ = self.stream.shutdown(Shutdown::Write);
        self.stream
    }

    /// Whether the TLS handshake is still going on.
    pub fn is_handshaking(&self) -> bool {
        self.tls_state().is_some_and(CommonState::is_handshaking)
    }

    /// What TLS negotiated, or `None` on a plain link.
    pub fn tls_state(&self) -> Option<&CommonState> {
        self.tls.as_ref().map(|tls| tls.records.state())
    }

    /// The peer's certificate, in DER, once the handshake has proved it.
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        let state = self.tls_state().filter(|state| !state.is_handshaking())?;
        Some(state.peer_certificates()?.first()?)
    }

    /// The peer's address. It fails until the TCP connection is made.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.stream.peer_addr()
    }

    /// The socket, for setting options. Reading or writing it would corrupt the stream.
    pub fn socket(&self) -> &TcpStream {
        &self.stream
    }

    fn new(stream: TcpStream, records: Option<Records>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let tls = records.map(|records| {
            Box::new(Tls {
                records,
                partial: Buffer::default(),
                unsent: Buffer::default(),
                failed: false,
            })
        });
        Ok(Self { stream, tls, hung_up: false })
    }
}

impl Source for Link {
    fn register(&mut self, registry: &Registry, token: Token, wants: Interest) -> io::Result<()> {
        self.stream.register(registry, token, wants)
    }

    fn reregister(&mut self, registry: &Registry, token: Token, wants: Interest) -> io::Result<()> {
        self.stream.reregister(registry, token, wants)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        self.stream.deregister(registry)
    }
}

impl Tls {
    fn check(&self) -> io::Result<()> {
        match self.failed {
            true => Err(io::Error::new(ErrorKind::InvalidData, "TLS has failed on this link")),
            false => Ok(()),
        }
    }

    fn write(
        &mut self,
        stream: &TcpStream,
        scratch: &mut Scratch,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        let Scratch { cipher, joined, .. } = scratch;
        let mut pieces = slices.iter().flat_map(|s| s.chunks(BATCH)).peekable();
        let mut taken = 0;
        while self.unsent.is_empty() && pieces.peek().is_some() {
            cipher.clear();
            joined.clear();
            while cipher.len() + joined.len() < BATCH {
                let Some(piece) = pieces.next() else { break };
                taken += piece.len();
                if piece.len() < JOIN_BELOW && slices.len() > 1 {
                    joined.extend_from_slice(piece);
                } else {
                    self.encrypt_data(joined, cipher)?;
                    joined.clear();
                    self.encrypt_data(piece, cipher)?;
                }
            }
            self.encrypt_data(joined, cipher)?;
            self.send(stream, cipher.as_slice())?;
        }
        Ok(taken)
    }

    fn encrypt_data(&mut self, data: &[u8], cipher: &mut Buffer) -> io::Result<()> {
        if data.is_empty() || self.encrypt(Outgoing::Data(data), cipher)? == Stop::Open {
            return Ok(());
        }
        Err(ErrorKind::BrokenPipe.into())
    }

    fn encrypt(&mut self, outgoing: Outgoing<'_>, cipher: &mut Buffer) -> io::Result<Stop> {
        self.check()?;
        // `partial` never holds a whole record, so this yields no plaintext.
        let plain = &mut Buffer::default();
        self.records.process(&mut self.partial, plain, outgoing, cipher)
    }

    /// Writes `cipher` behind anything unsent, and keeps what the socket does not take.
    fn send(&mut self, stream: &TcpStream, cipher: &[u8]) -> io::Result<()> {
        let sent = match self.unsent.is_empty() {
            true => transmit(stream, &[IoSlice::new(cipher)])?,
            false => 0,
        };
        self.unsent.extend(&cipher[sent..]);
        // Writes stop while anything is unsent, so only replies to the peer can pile up here.
        if self.unsent.len() > 4 * BATCH {
            return Err(io::Error::other("the peer asks for TLS replies but reads none"));
        }
        Ok(())
    }
}

fn receive(
    mut stream: &TcpStream,
    into: &mut Buffer,
    size: &mut usize,
    hung_up: bool,
) -> io::Result<Flow> {
    let wanted = (*size).max(FIRST_READ);
    match stream.read(&mut into.spare(wanted)[..wanted]) {
        Ok(0) => Ok(Flow::Closed),
        Ok(len) => {
            into.advance(len);
            if len == wanted {
                *size = BATCH.min(wanted * 2);
            }
            let more = len == wanted || hung_up;
            Ok(if more { Flow::More } else { Flow::Drained })
        }
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(Flow::More),
        Err(error) if is_not_ready(&error) => Ok(Flow::Drained),
        Err(error) => Err(error),
    }
}

fn transmit(mut stream: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    loop {
        let written = match slices {
            [] => Ok(0),
            [only] if only.is_empty() => Ok(0),
            [only] => stream.write(only),
            _ => stream.write_vectored(slices),
        };
        match written {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if is_not_ready(&error) => return Ok(0),
            other => return other,
        }
    }
}

/// Some systems say "not connected" while a connection is still being made.
fn is_not_ready(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotConnected)
}
