//! Resending from the log what a reader has missed, and telling it which streams have ended.

use std::time::Duration;

use sealmq_broker::{Retention, Settings};
use sealmq_wire::envelope::Flags;
use sealmq_wire::repair::{Order, Resend, Resent, Survey, Want};
use sealmq_wire::{Micros, versioned};

use crate::pair::Pair;
use crate::rig::*;
use crate::site::*;

fn want(stream: u8, first: u32, last: u32) -> Want {
    Want { topic: "ward/ecg".into(), device: 1, stream: [stream; 12], first, last, since: 0 }
}

fn listener(rig: &mut Rig) -> Client {
    let nurse = rig.login("nurse");
    rig.subscribe(nurse, "_sealmq/ward/to/nurse/#", Q0);
    nurse
}

fn ask(rig: &mut Rig, nurse: Client, wants: Vec<Want>, after: Option<Micros>) {
    let survey = after.map(|after| Survey { filters: vec!["ward/+".into()], after });
    let resend = Resend { gateway: WARD, nonce: rig.time(), wants, survey };
    let order = versioned::encode(&Order { home: "ward".into(), reader: "nurse".into(), resend });
    rig.publish(nurse, message("_sealmq/ward/vault/nurse", &order, Q0));
}

/// The envelopes of an answer, and its end. It takes a millisecond for each turn of the search.
fn answer(rig: &mut Rig, nurse: Client) -> (Vec<Got>, Resent) {
    let mut got = rig.take(nurse);
    for _ in 0..1000 {
        if let Some(end) = got.pop_if(|it| it.publish().topic == "_sealmq/ward/to/nurse/resent/7") {
            assert!(got.iter().all(|it| it.publish().qos == Q0));
            assert!(topics(&got).iter().all(|it| *it == "_sealmq/ward/to/nurse/data/7/ward/ecg"));
            return (got, versioned::decode(end.publish().payload).unwrap());
        }
        rig.wait_ms(1);
        got.extend(rig.take(nurse));
    }
    panic!("no answer came");
}

fn tails(answer: &Resent) -> Vec<(u8, u32)> {
    answer.tails.iter().map(|tail| (tail.stream[0], tail.last)).collect()
}

/// 5,000 small readings in stream 0, among 40 MB of stream 1, over 50 seconds.
fn long_log() -> (Rig, Client) {
    let retention = Retention { max_bytes: 128 << 20, ..Retention::default() };
    let mut rig = Rig::node("ward", Settings { retention, ..sealed_settings() }, false);
    let bed = rig.login("bed");
    for sequence in 0..5000 {
        rig.send_sample(bed, Sample::at(sequence));
        rig.send_sample(bed, Sample { stream: 1, padding: 8000, ..Sample::at(sequence) });
        rig.wait_ms(10);
    }
    rig.cut_power(1);
    let nurse = listener(&mut rig);
    (rig, nurse)
}

#[test]
fn l11_a_long_gap_comes_in_chunks_for_one_reading_of_the_log() {
    let (mut rig, nurse) = long_log();
    let (began, mut all) = (rig.now, Vec::new());
    while all.len() < 5000 {
        ask(&mut rig, nurse, vec![want(0, all.len() as u32, 4999)], None);
        let (got, end) = answer(&mut rig, nurse);
        all.extend(sequences(&got));
        assert_eq!((end.sent, end.cut), (vec![500], all.len() < 5000));
    }
    assert_eq!(all, (0..5000).collect::<Vec<_>>());
    // A turn reads less than a mebibyte. Starting each chunk at the log's start would take 220 MB.
    let turns = (rig.now - began).as_millis();
    assert!((40..100).contains(&turns), "it took {turns} turns");
    assert_eq!(rig.status().counters.resent, 5000);

    ask(&mut rig, nurse, vec![want(0, 7, 7)], None);
    assert_eq!(sequences(&answer(&mut rig, nurse).0), [7]);
}

#[test]
fn a_search_starts_near_its_time_and_serves_every_want_in_one_pass() {
    let (mut rig, nurse) = long_log();
    let (began, since) = (rig.now, 1_800_000_049_000_000);
    let wants = [
        want(0, 4990, 4991),
        want(1, 4980, 4980),
        want(0, 4899, 4900),
        want(9, 0, 9),
        want(0, 5000, 6000),
    ];
    ask(&mut rig, nurse, wants.map(|want| Want { since, ..want }).into(), None);
    let (got, end) = answer(&mut rig, nurse);
    assert_eq!(sequences(&got), [4900, 4980, 4990, 4991]);
    assert_eq!((end.sent, end.cut), (vec![2, 1, 1, 0, 0], false));
    assert!(rig.now - began < Duration::from_millis(5));

    ask(&mut rig, nurse, vec![want(1, 0, 4999)], None);
    let (got, end) = answer(&mut rig, nurse);
    assert!(
        end.cut
            && got.iter().map(|it| it.publish().payload.len()).sum::<usize>() < (1 << 20) + 9000
    );
}

