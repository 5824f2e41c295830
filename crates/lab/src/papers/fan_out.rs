//! WhisperMQTT, figure 8 and table I: what it takes a broker to send one message to many.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use sealmq_mqtt::QoS;

use super::REPEATS;
use super::report::{Experiment, WHISPER};
use crate::brokers::contender::Contender;
use crate::brokers::load::{Load, Traffic};
use crate::brokers::trials::Round;

const WAYS: [(&str, Contender); 3] = [
    ("plain", Contender::Open { workers: 1 }),
    ("TLS", Contender::Sealed { workers: 1, lane: false }),
    ("encrypt once", Contender::Sealed { workers: 1, lane: true }),
];
/// Each size, with the paper's milliseconds for ten subscribers in each of those ways.
const SIZES: [(&str, &[usize], [f64; 3]); 4] = [
    ("broker time for 10 KB (ms)", &[10_000], [0.30, 0.38, 0.33]),
    ("broker time for 100 KB (ms)", &[100_000], [0.63, 1.31, 0.78]),
    ("broker time for 1 MB (ms)", &[1_000_000], [4.21, 10.70, 5.42]),
    ("broker time for 3 MB (ms)", &[3_000_000], [12.87, 33.29, 16.30]),
];

pub(super) fn run(program: &Path, time: Duration) -> Result<Experiment> {
    let mut experiment = Experiment::new(
        WHISPER,
        "Plain, TLS and encrypt-once fan-out",
        "subscribers",
        "One message at a time goes to every subscriber at QoS 0. The figure is the CPU time of the \
         node's processes for each; the paper's is the time from a PUBLISH to its last send. Plain is \
         the open broker. In the other two the vault opens, reseals and signs each message once, which \
         the paper's TLS case does not do, and readers take it over TLS or over the plain listener.",
    );
    for (metric, sizes, papers) in SIZES {
        for subscribers in [1, 3, 5, 7, 10] {
            let start = |(_, contender): &(_, Contender)| {
                let broker = contender.start(program)?;
                let mut traffic = Traffic::new(
                    &broker,
                    Load { subscribers, ..Load::pair(sizes, QoS::AtMostOnce, 1) },
                )?;
                traffic.connect().and_then(|()| traffic.flood_to(2))?;
                Ok((traffic, broker))
            };
            let mut running = WAYS.iter().map(start).collect::<Result<Vec<_>>>()?;
            for _ in 0..REPEATS {
                for ((name, _), (traffic, broker)) in WAYS.iter().zip(&mut running) {
                    let round = Round::measure(broker, traffic, |traffic| traffic.flood(time / 8))?;
                    ensure!(traffic.is_exact(), "messages were lost or doubled");
                    experiment.add(
                        metric,
                        name,
                        subscribers,
                        round.broker_cpu() * subscribers as f64 / 1e3,
                    );
                }
            }
        }
        WAYS.iter()
            .zip(papers)
            .for_each(|((name, _), paper)| experiment.cite(metric, name, 10, paper));
    }
    let at = |subscribers| WAYS.map(|(name, _)| experiment.median(SIZES[3].0, name, subscribers));
    let ([plain_one, tls_one, once_one], [plain, tls, once]) = (at(1), at(10));
    let [plain_step, tls_step, once_step] =
        [plain - plain_one, tls - tls_one, once - once_one].map(|it| it / 9.0);
    experiment.judge(
        "Encrypting once halves the broker's time against TLS, for 3 MB and ten subscribers.",
        once < 0.6 * tls,
        format!("It saves {:.0}%: {once:.1} ms against {tls:.1} ms.", 100.0 * (1.0 - once / tls)),
    );
    experiment.judge(
        "It grows with the subscribers as plain MQTT does, and TLS grows faster.",
        once_step - plain_step < tls_step - once_step,
        format!("For 3 MB each further subscriber adds {plain_step:.2} ms plain, {once_step:.2} ms encrypting once and {tls_step:.2} ms with TLS."),
    );
    Ok(experiment)
}
