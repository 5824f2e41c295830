//! What someone on a link, or inside a broker, can learn or change.

mod common;
mod keys;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;

use common::*;
use keys::{channel_keys, files, kdf, stream_key};
use sealmq_client::DeviceOptions;
use sealmq_lab::proxy::{Crossing, Fate, Proxy, Way};
use sealmq_mqtt::{Frame, Packet, Publish, Reason, Version};
use sealmq_seal::OsRandom;
use sealmq_seal::device::{DeviceSecret, Sealer};
use sealmq_seal::suite::{Cipher, nonce};
use sealmq_wire::envelope::{ChannelEnvelope, ChannelHeader, Flags};
use sealmq_wire::{Refusal, Suite};

const READING: &[u8] = b"heart rate 72, a reading that no broker may see";

fn memory(process: u32) -> Vec<u8> {
    let (memory, mut dump) = (File::open(format!("/proc/{process}/mem")).unwrap(), Vec::new());
    for region in fs::read_to_string(format!("/proc/{process}/maps"))
        .unwrap()
        .lines()
        .filter(|line| line.contains(" rw"))
    {
        let (start, end) = region.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        dump.append(&mut bytes);
    }
    dump
}

fn publishes(mut bytes: &[u8]) -> Vec<Publish<'_>> {
    let frames = std::iter::from_fn(|| {
        Frame::parse(bytes, usize::MAX).unwrap().inspect(|frame| bytes = &bytes[frame.size..])
    });
    frames
        .filter(Frame::is_publish)
        .map(|frame| Publish::decode(frame, Version::V5).unwrap())
        .collect()
}

