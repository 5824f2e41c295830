//! Resealing, rotation, revocation and leases, with a clock that is moved by hand.

mod common;
#[path = "life_cycle/standing_in.rs"]
mod standing_in;

use common::*;
use sealmq_client::Credentials;
use sealmq_seal::channel::ChannelKey;
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::Keyring;
use sealmq_seal::sign::VerifyingKey;
use sealmq_seal::wrap::{Expected, WrappingKey};
use sealmq_seal::{OsRandom, Secret};
use sealmq_vault::admin::{Answer, Command, Denied, Issued, NewMember, State};
use sealmq_wire::access::Role;
use sealmq_wire::envelope::{ChannelEnvelope, ChannelHeader, Flags};
use sealmq_wire::hello::Hello;
use sealmq_wire::message::{Ask, Purpose};
use sealmq_wire::policy::Channel;
use sealmq_wire::receipt::Receipt;
use sealmq_wire::{DAY, Refusal, SECOND, Suite, control, versioned};

fn header(node: &mut Node, secret: &DeviceSecret) -> ChannelHeader {
    ChannelEnvelope::parse(&node.send(TOPIC, &seal(secret, TOPIC)).unwrap().unwrap())
        .unwrap()
        .header
}

fn unwrap<T: serde::de::DeserializeOwned>(
    who: &Credentials,
    key: &WrappingKey,
    wrap: &[u8],
    purpose: Purpose,
    epoch: u32,
) -> T {
    let issuer = &VerifyingKey::from_bytes(&who.membership.home.signing).unwrap();
    let expected = Expected {
        site: &who.membership.site,
        issuer,
        recipient: who.membership.id,
        purpose,
        epoch,
        now: 0,
    };
    key.open(&versioned::decode(wrap).unwrap(), expected).unwrap()
}

fn scopes(node: &mut Node, reader: &Credentials, epoch: u32) -> Vec<String> {
    let wraps = node.take(&format!("/to/{}/key/", reader.membership.name));
    let open = |wrap: Vec<u8>| {
        unwrap::<Vec<ChannelKey>>(
            reader,
            &reader.keyring.wrapping(),
            &wrap,
            Purpose::ChannelKeys,
            epoch,
        )
    };
    wraps.into_iter().flat_map(open).map(|key| key.scope().into()).collect()
}

fn is_due(node: &mut Node, secret: &DeviceSecret) -> bool {
    let hello = Hello { device: secret.device, epoch: secret.epoch, nonce: [7; 16] };
    node.send(&control::request(&node.name.clone(), "bed1"), &hello.to_bytes()).unwrap();
    secret.open_hello(&hello, &node.take("/hello").pop().unwrap()).unwrap().renew
}

fn renew(
    node: &mut Node,
    device: &Credentials,
    held: u16,
    oldest: u16,
) -> Result<DeviceSecret, Refusal> {
    let key = WrappingKey::from_seed(&Secret::generate(&mut OsRandom));
    node.ask(device, &Ask::Renew { epoch: held, oldest, wrapping: key.public() })?;
    let secret =
        unwrap(device, &key, &node.take("/secret")[0], Purpose::DeviceSecret, u32::from(held) + 1);
    Ok(DeviceSecret { device: device.membership.id, epoch: held + 1, secret })
}

fn state(node: &mut Node, name: &str) -> State {
    let Ok(Answer::Members(members)) = node.admin(Command::List(Some(name.into()))) else {
        panic!()
    };
    members[0].state
}

fn channel(per_reader: bool, needs_lease: bool) -> Command {
    Command::SetChannel(Channel {
        filter: "ward1/#".into(),
        suite: Suite::ChaCha20Poly1305,
        per_reader,
        needs_lease,
    })
}

