//! Signing in through OpenID Connect: the authorisation code flow, with PKCE.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, SET_COOKIE};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::call::Call;
use super::{client, routes};
use crate::Fault;
use crate::access::{Actor, Role, Wards};
use crate::service::App;
use crate::settings::{Oidc, secure_url};
use crate::store::audit::Deed;
use crate::store::random_text;
use crate::time::{self, MINUTE, Millis};

const COOKIE: &str = "oidc";

#[derive(Deserialize)]
struct Provider {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
}

/// A sign-in that is under way. The browser keeps it, sealed, so strangers cost the monitor nothing.
#[derive(Serialize, Deserialize)]
struct Attempt {
    state: String,
    nonce: String,
    verifier: String,
    until: Millis,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

pub async fn start(State(app): State<Arc<App>>, request: Request) -> Response {
    let call = Call::new(app, request.into_parts().0);
    let begin = async {
        let (oidc, provider) = discover(&call.app).await?;
        let [state, nonce, verifier] = [(); 3].map(|()| random_text());
        let challenge = BASE64_URL.encode(sealmq_seal::sign::digest(verifier.as_bytes()));
        let mut url = secure_url(&provider.authorization_endpoint)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &oidc.client_id),
            ("redirect_uri", &redirect_uri(&call)),
            ("scope", oidc.scope.as_deref().unwrap_or("openid profile email")),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        let attempt = Attempt { state, nonce, verifier, until: time::smooth() + 10 * MINUTE };
        let sealed = BASE64_URL.encode(call.app.store.seal_json(COOKIE, &attempt)?);
        // It has to come back on a navigation from the provider's site.
        let cookie = call.set_cookie(COOKIE, &sealed, "SameSite=Lax; Max-Age=600");
        Ok(([(SET_COOKIE, cookie)], Redirect::to(url.as_str())).into_response())
    };
    begin.await.unwrap_or_else(|error| back(&error))
}

pub async fn callback(State(app): State<Arc<App>>, request: Request) -> Response {
    let call = Call::new(app, request.into_parts().0);
    let spent = AppendHeaders([(SET_COOKIE, call.set_cookie(COOKIE, "", ""))]);
    let finish = async {
        let (oidc, claims) = claims(&call).await.inspect_err(|_| {
            let call = call.clone();
            tokio::task::spawn_blocking(move || call.log_refusal("OpenID Connect"));
        })?;
        let rights = rights(oidc, &claims);
        let text = |name| claims[name].as_str().map(String::from);
        let subject =
            format!("{} {}", oidc.issuer, text("sub").context("the ID token has no subject")?);
        let name =
            ["preferred_username", "email", "sub"].into_iter().find_map(text).unwrap_or_default();
        let signed_in = call.clone().run(move |call| {
            let Some(user) = call.app.store.vouched_for(&subject, &name, rights)? else {
                let stranger = Actor { name: format!("oidc:{name:.100}"), ..call.actor.clone() };
                call.app
                    .log(&stranger, Deed::new("session.start").detail("OpenID Connect").failed());
                return Err(Fault::forbidden("your account has no role here"));
            };
            let (session, secret) =
                call.app.store.start_session(user, &call.actor, "OpenID Connect")?;
            Ok(routes::session_cookie(call, &session, &secret))
        });
        Ok(([(SET_COOKIE, signed_in.await?)], Redirect::to("/")).into_response())
    };
    (spent, finish.await.unwrap_or_else(|error| back(&error))).into_response()
}

/// What the provider says of whoever has come back from it.
async fn claims(call: &Call) -> Result<(&Oidc, Value)> {
    let sealed = call.cookie(COOKIE).and_then(|cookie| BASE64_URL.decode(cookie).ok());
    let attempt =
        sealed.and_then(|sealed| call.app.store.open_json::<Attempt>(COOKIE, &sealed).ok());
    let attempt = attempt
        .filter(|it| it.until > time::smooth() && call.query("state").as_ref() == Some(&it.state))
        .ok_or_else(|| {
            Fault::bad("this sign-in is too old, or began in another browser", "try again")
        })?;
    let code = call
        .query("code")
        .ok_or_else(|| Fault::bad("the provider did not sign you in", "try again"))?;
    let (oidc, provider) = discover(&call.app).await?;
    let form = [
        ("grant_type", "authorization_code"),
        ("code", &code),
        ("redirect_uri", &redirect_uri(call)),
        ("code_verifier", &attempt.verifier),
    ];
    let form = Serializer::new(String::new()).extend_pairs(form).finish();
    let login = [&oidc.client_id, &oidc.client_secret]
        .map(|it| String::from_iter(byte_serialize(it.as_bytes())));
    let login = format!("Basic {}", BASE64_STANDARD.encode(login.join(":")));
    let tokens: Tokens =
        fetch(&call.app, &provider.token_endpoint, Some(login), Some(form)).await?;
    let keys: Value = fetch(&call.app, &provider.jwks_uri, None, None).await?;
    let mut claims = verify(oidc, &keys, &tokens.id_token)?;
    ensure!(claims["nonce"] == attempt.nonce, "the ID token is for another sign-in");
    // By the standard, a provider need put little more than the subject in the token itself.
    if let Some(url) = provider.userinfo_endpoint.filter(|_| claims[groups_claim(oidc)].is_null()) {
        let mut more: Value =
            fetch(&call.app, &url, Some(format!("Bearer {}", tokens.access_token)), None).await?;
        ensure!(more["sub"] == claims["sub"], "the provider describes another user");
        if let Some((more, claims)) = more.as_object_mut().zip(claims.as_object_mut()) {
            claims.append(more);
        }
    }
    Ok((oidc, claims))
}

