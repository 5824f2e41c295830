//! `sealmq bench python`: sealing from Python beside `cryptography`, and Python to Python beside the
//! HECS4MQTT paper's pipeline.

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::measure::{self, percentile};
use crate::pipeline;
use crate::rig::{Rig, Role};
use crate::script::figures;

const SCRIPT: &str = include_str!("ends.py");
const NEEDS: &str =
    "it needs a python3 with sealmq and cryptography; `scripts/bench python` installs them";
const TOPIC: &str = "ward1/bed1/image";
const SIZES: [usize; 3] = [64, 1024, 1 << 20];
const PAPER: &str = "paper";
const PIPELINES: [&str; 4] = [PAPER, "publish", "publish_all", "asyncio"];
const ROUNDS: usize = 3;

/// The benchmark's result.
#[derive(Debug, Serialize)]
pub struct Report {
    hardware: String,
    sealing: Vec<Sealing>,
    pipelines: Vec<Row>,
    /// Why the paper's pipeline was not run, if it was not.
    paper_absent: Option<String>,
}

/// One call, which gives a new `bytes`.
#[derive(Debug, Serialize, Deserialize)]
struct Sealing {
    #[serde(default)]
    bytes: usize,
    sealmq_ns: f64,
    cryptography_ns: f64,
}

#[derive(Debug, Serialize)]
struct Row {
    pipeline: &'static str,
    bytes: usize,
    messages_per_second: f64,
    cpu_us_per_message: f64,
    /// This rate divided by the paper's.
    rate_ratio: Option<f64>,
}

/// What the two Python processes did.
#[derive(Deserialize)]
struct Run {
    count: f64,
    seconds: f64,
    cpu_s: f64,
}

/// Runs each pipeline for `time`, in turn and several times over. Each figure is a median.
pub fn run(program: &Path, time: Duration) -> Result<Report> {
    let (mut sealing, mut pipelines, mut paper_absent) = (Vec::new(), Vec::new(), None);
    for bytes in SIZES {
        let rig = Rig::start(program)?;
        let device = rig.ward.add(Role::Device, "bed1", TOPIC)?;
        sealing.push(Sealing { bytes, ..script("seal", bytes, time, &[&device])? });
        drop(rig);
        let mut runs = PIPELINES.map(|_| (Vec::new(), Vec::new()));
        for round in 1..=ROUNDS {
            eprintln!("{bytes} bytes, round {round} of {ROUNDS}");
            for (name, runs) in PIPELINES.into_iter().zip(&mut runs) {
                match name {
                    PAPER => match pipeline::paper_peak(bytes, time) {
                        Ok(run) => runs.extend([run]),
                        Err(error) => paper_absent = Some(format!("{error:#}")),
                    },
                    _ => runs.extend([measure_one(program, name, bytes, time)?]),
                }
            }
        }
        let paper = Some(percentile(&mut runs[0].0, 0.5)).filter(|rate| *rate > 0.0);
        let ran = PIPELINES.into_iter().zip(runs).filter(|(_, (rates, _))| !rates.is_empty());
        pipelines.extend(ran.map(|(pipeline, (mut rates, mut cpu))| {
            let rate = percentile(&mut rates, 0.5);
            Row {
                pipeline,
                bytes,
                messages_per_second: rate,
                cpu_us_per_message: percentile(&mut cpu, 0.5),
                rate_ratio: paper.filter(|_| pipeline != PAPER).map(|paper| rate / paper),
            }
        }));
    }
    Ok(Report { hardware: measure::hardware(), sealing, pipelines, paper_absent })
}

/// Messages a second, and the CPU µs a message of every process.
fn measure_one(program: &Path, name: &str, bytes: usize, time: Duration) -> Result<(f64, f64)> {
    let rig = Rig::start(program)?;
    let device = rig.ward.add(Role::Device, "bed1", TOPIC)?;
    let reader = rig.cloud.add(Role::Reader, "station", TOPIC)?;
    let nodes = [rig.ward.processes()?, rig.cloud.processes()?].concat();
    let cpu = || nodes.iter().copied().map(measure::cpu_time).sum::<Result<Duration>>();
    let before = cpu()?;
    let Run { count, seconds, cpu_s } = script(name, bytes, time, &[&device, &reader])?;
    Ok((count / seconds, (cpu_s + cpu()?.saturating_sub(before).as_secs_f64()) * 1e6 / count))
}

fn script<T: DeserializeOwned>(
    what: &str,
    bytes: usize,
    time: Duration,
    folders: &[&Path],
) -> Result<T> {
    let mut python = Command::new("python3");
    python.args(["-c", SCRIPT, what, &bytes.to_string(), &time.as_secs_f64().to_string()]);
    figures(python.args(folders), NEEDS)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Nanoseconds to seal from Python, on {}.\n", self.hardware)?;
        writeln!(f, "  bytes    sealmq  cryptography's AESGCM  faster")?;
        for Sealing { bytes, sealmq_ns: ours, cryptography_ns: theirs } in &self.sealing {
            writeln!(f, "{bytes:>7}{ours:>10.0}{theirs:>23.0}{:>7.1}×", theirs / ours)?;
        }
        writeln!(f, "\nPython device to Python cloud reader at QoS 1; CPU is every process's.\n")?;
        writeln!(f, "  bytes  pipeline        msg/s  CPU µs/msg  faster")?;
        for row in &self.pipelines {
            let Row { pipeline, bytes, messages_per_second: rate, cpu_us_per_message: cpu, .. } =
                row;
            let faster = row.rate_ratio.map_or(String::new(), |ratio| format!("{ratio:.1}×"));
            writeln!(f, "{bytes:>7}  {pipeline:<12}{rate:>9.0}{cpu:>12.1}{faster:>8}")?;
        }
        self.paper_absent
            .iter()
            .try_for_each(|why| writeln!(f, "\nThe paper's pipeline did not always run: {why}"))
    }
}