#[test]
fn a_frame_is_signed_64_at_a_time_and_earns_one_receipt_a_stream() {
    let mut node = Node::authority();
    let mut stream = sealer(&node.enrolled("bed1", Role::Device, TOPIC).secrets[0], TOPIC);
    let envelopes: Vec<_> =
        (0..130).map(|index| seal_with(&mut stream, Suite::ALL[index % 7], b"x")).collect();
    let sealed =
        node.send_all(&Vec::from_iter(envelopes.iter().map(|envelope| (TOPIC, &envelope[..]))));
    let sequence = |it: Result<Option<Vec<u8>>, _>| {
        ChannelEnvelope::parse(&it.unwrap().unwrap()).unwrap().header.origin.sequence
    };
    assert!(sealed.into_iter().map(sequence).eq(0..130));
    assert_eq!(node.status().counters.batches, 3);
    let receipts: Vec<_> =
        node.take("/receipt").iter().map(|bytes| Receipt::parse(bytes).unwrap().0).collect();
    assert_eq!(
        receipts.iter().map(|it| (it.first, it.last, it.refusal)).collect::<Vec<_>>(),
        [(0, 129, None)]
    );
}

#[test]
fn each_reader_gets_the_key_of_its_own_scope_once() {
    let mut node = Node::authority();
    let secret = &node.enrolled("bed1", Role::Device, TOPIC).secrets[0];
    let filters = [("all", "#"), ("ecgs", "ward1/+/ecg"), ("other", "ward2/#")];
    let readers = filters.map(|(name, filter)| node.enrolled(name, Role::Reader, filter));
    let epoch = header(&mut node, secret).epoch;
    header(&mut node, secret);
    assert_eq!(
        readers.each_ref().map(|reader| scopes(&mut node, reader, epoch)),
        [vec!["#"], vec![TOPIC], vec![]]
    );

    let ask = Ask::Keys { gateway: header(&mut node, secret).gateway, epoch, topic: TOPIC.into() };
    assert_eq!(node.ask(&readers[2], &ask), Err(Refusal::Forbidden));
    let late = node.enrolled("late", Role::Reader, "ward1/bed1/#");
    node.wait(2 * DAY);
    node.ask(&late, &ask).unwrap();
    assert_eq!(scopes(&mut node, &late, epoch), ["ward1/bed1/#"; 2]);
}

#[test]
fn channel_keys_change_by_age_by_volume_and_when_a_reader_loses_a_right() {
    let mut node = Node::authority();
    let secret = &node.enrolled("bed1", Role::Device, TOPIC).secrets[0];
    let mut epoch = header(&mut node, secret).epoch;
    let mut rekeyed = |node: &mut Node| {
        let now = header(node, secret).epoch;
        std::mem::replace(&mut epoch, now) != now
    };
    let reader = node.enrolled("station", Role::Reader, "ward1/#");
    node.restart();
    assert!(!rekeyed(&mut node));
    let change = |topic: &str| Command::Change {
        name: "station".into(),
        topics: vec![topic.into()],
        suites: vec![],
    };
    node.admin(change("#")).unwrap();
    assert!(!rekeyed(&mut node));
    node.admin(change("ward1/bed1/#")).unwrap();
    assert!(rekeyed(&mut node));
    node.wait(DAY);
    assert!(rekeyed(&mut node));

    node.sent.clear();
    node.admin(Command::Revoke("station".into())).unwrap();
    assert!(rekeyed(&mut node) && node.take("/key/").is_empty());
    let ChannelHeader { gateway, epoch, .. } = header(&mut node, secret);
    assert_eq!(
        node.ask(&reader, &Ask::Keys { gateway, epoch, topic: TOPIC.into() }),
        Err(Refusal::UnknownKey)
    );

    node.settings.channel_key_volume = 1;
    node.restart();
    assert!(!rekeyed(&mut node));
    node.wait(SECOND);
    assert!(rekeyed(&mut node));
}

