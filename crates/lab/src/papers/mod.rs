//! `sealmq bench papers`: the five papers' experiments, on sealmq's own code and this machine.

mod ciphers;
mod encryption;
mod entropy;
mod fan_out;
mod html;
mod images;
mod plot;
mod report;
mod round_trip;
mod tls_cost;
mod trustzone;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sealmq_client::{Event, Message, Reader};

pub use self::encryption::work;
use self::report::Experiment;
pub use self::report::Report;
use crate::measure;

/// Each figure is measured so many times, with the others in between.
const REPEATS: usize = 5;

type Run = fn(&Path, Duration) -> Result<Experiment>;

const EXPERIMENTS: [(&str, Run); 7] = [
    ("ciphers", encryption::run),
    ("images", images::run),
    ("entropy", entropy::run),
    ("round-trip", round_trip::run),
    ("tls-cost", tls_cost::run),
    ("fan-out", fan_out::run),
    ("vault", trustzone::run),
];

/// Runs the experiments named in `only`, or all. Those that are timed take longer with `time`.
pub fn run(program: &Path, time: Duration, only: &[String]) -> Result<Report> {
    let names = EXPERIMENTS.map(|(name, _)| name);
    if let Some(stray) = only.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("no experiment is called {stray}\nhint: choose from {}", names.join(", "));
    }
    let wanted = |(name, _): &(&str, Run)| only.is_empty() || only.iter().any(|it| it == name);
    let (chosen, start) = (Vec::from_iter(EXPERIMENTS.into_iter().filter(wanted)), Instant::now());
    let mut experiments = Vec::new();
    for (number, (name, run)) in (1..).zip(&chosen) {
        eprintln!("[{number}/{}] {name}, at {} s", chosen.len(), start.elapsed().as_secs());
        let experiment =
            run(program, time).with_context(|| format!("the {name} experiment failed"))?;
        experiments.push(Experiment { name, ..experiment });
    }
    Ok(Report::new(measure::hardware(), start.elapsed(), experiments))
}

/// The next reading. An idle device's silence, or joining its stream late, is no fault here.
fn receive(reader: &mut Reader) -> Result<Message> {
    loop {
        match reader.recv_timeout(Duration::from_secs(60))?.context("a message did not arrive")? {
            Event::Message(message) => return Ok(message),
            Event::Notice(_) => {}
        }
    }
}

/// A stand-in for the papers' images: a greyscale disc with some texture, on a black ground.
fn image(len: usize) -> Vec<u8> {
    let side = len.isqrt().max(1) as isize;
    let pixel = |at: isize| {
        let (x, y) = (at % side - side / 2, at / side - side / 2);
        if 9 * (x * x + y * y) < side * side { 128 + ((x ^ y) & 31) as u8 } else { 0 }
    };
    (0..len as isize).map(pixel).collect()
}
