//! A real device and a real reader on either side of the vault, with the test as their broker.

mod common;
#[path = "ends/outages.rs"]
mod outages;

use std::sync::Arc;
use std::time::Duration;

use common::*;
use sealmq_client::sans_io::{DeviceSession, Now, ReaderSession};
use sealmq_client::{
    Calibration, Credentials, Delivery, Error, Event, Gap, Identity, Message, Notice, ReaderOptions,
};
use sealmq_mqtt::{Ack, AckKind, ConnAck, Frame, Packet, Publish, QoS, Reason, SubAck, Version};
use sealmq_seal::enrol::Keyring;
use sealmq_seal::{OsRandom, wrap};
use sealmq_store::SimDisk;
use sealmq_vault::admin::Command;
use sealmq_wire::access::Role;
use sealmq_wire::envelope::ChannelEnvelope;
use sealmq_wire::envelope::{DeviceHeader, Flags};
use sealmq_wire::message::{Signed, Wrap};
use sealmq_wire::{Refusal, Suite, versioned};

struct Ward {
    node: Node,
    now: Now,
    device: DeviceSession,
    reader: ReaderSession,
    station: Credentials,
    /// The reader's identity folder, which here holds its position too.
    position: SimDisk,
    spool: SimDisk,
    view: (String, Vec<u8>),
    /// The device's heartbeats, resealed.
    beats: Vec<Vec<u8>>,
}

fn identity(credentials: &Credentials) -> Identity {
    Identity::on_disk(Arc::new(SimDisk::default()), credentials.clone()).unwrap()
}

fn open_reader(credentials: &Credentials, disk: &SimDisk) -> ReaderSession {
    let mut reader = ReaderSession::new(
        Identity::on_disk(Arc::new(disk.clone()), credentials.clone()).unwrap(),
        vec!["ward1/#".into()],
        ReaderOptions::default(),
        Some(Arc::new(disk.clone())),
    )
    .unwrap();
    let now = Now { steady: Duration::ZERO, wall: 0 };
    reader.handle(now, Packet::SubAck(SubAck { id: 3, reasons: vec![Reason::SUCCESS] })).unwrap();
    reader
}

fn packets(mut bytes: &[u8]) -> Vec<Packet<'_>> {
    let frames = std::iter::from_fn(|| {
        Frame::parse(bytes, usize::MAX).unwrap().inspect(|frame| bytes = &bytes[frame.size..])
    });
    frames.map(|frame| Packet::decode(frame, Version::V5).unwrap()).collect()
}

impl Ward {
    fn new() -> Self {
        let mut node = Node::authority();
        let (bed, station) = (
            node.enrolled("bed1", Role::Device, "ward1/bed1/#"),
            node.enrolled("station", Role::Reader, "#"),
        );
        let spool = SimDisk::default();
        let device = DeviceSession::new(
            identity(&bed),
            Arc::new(spool.clone()),
            Calibration::default(),
            OsRandom,
        )
        .unwrap();
        let (now, position) =
            (Now { steady: Duration::ZERO, wall: node.now() }, SimDisk::default());
        let view = node.sent.iter().find(|(topic, _)| topic.ends_with("/view")).unwrap().clone();
        let mut ward = Self {
            spool,
            view,
            beats: Vec::new(),
            node,
            now,
            device,
            reader: open_reader(&station, &position),
            station,
            position,
        };
        ward.connect_device();
        ward
    }

    fn connect_device(&mut self) {
        self.device.connect(false, &mut Vec::new()).unwrap();
        let ack = ConnAck {
            session_present: false,
            reason: Reason::SUCCESS,
            properties: Default::default(),
        };
        for packet in [Packet::ConnAck(ack), Packet::SubAck(SubAck { id: 1, reasons: vec![] })] {
            self.device.handle(self.now, packet, &mut Vec::new()).unwrap();
        }
    }

    /// Carries messages between device and vault until they rest, and gives the channel envelopes.
    fn carry(&mut self) -> Vec<Vec<u8>> {
        let (mut sealed, mut out) = (Vec::new(), Vec::new());
        loop {
            self.device.transmit(self.now, &mut out).unwrap();
            let sent = std::mem::take(&mut out);
            for packet in packets(&sent) {
                let Packet::Publish(publish) = packet else { continue };
                let is_beat = DeviceHeader::parse(publish.payload)
                    .is_ok_and(|it| it.flags.has(Flags::HEARTBEAT));
                let kept = if is_beat { &mut self.beats } else { &mut sealed };
                kept.extend(self.node.send(publish.topic, publish.payload).ok().flatten());
            }
            let answers: Vec<_> =
                self.node.sent.extract_if(.., |(topic, _)| topic.contains("/to/bed1/")).collect();
            if answers.is_empty() {
                return sealed;
            }
            for (topic, payload) in answers {
                if self
                    .device
                    .handle(self.now, Packet::Publish(Publish::new(&topic, &payload)), &mut out)
                    .is_err()
                {
                    self.connect_device();
                }
            }
        }
    }

