//! `sealmq drill`: outages and intruders on a throw-away site, judged by what reaches the reader.
//!
//! Each drill makes its own site on loopback and touches nothing else. Each has a control, which
//! takes away the one protection that the drill is there to prove, and leaves the judge as it is.

mod intruders;
mod ledger;
mod outages;
mod report;
mod soak;
mod traffic;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::measure;
pub use report::{Outcome, Report};

/// How often a drill looks at what it waits for.
const LOOK: Duration = Duration::from_millis(5);
/// How long it waits for what should come soon. A device resends after 10 s without a receipt.
const PATIENCE: Duration = Duration::from_secs(30);

/// The drills that run when none is named, in their order.
pub const DRILLS: [Drill; 9] = [
    outage("kill", "The gateway is killed, twice, and the beds fail over", outages::kill),
    outage("freeze", "The gateway falls silent with its connections open", outages::freeze),
    outage("uplink", "The link to the cloud falls silent, and then is down", outages::uplink),
    outage("disk", "The gateway's broker can write nothing", outages::disk),
    Drill {
        name: "eavesdropper",
        about: "Someone records the beds' link, and asks for the ward's topics as a bed",
        technique: Some("T1040 Network Sniffing"),
        run: intruders::eavesdropper,
    },
    Drill {
        name: "tamperer",
        about: "Someone on the beds' link alters readings",
        technique: Some("T1565.002 Transmitted Data Manipulation"),
        run: intruders::tamperer,
    },
    Drill {
        name: "replayer",
        about: "Someone on the beds' link sends old readings again",
        technique: Some("T1557 Adversary-in-the-Middle"),
        run: intruders::replayer,
    },
    Drill {
        name: "broker",
        about: "A third party's broker reads, alters, misroutes, repeats and drops readings",
        technique: Some("T1199 Trusted Relationship"),
        run: intruders::broker,
    },
    Drill {
        name: "guesser",
        about: "Someone guesses at the beds' logins, from the beds' own address",
        technique: Some("T1110.001 Password Guessing"),
        run: intruders::guesser,
    },
];

/// The long drill, which runs only when it is named.
pub const SOAK: Drill =
    outage("soak", "Key rotations and kills in turn, while nothing may be lost or leak", soak::run);

/// One drill.
#[derive(Clone, Copy)]
pub struct Drill {
    /// Its name on the command line.
    pub name: &'static str,
    /// What happens in it.
    pub about: &'static str,
    /// An intruder's technique in MITRE ATT&CK for Enterprise.
    pub technique: Option<&'static str>,
    run: fn(&Plan<'_>) -> Result<Outcome>,
}

/// How drills are run.
pub struct Plan<'a> {
    /// The `sealmq` program.
    pub program: &'a Path,
    /// How many beds an outage has. An intruder's drill has at most ten.
    pub beds: usize,
    /// How long each fault or intrusion lasts, or the whole soak.
    pub lasts: Duration,
    /// Whether to run each drill's control, which should fail.
    pub control: bool,
    /// Once this is set, the drill tidies up and ends with an error.
    pub interrupted: &'a AtomicBool,
}

/// Runs `drills` one after another, and names each on standard error as it starts.
pub fn run(plan: &Plan<'_>, drills: &[Drill]) -> Result<Report> {
    let one = |&Drill { name, about, technique, run }: &Drill| {
        eprintln!("{name}: {about}");
        let outcome =
            run(plan).with_context(|| format!("the {name} drill could not be finished"))?;
        Ok(Outcome { drill: name, technique, ..outcome })
    };
    let drills: Vec<_> = drills.iter().map(one).collect::<Result<_>>()?;
    let passed = drills.iter().all(|outcome| outcome.failures.is_empty());
    Ok(Report { hardware: measure::hardware(), control: plan.control, passed, drills })
}

impl Plan<'_> {
    /// Waits until `done`, and says how long that was after `since`, unless it is over `patience`.
    fn until(
        &self,
        since: Instant,
        patience: Duration,
        mut done: impl FnMut() -> bool,
    ) -> Result<Option<Duration>> {
        loop {
            self.check()?;
            if done() {
                return Ok(Some(since.elapsed()));
            } else if since.elapsed() >= patience {
                return Ok(None);
            }
            std::thread::sleep(LOOK);
        }
    }

    /// Waits until `time` has passed since `since`.
    fn hold(&self, since: Instant, time: Duration) -> Result<()> {
        self.until(since, time, || false).map(drop)
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Relaxed), "it was interrupted");
        Ok(())
    }
}

const fn outage(
    name: &'static str,
    about: &'static str,
    run: fn(&Plan<'_>) -> Result<Outcome>,
) -> Drill {
    Drill { name, about, technique: None, run }
}
