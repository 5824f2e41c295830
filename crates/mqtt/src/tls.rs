//! The one TLS profile: version 1.3, X25519MLKEM768 first, AES-GCM first, certificates both ways.
//!
//! Sessions are never resumed, so every connection is checked against the CAs trusted at the time.

use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// What precedes the point in the SubjectPublicKeyInfo of a P-256 key (RFC 5480).
const P256_PREFIX: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

/// Why a configuration could not be built.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The list of trusted CAs is empty, or one of them does not parse.
    #[error("the trusted CA certificates are unusable: {0}; give at least one, in DER")]
    Roots(String),
    /// The key or the chain does not parse, or they do not belong together.
    #[error("the TLS key and certificate are unusable: {0}; give a key and its own chain")]
    Identity(rustls::Error),
}

/// A server that presents `chain` (its own certificate first) and demands a client certificate
/// issued by one of `roots`. Everything is DER.
pub fn server_config(
    roots: &[impl AsRef<[u8]>],
    chain: &[impl AsRef<[u8]>],
    key: &[u8],
) -> Result<Arc<ServerConfig>, ConfigError> {
    let provider = provider();
    let verifier = WebPkiClientVerifier::builder_with_provider(trust(roots)?, provider.clone())
        .build()
        .map_err(|error| ConfigError::Roots(error.to_string()))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .map_err(ConfigError::Identity)?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(chain), private_key(key))
        .map_err(ConfigError::Identity)?;
    config.ignore_client_order = true;
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(Arc::new(config))
}

/// A client that presents `chain` (its own certificate first), unless that is empty, and accepts
/// servers issued by one of `roots`. Everything is DER.
pub fn client_config(
    roots: &[impl AsRef<[u8]>],
    chain: &[impl AsRef<[u8]>],
    key: &[u8],
) -> Result<Arc<ClientConfig>, ConfigError> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(ConfigError::Identity)?
        .with_root_certificates(trust(roots)?);
    let mut config = match chain {
        [] => builder.with_no_client_auth(),
        _ => builder
            .with_client_auth_cert(certificates(chain), private_key(key))
            .map_err(ConfigError::Identity)?,
    };
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// The SubjectPublicKeyInfo, in DER, of a certificate in DER.
pub fn public_key_info(certificate: &[u8]) -> Option<Vec<u8>> {
    let der = CertificateDer::from(certificate);
    let parsed = ParsedCertificate::try_from(&der).ok()?;
    Some(parsed.subject_public_key_info().to_vec())
}

/// The P-256 key of a certificate in DER, as an uncompressed point, and when it expires.
pub fn holder(certificate: &[u8]) -> Option<(Vec<u8>, SystemTime)> {
    let point = public_key_info(certificate)?.strip_prefix(P256_PREFIX)?.to_vec();
    Some((point, expiry(certificate)?))
}

/// When a certificate in DER expires.
pub fn expiry(certificate: &[u8]) -> Option<SystemTime> {
    let parsed = Certificate::from_der(certificate).ok()?;
    Some(SystemTime::UNIX_EPOCH + parsed.tbs_certificate().validity().not_after.to_unix_duration())
}

/// The cipher suites and key exchanges of the profile, for building other configurations.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: vec![
            cipher_suite::TLS13_AES_256_GCM_SHA384,
            cipher_suite::TLS13_AES_128_GCM_SHA256,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ],
        kx_groups: vec![kx_group::X25519MLKEM768, kx_group::X25519, kx_group::SECP256R1],
        ..default_provider()
    })
}

/// A store of these CA certificates, in DER.
pub fn trust(roots: &[impl AsRef<[u8]>]) -> Result<Arc<RootCertStore>, ConfigError> {
    if roots.is_empty() {
        return Err(ConfigError::Roots("there are none".into()));
    }
    let mut store = RootCertStore::empty();
    for root in certificates(roots) {
        store.add(root).map_err(|error| ConfigError::Roots(error.to_string()))?;
    }
    Ok(Arc::new(store))
}

fn certificates(ders: &[impl AsRef<[u8]>]) -> Vec<CertificateDer<'static>> {
    ders.iter().map(|der| der.as_ref().to_vec().into()).collect()
}

fn private_key(der: &[u8]) -> PrivateKeyDer<'static> {
    // What is none of the three kinds is refused, with a reason, when it is loaded as PKCS#8.
    PrivateKeyDer::try_from(der.to_vec())
        .unwrap_or_else(|_| PrivatePkcs8KeyDer::from(der.to_vec()).into())
}
