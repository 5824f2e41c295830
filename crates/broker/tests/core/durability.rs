//! Crashes, power cuts, damage, a full disk and a clock that jumps.

use std::sync::Arc;
use std::time::Duration;

use sealmq_broker::{AlarmKind, Core, Error};
use sealmq_mqtt::*;
use sealmq_store::{Disk, File, Log, SimDisk};

use crate::rig::*;

#[test]
fn confirmations_wait_for_one_sync_between_them() {
    let mut rig = Rig::open();
    let (client, syncs) = (rig.resume("a"), rig.status().counters.syncs);
    rig.hold_syncs = true;
    let filters = vec![("other", SubscribeOptions::new(Q1))];
    rig.send(client, Packet::Subscribe(Subscribe { id: 1, filters, properties: Properties::NONE }));
    for (id, qos) in (2..50).zip([Q1, Q2].into_iter().cycle()) {
        rig.send(client, Packet::Publish(Publish { id, ..message("t", b"x", qos) }));
    }
    assert!(rig.take(client).is_empty());
    rig.hold_syncs = false;
    rig.settle();
    assert_eq!((rig.take(client).len(), rig.status().counters.syncs), (49, syncs + 2));
}

#[test]
fn sessions_retained_values_and_wills_survive_a_power_cut_or_a_stop() {
    for clean in [false, true] {
        let mut rig = Rig::open();
        let client = rig.resume("a");
        for filter in ["t", "gone", "dropped"] {
            rig.subscribe(client, filter, Q1);
        }
        rig.send(client, Packet::Unsubscribe(Unsubscribe { id: 1, filters: vec!["dropped"] }));
        rig.publish_numbers("t", 0..3, Q1);
        let will = Will {
            topic: "gone",
            payload: b"3",
            qos: Q1,
            retain: false,
            properties: Properties::NONE,
        };
        let other = rig.connect_with(Connect { will: Some(will), ..Connect::new(V5, "b") });
        for (topic, payload) in
            [("kept", "old"), ("kept", "new"), ("cleared", "x"), ("cleared", "")]
        {
            rig.publish(other, retained(topic, payload.as_bytes(), Q1));
        }
        if clean {
            rig.stop();
        }
        rig.cut_power(4);
        rig.publish_numbers("dropped", 0..1, Q1);
        let (client, fresh) = (rig.resume("a"), rig.connect("c"));
        assert_eq!(rig.drain_text(client), numbers(0..4));
        rig.subscribe(fresh, "#", Q0);
        assert_eq!((rig.drain_text(fresh), rig.status().sessions), (vec!["new".into()], 2));
    }
}

#[test]
fn qos_2_is_exactly_once_with_a_crash_at_every_step() {
    for clean in [false, true] {
        let mut rig = Rig::open();
        let crash = |rig: &mut Rig| {
            if clean {
                rig.stop();
            }
            rig.cut_power(5);
            (rig.resume("publisher"), rig.resume("subscriber"))
        };
        let (publisher, subscriber) = crash(&mut rig);
        rig.subscribe(subscriber, "t", Q2);
        rig.send(publisher, Packet::Publish(message("t", b"once", Q2)));
        let id = rig.next(subscriber).unwrap().publish().id;

        let (publisher, subscriber) = crash(&mut rig);
        rig.publish(publisher, Publish { dup: true, ..message("t", b"once", Q2) });
        let again = rig.take(subscriber);
        assert_eq!(
            again.iter().map(|it| (it.publish().id, it.publish().dup)).collect::<Vec<_>>(),
            [(id, true)]
        );
        rig.ack(subscriber, AckKind::PubRec, id);

        let (publisher, subscriber) = crash(&mut rig);
        assert_eq!(
            rig.take(subscriber).iter().map(Got::ack).collect::<Vec<_>>(),
            [Ack::new(AckKind::PubRel, id)]
        );
        rig.ack(subscriber, AckKind::PubComp, id);
        rig.publish(publisher, message("t", b"same id, new message", Q2));

        let (_, subscriber) = crash(&mut rig);
        assert_eq!(rig.drain_text(subscriber), ["same id, new message"]);
    }
}

#[test]
fn a_subscribers_progress_survives_sigkill() {
    let mut rig = Rig::open();
    let client = rig.resume("a");
    rig.subscribe(client, "t", Q1);
    rig.publish_numbers("t", 0..5, Q1);
    rig.drain(client);
    rig.wait_ms(200);
    rig.publish_numbers("t", 5..7, Q1);
    rig.restart();
    let client = rig.resume("a");
    assert_eq!(rig.drain_text(client), numbers(5..7));
}

