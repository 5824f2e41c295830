//! Gateways, identities, security events and users. Whatever here opens a way to readings is told
//! to the wards concerned.

use anyhow::Result;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use sealmq_client::{Gateway, SecurityEvent};
use sealmq_wire::access::Role as Kind;
use serde::Deserialize;
use serde_json::{Value, json};

use super::alarms::disclose;
use crate::access::{Role, Wards};
use crate::http::call::{Call, json, nothing};
use crate::store::audit::Deed;
use crate::store::users::User;
use crate::time::from_micros;
use crate::{Administration, Fault};

#[derive(Deserialize)]
struct NewIdentity {
    name: String,
    role: Kind,
    topics: Vec<String>,
}

#[derive(Deserialize)]
struct NewUser {
    name: String,
    role: Role,
    wards: Wards,
}

pub fn gateways(call: &Call) -> Result<Response> {
    let is_own = |gateway: &Gateway| {
        let wards = call.app.hub.lock().board.wards_of(&gateway.name);
        wards.is_empty() || call.actor.wards.meets(&wards)
    };
    let describe = |Gateway { name, health, status }| {
        let status = status.as_ref();
        json!({
            "name": name,
            "health": health,
            "time": status.map(|it| from_micros(it.time)),
            "why": status.map_or(&[][..], |it| &it.why),
            "devices": status.map(|it| it.devices),
            "queued_bytes": status.map(|it| it.queued_bytes),
            "oldest_queued_ms": status.and_then(|it| it.oldest_queued_ms),
            "policy_version": status.map(|it| it.policy_version),
        })
    };
    let gateways = call.app.gateways.lock().clone();
    json(&gateways.into_iter().filter(is_own).map(describe).collect::<Vec<_>>())
}

pub fn identities(call: &Call) -> Result<Response> {
    let mut members = site(call)?.list().map_err(refused)?;
    members.retain(|member| call.actor.wards.covers(&Wards::of_filters(&member.topics)));
    json(&members)
}

pub fn add_identity(call: &Call) -> Result<Response> {
    let (site, NewIdentity { name, role, topics }) = (site(call)?, call.body()?);
    let wards = Wards::of_filters(&topics);
    call.actor.require_all(&wards)?;
    if !matches!(role, Kind::Device | Kind::Reader) {
        return Err(Fault::bad("only devices and readers are added here", "use the command line"));
    }
    let (file, content) = site.add(&name, role, &topics).map_err(refused)?;
    let deed =
        Deed::new("identity.add").on(&name).detail(format!("{role} on {}", topics.join(" ")));
    call.app.store.log(&call.actor, deed.wards(wards.clone()))?;
    if role == Kind::Reader {
        disclose(call, "", format!("{} has added the reader {name}", call.actor.name), wards);
    }
    json(&json!({"name": name, "file": file, "content": BASE64_STANDARD.encode(content)}))
}

pub fn revoke(call: &Call) -> Result<Response> {
    let (site, name) = (site(call)?, call.param("name"));
    let mut members = site.list().map_err(refused)?.into_iter();
    let member = members.find(|member| member.name == name && member.state != "revoked");
    let wards = Wards::of_filters(&member.ok_or_else(|| Fault::missing("such identity"))?.topics);
    call.actor.require_all(&wards)?;
    if *call.app.identity.lock() == name {
        return Err(Fault::conflict(
            "that is this monitor's own reader",
            "revoke it at the command line",
        ));
    }
    site.revoke(name).map_err(refused)?;
    call.app.store.log(&call.actor, Deed::new("identity.revoke").on(name).wards(wards))?;
    nothing()
}

pub fn security(call: &Call) -> Result<Response> {
    let describe = |(id, event): (i64, SecurityEvent)| {
        let SecurityEvent { id: gateway, time, kind, identity, address, count } = &event;
        json!({
            "id": id, "time": from_micros(*time), "kind": kind, "gateway": gateway,
            "identity": identity, "address": address, "count": count, "text": event.to_string(),
        })
    };
    json(
        &call
            .app
            .store
            .security_events(&call.actor)?
            .into_iter()
            .map(describe)
            .collect::<Vec<Value>>(),
    )
}

pub fn users(call: &Call) -> Result<Response> {
    json(&call.app.store.users(&call.actor)?)
}

pub fn add_user(call: &Call) -> Result<Response> {
    let NewUser { name, role, wards } = call.body()?;
    let user = call.app.store.add_user(&call.actor, name.trim(), role, &wards)?;
    invitation(call, &user.name, "added")
}

pub fn change_user(call: &Call) -> Result<Response> {
    let user = call.app.store.change_user(&call.actor, call.param("name"), call.body()?)?;
    granted(call, "changed", &user);
    json(&user)
}

pub fn invite(call: &Call) -> Result<Response> {
    invitation(call, call.param("name"), "reset the password of")
}

pub fn issue_token(call: &Call) -> Result<Response> {
    let (user, token) = call.app.store.set_token(&call.actor, call.param("name"), true)?;
    granted(call, "made a token for", &user);
    json(&json!({"token": token}))
}

pub fn end_token(call: &Call) -> Result<Response> {
    call.app.store.set_token(&call.actor, call.param("name"), false)?;
    nothing()
}

fn invitation(call: &Call, name: &str, verb: &str) -> Result<Response> {
    let (user, invitation) = call.app.store.invite(&call.actor, name)?;
    granted(call, verb, &user);
    json(&json!({"user": user, "invitation": invitation}))
}

fn granted(call: &Call, verb: &str, user: &User) {
    if user.role.sees_beds() && !user.disabled {
        let text = format!("{} has {verb} the {} {}", call.actor.name, user.role.name(), user.name);
        disclose(call, &user.name, text, user.wards.clone());
    }
}

fn site(call: &Call) -> Result<&dyn Administration> {
    let error = "this monitor runs without a site, so it cannot manage identities";
    let alone =
        || Fault::of(axum::http::StatusCode::NOT_FOUND, error, "use the command line on a node");
    call.app.administration.as_deref().ok_or_else(alone)
}

fn refused(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let parts = text.split_once("\nhint: ").or(text.split_once("; "));
    let (error, hint) = parts.unwrap_or((&text, "correct it, and try again"));
    Fault::bad(error, hint)
}
