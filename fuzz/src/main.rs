//! One libFuzzer program for every parser. `FUZZ_TARGET` names the one to run; `scripts/fuzz` builds
//! it with coverage and runs each in turn.

#![no_main]

mod broker;
mod vault;

use std::sync::{Arc, LazyLock};

use sealmq_mqtt::{Frame, Packet, Version};
use sealmq_store::{Cursor, Disk, Log, SimDisk};
use sealmq_wire::envelope::{AttestedHeader, ChannelEnvelope, DeviceHeader};
use sealmq_wire::heartbeat::Heartbeat;
use sealmq_wire::hello::{Hello, HelloReply};
use sealmq_wire::link::Output;
use sealmq_wire::login_token::LoginToken;
use sealmq_wire::receipt::Receipt;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("packet") => packet,
        Ok("broker") => broker::client_bytes,
        Ok("envelope") => envelope,
        Ok("vault") => vault::items,
        Ok("log") => log,
        Ok("records") => broker::log_records,
        Ok("signals") => signals,
        _ => panic!("set FUZZ_TARGET to packet, broker, envelope, vault, log, records or signals"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

/// Whatever decodes must encode to something that decodes the same.
fn packet(bytes: &[u8]) {
    let Ok(Some(frame)) = Frame::parse(bytes, 1 << 16) else { return };
    for version in [Version::V311, Version::V5] {
        let (Ok(packet), mut again) = (Packet::decode(frame, version), Vec::new()) else {
            continue;
        };
        if packet.encode(version, &mut again).is_ok() {
            assert_eq!(
                Packet::decode(Frame::parse(&again, usize::MAX).unwrap().unwrap(), version),
                Ok(packet)
            );
        }
    }
}

/// A header is authenticated as it is written again, so each must have only one spelling.
fn envelope(bytes: &[u8]) {
    let starts = |header: &[u8]| assert!(bytes.starts_with(header));
    DeviceHeader::parse(bytes).iter().for_each(|header| starts(&header.to_bytes()));
    AttestedHeader::parse(bytes).iter().for_each(|(header, _)| starts(&header.to_bytes()));
    Receipt::parse(bytes).iter().for_each(|(receipt, _)| starts(&receipt.to_bytes()));
    LoginToken::parse(bytes).iter().for_each(|(token, _)| starts(&token.to_bytes()));
    Hello::parse(bytes).iter().for_each(|hello| starts(&hello.to_bytes()));
    Heartbeat::parse(bytes).iter().for_each(|beat| starts(&beat.to_bytes()));
    HelloReply::parse(bytes).iter().for_each(|(reply, _)| starts(&reply.to_bytes()));
    if let Ok(envelope) = ChannelEnvelope::parse(bytes) {
        starts(&envelope.header.to_bytes());
        let key =
            sealmq_seal::sign::SigningKey::from_seed(&sealmq_seal::Secret::from_bytes([1; 32]))
                .public();
        let key = sealmq_seal::sign::VerifyingKey::from_bytes(&key).unwrap();
        assert!(sealmq_seal::batch::Verifier::new([0; 32], key).verify("t", envelope).is_err());
    }
    let mut items = bytes;
    while Output::take(&mut items).is_ok() {}
}

/// The input says where to damage a real log, and with what. No record may be invented or reordered.
fn log(bytes: &[u8]) {
    let disk = SimDisk::default();
    let (mut log, _) = Log::open(Arc::new(disk.clone())).unwrap();
    for number in 0..12 {
        log.append(&[&vec![number; 1 + usize::from(number)]]);
        if number % 3 == 0 {
            log.sync().unwrap();
        }
    }
    log.write().unwrap();
    let file = disk.open(&disk.list().unwrap()[0]).unwrap();
    for edit in bytes.split(|byte| *byte == 0xff) {
        match edit {
            [len] => file.truncate((*len).into()).unwrap(),
            [at, bytes @ ..] => file.write_at(bytes, (*at).into()).unwrap(),
            [] => {}
        }
    }
    let Ok((mut log, _)) = Log::open(Arc::new(disk)) else { return };
    log.append(&[&[99]]);
    let (mut cursor, mut seen) = (Cursor::at(0), Vec::new());
    while let Some(record) = cursor.next(&log).unwrap() {
        seen.push(record.body[0]);
    }
    assert!(seen.is_sorted_by(|a, b| a < b) && seen.last() == Some(&99));
}

fn signals(bytes: &[u8]) {
    if let Ok(frame) = sealmq_signals::Frame::decode(bytes) {
        assert_eq!(
            frame.signals().map(|signal| signal.samples().count()).sum::<usize>(),
            frame.sample_count()
        );
    }
    drop(sealmq_signals::Header::parse(bytes));
    for record in sealmq_signals::senml::parse(bytes, 1.8e9).unwrap_or_default() {
        assert!(record.name.is_char_boundary(record.base_len) && record.time_s.is_finite());
    }
    for frame in sealmq_signals::Recording::from_csv(bytes).into_iter().flatten().flatten() {
        assert!(sealmq_signals::Frame::decode(frame.as_bytes()).is_ok());
    }
}
