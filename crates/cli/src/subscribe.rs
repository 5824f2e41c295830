//! `sub`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use sealmq_client::{Event, Message, Reader, ReaderOptions};
use sealmq_signals::{Export, Frame};
use sealmq_store::{Folder, replace_whole};
use serde::Serialize;

use crate::shared::{self, IdentityFlags};

/// What `mosquitto_sub` exits with when its time is up.
const TIMED_OUT: u8 = 27;
/// The longest wait between looks at whether a signal has come.
const NAP: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Sub {
    #[command(flatten)]
    identity: IdentityFlags,
    /// A topic filter; may be repeated
    #[arg(short, long, value_name = "FILTER", required = true)]
    topic: Vec<String>,
    /// Stop after this many messages
    #[arg(short = 'C', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop after this long; with -C, exit with 27 if too few came
    #[arg(short = 'W', long, value_name = "SECONDS", value_parser = shared::seconds)]
    wait: Option<Duration>,
    /// Print the topic before each payload
    #[arg(short, long)]
    verbose: bool,
    /// Print each message as a line of JSON, with its origin and times
    #[arg(long)]
    json: bool,
    /// Write each payload to a file in this folder, and print its path in place of the payload
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Print the samples that `sealmq replay` sends as CSV
    #[arg(long, conflicts_with_all = ["verbose", "json", "save"])]
    csv: bool,
    /// 0 lets the broker skip messages for a slow reader; 1 and 2 do not
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=2))]
    qos: u8,
    /// Also take messages from unmodified clients, for which only the broker vouches
    #[arg(long)]
    attested: bool,
    /// Start from the retained values, and keep no position
    #[arg(long)]
    no_resume: bool,
    /// Do not use the node's plain listener
    #[arg(long)]
    tls_only: bool,
    /// Also report gateways' security events
    #[arg(long)]
    security: bool,
    /// Take only the K-th of N shares of the devices, as in 1/3
    #[arg(long, value_name = "K/N", value_parser = share)]
    share: Option<(u32, u32)>,
}

#[derive(Serialize)]
struct Line<'a> {
    topic: &'a str,
    device: &'a str,
    gateway: &'a str,
    stream: String,
    sequence: u32,
    device_time_us: u64,
    gateway_time_us: u64,
    trusted_time: bool,
    live: bool,
    late: bool,
    retain: bool,
    attested: bool,
    urgent: bool,
    #[serde(flatten)]
    content: Content<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Content<'a> {
    Payload(&'a str),
    PayloadBase64(String),
    File(String),
}

enum Output {
    Lines(BufWriter<File>, Option<Folder>, bool),
    Samples(Box<Export<File>>),
}

impl Sub {
    pub fn run(self) -> Result<ExitCode> {
        let (mut output, defaults) = (self.output()?, ReaderOptions::default());
        let options = ReaderOptions {
            address: self.identity.route()?,
            patience: self.wait.unwrap_or(3 * defaults.patience).max(Duration::from_secs(2)),
            resume: !self.no_resume,
            attested: self.attested,
            best_effort: self.qos == 0,
            lane: !self.tls_only,
            security: self.security,
            share: self.share,
            ..defaults
        };
        let mut reader = Reader::open_with(&self.identity.identity, &self.topic, options)?;
        let interrupted = shared::interrupted()?;
        eprintln!("subscribed to {}", self.topic.join(", "));
        let (start, mut left) = (Instant::now(), self.count.unwrap_or(u64::MAX));
        let time_left = || self.wait.map_or(NAP, |wait| wait.saturating_sub(start.elapsed()));
        while left > 0 && !interrupted.load(Ordering::Relaxed) && !time_left().is_zero() {
            // Waiting lets the reader commit, so all that came before has been flushed by now.
            let mut event = reader.recv_timeout(time_left().min(NAP))?;
            while let Some(next) = event {
                match next {
                    Event::Message(message) => {
                        self.show(&message, &mut output).map(|()| left -= 1)?
                    }
                    Event::Notice(notice) => eprintln!("{notice}"),
                }
                event = if left > 0 { reader.try_recv()? } else { None };
            }
            match &mut output {
                Output::Lines(out, ..) => out.flush()?,
                Output::Samples(export) => export.flush()?,
            }
        }
        reader.close()?;
        if let Some(count) = self.count.filter(|_| left > 0 && time_left().is_zero()) {
            eprintln!("timed out after {} of {count} messages", count - left);
            return Ok(TIMED_OUT.into());
        }
        Ok(ExitCode::SUCCESS)
    }

