//! `demo`: beds, a ward node, a cloud node and a reader, all real, in a temporary folder.

mod dashboard;
mod hops;
mod tally;

use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use sealmq_client::{Delivery, Device, Event, Notice, Reader};
use sealmq_lab::rig::{Rig, Role, WARD_TOPICS};
use sealmq_signals::{Export, Frame, Recording, SimulatedPatient};
use sealmq_vault::admin::NewMember;

use self::dashboard::Dashboard;
use self::tally::{Arrivals, Tally};
use crate::publish::Outlet;
use crate::replay::{self, Speed};
use crate::shared;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Demo {
    /// A WFDB header (.hea) or a vitals CSV file for every bed to play [default: simulated patients]
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// How many beds [default: 1 with a record, and 8 without]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    beds: Option<u32>,
    /// How many times faster than real time, or `max`
    #[arg(long, value_name = "X|max", default_value = "1")]
    speed: Speed,
    /// Stop after this long [default: at the record's end, or for simulated patients at
    /// Ctrl-C in a terminal, and after 10 s elsewhere]
    #[arg(long, value_name = "S", value_parser = shared::seconds)]
    seconds: Option<Duration>,
    /// Write what the reader received, as bed,signal,time_s,value
    #[arg(long, value_name = "OUT.csv")]
    export: Option<PathBuf>,
    /// The dashboard's port [default: any free one]
    #[arg(long, value_name = "PORT")]
    web_port: Option<u16>,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        sealmq_node::raise_file_limit();
        let source = match &self.record {
            Some(path) => {
                let recording = Recording::open(path)?;
                format!(
                    "{} ({}; {:.0} s)",
                    path.display(),
                    recording.signal_names().join(", "),
                    recording.duration_s()
                )
            }
            None => "simulated patients".into(),
        };
        let mut export = self.export.as_deref().map(|path| self.create_export(path)).transpose()?;
        let interrupted = shared::interrupted()?;
        let rig = Rig::start(&std::env::current_exe()?)?;
        let beds: Vec<_> = (1..=self.beds.unwrap_or(if self.record.is_some() { 1 } else { 8 }))
            .map(|bed| format!("bed{bed}"))
            .collect();
        let folders = rig
            .ward
            .add_all(beds.iter().map(|bed| NewMember::new(bed, Role::Device, &[topic(bed)])))?;
        let mut reader =
            Reader::open(rig.cloud.add(Role::Reader, "station", WARD_TOPICS)?, &[WARD_TOPICS])?;
        let devices = folders.iter().map(Device::open).collect::<Result<Vec<_>, _>>()?;
        println!(
            "{} × {source}",
            if beds.len() == 1 { "1 bed".into() } else { format!("{} beds", beds.len()) }
        );
        println!(
            "  → ward node on 127.0.0.1:{} → cloud node on 127.0.0.1:{} → reader\n",
            rig.ward.port, rig.cloud.port
        );

        // Nobody can watch at full speed, so that is left to the path itself.
        let shown =
            (!self.speed.is_max()).then(|| Dashboard::start(&rig.cloud, &beds, self.web_port));
        let dashboard = shown.transpose()?;
        let watched = dashboard.is_some() && std::io::stdout().is_terminal() && export.is_none();

        let (start, failed) = (Instant::now(), AtomicBool::new(false));
        let limit = self
            .seconds
            .or((self.record.is_none() && !watched).then_some(Duration::from_secs(10)))
            .unwrap_or(Duration::MAX);
        let stop = || {
            interrupted.load(Ordering::Relaxed)
                || failed.load(Ordering::Relaxed)
                || start.elapsed() >= limit
        };
        let mut arrivals = Arrivals::new(start, watched);
        let mut take = |wait| match reader.recv_timeout(wait)? {
            Some(Event::Message(message)) => {
                let frame = Frame::decode(&message.payload)?;
                if arrivals.total() == 0 {
                    hops::show(&rig, &message, &frame)?;
                    if watched {
                        println!("Ctrl-C ends the demo.\n");
                    }
                }
                arrivals.note(&message, &frame);
                export
                    .as_mut()
                    .map_or(Ok(()), |export| export.write(&message.source, &frame))
                    .context("cannot write the export")?;
                Ok(Some(arrivals.total()))
            }
            Some(Event::Notice(notice @ Notice::Refused { .. })) => {
                Err(anyhow!("the reader reports: {notice}"))
            }
            // Whether anything was lost shows in the tally.
            Some(Event::Notice(notice)) => {
                eprintln!("the reader reports: {notice}");
                Ok(Some(arrivals.total()))
            }
            None => Ok(None),
        };
        let sent = thread::scope(|scope| {
            let play = |(number, (bed, device)): (u32, (&String, Device))| {
                let (outlet, this, stop) =
                    (Outlet::new(device, topic(bed), Delivery::default(), PATIENCE), &self, &stop);
                scope.spawn(move || this.play(number, outlet, stop))
            };
            let players: Vec<_> = (1..).zip(beds.iter().zip(devices)).map(play).collect();
            let mut arrived = 0;
            while !players.iter().all(|player| player.is_finished()) {
                arrived = take(Duration::from_millis(10))
                    .inspect_err(|_| failed.store(true, Ordering::Relaxed))?
                    .unwrap_or(arrived);
            }
            let sent = players
                .into_iter()
                .map(|player| player.join().map_err(|_| anyhow!("a bed failed"))?);
            let sent = sent.collect::<Result<Vec<Tally>>>()?;
            while arrived < sent.iter().map(|tally| tally.messages).sum() {
                arrived = take(PATIENCE)?
                    .context("messages that have receipts did not reach the reader")?;
            }
            anyhow::Ok(sent)
        })?;

        drop(dashboard);
        let intact = arrivals.summarise(&rig, &beds, &sent, reader.counters())?;
        if let Some((export, path)) = export.zip(self.export) {
            println!("\nwrote {} rows to {}", export.rows(), path.display());
            export.finish()?;
        }
        ensure!(intact, "what the reader got differs from what the beds sent");
        Ok(())
    }

    fn create_export(&self, path: &Path) -> Result<Export<File>> {
        let is_record = path.canonicalize().ok().is_some_and(|path| {
            Some(path) == self.record.as_ref().and_then(|it| it.canonicalize().ok())
        });
        ensure!(!is_record, "--export names the record itself\nhint: choose another file");
        File::create(path)
            .and_then(Export::new)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn play(&self, bed: u32, mut outlet: Outlet, stop: impl Fn() -> bool) -> Result<Tally> {
        let mut tally = Tally::default();
        let note = |frame: &Frame| tally.note(frame);
        if let Some(path) = &self.record {
            let mut recording = Recording::open(path)?;
            replay::play(
                &mut outlet,
                recording.by_ref().map(|frame| Ok(frame?)),
                self.speed,
                stop,
                note,
            )?;
            recording
                .warnings()
                .iter()
                .filter(|_| bed == 1)
                .for_each(|warning| eprintln!("warning: {warning}"));
        } else {
            let patient = SimulatedPatient::new(1, bed);
            let patient = match bed % 8 {
                3 => patient.with_episodes(20 + u64::from(bed / 8) * 45),
                _ => patient,
            };
            replay::play(&mut outlet, patient.map(Ok), self.speed, stop, note)?;
        }
        outlet.finish().map(|()| tally)
    }
}

fn topic(bed: &str) -> String {
    format!("ward1/{bed}/signals")
}
