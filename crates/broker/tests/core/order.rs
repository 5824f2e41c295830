//! What overtakes a backlog, and which retained value is the latest.

use sealmq_mqtt::*;
use sealmq_wire::SECOND;
use sealmq_wire::envelope::Flags;
use sealmq_wire::link::Output;

use crate::pair::Pair;
use crate::rig::*;
use crate::site::*;

/// A ward whose uplink has been down for this long, with 3,000 readings waiting.
fn after_outage(millis: u64) -> (Pair, Client, Client) {
    let mut pair = Pair::new();
    let (nurse, bed) = (pair.cloud.nurse(), pair.ward.login("bed"));
    for sequence in 0..3000 {
        let sample = Sample { padding: 6000, ..Sample::at(sequence) };
        pair.ward.send_sample(bed, sample.taken(pair.ward.time()));
    }
    pair.ward.wait_ms(millis);
    (pair, nurse, bed)
}

fn retained_value(rig: &mut Rig) -> Vec<u32> {
    let nurse = rig.dial_as("nurse", Connect::new(V5, ""));
    rig.next(nurse);
    rig.subscribe(nurse, "ward/#", Q1);
    rig.send(nurse, Packet::PingReq);
    let mut got = rig.take(nurse);
    got.pop();
    rig.vanish(nurse);
    sequences(&got)
}

#[test]
fn after_a_long_outage_keys_alarms_and_live_readings_go_first() {
    let (mut pair, nurse, bed) = after_outage(61_000);
    pair.ward.send_sample(bed, Sample::at(3000).with(Flags::URGENT));
    let key = "_sealmq/cloud/to/nurse/key/7/1/a";
    pair.ward.vault_says(Output::Publish { topic: key, payload: b"wrap", retain: true, expiry: 0 });
    pair.ward.stop();
    pair.ward.restart();
    let bed = pair.ward.login("bed");
    pair.link();
    pair.ward.send_sample(bed, Sample::at(3001).taken(pair.ward.time()));
    pair.ward.send_sample(bed, Sample::at(3002).taken(pair.ward.time() - 60 * SECOND));
    pair.ward.send_sample(bed, Sample { time: pair.ward.time(), ..Sample::at(3003) });
    assert!(pair.carry_up(usize::MAX) < 32 << 10);
    assert_eq!(pair.cloud.status().retained, 1);
    pair.flow();
    let mut got = sequences(&pair.cloud.drain(nurse));
    assert_eq!(got[..5], [3000, 0, 1, 2, 3001]);
    got.retain(|sequence| ![3000, 3001].contains(sequence));
    assert_eq!(got, (0..3000).chain([3002, 3003]).collect::<Vec<_>>());
    assert_eq!(pair.cloud.status().counters.duplicates, 0);
    assert_eq!(pair.ward.status().uplink.unwrap().queued_bytes, 0);
}

#[test]
fn l1_after_a_short_outage_only_an_alarm_leaves_its_place() {
    let (mut pair, nurse, bed) = after_outage(30_000);
    pair.link();
    pair.ward.send_sample(bed, Sample::at(3000).taken(pair.ward.time()));
    pair.ward.send_sample(bed, Sample::at(3001).with(Flags::URGENT));
    pair.flow();
    let mut got = sequences(&pair.cloud.drain(nurse));
    let alarm = got.iter().position(|sequence| *sequence == 3001).unwrap();
    assert!(alarm < 1000, "the alarm came after {alarm} readings");
    got.remove(alarm);
    assert_eq!(got, (0..=3000).collect::<Vec<_>>());
}

#[test]
fn an_alarm_reaches_a_reader_whose_window_is_full_and_comes_once() {
    let mut rig = Rig::ward();
    let (nurse, bed) = (rig.nurse(), rig.login("bed"));
    (0..6000).for_each(|sequence| rig.send_sample(bed, Sample::at(sequence)));
    let unacknowledged = rig.take(nurse).len();
    assert!(unacknowledged < 4096);
    rig.send_sample(bed, Sample::at(6000).with(Flags::URGENT));
    assert_eq!(sequences(&rig.take(nurse)), [6000]);

    let nurse = rig.login("nurse");
    let mut got = sequences(&rig.drain(nurse));
    got.sort_unstable();
    assert_eq!(got, (0..=6000).collect::<Vec<_>>());
}

#[test]
fn l7_late_readings_are_stored_and_leave_the_latest_value() {
    let mut pair = Pair::new();
    let (nurse, bed) = (pair.cloud.nurse(), pair.ward.login("bed"));
    pair.link();
    for sequence in [1, 2, 5, 3, 4, 4] {
        pair.ward.send_sample(bed, Sample::at(sequence).with(Flags::RETAIN));
    }
    pair.flow();
    assert_eq!(sequences(&pair.cloud.drain(nurse)), [1, 2, 5, 3, 4]);
    assert_eq!(
        (retained_value(&mut pair.ward), retained_value(&mut pair.cloud)),
        (vec![5], vec![5])
    );
}

#[test]
fn l7_holds_across_streams_and_restarts_and_believes_no_wild_clock() {
    let mut rig = Rig::ward();
    let mut stream = 0;
    let mut value_after = |rig: &mut Rig, sample: Sample| {
        rig.stop();
        rig.restart();
        stream += 1;
        let bed = rig.login("bed");
        rig.send_sample(bed, Sample { stream, ..sample.with(Flags::RETAIN) });
        retained_value(rig)
    };
    let now = rig.time();
    assert_eq!(value_after(&mut rig, Sample::at(1).taken(now)), [1]);
    assert_eq!(value_after(&mut rig, Sample::at(2).taken(now - SECOND)), [1]);
    // Backfill from a clock that no gateway had set, and then a clock that says 1970.
    assert_eq!(value_after(&mut rig, Sample { time: now - 3600 * SECOND, ..Sample::at(3) }), [1]);
    assert_eq!(value_after(&mut rig, Sample::at(4)), [4]);
    assert_eq!(value_after(&mut rig, Sample::at(5).taken(now + 86_400 * SECOND)), [5]);
    assert_eq!(value_after(&mut rig, Sample::at(6).taken(now + 6 * SECOND)), [6]);
}

#[test]
fn l7_holds_across_gateways() {
    let mut cloud = Rig::node("cloud", sealed_settings(), false);
    cloud.change_principal("ward", |ward| ward.speaks_for.push(8));
    let (ward, now) = (cloud.login("ward"), cloud.time());
    for (gateway, sequence, taken) in [(8, 1, now), (WARD, 2, now - SECOND)] {
        let origin =
            sealmq_wire::envelope::Origin { device: 1, stream: [gateway as u8; 12], sequence };
        let flags = Flags::RETAIN.with(Flags::TRUSTED_TIME, true);
        let envelope = timed_envelope(gateway, origin, flags, b"x", (taken, now));
        assert_eq!(cloud.publish(ward, message("ward/p", &envelope, Q1)), Some(Reason::SUCCESS));
    }
    assert_eq!(retained_value(&mut cloud), [1]);
}

#[test]
fn a_clear_in_the_backlog_does_not_erase_the_value_that_overtook_it() {
    let (mut pair, _, bed) = after_outage(61_000);
    pair.ward.send_sample(bed, Sample::at(3000).with(Flags::RETAIN));
    pair.ward.publish(bed, retained("ward/ecg", b"", Q1));
    pair.link();
    pair.ward.send_sample(bed, Sample::at(3001).with(Flags::RETAIN).taken(pair.ward.time()));
    pair.flow();
    assert_eq!(retained_value(&mut pair.cloud), [3001]);
}
