//! The beds that publish and the station that reads all through a drill, sealed or not.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Resource, getrlimit};
use sealmq_client::{
    Address, Device, DeviceOptions, Event, Gateway, Health, Notice, Reader, ReaderOptions,
    SecurityEvent,
};
use sealmq_mqtt::{Packet, Publish};
use sealmq_vault::admin::NewMember;

use super::ledger::{self, Ledger};
use super::{Outcome, PATIENCE, Plan};
use crate::rig::{Bare, Node, Rig, Role, WARD_TOPICS};

/// Each bed takes a reading this often.
const PERIOD: Duration = Duration::from_millis(500);
/// The longest that a thread goes without looking whether to stop.
const NAP: Duration = Duration::from_millis(100);
/// How long to go on listening for duplicates once everything has arrived.
const LINGER: Duration = Duration::from_secs(1);
/// Enrolment mostly waits for disks, so several beds enrol at once.
const OPENERS: usize = 8;
/// A bed's spool, its poller and its socket, and those of its probe while it is on a standby.
const FILES_A_BED: usize = 8;

/// It runs until it is dropped.
pub struct Traffic {
    /// The beds' identity folders, unless they seal nothing.
    pub folders: Vec<PathBuf>,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<Result<()>>>,
}

/// What the readers have reported.
#[derive(Clone, Default)]
pub struct Heard {
    /// The security events whose signatures they have verified.
    pub events: Vec<SecurityEvent>,
    /// The reasons that a gateway last gave for being degraded.
    pub degraded: Option<String>,
    pub refused: u64,
    pub gaps: u64,
}

struct Shared {
    devices: Vec<Device>,
    ledger: Mutex<Ledger>,
    heard: Mutex<Heard>,
    resting: AtomicBool,
    ended: AtomicBool,
}

impl Traffic {
    /// Beds on the rig's ward, a station that `home` adds, and a reader of signed events in the cloud.
    pub fn sealed(
        plan: &Plan<'_>,
        rig: &Rig,
        (beds, options): (usize, DeviceOptions),
        (home, address): (&Node, Address),
    ) -> Result<Self> {
        let needed = (beds * FILES_A_BED + 100) as u64;
        ensure!(
            getrlimit(Resource::Nofile).current.is_none_or(|limit| limit >= needed),
            "{beds} beds need {needed} open files\nhint: raise `ulimit -Hn`, or give fewer --beds"
        );
        let bed = |bed| NewMember::new(&ledger::name(bed), Role::Device, &[ledger::topic(bed)]);
        let folders = rig.ward.add_all((0..beds).map(bed))?;
        let reading = ReaderOptions { patience: PATIENCE, ..ReaderOptions::default() };
        let station = home.add(Role::Reader, "station", WARD_TOPICS)?;
        let station = Reader::open_with(
            station,
            &[WARD_TOPICS],
            ReaderOptions { address, ..reading.clone() },
        )?;
        // It is apart from the station, whose broker may be the intruder.
        let guard = rig.cloud.add(Role::Reader, "guard", "ward1/guard")?;
        let guard = Reader::open_with(
            guard,
            &["ward1/guard"],
            ReaderOptions { security: true, ..reading },
        )?;
        let devices = open(plan, &folders, &DeviceOptions { patience: PATIENCE, ..options })?;
        let mut traffic = Self::new(folders, devices, beds);
        for reader in [station, guard] {
            traffic.spawn(move |shared| shared.read(reader));
        }
        // A reading that a bed cannot take stays in the ledger, as lost.
        traffic.spawn(|shared| {
            shared.publish(shared.devices.len(), |bed, topic, reading| {
                drop(shared.devices[bed].publish(topic, reading));
                Ok(())
            })
        });
        traffic.warm_up(plan)
    }

    /// Ordinary MQTT clients: beds on one port, and the station on another.
    pub fn unprotected(plan: &Plan<'_>, beds: usize, [to, from]: [u16; 2]) -> Result<Self> {
        let mut station = Bare::connect(from, None, LINGER * 5)?;
        station.subscribe(WARD_TOPICS)?;
        let mut clients =
            (0..beds).map(|_| Bare::connect(to, None, PATIENCE)).collect::<Result<Vec<_>>>()?;
        let mut traffic = Self::new(Vec::new(), Vec::new(), beds);
        traffic.spawn(move |shared| {
            while !shared.ended.load(Relaxed) {
                station.receive(|packet| {
                    if let Packet::Publish(Publish { topic, payload, .. }) = packet {
                        shared.ledger.lock().deliver(topic, payload);
                    }
                })?;
            }
            Ok(())
        });
        traffic.spawn(move |shared| {
            shared.publish(beds, |bed, topic, reading| {
                clients[bed].send(&Packet::Publish(Publish::new(topic, reading)))
            })
        });
        traffic.warm_up(plan)
    }

    pub fn devices(&self) -> &[Device] {
        &self.shared.devices
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.shared.ledger.lock()
    }

