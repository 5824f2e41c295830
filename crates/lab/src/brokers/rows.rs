//! The loads of each benchmark, and the brokers that meet on each.

use sealmq_mqtt::QoS::{AtLeastOnce, AtMostOnce};

use super::contender::Contender;
use super::load::Load;
use super::peers::Peer;
use super::trials::Trial;

const OPEN: Contender = Contender::Open { workers: 1 };
const SEALED: Contender = Contender::Sealed { workers: 1, lane: false };
const LANE: Contender = Contender::Sealed { workers: 1, lane: true };

const SMALL: Load = Load::pair(&[64], AtMostOnce, 256);
const SMALL_ACKED: Load = Load { qos: AtLeastOnce, ..SMALL };
const READINGS: Load = Load::pair(&[700], AtLeastOnce, 256);
const MIXED: &[usize] = &[16, 700, 64, 4000, 64, 256, 700, 32, 10_000, 64, 700, 128, 100_000];

pub(super) struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub trial: Trial,
    pub contenders: Vec<Contender>,
}

pub(super) fn broker() -> Vec<Row> {
    let plain = |name, title, trial| row(name, title, trial, with_peers(&[OPEN], false));
    let tls = |name, title, trial| row(name, title, trial, with_peers(&[SEALED], true));
    let ours = |name, title, trial| row(name, title, trial, vec![SEALED]);
    use Trial::{Backlog, Flood, Idle, Paced, Pub, Storm};
    vec![
        tls("sealed", "1→1, 700 B, QoS 1, TLS, 256 in flight", Flood(READINGS)),
        plain("plain-qos0", "1→1, 64 B, QoS 0, 256 in flight", Flood(SMALL)),
        plain("plain-qos1", "1→1, 64 B, QoS 1, 256 in flight", Flood(SMALL_ACKED)),
        plain(
            "plain-100",
            "1→100, 256 B, QoS 0, 64 in flight",
            Flood(Load { subscribers: 100, ..Load::pair(&[256], AtMostOnce, 64) }),
        ),
        tls(
            "devices-2k",
            "2,000 devices, 700 B a second each, QoS 1, TLS",
            Paced(Load { publishers: 2000, ..READINGS }),
        ),
        ours(
            "devices-10k",
            "10,000 devices, 700 B a second each, then all reconnecting at once",
            Storm(Load { publishers: 10_000, ..READINGS }),
        ),
        plain(
            "memory-idle",
            "10,000 idle plain connections",
            Idle(Load { publishers: 10_000, subscribers: 0, ..SMALL }),
        ),
        ours(
            "memory-pub",
            "`sealmq pub -l`, enrolling and sending 10,000 lines of 1 KB",
            Pub(10_000),
        ),
        ours(
            "memory-backlog",
            "1 GB of 1,000 B messages for a reader that is away",
            Backlog(Load::pair(&[1000], AtLeastOnce, 2048), 1_000_000),
        ),
        row(
            "workers-open",
            "8 × 1→1, 64 B, QoS 1, 256 in flight each",
            Flood(Load { groups: 8, ..SMALL_ACKED }),
            [1, 2].map(|workers| Contender::Open { workers }).into(),
        ),
        row(
            "workers-sealed",
            "8 × 1→1, 700 B, QoS 1, TLS, 256 in flight each",
            Flood(Load { groups: 8, ..READINGS }),
            [1, 2].map(|workers| Contender::Sealed { workers, lane: false }).into(),
        ),
        plain(
            "untuned-topics",
            "1→1 over 100,000 topics, 64 B, QoS 0, 256 in flight",
            Flood(Load { topics: 100_000, ..SMALL }),
        ),
        plain(
            "untuned-wildcards",
            "1→1 over 10,000 wildcard subscriptions, 64 B, QoS 0, 256 in flight",
            Flood(Load { topics: 10_000, filter_each: true, ..SMALL }),
        ),
        plain(
            "untuned-sizes",
            "1→1, 16 B to 100 KB mixed, QoS 1, 64 in flight",
            Flood(Load::pair(MIXED, AtLeastOnce, 64)),
        ),
        plain(
            "untuned-single",
            "1→1, 64 B, QoS 1, 1 in flight",
            Flood(Load { window: 1, ..SMALL_ACKED }),
        ),
    ]
}

pub(super) fn fanout() -> Vec<Row> {
    let fan = |name, title, sizes, window| {
        let load = Load { subscribers: 10, ..Load::pair(sizes, AtMostOnce, window) };
        row(name, title, Trial::Flood(load), with_peers(&[LANE, SEALED], true))
    };
    vec![
        fan("10kb", "1→10, 10 KB, QoS 0, 64 in flight; peers on TLS", &[10_000], 64),
        fan("100kb", "1→10, 100 KB, QoS 0, 16 in flight; peers on TLS", &[100_000], 16),
        fan("1mb", "1→10, 1 MB, QoS 0, 4 in flight; peers on TLS", &[1_000_000], 4),
        fan("3mb", "1→10, 3 MB, QoS 0, 2 in flight; peers on TLS", &[3_000_000], 2),
    ]
}

fn row(name: &'static str, title: &'static str, trial: Trial, contenders: Vec<Contender>) -> Row {
    Row { name, title, trial, contenders }
}

fn with_peers(ours: &[Contender], tls: bool) -> Vec<Contender> {
    [ours, &Peer::ALL.map(|peer| Contender::Peer { peer, tls })].concat()
}
