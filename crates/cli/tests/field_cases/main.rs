//! A hospital's bad day, on sites of real processes: the field cases L1 to L11, failover,
//! heartbeats, gap repair, intrusions and the drills.
//!
//! These tests mostly wait for the product's own timers, so more run at once than there are cores.

#[path = "../common/mod.rs"]
mod common;
mod drills;
mod failover;
mod heartbeats;
mod intrusion;
mod links;
mod stock_links;
mod support;

use libtest_mimic::{Arguments, Trial};

const AT_ONCE: usize = 12;

macro_rules! trials {
    ($($module:ident::$test:ident,)*) => {
        vec![$(Trial::test(concat!(stringify!($module), "::", stringify!($test)), || {
            $module::$test();
            Ok(())
        })),*]
    };
}

fn main() {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(AT_ONCE);
    // The longest come first. A test that is left out of this list is an unused function.
    let trials = trials![
        intrusion::no_recording_raises_an_event,
        intrusion::a_rate_or_size_outside_a_device_s_baseline_is_reported,
        drills::every_outage_s_control_fails,
        drills::a_short_soak_loses_nothing_and_measures_each_lasting_process,
        drills::every_outage_is_survived,
        drills::every_intruder_is_stopped_and_reported,
        drills::every_intruder_s_control_fails,
        heartbeats::a_gateway_is_down_after_two_missed_intervals,
        heartbeats::silence_is_reported_and_a_clean_close_is_not,
        failover::a_silent_gateway_is_left_and_returned_to,
        failover::a_killed_gateway_is_left_and_returned_to,
        stock_links::l8_an_acknowledgement_is_withheld_until_packet_ids_wrap,
        stock_links::l6_the_cloud_answers_pings_but_withholds_puback,
        links::l2_the_link_swallows_bytes_and_then_heals,
        intrusion::a_flood_of_bad_tags_makes_few_events_that_count_it_all,
        intrusion::one_identity_in_two_places_is_reported,
        failover::an_ambulance_sends_live_readings_and_alarms_before_eight_hours_of_backfill,
        stock_links::l11_mosquitto_drops_most_of_a_backlog_of_5000,
        heartbeats::a_dropped_tail_shows_and_is_repaired,
        failover::what_has_no_receipt_is_sent_again_and_read_once,
        failover::a_reader_on_the_ward_fails_over_too,
        failover::a_new_secret_is_used_only_once_the_standby_has_it,
        failover::a_revoked_device_is_refused_by_both_gateways_after_a_restart,
        heartbeats::a_full_disk_pushes_back_degrades_and_recovers,
        heartbeats::a_gap_is_repaired_through_our_broker,
        heartbeats::a_gap_is_repaired_through_mosquitto,
        intrusion::a_bad_tag_a_replay_and_a_forbidden_topic_are_each_reported,
        intrusion::guesses_are_reported_and_throttled_and_the_real_device_gets_in,
        links::l1_the_uplink_is_down_for_5000_readings,
        links::l3_a_value_is_retained_and_the_uplink_flaps,
        links::l4_the_link_drops_between_a_message_and_its_acknowledgement,
        stock_links::l5_thirty_disconnects_each_with_a_full_window,
        links::l7_sequences_arrive_as_1_2_5_3_4_4,
        stock_links::l9_two_nodes_are_bridged_both_ways,
        links::l10_a_retained_value_is_cleared_while_the_uplink_is_down,
        links::the_proxy_delays_and_limits_bandwidth,
        drills::an_interrupted_drill_leaves_nothing_behind,
        drills::the_table_shows_the_counts_the_technique_and_the_event,
        drills::bad_arguments_are_refused,
    ];
    libtest_mimic::run(&arguments, trials).exit();
}
