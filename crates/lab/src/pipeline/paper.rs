//! Runs the paper's pipeline: Python, paho-mqtt, PyCryptodome and two Mosquitto brokers.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::Row;
use crate::script::figures;

const SCRIPT: &str = include_str!("../../baseline/paper_pipeline.py");
const NEEDS: &str = "it needs mosquitto, openssl, and a python3 with paho-mqtt 2 and pycryptodome; `scripts/bench` installs them";

#[derive(Deserialize)]
struct Output {
    sizes: BTreeMap<usize, Size>,
}

#[derive(Deserialize)]
struct Size {
    at_100_per_s: Paced,
    peak: Peak,
}

#[derive(Deserialize)]
struct Paced {
    p50_ms: f64,
    p99_ms: f64,
}

#[derive(Deserialize)]
struct Peak {
    msgs_per_s: f64,
    cpu_us_per_msg: BTreeMap<String, f64>,
}

pub(super) fn run(bytes: usize, time: Duration) -> Result<Row> {
    let folder = tempfile::tempdir()?;
    let (script, seconds) =
        (folder.path().join("paper_pipeline.py"), time.as_secs_f64().to_string());
    std::fs::write(&script, SCRIPT)?;
    let mut python = Command::new("python3");
    python.arg(script).args(["--paced-seconds", &seconds, "--peak-seconds", &seconds]);
    python.args(["--sizes", &bytes.to_string()]);
    let size = figures::<Output>(&mut python, NEEDS)?.sizes.remove(&bytes);
    let Size { at_100_per_s, mut peak } = size.context("the script gave no result")?;
    Ok(Row {
        pipeline: super::PAPER,
        bytes,
        messages_per_second: peak.msgs_per_s,
        cpu_us_per_message: peak
            .cpu_us_per_msg
            .remove("total")
            .context("the script gave no total")?,
        cpu_us_by_process: peak.cpu_us_per_msg,
        p50_ms: at_100_per_s.p50_ms,
        p99_ms: at_100_per_s.p99_ms,
        cpu_ratio: None,
        p50_ratio: None,
    })
}
