//! A device's protocol logic: seal, spool, send, and clear the spool on receipts.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use sealmq_mqtt::{
    Connect, Notice, Packet, Property, PropertyList, Publish, QoS, Reason, Subscribe,
    SubscribeOptions, Version,
};
use sealmq_seal::device::Sealer;
use sealmq_seal::{OsRandom, Random};
use sealmq_store::{Disk, Position, SyncJob};
use sealmq_wire::access::Role;
use sealmq_wire::control::{self, subject};
use sealmq_wire::envelope::{DeviceHeader, Flags, Origin, TAG_LEN};
use sealmq_wire::heartbeat::Heartbeat;
use sealmq_wire::{MAX_PAYLOAD, login};

use super::beats::Beats;
use super::calibration::{Calibration, Choice};
use super::keeper::Keeper;
use super::slots::{self, Slot};
use super::spool::Spool;
use super::window::Window;
use crate::clock::Now;
use crate::route::Via;
use crate::{DeviceOptions, Error, Identity};

/// Sending stops filling the caller's buffer at this size.
const FULL_OUTPUT: usize = 256 << 10;
/// Past this many open streams, all are ended and new ones start.
const MAX_STREAMS: usize = 16_384;
/// How one message is to be delivered. The default is QoS 1, not retained.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Delivery {
    /// Keep it as the topic's retained value.
    pub retain: bool,
    /// QoS 0: send it once, with no spool and no receipt.
    pub best_effort: bool,
    /// An alarm: it goes ahead of whatever is waiting, here and at the gateway.
    pub urgent: bool,
}

/// How far a connection has come. Each step happens once, so that someone on a plain link cannot
/// have a device fill its memory with answers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Challenge,
    Connecting,
    Subscribing,
    Ready,
}

/// A device without its socket and clock.
pub struct DeviceSession<R = OsRandom> {
    keeper: Keeper,
    spool: Spool,
    random: R,
    calibration: Calibration,
    choice: Choice,
    /// The open streams by topic, at QoS 1 and at QoS 0, and the epoch and card that they are for.
    streams: [HashMap<Box<str>, Sealer>; 2],
    streams_for: (u16, u64),
    /// What tells this process's connection from another's of the same device.
    suffix: String,
    via: Via,
    beats: Beats,
    stage: Stage,
    window: Window,
    slot: Option<Slot>,
}

impl DeviceSession {
    /// Opens an identity folder, enrolling it on first use, and claims one of its spools.
    pub fn open(folder: &Path, options: &DeviceOptions) -> Result<Self, Error> {
        let identity = Identity::open(folder, &options.address, options.patience)?;
        identity.require(Role::Device)?;
        let (slot, spool) = slots::claim(folder)?;
        let session = Self::with_spool(identity, spool, Calibration::cached(folder)?, OsRandom)?;
        Ok(Self { slot: Some(slot), ..session })
    }
}

impl<R: Random> DeviceSession<R> {
    /// Opens the spool on `disk`. Whatever it holds is sent first.
    pub fn new(
        identity: Identity,
        disk: Arc<dyn Disk>,
        calibration: Calibration,
        random: R,
    ) -> Result<Self, Error> {
        Self::with_spool(identity, Spool::open(disk)?, calibration, random)
    }

    fn with_spool(
        identity: Identity,
        spool: Spool,
        calibration: Calibration,
        mut random: R,
    ) -> Result<Self, Error> {
        identity.require(Role::Device)?;
        Ok(Self {
            suffix: hex::encode(random.array::<4>()),
            via: Via::default(),
            beats: Beats::new(identity.place(), spool.earlier()?),
            choice: calibration.choose(&identity.credentials().card.suites),
            keeper: Keeper::new(identity)?,
            spool,
            random,
            calibration,
            streams: Default::default(),
            streams_for: (0, 0),
            stage: Stage::Connecting,
            window: Window::default(),
            slot: None,
        })
    }

