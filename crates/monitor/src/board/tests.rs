use sealmq_client::Origin;
use sealmq_signals::{Frame, Sampling, SimulatedPatient};

use super::alarm::State::{Acknowledged, Active, Latched};
use super::*;
use crate::reading::{Interpreter, Vital};
use crate::time::{DAY, Millis};

const BED: &str = "ward1/bed1";

/// A board with a pretend clock.
struct Ward {
    board: Board,
    now: Now,
    interpreter: Interpreter,
}

impl Ward {
    fn new() -> Self {
        let now = Now { steady: Duration::from_secs(100), wall: 1_800_000_000_000_000 };
        let mut board = Board::new(now, Vec::new(), Alarms::default(), Limits::default());
        board.set_problem(now, None);
        Self { board, now, interpreter: Interpreter::default() }
    }

    fn send(&mut self, signal: &str, payload: impl AsRef<[u8]>, live: bool) {
        self.send_as("monitor-1", &format!("{BED}/{signal}"), payload, live);
    }

    fn send_as(&mut self, device: &str, topic: &str, payload: impl AsRef<[u8]>, live: bool) {
        let arrival = Arrival {
            origin: Origin { device: 1, stream: [0; 12], sequence: 0 },
            topic: topic.into(),
            device: device.into(),
            gateway: "east".into(),
            time: time::from_micros(self.now.wall),
            trusted_time: true,
            live,
            attested: false,
            payload: payload.as_ref().into(),
        };
        self.board.take(self.now, &arrival, self.interpreter.read(&arrival));
    }

    /// Sends a value each second.
    fn hold(&mut self, signal: &str, value: &str, seconds: u32) {
        for _ in 0..seconds {
            self.send(signal, value, true);
            self.wait(1);
        }
    }

    /// Two devices send a value each second, unless it is empty.
    fn hold_both(&mut self, signal: &str, values: [&str; 2], seconds: u32) {
        for _ in 0..seconds {
            for (device, value) in ["a", "b"].into_iter().zip(values).filter(|it| !it.1.is_empty())
            {
                self.send_as(device, &format!("{BED}/{signal}"), value, true);
            }
            self.wait(1);
        }
    }

    fn shown(&self, vital: Vital) -> Option<f64> {
        self.board.beds[BED].shown()[&vital].value
    }

    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now.steady += Duration::from_secs(1);
            self.now.wall += 1_000_000;
            self.board.tick(self.now);
        }
    }

    fn step_clock(&mut self, by: Millis) {
        self.now.wall = self.now.wall.wrapping_add_signed(by * 1000);
    }

    fn alarms(&self) -> Vec<(Kind, Priority, alarm::State)> {
        self.board.alarms.iter().map(|it| (it.kind, it.priority, it.state)).collect()
    }

    fn acknowledge(&mut self) {
        let id = self.board.alarms.iter().next().unwrap().id;
        self.board.acknowledge(self.now, id, "ada").unwrap();
    }

    fn state(&self) -> State {
        self.board.beds[BED].state()
    }
}

#[test]
fn an_alarm_waits_out_its_delay_rises_and_latches() {
    let mut ward = Ward::new();
    ward.hold("hr", "130", 4);
    ward.hold("hr", "80", 1);
    ward.hold("hr", "130", 4);
    assert_eq!(ward.alarms(), []);
    ward.hold("hr", "130", 1);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::Medium, Active)]);
    ward.acknowledge();
    ward.hold("hr", "160", 4);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::Medium, Acknowledged)]);
    ward.hold("hr", "160", 1);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::High, Active)]);
    ward.hold("hr", "130", 3);
    ward.hold("hr", "80", 60);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::High, Latched)]);
    ward.acknowledge();
    ward.hold("hr", "130", 6);
    ward.hold("hr", "80", 1);
    assert_eq!(ward.alarms(), []);
}

