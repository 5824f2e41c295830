//! The two links to other brokers: the parent node or a stock cloud broker, and a stock ward
//! broker. This says where each leads; what each sends is an ordinary session's backlog.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use foldhash::HashMap;
use sealmq_mqtt::{KeepAlive, Reason, Stock};
use sealmq_wire::MemberId;

use super::Core;
use super::downlink::Asking;
use super::overtake::Pace;
use super::stalls::Stalls;
use super::stock::Inbound;
use crate::state::Millis;
use crate::state::window::Window;
use crate::{Action, AlarmKind, ConnId, Dial, Side};

/// An identity is answered on a link for this long after it was heard there: two of its greetings.
const CALLER_LIFE: Millis = 600_000;

pub(super) struct Bridges {
    links: [Bridge; 2],
    /// Whether both have the same address, so that one copy of a message serves.
    pub shared: bool,
}

#[derive(Default)]
pub(super) struct Bridge {
    /// The broker, if it is a stock one.
    pub stock: Option<Stock>,
    /// The parent node's name, once it has given it.
    pub parent: Option<String>,
    pub last_error: Option<String>,
    /// The filters that it should subscribe to.
    pub wanted: Vec<String>,
    /// The filters that the other broker is known to hold for it.
    pub subscribed: Vec<String>,
    /// Whether it has been sent their retained values since this start.
    pub briefed: bool,
    pub asking: Asking,
    /// When each principal was last heard by way of a stock broker.
    pub callers: HashMap<MemberId, Millis>,
    pub inbound: Inbound,
    pub stalls: Stalls,
    /// Set while live readings overtake its backlog.
    pub pace: Option<Pace>,
    pub link: Link,
    pub alive: Option<KeepAlive>,
    /// Attempts since the other broker last showed that it works.
    pub failures: u32,
    /// Which of a cluster's nodes to use.
    pub turn: usize,
    /// Connections in a row that fell silent with messages in flight. On a slow link, a ping can
    /// be stuck behind one large message, so each doubles the patience.
    pub silences: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Link {
    #[default]
    Idle,
    /// `outdated` if the other broker's address has changed since.
    Dialling {
        outdated: bool,
    },
    Open(ConnId),
}

impl Bridges {
    pub fn new(cloud: Option<Stock>, ward: Option<Stock>) -> Self {
        let links = [cloud, ward].map(|stock| Bridge { stock, ..Bridge::default() });
        let mut bridges = Self { links, shared: false };
        bridges.compare();
        bridges
    }

    fn compare(&mut self) {
        let [cloud, ward] =
            self.links.each_ref().map(|it| it.stock.as_ref().map(|it| (&it.host, it.port)));
        self.shared = cloud.is_some() && cloud == ward;
    }
}

impl Bridge {
    pub fn heard(&mut self, now: Millis) {
        if let Some(alive) = &mut self.alive {
            alive.heard(Duration::from_millis(now));
        }
    }

    pub fn has_heard(&self, id: MemberId, now: Millis) -> bool {
        self.callers.get(&id).is_some_and(|at| now < at + CALLER_LIFE)
    }
}

impl Side {
    /// Its alarms: for being down, stalled, and refused a subscription.
    pub(super) fn alarms(self) -> [AlarmKind; 3] {
        match self {
            Self::Up => {
                [AlarmKind::UplinkDown, AlarmKind::UplinkStalled, AlarmKind::DownlinkRefused]
            }
            Self::Ward => [AlarmKind::WardDown, AlarmKind::WardStalled, AlarmKind::WardRefused],
        }
    }
}

impl Core {
    #[inline]
    pub(super) fn has_link(&self, side: Side) -> bool {
        self.bridges[side].stock.is_some() || side == Side::Up && self.directory.uplink().is_some()
    }

    /// The host and port that a link is using, or will try next.
    pub(super) fn link_address(&self, side: Side) -> Option<(&str, u16)> {
        let bridge = &self.bridges[side];
        match &bridge.stock {
            Some(stock) => stock.addresses().nth(bridge.turn % (stock.others.len() + 1)),
            None => {
                self.directory.uplink().filter(|_| side == Side::Up).map(|it| (&*it.host, it.port))
            }
        }
    }

    /// What to call the other end.
    pub(super) fn far_end(&self, side: Side) -> &'static str {
        match side {
            Side::Ward => "the ward broker",
            Side::Up if self.bridges[side].stock.is_some() => "the cloud broker",
            Side::Up => "the parent",
        }
    }

    pub(super) fn dial(&mut self, side: Side) {
        let (Some(site), Some((host, port)), Link::Idle) =
            (&self.directory.site, self.link_address(side), self.bridges[side].link)
        else {
            return;
        };
        let (broker, tls) = match (&self.bridges[side].stock, &site.uplink) {
            (Some(stock), _) => {
                (Stock { host: host.into(), port, ..stock.clone() }, !stock.cas.is_empty())
            }
            (None, Some(uplink)) => {
                let (cas, chain) = (uplink.cas.clone(), vec![uplink.certificate.clone()]);
                (Stock { cas, chain, key: site.tls_key.0.clone(), ..Stock::new(host, port) }, true)
            }
            (None, None) => return,
        };
        self.bridges[side].link = Link::Dialling { outdated: false };
        self.agenda.actions.push_back(Action::Dial(Box::new(Dial { side, broker, tls })));
    }

    pub(super) fn set_stock(&mut self, side: Side, stock: Option<Stock>) {
        let bridge = &mut self.bridges[side];
        if bridge.stock != stock {
            (bridge.stock, bridge.parent, bridge.briefed, bridge.failures) =
                (stock, None, false, 0);
            self.sessions[side.slot()].walks.clear();
            self.bridges.compare();
            if self.is_ready() {
                self.review_link(side, true);
            }
        }
    }

    /// Follows a change to the site or the settings, by which the other broker may have `moved`.
    pub(super) fn review_link(&mut self, side: Side, moved: bool) {
        let bridge = &mut self.bridges[side];
        match bridge.link {
            Link::Idle => self.dial(side),
            Link::Dialling { .. } if moved => bridge.link = Link::Dialling { outdated: true },
            Link::Open(id) if moved => {
                bridge.last_error = Some("its address, login or CA changed".into());
                self.close(id, Reason::SUCCESS);
            }
            _ => {}
        }
        self.review_filters(side);
        if !self.has_link(side) {
            side.alarms().into_iter().for_each(|kind| self.report.clear(self.now, kind));
            if side == Side::Up {
                self.report.clear(self.now, AlarmKind::PolicyTooLarge);
            }
            // The uplink's backlog is kept for whatever takes its place.
            let session = &mut self.sessions[side.slot()];
            if side == Side::Ward && session.floor(0).is_some() {
                (session.window, session.backlog) = (Window::default(), None);
                session.ahead.trim(None);
                self.note_progress(side.slot());
            }
        }
    }
}

impl Index<Side> for Bridges {
    type Output = Bridge;

    #[inline]
    fn index(&self, side: Side) -> &Bridge {
        &self.links[side as usize]
    }
}

impl IndexMut<Side> for Bridges {
    #[inline]
    fn index_mut(&mut self, side: Side) -> &mut Bridge {
        &mut self.links[side as usize]
    }
}
