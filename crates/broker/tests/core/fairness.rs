//! One peer cannot take the memory, the log or the time that the others need.

use sealmq_broker::{Action, Limits, Settings, Transport};
use sealmq_mqtt::*;
use sealmq_wire::control;
use sealmq_wire::link::Output;

use crate::rig::*;
use crate::site::*;

fn ward(limits: Limits) -> Rig {
    Rig::node("ward", Settings { limits, ..sealed_settings() }, false)
}

fn encoded(packet: Packet<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.encode(V5, &mut bytes).unwrap();
    bytes
}

fn subscription(filters: Vec<&str>) -> Packet<'_> {
    let filters = filters.into_iter().map(|filter| (filter, SubscribeOptions::new(Q1))).collect();
    Packet::Subscribe(Subscribe { id: 1, filters, properties: Properties::NONE })
}

#[test]
fn shared_groups_are_bounded_and_each_gets_its_copy() {
    let mut rig =
        Rig::limited(Limits { shared_groups: 3, shared_groups_each: 2, ..Limits::default() });
    let (a, b) = (rig.connect("a"), rig.connect("b"));
    for (client, group, granted) in
        [(b, 1, true), (b, 2, true), (b, 3, false), (a, 3, true), (a, 4, false)]
    {
        let reason = rig.subscribe(client, &format!("$share/{group}/t"), Q1);
        assert_eq!(reason, if granted { Reason::GRANTED_QOS_1 } else { Reason::QUOTA_EXCEEDED });
    }
    rig.publish_numbers("t", 0..1, Q1);
    assert_eq!((rig.drain(a).len(), rig.drain(b).len()), (1, 1));
    assert_eq!(rig.subscribe(a, "$share/1/t", Q1), Reason::GRANTED_QOS_1);
}

#[test]
fn a_principals_connections_and_sessions_are_bounded() {
    let mut rig = ward(Limits { connections_each: 1, sessions_each: 2, ..Limits::default() });
    let lasting = |id| Connect { clean_start: false, ..Connect::new(V311, id) };
    for id in ["a", "b"] {
        let (first, second) = (rig.dial_as("bed", lasting(id)), rig.dial_as("bed", lasting("c")));
        assert!(!rig.is_closed(first) && rig.is_closed(second));
        rig.vanish(first);
    }
    let third = rig.dial_as("bed", Connect::new(V5, "c"));
    assert_eq!(rig.farewell(third), Some(Reason::QUOTA_EXCEEDED));
    rig.login("nurse");
}

#[test]
fn idle_sockets_make_way_for_new_ones() {
    let mut rig = Rig::limited(Limits { connections: 2, ..Limits::default() });
    let early = rig.connect("early");
    let idle: Vec<_> = (0..300).map(|_| rig.accept(Transport::Plain, V5)).collect();
    rig.connect("late");
    assert_eq!(idle.iter().position(|client| !rig.is_closed(*client)), Some(44));
    assert!(!rig.is_closed(early));
}

#[test]
fn large_packets_take_turns_and_a_stalled_one_loses_its_turn() {
    let mut rig = Rig::limited(Limits { partial_bytes: 150_000, ..Limits::default() });
    let packet = encoded(Packet::Publish(message("t", &[0; 100_000], Q1)));
    let (head, tail) = packet.split_at(1000);
    let [a, b, c] = ["a", "b", "c"].map(|id| rig.connect(id));
    for client in [a, b, c] {
        rig.send_bytes(client.id, head);
    }
    assert_eq!(rig.paused, [b.id, c.id].into());
    rig.send_bytes(a.id, tail);
    assert_eq!(rig.paused, [c.id].into());
    rig.wait_ms(20_000);
    assert_eq!(rig.farewell(b), Some(Reason::QUOTA_EXCEEDED));
    rig.send_bytes(c.id, tail);
    assert_eq!(rig.next(c).unwrap().reason(), Reason::SUCCESS);
}

#[test]
fn one_principal_gets_only_a_share_of_the_room_for_packets() {
    let mut rig = ward(Limits { partial_bytes: 600_000, ..Limits::default() });
    let packet = encoded(Packet::Publish(message("ward/x", &[0; 100_000], Q1)));
    let clients = ["bed", "bed", "pump"].map(|name| rig.dial_as(name, Connect::new(V5, "")));
    clients.iter().for_each(|client| rig.send_bytes(client.id, &packet[..1000]));
    assert_eq!(rig.paused, [clients[1].id].into());
}