#[test]
fn a_beds_limits_outrank_its_wards_except_in_what_latches() {
    let mut ward = Ward::new();
    for (place, limits) in [
        ("ward1", r#"{"hr": {"high": 100, "latching": "all"}}"#),
        (BED, r#"{"hr": {"high": 140, "delay_s": 0, "priority": "low", "latching": "none"}}"#),
    ] {
        ward.board.set_limits(ward.now, place.into(), serde_json::from_str(limits).unwrap());
    }
    ward.hold("hr", "140", 10);
    assert_eq!(ward.alarms(), []);
    ward.hold("hr", "141", 1);
    ward.hold("hr", "80", 1);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::Low, Latched)]);
}

#[test]
fn an_alarm_whose_readings_stop_stays_and_silence_joins_it() {
    let mut ward = Ward::new();
    ward.hold("spo2", "88", 6);
    ward.wait(6);
    assert_eq!(ward.state(), State::Stale);
    let both = [(Kind::Limit, Priority::Medium, Latched), (Kind::Silent, Priority::Medium, Active)];
    assert_eq!(ward.alarms(), both);
    ward.send("spo2", "60", false);
    assert_eq!((ward.state(), ward.alarms()), (State::Backfill, both.into()));
    ward.hold("spo2", "97", 1);
    assert_eq!((ward.state(), ward.alarms()), (State::Live, both[..1].into()));
}

#[test]
fn backfill_raises_nothing_even_within_a_live_message() {
    let mut ward = Ward::new();
    for _ in 0..10 {
        ward.send("hr", "200", false);
        ward.send("hr", "0", false);
        ward.send("vitals", r#"[{"n": "hr", "v": 200, "t": -30}]"#, true);
        ward.wait(1);
    }
    assert_eq!((ward.state(), ward.alarms()), (State::Backfill, vec![]));
}

#[test]
fn one_zero_or_missing_value_shows_as_a_sensor_that_is_off() {
    for value in ["0", "NaN", r#"[{"n": "hr", "v": null}]"#] {
        let mut ward = Ward::new();
        ward.hold("hr", value, 1);
        assert_eq!(ward.state(), State::SensorOff);
        ward.hold("hr", "70", 3);
        assert_eq!(ward.alarms(), [(Kind::SensorOff, Priority::Medium, Active)]);
        ward.hold("hr", "70", 1);
        assert_eq!(ward.alarms(), []);
    }
}

#[test]
fn slow_signals_are_not_stale_between_readings_and_a_cuff_keeps_no_bed_live() {
    let mut ward = Ward::new();
    ward.send("sys", "120", true);
    for _ in 0..5 {
        ward.send("hr", "70", true);
        ward.send("sys", "NaN", true);
        ward.wait(60);
        assert_eq!(ward.alarms(), []);
    }
    assert_eq!(ward.state(), State::Live);
    ward.wait(100);
    assert_eq!((ward.state(), ward.alarms()[0].0), (State::Stale, Kind::Silent));
}

#[test]
fn a_step_of_the_wall_clock_raises_nothing_and_hurries_nothing() {
    let (mut ward, mut patient) = (Ward::new(), SimulatedPatient::new(1, 1));
    for step in [0, DAY, 0, -DAY, 0] {
        ward.step_clock(step);
        for _ in 0..3 {
            ward.wait(1);
            ward.send("signals", patient.next_frame().as_bytes(), true);
            assert_eq!((ward.state(), ward.alarms()), (State::Live, vec![]));
        }
    }
    let mut ward = Ward::new();
    ward.hold("hr", "160", 5);
    ward.step_clock(DAY);
    let overdue = |ward: &mut Ward| {
        ward.board.alarms.overdue(ward.now, |_| Some(Duration::from_secs(60))).len()
    };
    assert_eq!(overdue(&mut ward), 0);
    ward.hold("hr", "160", 60);
    assert_eq!([overdue(&mut ward), overdue(&mut ward)], [1, 0]);
}

#[test]
fn gaps_gateways_and_the_monitors_own_link_raise_technical_alarms() {
    let mut ward = Ward::new();
    ward.hold("hr", "70", 3);
    ward.board.set_gap(ward.now, "ward1/bed1/hr", "monitor-1", [1; 12], true);
    assert_eq!(
        (ward.state(), ward.alarms()),
        (State::Gap, vec![(Kind::Gap, Priority::Low, Active)])
    );
    ward.board.set_gap(ward.now, "ward1/bed1/hr", "monitor-1", [1; 12], false);
    assert_eq!((ward.state(), ward.alarms()), (State::Live, vec![]));

    for (health, priority) in [(Health::Down, Priority::High), (Health::Degraded, Priority::Low)] {
        ward.board.set_gateway(ward.now, "east", health);
        assert_eq!(ward.alarms(), [(Kind::Gateway, priority, Active)]);
    }
    assert_eq!(ward.board.alarms.iter().next().unwrap().wards.to_string(), "ward1");
    ward.board.set_gateway(ward.now, "east", Health::Online);

    ward.board.set_problem(ward.now, Some("the link is down".into()));
    ward.wait(60);
    assert_eq!(
        (ward.state(), ward.alarms()),
        (State::Stale, vec![(Kind::Monitor, Priority::High, Active)])
    );
    ward.board.set_problem(ward.now, None);
    ward.wait(10);
    assert_eq!(ward.alarms(), []);
    ward.wait(10);
    assert_eq!(ward.alarms(), [(Kind::Silent, Priority::Medium, Active)]);
}

#[test]
fn a_bed_that_does_not_come_back_after_a_restart_is_missed() {
    let mut ward = Ward::new();
    ward.board = Board::new(ward.now, vec![BED.into()], Alarms::default(), Limits::default());
    ward.board.set_problem(ward.now, None);
    ward.wait(15);
    assert_eq!(ward.alarms(), [(Kind::Silent, Priority::Medium, Active)]);
    ward.hold("hr", "70", 1);
    assert_eq!(ward.alarms(), []);
}

#[test]
fn a_bed_that_only_ever_sends_old_readings_is_missed() {
    let mut ward = Ward::new();
    ward.hold("vitals", r#"[{"n": "hr", "v": 20, "t": -11}]"#, 60);
    assert_eq!(ward.alarms(), [(Kind::Silent, Priority::Medium, Active)]);
}

#[test]
fn an_acknowledged_alarm_does_not_cover_the_opposite_condition() {
    let mut ward = Ward::new();
    ward.hold("hr", "160", 5);
    ward.acknowledge();
    ward.hold("hr", "25", 1);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::High, Active)]);
    assert_eq!(ward.board.alarms.iter().next().unwrap().text, "HR 25 below 40");
}

