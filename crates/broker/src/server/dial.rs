//! The threads that connect to other brokers, one for each link, since name lookups block.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use sealmq_mqtt::{Link, tls};

use super::hub::{Hub, Turn};
use super::socket::Io;
use crate::Dial;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn run(hub: &Hub, dials: &Receiver<Option<Box<Dial>>>) {
    while let Ok(Some(dial)) = dials.recv() {
        let (side, link) = (dial.side, connect(&dial));
        if hub.is_ending() {
            return;
        }
        match link {
            // If this fails, the core has been told that the connection closed.
            Ok(link) => {
                drop(hub.adopt(Io::dialled(link), |core, now| Some(core.link_connected(now, side))))
            }
            Err(error) => hub.state.lock().core.link_failed(hub.now(), side, &error.to_string()),
        }
        Turn::default().flush(hub, false);
    }
}

fn connect(Dial { broker, tls, .. }: &Dial) -> io::Result<Link> {
    let config = tls.then(|| tls::client_config(&broker.cas, &broker.chain, &broker.key));
    let config = config.transpose().map_err(io::Error::other)?;
    let stream = sealmq_mqtt::dial(&broker.host, broker.port, CONNECT_TIMEOUT)?;
    stream.set_nonblocking(true)?;
    let stream = mio::net::TcpStream::from_std(stream);
    match config {
        Some(config) => Link::client(stream, config, &broker.host),
        None => Link::plain(stream),
    }
}
