//! `drill`.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser};
use sealmq_lab::drill::{self, DRILLS, Plan};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::shared;

/// The exit code when a drill has run and the product has failed it.
const FAILED: u8 = 3;
const INTERRUPTED: u8 = 130;
/// A drill keeps a count for every reading, and its site keeps every reading.
const MAX_SECONDS: u64 = 600;

#[derive(Args)]
pub struct Drill {
    /// Which one; without a name, all of them
    #[arg(value_parser = names())]
    name: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// How many beds an outage has; an intruder's drill has at most ten
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..=2000))]
    beds: u16,
    /// How long each fault or intrusion lasts
    #[arg(long, default_value = "5", value_parser = lasts)]
    seconds: Duration,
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
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        let plan = Plan {
            program: &std::env::current_exe()?,
            beds: self.beds.into(),
            lasts: self.seconds,
            control: self.control,
            interrupted: &interrupted,
        };
        let wanted = |it: &drill::Drill| self.name.as_ref().is_none_or(|name| name == it.name);
        let report = drill::run(&plan, &Vec::from_iter(DRILLS.into_iter().filter(wanted)));
        if interrupted.load(Relaxed) {
            return Ok(ExitCode::from(INTERRUPTED));
        }
        let report = report?;
        shared::print(&report, self.json, ToString::to_string)?;
        Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
    }
}

fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(DRILLS.map(|it| PossibleValue::new(it.name).help(it.about)))
}

fn lasts(text: &str) -> Result<Duration, String> {
    let seconds = shared::seconds(text)?;
    let bounded = seconds <= Duration::from_secs(MAX_SECONDS);
    bounded.then_some(seconds).ok_or(format!("give at most {MAX_SECONDS} seconds"))
}
