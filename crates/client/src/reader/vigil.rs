//! Noticing silence: of a device that promised a message, and of a gateway's status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use sealmq_wire::bulletin::{DOWN_AFTER, GatewayStatus, Health, INTERVAL, SecurityEvent};
use sealmq_wire::{MemberId, Micros, SECOND};

use super::{Gateway, Message, Notice};
use crate::clock::Now;

/// How often it looks.
pub(crate) const LOOK: Duration = Duration::from_millis(500);
/// A caller that stays away for longer than this may have messages waiting unread.
const AWAY: Duration = Duration::from_secs(2);
/// After that, and after connecting, nobody is called silent for this long.
const GRACE: Duration = Duration::from_secs(11);
/// A device is allowed two intervals and this, which covers a failover.
const SLACK: Duration = Duration::from_secs(2);
/// The wait for a heartbeat after a reading that came with no promise, and the most that being
/// behind puts a notice off.
const LONGEST: Duration = Duration::from_secs(60);
/// A retained status this old is from a gateway that is down, whatever the clocks' error.
const LONG_AGO: Micros = 300 * SECOND;
const MAX_LINES: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct Vigil {
    lines: HashMap<(MemberId, Arc<str>), Line>,
    /// Each gateway that has been heard, and when it is down unless it is heard again.
    gateways: BTreeMap<Arc<str>, (Gateway, Duration)>,
    /// The time on each gateway's latest security event.
    events: HashMap<Arc<str>, Micros>,
    /// The latest gateway time on any message.
    latest: Micros,
    looked: Duration,
    grace_ends: Duration,
}

/// One device on one topic.
struct Line {
    source: Arc<str>,
    /// How long it may be silent, if it has promised anything.
    allowed: Option<Duration>,
    /// When it was last heard, here and at its gateway.
    heard: (Duration, Micros),
    /// Whether it has had a heartbeat.
    beaten: bool,
    silent: bool,
}

impl Vigil {
    pub fn subscribed(&mut self, now: Duration) {
        (self.looked, self.grace_ends) = (now, now + GRACE);
    }

    /// Stops watching all gateways but `home`: another broker hears other gateways.
    pub fn moved(&mut self, home: &str) {
        self.gateways.retain(|name, _| **name == *home);
    }

    pub fn knows(&self, message: &Message) -> bool {
        self.lines
            .get(&(message.origin.device, message.topic.clone()))
            .is_some_and(|line| line.beaten)
    }

    pub fn is_newest(&self, message: &Message) -> bool {
        message.gateway_time > self.latest
    }

    /// Notes a reading, or a heartbeat with its `interval`. One that is replayed counts for nothing.
    pub fn heard(&mut self, now: Now, message: &Message, interval: Option<u8>) -> Option<Notice> {
        self.latest = self.latest.max(message.gateway_time);
        let recent = now.wall.abs_diff(message.gateway_time) <= sealmq_wire::LIVE_WITHIN;
        // A heartbeat follows any reading that has a receipt, and a broker must not hide that too.
        let is_followed = !message.attested && !message.best_effort && (recent || !message.retain);
        let key = (message.origin.device, message.topic.clone());
        let line = match self.lines.get_mut(&key) {
            Some(line) => line,
            None if interval.is_none() && !is_followed => return None,
            None => {
                if self.lines.len() >= MAX_LINES {
                    self.lines.clear();
                }
                let source = message.source.clone();
                let line = Line {
                    source,
                    allowed: None,
                    heard: (now.steady, 0),
                    beaten: false,
                    silent: false,
                };
                self.lines.entry(key.clone()).or_insert(line)
            }
        };
        if message.gateway_time < line.heard.1 + Micros::from(interval.is_some()) && !recent {
            return None;
        }
        line.heard = (now.steady, message.gateway_time);
        line.beaten |= interval.is_some();
        line.allowed = match interval {
            Some(interval) => {
                (interval > 0).then(|| 2 * Duration::from_secs(interval.into()) + SLACK)
            }
            None => line.allowed.or(is_followed.then_some(LONGEST)),
        };
        let heard = || Notice::Heard { source: message.source.clone(), topic: key.1 };
        std::mem::take(&mut line.silent).then(heard)
    }

    /// Takes a status that has verified. Says whether it is new, and gives any change of health.
    pub fn take_status(
        &mut self,
        now: Now,
        name: Arc<str>,
        status: GatewayStatus,
    ) -> (bool, Option<Notice>) {
        let known = self.gateways.get(&name).map(|(gateway, _)| gateway);
        if !status.follows(known.and_then(|gateway| gateway.status.as_ref()), now.wall) {
            return (false, None);
        }
        // The first may have been retained.
        let age = if known.is_some() { 0 } else { now.wall.saturating_sub(status.time) };
        let health = if age > LONG_AGO { Health::Down } else { status.status };
        let changed = health != known.map_or(Health::Online, |gateway| gateway.health);
        let gateway = Gateway { name: name.clone(), health, status: Some(status) };
        let notice = changed.then(|| Notice::Gateway(gateway.clone()));
        let down_at = now.steady + Duration::from_micros(DOWN_AFTER - age.min(INTERVAL));
        self.gateways.insert(name, (gateway, down_at));
        (true, notice)
    }

    /// Whether an event that has verified is new.
    pub fn take_event(&mut self, name: Arc<str>, event: &SecurityEvent, wall: Micros) -> bool {
        let last = self.events.entry(name).or_default();
        // A gateway's clock may have been ahead.
        let new = event.time > *last
            || (*last > wall + LONG_AGO && event.time.abs_diff(wall) < DOWN_AFTER);
        *last = if new { event.time } else { *last };
        new
    }

    pub fn gateways(&self) -> impl Iterator<Item = &Gateway> {
        self.gateways.values().map(|(gateway, _)| gateway)
    }

    pub fn deadline(&self) -> Duration {
        self.looked + LOOK
    }

    /// Who has newly fallen silent. A reader that is not `idle` may only be behind, so it goes by
    /// the gateway times of what it has read too.
    pub fn poll(&mut self, now: Duration, idle: bool) -> Vec<Notice> {
        if now > std::mem::replace(&mut self.looked, now) + AWAY {
            self.grace_ends = self.grace_ends.max(now + AWAY);
        }
        if now < self.grace_ends {
            return Vec::new();
        }
        let mut notices = Vec::new();
        for ((_, topic), line) in self.lines.iter_mut().filter(|(_, line)| !line.silent) {
            let passed = Duration::from_micros(self.latest.saturating_sub(line.heard.1));
            let overdue = |allowed| {
                let doubt = if idle || passed > allowed { Duration::ZERO } else { LONGEST };
                now > line.heard.0 + allowed + doubt
            };
            if line.allowed.is_some_and(overdue) {
                line.silent = true;
                notices.push(Notice::Silent { source: line.source.clone(), topic: topic.clone() });
            }
        }
        for (gateway, down_at) in self.gateways.values_mut() {
            if now > *down_at
                && std::mem::replace(&mut gateway.health, Health::Down) != Health::Down
            {
                notices.push(Notice::Gateway(gateway.clone()));
            }
        }
        notices
    }
}
