//! Envelopes, proofs and wraps: what opens, and what must not. The files in `vectors/` are written
//! by this test when `UPDATE_VECTORS` is set, and must otherwise stay as they are.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sealmq_seal::batch::{Batch, Verifier};
use sealmq_seal::channel::{self, ChannelKey};
use sealmq_seal::device::{self, DeviceSecret, Sealer, StoredState};
use sealmq_seal::sign::{SigningKey, VerifyingKey};
use sealmq_seal::wrap::{self, Expected, WrappingKey};
use sealmq_seal::{Random, Secret};
use sealmq_wire::envelope::{ChannelEnvelope, ChannelHeader, DeviceHeader, Flags, Origin};
use sealmq_wire::login_token::LoginToken;
use sealmq_wire::message::{Purpose, WrapLabel};
use sealmq_wire::receipt::Receipt;
use sealmq_wire::{MAX_PAYLOAD, Refusal, Suite};
use serde_json::{Value, json};

const TOPIC: &str = "ward1/bed4/ecg";
const SITE: [u8; 32] = [0x51; 32];
const TIME: u64 = 1_800_000_000_000_000;

struct Counting(u8);

impl Random for Counting {
    fn fill(&mut self, out: &mut [u8]) {
        out.fill_with(|| {
            self.0 = self.0.wrapping_add(1);
            self.0
        });
    }
}

fn secret(byte: u8) -> Secret {
    Secret::from_bytes([byte; 32])
}

fn device_secret() -> DeviceSecret {
    DeviceSecret { device: 7, epoch: 1, secret: secret(1) }
}

fn gateway() -> SigningKey {
    SigningKey::from_seed(&secret(2))
}

fn verifier() -> Verifier {
    Verifier::new(SITE, VerifyingKey::from_bytes(&gateway().public()).unwrap())
}

fn seal_device(suite: Suite, payload: &[u8]) -> Vec<u8> {
    let mut envelope = [&[0; 32], payload, &[0; 16]].concat();
    Sealer::with_stream(&device_secret(), TOPIC, [3; 12])
        .seal(suite, Flags::TRUSTED_TIME, TIME, &mut envelope)
        .unwrap();
    envelope
}

fn open_device(topic: &str, envelope: &[u8]) -> Result<Vec<u8>, Refusal> {
    let header = DeviceHeader::parse(envelope)?;
    let cipher = device_secret().stream_key(&header.origin.stream, topic).cipher(header.suite);
    let mut payload = device::ciphertext(envelope).to_vec();
    device::open(&cipher, &header, envelope, &mut payload).map(|()| payload)
}

/// A batch of envelopes, as anyone with the channel key and `signer` could make it.
fn seal_channel(suite: Suite, payloads: &[&[u8]], signer: &SigningKey) -> Vec<Vec<u8>> {
    let mut sealer = ChannelKey::shared(&secret(4)).sealer(TOPIC, suite, &mut Counting(0)).unwrap();
    let (mut batch, mut envelopes) = (Batch::default(), Vec::new());
    for (sequence, payload) in (0..).zip(payloads) {
        let origin = Origin { device: 7, stream: [3; 12], sequence };
        let flags = Flags::TRUSTED_TIME;
        let header = ChannelHeader {
            suite,
            flags,
            gateway: 9,
            epoch: 5,
            salt: [0; 12],
            counter: 0,
            origin,
            device_time: TIME,
            gateway_time: TIME + 250,
        };
        let mut envelope = [&[0; ChannelHeader::LEN], *payload].concat();
        let tag = sealer.seal(header, &mut envelope);
        envelope.extend(tag);
        batch.push(TOPIC, &envelope);
        envelopes.push(envelope);
    }
    let signed = batch.sign(&SITE, signer).unwrap();
    envelopes
        .iter_mut()
        .enumerate()
        .for_each(|(index, envelope)| signed.put_proof(index, envelope));
    envelopes
}

fn open_channel(verifier: &mut Verifier, topic: &str, envelope: &[u8]) -> Result<Vec<u8>, Refusal> {
    let verified = verifier.verify(topic, ChannelEnvelope::parse(envelope)?)?;
    let key = ChannelKey::shared(&secret(4)).narrow("ward1/#").unwrap();
    key.opener(topic, &verified.envelope().header).ok_or(Refusal::UnknownKey)?.open(&verified)
}

fn flipped(envelope: &[u8], bit: usize) -> Vec<u8> {
    let mut changed = envelope.to_vec();
    changed[bit / 8] ^= 1 << (bit % 8);
    changed
}

