//! The dashboard's certificate: the hospital's, or one of the monitor's own making.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use sealmq_store::{Folder, replace_whole};
use serde::{Deserialize, Serialize};

use crate::time::{self, DAY, Millis};
use crate::{Store, settings};

/// Apple's systems refuse a certificate that lasts longer than 825 days.
const LIFE: Millis = 800 * DAY;
const RENEW_BEFORE: Millis = 200 * DAY;

pub struct Tls {
    /// The hospital's chain and key.
    files: Option<(PathBuf, PathBuf)>,
    current: Mutex<Loaded>,
}

struct Loaded {
    chain: Vec<CertificateDer<'static>>,
    config: Arc<ServerConfig>,
}

#[derive(Serialize, Deserialize)]
struct Own {
    host: String,
    until: Millis,
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Tls {
    pub fn new(store: &Store, files: Option<&settings::Tls>, host: &str) -> Result<Self> {
        let files =
            files.map(|it| (store.folder().join(&it.certificate), store.folder().join(&it.key)));
        let loaded = files.as_ref().map_or_else(|| own(store, host), read)?;
        Ok(Self { files, current: Mutex::new(loaded) })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.current.lock().config.clone()
    }

    pub fn fingerprint(&self) -> String {
        let digest = sealmq_seal::sign::digest(&self.current.lock().chain[0]);
        digest.map(|byte| format!("{byte:02X}")).join(":")
    }

    /// Takes up new files. Broken ones change nothing.
    pub fn reload(&self) -> Result<()> {
        if let Some(loaded) = self.files.as_ref().map(read).transpose()?
            && loaded.chain != self.current.lock().chain
        {
            *self.current.lock() = loaded;
        }
        Ok(())
    }
}

fn read((chain, key): &(PathBuf, PathBuf)) -> Result<Loaded> {
    let text = |path: &PathBuf| {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(sealmq_signals::rows::decode(&bytes))
    };
    let read = || {
        let certificates =
            CertificateDer::pem_slice_iter(text(chain)?.as_bytes()).collect::<Result<_, _>>();
        let key = PrivateKeyDer::from_pem_slice(text(key)?.as_bytes()).ok();
        load(certificates?, key.context("the key is not PEM, or has a passphrase")?)
    };
    read().map_err(|error| {
        anyhow!(
            "cannot serve with {}: {error:#}\nhint: see [tls] in {}",
            chain.display(),
            settings::FILE
        )
    })
}

/// It stays the same from one start to the next, so that browsers need to be told only once.
fn own(store: &Store, host: &str) -> Result<Loaded> {
    let kept = store.get::<Own>("certificate")?;
    let own = match kept.filter(|own| own.host == host && own.until > time::now() + RENEW_BEFORE) {
        Some(own) => own,
        None => {
            let own = make(host).map_err(|error| {
                anyhow!("cannot make a certificate for {host}: {error}\nhint: give a DNS name or an IP address")
            })?;
            store.set("certificate", &own).map(|()| own)?
        }
    };
    let public = pem::encode(&pem::Pem::new("CERTIFICATE", own.certificate.clone()));
    replace_whole(&Folder::open(store.folder())?, "cert.pem", public.as_bytes())?;
    load(vec![own.certificate.into()], PrivatePkcs8KeyDer::from(own.key).into())
}

fn make(host: &str) -> Result<Own> {
    let names: std::collections::BTreeSet<_> =
        [host, "localhost", "127.0.0.1", "::1"].map(String::from).into();
    let (mut params, key) = (CertificateParams::new(Vec::from_iter(names))?, KeyPair::generate()?);
    let date = |time: Millis| {
        rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_millis(time.max(0) as u64)
    };
    let until = time::now() + LIFE;
    (params.not_before, params.not_after) = (date(time::now() - DAY), date(until));
    params.distinguished_name.push(DnType::CommonName, "sealmq monitor");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let certificate = params.self_signed(&key)?.der().to_vec();
    Ok(Own { host: host.into(), until, certificate, key: key.serialize_der() })
}

fn load(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Loaded> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_single_cert(chain.clone(), key)?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Loaded { chain, config: Arc::new(config) })
}
