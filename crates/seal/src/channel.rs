//! Channel keys and channel envelopes.
//!
//! A gateway has one root key an epoch. Keys descend from it level by level, as topics do, so the
//! key of `ward1/#` yields that of every topic below it and of no other. A message is thus encrypted
//! once, however many readers there are and however their filters overlap.

use alloc::string::{String, ToString};
use alloc::{format, vec::Vec};

use sealmq_wire::envelope::{ChannelHeader, TAG_LEN};
use sealmq_wire::{MemberId, Refusal, Suite, topic};
use serde::{Deserialize, Serialize};

use crate::batch::Verified;
use crate::suite::{Cipher, Tag, nonce};
use crate::{Random, Secret};

/// The key of a scope: one topic, or a filter whose only wildcard is a final `#`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChannelKey {
    scope: String,
    private: bool,
    secret: Secret,
}

/// Encrypts on one topic under one salt. It owns the counter, so no nonce can be used twice.
pub struct ChannelSealer {
    cipher: Cipher,
    suite: Suite,
    salt: [u8; 12],
    counter: u32,
}

/// Decrypts what one [`ChannelSealer`] encrypted.
pub struct ChannelOpener {
    cipher: Cipher,
    keyed_for: (MemberId, u32, Suite, [u8; 12]),
}

/// The widest scope that `filter` grants in whole and that holds `topic`, which it must match.
pub fn scope(filter: &str, topic: &str) -> String {
    match filter.strip_suffix('#') {
        None => topic.to_string(),
        Some("") => filter.to_string(),
        Some(prefix) => {
            let levels: Vec<_> = topic.split('/').take(prefix.matches('/').count()).collect();
            format!("{}/#", levels.join("/"))
        }
    }
}

impl ChannelKey {
    /// The key of `#`, for the readers who share envelopes.
    pub fn shared(root: &Secret) -> Self {
        Self { scope: "#".into(), private: false, secret: root.derive("shared", &[], &[]) }
    }

    /// The key of `#`, for the envelopes that only `reader` gets.
    pub fn private(root: &Secret, reader: MemberId) -> Self {
        let secret = root.derive("private", &reader.to_be_bytes(), &[]);
        Self { scope: "#".into(), private: true, secret }
    }

    /// The topic or filter that it opens.
    pub fn scope(&self) -> &str {
        &self.scope
    }

    /// Whether it opens envelopes that are for one reader.
    pub fn is_private(&self) -> bool {
        self.private
    }

    /// The key of a scope within this one's, or `None` if it is not within it.
    pub fn narrow(&self, scope: &str) -> Option<Self> {
        if scope.contains('+') || !topic::covers(&self.scope, scope) {
            return None;
        }
        let mut secret = self.secret.clone();
        if self.scope.ends_with('#') {
            let known = self.scope.matches('/').count();
            for level in scope.split('/').skip(known).filter(|level| *level != "#") {
                secret = secret.derive("level", &[], level.as_bytes());
            }
            if !scope.ends_with('#') {
                secret = secret.derive("topic", &[], &[]);
            }
        }
        Some(Self { scope: scope.into(), private: self.private, secret })
    }

    /// Starts encrypting on `topic`, if it is in scope.
    pub fn sealer(
        &self,
        topic: &str,
        suite: Suite,
        random: &mut impl Random,
    ) -> Option<ChannelSealer> {
        let salt = random.array();
        let cipher = Cipher::derive(suite, &self.narrow(topic)?.secret, &salt);
        Some(ChannelSealer { cipher, suite, salt, counter: 0 })
    }

    /// The opener for an envelope on `topic`, if that is in scope.
    pub fn opener(&self, topic: &str, header: &ChannelHeader) -> Option<ChannelOpener> {
        let cipher = Cipher::derive(header.suite, &self.narrow(topic)?.secret, &header.salt);
        Some(ChannelOpener { cipher, keyed_for: ChannelOpener::key_of(header) })
    }
}

impl ChannelSealer {
    /// Whether it has used every nonce, and must be replaced.
    pub fn is_spent(&self) -> bool {
        self.counter == u32::MAX
    }

    /// Encrypts in place, and gives the tag. `message` is room for the header, then the plaintext.
    /// The suite, salt and counter of `header` are replaced by this sealer's.
    ///
    /// # Panics
    /// If it [`is_spent`](Self::is_spent), or `message` is shorter than a header.
    pub fn seal(&mut self, header: ChannelHeader, message: &mut [u8]) -> Tag {
        let header =
            ChannelHeader { suite: self.suite, salt: self.salt, counter: self.counter, ..header };
        self.counter = self.counter.checked_add(1).expect("a spent sealer is replaced");
        let (head, payload) = message.split_at_mut(ChannelHeader::LEN);
        head.copy_from_slice(&header.to_bytes());
        self.cipher.seal(&nonce(header.counter), head, payload)
    }
}

impl ChannelOpener {
    /// Whether an envelope on the same topic with this header uses the same key.
    pub fn fits(&self, header: &ChannelHeader) -> bool {
        self.keyed_for == Self::key_of(header)
    }

    /// Decrypts. Any reader could have made the tag, so only a signed envelope is taken.
    pub fn open(&self, verified: &Verified<'_>) -> Result<Vec<u8>, Refusal> {
        let envelope = verified.envelope();
        let (head, rest) = envelope.sealed.split_at(ChannelHeader::LEN);
        let (ciphertext, tag) = rest.split_last_chunk::<TAG_LEN>().ok_or(Refusal::Malformed)?;
        let mut payload = ciphertext.to_vec();
        self.cipher.open(&nonce(envelope.header.counter), head, &mut payload, tag)?;
        Ok(payload)
    }

    fn key_of(header: &ChannelHeader) -> (MemberId, u32, Suite, [u8; 12]) {
        (header.gateway, header.epoch, header.suite, header.salt)
    }
}
