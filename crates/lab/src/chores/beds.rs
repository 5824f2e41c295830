//! Starting, enrolling, asking and rotating, in a site with so many beds.

use std::fs;
use std::path::Path;
use std::thread;

use anyhow::{Result, anyhow};
use sealmq_client::{Delivery, Device};

use super::interface::{Ends, READING};
use super::{Interface, Job, PATIENCE, Sheet, command, finish, start_rig, timed, wait_for_cloud};
use crate::rig::{self, Rig};

/// How many beds enrol at a time.
const AT_ONCE: usize = 8;
const EVERY_BED: &str = "ward1/+/state";

pub(super) fn run(job: &Job, sheet: &mut Sheet) -> Result<()> {
    let mut rig = start_rig(job.program)?;
    let folder = &rig.folder.path().to_owned();
    let rows = (0..job.size).map(|bed| format!("bed{bed},ward1/bed{bed}/#\n"));
    fs::write(folder.join("beds.csv"), format!("name,topic\n{}", rows.collect::<String>()))?;
    let words = "device import beds.csv --site ward1 --out beds";
    let import = finish(&mut command(job.program, folder, words))?;
    let first_use = timed(|| use_every_bed(folder, job.size))?;
    wait_for_cloud(&rig)?;
    sheet.time("import every bed", Interface::Command, import);
    sheet.time("enrol every bed, and send a reading from each", Interface::Rust, first_use);
    for interface in job.clients() {
        let ends = Ends::add(&rig, interface)?;
        for chore in ["a device's first use, with one reading", "its next start, with one reading"]
        {
            sheet.time(chore, interface, ends.publish(1, Some((&rig.ward, 1)))?);
        }
        if interface != Interface::C {
            let time = ends.read(EVERY_BED, job.size)?;
            sheet.time("a reader's first use, with every bed's value", interface, time);
            sheet.time("its next start, with one bed's", interface, ends.read("ward1/bed0/#", 1)?);
        }
    }
    administer(job, &mut rig, sheet)
}

fn administer(job: &Job, rig: &mut Rig, sheet: &mut Sheet) -> Result<()> {
    let folder = rig.folder.path().to_owned();
    let sealmq = |words: &str| finish(&mut command(job.program, &folder, words));
    for (chore, words) in [
        ("init", "init --site other"),
        ("gateway add", "gateway add ward2 --site cloud --topic ward2/# --out ward2.join"),
        ("init --join", "init --site ward2 --join ward2.join"),
        ("device add", "device add extra --site ward1 --topic ward1/extra/# --out extra"),
        ("status", "status --site ward1"),
        ("list", "list --site ward1"),
        ("check", "check --site ward1"),
        ("rotate one bed", "rotate bed0 --site ward1"),
    ] {
        sheet.time(chore, Interface::Command, sealmq(words)?);
    }
    let epoch = || rig.ward.site.vault_status().map(|status| status.channel_epoch);
    for (chore, words) in [
        ("revoke a reader, until the ward has new keys", "revoke command-reader --site cloud"),
        ("rotate the site, until the ward has new keys", "rotate --site cloud"),
    ] {
        let before = epoch()?;
        let rekeyed = |_| rig::wait_for(|| (epoch().ok()? > before).then_some(()));
        sheet.time(chore, Interface::Command, timed(|| sealmq(words).and_then(rekeyed))?);
    }
    sheet.memory("the gateway's peak memory", rig.ward.processes()?)?;
    rig.ward.stop()?;
    sheet.time("up", Interface::Command, timed(|| rig.ward.up())?);
    Ok(())
}

fn use_every_bed(folder: &Path, beds: usize) -> Result<()> {
    let use_one = |bed| {
        let device = Device::open(folder.join(format!("beds/bed{bed}")))?;
        let (topic, retain) = (format!("ward1/bed{bed}/state"), true);
        device
            .publish_all([(&*topic, &READING[..])], Delivery { retain, ..Delivery::default() })?;
        device.flush(PATIENCE).and_then(|()| device.close())
    };
    thread::scope(|scope| {
        let spawn =
            |first| scope.spawn(move || (first..beds).step_by(AT_ONCE).try_for_each(use_one));
        let threads: Vec<_> = (0..AT_ONCE).map(spawn).collect();
        threads
            .into_iter()
            .try_for_each(|it| Ok(it.join().map_err(|_| anyhow!("a bed panicked"))??))
    })
}
