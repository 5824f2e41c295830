//! The thread that connects to the parent node, since name lookups block.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use sealmq_mqtt::{Link, tls};

use super::hub::{Hub, Turn};
use super::socket::Io;
use crate::Dial;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn run(hub: &Hub, dials: &Receiver<Option<Box<Dial>>>) {
    while let Ok(Some(dial)) = dials.recv() {
        let link = connect(&dial);
        if hub.is_ending() {
            return;
        }
        match link {
            // If this fails, the core has been told that the connection closed.
            Ok(link) => {
                drop(hub.adopt(Io::uplink(link), |core, now| Some(core.uplink_connected(now))))
            }
            Err(error) => hub.state.lock().core.uplink_failed(hub.now(), &error.to_string()),
        }
        Turn::default().flush(hub, false);
    }
}

fn connect(Dial { uplink, key }: &Dial) -> io::Result<Link> {
    let config = tls::client_config(&uplink.cas, &[&uplink.certificate], &key.0)
        .map_err(io::Error::other)?;
    let mut result = Err(io::Error::other("its name has no address"));
    for address in (uplink.host.as_str(), uplink.port).to_socket_addrs()? {
        result = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
        if result.is_ok() {
            break;
        }
    }
    let stream = result?;
    stream.set_nonblocking(true)?;
    Link::client(mio::net::TcpStream::from_std(stream), config, &uplink.host)
}
