//! The load generator: who publishes what to whom, how fast, and whether it all arrived.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use sealmq_client::sans_io::Now;
use sealmq_mqtt::QoS;

use super::clients::Tally;
use super::contender::Running;
use super::swarm::{Member, Swarm};

/// Logins under way at once during set-up. Mosquitto's listen queue holds 100.
const WAVE: usize = 64;
/// With no progress for this long, what is missing counts as lost. It covers three resent SYNs.
const STALL: Duration = Duration::from_secs(10);
/// The longest that any one wait goes on, even with progress.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(20);

/// The shape of a load. It is made of equal groups, in each of which every subscriber gets every
/// message.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub groups: usize,
    pub publishers: usize,
    pub subscribers: usize,
    /// The topics that each publisher takes in turn.
    pub topics: usize,
    /// Whether a subscriber has a wildcard filter for each topic, in place of one for them all.
    pub filter_each: bool,
    /// The payload sizes, taken in turn. Each is at least 16.
    pub sizes: &'static [usize],
    pub qos: QoS,
    /// The most messages of a group that are unconfirmed, or have yet to reach every subscriber.
    pub window: u64,
}

/// A load that is connected to a broker.
pub(crate) struct Traffic {
    pub swarm: Swarm,
    load: Load,
    groups: Vec<Group>,
    payload: Vec<u8>,
    subscribers_away: bool,
}

struct Group {
    publishers: Range<usize>,
    subscribers: Range<usize>,
    topics: Vec<String>,
    sent: Tally,
}

impl Load {
    /// One publisher, one topic and one subscriber.
    pub const fn pair(sizes: &'static [usize], qos: QoS, window: u64) -> Self {
        Self {
            groups: 1,
            publishers: 1,
            subscribers: 1,
            topics: 1,
            filter_each: false,
            sizes,
            qos,
            window,
        }
    }
}

impl Traffic {
    /// Makes the clients. None is connected yet.
    pub fn new(broker: &Running, load: Load) -> Result<Self> {
        let (mut swarm, mut groups) = (Swarm::new(broker.port)?, Vec::new());
        for ward in 0..load.groups {
            let beds = 0..load.publishers * load.topics;
            let topics: Vec<_> =
                beds.clone().map(|bed| format!("ward{ward}/bed{bed}/ecg")).collect();
            let all = format!("ward{ward}/+/ecg");
            let filters = match topics.len() {
                _ if load.filter_each => beds.map(|bed| format!("ward{ward}/bed{bed}/+")).collect(),
                1 => topics.clone(),
                _ => vec![all.clone()],
            };
            let rights = if load.topics == 1 { topics.clone() } else { vec![all; load.publishers] };
            let first = swarm.members.len();
            broker.add_publishers(&mut swarm, &rights, load.qos)?;
            let middle = swarm.members.len();
            for _ in 0..load.subscribers {
                broker.add_subscriber(&mut swarm, filters.clone(), load.qos)?;
            }
            let (publishers, subscribers) = (first..middle, middle..swarm.members.len());
            groups.push(Group { publishers, subscribers, topics, sent: Tally::default() });
        }
        let mut payload = vec![0; load.sizes.iter().copied().max().unwrap_or_default()];
        fastrand::fill(&mut payload);
        Ok(Self { swarm, load, groups, payload, subscribers_away: false })
    }

    /// Connects every client, a few at a time.
    pub fn connect(&mut self) -> Result<()> {
        let (count, mut started, mut ready) = (self.swarm.members.len(), 0, 0);
        self.run_until(|traffic| {
            let swarm = &mut traffic.swarm;
            ready +=
                swarm.members[ready..started].iter().take_while(|it| it.client.is_ready()).count();
            while started < count.min(ready + WAVE) {
                swarm.connect(started);
                started += 1;
            }
            Ok((count - ready) as u64)
        })?;
        let why = self.swarm.last_failure.as_deref().unwrap_or("no answer");
        ensure!(ready == count, "only {ready} of {count} clients could connect: {why}");
        Ok(())
    }

    /// Keeps the window full for `time`, then waits for what is on its way.
    pub fn flood(&mut self, time: Duration) -> Result<()> {
        let end = Now::read().steady + time;
        while Now::read().steady < end {
            self.fill(u64::MAX)?;
            self.swarm.turn(end)?;
        }
        self.drain()
    }

    /// Keeps the window full until each group has sent `total` messages since it began.
    pub fn flood_to(&mut self, total: u64) -> Result<()> {
        self.run_until(|traffic| {
            traffic.fill(total)?;
            Ok(traffic.groups.iter().map(|group| total - group.sent.count).sum())
        })?;
        self.drain()
    }