    /// Seals a message. At QoS 1 it goes to the spool's memory, which [`write`](Self::write) hands
    /// to the system; at QoS 0 it goes straight to `out`.
    pub fn publish(
        &mut self,
        now: Now,
        topic: &str,
        payload: &[u8],
        delivery: Delivery,
        out: &mut Vec<u8>,
    ) -> Result<Origin, Error> {
        if payload.len() > MAX_PAYLOAD {
            return Err(Error::TooLarge(payload.len()));
        }
        // The most that the PUBLISH packet takes.
        let size = payload.len() + DeviceHeader::OVERHEAD + topic.len() + 10;
        if let Some(limit) =
            self.window.max_packet.filter(|limit| size > *limit && self.is_connected())
        {
            return Err(Error::TooLargeForBroker { size, limit });
        }
        self.follow_identity();
        let streams = &mut self.streams[usize::from(delivery.best_effort)];
        let sealer = match streams.get_mut(topic).filter(|sealer| sealer.next().sequence < u32::MAX)
        {
            Some(sealer) => sealer,
            None => {
                self.keeper.identity.require_topic(topic)?;
                if streams.len() >= MAX_STREAMS {
                    streams.clear();
                }
                let sealer = self.keeper.sealer(now, topic, &mut self.random);
                streams.entry(topic.into()).insert_entry(sealer).into_mut()
            }
        };
        let (origin, suite, (time, trusted)) =
            (sealer.next(), self.choice.for_len(payload.len()), self.keeper.time(now));
        let flags = Flags::NONE
            .with(Flags::RETAIN, delivery.retain)
            .with(Flags::BEST_EFFORT, delivery.best_effort)
            .with(Flags::URGENT, delivery.urgent)
            .with(Flags::TRUSTED_TIME, trusted);
        let mut seal = |out: &mut Vec<u8>| {
            let start = out.len();
            out.reserve(payload.len() + DeviceHeader::OVERHEAD);
            for part in [&[0; DeviceHeader::LEN], payload, &[0; TAG_LEN]] {
                out.extend_from_slice(part);
            }
            sealer
                .seal(suite, flags, time, &mut out[start..])
                .expect("length and sequence were checked");
        };
        if delivery.best_effort {
            Publish::new(topic, &[]).encode_header(
                self.via.version(),
                payload.len() + DeviceHeader::OVERHEAD,
                out,
            )?;
            seal(out);
            self.beats.note(now.steady, topic, None);
        } else {
            self.spool.push(now.steady, topic, delivery.urgent, seal);
        }
        Ok(origin)
    }

    /// Hands the spool to the system, so that its messages outlive this process.
    pub fn write(&mut self) -> Result<(), Error> {
        Ok(self.spool.write()?)
    }

    /// Starts a connection. On the plain listener, `login` is set.
    pub fn connect(&mut self, login: bool, out: &mut Vec<u8>) -> Result<(), Error> {
        self.reload()?;
        self.connect_via(Via { login, ..Via::default() }, out)
    }

    /// Starts a connection to its home, a standby or a stock broker.
    pub fn connect_via(&mut self, via: Via, out: &mut Vec<u8>) -> Result<(), Error> {
        self.disconnected();
        self.stage = if via.login { Stage::Challenge } else { Stage::Connecting };
        self.via = via;
        let (client_id, method) =
            (self.client_id(), PropertyList::new(&[Property::AuthMethod(login::METHOD)])?);
        let mut connect = self.via.connect(&client_id);
        if self.via.login {
            let username = Some(self.keeper.identity.name());
            connect = Connect { username, properties: method.as_properties(), ..connect };
        }
        Ok(connect.encode(out)?)
    }

    /// Takes in what other processes with this identity have stored. Call it before connecting.
    pub fn reload(&mut self) -> Result<(), Error> {
        self.keeper.identity.reload()
    }

    /// Notes that the connection has ended. All that has no receipt will be sent again.
    pub fn disconnected(&mut self) {
        self.stage = Stage::Connecting;
        self.window.clear();
        self.spool.rewind();
    }

