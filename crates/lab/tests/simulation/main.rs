//! A device, a ward, a cloud and a reader in one thread. A seed picks what happens next: bytes cross
//! a link in any pieces, a sync finishes, a link breaks, or a part dies, with or without a power cut
//! that drops what it had not synced.

#[path = "../../../vault/tests/common/mod.rs"]
mod common;
mod world;

use std::collections::BTreeSet;

use world::World;

const SEEDS: u64 = 150;
const STEPS: usize = 6000;

#[test]
fn every_message_with_a_receipt_arrives_once_and_in_order() {
    let seeds = std::env::var("SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let (mut confirmed, mut faults, mut duplicates) = (0, 0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..STEPS {
            match fastrand::u32(..1000) {
                0..12 => world.fault(),
                12..100 => world.publish(),
                _ => world.step(),
            }
        }
        world.publish();
        world.settle();

        // `kept` is what the reader's application still has: what it was handed before a commit.
        assert!(
            world.kept.is_sorted_by(|a, b| a < b),
            "a duplicate or a reordering: {:?}",
            world.kept
        );
        let kept = BTreeSet::from_iter(world.kept.iter().copied());
        assert_eq!(
            Vec::from_iter(world.confirmed.difference(&kept)),
            [&0; 0],
            "these had receipts"
        );
        assert_eq!(
            Vec::from_iter(world.written.difference(&kept)),
            [&0; 0],
            "these were spooled, with no power cut"
        );
        (confirmed, faults, duplicates) = (
            confirmed + world.confirmed.len(),
            faults + world.faults,
            duplicates + world.duplicates,
        );
    }
    println!("{confirmed} receipts, {faults} faults, {duplicates} resends dropped by the reader");
    assert!(confirmed as u64 > 300 * seeds && faults > 50 * seeds && duplicates > seeds);
}
