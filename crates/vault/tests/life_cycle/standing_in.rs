//! Failover groups, and what a vault looks out for.

use sealmq_client::Credentials;
use sealmq_seal::Secret;
use sealmq_seal::wrap::WrappingKey;
use sealmq_vault::admin::{Command, Denied};
use sealmq_wire::access::Role;
use sealmq_wire::bulletin::{Health, Threat};
use sealmq_wire::envelope::Flags;
use sealmq_wire::heartbeat::Heartbeat;
use sealmq_wire::message::Ask;
use sealmq_wire::repair::{Resend, Want};
use sealmq_wire::{Refusal, SECOND, Suite, control};

use crate::common::*;

/// The authority, and two gateways that stand in for each other. The first has a device.
fn group() -> ([Node; 3], Credentials) {
    let mut cloud = Node::authority();
    let (home, standby) = (cloud.gateway("a"), cloud.gateway("b"));
    let mut nodes = [cloud, home, standby];
    settle(&mut nodes);
    let [cloud, home, _] = &mut nodes;
    let bed = home.enrolled_below(cloud, "bed1", Role::Device, "ward1/bed1/#");
    cloud.admin(Command::SetFailover(vec!["a".into(), "b".into()])).unwrap();
    settle(&mut nodes);
    (nodes, bed)
}

/// Lets a few seconds pass, and carries every message to each vault that it is for.
fn settle(nodes: &mut [Node]) {
    for _ in 0..4 {
        nodes.iter_mut().for_each(|node| node.wait(SECOND));
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for from in 0..nodes.len() {
                let is_for_vaults = |(topic, _): &mut (String, _)| !topic.contains("/to/");
                for (topic, payload) in
                    nodes[from].sent.extract_if(.., is_for_vaults).collect::<Vec<_>>()
                {
                    let takes = |(at, to): &(usize, &mut Node)| {
                        *at != from
                            && (topic.starts_with("hospital/")
                                || control::route(&topic, &to.name, &[]).vault)
                    };
                    nodes
                        .iter_mut()
                        .enumerate()
                        .filter(takes)
                        .for_each(|(_, to)| _ = to.send(&topic, &payload));
                    moved = true;
                }
            }
        }
    }
}

fn events(node: &mut Node) -> Vec<(Threat, u64)> {
    node.wait(SECOND);
    node.status().events.iter().map(|event| (event.kind, event.count)).collect()
}

fn sealed_now(node: &Node, bed: &Credentials, flags: Flags, payload: &[u8]) -> Vec<u8> {
    let mut envelope = [&[0; 32], payload, &[0; 16]].concat();
    let flags = flags.with(Flags::TRUSTED_TIME, true);
    sealer(&bed.secrets[0], TOPIC)
        .seal(Suite::default(), flags, node.now(), &mut envelope)
        .unwrap();
    envelope
}

#[test]
fn a_standby_takes_a_device_until_that_is_revoked_or_the_group_ends() {
    for revoke in [true, false] {
        let (mut nodes, bed) = group();
        assert_eq!(nodes[1].status().unshared, 0);
        nodes[2].restart();
        assert!(nodes[2].principals.contains_key("bed1"));
        assert!(nodes[2].send(TOPIC, &seal(&bed.secrets[0], TOPIC)).unwrap().is_some());
        assert_eq!(nodes[2].take("_sealmq/b/to/bed1/receipt").len(), 1);
        assert_eq!(nodes[0].send(TOPIC, &seal(&bed.secrets[0], TOPIC)), Err(Refusal::UnknownKey));

        let end = if revoke {
            Command::Revoke("bed1".into())
        } else {
            Command::SetFailover(vec!["b".into()])
        };
        nodes[0].admin(end).unwrap();
        settle(&mut nodes);
        nodes[2].restart();
        assert!(!nodes[2].principals.contains_key("bed1"));
        assert_eq!(nodes[2].send(TOPIC, &seal(&bed.secrets[0], TOPIC)), Err(Refusal::UnknownKey));
    }
}

#[test]
fn a_device_gets_its_next_secret_only_once_the_standby_holds_it() {
    let (mut nodes, bed) = group();
    nodes[1].admin(Command::Rotate(Some("bed1".into()))).unwrap();
    let wrapping = WrappingKey::from_seed(&Secret::from_bytes([1; 32])).public();
    let renew = Ask::Renew { epoch: 1, oldest: 1, wrapping };
    assert_eq!(nodes[2].ask(&bed, &renew), Err(Refusal::Forbidden));
    nodes[1].ask(&bed, &renew).unwrap();
    (0..10).for_each(|_| settle(&mut nodes[..2]));
    nodes[1].ask(&bed, &renew).unwrap();
    assert!(nodes[1].take("/bed1/secret").is_empty());
    let status = nodes[0].status();
    let health: Vec<_> = ["a", "b"]
        .map(|name| status.gateways.iter().find(|it| it.name == name).unwrap().health)
        .into();
    assert_eq!(health, [Health::Degraded, Health::Down]);

    (0..4).for_each(|_| settle(&mut nodes));
    nodes[1].ask(&bed, &renew).unwrap();
    assert_eq!(nodes[1].take("/bed1/secret").len(), 1);
    assert!(nodes[0].status().gateways.iter().all(|it| it.health == Health::Online));
}

