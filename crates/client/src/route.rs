//! Where an identity connects: its home or a stock broker first, then each gateway that stands in.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sealmq_mqtt::rustls::ClientConfig;
use sealmq_mqtt::{Abilities, ConnAck, Connect, Packet, Reason, Stock, Version};
use sealmq_seal::enrol::Home;

use crate::clock::Now;
use crate::connection::{self, Backoff, Connection, Network, Target};
use crate::{Error, Identity};

/// The wait before looking whether the first choice is back. It doubles between these two while
/// that takes connections and then fails.
const PROBE_WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// A connection that has lasted this long has shown that its gateway works.
const PROVEN: Duration = Duration::from_secs(8);
/// A gateway that has just come back has a whole ward's handshakes to make.
const PROBE_PATIENCE: Duration = Duration::from_secs(10);
const PROBE_LOOK: Duration = Duration::from_millis(50);

/// Where to connect, if not where the identity says. The node must still prove that it is the
/// identity's own.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Address {
    /// Another host name or IP address.
    pub host: Option<String>,
    /// Another TLS port.
    pub port: Option<u16>,
    /// The plain listener's port. A device given this connects there in place of TLS; a reader uses
    /// it in place of the port that the node announces.
    pub plain_port: Option<u16>,
    /// A stock broker that the node is attached to, in place of the node or of the identity's own.
    pub stock: Option<Stock>,
}

/// What is at the other end of a session's connection. The default is its home, over TLS.
#[derive(Debug, Clone, Default)]
pub struct Via {
    /// The name of a gateway that stands in for its home.
    pub standby: Option<String>,
    /// Whether it is the home's plain listener, where a device logs in.
    pub login: bool,
    /// A stock broker that its home is attached to.
    pub stock: Option<Stock>,
}

/// The place that is being tried, and when to try the next or go back to the first.
pub(crate) struct Itinerary {
    address: Address,
    /// 0 for the first choice, and then the standbys.
    index: usize,
    /// How often the first choice has failed.
    turn: usize,
    backoff: Backoff,
    /// When the current connection began to work.
    since: Option<Duration>,
    probe: Option<JoinHandle<bool>>,
    probe_at: Duration,
    probe_wait: Duration,
}

impl Address {
    /// The first choice, to be reached with `tls` unless that is a stock broker or the plain port.
    /// The nodes of a stock cluster take turns.
    pub(crate) fn first(
        &self,
        home: &Home,
        stored: Option<&Stock>,
        tls: Option<Arc<ClientConfig>>,
        turn: usize,
    ) -> Result<(Target, Via), Error> {
        let Some(stock) = self.stock.as_ref().or(stored) else {
            let (login, host) = (tls.is_none(), self.host.as_ref().unwrap_or(&home.host));
            let port = if login { self.plain_port } else { self.port }.unwrap_or(home.port);
            let target = Target::new(host, port, tls.map(|tls| (tls, home.host.clone())));
            return Ok((target, Via { login, ..Via::default() }));
        };
        let nodes: Vec<_> = stock.addresses().collect();
        let (name, port) = nodes[turn % nodes.len()];
        let (host, port) = (self.host.as_deref().unwrap_or(name), self.port.unwrap_or(port));
        let tls = stock.tls().map_err(|error| Error::Stock(error.to_string()))?;
        let target = Target::new(host, port, tls.map(|tls| (tls, name.into())));
        let target = Target { version: stock.version(), ..target };
        Ok((target, Via { stock: Some(stock.clone()), ..Via::default() }))
    }

    /// The first choice's address, for an error message.
    pub(crate) fn describe(&self, home: &Home, stored: Option<&Stock>) -> String {
        let stock = self.stock.as_ref().or(stored);
        let (host, port) = stock.map_or((&home.host, home.port), |stock| (&stock.host, stock.port));
        format!("{}:{}", self.host.as_ref().unwrap_or(host), self.port.unwrap_or(port))
    }
}

impl Via {
    /// The version of MQTT that is spoken there.
    pub fn version(&self) -> Version {
        self.stock.as_ref().map_or(Version::V5, Stock::version)
    }

    /// The node that takes its requests.
    pub(crate) fn node<'a>(&'a self, identity: &'a Identity) -> &'a str {
        self.standby.as_ref().unwrap_or(&identity.credentials().membership.home.name)
    }

    /// A client id of `name`'s. Some stock brokers take no `/` or `.` in one.
    pub(crate) fn client_id(&self, name: &str, suffix: &str) -> String {
        match self.stock {
            Some(_) => format!("{}-{suffix}", name.replace('.', "_")),
            None => format!("{name}/{suffix}"),
        }
    }

    pub(crate) fn connect<'a>(&'a self, client_id: &'a str) -> Connect<'a> {
        let stock = self.stock.as_ref().map(|stock| stock.connect(client_id));
        let connect = stock.unwrap_or(Connect::new(Version::V5, client_id));
        Connect { keep_alive: connection::KEEP_ALIVE_SECONDS, ..connect }
    }

    /// What the broker can do, by its documentation and by its CONNACK.
    pub(crate) fn abilities(&self, ack: &ConnAck<'_>) -> Abilities {
        self.stock.as_ref().map(|stock| stock.abilities).unwrap_or_default().within(ack)
    }

