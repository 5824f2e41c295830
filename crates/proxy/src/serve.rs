//! One client's packets, from CONNECT to the end.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Scope};
use std::time::Duration;

use rustix::net::sockopt::Timeout;
use sealmq_client::{Delivery, Error, MAX_PAYLOAD};
use sealmq_mqtt::{
    Ack, AckKind, Buffer, ConnAck, Connect, Frame, Packet, Property, PropertyList, Publish, QoS,
    Reason, SubAck, Subscribe, SubscribeOptions, Version,
};
use tracing::warn;

use crate::client::{Client, Terms};
use crate::feed::Feed;
use crate::{NOTICE_TOPIC, Proxy};

const MAX_PACKET: usize = MAX_PAYLOAD + (128 << 10);
const READ: usize = 64 << 10;
/// Each is a connection to the node.
const MAX_SUBSCRIPTIONS: usize = 64;
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// A client that reads nothing for this long is dropped.
const STALL: Duration = Duration::from_secs(60);

/// Why a connection ends, or a message or subscription is refused: a code and words for the log.
struct Fault(Reason, String);

struct Session<'scope, 'a> {
    proxy: &'a Proxy,
    client: &'a Client,
    scope: &'scope Scope<'scope, 'a>,
    will: Option<(String, Vec<u8>, bool)>,
    /// The flag that ends each filter's feed.
    feeds: HashMap<String, Arc<AtomicBool>>,
    /// The QoS 2 messages that have been taken and not yet released.
    taken: HashSet<u16>,
    /// Answers, in order. They wait while the spool holds what they acknowledge unsynced.
    out: Vec<u8>,
    unsynced: bool,
}

pub(crate) fn serve(proxy: &Proxy, client: &Client) {
    thread::scope(|scope| {
        let (will, feeds, taken, out, unsynced) = Default::default();
        let mut session = Session { proxy, client, scope, will, feeds, taken, out, unsynced };
        let ended = session.run();
        match session.answer().and(ended) {
            Ok(()) => client.hang_up(),
            Err(Fault(reason, why)) => {
                let id = client.terms.get().map_or("", |terms| &terms.id);
                warn!(client = ?id, "ended the connection: {why}");
                client.dismiss(reason);
            }
        }
        session.feeds.values().for_each(|ended| ended.store(true, Ordering::Relaxed));
        if let Some((topic, payload, retain)) = session.will.take()
            && let Err(Fault(_, why)) = session.seal(&topic, &payload, retain)
        {
            warn!("cannot publish a will: {why}");
        }
    });
}

