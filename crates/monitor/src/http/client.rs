//! Requests to the webhook and the OpenID provider. No redirect is followed.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use axum::http::{Request, StatusCode};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 1 << 20;

/// It is made on first use, since most monitors never need the system's CAs.
pub type Client = OnceLock<legacy::Client<HttpsConnector<HttpConnector>, String>>;

pub async fn send(client: &Client, request: Request<String>) -> Result<(StatusCode, Bytes)> {
    let client = client.get_or_init(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let versions =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = versions.expect("the default provider has them").with_root_certificates(roots);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
        let connector = connector.https_or_http().enable_http1().build();
        legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector)
    });
    let exchange = async {
        let (head, body) = client.request(request).await?.into_parts();
        let body = axum::body::to_bytes(axum::body::Body::new(body), MAX_ANSWER).await;
        Ok((head.status, body.context("its answer is cut short or too long")?))
    };
    tokio::time::timeout(PATIENCE, exchange).await.map_err(|_| anyhow!("it does not answer"))?
}
