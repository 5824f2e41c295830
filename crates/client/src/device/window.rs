//! The messages that have been sent on this connection, and the receipts that answer them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sealmq_mqtt::{Publish, QoS, Version};
use sealmq_store::Position;
use sealmq_wire::Refusal;
use sealmq_wire::envelope::Origin;
use sealmq_wire::receipt::Receipt;

use super::keeper::Keeper;
use super::spool::{Spool, Spooled};
use crate::Error;
use crate::clock::Now;

/// The most messages and bytes that wait for receipts at once.
const MAX_FLIGHTS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;
/// How long the oldest message may go unanswered before it is sent again on a new connection. It
/// doubles each time, so an image on a slow link gets through in the end.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Window {
    /// How many more PUBLISH packets the broker will take.
    pub credit: u16,
    pub answered: u64,
    pub refused: u64,
    /// The refusals that the caller has yet to be told of.
    pub refusal: Option<Error>,
    flights: VecDeque<Flight>,
    bytes: usize,
    packet_id: u16,
    /// When the oldest flight became the oldest, and how often in a row patience has run out.
    waiting: (Duration, u32),
}

struct Flight {
    origin: Origin,
    epoch: u16,
    topic: Arc<str>,
    len: usize,
    next: Position,
    answered: bool,
}

impl Window {
    pub fn clear(&mut self) {
        (self.credit, self.bytes) = (0, 0);
        self.flights.clear();
    }

    pub fn has_room(&self) -> bool {
        self.credit > 0 && self.flights.len() < MAX_FLIGHTS && self.bytes < MAX_BYTES
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.flights.front().map(|_| self.waiting.0 + FIRST_PATIENCE * (1 << self.waiting.1))
    }

    pub fn check_patience(&mut self, now: Now) -> Result<(), Error> {
        match self.deadline() {
            None => self.waiting.0 = now.steady,
            Some(deadline) if now.steady >= deadline => {
                self.waiting.1 = (self.waiting.1 + 1).min(6);
                return Err(Error::connection("the gateway has sent no receipt"));
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Appends the PUBLISH packet for the next spooled message, and says whether there was one.
    pub fn send_next(
        &mut self,
        keeper: &Keeper,
        spool: &mut Spool,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let id = self.packet_id % (u16::MAX - 1) + 1;
        let Some(flight) = spool
            .next(|message| launch(keeper, self.flights.back(), message, id, out))?
            .transpose()?
        else {
            if self.flights.is_empty() {
                spool.settle();
            }
            return Ok(false);
        };
        (self.packet_id, self.credit, self.bytes) = (id, self.credit - 1, self.bytes + flight.len);
        self.flights.push_back(flight);
        Ok(true)
    }

    /// A receipt that does not verify is ignored: it is forged, or for another process's stream.
    pub fn take_receipt(
        &mut self,
        now: Now,
        bytes: &[u8],
        keeper: &Keeper,
        spool: &mut Spool,
    ) -> Result<(), Error> {
        let Ok((receipt, tag)) = Receipt::parse(bytes) else { return Ok(()) };
        let covers = |flight: &&mut Flight| {
            flight.origin.stream == receipt.stream
                && (receipt.first..=receipt.last).contains(&flight.origin.sequence)
        };
        let count = (receipt.last - receipt.first) as usize + 1;
        let mut covered = self.flights.iter_mut().filter(covers).take(count).peekable();
        let key = covered.peek().and_then(|first| {
            Some(keeper.secret(first.epoch)?.stream_key(&receipt.stream, &first.topic))
        });
        if !key.is_some_and(|key| key.verifies(&receipt, &tag)) {
            return Ok(());
        }
        if receipt.refusal == Some(Refusal::Suite) {
            return Err(Error::connection(
                "the policy's suites changed, so readings are sealed again",
            ));
        }
        for flight in covered.filter(|flight| !flight.answered) {
            flight.answered = true;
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
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.answered) {
            spool.answer(now.steady, flight.next);
            (self.bytes, self.answered, self.waiting) =
                (self.bytes - flight.len, self.answered + 1, (now.steady, 0));
        }
        Ok(())
    }
}

/// Seals the message again on its way out if the gateway has lost its secret or banned its suite.
fn launch(
    keeper: &Keeper,
    previous: Option<&Flight>,
    message: Spooled<'_>,
    id: u16,
    out: &mut Vec<u8>,
) -> Result<Flight, Error> {
    let Spooled { topic, envelope, header, next } = message;
    Publish { qos: QoS::AtLeastOnce, id, ..Publish::new(topic, envelope) }
        .encode(Version::V5, out)?;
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
    Ok(Flight { origin: header.origin, epoch, topic, len: envelope.len(), next, answered: false })
}
