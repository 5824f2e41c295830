//! The steps of resealing, one at a time, for `sealmq bench vault` to time from outside.

use alloc::vec;
use core::hint::black_box;

use sealmq_seal::channel::ChannelKey;
use sealmq_seal::suite::{Cipher, nonce};
use sealmq_wire::{MemberId, Suite};
use serde::{Deserialize, Serialize};

use crate::channel_keys::ChannelKeys;
use crate::secrets::Secrets;
use crate::{Fault, Host, Vault};

const TOPIC: &str = "ward1/bed1/ecg";

/// One step. None gives anything out, and those with a payload use a key that is made for them.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Step {
    /// Fetches this device's secret from the cache, and derives a stream's key.
    CachedDeviceKey(MemberId),
    /// The same, from storage.
    StoredDeviceKey(MemberId),
    /// Derives a topic's key from the channel's root, which is in memory.
    CachedChannelKey,
    /// The same, from storage.
    StoredChannelKey,
    /// Copies and decrypts this many bytes.
    Decrypt(usize),
    /// Encrypts this many.
    Encrypt(usize),
}

impl Step {
    /// This step, with at most `most` bytes.
    #[must_use]
    pub fn within(self, most: usize) -> Self {
        match self {
            Self::Decrypt(len) => Self::Decrypt(len.min(most)),
            Self::Encrypt(len) => Self::Encrypt(len.min(most)),
            other => other,
        }
    }
}

impl<H: Host> Vault<H> {
    /// Takes a step `repeats` times, and drops the results.
    pub fn rehearse(&mut self, step: Step, repeats: u32) -> Result<(), Fault> {
        match step {
            Step::Decrypt(len) | Step::Encrypt(len) => {
                let cipher = Cipher::new(Suite::default(), &self.records.host.array());
                let (mut sealed, mut payload) = (vec![0; len], vec![0; len]);
                let tag = cipher.seal(&nonce(0), &[], &mut sealed);
                for _ in 0..repeats {
                    if let Step::Encrypt(_) = step {
                        black_box(cipher.seal(&nonce(0), &[], &mut payload));
                    } else {
                        payload.copy_from_slice(&sealed);
                        black_box(cipher.open(&nonce(0), &[], &mut payload, &tag).is_ok());
                    }
                }
                Ok(())
            }
            _ => (0..repeats).try_for_each(|_| self.fetch_key(step)),
        }
    }

    fn fetch_key(&mut self, step: Step) -> Result<(), Fault> {
        let root = match step {
            Step::CachedDeviceKey(device) | Step::StoredDeviceKey(device) => {
                if let Step::StoredDeviceKey(_) = step {
                    self.secrets.pop(&device);
                }
                let usable = self.secret(device, Secrets::FIRST)?;
                let key = usable.map(|usable| usable.secret.stream_key(&[0; 12], TOPIC));
                black_box(key.map(|key| key.cipher(Suite::default())));
                return Ok(());
            }
            Step::StoredChannelKey => ChannelKeys::load(&mut self.records)?.current.root,
            _ => self.channel.current.root.clone(),
        };
        black_box(ChannelKey::shared(&root).sealer(
            TOPIC,
            Suite::default(),
            &mut self.records.host,
        ));
        Ok(())
    }
}
