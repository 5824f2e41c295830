//! What a vault in a TEE does about a hostile administrator and a small heap.

mod common;

use common::*;
use sealmq_client::sans_io::Enrolment;
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::Keyring;
use sealmq_seal::{OsRandom, Secret};
use sealmq_tee::{MAX_CACHED_KEYS, MAX_PAYLOAD, Port, Start};
use sealmq_vault::Settings;
use sealmq_vault::admin::{Answer, Command, Denied, Issued, NewMember};
use sealmq_wire::access::Role;
use sealmq_wire::envelope::DeviceHeader;
use sealmq_wire::policy::{Channel, PublicKeys};
use sealmq_wire::receipt::Receipt;
use sealmq_wire::{Refusal, SECOND, Suite, versioned};

fn site() -> (Node, Node) {
    let mut cloud = outside_tee(Node::authority);
    let ward = inside_tee(|| cloud.gateway("ward"));
    (cloud, ward)
}

fn preshared(number: usize) -> NewMember {
    let keyring = Keyring::generate(&mut OsRandom);
    let (signing, tls) = (keyring.signing().public(), keyring.tls().public());
    NewMember {
        keys: Some(PublicKeys { signing, tls, wrapping: Vec::new() }),
        preshared: Some(Secret::generate(&mut OsRandom)),
        ..NewMember::new(&format!("bed{number}"), Role::Device, &[format!("ward1/bed{number}/#")])
    }
}

fn secret((member, issued): (&NewMember, Issued)) -> DeviceSecret {
    let Issued::Card(_, card) = issued else { panic!("no card") };
    DeviceSecret { device: card.id, epoch: 1, secret: member.preshared.clone().unwrap() }
}

fn per_reader() -> Command {
    let (filter, suite) = ("#".into(), Suite::default());
    Command::SetChannel(Channel { filter, suite, per_reader: true, needs_lease: false })
}

fn send_sized(node: &mut Node, secret: &DeviceSecret, len: usize) -> Result<(), Refusal> {
    let envelope = seal_with(&mut sealer(secret, TOPIC), Suite::default(), &vec![7; len]);
    node.send(TOPIC, &envelope).map(drop)
}

#[test]
fn a_gateway_s_administrator_can_change_no_part_of_the_policy() {
    let (mut cloud, mut ward) = site();
    ward.enrolled_below(&mut cloud, "station", Role::Reader, TOPIC);
    exchange(&mut cloud, &mut ward);
    let version = cloud.status().policy_version;
    let new = |role| vec![NewMember::new("spy", role, &["ward1/#"])];
    let commands = [
        Command::Add(new(Role::Reader)),
        Command::Add(new(Role::Gateway)),
        Command::Add(new(Role::Device)),
        Command::Add(vec![preshared(1)]),
        Command::AddAt("ward".into(), new(Role::Reader)),
        Command::Change { name: "station".into(), topics: vec!["ward1/#".into()], suites: vec![] },
        Command::Revoke("station".into()),
        Command::SetFailover(vec!["ward".into()]),
        per_reader(),
    ];
    for command in commands {
        assert!(ward.admin(command).unwrap_err().to_string().contains(" on cloud"));
    }
    ward.wait(SECOND);
    exchange(&mut cloud, &mut ward);
    assert_eq!([&mut cloud, &mut ward].map(|node| node.status().policy_version), [version; 2]);
}

#[test]
fn tokens_and_preshared_secrets_cross_the_gateway_only_wrapped_and_a_replay_changes_nothing() {
    let (mut cloud, mut ward) = site();
    let members = vec![preshared(1), NewMember::new("station", Role::Reader, &["ward1/#"])];
    let command = Command::AddAt("ward".into(), members.clone());
    assert!(matches!(cloud.admin(command.clone()), Ok(Answer::Pending)));
    let down = cloud.sent.clone();
    for _ in 0..2 {
        down.iter().for_each(|(topic, payload)| drop(ward.send(topic, payload)));
    }
    let crossed: Vec<_> = down.iter().chain(&ward.sent).flat_map(|(_, it)| it.clone()).collect();
    exchange(&mut cloud, &mut ward);
    let Ok(Answer::Added(mut issued)) = cloud.admin(command) else { panic!("not added") };
    let Some(Issued::Token(token)) = issued.pop() else { panic!("no token") };
    let device = secret((&members[0], issued.remove(0)));
    for secret in [&token.secret.0, &device.secret] {
        assert!(!crossed.windows(32).any(|window| window == secret.expose()));
    }

    ward.restart();
    ward.enrol(&Enrolment::new(token, &mut OsRandom)).unwrap();
    down.iter().for_each(|(topic, payload)| drop(ward.send(topic, payload)));
    assert_eq!(send_sized(&mut ward, &device, 1), Ok(()));
    assert!(ward.principals.contains_key("station"));
    ward.wait(SECOND);
    exchange(&mut cloud, &mut ward);
    let again = cloud.admin(Command::AddAt("ward".into(), vec![preshared(1)]));
    assert!(again.unwrap_err().to_string().contains("already a device called bed1"));
}