#[test]
fn a_per_reader_channel_gives_each_reader_a_copy_that_only_it_can_open() {
    let mut node = Node::authority();
    let secret = &node.enrolled("bed1", Role::Device, TOPIC).secrets[0];
    let readers = ["a", "b"].map(|name| node.enrolled(name, Role::Reader, "#"));
    node.admin(channel(true, false)).unwrap();
    let record = node.send(TOPIC, &seal(secret, TOPIC)).unwrap().unwrap();
    let [a, b] = ["a", "b"].map(|name| node.take(&format!("/to/{name}/data/")).remove(0));
    let copies = [a, b, record];
    let (site, epoch) = (readers[0].membership.site, node.status().channel_epoch);
    let keys: Vec<ChannelKey> = unwrap(
        &readers[0],
        &readers[0].keyring.wrapping(),
        &node.take("/to/a/key/")[0],
        Purpose::ChannelKeys,
        epoch,
    );
    let opened = copies.map(|copy| {
        let mut verifier =
            sealmq_seal::batch::Verifier::new(site, VerifyingKey::from_bytes(&site).unwrap());
        let verified = verifier.verify(TOPIC, ChannelEnvelope::parse(&copy).unwrap()).unwrap();
        keys[0].opener(TOPIC, &verified.envelope().header).unwrap().open(&verified)
    });
    assert_eq!(opened, [Ok(b"reading".to_vec()), Err(Refusal::BadTag), Err(Refusal::BadTag)]);
}

/// Field case K5.
#[test]
fn a_reading_sealed_before_an_outage_and_a_rotation_is_accepted_as_backfill() {
    let mut node = Node::authority();
    let device = node.enrolled("bed1", Role::Device, TOPIC);
    let first = &device.secrets[0];
    assert!(!is_due(&mut node, first));
    assert_eq!(renew(&mut node, &device, 1, 1).err(), Some(Refusal::Stale));
    node.admin(Command::Rotate(None)).unwrap();
    assert!(is_due(&mut node, first));
    let second = renew(&mut node, &device, 1, 1).unwrap();
    assert_eq!(renew(&mut node, &device, 1, 1).unwrap().secret.expose(), second.secret.expose());
    assert!(!is_due(&mut node, &second) && header(&mut node, first).flags.has(Flags::TRUSTED_TIME));

    node.wait(7200 * SECOND);
    node.restart();
    assert!(!header(&mut node, first).flags.has(Flags::TRUSTED_TIME));
    assert!(header(&mut node, &second).flags.has(Flags::TRUSTED_TIME));

    node.wait(7 * DAY);
    assert!(is_due(&mut node, &second));
    renew(&mut node, &device, 2, 2).unwrap();
    assert_eq!(node.send(TOPIC, &seal(first, TOPIC)), Err(Refusal::UnknownKey));
}

#[test]
fn a_preshared_secret_ratchets_one_way() {
    let (mut node, keyring, secret) =
        (Node::authority(), Keyring::generate(&mut OsRandom), Secret::generate(&mut OsRandom));
    let member = NewMember {
        keys: Some(keyring.public(&keyring.wrapping())),
        preshared: Some(secret.clone()),
        ..NewMember::new("bed1", Role::Device, &[TOPIC])
    };
    let Ok(Answer::Added(issued)) = node.admin(Command::Add(vec![member])) else { panic!() };
    let Issued::Card(membership, _) = &issued[0] else { panic!() };
    let epochs: Vec<_> = std::iter::successors(
        Some(DeviceSecret { device: membership.id, epoch: 1, secret }),
        DeviceSecret::ratchet,
    )
    .take(99)
    .collect();
    assert_eq!(node.send(TOPIC, &seal(&epochs[98], TOPIC)), Err(Refusal::UnknownKey));
    for index in [0, 3, 1] {
        header(&mut node, &epochs[index]);
    }
    node.wait(91 * DAY);
    header(&mut node, &epochs[4]);
    assert_eq!(node.send(TOPIC, &seal(&epochs[0], TOPIC)), Err(Refusal::UnknownKey));
}