    fn output(&self) -> Result<Output> {
        shared::widen_pipe(io::stdout());
        // Rust's own standard output would search every payload for newlines.
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        if self.csv {
            return Ok(Output::Samples(Box::new(Export::new(out)?)));
        }
        let folder = self.save.as_ref().map(|path| {
            Folder::open(path).with_context(|| format!("cannot make {}", path.display()))
        });
        Ok(Output::Lines(
            BufWriter::with_capacity(256 << 10, out),
            folder.transpose()?,
            io::stdout().is_terminal(),
        ))
    }

    fn show(&self, message: &Message, output: &mut Output) -> Result<()> {
        let (out, folder, terminal) = match output {
            Output::Lines(out, folder, terminal) => (out, folder, *terminal),
            Output::Samples(export) => {
                let Ok(frame) = Frame::decode(&message.payload) else {
                    eprintln!(
                        "message {} on {} holds no samples, and is left out",
                        message.origin.sequence, message.topic
                    );
                    return Ok(());
                };
                return Ok(export.write(&message.source, &frame)?);
            }
        };
        let file = folder.as_ref().map(|folder| save(folder, message)).transpose()?;
        if self.json {
            serde_json::to_writer(&mut *out, &line(message, file)).map_err(io::Error::from)?;
            return Ok(out.write_all(b"\n")?);
        }
        if self.verbose {
            write!(out, "{} ", message.topic)?;
        }
        match file {
            Some(file) => out.write_all(file.as_bytes())?,
            // A payload must not drive the terminal.
            None if terminal => {
                let text = String::from_utf8_lossy(&message.payload)
                    .replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
                out.write_all(text.as_bytes())?;
            }
            None => out.write_all(&message.payload)?,
        }
        Ok(out.write_all(b"\n")?)
    }
}

fn share(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers = text.split_once('/').and_then(|(k, n)| k.parse().ok().zip(n.parse().ok()));
    numbers.ok_or("give this reader's number and the number of readers, as in 1/3")
}

/// Names the file by the message's identity, so that a message that comes again replaces itself.
fn save(folder: &Folder, message: &Message) -> Result<String> {
    let name = format!(
        "{}-{}-{:010}",
        message.source,
        hex::encode(message.origin.stream),
        message.origin.sequence
    );
    let path = folder.path().join(&name).display().to_string();
    replace_whole(folder, &name, &message.payload)
        .with_context(|| format!("cannot write {path}"))?;
    Ok(path)
}

fn line(message: &Message, file: Option<String>) -> Line<'_> {
    Line {
        topic: &message.topic,
        device: &message.source,
        gateway: &message.gateway,
        stream: hex::encode(message.origin.stream),
        sequence: message.origin.sequence,
        device_time_us: message.device_time,
        gateway_time_us: message.gateway_time,
        trusted_time: message.trusted_time,
        live: message.live,
        late: message.late,
        retain: message.retain,
        attested: message.attested,
        urgent: message.urgent,
        content: match (file, str::from_utf8(&message.payload)) {
            (Some(file), _) => Content::File(file),
            (None, Ok(text)) => Content::Payload(text),
            (None, Err(_)) => Content::PayloadBase64(BASE64_STANDARD.encode(&message.payload)),
        },
    }
}
