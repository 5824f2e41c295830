//! Every route, with the roles that may call it.

mod administration;
mod alarms;
mod audit;
mod beds;
mod download;
mod patients;
mod session;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{MethodFilter, on};

pub use self::session::cookie as session_cookie;
use super::call::{Handler, handle};
use crate::access::Role::{self, Administrator as A, Auditor as U, Clinician as C, Display as D};
use crate::service::App;

const GET: MethodFilter = MethodFilter::GET;
const POST: MethodFilter = MethodFilter::POST;
const PUT: MethodFilter = MethodFilter::PUT;
const DELETE: MethodFilter = MethodFilter::DELETE;
const ANYONE: &[Role] = &[];
const ALL: &[Role] = &[C, D, A, U];

const ROUTES: &[(MethodFilter, &str, &[Role], Handler)] = &[
    (GET, "about", ANYONE, session::about),
    (POST, "session", ANYONE, session::sign_in),
    (POST, "session/invitation", ANYONE, session::accept),
    (GET, "session", ALL, session::show),
    (POST, "session/touch", ALL, session::show),
    (DELETE, "session", ALL, session::sign_out),
    (POST, "session/password", ALL, session::change_password),
    (POST, "emergency", &[C], session::start_emergency),
    (DELETE, "emergency", &[C], session::end_emergency),
    (GET, "wards", ALL, beds::wards),
    (GET, "beds", &[C, D], beds::list),
    (DELETE, "beds/{ward}/{bed}", &[C], beds::remove),
    (GET, "beds/{ward}/{bed}/trends", &[C], beds::trends),
    (GET, "beds/{ward}/{bed}/history", &[C], beds::history),
    (GET, "beds/{ward}/{bed}/attachments", &[C], beds::attachments),
    (GET, "beds/{ward}/{bed}/attachments/{attachment}", &[C], beds::attachment),
    (GET, "alarms", &[C, D, A], alarms::list),
    (POST, "alarms/{alarm}/acknowledge", &[C, A], alarms::acknowledge),
    (GET, "alarms/history", &[C, A], alarms::history),
    (GET, "wards/{ward}/limits", &[C, A], alarms::limits),
    (PUT, "wards/{ward}/limits", &[C, A], alarms::set_limits),
    (GET, "beds/{ward}/{bed}/limits", &[C], alarms::limits),
    (PUT, "beds/{ward}/{bed}/limits", &[C], alarms::set_limits),
    (GET, "patients", &[C], patients::list),
    (POST, "patients", &[C], patients::add),
    (PUT, "patients/{patient}", &[C], patients::change),
    (GET, "devices", &[C], patients::devices),
    (POST, "patients/{patient}/assignments", &[C], patients::assign),
    (PUT, "patients/{patient}/assignments/{assignment}", &[C], patients::reassign),
    (DELETE, "patients/{patient}/assignments/{assignment}", &[C], patients::unassign),
    (GET, "export/{format}", &[C], download::readings),
    (GET, "gateways", &[A], administration::gateways),
    (GET, "identities", &[A], administration::identities),
    (POST, "identities", &[A], administration::add_identity),
    (DELETE, "identities/{name}", &[A], administration::revoke),
    (GET, "security", &[A, U], administration::security),
    (GET, "users", &[A], administration::users),
    (POST, "users", &[A], administration::add_user),
    (PUT, "users/{name}", &[A], administration::change_user),
    (POST, "users/{name}/invitation", &[A], administration::invite),
    (POST, "users/{name}/token", &[A], administration::issue_token),
    (DELETE, "users/{name}/token", &[A], administration::end_token),
    (GET, "audit", &[U], audit::search),
    (GET, "audit/export", &[U], audit::export),
    (GET, "audit/checkpoint", &[U], audit::checkpoint),
    (GET, "audit/verify", &[U], audit::verify),
];

pub fn router() -> Router<Arc<App>> {
    ROUTES.iter().fold(Router::new(), |router, &(method, path, roles, handler)| {
        let serve = move |State(app), request: Request| handle(app, request, roles, handler);
        router.route(&format!("/api/{path}"), on(method, serve))
    })
}