    /// Has each publisher send once a second for `time`, evenly spread, whatever the broker does.
    pub fn pace(&mut self, time: Duration) -> Result<()> {
        let (start, rate) = (Now::read().steady, self.load.publishers as u32);
        for index in 0..(time.as_secs_f64() * f64::from(rate)).ceil() as u64 {
            let due = start + Duration::from_secs(index) / rate;
            while Now::read().steady < due {
                self.swarm.turn(due)?;
            }
            (0..self.groups.len()).try_for_each(|group| self.send(group, 1))?;
        }
        self.drain()
    }

    /// Cuts every publisher off. All then connect at once with a message each, and this waits for
    /// those. Only sealing devices keep a message until they are connected.
    pub fn storm(&mut self) -> Result<()> {
        for group in 0..self.groups.len() {
            for index in self.groups[group].publishers.clone() {
                self.swarm.disconnect(index);
                self.swarm.connect(index);
            }
            self.send(group, self.load.publishers as u64)?;
        }
        self.drain()
    }

    /// Takes the subscribers away, or brings them back. While they are away, nothing waits for them.
    pub fn set_subscribers_away(&mut self, away: bool) {
        self.subscribers_away = away;
        for index in self.groups.iter().flat_map(|group| group.subscribers.clone()) {
            if away { self.swarm.disconnect(index) } else { self.swarm.connect(index) }
        }
    }

    /// Waits until every message is confirmed and delivered, or no more come.
    pub fn drain(&mut self) -> Result<()> {
        self.run_until(|traffic| Ok(traffic.groups.iter().map(|it| traffic.in_flight(it)).sum()))
    }

    pub fn delivered(&self) -> u64 {
        self.subscribers().map(|(_, member)| member.inbox.tally.count).sum()
    }

    /// How many deliveries are missing.
    pub fn lost(&self) -> u64 {
        self.subscribers().map(|(sent, it)| sent.count.saturating_sub(it.inbox.tally.count)).sum()
    }

    /// Whether all was confirmed, and each subscriber has had each message exactly once.
    pub fn is_exact(&self) -> bool {
        self.subscribers().all(|(sent, member)| sent == member.inbox.tally)
            && self.groups.iter().all(|group| self.in_flight(group) == 0)
    }

    fn subscribers(&self) -> impl Iterator<Item = (Tally, &Member)> {
        self.groups.iter().flat_map(|group| {
            self.swarm.members[group.subscribers.clone()].iter().map(|member| (group.sent, member))
        })
    }

    fn in_flight(&self, group: &Group) -> u64 {
        let members = |range: &Range<usize>| self.swarm.members[range.clone()].iter();
        let slowest = members(&group.subscribers).map(|member| member.inbox.tally.count).min();
        let undelivered = match slowest {
            Some(count) if !self.subscribers_away => group.sent.count.saturating_sub(count),
            _ => 0,
        };
        undelivered.max(members(&group.publishers).map(|it| it.client.unconfirmed()).sum())
    }

    fn fill(&mut self, total: u64) -> Result<()> {
        for index in 0..self.groups.len() {
            let group = &self.groups[index];
            let room = self.load.window.saturating_sub(self.in_flight(group));
            self.send(index, room.min(total - group.sent.count))?;
        }
        Ok(())
    }

    fn send(&mut self, group: usize, count: u64) -> Result<()> {
        let (Group { publishers, topics, sent, .. }, now) = (&mut self.groups[group], Now::read());
        for _ in 0..count {
            let number = sent.count as usize;
            let payload = &mut self.payload[..self.load.sizes[number % self.load.sizes.len()]];
            sent.stamp(now, payload);
            let publisher = publishers.start + number % publishers.len();
            self.swarm.publish(publisher, now, &topics[number % topics.len()], payload)?;
        }
        Ok(())
    }

    /// Turns the loop until `remaining` gives 0, or stops falling.
    fn run_until(&mut self, mut remaining: impl FnMut(&mut Self) -> Result<u64>) -> Result<()> {
        let start = Now::read().steady;
        let (mut least, mut fell_at) = (u64::MAX, start);
        loop {
            let (left, now) = (remaining(self)?, Now::read().steady);
            if left < least {
                (least, fell_at) = (left, now);
            }
            if left == 0 || now > fell_at + STALL || now > start + LONGEST_WAIT {
                return Ok(());
            }
            self.swarm.turn(now + TICK)?;
        }
    }
}
