//! What the broker tells its vault may be an attack, and what it does not.

use std::net::Ipv4Addr;

use sealmq_broker::Transport;
use sealmq_mqtt::*;
use sealmq_wire::bulletin::Threat;
use sealmq_wire::report::{MAX_SIGHTINGS, Sighting};

use crate::rig::*;
use crate::site::*;

const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

fn sighting(kind: Threat, identity: Option<u32>, count: u64) -> Sighting {
    Sighting { kind, identity, address: Some(Ipv4Addr::LOCALHOST.into()), count }
}

fn guess(rig: &mut Rig) -> Client {
    rig.dial(Connect { username: Some("bed"), password: Some(b"guess"), ..Connect::new(V5, "") })
}

/// The bed connects, says hello and sends these.
fn visit(rig: &mut Rig, sequences: &[u32]) -> Client {
    let bed = rig.login("bed");
    rig.publish(bed, message("_sealmq/ward/vault/bed", &hello(0), Q0));
    sequences.iter().for_each(|sequence| rig.send_sample(bed, Sample::at(*sequence)));
    bed
}

fn second_process(rig: &mut Rig) -> Client {
    let client = rig.dial_as("bed", Connect::new(V5, "bed/2"));
    assert_eq!(rig.next(client).unwrap().reason(), Reason::SUCCESS);
    client
}

fn ping_for(rig: &mut Rig, clients: &[Client], seconds: u32) {
    for _ in 0..seconds {
        rig.wait_ms(1000);
        clients.iter().for_each(|client| rig.send(*client, Packet::PingReq));
    }
}

#[test]
fn guesses_are_reported_and_slowed_and_the_real_device_is_not() {
    let mut rig = Rig::ward();
    let guessers: Vec<_> = (0..20).map(|_| guess(&mut rig)).collect();
    assert_eq!(guessers.iter().filter(|it| rig.is_closed(**it)).count(), 5);
    assert_eq!(rig.refusals("throttled"), 15);
    let bed = rig.login("bed");
    rig.send_readings(bed, 0..1);
    assert_eq!(rig.sightings(), [sighting(Threat::GuessedLogin, Some(1), 20)]);
    assert!(!rig.is_closed(guessers[19]));
    rig.wait_ms(1000);
    assert_eq!(rig.farewell(guessers[19]), Some(Reason::NOT_AUTHORIZED));

    rig.wait_ms(60_000);
    let later = guess(&mut rig);
    assert!(rig.is_closed(later));
}

#[test]
fn a_probe_is_no_guess_and_a_revoked_member_is_one_only_now_and_then() {
    let mut rig = Rig::ward();
    let probe = rig.accept(Transport::Tls, V5);
    rig.vanish(probe);
    rig.accept(Transport::Plain, V5);
    rig.wait_ms(40_000);
    assert_eq!(rig.sightings(), []);
    for _ in 0..100 {
        rig.dial_as("revoked", Connect::new(V5, ""));
        rig.wait_ms(2000);
    }
    assert_eq!(rig.sightings(), [sighting(Threat::GuessedLogin, None, 1)]);

    for _ in 0..3 {
        let foreign = rig.accept(Transport::Tls, V5).id;
        rig.core.distrusted(rig.now, foreign, false);
    }
    let ticket = Connect {
        username: Some(sealmq_wire::login::LANE),
        password: Some(b"00"),
        ..Connect::new(V5, "")
    };
    rig.dial(ticket);
    assert_eq!(rig.sightings(), [sighting(Threat::GuessedLogin, None, 4)]);
}

#[test]
fn a_flood_from_many_addresses_fits_one_report_and_is_all_counted() {
    let mut rig = Rig::ward();
    for host in 0..200 {
        rig.address = Ipv4Addr::new(127, 0, 1, host);
        guess(&mut rig);
    }
    let sightings = rig.sightings();
    assert!(sightings.len() <= MAX_SIGHTINGS);
    assert_eq!(sightings.iter().map(|it| it.count).sum::<u64>(), 200);
}

#[test]
fn forbidden_topics_are_reported_unless_the_vault_judges_them() {
    let mut rig = Rig::ward();
    let (bed, pump) = (rig.login("bed"), rig.login("pump"));
    rig.subscribe(bed, "#", Q0);
    rig.publish(bed, message("ward/x", &reading(0, "?"), Q1));
    rig.publish(pump, message("pharmacy/x", b"x", Q1));
    assert_eq!(rig.sightings(), [1, 3].map(|id| sighting(Threat::ForbiddenTopic, Some(id), 1)));
}

#[test]
fn two_addresses_are_two_places_only_while_both_are_active() {
    let mut rig = Rig::ward();
    let (first, beside) = (rig.login("bed"), second_process(&mut rig));
    ping_for(&mut rig, &[first, beside], 15);
    rig.vanish(beside);
    rig.address = ELSEWHERE;
    let moved = second_process(&mut rig);
    ping_for(&mut rig, &[moved], 15);
    assert_eq!(rig.sightings(), []);
    ping_for(&mut rig, &[first, moved], 15);
    let address = Some(ELSEWHERE.into());
    assert_eq!(rig.sightings(), [Sighting { address, ..sighting(Threat::TwoPlaces, Some(1), 1) }]);
}

#[test]
fn a_fight_over_one_session_is_two_places_and_reconnecting_is_not() {
    let mut rig = Rig::ward();
    for _ in 0..30 {
        let bed = rig.login("bed");
        rig.vanish(bed);
    }
    for _ in 0..30 {
        rig.login("bed");
        rig.wait_ms(4000);
    }
    assert_eq!(rig.sightings(), []);
    for _ in 0..6 {
        rig.login("bed");
        rig.wait_ms(100);
    }
    assert_eq!(rig.sightings(), [sighting(Threat::TwoPlaces, Some(1), 1)]);
}

#[test]
fn a_duplicate_is_a_replay_unless_a_new_connection_explains_it() {
    let mut rig = Rig::ward();
    visit(&mut rig, &[0, 1, 2]);
    visit(&mut rig, &[1, 2, 3]);
    rig.restart();
    let bed = visit(&mut rig, &[2, 3, 4]);
    assert_eq!(rig.sightings(), []);

    rig.publish(bed, message("_sealmq/ward/vault/bed", &hello(1), Q0));
    [3, 4].into_iter().for_each(|sequence| rig.send_sample(bed, Sample::at(sequence)));
    let mute = second_process(&mut rig);
    rig.send_sample(mute, Sample::at(0));
    assert_eq!(rig.sightings(), [sighting(Threat::Replay, Some(1), 3)]);
}

#[test]
fn an_old_connections_last_bytes_are_no_replay() {
    let mut rig = Rig::ward();
    let (old, new) = (visit(&mut rig, &[0]), second_process(&mut rig));
    rig.publish(new, message("_sealmq/ward/vault/bed", &hello(1), Q0));
    for (bed, sequence) in [(old, 1), (new, 0), (new, 1), (new, 2), (old, 2)] {
        rig.send_sample(bed, Sample::at(sequence));
    }
    assert_eq!(rig.sightings(), []);
}
