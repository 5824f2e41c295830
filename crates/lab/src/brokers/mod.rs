//! `sealmq bench broker` and `sealmq bench fanout`: the same loads on our broker and on its peers.
//!
//! Every trial starts its broker afresh. Peers and `sealmq broker --open` get MQTT 3.1.1 clients;
//! a sealed node gets real device and reader sessions.

mod clients;
pub(crate) mod contender;
pub(crate) mod load;
mod peers;
mod report;
mod rows;
mod swarm;
pub(crate) mod trials;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use self::contender::OURS;
use self::peers::Peer;
pub use self::report::Report;
use self::report::{Entry, Table};
use self::rows::Row;
use crate::measure;

/// Small messages, many devices, memory, worker threads and the untuned loads.
///
/// Each measurement runs for `time`. `only` may name brokers, and rows by the start of their names.
pub fn broker(program: &Path, time: Duration, only: &[String]) -> Result<Report> {
    run(rows::broker(), program, time, only)
}

/// Large messages to ten subscribers. The arguments are those of [`broker`].
pub fn fanout(program: &Path, time: Duration, only: &[String]) -> Result<Report> {
    run(rows::fanout(), program, time, only)
}

fn run(rows: Vec<Row>, program: &Path, time: Duration, only: &[String]) -> Result<Report> {
    let families = [&[OURS][..], &Peer::ALL.map(Peer::name)].concat();
    let (brokers, starts): (Vec<_>, Vec<_>) =
        only.iter().map(String::as_str).partition(|name| families.contains(name));
    let names: Vec<_> = rows.iter().map(|row| row.name).collect();
    if let Some(stray) = starts.iter().find(|it| !names.iter().any(|name| name.starts_with(*it))) {
        let choices = [names, families].concat().join(", ");
        bail!("no row or broker is called {stray}\nhint: choose from {choices}");
    }
    let absent: Vec<_> =
        Peer::ALL.into_iter().filter(|it| it.find().is_none()).map(Peer::name).collect();
    let runs =
        |family| !absent.contains(&family) && (brokers.is_empty() || brokers.contains(&family));
    let chosen = |row: &Row| starts.is_empty() || starts.iter().any(|it| row.name.starts_with(it));

    let mut tables = Vec::new();
    for Row { name, title, trial, contenders } in rows.into_iter().filter(chosen) {
        let mut entries = Vec::new();
        for contender in contenders.into_iter().filter(|contender| runs(contender.family())) {
            eprintln!("running {name} on {}", contender.name());
            let outcome = contender.start(program).and_then(|broker| trial.run(&broker, time));
            entries.push(Entry::new(contender.name(), contender.family() != OURS, outcome));
        }
        if !entries.is_empty() {
            tables.push(Table::new(name, title, entries));
        }
    }
    Ok(Report { hardware: measure::hardware(), rows: tables, absent })
}