    /// Turns a broker's refusal of `name`'s connection into an error. Only its home's is final.
    pub(crate) fn check(&self, name: &str, packet: &Packet<'_>) -> Result<(), Error> {
        let ended =
            |reason| Error::Connection(format!("the broker ended the connection: {reason}"));
        let reason = match packet {
            Packet::ConnAck(ack) if ack.reason.is_error() => ack.reason,
            // Even "not authorized" may mean only that rights have changed; the next attempt tells.
            Packet::Disconnect(notice) => return Err(ended(notice.reason)),
            _ => return Ok(()),
        };
        Err(match (reason, &self.stock) {
            (
                Reason::NOT_AUTHORIZED | Reason::BAD_CREDENTIALS | Reason::UNSUPPORTED_VERSION,
                Some(_),
            ) => Error::Stock(format!("it refused {name}: {reason}")),
            (Reason::NOT_AUTHORIZED, None) if self.standby.is_none() => {
                Error::NotAccepted(name.into())
            }
            _ => ended(reason),
        })
    }
}

impl Itinerary {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            index: 0,
            turn: 0,
            backoff: Backoff::default(),
            since: None,
            probe: None,
            probe_at: Duration::ZERO,
            probe_wait: PROBE_WAITS.0,
        }
    }

    /// The place to try now. A device with a plain port uses that at its first choice.
    pub fn current(
        &mut self,
        identity: &Identity,
        may_log_in: bool,
    ) -> Result<(Target, Via), Error> {
        let Some(standby) = self.index.checked_sub(1).and_then(|at| identity.standbys().get(at))
        else {
            self.index = 0;
            return self.first(identity, may_log_in && self.address.plain_port.is_some());
        };
        let tls = (identity.tls_trusting(&standby.cas)?, standby.host.clone());
        let via = Via { standby: Some(standby.name.clone()), ..Via::default() };
        Ok((Target::new(&standby.host, standby.port, Some(tls)), via))
    }

    /// Where a reader's lane is, if the node announces `port`.
    pub fn lane(&self, main: &Target, port: u16) -> Target {
        let chosen = self.address.plain_port.filter(|_| self.index == 0);
        Target::new(&main.host, chosen.unwrap_or(port), None)
    }

    pub fn attempts(&self) -> u32 {
        self.backoff.failures
    }

    pub fn describe(&self, identity: &Identity) -> String {
        self.address.describe(&identity.credentials().membership.home, identity.stock_broker())
    }

    pub fn connected(&mut self, now: Duration) {
        self.since.get_or_insert(now);
        self.backoff = Backoff::default();
    }

    /// Moves on after `error`, and gives the time for the next attempt: at once, until all have
    /// been tried. An identity that its home refuses looks no further.
    pub fn failed(&mut self, now: Duration, identity: &Identity, error: &Error) -> Duration {
        if let (0, Some(since)) = (self.index, self.since.take()) {
            let doubled = PROBE_WAITS.1.min(2 * self.probe_wait);
            self.probe_wait = if now >= since + PROVEN { PROBE_WAITS.0 } else { doubled };
        }
        self.turn += usize::from(self.index == 0);
        (self.probe, self.probe_at) = (None, now + spread(self.probe_wait));
        if self.index < identity.standbys().len() && !matches!(error, Error::NotAccepted(_)) {
            self.index += 1;
            return now;
        }
        self.index = 0;
        now + self.backoff.next_wait()
    }

    /// While connected to a standby: says, once, that the first choice answers again. The next
    /// attempt then goes there.
    pub fn should_return(&mut self, now: Duration, identity: &Identity) -> bool {
        if self.deadline().is_none_or(|at| now < at) {
            return false;
        }
        self.probe_at = now + PROBE_LOOK;
        match self.probe.take_if(|probe| probe.is_finished()).map(JoinHandle::join) {
            Some(Ok(true)) => {
                (self.index, self.since) = (0, None);
                return true;
            }
            Some(_) => (self.probe_at, self.turn) = (now + spread(PROBE_WAITS.0), self.turn + 1),
            None if self.probe.is_some() => {}
            // A name lookup or a handshake may block, and readings must not wait for either.
            None => {
                let (first, name) = (self.first(identity, false), identity.name().to_owned());
                // A refusal counts too: an identity that its home has revoked is not to stay elsewhere.
                let answers = move || {
                    matches!(
                        first.and_then(|(to, via)| probe(&name, &to, &via)),
                        Ok(()) | Err(Error::NotAccepted(_))
                    )
                };
                self.probe = thread::Builder::new().spawn(answers).ok();
            }
        }
        false
    }

    /// When to call [`should_return`](Self::should_return).
    pub fn deadline(&self) -> Option<Duration> {
        (self.index > 0 && self.since.is_some()).then_some(self.probe_at)
    }

    fn first(&self, identity: &Identity, login: bool) -> Result<(Target, Via), Error> {
        let tls = (!login).then(|| identity.tls()).transpose()?;
        self.address.first(
            &identity.credentials().membership.home,
            identity.stock_broker(),
            tls,
            self.turn,
        )
    }
}

/// Up to twice `wait`, so that a ward's devices do not all come at once.
fn spread(wait: Duration) -> Duration {
    wait.mul_f32(1.0 + fastrand::f32())
}

/// Logs in and leaves.
fn probe(name: &str, target: &Target, via: &Via) -> Result<(), Error> {
    let mut network = Network::new()?;
    let mut connection =
        Connection::open(network.registry(), connection::MAIN, target, fastrand::u32(..))?;
    let client_id = via.client_id(name, &format!("probe-{:08x}", fastrand::u32(..)));
    via.connect(&client_id).encode(&mut connection.out)?;
    let deadline = Now::read().steady + PROBE_PATIENCE;
    connection.converse(&mut network, deadline, |packet, _| via.check(name, &packet).map(Some))?;
    connection.close(&mut network);
    Ok(())
}