#[test]
fn a_message_past_the_limit_is_refused_and_its_device_is_told_only_the_limit() {
    let mut node = inside_tee(Node::authority);
    let secret = &node.enrolled("bed1", Role::Device, TOPIC).secrets[0];
    assert_eq!(send_sized(&mut node, secret, MAX_PAYLOAD), Ok(()));
    node.sent.clear();
    for len in [MAX_PAYLOAD + 1, sealmq_wire::MAX_PAYLOAD] {
        assert_eq!(send_sized(&mut node, secret, len), Err(Refusal::TooLarge));
        let (limit, tag) = Receipt::parse(&node.take("/receipt")[0]).unwrap();
        let verifies = |topic: &str| secret.stream_key(&limit.stream, topic).verifies(&limit, &tag);
        assert!(verifies(&limit.key_topic(TOPIC)) && !verifies(TOPIC));
        let covers = |len| limit.covers(0, len + DeviceHeader::OVERHEAD);
        assert!(covers(len) && !covers(MAX_PAYLOAD));
    }

    for name in ["a", "b", "c"] {
        node.enrolled(name, Role::Reader, "#");
    }
    node.admin(per_reader()).unwrap();
    assert_eq!(send_sized(&mut node, secret, MAX_PAYLOAD / 4), Err(Refusal::TooLarge));
    let mut stream = sealer(secret, TOPIC);
    let envelopes = [(); 30].map(|()| seal_with(&mut stream, Suite::default(), &[7; 30_000]));
    let verdicts = node.send_all(&envelopes.each_ref().map(|envelope| (TOPIC, &envelope[..])));
    assert!(verdicts.iter().all(Result::is_ok) && node.take("/data/").len() == 90);
}

#[test]
fn the_largest_policy_a_full_cache_and_the_largest_message_fit_together() {
    let (mut cloud, mut ward) = site();
    let members: Vec<_> = (0..1250).map(preshared).collect();
    let issued = ward.added_by(&mut cloud, members.clone());
    let secrets: Vec<_> = members.iter().zip(issued).map(secret).collect();
    ward.wait(SECOND);
    exchange(&mut cloud, &mut ward);
    assert!(ward.status().alarms.iter().any(|alarm| alarm.contains("near this vault's limit")));

    let topics: Vec<_> =
        (0..secrets.len()).map(|number| format!("ward1/bed{number}/ecg")).collect();
    let envelopes: Vec<_> =
        secrets.iter().zip(&topics).map(|(it, topic)| seal(it, topic)).collect();
    let items: Vec<_> =
        topics.iter().zip(&envelopes).map(|(it, sealed)| (&**it, &**sealed)).collect();
    assert!(ward.send_all(&items).iter().all(Result::is_ok));
    assert_eq!(ward.status().cached_secrets, MAX_CACHED_KEYS as u64);
    assert_eq!(send_sized(&mut ward, &secrets[1], MAX_PAYLOAD), Ok(()));
    cloud.admin(Command::Revoke("bed0".into())).unwrap();
    exchange(&mut cloud, &mut ward);
    assert_eq!(ward.send(items[0].0, items[0].1), Err(Refusal::UnknownKey));

    cloud.admin(Command::Add((2000..2200).map(preshared).collect())).unwrap();
    cloud.wait(SECOND);
    exchange(&mut cloud, &mut ward);
    assert!(ward.status().alarms.iter().any(|alarm| alarm.contains("over this vault's limit")));
    assert_eq!(send_sized(&mut ward, &secrets[1], 1), Ok(()));
}

#[test]
fn an_authority_refuses_what_it_could_not_hold() {
    let mut node = inside_tee(Node::authority);
    let add = |role, count| {
        let new = |number| NewMember::new(&format!("r{number}"), role, &[TOPIC]);
        Command::Add((0..count).map(new).collect())
    };
    assert_eq!(node.admin(add(Role::Device, 501)).err(), Some(Denied::TooMany(500)));
    assert_eq!(node.admin(add(Role::Reader, 200)).err(), Some(Denied::PolicyFullInTee(192)));
}

#[test]
fn a_vault_cannot_be_made_again_or_enrolled_in_another_site() {
    let (mut cloud, mut ward) = site();
    let site = ward.status().site;
    let mut remote = ward.tee.clone().unwrap().remote(&ward.host.clock);
    assert!(remote.start(Settings::default(), Start::Authority("mine".into())).is_err());
    let other = cloud.invite(NewMember::new("other", Role::Gateway, &["#"]));
    assert!(remote.claim(&other).unwrap_err().to_string().contains("made for another token"));
    ward.restart();
    assert_eq!(ward.status().site, site);

    remote.erase().unwrap();
    let opened = remote.start(Settings::default(), Start::Open);
    assert!(opened.unwrap_err().to_string().contains("does not hold this node's vault"));
}

#[test]
fn damaged_calls_and_wild_clocks_do_no_lasting_harm() {
    let (mut cloud, mut ward) = site();
    let secret = &ward.enrolled_below(&mut cloud, "bed1", Role::Device, TOPIC).secrets[0];
    let (mut port, mut random, now) =
        (ward.tee.clone().unwrap(), fastrand::Rng::with_seed(7), ward.now());
    for _ in 0..300 {
        let mut call = versioned::encode(&(now, random.u8(..10)));
        call.extend((0..random.usize(..80)).map(|_| random.u8(..4)));
        call.extend((call.len() as u32 + u32::from(random.bool())).to_be_bytes());
        assert!(port.call(&call).is_ok(), "the trusted application must not stop");
    }
    for time in [u64::MAX - 1, 0, now] {
        ward.host.clock.set(time);
        ward.restart();
        ward.wait(0);
    }
    assert_eq!(send_sized(&mut ward, secret, 1), Ok(()));
}
