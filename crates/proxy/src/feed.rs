//! One subscription: a reader whose position moves only as the client acknowledges.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use sealmq_client::sans_io::Now;
use sealmq_client::{Error, Event, Message, Reader, ReaderOptions};
use sealmq_mqtt::{Property, PropertyList, Publish, QoS, Reason, SubscribeOptions, Version};
use sealmq_wire::Micros;

use crate::client::{Client, Terms};
use crate::{NAP, Proxy};

/// The most messages that are taken from the reader before the client must have acknowledged them.
const BATCH: usize = 256;
/// How long a client's last connection may take to let go of its position.
const HANDOVER: Duration = Duration::from_secs(3);
const MAX_PARKED: usize = 64;

pub(crate) struct Feed {
    reader: Reader,
    filter: String,
    /// What the reader has handed over and the client has not acknowledged, each with its packet
    /// id once it is sent. The reader commits only when it is asked to wait, and so never before
    /// this is empty.
    owed: VecDeque<(Message, Option<u16>)>,
    since: Micros,
}

impl Feed {
    /// `None` if the proxy has no reader.
    pub fn open(proxy: &Proxy, terms: &Terms, filter: &str) -> Option<Result<Self, Error>> {
        let (folder, start, since) = (proxy.reader.as_ref()?, Instant::now(), Now::read().wall);
        let name = Some(terms.id.clone()).filter(|_| terms.persistent);
        let options = ReaderOptions { resume: terms.persistent, name, ..proxy.options.clone() };
        loop {
            let key = (terms.id.clone(), filter.into());
            if let Some(feed) = terms.persistent.then(|| proxy.parked.lock().remove(&key)).flatten()
            {
                return Some(Ok(feed));
            }
            match Reader::open_with(folder, &[filter], options.clone()) {
                Err(Error::Busy) if start.elapsed() < HANDOVER => thread::sleep(NAP / 4),
                opened => {
                    let feed =
                        |reader| Self { reader, filter: key.1, owed: VecDeque::new(), since };
                    return Some(opened.map(feed));
                }
            }
        }
    }

    /// Feeds the client until `ended` is set.
    pub fn run(
        mut self,
        proxy: &Proxy,
        (client, terms): (&Client, &Terms),
        options: SubscribeOptions,
        ended: &AtomicBool,
    ) {
        let mut outcome = Ok(true);
        while !ended.load(Ordering::Relaxed) {
            match outcome {
                Ok(true) => outcome = self.turn(client, terms, options),
                // The connection has broken, but acknowledgements may still be on their way in.
                Ok(false) => thread::sleep(NAP / 10),
                Err(error) => {
                    client.tell(terms, &format!("cannot read {}: {error}", self.filter));
                    let revoked = matches!(error.downcast_ref(), Some(Error::NotAccepted(_)));
                    let reason =
                        if revoked { Reason::NOT_AUTHORIZED } else { Reason::UNSPECIFIED_ERROR };
                    return client.dismiss(reason);
                }
            }
        }
        self.forget_acknowledged(client);
        if self.owed.is_empty() {
            return self.reader.close().unwrap_or_else(|it| client.tell(terms, &it.to_string()));
        }
        // Dropping it would lose nothing, but would repeat what was acknowledged in this batch.
        let mut parked = proxy.parked.lock();
        if terms.persistent && parked.len() < MAX_PARKED {
            self.owed.iter_mut().for_each(|(_, id)| *id = None);
            parked.insert((terms.id.clone(), self.filter.clone()), self);
        }
    }

    /// Says whether the client can still be written to.
    fn turn(&mut self, client: &Client, terms: &Terms, options: SubscribeOptions) -> Result<bool> {
        if self.owed.is_empty() {
            let mut event = self.reader.recv_timeout(NAP)?;
            while let Some(next) = event {
                match next {
                    Event::Message(message) => self.owed.push_back((message, None)),
                    Event::Notice(notice) => client.tell(terms, &notice.to_string()),
                }
                event = if self.owed.len() < BATCH { self.reader.try_recv()? } else { None };
            }
        }
        let (mut out, mut ids) = (Vec::new(), Vec::new());
        for (message, _) in self.owed.iter().filter(|(_, id)| id.is_none()) {
            let properties = describe(message, terms.version)?;
            let was_stored = message.gateway_time < self.since;
            let mut publish = Publish {
                qos: options.qos,
                retain: message.retain && (options.retain_as_published || was_stored),
                properties: properties.as_properties(),
                ..Publish::new(&message.topic, &message.payload)
            };
            if publish.size(terms.version) > terms.max_packet {
                // [MQTT-3.1.2-25]
                let text = format!(
                    "left out a message on {}: the client takes none so large",
                    message.topic
                );
                client.tell(terms, &text);
            } else {
                if options.qos != QoS::AtMostOnce {
                    let Some(id) = client.reserve(terms) else { break };
                    publish.id = id;
                }
                publish.encode(terms.version, &mut out)?;
            }
            ids.push(publish.id);
        }
        let sent = out.is_empty() || client.send(&mut out);
        let unsent = self.owed.iter_mut().filter(|(_, id)| id.is_none());
        // At QoS 0 the write is all the acknowledgement that there is.
        unsent.zip(ids).for_each(|((_, slot), id)| *slot = (sent || id != 0).then_some(id));
        if let Some((_, id)) = self.owed.front() {
            client.wait(terms, *id);
        }
        self.forget_acknowledged(client);
        Ok(sent)
    }

    fn forget_acknowledged(&mut self, client: &Client) {
        self.owed.retain(|(_, id)| id.is_none_or(|id| client.is_waiting(id)));
    }
}

/// What the reader verified, as MQTT 5 user properties named like the fields of `sub --json`.
fn describe(message: &Message, version: Version) -> Result<PropertyList> {
    let mut list = PropertyList::default();
    if version == Version::V5 {
        let fields: [(_, &dyn ToString); 10] = [
            ("device", &message.source),
            ("gateway", &message.gateway),
            ("stream", &hex::encode(message.origin.stream)),
            ("sequence", &message.origin.sequence),
            ("device_time_us", &message.device_time),
            ("gateway_time_us", &message.gateway_time),
            ("trusted_time", &message.trusted_time),
            ("live", &message.live),
            ("late", &message.late),
            ("attested", &message.attested),
        ];
        for (name, value) in fields {
            list.push(Property::User((name, &value.to_string())))?;
        }
    }
    Ok(list)
}
