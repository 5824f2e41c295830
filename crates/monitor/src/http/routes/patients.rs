//! Patients and their devices.

use anyhow::Result;
use axum::response::Response;
use serde::Deserialize;

use crate::Fault;
use crate::access::ward_of;
use crate::http::call::{Call, json};
use crate::store::patients::Patient;
use crate::time::{self, Millis};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Assignment {
    device: Option<String>,
    from: Option<Millis>,
    to: Option<Millis>,
}

pub fn list(call: &Call) -> Result<Response> {
    json(&call.app.store.patients(&call.actor)?)
}

pub fn add(call: &Call) -> Result<Response> {
    json(&call.app.store.save_patient(&call.actor, None, call.body()?)?)
}

pub fn change(call: &Call) -> Result<Response> {
    seated(call, call.app.store.save_patient(&call.actor, Some(call.id("patient")?), call.body()?)?)
}

pub fn devices(call: &Call) -> Result<Response> {
    let mut sources = call.app.store.sources("1", [])?;
    sources.retain(|source| call.actor.wards.has(ward_of(&source.bed)));
    json(&sources)
}

pub fn assign(call: &Call) -> Result<Response> {
    let (store, Assignment { device, from, to }) = (&call.app.store, call.body()?);
    let device = device.unwrap_or_default();
    let (device, patient) =
        (Fault::line("device", &device, 64)?, store.patient(&call.actor, call.id("patient")?)?);
    // A live bed may be a moment ahead of the store.
    let mut beds: Vec<_> =
        store.sources("device = ?", [device])?.into_iter().map(|it| it.bed).collect();
    beds.extend(call.app.hub.lock().board.beds_of(device));
    if beds.is_empty() && !call.actor.wards.is_all() {
        return Err(Fault::bad(
            format!("{device} has not been heard"),
            "switch it on, or check its name",
        ));
    } else if !beds.is_empty() && !beds.iter().any(|bed| call.actor.wards.has(ward_of(bed))) {
        return Err(Fault::forbidden(format!("{device} is not on your wards")));
    }
    seated(call, store.assign(&call.actor, patient.id, device, from.unwrap_or_else(time::now), to)?)
}

pub fn reassign(call: &Call) -> Result<Response> {
    let Assignment { from, to, .. } = call.body()?;
    let times = Some((from, to.or(Some(time::now()))));
    seated(
        call,
        call.app.store.reassign(
            &call.actor,
            (call.id("patient")?, call.id("assignment")?),
            times,
        )?,
    )
}

pub fn unassign(call: &Call) -> Result<Response> {
    seated(
        call,
        call.app.store.reassign(
            &call.actor,
            (call.id("patient")?, call.id("assignment")?),
            None,
        )?,
    )
}

/// Tells the board who is where.
fn seated(call: &Call, patient: Patient) -> Result<Response> {
    let _turn = call.app.editing.lock();
    let wearers = call.app.store.present_wearers()?;
    call.app.board(|board, now| {
        board.wearers = wearers;
        board.tick(now);
    });
    json(&patient)
}
