//! What a broker that has been broken into can make of its vault: nothing, and each try is counted.

mod common;

use common::*;
use sealmq_client::sans_io::Enrolment;
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::Keyring;
use sealmq_seal::{OsRandom, Secret};
use sealmq_vault::admin::{Command, Denied, NewMember};
use sealmq_wire::access::Role;
use sealmq_wire::envelope::{AttestedHeader, Flags, Origin};
use sealmq_wire::message::{Ask, Request};
use sealmq_wire::policy::Amendment;
use sealmq_wire::receipt::Receipt;
use sealmq_wire::{DAY, Refusal, Suite, control, versioned};

fn counted(node: &mut Node, refusal: Refusal) -> u64 {
    node.status().counters.refused.get(&refusal).copied().unwrap_or(0)
}

#[test]
fn altered_envelopes_are_refused_counted_and_earn_no_receipt() {
    let mut node = Node::authority();
    let secret = &node.enrolled("bed1", Role::Device, "ward1/bed1/#").secrets[0];
    let envelope = seal(secret, TOPIC);
    let mut changed = envelope.clone();
    changed[35] ^= 1;
    assert_eq!(node.send(TOPIC, &changed), Err(Refusal::BadTag));
    assert_eq!(node.send("ward1/bed1/spo2", &envelope), Err(Refusal::BadTag));
    assert_eq!(node.send(TOPIC, &envelope[..40]), Err(Refusal::Malformed));
    assert_eq!(
        node.send(TOPIC, &seal(&DeviceSecret { epoch: 2, ..secret.clone() }, TOPIC)),
        Err(Refusal::UnknownKey)
    );
    assert_eq!(
        node.send(TOPIC, &seal(&DeviceSecret { device: 1, ..secret.clone() }, TOPIC)),
        Err(Refusal::UnknownKey)
    );
    assert_eq!(
        [Refusal::BadTag, Refusal::Malformed, Refusal::UnknownKey].map(|it| counted(&mut node, it)),
        [2, 1, 2]
    );
    assert!(node.take("/receipt").is_empty());

    // The same holds once the stream is in the cache, and the real one still goes through.
    assert!(node.send(TOPIC, &envelope).is_ok());
    assert_eq!(node.send("ward1/bed1/spo2", &envelope), Err(Refusal::BadTag));
    assert_eq!(node.send(TOPIC, &changed), Err(Refusal::BadTag));
    assert_eq!(node.take("/receipt").len(), 1);
}

#[test]
fn an_authentic_message_on_another_s_topic_gets_an_authenticated_refusal() {
    let mut node = Node::authority();
    let secret = &node.enrolled("bed2", Role::Device, "ward1/bed2/#").secrets[0];
    assert_eq!(node.send(TOPIC, &seal(secret, TOPIC)), Err(Refusal::Forbidden));
    let (receipt, tag) = Receipt::parse(&node.take("/receipt")[0]).unwrap();
    assert_eq!(receipt.refusal, Some(Refusal::Forbidden));
    let key = secret.stream_key(&receipt.stream, TOPIC);
    assert!(
        key.verifies(&receipt, &tag) && !key.verifies(&Receipt { refusal: None, ..receipt }, &tag)
    );
}

#[test]
fn a_suite_cannot_be_downgraded() {
    let mut node = Node::authority();
    let token = node.invite(NewMember {
        suites: vec![Suite::Aes256Gcm],
        ..NewMember::new("bed1", Role::Device, &[TOPIC])
    });
    let secret = &node.enrol(&Enrolment::new(token, &mut OsRandom)).unwrap().secrets[0];
    let mut relabelled = seal(secret, TOPIC);
    relabelled[1] = Suite::Aes128Gcm as u8;
    assert_eq!(node.send(TOPIC, &relabelled), Err(Refusal::BadTag));
    assert_eq!(
        node.send(TOPIC, &seal_with(&mut sealer(secret, TOPIC), Suite::Aes128Gcm, b"x")),
        Err(Refusal::Suite)
    );
    assert_eq!(counted(&mut node, Refusal::Suite), 1);
}

#[test]
fn plaintext_is_not_taken_for_a_sealing_device_s_topic() {
    let mut node = Node::authority();
    let device = node.enrolled("bed1", Role::Device, "ward1/bed1/#").membership.id;
    let client = |topic| {
        let keyring = Keyring::generate(&mut OsRandom);
        Command::Add(vec![NewMember {
            keys: Some(keyring.public(&keyring.wrapping())),
            ..NewMember::new("pump", Role::Client, &[topic])
        }])
    };
    let overlap = Denied::Entry(0, Box::new(Denied::MixedTopics("pump".into(), "bed1".into())));
    assert_eq!(node.admin(client("ward1/+/ecg")).err(), Some(overlap));
    node.admin(client("ward1/pump")).unwrap();
    let pump = node.principals["pump"].id;
    let attested = |device| {
        let origin = Origin { device, stream: [1; 12], sequence: 0 };
        [&AttestedHeader { flags: Flags::NONE, origin }.to_bytes()[..], b"0"].concat()
    };
    assert!(node.send("ward1/pump", &attested(pump)).is_ok());
    assert_eq!(node.send(TOPIC, &attested(pump)), Err(Refusal::Forbidden));
    assert_eq!(node.send(TOPIC, &attested(device)), Err(Refusal::Forbidden));
    assert_eq!(counted(&mut node, Refusal::Forbidden), 2);
}