#[test]
fn requests_are_small_few_and_never_logged() {
    let limits = Limits { request_rate: 2, ..Limits::default() };
    let mut rig = Rig::node("ward", Settings { limits, ..sealed_settings() }, true);
    let (nurse, topic) = (rig.login("nurse"), control::request("nosuch", "nurse"));
    let before = rig.status().log_bytes;
    let ask = |rig: &mut Rig, len| rig.publish(nurse, message(&topic, &vec![0; len], Q1)).unwrap();
    assert_eq!([9000, 10, 10].map(|len| ask(&mut rig, len).is_error()), [true, false, true]);
    assert_eq!(rig.status().log_bytes, before);
    rig.wait_ms(1000);
    assert_eq!(ask(&mut rig, 10), Reason::SUCCESS);
}

#[test]
fn forwarded_control_values_have_a_budget_of_their_own() {
    let mut rig = ward(Limits { retained_values: 1, ..Limits::default() });
    rig.change_principal("ward", |it| it.publish.push(control::inbox("+", "+", "#")));
    let gateway = rig.login("ward");
    rig.publish(gateway, retained(&control::request("other", "x"), b"x", Q1));
    assert_eq!(rig.status().retained, 0);
    for name in ["a", "b"] {
        rig.publish(gateway, retained(&control::inbox("ward", name, "key/8/1"), b"x", Q1));
    }
    let pump = rig.login("pump");
    rig.publish(pump, retained("ward/p", b"x", Q1));
    let topic = "_sealmq/ward/to/a/key/7/1";
    rig.vault_says(Output::Publish { topic, payload: b"x", retain: true, expiry: 0 });
    assert_eq!((rig.status().retained, rig.status().counters.not_retained), (3, 1));
}

#[test]
fn with_the_disk_full_a_reader_comes_back_and_drains_but_adds_nothing() {
    let mut rig = Rig::ward();
    let (nurse, bed) = (rig.nurse(), rig.login("bed"));
    rig.vanish(nurse);
    rig.send_readings(bed, 0..3);
    rig.disk.as_ref().unwrap().set_full(true);
    rig.publish(bed, message("ward/ecg", &reading(3, "3"), Q1));
    let before = rig.status().log_bytes;
    let mut nurse = rig.login("nurse");
    for _ in 0..10 {
        nurse = rig.login("nurse");
    }
    rig.publish(nurse, message(&control::request("ward", "nurse"), b"", Q0));
    assert_eq!(rig.drain_opened(nurse), numbers(0..4));
    assert_eq!(rig.subscribe(nurse, "ward/#", Q1), Reason::GRANTED_QOS_1);
    assert_eq!(rig.subscribe(nurse, "ward/new", Q1), Reason::QUOTA_EXCEEDED);
    let pump = rig.dial_as("pump", Connect { clean_start: false, ..Connect::new(V311, "pump") });
    assert!(rig.is_closed(pump));
    assert_eq!(rig.status().log_bytes, before);
}

#[test]
fn logins_with_wills_wait_for_the_vault() {
    let mut rig = Rig::ward();
    rig.vault().asleep = true;
    let will = Will {
        topic: "ward/gone",
        payload: &[0; 60_000],
        qos: Q1,
        retain: false,
        properties: Properties::NONE,
    };
    let connect = Connect { will: Some(will), ..Connect::new(V5, "pump") };
    let pump = (0..100).find_map(|_| {
        let pump = rig.dial_as("pump", connect);
        rig.paused.contains(&pump.id).then_some(pump)
    });
    rig.login("nurse");
    rig.vault().asleep = false;
    rig.settle();
    assert_eq!(rig.next(pump.unwrap()).unwrap().reason(), Reason::SUCCESS);
}

#[test]
fn held_replies_are_bounded_in_bytes() {
    let mut rig = Rig::open();
    let client = rig.resume("a");
    rig.hold_syncs = true;
    rig.send(client, subscription(vec!["t"]));
    for _ in 0..11 {
        rig.send(client, subscription(vec!["secret"; 100_000]));
    }
    assert!(rig.is_closed(client));
}

#[test]
fn b4_a_turn_makes_few_reads_of_the_disk() {
    let mut rig = Rig::open();
    let client = rig.connect("a");
    for number in (0..200).rev() {
        rig.publish(client, retained(&format!("t/{number:03}"), b"x", Q1));
    }
    rig.core.receive(rig.now, client.id, &encoded(subscription(vec!["t/#"])));
    let mut largest = 0;
    while let Some(Action::Send(id, outbox)) = rig.core.poll(rig.now) {
        largest = largest.max(outbox.to_vec().iter().filter(|byte| **byte == b'/').count());
        rig.core.sent(id, outbox);
    }
    assert!((1..=20).contains(&largest), "{largest} values in one turn");
}
