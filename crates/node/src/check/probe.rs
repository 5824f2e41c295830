//! Logs in to a stock broker, and leaves again.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use sealmq_mqtt::rustls::{ClientConnection, StreamOwned};
use sealmq_mqtt::{Connect, Frame, Notice, Packet, Reason, Stock};

const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 4096;

/// The outcome at each of its addresses.
pub(super) fn log_in_everywhere(stock: &Stock) -> Vec<Result<()>> {
    thread::scope(|scope| {
        let addresses = stock.addresses().enumerate();
        let trials =
            addresses.map(|(index, address)| scope.spawn(move || log_in(stock, address, index)));
        let trials: Vec<_> = trials.collect();
        trials
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

fn log_in(stock: &Stock, (host, port): (&str, u16), index: usize) -> Result<()> {
    let socket = reach(host, port).map_err(|error| {
        anyhow!("cannot connect: {error}\nhint: start the broker, or correct its url")
    })?;
    // Under the node's own client id, this would end the node's connection.
    let id = format!("sealmq-check-{}-{index}", std::process::id());
    let answer = match stock.tls()? {
        None => exchange(stock, &id, socket),
        Some(config) => {
            let tls = ClientConnection::new(config, host.to_owned().try_into()?)?;
            exchange(stock, &id, StreamOwned::new(tls, socket))
        }
    };
    match answer {
        Ok(reason) if !reason.is_error() => Ok(()),
        Ok(reason) => bail!(
            "it refuses this node: {reason}\nhint: compare the login and the version with the broker's own settings"
        ),
        Err(error) => bail!(
            "no login: {error}\nhint: see that the url's scheme, the CA, the certificate and the version are the broker's; TLS must be 1.3"
        ),
    }
}

fn reach(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = sealmq_mqtt::dial(host, port, PATIENCE)?;
    socket.set_read_timeout(Some(PATIENCE)).and(socket.set_write_timeout(Some(PATIENCE)))?;
    Ok(socket)
}

fn exchange(stock: &Stock, id: &str, mut stream: impl Read + Write) -> Result<Reason> {
    let (mut bytes, mut len, mut out) = ([0; LONGEST_ANSWER], 0, Vec::new());
    Connect { clean_start: true, ..stock.connect(id) }.encode(&mut out)?;
    stream.write_all(&out)?;
    let frame = loop {
        match stream.read(&mut bytes[len..])? {
            0 => bail!("it closed the connection"),
            read => len += read,
        }
        if let Some(frame) = Frame::parse(&bytes[..len], LONGEST_ANSWER)? {
            break frame;
        }
    };
    let Packet::ConnAck(ack) = Packet::decode(frame, stock.version())? else {
        bail!("it does not answer in MQTT")
    };
    out.clear();
    Packet::Disconnect(Notice::default()).encode(stock.version(), &mut out)?;
    // A broker that has refused may have gone.
    drop(stream.write_all(&out));
    Ok(ack.reason)
}
