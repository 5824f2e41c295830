//! The two ends of the pipeline, through the library or through `pub -l` and `sub`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sealmq_client::{Delivery, Device, Event, Reader};

use crate::rig::{Process, Rig, Role};

const TOPIC: &str = "ward1/bed1/image";
const PATIENCE: Duration = Duration::from_secs(30);
/// At the peak rate, so many bursts of this size are between device and reader. Like the paper's
/// pipeline, it is a closed loop.
const BURST: usize = 256 << 10;
const BURSTS: usize = 4;
/// A message starts with the time at which it was sent, in hex. Zero marks the last of a run.
const STAMP: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Interface {
    Library,
    CommandLine,
}

pub(super) struct Ends {
    /// These come first, so that they are killed before their pipes close.
    children: Vec<(String, Process)>,
    publisher: Publisher,
    subscriber: Subscriber,
    /// A message and its newline.
    line: Vec<u8>,
}

enum Publisher {
    Library(Device),
    CommandLine(ChildStdin),
}

enum Subscriber {
    Library(Box<Reader>),
    CommandLine(BufReader<ChildStdout>),
}

impl Interface {
    pub fn name(self) -> &'static str {
        match self {
            Self::Library => "Rust library",
            Self::CommandLine => "pub -l and sub",
        }
    }
}

impl Ends {
    pub fn open(rig: &Rig, interface: Interface, bytes: usize) -> Result<Self> {
        let (device, reader) = (
            rig.ward.add(Role::Device, "bed1", TOPIC)?,
            rig.cloud.add(Role::Reader, "station", TOPIC)?,
        );
        let line = std::iter::repeat_with(|| fastrand::alphanumeric() as u8)
            .take(bytes)
            .chain([b'\n'])
            .collect();
        if let Interface::Library = interface {
            let subscriber = Subscriber::Library(Box::new(Reader::open(reader, &[TOPIC])?));
            return Ok(Self {
                publisher: Publisher::Library(Device::open(device)?),
                subscriber,
                children: Vec::new(),
                line,
            });
        }
        let spawn = |arguments: &[&str], identity| {
            let mut command = Command::new(&rig.ward.program);
            command.args(arguments).args(["-t", TOPIC, "--identity"]).arg(identity);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
        };
        let mut sub = spawn(&["sub"], reader)?;
        let mut said = String::new();
        BufReader::new(sub.stderr.as_mut().context("no pipe")?).read_line(&mut said)?;
        ensure!(said.contains("subscribed"), "sub failed: {said}");
        let mut publisher = spawn(&["pub", "-l"], device)?;
        Ok(Self {
            publisher: Publisher::CommandLine(publisher.stdin.take().context("no pipe")?),
            subscriber: Subscriber::CommandLine(BufReader::with_capacity(
                BURST,
                sub.stdout.take().context("no pipe")?,
            )),
            children: vec![("pub".into(), Process(publisher)), ("sub".into(), Process(sub))],
            line,
        })
    }

    /// The processes that hold the device and the reader.
    pub fn processes(&self) -> Vec<(String, u32)> {
        match self.publisher {
            Publisher::Library(_) => vec![("device and reader".into(), std::process::id())],
            Publisher::CommandLine(_) => {
                self.children.iter().map(|(name, child)| (name.clone(), child.0.id())).collect()
            }
        }
    }

    /// Publishes `rate` messages a second, and gives each one's latency in milliseconds.
    pub fn paced(&mut self, rate: u32, time: Duration) -> Result<Vec<f64>> {
        let (start, mut latencies) = (Instant::now(), Vec::new());
        let send = |publisher: &mut Publisher, line: &[u8]| {
            let count = (time.as_secs_f64() * f64::from(rate)) as u32;
            for index in 1..=count {
                thread::sleep(
                    (Duration::from_secs(index.into()) / rate).saturating_sub(start.elapsed()),
                );
                publisher.send(&stamped(line, start.elapsed()), line.len())?;
            }
            Ok(count as usize)
        };
        self.run(send, |stamp| {
            let sent = Duration::from_nanos(u64::from_str_radix(str::from_utf8(stamp)?, 16)?);
            latencies.push((start.elapsed() - sent).as_secs_f64() * 1e3);
            Ok(())
        })?;
        Ok(latencies)
    }

    /// Publishes as fast as the pipeline takes it, and gives how many messages arrived.
    pub fn peak(&mut self, time: Duration) -> Result<usize> {
        let each = BURST.div_ceil(self.line.len());
        let (credit, credits) = mpsc::sync_channel(BURSTS);
        let mut arrived = 0;
        let send = move |publisher: &mut Publisher, line: &[u8]| {
            let (start, mut count) = (Instant::now(), 0);
            let burst = stamped(line, time).repeat(each);
            while start.elapsed() < time {
                credit.send(())?;
                publisher.send(&burst, line.len())?;
                count += each;
            }
            Ok(count)
        };
        self.run(send, move |_| {
            arrived += 1;
            if arrived % each == 0 {
                credits.recv()?;
            }
            Ok(())
        })
    }

    /// Sends on another thread, and checks that every message arrives intact.
    fn run(
        &mut self,
        send: impl FnOnce(&mut Publisher, &[u8]) -> Result<usize> + Send,
        mut arrived: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<usize> {
        let Self { publisher, subscriber, line, .. } = self;
        let line = &**line;
        thread::scope(|scope| {
            let sender = scope.spawn(move || {
                let count = send(publisher, line)?;
                publisher.send(&stamped(line, Duration::ZERO), line.len()).map(|()| count)
            });
            let (mut message, mut count) = (vec![0; line.len()], 0);
            loop {
                subscriber.receive(&mut message)?;
                let (stamp, rest) = message.split_at(STAMP);
                ensure!(
                    rest.strip_suffix(b"\n").unwrap_or(rest) == &line[STAMP..line.len() - 1],
                    "a message arrived changed"
                );
                if stamp == [b'0'; STAMP] {
                    break;
                }
                arrived(stamp)?;
                count += 1;
            }
            let sent = sender.join().map_err(|_| anyhow!("the sender panicked"))??;
            ensure!(count == sent, "{sent} messages were sent and {count} arrived");
            Ok(count)
        })
    }
}

impl Publisher {
    /// Publishes `lines`, each of `len` bytes with its newline.
    fn send(&mut self, lines: &[u8], len: usize) -> Result<()> {
        match self {
            Self::Library(device) => {
                device.publish_all(
                    lines.chunks(len).map(|line| (TOPIC, &line[..len - 1])),
                    Delivery::default(),
                )?;
                Ok(())
            }
            Self::CommandLine(stdin) => Ok(stdin.write_all(lines)?),
        }
    }
}

impl Subscriber {
    fn receive(&mut self, line: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Library(reader) => match reader.recv_timeout(PATIENCE)? {
                Some(Event::Message(message)) if message.payload.len() >= STAMP => {
                    *line = message.payload
                }
                other => bail!("the reader met {other:?}"),
            },
            Self::CommandLine(stdout) => stdout.read_exact(line)?,
        }
        Ok(())
    }
}

fn stamped(line: &[u8], time: Duration) -> Vec<u8> {
    [format!("{:016x}", time.as_nanos()).as_bytes(), &line[STAMP..]].concat()
}
