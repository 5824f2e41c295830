//! New settings while the broker runs.

use sealmq_broker::{Limits, Retention, Settings};
use sealmq_mqtt::*;

use crate::rig::*;

#[test]
fn a_client_keeps_the_limits_that_it_was_told() {
    let mut rig = Rig::open();
    let old = rig.connect("old");
    let limits = Limits { packet_bytes: 1000, ..Limits::default() };
    rig.core.reload(rig.now, Settings { limits, ..open_settings() }).unwrap();
    let new = rig.connect("new");
    assert_eq!(rig.publish(old, message("a", &[0; 2000], Q1)), Some(Reason::SUCCESS));
    assert_eq!(rig.publish(new, message("a", &[0; 2000], Q1)), Some(Reason::PACKET_TOO_LARGE));
}

#[test]
fn less_retention_shrinks_the_log_and_bad_settings_change_nothing() {
    let keep = |max_bytes| Settings {
        retention: Retention { max_bytes, ..Retention::default() },
        ..open_settings()
    };
    let mut rig = Rig::new(keep(1_000_000), Some(Default::default()));
    rig.publish_numbers("a", 0..10_000, Q1);
    assert!(rig.core.reload(rig.now, keep(1)).is_err());
    rig.wait_ms(1000);
    assert!(rig.status().log_bytes > 500_000);
    rig.core.reload(rig.now, keep(100_000)).unwrap();
    rig.wait_ms(1000);
    assert!(rig.status().log_bytes <= 100_000);
}
