//! The hot path: verify, decrypt, encrypt for the channel, sign in batches, and make receipts.

use alloc::boxed::Box;
use alloc::{string::String, vec, vec::Vec};
use core::mem;
use core::ops::Range;

use sealmq_seal::batch::Batch;
use sealmq_seal::device::{self, StreamKey};
use sealmq_wire::access::Role;
use sealmq_wire::bulletin::Threat;
use sealmq_wire::control::subject;
use sealmq_wire::envelope::{AttestedHeader, ChannelHeader, DeviceHeader, Flags, Origin};
use sealmq_wire::heartbeat::Heartbeat;
use sealmq_wire::link::{self, Output, Verdict};
use sealmq_wire::receipt::Receipt;
use sealmq_wire::topic::any_covers;
use sealmq_wire::{LIVE_WITHIN, MemberId, Micros, Refusal, SECOND, Suite};
use zeroize::{Zeroize, Zeroizing};

use crate::streams::{Inbound, Stream};
use crate::{Fault, Host, Vault};

/// Readings under a retired secret still count as live for this long, while the device catches up.
const HANDOVER: Micros = 60 * SECOND;
/// A batch is signed early once it holds this much, which keeps it in the processor's cache.
const FULL_BATCH: usize = 512 << 10;

/// The answers that wait for their batch's signature, and the receipts that wait for the frame's end.
#[derive(Default)]
pub(crate) struct Staging {
    /// Envelopes without their proofs. Plaintext exists only here, and only until it is resealed.
    bytes: Vec<u8>,
    answers: Vec<Answer>,
    batch: Batch,
    runs: Vec<Run>,
}

enum Answer {
    Shared(Range<usize>),
    Private(Range<usize>, String, Flags),
    Other(Verdict<'static>),
}

struct Run {
    device: MemberId,
    receipt: Receipt,
    key: StreamKey,
}

/// A message whose plaintext is at the end of the staging buffer, after room for a header.
struct Opened {
    flags: Flags,
    origin: Origin,
    time: Micros,
    /// The suite that a device sealed it with.
    suite: Option<Suite>,
}

impl<H: Host> Vault<H> {
    pub(crate) fn reseal(&mut self, topic: &str, envelope: &[u8]) -> Result<(), Fault> {
        let start = self.staging.bytes.len();
        let opened = match envelope.first() {
            Some(&AttestedHeader::FORMAT) => self.open_attested(topic, envelope),
            _ => self.open_sealed(topic, envelope)?,
        };
        let heartbeat = opened.as_ref().is_ok_and(|(it, _)| it.flags.has(Flags::HEARTBEAT));
        if let Err(refusal) =
            opened.and_then(|(opened, stream)| self.forward(&opened, stream, start))
        {
            self.staging.bytes[start..].zeroize();
            self.staging.bytes.truncate(start);
            // The readings beside an authentic heartbeat tell of whatever is wrong.
            let verdict = if heartbeat {
                Verdict::Handled
            } else {
                self.refuse_envelope(topic, envelope, refusal)
            };
            self.staging.answers.push(Answer::Other(verdict));
        }
        Ok(())
    }

    #[cold]
    fn refuse_envelope(
        &mut self,
        topic: &str,
        envelope: &[u8],
        refusal: Refusal,
    ) -> Verdict<'static> {
        let header = DeviceHeader::parse(envelope).ok();
        let claimed = header.and_then(|header| self.directory.get(header.origin.device));
        let threat = match (refusal, claimed) {
            (Refusal::BadTag | Refusal::Malformed, _) | (Refusal::UnknownKey, None) => {
                Some(Threat::BadTag)
            }
            // A spool may hold what was sealed before the device's rights changed.
            (Refusal::Forbidden, Some(device)) if !any_covers(&device.former_topics, topic) => {
                Some(Threat::ForbiddenTopic)
            }
            _ => None,
        };
        threat.into_iter().for_each(|threat| self.watch.raise(threat, claimed.map(|it| it.id)));
        self.refuse(refusal)
    }

