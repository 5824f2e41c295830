//! Sealed nodes for the tests: a ward, and the cloud above it.

#[path = "../common/mod.rs"]
mod common;

use sealmq_broker::{ConnId, Settings, Transport};
use sealmq_mqtt::{Connect, Packet, Property, Reason, Version};
use sealmq_store::SimDisk;
use sealmq_wire::access::{Access, Principal, Role, Site, TlsKey, Uplink};
use sealmq_wire::envelope::{ChannelEnvelope, DeviceHeader, Flags, Origin};
use sealmq_wire::hello::Hello;
use sealmq_wire::link::{Output, Verdict};
use sealmq_wire::report::{self, Report, Sighting};
use sealmq_wire::{Micros, Suite, bulletin, control, versioned};

pub use self::common::*;
use crate::rig::*;

pub struct Vault {
    pub conn: ConnId,
    pub access: Access,
    /// While it is asleep, it reads nothing.
    pub asleep: bool,
    /// The topic of each item that it has answered.
    pub topics: Vec<String>,
    pub reports: Vec<Report>,
    /// Whether it reseals samples for each reader.
    pub private: bool,
}

impl Vault {
    pub fn answer(&mut self, bytes: &[u8], time: Micros) -> Vec<u8> {
        let items = take_items(&mut bytes.to_vec());
        items.iter().flat_map(|(topic, payload)| self.answer_one(topic, payload, time)).collect()
    }

    /// Beyond the common stand-in: it keeps reports, obeys any order that it is asked, answers
    /// `reply TOPIC` on that topic, and reseals a [`Sample`] with its flags and times.
    fn answer_one(&mut self, topic: &str, payload: &[u8], time: Micros) -> Vec<u8> {
        let handled = Output::Verdict(Verdict::Handled);
        if topic == report::TOPIC {
            self.reports.push(versioned::decode(payload).unwrap());
            return frame(&[handled]);
        }
        self.topics.push(topic.into());
        if bulletin::split(topic).is_some() {
            frame(&[handled])
        } else if let Ok(order) = versioned::decode(payload) {
            frame(&[Output::Resend(order), handled])
        } else if let Some(topic) = payload.strip_prefix(b"reply ") {
            frame(&[
                Output::Reply { topic: str::from_utf8(topic).unwrap(), payload: b"answer" },
                handled,
            ])
        } else if let Ok(header) = DeviceHeader::parse(payload) {
            let text = &payload[DeviceHeader::LEN..payload.len() - 16];
            let flags = header.flags.with(Flags::PRIVATE, self.private);
            let seal = |text| timed_envelope(WARD, header.origin, flags, text, (header.time, time));
            let sealed = seal(if self.private { b"the vault's record" } else { text });
            let readers = ["doctor", "nurse"].into_iter().filter(|_| self.private);
            let copies = readers.flat_map(|reader| {
                let topic = &control::inbox("ward", reader, &format!("data/{WARD}/{topic}"));
                let payload = &seal(if reader == "nurse" { text } else { b"another's copy" });
                frame(&[Output::Publish {
                    topic,
                    payload,
                    retain: flags.has(Flags::RETAIN),
                    expiry: 0,
                }])
            });
            let receipt =
                Output::Receipt { topic: "_sealmq/ward/to/bed/receipt", payload: b"receipt" };
            copies.chain(frame(&[Output::Verdict(Verdict::Sealed(&sealed)), receipt])).collect()
        } else {
            answer_item(topic, payload)
        }
    }
}

/// One of the bed's readings, with a real header.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub stream: u8,
    pub sequence: u32,
    pub flags: Flags,
    pub time: Micros,
    /// The spaces after its text, which is its sequence number.
    pub padding: usize,
}

impl Sample {
    pub fn at(sequence: u32) -> Self {
        Self { sequence, ..Self::default() }
    }

    pub fn with(self, flag: Flags) -> Self {
        Self { flags: self.flags.with(flag, true), ..self }
    }

    pub fn taken(self, time: Micros) -> Self {
        Self { time, ..self.with(Flags::TRUSTED_TIME) }
    }

    pub fn bytes(self) -> Vec<u8> {
        let Self { stream, sequence, flags, time, padding } = self;
        let origin = Origin { device: 1, stream: [stream; 12], sequence };
        let header = DeviceHeader { suite: Suite::default(), flags, epoch: 1, origin, time };
        [&header.to_bytes()[..], sequence.to_string().as_bytes(), &vec![b' '; padding], &[0; 16]]
            .concat()
    }
}

pub fn hello(nonce: u8) -> Vec<u8> {
    Hello { device: 1, epoch: 1, nonce: [nonce; 16] }.to_bytes().to_vec()
}

/// The sequence numbers of the readings among these messages.
pub fn sequences(messages: &[Got]) -> Vec<u32> {
    let envelopes =
        messages.iter().filter_map(|got| ChannelEnvelope::parse(got.publish().payload).ok());
    envelopes.map(|envelope| envelope.header.origin.sequence).collect()
}

