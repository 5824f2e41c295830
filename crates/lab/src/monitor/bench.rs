//! `bench monitor`: beds send through a ward and a cloud node to a monitor, which stores them all,
//! streams every ECG to one viewer and 32 to another, and answers for a day's trend meanwhile.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use sealmq_client::{Device, Origin};
use sealmq_monitor::access::{Actor, Role as UserRole, Wards};
use sealmq_monitor::time::{self, DAY, MINUTE, SECOND};
use sealmq_monitor::{Arrival, Store};
use sealmq_signals::SimulatedPatient;
use sealmq_vault::admin::NewMember;
use serde::Serialize;
use serde_json::json;

use super::{Client, Live, Process};
use crate::measure::{self, percentile};
use crate::rig::{self, Rig, Role, WARD_TOPICS};

/// The monitor keeps eight seconds of each wave, so its memory is level only after that.
const WARM_UP: Duration = Duration::from_secs(10);
const PROBE: &str = "ward1/probe/hr";
const TILES: usize = 32;

/// What was measured.
#[derive(Debug, Serialize)]
pub struct Report {
    hardware: String,
    beds: u32,
    seconds: f64,
    /// Frames sent, and how many of them were stored and reached the viewer of all beds.
    sent: u64,
    stored: u64,
    watched: u64,
    /// The monitor's CPU time, as a share of one core.
    cores: f64,
    alarms: usize,
    alarm_median_ms: f64,
    alarm_p99_ms: f64,
    trend_median_ms: f64,
    trend_worst_ms: f64,
    /// The monitor's own memory, at the start and after each quarter.
    memory_mb: Vec<f64>,
}

/// Runs `beds` for `duration`, after a warm-up.
pub fn run(program: &Path, beds: u32, duration: Duration) -> Result<Report> {
    let rig = Rig::start(program)?;
    let names: Vec<_> = (0..beds).map(|bed| format!("bed{bed}")).collect();
    let members = names.iter().map(|name| NewMember::new(name, Role::Device, &[topic(name)]));
    let devices =
        rig.ward.add_all(members)?.iter().map(Device::open).collect::<Result<Vec<_>, _>>()?;
    let probe = Device::open(rig.ward.add(Role::Device, "probe", PROBE)?)?;
    let (identity, data) =
        (rig.cloud.add(Role::Reader, "monitor", WARD_TOPICS)?, rig.folder.path().join("monitor"));
    let (store, actor) =
        (Store::open(&data, &Store::key_file(&data.join("key"), true)?)?, Actor::operator("bench"));
    store.add_user(&actor, "bench", UserRole::Clinician, &Wards::all())?;
    let (token, earlier) =
        (store.set_token(&actor, "bench", true)?.1.unwrap_or_default(), yesterday(&store)?);
    let monitor = Process::alone(program, &identity, &data)?;
    let client = Client::new(&data.join("cert.pem"), monitor.port)?
        .with("authorization", format!("Bearer {token}"));
    client.call(
        "PUT",
        "/api/beds/ward1/probe/limits",
        &json!({"hr": {"high": 120, "delay_s": 0}}),
    )?;

    let ids: Vec<_> = names.iter().map(|name| format!("ward1/{name}")).collect();
    let (mut all, mut screen) = (client.live()?, client.live()?);
    all.choose(&ids, &[])?;
    screen.choose(&ids[..TILES.min(ids.len())], &[])?;
    let (stop, drained) = (AtomicBool::new(false), AtomicBool::new(false));
    let (mut trends, mut memory_mb) = (Vec::new(), Vec::new());
    let (sent, watched, mut alarms, cores) = thread::scope(|scope| {
        let sender = scope.spawn(|| play(&devices, &names, &stop));
        let viewer = scope.spawn(|| count_waves(&mut all, &drained));
        let prober = scope.spawn(|| time_alarms(&probe, &mut screen, &stop));
        let mut measure = || {
            sleep(WARM_UP);
            let (start, cpu) = (Instant::now(), measure::cpu_time(monitor.id())?);
            for step in 0..=12 {
                sleep((duration * step / 12).saturating_sub(start.elapsed()));
                if step % 3 == 0 {
                    memory_mb.push(measure::private_memory(monitor.id())? as f64 / 1e6);
                }
                trends.push(time_trend(&client)?);
            }
            anyhow::Ok(
                (measure::cpu_time(monitor.id())? - cpu).as_secs_f64()
                    / start.elapsed().as_secs_f64(),
            )
        };
        let cores = measure();
        stop.store(true, Ordering::Relaxed);
        let (sent, alarms) = (sender.join(), prober.join());
        sleep(Duration::from_secs(2));
        drained.store(true, Ordering::Relaxed);
        let failed = |_| anyhow!("a thread failed");
        anyhow::Ok((
            sent.map_err(failed)??,
            viewer.join().map_err(failed)??,
            alarms.map_err(failed)??,
            cores?,
        ))
    })?;
    ensure!(!alarms.0.is_empty(), "no alarm came back in time: the machine is overloaded");
    let stored = || Some(store.usage().ok()?.readings.saturating_sub(earlier + alarms.1));
    rig::wait_for(|| stored().filter(|stored| *stored >= sent))
        .context("not every frame was stored")?;
    Ok(Report {
        hardware: measure::hardware(),
        beds,
        seconds: duration.as_secs_f64(),
        sent,
        stored: stored().unwrap_or(0),
        watched,
        cores,
        alarms: alarms.0.len(),
        alarm_median_ms: percentile(&mut alarms.0, 0.5),
        alarm_p99_ms: percentile(&mut alarms.0, 0.99),
        trend_median_ms: percentile(&mut trends, 0.5),
        trend_worst_ms: percentile(&mut trends, 1.0),
        memory_mb,
    })
}

