//! A stock ward broker, to which the node attaches as a client. The tests speak for that broker.

use sealmq_broker::{AlarmKind, Settings, Side};
use sealmq_mqtt::*;
use sealmq_wire::bulletin::Threat;
use sealmq_wire::link::Output;
use sealmq_wire::topic::covers;

use crate::rig::*;
use crate::site::*;
use crate::stock::{STATUS, stock};

const RECEIPT: &str = "_sealmq/ward/to/bed/receipt";

fn node(ward: Option<Stock>, cloud: Option<Stock>) -> Rig {
    let bridged = cloud.is_some();
    let mut rig = Rig::node("ward", Settings { ward, cloud, ..sealed_settings() }, bridged);
    rig.change_access(|it| {
        it.site.as_mut().unwrap().topics = vec!["ward/ecg".into(), "ward/#".into()]
    });
    rig
}

fn greet(rig: &mut Rig, link: Client, nonce: u8) {
    rig.publish(link, message("_sealmq/ward/vault/bed", &hello(nonce), Q0));
}

fn bring(rig: &mut Rig, link: Client, sequences: &[u32]) {
    for sequence in sequences {
        rig.send(link, Packet::Publish(message("ward/ecg", &Sample::at(*sequence).bytes(), Q1)));
    }
    rig.serve(link);
}

fn idle(rig: &mut Rig, link: Client, seconds: u32) {
    for _ in 0..seconds {
        rig.wait_ms(1000);
        rig.serve(link);
    }
}

fn replays(rig: &mut Rig) -> u64 {
    let sightings = rig.sightings();
    assert!(sightings.iter().all(|it| (it.kind, it.identity) == (Threat::Replay, Some(1))));
    sightings.iter().map(|it| it.count).sum()
}

#[test]
fn a_reading_is_resealed_for_the_ward_and_confirmed_only_after_the_sync() {
    for version in [V311, V5] {
        let mut rig = node(stock("ward", version), None);
        let link = rig.admit_link(Side::Ward, false, &[]);
        assert_eq!(rig.grant(link), [["ward/#", "_sealmq/+/vault/+"]]);
        let nurse = rig.nurse();
        rig.hold_syncs = true;
        rig.send(link, Packet::Publish(message("ward/ecg", &Sample::at(0).bytes(), Q1)));
        let resealed = rig.take(link);
        assert_eq!((sequences(&resealed), resealed.len()), (vec![0], 1));
        rig.hold_syncs = false;
        rig.settle();
        let got = rig.take(link);
        assert_eq!((got[0].publish().topic, got[1].ack()), (RECEIPT, Ack::new(AckKind::PubAck, 1)));
        assert_eq!(rig.drain_opened(nurse), ["0"]);
        assert!(rig.status().ward.unwrap().connected);
    }
}

#[test]
fn echoes_and_strangers_messages_are_acknowledged_and_raise_nothing() {
    let mut rig = node(stock("ward", V311), None);
    let (link, pump) = (rig.link(Side::Ward, false), rig.login("pump"));
    rig.publish(pump, retained("ward/p", b"value", Q1));
    let echo = rig.serve(link).remove(0);
    let attested = [&[0x13][..], &[0; 30]].concat();
    for (topic, payload) in [
        ("ward/p", echo.publish().payload),
        ("ward/p", b""),
        ("ward/p", &attested),
        ("ward/temperature", b"21.5"),
        (sealmq_broker::STOCK_POLICY, b"x"),
        ("_sealmq/~/report", b"x"),
        ("_sealmq/other/vault/bed", b"x"),
        (STATUS, b"x"),
    ] {
        assert_eq!(
            rig.publish(link, retained(topic, payload, Q1)),
            Some(Reason::SUCCESS),
            "{topic}"
        );
    }
    assert_eq!(rig.sightings(), []);
    let status = rig.status();
    assert!(
        status.alarms.is_empty() && status.counters.refusals.is_empty() && status.retained == 1
    );
    assert_eq!(rig.vault().topics, ["ward/p"]);
}

#[test]
fn answers_go_where_they_were_asked_for_and_lasting_messages_go_anyway() {
    let mut rig = node(stock("ward", V5), stock("cloud", V5));
    let (ward, cloud, bed) =
        (rig.link(Side::Ward, false), rig.link(Side::Up, false), rig.login("bed"));
    rig.send_sample(bed, Sample::at(0));
    rig.vault_says(Output::Reply { topic: STATUS, payload: b"online" });
    rig.vault_retains("_sealmq/ward/to/nurse/key/7/1/a", b"wrap");
    rig.publish(ward, message("_sealmq/ward/vault/new", b"reply _sealmq/ward/to/new/welcome", Q0));
    rig.publish(ward, message("_sealmq/cloud/vault/nurse", b"a view, please", Q0));
    rig.publish(cloud, message("_sealmq/ward/to/nurse/view", b"view", Q0));
    assert_eq!(
        topics(&rig.serve(ward)),
        [
            "ward/ecg",
            STATUS,
            "_sealmq/ward/to/nurse/key/7/1/a",
            "_sealmq/ward/to/new/welcome",
            "_sealmq/ward/to/nurse/view"
        ]
    );
    assert_eq!(topics(&rig.serve(cloud)), ["ward/ecg", STATUS, "_sealmq/cloud/vault/nurse"]);
}

