//! The audit log.

use anyhow::Result;
use axum::response::Response;
use serde_json::json;

use crate::export::{Export, Format};
use crate::http::call::{Call, json};
use crate::store::audit::Filter;

pub fn search(call: &Call) -> Result<Response> {
    let (before, limit) = (call.parsed("before")?, call.count("limit", 100, 1000)?);
    let (entries, next) = call.app.store.search(&call.actor, &filter(call)?, before, limit)?;
    json(&json!({"entries": entries, "next": next}))
}

pub fn export(call: &Call) -> Result<Response> {
    let (format, filter) = (call.parsed("format")?.unwrap_or(Format::Jsonl), filter(call)?);
    super::download::send(call, "audit", format, || {
        Export::audit(&call.app.store, &call.actor, format, filter)
    })
}

pub fn checkpoint(call: &Call) -> Result<Response> {
    json(&call.app.store.checkpoint(&call.actor)?)
}

pub fn verify(call: &Call) -> Result<Response> {
    json(&call.app.store.verify(&call.actor, None)?)
}

fn filter(call: &Call) -> Result<Filter> {
    let [user, action, ward, text] =
        ["user", "action", "ward", "text"].map(|name| call.query(name));
    Ok(Filter { user, action, ward, text, from: call.time("from")?, to: call.time("to")? })
}
