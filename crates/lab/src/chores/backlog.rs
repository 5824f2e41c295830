//! So many readings, as they wait out an outage at each hop, or come from a file.

use std::fs;

use anyhow::Result;

use super::interface::Ends;
use super::{Interface, Job, Sheet, command, finish, start_rig, timed, wait_for_cloud};
use crate::rig::{Rig, Role};

/// The C example waits for each reading's receipt, so it sends only one in so many.
const ONE_AT_A_TIME: usize = 100;

pub(super) fn run(job: &Job, sheet: &mut Sheet) -> Result<()> {
    for interface in job.clients() {
        let mut rig = start_rig(job.program)?;
        let ends = Ends::add(&rig, interface)?;
        if interface == Interface::C {
            let count = job.size.div_ceil(ONE_AT_A_TIME);
            let time = ends.publish(count, Some((&rig.ward, count)))?;
            sheet.time("send a hundredth of them, one at a time", interface, time);
            continue;
        }
        // The reader's session begins with its first subscription.
        ends.read(&ends.topic, 0)?;
        ends.publish(0, Some((&rig.ward, 0)))?;
        rig.ward.stop()?;
        rig.cloud.stop()?;
        sheet.time("spool them, with the gateway down", interface, ends.publish(job.size, None)?);
        rig.ward.up()?;
        sheet.time("drain the spool", interface, ends.publish(0, Some((&rig.ward, job.size)))?);
        // A restart spares the bridge its random wait between attempts.
        rig.ward.stop()?;
        rig.cloud.up()?;
        let bridge = timed(|| rig.ward.up().and_then(|()| wait_for_cloud(&rig)))?;
        sheet.time("drain an absent reader's", interface, ends.read(&ends.topic, job.size)?);
        if interface == Interface::Command {
            sheet.time("up, and drain the bridge", interface, bridge);
            sheet.memory("the cloud node's peak memory", rig.cloud.processes()?)?;
        }
    }
    Ok(())
}

pub(super) fn replay(job: &Job, sheet: &mut Sheet) -> Result<()> {
    let rig = Rig::start(job.program)?;
    rig.ward.add(Role::Device, "bed1", "ward1/bed1/#")?;
    let rows = (0..job.size).map(|at| format!("{at},{},{}\n", 60 + at % 37, 90 + at % 11));
    let text = format!("time,HR,SpO2\n{}", rows.collect::<String>());
    fs::write(rig.folder.path().join("vitals.csv"), text)?;
    let words = "replay vitals.csv --identity identities/bed1 -t ward1/bed1/vitals --speed max";
    let time = finish(&mut command(job.program, rig.folder.path(), words))?;
    sheet.time("replay --speed max", Interface::Command, time);
    Ok(())
}
