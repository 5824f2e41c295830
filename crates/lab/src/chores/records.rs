//! Looking back, exporting and checking the audit log, in a monitor that has stored so much.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealmq_monitor::Store;
use sealmq_monitor::access::{Actor, Role as UserRole, Wards};
use sealmq_monitor::store::users::Password;
use sealmq_monitor::time::{self, HOUR, SECOND};
use sealmq_node::Init;
use sealmq_signals::SimulatedPatient;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::interface::PAGE_SCRIPT;
use super::{Interface, Job, Sheet, command, finish, timed};
use crate::monitor::{Client, Process, arrival};
use crate::rig::{Node, Role};
use crate::script::figures;

const BED: &str = "ward1/bed0";
const USER: &str = "bench";
/// The page's script knows it too.
const PASSWORD: &str = "correct horse battery";

/// A monitor that runs alone, with one user.
struct Station<'a> {
    job: &'a Job<'a>,
    client: Client,
    monitor: Process,
    _node: Node,
    folder: TempDir,
}

pub(super) fn history(job: &Job, sheet: &mut Sheet) -> Result<()> {
    let (to, mut patient) = (time::now(), SimulatedPatient::new(1, 0));
    let from = to - job.size as i64 * SECOND;
    let station = Station::start(job, UserRole::Clinician, sheet, |store| {
        let mut frames = (0..job.size as u32).map(|second| {
            let time = from + i64::from(second + 1) * SECOND;
            arrival(BED, (0, second), time, patient.next_frame().as_bytes())
        });
        while store.import(&Vec::from_iter(frames.by_ref().take(3600)))? > 0 {}
        Ok(())
    })?;
    let admitted = json!({"name": "A simulated patient", "ward": "ward1"});
    let id = &station.client.call("POST", "/api/patients", &admitted)?["id"];
    let worn = json!({"device": "device0", "from": from - SECOND});
    station.client.call("POST", &format!("/api/patients/{id}/assignments"), &worn)?;

    let span = |from| format!("from={from}&to={to}");
    for (chore, route, tab, from) in [
        ("the trends of all that time", "trends", 0, from),
        ("the waves of the last hour", "history", 1, from.max(to - HOUR)),
    ] {
        let path = format!("/api/beds/{BED}/{route}?{}", span(from));
        station.time(sheet, chore, None, &path, &format!("chart {BED} {tab} {}", to - from))?;
    }
    for (chore, format) in [("export as CSV, with waves", "csv"), ("export as FHIR", "fhir")] {
        let words = format!("export --bed {BED} --format {format}");
        let path = format!("/api/export/{format}?bed={BED}&{}", span(from));
        station.time(sheet, chore, Some(&words), &path, &format!("readings {BED} {format}"))?;
    }
    sheet.memory("the monitor's peak memory", [station.monitor.id()])
}

pub(super) fn audit(job: &Job, sheet: &mut Sheet) -> Result<()> {
    let station = Station::start(job, UserRole::Auditor, sheet, |store| {
        let look = |at| (Actor::operator(USER), format!("ward1/bed{}", at % 500), at % 500);
        store.import_looks((0..job.size as i64).map(look))
    })?;
    station.time(sheet, "verify", Some("audit verify"), "/api/audit/verify", "verify")?;
    let (words, path) = ("audit export --format csv", "/api/audit/export?format=csv");
    station.time(sheet, "export as CSV", Some(words), path, "log csv")?;
    sheet.memory("the monitor's peak memory", [station.monitor.id()])
}

impl<'a> Station<'a> {
    fn start(
        job: &'a Job,
        role: UserRole,
        sheet: &mut Sheet,
        fill: impl FnOnce(&Store) -> Result<()>,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("sealmq-").tempdir()?;
        let node = Node::start(job.program, &folder.path().join("site"), Init::default())?;
        let (identity, data) =
            (node.add(Role::Reader, "monitor", "ward1/#")?, folder.path().join("monitor"));
        fill(&open_store(&data, role)?)?;
        let start = Instant::now();
        let monitor = Process::alone(job.program, &identity, &data)?;
        sheet.time("start the monitor", Interface::Command, start.elapsed());
        let client = Client::new(&data.join("cert.pem"), monitor.port)?.sign_in(USER, PASSWORD)?;
        Ok(Self { job, client, monitor, _node: node, folder })
    }

    /// Times one chore as a command with these `words`, as a GET of `path`, and as the page's `task`.
    fn time(
        &self,
        sheet: &mut Sheet,
        chore: &'static str,
        words: Option<&str>,
        path: &str,
        task: &str,
    ) -> Result<()> {
        if let Some(words) = words {
            let words = format!("{words} --data monitor");
            let time = finish(&mut command(self.job.program, self.folder.path(), &words))?;
            sheet.time(chore, Interface::Command, time);
        }
        let get = || {
            let (answer, mut body) = self.client.begin("GET", path, &Value::Null)?;
            ensure!(answer.status == 200, "{path} gave {}", answer.status);
            Ok(io::copy(&mut body, &mut io::sink())?)
        };
        sheet.time(chore, Interface::Http, timed(get)?);
        if self.job.interfaces.contains(&Interface::Dashboard) {
            let words = format!("{} {USER} {task}", self.monitor.address);
            let mut script = command(PAGE_SCRIPT, self.folder.path(), &words);
            let millis: f64 = figures(script.stdout(Stdio::piped()), "it needs Chromium")?;
            sheet.time(chore, Interface::Dashboard, Duration::from_secs_f64(millis / 1e3));
        }
        Ok(())
    }
}

fn open_store(data: &Path, role: UserRole) -> Result<Store> {
    let store = Store::open(data, &Store::key_file(&data.join("key"), true)?)?;
    let actor = Actor::operator(USER);
    store.add_user(&actor, USER, role, &Wards::all())?;
    store.set_password(&actor, USER, &Password::new(PASSWORD)?)?;
    Ok(store)
}
