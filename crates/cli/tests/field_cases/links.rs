//! The field cases between our own nodes and clients.

use std::time::{Duration, Instant};

use sealmq_mqtt::AckKind;

use crate::support::*;

pub fn l1_the_uplink_is_down_for_5000_readings() {
    let Linked { station, device, uplink, rig, .. } = &Linked::start();
    uplink.refuse();
    confirm(device, 0..5000);
    assert_eq!(status(&rig.cloud).broker.counters.stored, 0);
    uplink.heal();
    station.has_in_order(device, 5000);
}

pub fn l2_the_link_swallows_bytes_and_then_heals() {
    let Linked { station, device, uplink, rig, .. } = &Linked::start();
    for (round, ways) in [&[Way::Up][..], &[Way::Down], &[Way::Up, Way::Down]].iter().enumerate() {
        ways.iter().for_each(|way| uplink.swallow(*way));
        let before = uplink.carried(ways[0]);
        confirm(device, round * 100..round * 100 + 100);
        until("bytes are swallowed", || uplink.carried(ways[0]) > before + 100);
        uplink.heal();
        until_forwarded(&rig.ward);
    }
    station.has_in_order(device, 300);
    assert_no_threats(&rig.cloud);

    // Without TLS nothing notices the hole, and the connection goes on as if all were well.
    let (_rig, link, station, device) = on_plain_link();
    confirm(&device, 0..10);
    link.swallow(Way::Up);
    let before = link.carried(Way::Up);
    publish(&device, 10..20);
    until("bytes are swallowed", || link.carried(Way::Up) > before + 500);
    link.heal();
    confirm(&device, 20..30);
    station.has_each_once(&device, 30);
}

pub fn l3_a_value_is_retained_and_the_uplink_flaps() {
    let Linked { station, device, uplink, rig, .. } = &Linked::start();
    publish_as(device, 0..1, RETAIN);
    station.numbers(1);
    for _ in 0..5 {
        let before = uplink.connections();
        uplink.cut();
        until("the bridge dials again", || uplink.connections() > before);
        until_forwarded(&rig.ward);
    }
    let (ward, cloud) = (status(&rig.ward).broker, status(&rig.cloud).broker);
    assert_eq!((ward.counters.stored, cloud.counters.stored), (1, 1));
    assert_eq!((ward.alarms, cloud.alarms), (vec![], vec![]));
    station.has_in_order(device, 1);
    [&rig.ward, &rig.cloud].into_iter().for_each(assert_no_threats);
}

pub fn l4_the_link_drops_between_a_message_and_its_acknowledgement() {
    let Linked { station, device, uplink, rig, .. } = &Linked::start();
    let counters = || status(&rig.cloud).broker.counters;
    confirm(device, 0..49);
    until_forwarded(&rig.ward);
    uplink.swallow(Way::Down);
    confirm(device, 49..50);
    until("the cloud has message 50", || counters().stored == 50);
    uplink.refuse();
    confirm(device, 50..100);
    uplink.heal();
    until_forwarded(&rig.ward);
    assert_eq!((counters().stored, counters().duplicates), (100, 1));
    station.has_in_order(device, 100);
    assert_no_threats(&rig.cloud);
}

pub fn l7_sequences_arrive_as_1_2_5_3_4_4() {
    let (rig, link, station, device) = on_plain_link();
    let mut held = Vec::new();
    link.rule(move |crossing| match crossing.reading() {
        Some(_) if held.len() < 5 => {
            held.push(crossing.bytes.to_vec());
            let order = if held.len() == 5 { &[1, 2, 5, 3, 4, 4][..] } else { &[] };
            Fate::Replace(order.iter().flat_map(|number| held[number - 1].clone()).collect())
        }
        _ => Fate::Pass,
    });
    publish_as(&device, 1..6, RETAIN);
    device.flush(PATIENCE).unwrap();

    assert_eq!(station.numbers(5), [1, 2, 5, 3, 4]);
    let late: Vec<_> = station.messages().iter().map(|it| it.late).collect();
    assert_eq!(late, [false, false, false, true, true]);
    let gap = station.notice(|it| if let Notice::Gap(gap) = it { Some(gap) } else { None });
    assert_eq!(gap.missing, 2..=3);
    station.notice(|it| matches!(it, Notice::Repaired { .. }).then_some(()));
    let counters = status(&rig.ward).broker.counters;
    assert_eq!((counters.stored, counters.duplicates), (5, 1));
    for (node, name) in [(&rig.ward, "desk"), (&rig.cloud, "office")] {
        assert_eq!(retained(node, name, &device), [5]);
    }
}

pub fn l10_a_retained_value_is_cleared_while_the_uplink_is_down() {
    let Linked { station, device, bed, uplink, rig } = &Linked::start();
    publish_as(device, 7..8, RETAIN);
    station.numbers(1);
    assert_eq!(retained(&rig.cloud, "before", device), [7]);

    uplink.refuse();
    let clear = Publish { qos: QoS::AtLeastOnce, id: 1, retain: true, ..Publish::new(TOPIC, b"") };
    assert!(!Raw::connect(&identity(bed), rig.ward.port).ask(Packet::Publish(clear)).is_error());
    uplink.heal();
    until_forwarded(&rig.ward);
    assert_eq!(retained(&rig.cloud, "after", device), [0; 0]);
}

/// The faults that no field case needs must be real too. Load can only make these slower.
pub fn the_proxy_delays_and_limits_bandwidth() {
    let broker = OtherBroker::open(program()).unwrap();
    let link = Proxy::start(broker.port).unwrap();
    let mut client = Bare::connect(link.port, None, PATIENCE).unwrap();
    let mut time = |payload: &[u8], meanwhile: &dyn Fn()| {
        let start = Instant::now();
        let publish = Publish { qos: QoS::AtLeastOnce, id: 1, ..Publish::new(TOPIC, payload) };
        client.send(&Packet::Publish(publish)).unwrap();
        meanwhile();
        assert!(!client.answer().unwrap().is_error());
        start.elapsed()
    };
    link.delay(Duration::from_millis(200));
    assert!(time(b"", &|| ()) >= Duration::from_millis(400));
    link.heal();
    link.limit(100_000);
    assert!(time(&[0; 50_000], &|| ()) >= Duration::from_millis(500));
    link.heal();
    link.rule(|crossing| match crossing.packet {
        Packet::Ack(ack) if ack.kind == AckKind::PubAck => Fate::Hold,
        _ => Fate::Pass,
    });
    let before = link.carried(Way::Down);
    let release = || {
        until("the answer is withheld", || link.carried(Way::Down) > before);
        std::thread::sleep(Duration::from_millis(300));
        link.release();
    };
    assert!(time(b"", &release) >= Duration::from_millis(300));
}

/// What a new reader on `node` is given before a reading that `device` sends to mark the end.
fn retained(node: &Node, name: &str, device: &Device) -> Vec<usize> {
    const END: usize = 999;
    let station = Station::open(&node.add(Role::Reader, name, "ward1/#").unwrap());
    confirm(device, END..END + 1);
    until("the end comes", || station.numbers(0).contains(&END));
    station.messages().iter().filter(|it| it.retain).map(number).collect()
}
