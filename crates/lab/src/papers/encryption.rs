//! HECS4MQTT, section 6.3: what each cipher costs a publisher.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perf_event::events::Hardware;
use sealmq_seal::suite::nonce;
use serde::{Deserialize, Serialize};

use super::ciphers::{self, SALSA};
use super::report::{Experiment, HECS4MQTT};
use super::{REPEATS, image};
use crate::measure;

pub(super) const SIZES: [usize; 3] = [1024, 5120, 10_240];
const TIME: &str = "time to encrypt (µs)";

#[derive(Serialize, Deserialize)]
struct Cost {
    micros: f64,
    cpu_micros: f64,
    cycles: Option<f64>,
    peak_bytes: u64,
}

/// Each measurement has a process of its own, so that its peak memory is that cipher's.
pub(super) fn run(program: &Path, time: Duration) -> Result<Experiment> {
    let mut experiment = Experiment::new(
        HECS4MQTT,
        "Ciphers at 1, 5 and 10 KB",
        "bytes",
        "Each cipher encrypts one image again and again under a fixed key, in a process of its own. \
         Peak memory is that process's resident size, most of which is the program. The paper's \
         figures are from Python, and its throughput from a publisher that paused between images. \
         AES-CTR stands for its TinyAES; SIMON has no 256-bit key in the library used.",
    );
    for _ in 0..REPEATS {
        for (index, cipher) in ciphers::all().iter().enumerate() {
            for len in SIZES {
                let job = serde_json::to_string(&(index, len, time / 50))?;
                let output =
                    Command::new(program).args(["bench", "papers", "--worker", &job]).output()?;
                ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                let cost: Cost = serde_json::from_slice(&output.stdout)?;
                let cpu = cost
                    .cycles
                    .map_or(("CPU time (µs)", cost.cpu_micros), |it| ("CPU cycles", it));
                let memory = ("peak memory (MB)", cost.peak_bytes as f64 / 1e6);
                for (metric, value) in [
                    (TIME, cost.micros),
                    cpu,
                    memory,
                    ("throughput (MB/s)", len as f64 / cost.micros),
                ] {
                    experiment.add(metric, cipher.name, len, value);
                }
            }
        }
    }
    experiment.cite("throughput (MB/s)", SALSA, 10_240, 0.026);
    experiment.cite("peak memory (MB)", "ChaCha20-Poly1305", 10_240, 24.9);
    experiment.cite(TIME, "AES-128-EAX", 10_240, 135_000.0);

    // The paper's conclusions are about the six that it plotted.
    let plotted = |name: &str| ["Salsa", "ChaCha", "AES"].iter().any(|it| name.starts_with(it));
    let mut ranking = experiment.ranking(TIME, 10_240);
    ranking.retain(|(name, _)| plotted(name));
    let ((fastest, least), (slowest, most)) =
        ranking.first().zip(ranking.last()).context("nothing ran")?;
    let salsa = experiment.median(TIME, SALSA, 10_240);
    experiment.judge(
        "Salsa20 is the fastest, and needs the fewest cycles.",
        fastest == SALSA,
        format!("At 10 KB {fastest} is the fastest, at {least:.2} µs; Salsa20 with its BLAKE2b tag takes {salsa:.2}."),
    );
    experiment.judge(
        "AES-EAX is the slowest.",
        slowest.ends_with("EAX"),
        format!("At 10 KB {slowest} is the slowest of the paper's six, at {most:.2} µs."),
    );
    Ok(experiment)
}

/// Makes the one measurement that `job` names, in this process, and gives the result as JSON.
pub fn work(job: &str) -> Result<String> {
    let (index, len, time): (usize, usize, Duration) = serde_json::from_str(job)?;
    ensure!(SIZES.contains(&len), "no such size");
    let encrypt = (ciphers::all().get(index).context("no such cipher")?.keyed)(&[7; 64]);
    let (mut buffer, process) = (image(len), std::process::id());
    encrypt(&nonce(0), &[], &mut buffer);
    // Most virtual machines have no counters, and many systems keep them from ordinary users.
    let mut counter = perf_event::Builder::new().kind(Hardware::CPU_CYCLES).build().ok();
    counter.take_if(|counter| counter.enable().is_err());
    let (cpu, start, mut count) = (measure::cpu_time(process)?, Instant::now(), 0);
    while count == 0 || start.elapsed() < time {
        for _ in 0..32 {
            count += 1;
            black_box(encrypt(&nonce(count), &[], black_box(&mut buffer)));
        }
    }
    let each = |time: Duration| time.as_secs_f64() * 1e6 / f64::from(count);
    let cycles = counter.and_then(|mut counter| counter.read().ok()).filter(|cycles| *cycles > 0);
    Ok(serde_json::to_string(&Cost {
        micros: each(start.elapsed()),
        cpu_micros: each(measure::cpu_time(process)? - cpu),
        cycles: cycles.map(|cycles| cycles as f64 / f64::from(count)),
        peak_bytes: measure::peak_memory(process)?,
    })?)
}