#[test]
fn a_replayed_post_is_refused_after_a_restart_too() {
    let (mut nodes, _) = group();
    nodes[1].admin(Command::Rotate(Some("bed1".into()))).unwrap();
    nodes[1].wait(SECOND);
    let post = nodes[1].take("_sealmq/b/vault/a").pop().unwrap();
    assert_eq!(nodes[2].send("_sealmq/b/vault/a", &post), Ok(None));
    nodes[2].restart();
    assert_eq!(nodes[2].send("_sealmq/b/vault/a", &post), Err(Refusal::Stale));
}

#[test]
fn only_the_authority_groups_gateways_that_share_topics() {
    let ([mut cloud, mut home, _], _) = group();
    let group =
        |names: &[&str]| Command::SetFailover(names.iter().map(|it| it.to_string()).collect());
    cloud.enrolled("other", Role::Gateway, "ward2/#");
    assert!(matches!(home.admin(group(&["a", "b"])), Err(Denied::NotAuthority(_))));
    assert!(matches!(cloud.admin(group(&["a", "bed1"])), Err(Denied::NotGateway(..))));
    assert!(matches!(cloud.admin(group(&["a", "a"])), Err(Denied::GroupSize(_))));
    assert!(matches!(cloud.admin(group(&["a", "other"])), Err(Denied::GroupTopics(_))));
}

#[test]
fn a_copy_at_the_standby_is_noticed_and_a_move_there_is_not() {
    for (place, expected) in [([1; 8], vec![]), ([2; 8], vec![(Threat::TwoPlaces, 1)])] {
        let (mut nodes, bed) = group();
        for (at, place) in [(1, [1; 8]), (2, place), (1, [1; 8])] {
            let beat = Heartbeat {
                place,
                current: Default::default(),
                previous: Default::default(),
                interval: 5,
            };
            let envelope = sealed_now(&nodes[at], &bed, Flags::HEARTBEAT, &beat.to_bytes());
            nodes[at].send(TOPIC, &envelope).unwrap();
            (0..3).for_each(|_| settle(&mut nodes));
        }
        assert_eq!(events(&mut nodes[0]), expected);
    }
}

#[test]
fn a_device_that_leaves_its_baseline_is_noticed_and_backfill_is_not() {
    let mut node = Node::authority();
    let bed = node.enrolled("bed1", Role::Device, "ward1/bed1/#");
    let live = |node: &mut Node, len| {
        node.send(TOPIC, &sealed_now(node, &bed, Flags::NONE, &vec![0; len])).unwrap();
    };
    for _ in 0..40 {
        live(&mut node, 1000);
        node.wait(SECOND);
    }
    (0..200).for_each(|_| _ = node.send(TOPIC, &seal(&bed.secrets[0], TOPIC)).unwrap());
    assert_eq!(events(&mut node), []);
    (0..200).for_each(|_| live(&mut node, 1000));
    live(&mut node, 20_000);
    assert_eq!(events(&mut node), [(Threat::UnusualRate, 1), (Threat::UnusualSize, 1)]);
}

#[test]
fn a_flood_of_forgeries_makes_few_events_that_count_them_all() {
    let mut node = Node::authority();
    let bed = node.enrolled("bed1", Role::Device, "ward1/bed1/#");
    let mut forged = seal(&bed.secrets[0], TOPIC);
    forged[33] ^= 1;
    for _ in 0..15 {
        node.send_all(&[(TOPIC, &forged[..]); 100]);
        node.wait(SECOND);
    }
    assert!(node.send(TOPIC, &seal(&bed.secrets[0], TOPIC)).is_ok());
    (0..10).for_each(|_| node.wait(SECOND));
    assert_eq!(events(&mut node), [100, 1000, 400].map(|count| (Threat::BadTag, count)));
    assert_eq!(node.take("hospital/cloud/broker/security").len(), 3);
}

#[test]
fn a_reader_is_resent_only_its_own_topics() {
    let mut node = Node::authority();
    let reader = node.enrolled("station", Role::Reader, "ward1/#");
    let bed = node.enrolled("bed1", Role::Device, "ward1/bed1/#");
    let envelope = node.send(TOPIC, &seal(&bed.secrets[0], TOPIC)).unwrap().unwrap();
    let gateway = sealmq_wire::envelope::ChannelEnvelope::parse(&envelope).unwrap().header.gateway;
    let ask = |topic: &str| {
        let want =
            Want { topic: topic.into(), device: 1, stream: [0; 12], first: 0, last: 9, since: 0 };
        Ask::Resend(Resend { gateway, nonce: 1, wants: vec![want], survey: None })
    };
    assert_eq!(node.ask(&reader, &ask("ward2/bed1/ecg")), Err(Refusal::Forbidden));
    assert_eq!(node.ask(&bed, &ask(TOPIC)), Err(Refusal::Forbidden));
    assert!(node.orders.is_empty());
    assert_eq!((node.ask(&reader, &ask(TOPIC)), node.orders.len()), (Ok(()), 1));
}
