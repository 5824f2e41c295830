//! A cloud tier of three stock nodes, one of which is killed under load. `scripts/tests/cluster`
//! installs the brokers and runs this.

mod common;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use common::*;
use sealmq_lab::rig::Signal;
use sealmq_node::StockSettings;
use sealmq_vault::admin::NewMember;

const BEDS: usize = 16;
const EACH: usize = 250;
const SHARES: u32 = 2;
const PACE: Duration = Duration::from_millis(20);
const CLUSTER_PATIENCE: Duration = Duration::from_secs(180);

struct Cluster(Child);

impl Cluster {
    /// Also gives its URL.
    fn start(kind: &str, folder: &Path) -> (Self, String) {
        let free =
            |base: u16| (base..base + 10).all(|it| TcpListener::bind(("127.0.0.1", it)).is_ok());
        // Below the ports that nodes are given.
        let base = wait_for(|| Some(10 * fastrand::u16(700..990)).filter(|base| free(*base)));
        let mut script =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/cluster"));
        script.arg(kind).arg(folder).arg(base.unwrap().to_string()).stdout(Stdio::piped());
        let mut cluster = Self(script.spawn().unwrap());
        let line = BufReader::new(cluster.0.stdout.take().unwrap()).lines().next();
        let url = line.expect("the cluster did not start").unwrap().replace("ready: ", "");
        (cluster, url)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        drop((rig::signal(self.0.id(), Signal::TERM), self.0.wait()));
    }
}

/// Each bed's number with each of its readings, as they came. It reads until `total` reaches `goal`.
fn read(mut reader: Reader, total: &AtomicUsize, goal: usize) -> Vec<(usize, usize)> {
    let (mut seen, start, mut complete) = (Vec::new(), Instant::now(), None);
    // A duplicate would come after the last reading, so it listens a little longer.
    while complete.is_none_or(|at: Instant| at.elapsed() < Duration::from_secs(2)) {
        match reader.recv_timeout(PACE).unwrap() {
            Some(Event::Message(message)) => {
                seen.push((
                    message.source[3..].parse().unwrap(),
                    text(&message.payload).parse().unwrap(),
                ));
                total.fetch_add(1, Relaxed);
            }
            Some(Event::Notice(notice)) => eprintln!("{:.1?}: {notice}", start.elapsed()),
            None => {}
        }
        if total.load(Relaxed) >= goal || start.elapsed() > CLUSTER_PATIENCE {
            complete.get_or_insert_with(Instant::now);
        }
    }
    seen
}

fn survives_the_loss_of_a_node(kind: &str, mqtt311: bool) {
    let folder = tempfile::tempdir().unwrap();
    let (_cluster, url) = Cluster::start(kind, &folder.path().join("cluster"));
    let cloud = StockSettings { url: Some(url), mqtt311: Some(mqtt311), ..Default::default() };
    let init = Init { cloud: cloud.clone(), ..Init::default() };
    let authority = Node::start(program(), &folder.path().join("cloud"), init.clone()).unwrap();
    authority.wait_for_uplink().unwrap();
    let ward = authority.join("ward1", rig::WARD_TOPICS, init).unwrap();
    let bed =
        |bed| NewMember::new(&format!("bed{bed}"), Role::Device, &[format!("ward1/bed{bed}/#")]);
    let devices = ward.add_all((0..BEDS).map(bed)).unwrap();
    let devices: Vec<_> = devices.iter().map(|folder| Device::open(folder).unwrap()).collect();
    let open = |name: &str, share| {
        let stock = cloud.amend(None, Path::new("")).unwrap();
        let address = Address { stock, ..Address::default() };
        let options = ReaderOptions { address, share, patience: PATIENCE, ..Default::default() };
        let folder = authority.add(Role::Reader, name, rig::WARD_TOPICS).unwrap();
        Reader::open_with(folder, &[rig::WARD_TOPICS], options).unwrap()
    };
    let shares = (1..=SHARES).map(|share| open(&format!("share{share}"), Some((share, SHARES))));
    let readers: Vec<_> = [open("station", None)].into_iter().chain(shares).collect();

    let (total, goal) = (&AtomicUsize::new(0), 2 * BEDS * EACH);
    let mut seen: Vec<_> = thread::scope(|scope| {
        let readers = readers.into_iter().map(|it| scope.spawn(move || read(it, total, goal)));
        let (readers, mut killed): (Vec<_>, _) = (readers.collect(), Instant::now());
        for number in 0..EACH {
            // Everyone tries the first node first, so it has the connections and leads the queues.
            if number == EACH / 3 {
                wait_for(|| (total.load(Relaxed) > 0).then_some(())).unwrap();
            }
            for (bed, device) in devices.iter().enumerate() {
                device
                    .publish(&format!("ward1/bed{bed}/ecg"), number.to_string().as_bytes())
                    .unwrap();
            }
            if number == EACH / 2 {
                let process = fs::read_to_string(folder.path().join("cluster/0/pid")).unwrap();
                rig::signal(process.trim().parse().unwrap(), Signal::KILL).unwrap();
                killed = Instant::now();
            }
            thread::sleep(PACE);
        }
        let seen = readers.into_iter().map(|reader| reader.join().unwrap()).collect();
        println!("{kind}: the readers were done {:.1?} after the kill", killed.elapsed());
        seen
    });

    let beds = |seen: &[(usize, usize)]| seen.iter().map(|it| it.0).collect::<BTreeSet<_>>();
    assert!(beds(&seen[1]).is_disjoint(&beds(&seen[2])), "two shares have the same bed");
    let sent: Vec<_> = (0..BEDS).flat_map(|bed| (0..EACH).map(move |it| (bed, it))).collect();
    let (shared, whole) = (seen.split_off(1).concat(), seen.concat());
    for (who, mut seen) in [("the whole reader", whole), ("the shares", shared)] {
        seen.sort_unstable();
        assert!(seen == sent, "{who} had {} of {}:\n{}", seen.len(), sent.len(), ward.log());
    }
    assert!(ward.log().contains("UplinkDown"), "the gateway did not use the killed node");
}

#[test]
#[ignore = "needs rabbitmq-server; see scripts/tests/cluster"]
fn rabbitmq_with_quorum_queues() {
    survives_the_loss_of_a_node("rabbitmq", false);
}

#[test]
#[ignore = "needs nats-server; see scripts/tests/cluster"]
fn nats_with_jetstream() {
    survives_the_loss_of_a_node("nats", true);
}
