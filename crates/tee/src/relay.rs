//! Calls over a stream, with which tests on one machine reach the trusted application on another.
//! Each message is a four-byte length and then its bytes.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use sealmq_vault::Fault;

use crate::Port;

/// More than the secure world has memory for.
const MAX_MESSAGE: usize = 16 << 20;

/// Passes on each call that comes, until the stream ends or the session fails.
pub fn serve(mut stream: TcpStream, port: &mut impl Port) -> io::Result<()> {
    loop {
        let answer = port.call(&receive(&mut stream)?).map_err(io::Error::other)?;
        send(&mut stream, &answer)?;
    }
}

impl Port for TcpStream {
    fn call(&mut self, input: &[u8]) -> Result<Vec<u8>, Fault> {
        let answer = send(self, input).and_then(|()| receive(self));
        answer.map_err(|error| Fault::Tee(format!("the relay failed: {error}")))
    }
}

fn send(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat())
}

fn receive(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let len = u32::from_be_bytes(len) as usize;
    let mut message =
        vec![0; (len <= MAX_MESSAGE).then_some(len).ok_or(io::ErrorKind::InvalidData)?];
    stream.read_exact(&mut message).map(|()| message)
}