#[test]
fn no_heart_rate_beside_a_live_ecg_is_a_high_alarm() {
    let mut ward = Ward::new();
    ward.send("signals", SimulatedPatient::new(1, 1).next_frame().as_bytes(), true);
    ward.hold("hr", "0", 1);
    assert_eq!(ward.alarms(), [(Kind::SensorOff, Priority::High, Active)]);
}

#[test]
fn a_link_that_keeps_dropping_briefly_raises_its_alarm() {
    let mut ward = Ward::new();
    ward.hold("hr", "70", 3);
    for problem in [Some("down"), None, Some("down")] {
        ward.board.set_problem(ward.now, problem.map(String::from));
        ward.wait(3);
    }
    assert_eq!(ward.alarms(), [(Kind::Monitor, Priority::High, Active)]);
}

#[test]
fn each_of_two_devices_that_send_one_vital_is_watched_and_the_worse_is_shown() {
    for values in [["97", "88"], ["88", "97"]] {
        let mut ward = Ward::new();
        ward.hold_both("spo2", ["97", "97"], 3);
        ward.hold_both("spo2", values, 5);
        assert_eq!(ward.alarms(), [(Kind::Limit, Priority::Medium, Active)]);
        assert_eq!(ward.shown(Vital::Spo2), Some(88.0));
        ward.hold_both("spo2", ["96", "97"], 1);
        assert_eq!((ward.alarms(), ward.shown(Vital::Spo2)), (vec![], Some(96.0)));
    }
    let mut ward = Ward::new();
    ward.hold_both("hr", ["130", "80"], 5);
    ward.acknowledge();
    ward.hold_both("hr", ["130", "45"], 5);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::Medium, Active)]);
}

