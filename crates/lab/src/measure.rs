//! What the benchmarks read from the system, and how they sum it up.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The CPU time, user and system, of a process. For another process, threads that have ended are
/// left out, so use it only on those that keep their threads.
pub fn cpu_time(process: u32) -> Result<Duration> {
    if process == std::process::id() {
        return Ok(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into()?);
    }
    let threads =
        fs::read_dir(format!("/proc/{process}/task")).context("benchmarks need Linux's /proc")?;
    let nanos = threads.flatten().filter_map(|thread| {
        fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    });
    Ok(Duration::from_nanos(nanos.sum()))
}

/// A process's resident memory now, in bytes.
pub fn memory(process: u32) -> Result<u64> {
    kilobytes(process, "VmRSS:")
}

/// The part of that which is its own. The rest is program code, which processes share.
pub fn private_memory(process: u32) -> Result<u64> {
    kilobytes(process, "RssAnon:")
}

/// A process's greatest resident memory so far, in bytes.
pub fn peak_memory(process: u32) -> Result<u64> {
    kilobytes(process, "VmHWM:")
}

/// The value that `fraction` of `values` do not exceed, or 0 if there are none.
pub fn percentile(values: &mut [f64], fraction: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let rank = (values.len() as f64 * fraction).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}

/// The processor's name and the number of cores.
pub fn hardware() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{}, {cores} cores", model.map_or(std::env::consts::ARCH, |(_, name)| name))
}

fn kilobytes(process: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    Ok(value.with_context(|| format!("process {process} shows no {field}"))? * 1024)
}
