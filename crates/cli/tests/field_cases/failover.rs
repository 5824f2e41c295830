//! A ward with a standby gateway, and an ambulance that comes back.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use sealmq_client::Calibration;
use sealmq_client::sans_io::{DeviceSession, Now};
use sealmq_seal::OsRandom;
use sealmq_store::Folder;
use sealmq_vault::admin::Command;

use crate::support::*;

/// The device reaches the first gateway through `link`. The fields are dropped in this order.
struct Pair {
    station: Station,
    device: Device,
    bed: PathBuf,
    link: Proxy,
    standby: Node,
    rig: Rig,
}

impl Pair {
    fn start() -> Self {
        let (rig, bed, reader) = site();
        let (standby, link) = (rig.add_standby().unwrap(), Proxy::start(rig.ward.port).unwrap());
        let device = open(&bed, Address { port: Some(link.port), ..Address::default() });
        rig.wait_for_standby(&standby).unwrap();
        until("the device knows the standby", || device.status().standbys == [STANDBY]);
        Self { station: Station::open(&reader), device, bed, link, standby, rig }
    }

    /// Publishes from `next` on until the device is on `gateway` and has a reading read through it.
    fn publish_until_on(&self, gateway: &str, next: &mut usize) {
        let first = *next;
        until(&format!("readings come through {gateway}"), || {
            publish(&self.device, *next..*next + 1);
            *next += 1;
            sleep(Duration::from_millis(20));
            let through = |it: &Message| &*it.gateway == gateway && number(it) >= first;
            self.station.messages().iter().any(through)
        });
        assert_eq!(self.device.status().gateway, gateway);
    }

    fn leave_and_return(mut self, fault: impl Fn(&mut Node, bool)) {
        let mut next = 0;
        self.publish_until_on(WARD, &mut next);
        fault(&mut self.rig.ward, true);
        self.publish_until_on(STANDBY, &mut next);
        fault(&mut self.rig.ward, false);
        self.publish_until_on(WARD, &mut next);
        self.station.has_each_once(&self.device, next);
        [&self.rig.ward, &self.standby, &self.rig.cloud].into_iter().for_each(assert_no_threats);
    }
}

pub fn a_killed_gateway_is_left_and_returned_to() {
    Pair::start()
        .leave_and_return(|ward, down| if down { ward.kill() } else { ward.up() }.unwrap());
}

pub fn a_silent_gateway_is_left_and_returned_to() {
    Pair::start().leave_and_return(|ward, down| ward.freeze(down).unwrap());
}

pub fn what_has_no_receipt_is_sent_again_and_read_once() {
    let Pair { station, device, link, standby, rig, .. } = &Pair::start();
    confirm(device, 0..100);
    link.swallow(Way::Down);
    publish(device, 100..200);
    until("the first gateway has them", || status(&rig.ward).broker.counters.stored == 200);
    link.swallow(Way::Up);
    publish(device, 200..300);
    link.refuse();
    device.flush(PATIENCE).unwrap();

    assert_eq!(device.status().gateway, STANDBY);
    assert_eq!(
        status(standby).broker.counters.stored,
        200,
        "both gateways hold the second hundred"
    );
    until_forwarded(standby);
    station.has_each_once(device, 300);
    [&rig.ward, standby, &rig.cloud].into_iter().for_each(assert_no_threats);
}

pub fn a_reader_on_the_ward_fails_over_too() {
    let mut pair = Pair::start();
    let desk = Station::open(&pair.rig.ward.add(Role::Reader, "desk", "ward1/#").unwrap());
    pair.rig.wait_for_standby(&pair.standby).unwrap();
    confirm(&pair.device, 0..10);
    desk.numbers(10);

    // The cloud goes too: the ward must manage by itself.
    pair.rig.cloud.kill().and_then(|()| pair.rig.ward.kill()).unwrap();
    confirm(&pair.device, 10..20);
    desk.has_each_once(&pair.device, 20);
    assert!(desk.messages()[10..].iter().all(|it| &*it.gateway == STANDBY));

    pair.rig.cloud.up().and_then(|()| pair.rig.ward.up()).unwrap();
    until("the device is home", || pair.device.status().gateway == WARD);
    confirm(&pair.device, 21..30);
    desk.has_each_once(&pair.device, 30);
}