    pub fn heard(&self) -> MutexGuard<'_, Heard> {
        self.shared.heard.lock()
    }

    /// How long it takes from now until the station has a new reading from every bed.
    pub fn until_current(&self, plan: &Plan<'_>) -> Result<Option<Duration>> {
        let mark = self.ledger().mark();
        plan.until(Instant::now(), PATIENCE, || self.ledger().has_each_after(&mark))
    }

    /// How long it takes from now until the station has every reading so far, if it ever has. It is
    /// waited for as long as the missing ones keep coming.
    pub fn until_whole(&self, plan: &Plan<'_>) -> Result<Option<Duration>> {
        let (start, mark) = (Instant::now(), self.ledger().mark());
        let mut missing = self.ledger().missing_before(&mark);
        while missing > 0 {
            let fewer = || self.ledger().missing_before(&mark) < missing;
            if plan.until(Instant::now(), PATIENCE, fewer)?.is_none() {
                return Ok(None);
            }
            missing = self.ledger().missing_before(&mark);
        }
        Ok(Some(start.elapsed()))
    }

    /// Stops the beds, waits for what is on its way, and judges what arrived.
    pub fn finish(mut self, plan: &Plan<'_>, outcome: &mut Outcome) -> Result<()> {
        self.shared.resting.store(true, Relaxed);
        let beds = self.threads.pop().map_or(Ok(()), join);
        // After a recovery that never came, there is no point in waiting as long again.
        if outcome.recover_s.is_some() || outcome.failures.is_empty() {
            self.until_whole(plan)?;
        }
        plan.hold(Instant::now(), LINGER)?;
        self.ledger().judge(outcome);
        outcome.events = self.heard().events.clone();
        self.shared.ended.store(true, Relaxed);
        let errors = self.threads.drain(..).map(join).chain([beds]).filter_map(Result::err);
        outcome.failures.extend(errors.map(|error| format!("a client stopped: {error:#}")));
        Ok(())
    }

    fn new(folders: Vec<PathBuf>, devices: Vec<Device>, beds: usize) -> Self {
        let (ledger, heard) = (Mutex::new(Ledger::new(beds)), Mutex::default());
        let shared = Shared { devices, ledger, heard, resting: false.into(), ended: false.into() };
        Self { folders, shared: Arc::new(shared), threads: Vec::new() }
    }

    /// The beds' thread must be the last.
    fn spawn(&mut self, work: impl FnOnce(&Shared) -> Result<()> + Send + 'static) {
        let shared = self.shared.clone();
        self.threads.push(thread::spawn(move || work(&shared)));
    }

    fn warm_up(self, plan: &Plan<'_>) -> Result<Self> {
        ensure!(
            self.until_current(plan)?.is_some(),
            "readings did not arrive even before the fault"
        );
        Ok(self)
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.resting.store(true, Relaxed);
        self.shared.ended.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        // Each may wait a second for a frozen gateway, so they do not take turns.
        let devices = Arc::get_mut(&mut self.shared).map(|it| std::mem::take(&mut it.devices));
        thread::scope(|scope| {
            for device in devices.into_iter().flatten() {
                drop(thread::Builder::new().spawn_scoped(scope, move || drop(device)));
            }
        });
    }
}

impl Shared {
    /// The beds take turns, evenly spread over the period.
    fn publish(
        &self,
        beds: usize,
        mut send: impl FnMut(usize, &str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut due = Instant::now();
        for bed in (0..beds).cycle().take_while(|_| !self.resting.load(Relaxed)) {
            let reading = self.ledger.lock().take(bed);
            send(bed, &ledger::topic(bed), reading.as_bytes())?;
            due += PERIOD / beds as u32;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        Ok(())
    }

    fn read(&self, mut reader: Reader) -> Result<()> {
        while !self.ended.load(Relaxed) {
            match reader.recv_timeout(NAP)? {
                Some(Event::Message(it)) => self.ledger.lock().deliver(&it.topic, &it.payload),
                Some(Event::Notice(notice)) => self.heard.lock().note(notice),
                None => {}
            }
        }
        Ok(())
    }
}

impl Heard {
    fn note(&mut self, notice: Notice) {
        match notice {
            Notice::Security(event) => self.events.push(event),
            Notice::Gateway(Gateway { health: Health::Degraded, status: Some(status), .. }) => {
                self.degraded = Some(status.why.join("; "));
            }
            Notice::Refused { .. } => self.refused += 1,
            Notice::Gap(_) => self.gaps += 1,
            _ => {}
        }
    }
}

fn open(plan: &Plan<'_>, folders: &[PathBuf], options: &DeviceOptions) -> Result<Vec<Device>> {
    let one = |folder| plan.check().and_then(|()| Ok(Device::open_with(folder, options.clone())?));
    thread::scope(|scope| {
        let shares = folders.chunks(folders.len().div_ceil(OPENERS).max(1));
        let openers: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().map(one).collect::<Result<Vec<_>>>()))
            .collect();
        let mut devices = Vec::new();
        for opener in openers {
            devices.extend(opener.join().map_err(|_| anyhow!("a bed panicked"))??);
        }
        Ok(devices)
    })
}

fn join(thread: JoinHandle<Result<()>>) -> Result<()> {
    thread.join().map_err(|_| anyhow!("it panicked"))?
}
