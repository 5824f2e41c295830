//! A reader that runs by itself, and the sites that several tests start from.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use sealmq_client::{Delivery, DeviceOptions, Health, SecurityEvent, Stock, Threat};
pub use sealmq_lab::proxy::{Crossing, Fate, Proxy, Way};
pub use sealmq_lab::rig::{Bare, OtherBroker, STANDBY, WARD};
pub use sealmq_mqtt::{Packet, Publish, QoS, Reason};
use sealmq_node::Status;

pub use crate::common::*;

pub const RETAIN: Delivery = Delivery { retain: true, best_effort: false, urgent: false };

/// A reader of every topic and of security events, on a thread of its own.
pub struct Station {
    events: Arc<Mutex<Vec<Event>>>,
    closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// A site whose ward reaches the cloud through a proxy. The fields are dropped in this order.
pub struct Linked {
    pub station: Station,
    pub device: Device,
    pub bed: PathBuf,
    pub uplink: Proxy,
    pub rig: Rig,
}

/// A site whose cloud broker is Mosquitto. The ward and the readers reach it through proxies.
pub struct OnMosquitto {
    pub device: Device,
    pub reader: PathBuf,
    pub uplink: Proxy,
    pub downlink: Proxy,
    pub rig: Rig,
    pub mosquitto: OtherBroker,
}

impl Station {
    pub fn open(folder: &Path) -> Self {
        Self::open_at(folder, Address::default())
    }

    pub fn open_at(folder: &Path, address: Address) -> Self {
        let options =
            ReaderOptions { address, patience: PATIENCE, security: true, ..Default::default() };
        let mut reader = Reader::open_with(folder, &["ward1/#"], options).unwrap();
        let (events, closing) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let (heard, close) = (events.clone(), closing.clone());
        let thread = thread::spawn(move || {
            while !close.load(Relaxed) {
                let event = reader.recv_timeout(Duration::from_millis(50)).unwrap();
                heard.lock().unwrap().extend(event);
            }
            reader.close().unwrap();
        });
        Self { events, closing, thread: Some(thread) }
    }

    pub fn messages(&self) -> Vec<Message> {
        self.pick(|event| if let Event::Message(it) = event { Some(it.clone()) } else { None })
    }

    pub fn notices(&self) -> Vec<Notice> {
        self.pick(|event| if let Event::Notice(it) = event { Some(it.clone()) } else { None })
    }

    pub fn security(&self) -> Vec<SecurityEvent> {
        let event = |notice| if let Notice::Security(it) = notice { Some(it) } else { None };
        self.notices().into_iter().filter_map(event).collect()
    }

    /// Waits for `count` messages, and gives the number in each that has come.
    #[track_caller]
    pub fn numbers(&self, count: usize) -> Vec<usize> {
        let had = || self.pick(|event| matches!(event, Event::Message(_)).then_some(())).len();
        let came = wait_for(|| (had() >= count).then_some(()));
        assert!(came.is_ok(), "{} of {count} came; {:?}", had(), self.notices());
        self.messages().iter().map(number).collect()
    }

    /// Checks that the readings from 0 to `count` come, each once, in any order. `device` then sends
    /// one more, so that a duplicate has had its chance.
    #[track_caller]
    pub fn has_each_once(&self, device: &Device, count: usize) {
        self.numbers(count);
        publish(device, count..count + 1);
        wait_for(|| self.messages().iter().rev().find(|it| number(it) == count).map(drop)).unwrap();
        let mut numbers = self.numbers(0);
        numbers.sort_unstable();
        assert!(numbers.iter().copied().eq(0..=count), "{numbers:?}");
    }

    /// Like [`has_each_once`](Self::has_each_once), and in order with no gap reported.
    #[track_caller]
    pub fn has_in_order(&self, device: &Device, count: usize) {
        self.has_each_once(device, count);
        assert!(self.numbers(0).is_sorted());
        let notices = self.notices();
        assert!(!notices.iter().any(|it| matches!(it, Notice::Gap(_))), "{notices:?}");
    }

    /// Waits for the first notice that `pick` takes.
    #[track_caller]
    pub fn notice<T>(&self, pick: impl Fn(Notice) -> Option<T>) -> T {
        match wait_for(|| self.notices().into_iter().find_map(&pick)) {
            Ok(picked) => picked,
            Err(_) => panic!("the notice did not come; {:?}", self.notices()),
        }
    }