#[test]
fn b3_a_torn_tail_costs_only_itself() {
    for (clean, zeroed) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut rig = Rig::ward();
        rig.nurse();
        let bed = rig.login("bed");
        rig.send_readings(bed, 0..10);
        if clean {
            rig.stop();
        }
        let file = first_segment(&rig);
        let cut = file.size().unwrap() - 30;
        if zeroed { file.write_at(&[0; 4096], cut) } else { file.truncate(cut) }.unwrap();
        rig.restart();
        assert_eq!(rig.alarms(), [AlarmKind::Damage]);
        assert!(
            rig.disk.as_ref().unwrap().list().unwrap().iter().any(|it| it.ends_with(".damaged"))
        );

        // The lost reading is not taken for a duplicate when its device sends it again.
        let bed = rig.login("bed");
        rig.send_readings(bed, 8..12);
        rig.restart();
        let nurse = rig.login("nurse");
        assert_eq!(rig.drain_opened(nurse), numbers(0..12));
    }
}

#[test]
fn decay_in_a_record_or_in_the_checkpoint_is_stepped_over_and_reported() {
    let mut rig = Rig::open();
    let client = rig.resume("a");
    rig.subscribe(client, "t", Q1);
    rig.publish_numbers("t", 0..100, Q1);
    rig.stop();
    let file = first_segment(&rig);
    file.write_at(&[0xa5], file.size().unwrap() / 2).unwrap();
    rig.disk.as_ref().unwrap().open("checkpoint").unwrap().write_at(b"rot", 5).unwrap();
    rig.restart();
    let client = rig.resume("a");
    assert_eq!((rig.drain(client).len(), rig.alarms()), (99, vec![AlarmKind::Damage]));
}

#[test]
fn a_full_disk_pushes_back_and_recovers() {
    let mut rig = Rig::open();
    let (client, publisher, live) = (rig.resume("a"), rig.connect("p"), rig.connect("q"));
    rig.subscribe(client, "t", Q1);
    rig.disk.as_ref().unwrap().set_full(true);
    for number in numbers(0..3) {
        assert_eq!(rig.publish(publisher, message("t", number.as_bytes(), Q1)), None);
    }
    rig.publish(live, message("t", b"needs no disk", Q0));
    rig.wait_ms(10_000);
    assert_eq!((rig.alarms(), rig.status().paused), (vec![AlarmKind::DiskFull], 1));
    assert_eq!(rig.drain_text(client), ["0", "needs no disk"]);

    rig.disk.as_ref().unwrap().set_full(false);
    rig.wait_ms(300);
    assert_eq!((rig.take(publisher).len(), rig.alarms()), (3, vec![]));
    assert_eq!(rig.drain_text(client), numbers(1..3));
}

#[test]
fn b7_timers_ignore_a_wall_clock_that_steps() {
    let mut rig = Rig::open();
    let lasting = list(&[Property::SessionExpiry(100)]);
    let connect = Connect {
        clean_start: false,
        keep_alive: 60,
        properties: lasting.as_properties(),
        ..Connect::new(V5, "a")
    };
    let client = rig.connect_with(connect);
    // A running core is never told the wall clock, so a step can only show at its next start.
    rig.wait_ms(80_000);
    assert!(!rig.is_closed(client));
    rig.vanish(client);
    rig.wall -= 86_400;
    rig.restart();
    rig.wait_ms(99_000);
    assert_eq!(rig.status().sessions, 1);
    rig.wait_ms(1000);
    assert_eq!(rig.status().sessions, 0);
}

#[test]
fn a_record_from_a_later_release_stops_the_start() {
    let disk = Arc::new(SimDisk::default());
    let (mut log, _) = Log::open(disk.clone()).unwrap();
    log.append(&[&[0x21, 0]]);
    log.sync().unwrap();
    let opened = Core::open(open_settings(), Some(disk), Duration::ZERO, 0, [0; 32]);
    assert!(matches!(opened, Err(Error::Format(0x21))));
}

fn first_segment(rig: &Rig) -> Arc<dyn File> {
    rig.disk.as_ref().unwrap().open(&format!("{:020}.log", 0)).unwrap()
}
