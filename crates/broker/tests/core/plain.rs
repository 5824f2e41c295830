//! A sealed broker's plain listener: device logins and readers' lanes.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use sealmq_mqtt::*;
use sealmq_wire::envelope::ChannelEnvelope;
use sealmq_wire::link::Output;
use sealmq_wire::login;
use sealmq_wire::login_token::LoginToken;

use crate::rig::*;
use crate::site::*;

#[test]
fn a_device_logs_in_by_signing_a_fresh_challenge() {
    let (mut rig, key) = ward_with_login();
    let (bed, challenge) = ask(&mut rig, "bed");
    assert_eq!(prove(&mut rig, bed, &key, &challenge), Reason::SUCCESS);
    rig.send_readings(bed, 0..1);

    let (replayer, _) = ask(&mut rig, "bed");
    assert_eq!(prove(&mut rig, replayer, &key, &challenge), Reason::NOT_AUTHORIZED);
    let (stranger, challenge) = ask(&mut rig, "nobody");
    assert_eq!(prove(&mut rig, stranger, &key, &challenge), Reason::NOT_AUTHORIZED);
    let anonymous = rig.dial(Connect::new(V5, "bed"));
    assert_eq!(rig.farewell(anonymous), Some(Reason::NOT_AUTHORIZED));

    let challenge = auth(&mut rig, bed, Reason::REAUTHENTICATE, b"");
    assert_eq!(prove(&mut rig, bed, &key, &challenge_in(&challenge)), Reason::SUCCESS);
    rig.change_principal("bed", |bed| bed.login_key = None);
    assert_eq!(rig.farewell(bed), Some(Reason::NOT_AUTHORIZED));
}

#[test]
fn a_token_waits_for_the_vault_with_whatever_follows_it() {
    let mut rig = Rig::ward();
    let id = rig.vault().access.principals.iter().find(|it| it.name == "bed").unwrap().id;
    let dial = |rig: &mut Rig, name, device| {
        let token = LoginToken { device, epoch: 1, count: 1 };
        let password = hex::encode([&token.to_bytes()[..], &[0; 16]].concat());
        let (username, password) = (Some(name), Some(password.as_bytes()));
        rig.dial(Connect { username, password, ..Connect::new(Version::V311, name) })
    };
    rig.vault().asleep = true;
    let (gone, bed) = (dial(&mut rig, "bed", id), dial(&mut rig, "bed", id));
    rig.vanish(gone);
    rig.send(bed, Packet::PingReq);
    assert!(rig.next(bed).is_none());
    rig.vault().asleep = false;
    rig.settle();
    assert_eq!(rig.next(bed).unwrap().reason(), Reason::SUCCESS);
    assert!(matches!(rig.next(bed).unwrap().packet(), Packet::PingResp));

    for (name, device) in [("bed", id + 1), ("nurse", id)] {
        let impostor = dial(&mut rig, name, device);
        assert_eq!(rig.farewell(impostor), Some(Reason::NOT_AUTHORIZED));
    }
}

#[test]
fn a_plain_connection_neither_takes_over_tls_nor_clears_a_value() {
    let (mut rig, key) = ward_with_login();
    let secure = rig.login("bed");
    rig.publish(secure, message("ward/x", &reading(0, "!kept"), Q1));
    let (plain, challenge) = ask(&mut rig, "bed");
    assert_eq!(prove(&mut rig, plain, &key, &challenge), Reason::NOT_AUTHORIZED);
    assert!(!rig.is_closed(secure));

    rig.vanish(secure);
    let (plain, challenge) = ask(&mut rig, "bed");
    prove(&mut rig, plain, &key, &challenge);
    assert_eq!(
        rig.publish(plain, retained("ward/x", b"", Q1)),
        Some(Reason::PAYLOAD_FORMAT_INVALID)
    );
    assert_eq!(rig.status().retained, 1);
    let secure = rig.login("bed");
    assert_eq!(rig.publish(secure, retained("ward/x", b"", Q1)), Some(Reason::SUCCESS));
    assert_eq!(rig.status().retained, 0);
}