    /// Takes a packet from the broker.
    pub fn handle(&mut self, now: Now, packet: Packet<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        self.via.check(self.keeper.identity.name(), &packet)?;
        match packet {
            Packet::Auth(notice) if self.stage == Stage::Challenge => {
                self.stage = Stage::Connecting;
                self.answer_challenge(notice, out)?;
            }
            Packet::ConnAck(ack) if self.stage == Stage::Connecting => {
                self.stage = Stage::Subscribing;
                self.window.open(self.via.abilities(&ack), self.via.stock.is_some());
                let identity = &self.keeper.identity;
                let inbox = control::inbox(self.via.node(identity), identity.name(), "#");
                let filters = vec![(&*inbox, SubscribeOptions::new(QoS::AtMostOnce))];
                Subscribe { id: u16::MAX, filters, properties: Default::default() }
                    .encode(self.via.version(), out)?;
                self.keeper.timekeeper.hurry();
            }
            Packet::Auth(_) | Packet::ConnAck(_) => {
                return Err(Error::connection("the broker repeated its greeting"));
            }
            // A changed card follows at once, so the spool goes out in a suite that is still allowed.
            Packet::SubAck(ack) if self.stage == Stage::Subscribing => {
                if let Some(reason) = ack.reasons.iter().find(|reason| reason.is_error()) {
                    return Err(Error::Connection(format!(
                        "the broker refused the device its inbox: {reason}"
                    )));
                }
                self.stage = Stage::Ready;
            }
            Packet::Ack(ack) => self.window.take_ack(ack.reason),
            Packet::Publish(Publish { topic, payload, .. }) => {
                match control::inbox_subject(topic) {
                    Some(subject::RECEIPT) => self.window.take_receipt(
                        now,
                        payload,
                        &self.keeper,
                        &mut self.spool,
                        &mut self.beats,
                    )?,
                    Some(subject::HELLO) => {
                        let request = self.keeper.take_hello(
                            now,
                            payload,
                            &mut self.spool,
                            &mut self.random,
                        )?;
                        self.send_requests(request, out)?;
                    }
                    Some(subject::SECRET) => {
                        let known_from = self.keeper.identity.credentials().known_from;
                        self.keeper.take_secret(now, payload, &mut self.spool)?;
                        if self.keeper.identity.credentials().known_from != known_from {
                            return Err(Error::connection(
                                "the gateway had lost this device's secret",
                            ));
                        }
                    }
                    Some(subject::CARD) => drop(self.keeper.identity.take_card(payload)?),
                    Some(subject::ROSTER) => drop(self.keeper.identity.take_roster(payload)?),
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Appends what is ready to send. Says whether more is, once `out` has been emptied.
    pub fn transmit(&mut self, now: Now, out: &mut Vec<u8>) -> Result<bool, Error> {
        if !self.is_connected() {
            return Ok(false);
        }
        let requests = self.keeper.poll(now, &mut self.spool, &mut self.random)?;
        self.send_requests(requests, out)?;
        self.window.check_patience(now, !self.keeper.identity.standbys().is_empty())?;
        self.beat(now, false, out)?;
        while self.window.has_room() {
            if out.len() >= FULL_OUTPUT {
                return Ok(true);
            }
            if !self.window.send_next(
                now,
                &self.keeper,
                &mut self.spool,
                self.via.version(),
                out,
            )? {
                break;
            }
        }
        Ok(false)
    }

    /// Tells readers where each stream ended, and that the silence to come is no fault.
    pub fn farewell(&mut self, now: Now, out: &mut Vec<u8>) -> Result<(), Error> {
        if self.is_connected() { self.beat(now, true, out) } else { Ok(()) }
    }

    /// Does the spool's upkeep. Run the job, if there is one, and pass its result to
    /// [`synced`](Self::synced).
    pub fn tend_spool(&mut self, now: Now) -> Result<Option<SyncJob>, Error> {
        Ok(self.spool.tend(now.steady)?)
    }

    /// Notes that a sync has finished.
    pub fn synced(&mut self, position: Position) {
        self.spool.synced(position);
    }

    /// Syncs now whatever has no receipt yet.
    pub fn sync(&mut self) -> Result<(), Error> {
        Ok(self.spool.sync()?)
    }

    /// Leaves the spool durable.
    pub fn close(&mut self) -> Result<(), Error> {
        self.spool.close()?;
        match (&self.slot, self.identity().folder()) {
            (Some(slot), Some(folder)) if self.pending() == 0 => slot.give_up(folder),
            _ => Ok(()),
        }
    }

    /// When to call [`transmit`](Self::transmit) and [`tend_spool`](Self::tend_spool) again.
    pub fn deadline(&self) -> Option<Duration> {
        let hello = self.is_connected().then_some(self.keeper.next_hello());
        let beat = self.beats.deadline().filter(|_| self.is_connected());
        [hello, beat, self.window.deadline(), self.spool.deadline()].into_iter().flatten().min()
    }

    /// Whether the broker has accepted the current connection.
    pub fn is_connected(&self) -> bool {
        self.stage == Stage::Ready
    }

    /// The name of the gateway that it is connected to, or is trying.
    pub fn gateway(&self) -> &str {
        self.via.node(&self.keeper.identity)
    }

    /// Why a message waits in the spool although the broker is there, if one does.
    pub fn held_back(&self) -> Option<Error> {
        Some(Error::TooLargeForBroker {
            size: self.window.oversize?,
            limit: self.window.max_packet?,
        })
    }

    /// Whether a gateway has told it the time.
    pub fn has_time(&self) -> bool {
        self.keeper.has_time()
    }

    /// How many messages wait for a receipt.
    pub fn pending(&self) -> u64 {
        self.spool.pending
    }

    /// How many bytes of the spool they take.
    pub fn backlog(&self) -> u64 {
        self.spool.backlog()
    }

    /// How many messages have left the spool with an answer since it was opened, refusals included.
    pub fn receipts(&self) -> u64 {
        self.window.answered
    }

    /// How many of those answers were refusals.
    pub fn refused(&self) -> u64 {
        self.window.refused
    }

    /// A refusal or loss that has happened since the last call.
    pub fn take_failure(&mut self) -> Option<Error> {
        self.window.refusal.take().or_else(|| self.spool.take_damage().map(Error::SpoolDamaged))
    }

    /// Its identity.
    pub fn identity(&self) -> &Identity {
        &self.keeper.identity
    }

    /// Ends the streams if the secret or the rights have changed since they began.
    fn follow_identity(&mut self) {
        let card = &self.keeper.identity.credentials().card;
        if self.streams_for != (self.keeper.current().epoch, card.issued) {
            self.streams_for = (self.keeper.current().epoch, card.issued);
            self.streams = Default::default();
            self.beats.restart();
            self.choice = self.calibration.choose(&card.suites);
        }
    }

    fn beat(&mut self, now: Now, farewell: bool, out: &mut Vec<u8>) -> Result<(), Error> {
        self.follow_identity();
        let Self { keeper, random, window, via, choice, .. } = self;
        self.beats.poll(now.steady, farewell, |topic, sealer, beat| {
            if !keeper.identity.may_use(topic) {
                return Ok(true);
            }
            let Some(id) = window.next_id() else { return Ok(false) };
            let sealer = sealer.get_or_insert_with(|| keeper.sealer(now, topic, random).into());
            let (time, trusted) = keeper.time(now);
            let flags = Flags::HEARTBEAT.with(Flags::TRUSTED_TIME, trusted);
            let mut envelope =
                [&[0; DeviceHeader::LEN][..], &beat.to_bytes(), &[0; TAG_LEN]].concat();
            sealer
                .seal(choice.for_len(Heartbeat::LEN), flags, time, &mut envelope)
                .expect("a stream of heartbeats lasts for centuries");
            Publish { qos: QoS::AtLeastOnce, id, ..Publish::new(topic, &envelope) }
                .encode(via.version(), out)?;
            Ok(true)
        })
    }

    fn client_id(&self) -> String {
        self.via.client_id(self.keeper.identity.name(), &self.suffix)
    }

    fn send_requests(
        &self,
        requests: impl IntoIterator<Item = Vec<u8>>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        requests.into_iter().try_for_each(|request| {
            let topic = control::request(self.gateway(), self.keeper.identity.name());
            Ok(Publish::new(&topic, &request).encode(self.via.version(), out)?)
        })
    }

    fn answer_challenge(&self, notice: Notice<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        let credentials = self.keeper.identity.credentials();
        let challenge = notice.properties.auth_data().and_then(|data| data.try_into().ok());
        let challenge =
            challenge.ok_or_else(|| Error::connection("the broker's challenge is malformed"))?;
        let proof = credentials.keyring.signing().sign_login(
            &credentials.membership.home.name,
            &self.client_id(),
            challenge,
        );
        let properties =
            PropertyList::new(&[Property::AuthMethod(login::METHOD), Property::AuthData(&proof)])?;
        let answer = Notice {
            reason: Reason::CONTINUE_AUTHENTICATION,
            properties: properties.as_properties(),
        };
        Ok(Packet::Auth(answer).encode(Version::V5, out)?)
    }
}
