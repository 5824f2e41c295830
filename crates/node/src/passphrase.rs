//! A backup's passphrase, a token's PIN or a broker's password.

use std::path::Path;

use age::secrecy::{ExposeSecret, SecretString};
use anyhow::{Result, anyhow, ensure};
use zeroize::Zeroizing;

/// Secret text, wiped on drop and hidden from `Debug`.
#[derive(Debug, Clone)]
pub struct Passphrase(pub(crate) SecretString);

impl Passphrase {
    /// Takes it as it is.
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// Reads the first line of a file. `what` names it in errors.
    pub fn from_file(path: &Path, what: &str) -> Result<Self> {
        let shown = path.display();
        let hint = format!("hint: put the {what} on that file's first line, as UTF-8");
        let text = std::fs::read_to_string(path).map(Zeroizing::new);
        let text = text.map_err(|error| anyhow!("cannot read {shown}: {error}\n{hint}"))?;
        let line = text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
        ensure!(!line.is_empty(), "{shown} holds no {what}\n{hint}");
        Ok(Self::new(line))
    }

    /// Reads an environment variable, unless it is unset or empty.
    pub fn from_variable(name: &str) -> Option<Self> {
        let text = Zeroizing::new(std::env::var(name).ok()?);
        (!text.is_empty()).then(|| Self::new(&text))
    }
}

/// For noticing a change of settings. It is not for checking a login.
impl PartialEq for Passphrase {
    fn eq(&self, other: &Self) -> bool {
        self.0.expose_secret() == other.0.expose_secret()
    }
}

impl Eq for Passphrase {}
