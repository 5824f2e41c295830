//! Where randomness comes from.

use crate::Secret;
use crate::device::apart;

/// A source of unpredictable bytes. Firmware and trusted applications supply their own.
pub trait Random {
    /// Fills `out`. There is no safe way to go on without randomness, so this cannot fail.
    fn fill(&mut self, out: &mut [u8]);

    /// `N` random bytes.
    fn array<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill(&mut bytes);
        bytes
    }
}

/// Stretches the random bytes that firmware gives at its start. What it draws repeats only if all
/// that was stirred in does.
#[derive(Debug)]
pub struct Pool(Secret);

impl Pool {
    /// Mixes in `bytes`, which need not be secret or random.
    #[inline(never)]
    pub fn stir(&mut self, bytes: &[u8]) {
        self.0 = self.0.derive("stir", &[], bytes);
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self(Secret::from_bytes([0; 32]))
    }
}

impl Random for Pool {
    fn fill(&mut self, out: &mut [u8]) {
        for chunk in out.chunks_mut(32) {
            apart(|| self.0.expand("draw", &[], &[], chunk));
            self.stir(&[]);
        }
    }
}

/// The operating system's generator.
#[cfg(feature = "std")]
#[derive(Debug, Clone, Copy, Default)]
pub struct OsRandom;

#[cfg(feature = "std")]
impl Random for OsRandom {
    fn fill(&mut self, out: &mut [u8]) {
        getrandom::fill(out).expect("the operating system gave no random bytes");
    }
}
