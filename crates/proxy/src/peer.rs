//! Which user is at the other end of a loopback TCP connection.

use std::fs;
use std::net::{IpAddr, SocketAddr};

/// The kernel lists sockets a page at a time, and can skip one while others come and go.
const READINGS: usize = 3;

/// The user whose socket is at `peer` and connected to `local`.
pub(crate) fn owner(peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    // A socket of IPv6 can speak IPv4, as Java's do.
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().cycle().take(2 * READINGS);
    tables
        .filter_map(|path| fs::read_to_string(path).ok())
        .find_map(|it| owner_in(&it, peer, local))
}

/// The user whose socket is at `peer` and connected to `local`, in a table like `/proc/net/tcp`.
fn owner_in(table: &str, peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    let ends = [peer, local].map(|end| Some((end.ip().to_canonical(), end.port())));
    table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, from, to, _, _, _, _, user, _, inode, ..] = fields[..] else { return None };
        // A socket that its process has closed has no inode, and may be listed as root's.
        (inode != "0" && [from, to].map(address) == ends).then(|| user.parse().ok())?
    })
}

/// An address is in hex, as words of 32 bits in the processor's byte order.
fn address(text: &str) -> Option<(IpAddr, u16)> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = hex::decode(host).ok()?;
    if cfg!(target_endian = "little") {
        bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    }
    let four = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let host = four.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some((host.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_peer_has_an_owner_only_while_its_socket_is_open() {
        let me = rustix::process::geteuid().as_raw();
        for (listen, dial) in
            [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
        {
            let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
            if dial.contains(':') && !has_ipv6 {
                continue;
            }
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let local = listener.local_addr().unwrap();
            let client = TcpStream::connect((dial, local.port())).unwrap();
            let (_server, peer) = listener.accept().unwrap();
            assert_eq!(owner(peer, local), Some(me), "{dial}");
            drop(client);
            assert_eq!(owner(peer, local), None, "{dial}");
        }
    }
}
