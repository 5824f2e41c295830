//! What is done in the background, where it may wait for the disk.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use sealmq_client::sans_io::Now;

use super::App;
use crate::access::Actor;
use crate::board::alarm::Priority;
use crate::store::alarms::Note;
use crate::store::audit::Deed;
use crate::time::{self, DAY};

const EXPIRE_EVERY: Duration = Duration::from_secs(60);

/// Writes down what happens on the board.
pub fn journal(app: &App, notes: &Receiver<Note>) {
    let mut batch = Vec::new();
    loop {
        let last = !app.nap(Duration::from_millis(100));
        if batch.is_empty() || last {
            batch.extend(notes.try_iter());
        }
        if !batch.is_empty() {
            report(app, "alarms", app.store.write_notes(&batch).map(|()| batch.clear()));
        }
        if last {
            return;
        }
    }
}

/// Ends idle sessions, counts refusals, reloads the certificate, and applies retention.
pub fn tidy(app: &App) {
    let mut expired: Option<Instant> = None;
    while app.nap(Duration::from_secs(2)) {
        report(app, "sessions", app.store.sweep_sessions(app.idle()));
        app.sum_up_refusals(Now::read().steady);
        report(app, "certificate", app.tls.reload());
        if expired.is_none_or(|at| at.elapsed() > EXPIRE_EVERY) {
            report(app, "retention", expire(app));
            expired = Some(Instant::now());
        }
    }
}

fn expire(app: &App) -> Result<()> {
    let (days, megabytes) = (app.settings.keep_days.get(), app.settings.max_megabytes.get());
    let cutoff = time::now().min(time::smooth()) - i64::from(days) * DAY;
    let (_, early) = app.store.expire(cutoff, u64::from(megabytes) * 1_000_000)?;
    let text = format!(
        "The store is at its {megabytes} MB, so readings are deleted before their {days} days"
    );
    if early > 0 {
        let deed = Deed::new("store.expire").detail(format!("{early} readings deleted early"));
        app.store.log(&Actor::monitor(), deed)?;
        // It lasts, so that it is acknowledged once and not every minute.
        app.trouble("size", Priority::Low, Some(text));
    }
    Ok(())
}

fn report(app: &App, what: &str, result: Result<()>) {
    let text = result
        .err()
        .map(|error| format!("The monitor's {what}: {error:#}").replace("\nhint: ", "; "));
    app.trouble(what, Priority::Low, text);
}