#[test]
fn secrets_beyond_the_cache_are_served_from_storage() {
    let mut node = Node::authority();
    node.settings.cached_keys = 4.try_into().unwrap();
    node.restart();
    let devices: Vec<_> =
        (0..20).map(|bed| node.enrolled(&format!("bed{bed}"), Role::Device, TOPIC)).collect();
    assert!(
        devices
            .iter()
            .all(|device| header(&mut node, &device.secrets[0]).origin.device
                == device.membership.id)
    );
    assert_eq!(node.status().cached_secrets, 4);
}

#[test]
fn a_bad_entry_adds_nobody() {
    let mut node = Node::authority();
    let members = ["bed1", "bed2", "bed1"].map(|name| NewMember::new(name, Role::Device, &[TOPIC]));
    let denied = Denied::Entry(2, Box::new(Denied::NameTaken("bed1".into(), Role::Device)));
    assert_eq!(node.admin(Command::Add(members.into())).err(), Some(denied));
    assert!(!node.status().members.contains_key(&Role::Device));
}

#[test]
fn a_cut_off_gateway_enrols_and_revokes_and_tells_the_authority_later() {
    let mut cloud = Node::authority();
    let mut ward = outside_tee(|| cloud.gateway("ward"));
    let outside =
        ward.admin(Command::Add(vec![NewMember::new("bed9", Role::Device, &["ward2/#"])]));
    assert!(outside.unwrap_err().to_string().contains("outside those of ward"));
    let kept = ward.enrolled_below(&mut cloud, "bed1", Role::Device, TOPIC);
    let lost = ward.enrolled_below(&mut cloud, "bed2", Role::Device, TOPIC);
    ward.admin(Command::Revoke("bed2".into())).unwrap();
    ward.restart();
    header(&mut ward, &kept.secrets[0]);
    assert_eq!(ward.send(TOPIC, &seal(&lost.secrets[0], TOPIC)), Err(Refusal::UnknownKey));
    assert!(!ward.principals.contains_key("bed2") && state(&mut cloud, "bed2") != State::Revoked);

    ward.wait(SECOND);
    exchange(&mut cloud, &mut ward);
    assert_eq!(
        ["bed1", "bed2"].map(|name| state(&mut cloud, name)),
        [State::Active, State::Revoked]
    );
    assert_eq!(ward.status().unsigned_changes, 0);
}

#[test]
fn revoking_a_gateway_revokes_what_it_added_and_rekeys_what_its_readers_held() {
    let mut cloud = Node::authority();
    let (mut ward, mut other) = (cloud.gateway("ward"), cloud.gateway("other"));
    exchange(&mut cloud, &mut ward);
    ward.enrolled_below(&mut cloud, "station", Role::Reader, "ward1/#");
    exchange(&mut cloud, &mut ward);
    cloud.restart();
    exchange(&mut cloud, &mut other);
    let epoch = other.status().channel_epoch;
    cloud.admin(Command::Revoke("ward".into())).unwrap();
    exchange(&mut cloud, &mut other);
    assert!(
        state(&mut other, "station") == State::Revoked && other.status().channel_epoch != epoch
    );
    assert_eq!(
        cloud.admin(Command::Revoke("cloud".into())).err(),
        Some(Denied::IsAuthority("cloud".into()))
    );
}

#[test]
fn a_restored_authority_revives_nobody_and_forgets_nobody() {
    let mut cloud = outside_tee(Node::authority);
    let mut ward = cloud.gateway("ward");
    cloud.enrolled("station", Role::Reader, "#");
    let backup = cloud.host.records.borrow().clone();
    cloud.admin(Command::Revoke("station".into())).unwrap();
    exchange(&mut cloud, &mut ward);
    ward.enrolled_below(&mut cloud, "bed1", Role::Device, TOPIC);

    *cloud.host.records.borrow_mut() = backup;
    cloud.restart();
    cloud.wait(DAY);
    assert_eq!(state(&mut cloud, "station"), State::Active);
    exchange(&mut cloud, &mut ward);
    assert_eq!([&mut cloud, &mut ward].map(|node| state(node, "station")), [State::Revoked; 2]);
    assert!(
        !cloud.principals.contains_key("station") && state(&mut cloud, "bed1") != State::Revoked
    );
    assert_eq!(ward.status().policy_version, cloud.status().policy_version);
}

