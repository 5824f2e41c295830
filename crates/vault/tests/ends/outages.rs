//! Heartbeats, gap repair, and what overtakes backfill.

use sealmq_client::Health;
use sealmq_wire::envelope::ChannelEnvelope;
use sealmq_wire::repair::{Order, Resent, Tail};

use super::*;

const STATUS: &str = "hospital/cloud/broker/status";

impl Ward {
    /// Lets time pass for the reader, and gives what it then reports.
    fn reader_waits(&mut self, seconds: u64) -> Vec<Event> {
        let mut events = Vec::new();
        for _ in 0..2 * seconds {
            let mut out = Vec::new();
            self.now.steady += Duration::from_millis(500);
            self.reader.tend(self.now, &mut out).unwrap();
            for packet in packets(&out) {
                let Packet::Publish(request) = packet else { continue };
                self.node.send(request.topic, request.payload).unwrap();
            }
            events.extend(std::iter::from_fn(|| self.reader.next_event(self.now).unwrap()));
        }
        events
    }

    fn next_beat(&mut self) -> Vec<u8> {
        self.now.steady += Duration::from_secs(5);
        self.node.wait(5_000_000);
        assert!(self.carry().is_empty());
        self.beats.pop().unwrap()
    }

    fn take_order(&mut self, surveys: bool) -> Order {
        let fits = |order: &Order| order.resend.survey.is_some() == surveys;
        while !self.node.orders.iter().any(fits) {
            assert!(self.now.steady < Duration::from_secs(600), "it never asks");
            self.reader_waits(1);
        }
        self.node.orders.drain(..).rfind(fits).unwrap()
    }

    fn answer(&mut self, order: &Order, envelopes: &[Vec<u8>], resent: Resent) -> Vec<Event> {
        let inbox = |what: String| format!("_sealmq/cloud/to/station/{what}");
        let (gateway, nonce) = (order.resend.gateway, order.resend.nonce);
        let topic = inbox(format!("data/{gateway}/{TOPIC}"));
        let end =
            (inbox(format!("resent/{gateway}")), versioned::encode(&Resent { nonce, ..resent }));
        for (topic, payload) in envelopes.iter().map(|it| (&topic, it)).chain([(&end.0, &end.1)]) {
            self.reader.handle(self.now, Packet::Publish(Publish::new(topic, payload))).unwrap();
        }
        std::iter::from_fn(|| self.reader.next_event(self.now).unwrap()).collect()
    }
}

fn told(events: &[Event]) -> Vec<String> {
    let word = |event: &Event| match event {
        Event::Message(message) => message.payload[0].to_string(),
        Event::Notice(Notice::Gap(gap)) => format!("gap {:?}", gap.missing),
        Event::Notice(Notice::Gateway(gateway)) => gateway.health.to_string(),
        Event::Notice(notice) => format!("{notice:?}").split(' ').next().unwrap().into(),
    };
    events.iter().map(word).collect()
}

fn wanted(order: &Order) -> Vec<(u32, u32)> {
    order.resend.wants.iter().map(|want| (want.first, want.last)).collect()
}

#[test]
fn a_dropped_tail_shows_once_and_is_fetched_even_after_a_restart() {
    let mut ward = Ward::new();
    let envelopes = ward.readings(5);
    envelopes[..2].iter().for_each(|envelope| _ = ward.message(envelope));
    let beats = [ward.next_beat(), ward.next_beat()];
    assert_eq!(told(&ward.deliver(TOPIC, &beats[0])), ["gap 2..=4"]);
    assert!(ward.deliver(TOPIC, &beats[1]).is_empty());
    assert_eq!(ward.node.status().counters.resealed, 5);

    ward.reader.commit(ward.now, &mut Vec::new()).unwrap();
    ward.position.cut_power(1);
    ward.reader = open_reader(&ward.station, &ward.position);
    let order = ward.take_order(false);
    assert_eq!(wanted(&order), [(2, 4)]);
    let mut events = ward.answer(&order, &envelopes[2..], Resent::default());
    ward.reader_waits(1);
    events.extend(ward.brief_reader());
    assert_eq!(told(&events), ["2", "3", "4", "Repaired"]);
    ward.reader_waits(120);
    assert!(ward.node.orders.iter().all(|order| order.resend.wants.is_empty()));
}

