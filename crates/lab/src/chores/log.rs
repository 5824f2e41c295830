//! Restarting, backing up and restoring a node with so many KB of log.

use std::fs;

use anyhow::Result;
use sealmq_client::{Delivery, Device, Reader};
use sealmq_node::Init;

use super::{Interface, Job, PATIENCE, Sheet, command, finish, timed};
use crate::rig::{Node, Role};

const BEDS: usize = 500;
/// With its envelope and proof, this takes about 1 KB of the log.
const READING: [u8; 640] = [b'7'; 640];

pub(super) fn run(job: &Job, sheet: &mut Sheet) -> Result<()> {
    let temporary = tempfile::Builder::new().prefix("sealmq-").tempdir()?;
    let folder = temporary.path();
    let mut node = Node::start(job.program, &folder.join("site"), Init::default())?;
    // All of the log is owed to this reader.
    Reader::open(node.add(Role::Reader, "station", "ward1/#")?, &["ward1/#"])?.close()?;
    fill(&node, job.size as u64 * 1000)?;
    sheet.memory("the node's peak memory", node.processes()?)?;
    node.kill()?;
    sheet.time("up, after SIGKILL", Interface::Command, timed(|| node.up())?);
    sheet.time("stop, on SIGTERM", Interface::Command, timed(|| node.stop())?);
    sheet.time("up, after SIGTERM", Interface::Command, timed(|| node.up())?);
    fs::write(folder.join("passphrase"), "one for a throw-away site")?;
    let mut sealmq = |chore, words| {
        finish(&mut command(job.program, folder, words))
            .map(|time| sheet.time(chore, Interface::Command, time))
    };
    sealmq("status", "status --site site")?;
    sealmq("check", "check --site site")?;
    sealmq("backup", "backup --site site --out backup --passphrase-file passphrase")?;
    // So the disk never holds three copies.
    node.stop()?;
    fs::remove_dir_all(node.site.folder())?;
    sealmq("restore", "restore backup --site site --passphrase-file passphrase")
}

fn fill(node: &Node, bytes: u64) -> Result<()> {
    let device = Device::open(node.add(Role::Device, "beds", "ward1/#")?)?;
    let topics: Vec<_> = (0..BEDS).map(|bed| format!("ward1/bed{bed}/ecg")).collect();
    while node.site.status()?.broker.log_bytes < bytes {
        for _ in 0..(bytes / 20_000_000).clamp(1, 20) {
            let readings = topics.iter().map(|topic| (&**topic, &READING[..]));
            device.publish_all(readings, Delivery::default())?;
            device.throttle(1 << 20, PATIENCE)?;
        }
    }
    Ok(device.flush(PATIENCE)?)
}
