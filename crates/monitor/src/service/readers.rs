//! The two readers: one for the board, and one for the store.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use sealmq_client::sans_io::Now;
use sealmq_client::{Event, Gap, Identity, Message, Notice, Reader, ReaderOptions, SecurityEvent};

use super::clocks::Clocks;
use super::{App, Subscription};
use crate::board::alarm::{Kind, Priority};
use crate::reading::{Arrival, Interpreter};

const PATIENCE: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_millis(100);
/// A commit costs two syncs and some tens of pages, whatever it holds, so messages gather for this
/// long.
const GATHER: Duration = Duration::from_millis(250);
/// The most messages and bytes in a commit.
const FULL: (usize, usize) = (4096, 32 << 20);

/// Feeds the board until the monitor stops.
pub fn watch(app: &App) {
    let mut said = String::new();
    keep_reading(app, false, watch_with, |problem| {
        if said != problem {
            tracing::warn!("the monitor is waiting to read: {problem}");
        }
        said = problem.clone();
        app.board(|board, now| board.set_problem(now, Some(problem.replace("\nhint: ", "; "))));
    });
}

/// Feeds the store until the monitor stops.
pub fn record(app: &App) {
    keep_reading(app, true, record_with, |problem| {
        // If neither reader can connect, the other one says so.
        let text = app.hub.lock().board.problem.is_none().then_some(problem);
        not_stored(app, text);
    });
}

fn keep_reading(
    app: &App,
    resume: bool,
    read: fn(&App, Reader) -> Result<()>,
    mut failed: impl FnMut(String),
) {
    while app.runs() {
        if let Err(error) = open(app, resume).and_then(|reader| read(app, reader)) {
            failed(format!("{error:#}"));
            app.nap(Duration::from_secs(1));
        }
    }
}

fn open(app: &App, resume: bool) -> Result<Reader> {
    let Subscription { identity: folder, address, mut topics, lock } = app.source.lock()()?;
    let identity = Identity::open_locked(&folder, &address, PATIENCE, lock.clone())?;
    *app.identity.lock() = identity.name().into();
    if topics.is_empty() {
        topics = identity.credentials().card.topics.clone();
    }
    let options = ReaderOptions {
        address,
        lock,
        resume,
        patience: PATIENCE,
        security: resume,
        attested: app.settings.attested,
        name: Some("monitor".into()),
        ..ReaderOptions::default()
    };
    Ok(Reader::open_with(folder, &topics, options)?)
}

fn watch_with(app: &App, mut reader: Reader) -> Result<()> {
    let (mut interpreter, mut clocks, mut listed) =
        (Interpreter::default(), Clocks::default(), None);
    app.board(|board, now| board.set_problem(now, None));
    while app.runs() {
        match reader.recv_timeout(LOOK)? {
            Some(Event::Message(message)) => {
                let arrival = arrive(message, &mut clocks);
                let reading = interpreter.read(&arrival);
                app.board(|board, now| board.take(now, &arrival, reading));
            }
            Some(Event::Notice(notice)) => heed(app, notice),
            None => {}
        }
        if listed.is_none_or(|at: Instant| at.elapsed() > 5 * LOOK) {
            (*app.gateways.lock(), listed) = (reader.gateways(), Some(Instant::now()));
        }
    }
    Ok(reader.close()?)
}

fn heed(app: &App, notice: Notice) {
    let text = notice.to_string();
    app.board(|board, now| match notice {
        Notice::Silent { source, topic } => board.set_silent(now, &topic, &source, true),
        Notice::Heard { source, topic } => board.set_silent(now, &topic, &source, false),
        Notice::Gateway(gateway) => board.set_gateway(now, &gateway.name, gateway.health),
        Notice::Disconnected(cause) => board.set_problem(now, Some(cause)),
        Notice::Reconnected => board.set_problem(now, None),
        Notice::Refused { refusal, .. } => {
            let text = format!("Security: the monitor refused a message: {refusal}");
            board.announce(
                now,
                Kind::Security,
                &text.clone(),
                Priority::Low,
                text,
                Default::default(),
            );
        }
        Notice::WaitingForKey(topic) | Notice::AttestedSkipped(topic) => {
            let wards = [crate::access::ward_of(&topic)].into_iter().collect();
            let text = text.replace("--attested", "`attested` in monitor.toml");
            board.announce(now, Kind::Monitor, &topic, Priority::Low, text, wards);
        }
        // The store's reader knows what is really missing.
        _ => {}
    });
}

fn record_with(app: &App, mut reader: Reader) -> Result<()> {
    let (mut interpreter, mut clocks) = (Interpreter::default(), Clocks::default());
    app.recording.store(true, Ordering::Relaxed);
    not_stored(app, None);
    let mut behind = false;
    while app.runs() {
        // Waiting may commit, and all that has been handed over is stored by now.
        if !behind {
            reader.gather(FULL.0, GATHER)?;
        }
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < FULL.0 && bytes < FULL.1 {
            match reader.try_recv()? {
                Some(Event::Message(message)) => {
                    let arrival = arrive(message, &mut clocks);
                    let reading = interpreter.read(&arrival);
                    bytes += arrival.payload.len();
                    batch.push((arrival, reading));
                }
                Some(Event::Notice(Notice::Security(event))) => security(app, &event)?,
                Some(Event::Notice(Notice::Gap(Gap {
                    source,
                    topic,
                    stream,
                    at_start: false,
                    ..
                }))) => {
                    app.board(|board, now| board.set_gap(now, &topic, &source, stream, true));
                }
                Some(Event::Notice(Notice::Repaired { source, topic, stream })) => {
                    app.board(|board, now| board.set_gap(now, &topic, &source, stream, false));
                }
                Some(Event::Notice(_)) => {}
                None => break,
            }
        }
        behind = bytes >= FULL.1;
        if batch.is_empty() {
            continue;
        }
        while let Err(error) = app.store.record(&batch) {
            not_stored(app, Some(format!("{error:#}")));
            if !app.nap(Duration::from_secs(1)) {
                return Ok(());
            }
        }
        not_stored(app, None);
        reader.commit()?;
    }
    Ok(reader.close()?)
}

/// One that is live by an earlier setting of the clock gets its time by the present one, which
/// screens and assignments go by.
fn arrive(message: Message, clocks: &mut Clocks) -> Arrival {
    let eligible = message.trusted_time && !message.late;
    let mut arrival = Arrival::from(message);
    let live = eligible.then(|| clocks.live(Now::read(), arrival.origin, arrival.time)).flatten();
    (arrival.live, arrival.time) = (live.is_some(), live.unwrap_or(arrival.time));
    arrival
}

fn security(app: &App, event: &SecurityEvent) -> Result<()> {
    let wards = app.hub.lock().board.wards_of(&event.id);
    if app.store.note_security(event, &wards)? {
        app.board(|board, now| board.security(now, event));
    }
    Ok(())
}

fn not_stored(app: &App, problem: Option<String>) {
    let text = problem
        .map(|why| format!("Readings are not being stored: {}", why.replace("\nhint: ", "; ")));
    app.trouble("store", Priority::Medium, text);
}
