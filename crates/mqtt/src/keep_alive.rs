//! A client's keep-alive: when to ping, and when to give up on a silent server.

use std::time::Duration;

/// Tracks one connection. Times are readings of any monotonic clock, from any origin.
///
/// It pings when either direction has been idle, so a client that only sends still notices a
/// link that swallows its bytes.
#[derive(Clone, Debug)]
pub struct KeepAlive {
    interval: Duration,
    patience: Duration,
    sent: Duration,
    heard: Duration,
    pinged: Option<Duration>,
}

/// What [`KeepAlive::poll`] wants done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulse {
    /// Nothing.
    Fine,
    /// Send a PINGREQ.
    Ping,
    /// Close the connection: nothing has arrived since a ping.
    Silent,
}

impl KeepAlive {
    /// Pings after `interval` of idleness, and waits `patience` for any bytes in return.
    pub fn new(now: Duration, interval: Duration, patience: Duration) -> Self {
        Self { interval, patience, sent: now, heard: now, pinged: None }
    }

    /// Notes that bytes were sent.
    pub fn sent(&mut self, now: Duration) {
        self.sent = now;
    }

    /// Notes that bytes arrived.
    pub fn heard(&mut self, now: Duration) {
        self.heard = now;
        self.pinged = None;
    }

    /// When to call [`poll`](Self::poll) next.
    pub fn deadline(&self) -> Duration {
        match self.pinged {
            Some(at) => at + self.patience,
            None => self.sent.min(self.heard) + self.interval,
        }
    }

    /// What to do now.
    pub fn poll(&mut self, now: Duration) -> Pulse {
        if now < self.deadline() {
            Pulse::Fine
        } else if self.pinged.is_some() {
            Pulse::Silent
        } else {
            self.pinged = Some(now);
            self.sent = now;
            Pulse::Ping
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_sender_still_notices_silence() {
        let s = Duration::from_secs;
        let mut alive = KeepAlive::new(s(0), s(2), s(3));
        alive.sent(s(1));
        assert_eq!(alive.poll(s(1)), Pulse::Fine);
        assert_eq!(alive.poll(s(2)), Pulse::Ping);
        alive.heard(s(3));
        assert_eq!(alive.poll(s(4)), Pulse::Ping);
        alive.sent(s(6));
        assert_eq!(alive.poll(s(6)), Pulse::Fine);
        assert_eq!(alive.poll(s(7)), Pulse::Silent);
    }
}
