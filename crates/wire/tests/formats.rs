//! Topics, range sets and parsers against simple models.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sealmq_wire::control::{self, Route};
use sealmq_wire::envelope::{ChannelEnvelope, DeviceHeader};
use sealmq_wire::link::{self, OpenFrame, Output, Verdict};
use sealmq_wire::ranges::Ranges;
use sealmq_wire::topic::{self, TopicError};
use sealmq_wire::{FormatError, Refusal, versioned};

fn filter() -> impl Strategy<Value = String> {
    "((a|b|\\+)/){0,3}(a|b|\\+|#)"
}

/// Every topic of up to five levels, with a third letter that no filter names.
fn universe() -> Vec<String> {
    let mut topics: Vec<String> = ["a", "b", "c"].map(String::from).into();
    for index in 0..3 + 9 + 27 + 81 {
        topics.extend(["a", "b", "c"].map(|level| format!("{}/{level}", topics[index])));
    }
    topics
}

#[test]
fn bad_topics_and_filters_name_their_fault() {
    assert_eq!(topic::check_name("ward/+"), Err(TopicError::Wildcard));
    assert_eq!(topic::check_filter(""), Err(TopicError::Empty));
    assert_eq!(topic::check_filter("a/#/b"), Err(TopicError::MisplacedWildcard));
    assert_eq!(topic::check_filter("a/b+"), Err(TopicError::MisplacedWildcard));
    assert_eq!(topic::check_filter("a\nb"), Err(TopicError::ControlCharacter));
    assert_eq!(topic::check_filter("_sealmq/#"), Err(TopicError::Reserved));
    assert_eq!(topic::check_filter(&"a/".repeat(40)), Err(TopicError::TooLong));
    assert!(
        topic::covers("a/#", "a")
            && !topic::covers("#", "$SYS/x")
            && !topic::covers("+/#", control::POLICY)
    );
}

#[test]
fn control_messages_go_towards_their_node() {
    let route = |topic| control::route(topic, "floor", &["ward".into()]);
    assert_eq!(route("_sealmq/floor/vault/bed"), Route { vault: true, publish: false, up: false });
    assert_eq!(route("_sealmq/ward/vault/x"), Route { vault: false, publish: true, up: false });
    assert_eq!(route("_sealmq/cloud/to/x/view"), Route { vault: false, publish: true, up: true });
    assert_eq!(route(control::POLICY), Route { vault: true, publish: true, up: false });
}

#[test]
fn link_frames_round_trip_and_a_long_one_is_refused_from_its_length() {
    let outputs = [
        Output::Verdict(Verdict::Sealed(b"envelope")),
        Output::Verdict(Verdict::Refused(Refusal::BadTag)),
        Output::Publish { topic: "t", payload: b"p", retain: true, expiry: 9 },
        Output::Receipt { topic: "r", payload: b"" },
        Output::Access(Box::default()),
    ];
    let mut bytes = Vec::new();
    let frame = OpenFrame::begin(&mut bytes);
    outputs.iter().for_each(|output| output.put(&mut bytes));
    frame.end(&mut bytes);
    assert_eq!(link::frame(&bytes[..bytes.len() - 1], 100), Ok(None));
    assert_eq!(link::frame(&bytes[..4], 10), Err(FormatError::Malformed));
    let (mut items, _) = link::frame(&bytes, 100).unwrap().unwrap();
    assert_eq!(outputs.clone().map(|_| Output::take(&mut items).unwrap()), outputs);
}

#[test]
fn a_later_version_is_named() {
    assert_eq!(versioned::decode::<u8>(&[2, 0]), Err(FormatError::Version(2)));
    assert_eq!(DeviceHeader::parse(&[0x21; 60]), Err(FormatError::Version(0x21)));
    assert_eq!(ChannelEnvelope::parse(&[0x22; 200]).err(), Some(FormatError::Version(0x22)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn filters_relate_as_their_topics_do(a in filter(), b in filter()) {
        let matched = |filter: &str| -> BTreeSet<_> { universe().into_iter().filter(|it| topic::covers(filter, it)).collect() };
        prop_assert!(!topic::covers(&a, &b) || matched(&b).is_subset(&matched(&a)));
        prop_assert_eq!(topic::overlaps(&a, &b), !matched(&a).is_disjoint(&matched(&b)));
    }

    #[test]
    fn ranges_are_a_set(numbers in prop::collection::vec(prop_oneof![0..40u32, u32::MAX - 3..], 0..80)) {
        let (mut ranges, mut model) = (Ranges::default(), BTreeSet::new());
        for number in numbers {
            prop_assert_eq!(ranges.insert(number), model.insert(number));
        }
        prop_assert!(ranges.runs().flatten().eq(model));
        prop_assert!(ranges.gaps().all(|gap| !gap.is_empty()));
    }
}
