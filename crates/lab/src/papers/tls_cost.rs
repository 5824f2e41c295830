//! The TLS-cost paper: what TLS adds for a publisher of 10 to 500 messages of 10 KB.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sealmq_client::{Device, Reader};
use sealmq_node::Init;

use super::report::{Experiment, TLS_COST};
use super::{REPEATS, receive};
use crate::measure;
use crate::rig::{Node, Process, Role, free_port};

const TOPIC: &str = "ward1/bed1/image";
const BYTES: usize = 10_240;
const CPU: &str = "publisher CPU (ms)";
const MEMORY: &str = "publisher peak memory (MB)";
const LATENCY: &str = "mean latency (ms)";
const THROUGHPUT: &str = "throughput (MB/s)";

pub(super) fn run(program: &Path, _: Duration) -> Result<Experiment> {
    let mut experiment = Experiment::new(
        TLS_COST,
        "Messages of 10 KB with and without TLS",
        "messages",
        "A new `sealmq pub -l` process sends each message once the last has reached a reader, over \
         the plain listener or over TLS; it seals them either way. As in the paper, its start and its \
         handshake count. The paper gives its figures only in plots.",
    );
    let (folder, plain) = (tempfile::tempdir()?, free_port()?);
    let init = Init { ports: vec![("plain_port", plain)], ..Init::default() };
    let node = Node::start(program, &folder.path().join("node"), init)?;
    let (device, station) =
        (node.add(Role::Device, "bed1", TOPIC)?, node.add(Role::Reader, "station", TOPIC)?);
    Device::open(&device)?.close()?;
    let (mut reader, plain) = (Reader::open(station, &[TOPIC])?, plain.to_string());
    let line: Vec<_> = std::iter::repeat_with(|| fastrand::alphanumeric() as u8)
        .take(BYTES)
        .chain([b'\n'])
        .collect();
    for count in std::iter::repeat_n([10, 50, 100, 500], REPEATS).flatten() {
        for (name, flags) in [("no TLS", &["--plain-port", &plain][..]), ("TLS", &[])] {
            let (mut command, start) = (Command::new(program), Instant::now());
            command.args(["pub", "-l", "-t", TOPIC, "--identity"]).arg(&device).args(flags);
            let mut publisher = Process(command.stdin(Stdio::piped()).spawn()?);
            let mut stdin = publisher.0.stdin.take().context("no pipe")?;
            for _ in 0..count {
                stdin.write_all(&line)?;
                ensure!(
                    receive(&mut reader)?.payload == line[..BYTES],
                    "a message arrived changed"
                );
            }
            let (seconds, process) = (start.elapsed().as_secs_f64(), publisher.0.id());
            experiment.add(CPU, name, count, measure::cpu_time(process)?.as_secs_f64() * 1e3);
            experiment.add(MEMORY, name, count, measure::peak_memory(process)? as f64 / 1e6);
            experiment.add(LATENCY, name, count, seconds * 1e3 / count as f64);
            experiment.add(THROUGHPUT, name, count, (count * BYTES) as f64 / 1e6 / seconds);
            drop(stdin);
            ensure!(publisher.0.wait()?.success(), "pub failed");
        }
    }
    let both = |metric, count| ["no TLS", "TLS"].map(|name| experiment.median(metric, name, count));
    let ([cpu, cpu_tls], [memory, memory_tls]) = (both(CPU, 500), both(MEMORY, 500));
    let ([rate, rate_tls], [latency, latency_tls], [_, few]) =
        (both(THROUGHPUT, 500), both(LATENCY, 500), both(LATENCY, 10));
    experiment.judge(
        "TLS costs the publisher more CPU.",
        cpu_tls > cpu,
        format!("500 messages take {cpu_tls:.1} ms with TLS, and {cpu:.1} ms without."),
    );
    experiment.judge(
        "TLS adds about 1 MB to its peak memory.",
        (0.5..2.0).contains(&(memory_tls - memory)),
        format!("It adds {:.1} MB.", memory_tls - memory),
    );
    experiment.judge(
        "Latency is higher with TLS, and higher when few messages share the set-up.",
        latency_tls > latency && few > latency_tls,
        format!("Over 500 messages it is {latency_tls:.2} ms with TLS and {latency:.2} ms without; over 10, {few:.2} ms with TLS."),
    );
    experiment.judge(
        "Throughput is very close with and without TLS.",
        (0.8..1.25).contains(&(rate_tls / rate)),
        format!("Over 500 messages it is {rate_tls:.1} MB/s with TLS, and {rate:.1} MB/s without."),
    );
    Ok(experiment)
}