    /// Waits for the ward's gateway to have this health, and gives its status.
    #[track_caller]
    pub fn gateway_is(&self, health: Health) -> sealmq_client::GatewayStatus {
        let ward = |notice| match notice {
            Notice::Gateway(it) if &*it.name == WARD => Some(it),
            _ => None,
        };
        let latest = || self.notices().into_iter().rev().find_map(ward);
        let found = wait_for(|| latest().filter(|it| it.health == health)?.status);
        assert!(found.is_ok(), "it is not {health}; {:?}", self.notices());
        found.unwrap()
    }

    /// Waits for an event of this kind.
    #[track_caller]
    pub fn event(&self, kind: Threat) -> SecurityEvent {
        self.notice(|notice| match notice {
            Notice::Security(event) if event.kind == kind => Some(event),
            _ => None,
        })
    }

    fn pick<T>(&self, pick: impl Fn(&Event) -> Option<T>) -> Vec<T> {
        self.events.lock().unwrap().iter().filter_map(pick).collect()
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        self.closing.store(true, Relaxed);
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "the reader failed");
    }
}

impl Linked {
    pub fn start() -> Self {
        let (mut rig, bed, reader) = site();
        let uplink = Proxy::start(rig.cloud.port).unwrap();
        rig.ward.reroute_uplink(uplink.port).unwrap();
        let device = open(&bed, Address::default());
        Self { station: Station::open(&reader), device, bed, uplink, rig }
    }
}

impl OnMosquitto {
    pub fn start(mosquitto: OtherBroker) -> Self {
        let (mut rig, bed, reader) = site();
        let [uplink, downlink] = [(); 2].map(|()| Proxy::start(mosquitto.port).unwrap());
        rig.cloud.attach("cloud_broker", mosquitto.port).unwrap();
        rig.ward.attach("cloud_broker", uplink.port).unwrap();
        rig.ward.wait_for_uplink().unwrap();
        Self { device: open(&bed, Address::default()), reader, uplink, downlink, rig, mosquitto }
    }

    pub fn station(&self) -> Station {
        Station::open_at(&self.reader, through(self.downlink.port))
    }
}

/// The address of a stock broker on a plain port.
pub fn through(port: u16) -> Address {
    Address { stock: Some(Stock::new("127.0.0.1", port)), ..Address::default() }
}

pub fn open(folder: &Path, address: Address) -> Device {
    let options = DeviceOptions { address, patience: PATIENCE, ..Default::default() };
    let device = Device::open_with(folder, options).unwrap();
    until("the device connects", || device.status().connected);
    device
}

/// A site with a plain listener, a station, and a device that uses that listener through a proxy.
pub fn on_plain_link() -> (Rig, Proxy, Station, Device) {
    let (init, plain) = with_port("plain_port");
    let ((rig, bed, reader), link) =
        (site_with(Init::default(), init), Proxy::start(plain).unwrap());
    let device = open(&bed, Address { plain_port: Some(link.port), ..Address::default() });
    (rig, link, Station::open(&reader), device)
}

/// Publishes readings that each hold their number.
pub fn publish(device: &Device, numbers: Range<usize>) {
    publish_as(device, numbers, Delivery::default());
}

pub fn publish_as(device: &Device, numbers: Range<usize>, delivery: Delivery) {
    let readings: Vec<_> = numbers.map(|number| number.to_string()).collect();
    device.publish_all(readings.iter().map(|it| (TOPIC, it.as_bytes())), delivery).unwrap();
}

/// Publishes them, and waits for their receipts.
pub fn confirm(device: &Device, numbers: Range<usize>) {
    publish(device, numbers);
    device.flush(PATIENCE).unwrap();
}

pub fn number(message: &Message) -> usize {
    text(&message.payload).trim().parse().unwrap()
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(wait_for(|| holds().then_some(())).is_ok(), "waited in vain until {what}");
}

pub fn status(node: &Node) -> Status {
    wait_for(|| node.site.status().ok()).unwrap()
}

#[track_caller]
pub fn until_forwarded(ward: &Node) {
    let is_empty =
        || status(ward).broker.uplink.is_some_and(|it| it.connected && it.queued_bytes == 0);
    until("the uplink's queue empties", is_empty);
}

/// Checks the vault's own count, which does not wait for an event to be due.
#[track_caller]
pub fn assert_no_threats(node: &Node) {
    // The broker reports to its vault at most once a second.
    thread::sleep(Duration::from_millis(1500));
    let vault = status(node).vault;
    assert!(vault.counters.threats.is_empty(), "{:?}\n{}", vault.counters.threats, node.log());
    assert_eq!(vault.events, []);
}