#[test]
fn one_of_two_devices_that_stops_is_missed_and_one_that_was_replaced_is_not() {
    let mut ward = Ward::new();
    ward.hold_both("spo2", ["97", "88"], 6);
    ward.hold_both("spo2", ["97", ""], 6);
    let both = [(Kind::Limit, Priority::Medium, Latched), (Kind::Silent, Priority::Medium, Active)];
    assert_eq!(ward.alarms(), both);

    let mut ward = Ward::new();
    ward.hold_both("spo2", ["97", ""], 3);
    ward.hold_both("spo2", ["", "95"], 10);
    assert_eq!((ward.alarms(), ward.shown(Vital::Spo2)), (vec![], Some(95.0)));
    ward.hold_both("temp", ["39.5", ""], 1);
    ward.hold_both("spo2", ["", "95"], 300);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::Medium, Active)]);
    ward.hold_both("temp", ["", "37"], 1);
    assert_eq!((ward.alarms(), ward.shown(Vital::Temp)), (vec![], Some(37.0)));
}

#[test]
fn a_sensor_is_off_only_when_no_other_device_measures_its_vital() {
    let mut ward = Ward::new();
    ward.hold_both("spo2", ["0", "97"], 10);
    assert_eq!((ward.alarms(), ward.shown(Vital::Spo2)), (vec![], Some(97.0)));
    ward.hold_both("spo2", ["0", "0"], 1);
    assert_eq!(ward.alarms(), [(Kind::SensorOff, Priority::Medium, Active)]);
}

#[test]
fn a_probe_and_a_thermometer_do_not_stand_in_for_each_other() {
    let mut ward = Ward::new();
    ward.hold_both("temp", ["36.5", ""], 5);
    ward.hold_both("temp", ["36.5", "39.5"], 1);
    ward.hold_both("temp", ["36.5", ""], 200);
    assert_eq!(ward.alarms(), [(Kind::Limit, Priority::Medium, Active)]);

    let mut ward = Ward::new();
    ward.hold_both("temp", ["36.5", ""], 5);
    ward.hold_both("temp", ["0", "37"], 1);
    ward.hold_both("temp", ["0", ""], 20);
    assert_eq!(ward.alarms(), [(Kind::SensorOff, Priority::Low, Active)]);
}

#[test]
fn another_device_s_unused_socket_does_not_hide_a_counted_heart_rate() {
    let (mut ward, beat) =
        (Ward::new(), Vec::from_iter((0..250).map(|at: i32| 0.max(200 - 40 * (at - 100).abs()))));
    for second in 0..20 {
        let (mut frame, first_index) = (Frame::builder(), 250 * second);
        frame.digital(
            "II",
            "mV",
            Sampling { rate_hz: 250.0, first_index, gain: 200.0, baseline: 0 },
            &beat,
        );
        ward.send("ecg", frame.finish().unwrap().as_bytes(), true);
        ward.hold_both("hr", ["0", ""], 1);
    }
    assert!(ward.shown(Vital::Hr).is_some_and(|rate| (rate - 60.0).abs() < 2.0));
}

#[test]
fn one_device_cannot_take_every_place_on_the_board() {
    let mut ward = Ward::new();
    for bed in 0..=MAX_BEDS_OF_DEVICE {
        ward.send_as("wide", &format!("ward1/{bed}/note"), "1", true);
    }
    assert_eq!(ward.board.beds.len(), MAX_BEDS_OF_DEVICE);
    assert_eq!(ward.alarms(), [(Kind::Monitor, Priority::High, Latched)]);
    ward.send("hr", "70", true);
    ward.board.remove(ward.now, "ward1/0").unwrap();
    ward.send_as("wide", "ward1/next/note", "1", true);
    assert!(ward.board.beds.contains_key(BED) && ward.board.beds.contains_key("ward1/next"));
}