    /// Sends every staged answer, and then the receipts.
    pub(crate) fn finish_frame(&mut self) {
        self.sign_batch();
        let mut runs = mem::take(&mut self.staging.runs);
        for Run { device, receipt, key } in runs.drain(..) {
            let Some(member) = self.directory.get(device) else { continue };
            let topic = &self.node.inbox(&member.name, subject::RECEIPT);
            let payload = &[&receipt.to_bytes()[..], &key.receipt_tag(&receipt)].concat();
            Output::Receipt { topic, payload }.put(&mut self.out);
            self.heard_from(device);
        }
        self.staging.runs = runs;
    }

    fn open_attested(
        &mut self,
        topic: &str,
        envelope: &[u8],
    ) -> Result<(Opened, Box<Stream>), Refusal> {
        let (AttestedHeader { flags, origin }, plaintext) = AttestedHeader::parse(envelope)?;
        let stream = match self.take_stream(origin, topic, None) {
            Some(stream) => stream,
            None => {
                let route =
                    self.route(origin.device, Role::Client, topic).ok_or(Refusal::Forbidden)?;
                self.heard_from(origin.device);
                Box::new(Stream { topic: topic.into(), inbound: None, route: Some(route) })
            }
        };
        self.staging.push(plaintext);
        let kept = |all: Flags, flag| all.with(flag, flags.has(flag));
        let flags = [Flags::RETAIN, Flags::BEST_EFFORT].into_iter().fold(Flags::ATTESTED, kept);
        Ok((
            Opened {
                flags: flags.with(Flags::TRUSTED_TIME, true),
                origin,
                time: self.now,
                suite: None,
            },
            stream,
        ))
    }

    fn open_sealed(
        &mut self,
        topic: &str,
        envelope: &[u8],
    ) -> Result<Result<(Opened, Box<Stream>), Refusal>, Fault> {
        let header = match DeviceHeader::parse(envelope) {
            Ok(header) if is_a_devices(header.flags) => header,
            _ => return Ok(Err(Refusal::Malformed)),
        };
        let DeviceHeader { suite, flags, epoch, origin, time } = header;
        let cached = self.take_stream(origin, topic, Some(epoch));
        let (known, mut ahead) = (cached.is_some(), false);
        let mut stream = cached.unwrap_or_else(|| {
            Box::new(Stream { topic: topic.into(), inbound: None, route: None })
        });
        if stream.inbound.as_ref().is_none_or(|inbound| inbound.renewals != self.streams.renewals) {
            let allowed = self.directory.active(origin.device).map(|member| member.suites.clone());
            let Some((usable, allowed)) = self.secret(origin.device, epoch)?.zip(allowed) else {
                return Ok(Err(Refusal::UnknownKey));
            };
            let (key, renewals) =
                (usable.secret.stream_key(&origin.stream, topic), self.streams.renewals);
            stream.inbound = Some(Inbound {
                epoch,
                key,
                ciphers: vec![],
                allowed,
                retired: usable.retired,
                renewals,
                run: 0,
            });
            ahead = usable.ahead;
        }
        let Some(inbound) = &mut stream.inbound else { unreachable!("it was set above") };
        let index =
            inbound.ciphers.iter().position(|(keyed, _)| *keyed == suite).unwrap_or_else(|| {
                inbound.ciphers.reserve_exact(1);
                inbound.ciphers.push((suite, inbound.key.cipher(suite)));
                inbound.ciphers.len() - 1
            });
        let payload = self.staging.push(device::ciphertext(envelope));
        if let Err(refusal) = device::open(&inbound.ciphers[index].1, &header, envelope, payload) {
            // A forgery makes no entry, so it cannot push real streams out of the cache.
            if known {
                self.streams.cache.put((origin.device, origin.stream), stream);
            }
            return Ok(Err(refusal));
        }
        if !flags.has(Flags::HEARTBEAT) {
            let live = flags.has(Flags::TRUSTED_TIME) && self.now.abs_diff(time) <= LIVE_WITHIN;
            self.watch.note_reading(origin.device, payload.len(), live, self.steady);
        } else if let Ok(Heartbeat { place, .. }) = Heartbeat::parse(payload) {
            self.watch.note_heartbeat(origin.device, place, self.steady);
        }
        let backfill =
            inbound.retired.is_some_and(|retired| self.now.saturating_sub(retired) > HANDOVER);
        if ahead {
            self.ratchet_to(origin.device, epoch)?;
        }
        if !known {
            stream.route = self.route(origin.device, Role::Device, topic);
        }
        let flags = if backfill { flags.without(Flags::TRUSTED_TIME) } else { flags };
        Ok(Ok((Opened { flags, origin, time, suite: Some(suite) }, stream)))
    }

