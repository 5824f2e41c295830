//! The vault, fed by a hostile broker.

#[path = "../../crates/vault/tests/common/mod.rs"]
mod common;

use std::cell::RefCell;

use common::{Node, Seeded, TOPIC};
use sealmq_client::sans_io::Enrolment;
use sealmq_vault::admin::NewMember;
use sealmq_wire::access::Role;
use sealmq_wire::hello::Hello;
use sealmq_wire::message::Ask;
use sealmq_wire::report::{self, Report};
use sealmq_wire::{bulletin, control, versioned};

type Item = (String, Vec<u8>);

thread_local! {
    static SITE: RefCell<(Node, Vec<Item>, [sealmq_client::Credentials; 3])> = RefCell::new(site());
}

/// The input changes a genuine item, or is a member's signed request. The vault must answer each,
/// stay up, and reseal nothing that was changed.
pub fn items(bytes: &[u8]) {
    let [which, at, changes @ ..] = bytes else { return };
    SITE.with_borrow_mut(|(node, genuine, members)| {
        if let Some((topic, original)) = genuine.get(usize::from(*which)) {
            let mut payload = original.clone();
            payload
                .iter_mut()
                .skip((*at).into())
                .zip(changes)
                .for_each(|(byte, change)| *byte ^= change);
            assert!(!matches!(node.send(topic, &payload), Ok(Some(_))) || payload == *original);
        } else if let Ok(ask) = versioned::decode::<Ask>(changes) {
            _ = node.ask(&members[usize::from(*at) % 3], &ask);
        } else {
            assert!(!matches!(
                node.send(&genuine[usize::from(*at) % genuine.len()].0, changes),
                Ok(Some(_))
            ));
        }
        node.sent.clear();
        node.orders.clear();
    });
}

fn site() -> (Node, Vec<Item>, [sealmq_client::Credentials; 3]) {
    fastrand::seed(1);
    let mut node = Node::authority();
    let members = [("bed1", Role::Device), ("station", Role::Reader), ("ward", Role::Gateway)]
        .map(|(name, role)| node.enrolled(name, role, "ward1/#"));
    let secret = &members[0].secrets[0];
    let genuine = vec![
        (TOPIC.into(), common::seal(secret, TOPIC)),
        (
            control::request("cloud", "bed1"),
            Hello { device: secret.device, epoch: 1, nonce: [0; 16] }.to_bytes().into(),
        ),
        Enrolment::new(node.invite(NewMember::new("bed2", Role::Device, &[TOPIC])), &mut Seeded)
            .request(),
        (control::POLICY.into(), node.take(control::POLICY).remove(0)),
        (report::TOPIC.into(), versioned::encode(&Report::default())),
        (bulletin::topic("ward", bulletin::STATUS), node.take("/broker/status").remove(0)),
    ];
    (node, genuine, members)
}