#[test]
fn both_links_to_one_broker_fall_silent_under_any_name() {
    for (second_name, copies) in [("ward", 1), ("alias", 2)] {
        let mut rig = node(stock("ward", V311), stock(second_name, V311));
        let links = [Side::Ward, Side::Up].map(|side| {
            let link = rig.admit_link(side, false, &[]);
            (link, rig.grant(link).concat())
        });
        assert_eq!(links[1].1, ["_sealmq/ward/#", sealmq_broker::STOCK_POLICY]);
        let mut queue = vec![
            ("ward/ecg".to_owned(), Sample::at(0).bytes()),
            ("_sealmq/ward/vault/bed".into(), b"reply _sealmq/ward/to/bed/hello".into()),
            ("_sealmq/cloud/vault/nurse".into(), b"ask".into()),
            ("_sealmq/ward/to/nurse/view".into(), b"view".into()),
        ];
        let mut readings = 0;
        for carried in 0.. {
            let Some((topic, payload)) = queue.pop() else { break };
            assert!(carried < 20, "messages go round");
            for (link, filters) in &links {
                if filters.iter().any(|filter| covers(filter, &topic)) {
                    rig.send(*link, Packet::Publish(message(&topic, &payload, Q1)));
                }
            }
            for (link, _) in &links {
                let got = rig.serve(*link);
                readings += sequences(&got).len();
                queue.extend(
                    got.iter().map(|it| (it.publish().topic.into(), it.publish().payload.into())),
                );
            }
        }
        assert_eq!((readings, rig.vault().topics.len(), rig.alarms()), (copies, 2, vec![]));
    }
}

#[test]
fn what_the_ward_broker_has_yet_to_take_outlasts_a_crash() {
    let mut rig = node(stock("ward", V5), None);
    rig.core.link_failed(rig.now, Side::Ward, "refused");
    let bed = rig.login("bed");
    (0..3).for_each(|sequence| rig.send_sample(bed, Sample::at(sequence)));
    assert_eq!(rig.alarms(), [AlarmKind::WardDown]);
    rig.cut_power(2);
    let link = rig.link(Side::Ward, false);
    assert_eq!(sequences(&rig.serve(link)), [0, 1, 2]);
    rig.core.reload(rig.now, sealed_settings()).unwrap();
    rig.settle();
    assert!(rig.is_closed(link) && rig.status().ward.is_none() && rig.alarms().is_empty());
}

#[test]
fn a_full_disk_stops_the_reading_of_the_ward_and_keeps_the_link() {
    let mut rig = node(stock("ward", V5), None);
    let link = rig.link(Side::Ward, false);
    greet(&mut rig, link, 0);
    rig.disk.as_ref().unwrap().set_full(true);
    bring(&mut rig, link, &[0, 1, 0, 1, 0, 1]);
    rig.wait_ms(30_000);
    assert!(rig.paused.contains(&link.id) && !rig.is_closed(link));
    assert!(rig.take(link).iter().all(|got| got.packet() == Packet::PingReq));
    rig.disk.as_ref().unwrap().set_full(false);
    rig.wait_ms(300);
    assert!(topics(&rig.serve(link)).contains(&RECEIPT));
    assert_eq!((rig.status().counters.stored, replays(&mut rig), rig.alarms()), (2, 0, vec![]));
}

#[test]
fn a_replay_through_the_ward_broker_shows_and_a_reconnection_does_not() {
    let mut rig = node(stock("ward", V311), None);
    let link = rig.link(Side::Ward, false);
    greet(&mut rig, link, 0);
    bring(&mut rig, link, &[0, 1, 1]);
    assert_eq!(replays(&mut rig), 1);

    // Reading 2 is the old connection's, and comes after the new one's hello.
    greet(&mut rig, link, 1);
    bring(&mut rig, link, &[2, 0, 1, 2]);
    idle(&mut rig, link, 4);
    rig.send(
        link,
        Packet::Publish(Publish { dup: true, ..message("ward/ecg", &Sample::at(2).bytes(), Q1) }),
    );
    assert_eq!(replays(&mut rig), 0);

    greet(&mut rig, link, 0);
    bring(&mut rig, link, &[0, 3, 3]);
    assert_eq!(replays(&mut rig), 2);

    // Hellos are lost while the link is down, and resends are not.
    rig.vanish(link);
    let link = rig.link(Side::Ward, true);
    bring(&mut rig, link, &[3, 3, 3]);
    assert_eq!(replays(&mut rig), 0);
}
