//! A stock cloud broker in the parent's place. The tests speak for that broker.

use sealmq_broker::{AlarmKind, Limits, STOCK_POLICY, Settings, Side};
use sealmq_mqtt::*;
use sealmq_wire::envelope::Flags;
use sealmq_wire::link::Output;
use sealmq_wire::{control, report};

use crate::rig::*;
use crate::site::*;

pub const STATUS: &str = "hospital/ward/broker/status";

pub fn stock(host: &str, version: Version) -> Option<Stock> {
    Some(Stock { mqtt311: version == V311, ..Stock::new(host, 1883) })
}

impl Rig {
    /// Answers a dial as a stock broker that announces `terms`, and leaves the rest unread.
    pub fn admit_link(
        &mut self,
        side: Side,
        session_present: bool,
        terms: &[Property<'_>],
    ) -> Client {
        self.wait_ms(2000);
        let stock = if side == Side::Up { &self.settings.cloud } else { &self.settings.ward };
        let link = Client {
            version: stock.as_ref().unwrap().version(),
            id: self.core.link_connected(self.now, side),
        };
        self.settle();
        let got = self.next(link).unwrap();
        let Packet::Connect(connect) = got.packet() else { panic!("got {:?}", got.packet()) };
        assert!(!connect.clean_start && connect.client_id.len() <= 23);
        assert!(connect.client_id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let terms = list(terms);
        let properties = terms.as_properties();
        self.send(
            link,
            Packet::ConnAck(ConnAck { session_present, reason: Reason::SUCCESS, properties }),
        );
        link
    }

    /// Grants each SUBSCRIBE that has come, and gives their filters.
    pub fn grant(&mut self, link: Client) -> Vec<Vec<String>> {
        let mut asked = Vec::new();
        while let Some(got) = self.next_if(link, 0x82) {
            let Packet::Subscribe(Subscribe { id, filters, .. }) = got.packet() else {
                unreachable!()
            };
            self.send(
                link,
                Packet::SubAck(SubAck { id, reasons: vec![Reason::GRANTED_QOS_1; filters.len()] }),
            );
            asked.push(filters.iter().map(|(filter, _)| filter.to_string()).collect());
        }
        asked
    }

    pub fn link(&mut self, side: Side, session_present: bool) -> Client {
        let link = self.admit_link(side, session_present, &[]);
        self.grant(link);
        link
    }

    /// Answers pings and acknowledges until nothing more comes, and gives the messages.
    pub fn serve(&mut self, link: Client) -> Vec<Got> {
        let mut messages = Vec::new();
        loop {
            self.wait_ms(5);
            let batch = self.take(link);
            if batch.is_empty() {
                return messages;
            }
            for got in batch {
                match got.packet() {
                    Packet::PingReq => self.send(link, Packet::PingResp),
                    Packet::Publish(Publish { qos, id, .. }) => {
                        assert_ne!(qos, Q2);
                        if qos == Q1 {
                            self.ack(link, AckKind::PubAck, id);
                        }
                        messages.push(got);
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn vault_retains(&mut self, topic: &str, payload: &[u8]) {
        self.vault_says(Output::Publish { topic, payload, retain: true, expiry: 0 });
    }
}

fn gateway(version: Version) -> Rig {
    Rig::node("ward", Settings { cloud: stock("cloud", version), ..sealed_settings() }, true)
}

fn able(abilities: Abilities) -> Rig {
    let cloud = Some(Stock { abilities, ..stock("cloud", V311).unwrap() });
    Rig::node("ward", Settings { cloud, ..sealed_settings() }, true)
}

#[test]
fn l1_l4_readings_cross_in_order_on_both_versions_and_never_at_qos_2() {
    for version in [V311, V5] {
        let mut rig = gateway(version);
        let pump = rig.login("pump");
        for text in numbers(0..100) {
            rig.publish(pump, message("ward/p", text.as_bytes(), Q2));
        }
        let link = rig.link(Side::Up, false);
        for got in &rig.take(link)[..49] {
            rig.ack(link, AckKind::PubAck, got.publish().id);
        }
        rig.vanish(link);
        let link = rig.link(Side::Up, true);
        assert_eq!(sequences(&rig.serve(link)), (49..100).collect::<Vec<_>>());
        let uplink = rig.status().uplink.unwrap();
        assert_eq!((uplink.address.as_str(), uplink.queued_bytes), ("cloud:1883", 0));
    }
}

#[test]
fn a_clusters_nodes_are_tried_in_turn_and_a_reload_moves_the_link() {
    let others = vec![("second".into(), 1884)];
    let cloud = Some(Stock { others, ..Stock::new("first", 1883) });
    let mut rig = Rig::node("ward", Settings { cloud, ..sealed_settings() }, true);
    for host in ["first", "second", "first"] {
        let dial = rig.last_dial.take().unwrap();
        assert_eq!((dial.broker.host.as_str(), dial.tls), (host, false));
        rig.core.link_failed(rig.now, Side::Up, "refused");
        rig.wait_ms(2000);
    }
    let (link, bed) = (rig.link(Side::Up, false), rig.login("bed"));
    rig.core.reload(rig.now, rig.settings.clone()).unwrap();
    rig.settle();
    assert!(!rig.is_closed(link));
    rig.core.reload(rig.now, sealed_settings()).unwrap();
    rig.wait_ms(2000);
    let dial = rig.last_dial.take().unwrap();
    assert!(rig.is_closed(link) && !rig.is_closed(bed) && dial.tls && dial.broker.host == "cloud");
}

#[test]
fn what_a_broker_cannot_do_is_not_asked_of_it() {
    let announced = [
        Property::MaximumPacketSize(2000),
        Property::ReceiveMaximum(3),
        Property::RetainAvailable(false),
    ];
    let documented = able(Abilities { max_packet: 2000, receive_maximum: 3, retain: false });
    for (mut rig, terms) in [(gateway(V5), &announced[..]), (documented, &[])] {
        let bed = rig.login("bed");
        for sequence in 0..10 {
            let padding = if sequence == 1 { 2000 } else { 0 };
            rig.send_sample(bed, Sample { padding, ..Sample::at(sequence).with(Flags::RETAIN) });
        }
        let link = rig.admit_link(Side::Up, false, terms);
        rig.grant(link);
        let first = rig.take(link);
        assert_eq!(sequences(&first), [0, 2, 3]);
        first.iter().for_each(|got| rig.ack(link, AckKind::PubAck, got.publish().id));
        let rest = rig.serve(link);
        assert!(rest.len() == 6 && rest.iter().all(|got| !got.publish().retain));
        assert_eq!(
            (rig.status().counters.oversize, rig.alarms()),
            (1, vec![AlarmKind::RefusedByParent])
        );
    }
}

#[test]
fn a_broker_with_only_qos_0_and_a_short_keep_alive_is_obeyed() {
    let mut rig = gateway(V5);
    let bed = rig.login("bed");
    rig.send_readings(bed, 0..3);
    let link = rig.admit_link(
        Side::Up,
        false,
        &[Property::MaximumQosIsOne(false), Property::ServerKeepAlive(1)],
    );
    rig.grant(link);
    assert_eq!(rig.take(link).iter().map(|got| got.publish().qos).collect::<Vec<_>>(), [Q0; 3]);
    assert_eq!(rig.status().uplink.unwrap().queued_bytes, 0);
    rig.wait_ms(1000);
    assert_eq!(rig.next(link).unwrap().packet(), Packet::PingReq);
}

#[test]
fn many_filters_go_eight_at_a_time() {
    let mut rig = gateway(V311);
    let filters: Vec<_> =
        (0..20).map(|index| control::everything_for(&format!("n{index}"))).collect();
    rig.change_access(|it| {
        it.site.as_mut().unwrap().uplink.as_mut().unwrap().downlink = filters.clone()
    });
    let link = rig.admit_link(Side::Up, false, &[]);
    assert_eq!(rig.grant(link), filters.chunks(8).collect::<Vec<_>>());
    assert_eq!(rig.alarms(), []);
}

#[test]
fn a_message_that_closes_the_link_each_time_is_given_up_and_an_outage_costs_none() {
    for poison in [None, Some(1)] {
        let mut rig = gateway(V311);
        rig.vault_says(Output::Reply { topic: STATUS, payload: b"online" });
        let bed = rig.login("bed");
        (0..3).for_each(|sequence| rig.send_sample(bed, Sample::at(sequence)));
        let mut taken = Vec::new();
        for attempt in 0..30 {
            let link = rig.link(Side::Up, true);
            while let Some(got) = rig.next(link).filter(|_| poison.is_some() || attempt == 29) {
                let Publish { id, qos, .. } = got.publish();
                let sequence = sequences(&[got]).pop();
                if sequence.is_some() && sequence == poison {
                    break;
                }
                taken.extend(sequence);
                if qos == Q1 {
                    rig.ack(link, AckKind::PubAck, id);
                }
            }
            rig.vanish(link);
        }
        assert_eq!(taken, (0..3).filter(|it| Some(*it) != poison).collect::<Vec<_>>());
        assert_eq!(rig.status().counters.refused_by_parent, poison.map_or(0, u64::from));
    }
}

#[test]
fn l8_a_withheld_acknowledgement_outlasts_the_ids_and_its_reading_goes_again() {
    let mut rig = gateway(V311);
    let (link, bed) = (rig.link(Side::Up, false), rig.login("bed"));
    rig.send_sample(bed, Sample::at(0));
    let withheld = rig.next(link).unwrap().publish().id;
    for sequence in 1..66_000 {
        rig.send_sample(bed, Sample::at(sequence));
        let id = rig.next(link).unwrap().publish().id;
        assert_ne!(id, withheld);
        rig.ack(link, AckKind::PubAck, id);
    }
    for sequence in 66_000..66_035 {
        rig.wait_ms(1000);
        rig.send_sample(bed, Sample::at(sequence));
        rig.serve(link);
    }
    assert!(rig.is_closed(link));
    let link = rig.link(Side::Up, false);
    assert_eq!(sequences(&rig.serve(link))[0], 0);
    assert_eq!(rig.status().uplink.unwrap().queued_bytes, 0);
}

#[test]
fn l8_l10_a_broker_that_restarts_empty_gets_the_control_values_that_still_stand() {
    let mut rig = gateway(V5);
    let (kept, cleared) = ("_sealmq/cloud/to/nurse/key/7/1/a", "_sealmq/cloud/to/nurse/key/7/1/b");
    for topic in [kept, cleared, "_sealmq/ward/to/bed/card"] {
        rig.vault_retains(topic, b"x");
    }
    let link = rig.link(Side::Up, false);
    assert_eq!(topics(&rig.serve(link)), [kept, cleared]);
    rig.publish(link, message(STOCK_POLICY, b"v1", Q1));
    assert_eq!(rig.vault().topics, [control::POLICY]);
    rig.vanish(link);
    rig.vault_retains(cleared, b"");
    let link = rig.link(Side::Up, true);
    let got = rig.serve(link);
    assert!(topics(&got) == [cleared] && got[0].publish().retain && got[0].text().is_empty());
    rig.vanish(link);
    let link = rig.link(Side::Up, false);
    let got = rig.serve(link);
    assert!(topics(&got) == [kept] && got[0].publish().retain);
}

#[test]
fn nothing_that_a_stock_broker_says_is_believed() {
    let limits = Limits { request_rate: 100, packet_bytes: 100_000, ..Limits::default() };
    let mut rig = Rig::node(
        "ward",
        Settings { limits, cloud: stock("cloud", V311), ..sealed_settings() },
        true,
    );
    let (link, nurse) = (rig.link(Side::Up, false), rig.nurse());
    let reports = rig.vault().reports.len();
    let attested = [&[0x13][..], &[0; 30]].concat();
    for (topic, payload) in [
        ("_sealmq/ward/vault/pump", &attested[..]),
        (report::TOPIC, b"x"),
        ("ward/ecg", &Sample::at(0).bytes()),
        ("_sealmq/ward/to/nurse/key/7/1/a", b"x"),
        ("_sealmq/ward/to/bed/card", b"x"),
        (STATUS, b"x"),
        ("_sealmq/ward/vault/+", b"x"),
    ] {
        assert_eq!(
            rig.publish(link, retained(topic, payload, Q1)),
            Some(Reason::SUCCESS),
            "{topic}"
        );
    }
    let mut huge = Vec::new();
    Publish { id: 77, ..message("_sealmq/ward/vault/x", &[0; 200_000], Q1) }
        .encode(V311, &mut huge)
        .unwrap();
    [&huge[..2], &huge[2..9], &huge[9..]]
        .into_iter()
        .for_each(|part| rig.send_bytes(link.id, part));
    assert_eq!(rig.next(link).unwrap().ack().id, 77);
    assert!(rig.vault().topics.is_empty() && rig.vault().reports.len() == reports);
    assert!(rig.take(nurse).is_empty() && rig.status().retained == 0);

    for name in ["bed"; 500].into_iter().chain(["nurse"]).chain(["nobody"; 500]) {
        rig.publish(link, message(&control::request("ward", name), b"", Q0));
    }
    let asked = &rig.vault().topics;
    assert!(asked.len() == 100 && asked.contains(&control::request("ward", "nurse")));
    assert!(!rig.is_closed(link));
}

#[test]
fn the_authority_reaches_by_the_cloud_whoever_is_not_attached_to_it() {
    let mut rig =
        Rig::node("cloud", Settings { cloud: stock("cloud", V311), ..sealed_settings() }, false);
    let link = rig.admit_link(Side::Up, false, &[]);
    assert_eq!(rig.grant(link), [["_sealmq/cloud/vault/+", "hospital/+/broker/+"]]);
    let (view, card) = ("_sealmq/cloud/to/nurse/view", "_sealmq/ward/vault/cloud");
    for topic in [control::POLICY, view, card, "_sealmq/cloud/to/bed/card"] {
        rig.vault_retains(topic, b"x");
    }
    rig.publish(link, message(STATUS, b"online", Q0));
    rig.publish(link, message("hospital/stranger/broker/status", b"online", Q0));
    rig.publish(
        link,
        message("_sealmq/cloud/vault/new", b"reply _sealmq/cloud/to/new/welcome", Q0),
    );
    assert_eq!(
        topics(&rig.serve(link)),
        [STOCK_POLICY, view, card, "_sealmq/cloud/to/new/welcome"]
    );
    assert_eq!(rig.vault().topics, [STATUS, "_sealmq/cloud/vault/new"]);

    let ward = rig.login("ward");
    rig.subscribe(ward, "_sealmq/ward/#", Q0);
    rig.take(ward);
    rig.wait_ms(1000);
    assert!(rig.grant(link).concat().contains(&"_sealmq/ward/#".into()));
    rig.vault_says(Output::Reply { topic: card, payload: b"direct" });
    rig.publish(link, message("_sealmq/ward/vault/nurse", b"from the cloud", Q0));
    assert_eq!(rig.drain_text(ward), ["direct", "from the cloud"]);
    assert!(rig.serve(link).is_empty());
}

#[test]
fn a_backlogs_older_value_is_not_retained_over_one_that_overtook_it() {
    let mut rig = gateway(V311);
    let bed = rig.login("bed");
    rig.send_sample(bed, Sample::at(0).with(Flags::RETAIN));
    rig.send_sample(bed, Sample::at(1).with(Flags::RETAIN).with(Flags::URGENT));
    let link = rig.link(Side::Up, false);
    let got = rig.serve(link);
    assert_eq!(
        (sequences(&got), got[0].publish().retain, got[1].publish().retain),
        (vec![1, 0], true, false)
    );
}

#[test]
fn a_policy_that_does_not_fit_is_an_alarm_until_the_limit_is_raised() {
    let mut rig =
        Rig::node("cloud", Settings { cloud: stock("cloud", V5), ..sealed_settings() }, false);
    rig.vault_retains(control::POLICY, &[1; 3000]);
    for (limit, alarms) in [
        (2000, vec![AlarmKind::PolicyTooLarge]),
        (2500, vec![AlarmKind::PolicyTooLarge]),
        (4000, vec![]),
    ] {
        let link = rig.admit_link(Side::Up, true, &[Property::MaximumPacketSize(limit)]);
        assert_eq!(rig.serve(link).len(), 1 - alarms.len());
        assert_eq!(rig.alarms(), alarms);
        rig.vanish(link);
    }
}
