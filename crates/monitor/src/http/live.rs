//! The live stream.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::header::ORIGIN;
use axum::response::Response;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::call::{Call, forged};
use super::{PATIENCE, failure};
use crate::Fault;
use crate::access::Role;
use crate::service::App;
use crate::service::hub::Event;
use crate::store::audit::Deed;

const MAX_VIEWERS: usize = 1000;
const MAX_PER_USER: usize = 200;
/// Enough to name 10,000 beds.
const MAX_CHOICE: usize = 1 << 20;
/// After a message, the next gathers for this long. It turns 1,000 writes a second into 100.
const GATHER: Duration = Duration::from_millis(10);

pub async fn open(State(app): State<Arc<App>>, request: Request) -> Response {
    let (mut head, _) = request.into_parts();
    let upgrade = WebSocketUpgrade::from_request_parts(&mut head, &()).await;
    let is_upgrade = upgrade.is_ok();
    let admitted = Call::new(app, head).run(move |call| {
        call.admit(&[Role::Clinician, Role::Display, Role::Administrator])?;
        // No CSRF token comes with a WebSocket, so a browser's must show its origin.
        if call.session.is_some() && call.header(ORIGIN).is_none() {
            return Err(forged("the request names no origin"));
        } else if !is_upgrade {
            return Err(Fault::bad("this is a WebSocket", "connect with wss://"));
        }
        let hub = call.app.hub.lock();
        let own =
            hub.viewers.values().filter(|viewer| viewer.actor.name == call.actor.name).count();
        if own >= MAX_PER_USER || hub.viewers.len() >= MAX_VIEWERS {
            return Err(Fault::of(
                StatusCode::TOO_MANY_REQUESTS,
                "too many streams are open",
                "close some",
            ));
        }
        let patients = hub.patients(&call.actor);
        drop(hub);
        log(call, &patients);
        Ok((call.clone(), patients))
    });
    match (admitted.await, upgrade) {
        (Ok((call, patients)), Ok(upgrade)) => {
            let upgrade = upgrade.max_message_size(MAX_CHOICE).read_buffer_size(4096);
            upgrade.on_upgrade(|socket| serve(call, HashSet::from_iter(patients), socket))
        }
        (Err(error), _) => failure(&error),
        (_, Err(error)) => failure(&error.into()),
    }
}

/// A full disk must not blind the ward, so this alone goes on without its entry.
fn log(call: &Call, patients: &[i64]) {
    call.app.log(&call.actor, Deed::new("read.live").patients(patients.iter().copied()));
}

/// `logged` is the patients that the audit log already names for this stream.
async fn serve(call: Call, logged: HashSet<i64>, mut socket: WebSocket) {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let (app, id) = (call.app.clone(), NEXT.fetch_add(1, Ordering::Relaxed));
    let reason = stream(call, logged, id, &mut socket).await;
    app.hub.lock().viewers.remove(&id);
    if let Ok(Some(reason)) = reason {
        drop(send(&mut socket, Message::text(format!("[{}]", Event::Bye { reason }.text()))).await);
        drop(send(&mut socket, Message::Close(None)).await);
        // Closing with anything unread would reset the connection, and could lose the reason.
        drop(
            timeout(Duration::from_secs(1), async {
                while let Some(Ok(_)) = socket.recv().await {}
            })
            .await,
        );
    }
}

/// Gives the reason to end with, unless the other side has gone.
async fn stream(
    mut call: Call,
    mut logged: HashSet<i64>,
    id: u64,
    socket: &mut WebSocket,
) -> Result<Option<&'static str>> {
    let (app, wake) = (call.app.clone(), Arc::new(Notify::new()));
    app.hub.lock().admit(id, call.actor.clone(), wake.clone());
    let mut seconds = interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = seconds.tick() => {
                // Another process may have disabled the user, so the store is asked.
                let current = call.clone().run(|call| {
                    let role = call.actor.role;
                    Ok((call.identify()? && call.actor.role == role).then(|| call.clone()))
                });
                let Some(current) = current.await? else { return Ok(Some("signed_out")) };
                let changed = std::mem::replace(&mut call, current).actor != call.actor;
                let mut new = app.hub.lock().patients(&call.actor);
                new.retain(|patient| logged.insert(*patient) || changed);
                if changed {
                    call.clone().run(move |call| {
                        log(call, &new);
                        Ok(())
                    }).await?;
                    app.hub.lock().admit(id, call.actor.clone(), wake.clone());
                } else if !new.is_empty() {
                    // Alarms do not wait for this.
                    let call = call.clone();
                    tokio::task::spawn_blocking(move || log(&call, &new));
                }
                app.hub.lock().tick(id);
            }
            message = socket.recv() => {
                match message.transpose()? {
                    Some(Message::Text(text)) => {
                        let choice = serde_json::from_str(&text)?;
                        app.hub.lock().choose(id, choice);
                    }
                    Some(Message::Close(_)) | None => return Ok(None),
                    Some(_) => {}
                }
                sleep(GATHER).await;
            }
            () = wake.notified() => {}
        }
        let taken = app.hub.lock().viewers.get_mut(&id).filter(|it| !it.slow).map(|it| it.take());
        let Some(unsent) = taken else { return Ok(Some("slow")) };
        if let Some(text) = unsent {
            send(socket, Message::text(text)).await?;
            sleep(GATHER).await;
        }
    }
}

async fn send(socket: &mut WebSocket, message: Message) -> Result<()> {
    Ok(timeout(PATIENCE, socket.send(message)).await??)
}
