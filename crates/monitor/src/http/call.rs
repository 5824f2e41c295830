//! One request: who makes it, whether they may, and what it says. Every route goes through here.

use std::str::FromStr;
use std::sync::Arc;

use anyhow::Result;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderName, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{PATIENCE, Peer, failure};
use crate::Fault;
use crate::access::{Actor, Role};
use crate::service::App;
use crate::store::audit::Deed;
use crate::store::sessions::Session;
use crate::time::{self, Millis};

const MAX_BODY: usize = 64 << 10;

/// It runs on a thread that may wait for the disk.
pub type Handler = fn(&Call) -> Result<Response>;

#[derive(Clone)]
pub struct Call {
    pub app: Arc<App>,
    /// Until it is [admitted](Self::admit), it has only an address.
    pub actor: Actor,
    /// None for a token.
    pub session: Option<Session>,
    head: Arc<Parts>,
    params: Vec<(String, String)>,
    body: Bytes,
}

/// Runs `handler` for one of `roles`, or for anyone if there are none.
pub async fn handle(
    app: Arc<App>,
    request: Request,
    roles: &'static [Role],
    handler: Handler,
) -> Response {
    let answer = async {
        let (mut head, body) = request.into_parts();
        let params = RawPathParams::from_request_parts(&mut head, &()).await;
        let params =
            params.map_err(|_| Fault::bad("the path is not UTF-8", "percent-encode it"))?;
        let params = params.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let body = tokio::time::timeout(PATIENCE, axum::body::to_bytes(body, MAX_BODY)).await;
        let body = body.ok().and_then(Result::ok).ok_or_else(|| {
            Fault::of(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is too long or too slow",
                "send up to 64 KB",
            )
        })?;
        Call { params, body, ..Call::new(app, head) }
            .run(move |call| call.admit(roles).and_then(|()| handler(call)))
            .await
    };
    answer.await.unwrap_or_else(|error| failure(&error))
}

impl Call {
    pub fn new(app: Arc<App>, head: Parts) -> Self {
        let address = head.extensions.get().map(|Peer(address)| address.to_string());
        let actor = Actor { address, ..Actor::default() };
        Self {
            app,
            actor,
            session: None,
            head: Arc::new(head),
            params: Vec::new(),
            body: Bytes::new(),
        }
    }

