//! HECS4MQTT, section 6.2: the Approximate Entropy test of NIST SP 800-22, section 2.12, judged over
//! many samples as its section 4.2 says.

use std::f64::consts::LN_2;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use statrs::function::gamma::checked_gamma_ur;

use super::ciphers::{self, Contestant, SALSA};
use super::report::{Experiment, HECS4MQTT};
use super::{REPEATS, image};

const SAMPLE_BYTES: usize = 10_240;
/// NIST asks for less than log₂ n − 5, which is 11 here.
const BLOCK_BITS: usize = 8;
const SAMPLES_A_REPEAT: usize = 60;
const SIGNIFICANCE: f64 = 0.01;
const MEAN: &str = "mean p-value";

pub(super) fn run(_: &Path, _: Duration) -> Result<Experiment> {
    let mut experiment = Experiment::new(
        HECS4MQTT,
        "Approximate Entropy of the ciphertext",
        "bytes",
        "One 10 KB image is encrypted under 300 seeded keys, and each ciphertext is tested with \
         m = 8. A cipher passes if enough samples have p ≥ 0.01 and the p-values are spread evenly. \
         Passing is no proof of security: a generator that anyone can predict passes too.",
    );
    let mut failed = Vec::new();
    for cipher in ciphers::all().into_iter().chain(ciphers::controls()) {
        let values = p_values(&cipher);
        for repeat in values.chunks(SAMPLES_A_REPEAT) {
            let mean = repeat.iter().sum::<f64>() / repeat.len() as f64;
            experiment.add(MEAN, cipher.name, SAMPLE_BYTES, mean);
        }
        experiment.add(
            "samples that pass (%)",
            cipher.name,
            SAMPLE_BYTES,
            100.0 * passing(&values),
        );
        experiment.add(
            "evenness of the p-values (p)",
            cipher.name,
            SAMPLE_BYTES,
            evenness(&values),
        );
        failed.extend((!passes(&values)).then_some(cipher.name));
    }
    let controls = ciphers::controls().map(|control| control.name);
    ensure!(
        controls.iter().all(|it| failed.contains(it)),
        "a control passed, so the test shows nothing"
    );
    failed.retain(|name| !controls.contains(name));
    let papers = [
        (SALSA, 0.607),
        ("AES-128-CCM8", 0.457),
        ("AES-128-EAX", 0.403),
        ("AES-128-GCM", 0.846),
        ("AES-128-CTR", 0.296),
    ];
    papers.into_iter().for_each(|(name, mean)| experiment.cite(MEAN, name, SAMPLE_BYTES, mean));
    let outcome =
        if failed.is_empty() { "All pass".into() } else { format!("{} fail", failed.join(", ")) };
    experiment.judge(
        "Each cipher's output passes.",
        failed.is_empty(),
        format!(
            "{outcome}; plaintext and ECB fail, as they must. Passing is no proof of security."
        ),
    );
    let means = papers.map(|(name, _)| experiment.median(MEAN, name, SAMPLE_BYTES));
    let (least, most) =
        (means.into_iter().fold(1.0, f64::min), means.into_iter().fold(0.0, f64::max));
    experiment.judge(
        "The higher mean p-values of AES-GCM and Salsa20 speak for those two.",
        means[0].min(means[3]) > means[1].max(means[2]).max(means[4]) + 0.1,
        format!(
            "The five means lie between {least:.2} and {most:.2}. Any sound cipher's p-values are \
             uniform, with a mean of 0.5, so they rank nothing."
        ),
    );
    Ok(experiment)
}

fn p_values(cipher: &Contestant) -> Vec<f64> {
    let (mut random, image) = (fastrand::Rng::with_seed(22), image(SAMPLE_BYTES));
    let sample = |_| {
        let (mut key, mut nonce, mut buffer) = ([0; 64], [0; 32], image.clone());
        random.fill(&mut key);
        random.fill(&mut nonce);
        (cipher.keyed)(&key)(&nonce, &[], &mut buffer);
        let bits = buffer.iter().flat_map(|byte| (0..8).rev().map(move |at| byte >> at & 1));
        approximate_entropy(&bits.collect::<Vec<_>>(), BLOCK_BITS)
    };
    (0..REPEATS * SAMPLES_A_REPEAT).map(sample).collect()
}

/// The p-value of `bits`, each 0 or 1, for overlapping blocks of `m` and `m + 1`.
fn approximate_entropy(bits: &[u8], m: usize) -> f64 {
    let n = bits.len() as f64;
    let phi = |m: usize| -> f64 {
        let (mut counts, mut block) = (vec![0_u32; 1 << m], 0);
        for (index, bit) in bits.iter().chain(&bits[..m - 1]).enumerate() {
            block = (block << 1 | usize::from(*bit)) & ((1 << m) - 1);
            counts[block] += u32::from(index + 1 >= m);
        }
        let shares =
            counts.into_iter().filter(|count| *count > 0).map(|count| f64::from(count) / n);
        shares.map(|share| share * share.ln()).sum()
    };
    let chi_squared = 2.0 * n * (LN_2 - (phi(m) - phi(m + 1)));
    igamc(f64::from(1 << (m - 1)), chi_squared / 2.0)
}

/// The upper incomplete gamma function, regularised. At 0 it is 1.
fn igamc(a: f64, x: f64) -> f64 {
    checked_gamma_ur(a, x).unwrap_or(1.0)
}

fn passing(values: &[f64]) -> f64 {
    values.iter().filter(|p| **p >= SIGNIFICANCE).count() as f64 / values.len() as f64
}

/// The p-value of a χ² test that `values` fall evenly into ten bins.
fn evenness(values: &[f64]) -> f64 {
    let (mut bins, expected) = ([0.0; 10], values.len() as f64 / 10.0);
    values.iter().for_each(|p| bins[((p * 10.0) as usize).min(9)] += 1.0);
    igamc(4.5, bins.iter().map(|count| (count - expected).powi(2) / expected).sum::<f64>() / 2.0)
}

fn passes(values: &[f64]) -> bool {
    let deviation = (SIGNIFICANCE * (1.0 - SIGNIFICANCE) / values.len() as f64).sqrt();
    passing(values) >= 1.0 - SIGNIFICANCE - 3.0 * deviation && evenness(values) >= 0.0001
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sections 2.12.4 and 2.12.8; the second is the first hundred bits of π.
    #[test]
    fn nist_s_examples_give_nist_s_answers() {
        let pi = "1100100100001111110110101010001000100001011010001100001000110100110001001100011001100010100010111000";
        for (bits, m, expected) in [("0100110101", 3, 0.261_961), (pi, 2, 0.235_301)] {
            let p = approximate_entropy(&bits.bytes().map(|bit| bit - b'0').collect::<Vec<_>>(), m);
            assert!((p - expected).abs() < 1e-6, "{p}");
        }
    }

    #[test]
    fn p_values_that_are_all_high_fail() {
        assert!(!passes(&[0.95; 300]));
        assert!(passes(&Vec::from_iter((0..300).map(|index| f64::from(index) / 300.0))));
    }
}