pub fn topics(messages: &[Got]) -> Vec<&str> {
    messages.iter().map(|got| got.publish().topic).collect()
}

pub fn sealed_settings() -> Settings {
    Settings { lane_port: Some(1883), ..Settings::default() }
}

impl Rig {
    pub fn ward() -> Self {
        Self::node("ward", sealed_settings(), false)
    }

    /// Every node knows the device `bed`, the reader `nurse`, the client `pump` and the gateway `ward`.
    pub fn node(name: &str, settings: Settings, bridged: bool) -> Self {
        let uplink = Uplink {
            host: "cloud".into(),
            port: 8883,
            cas: Vec::new(),
            certificate: Vec::new(),
            downlink: vec![control::everything_for(name), control::POLICY.into()],
        };
        let site = Site {
            node: name.into(),
            id: if name == "ward" { WARD } else { 0 },
            topics: vec!["#".into()],
            descendants: if name == "cloud" { vec!["ward".into()] } else { Vec::new() },
            tls_key: TlsKey(Vec::new()),
            certificate: Vec::new(),
            listener: None,
            client_cas: vec![vec![1], vec![2]],
            uplink: bridged.then_some(uplink),
        };
        let principals = vec![
            principal("bed", 1, Role::Device),
            principal("nurse", 2, Role::Reader),
            principal("pump", 3, Role::Client),
            principal("ward", WARD, Role::Gateway),
        ];
        let mut rig = Self::new(settings, Some(SimDisk::default()));
        let access = Access { site: Some(site), replace: true, principals };
        let conn = rig.core.attach_vault(rig.now);
        rig.attach(Vault {
            conn,
            access,
            asleep: false,
            topics: Vec::new(),
            reports: Vec::new(),
            private: false,
        });
        rig
    }

    pub fn attach(&mut self, vault: Vault) {
        let conn = self.core.attach_vault(self.now);
        self.vault = Some(Vault { conn, asleep: false, ..vault });
        self.change_access(|_| {});
    }

    pub fn vault(&mut self) -> &mut Vault {
        self.vault.as_mut().unwrap()
    }

    pub fn vault_says(&mut self, output: Output<'_>) {
        let conn = self.vault().conn;
        self.send_bytes(conn, &frame(&[output]));
    }

    pub fn change_access(&mut self, change: impl FnOnce(&mut Access)) {
        change(&mut self.vault().access);
        let access = Box::new(self.vault().access.clone());
        self.vault_says(Output::Access(access));
    }

    pub fn change_principal(&mut self, name: &str, change: impl FnOnce(&mut Principal)) {
        self.change_access(|all| {
            change(all.principals.iter_mut().find(|it| it.name == name).unwrap())
        });
    }

    /// Connects over TLS with this principal's key, and leaves the answer unread.
    pub fn dial_as(&mut self, name: &str, connect: Connect<'_>) -> Client {
        let client = self.accept(Transport::Tls, connect.version);
        self.core.identify(client.id, name.as_bytes());
        self.send(client, Packet::Connect(connect));
        client
    }

    /// Connects to the principal's own lasting session.
    pub fn login(&mut self, name: &str) -> Client {
        self.login_with(name, V5)
    }

    pub fn login_with(&mut self, name: &str, version: Version) -> Client {
        let lasting = list(&[Property::SessionExpiry(u32::MAX)]);
        let properties = lasting.as_properties();
        let client = self.dial_as(
            name,
            Connect { clean_start: false, properties, ..Connect::new(version, name) },
        );
        assert_eq!(self.next(client).unwrap().reason(), Reason::SUCCESS);
        client
    }

    /// Logs the nurse in, subscribed to all readings.
    pub fn nurse(&mut self) -> Client {
        let nurse = self.login("nurse");
        assert_eq!(self.subscribe(nurse, "ward/#", Q1), Reason::GRANTED_QOS_1);
        nurse
    }

    pub fn send_readings(&mut self, bed: Client, range: std::ops::Range<u32>) {
        for sequence in range {
            let payload = reading(sequence, &sequence.to_string());
            assert_eq!(self.publish(bed, message("ward/ecg", &payload, Q1)), Some(Reason::SUCCESS));
        }
    }

    pub fn send_sample(&mut self, bed: Client, sample: Sample) {
        assert_eq!(
            self.publish(bed, message("ward/ecg", &sample.bytes(), Q1)),
            Some(Reason::SUCCESS)
        );
    }

    /// What has been reported since the last call, and is in the next second.
    pub fn sightings(&mut self) -> Vec<Sighting> {
        self.wait_ms(1000);
        self.vault().reports.drain(..).flat_map(|report| report.sightings).collect()
    }

    pub fn drain_opened(&mut self, reader: Client) -> Vec<String> {
        self.drain(reader).iter().map(|got| opened(got.publish().payload)).collect()
    }
}
