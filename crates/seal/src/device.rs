//! What a device and its gateway's vault share: envelopes, receipts, the hello and the login.

mod stored;
mod timekeeper;

use sealmq_wire::envelope::{DeviceHeader, Flags, Origin, StreamId, TAG_LEN};
use sealmq_wire::hello::{Hello, HelloReply};
use sealmq_wire::login_token::LoginToken;
use sealmq_wire::receipt::Receipt;
use sealmq_wire::{MAX_PAYLOAD, MemberId, Micros, Refusal, Suite};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::stored::StoredState;
pub use self::timekeeper::Timekeeper;
pub use crate::random::Pool;
use crate::suite::{self, Cipher, KeyBytes, Tag, nonce};
use crate::{Random, Secret};

/// A host picks the suite by each message's size, so it keeps them all. Firmware has room for one.
const KEPT_CIPHERS: usize = if cfg!(feature = "std") { Suite::ALL.len() } else { 1 };

/// One epoch of the secret between a device and its gateway.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceSecret {
    /// The device.
    pub device: MemberId,
    /// Which of its secrets this is.
    pub epoch: u16,
    /// The bytes.
    pub secret: Secret,
}

/// The keys of one stream. They are bound to its topic, so an envelope opens on no other.
#[derive(Debug, Clone)]
pub struct StreamKey(Secret);

/// Seals one stream. It owns the counter, so no nonce can be used twice; after a fork, make another.
pub struct Sealer {
    key: StreamKey,
    epoch: u16,
    next: Origin,
    ciphers: [Option<(Suite, Cipher)>; KEPT_CIPHERS],
}

/// Why a payload was not sealed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SealError {
    /// The payload is longer than [`MAX_PAYLOAD`], or the buffer has no room for header and tag.
    Length,
    /// The stream has used every sequence number. Start another.
    StreamFull,
}

impl DeviceSecret {
    /// The keys of `stream`, which carries `topic`.
    pub fn stream_key(&self, stream: &StreamId, topic: &str) -> StreamKey {
        let mut fixed = [0; 18];
        fixed[..4].copy_from_slice(&self.device.to_be_bytes());
        fixed[4..6].copy_from_slice(&self.epoch.to_be_bytes());
        fixed[6..].copy_from_slice(stream);
        StreamKey(self.secret.derive("stream", &fixed, topic.as_bytes()))
    }

    /// The next epoch of a pre-shared secret, from which this one cannot be worked out.
    pub fn ratchet(&self) -> Option<Self> {
        let epoch = self.epoch.checked_add(1)?;
        let secret = self.secret.derive("ratchet", &epoch.to_be_bytes(), &[]);
        Some(Self { device: self.device, epoch, secret })
    }

    /// Moves an envelope on `topic` from the `old` secret to this one, and to `suite`. It keeps its
    /// identity and so its nonce, which is safe because each secret and suite has a key of its own
    /// and the message is the same every time.
    pub fn take_over(
        &self,
        old: &Self,
        suite: Suite,
        topic: &str,
        envelope: &mut [u8],
    ) -> Result<(), Refusal> {
        let header = DeviceHeader::parse(envelope)?;
        let (head, payload, tag) = split(envelope).ok_or(Refusal::Malformed)?;
        let key = |secret: &Self| secret.stream_key(&header.origin.stream, topic);
        let nonce = nonce(header.origin.sequence);
        key(old).cipher(header.suite).open(&nonce, head, payload, tag)?;
        *head = DeviceHeader { epoch: self.epoch, suite, ..header }.to_bytes();
        *tag = key(self).cipher(suite).seal(&nonce, head, payload);
        Ok(())
    }

    /// The tag that follows `reply`'s bytes.
    pub fn hello_tag(&self, hello: &Hello, reply: &HelloReply) -> Tag {
        self.hello_key().tag(&[&hello.to_bytes(), &reply.to_bytes()])
    }

    /// Verifies the answer to `hello`.
    pub fn open_hello(&self, hello: &Hello, bytes: &[u8]) -> Result<HelloReply, Refusal> {
        let authentic = bytes.split_last_chunk::<TAG_LEN>().is_some_and(|(reply, tag)| {
            self.hello_key().verifies(&[&apart(|| hello.to_bytes()), reply], tag)
        });
        apart(|| authentic.then_some(HelloReply::parse(bytes)?.0).ok_or(Refusal::BadTag))
    }

    /// The tag that follows `token`'s bytes, for a login at `node`.
    pub fn login_tag(&self, token: &LoginToken, node: &str) -> Tag {
        self.login_key().tag(&[&token.to_bytes(), node.as_bytes()])
    }

