//! Signing in and out, passwords and emergency access.

use anyhow::Result;
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, SET_COOKIE};
use axum::response::{IntoResponse, Response};
use sealmq_client::sans_io::Now;
use serde::Deserialize;
use serde_json::json;

use crate::Fault;
use crate::access::{Role, Wards};
use crate::http::call::{Call, json, nothing};
use crate::http::failure;
use crate::store::audit::Deed;
use crate::store::sessions::Session;
use crate::store::users::{Password, User};

#[derive(Deserialize)]
struct SignIn {
    name: String,
    password: String,
}

#[derive(Deserialize)]
struct Invitation {
    code: String,
    password: String,
}

#[derive(Deserialize)]
struct NewPassword {
    old: String,
    new: String,
}

#[derive(Deserialize)]
struct Emergency {
    ward: String,
    reason: String,
}

pub fn about(call: &Call) -> Result<Response> {
    let label =
        call.app.settings.oidc.as_ref().map(|it| it.label.as_deref().unwrap_or("Hospital account"));
    let administration = call.app.administration.is_some();
    json(
        &json!({"version": env!("CARGO_PKG_VERSION"), "oidc": label, "administration": administration}),
    )
}

pub fn sign_in(call: &Call) -> Result<Response> {
    let SignIn { name, password } = call.body()?;
    throttled(call, name.trim(), || {
        let user = check(call, name.trim(), &password, "session.start")?;
        let wrong = || {
            Fault::of(StatusCode::UNAUTHORIZED, "the name or the password is wrong", "try again")
        };
        start(call, user.ok_or_else(wrong)?, "password")
    })
}

pub fn accept(call: &Call) -> Result<Response> {
    let Invitation { code, password } = call.body()?;
    throttled(call, &code, || {
        let user = call.app.store.accept(&call.actor, &code, &Password::new(&password)?)?;
        let hint = "ask an administrator for a new one";
        let spent = || {
            call.log_refusal("invitation");
            Fault::of(StatusCode::UNAUTHORIZED, "this link has been used, or is too old", hint)
        };
        start(call, user.ok_or_else(spent)?, "invitation")
    })
}

pub fn show(call: &Call) -> Result<Response> {
    match &call.session {
        Some(session) => current(call, session),
        None => json(
            &json!({"name": call.actor.name, "role": call.actor.role, "wards": call.actor.wards}),
        ),
    }
}

pub fn sign_out(call: &Call) -> Result<Response> {
    call.app.store.end_session(&call.actor, call.session()?, "signed out")?;
    Ok(([(SET_COOKIE, call.set_cookie("session", "", ""))], nothing()?).into_response())
}

pub fn change_password(call: &Call) -> Result<Response> {
    let (session, NewPassword { old, new }) = (call.session()?, call.body()?);
    throttled(call, &call.actor.name, || {
        let new = Password::new(&new)?;
        let user = check(call, &call.actor.name, &old, "session.password")?;
        user.ok_or_else(|| Fault::bad("the old password is wrong", "try again"))?;
        call.app.store.change_password(&call.actor, session, &new)?;
        nothing()
    })
}

pub fn start_emergency(call: &Call) -> Result<Response> {
    let Emergency { ward, reason } = call.body()?;
    let session = call.app.store.start_emergency(&call.actor, call.session()?, &ward, &reason)?;
    let text = format!("{} has taken emergency access to {ward}", call.actor.name);
    super::alarms::disclose(call, &call.actor.name, text, Wards::from_iter([ward]));
    current(call, &session)
}

pub fn end_emergency(call: &Call) -> Result<Response> {
    let mut session = call.session()?.clone();
    call.app.store.end_emergency(&call.actor, &session)?;
    session.emergency = None;
    current(call, &session)
}

/// A display's cookie outlasts its browser, for as long as browsers allow.
pub fn cookie(call: &Call, session: &Session, secret: &str) -> String {
    let life = if session.user.role == Role::Display { "; Max-Age=34560000" } else { "" };
    call.set_cookie("session", secret, &format!("SameSite=Strict{life}"))
}

fn throttled(call: &Call, name: &str, work: impl FnOnce() -> Result<Response>) -> Result<Response> {
    let (throttle, address) =
        (&call.app.throttle, call.actor.address.as_deref().unwrap_or_default());
    if let Err(wait) = throttle.attempt(Now::read().steady, name, address) {
        let seconds = wait.as_secs() + 1;
        let fault = Fault::of(
            StatusCode::TOO_MANY_REQUESTS,
            "too many attempts have failed",
            format!("wait {seconds} s"),
        );
        return Ok(([(RETRY_AFTER, seconds.to_string())], failure(&fault)).into_response());
    }
    let busy =
        || Fault::of(StatusCode::SERVICE_UNAVAILABLE, "too many are signing in", "try again");
    let _turn = throttle.turn().ok_or_else(busy)?;
    work().inspect(|_| throttle.succeeded(name, address))
}

/// A name that is no user's stays out of the log, since it may be a password in the wrong field.
fn check(call: &Call, name: &str, password: &str, action: &'static str) -> Result<Option<User>> {
    let (user, right) = call.app.store.check_password(name, password)?;
    if !right {
        let mut actor =
            user.as_ref().map_or(call.actor.clone(), |it| it.actor(call.actor.address.clone()));
        if actor.name.is_empty() {
            actor.name = "unknown:".into();
        }
        call.app.log(&actor, Deed::new(action).detail("password").failed());
    }
    Ok(user.filter(|_| right))
}

fn start(call: &Call, user: User, how: &str) -> Result<Response> {
    let (session, secret) = call.app.store.start_session(user, &call.actor, how)?;
    describe(call, &session, &secret)
}

fn current(call: &Call, session: &Session) -> Result<Response> {
    describe(call, session, call.cookie("session").unwrap_or_default())
}

fn describe(call: &Call, session: &Session, secret: &str) -> Result<Response> {
    let User { name, role, wards, .. } = &session.user;
    let body = json(&json!({
        "name": name,
        "role": role,
        "wards": wards,
        "csrf": call.csrf(secret),
        "idle_s": (*role != Role::Display).then_some(call.app.settings.idle_seconds),
        "emergency": session.emergency,
    }))?;
    Ok(([(SET_COOKIE, cookie(call, session, secret))], body).into_response())
}
