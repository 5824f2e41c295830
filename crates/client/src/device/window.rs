//! The messages that have been sent on this connection, and the receipts that answer them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sealmq_mqtt::{Abilities, Publish, QoS, Reason, Version};
use sealmq_wire::Refusal;
use sealmq_wire::envelope::Origin;
use sealmq_wire::heartbeat::Progress;
use sealmq_wire::receipt::Receipt;

use super::beats::Beats;
use super::keeper::Keeper;
use super::lanes::Span;
use super::spool::{BACKFILL_WINDOW, Spool, Spooled};
use crate::Error;
use crate::clock::Now;

/// The most messages and bytes that wait for receipts at once.
const MAX_FLIGHTS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;
/// A stock broker drops what overflows its queue, which in Mosquitto holds 1,000 for all devices
/// together. The number in flight there stays between these, and halves at each loss.
const STOCK_FLIGHTS: (usize, usize) = (1, 256);
/// How long the oldest message may go unanswered before it is sent again on a new connection: with
/// nowhere else to go, with a standby, and once later messages have been answered.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WITH_STANDBY: Duration = Duration::from_secs(4);
const PATIENCE_OVERTAKEN: Duration = Duration::from_secs(1);
/// For a message longer than this, patience doubles each time, so that an image on a slow link
/// gets through in the end.
const LONG: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Window {
    pub answered: u64,
    pub refused: u64,
    /// The refusals that the caller has yet to be told of.
    pub refusal: Option<Error>,
    /// The longest packet that the broker takes, if it has been met.
    pub max_packet: Option<usize>,
    /// The size of a packet that is held back for being longer.
    pub oversize: Option<usize>,
    /// How many more PUBLISH packets the broker will take.
    credit: u16,
    /// Why the broker last turned a message down.
    objection: Option<Reason>,
    flights: VecDeque<Flight>,
    /// The bytes in flight, and those of them that are backfill.
    bytes: (usize, usize),
    /// How many may be in flight, if the broker is a stock one.
    stock_flights: Option<usize>,
    packet_id: u16,
    /// When the oldest flight became the oldest, and how often in a row patience has run out.
    waiting: (Duration, u32),
    overtaken: bool,
    has_standby: bool,
}

struct Flight {
    origin: Origin,
    epoch: u16,
    topic: Arc<str>,
    len: usize,
    span: Span,
    backfill: bool,
    answered: bool,
}

impl Window {
    pub fn clear(&mut self) {
        (self.credit, self.bytes, self.overtaken, self.objection) = (0, (0, 0), false, None);
        self.flights.clear();
    }

    /// Starts on a connection.
    pub fn open(&mut self, abilities: Abilities, stock: bool) {
        (self.credit, self.max_packet) =
            (abilities.receive_maximum, Some(abilities.max_packet as usize));
        self.stock_flights = stock.then(|| self.stock_flights.unwrap_or(STOCK_FLIGHTS.1));
        self.oversize = None;
    }

    pub fn has_room(&self) -> bool {
        let most = self.stock_flights.unwrap_or(MAX_FLIGHTS);
        self.credit > 0 && self.flights.len() < most && self.bytes.0 < MAX_BYTES
    }

    /// The id for another QoS 1 packet, if the broker will take one.
    pub fn next_id(&mut self) -> Option<u16> {
        self.credit = self.credit.checked_sub(1)?;
        self.packet_id = self.packet_id % (u16::MAX - 1) + 1;
        Some(self.packet_id)
    }

    /// A PUBACK may be forged or sent from memory, so it clears nothing.
    pub fn take_ack(&mut self, reason: Reason) {
        self.credit = self.credit.saturating_add(1);
        self.objection = reason.is_error().then_some(reason).or(self.objection);
    }

    pub fn deadline(&self) -> Option<Duration> {
        let oldest = self.flights.front()?;
        let patience = match (self.overtaken, self.has_standby) {
            (true, _) => PATIENCE_OVERTAKEN,
            (_, true) => PATIENCE_WITH_STANDBY,
            _ => PATIENCE,
        };
        Some(self.waiting.0 + patience * if oldest.len > LONG { 1 << self.waiting.1 } else { 1 })
    }

