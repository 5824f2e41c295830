//! The drills in which someone meddles. The beds use plain TCP, so that TLS hides nothing and the
//! envelopes alone are tried. Every control is ordinary MQTT through an open broker.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealmq_client::{Address, DeviceOptions, Identity, Refusal, Stock, Threat};
use sealmq_mqtt::{Publish, Reason};
use sealmq_node::Init;

use super::ledger::{self, MARKER};
use super::traffic::{Heard, Traffic};
use super::{Outcome, PATIENCE, Plan};
use crate::proxy::{Crossing, Fate, Proxy, Way};
use crate::rig::{Bare, OtherBroker, Rig, WARD_TOPICS, free_port};

const MAX_BEDS: usize = 10;
/// The guesser tries at most this often, and gives a throttled attempt this long.
const GUESS_EVERY: Duration = Duration::from_millis(20);
const GUESS_PATIENCE: Duration = Duration::from_secs(2);

/// A site with the intruder on one link. The fields are dropped in this order.
struct Scene {
    traffic: Traffic,
    link: Proxy,
    /// The port behind that link.
    port: u16,
    /// Absent in a control.
    rig: Option<Rig>,
    other: Option<OtherBroker>,
}

pub fn eavesdropper(plan: &Plan<'_>) -> Result<Outcome> {
    let (scene, mut outcome) = (Scene::on_beds_link(plan)?, Outcome::default());
    scene.link.record();
    let seen = scene.meddle(plan, Way::Up, |_, _, _| Fate::Pass)?;
    outcome.disclosed(&format!("the link, which {seen} readings crossed"), &scene.link.capture());

    let open = |folder: &_| Identity::open(folder, &Address::default(), PATIENCE);
    let bed = scene.traffic.folders.first().map(|folder| open(folder)).transpose()?;
    let port = scene.rig.as_ref().map_or(scene.port, |rig| rig.ward.port);
    match Bare::connect(port, bed.as_ref(), PATIENCE)?.subscribe(WARD_TOPICS)? {
        reason if reason.is_error() => {
            outcome.note(format!("a bed's subscription to {WARD_TOPICS} was refused: {reason}"));
        }
        _ => outcome.fail(format!("a bed could subscribe to {WARD_TOPICS}")),
    }
    scene.finish(plan, Threat::ForbiddenTopic, outcome)
}

pub fn tamperer(plan: &Plan<'_>) -> Result<Outcome> {
    let (scene, mut outcome) = (Scene::on_beds_link(plan)?, Outcome::default());
    let seen = scene.meddle(plan, Way::Up, |turn, crossing, publish| {
        if turn % 3 == 0 { alter(crossing, publish) } else { Fate::Pass }
    })?;
    outcome.recovered(scene.traffic.until_whole(plan)?, "the true readings never arrived");
    outcome.note(format!(
        "{} readings were altered on the link, and the vault refused {}",
        seen.div_ceil(3),
        scene.bad_tags()?
    ));
    scene.finish(plan, Threat::BadTag, outcome)
}

pub fn replayer(plan: &Plan<'_>) -> Result<Outcome> {
    let (scene, mut outcome) = (Scene::on_beds_link(plan)?, Outcome::default());
    let mut first = HashMap::new();
    let seen = scene.meddle(plan, Way::Up, move |_, crossing, _| {
        let old: &Vec<u8> = first.entry(crossing.connection).or_insert(crossing.bytes.into());
        Fate::Replace([crossing.bytes, old].concat())
    })?;
    outcome.recovered(scene.traffic.until_whole(plan)?, "the true readings never arrived");
    let dropped = scene.status()?.map_or(0, |it| it.broker.counters.duplicates);
    outcome.note(format!("{seen} readings were sent again, and the gateway dropped {dropped}"));
    scene.finish(plan, Threat::Replay, outcome)
}