    /// Takes a stream out of the cache, if it is there for this topic and epoch and can go on.
    fn take_stream(
        &mut self,
        origin: Origin,
        topic: &str,
        epoch: Option<u16>,
    ) -> Option<Box<Stream>> {
        let key = (origin.device, origin.stream);
        let stream = self.streams.cache.peek(&key)?;
        let spent = stream.route.as_ref().is_some_and(|route| route.logged.is_spent());
        let fits =
            stream.topic == topic && stream.inbound.as_ref().map(|inbound| inbound.epoch) == epoch;
        (fits && !spent).then(|| self.streams.cache.pop(&key))?
    }

    /// Reseals an authentic message if the policy allows, and tells its device either way.
    fn forward(
        &mut self,
        opened: &Opened,
        mut stream: Box<Stream>,
        start: usize,
    ) -> Result<(), Refusal> {
        let allowed = stream
            .inbound
            .as_ref()
            .zip(opened.suite)
            .is_none_or(|(it, suite)| it.allowed.contains(&suite));
        let outcome = match &stream.route {
            None => Err(Refusal::Forbidden),
            Some(_) if !allowed => Err(Refusal::Suite),
            Some(route) if route.needs_lease && self.now >= self.directory.policy.lease_ends => {
                Err(Refusal::Stale)
            }
            Some(_) => Ok(()),
        };
        if outcome.is_ok() {
            self.seal_copies(opened, &mut stream, start);
        }
        // A lapsed lease is no verdict on the message, so the device keeps it and tries again.
        // Nor is a standby's word on its rights: that may have an older policy than its home.
        let is_final = match outcome {
            Err(Refusal::Stale) => false,
            Err(Refusal::Forbidden) => self.is_home_of(opened.origin.device),
            _ => true,
        };
        let owed = is_final
            && !opened.flags.has(Flags::BEST_EFFORT)
            && !opened.flags.has(Flags::HEARTBEAT);
        if let Some(inbound) = stream.inbound.as_mut().filter(|_| owed) {
            self.staging.owe_receipt(inbound, opened.origin, outcome.err());
        }
        self.streams.cache.put((opened.origin.device, opened.origin.stream), stream);
        outcome
    }

    fn seal_copies(&mut self, opened: &Opened, stream: &mut Stream, start: usize) {
        let Some(route) = &mut stream.route else { return };
        self.counters.resealed += u64::from(!opened.flags.has(Flags::HEARTBEAT));
        self.channel.volume += (self.staging.bytes.len() - start) as u64;
        let shared = !route.private;
        let plaintext = (!shared).then(|| {
            let plaintext =
                Zeroizing::new(self.staging.bytes[start + ChannelHeader::LEN..].to_vec());
            self.staging.bytes[start..].zeroize();
            self.staging.bytes.truncate(start);
            plaintext
        });
        let header = ChannelHeader {
            suite: Suite::default(),
            flags: opened.flags.with(Flags::PRIVATE, !shared),
            gateway: self.node.id(),
            epoch: self.channel.current.number,
            salt: [0; 12],
            counter: 0,
            origin: opened.origin,
            device_time: opened.time,
            gateway_time: self.now,
        };
        // The record goes last, so a log that has it has every copy too.
        let copies = route.copies.iter_mut().map(|(inbox, sealer)| (Some(&*inbox), sealer));
        for (inbox, sealer) in copies.chain([(None, &mut route.logged)]) {
            let staging = &mut self.staging;
            let start = plaintext.as_ref().map_or(start, |plaintext| {
                let start = staging.bytes.len();
                staging.push(plaintext);
                start
            });
            let tag = sealer.seal(header, &mut staging.bytes[start..]);
            staging.bytes.extend_from_slice(&tag);
            staging.batch.push(&stream.topic, &staging.bytes[start..]);
            let range = start..staging.bytes.len();
            staging.answers.push(match inbox {
                None => Answer::Shared(range),
                Some(inbox) => Answer::Private(range, inbox.clone(), header.flags),
            });
            if staging.batch.is_full() || staging.bytes.len() >= FULL_BATCH {
                self.sign_batch();
            }
        }
    }