    pub fn check_patience(&mut self, now: Now, has_standby: bool) -> Result<(), Error> {
        self.has_standby = has_standby;
        match self.deadline() {
            None => self.waiting.0 = now.steady,
            Some(deadline) if now.steady >= deadline => {
                self.waiting.1 = (self.waiting.1 + 1).min(6);
                self.stock_flights = self.stock_flights.map(|most| STOCK_FLIGHTS.0.max(most / 2));
                let objection =
                    self.objection.map(|reason| format!(", and the broker says: {reason}"));
                let objection = objection.unwrap_or_default();
                return Err(Error::Connection(format!(
                    "the gateway has sent no receipt{objection}"
                )));
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Appends the PUBLISH packet for the next spooled message, and says whether there was one. One
    /// that the broker cannot take stays in the spool, and holds nothing up.
    pub fn send_next(
        &mut self,
        now: Now,
        keeper: &Keeper,
        spool: &mut Spool,
        version: Version,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let has_room = self.bytes.1 < BACKFILL_WINDOW as usize;
        let sent = spool.next(now.steady, keeper.time(now).0, has_room, |message| {
            let publish =
                Publish { qos: QoS::AtLeastOnce, ..Publish::new(message.topic, message.envelope) };
            if self.max_packet.is_some_and(|most| publish.size(version) > most) {
                self.oversize = Some(publish.size(version));
                return Ok(());
            }
            Publish { id: self.next_id().unwrap_or_default(), ..publish }.encode(version, out)?;
            let flight = launch(keeper, self.flights.back(), message, out)?;
            self.bytes.0 += flight.len;
            self.bytes.1 += if flight.backfill { flight.len } else { 0 };
            self.flights.push_back(flight);
            Ok::<_, Error>(())
        })?;
        if sent.is_none() && self.flights.is_empty() && self.oversize.is_none() {
            spool.settle();
        }
        sent.transpose().map(|sent| sent.is_some())
    }

    /// A receipt that does not verify is ignored: it is forged, or for another process's stream.
    pub fn take_receipt(
        &mut self,
        now: Now,
        bytes: &[u8],
        keeper: &Keeper,
        spool: &mut Spool,
        beats: &mut Beats,
    ) -> Result<(), Error> {
        let Ok((receipt, tag)) = Receipt::parse(bytes) else { return Ok(()) };
        let covers = |flight: &&mut Flight| {
            flight.origin.stream == receipt.stream
                && receipt.covers(flight.origin.sequence, flight.len)
        };
        let count = (receipt.last - receipt.first) as usize + 1;
        let mut covered = self.flights.iter_mut().filter(covers).take(count).peekable();
        let Some(first) = covered.peek() else { return Ok(()) };
        let topic = receipt.key_topic(&first.topic);
        let key = keeper.secret(first.epoch).map(|it| it.stream_key(&receipt.stream, &topic));
        if !key.is_some_and(|key| key.verifies(&receipt, &tag)) {
            return Ok(());
        }
        match receipt.refusal {
            Some(Refusal::Suite) => {
                return Err(Error::connection(
                    "the policy's suites changed, so readings are sealed again",
                ));
            }
            Some(_) => {}
            None => {
                let progress =
                    Progress { stream: receipt.stream, count: receipt.last.saturating_add(1) };
                beats.note(now.steady, &first.topic, Some(progress));
            }
        }
        for flight in covered.filter(|flight| !flight.answered) {
            flight.answered = true;
            spool.answer(now.steady, flight.span.clone());
            self.answered += 1;
            let Some(refusal) = receipt.refusal else { continue };
            self.refused += 1;
            match &mut self.refusal {
                Some(Error::Refused { count, .. }) => *count += 1,
                told => {
                    *told =
                        Some(Error::Refused { count: 1, topic: flight.topic.to_string(), refusal })
                }
            }
        }
        // Receipts come in order, so a stock broker has dropped the oldest or its receipt.
        if self.stock_flights.is_some() && !std::mem::replace(&mut self.overtaken, true) {
            self.waiting.0 = now.steady;
        }
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.answered) {
            self.bytes.0 -= flight.len;
            self.bytes.1 -= if flight.backfill { flight.len } else { 0 };
            (self.waiting, self.overtaken) = ((now.steady, 0), false);
            self.stock_flights = self.stock_flights.map(|most| STOCK_FLIGHTS.1.min(most + 1));
        }
        Ok(())
    }
}

/// Seals the message at the end of `out` again if the gateway has lost its secret or banned its
/// suite.
fn launch(
    keeper: &Keeper,
    previous: Option<&Flight>,
    message: Spooled<'_>,
    out: &mut [u8],
) -> Result<Flight, Error> {
    let Spooled { topic, envelope, header, span, backfill } = message;
    let (credentials, mut epoch) = (keeper.identity.credentials(), header.epoch);
    let allowed = &credentials.card.suites;
    let suite = if allowed.contains(&header.suite) {
        header.suite
    } else {
        allowed.first().copied().unwrap_or(header.suite)
    };
    let lost = epoch < credentials.known_from;
    if (lost || suite != header.suite)
        && let Some(old) = keeper.secret(epoch)
    {
        let (new, start) = (if lost { keeper.current() } else { old }, out.len() - envelope.len());
        new.take_over(old, suite, topic, &mut out[start..])
            .map_err(|_| Error::SpoolDamaged(envelope.len() as u64))?;
        epoch = new.epoch;
    }
    let topic = previous
        .filter(|flight| *flight.topic == *topic)
        .map_or_else(|| topic.into(), |flight| flight.topic.clone());
    let (origin, len) = (header.origin, envelope.len());
    Ok(Flight { origin, epoch, topic, len, span, backfill, answered: false })
}
