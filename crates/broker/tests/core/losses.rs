//! What could go missing is kept, or else counted and alarmed.

use sealmq_broker::{AlarmKind, Retention, Settings};
use sealmq_mqtt::*;
use sealmq_store::SimDisk;

use crate::rig::*;

fn with_will() -> Connect<'static> {
    let will = Will {
        topic: "ward/gone",
        payload: b"gone",
        qos: Q1,
        retain: false,
        properties: Properties::NONE,
    };
    Connect { will: Some(will), ..Connect::new(V5, "pump") }
}

#[test]
fn a_will_that_is_with_the_vault_outlives_a_crash_or_a_stop() {
    for clean in [false, true] {
        let mut rig = Rig::ward();
        rig.nurse();
        let pump = rig.dial_as("pump", with_will());
        rig.vault().asleep = true;
        rig.vanish(pump);
        if clean {
            rig.stop();
        }
        rig.restart();
        let nurse = rig.login("nurse");
        assert_eq!(rig.drain_opened(nurse), ["gone"]);
    }
}

#[test]
fn a_will_that_was_never_sealed_is_counted_once() {
    let mut rig = Rig::ward();
    rig.vault().asleep = true;
    let pump = rig.dial_as("pump", with_will());
    rig.vanish(pump);
    rig.restart();
    assert_eq!((rig.status().counters.lost_wills, rig.alarms()), (1, vec![AlarmKind::WillLost]));
    rig.restart();
    assert_eq!(rig.alarms(), []);
}

#[test]
fn retention_counts_the_window_of_a_stalled_subscriber() {
    let retention = Retention { max_bytes: 100_000, ..Retention::default() };
    let mut rig = Rig::new(Settings { retention, ..open_settings() }, Some(SimDisk::default()));
    let client = rig.resume("a");
    rig.subscribe(client, "t", Q1);
    rig.publish_numbers("t", 0..3000, Q1);
    let client = rig.resume("a");
    let (got, expired) = (rig.drain(client).len() as u64, rig.status().counters.expired);
    assert!(expired > 0 && got + expired == 3000, "{got} and {expired}");
}

#[test]
fn shared_messages_that_end_with_a_session_are_counted() {
    let mut rig = Rig::open();
    let narrow = list(&[Property::ReceiveMaximum(2)]);
    let member =
        rig.connect_with(Connect { properties: narrow.as_properties(), ..Connect::new(V5, "a") });
    rig.subscribe(member, "$share/g/t", Q1);
    rig.subscribe(member, "own", Q1);
    rig.publish_numbers("t", 0..5, Q1);
    rig.publish_numbers("own", 0..5, Q1);
    let first = rig.next(member).unwrap().publish().id;
    rig.ack(member, AckKind::PubAck, first);
    rig.vanish(member);
    assert_eq!((rig.status().counters.lost_shared, rig.alarms()), (4, vec![AlarmKind::SharedLost]));
}