fn topic(bed: &str) -> String {
    format!("ward1/{bed}/signals")
}

/// A message for [`Store::import`], from a made-up device with this number.
pub(crate) fn arrival(
    bed: &str,
    (device, sequence): (u32, u32),
    time: time::Millis,
    payload: impl Into<Vec<u8>>,
) -> Arrival {
    Arrival {
        origin: Origin { device: u32::MAX - device, stream: [0; 12], sequence },
        topic: format!("{bed}/signals").into(),
        device: format!("device{device}").into(),
        gateway: "ward1".into(),
        time,
        trusted_time: true,
        live: true,
        attested: false,
        payload: payload.into(),
    }
}

/// Stores a day of one bed's vitals, a pack a second. Other beds send once a minute, which is enough
/// to put each of its minutes on a page of its own, as in a full store.
fn yesterday(store: &Store) -> Result<u64> {
    let (start, mut count) = (time::now() - DAY, 0);
    for hour in 0..24 {
        let mut batch = Vec::new();
        for second in hour * 3600..(hour + 1) * 3600 {
            let vitals =
                [("hr", 70), ("spo2", 90), ("resp", 12), ("temp", 30), ("sys", 115), ("dia", 70)];
            let pack = json!(vitals.map(|(name, base)| json!({"n": name, "v": base + second % 9})));
            batch.extend((0..if second % 60 == 0 { 40 } else { 1 }).map(|bed| {
                let origin = (bed, if bed == 0 { second } else { second / 60 });
                let time = start + i64::from(second) * SECOND;
                arrival(&format!("ward1/past{bed}"), origin, time, pack.to_string())
            }));
        }
        count += store.import(&batch)? as u64;
    }
    Ok(count)
}

/// Each bed sends a frame a second, at a moment of its own.
fn play(devices: &[Device], names: &[String], stop: &AtomicBool) -> Result<u64> {
    let mut patients: Vec<_> =
        (0..devices.len() as u32).map(|bed| SimulatedPatient::new(1, bed)).collect();
    let (start, mut sent) = (Instant::now(), 0);
    while !stop.load(Ordering::Relaxed) {
        let bed = sent % devices.len();
        let frame = patients[bed].next_frame();
        sleep(
            Duration::from_secs_f64(sent as f64 / devices.len() as f64)
                .saturating_sub(start.elapsed()),
        );
        devices[bed].publish(&topic(&names[bed]), frame.as_bytes())?;
        sent += 1;
    }
    Ok(sent as u64)
}

fn count_waves(live: &mut Live, drained: &AtomicBool) -> Result<u64> {
    let mut count = 0;
    while !drained.load(Ordering::Relaxed) {
        count += live.read()?.matches(r#"{"type":"wave""#).count() as u64;
    }
    Ok(count)
}

/// From before a device seals a heart rate until its alarm has been read from the stream. It also
/// gives how many messages that took.
fn time_alarms(device: &Device, live: &mut Live, stop: &AtomicBool) -> Result<(Vec<f64>, u64)> {
    let (start, mut times, mut sent) = (Instant::now(), Vec::new(), 0);
    while !stop.load(Ordering::Relaxed) {
        for (rate, state) in [("130", "active"), ("80", "ended")] {
            // Otherwise each would be sent in step with the stream's own messages.
            sleep(Duration::from_micros(fastrand::u64(..20_000)));
            let (begun, wanted) = (
                Instant::now(),
                format!(r#""state":"{state}","wards":["ward1"],"bed":"ward1/probe","vital":"hr""#),
            );
            device.publish(PROBE, rate.as_bytes())?;
            sent += 1;
            while !live.read()?.contains(&wanted) {
                ensure!(
                    begun.elapsed() < Duration::from_secs(30),
                    "an alarm did not come: the machine is overloaded"
                );
            }
            if state == "active" && begun > start + WARM_UP {
                times.push(begun.elapsed().as_secs_f64() * 1e3);
            }
        }
    }
    Ok((times, sent))
}

fn time_trend(client: &Client) -> Result<f64> {
    let (start, now) = (Instant::now(), time::now());
    let trends = client
        .get(&format!("/api/beds/ward1/past0/trends?from={}&to={now}&points=1440", now - DAY))?;
    let points = trends["vitals"]["hr"].as_array().map_or(0, Vec::len);
    ensure!(trends["step"] == MINUTE && points > 1300, "the trend has only {points} points");
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { hardware, beds, seconds, sent, stored, watched, alarms, .. } = self;
        let memory: Vec<_> = self.memory_mb.iter().map(|it| format!("{it:.0}")).collect();
        writeln!(
            f,
            "{beds} beds with 360 Hz ECG, two more waves and seven vitals, for {seconds} s on {hardware}.\n"
        )?;
        writeln!(f, "frames           {sent} sent, {stored} stored, {watched} watched")?;
        writeln!(f, "monitor's CPU    {:.2} of one core", self.cores)?;
        let (median, tail) = (self.alarm_median_ms, self.alarm_p99_ms);
        writeln!(
            f,
            "device to alarm  {median:.1} ms median and {tail:.1} ms at p99, of {alarms}, at a viewer's socket"
        )?;
        writeln!(
            f,
            "24-hour trend    {:.0} ms median and {:.0} ms at worst",
            self.trend_median_ms, self.trend_worst_ms
        )?;
        writeln!(
            f,
            "memory           {} MB, at the start and after each quarter",
            memory.join(", ")
        )
    }
}
