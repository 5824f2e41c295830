//! `drill`.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser};
use sealmq_lab::drill::{self, DRILLS, Plan, SOAK};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::shared;

/// The exit code when a drill has run and the product has failed it.
const FAILED: u8 = 3;
const INTERRUPTED: u8 = 130;
/// The site keeps every reading twice, which for 500 beds is about 5 GB an hour.
const MAX_SECONDS: u64 = 7200;
const FAULT_LASTS: Duration = Duration::from_secs(5);
const SOAK_LASTS: Duration = Duration::from_secs(1800);

#[derive(Args)]
pub struct Drill {
    /// Which one; without a name, all but the soak
    #[arg(value_parser = names())]
    name: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// How many beds an outage has; an intruder's drill has at most ten
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..=2000))]
    beds: u16,
    /// How long each fault or intrusion lasts (5), or the whole soak (1800)
    #[arg(long, value_parser = lasts)]
    seconds: Option<Duration>,
    /// Take away the protection that each drill proves, to see the drill fail
    #[arg(long)]
    control: bool,
}

impl Drill {
    pub fn run(self) -> Result<ExitCode> {
        if cfg!(debug_assertions) {
            eprintln!("warning: this is a debug build, which may be too slow to pass");
        }
        sealmq_node::raise_file_limit();
        // A second signal does no more than the first, so that the site is always removed.
        let interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup()).then_some(SIGHUP)) {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        let wanted = |it: &drill::Drill| self.name.as_ref().is_none_or(|name| name == it.name);
        let (drills, lasts) = match self.name.as_deref() == Some(SOAK.name) {
            true => (vec![SOAK], SOAK_LASTS),
            false => (DRILLS.into_iter().filter(wanted).collect(), FAULT_LASTS),
        };
        let plan = Plan {
            program: &std::env::current_exe()?,
            beds: self.beds.into(),
            lasts: self.seconds.unwrap_or(lasts),
            control: self.control,
            interrupted: &interrupted,
        };
        let report = drill::run(&plan, &drills);
        if interrupted.load(Relaxed) {
            return Ok(ExitCode::from(INTERRUPTED));
        }
        let report = report?;
        shared::print(&report, self.json, ToString::to_string)?;
        Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
    }
}

fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}

fn names() -> PossibleValuesParser {
    let drills = DRILLS.into_iter().chain([SOAK]);
    PossibleValuesParser::new(drills.map(|it| PossibleValue::new(it.name).help(it.about)))
}

fn lasts(text: &str) -> Result<Duration, String> {
    let seconds = shared::seconds(text)?;
    let bounded = seconds <= Duration::from_secs(MAX_SECONDS);
    bounded.then_some(seconds).ok_or(format!("give at most {MAX_SECONDS} seconds"))
}
