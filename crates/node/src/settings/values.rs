//! A settings file's values by `section.key`, with the template's defaults behind them.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use sealmq_mqtt::rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::TEMPLATE;

const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(crate) struct Values {
    pub given: Table,
    defaults: Table,
}

impl Values {
    pub fn new(text: &str) -> Result<Self> {
        let uncommented = TEMPLATE
            .lines()
            .filter(|line| !line.starts_with("# "))
            .map(|line| line.trim_start_matches('#'));
        let defaults = flatten(uncommented.collect::<Vec<_>>().join("\n").parse()?)?;
        // The parser's own message quotes the line, where someone may have put a password.
        let given = flatten(text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!(
                "line {}: {}\nhint: put text in straight quotes, as in host = \"ward1\"; write \
                 numbers without separators, true and false in lower case, and # before a remark",
                before.matches('\n').count() + 1,
                error.message()
            )
        })?)?;
        if let Some(unknown) = given.keys().find(|key| !defaults.contains_key(*key)) {
            let name = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
            let likeness = |key: &&String| {
                3.0 * strsim::jaro_winkler(&name(key), &name(unknown)) + strsim::jaro(key, unknown)
            };
            let nearest = defaults.keys().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let (section, key) = nearest.and_then(|key| key.split_once('.')).unwrap_or_default();
            bail!(
                "unknown key `{}`\nhint: did you mean `{key}` under [{section}]?",
                unknown.escape_debug()
            );
        }
        Ok(Self { given, defaults })
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.given.contains_key(key)
    }

    pub fn value(&self, key: &str) -> &Value {
        self.given.get(key).unwrap_or(&self.defaults[key])
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.value(key)
            .clone()
            .try_into()
            .map_err(|error: toml::de::Error| self.invalid(key, error.message()))
    }

    /// The keys whose values are not those of `other`.
    pub fn changes(&self, other: &Self) -> Vec<String> {
        // Left out, this one follows the host.
        let listens = self.is_given("node.listen") != other.is_given("node.listen");
        let differs =
            |key: &&String| self.value(key) != other.value(key) || listens && *key == "node.listen";
        self.defaults.keys().filter(differs).cloned().collect()
    }

    /// An empty value is none.
    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key).map(|text: String| (!text.is_empty()).then_some(text))
    }

    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        self.text(key).map(|path| path.map(PathBuf::from))
    }

    /// 0 is none.
    pub fn positive(&self, key: &str) -> Result<Option<u16>> {
        self.get(key).map(|number: u16| (number != 0).then_some(number))
    }

    /// The one of `choices` that the value names, in any letter case.
    pub fn choice<T: Copy>(&self, key: &str, choices: [(&str, T); 2]) -> Result<T> {
        let (given, [(one, _), (other, _)]) = (self.get::<String>(key)?, choices);
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        chosen
            .map(|(_, value)| *value)
            .ok_or_else(|| self.invalid(key, format!("it must be {one:?} or {other:?}")))
    }

    pub fn time(&self, key: &str) -> Result<Duration> {
        let text = self.quantity(key)?;
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(
                self.invalid(key, "`M` could be minutes or months; write `min` or `months`")
            );
        }
        let time = humantime::parse_duration(&text.to_lowercase())
            .map_err(|error| self.invalid(key, error))?;
        let sensible = (Duration::from_secs(1)..=LONGEST).contains(&time);
        sensible
            .then_some(time)
            .ok_or_else(|| self.invalid(key, "it must be between a second and 100 years"))
    }

    pub fn size(&self, key: &str) -> Result<u64> {
        let size: bytesize::ByteSize =
            self.quantity(key)?.parse().map_err(|error| self.invalid(key, error))?;
        (size.0 >= 1_000_000)
            .then_some(size.0)
            .ok_or_else(|| self.invalid(key, "it must be at least 1 MB"))
    }

    pub fn host(&self, key: &str, host: String) -> Result<String> {
        let anywhere = host.parse().is_ok_and(|address: IpAddr| address.is_unspecified());
        if anywhere || ServerName::try_from(&*host).is_err() {
            return Err(self.invalid(
                key,
                "it must be a host name or an IP address that others can reach, with no port",
            ));
        }
        Ok(host.to_ascii_lowercase())
    }

    pub fn invalid(&self, key: &str, why: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{key}: {why}\nhint: the default is {}", self.defaults[key])
    }

    /// A number and its unit, with any decimal comma made a point.
    fn quantity(&self, key: &str) -> Result<String> {
        let text = self.get::<String>(key)?.replace(',', ".");
        let digits = |part: &str| part.bytes().take_while(u8::is_ascii_digit).count();
        if text.split('.').skip(1).any(|part| digits(part) == 3) {
            let why = "the comma or point could mark decimals or thousands; write a whole number";
            return Err(self.invalid(key, why));
        }
        Ok(text)
    }
}

/// Each value under `section.key`, in lower case.
fn flatten(table: Table) -> Result<Table> {
    let mut flat = Table::new();
    for (section, value) in table {
        let entries = match value {
            Value::Table(entries) => entries
                .into_iter()
                .map(|(key, value)| (format!("{section}.{key}"), value))
                .collect(),
            value => vec![(section, value)],
        };
        for (key, value) in entries {
            if flat.insert(key.to_lowercase(), value).is_some() {
                bail!("`{}` is set twice\nhint: remove one", key.escape_debug());
            }
        }
    }
    Ok(flat)
}