    /// Does `work` where it may block, and logs it if a signed-in user is refused.
    pub async fn run<T: Send + 'static>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let logged = move || {
            work(&mut self).inspect_err(|error| {
                let fault =
                    error.downcast_ref().filter(|it: &&Fault| it.status == StatusCode::FORBIDDEN);
                if let Some(fault) = fault.filter(|_| self.actor.role.is_some()) {
                    let route = format!("{} {:.200}", self.head.method, self.head.uri.path());
                    let deed =
                        Deed::new("denied").on(route).detail(format!("{:.200}", fault.error));
                    self.app.log(&self.actor, deed.failed());
                }
            })
        };
        tokio::task::spawn_blocking(logged).await?
    }

    /// Checks the origin, the sign-in, the CSRF token and the role.
    pub fn admit(&mut self, roles: &[Role]) -> Result<()> {
        if self.header(ORIGIN).is_some_and(|origin| origin != self.origin()) {
            return Err(forged("the request comes from another site"));
        } else if roles.is_empty() {
            return Ok(());
        } else if !self.identify()? {
            // A cookie whose session has ended is no attempt to get in.
            if self.header(AUTHORIZATION).is_some() {
                self.log_refusal("token");
            }
            return Err(Fault::of(
                StatusCode::UNAUTHORIZED,
                "you are not signed in",
                "sign in again",
            ));
        }
        let acts = !matches!(self.head.method, Method::GET | Method::HEAD);
        if let Some(session) = self.session.as_ref().filter(|_| acts) {
            let sent = self.header(HeaderName::from_static("x-csrf-token")).unwrap_or_default();
            let expected = self.csrf(self.cookie("session").unwrap_or_default());
            verify_slices_are_equal(sent.as_bytes(), expected.as_bytes())
                .map_err(|_| forged("the request lacks this session's CSRF token"))?;
            // A full disk must not keep an alarm from being acknowledged.
            drop(self.app.store.touch(session));
        }
        match self.actor.role.filter(|role| !roles.contains(role)) {
            Some(role) => {
                Err(Fault::forbidden(format!("the {} role does not allow this", role.name())))
            }
            None => Ok(()),
        }
    }

    /// Finds who is calling, as things stand now, and says whether anyone is.
    pub fn identify(&mut self) -> Result<bool> {
        let (store, address) = (&self.app.store, self.actor.address.clone());
        let bearer = self.header(AUTHORIZATION).and_then(|it| it.split_once(' '));
        let actor = match (
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")),
            self.cookie("session"),
        ) {
            (Some((_, token)), _) => {
                store.user_with_token(token.trim())?.map(|user| user.actor(address))
            }
            (None, Some(secret)) => {
                self.session = store.session(secret, self.app.idle())?;
                self.session.as_ref().map(|session| session.actor(address))
            }
            (None, None) => None,
        };
        Ok(actor.map(|actor| self.actor = actor).is_some())
    }

    /// Audits a credential of this kind that let nobody in.
    pub fn log_refusal(&self, kind: &'static str) {
        let entry = self.app.refusals.lock().note(kind, self.actor.address.clone());
        entry.into_iter().for_each(|(actor, deed)| self.app.log(&actor, deed));
    }

    pub fn session(&self) -> Result<&Session> {
        self.session
            .as_ref()
            .ok_or_else(|| Fault::bad("a token has no session", "sign in with a password"))
    }

    pub fn csrf(&self, secret: &str) -> String {
        hex::encode(self.app.store.derive(&format!("csrf {secret}")))
    }

    /// The monitor's own, as this client named it.
    pub fn origin(&self) -> String {
        format!("https://{}", self.header(HOST).unwrap_or_default())
    }

    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap_or("?"))
    }

    pub fn cookie(&self, kind: &str) -> Option<&str> {
        let prefix = format!("{}=", self.cookie_name(kind));
        let headers =
            self.head.headers.get_all(COOKIE).into_iter().filter_map(|it| it.to_str().ok());
        headers
            .flat_map(|header| header.split(';'))
            .find_map(|pair| pair.trim().strip_prefix(&prefix))
    }

    /// A `Set-Cookie` value. An empty `value` removes the cookie.
    pub fn set_cookie(&self, kind: &str, value: &str, more: &str) -> String {
        let more = if value.is_empty() { "Max-Age=0" } else { more };
        format!("{}={value}; Path=/; Secure; HttpOnly; {more}", self.cookie_name(kind))
    }

    pub fn param(&self, name: &str) -> &str {
        self.params.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn id(&self, name: &str) -> Result<i64> {
        self.param(name).parse().map_err(|_| Fault::missing(format_args!("such {name}")))
    }

    /// The bed that the path names, or else its ward, if that is one of the caller's.
    pub fn place(&self) -> Result<String> {
        let (ward, bed) = (self.param("ward"), self.param("bed"));
        if ward.len() + bed.len() > sealmq_wire::topic::MAX_LEN
            || ward.contains('/')
            || bed.contains('/')
        {
            return Err(Fault::missing("such ward or bed"));
        }
        self.actor.require(ward)?;
        Ok(if bed.is_empty() { ward.into() } else { format!("{ward}/{bed}") })
    }

    /// An empty value counts as none.
    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into())
    }

    pub fn parsed<T: FromStr<Err: ToString>>(&self, name: &str) -> Result<Option<T>> {
        self.read(name, |text| text.parse().map_err(|error: T::Err| error.to_string()))
    }

    pub fn time(&self, name: &str) -> Result<Option<Millis>> {
        self.read(name, |text| time::parse(text).map_err(String::from))
    }

    /// `from` and `to`. By default it ends now, and lasts `usual`.
    pub fn span(&self, usual: Millis) -> Result<(Millis, Millis)> {
        let to = self.time("to")?.unwrap_or(time::now() + 1);
        match self.time("from")?.unwrap_or((to - usual).max(0)) {
            from if from < to => Ok((from, to)),
            _ => Err(Fault::bad("`from` is not before `to`", "swap them")),
        }
    }

    pub fn count(&self, name: &str, usual: usize, most: usize) -> Result<usize> {
        let within = |text: &str| text.parse().ok().filter(|count| (1..=most).contains(count));
        Ok(self
            .read(name, |text| within(text).ok_or(format!("give 1 to {most}")))?
            .unwrap_or(usual))
    }

    pub fn body<T: DeserializeOwned>(&self) -> Result<T> {
        // No form on another site can send this type.
        let media_type = self.header(CONTENT_TYPE).and_then(|it| it.split(';').next());
        if !media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
            return Err(Fault::bad("the body is not JSON", "send Content-Type: application/json"));
        }
        serde_json::from_slice(self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body))
            .map_err(|error| {
                Fault::bad(format!("the body is wrong: {error}"), "see the API's documentation")
            })
    }

    fn read<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        let parsed = self.query(name).map(|text| parse(&text)).transpose();
        parsed.map_err(|hint| Fault::bad(format!("`{name}` is not valid"), hint))
    }

    /// Browsers share a host's cookies among its ports, and a machine may run several monitors.
    fn cookie_name(&self, kind: &str) -> String {
        format!("__Host-sealmq-{kind}-{}", self.app.port)
    }
}

pub fn json(value: &impl Serialize) -> Result<Response> {
    Ok(([(CONTENT_TYPE, "application/json")], serde_json::to_vec(value)?).into_response())
}

pub fn nothing() -> Result<Response> {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub fn forged(error: &str) -> anyhow::Error {
    Fault::of(StatusCode::FORBIDDEN, error, "reload the page")
}
