//! Sealed nodes for the tests: a ward, and the cloud above it.

#[path = "../common/mod.rs"]
mod common;

use sealmq_broker::{ConnId, Settings, Transport};
use sealmq_mqtt::{Connect, Packet, Property, Reason, Version};
use sealmq_store::SimDisk;
use sealmq_wire::access::{Access, Principal, Role, Site, TlsKey, Uplink};
use sealmq_wire::control;
use sealmq_wire::link::Output;

pub use self::common::*;
use crate::rig::*;

pub struct Vault {
    pub conn: ConnId,
    pub access: Access,
    /// While it is asleep, it reads nothing.
    pub asleep: bool,
    /// The topic of each item that it has answered.
    pub topics: Vec<String>,
}

impl Vault {
    pub fn answer(&mut self, bytes: &[u8]) -> Vec<u8> {
        let items = take_items(&mut bytes.to_vec());
        self.topics.extend(items.iter().map(|(topic, _)| topic.clone()));
        items.iter().flat_map(|(topic, payload)| answer_item(topic, payload)).collect()
    }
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
        rig.attach(Vault { conn, access, asleep: false, topics: Vec::new() });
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

    pub fn drain_opened(&mut self, reader: Client) -> Vec<String> {
        self.drain(reader).iter().map(|got| opened(got.publish().payload)).collect()
    }
}
