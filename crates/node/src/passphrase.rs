//! A backup's passphrase, a token's PIN or a broker's password.

use std::path::Path;

use age::secrecy::{ExposeSecret, SecretString};
use anyhow::{Context, Result, anyhow, ensure};
use zeroize::Zeroizing;

/// Secret text, wiped on drop and hidden from `Debug`.
#[derive(Debug, Clone)]
pub struct Passphrase(pub(crate) SecretString);

impl Passphrase {
    /// Takes it as it is.
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// Reads a file of one line. `what` names it in errors.
    pub fn from_file(path: &Path, what: &str) -> Result<Self> {
        let shown = path.display();
        let hint = format!("hint: put the {what} alone in that file, as UTF-8");
        let text = std::fs::read_to_string(path).map(Zeroizing::new);
        let text = text.map_err(|error| anyhow!("cannot read {shown}: {error}\n{hint}"))?;
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
        let mut lines = lines.filter(|line| !line.trim().is_empty());
        let line = lines.next().with_context(|| format!("{shown} holds no {what}\n{hint}"))?;
        // A backup must not be encrypted under the file's title.
        ensure!(lines.next().is_none(), "{shown} has several lines\n{hint}");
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_its_only_line() {
        let read = |text: &str| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            Passphrase::from_file(file.path(), "PIN").map_err(|error| error.to_string())
        };
        for text in ["98 76", "\u{feff}98 76\r\n", "\n98 76\r \r"] {
            assert_eq!(read(text), Ok(Passphrase::new("98 76")), "{text:?}");
        }
        let error = read("The ward's PIN\n98 76\n").unwrap_err();
        assert!(error.contains("several lines") && !error.contains("98 76"));
    }
}
