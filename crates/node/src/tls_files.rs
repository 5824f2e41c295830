//! The hospital's own certificate and CAs, which `sealmq up` reads again whenever they change.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sealmq_mqtt::rustls::client::WebPkiServerVerifier;
use sealmq_mqtt::rustls::client::danger::ServerCertVerifier;
use sealmq_mqtt::rustls::pki_types::pem::PemObject;
use sealmq_mqtt::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use sealmq_mqtt::tls;
use sealmq_vault::OutsideTls;
use sealmq_wire::access::{TlsIdentity, TlsKey};

/// The paths under `[tls]` in the settings.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// A bundle of CA certificates.
    pub trusted: Option<PathBuf>,
    /// The listener's chain, and its key.
    pub listener: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    /// Reads and checks the files. Relative paths start at `folder`. On a running node, `known` are
    /// the CAs that its identities have been told of.
    pub(crate) fn load(
        &self,
        folder: &Path,
        host: &str,
        known: Option<&[Vec<u8>]>,
    ) -> Result<OutsideTls> {
        let cas = self
            .trusted
            .as_ref()
            .map(|path| certificates(&folder.join(path)))
            .transpose()?
            .unwrap_or_default();
        let roots = self
            .trusted
            .as_ref()
            .map(|path| tls::trust(&cas).with_context(|| path.display().to_string()))
            .transpose()?;
        let (Some((chain_path, key_path)), Some(roots)) = (&self.listener, roots) else {
            return Ok(OutsideTls { cas, ..OutsideTls::default() });
        };
        let chain = certificates(&folder.join(chain_path))?;
        let key = private_key(&folder.join(key_path))?;
        tls::server_config(&cas, &chain, &key).with_context(|| chain_path.display().to_string())?;
        // Every device makes this check, so a certificate that fails it would cut off the ward.
        let presented: Vec<_> = chain.iter().map(|der| CertificateDer::from(&der[..])).collect();
        let verify = |roots| {
            let verifier =
                WebPkiServerVerifier::builder_with_provider(roots, tls::provider()).build()?;
            verifier.verify_server_cert(
                &presented[0],
                &presented[1..],
                &ServerName::try_from(host)?,
                &[],
                UnixTime::now(),
            )?;
            anyhow::Ok(())
        };
        let shown = chain_path.display();
        verify(roots)
            .with_context(|| format!("{shown} is not valid for {host} under the trusted CAs"))?;
        if let Some(known) = known {
            verify(tls::trust(known)?).with_context(|| format!("{shown} is from a CA that clients have yet to learn of; add that CA first, by itself"))?;
        }
        Ok(OutsideTls {
            cas,
            listener: Some(TlsIdentity { chain, key: TlsKey(key) }),
            problem: None,
        })
    }
}

/// The certificates in a PEM file, in DER. There is at least one.
pub(crate) fn certificates(path: &Path) -> Result<Vec<Vec<u8>>> {
    let found = CertificateDer::pem_slice_iter(&read(path)?)
        .map(|der| der.map(|der| der.to_vec()))
        .collect::<Result<Vec<_>, _>>();
    let found = found.unwrap_or_default();
    ensure!(!found.is_empty(), "{} does not hold whole certificates in PEM", path.display());
    Ok(found)
}

/// The key in a PEM file, in DER.
pub(crate) fn private_key(path: &Path) -> Result<Vec<u8>> {
    // The parser's own message can quote the file.
    let key = PrivateKeyDer::from_pem_slice(&read(path)?).ok();
    let key =
        key.with_context(|| format!("{} holds no unencrypted private key in PEM", path.display()))?;
    Ok(key.secret_der().to_vec())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}