pub fn a_new_secret_is_used_only_once_the_standby_has_it() {
    let mut pair = Pair::start();
    let bed = pair.bed.clone();
    let epoch = || identity(&bed).credentials().secrets.last().unwrap().epoch;
    confirm(&pair.device, 0..10);
    pair.standby.kill().unwrap();
    pair.rig.ward.site.admin(&Command::Rotate(Some("bed1".into()))).unwrap();
    until("the ward has made the secret", || status(&pair.rig.ward).vault.unshared > 0);
    sleep(Duration::from_secs(3));
    confirm(&pair.device, 10..20);
    assert_eq!(epoch(), 1);

    pair.standby.up().unwrap();
    until("the device has the new secret", || epoch() == 2);
    until_forwarded(&pair.rig.ward);
    pair.rig.ward.kill().unwrap();
    confirm(&pair.device, 20..30);
    assert_eq!(pair.device.status().gateway, STANDBY);
    pair.station.has_each_once(&pair.device, 30);
}

pub fn a_revoked_device_is_refused_by_both_gateways_after_a_restart() {
    let mut pair = Pair::start();
    let other = pair.rig.ward.add(Role::Device, "bed2", "ward1/bed2/#").unwrap();
    let other = open(&other, Address::default());
    pair.rig.wait_for_standby(&pair.standby).unwrap();
    confirm(&pair.device, 0..1);
    pair.station.numbers(1);
    pair.rig.cloud.site.admin(&Command::Revoke("bed1".into())).unwrap();
    pair.rig.wait_for_standby(&pair.standby).unwrap();
    until("it is cut off", || !pair.device.status().connected);
    publish(&pair.device, 1..2);

    // Each gateway starts alone, so it has only its own disk to go by.
    let Pair { rig, standby, device, .. } = &mut pair;
    [&mut rig.cloud, &mut rig.ward, standby].into_iter().try_for_each(Node::kill).unwrap();
    for (node, name) in [(standby, STANDBY), (&mut rig.ward, WARD)] {
        node.up().unwrap();
        other.publish("ward1/bed2/ecg", b"0").and_then(|_| other.flush(PATIENCE)).unwrap();
        assert_eq!(other.status().gateway, name);
        until("it is refused", || status(node).broker.counters.refusals.contains_key("login"));
        assert_eq!((status(node).broker.counters.stored, device.status().receipts), (1, 1));
        node.kill().unwrap();
    }
}

pub fn an_ambulance_sends_live_readings_and_alarms_before_eight_hours_of_backfill() {
    const SECONDS: usize = 8 * 3600;
    let (rig, bed, reader) = site();
    let (station, link) = (Station::open(&reader), Proxy::start(rig.ward.port).unwrap());
    let (identity, now) = (identity(&bed), Now::read());
    let spool = Arc::new(Folder::open(bed.join("spool/0")).unwrap());
    let mut offline =
        DeviceSession::new(identity, spool, Calibration::default(), OsRandom).unwrap();
    for second in 0..SECONDS {
        let wall = now.wall - (SECONDS - second) as u64 * 1_000_000;
        let then = Now { steady: Duration::from_secs(second as u64), wall };
        let reading = format!("{second:<200}");
        offline
            .publish(then, TOPIC, reading.as_bytes(), Delivery::default(), &mut Vec::new())
            .unwrap();
    }
    offline.close().unwrap();
    drop(offline);

    // On this mobile link the 8 MB of backfill would take over a minute.
    link.delay(Duration::from_millis(50));
    link.limit(100_000);
    let device = open(&bed, Address { port: Some(link.port), ..Address::default() });
    station.numbers(1);
    publish(&device, SECONDS..SECONDS + 1);
    publish_as(&device, SECONDS + 1..SECONDS + 2, Delivery { urgent: true, ..Delivery::default() });
    until("the new readings come", || {
        station.numbers(0).iter().filter(|it| **it >= SECONDS).count() == 2
    });
    let ahead = station.numbers(0).iter().rposition(|it| *it >= SECONDS).unwrap();
    assert!(ahead < SECONDS / 10, "{ahead} old readings came before the new ones");

    link.heal();
    station.has_each_once(&device, SECONDS + 2);
    let backfill = || station.messages().into_iter().filter(|it| number(it) < SECONDS);
    assert!(backfill().all(|it| !it.live) && backfill().map(|it| number(&it)).is_sorted());
    assert!(now.wall - backfill().next().unwrap().device_time >= SECONDS as u64 * 1_000_000);
    assert_no_threats(&rig.ward);
}