#[test]
fn a_lane_carries_data_and_nothing_else() {
    let mut rig = Rig::ward();
    let (nurse, ticket) = reader_with_ticket(&mut rig);
    rig.subscribe(nurse, "ward/#", Q1);
    rig.subscribe(nurse, "_sealmq/ward/to/nurse/#", Q0);
    let bed = rig.login("bed");
    rig.send_readings(bed, 0..1);
    rig.vault_says(Output::Reply { topic: "_sealmq/ward/to/nurse/key", payload: b"wrap" });
    assert_eq!(rig.take(nurse).iter().map(Got::text).collect::<Vec<_>>(), ["wrap"]);

    let lane = attach(&mut rig, &ticket);
    assert_eq!(rig.next(lane).unwrap().reason(), Reason::SUCCESS);
    let second = attach(&mut rig, &ticket);
    assert_eq!(rig.farewell(second), Some(Reason::NOT_AUTHORIZED));
    rig.send_readings(bed, 1..2);
    let got = rig.take(lane);
    acknowledge(&mut rig, nurse, got[0].publish().id, &got[0]);
    rig.ack(lane, AckKind::PubAck, got[1].publish().id);
    rig.vanish(lane);
    assert!(rig.is_closed(nurse));

    let nurse = rig.login("nurse");
    assert_eq!(rig.drain_opened(nurse), ["1"], "an acknowledgement on the lane counts for nothing");
}

#[test]
fn swapped_packet_ids_on_a_lane_lose_nothing() {
    let mut rig = Rig::ward();
    let (nurse, ticket) = reader_with_ticket(&mut rig);
    rig.subscribe(nurse, "ward/#", Q1);
    let (lane, bed) = (attach(&mut rig, &ticket), rig.login("bed"));
    rig.send_readings(bed, 0..2);
    let got = rig.take(lane);
    acknowledge(&mut rig, nurse, got[2].publish().id, &got[1]);
    assert!(rig.is_closed(nurse) && rig.is_closed(lane));
    assert_eq!(rig.refusals("lane_mark"), 1);
    let nurse = rig.login("nurse");
    assert_eq!(rig.drain_opened(nurse), numbers(0..2));
}

#[test]
fn an_unused_ticket_expires_with_its_connection() {
    let mut rig = Rig::ward();
    let (nurse, ticket) = reader_with_ticket(&mut rig);
    rig.wait_ms(31_000);
    assert!(rig.is_closed(nurse));
    let late = attach(&mut rig, &ticket);
    assert_eq!(rig.farewell(late), Some(Reason::NOT_AUTHORIZED));
}

fn ward_with_login() -> (Rig, Ed25519KeyPair) {
    let (mut rig, key) = (Rig::ward(), Ed25519KeyPair::from_seed_unchecked(&[5; 32]).unwrap());
    rig.change_principal("bed", |bed| bed.login_key = key.public_key().as_ref().try_into().ok());
    (rig, key)
}

fn ask(rig: &mut Rig, name: &str) -> (Client, [u8; 32]) {
    let method = list(&[Property::AuthMethod(login::METHOD)]);
    let properties = method.as_properties();
    let client = rig.dial(Connect { username: Some(name), properties, ..Connect::new(V5, "bed") });
    (client, challenge_in(&rig.next(client).unwrap()))
}

fn challenge_in(got: &Got) -> [u8; 32] {
    let Packet::Auth(auth) = got.packet() else { panic!("got {:?}", got.packet()) };
    auth.properties.auth_data().unwrap().try_into().unwrap()
}

fn prove(rig: &mut Rig, client: Client, key: &Ed25519KeyPair, challenge: &[u8; 32]) -> Reason {
    let signature = key.sign(&login::transcript("ward", "bed", challenge));
    auth(rig, client, Reason::CONTINUE_AUTHENTICATION, signature.as_ref()).reason()
}

fn auth(rig: &mut Rig, client: Client, reason: Reason, data: &[u8]) -> Got {
    let properties = list(&[Property::AuthMethod(login::METHOD), Property::AuthData(data)]);
    rig.send(client, Packet::Auth(Notice { reason, properties: properties.as_properties() }));
    rig.next(client).unwrap()
}

fn reader_with_ticket(rig: &mut Rig) -> (Client, String) {
    let asked = list(&[Property::SessionExpiry(60), Property::User((login::LANE, ""))]);
    let nurse = rig.dial_as(
        "nurse",
        Connect { properties: asked.as_properties(), ..Connect::new(V5, "nurse") },
    );
    let answer = rig.next(nurse).unwrap();
    assert_eq!(answer.connack().properties.user(login::LANE_PORT), Some("1883"));
    (nurse, answer.connack().properties.user(login::LANE_TICKET).unwrap().into())
}

fn attach(rig: &mut Rig, ticket: &str) -> Client {
    rig.dial(Connect {
        username: Some(login::LANE),
        password: Some(ticket.as_bytes()),
        ..Connect::new(V5, "")
    })
}

fn acknowledge(rig: &mut Rig, reader: Client, id: u16, seen: &Got) {
    let mark = hex::encode(ChannelEnvelope::parse(seen.publish().payload).unwrap().header.mark());
    let (properties, mut bytes) = (list(&[Property::User((login::MARK, &mark))]), Vec::new());
    Ack::new(AckKind::PubAck, id).encode_with(properties.as_properties(), &mut bytes).unwrap();
    rig.send_bytes(reader.id, &bytes);
}
