//! `pub`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use sealmq_client::{Delivery, Device, DeviceOptions, MAX_PAYLOAD};
use sealmq_wire::topic;

use crate::shared::{self, IdentityFlags};

/// How much is read at a time, which is also the batch that is sealed and sent together.
pub const BATCH: usize = 256 << 10;
/// A source that can wait does so while this much has no receipt. More would gain no speed.
const BACKLOG: u64 = 1 << 20;

#[derive(Args)]
#[command(group = ArgGroup::new("input").args(["message", "file", "lines", "stdin", "null"]).required(true))]
pub struct Pub {
    #[command(flatten)]
    sender: Sender,
    /// Publish this text
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<OsString>,
    /// Publish this file, of up to 16 MiB, as one message
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Publish each line of standard input, without its LF or CRLF
    #[arg(short, long = "stdin-line")]
    lines: bool,
    /// Publish all of standard input as one message
    #[arg(short, long = "stdin-file")]
    stdin: bool,
    /// Publish an empty message
    #[arg(short, long = "null-message")]
    null: bool,
    /// 0 sends once; 1 spools until the receipt; 2 is the same, since readers drop duplicates
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=2))]
    qos: u8,
    /// Keep the message as the topic's retained value
    #[arg(short, long)]
    retain: bool,
    /// Send it as an alarm, ahead of any backlog
    #[arg(long)]
    urgent: bool,
}

/// The flags of a command that publishes.
#[derive(Args)]
pub struct Sender {
    #[command(flatten)]
    identity: IdentityFlags,
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// Give up after this long without a receipt; what has none stays in the spool
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "30", value_parser = shared::seconds)]
    wait: Duration,
}

/// A device that publishes on one topic, and never outruns its gateway.
pub struct Outlet {
    device: Device,
    topic: String,
    delivery: Delivery,
    patience: Duration,
    warned: bool,
}

impl Pub {
    pub fn run(self) -> Result<()> {
        let payload = match (self.message, &self.file) {
            (Some(text), _) => text.into_vec(),
            (_, Some(path)) => File::open(path)
                .map_err(Into::into)
                .and_then(read_payload)
                .with_context(|| format!("cannot publish {}", path.display()))?,
            _ if self.stdin => read_payload(io::stdin())?,
            _ => Vec::new(),
        };
        let mut outlet = self.sender.open(Delivery {
            retain: self.retain,
            best_effort: self.qos == 0,
            urgent: self.urgent,
        })?;
        let sent = if self.lines { publish_lines(&mut outlet) } else { outlet.send([&*payload]) };
        // Whatever was taken before a bad line is still seen through.
        let finished = outlet.finish();
        sent.and(finished)
    }
}

impl Sender {
    pub fn open(self, delivery: Delivery) -> Result<Outlet> {
        topic::check_name(&self.topic)
            .map_err(|error| sealmq_client::Error::Topic(self.topic.clone(), error))?;
        let options = DeviceOptions {
            address: self.identity.route()?,
            patience: self.wait,
            ..DeviceOptions::default()
        };
        Ok(Outlet::new(
            Device::open_with(&self.identity.identity, options)?,
            self.topic,
            delivery,
            self.wait,
        ))
    }
}

impl Outlet {
    pub fn new(device: Device, topic: String, delivery: Delivery, patience: Duration) -> Self {
        Self { device, topic, delivery, patience, warned: false }
    }

    pub fn send<'a>(&mut self, payloads: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        self.device.publish_all(
            payloads.into_iter().map(|payload| (&*self.topic, payload)),
            self.delivery,
        )?;
        match self.device.throttle(BACKLOG, self.patience) {
            // A stalled gateway is like one that is down: the spool takes the rest.
            Ok(()) | Err(sealmq_client::Error::Undelivered { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        let problem = self.device.status().problem;
        if !std::mem::replace(&mut self.warned, problem.is_some())
            && let Some(problem) = problem
        {
            eprintln!("not connected ({problem}); spooling, and trying again");
        }
        Ok(())
    }

    /// Waits for every receipt.
    pub fn finish(self) -> Result<()> {
        let flushed = self.device.flush(self.patience);
        Ok(self.device.close().and(flushed)?)
    }
}

fn read_payload(source: impl Read) -> Result<Vec<u8>> {
    let mut payload = Vec::new();
    source.take(MAX_PAYLOAD as u64 + 1).read_to_end(&mut payload)?;
    ensure!(
        payload.len() <= MAX_PAYLOAD,
        "it is over the limit of 16 MiB a message\nhint: send it in parts"
    );
    Ok(payload)
}

/// Publishes whatever whole lines each read brings, so that a slow source waits for no batch.
fn publish_lines(outlet: &mut Outlet) -> Result<()> {
    shared::widen_pipe(io::stdin());
    let (mut buffer, mut held, mut count) = (vec![0; BATCH], 0, 0);
    loop {
        if held == buffer.len() {
            ensure!(
                held < MAX_PAYLOAD + 2,
                "line {} is over the limit of 16 MiB a message\nhint: send it in parts",
                count + 1
            );
            buffer.resize((2 * held).min(MAX_PAYLOAD + 2), 0);
        }
        let read = io::stdin().read(&mut buffer[held..]).context("cannot read standard input")?;
        if read == 0 {
            return outlet.send((held > 0).then_some(&buffer[..held]));
        }
        let mut start = 0;
        outlet.send(memchr::memchr_iter(b'\n', &buffer[held..held + read]).map(|at| {
            let line = &buffer[std::mem::replace(&mut start, held + at + 1)..held + at];
            count += 1;
            line.strip_suffix(b"\r").unwrap_or(line)
        }))?;
        held += read;
        if start > 0 {
            buffer.copy_within(start..held, 0);
            held -= start;
        }
    }
}
