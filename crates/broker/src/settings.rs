//! What a broker is for, and how much it takes on.

use std::time::Duration;

use sealmq_mqtt::Stock;
use sealmq_wire::envelope::MAX_ENVELOPE;

use crate::Error;
use crate::state::router::is_valid_filter;

/// Everything that a [`Core`](crate::Core) is told when it opens.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// Whether there is a vault.
    pub mode: Mode,
    /// What peers may ask for.
    pub limits: Limits,
    /// How much of the log is kept.
    pub retention: Retention,
    /// The plain listener's port, which readers are given for their lanes.
    pub lane_port: Option<u16>,
    /// A stock broker that devices and readers use, and that this node attaches to as a client.
    pub ward: Option<Stock>,
    /// A stock broker that takes the place of the parent node.
    pub cloud: Option<Stock>,
}

/// Who may connect, and what happens to what they publish.
#[derive(Debug, Clone, Default)]
pub enum Mode {
    /// A vault says who may do what, and reseals every reading.
    #[default]
    Sealed,
    /// Anonymous MQTT with no vault.
    Open {
        /// Nobody may publish or subscribe within these filters.
        deny: Vec<String>,
    },
}

/// Bounds on peers. `docs/broker.md` gives the reason code for passing each.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// The longest packet. The default fits the largest envelope, and cannot be raised.
    pub packet_bytes: usize,
    /// The longest topic, filter or client id.
    pub topic_bytes: usize,
    /// The most levels in a topic or filter.
    pub topic_levels: usize,
    /// The most subscriptions in one session.
    pub subscriptions: usize,
    /// The most connections that have logged in.
    pub connections: usize,
    /// The most sessions, connected or not.
    pub sessions: usize,
    /// The most connections of one principal.
    pub connections_each: usize,
    /// The most sessions of one principal.
    pub sessions_each: usize,
    /// The most shared subscriptions, however many members each has.
    pub shared_groups: usize,
    /// A principal, or in open mode a session, that is in this many may start no other.
    pub shared_groups_each: usize,
    /// The memory for large packets that have not all arrived. One principal may take a quarter.
    pub partial_bytes: usize,
    /// The longest request to a vault, unless it is a node's.
    pub request_bytes: usize,
    /// The most requests to vaults that one principal may make each second. Nodes are exempt.
    pub request_rate: u32,
    /// How long a connection has for its TLS handshake and login.
    pub login_time: Duration,
    /// The longest packet before login.
    pub login_bytes: usize,
    /// The most that one connection may publish each second. Gateways are exempt.
    pub publish_rate: Option<u32>,
    /// The most unacknowledged QoS 1 and 2 messages in each direction of a connection.
    pub in_flight: u16,
    /// The most unacknowledged bytes sent to one subscriber, give or take one message.
    pub in_flight_bytes: usize,
    /// The bytes waiting for one subscriber's socket at which it starts to miss QoS 0 messages.
    pub queued_bytes: usize,
    /// The same over all subscribers. Past it, only those that keep up get QoS 0 messages.
    pub total_queued_bytes: usize,
    /// The most topic aliases in each direction of a connection.
    pub topic_aliases: u16,
    /// The longest keep-alive that an MQTT 5 client is granted, in seconds. Asking for none works.
    pub keep_alive: u16,
    /// The most retained values. Together they may also take at most half of the log. Control
    /// values from other nodes are counted apart, up to the same number and an eighth of the log.
    pub retained_values: usize,
}

/// When the oldest segment of the log is removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Retention {
    /// When its newest record is this old.
    pub max_age: Duration,
    /// When the log is larger than this.
    pub max_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            packet_bytes: MAX_PACKET,
            topic_bytes: 2048,
            topic_levels: 64,
            subscriptions: 16_384,
            connections: 50_000,
            sessions: 200_000,
            connections_each: 1024,
            sessions_each: 4096,
            shared_groups: 1024,
            shared_groups_each: 64,
            partial_bytes: 256 << 20,
            request_bytes: 8 << 10,
            request_rate: 8192,
            login_time: Duration::from_secs(30),
            login_bytes: 80 << 10,
            publish_rate: None,
            in_flight: 4096,
            in_flight_bytes: 16 << 20,
            queued_bytes: 32 << 20,
            total_queued_bytes: 512 << 20,
            topic_aliases: 64,
            keep_alive: 60,
            retained_values: 1_000_000,
        }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Duration::from_secs(30 * 86_400), max_bytes: 10_000_000_000 }
    }
}

/// The largest envelope with room for its topic and properties, which a vault frame still holds.
const MAX_PACKET: usize = MAX_ENVELOPE + (64 << 10);
const MIN_LOG: u64 = 64 << 10;

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let bad_filter = match &self.mode {
            Mode::Open { deny } => deny.iter().find(|filter| !is_valid_filter(filter)),
            Mode::Sealed => None,
        };
        let stocks = || self.ward.iter().chain(&self.cloud);
        let unable =
            |it: &&Stock| it.abilities.receive_maximum == 0 || it.abilities.max_packet < 1024;
        let problem = if let Some(filter) = bad_filter {
            format!("{filter:?} is not a topic filter; write one such as ward1/+/ecg or ward1/#")
        } else if !(64..=MAX_PACKET).contains(&self.limits.packet_bytes) {
            format!("set the packet limit between 64 and {MAX_PACKET} bytes")
        } else if self.limits.in_flight == 0 || self.limits.publish_rate == Some(0) {
            "set the in-flight limit and the publish rate to at least 1".into()
        } else if self.retention.max_bytes < MIN_LOG {
            format!("let the log take at least {MIN_LOG} bytes")
        } else if matches!(self.mode, Mode::Open { .. }) && stocks().next().is_some() {
            "open mode has no vault to reseal with, so take away the stock brokers".into()
        } else if let Some(stock) = stocks().find(unable) {
            format!("give {stock:?} a receive maximum above 0 and packets of 1024 bytes or more")
        } else if let Some((stock, error)) = stocks().find_map(|it| Some((it, it.tls().err()?))) {
            format!("for {}:{}, {error}", stock.host, stock.port)
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }
}

impl Limits {
    /// Whether a topic or filter is within the limits on length and depth.
    #[inline]
    pub(crate) fn fits(&self, topic: &str) -> bool {
        let slashes = || topic.bytes().filter(|&byte| byte == b'/').count();
        topic.len() <= self.topic_bytes
            && (topic.len() < self.topic_levels || slashes() < self.topic_levels)
    }
}