    fn spool(&mut self, count: u8) {
        for index in 0..count {
            self.device
                .publish(self.now, TOPIC, &[index], Delivery::default(), &mut Vec::new())
                .unwrap();
        }
    }

    fn readings(&mut self, count: u8) -> Vec<Vec<u8>> {
        self.spool(count);
        self.carry()
    }

    /// Gives the reader what the vault has published for it.
    fn brief_reader(&mut self) -> Vec<Event> {
        let messages: Vec<_> =
            self.node.sent.extract_if(.., |(topic, _)| topic.contains("/to/station/")).collect();
        messages.iter().flat_map(|(topic, payload)| self.deliver(topic, payload)).collect()
    }

    fn deliver(&mut self, topic: &str, payload: &[u8]) -> Vec<Event> {
        let publish = Publish { qos: QoS::AtLeastOnce, id: 1, ..Publish::new(topic, payload) };
        self.reader.handle(self.now, Packet::Publish(publish)).unwrap();
        std::iter::from_fn(|| self.reader.next_event(self.now).unwrap()).collect()
    }

    fn ask_for_keys(&mut self) {
        let mut out = Vec::new();
        self.now.steady += Duration::from_secs(1);
        self.reader.tend(self.now, &mut out).unwrap();
        for packet in packets(&out) {
            let Packet::Publish(request) = packet else { continue };
            _ = self.node.send(request.topic, request.payload);
        }
    }

    fn message(&mut self, envelope: &[u8]) -> Message {
        self.brief_reader();
        let Some(Event::Message(message)) = self.deliver(TOPIC, envelope).pop() else {
            panic!("no message")
        };
        message
    }
}

fn refusals(events: &[Event]) -> Vec<Refusal> {
    let refusal = |event: &Event| match event {
        Event::Notice(Notice::Refused { refusal, .. }) => *refusal,
        other => panic!("{other:?} got through"),
    };
    events.iter().map(refusal).collect()
}

#[test]
fn a_reader_refuses_and_counts_what_a_broker_has_changed() {
    let mut ward = Ward::new();
    let envelope = ward.readings(1).remove(0);
    ward.brief_reader();
    let changed = |at: usize| [&envelope[..at], &[envelope[at] ^ 1], &envelope[at + 1..]].concat();
    assert_eq!(refusals(&ward.deliver(TOPIC, &changed(61))), [Refusal::BadSignature]);
    assert_eq!(refusals(&ward.deliver("ward1/bed1/spo2", &envelope)), [Refusal::BadSignature]);
    assert_eq!(refusals(&ward.deliver(TOPIC, &envelope[..70])), [Refusal::Malformed]);

    // An unknown gateway may be one that a newer view will name, so that refusal comes later.
    assert!(ward.deliver(TOPIC, &changed(3)).is_empty());
    ward.now.steady += Duration::from_secs(11);
    ward.reader.tend(ward.now, &mut Vec::new()).unwrap();
    assert_eq!(ward.reader.next_event(ward.now).unwrap(), None, "time alone condemns nothing");
    let (topic, view) = ward.view.clone();
    assert_eq!(refusals(&ward.deliver(&topic, &view)), [Refusal::UnknownKey]);

    assert_eq!(ward.message(&envelope).payload, [0]);
    assert!(ward.deliver(TOPIC, &envelope).is_empty());
    let counters = ward.reader.counters();
    assert_eq!(
        (counters.delivered, counters.duplicates, counters.refused.values().sum::<u64>()),
        (1, 1, 4)
    );
}

#[test]
fn a_gap_is_reported_and_a_late_message_fills_it_once() {
    let mut ward = Ward::new();
    let envelopes = ward.readings(5);
    ward.brief_reader();
    let events: Vec<_> = [0, 1, 4, 2, 3, 3]
        .into_iter()
        .flat_map(|index| ward.deliver(TOPIC, &envelopes[index]))
        .collect();
    let told = events.iter().map(|event| match event {
        Event::Message(message) => {
            format!("{}{}", message.payload[0], if message.late { " late" } else { "" })
        }
        Event::Notice(Notice::Gap(Gap { missing, at_start: false, .. })) => format!("{missing:?}"),
        Event::Notice(Notice::Repaired { .. }) => "whole".into(),
        other => panic!("{other:?}"),
    });
    assert_eq!(told.collect::<Vec<_>>(), ["0", "1", "2..=3", "4", "2 late", "3 late", "whole"]);
}