#[test]
fn every_suite_carries_any_payload_and_a_device_adds_48_bytes() {
    for suite in Suite::ALL {
        for len in [0, 1, 1000, MAX_PAYLOAD] {
            let payload = vec![0xa5; len];
            let envelope = seal_device(suite, &payload);
            assert_eq!(envelope.len(), len + 48);
            assert!(open_device(TOPIC, &envelope).unwrap() == payload);
            let envelope = &seal_channel(suite, &[&payload], &gateway())[0];
            assert!(open_channel(&mut verifier(), TOPIC, envelope).unwrap() == payload);
        }
    }
}

#[test]
fn every_changed_bit_and_every_truncation_of_a_device_envelope_is_refused() {
    for suite in Suite::ALL {
        let envelope = seal_device(suite, b"reading");
        assert!(
            (0..envelope.len() * 8)
                .all(|bit| open_device(TOPIC, &flipped(&envelope, bit)).is_err())
        );
        assert!((0..envelope.len()).all(|len| open_device(TOPIC, &envelope[..len]).is_err()));
    }
}

#[test]
fn every_changed_bit_of_a_channel_envelope_is_refused_even_after_its_batch_verified() {
    let envelopes = seal_channel(Suite::default(), &[&b"reading"[..]; 5], &gateway());
    let mut verifier = verifier();
    for envelope in [&envelopes[1], &envelopes[4]] {
        for bit in 0..envelope.len() * 8 {
            open_channel(&mut verifier, TOPIC, envelope).unwrap();
            assert!(
                open_channel(&mut verifier, TOPIC, &flipped(envelope, bit)).is_err(),
                "bit {bit}"
            );
        }
        assert!(
            (0..envelope.len())
                .all(|len| open_channel(&mut verifier, TOPIC, &envelope[..len]).is_err())
        );
    }
}

#[test]
fn a_reader_with_the_channel_key_cannot_forge() {
    let real = &seal_channel(Suite::default(), &[b"72"], &gateway())[0];
    let forged = &seal_channel(Suite::default(), &[b"00"], &SigningKey::from_seed(&secret(66)))[0];
    let with_real_proof = [&forged[..forged.len() - 66], &real[real.len() - 66..]].concat();
    let mut verifier = verifier();
    assert_eq!(open_channel(&mut verifier, TOPIC, real).unwrap(), b"72");
    assert_eq!(open_channel(&mut verifier, TOPIC, forged), Err(Refusal::BadSignature));
    assert_eq!(open_channel(&mut verifier, TOPIC, &with_real_proof), Err(Refusal::BadSignature));
}

#[test]
fn a_channel_key_opens_its_scope_and_no_more() {
    let top = ChannelKey::shared(&secret(4));
    let bed = top.narrow(&channel::scope("ward1/+/#", TOPIC)).unwrap();
    assert_eq!(bed.scope(), "ward1/bed4/#");
    let same = |a: Option<ChannelKey>, b: Option<ChannelKey>| {
        serde_json::to_value(a.unwrap()).unwrap() == serde_json::to_value(b.unwrap()).unwrap()
    };
    assert!(
        same(bed.narrow(TOPIC), top.narrow(TOPIC))
            && same(bed.narrow("ward1/bed4"), top.narrow("ward1/bed4"))
    );
    assert!(bed.narrow("ward1/bed5/ecg").is_none() && bed.narrow("ward1/#").is_none());
    assert!(top.narrow("ward1/bed4").unwrap().narrow(TOPIC).is_none());
}

#[test]
fn a_wrap_opens_only_as_it_was_labelled_and_signed() {
    let (key, issuer) = (
        WrappingKey::from_seed(&secret(5)),
        VerifyingKey::from_bytes(&gateway().public()).unwrap(),
    );
    let label = WrapLabel {
        issuer: 9,
        recipient: 8,
        purpose: Purpose::ChannelKeys,
        epoch: 5,
        expires: TIME,
    };
    let by =
        |signer| wrap::wrap(&SITE, &signer, label, &key.public(), &42u8, &mut Counting(0)).unwrap();
    let good = Expected {
        site: &SITE,
        issuer: &issuer,
        recipient: 8,
        purpose: label.purpose,
        epoch: 5,
        now: 0,
    };
    let open = |expected| key.open::<u8>(&by(gateway()), expected);
    assert_eq!(open(good), Ok(42));
    assert_eq!(open(Expected { site: &[0; 32], ..good }), Err(Refusal::BadSignature));
    assert_eq!(open(Expected { recipient: 1, ..good }), Err(Refusal::Forbidden));
    assert_eq!(open(Expected { purpose: Purpose::DeviceSecret, ..good }), Err(Refusal::Forbidden));
    assert_eq!(open(Expected { epoch: 6, ..good }), Err(Refusal::Stale));
    assert_eq!(open(Expected { now: TIME, ..good }), Err(Refusal::Stale));
    assert_eq!(
        key.open::<u8>(&by(SigningKey::from_seed(&secret(66))), good),
        Err(Refusal::BadSignature)
    );
}

