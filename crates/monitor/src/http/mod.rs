//! HTTPS: the page, the API and the live stream. `docs/monitor-api.md` specifies them.

pub mod client;

mod call;
mod live;
mod oidc;
mod page;
mod refusals;
mod routes;
mod throttle;
mod tls;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use foldhash::HashMap;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub use self::refusals::Refusals;
pub use self::throttle::Throttle;
pub use self::tls::Tls;
use crate::Fault;
use crate::service::App;

const MAX_CONNECTIONS: usize = 2048;
/// A browser opens six, so this is 40 that load the page at once through one proxy.
const MAX_FROM_ADDRESS: usize = 256;
/// For a handshake, a request's head or its body to come, or a message to go.
const PATIENCE: Duration = Duration::from_secs(20);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";
/// Every answer has these, unless it sets its own.
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// Where a request came from.
#[derive(Clone, Copy)]
struct Peer(IpAddr);

/// Counts each address's connections, by the holders of its ticket.
#[derive(Default)]
struct Tickets(HashMap<IpAddr, Weak<()>>);

pub async fn serve(app: Arc<App>, listener: TcpListener) {
    let router = routes::router()
        .route("/api/live", get(live::open))
        .route("/api/oidc/start", get(oidc::start))
        .route("/api/oidc/callback", get(oidc::callback))
        .fallback(page::file)
        .with_state(app.clone());
    let (places, mut tickets) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Tickets::default());
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((socket, address)) = listener.accept().await else {
            // Out of files, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let peer = address.ip().to_canonical();
        let Some(ticket) = tickets.take(peer) else { continue };
        let (tls, router) = (TlsAcceptor::from(app.tls.config()), router.clone());
        tokio::spawn(async move {
            connection(socket, Peer(peer), tls, router).await;
            drop((place, ticket));
        });
    }
}

impl Tickets {
    fn take(&mut self, address: IpAddr) -> Option<Arc<()>> {
        if self.0.len() > 2 * MAX_CONNECTIONS {
            self.0.retain(|_, ticket| ticket.strong_count() > 0);
        }
        let shared = self.0.entry(address).or_default();
        let ticket = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&ticket);
        (Arc::strong_count(&ticket) <= MAX_FROM_ADDRESS).then_some(ticket)
    }
}

async fn connection(
    socket: TcpStream,
    peer: Peer,
    tls: TlsAcceptor,
    router: axum::Router,
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let stream = timeout(PATIENCE, tls.accept(socket)).await.ok()?.ok()?;
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        let answer = router.call(request);
        async move {
            let mut response = answer.await?;
            for (name, value) in HEADERS {
                response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
    builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()
}

/// The detail of anything but a [`Fault`] is for the operator.
fn failure(error: &anyhow::Error) -> Response {
    let (status, error, hint) = match error.downcast_ref() {
        Some(Fault { status, error, hint }) => (*status, &**error, &**hint),
        None => {
            tracing::error!("a request failed: {error:#}");
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the monitor could not do this",
                "see the monitor's log",
            )
        }
    };
    (status, Json(json!({"error": error, "hint": hint}))).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_address_keeps_no_other_out() {
        let (mut tickets, [one, other]) = (Tickets::default(), [1, 2].map(|it| [127, 0, 0, it]));
        let held: Vec<_> = (0..1000).filter_map(|_| tickets.take(one.into())).collect();
        assert!(held.len() == MAX_FROM_ADDRESS && tickets.take(other.into()).is_some());
    }
}