impl<'a> Session<'_, 'a> {
    fn run(&mut self) -> Result<(), Fault> {
        let (client, mut incoming) = (self.client, Buffer::default());
        client.socket.set_timeout(Timeout::Recv, Some(CONNECT_WITHIN))?;
        client.socket.set_timeout(Timeout::Send, Some(STALL))?;
        loop {
            match client.socket.read(incoming.spare(READ)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Err(Fault(Reason::KEEP_ALIVE_TIMEOUT, "it has gone silent".into()));
                }
                Ok(0) | Err(_) => return Ok(()),
                Ok(read) => incoming.advance(read),
            }
            if client.terms.get().is_none() && incoming.as_slice()[0] != 0x10 {
                return Err(protocol(
                    "it does not speak MQTT\nhint: use neither TLS nor WebSocket",
                ));
            }
            while let Some(frame) = Frame::parse(incoming.as_slice(), MAX_PACKET)? {
                let stays = match client.terms.get() {
                    Some(terms) => self.handle(terms, Packet::decode(frame, terms.version)?)?,
                    None => self.greet(frame).map(|()| true)?,
                };
                if !stays {
                    return Ok(());
                }
                incoming.consume(frame.size);
            }
            incoming.release(16 * READ);
            self.answer()?;
        }
    }

    fn greet(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let version = Connect::version_of(frame.body).unwrap_or(Version::V311);
        let mut properties = PropertyList::new(&[
            Property::MaximumPacketSize(MAX_PACKET as u32),
            Property::SubscriptionIdsAvailable(false),
            Property::SharedAvailable(false),
        ])?;
        let accepted = Connect::decode(frame.body).map_err(Fault::from).and_then(|connect| {
            if connect.properties.auth_method().is_some() {
                return Err(Fault(Reason::BAD_AUTH_METHOD, "it asks to authenticate".into()));
            }
            if connect.client_id.is_empty() {
                properties.push(Property::AssignedClientId("sealmq-proxy-client"))?;
            }
            Ok(connect)
        });
        // No subscription is kept, so the client makes each again, and thereby finds its position.
        let reason = accepted.as_ref().map_or_else(|fault| fault.0, |_| Reason::SUCCESS);
        ConnAck { session_present: false, reason, properties: properties.as_properties() }
            .encode(version, &mut self.out)?;
        let connect = accepted?;
        let patience = Duration::from_millis(1500) * connect.keep_alive.into();
        self.client.socket.set_timeout(Timeout::Recv, Some(patience).filter(|it| !it.is_zero()))?;
        self.will = connect.will.map(|will| (will.topic.into(), will.payload.into(), will.retain));
        let clients = self.proxy.clients.lock();
        // [MQTT-3.1.4-3]
        let has_id = |terms: &Terms| !terms.id.is_empty() && terms.id == connect.client_id;
        clients.iter().filter(|it| it.terms.get().is_some_and(has_id)).for_each(|it| it.hang_up());
        self.client.terms.get_or_init(|| Terms::new(&connect));
        Ok(())
    }

    /// Says whether the connection goes on.
    fn handle(&mut self, terms: &'a Terms, packet: Packet<'_>) -> Result<bool, Fault> {
        match packet {
            Packet::Publish(publish) => self.publish(terms, publish)?,
            Packet::Ack(Ack { kind: AckKind::PubAck, id, .. }) => self.client.acknowledge(id),
            Packet::Ack(Ack { kind: AckKind::PubRel, id, .. }) => {
                self.taken.remove(&id);
                Ack::new(AckKind::PubComp, id).encode(terms.version, &mut self.out);
            }
            Packet::Subscribe(subscribe) => self.subscribe(terms, subscribe)?,
            Packet::Unsubscribe(request) => {
                let reasons = request.filters.iter().map(|it| self.unsubscribe(it)).collect();
                Packet::UnsubAck(SubAck { id: request.id, reasons })
                    .encode(terms.version, &mut self.out)?;
            }
            Packet::PingReq => Packet::PingResp.encode(terms.version, &mut self.out)?,
            Packet::Disconnect(notice) => {
                self.will.take_if(|_| notice.reason == Reason::SUCCESS);
                return Ok(false);
            }
            _ => return Err(protocol("it sent a packet that is out of place")),
        }
        Ok(true)
    }

    fn publish(&mut self, terms: &Terms, publish: Publish<'_>) -> Result<(), Fault> {
        let Publish { topic, payload, qos, id, retain, .. } = publish;
        if publish.properties.topic_alias().is_some() {
            return Err(Fault(Reason::TOPIC_ALIAS_INVALID, "it uses a topic alias".into()));
        }
        let repeated = qos == QoS::ExactlyOnce && self.taken.contains(&id);
        let reason = match if repeated { Ok(()) } else { self.seal(topic, payload, retain) } {
            Ok(()) => Reason::SUCCESS,
            Err(Fault(reason, why)) if qos != QoS::AtMostOnce && terms.version == Version::V5 => {
                warn!(client = ?terms.id, "refused a message: {why}");
                reason
            }
            // Nothing else can tell the client.
            Err(fault) => return Err(fault),
        };
        let kind = match qos {
            QoS::AtMostOnce => return Ok(()),
            QoS::AtLeastOnce => AckKind::PubAck,
            QoS::ExactlyOnce => AckKind::PubRec,
        };
        if kind == AckKind::PubRec && !reason.is_error() {
            self.taken.insert(id);
        }
        Ack { kind, id, reason }.encode(terms.version, &mut self.out);
        self.unsynced = true;
        Ok(())
    }

    /// Even QoS 0 goes to the spool: clients default to it, and their readings matter no less.
    fn seal(&self, topic: &str, payload: &[u8], retain: bool) -> Result<(), Fault> {
        let device = self.proxy.device.as_ref().ok_or_else(|| lacking("device"))?;
        if self.proxy.rejected.load(Ordering::Relaxed) {
            return Err(Fault(
                Reason::NOT_AUTHORIZED,
                "the node does not accept the device".into(),
            ));
        }
        device.publish_all([(topic, payload)], Delivery { retain, ..Delivery::default() })?;
        Ok(())
    }

    fn subscribe(&mut self, terms: &'a Terms, request: Subscribe<'_>) -> Result<(), Fault> {
        let (mut reasons, mut opened) = (Vec::new(), Vec::new());
        for (filter, asked) in request.filters {
            let options = SubscribeOptions { qos: asked.qos.min(QoS::AtLeastOnce), ..asked };
            reasons.push(match self.open(terms, filter) {
                Ok(feed) => {
                    opened.extend(feed.map(|feed| (feed, options)));
                    Reason(if filter == NOTICE_TOPIC { 0 } else { options.qos as u8 })
                }
                // A client connects again by itself, but does not repeat a refused subscription.
                Err(fault @ Fault(Reason::SERVER_UNAVAILABLE, _)) => return Err(fault),
                Err(Fault(reason, why)) => {
                    warn!(client = ?terms.id, "refused a subscription: {why}");
                    reason
                }
            });
        }
        Packet::SubAck(SubAck { id: request.id, reasons }).encode(terms.version, &mut self.out)?;
        self.answer()?;
        let (proxy, client) = (self.proxy, self.client);
        for ((feed, ended), options) in opened {
            let run = move || feed.run(proxy, (client, terms), options, &ended);
            thread::Builder::new().spawn_scoped(self.scope, run)?;
        }
        Ok(())
    }

    fn open(
        &mut self,
        terms: &Terms,
        filter: &str,
    ) -> Result<Option<(Feed, Arc<AtomicBool>)>, Fault> {
        if filter == NOTICE_TOPIC {
            self.client.wants_notices.store(true, Ordering::Relaxed);
            return Ok(None);
        }
        // A subscription replaces one with the same filter [MQTT-3.8.4-3].
        if self.unsubscribe(filter) != Reason::SUCCESS && self.feeds.len() >= MAX_SUBSCRIPTIONS {
            let why = format!("a client may have {MAX_SUBSCRIPTIONS}\nhint: use wildcards");
            return Err(Fault(Reason::QUOTA_EXCEEDED, why));
        }
        let feed = match Feed::open(self.proxy, terms, filter).ok_or_else(|| lacking("reader"))? {
            Err(error @ Error::Topic(..)) => {
                return Err(Fault(Reason::TOPIC_FILTER_INVALID, error.to_string()));
            }
            opened => opened?,
        };
        Ok(Some((feed, self.feeds.entry(filter.into()).or_default().clone())))
    }

    fn unsubscribe(&mut self, filter: &str) -> Reason {
        let existed = match filter {
            NOTICE_TOPIC => self.client.wants_notices.swap(false, Ordering::Relaxed),
            _ => {
                self.feeds.remove(filter).inspect(|it| it.store(true, Ordering::Relaxed)).is_some()
            }
        };
        if existed { Reason::SUCCESS } else { Reason::NO_SUBSCRIPTION_EXISTED }
    }

    /// Sends the answers so far, once every reading that they acknowledge is on disk.
    fn answer(&mut self) -> Result<(), Fault> {
        let mut out = std::mem::take(&mut self.out);
        if let (true, Some(device)) = (std::mem::take(&mut self.unsynced), &self.proxy.device) {
            device.sync()?;
        }
        if !out.is_empty() {
            self.client.send(&mut out);
        }
        Ok(())
    }
}

fn protocol(why: &str) -> Fault {
    Fault(Reason::PROTOCOL_ERROR, why.into())
}

fn lacking(role: &str) -> Fault {
    let why = format!("this proxy has no {role}\nhint: add a {role}'s folder with --with");
    Fault(Reason::NOT_AUTHORIZED, why)
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let reason = match error {
            Error::Forbidden { .. } | Error::NotAccepted(_) => Reason::NOT_AUTHORIZED,
            Error::Topic(..) => Reason::TOPIC_NAME_INVALID,
            Error::SpoolFull(_) | Error::TooLarge(_) => Reason::QUOTA_EXCEEDED,
            Error::Unreachable { .. } => Reason::SERVER_UNAVAILABLE,
            _ => Reason::UNSPECIFIED_ERROR,
        };
        Self(reason, error.to_string())
    }
}

impl From<sealmq_mqtt::Error> for Fault {
    fn from(error: sealmq_mqtt::Error) -> Self {
        Self(error.reason(), error.to_string())
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self(Reason::UNSPECIFIED_ERROR, error.to_string())
    }
}