fn verify(oidc: &Oidc, keys: &Value, token: &str) -> Result<Value> {
    let header = jsonwebtoken::decode_header(token)?;
    let shared = matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512);
    ensure!(!shared, "the ID token is not signed with a public key");
    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[&oidc.issuer]);
    validation.set_audience(&[&oidc.client_id]);
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    let keys =
        keys["keys"].as_array().into_iter().flatten().filter_map(|key| Jwk::deserialize(key).ok());
    let mut outcome = Err(anyhow!("the provider does not list the ID token's key"));
    for key in keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid) {
        let decode = |key| jsonwebtoken::decode::<Value>(token, &key, &validation);
        outcome = outcome
            .or_else(|_| DecodingKey::from_jwk(&key).and_then(decode).context("the ID token"));
    }
    let claims = outcome?.claims;
    ensure!(
        claims["azp"].is_null() || claims["azp"] == oidc.client_id,
        "the ID token is another client's"
    );
    Ok(claims)
}

fn rights(oidc: &Oidc, claims: &Value) -> Option<(Role, Wards)> {
    let claim = &claims[groups_claim(oidc)];
    let names = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    let groups = || oidc.groups.iter().filter(|group| names.iter().any(|name| *name == group.name));
    let role = groups().next()?.role;
    Some((
        role,
        groups().filter(|group| group.role == role).flat_map(|it| it.wards.iter()).collect(),
    ))
}

async fn discover(app: &App) -> Result<(&Oidc, Provider)> {
    let oidc = app.settings.oidc.as_ref().ok_or_else(|| Fault::missing("OpenID provider"))?;
    let url = format!("{}/.well-known/openid-configuration", oidc.issuer.trim_end_matches('/'));
    let provider: Provider = fetch(app, &url, None, None).await?;
    ensure!(provider.issuer == oidc.issuer, "the provider calls itself {:?}", provider.issuer);
    Ok((oidc, provider))
}

async fn fetch<T: DeserializeOwned>(
    app: &App,
    url: &str,
    login: Option<String>,
    form: Option<String>,
) -> Result<T> {
    let exchange = async {
        let mut request = Request::builder().uri(secure_url(url)?.as_str());
        if let Some(login) = login {
            request = request.header(AUTHORIZATION, login);
        }
        if form.is_some() {
            request =
                request.method("POST").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
        let (status, body) =
            client::send(&app.client, request.body(form.unwrap_or_default())?).await?;
        ensure!(status.is_success(), "it answered {status}");
        serde_json::from_slice(&body).ok().context("its answer is not as OpenID Connect specifies")
    };
    exchange.await.with_context(|| format!("{url:?}"))
}

fn groups_claim(oidc: &Oidc) -> &str {
    oidc.groups_claim.as_deref().unwrap_or("groups")
}

fn redirect_uri(call: &Call) -> String {
    call.origin() + "/api/oidc/callback"
}

/// Returns to the page, which shows what went wrong.
fn back(error: &anyhow::Error) -> Response {
    let text = error.downcast_ref().map(|Fault { error, hint, .. }| format!("{error}; {hint}"));
    let text = text.unwrap_or_else(|| {
        tracing::warn!("a sign-in through OpenID Connect failed: {error:#}");
        "the hospital's sign-in failed; the monitor's log says why".into()
    });
    let encoded = String::from_iter(byte_serialize(text.as_bytes())).replace('+', "%20");
    Redirect::to(&format!("/#error={encoded}")).into_response()
}
