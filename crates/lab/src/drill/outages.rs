//! The drills in which something breaks. None of them may raise a security event.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealmq_client::{Address, Device, DeviceOptions};

use super::traffic::Traffic;
use super::{Outcome, PATIENCE, Plan};
use crate::proxy::{Proxy, Way};
use crate::rig::{Node, Rig, STANDBY, WARD};

/// How soon a device promises to move on from a closed connection, and from a silent one.
const AFTER_CLOSING: Duration = Duration::from_secs(1);
const AFTER_SILENCE: Duration = Duration::from_secs(5);
/// Beds that have not moved by now are taken to be staying.
const MOVE_PATIENCE: Duration = Duration::from_secs(15);

pub const KILL: Fault = |node, down| if down { node.kill() } else { node.up() };

/// Takes a node down, or brings it back.
pub type Fault = fn(&mut Node, bool) -> Result<()>;

/// A ward with a standby, except in a control. The fields are dropped in this order.
pub struct Pair {
    pub traffic: Traffic,
    pub standby: Option<Node>,
    pub rig: Rig,
}

/// The control has no standby.
pub fn kill(plan: &Plan<'_>) -> Result<Outcome> {
    fail_over(plan, 2, AFTER_CLOSING, KILL)
}

/// The control has no standby.
pub fn freeze(plan: &Plan<'_>) -> Result<Outcome> {
    fail_over(plan, 1, AFTER_SILENCE, |ward, down| ward.freeze(down))
}

/// The control destroys the gateway's log while the link is down.
pub fn uplink(plan: &Plan<'_>) -> Result<Outcome> {
    let mut rig = Rig::start(plan.program)?;
    let link = Proxy::start(rig.cloud.port)?;
    rig.ward.reroute_uplink(link.port)?;
    let (traffic, mut outcome) = (beds(plan, &rig, DeviceOptions::default())?, Outcome::default());

    let start = Instant::now();
    [Way::Up, Way::Down].into_iter().for_each(|way| link.swallow(way));
    plan.hold(start, plan.lasts / 2)?;
    link.refuse();
    plan.hold(start, plan.lasts)?;
    let queued = rig.ward.site.status()?.broker.uplink.unwrap_or_default();
    outcome.note(format!(
        "the gateway kept {} kB for the cloud, the oldest for {:.1} s",
        queued.queued_bytes / 1000,
        queued.oldest_age_ms.unwrap_or_default() as f64 / 1e3
    ));
    if plan.control {
        rig.ward.lose_log()?;
    }
    link.heal();
    outcome.recovered(traffic.until_whole(plan)?, "the backlog never arrived whole");
    finish(plan, traffic, outcome)
}

/// In the control, the beds have no room to spool.
pub fn disk(plan: &Plan<'_>) -> Result<Outcome> {
    let (rig, mut options) = (Rig::start(plan.program)?, DeviceOptions::default());
    if plan.control {
        options.spool_limit = 1;
    }
    let (traffic, mut outcome) = (beds(plan, &rig, options)?, Outcome::default());
    let receipts = || traffic.devices().iter().map(|it| it.status().receipts).sum::<u64>();
    let why = || traffic.heard().degraded.clone();

    let before = rig.ward.processes()?;
    rig.ward.fill_disk(true)?;
    plan.until(Instant::now(), PATIENCE, || why().is_some())?;
    match why() {
        Some(why) => outcome.note(format!("its signed status said degraded: {why}")),
        None => outcome.fail("its status never said that it was degraded"),
    }
    // Receipts for what was written just before may still be on their way.
    plan.hold(Instant::now(), Duration::from_secs(1))?;
    let confirmed = receipts();
    plan.hold(Instant::now(), plan.lasts)?;
    match receipts() - confirmed {
        0 => {
            let waiting: u64 = traffic.devices().iter().map(|it| it.status().pending).sum();
            outcome.note(format!("it confirmed nothing, and {waiting} readings waited in spools"));
        }
        more => outcome.fail(format!("it confirmed {more} readings that it could not write")),
    }
    if rig.ward.processes().ok() == Some(before) {
        rig.ward.fill_disk(false)?;
    } else {
        outcome.fail("the full disk ended one of its processes");
    }
    outcome.recovered(traffic.until_whole(plan)?, "the backlog never arrived whole");
    finish(plan, traffic, outcome)
}

