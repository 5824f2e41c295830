//! Where randomness comes from.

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
