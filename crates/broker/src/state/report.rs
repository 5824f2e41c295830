//! Counters, alarms, and log lines that a peer cannot turn into a flood.

use std::collections::BTreeMap;
use std::fmt;

use super::Millis;
use super::connection::Connection;
use crate::{Alarm, AlarmKind, Counters};

/// Each kind of line is logged at most `BURST` times in a `PERIOD`.
const BURST: u32 = 5;
const PERIOD: Millis = 10_000;
const EVENT_LIFE: Millis = 86_400_000;

#[derive(Default)]
pub(crate) struct Report {
    pub counters: Counters,
    /// Each alarm's message, and when it ends by itself.
    alarms: BTreeMap<AlarmKind, (String, Millis)>,
    /// For each kind of line, when its period began and how many there have been in it.
    lines: BTreeMap<&'static str, (Millis, u32)>,
}

/// A peer's text, escaped and cut short.
pub(crate) struct Quoted<'a>(pub &'a str);

impl Report {
    /// Counts a refusal under `reason`, and logs it with the peer's name or address.
    pub fn refuse(
        &mut self,
        now: Millis,
        conn: Option<&Connection>,
        reason: &'static str,
        what: fmt::Arguments<'_>,
    ) {
        match self.counters.refusals.get_mut(reason) {
            Some(count) => *count += 1,
            None => drop(self.counters.refusals.insert(reason.into(), 1)),
        }
        if self.may_log(now, reason) {
            let name = conn.and_then(|conn| conn.principal.as_ref()).map(|it| it.name.as_str());
            let address = conn.and_then(|conn| conn.peer).map(tracing::field::display);
            tracing::warn!(reason, name, address, "refused {what}");
        }
    }

    /// Raises an alarm for something that happened.
    pub fn event(&mut self, now: Millis, kind: AlarmKind, message: String) {
        self.raise(now, kind, message, now + EVENT_LIFE);
    }

    /// Raises an alarm for something that lasts until [`clear`](Self::clear).
    pub fn condition(&mut self, now: Millis, kind: AlarmKind, message: String) {
        self.raise(now, kind, message, Millis::MAX);
    }

    pub fn clear(&mut self, now: Millis, kind: AlarmKind) {
        if self.alarms.remove(&kind).is_some() && self.may_log(now, "alarm over") {
            tracing::info!(alarm = ?kind, "the alarm is over");
        }
    }

    pub fn has(&self, kind: AlarmKind) -> bool {
        self.alarms.contains_key(&kind)
    }

    pub fn alarms(&self, now: Millis) -> Vec<Alarm> {
        let current = self.alarms.iter().filter(|(_, (_, until))| now < *until);
        current.map(|(&kind, (message, _))| Alarm { kind, message: message.clone() }).collect()
    }

    /// The messages of the alarms that last as long as their cause.
    pub fn conditions(&self) -> Vec<String> {
        let lasting = self.alarms.values().filter(|(_, until)| *until == Millis::MAX);
        lasting.map(|(message, _)| message.clone()).collect()
    }

    pub fn may_log(&mut self, now: Millis, kind: &'static str) -> bool {
        let (began, count) = self.lines.entry(kind).or_insert((now, 0));
        if now >= *began + PERIOD {
            if *count > BURST {
                tracing::warn!(kind, "{} more lines of this kind were left out", *count - BURST);
            }
            (*began, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= BURST
    }

    fn raise(&mut self, now: Millis, kind: AlarmKind, message: String, until: Millis) {
        let repeat = self.alarms.get(&kind).is_some_and(|(old, _)| *old == message);
        if !repeat && self.may_log(now, "alarm") {
            tracing::warn!(alarm = ?kind, "{message}");
        }
        self.alarms.insert(kind, (message, until));
    }
}

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(200)];
        write!(f, "{shown:?}{}", if shown.len() < self.0.len() { "…" } else { "" })
    }
}
