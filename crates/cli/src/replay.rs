//! `replay`, and the pacing that the demo shares.

use std::path::PathBuf;
use std::str::FromStr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use sealmq_client::Delivery;
use sealmq_signals::{Frame, Recording};

use crate::publish::{BATCH, Outlet, Sender};

/// The longest sleep between looks at whether to stop.
const NAP: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Replay {
    /// A WFDB header (.hea) or a vitals CSV file
    file: PathBuf,
    #[command(flatten)]
    sender: Sender,
    /// How many times faster than it was recorded, or `max`
    #[arg(long, value_name = "X|max", default_value = "1")]
    speed: Speed,
}

#[derive(Clone, Copy)]
pub struct Speed(f64);

impl Replay {
    pub fn run(self) -> Result<()> {
        let mut recording = Recording::open(&self.file)?;
        let (mut outlet, mut frames, mut samples) = (self.sender.open(Delivery::default())?, 0, 0);
        let played = play(
            &mut outlet,
            recording.by_ref().map(|frame| Ok(frame?)),
            self.speed,
            || false,
            |frame| {
                (frames, samples) = (frames + 1, samples + frame.sample_count());
            },
        );
        recording.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        played.and(outlet.finish())?;
        println!("{samples} samples in {frames} messages are on the gateway's disk");
        Ok(())
    }
}

/// Publishes each frame when it is due, until they end or `stop` says so, and shows it to `sent`.
pub fn play(
    outlet: &mut Outlet,
    frames: impl Iterator<Item = Result<Frame>>,
    speed: Speed,
    stop: impl Fn() -> bool,
    mut sent: impl FnMut(&Frame),
) -> Result<()> {
    let (start, mut batch, mut bytes) = (Instant::now(), Vec::new(), 0);
    let mut flush = |batch: &mut Vec<Frame>| {
        outlet.send(batch.iter().map(Frame::as_bytes))?;
        batch.drain(..).for_each(|frame| sent(&frame));
        anyhow::Ok(())
    };
    for frame in frames {
        let frame = frame.or_else(|error| flush(&mut batch).and(Err(error)))?;
        let due = Duration::try_from_secs_f64(frame.due_s() / speed.0).unwrap_or(Duration::MAX);
        if bytes >= BATCH || due > start.elapsed() {
            flush(&mut batch)?;
            bytes = 0;
        }
        while due > start.elapsed() && !stop() {
            sleep(NAP.min(due.saturating_sub(start.elapsed())));
        }
        if stop() {
            break;
        }
        bytes += frame.as_bytes().len();
        batch.push(frame);
    }
    flush(&mut batch)
}

impl Speed {
    pub fn is_max(self) -> bool {
        self.0.is_infinite()
    }
}

impl FromStr for Speed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let speed =
            if text.eq_ignore_ascii_case("max") { Some(f64::INFINITY) } else { text.parse().ok() };
        speed
            .filter(|speed| *speed > 0.0)
            .map(Self)
            .ok_or("give a number above 0, such as 10 or 0.5, or `max`")
    }
}