    fn sign_batch(&mut self) {
        self.send_owed_keys();
        let Staging { bytes, answers, batch, .. } = &mut self.staging;
        let signed = batch.sign(self.node.site(), &self.node.signing);
        self.counters.batches += u64::from(signed.is_some());
        let mut leaves = 0..;
        for answer in answers.drain(..) {
            match (answer, &signed) {
                (Answer::Other(verdict), _) => Output::Verdict(verdict).put(&mut self.out),
                (Answer::Shared(range), Some(signed)) => {
                    let index = leaves.next().unwrap_or_default();
                    link::begin_sealed(&mut self.out, range.len() + signed.proof_len(index));
                    self.out.extend_from_slice(&bytes[range]);
                    signed.put_proof(index, &mut self.out);
                }
                (Answer::Private(range, topic, flags), Some(signed)) => {
                    let mut payload = bytes[range].to_vec();
                    signed.put_proof(leaves.next().unwrap_or_default(), &mut payload);
                    let retain = flags.has(Flags::RETAIN);
                    Output::Publish { topic: &topic, payload: &payload, retain, expiry: 0 }
                        .put(&mut self.out);
                }
                (_, None) => unreachable!("a staged envelope is in the batch"),
            }
        }
        bytes.clear();
        bytes.shrink_to(8 * FULL_BATCH);
        drop(signed);
        self.break_frame();
    }
}

impl Staging {
    /// Appends room for a header and then `payload`, and gives the copy. The tag's room is reserved
    /// now, so that growing the buffer never leaves plaintext behind in freed memory.
    fn push(&mut self, payload: &[u8]) -> &mut [u8] {
        self.bytes.reserve(ChannelHeader::LEN + payload.len() + sealmq_wire::envelope::TAG_LEN);
        self.bytes.extend_from_slice(&[0; ChannelHeader::LEN]);
        let start = self.bytes.len();
        self.bytes.extend_from_slice(payload);
        &mut self.bytes[start..]
    }

    fn owe_receipt(&mut self, inbound: &mut Inbound, origin: Origin, refusal: Option<Refusal>) {
        let Origin { device, stream, sequence } = origin;
        let continues = |run: &&mut Run| {
            let Receipt { last, .. } = run.receipt;
            (run.device, run.receipt.stream, run.receipt.refusal) == (device, stream, refusal)
                && last.checked_add(1) == Some(sequence)
        };
        if let Some(run) = self.runs.get_mut(inbound.run).filter(continues) {
            run.receipt.last = sequence;
        } else {
            inbound.run = self.runs.len();
            let receipt = Receipt { stream, first: sequence, last: sequence, refusal };
            self.runs.push(Run { device, receipt, key: inbound.key.clone() });
        }
    }
}

/// Whether a device may set these flags. A heartbeat must not replace a retained reading.
fn is_a_devices(flags: Flags) -> bool {
    let retained_heartbeat = flags.has(Flags::HEARTBEAT) && flags.has(Flags::RETAIN);
    !(flags.has(Flags::ATTESTED) || flags.has(Flags::PRIVATE) || retained_heartbeat)
}
