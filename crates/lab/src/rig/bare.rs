//! An MQTT 5 client that seals nothing and sends whatever it is told to.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sealmq_client::Identity;
use sealmq_mqtt::rustls::{ClientConfig, ClientConnection, StreamOwned};
use sealmq_mqtt::{
    Connect, Frame, MAX_PACKET_SIZE, Notice, Packet, Property, PropertyList, QoS, Reason,
    Subscribe, SubscribeOptions, Version,
};

/// One blocking connection to a loopback port.
pub struct Bare {
    stream: Box<dyn Stream>,
    held: Vec<u8>,
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

impl Bare {
    /// Connects, with `identity`'s certificate or else over plain TCP, and sends nothing yet. Each
    /// read waits for up to `patience`.
    pub fn dial(port: u16, identity: Option<&Identity>, patience: Duration) -> Result<Self> {
        Self::dial_with(port, identity.map(Identity::tls).transpose()?, patience)
    }

    /// Like [`dial`](Self::dial), with any TLS configuration.
    pub fn dial_with(
        port: u16,
        tls: Option<Arc<ClientConfig>>,
        patience: Duration,
    ) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(patience))?;
        let stream: Box<dyn Stream> = match tls {
            Some(config) => {
                let tls = ClientConnection::new(config, "127.0.0.1".try_into()?)?;
                Box::new(StreamOwned::new(tls, socket))
            }
            None => Box::new(socket),
        };
        Ok(Self { stream, held: Vec::new() })
    }

    /// Like [`dial`](Self::dial), and logs in with no name or password.
    pub fn connect(port: u16, identity: Option<&Identity>, patience: Duration) -> Result<Self> {
        let mut client = Self::dial(port, identity, patience)?;
        let reason = client.ask(&Packet::Connect(Connect::new(Version::V5, "")))?;
        ensure!(reason == Reason::SUCCESS, "the broker refused the connection: {reason}");
        Ok(client)
    }

    /// Subscribes at QoS 0, and gives the broker's answer.
    pub fn subscribe(&mut self, filter: &str) -> Result<Reason> {
        let filters = vec![(filter, SubscribeOptions::new(QoS::AtMostOnce))];
        self.ask(&Packet::Subscribe(Subscribe { id: 1, filters, properties: Default::default() }))
    }

    /// Sends a packet.
    pub fn send(&mut self, packet: &Packet<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        packet.encode(Version::V5, &mut bytes)?;
        Ok(self.stream.write_all(&bytes)?)
    }

    /// Sends a packet, and gives the reason code of the answer.
    pub fn ask(&mut self, packet: &Packet<'_>) -> Result<Reason> {
        self.send(packet)?;
        self.answer()
    }

    /// The reason code of the next packet.
    pub fn answer(&mut self) -> Result<Reason> {
        let reason = self.receive(|packet| match packet {
            Packet::ConnAck(ack) => Ok(ack.reason),
            Packet::Ack(ack) => Ok(ack.reason),
            Packet::SubAck(ack) => ack.reasons.first().copied().context("the SUBACK is empty"),
            Packet::Disconnect(notice) | Packet::Auth(notice) => Ok(notice.reason),
            other => bail!("{other:?} is not an answer"),
        });
        reason?.context("the broker did not answer")?
    }

    /// Shows the next packet to `take`, unless none comes in time.
    pub fn receive<T>(&mut self, take: impl FnOnce(Packet<'_>) -> T) -> Result<Option<T>> {
        loop {
            if let Some(frame) = Frame::parse(&self.held, MAX_PACKET_SIZE)? {
                let (size, taken) = (frame.size, take(Packet::decode(frame, Version::V5)?));
                self.held.drain(..size);
                return Ok(Some(taken));
            }
            let mut buffer = [0; 4096];
            match self.stream.read(&mut buffer).map_err(|error| (error.kind(), error)) {
                Ok(0) => bail!("the broker closed the connection"),
                Ok(len) => self.held.extend(&buffer[..len]),
                Err((ErrorKind::WouldBlock | ErrorKind::TimedOut, _)) => return Ok(None),
                Err((ErrorKind::Interrupted, _)) => {}
                Err((_, error)) => return Err(error.into()),
            }
        }
    }

    /// Tries to log in as `name` with a random password or, if `signed`, a random answer to the
    /// challenge. It gives the broker's last word.
    pub fn guess(&mut self, name: &str, signed: bool) -> Result<Reason> {
        let secret: [u8; 64] = std::array::from_fn(|_| fastrand::u8(..));
        let connect = Connect { username: Some(name), ..Connect::new(Version::V5, "") };
        if !signed {
            return self.ask(&Packet::Connect(Connect { password: Some(&secret[..8]), ..connect }));
        }
        let mut properties =
            PropertyList::new(&[Property::AuthMethod(sealmq_wire::login::METHOD)])?;
        let connect = Connect { properties: properties.as_properties(), ..connect };
        let reason = self.ask(&Packet::Connect(connect))?;
        if reason != Reason::CONTINUE_AUTHENTICATION {
            return Ok(reason);
        }
        properties.push(Property::AuthData(&secret))?;
        self.ask(&Packet::Auth(Notice { reason, properties: properties.as_properties() }))
    }
}
