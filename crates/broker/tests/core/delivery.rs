//! Subscribers that are slow, stalled or far behind.

use sealmq_broker::{Action, Limits};
use sealmq_mqtt::*;

use crate::rig::*;

#[test]
fn the_window_is_kept_and_acknowledgements_may_come_in_any_order() {
    let mut rig = Rig::open();
    let client = with_window(&mut rig, 3);
    rig.subscribe(client, "t", Q1);
    rig.publish_numbers("t", 0..10, Q1);
    let first = rig.take(client);
    assert_eq!(first.len(), 3);
    rig.ack(client, AckKind::PubAck, first[2].publish().id);
    assert_eq!(rig.drain_text(client), numbers(3..10));
}

#[test]
fn the_window_is_bounded_in_bytes() {
    let mut rig = Rig::limited(Limits { in_flight_bytes: 2500, ..Limits::default() });
    let (client, publisher) = (rig.connect("a"), rig.connect("p"));
    rig.subscribe(client, "t", Q1);
    for _ in 0..10 {
        rig.publish(publisher, message("t", &[0; 1000], Q1));
    }
    assert_eq!(rig.take(client).len(), 3);
}

#[test]
fn a_full_window_holds_up_neither_qos_0_nor_its_retained_values() {
    let mut rig = Rig::open();
    let (client, publisher) = (with_window(&mut rig, 1), rig.connect("p"));
    rig.publish(publisher, retained("key", b"old key", Q1));
    rig.publish(publisher, retained("value", b"has to wait", Q1));
    rig.subscribe(client, "t", Q1);
    rig.publish_numbers("t", 0..5, Q1);
    rig.take(client);
    rig.subscribe(client, "value", Q1);
    rig.subscribe(client, "key", Q0);
    rig.publish(publisher, retained("key", b"new key", Q1));
    assert_eq!(rig.take(client).iter().map(Got::text).collect::<Vec<_>>(), ["old key", "new key"]);
}

#[test]
fn a_withheld_packet_id_is_not_reused_when_the_ids_wrap() {
    let mut rig = Rig::new(open_settings(), None);
    let (client, publisher) = (rig.resume("a"), rig.connect("p"));
    rig.subscribe(client, "t", Q1);
    rig.publish(publisher, message("t", b"withheld", Q1));
    let withheld = rig.next(client).unwrap().publish().id;
    for _ in 0..70_000 {
        rig.publish(publisher, message("t", b"", Q1));
        let id = rig.next(client).unwrap().publish().id;
        assert_ne!(id, withheld);
        rig.ack(client, AckKind::PubAck, id);
    }
    let client = rig.resume("a");
    assert_eq!(rig.drain_text(client), ["withheld"]);
}

#[test]
fn a_stalled_subscriber_misses_only_qos_0_and_delays_no_one() {
    let mut rig = Rig::limited(Limits { queued_bytes: 10_000, ..Limits::default() });
    let (stalled, healthy, publisher) = (rig.connect("a"), rig.connect("b"), rig.connect("p"));
    rig.subscribe(stalled, "#", Q1);
    rig.subscribe(healthy, "#", Q1);
    rig.stalled.insert(stalled.id);
    for qos in [Q0, Q1] {
        for _ in 0..2000 {
            rig.publish(publisher, message("t", &[0; 1000], qos));
        }
    }
    assert_eq!((rig.take(healthy).len(), rig.status().counters.dropped_qos0), (4000, 1990));
    rig.stalled.clear();
    assert_eq!(rig.drain(stalled).len(), 2010);
}

#[test]
fn retained_values_wait_for_room_however_many_there_are() {
    let mut rig = Rig::limited(Limits { queued_bytes: 10_000, ..Limits::default() });
    let client = rig.connect("a");
    for number in numbers(0..3000) {
        rig.publish(client, retained(&number, &[0; 2000], Q0));
    }
    rig.subscribe(client, "#", Q0);
    assert_eq!((rig.drain(client).len(), rig.status().counters.dropped_qos0), (3000, 0));
}

#[test]
fn b4_an_alarm_does_not_wait_behind_someone_elses_backlog() {
    let mut rig = Rig::open();
    let absent = rig.resume("absent");
    rig.subscribe(absent, "bulk", Q1);
    rig.vanish(absent);
    rig.publish_numbers("bulk", 0..50_000, Q1);
    let (returned, nurse) = (rig.resume("absent"), rig.connect("nurse"));
    rig.subscribe(nurse, "alarm", Q1);
    rig.publish_numbers("alarm", 0..1, Q1);
    // The pretend clock has not moved at all.
    assert_eq!(rig.take(nurse).len(), 1);
    assert_eq!(rig.drain_text(returned), numbers(0..50_000));
}

#[test]
fn a_backlog_holds_only_what_was_subscribed_at_the_time() {
    let mut rig = Rig::open();
    let client = with_window(&mut rig, 1);
    rig.subscribe(client, "early", Q1);
    rig.publish_numbers("early", 0..3, Q1);
    rig.publish_numbers("late", 90..93, Q1);
    let first = rig.next(client).unwrap();
    rig.subscribe(client, "late", Q1);
    rig.subscribe(client, "early", Q1);
    rig.publish_numbers("late", 3..5, Q1);
    rig.ack(client, AckKind::PubAck, first.publish().id);
    assert_eq!(rig.drain_text(client), numbers(1..5));
}

#[test]
fn a_large_payload_is_one_buffer_for_all_subscribers() {
    let mut rig = Rig::new(open_settings(), None);
    for version in [V311, V5, V5] {
        let client = rig.connect_with(Connect::new(version, ""));
        rig.subscribe(client, "t", Q0);
    }
    let (publisher, mut bytes) = (rig.connect("p"), Vec::new());
    Publish::new("t", &[1; 100_000]).encode(V5, &mut bytes).unwrap();
    rig.core.receive(rig.now, publisher.id, &bytes);
    let mut payloads = Vec::new();
    while let Some(Action::Send(_, outbox)) = rig.core.poll(rig.now) {
        payloads.push(outbox.pieces().find(|piece| piece.len() == 100_000).unwrap().as_ptr());
    }
    assert_eq!(payloads, [payloads[0]; 3]);
}

fn with_window(rig: &mut Rig, size: u16) -> Client {
    let properties = list(&[Property::ReceiveMaximum(size)]);
    rig.connect_with(Connect { properties: properties.as_properties(), ..Connect::new(V5, "a") })
}