#[test]
fn only_what_is_committed_is_acknowledged_and_remembered() {
    let mut ward = Ward::new();
    let envelopes = ward.readings(2);
    let first = ward.message(&envelopes[0]);
    let mut out = Vec::new();
    ward.reader.commit(ward.now, &mut out).unwrap();
    assert!(packets(&out).contains(&Packet::Ack(Ack::new(AckKind::PubAck, 1))));
    let second = ward.message(&envelopes[1]);

    ward.position.cut_power(1);
    ward.reader = open_reader(&ward.station, &ward.position);
    ward.node.restart();
    ward.readings(1);
    ward.brief_reader();
    assert!(ward.deliver(TOPIC, &envelopes[0]).is_empty());
    assert_eq!((first.origin.sequence, ward.message(&envelopes[1])), (0, second));
}

#[test]
fn a_planted_wrap_is_refused_and_the_real_key_is_fetched() {
    let mut ward = Ward::new();
    let envelopes = ward.readings(2);
    let (topic, real) =
        ward.node.sent.extract_if(.., |(topic, _)| topic.contains("/key/")).next().unwrap();
    ward.brief_reader();
    let label = versioned::decode::<Wrap>(&versioned::decode::<Signed<Wrap>>(&real).unwrap().body)
        .unwrap()
        .label;
    let (site, to) = (ward.station.membership.site, ward.station.keyring.wrapping().public());
    let planted = wrap::wrap(
        &site,
        &Keyring::generate(&mut OsRandom).signing(),
        label,
        &to,
        &0u8,
        &mut OsRandom,
    )
    .unwrap();
    assert_eq!(
        refusals(&ward.deliver(&topic, &versioned::encode(&planted))),
        [Refusal::BadSignature]
    );
    assert!(envelopes.iter().all(|envelope| ward.deliver(TOPIC, envelope).is_empty()));

    ward.ask_for_keys();
    assert!(
        matches!(&ward.brief_reader()[..], [Event::Message(a), Event::Message(b)] if a.payload == [0] && b.payload == [1])
    );
}

#[test]
fn an_older_view_is_refused_even_after_a_restart() {
    let mut ward = Ward::new();
    let (topic, old) = ward.view.clone();
    ward.node.enrolled("bed2", Role::Device, "ward1/bed2/#");
    ward.brief_reader();
    ward.reader.commit(ward.now, &mut Vec::new()).unwrap();
    ward.reader = open_reader(&ward.station, &ward.position);
    assert_eq!(refusals(&ward.deliver(&topic, &old)), [Refusal::Stale]);
    let envelope = ward.readings(1).remove(0);
    assert_eq!(ward.message(&envelope).payload, [0], "the stored view still serves");
}

#[test]
fn neither_a_puback_nor_a_forged_receipt_clears_the_spool() {
    let mut ward = Ward::new();
    ward.carry();
    ward.spool(3);
    let mut out = Vec::new();
    ward.device.transmit(ward.now, &mut out).unwrap();
    let Packet::Publish(first) = packets(&out).remove(0) else { panic!() };
    ward.node.send(first.topic, first.payload).unwrap();
    let (topic, receipt) = ward.node.sent.pop().unwrap();
    let mut widened = receipt.clone();
    widened[20] = 2;
    for packet in [
        Packet::Ack(Ack::new(AckKind::PubAck, first.id)),
        Packet::Publish(Publish::new(&topic, &widened)),
    ] {
        ward.device.handle(ward.now, packet, &mut Vec::new()).unwrap();
    }
    assert_eq!(ward.device.pending(), 3);
    ward.device
        .handle(ward.now, Packet::Publish(Publish::new(&topic, &receipt)), &mut Vec::new())
        .unwrap();
    assert_eq!(ward.device.pending(), 2);
}

