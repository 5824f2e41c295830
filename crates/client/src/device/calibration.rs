//! Which suite is cheapest for each size of message, on this processor.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use sealmq_seal::suite::{Cipher, nonce};
use sealmq_store::{Folder, read_whole, replace_whole};
use sealmq_wire::envelope::DeviceHeader;
use sealmq_wire::{DAY, Micros, Suite, versioned};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::claim::Claim;
use crate::clock::Now;

const FILE: &str = "calibration";
/// Sizes 16, 32, ... 16,384. Above that, every suite's cost is in proportion to the size.
const CLASSES: usize = 11;
const ROUNDS: usize = 7;
/// The folder may be copied to other hardware, so a calibration is not trusted for ever.
const LIFE: Micros = 30 * DAY;

/// What each suite was measured to cost.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calibration {
    /// Nanoseconds to seal, by size class.
    costs: Vec<(Suite, [u32; CLASSES])>,
}

/// The suite for each size class.
#[derive(Debug, Clone)]
pub struct Choice([Suite; CLASSES]);

impl Calibration {
    /// Times every suite, which takes a few milliseconds.
    pub fn measure() -> Self {
        let ciphers = Suite::ALL.map(|suite| Cipher::new(suite, &[0; 64]));
        let mut costs = Suite::ALL.map(|suite| (suite, [u32::MAX; CLASSES]));
        let mut buffer = vec![0; 16 << (CLASSES - 1)];
        // Suites take turns and each keeps its best, so that a busy moment misleads about none.
        for class in (0..ROUNDS * CLASSES).map(|step| step % CLASSES) {
            for (cipher, (_, cost)) in ciphers.iter().zip(&mut costs) {
                let (repeats, start) = ((64 >> class).clamp(1, 16), Instant::now());
                for counter in 0..repeats {
                    black_box(cipher.seal(
                        &nonce(counter),
                        &[0; DeviceHeader::LEN],
                        &mut buffer[..16 << class],
                    ));
                }
                cost[class] = cost[class].min(start.elapsed().as_nanos() as u32 / repeats);
            }
        }
        Self { costs: costs.into() }
    }

    /// The calibration kept in an identity folder, which is made afresh when it is out of date.
    pub(crate) fn cached(folder: &Path) -> Result<Self, Error> {
        let (disk, now) = (Folder::open(folder)?, Now::read().wall);
        let build = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
        let bytes = read_whole(&disk, FILE)?.unwrap_or_default();
        match versioned::decode::<((&str, &str), Micros, Self)>(&bytes) {
            Ok((by, at, calibration)) if by == build && now.abs_diff(at) < LIFE => Ok(calibration),
            _ => {
                let (calibration, _lock) = (Self::measure(), Claim::take(folder)?);
                replace_whole(&disk, FILE, &versioned::encode(&(build, now, &calibration)))?;
                Ok(calibration)
            }
        }
    }

    /// The cheapest of `allowed` for each size. Without measurements, it is the first.
    pub fn choose(&self, allowed: &[Suite]) -> Choice {
        Choice(std::array::from_fn(|class| {
            let cost = |suite: &Suite| {
                self.costs
                    .iter()
                    .find(|(it, _)| it == suite)
                    .map_or(u32::MAX, |(_, cost)| cost[class])
            };
            allowed.iter().copied().min_by_key(cost).unwrap_or_default()
        }))
    }
}

impl Choice {
    /// The suite for a payload of `len` bytes.
    #[inline]
    pub fn for_len(&self, len: usize) -> Suite {
        self.0[(len.max(16).next_power_of_two().ilog2() as usize - 4).min(CLASSES - 1)]
    }
}
