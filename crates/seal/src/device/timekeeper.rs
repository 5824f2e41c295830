//! A device's side of the hello: when to say it, and when the time in the answer can be trusted.

use sealmq_wire::hello::{Hello, HelloReply};
use sealmq_wire::{DAY, Micros, Refusal, SECOND};

use super::DeviceSecret;

const HELLO_EVERY: Micros = 300 * SECOND;
/// An answer that takes longer than this gives no time that can be trusted.
const MAX_ROUND_TRIP: Micros = 2 * SECOND;
/// A crystal drifts by a few seconds a day.
const TIME_HOLDS: Micros = DAY;
/// Hellos that go unanswered before the device suspects that the gateway has lost its secret.
const SUSPECT_AFTER: u8 = 2;

/// Keeps a gateway's time. Every `now` is read from one clock that never steps, from any origin.
#[derive(Debug, Clone, Default)]
pub struct Timekeeper {
    /// The hello that awaits its answer, and when it was sent.
    hello: Option<Hello>,
    sent: Micros,
    unanswered: u8,
    due: Micros,
    /// The gateway's time, or 0 before it has given one, and the moment at which it was that.
    time: Micros,
    told: Micros,
}

impl Timekeeper {
    /// When to say hello next.
    pub fn due(&self) -> Micros {
        self.due
    }

    /// Makes a hello due at once, as on a new connection.
    pub fn hurry(&mut self) {
        self.due = 0;
    }

    /// Makes a hello due at once and forgets the last, as with a new secret or another gateway.
    pub fn start_over(&mut self) {
        (self.hello, self.due) = (None, 0);
    }

    /// Takes a gateway's request for a hello. Anyone could send one, so it cuts no wait short.
    pub fn prompt(&mut self) {
        if self.hello.is_none() {
            self.hurry();
        }
    }

    /// The hello to send now. `nonce` must never have been used.
    pub fn ask(&mut self, now: Micros, secret: &DeviceSecret, nonce: [u8; 16]) -> Hello {
        let hello = Hello { device: secret.device, epoch: secret.epoch, nonce };
        let missed = self.hello.replace(hello).is_some();
        self.unanswered = if missed { self.unanswered.saturating_add(1) } else { 0 };
        self.sent = now;
        self.due = now + (MAX_ROUND_TRIP << self.unanswered.saturating_sub(SUSPECT_AFTER).min(5));
        hello
    }

    /// The epoch of the hello that awaits its answer.
    pub fn awaited(&self) -> Option<u16> {
        self.hello.map(|hello| hello.epoch)
    }

    /// Whether so many hellos went unanswered that the gateway may have lost the secret.
    pub fn is_ignored(&self) -> bool {
        self.unanswered >= SUSPECT_AFTER
    }

    /// Takes the answer, under the secret of the [`awaited`](Self::awaited) epoch. After one that is
    /// late or asks for renewal the next hello stays close, in case what follows is lost.
    pub fn take(
        &mut self,
        now: Micros,
        secret: &DeviceSecret,
        bytes: &[u8],
    ) -> Result<HelloReply, Refusal> {
        let reply = secret.open_hello(self.hello.as_ref().ok_or(Refusal::Stale)?, bytes)?;
        self.hello = None;
        let round_trip = now.saturating_sub(self.sent);
        if round_trip <= MAX_ROUND_TRIP {
            (self.time, self.told) = (reply.time, self.sent + round_trip / 2);
            if !reply.renew {
                self.due = now + HELLO_EVERY;
            }
        }
        Ok(reply)
    }

    /// The gateway's time, if it has given one, and whether that is recent enough to trust.
    pub fn time(&self, now: Micros) -> Option<(Micros, bool)> {
        let age = now.saturating_sub(self.told);
        (self.time > 0).then_some((self.time + age, age < TIME_HOLDS))
    }
}