#[test]
fn the_next_start_tells_where_a_crashed_stream_ended() {
    let mut ward = Ward::new();
    let envelopes = ward.readings(3);
    ward.message(&envelopes[0]);
    ward.device.close().unwrap();
    let (identity, spool) = (ward.device.identity().clone(), Arc::new(ward.spool.clone()));
    ward.device = DeviceSession::new(identity, spool, Calibration::default(), OsRandom).unwrap();
    ward.connect_device();
    let first = ward.readings(1).remove(0);
    ward.message(&first);
    let beat = ward.next_beat();
    assert_eq!(told(&ward.deliver(TOPIC, &beat)), ["gap 1..=2"]);
}

#[test]
fn silence_is_reported_unless_the_device_said_farewell_and_a_replay_hides_nothing() {
    let mut ward = Ward::new();
    let envelope = ward.readings(1).remove(0);
    ward.message(&envelope);
    let beat = ward.next_beat();
    ward.now.wall += 60_000_000;
    assert!(ward.deliver(TOPIC, &beat).is_empty());
    assert!(ward.reader_waits(10).is_empty());
    assert!(ward.deliver(TOPIC, &beat).is_empty());
    assert_eq!(told(&ward.reader_waits(4)), ["Silent"]);
    let beat = ward.next_beat();
    assert_eq!(told(&ward.deliver(TOPIC, &beat)), ["Heard"]);

    let mut out = Vec::new();
    ward.node.wait(1);
    ward.device.farewell(ward.now, &mut out).unwrap();
    let [Packet::Publish(farewell)] = &packets(&out)[..] else { panic!() };
    let farewell = ward.node.send(TOPIC, farewell.payload).unwrap().unwrap();
    assert!(ward.deliver(TOPIC, &farewell).is_empty());
    assert!(ward.reader_waits(60).is_empty());
}

#[test]
fn a_stream_that_was_dropped_whole_is_found_and_one_from_before_joining_is_let_be() {
    let mut ward = Ward::new();
    let envelopes = ward.readings(3);
    ward.brief_reader();
    let origin = ChannelEnvelope::parse(&envelopes[0]).unwrap().header.origin;
    let tail = Tail { topic: TOPIC.into(), device: origin.device, stream: origin.stream, last: 2 };
    let survey = ward.take_order(true);
    ward.answer(&survey, &[], Resent { tails: vec![tail], ..Resent::default() });
    let order = ward.take_order(false);
    assert_eq!(wanted(&order), [(0, 2)]);
    // The gateway sends only what it resealed after the reader joined.
    assert_eq!(
        told(&ward.answer(&order, &envelopes[1..], Resent::default())),
        ["gap 0..=0", "1", "2"]
    );
    let order = ward.take_order(false);
    assert_eq!(wanted(&order), [(0, 0)]);
    ward.answer(&order, &[], Resent::default());
    assert!(ward.reader_waits(120).is_empty());
    assert!(ward.node.orders.iter().all(|order| order.resend.wants.is_empty()));
}

#[test]
fn a_gateway_is_down_after_two_intervals_and_an_old_status_does_not_revive_it() {
    let mut ward = Ward::new();
    ward.brief_reader();
    ward.node.wait(1);
    let first = ward.node.take(STATUS).pop().unwrap();
    assert!(ward.deliver(STATUS, &first).is_empty());
    assert_eq!(ward.reader.gateways()[0].health, Health::Online);
    assert!(ward.reader_waits(20).is_empty());
    assert_eq!(told(&ward.reader_waits(2)), ["down"]);
    assert!(ward.deliver(STATUS, &first).is_empty());
    let forged = String::from_utf8(first).unwrap().replace("\"time\":1", "\"time\":2");
    assert_eq!(refusals(&ward.deliver(STATUS, forged.as_bytes())), [Refusal::BadSignature]);
    (0..10).for_each(|_| ward.node.wait(1_000_000));
    let [second] = &ward.node.take(STATUS)[..] else { panic!("one in ten seconds") };
    assert_eq!(told(&ward.deliver(STATUS, second)), ["online"]);
}

