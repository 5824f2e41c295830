//! Beds, now and in the past.

use std::collections::BTreeSet;

use anyhow::Result;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::access::ward_of;
use crate::http::call::{Call, json, nothing};
use crate::store::audit::Deed;
use crate::time::{END, HOUR, SECOND};

pub fn wards(call: &Call) -> Result<Response> {
    let (stored, own) = (call.app.store.sources("1", [])?, &call.actor.wards);
    let hub = call.app.hub.lock();
    let beds = hub.board.beds.keys().chain(stored.iter().map(|source| &source.bed));
    let names: BTreeSet<_> = beds.map(|bed| ward_of(bed)).chain(own.named()).collect();
    json(
        &names
            .iter()
            .map(|name| json!({"name": name, "allowed": own.has(name)}))
            .collect::<Vec<_>>(),
    )
}

pub fn list(call: &Call) -> Result<Response> {
    let hub = call.app.hub.lock();
    let (beds, patients) = (json(&hub.beds(&call.actor)), hub.patients(&call.actor));
    drop(hub);
    call.app.store.log(&call.actor, Deed::new("read.beds").patients(patients))?;
    beds
}

pub fn remove(call: &Call) -> Result<Response> {
    let bed = call.place()?;
    call.app.board(|board, now| board.remove(now, &bed))?;
    call.app.store.log(&call.actor, Deed::new("bed.remove").at(&bed))?;
    nothing()
}

pub fn trends(call: &Call) -> Result<Response> {
    json(&call.app.store.trends(&call.actor, &call.place()?, call.span(HOUR)?, points(call)?)?)
}

pub fn history(call: &Call) -> Result<Response> {
    json(&call.app.store.history(
        &call.actor,
        &call.place()?,
        call.span(10 * SECOND)?,
        points(call)?,
    )?)
}

pub fn attachments(call: &Call) -> Result<Response> {
    json(&call.app.store.attachments(&call.actor, &call.place()?, call.span(END)?)?)
}

pub fn attachment(call: &Call) -> Result<Response> {
    let (media_type, bytes) =
        call.app.store.attachment(&call.actor, &call.place()?, call.id("attachment")?)?;
    let (media_type, disposition) = match &media_type {
        Some(media_type) => (&**media_type, "inline"),
        None => ("application/octet-stream", "attachment; filename=\"payload.bin\""),
    };
    Ok(([(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, disposition)], bytes).into_response())
}

fn points(call: &Call) -> Result<usize> {
    call.count("points", 1000, 10_000)
}
