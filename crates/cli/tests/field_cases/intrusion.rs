//! Each kind of security event, as a reader verifies it, and the traffic that must raise none.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use sealmq_signals::Recording;

use crate::support::*;

/// A device has a baseline after half a minute.
const LEARNING: Duration = Duration::from_secs(38);

pub fn a_bad_tag_a_replay_and_a_forbidden_topic_are_each_reported() {
    let (rig, link, station, device) = on_plain_link();
    link.rule(|crossing| match crossing.reading().zip(crossing.publish()) {
        Some((origin, it)) if origin.sequence == 1 => {
            Fate::Replace([altered(crossing, it), crossing.bytes.into()].concat())
        }
        Some((origin, _)) if origin.sequence == 3 => Fate::Replace(crossing.bytes.repeat(2)),
        _ => Fate::Pass,
    });
    (0..5).for_each(|number| confirm(&device, number..number + 1));
    let nosy = identity(&rig.ward.add(Role::Device, "bed2", "ward1/bed2/#").unwrap());
    let mut nosy = Bare::connect(rig.ward.port, Some(&nosy), PATIENCE).unwrap();
    assert_eq!(nosy.subscribe("ward1/#").unwrap(), Reason::NOT_AUTHORIZED);

    for (kind, name) in
        [(Threat::BadTag, "bed1"), (Threat::Replay, "bed1"), (Threat::ForbiddenTopic, "bed2")]
    {
        let event = station.event(kind);
        assert_eq!((&*event.id, event.identity.as_deref(), event.count), (WARD, Some(name), 1));
    }
    station.has_in_order(&device, 5);
    assert_eq!(station.security().len(), 3);
    until("the cloud has verified them too", || {
        status(&rig.cloud).vault.events == station.security()
    });
}

pub fn guesses_are_reported_and_throttled_and_the_real_device_gets_in() {
    let (rig, link, station, device) = on_plain_link();
    let guess = || Bare::dial(link.port, None, Duration::from_secs(1))?.guess("bed1", true);
    let refusals = || status(&rig.ward).broker.counters.refusals;
    until("guesses are throttled", || {
        assert!(!guess().is_ok_and(|reason| !reason.is_error()));
        refusals().contains_key("throttled")
    });
    // The device has the guesser's name and address.
    let connections = link.connections();
    link.cut();
    until("the device logs in again", || link.connections() > connections);
    publish(&device, 0..10);
    until("the device gets through", || {
        assert!(!guess().is_ok_and(|reason| !reason.is_error()));
        device.status().pending == 0
    });
    station.has_in_order(&device, 10);
    let event = station.event(Threat::GuessedLogin);
    assert_eq!(
        (event.identity.as_deref(), event.address.as_deref()),
        (Some("bed1"), Some("127.0.0.1"))
    );
}

pub fn a_flood_of_bad_tags_makes_few_events_that_count_it_all() {
    let (_rig, link, station, device) = on_plain_link();
    link.rule(|crossing| match crossing.reading().and(crossing.publish()) {
        Some(it) => {
            Fate::Replace([altered(crossing, it).repeat(10), crossing.bytes.into()].concat())
        }
        None => Fate::Pass,
    });
    let start = Instant::now();
    for number in 0..50 {
        confirm(&device, number..number + 1);
        sleep(Duration::from_millis(40));
    }
    link.heal();
    let events = || station.security().into_iter().filter(|it| it.kind == Threat::BadTag);
    until("every one is counted", || events().map(|it| it.count).sum::<u64>() >= 500);
    assert!(
        events().count() as u64 <= start.elapsed().as_secs() / 10 + 1,
        "{:?}",
        station.security()
    );
    station.has_in_order(&device, 50);
}

pub fn one_identity_in_two_places_is_reported() {
    let (rig, bed, reader) = site();
    let (station, copy) = (Station::open(&reader), rig.folder.path().join("stolen"));
    // Two processes on one folder are one place.
    let devices = [(); 2].map(|()| open(&bed, Address::default()));
    for _ in 0..2 {
        devices.iter().for_each(|device| confirm(device, 0..1));
        sleep(Duration::from_secs(5));
    }
    assert_no_threats(&rig.ward);

    stdout(std::process::Command::new("cp").arg("-a").args([&bed, &copy]).output().unwrap());
    let thief = open(&copy, Address::default());
    confirm(&thief, 0..1);
    assert_eq!(station.event(Threat::TwoPlaces).identity.as_deref(), Some("bed1"));
}

pub fn a_rate_or_size_outside_a_device_s_baseline_is_reported() {
    let (rig, _, reader) = site();
    let station = Station::open(&reader);
    let [fast, large, steady] = ["fast", "large", "steady"].map(|name| {
        let topic = format!("ward1/{name}");
        (open(&rig.ward.add(Role::Device, name, &topic).unwrap(), Address::default()), topic)
    });
    let send = |(device, topic): &(Device, String), count, len| {
        device
            .publish_all(vec![(&**topic, &vec![b'0'; len][..]); count], Delivery::default())
            .unwrap();
        device.flush(PATIENCE).unwrap();
    };
    let start = Instant::now();
    while start.elapsed() < LEARNING {
        [&fast, &large, &steady].into_iter().for_each(|device| send(device, 1, 100));
        sleep(Duration::from_millis(500));
    }
    assert_no_threats(&rig.ward);

    send(&fast, 1000, 100);
    send(&large, 1, 100_000);
    // Twice the habit is not unusual.
    send(&steady, 10, 200);
    assert_eq!(station.event(Threat::UnusualRate).identity.as_deref(), Some("fast"));
    assert_eq!(station.event(Threat::UnusualSize).identity.as_deref(), Some("large"));
    assert_eq!(status(&rig.ward).vault.counters.threats.values().sum::<u64>(), 2);
}

/// Each is paced to outlast the learning of its baseline, so that its later part is judged.
pub fn no_recording_raises_an_event() {
    let Some(folder) = recordings() else { return };
    let (rig, ..) = site();
    let files =
        std::fs::read_dir(folder).unwrap().flat_map(|it| std::fs::read_dir(it.unwrap().path()));
    let files = files.flatten().map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        files.filter(|it| it.extension().is_some_and(|it| it == "hea" || it == "csv")).collect();
    assert!(files.len() >= 6, "{files:?}");
    let replay = |index: usize, file: &std::path::Path| {
        let frames: Vec<_> = Recording::open(file).unwrap().map(Result::unwrap).collect();
        let speed = frames.last().unwrap().due_s() / (LEARNING.as_secs_f64() + 12.0);
        let (name, topic) = (format!("record{index}"), format!("ward1/record{index}"));
        rig.ward.add(Role::Device, &name, &topic).unwrap();
        let words = format!("replay --identity identities/{name} -t {topic} --speed {speed}");
        stdout(sealmq(rig.folder.path(), &words).arg(file).output().unwrap());
        frames.len() as u64
    };
    let frames: u64 = thread::scope(|scope| {
        let start = |index: usize| {
            let file = &files[index];
            scope.spawn(move || replay(index, file))
        };
        let replays: Vec<_> = (0..files.len()).map(start).collect();
        replays.into_iter().map(|replay| replay.join().unwrap()).sum()
    });
    assert_eq!(status(&rig.ward).broker.counters.stored, frames);
    assert_no_threats(&rig.ward);
}

fn altered(crossing: &Crossing<'_>, publish: Publish<'_>) -> Vec<u8> {
    let (last, rest) = publish.payload.split_last().unwrap();
    crossing.encode(Publish { payload: &[rest, &[!last]].concat(), ..publish })
}
