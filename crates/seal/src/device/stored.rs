//! All that firmware keeps across a reset.

use sealmq_wire::FormatError;

use super::DeviceSecret;
use crate::Secret;

/// A pre-shared secret, and the counter that keeps one start's login tokens apart from another's.
///
/// Its bytes are `0x1b ‖ device id ‖ epoch ‖ starts ‖ secret ‖ check`. The check shows a write that
/// a power cut tore.
#[derive(Debug, Clone)]
pub struct StoredState {
    /// The secret.
    pub secret: DeviceSecret,
    /// How often the device has started.
    pub starts: u32,
}

impl StoredState {
    /// The first byte: version 1, kind 11.
    pub const FORMAT: u8 = 0x1b;
    /// Its length, which is a whole number of any flash memory's words.
    pub const LEN: usize = 48;
    const CHECKED: usize = 43;

    /// Reads it.
    pub fn parse(bytes: &[u8; Self::LEN]) -> Result<Self, FormatError> {
        let [format, a, b, c, d, e, f, g, h, i, j, secret @ .., _, _, _, _, _] = *bytes;
        let secret = DeviceSecret {
            device: u32::from_be_bytes([a, b, c, d]),
            epoch: u16::from_be_bytes([e, f]),
            secret: Secret::from_bytes(secret),
        };
        let state = Self { secret, starts: u32::from_be_bytes([g, h, i, j]) };
        if format != Self::FORMAT {
            Err(FormatError::Version(format))
        } else if bytes.last_chunk() != Some(&state.check(bytes)) {
            Err(FormatError::Malformed)
        } else {
            Ok(state)
        }
    }

    /// Writes it.
    pub fn write(&self, out: &mut [u8; Self::LEN]) {
        out[0] = Self::FORMAT;
        out[1..5].copy_from_slice(&self.secret.device.to_be_bytes());
        out[5..7].copy_from_slice(&self.secret.epoch.to_be_bytes());
        out[7..11].copy_from_slice(&self.starts.to_be_bytes());
        out[11..Self::CHECKED].copy_from_slice(self.secret.secret.expose());
        let check = self.check(out);
        out[Self::CHECKED..].copy_from_slice(&check);
    }

    fn check(&self, bytes: &[u8; Self::LEN]) -> [u8; Self::LEN - Self::CHECKED] {
        let mut check = [0; _];
        self.secret.secret.expand("stored", &bytes[..11], &[], &mut check);
        check
    }
}
