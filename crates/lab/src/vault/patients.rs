//! The paper's workload: patients streaming one-lead ECG through a real node, against its CPU time.
//!
//! Each patient has a TLS connection of its own and sends once a second, at QoS 1. They are spread
//! evenly over the second, so all batching is the node's own. One reader opens everything.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use sealmq_client::{Event, Reader};
use sealmq_mqtt::rustls::{ClientConnection, StreamOwned};
use sealmq_mqtt::{Connect, Publish, QoS, Subscribe, SubscribeOptions, Version, tls};
use sealmq_seal::device::Sealer;
use sealmq_wire::control::{self, subject};
use serde::Serialize;

use super::{Bed, seal};
use crate::measure;
use crate::rig::{Node, Role};

pub const MOST: usize = 500;
/// A second of 16-bit samples at 321.25 Hz, rounded up.
pub const READING: usize = 2 * 322;
/// The first is the paper's.
const LOADS: [usize; 3] = [50, 200, MOST];
/// Every stream's keys are fetched in these, which are not measured.
const WARM_UP_SECONDS: usize = 2;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, Serialize)]
pub struct Load {
    pub patients: usize,
    pub delivered: usize,
    /// From the first reading's turn until the reader had the last.
    pub seconds: f64,
    /// Per cent of one core. A call into OP-TEE runs on its caller's time, so the vault's has that.
    pub vault_cpu: f64,
    pub broker_cpu: f64,
}

struct Patient<'a> {
    bed: &'a Bed,
    sealer: Sealer,
    stream: StreamOwned<ClientConnection, TcpStream>,
}

pub fn run(node: &mut Node, beds: &[Bed], time: Duration) -> Result<Vec<Load>> {
    let station = node.add(Role::Reader, "station", "ward1/#")?;
    node.up()?;
    let (mut reader, mut patients) = (Reader::open(station, &["ward1/#"])?, Vec::new());
    let ([_, vault, broker], home) = (node.processes()?, node.site.status()?.vault.node);
    let cpu = || anyhow::Ok([measure::cpu_time(vault)?, measure::cpu_time(broker)?]);
    let load = |count| {
        for bed in &beds[patients.len()..count] {
            patients.push(Patient::connect(bed, &home, node.port)?);
        }
        stream(&mut patients, &mut reader, WARM_UP_SECONDS)?;
        let (before, start) = (cpu()?, Instant::now());
        let delivered = stream(&mut patients, &mut reader, time.as_secs_f64().ceil() as usize)?;
        let (after, seconds) = (cpu()?, start.elapsed().as_secs_f64());
        let share = |part: usize| (after[part] - before[part]).as_secs_f64() / seconds * 100.0;
        Ok(Load { patients: count, delivered, seconds, vault_cpu: share(0), broker_cpu: share(1) })
    };
    LOADS.into_iter().map(load).collect()
}

/// Sends in real time, waits until the reader has it all, and says how much that was.
fn stream(patients: &mut [Patient<'_>], reader: &mut Reader, seconds: usize) -> Result<usize> {
    let (count, start) = (patients.len(), Instant::now());
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            (0..count * seconds).try_for_each(|turn| {
                let due = start + Duration::from_secs(turn as u64) / count as u32;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                patients[turn % count].send()
            })
        });
        let mut delivered = 0;
        while delivered < count * seconds {
            let event = reader.recv_timeout(PATIENCE)?.context("readings did not arrive")?;
            delivered += usize::from(matches!(event, Event::Message(_)));
        }
        sender.join().map_err(|_| anyhow!("the patients' thread failed"))??;
        Ok(delivered)
    })
}

impl<'a> Patient<'a> {
    fn connect(bed: &'a Bed, home: &str, port: u16) -> Result<Self> {
        let config = tls::client_config(
            &bed.card.cas,
            &[&bed.card.certificate],
            &bed.keyring.tls().to_pkcs8().0,
        )?;
        let connection = ClientConnection::new(config, "127.0.0.1".try_into()?)?;
        let socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_nodelay(true).and(socket.set_read_timeout(Some(PATIENCE)))?;
        let (mut stream, mut out) = (StreamOwned::new(connection, socket), Vec::new());
        let name = bed.topic.split('/').nth(1).context("a bed's topic has its name")?;
        let receipts = control::inbox(home, name, subject::RECEIPT);
        Connect::new(Version::V5, "").encode(&mut out)?;
        let filters = vec![(&*receipts, SubscribeOptions::new(QoS::AtMostOnce))];
        Subscribe { id: 1, filters, properties: Default::default() }
            .encode(Version::V5, &mut out)?;
        stream.write_all(&out)?;
        stream.read_exact(&mut [0])?;
        stream.sock.set_nonblocking(true)?;
        Ok(Self { bed, sealer: bed.sealer(), stream })
    }

    fn send(&mut self) -> Result<()> {
        // What has come is acknowledgements and receipts.
        match self.stream.read(&mut [0; 4096]) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            _ => {}
        }
        let (id, mut out) = ((self.sealer.next().sequence % 60_000) as u16 + 2, Vec::new());
        let envelope = seal(&mut self.sealer, &[0; READING])?;
        Publish { qos: QoS::AtLeastOnce, id, ..Publish::new(&self.bed.topic, &envelope) }
            .encode(Version::V5, &mut out)?;
        Ok(self.stream.write_all(&out)?)
    }
}