#[test]
fn a_reader_has_only_its_latest_orders_waiting() {
    let (mut rig, nurse) = long_log();
    (4980..5000).for_each(|sequence| ask(&mut rig, nurse, vec![want(0, sequence, sequence)], None));
    rig.wait_ms(1000);
    assert_eq!(sequences(&rig.take(nurse)), [4996, 4997, 4998, 4999]);
}

#[test]
fn a_reader_gets_its_own_copies_and_nothing_under_another_topic() {
    let mut rig = Rig::ward();
    rig.vault().private = true;
    let bed = rig.login("bed");
    (0..5).for_each(|sequence| rig.send_sample(bed, Sample::at(sequence)));
    let nurse = listener(&mut rig);
    ask(
        &mut rig,
        nurse,
        vec![want(0, 0, 1), Want { topic: "ward/other".into(), ..want(0, 2, 3) }, want(0, 4, 4)],
        None,
    );
    let (got, end) = answer(&mut rig, nurse);
    assert_eq!(
        got.iter().map(|it| opened(it.publish().payload)).collect::<Vec<_>>(),
        ["0", "1", "4"]
    );
    assert_eq!((end.sent, end.cut), (vec![2, 0, 1], false));
}

#[test]
fn a_survey_lists_each_quiet_stream_once_also_after_a_restart() {
    let mut rig = Rig::ward();
    let bed = rig.login("bed");
    for (stream, flags) in
        [(1, Flags::NONE), (2, Flags::HEARTBEAT), (3, Flags::BEST_EFFORT), (4, Flags::NONE)]
    {
        rig.send_sample(bed, Sample { stream, flags, ..Sample::at(stream.into()) });
    }
    rig.publish(bed, message("ward/not/hers", &Sample { stream: 5, ..Sample::at(0) }.bytes(), Q1));
    let nurse = listener(&mut rig);
    ask(&mut rig, nurse, vec![], Some(0));
    assert_eq!(tails(&answer(&mut rig, nurse).1), []);
    rig.wait_ms(3000);
    ask(&mut rig, nurse, vec![], Some(0));
    let first = answer(&mut rig, nurse).1;
    assert_eq!(tails(&first), [(1, 1), (4, 4)]);

    rig.send_sample(bed, Sample { stream: 1, ..Sample::at(2) });
    for clean in [false, true] {
        if clean {
            rig.stop();
        }
        rig.restart();
        rig.wait_ms(3000);
        let nurse = listener(&mut rig);
        ask(&mut rig, nurse, vec![], Some(0));
        assert_eq!(tails(&answer(&mut rig, nurse).1), [(4, 4), (1, 2)]);
        ask(&mut rig, nurse, vec![], Some(first.surveyed));
        let next = answer(&mut rig, nurse).1;
        assert_eq!(tails(&next), [(1, 2)]);
        ask(&mut rig, nurse, vec![], Some(next.surveyed));
        let idle = answer(&mut rig, nurse).1;
        assert_eq!((tails(&idle), idle.surveyed), (vec![], next.surveyed));
    }
}

#[test]
fn a_survey_that_is_cut_skips_none_of_the_streams_that_ended_together() {
    let mut rig = Rig::ward();
    let bed = rig.login("bed");
    for index in 0..300u16 {
        let mut envelope = Sample::at(0).bytes();
        envelope[9..11].copy_from_slice(&index.to_be_bytes());
        rig.publish(bed, message("ward/ecg", &envelope, Q1));
    }
    rig.wait_ms(3000);
    let nurse = listener(&mut rig);
    ask(&mut rig, nurse, vec![], Some(0));
    let first = answer(&mut rig, nurse).1;
    ask(&mut rig, nurse, vec![], Some(first.surveyed));
    let second = answer(&mut rig, nurse).1;
    assert_eq!([first, second].map(|it| (it.tails.len(), it.cut)), [(256, true), (44, false)]);
}

#[test]
fn an_order_by_the_uplink_leaves_out_what_the_uplink_has_yet_to_carry() {
    let mut pair = Pair::new();
    let (bed, near, far) =
        (pair.ward.login("bed"), listener(&mut pair.ward), listener(&mut pair.cloud));
    pair.link();
    (0..3).for_each(|sequence| pair.ward.send_sample(bed, Sample::at(sequence)));
    pair.flow();
    pair.cloud.hold_syncs = true;
    (3..6).for_each(|sequence| pair.ward.send_sample(bed, Sample::at(sequence)));
    pair.ward.wait_ms(3000);

    ask(&mut pair.ward, near, vec![want(0, 1, 4)], Some(0));
    let (got, end) = answer(&mut pair.ward, near);
    assert_eq!((sequences(&got), end.cut, tails(&end)), (vec![1, 2, 3, 4], false, vec![(0, 5)]));
    ask(&mut pair.cloud, far, vec![want(0, 1, 4)], Some(0));
    pair.flow();
    pair.flow();
    let (got, end) = answer(&mut pair.cloud, far);
    assert_eq!((sequences(&got), end.cut, tails(&end)), (vec![1, 2], true, vec![]));
}
