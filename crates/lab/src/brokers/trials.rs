//! The kinds of measurement. Each runs one load against one broker.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sealmq_client::{Event, Reader};

use super::contender::Running;
use super::load::{Load, Traffic};
use super::report::Outcome;
use crate::measure::{self, percentile};
use crate::rig::{Process, Role};

const ROUNDS: u32 = 3;

#[derive(Clone, Copy)]
pub(super) enum Trial {
    /// CPU and messages a second with the window full: the median of three rounds.
    Flood(Load),
    /// Latency when each publisher sends once a second.
    Paced(Load),
    /// Paced, and then every publisher reconnects at once.
    Storm(Load),
    /// Memory when every client is connected and silent.
    Idle(Load),
    /// Memory while this many messages pile up for a subscriber that is away, and are then read.
    Backlog(Load, u64),
    /// The peak memory of `sealmq pub -l`, from enrolment through this many lines of 1 KB.
    Pub(u64),
}

/// The cost of one stretch of traffic.
pub(crate) struct Round {
    per_second: f64,
    /// CPU µs for each delivered message: each of the broker's processes, then the generator.
    cpu: Vec<f64>,
}

impl Trial {
    pub fn run(self, broker: &Running, time: Duration) -> Result<Outcome> {
        let mut traffic = match self {
            Self::Pub(lines) => return publisher_memory(broker, lines),
            Self::Flood(load)
            | Self::Paced(load)
            | Self::Storm(load)
            | Self::Idle(load)
            | Self::Backlog(load, _) => Traffic::new(broker, load)?,
        };
        let empty = broker.megabytes(measure::memory)?;
        traffic.connect()?;
        let figures = match self {
            Self::Flood(_) => flood(broker, &mut traffic, time)?,
            Self::Paced(_) => paced(broker, &mut traffic, time)?,
            Self::Storm(_) => storm(broker, &mut traffic, time)?,
            Self::Backlog(_, total) => backlog(broker, &mut traffic, total)?,
            _ => vec![
                ("mb", broker.megabytes(measure::memory)?),
                ("mb_before", empty),
                ("private_mb", broker.megabytes(measure::private_memory)?),
            ],
        };
        Ok(Outcome {
            figures,
            delivered: traffic.delivered(),
            lost: traffic.lost(),
            exact: traffic.is_exact(),
            failed_connections: traffic.swarm.failures,
            problem: traffic.swarm.last_failure,
        })
    }
}

impl Round {
    pub fn measure(
        broker: &Running,
        traffic: &mut Traffic,
        work: impl FnOnce(&mut Traffic) -> Result<()>,
    ) -> Result<Self> {
        let processes = broker.processes.iter().map(|(_, id)| *id).chain([std::process::id()]);
        let cpu = || processes.clone().map(measure::cpu_time).collect::<Result<Vec<_>>>();
        let (before, earlier, start) = (cpu()?, traffic.delivered(), Instant::now());
        work(traffic)?;
        let (elapsed, count) = (start.elapsed(), (traffic.delivered() - earlier) as f64);
        let spent =
            cpu()?.into_iter().zip(before).map(|(after, before)| after.saturating_sub(before));
        Ok(Self {
            per_second: count / elapsed.as_secs_f64(),
            cpu: spent.map(|time| time.as_secs_f64() * 1e6 / count).collect(),
        })
    }

    pub fn broker_cpu(&self) -> f64 {
        self.cpu.iter().rev().skip(1).sum()
    }

    fn figures(&self, broker: &Running) -> Figures {
        let vault = broker.processes.iter().position(|(part, _)| *part == "vault");
        let mut figures =
            vec![("cpu_us", self.broker_cpu()), ("messages_per_second", self.per_second)];
        figures.extend(self.cpu.last().map(|cpu| ("generator_cpu_us", *cpu)));
        figures.extend(vault.map(|place| ("vault_cpu_us", self.cpu[place])));
        figures
    }
}

