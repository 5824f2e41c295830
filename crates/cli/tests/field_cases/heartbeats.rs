//! What heartbeats and statuses show, and the repair of gaps.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use sealmq_client::sans_io::Now;
use sealmq_lab::monitor::{Client, Process};
use sealmq_wire::bulletin::INTERVAL;

use crate::support::*;

pub fn a_gateway_is_down_after_two_missed_intervals() {
    let Linked { station, device, rig, .. } = &Linked::start();
    let in_cloud = || status(&rig.cloud).vault.gateways.into_iter().find(|it| it.name == WARD);
    let (cloud, folder) = (rig.cloud.site.folder(), rig.folder.path());
    let monitor = Process::start(program(), &["--site".as_ref(), cloud.as_ref()], 0).unwrap();
    run(folder, "user add it --role administrator --ward * --site cloud");
    let bearer = format!("Bearer {}", run(folder, "user token it --site cloud").trim());
    let api = Client::new(&cloud.join("monitor/cert.pem"), monitor.port).unwrap();
    let api = api.with("authorization", bearer);
    let lists = |path, text| api.get(path).unwrap().to_string().contains(text);
    let has_alarm = || lists("/api/alarms", "Gateway ward1 is down");
    confirm(device, 0..1);
    station.numbers(1);
    until("the cloud has its status", || in_cloud().is_some_and(|it| it.health == Health::Online));
    until("the monitor has its status", || lists("/api/gateways", WARD));
    assert!(!has_alarm());

    rig.ward.freeze(true).unwrap();
    let last = station.gateway_is(Health::Down);
    assert!(Now::read().wall >= last.time + 2 * INTERVAL, "it was flagged early");
    until("the cloud flags it", || in_cloud().is_some_and(|it| it.health == Health::Down));
    assert!(run(rig.folder.path(), "status --site cloud").contains("down"));
    until("the monitor raises an alarm", has_alarm);
    assert!(lists("/api/alarms", r#""priority":"high""#));

    rig.ward.freeze(false).unwrap();
    assert!(station.gateway_is(Health::Online).time > last.time);
    until("the alarm ends", || !has_alarm());
}

pub fn silence_is_reported_and_a_clean_close_is_not() {
    let (rig, link, station, device) = on_plain_link();
    let other = rig.ward.add(Role::Device, "bed2", "ward1/bed2/#").unwrap();
    let other = open(&other, Address::default());
    other.publish("ward1/bed2/ecg", b"0").and_then(|_| other.flush(PATIENCE)).unwrap();
    let promised = Arc::new(AtomicBool::new(false));
    let seen = promised.clone();
    link.rule(move |crossing| {
        let on_topic = crossing.publish().is_some_and(|it| it.topic == TOPIC);
        seen.fetch_or(on_topic && crossing.reading().is_none(), Relaxed);
        Fate::Pass
    });
    confirm(&device, 0..1);
    until("a heartbeat goes out", || promised.load(Relaxed));
    other.close().unwrap();
    confirm(&device, 1..2);

    link.refuse();
    let silent =
        |notice| if let Notice::Silent { topic, .. } = notice { Some(topic) } else { None };
    assert_eq!(&*station.notice(silent), TOPIC);
    link.heal();
    station
        .notice(|it| matches!(it, Notice::Heard { topic, .. } if &*topic == TOPIC).then_some(()));
    assert_eq!(station.notices().into_iter().filter_map(silent).count(), 1);
}

pub fn a_dropped_tail_shows_and_is_repaired() {
    let site = OnMosquitto::start(OtherBroker::mosquitto().unwrap());
    let station = site.station();
    confirm(&site.device, 0..7);
    station.numbers(7);
    // The reader can ask nothing, so only the device's heartbeat can tell it.
    site.downlink.rule(|crossing| match (crossing.way, crossing.publish()) {
        (Way::Up, Some(_)) => Fate::Drop,
        _ if crossing.reading().is_some() => Fate::Drop,
        _ => Fate::Pass,
    });
    confirm(&site.device, 7..10);
    let gap = station.notice(|it| if let Notice::Gap(gap) = it { Some(gap) } else { None });
    assert_eq!((&*gap.source, gap.missing, station.messages().len()), ("bed1", 7..=9, 7));

    site.downlink.heal();
    // They are still the latest values, so none is late.
    assert_repaired(&station, &site.device, 10, 0..0);
}

pub fn a_gap_is_repaired_through_mosquitto() {
    let site = OnMosquitto::start(OtherBroker::mosquitto().unwrap());
    let station = site.station();
    site.downlink.rule(|crossing| match crossing.reading().zip(crossing.publish()) {
        Some((origin, it)) if it.topic == TOPIC && (40..50).contains(&origin.sequence) => {
            Fate::Drop
        }
        _ => Fate::Pass,
    });
    confirm(&site.device, 0..100);
    assert_repaired(&station, &site.device, 100, 40..50);
}

/// The cloud acknowledges readings for a reader that is away, and then loses its disk.
pub fn a_gap_is_repaired_through_our_broker() {
    let (mut rig, bed, reader) = site();
    let (link, device) = (Proxy::start(rig.cloud.port).unwrap(), open(&bed, Address::default()));
    let station =
        Station::open_at(&reader, Address { port: Some(link.port), ..Address::default() });
    confirm(&device, 0..10);
    station.numbers(10);
    link.refuse();
    confirm(&device, 10..1210);
    until_forwarded(&rig.ward);
    rig.cloud.lose_log().unwrap();
    link.heal();
    station.notice(|it| (it == Notice::Reconnected).then_some(()));
    confirm(&device, 1210..1220);
    station.has_each_once(&device, 1220);
    station.notice(|it| matches!(it, Notice::Repaired { .. }).then_some(()));
}

pub fn a_full_disk_pushes_back_degrades_and_recovers() {
    let Linked { station, device, rig, .. } = &Linked::start();
    confirm(device, 0..100);
    let processes = rig.ward.processes().unwrap();
    rig.ward.fill_disk(true).unwrap();
    publish(device, 100..1100);
    let said = station.gateway_is(Health::Degraded);
    assert!(said.why.concat().contains("disk"), "{said:?}");
    publish(device, 1100..1200);
    sleep(Duration::from_secs(2));
    assert_eq!((device.status().receipts, device.status().pending), (100, 1100));

    rig.ward.fill_disk(false).unwrap();
    device.flush(PATIENCE).unwrap();
    station.has_in_order(device, 1200);
    station.gateway_is(Health::Online);
    assert_eq!(rig.ward.processes().unwrap(), processes);
    assert_no_threats(&rig.ward);
}

#[track_caller]
fn assert_repaired(station: &Station, device: &Device, count: usize, late: Range<usize>) {
    station.notice(|it| matches!(it, Notice::Repaired { .. }).then_some(()));
    station.has_each_once(device, count);
    let marked: Vec<_> = station.messages().iter().filter(|it| it.late).map(number).collect();
    assert_eq!(marked, Vec::from_iter(late));
}
