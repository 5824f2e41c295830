//! The copies of a reading that the vault seals for single readers.

use sealmq_broker::{ConnId, Limits, Settings};
use sealmq_mqtt::*;
use sealmq_wire::envelope::{Flags, Origin};
use sealmq_wire::link::{Output, Verdict};

use crate::rig::*;
use crate::site::*;

/// A ward whose vault the test speaks for, and a nurse who takes copies.
fn ward(limits: Limits) -> (Rig, ConnId, Client) {
    let mut rig = Rig::node("ward", Settings { limits, ..sealed_settings() }, false);
    let nurse = rig.login("nurse");
    rig.subscribe(nurse, "_sealmq/ward/to/nurse/#", Q1);
    let vault = rig.vault.take().unwrap().conn;
    (rig, vault, nurse)
}

/// The retained copy of an item of `ward/p`, and then its verdict.
fn answer(text: &str) -> [Vec<u8>; 2] {
    let origin = Origin { device: 3, stream: [2; 12], sequence: 0 };
    let sealed = envelope(WARD, origin, Flags::RETAIN, text.as_bytes());
    let topic = "_sealmq/ward/to/nurse/data/7/ward/p";
    let copy = Output::Publish { topic, payload: &sealed, retain: true, expiry: 0 };
    [frame(&[copy]), frame(&[Output::Verdict(Verdict::Sealed(&sealed))])]
}

#[test]
fn a_duplicates_copies_are_dropped_and_a_clear_takes_the_copies_too() {
    let (mut rig, vault, nurse) = ward(Limits::default());
    let pump = rig.login("pump");
    for text in ["once", "twice"] {
        rig.publish(pump, retained("ward/p", b"x", Q0));
        rig.send_bytes(vault, &answer(text).concat());
    }
    assert_eq!((rig.drain_opened(nurse), rig.status().retained), (vec!["once".into()], 2));
    rig.publish(pump, retained("ward/p", b"", Q1));
    assert_eq!(rig.status().retained, 0);
}

#[test]
fn a_copy_does_not_outlive_a_clear_that_follows_it() {
    let (mut rig, vault, _) = ward(Limits::default());
    let pump = rig.login("pump");
    rig.publish(pump, retained("ward/p", b"x", Q0));
    rig.publish(pump, retained("ward/p", b"", Q0));
    rig.send_bytes(vault, &answer("x").concat());
    assert_eq!(rig.status().retained, 0);
}

#[test]
fn copies_count_towards_the_retained_limit() {
    let (mut rig, vault, _) = ward(Limits { retained_values: 1, ..Limits::default() });
    let pump = rig.login("pump");
    rig.publish(pump, retained("ward/p", b"x", Q0));
    rig.send_bytes(vault, &answer("x").concat());
    assert_eq!((rig.status().retained, rig.status().counters.not_retained), (1, 1));
}

#[test]
fn a_wills_copies_are_not_delivered_at_login() {
    let (mut rig, vault, nurse) = ward(Limits::default());
    let will = Will {
        topic: "ward/p",
        payload: b"x",
        qos: Q1,
        retain: false,
        properties: Properties::NONE,
    };
    let pump = rig.dial_as("pump", Connect { will: Some(will), ..Connect::new(V5, "pump") });
    rig.send_bytes(vault, &answer("at login").concat());
    rig.vanish(pump);
    rig.send_bytes(vault, &answer("when it fired").concat());
    assert_eq!(rig.drain_opened(nurse), ["when it fired"]);
}
