//! Reaching a host by its name.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

/// Looks a host up and tries its addresses in turn, each for `patience`. This blocks.
pub fn dial(host: &str, port: u16, patience: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("its name has no address"));
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, patience));
    }
    outcome
}
