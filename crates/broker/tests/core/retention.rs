//! What leaves the log, and what outlives its segment.

use std::time::Duration;

use sealmq_broker::{AlarmKind, Retention, Settings};
use sealmq_store::{Disk, SimDisk};

use crate::rig::*;
use crate::site::*;

const SMALL: Retention = Retention { max_bytes: 100_000, max_age: Duration::from_secs(3600) };

#[test]
fn an_absent_subscriber_loses_the_oldest_and_the_loss_is_counted() {
    let mut rig = small(Some(SimDisk::default()));
    let (client, publisher) = (rig.resume("a"), rig.connect("p"));
    rig.publish(publisher, retained("kept", b"value", Q1));
    rig.subscribe(client, "t", Q1);
    rig.vanish(client);
    rig.publish_numbers("t", 0..10_000, Q1);
    let status = rig.status();
    assert!(status.log_bytes <= SMALL.max_bytes && status.counters.expired > 5000);
    assert_eq!(rig.alarms(), [AlarmKind::Expired]);

    rig.restart();
    let client = rig.resume("a");
    assert_eq!(rig.drain_text(client), numbers(status.counters.expired as u32..10_000));
    rig.subscribe(client, "kept", Q1);
    assert_eq!((rig.drain_text(client), rig.alarms()), (vec!["value".into()], vec![]));
}

#[test]
fn old_segments_go_even_on_a_quiet_node_and_take_their_duplicate_state() {
    let mut rig = Rig::node("ward", Settings { retention: SMALL, ..sealed_settings() }, false);
    let bed = rig.login("bed");
    rig.publish(bed, message("ward/x", &reading(0, "readings leave"), Q1));
    let hidden: Vec<u8> = b"readings leave".iter().map(|byte| !byte).collect();
    let on_disk = |rig: &Rig| rig.disk_bytes().windows(hidden.len()).any(|bytes| bytes == hidden);
    rig.wait_ms(3_600_000);
    assert!(on_disk(&rig));
    rig.wait_ms(400_000);
    assert!(!on_disk(&rig));
    rig.send_readings(bed, 0..1);
    assert_eq!(rig.status().counters.duplicates, 0);
}

#[test]
fn a_restart_reads_no_segment_before_the_checkpoint() {
    let mut rig = small(Some(SimDisk::default()));
    let client = rig.resume("a");
    rig.subscribe(client, "late", Q1);
    rig.publish_numbers("t", 0..1000, Q1);
    rig.publish_numbers("late", 0..1, Q1);
    let disk = rig.disk.clone().unwrap();
    let segments: Vec<_> =
        disk.list().unwrap().into_iter().filter(|it| it.ends_with(".log")).collect();
    assert!(segments.len() > 5);
    for name in &segments[..segments.len() - 2] {
        disk.open(name).unwrap().write_at(&[0; 1000], 100).unwrap();
    }
    rig.restart();
    let client = rig.resume("a");
    assert_eq!((rig.drain_text(client), rig.status().counters.damaged_bytes), (numbers(0..1), 0));
}

#[test]
fn a_log_in_memory_keeps_only_what_is_owed() {
    let mut rig = Rig::new(open_settings(), None);
    let (client, publisher) = (rig.connect("a"), rig.connect("p"));
    rig.subscribe(client, "t", Q1);
    for _ in 0..200 {
        rig.publish(publisher, message("t", &[0; 100_000], Q1));
        assert_eq!(rig.drain(client).len(), 1);
        assert!(rig.status().log_bytes < 3 << 20);
    }
}

#[test]
fn a_log_in_memory_waits_for_a_reading_subscriber_but_not_a_stalled_one() {
    let mut rig = small(None);
    let (client, publisher) = (rig.connect("a"), rig.connect("p"));
    rig.subscribe(client, "t", Q1);
    let fill = |rig: &mut Rig| {
        (1..200).find(|_| rig.publish(publisher, message("t", &[0; 1000], Q1)).is_none())
    };
    let sent = fill(&mut rig).unwrap();
    assert_eq!(rig.drain(client).len(), sent);
    rig.take(publisher);
    assert!(fill(&mut rig).is_some());
    rig.wait_ms(5500);
    assert!(rig.paused.is_empty());
}

fn small(disk: Option<SimDisk>) -> Rig {
    Rig::new(Settings { retention: SMALL, ..open_settings() }, disk)
}