#[test]
fn a_spool_is_sealed_again_when_its_suite_is_banned_and_refused_when_its_topic_is() {
    let mut ward = Ward::new();
    ward.spool(2);
    ward.node
        .admin(Command::Change {
            name: "bed1".into(),
            topics: vec![],
            suites: vec![Suite::AsconAead128],
        })
        .unwrap();
    let envelopes = ward.carry();
    assert_eq!(
        envelopes.iter().map(|envelope| ward.message(envelope).payload[0]).collect::<Vec<_>>(),
        [0, 1]
    );
    assert!(ward.device.take_failure().is_none());

    ward.spool(2);
    ward.node
        .admin(Command::Change {
            name: "bed1".into(),
            topics: vec!["ward2".into()],
            suites: vec![],
        })
        .unwrap();
    assert!(ward.carry().is_empty() && ward.device.refused() == 2);
    assert!(matches!(
        ward.device.take_failure(),
        Some(Error::Refused { count: 2, refusal: Refusal::Forbidden, .. })
    ));
}

#[test]
fn a_reader_stops_waiting_for_a_key_that_its_gateway_has_lost() {
    let mut ward = outside_tee(Ward::new);
    let backup = ward.node.host.records.borrow().clone();
    ward.node.admin(Command::Rotate(Some("station".into()))).unwrap();
    let envelope = ward.readings(1).remove(0);
    ward.node.take("/key/");
    *ward.node.host.records.borrow_mut() = backup;
    ward.node.restart();
    ward.brief_reader();
    assert!(ward.deliver(TOPIC, &envelope).is_empty());
    ward.ask_for_keys();
    assert_eq!(refusals(&ward.brief_reader()), [Refusal::UnknownKey]);
}

#[test]
fn a_second_greeting_ends_a_device_s_connection() {
    let mut ward = Ward::new();
    assert!(
        ward.device.handle(ward.now, Packet::Auth(Default::default()), &mut Vec::new()).is_err()
    );
}

/// Field case K6.
#[test]
fn readings_from_a_clock_that_says_1970_are_kept_and_flagged() {
    let mut ward = Ward::new();
    let real = std::mem::replace(&mut ward.now.wall, 5);
    let (before, after) = (ward.readings(1).remove(0), ward.readings(1).remove(0));
    ward.now.wall = real;
    let (early, late) = (ward.message(&before), ward.message(&after));
    assert_eq!((early.device_time, early.trusted_time, early.live), (5, false, false));
    assert!(
        early.gateway_time >= real && late.trusted_time && late.live && late.device_time >= real
    );
    assert!(ward.deliver(TOPIC, &before).is_empty());
}

#[test]
fn a_device_moves_to_a_new_secret_and_a_new_stream_when_prompted() {
    let mut ward = Ward::new();
    let stream = |ward: &mut Ward| {
        ChannelEnvelope::parse(&ward.readings(1)[0]).unwrap().header.origin.stream
    };
    let first = stream(&mut ward);
    for epoch in 2..5 {
        ward.node.admin(Command::Rotate(Some("bed1".into()))).unwrap();
        ward.carry();
        let epochs: Vec<_> = ward
            .device
            .identity()
            .credentials()
            .secrets
            .iter()
            .map(|secret| secret.epoch)
            .collect();
        assert_eq!(epochs, [epoch], "no spool needs an older one");
    }
    assert_ne!(stream(&mut ward), first);
}

#[test]
fn a_spool_outlives_a_gateway_that_was_restored_from_before_its_secret() {
    let mut ward = outside_tee(Ward::new);
    let backup = ward.node.host.records.borrow().clone();
    ward.node.admin(Command::Rotate(None)).unwrap();
    ward.carry();
    *ward.node.host.records.borrow_mut() = backup;
    ward.node.restart();
    ward.node.wait(60_000_000);
    ward.connect_device();
    let mut envelopes = ward.readings(3);
    assert!(envelopes.is_empty());
    for _ in 0..3 {
        ward.now.steady += Duration::from_secs(2);
        envelopes.extend(ward.carry());
    }
    assert_eq!(ward.device.pending(), 0);
    assert_eq!(
        envelopes.iter().map(|envelope| ward.message(envelope).payload[0]).collect::<Vec<_>>(),
        [0, 1, 2]
    );
}

#[test]
fn a_power_cut_brings_back_no_reading_whose_secret_has_been_erased() {
    for seed in 0..8 {
        let mut ward = Ward::new();
        ward.spool(3);
        ward.device.close().unwrap();
        ward.node.admin(Command::Rotate(None)).unwrap();
        ward.carry();
        let identity = ward.device.identity().clone();
        assert_eq!(identity.credentials().secrets.len(), 1);
        ward.spool.cut_power(seed);
        let device =
            DeviceSession::new(identity, Arc::new(ward.spool), Calibration::default(), OsRandom);
        assert_eq!(device.unwrap().pending(), 0);
    }
}