#[test]
fn secrets_stay_out_of_debug_output() {
    assert_eq!(
        format!("{:?}", device_secret()),
        "DeviceSecret { device: 7, epoch: 1, secret: Secret(..) }"
    );
}

fn cases(
    envelope: &[u8],
    open: impl Fn(&str, &[u8]) -> Result<Vec<u8>, Refusal>,
    name: &str,
) -> Vec<Value> {
    let variants = [
        ("intact", TOPIC, envelope.to_vec()),
        ("swapped topic", "ward1/bed5/ecg", envelope.to_vec()),
        ("changed flag", TOPIC, flipped(envelope, 16)),
        ("changed tag or signature", TOPIC, flipped(envelope, 8 * (envelope.len() - 9))),
        ("truncated", TOPIC, envelope[..40].to_vec()),
    ];
    let case = |(variant, topic, envelope): (&str, &str, Vec<u8>)| {
        let opened = open(topic, &envelope);
        json!({
            "name": format!("{name}, {variant}"),
            "topic": topic,
            "envelope": hex::encode(&envelope),
            "payload": opened.as_ref().ok().map(hex::encode),
            "refusal": opened.err().map(Refusal::name),
        })
    };
    variants.map(case).into()
}

#[test]
fn the_vector_files_are_current() {
    let (mut device, mut channel) = (Vec::new(), Vec::new());
    let open = |topic: &str, envelope: &[u8]| open_channel(&mut verifier(), topic, envelope);
    for suite in Suite::ALL {
        device.extend(cases(&seal_device(suite, b"heart rate 72"), open_device, suite.name()));
        device.extend(
            cases(&seal_device(suite, b""), open_device, &format!("{suite}, empty"))
                .into_iter()
                .take(1),
        );
        channel.extend(cases(
            &seal_channel(suite, &[b"heart rate 72"], &gateway())[0],
            open,
            suite.name(),
        ));
    }
    for (index, count) in [(0, 2), (2, 3), (4, 5), (37, 64)] {
        let envelope = &seal_channel(Suite::default(), &vec![&b"72"[..]; count], &gateway())[index];
        channel
            .extend(cases(envelope, open, &format!("leaf {index} of {count}")).into_iter().take(1));
    }
    let long = &seal_channel(Suite::default(), &[&[7; 4096 - 61 - 16]], &gateway())[0];
    channel.extend(cases(long, open, "the shortest long leaf").into_iter().take(1));
    let receipt = Receipt { stream: [3; 12], first: 0, last: 63, refusal: None };
    let tag = device_secret().stream_key(&receipt.stream, TOPIC).receipt_tag(&receipt);
    let mut state = [0; StoredState::LEN];
    StoredState { secret: device_secret(), starts: 0 }.write(&mut state);
    let token = LoginToken { device: 7, epoch: 1, count: 1 << 32 | 1 };
    let password = [&token.to_bytes()[..], &device_secret().login_tag(&token, "ward1")].concat();
    let device = json!({
        "stored_state": hex::encode(state),
        "first_login": { "node": "ward1", "password": hex::encode(password) },
        "secret": hex::encode([1; 32]),
        "next_preshared_secret": hex::encode(device_secret().ratchet().unwrap().secret.expose()),
        "receipt": { "device": 7, "epoch": 1, "topic": TOPIC, "bytes": hex::encode([&receipt.to_bytes()[..], &tag].concat()) },
        "cases": device,
    });
    let channel = json!({
        "site": hex::encode(SITE),
        "gateway_key": hex::encode(gateway().public()),
        "root": hex::encode([4; 32]),
        "cases": channel,
    });
    for (name, value) in [("device", device), ("channel", channel)] {
        let path = format!("{}/../../vectors/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let text = format!("{value:#}\n");
        if std::env::var_os("UPDATE_VECTORS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), text);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn a_batch_of_any_size_verifies_in_any_order(order in (1..=64usize).prop_flat_map(|n| Just(Vec::from_iter(0..n)).prop_shuffle())) {
        let payloads: Vec<_> = (0..order.len()).map(|index| [index as u8]).collect();
        let envelopes = seal_channel(Suite::default(), &Vec::from_iter(payloads.iter().map(|it| &it[..])), &gateway());
        let mut verifier = verifier();
        for index in order {
            prop_assert_eq!(open_channel(&mut verifier, TOPIC, &envelopes[index]), Ok(vec![index as u8]));
        }
    }
}
