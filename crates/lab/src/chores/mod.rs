//! `sealmq bench chores`: everyday work through each interface, at the usual size and at ten times
//! that.

mod backlog;
mod beds;
mod interface;
mod log;
mod records;
mod sheet;

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sealmq_node::Init;

use self::interface::Interface;
pub use self::sheet::Report;
use self::sheet::Sheet;
use crate::rig::{self, Rig};

const PATIENCE: Duration = Duration::from_secs(60);

/// Some chores, and the size that they usually have.
struct Part {
    name: &'static str,
    usual: usize,
    unit: &'static str,
    run: fn(&Job, &mut Sheet) -> Result<()>,
}

const PARTS: [Part; 6] = [
    Part { name: "beds", usual: 500, unit: "beds", run: beds::run },
    Part { name: "backlog", usual: 100_000, unit: "readings of 100 B", run: backlog::run },
    Part { name: "replay", usual: 86_400, unit: "rows of vitals", run: backlog::replay },
    Part { name: "log", usual: 500_000, unit: "KB of log", run: log::run },
    Part {
        name: "history",
        usual: 3600,
        unit: "seconds of a bed with an ECG",
        run: records::history,
    },
    Part { name: "audit", usual: 100_000, unit: "entries", run: records::audit },
];

/// One part at one size.
struct Job<'a> {
    program: &'a Path,
    size: usize,
    interfaces: &'a [Interface],
}

impl Job<'_> {
    /// The interfaces that publish.
    fn clients(&self) -> impl Iterator<Item = Interface> {
        self.interfaces.iter().copied().filter(|it| Interface::CLIENTS.contains(it))
    }
}

/// Runs the parts named in `only`, or all, with their usual sizes multiplied by `scale`.
pub fn run(program: &Path, scale: f64, only: &[String]) -> Result<Report> {
    let (names, only) = (PARTS.map(|it| it.name), Vec::from_iter(only.iter().map(String::as_str)));
    if let Some(stray) = only.iter().find(|name| !names.contains(name)) {
        bail!("no part is called {stray}\nhint: choose from {}", names.join(", "));
    }
    ensure!(scale > 0.0 && scale <= 10.0, "that is no scale\nhint: give one above 0, and up to 10");
    let (interfaces, absent): (Vec<_>, _) = Interface::CLIENTS
        .into_iter()
        .chain([Interface::Dashboard])
        .partition(|it| it.is_present());
    let mut report = Report::new(absent);
    for part in PARTS.iter().filter(|part| only.is_empty() || only.contains(&part.name)) {
        let usual = (part.usual as f64 * scale).ceil() as usize;
        let measure = |size| {
            eprintln!("{}: {size} {}", part.name, part.unit);
            let mut sheet = Sheet::default();
            (part.run)(&Job { program, size, interfaces: &interfaces }, &mut sheet)
                .with_context(|| format!("the part `{}` failed", part.name))
                .map(|()| sheet)
        };
        report.add(part, usual, measure(usual)?, measure(10 * usual)?);
    }
    Ok(report)
}

/// A site whose ward also has the plain listener that the C library needs.
fn start_rig(program: &Path) -> Result<Rig> {
    let ward = Init { ports: vec![("plain_port", rig::free_port()?)], ..Init::default() };
    Rig::start_with(program, Init::default(), ward)
}

/// Waits until the cloud has all that the ward has.
fn wait_for_cloud(rig: &Rig) -> Result<()> {
    let uplink = || rig.ward.site.status().ok()?.broker.uplink;
    rig::wait_for(|| uplink().filter(|it| it.connected && it.queued_bytes == 0)).map(drop)
}

/// `program` with these words as its arguments, in `folder`.
fn command(program: impl AsRef<OsStr>, folder: &Path, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split(' ')).current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// How long a command takes from cold to its end, which must be a success.
fn finish(command: &mut Command) -> Result<Duration> {
    timed(|| {
        let output = command.output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    })
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|_| start.elapsed())
}