#[test]
fn a_key_swapped_during_enrolment_is_refused_and_the_token_is_never_sent() {
    let mut node = Node::authority();
    let token = node.invite(NewMember::new("station", Role::Reader, &["#"]));
    let secret = *token.secret.0.expose();
    let enrolment = Enrolment::new(token, &mut OsRandom);
    let (topic, request) = enrolment.request();
    assert!(!request.windows(32).any(|window| window == secret));
    let Ok(Request::Enrol { mut claim, proof }) = versioned::decode(&request) else { panic!() };
    claim.keys.wrapping = Keyring::generate(&mut OsRandom).wrapping().public();
    assert_eq!(
        node.send(&topic, &versioned::encode(&Request::Enrol { claim, proof })),
        Err(Refusal::BadTag)
    );
    assert_eq!(counted(&mut node, Refusal::BadTag), 1);
    assert!(node.enrol(&enrolment).is_ok());
}

#[test]
fn a_token_works_once_and_expires() {
    let mut node = Node::authority();
    let token = node.invite(NewMember::new("bed1", Role::Device, &[TOPIC]));
    let first = Enrolment::new(token.clone(), &mut OsRandom);
    let secret = node.enrol(&first).unwrap().secrets.remove(0).secret;
    node.restart();
    assert_eq!(node.enrol(&Enrolment::new(token, &mut OsRandom)).err(), Some(Refusal::Stale));
    // The same newcomer may ask again, in case the answer was lost.
    assert_eq!(node.enrol(&first).unwrap().secrets[0].secret.expose(), secret.expose());

    let late =
        Enrolment::new(node.invite(NewMember::new("bed2", Role::Device, &[TOPIC])), &mut OsRandom);
    node.wait(8 * DAY);
    assert_eq!(node.enrol(&late).err(), Some(Refusal::Stale));
    assert_eq!(counted(&mut node, Refusal::Stale), 2);
    assert!(!node.principals.contains_key("bed2~"));
    node.enrolled("bed2", Role::Device, TOPIC);
}

#[test]
fn a_welcome_from_another_site_is_refused() {
    let (mut node, mut other) = (Node::authority(), Node::authority());
    let [ours, theirs] = [&mut node, &mut other].map(|it| {
        Enrolment::new(it.invite(NewMember::new("bed1", Role::Device, &[TOPIC])), &mut OsRandom)
    });
    let (topic, request) = theirs.request();
    other.send(&topic, &request).unwrap();
    assert_eq!(ours.finish(&other.take("/welcome")[0], 0).err(), Some(Refusal::BadSignature));
}

#[test]
fn an_old_or_foreign_policy_is_refused_even_after_a_restart() {
    let mut cloud = Node::authority();
    let mut ward = cloud.gateway("ward");
    cloud.enrolled("station", Role::Reader, "#");
    let old = cloud.take(control::POLICY).pop().unwrap();
    cloud.admin(Command::Revoke("station".into())).unwrap();
    exchange(&mut cloud, &mut ward);
    ward.restart();
    let version = ward.status().policy_version;
    assert_eq!(ward.send(control::POLICY, &old), Err(Refusal::Stale));
    let mut other = Node::authority();
    other.gateway("ward");
    assert_eq!(
        ward.send(control::POLICY, &other.take(control::POLICY)[0]),
        Err(Refusal::BadSignature)
    );
    assert_eq!((ward.status().policy_version, counted(&mut ward, Refusal::Stale)), (version, 1));
}

#[test]
fn only_a_gateway_amends_the_policy_and_only_within_its_topics() {
    let mut cloud = Node::authority();
    let gateway = cloud.enrolled("ward", Role::Gateway, "ward1/#");
    let reader = cloud.enrolled("station", Role::Reader, "#");
    let revoke = Ask::Amend(vec![Amendment::Revoke(reader.membership.id)]);
    assert_eq!(cloud.ask(&reader, &revoke), Err(Refusal::Forbidden));
    assert_eq!(cloud.ask(&gateway, &revoke), Err(Refusal::Forbidden));
    let mut impostor = gateway.clone();
    impostor.keyring = Keyring::generate(&mut OsRandom);
    assert_eq!(cloud.ask(&impostor, &revoke), Err(Refusal::BadSignature));
    assert!(cloud.principals.contains_key("station"));
}

#[test]
fn records_open_only_with_their_root_key_and_hold_no_bare_secret() {
    let mut node = outside_tee(Node::authority);
    let secret = *node.enrolled("bed1", Role::Device, TOPIC).secrets[0].secret.expose();
    assert!(
        !node
            .host
            .records
            .borrow()
            .values()
            .any(|record| record.windows(32).any(|window| window == secret))
    );
    let opened = sealmq_vault::Vault::open(
        node.host.clone(),
        Secret::from_bytes([0; 32]),
        Default::default(),
    );
    assert!(opened.err().unwrap().to_string().contains("does not open with this root key"));
}

#[test]
fn a_newcomer_cannot_claim_another_s_tls_key() {
    let mut node = Node::authority();
    let victim = node.enrolled("station", Role::Reader, "#").keyring.tls().public();
    let token = node.invite(NewMember::new("bed1", Role::Device, &[TOPIC]));
    let (topic, request) = Enrolment::new(token.clone(), &mut OsRandom).request();
    let Ok(Request::Enrol { mut claim, .. }) = versioned::decode(&request) else { panic!() };
    claim.keys.tls = victim;
    let request = token.secret.request(&token.membership.site, claim);
    assert_eq!(node.send(&topic, &versioned::encode(&request)), Err(Refusal::Forbidden));
}