type Figures = Vec<(&'static str, f64)>;

fn flood(broker: &Running, traffic: &mut Traffic, time: Duration) -> Result<Figures> {
    let mut rounds = Vec::new();
    // The first round warms up, and counts only if a loss makes it the last.
    for length in [time / 10].into_iter().chain([time / ROUNDS; ROUNDS as usize]) {
        rounds.push(Round::measure(broker, traffic, |traffic| traffic.flood(length))?);
        if !traffic.is_exact() {
            break;
        }
    }
    let warm_up = usize::from(rounds.len() > 1);
    let rounds = &mut rounds[warm_up..];
    rounds.sort_by(|a, b| a.broker_cpu().total_cmp(&b.broker_cpu()));
    Ok(rounds[rounds.len() / 2].figures(broker))
}

fn paced(broker: &Running, traffic: &mut Traffic, time: Duration) -> Result<Figures> {
    // Each publisher's first message starts a stream, which is not the steady state.
    traffic.pace(Duration::from_secs(1))?;
    traffic.swarm.members.iter_mut().for_each(|it| it.inbox.latencies = Some(Vec::new()));
    let round = Round::measure(broker, traffic, |traffic| traffic.pace(time))?;
    let members = traffic.swarm.members.iter_mut();
    let mut latencies: Vec<_> =
        members.filter_map(|it| it.inbox.latencies.take()).flatten().collect();
    let ranks = [("p99_ms", 0.99), ("p50_ms", 0.5)];
    let ranks = ranks.map(|(name, fraction)| (name, percentile(&mut latencies, fraction)));
    Ok([&ranks[..], &round.figures(broker)].concat())
}

fn storm(broker: &Running, traffic: &mut Traffic, time: Duration) -> Result<Figures> {
    let held = paced(broker, traffic, time)?;
    let (memory, start) = (broker.megabytes(measure::memory)?, Instant::now());
    traffic.storm()?;
    let took = start.elapsed().as_secs_f64();
    let peak = broker.megabytes(measure::peak_memory)?;
    Ok([vec![("reconnect_s", took), ("mb", memory), ("peak_mb", peak)], held].concat())
}

fn backlog(broker: &Running, traffic: &mut Traffic, total: u64) -> Result<Figures> {
    traffic.set_subscribers_away(true);
    let mut figures = Vec::new();
    for (name, percent) in [("mb_empty", 0), ("mb_at_10%", 10), ("mb_at_50%", 50), ("mb_full", 100)]
    {
        traffic.flood_to(total * percent / 100)?;
        figures.push((name, broker.megabytes(measure::memory)?));
    }
    traffic.set_subscribers_away(false);
    let round = Round::measure(broker, traffic, Traffic::drain)?;
    figures.insert(0, ("peak_mb", broker.megabytes(measure::peak_memory)?));
    figures.push(("read_per_second", round.per_second));
    Ok(figures)
}

fn publisher_memory(broker: &Running, lines: u64) -> Result<Outcome> {
    const TOPIC: &str = "ward0/bed0/ecg";
    let node = broker.node().context("`sealmq pub` needs a sealed node")?;
    let mut reader = Reader::open(node.add(Role::Reader, "station", TOPIC)?, &[TOPIC])?;
    let mut command = Command::new(&node.program);
    command.args(["pub", "-l", "-t", TOPIC, "--identity"]).arg(node.add(
        Role::Device,
        "bed",
        TOPIC,
    )?);
    let mut publisher = Process(command.stdin(Stdio::piped()).spawn()?);
    let (mut figures, mut delivered) = (Vec::new(), 0);
    for (name, count) in [("peak_mb_after_one", 1), ("peak_mb", lines as usize - 1)] {
        let input = publisher.0.stdin.as_mut().context("no pipe")?;
        input.write_all(format!("{:1024}\n", 0).repeat(count).as_bytes())?;
        let events = std::iter::from_fn(|| reader.recv_timeout(Duration::from_secs(10)).ok()?);
        let messages = events.take(2 * lines as usize).filter(|it| matches!(it, Event::Message(_)));
        delivered += messages.take(count).count() as u64;
        // Its input is still open, so it is still there to be measured.
        figures.insert(0, (name, measure::peak_memory(publisher.0.id())? as f64 / 1e6));
    }
    figures.push(("private_mb", measure::private_memory(publisher.0.id())? as f64 / 1e6));
    let (lost, exact) = (lines - delivered, lines == delivered);
    Ok(Outcome { figures, delivered, lost, exact, ..Outcome::default() })
}
