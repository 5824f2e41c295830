//! One topic of a device: its readings, their receipts and its heartbeats.
//!
//! Deriving a key takes most of the stack that firmware can spare, so the steps here are kept out
//! of one another's frames.

use core::sync::atomic::{Ordering, compiler_fence};

use sealmq_seal::Random;
use sealmq_seal::device::{self, DeviceSecret};
use sealmq_seal::suite::{self, Cipher, KeyBytes};
use sealmq_wire::envelope::{DeviceHeader, Flags, Origin, StreamId, TAG_LEN};
use sealmq_wire::heartbeat::{Heartbeat, Progress};
use sealmq_wire::receipt::Receipt;
use sealmq_wire::{MemberId, Suite};
use zeroize::Zeroizing;

use crate::HEARTBEAT_LEN;
use crate::device::Device;
use crate::status::{self, Status};

pub(crate) struct Stream {
    topic: &'static str,
    suite: Suite,
    best_effort: bool,
    /// Whose secret it is under.
    under: (MemberId, u16),
    current: Progress,
    previous: Progress,
    /// The next sequence number of each [`Lane`].
    next: [u32; 2],
    /// There is room for one lane's key.
    keyed: Option<Lane>,
    key: KeyBytes,
}

/// On the wire these are two streams, whose ids differ in one bit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Readings,
    Heartbeats,
}

impl Stream {
    /// Its counters start full, so it gets its id with its first message: by then a hello may have
    /// brought entropy.
    #[inline(always)]
    pub fn new(topic: &'static str, suite: Suite, best_effort: bool) -> Self {
        let ((under, current, previous, keyed), next) = (Default::default(), [u32::MAX; 2]);
        Self { topic, suite, best_effort, under, current, previous, next, keyed, key: [0; _] }
    }

    #[inline(always)]
    pub fn seal(&mut self, device: &mut Device, tick: u32, flags: Flags, envelope: &mut [u8]) {
        self.prepare(device, Lane::Readings);
        let flags = flags.with(Flags::BEST_EFFORT, self.best_effort);
        self.seal_next(device, tick, Lane::Readings, flags, envelope);
    }

    pub fn heartbeat(
        &mut self,
        device: &mut Device,
        tick: u32,
        interval: u8,
        envelope: &mut [u8; HEARTBEAT_LEN],
    ) {
        self.prepare(device, Lane::Heartbeats);
        self.describe(device, interval, envelope);
        self.seal_next(device, tick, Lane::Heartbeats, Flags::HEARTBEAT, envelope);
    }

    pub fn take_receipt(
        &mut self,
        secret: &DeviceSecret,
        receipt: &Receipt,
        tag: &[u8; TAG_LEN],
    ) -> Result<(), Status> {
        if !secret.stream_key(&receipt.stream, self.topic).verifies(receipt, tag) {
            return Err(status::NOT_AUTHENTIC);
        }
        self.note(receipt);
        Ok(())
    }

    #[inline(never)]
    fn note(&mut self, receipt: &Receipt) {
        let count = receipt.last.saturating_add(1);
        if receipt.stream == self.current.stream {
            self.current.count = self.current.count.max(count);
        } else if receipt.stream == self.previous.stream {
            self.previous.count = self.previous.count.max(count);
        } else if self.previous.count == 0 && receipt.stream != self.id(Lane::Heartbeats) {
            // It is for what was spooled before a reset. Any further one may be a replay.
            self.previous = Progress { stream: receipt.stream, count };
        }
    }

    /// Starts anew under a new secret or after a full counter, and derives the lane's key. The
    /// fences leave retained RAM with no stale key or counter, wherever a reset falls.
    #[inline(never)]
    fn prepare(&mut self, device: &mut Device, lane: Lane) {
        let under = (device.secret().device, device.secret().epoch);
        if self.under != under || self.next[lane as usize] == u32::MAX {
            if self.current.count > 0 {
                self.previous = self.current;
            }
            (self.current.count, self.keyed) = (0, None);
            compiler_fence(Ordering::SeqCst);
            device.pool.fill(&mut self.current.stream);
            compiler_fence(Ordering::SeqCst);
            (self.under, self.next) = (under, [0; 2]);
        }
        if self.keyed != Some(lane) {
            self.keyed = None;
            compiler_fence(Ordering::SeqCst);
            let key = device.secret().stream_key(&self.id(lane), self.topic);
            key.cipher_key(self.suite, &mut self.key);
            compiler_fence(Ordering::SeqCst);
            self.keyed = Some(lane);
        }
    }

    #[inline(never)]
    fn describe(&self, device: &Device, interval: u8, envelope: &mut [u8; HEARTBEAT_LEN]) {
        let (current, previous) = (self.current, self.previous);
        let heartbeat = Heartbeat { place: device.place, current, previous, interval };
        envelope[DeviceHeader::LEN..][..Heartbeat::LEN].copy_from_slice(&heartbeat.to_bytes());
    }

    #[inline(never)]
    fn seal_next(
        &mut self,
        device: &mut Device,
        tick: u32,
        lane: Lane,
        flags: Flags,
        envelope: &mut [u8],
    ) {
        let ((time, trusted), (device, epoch)) = (device.time(tick), self.under);
        let origin = Origin { device, stream: self.id(lane), sequence: self.next[lane as usize] };
        self.next[lane as usize] += 1;
        let flags = flags.with(Flags::TRUSTED_TIME, trusted);
        let header = DeviceHeader { suite: self.suite, flags, epoch, origin, time };
        if let Some((head, payload, tag)) = device::split(envelope) {
            *head = header.to_bytes();
            let cipher = Cipher::new(self.suite, &self.key);
            *tag = cipher.seal(&suite::nonce(origin.sequence), head, payload);
        }
    }

    fn id(&self, lane: Lane) -> StreamId {
        let mut id = self.current.stream;
        id[0] ^= lane as u8;
        id
    }
}

/// Decrypts one of the device's own envelopes in place.
pub(crate) fn open(secret: &DeviceSecret, topic: &str, envelope: &mut [u8]) -> Result<(), Status> {
    let DeviceHeader { suite, origin, .. } =
        DeviceHeader::parse(envelope).map_err(status::refused)?;
    if !suite::is_built(suite) {
        return Err(status::NO_SUITE);
    }
    let mut key = Zeroizing::new([0; _]);
    secret.stream_key(&origin.stream, topic).cipher_key(suite, &mut key);
    decrypt(suite, &key, origin.sequence, envelope)
}

#[inline(never)]
fn decrypt(suite: Suite, key: &KeyBytes, sequence: u32, envelope: &mut [u8]) -> Result<(), Status> {
    let (head, payload, tag) = device::split(envelope).ok_or(status::MALFORMED)?;
    Cipher::new(suite, key)
        .open(&suite::nonce(sequence), head, payload, tag)
        .map_err(status::refused)
}
