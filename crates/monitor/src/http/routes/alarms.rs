//! Alarms and their limits.

use anyhow::Result;
use axum::response::Response;
use serde_json::json;

use crate::Fault;
use crate::access::{Role, Wards, ward_of};
use crate::board::alarm::{Kind, Priority};
use crate::board::limits::Table;
use crate::http::call::{Call, json};
use crate::store::audit::Deed;
use crate::time::{self, DAY, END};

pub fn list(call: &Call) -> Result<Response> {
    let hub = call.app.hub.lock();
    let alarms = hub.alarms(&call.actor);
    let patients: Vec<_> = alarms.iter().filter_map(|alarm| hub.board.patient_at(alarm)).collect();
    let answer = json(&alarms);
    drop(hub);
    call.app.store.log(&call.actor, Deed::new("read.alarms").patients(patients))?;
    answer
}

pub fn acknowledge(call: &Call) -> Result<Response> {
    let (id, actor) = (call.id("alarm")?, &call.actor);
    let (alarm, patient) = call.app.board(|board, now| {
        let gone = || Fault::missing("such alarm, or it has ended");
        let alarm = board.alarms.iter().find(|alarm| alarm.id == id).ok_or_else(gone)?;
        let is_notice = board.alarms.cause_of(id).is_some_and(|it| it.subject.starts_with(ACCESS));
        // Otherwise whoever gained access could take the news of it off the ward's screens.
        let own = format!("{ACCESS}{} ", actor.name);
        let is_named = board.alarms.causes().any(|cause| cause.subject.starts_with(&own));
        let is_witness =
            actor.role == Some(Role::Clinician) && (!is_named || alarm.raised < time::now() - DAY);
        if !alarm.is_for(actor) || is_notice && !is_witness {
            return Err(Fault::forbidden("this alarm is for the ward's other clinicians"));
        }
        let patient = board.patient_at(alarm);
        Ok((board.acknowledge(now, id, &actor.name).ok_or_else(gone)?, patient))
    })?;
    let deed = Deed::new("alarm.acknowledge").wards(alarm.wards.clone()).patients(patient);
    let deed = deed.on(alarm.bed.clone().unwrap_or_default()).detail(format!("alarm {id}"));
    call.app.log(actor, deed);
    json(&alarm)
}

pub fn history(call: &Call) -> Result<Response> {
    let bed = call.query("bed");
    if let Some(bed) = &bed {
        if call.actor.role != Some(Role::Clinician) {
            return Err(Fault::forbidden("only clinicians see a bed's alarms"));
        }
        call.actor.require(ward_of(Fault::line("bed", bed, 1024)?))?;
    }
    json(&call.app.store.alarm_history(&call.actor, bed.as_deref(), call.span(END)?)?)
}

pub fn limits(call: &Call) -> Result<Response> {
    let (place, hub) = (call.place()?, call.app.hub.lock());
    let (limits, effective) = (&hub.board.limits, hub.board.limits.effective(&place));
    let mut own = effective.clone();
    own.retain(|vital, _| limits.0.get(&place).is_some_and(|table| table.contains_key(vital)));
    json(&json!({"own": own, "effective": effective}))
}

pub fn set_limits(call: &Call) -> Result<Response> {
    let (place, mut table): (_, Table) = (call.place()?, call.body()?);
    crate::access::check_ward(ward_of(&place))?;
    table.iter().try_for_each(|(vital, limit)| limit.check(*vital))?;
    let _turn = call.app.editing.lock();
    let is_ward = !place.contains('/');
    if call.actor.role != Some(Role::Administrator) && is_ward {
        call.app.hub.lock().board.limits.keep_latching(&place, &mut table);
    }
    call.app.store.set_limits(&call.actor, &place, &table)?;
    call.app.board(|board, now| board.set_limits(now, place, table));
    limits(call)
}

const ACCESS: &str = "access: ";

/// Tells these wards that `user`, or a reader, has been given a way to their readings.
pub fn disclose(call: &Call, user: &str, text: String, wards: Wards) {
    let subject = format!("{ACCESS}{user} {text} on {wards}");
    call.app.board(|board, now| {
        board.announce(now, Kind::Security, &subject, Priority::Low, text, wards)
    });
}