#[test]
fn no_payload_or_key_is_on_a_link_in_a_broker_s_files_or_in_its_memory() {
    let ((cloud, cloud_plain), (ward, ward_plain)) =
        (with_port("plain_port"), with_port("plain_port"));
    let (mut rig, device, reader) = site_with(cloud, ward);
    let here = &rig.folder.path().to_owned();
    let taps = [rig.ward.port, ward_plain, rig.cloud.port, cloud_plain]
        .map(|port| Proxy::start(port).unwrap());
    taps.iter().for_each(Proxy::record);
    let [ward_tls, ward_plain, cloud_tls, lane] = &taps;
    rig.ward.reroute_uplink(cloud_tls.port).unwrap();

    let mut sub = subscribe(
        here,
        &format!(
            "sub --identity identities/station -t # -p {} --plain-port {}",
            cloud_tls.port, lane.port
        ),
    );
    let mut origins = Vec::new();
    for plain_port in [None, Some(ward_plain.port)] {
        let address = Address { port: Some(ward_tls.port), plain_port, ..Address::default() };
        let device =
            Device::open_with(&device, DeviceOptions { address, ..Default::default() }).unwrap();
        origins.extend(device.publish_all([(TOPIC, READING); 50], Default::default()).unwrap());
        device.flush(PATIENCE).unwrap();
    }
    sub.stdout.as_mut().unwrap().read_exact(&mut vec![0; 100 * (READING.len() + 1)]).unwrap();

    let secret = &identity(&device).credentials().secrets[0].clone();
    let channel = channel_keys(
        &rig.ward,
        &identity(&reader),
        &identity(&device).credentials().membership.home.signing,
    );
    let mut keys = [&[*secret.secret.expose()], &channel[..]].concat();
    for origin in origins {
        let stream = stream_key(secret, origin);
        keys.extend(
            Suite::ALL
                .map(|suite| kdf(&stream, "cipher", &[&[suite as u8]]))
                .into_iter()
                .chain([stream]),
        );
    }
    let on_lane = lane.recorded(Way::Down);
    let flags = |it: &Publish| ChannelEnvelope::parse(it.payload).unwrap().header.flags;
    let readings = publishes(&on_lane).into_iter().filter(|it| !flags(it).has(Flags::HEARTBEAT));
    assert_eq!(readings.count(), 100);
    for publish in publishes(&on_lane) {
        // The derived key must be the real one, or not finding it would prove nothing.
        let ChannelEnvelope { header, sealed, .. } =
            ChannelEnvelope::parse(publish.payload).unwrap();
        let key = kdf(channel.last().unwrap(), "cipher", &[&[header.suite as u8], &header.salt]);
        let (head, (body, tag)) = (
            &sealed[..ChannelHeader::LEN],
            sealed[ChannelHeader::LEN..].split_last_chunk().unwrap(),
        );
        Cipher::new(header.suite, &key)
            .open(&nonce(header.counter), head, &mut body.to_vec(), tag)
            .unwrap();
        keys.push(*key.first_chunk().unwrap());
    }
    keys.dedup();

    let leaks = |bytes: &[u8]| {
        (contains(bytes, &READING[..16]), keys.iter().any(|key| contains(bytes, &key[..16])))
    };
    assert_eq!(leaks(&memory(sub.id())), (true, true), "the same search must succeed on a reader");
    for tap in &taps {
        assert!(tap.capture().len() > 100 * READING.len() / 2);
        assert_eq!(leaks(&tap.capture()), (false, false));
    }
    for node in [&rig.ward, &rig.cloud] {
        let [_, vault, broker] = node.processes().unwrap();
        for bytes in [files(&node.site.broker_folder()), memory(broker)] {
            assert!(contains(&bytes, TOPIC.as_bytes()));
            assert_eq!(leaks(&bytes), (false, false));
        }
        assert_eq!(
            leaks(&[node.log().into_bytes(), files(&node.site.vault_folder())].concat()),
            (false, false)
        );
        for part in [vault, broker] {
            assert!(
                fs::read_to_string(format!("/proc/{part}/status")).unwrap().contains("Seccomp:\t2")
            );
        }
    }

    // What the device and the reader sent on the plain links gets nobody in a second time.
    for tap in [ward_plain, lane] {
        let (mut replay, mut answer) =
            (TcpStream::connect(("127.0.0.1", tap.port)).unwrap(), Vec::new());
        let login = tap.recorded(Way::Up);
        replay.write_all(&login).unwrap();
        drop(replay.read_to_end(&mut answer));
        let mut rest = &answer[..];
        while let Some(frame) = Frame::parse(rest, usize::MAX).unwrap() {
            assert!(
                !matches!(Packet::decode(frame, Version::V5), Ok(Packet::ConnAck(ack)) if !ack.reason.is_error())
            );
            rest = &rest[frame.size..];
        }
    }
    sub.kill().and_then(|()| sub.wait()).unwrap();
}

#[test]
fn a_node_refuses_and_counts_altered_envelopes_and_drops_a_replay() {
    let (rig, device, reader) = site();
    let (mut reader, device) = (Reader::open(reader, &["#"]).unwrap(), identity(&device));
    let secret = &device.credentials().secrets[0];
    let seal = |secret: &DeviceSecret, payload: &[u8]| {
        let mut envelope = [&[0; 32], payload, &[0; 16]].concat();
        Sealer::new(secret, TOPIC, &mut OsRandom, &[])
            .seal(Suite::default(), Flags::NONE, 1, &mut envelope)
            .unwrap();
        envelope
    };
    let (mut raw, real) = (Raw::connect(&device, rig.ward.port), seal(secret, b"real"));
    let changed = [&real[..33], &[real[33] ^ 1], &real[34..]].concat();
    let unknown = seal(&DeviceSecret { epoch: 9, ..secret.clone() }, b"unknown");
    for (topic, envelope) in [
        (TOPIC, &changed[..]),
        ("ward1/bed1/spo2", &real),
        (TOPIC, &unknown),
        (TOPIC, &real[..40]),
        (TOPIC, b"plaintext"),
    ] {
        assert!(raw.publish(topic, envelope).is_error());
    }
    for envelope in [&real, &real, &seal(secret, b"last")] {
        assert!(!raw.publish(TOPIC, envelope).is_error());
    }
    assert_eq!([(); 2].map(|()| text(&next(&mut reader).payload)), ["real", "last"]);
    let status = rig.ward.site.status().unwrap();
    assert_eq!(
        Vec::from_iter(status.vault.counters.refused),
        [(Refusal::Malformed, 2), (Refusal::UnknownKey, 1), (Refusal::BadTag, 2)]
    );
    assert_eq!((status.broker.counters.duplicates, reader.counters().duplicates), (1, 0));

    let mut as_reader = Raw::connect(
        &identity(&rig.ward.add(Role::Reader, "desk", "ward1/#").unwrap()),
        rig.ward.port,
    );
    assert_eq!(as_reader.publish(TOPIC, &real), Reason::NOT_AUTHORIZED);
}