/// Field case K4.
#[test]
fn a_lapsed_lease_warns_first_and_locks_nobody_out_unless_the_channel_says_so() {
    let mut cloud = Node::authority();
    let mut ward = cloud.gateway("ward");
    let secret = &ward.enrolled_below(&mut cloud, "bed1", Role::Device, TOPIC).secrets[0];
    assert!(ward.status().alarms.is_empty());
    ward.wait(DAY / 2 + SECOND);
    assert!(ward.status().alarms[0].contains("half of the policy's lease"));
    ward.wait(DAY / 2);
    assert!(ward.status().alarms[0].contains("the authority (cloud) has not been reached"));
    header(&mut ward, secret);

    cloud.admin(channel(false, true)).unwrap();
    exchange(&mut cloud, &mut ward);
    assert!(
        ward.status().alarms.is_empty()
            && header(&mut ward, secret).suite == Suite::ChaCha20Poly1305
    );
    ward.wait(DAY + SECOND);
    ward.sent.clear();
    assert_eq!(ward.send(TOPIC, &seal(secret, TOPIC)), Err(Refusal::Stale));
    assert!(ward.take("/receipt").is_empty(), "the device must keep the reading");
}

#[test]
fn certificates_renew_themselves() {
    let mut cloud = Node::authority();
    let mut ward = cloud.gateway("ward");
    let device = cloud.enrolled("bed1", Role::Device, TOPIC);
    cloud.wait(31 * DAY);
    let card = versioned::decode(&cloud.take("/to/bed1/card")[0]).unwrap();
    let card: sealmq_wire::message::Card =
        sealmq_seal::sign::verify(&device.membership.site, &device.membership.home.signing, &card)
            .unwrap();
    assert!(
        card.expires >= device.card.expires + 31 * DAY
            && card.certificate != device.card.certificate
    );
    let for_ward = cloud.take("/ward/vault/");
    assert_eq!(ward.send(&control::request("ward", "cloud"), &for_ward[0]), Ok(None));
}

#[test]
fn a_restored_authority_gets_back_later_enrolments_and_channels() {
    let mut cloud = outside_tee(Node::authority);
    let mut ward = cloud.gateway("ward");
    let token = cloud.invite(NewMember::new("station", Role::Reader, &["#"]));
    let backup = cloud.host.records.borrow().clone();
    cloud.enrol(&sealmq_client::sans_io::Enrolment::new(token, &mut OsRandom)).unwrap();
    cloud.admin(channel(true, false)).unwrap();
    exchange(&mut cloud, &mut ward);

    *cloud.host.records.borrow_mut() = backup;
    cloud.host.clock.set(cloud.now() + DAY);
    cloud.restart();
    exchange(&mut cloud, &mut ward);
    assert!(cloud.principals.contains_key("station"));
    let secret = &cloud.enrolled("bed1", Role::Device, TOPIC).secrets[0];
    assert!(header(&mut cloud, secret).flags.has(Flags::PRIVATE));
}

#[test]
fn a_gateway_has_only_its_share_of_the_policy() {
    let mut ward = outside_tee(|| Node::authority().gateway("ward"));
    let readers =
        (0..251).map(|number| NewMember::new(&format!("r{number}"), Role::Reader, &[TOPIC]));
    assert!(matches!(ward.admin(Command::Add(readers.collect())), Err(Denied::BranchFull(..))));
}
