//! `monitor.toml`.

use std::fs;
use std::io::{ErrorKind, Write};
use std::num::NonZeroU32;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};
use url::{Host, Url};

use crate::access::{Role, Wards};

pub const FILE: &str = "monitor.toml";
const TEMPLATE: &str = include_str!("monitor.toml");

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub idle_seconds: NonZeroU32,
    pub keep_days: NonZeroU32,
    pub max_megabytes: NonZeroU32,
    pub attested: bool,
    pub tls: Option<Tls>,
    pub webhook: Option<Webhook>,
    pub oidc: Option<Oidc>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: String,
    secret: String,
    #[serde(default = "number::<60>")]
    pub high_after_seconds: u32,
    #[serde(default = "number::<180>")]
    pub medium_after_seconds: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: String,
    pub label: Option<String>,
    pub scope: Option<String>,
    pub groups_claim: Option<String>,
    pub groups: Vec<Group>,
}

/// What the members of one of the provider's groups are here.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    pub role: Role,
    pub wards: Wards,
}

impl Default for Settings {
    fn default() -> Self {
        let positive = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        Self {
            idle_seconds: positive(900),
            keep_days: positive(31),
            max_megabytes: positive(20_000),
            attested: false,
            tls: None,
            webhook: None,
            oidc: None,
        }
    }
}

impl Settings {
    /// Reads the file in `folder`, and first writes it if it is not there.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        match fs::File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            file => file?.write_all(TEMPLATE.as_bytes())?,
        }
        let text = fs::read(&path).map(|bytes| sealmq_signals::rows::decode(&bytes));
        text.map_err(Into::into).and_then(|text| Self::parse(&text)).map_err(|error| {
            anyhow!(
                "{}: {error:#}\nhint: correct it; its comments show each setting",
                path.display()
            )
        })
    }

    fn parse(text: &str) -> Result<Self> {
        // The parser's own rendering would quote the line, which may hold a secret.
        let at = |offset, problem: &str| {
            let before = text.get(..offset).unwrap_or_default();
            anyhow!("line {}: {}", before.matches('\n').count() + 1, without_value(problem))
        };
        let fault =
            |error: toml::de::Error| at(error.span().unwrap_or(0..0).start, error.message());
        let mut table = DeTable::parse(text).map_err(fault)?;
        fold_keys(table.get_mut()).map_err(|offset| at(offset, "this key is set twice"))?;
        let settings = Self::deserialize(Deserializer::from(table)).map_err(fault)?;
        if let Some(webhook) = &settings.webhook {
            secure_url(&webhook.url).context("the webhook's url")?;
            webhook.key()?;
        }
        if let Some(oidc) = &settings.oidc {
            secure_url(&oidc.issuer).context("the issuer")?;
            oidc.groups.iter().try_for_each(|group| group.wards.check())?;
        }
        Ok(settings)
    }
}

impl Webhook {
    pub fn key(&self) -> Result<Vec<u8>> {
        let key = BASE64_STANDARD.decode(self.secret.trim_start_matches("whsec_")).ok();
        key.filter(|key| key.len() >= 24)
            .context("the webhook's secret must be at least 24 random bytes, in base64")
    }
}

/// An address to which secrets may be sent.
pub fn secure_url(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    let local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    ensure!(
        url.scheme() == "https" || url.scheme() == "http" && local,
        "it must start with https://, unless it is on this machine"
    );
    Ok(url)
}

/// A message of serde's without the value that it quotes, which may be a secret or a patient's name.
fn without_value(message: &str) -> String {
    let quotes = ["invalid type", "invalid value", "unknown variant"];
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if quotes.iter().any(|start| message.starts_with(start)) => {
            format!("expected {expected}")
        }
        _ => message.into(),
    }
}

/// Puts every key in lower case. The error is where one repeats another.
fn fold_keys(table: &mut DeTable<'_>) -> Result<(), usize> {
    for (mut key, mut value) in std::mem::take(table) {
        key.get_mut().to_mut().make_ascii_lowercase();
        let inner = match value.get_mut() {
            DeValue::Array(items) => &mut **items,
            _ => std::slice::from_mut(&mut value),
        };
        for item in inner {
            if let DeValue::Table(table) = item.get_mut() {
                fold_keys(table)?;
            }
        }
        let offset = key.span().start;
        if table.insert(key, value).is_some() {
            return Err(offset);
        }
    }
    Ok(())
}

fn number<const N: u32>() -> u32 {
    N
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_template_shows_the_real_defaults_and_every_example_is_valid() {
        let all = TEMPLATE.lines().filter(|line| !line.starts_with("# "));
        let all: Vec<_> = all.map(|line| line.trim_start_matches('#')).collect();
        let all = all.join("\n").replace("whsec_…", &BASE64_STANDARD.encode([7; 32]));
        let (shown, real) = (Settings::parse(&all).unwrap(), Settings::parse(TEMPLATE).unwrap());
        let numbers =
            |it: &Settings| (it.idle_seconds, it.keep_days, it.max_megabytes, it.attested);
        assert_eq!(numbers(&shown), numbers(&real));
        assert!(shown.oidc.is_some() && shown.tls.is_some() && real.webhook.is_none());
    }

    #[test]
    fn keys_may_be_in_any_letter_case() {
        let text = "Keep_Days = 7\n[OIDC]\nIssuer = 'https://a'\nClient_ID = 'B'\nclient_secret = 'C'\n\
                    [[OIDC.Groups]]\nName = 'D'\nRole = 'clinician'\nWards = ['E']";
        let settings = Settings::parse(text).unwrap();
        let oidc = settings.oidc.unwrap();
        assert_eq!(
            (settings.keep_days.get(), &*oidc.client_id, &*oidc.groups[0].name),
            (7, "B", "D")
        );
    }

    #[test]
    fn mistakes_are_named_without_quoting_secrets() {
        let error = |text| format!("{:#}", Settings::parse(text).err().unwrap());
        assert!(error("\nidle_secs = 5").contains("line 2: unknown field `idle_secs`"));
        assert!(!error("[webhook]\nsecret = \"hunter2").contains("hunter2"));
        assert_eq!(error("[oidc]\nclient_secret = 987654"), "line 2: expected a string");
        assert!(error("keep_days = 1\nKEEP_DAYS = 2").contains("set twice"));
        assert!(error("[webhook]\nurl = 'http://pager.example'\nsecret = ''").contains("https://"));
        assert!(error("[webhook]\nurl = 'https://pager.example'\nsecret = 'YQ=='").contains("24"));
    }
}