pub fn broker(plan: &Plan<'_>) -> Result<Outcome> {
    let (scene, mut outcome) = (Scene::in_broker(plan)?, Outcome::default());
    // Whatever the broker sends crosses the link: to the gateway, and to the station.
    let mut turns = HashMap::new();
    let seen = scene.meddle(plan, Way::Down, move |_, crossing, publish| {
        let turn: &mut usize = turns.entry(crossing.connection).or_default();
        *turn += 1;
        match *turn % 7 {
            1 => alter(crossing, publish),
            2 => Fate::Replace(crossing.bytes.repeat(2)),
            3 => {
                let topic = &ledger::topic((publish.topic == ledger::topic(0)).into());
                Fate::Replace(crossing.encode(Publish { topic, ..publish }))
            }
            4 => Fate::Drop,
            _ => Fate::Pass,
        }
    })?;
    outcome.recovered(scene.traffic.until_whole(plan)?, "the true readings never arrived");
    let (bad_tags, Heard { refused, gaps, .. }) =
        (scene.bad_tags()?, scene.traffic.heard().clone());
    outcome.note(format!(
        "it meddled with four in seven of {seen} deliveries; the vault refused {bad_tags}, and the \
         station refused {refused} and reported {gaps} gaps"
    ));
    let mut stored = Vec::new();
    for folder in scene.other.iter().map(|broker| broker.folder.path().join("data")) {
        for entry in fs::read_dir(folder)? {
            stored.extend(fs::read(entry?.path())?);
        }
    }
    outcome.disclosed("its log and its traffic", &[stored, scene.link.capture()].concat());
    scene.finish(plan, Threat::BadTag, outcome)
}

pub fn guesser(plan: &Plan<'_>) -> Result<Outcome> {
    let (scene, mut outcome) = (Scene::on_beds_link(plan)?, Outcome::default());
    let (mut tried, mut admitted) = (0, 0);
    let mut guess_while = |going: &dyn Fn() -> bool| {
        while going() {
            let (start, name) = (Instant::now(), ledger::name(0));
            let mut client = Bare::dial(scene.port, None, GUESS_PATIENCE)?;
            let answer = client.guess(&name, tried % 2 == 1);
            tried += 1;
            admitted += u64::from(answer.is_ok_and(|reason| reason == Reason::SUCCESS));
            plan.hold(start, GUESS_EVERY)?;
        }
        anyhow::Ok(())
    };
    let start = Instant::now();
    guess_while(&|| start.elapsed() < plan.lasts)?;
    // The real beds must now log in again, from the same address, while the guessing goes on.
    if !plan.control {
        scene.link.cut();
    }
    let current = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| scene.traffic.until_current(plan));
        guess_while(&|| !waiting.is_finished())?;
        waiting.join().unwrap_or(Ok(None))
    })?;
    outcome.recovered(current, "a real bed was locked out");
    match admitted {
        0 => outcome.note(format!("none of {tried} guessed passwords and signatures got in")),
        _ => outcome.fail(format!("{admitted} of {tried} guessed logins got in")),
    }
    scene.finish(plan, Threat::GuessedLogin, outcome)
}

impl Scene {
    /// The link is between the beds and the gateway's plain listener.
    fn on_beds_link(plan: &Plan<'_>) -> Result<Self> {
        if plan.control {
            return Self::unprotected(plan, false);
        }
        let port = free_port()?;
        let ward = Init { ports: vec![("plain_port", port)], ..Init::default() };
        let (rig, link) =
            (Rig::start_with(plan.program, Init::default(), ward)?, Proxy::start(port)?);
        let beds = beds(plan, Address { plain_port: Some(link.port), ..Address::default() });
        let traffic = Traffic::sealed(plan, &rig, beds, (&rig.cloud, Address::default()))?;
        Ok(Self { traffic, link, port, rig: Some(rig), other: None })
    }