#[test]
fn alarms_and_live_readings_overtake_old_backfill_and_each_is_answered_once() {
    for seed in 0..8 {
        fastrand::seed(seed);
        let mut ward = Ward::new();
        ward.carry();
        ward.device.disconnected();
        let publish = |ward: &mut Ward, urgent| {
            let delivery = Delivery { urgent, ..Delivery::default() };
            ward.device
                .publish(ward.now, TOPIC, &[0; 1000], delivery, &mut Vec::new())
                .unwrap()
                .sequence
        };
        (0..600).for_each(|index| _ = publish(&mut ward, index == 400));
        ward.now.steady += Duration::from_secs(8 * 3600);
        ward.node.wait(8 * 3_600_000_000);
        let (mut live, mut stored) = (publish(&mut ward, false), Vec::new());
        ward.connect_device();
        while ward.device.pending() > 0 {
            let mut out = Vec::new();
            assert!(
                !ward.device.transmit(ward.now, &mut out).unwrap(),
                "backfill keeps to its window"
            );
            let mut sent = Vec::new();
            for packet in packets(&out) {
                let Packet::Publish(publish) = packet else { continue };
                ward.node.send(publish.topic, publish.payload).unwrap();
                let header = DeviceHeader::parse(publish.payload).ok();
                sent.extend(
                    header
                        .filter(|it| !it.flags.has(Flags::HEARTBEAT))
                        .map(|it| it.origin.sequence),
                );
            }
            if stored.is_empty() {
                assert_eq!(sent[..3], [400, 600, 0]);
            } else if live > 0 {
                assert_eq!(sent[0], live);
            }
            stored.extend(sent);
            let answers: Vec<_> =
                ward.node.sent.extract_if(.., |it| it.0.contains("/to/bed1/")).collect();
            for (topic, payload) in answers {
                let packet = Packet::Publish(Publish::new(&topic, &payload));
                ward.device.handle(ward.now, packet, &mut Vec::new()).unwrap();
            }
            if fastrand::bool() {
                ward.connect_device();
            }
            ward.now.steady += Duration::from_millis(100);
            live = if stored.len() < 400 { publish(&mut ward, false) } else { 0 };
        }
        stored.sort_unstable();
        assert!(stored.iter().copied().eq(0..stored.len() as u32), "seed {seed}");
        assert_eq!(ward.device.backlog(), 0);
    }
}

#[test]
fn a_broker_cannot_hush_a_gap_with_a_false_survey_or_silence_with_empty_packets() {
    let mut ward = Ward::new();
    let envelopes = ward.readings(3);
    ward.brief_reader();
    let origin = ChannelEnvelope::parse(&envelopes[0]).unwrap().header.origin;
    let tail =
        Tail { topic: TOPIC.into(), device: origin.device, stream: origin.stream, last: u32::MAX };
    let survey = ward.take_order(true);
    ward.answer(&survey, &[], Resent { tails: vec![tail], ..Resent::default() });
    let order = ward.take_order(false);
    ward.answer(&order, &[], Resent::default());
    ward.reader_waits(1);
    let mut events = [0, 2].map(|index| ward.deliver(TOPIC, &envelopes[index])).concat();
    for _ in 0..65 {
        events.extend([ward.deliver(TOPIC, &[]), ward.reader_waits(1)].concat());
    }
    assert_eq!(told(&events), ["0", "gap 1..=1", "2", "Silent"]);
}