/// Sends five readings to a reader whose lane `tamper` sits on, with the key of the topic.
fn five_readings_past(
    mut tamper: impl FnMut(usize, Publish<'_>, &[u8; 32], &mut Vec<u8>) + Send + 'static,
) -> Reader {
    let (init, plain) = with_port("plain_port");
    let (rig, device, reader) = site_with(init, Init::default());
    let issuer = identity(&device).credentials().membership.home.signing;
    let (device, spy) =
        (Device::open(device).unwrap(), rig.cloud.add(Role::Reader, "spy", "#").unwrap());
    let mut spying = Reader::open(&spy, &["#"]).unwrap();
    send(&device, b"0");
    next(&mut spying);
    let (key, mut count) = (*channel_keys(&rig.ward, &identity(&spy), &issuer).last().unwrap(), 0);
    let lane = Proxy::start(plain).unwrap();
    lane.rule(move |crossing: &Crossing<'_>| {
        let Some(publish) = crossing.reading().and(crossing.publish()) else { return Fate::Pass };
        let mut out = Vec::new();
        count += 1;
        tamper(count, publish, &key, &mut out);
        Fate::Replace(out)
    });
    let address = Address { plain_port: Some(lane.port), ..Address::default() };
    let mut reader =
        Reader::open_with(reader, &["#"], ReaderOptions { address, ..Default::default() }).unwrap();
    (b'1'..=b'5').for_each(|reading| send(&device, &[reading]));
    let mut got = Vec::new();
    while got.len() < 5 {
        if let Event::Message(message) = reader.recv_timeout(PATIENCE).unwrap().unwrap() {
            got.extend(message.payload);
        }
    }
    assert_eq!((text(&got), reader.counters().missing), ("12345".into(), 0));
    reader
}

#[test]
fn a_reader_on_the_plain_link_cannot_forge_to_another() {
    let reader = five_readings_past(|count, publish, key, out| {
        let mut forged = publish.payload.to_vec();
        if count == 2 {
            let header = ChannelEnvelope::parse(publish.payload).unwrap().header;
            let (cipher, mut body) = (
                Cipher::new(
                    header.suite,
                    &kdf(key, "cipher", &[&[header.suite as u8], &header.salt]),
                ),
                *b"X",
            );
            let tag = cipher.seal(&nonce(header.counter), &header.to_bytes(), &mut body);
            forged[ChannelHeader::LEN..][..17].copy_from_slice(&[&body[..], &tag].concat());
        }
        Publish { payload: &forged, ..publish }.encode(Version::V5, out).unwrap();
    });
    assert_eq!(Vec::from_iter(reader.counters().refused.clone()), [(Refusal::BadSignature, 1)]);
}

#[test]
fn what_is_dropped_from_the_plain_link_comes_again_over_tls() {
    let reader = five_readings_past(|count, publish, _, out| {
        if count != 3 {
            publish.encode(Version::V5, out).unwrap();
        }
    });
    assert!(!reader.uses_lane());
}

#[test]
fn a_replay_under_another_packet_id_does_not_acknowledge_that_packet() {
    let mut previous = Vec::new();
    five_readings_past(move |count, publish, _, out| {
        let previous = std::mem::replace(&mut previous, publish.payload.to_vec());
        Publish { payload: if count == 5 { &previous } else { publish.payload }, ..publish }
            .encode(Version::V5, out)
            .unwrap();
    });
}
