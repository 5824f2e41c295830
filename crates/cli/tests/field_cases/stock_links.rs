//! The field cases in which the cloud's broker is Mosquitto. The link to it is plain, so the proxy
//! can pick out packets.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealmq_mqtt::{ConnAck, Property, PropertyList, Version};

use crate::support::*;

pub fn l5_thirty_disconnects_each_with_a_full_window() {
    let site = OnMosquitto::start(OtherBroker::mosquitto().unwrap());
    let station = site.station();
    site.uplink.refuse();
    confirm(&site.device, 0..500);
    site.uplink.heal();
    let cuts = cut_full_windows(&site.uplink);
    site.uplink.cut();
    station.has_each_once(&site.device, 500);
    assert_eq!(*cuts.lock().unwrap(), 30);
    until_forwarded(&site.rig.ward);

    let (rig, link, station, device) = on_plain_link();
    let cuts = cut_full_windows(&link);
    link.cut();
    until("the device is back", || link.connections() > 1 && device.status().connected);
    confirm(&device, 0..500);
    station.has_in_order(&device, 500);
    assert_eq!(*cuts.lock().unwrap(), 30);
    assert_no_threats(&rig.ward);
}

pub fn l6_the_cloud_answers_pings_but_withholds_puback() {
    let site = OnMosquitto::start(OtherBroker::mosquitto().unwrap());
    let station = site.station();
    site.uplink.rule(|crossing| match crossing.packet {
        Packet::Ack(_) if crossing.way == Way::Down => Fate::Drop,
        _ => Fate::Pass,
    });
    confirm(&site.device, 0..5);

    let said = station.gateway_is(Health::Degraded);
    assert!(said.why.concat().contains("acknowledges nothing"), "{said:?}");
    assert!(said.queued_bytes > 0 && said.oldest_queued_ms >= Some(9000), "{said:?}");
    let shown = run(site.rig.folder.path(), "status --site ward1");
    assert!(shown.contains("degraded") && shown.contains("oldest"), "{shown}");

    site.uplink.heal();
    site.uplink.cut();
    station.gateway_is(Health::Online);
    station.has_in_order(&site.device, 5);
}

pub fn l8_an_acknowledgement_is_withheld_until_packet_ids_wrap() {
    const COUNT: usize = 66_000;
    #[derive(Default)]
    struct Seen {
        /// The connection and packet id of each sending of the first reading.
        first: Vec<(usize, u16)>,
        reused: bool,
        last: bool,
    }
    // Its default window of 20 would make this many round trips slow.
    let settings = |port, _: &_| {
        Ok(format!(
            "listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nmax_inflight_messages 1000"
        ))
    };
    let mut site = OnMosquitto::start(OtherBroker::mosquitto_with(settings).unwrap());
    let seen = Arc::new(Mutex::new(Seen::default()));
    let (noted, withheld) = (seen.clone(), site.uplink.connections() - 1);
    site.uplink.rule(move |crossing| {
        let (mut seen, sequence) =
            (noted.lock().unwrap(), crossing.reading().map(|it| it.sequence));
        let is_first = |id| seen.first.contains(&(crossing.connection, id));
        match (&crossing.packet, crossing.way) {
            (Packet::Publish(it), Way::Up) if sequence == Some(0) => {
                seen.first.push((crossing.connection, it.id));
            }
            (Packet::Publish(it), Way::Up) => {
                seen.reused |= is_first(it.id);
                seen.last |= sequence == Some(COUNT as u32 - 1);
            }
            (Packet::Ack(it), Way::Down) if crossing.connection == withheld && is_first(it.id) => {
                return Fate::Drop;
            }
            _ => {}
        }
        Fate::Pass
    });
    confirm(&site.device, 0..COUNT);
    until("the ids have wrapped", || seen.lock().unwrap().last);
    assert_eq!(seen.lock().unwrap().first.len(), 1, "the connection did not last");
    assert!(!seen.lock().unwrap().reused, "the withheld id was given to another message");
    assert!(status(&site.rig.ward).broker.uplink.unwrap().queued_bytes > 0);

    site.mosquitto.restart().unwrap();
    until("that reading is sent again", || seen.lock().unwrap().first.len() == 2);
    until_forwarded(&site.rig.ward);
    let station = site.station();
    site.device.publish("ward1/bed1/spo2", b"97").unwrap();
    until("publishing has resumed", || {
        station.messages().iter().any(|it| it.topic.ends_with("spo2"))
    });
}

