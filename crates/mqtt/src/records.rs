//! Drives rustls' unbuffered API over the caller's buffers.

use std::io;

use rustls::CommonState;
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, InsufficientSizeError, UnbufferedStatus,
};

use crate::Buffer;

/// Either end of a TLS connection, with no socket.
pub(crate) enum Records {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// What to encrypt once the handshake allows it.
#[derive(Clone, Copy)]
pub(crate) enum Outgoing<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

/// Where [`Records::process`] stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Handshaking,
    /// The outgoing data, if any, has been encrypted.
    Open,
    /// The peer said that it will send no more.
    PeerClosed,
}

impl Records {
    pub(crate) fn state(&self) -> &CommonState {
        match self {
            Self::Client(tls) => tls,
            Self::Server(tls) => tls,
        }
    }

    /// Decrypts the whole records of `incoming` into `plain`, and appends to `cipher` the
    /// handshake's replies and then `outgoing`.
    pub(crate) fn process(
        &mut self,
        incoming: &mut Buffer,
        plain: &mut Buffer,
        outgoing: Outgoing<'_>,
        cipher: &mut Buffer,
    ) -> io::Result<Stop> {
        loop {
            let bytes = incoming.as_mut_slice();
            let (discard, stop) = match self {
                Self::Client(tls) => step(tls.process_tls_records(bytes), plain, outgoing, cipher),
                Self::Server(tls) => step(tls.process_tls_records(bytes), plain, outgoing, cipher),
            };
            incoming.consume(discard);
            if let Some(stop) = stop? {
                return Ok(stop);
            }
        }
    }

    /// Appends to `cipher` the alert that explains the error just returned.
    pub(crate) fn alert(&mut self, incoming: &mut Buffer, cipher: &mut Buffer) {
        // Only queued records are taken: rustls must not be asked to read on after an error.
        while self.state().wants_write() {
            let (bytes, plain) = (incoming.as_mut_slice(), &mut Buffer::default());
            let nothing = Outgoing::Nothing;
            let (_, stop) = match self {
                Self::Client(tls) => step(tls.process_tls_records(bytes), plain, nothing, cipher),
                Self::Server(tls) => step(tls.process_tls_records(bytes), plain, nothing, cipher),
            };
            if !matches!(stop, Ok(None)) {
                return;
            }
        }
    }
}

fn step<Side>(
    status: UnbufferedStatus<'_, '_, Side>,
    plain: &mut Buffer,
    outgoing: Outgoing<'_>,
    cipher: &mut Buffer,
) -> (usize, io::Result<Option<Stop>>) {
    let mut discard = status.discard;
    let act = || match status.state.map_err(invalid)? {
        ConnectionState::ReadTraffic(mut traffic) => {
            while let Some(record) = traffic.next_record() {
                let record = record.map_err(invalid)?;
                discard += record.discard;
                plain.extend(record.payload);
            }
            Ok(None)
        }
        ConnectionState::EncodeTlsData(mut data) => {
            append(cipher, 0, |room| match data.encode(room) {
                Err(EncodeError::InsufficientSize(size)) => Ok(Err(size)),
                other => other.map(Ok).map_err(invalid),
            })?;
            Ok(None)
        }
        ConnectionState::TransmitTlsData(data) => {
            data.done();
            Ok(None)
        }
        ConnectionState::WriteTraffic(mut traffic) => {
            let fits = |result| match result {
                Err(EncryptError::InsufficientSize(size)) => Ok(Err(size)),
                other => other.map(Ok).map_err(invalid),
            };
            match outgoing {
                Outgoing::Nothing => {}
                Outgoing::Data(data) => {
                    // A record adds 22 bytes to each 16 KB.
                    let estimate = data.len() + data.len() / 512 + 64;
                    append(cipher, estimate, |room| fits(traffic.encrypt(data, room)))?;
                }
                Outgoing::Close => {
                    append(cipher, 64, |room| fits(traffic.queue_close_notify(room)))?
                }
            }
            Ok(Some(Stop::Open))
        }
        ConnectionState::BlockedHandshake => Ok(Some(Stop::Handshaking)),
        ConnectionState::PeerClosed | ConnectionState::Closed => Ok(Some(Stop::PeerClosed)),
        _ => Err(invalid("the peer sent TLS early data, which is not offered")),
    };
    let stop = act();
    (discard, stop)
}

/// Lets `write` fill the buffer's spare room, with more room each time it asks.
fn append(
    cipher: &mut Buffer,
    mut room: usize,
    mut write: impl FnMut(&mut [u8]) -> io::Result<Result<usize, InsufficientSizeError>>,
) -> io::Result<()> {
    loop {
        match write(cipher.spare(room))? {
            Ok(len) => {
                cipher.advance(len);
                return Ok(());
            }
            Err(size) => room = size.required_size,
        }
    }
}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
