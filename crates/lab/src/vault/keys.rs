//! The paper's microbenchmarks, on a vault with no broker: each step of resealing, and cache sizes.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use sealmq_node::Site;
use sealmq_vault::admin::{Answer, Command};
use sealmq_vault::{Backend, Step};
use sealmq_wire::link::{self, OpenFrame};
use serde::Serialize;

use super::{Bed, patients, seal};

pub const DEVICES: usize = 128;
const CACHES: [usize; 3] = [12, 64, DEVICES];
const SIZES: [usize; 5] = [20, 200, 2000, 20_000, 200_000];
const ROUNDS: u32 = 5;
const READINGS_A_CALL: usize = 64;

#[derive(Debug, Serialize)]
pub struct Timing {
    pub step: String,
    pub micros: f64,
}

#[derive(Debug, Serialize)]
pub struct Cache {
    pub keys: usize,
    /// For a whole reading: both keys, both ciphers, and its share of the signature and the call.
    pub micros: f64,
}

/// Spends about `time` in all.
pub fn steps(site: &Site, beds: &[Bed], time: Duration) -> Result<Vec<Timing>> {
    let (mut vault, device) = (site.open_vault(&site.settings()?)?, beds[0].secret.device);
    let keys = [
        ("fetch the device's key from the cache", Step::CachedDeviceKey(device)),
        ("fetch the device's key from storage", Step::StoredDeviceKey(device)),
        ("fetch the channel's key from the cache", Step::CachedChannelKey),
        ("fetch the channel's key from storage", Step::StoredChannelKey),
    ];
    let decrypt = SIZES.map(|len| (format!("decrypt {len} B"), Step::Decrypt(len)));
    let encrypt = SIZES.map(|len| (format!("encrypt {len} B"), Step::Encrypt(len)));
    let keys = keys.map(|(name, step)| (name.to_owned(), step));
    let steps: Vec<_> = keys.into_iter().chain(decrypt).chain(encrypt).collect();
    let turn = time / (ROUNDS * steps.len() as u32);
    let call = micros(&mut *vault, Step::CachedChannelKey, 0)?;
    let mut timings = vec![Timing { step: "make an empty call".into(), micros: call }];
    for (name, step) in steps {
        // A call and its first, cold step are taken off, and the repeats are made to outweigh them.
        let (fixed, mut repeats) = (micros(&mut *vault, step, 1)?, 1);
        let micros = loop {
            let whole = micros(&mut *vault, step, 1 + repeats)?;
            if whole >= (2.0 * fixed).max(turn.as_secs_f64() * 5e5) {
                break (whole - fixed) / f64::from(repeats);
            }
            repeats *= 4;
        };
        timings.push(Timing { step: name, micros });
    }
    Ok(timings)
}

/// Each device sends once to fill the cache, and then they send in a random order.
pub fn caches(site: &Site, beds: &[Bed]) -> Result<Vec<Cache>> {
    let measure = |keys| {
        let mut settings = site.settings()?;
        settings.vault.cached_keys = NonZeroUsize::try_from(keys)?;
        let (mut vault, mut random) = (site.open_vault(&settings)?, fastrand::Rng::with_seed(7));
        let mut sealers: Vec<_> = beds.iter().map(Bed::sealer).collect();
        let mut reseal = |order: Vec<usize>| {
            let mut elapsed = Duration::ZERO;
            for call in order.chunks(READINGS_A_CALL) {
                let mut bytes = Vec::new();
                let frame = OpenFrame::begin(&mut bytes);
                for &bed in call {
                    let envelope = seal(&mut sealers[bed], &[0; patients::READING])?;
                    link::put_item(&mut bytes, &beds[bed].topic, &[&envelope]);
                }
                frame.end(&mut bytes);
                let start = Instant::now();
                vault.process(&bytes)?;
                elapsed += start.elapsed();
                vault.output().clear();
            }
            anyhow::Ok(elapsed.as_secs_f64() * 1e6 / order.len() as f64)
        };
        reseal((0..beds.len()).collect())?;
        let micros = reseal(beds.iter().map(|_| random.usize(..beds.len())).collect())?;
        let Answer::Status(status) = vault.admin(Command::Status)?? else {
            bail!("no status came")
        };
        ensure!(status.counters.resealed == 2 * beds.len() as u64, "the vault refused readings");
        Ok(Cache { keys, micros })
    };
    CACHES.into_iter().map(measure).collect()
}

/// The best of several calls, which shuts out other work on the machine.
fn micros(vault: &mut dyn Backend, step: Step, repeats: u32) -> Result<f64> {
    (0..ROUNDS).try_fold(f64::MAX, |best, _| {
        let start = Instant::now();
        vault.rehearse(step, repeats)?;
        Ok(best.min(start.elapsed().as_secs_f64() * 1e6))
    })
}