/// Each node takes from the broker that the other one forwards to.
pub fn l9_two_nodes_are_bridged_both_ways() {
    let mut site = OnMosquitto::start(OtherBroker::mosquitto().unwrap());
    let back = OtherBroker::mosquitto().unwrap();
    let (rig, links) = (&mut site.rig, [back.port, site.mosquitto.port].map(Proxy::start));
    let [to_back, to_cloud] = links.map(Result::unwrap);
    rig.ward.attach("ward_broker", to_back.port).unwrap();
    rig.cloud.attach("ward_broker", to_cloud.port).unwrap();
    // Whatever reaches the cloud's broker is also bridged to the ward's, by Mosquitto itself.
    let (from, to) = (site.mosquitto.port, back.port);
    let _bridge = OtherBroker::mosquitto_with(|port, _| {
        Ok(format!(
            "listener {port} 127.0.0.1\nconnection from\naddress 127.0.0.1:{from}\ntopic ward1/# in 1\n\
             connection to\naddress 127.0.0.1:{to}\ntopic ward1/# out 1"
        ))
    })
    .unwrap();
    let crossed = Arc::new(Mutex::new(0));
    for link in [&site.uplink, &to_back, &to_cloud] {
        let crossed = crossed.clone();
        link.rule(move |crossing| {
            *crossed.lock().unwrap() += usize::from(crossing.reading().is_some());
            Fate::Pass
        });
    }
    let desk = site.rig.ward.add(Role::Reader, "desk", "ward1/#").unwrap();
    let stations = [site.station(), Station::open_at(&desk, through(back.port))];

    confirm(&site.device, 0..10);
    stations[0].has_each_once(&site.device, 10);
    stations[1].has_each_once(&site.device, 11);
    until("traffic stops", || {
        let before = *crossed.lock().unwrap();
        std::thread::sleep(Duration::from_secs(2));
        *crossed.lock().unwrap() == before
    });
    assert!(stations.iter().all(|it| it.messages().len() == 12));
    assert!(*crossed.lock().unwrap() <= 12 * 10, "{crossed:?}");
    assert_eq!(status(&site.rig.ward).broker.counters.stored, 12);
}

pub fn l11_mosquitto_drops_most_of_a_backlog_of_5000() {
    let site = OnMosquitto::start(OtherBroker::mosquitto().unwrap());
    // On 3.1.1 a reader cannot ask for a wider window than Mosquitto's 20.
    let stock = Stock { mqtt311: true, ..Stock::new("127.0.0.1", site.downlink.port) };
    let station =
        Station::open_at(&site.reader, Address { stock: Some(stock), ..Address::default() });
    site.uplink.refuse();
    confirm(&site.device, 0..5000);
    // A reader that is fast enough might lose nothing, so this one is slow while the burst lasts.
    site.downlink.delay(Duration::from_secs(1));
    site.uplink.heal();
    until_forwarded(&site.rig.ward);
    until("Mosquitto drops", || site.mosquitto.log().contains("messages are being dropped"));
    site.downlink.heal();
    station.has_each_once(&site.device, 5000);
}

/// Gives each new connection a window of 15, lets five acknowledgements through, and cuts it when
/// the window is full again: thirty times. A window that did not recover would never fill.
fn cut_full_windows(link: &Proxy) -> Arc<Mutex<usize>> {
    // From 16 on, a bridge keeps part of its window free for alarms.
    const WINDOW: u16 = 15;
    const LET_THROUGH: u16 = 5;
    let (cuts, mut flights) = (Arc::new(Mutex::new(0)), HashMap::new());
    let counted = cuts.clone();
    link.rule(move |crossing| {
        let mut cuts = counted.lock().unwrap();
        if let Packet::ConnAck(ack) = crossing.packet
            && *cuts < 30
        {
            flights.insert(crossing.connection, (0, 0));
            let window = PropertyList::new(&[Property::ReceiveMaximum(WINDOW)]).unwrap();
            let (ack, mut bytes) =
                (ConnAck { properties: window.as_properties(), ..ack }, Vec::new());
            ack.encode(Version::V5, &mut bytes).unwrap();
            return Fate::Replace(bytes);
        }
        let Some((sent, acked)) = flights.get_mut(&crossing.connection) else { return Fate::Pass };
        match (&crossing.packet, crossing.way) {
            (Packet::Publish(it), Way::Up) if it.qos == QoS::AtLeastOnce => *sent += 1,
            (Packet::Ack(_), Way::Down) if *acked == LET_THROUGH => return Fate::Drop,
            (Packet::Ack(_), Way::Down) => *acked += 1,
            (Packet::Publish(it), Way::Down) if it.topic.ends_with("/receipt") => {
                return Fate::Drop;
            }
            _ => {}
        }
        if *sent < WINDOW + LET_THROUGH {
            return Fate::Pass;
        }
        flights.remove(&crossing.connection);
        *cuts += 1;
        Fate::Cut
    });
    cuts
}
