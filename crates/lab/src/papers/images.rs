//! HECS4MQTT, section 6.3: an image's latency from publisher to subscriber, through two brokers.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealmq_client::{Device, Reader, Suite};
use sealmq_vault::admin::NewMember;

use super::encryption::SIZES;
use super::report::{Experiment, HECS4MQTT};
use super::{REPEATS, image, receive};
use crate::measure::percentile;
use crate::rig::{Rig, Role, WARD_TOPICS};

const SUITES: [Suite; 5] = [
    Suite::Salsa20Blake2b,
    Suite::ChaCha20Poly1305,
    Suite::Aes128Gcm,
    Suite::Aes256Gcm,
    Suite::AsconAead128,
];
const LATENCY: &str = "median latency (ms)";

pub(super) fn run(program: &Path, time: Duration) -> Result<Experiment> {
    let mut experiment = Experiment::new(
        HECS4MQTT,
        "Images from publisher to subscriber",
        "bytes",
        "A device sends images one at a time through a ward node and a cloud node to a reader, with \
         each of the paper's ciphers that a site can select. All is on loopback; the paper's cloud \
         broker was across the internet, which accounts for most of its figure.",
    );
    let (rig, images) = (Rig::start(program)?, (50.0 * time.as_secs_f64()).ceil() as usize);
    let member = |suite: Suite| NewMember {
        suites: vec![suite],
        ..NewMember::new(suite.name(), Role::Device, &[format!("ward1/{suite}")])
    };
    let devices = rig.ward.add_all(SUITES.map(member))?.into_iter().map(Device::open);
    let devices = devices.collect::<Result<Vec<_>, _>>()?;
    let mut reader =
        Reader::open(rig.cloud.add(Role::Reader, "station", WARD_TOPICS)?, &[WARD_TOPICS])?;
    let mut worst = 0.0_f64;
    for _ in 0..REPEATS {
        for (suite, device) in SUITES.iter().zip(&devices) {
            for len in SIZES {
                let (image, topic) = (image(len), format!("ward1/{suite}"));
                let transfer = |_| {
                    let start = Instant::now();
                    device.publish(&topic, &image)?;
                    ensure!(receive(&mut reader)?.payload == image, "an image arrived changed");
                    Ok(start.elapsed().as_secs_f64() * 1e3)
                };
                let mut latencies = (0..images).map(transfer).collect::<Result<Vec<_>>>()?;
                experiment.add(LATENCY, suite.name(), len, percentile(&mut latencies, 0.5));
                worst = worst.max(percentile(&mut latencies, 1.0));
            }
        }
    }
    // Figure 9 does not give the size.
    SIZES
        .into_iter()
        .for_each(|len| experiment.cite(LATENCY, Suite::Salsa20Blake2b.name(), len, 371.9));
    experiment.judge(
        "Every latency is under the 500 ms that an alarm allows.",
        worst < 500.0,
        format!(
            "The slowest of {} images took {worst:.1} ms.",
            images * REPEATS * SUITES.len() * SIZES.len()
        ),
    );
    Ok(experiment)
}