    /// Whether the device made `tag` for a login at `node`.
    pub fn verifies_login(&self, token: &LoginToken, node: &str, tag: &Tag) -> bool {
        self.login_key().verifies(&[&token.to_bytes(), node.as_bytes()], tag)
    }

    fn login_key(&self) -> Secret {
        self.secret.derive("login", &[], &[])
    }

    fn hello_key(&self) -> Secret {
        self.secret.derive("hello", &[], &[])
    }
}

impl StreamKey {
    /// The cipher for this stream's envelopes in `suite`.
    pub fn cipher(&self, suite: Suite) -> Cipher {
        Cipher::derive(suite, &self.0, &[])
    }

    /// That cipher's key, for firmware, which has no room to keep a [`Cipher`].
    pub fn cipher_key(&self, suite: Suite, key: &mut KeyBytes) {
        suite::derive_key(suite, &self.0, &[], key);
    }

    /// The tag that follows `receipt`'s bytes.
    pub fn receipt_tag(&self, receipt: &Receipt) -> Tag {
        self.receipt_key().tag(&[&receipt.to_bytes()])
    }

    /// Whether the vault made `tag` for `receipt`.
    pub fn verifies(&self, receipt: &Receipt, tag: &Tag) -> bool {
        self.receipt_key().verifies(&[&apart(|| receipt.to_bytes())], tag)
    }

    fn receipt_key(&self) -> Secret {
        self.0.derive("receipt", &[], &[])
    }
}

impl Sealer {
    /// Starts a stream on `topic`. `uniqueness` is whatever else differs from one start to the next,
    /// such as a boot counter and the hello's entropy: it keeps stream ids apart even if `random`
    /// repeats itself after a reset.
    pub fn new(
        secret: &DeviceSecret,
        topic: &str,
        random: &mut impl Random,
        uniqueness: &[u8],
    ) -> Self {
        let digest =
            Sha256::new().chain_update(random.array::<32>()).chain_update(uniqueness).finalize();
        Self::with_stream(secret, topic, core::array::from_fn(|index| digest[index]))
    }

    /// Starts the stream with this id, which must never have been used. For test vectors.
    pub fn with_stream(secret: &DeviceSecret, topic: &str, stream: StreamId) -> Self {
        Self {
            key: secret.stream_key(&stream, topic),
            epoch: secret.epoch,
            next: Origin { device: secret.device, stream, sequence: 0 },
            ciphers: [const { None }; KEPT_CIPHERS],
        }
    }

    /// The identity that the next message will have.
    pub fn next(&self) -> Origin {
        self.next
    }

    /// Seals in place. `envelope` is room for the header, the payload, and room for the tag.
    #[inline]
    pub fn seal(
        &mut self,
        suite: Suite,
        flags: Flags,
        time: Micros,
        envelope: &mut [u8],
    ) -> Result<Origin, SealError> {
        let (head, payload, tag) = split(envelope).ok_or(SealError::Length)?;
        let origin = self.next;
        self.next.sequence = origin.sequence.checked_add(1).ok_or(SealError::StreamFull)?;
        let slot = suite as usize % self.ciphers.len();
        let cipher = match &mut self.ciphers[slot] {
            Some((keyed, cipher)) if *keyed == suite => cipher,
            other => &mut other.insert((suite, self.key.cipher(suite))).1,
        };
        *head = DeviceHeader { suite, flags, epoch: self.epoch, origin, time }.to_bytes();
        *tag = cipher.seal(&nonce(origin.sequence), head, payload);
        Ok(origin)
    }
}

/// Decrypts `payload`, which holds a copy of the ciphertext of `envelope`.
pub fn open(
    cipher: &Cipher,
    header: &DeviceHeader,
    envelope: &[u8],
    payload: &mut [u8],
) -> Result<(), Refusal> {
    let tag = envelope.last_chunk().ok_or(Refusal::Malformed)?;
    cipher.open(&nonce(header.origin.sequence), &header.to_bytes(), payload, tag)
}

/// The ciphertext of an envelope that [`DeviceHeader::parse`] accepted.
pub fn ciphertext(envelope: &[u8]) -> &[u8] {
    &envelope[DeviceHeader::LEN..envelope.len() - TAG_LEN]
}

/// The header, payload and tag of an envelope.
pub fn split(envelope: &mut [u8]) -> Option<(&mut [u8; DeviceHeader::LEN], &mut [u8], &mut Tag)> {
    let (head, rest) = envelope.split_first_chunk_mut()?;
    let (payload, tag) = rest.split_last_chunk_mut()?;
    (payload.len() <= MAX_PAYLOAD).then_some((head, payload, tag))
}

/// In firmware, runs `work` in a stack frame of its own, which is gone before a key is derived.
#[cfg_attr(not(feature = "alloc"), inline(never))]
pub fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}
