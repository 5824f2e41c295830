//! `sealmq bench suites`: what it costs a device to seal, with each suite and with `auto`.

use std::collections::BTreeMap;
use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use sealmq_client::Calibration;
use sealmq_seal::device::{DeviceSecret, Sealer};
use sealmq_seal::{OsRandom, Secret};
use sealmq_wire::Suite;
use sealmq_wire::envelope::{DeviceHeader, Flags};
use serde::Serialize;

use crate::measure;

/// Some are between the sizes that the calibration measures.
const SIZES: [usize; 10] = [2, 16, 64, 100, 300, 1024, 3000, 10_240, 100_000, 1 << 20];
const ROUNDS: u32 = 15;

/// The benchmark's result.
#[derive(Debug, Serialize)]
pub struct Report {
    hardware: String,
    rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
struct Row {
    bytes: usize,
    /// Nanoseconds to make a whole envelope, in place.
    fixed_ns: BTreeMap<&'static str, f64>,
    auto_ns: f64,
    auto_suite: &'static str,
    /// `auto` divided by the best fixed suite.
    auto_to_best: f64,
    /// AWS-LC's AES-256-GCM alone, with no header.
    bare_aes_256_gcm_ns: f64,
}

/// Spends about `time` in all. Everything takes turns and keeps its best, to shut out other work.
pub fn run(time: Duration) -> Report {
    let choice = Calibration::measure().choose(&Suite::ALL);
    let secret = DeviceSecret { device: 1, epoch: 1, secret: Secret::generate(&mut OsRandom) };
    let bare = LessSafeKey::new(
        UnboundKey::new(&AES_256_GCM, secret.secret.expose()).expect("the key has 32 bytes"),
    );
    let turn = time / (ROUNDS * (SIZES.len() * (Suite::ALL.len() + 2)) as u32);
    let row = |bytes| {
        let (mut sealer, mut envelope) = (
            Sealer::new(&secret, "bench", &mut OsRandom, &[]),
            vec![0; bytes + DeviceHeader::OVERHEAD],
        );
        let (mut fixed, mut auto_ns, mut bare_ns) =
            ([f64::MAX; Suite::ALL.len()], f64::MAX, f64::MAX);
        for _ in 0..ROUNDS {
            for (suite, best) in Suite::ALL.into_iter().zip(&mut fixed) {
                keep_best(best, turn, || {
                    sealer.seal(black_box(suite), Flags::NONE, 0, &mut envelope)
                });
            }
            keep_best(&mut auto_ns, turn, || {
                sealer.seal(choice.for_len(black_box(bytes)), Flags::NONE, 0, &mut envelope)
            });
            let nonce = || Nonce::assume_unique_for_key([0; 12]);
            keep_best(&mut bare_ns, turn, || {
                bare.seal_in_place_separate_tag(nonce(), Aad::empty(), &mut envelope[..bytes])
            });
        }
        Row {
            bytes,
            fixed_ns: Suite::ALL.map(Suite::name).into_iter().zip(fixed).collect(),
            auto_ns,
            auto_suite: choice.for_len(bytes).name(),
            auto_to_best: auto_ns / fixed.into_iter().fold(f64::MAX, f64::min),
            bare_aes_256_gcm_ns: bare_ns,
        }
    };
    Report { hardware: measure::hardware(), rows: SIZES.map(row).into() }
}

fn keep_best<T>(best: &mut f64, turn: Duration, mut work: impl FnMut() -> T) {
    let (repeats, start) = ((turn.as_nanos() as f64 / *best).max(1.0) as u32, Instant::now());
    for _ in 0..repeats {
        black_box(work());
    }
    *best = best.min(start.elapsed().as_nanos() as f64 / f64::from(repeats));
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Nanoseconds to seal one envelope, on {}.\n", self.hardware)?;
        let mut line = |name: &str, cell: &dyn Fn(&Row) -> String| {
            writeln!(
                f,
                "{name:<24}{}",
                self.rows.iter().map(|row| format!("{:>9}", cell(row))).collect::<String>()
            )
        };
        line("bytes", &|row| row.bytes.to_string())?;
        for name in Suite::ALL.map(Suite::name) {
            line(name, &|row| format!("{:.0}", row.fixed_ns[name]))?;
        }
        line("auto", &|row| format!("{:.0}", row.auto_ns))?;
        line("auto ÷ best fixed", &|row| format!("{:.2}", row.auto_to_best))?;
        line("bare AES-256-GCM", &|row| format!("{:.0}", row.bare_aes_256_gcm_ns))?;
        line("bare ÷ auto", &|row| format!("{:.2}", row.bare_aes_256_gcm_ns / row.auto_ns))
    }
}