    /// The beds, the gateway and the station all meet at a third party's broker. The link is that
    /// broker's only way in or out, so it can do all that the broker could.
    fn in_broker(plan: &Plan<'_>) -> Result<Self> {
        if plan.control {
            return Self::unprotected(plan, true).inspect(|scene| scene.link.record());
        }
        let (mut rig, other) = (Rig::start(plan.program)?, OtherBroker::open(plan.program)?);
        let link = Proxy::start(other.port)?;
        link.record();
        rig.ward.attach("ward_broker", link.port)?;
        let stock =
            Address { stock: Some(Stock::new("127.0.0.1", link.port)), ..Address::default() };
        let traffic = Traffic::sealed(plan, &rig, beds(plan, stock.clone()), (&rig.ward, stock))?;
        Ok(Self { traffic, link, port: other.port, rig: Some(rig), other: Some(other) })
    }

    fn unprotected(plan: &Plan<'_>, station_on_link: bool) -> Result<Self> {
        let other = OtherBroker::open(plan.program)?;
        let link = Proxy::start(other.port)?;
        let ports = [link.port, if station_on_link { link.port } else { other.port }];
        let traffic = Traffic::unprotected(plan, plan.beds.min(MAX_BEDS), ports)?;
        Ok(Self { traffic, link, port: other.port, rig: None, other: Some(other) })
    }

    /// Has `rule` decide the fate of each reading that goes `way`, for as long as the plan says and
    /// for at least a few readings. Both it and the caller are told how many have.
    fn meddle(
        &self,
        plan: &Plan<'_>,
        way: Way,
        mut rule: impl FnMut(usize, &Crossing<'_>, Publish<'_>) -> Fate + Send + 'static,
    ) -> Result<usize> {
        let (start, seen) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let counter = seen.clone();
        self.link.rule(move |crossing| {
            let is_reading = |publish: &Publish<'_>| {
                crossing.reading().is_some() || publish.payload.starts_with(MARKER.as_bytes())
            };
            let reading = crossing.publish().filter(|it| crossing.way == way && is_reading(it));
            reading.map_or(Fate::Pass, |it| rule(counter.fetch_add(1, Relaxed), crossing, it))
        });
        plan.hold(start, plan.lasts)?;
        let enough = plan.until(Instant::now(), PATIENCE, || seen.load(Relaxed) >= 10)?;
        ensure!(enough.is_some(), "too few readings crossed the intruder's link");
        self.link.heal();
        Ok(seen.load(Relaxed))
    }

    fn status(&self) -> Result<Option<sealmq_node::Status>> {
        self.rig.as_ref().map(|rig| rig.ward.site.status()).transpose()
    }

    fn bad_tags(&self) -> Result<u64> {
        let refused = self.status()?.map(|it| it.vault.counters.refused).unwrap_or_default();
        Ok(refused.get(&Refusal::BadTag).copied().unwrap_or_default())
    }

    /// Judges the readings, and fails the drill unless an event of this kind was raised.
    fn finish(self, plan: &Plan<'_>, kind: Threat, mut outcome: Outcome) -> Result<Outcome> {
        let raised = || self.traffic.heard().events.iter().any(|event| event.kind == kind);
        // An open broker has no events to wait for.
        let patience = self.rig.as_ref().map_or(Duration::ZERO, |_| PATIENCE);
        let raised = plan.until(Instant::now(), patience, raised)?;
        self.traffic.finish(plan, &mut outcome)?;
        if raised.is_none() {
            outcome.fail("no signed event reported it");
        }
        Ok(outcome)
    }
}

fn beds(plan: &Plan<'_>, address: Address) -> (usize, DeviceOptions) {
    (plan.beds.min(MAX_BEDS), DeviceOptions { address, ..DeviceOptions::default() })
}

/// Flips one bit in the middle of the payload.
fn alter(crossing: &Crossing<'_>, publish: Publish<'_>) -> Fate {
    let mut payload = publish.payload.to_vec();
    payload[publish.payload.len() / 2] ^= 1;
    Fate::Replace(crossing.encode(Publish { payload: &payload, ..publish }))
}
