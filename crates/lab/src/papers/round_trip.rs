//! The adaptive-security paper's Algorithm 1: the round trip from one client through a broker and
//! back, by size and protection.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sealmq_client::{Address, Device, DeviceOptions, Reader, ReaderOptions, Suite};
use sealmq_mqtt::{Connect, Packet, Publish, QoS, Version, tls};
use sealmq_node::Init;
use sealmq_vault::admin::NewMember;

use super::report::{ADAPTIVE, Experiment};
use super::{REPEATS, receive};
use crate::brokers::contender::Contender;
use crate::measure::percentile;
use crate::rig::{Bare, Node, Role, free_port};

const TIME: &str = "median round trip (µs)";
const PATIENCE: Duration = Duration::from_secs(60);
const SEALED: [(&str, &[Suite]); 3] =
    [("AES-GCM", &[Suite::Aes128Gcm]), ("Ascon", &[Suite::AsconAead128]), ("auto", &[])];

/// Publishes a payload, and gives what comes back.
type Trip<'a> = Box<dyn FnMut(&[u8]) -> Result<Vec<u8>> + 'a>;

pub(super) fn run(program: &Path, time: Duration) -> Result<Experiment> {
    let mut experiment = Experiment::new(
        ADAPTIVE,
        "Round trip from 2 B to 4 KB",
        "bytes",
        "One process publishes at QoS 1 and reads the message back, on loopback. With no protection \
         that is through the open broker. The others go through a node, whose vault reseals and signs: \
         sealed over plain TCP, or as plaintext over TLS. The paper's link was 5G, and it gives its \
         times only in plots.",
    );
    let (folder, plain) = (tempfile::tempdir()?, free_port()?);
    let init = Init { ports: vec![("plain_port", plain)], ..Init::default() };
    let node = Node::start(program, &folder.path().join("node"), init)?;
    let open = Contender::Open { workers: 1 }.start(program)?;
    let reader = |name: &str, lane| {
        let options = ReaderOptions { lane, attested: true, ..ReaderOptions::default() };
        anyhow::Ok(Reader::open_with(
            node.add(Role::Reader, &format!("{name}-reader"), name)?,
            &[name],
            options,
        )?)
    };

    let mut bare = Bare::connect(open.port, None, PATIENCE)?;
    bare.subscribe("none")?;
    let mut trips: Vec<(&str, Trip<'_>)> =
        vec![("none", Box::new(move |payload| echo(&mut bare, payload)))];
    for (name, suites) in SEALED {
        let member =
            NewMember { suites: suites.into(), ..NewMember::new(name, Role::Device, &[name]) };
        let address = Address { plain_port: Some(plain), ..Address::default() };
        let options = DeviceOptions { address, ..DeviceOptions::default() };
        let device = Device::open_with(node.add_all([member])?.remove(0), options)?;
        let mut reader = reader(name, true)?;
        let trip = move |payload: &[u8]| {
            device.publish(name, payload)?;
            Ok(receive(&mut reader)?.payload)
        };
        trips.push((name, Box::new(trip)));
    }
    let files = node.add(Role::Client, "TLS", "TLS")?;
    let der = |file| anyhow::Ok(pem::parse(fs::read(files.join(file))?)?.into_contents());
    let config = tls::client_config(&[der("ca.pem")?], &[der("cert.pem")?], &der("key.pem")?)?;
    let (mut client, mut reader) =
        (Bare::dial_with(node.port, Some(config), PATIENCE)?, reader("TLS", false)?);
    client.ask(&Packet::Connect(Connect::new(Version::V5, "")))?;
    let trip = move |payload: &[u8]| {
        publish(&mut client, "TLS", payload)?;
        Ok(receive(&mut reader)?.payload)
    };
    trips.push(("TLS", Box::new(trip)));

    let count = (20.0 * time.as_secs_f64()).ceil() as usize;
    for len in std::iter::repeat_n((1..=12).map(|power| 1 << power), REPEATS).flatten() {
        for (name, trip) in &mut trips {
            let payload = vec![b'X'; len];
            let timed = |_| {
                let start = Instant::now();
                ensure!(trip(&payload)? == payload, "a message came back changed");
                Ok(start.elapsed().as_secs_f64() * 1e6)
            };
            let mut times = (0..count).map(timed).collect::<Result<Vec<_>>>()?;
            experiment.add(TIME, name, len, percentile(&mut times, 0.5));
        }
    }
    let ratio =
        |over, under, len| experiment.median(TIME, over, len) / experiment.median(TIME, under, len);
    let (small, middling, large) = (
        ratio("AES-GCM", "Ascon", 8),
        ratio("AES-GCM", "Ascon", 1024),
        ratio("Ascon", "AES-GCM", 4096),
    );
    let tls = ratio("TLS", "AES-GCM", 1024);
    experiment.judge(
        "Ascon is 8 times as fast as AES-GCM at 8 B, and twice as fast as the others at 1 KB.",
        small > 1.5 && middling > 1.2,
        format!("AES-GCM takes {small:.2} times Ascon's round trip at 8 B, and {middling:.2} times at 1 KB."),
    );
    experiment.judge(
        "Ascon falls behind above 2 KB.",
        large > 1.0,
        format!("At 4 KB it takes {large:.2} times AES-GCM's round trip."),
    );
    experiment.judge(
        "TLS and AES-GCM take about as long.",
        (0.67..1.5).contains(&tls),
        format!("At 1 KB TLS takes {tls:.2} times AES-GCM's round trip."),
    );
    Ok(experiment)
}

fn publish(client: &mut Bare, topic: &str, payload: &[u8]) -> Result<()> {
    let id = fastrand::u16(1..);
    client.send(&Packet::Publish(Publish {
        qos: QoS::AtLeastOnce,
        id,
        ..Publish::new(topic, payload)
    }))
}

fn echo(client: &mut Bare, payload: &[u8]) -> Result<Vec<u8>> {
    publish(client, "none", payload)?;
    let published = |packet: Packet<'_>| match packet {
        Packet::Publish(publish) => Some(publish.payload.to_vec()),
        _ => None,
    };
    loop {
        if let Some(payload) = client.receive(published)?.context("nothing came back")? {
            return Ok(payload);
        }
    }
}
