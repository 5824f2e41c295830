//! Counting both ends of the demo, and comparing them.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::quality::FixedState;
use sealmq_client::sans_io::Now;
use sealmq_client::{Message, ReaderCounters};
use sealmq_lab::measure::percentile;
use sealmq_lab::rig::Rig;
use sealmq_signals::Frame;

use crate::shared;

/// One bed's messages. The digest changes if any of them does, or their order.
#[derive(Default, Clone, PartialEq, Eq)]
pub struct Tally {
    pub messages: u64,
    samples: u64,
    digest: u64,
}

/// What the reader has had.
pub struct Arrivals {
    beds: HashMap<Arc<str>, Tally>,
    latencies_ms: Vec<f64>,
    start: Instant,
    last: Duration,
    /// When progress was last printed, and how many had arrived.
    shown: (Duration, usize),
    /// Whether it may run for hours, so that progress must not scroll the address away.
    watched: bool,
}

impl Tally {
    pub fn note(&mut self, frame: &Frame) {
        self.messages += 1;
        self.samples += frame.sample_count() as u64;
        self.digest = FixedState::default().hash_one((self.digest, frame.as_bytes()));
    }
}

impl Arrivals {
    pub fn new(start: Instant, watched: bool) -> Self {
        Self {
            beds: HashMap::new(),
            latencies_ms: Vec::new(),
            start,
            last: Duration::ZERO,
            shown: (Duration::ZERO, 0),
            watched,
        }
    }

    pub fn total(&self) -> u64 {
        self.latencies_ms.len() as u64
    }

    pub fn note(&mut self, message: &Message, frame: &Frame) {
        self.beds.entry(message.source.clone()).or_default().note(frame);
        self.latencies_ms.push(Now::read().wall.saturating_sub(message.device_time) as f64 / 1e3);
        self.last = self.start.elapsed();
        let (then, before) = self.shown;
        if self.last - then
            >= Duration::from_millis(1900).max(if self.watched { then } else { Duration::ZERO })
        {
            let (total, recent) = (self.total(), &mut self.latencies_ms[before..]);
            let rate = recent.len() as f64 / (self.last - then).as_secs_f64();
            println!(
                "{:>5.0} s {total:>9} messages {rate:>9.1} a second   median {:.2} ms",
                self.last.as_secs_f64(),
                percentile(recent, 0.5)
            );
            self.shown = (self.last, total as usize);
        }
    }

    /// Prints each hop's count, and says whether every bed's messages arrived as they were sent.
    pub fn summarise(
        &mut self,
        rig: &Rig,
        beds: &[String],
        sent: &[Tally],
        reader: &ReaderCounters,
    ) -> Result<bool> {
        let intact = beds
            .iter()
            .zip(sent)
            .all(|(bed, sent)| self.beds.get(&**bed).cloned().unwrap_or_default() == *sent);
        let (messages, samples) =
            sent.iter().fold((0, 0), |(m, s), tally| (m + tally.messages, s + tally.samples));
        let (ward, cloud) = (rig.ward.site.status()?, rig.cloud.site.status()?);
        let received: u64 = self.beds.values().map(|tally| tally.samples).sum();
        let logged = |status: &sealmq_node::Status| shared::size(status.broker.log_bytes);
        if self.shown.1 > 0 {
            println!();
        }
        println!(
            "devices       sent {messages} messages with {samples} samples, and have a receipt for each"
        );
        println!(
            "ward vault    resealed {} under {} signatures",
            ward.vault.counters.resealed, ward.vault.counters.batches
        );
        println!("ward broker   logged {} of ciphertext", logged(&ward));
        println!("cloud broker  logged {} of ciphertext", logged(&cloud));
        println!(
            "reader        got {} messages with {received} samples, {}; {} missing",
            self.total(),
            if intact { "unchanged and in order" } else { "WHICH DIFFER" },
            reader.missing
        );
        let seconds = self.last.as_secs_f64().max(f64::EPSILON);
        println!(
            "rate          {:.1} messages and {:.0} samples a second",
            self.total() as f64 / seconds,
            received as f64 / seconds
        );
        let [median, tail] =
            [0.5, 0.99].map(|fraction| percentile(&mut self.latencies_ms, fraction));
        println!(
            "latency       {median:.2} ms median and {tail:.2} ms at p99, from sealing to opening, queueing included"
        );
        Ok(intact)
    }
}