fn fail_over(plan: &Plan<'_>, rounds: usize, promised: Duration, fault: Fault) -> Result<Outcome> {
    let (mut pair, mut outcome) = (Pair::start(plan)?, Outcome::default());
    for _ in 0..rounds {
        let Some((moved, back)) = pair.leave_and_return(plan, fault, plan.lasts, &mut outcome)?
        else {
            break;
        };
        outcome.note(format!(
            "every bed was on the standby after {moved:.2?}, and home {back:.2?} after the return"
        ));
    }
    if let Some(worst) = outcome.recover_s.filter(|worst| *worst > promised.as_secs_f64()) {
        outcome.fail(format!("too slow: the last bed moved after {worst:.2} s, not {promised:?}"));
    }
    finish(plan, pair.traffic, outcome)
}

impl Pair {
    pub fn start(plan: &Plan<'_>) -> Result<Self> {
        let rig = Rig::start(plan.program)?;
        let standby = (!plan.control).then(|| rig.add_standby()).transpose()?;
        Ok(Self { traffic: beds(plan, &rig, DeviceOptions::default())?, standby, rig })
    }

    /// Takes the first gateway down for at least `lasts`, and brings it back. If every bed follows,
    /// it gives how long the last took to leave and to return.
    pub fn leave_and_return(
        &mut self,
        plan: &Plan<'_>,
        fault: Fault,
        lasts: Duration,
        outcome: &mut Outcome,
    ) -> Result<Option<(Duration, Duration)>> {
        let Self { traffic, standby, rig } = self;
        if let Some(standby) = standby {
            rig.wait_for_standby(standby)?;
            let told = || traffic.devices().iter().all(|it| !it.status().standbys.is_empty());
            let told = plan.until(Instant::now(), PATIENCE, told)?;
            ensure!(told.is_some(), "the beds were never told of the standby");
        }
        let start = Instant::now();
        fault(&mut rig.ward, true)?;
        let moved = plan.until(start, MOVE_PATIENCE, all_on(traffic.devices(), STANDBY))?;
        outcome.recovered(moved, "not every bed found another gateway");
        if moved.is_some() && traffic.until_current(plan)?.is_none() {
            outcome.fail("readings did not come through the standby");
        }
        plan.hold(start, lasts)?;
        fault(&mut rig.ward, false)?;
        let back = plan.until(Instant::now(), PATIENCE * 2, all_on(traffic.devices(), WARD))?;
        if back.is_none() {
            outcome.fail("not every bed returned to the first gateway");
        }
        traffic.until_whole(plan)?;
        Ok(moved.zip(back))
    }
}

/// Says whether each of `devices` has by now been seen connected to `gateway`.
fn all_on<'a>(devices: &'a [Device], gateway: &'a str) -> impl FnMut() -> bool + 'a {
    let is_on = move |device: &&Device| {
        let status = device.status();
        status.connected && status.gateway == gateway
    };
    let mut rest = devices.iter().peekable();
    move || {
        while rest.next_if(is_on).is_some() {}
        rest.peek().is_none()
    }
}

fn beds(plan: &Plan<'_>, rig: &Rig, options: DeviceOptions) -> Result<Traffic> {
    Traffic::sealed(plan, rig, (plan.beds, options), (&rig.cloud, Address::default()))
}

pub fn finish(plan: &Plan<'_>, traffic: Traffic, mut outcome: Outcome) -> Result<Outcome> {
    traffic.finish(plan, &mut outcome)?;
    if !outcome.events.is_empty() {
        outcome.fail("an outage raised a security event");
    }
    Ok(outcome)
}
