//! `sealmq bench pipeline`: device to cloud reader at QoS 1, beside the HECS4MQTT paper's pipeline.

mod ends;
mod paper;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use self::ends::{Ends, Interface};
use crate::measure::{self, percentile};
use crate::rig::Rig;

const SIZES: [usize; 2] = [1024, 10_240];
const ROUNDS: usize = 5;
const PAPER: &str = "paper";
const PACED_RATE: u32 = 100;

/// The benchmark's result.
#[derive(Debug, Serialize)]
pub struct Report {
    hardware: String,
    rows: Vec<Row>,
    /// Why the paper's pipeline was not run, if it was not.
    paper_absent: Option<String>,
}

/// One pipeline at one size.
#[derive(Debug, Serialize)]
struct Row {
    pipeline: &'static str,
    bytes: usize,
    messages_per_second: f64,
    cpu_us_per_message: f64,
    cpu_us_by_process: BTreeMap<String, f64>,
    p50_ms: f64,
    p99_ms: f64,
    /// The paper's figure divided by this one.
    cpu_ratio: Option<f64>,
    p50_ratio: Option<f64>,
}

/// Runs each pipeline for `time` at its peak rate and for `time` at 100 messages a second, in turn
/// and several times over, because a shared machine's speed drifts. Each figure is a median.
pub fn run(program: &Path, time: Duration) -> Result<Report> {
    let (mut runs, mut paper_absent) = (Vec::new(), None);
    for round in 1..=ROUNDS {
        for bytes in SIZES {
            eprintln!("round {round} of {ROUNDS}, {bytes} bytes");
            if paper_absent.is_none() {
                paper_absent = paper::run(bytes, time)
                    .map(|row| runs.push(row))
                    .err()
                    .map(|error| format!("{error:#}"));
            }
            for interface in [Interface::Library, Interface::CommandLine] {
                runs.push(measure_one(program, interface, bytes, time)?);
            }
        }
    }
    runs.sort_by_key(|row| (row.bytes, row.pipeline != PAPER, row.pipeline));
    let mut rows: Vec<_> =
        runs.chunk_by(|a, b| (a.bytes, a.pipeline) == (b.bytes, b.pipeline)).map(median).collect();
    for size in rows.chunk_by_mut(|a, b| a.bytes == b.bytes) {
        let [paper @ Row { pipeline: PAPER, .. }, ours @ ..] = size else { continue };
        for row in ours {
            row.cpu_ratio = Some(paper.cpu_us_per_message / row.cpu_us_per_message);
            row.p50_ratio = Some(paper.p50_ms / row.p50_ms);
        }
    }
    Ok(Report { hardware: measure::hardware(), rows, paper_absent })
}

/// One run of the paper's pipeline at its peak rate: messages a second, and CPU µs a message.
pub(crate) fn paper_peak(bytes: usize, time: Duration) -> Result<(f64, f64)> {
    paper::run(bytes, time).map(|row| (row.messages_per_second, row.cpu_us_per_message))
}

fn median(runs: &[Row]) -> Row {
    let of = |figure: &dyn Fn(&Row) -> f64| {
        percentile(&mut runs.iter().map(figure).collect::<Vec<_>>(), 0.5)
    };
    let processes = runs[0].cpu_us_by_process.keys();
    Row {
        messages_per_second: of(&|row| row.messages_per_second),
        cpu_us_per_message: of(&|row| row.cpu_us_per_message),
        cpu_us_by_process: processes
            .map(|name| (name.clone(), of(&|row| row.cpu_us_by_process[name])))
            .collect(),
        p50_ms: of(&|row| row.p50_ms),
        p99_ms: of(&|row| row.p99_ms),
        ..runs[0]
    }
}

fn measure_one(program: &Path, interface: Interface, bytes: usize, time: Duration) -> Result<Row> {
    let rig = Rig::start(program)?;
    let mut ends = Ends::open(&rig, interface, bytes)?;
    ends.paced(PACED_RATE, Duration::from_millis(300))?;
    let mut latencies = ends.paced(PACED_RATE, time)?;

    let mut processes = ends.processes();
    for (node, pids) in [("ward", rig.ward.processes()?), ("cloud", rig.cloud.processes()?)] {
        processes.extend(
            ["supervisor", "vault", "broker"]
                .map(|part| format!("{node} {part}"))
                .into_iter()
                .zip(pids),
        );
    }
    let cpu =
        || processes.iter().map(|(_, pid)| measure::cpu_time(*pid)).collect::<Result<Vec<_>>>();
    let (before, start) = (cpu()?, Instant::now());
    let count = ends.peak(time)? as f64;
    let (elapsed, after) = (start.elapsed(), cpu()?);
    let spent = after
        .into_iter()
        .zip(before)
        .map(|(after, before)| after.saturating_sub(before).as_secs_f64() * 1e6 / count);
    let by_process: BTreeMap<_, _> =
        processes.into_iter().map(|(name, _)| name).zip(spent).collect();
    Ok(Row {
        pipeline: interface.name(),
        bytes,
        messages_per_second: count / elapsed.as_secs_f64(),
        cpu_us_per_message: by_process.values().sum(),
        cpu_us_by_process: by_process,
        p50_ms: percentile(&mut latencies, 0.5),
        p99_ms: percentile(&mut latencies, 0.99),
        cpu_ratio: None,
        p50_ratio: None,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Device to cloud reader at QoS 1, on {}.", self.hardware)?;
        writeln!(
            f,
            "CPU is that of every process at the peak rate; latency is at {PACED_RATE} messages a second.\n"
        )?;
        writeln!(
            f,
            " bytes  pipeline           msg/s  CPU µs/msg  less CPU  p50 ms  p99 ms  lower p50"
        )?;
        let times =
            |ratio: Option<f64>| ratio.map_or(String::new(), |ratio| format!("{ratio:.1}×"));
        for row in &self.rows {
            let Row {
                pipeline,
                bytes,
                messages_per_second: rate,
                cpu_us_per_message: cpu,
                p50_ms,
                p99_ms,
                ..
            } = row;
            let (less, lower) = (times(row.cpu_ratio), times(row.p50_ratio));
            writeln!(
                f,
                "{bytes:>6}  {pipeline:<16}{rate:>8.0}{cpu:>12.1}{less:>10}{p50_ms:>8.3}{p99_ms:>8.3}{lower:>11}"
            )?;
        }
        self.paper_absent
            .iter()
            .try_for_each(|why| writeln!(f, "\nThe paper's pipeline was not run: {why}"))
    }
}
