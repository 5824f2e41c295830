//! The long drill: rotations and kills in turn, while the processes that last are watched for leaks.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use sealmq_vault::admin::Command;

use super::outages::{self, KILL, Pair};
use super::{Outcome, Plan};
use crate::measure;

const LONGEST_STEP: Duration = Duration::from_secs(60);
/// Each third of the soak has at least one step of each kind.
const FEWEST_STEPS: u32 = 9;
/// A broker indexes every stream in its log, so its memory is level only once the log is full.
const STANDBY_LOG: &str = "max_size = '200 MB'";
/// An allocator may keep this much more, and a tenth, without anything having leaked.
const SPARE_KB: u64 = 2000;
/// A probe or a status request may be open at the moment of counting.
const SPARE_FILES: u64 = 4;

/// One process's figures, after each step.
#[derive(Default)]
struct Usage {
    kilobytes: Vec<u64>,
    files: Vec<u64>,
}

/// The control has no standby.
pub fn run(plan: &Plan<'_>) -> Result<Outcome> {
    let (mut pair, mut outcome) = (Pair::start(plan)?, Outcome::default());
    let standby = pair.standby.as_ref().map(|standby| {
        standby.configure("log", STANDBY_LOG)?;
        standby.site.reload().and_then(|_| standby.processes())
    });
    let standby = standby.transpose()?;
    let names = ["the beds and readers", "the standby's supervisor", "its vault", "its broker"];
    let processes = [std::process::id()].into_iter().chain(standby.into_iter().flatten());
    let mut watched: Vec<_> = processes.zip(names).map(|it| (it, Usage::default())).collect();

    let steps = FEWEST_STEPS.max(plan.lasts.div_duration_f64(LONGEST_STEP) as u32);
    let (lasts, mut taken) = (plan.lasts / steps, [0; 3]);
    for step in 0..steps {
        let (start, kind) = (Instant::now(), step as usize % taken.len());
        match kind {
            0 => drop(pair.rig.cloud.site.admin(&Command::Rotate(None))?),
            1 => drop(pair.leave_and_return(plan, KILL, lasts * 3 / 4, &mut outcome)?),
            _ => {
                pair.rig.cloud.kill()?;
                plan.hold(start, lasts / 4)?;
                pair.rig.cloud.up()?;
            }
        }
        taken[kind] += 1;
        if pair.traffic.until_whole(plan)?.is_none() {
            outcome.fail(format!("readings stopped arriving in step {}", step + 1));
        }
        plan.hold(start, lasts)?;
        for ((process, name), usage) in &mut watched {
            if usage.measure(*process).is_err() {
                outcome.fail(format!("{name}: the process has ended"));
            }
        }
        if !outcome.failures.is_empty() {
            break;
        }
        eprintln!("soak: step {} of {steps}", step + 1);
    }
    let [rotations, gateway, cloud] = taken;
    outcome.note(format!("{rotations} rotations, {gateway} gateway kills and {cloud} cloud kills"));
    for ((_, name), Usage { kilobytes, files }) in &watched {
        judge(
            &format!("{name}: private memory in kB"),
            kilobytes,
            |it| it / 10 + SPARE_KB,
            &mut outcome,
        );
        judge(&format!("{name}: open files"), files, |_| SPARE_FILES, &mut outcome);
    }
    outages::finish(plan, pair.traffic, outcome)
}

impl Usage {
    fn measure(&mut self, process: u32) -> Result<()> {
        self.kilobytes.push(measure::private_memory(process)? / 1000);
        // Only root may list a vault's files, but since Linux 6.2 their number is the folder's size.
        let folder = format!("/proc/{process}/fd");
        let listed = fs::read_dir(&folder).map(|files| files.count() as u64);
        let count = listed.or_else(|_| fs::metadata(&folder).map(|it| it.len()))?;
        self.files.extend((count > 0).then_some(count));
        Ok(())
    }
}

/// Fails if all of the last third is above all of the first, by more than is `spare`.
fn judge(what: &str, figures: &[u64], spare: fn(u64) -> u64, outcome: &mut Outcome) {
    let third = figures.len() / 3;
    let span = |part: &[u64]| Some((*part.iter().min()?, *part.iter().max()?));
    let (Some(first), Some(last)) =
        (span(&figures[..third]), span(&figures[figures.len() - third..]))
    else {
        return outcome.note(format!("{what}: not measured"));
    };
    outcome.note(format!(
        "{what}: {} to {} in the first third, {} to {} in the last",
        first.0, first.1, last.0, last.1
    ));
    if last.0 > first.1 + spare(first.1) {
        outcome.fail(format!("{what} grew from {} to {}", first.1, last.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_fails_and_a_spike_does_not() {
        let fails = |figures: &[u64]| {
            let mut outcome = Outcome::default();
            judge("files", figures, |_| SPARE_FILES, &mut outcome);
            !outcome.failures.is_empty()
        };
        assert!(fails(&[10, 12, 14, 16, 18, 20, 22, 24, 26]));
        assert!(!fails(&[10, 12, 11, 90, 11, 12, 11, 90, 12]));
    }
}
