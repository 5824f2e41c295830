//! `sealmq.toml`. The commented template is also the list of keys and of their defaults.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use sealmq_broker::{Limits, Retention};
use sealmq_mqtt::rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::TlsFiles;

const TEMPLATE: &str = include_str!("sealmq.toml");
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A node's settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// The vault's, which include the node's host and TLS port.
    pub vault: sealmq_vault::Settings,
    /// The address to listen on.
    pub listen: IpAddr,
    /// The plain listener's port.
    pub plain_port: Option<u16>,
    /// The dashboard's port, if the node runs the monitor.
    pub web_port: Option<u16>,
    /// The web origins on other hosts whose pages may connect.
    pub websocket_origins: Vec<String>,
    /// The broker's threads, unless there is to be one for each core.
    pub workers: Option<NonZeroUsize>,
    /// The files from the hospital's own CA.
    pub tls: TlsFiles,
    /// How much of the log is kept.
    pub retention: Retention,
    /// What peers may ask for.
    pub limits: Limits,
    /// Whether a node that cannot be confined refuses to start.
    pub sandbox_required: bool,
    /// Where the vault runs.
    pub vault_backend: VaultBackend,
}

/// Where a node's keys are held.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum VaultBackend {
    /// In a sandboxed process.
    #[default]
    Process,
    /// In an OP-TEE trusted application.
    Optee,
}

/// The file's values over the template's.
struct Values {
    given: Table,
    defaults: Table,
}

impl Settings {
    /// Reads the text of a settings file. Keys may be in any letter case.
    pub fn parse(text: &str) -> Result<Self> {
        let values = Values::new(text)?;
        let host = values.host("node.host", values.get("node.host")?)?;
        let other_hosts = values.get::<Vec<String>>("node.other_hosts")?.into_iter();
        let other_hosts = other_hosts.map(|name| values.host("node.other_hosts", name));
        let uplink_host: String = values.get("uplink.host")?;
        if uplink_host.is_empty() && values.is_given("uplink.port") {
            bail!("uplink.port is set without uplink.host\nhint: give both");
        }
        let uplink_host = (!uplink_host.is_empty())
            .then(|| values.host("uplink.host", uplink_host))
            .transpose()?;
        let micros = |key| values.time(key).map(|time| time.as_micros() as u64);
        let port = |key| values.get(key).map(|port: u16| (port != 0).then_some(port));
        let path =
            |key| values.get(key).map(|path: PathBuf| (path != Path::new("")).then_some(path));
        let tls = match (path("tls.trusted")?, path("tls.certificate")?, path("tls.key")?) {
            (trusted, None, None) => TlsFiles { trusted, listener: None },
            (trusted @ Some(_), Some(chain), Some(key)) => {
                TlsFiles { trusted, listener: Some((chain, key)) }
            }
            _ => bail!(
                "[tls] is incomplete\nhint: `certificate` and `key` go together, and need `trusted`"
            ),
        };
        Ok(Self {
            tls,
            listen: if values.is_given("node.listen") {
                values.get("node.listen")?
            } else {
                listen_address(&host)
            },
            plain_port: port("node.plain_port")?,
            web_port: port("node.web_port")?,
            websocket_origins: values.get("node.websocket_origins")?,
            workers: NonZeroUsize::new(values.get::<u8>("node.workers")?.into()),
            retention: Retention {
                max_age: values.time("log.max_age")?,
                max_bytes: values.size("log.max_size")?,
            },
            limits: Limits {
                connections: values.get("limits.connections")?,
                sessions: values.get("limits.sessions")?,
                subscriptions: values.get("limits.subscriptions")?,
                publish_rate: Some(values.get("limits.publish_rate")?).filter(|rate| *rate != 0),
                login_time: values.time("limits.login_time")?,
                ..Limits::default()
            },
            sandbox_required: values.get("sandbox.required")?,
            vault_backend: match &*values.get::<String>("vault.backend")?.to_lowercase() {
                "process" => VaultBackend::Process,
                "optee" => VaultBackend::Optee,
                _ => bail!(values.invalid("vault.backend", "it must be \"process\" or \"optee\"")),
            },
            vault: sealmq_vault::Settings {
                host,
                other_hosts: other_hosts.collect::<Result<_>>()?,
                port: port("node.tls_port")?
                    .context("node.tls_port cannot be 0\nhint: the usual port is 8883")?,
                uplink: uplink_host.zip(Some(values.get("uplink.port")?)),
                lease: micros("keys.lease")?,
                token_life: micros("keys.token_life")?,
                certificate_life: micros("keys.certificate_life")?,
                device_secret_age: micros("keys.device_secret_age")?,
                channel_key_age: micros("keys.channel_key_age")?,
                channel_key_volume: values.size("keys.channel_key_volume")?,
                cached_keys: values.get("keys.cached")?,
                outside_tls: Default::default(),
            },
        })
    }

    /// Where a browser finds the dashboard, if the node runs the monitor.
    pub fn web_address(&self) -> Option<String> {
        let (host, port) = (&self.vault.host, self.web_port?);
        Some(match host.parse::<Ipv6Addr>() {
            Ok(_) => format!("https://[{host}]:{port}"),
            Err(_) => format!("https://{host}:{port}"),
        })
    }

    /// The commented template, with the first key of each name in `chosen` set.
    pub(crate) fn template(chosen: &[(&str, Value)]) -> String {
        chosen.iter().fold(TEMPLATE.to_owned(), |text, (key, value)| {
            let line = TEMPLATE.lines().find(|line| line.starts_with(&format!("#{key} = ")));
            text.replacen(line.expect("the template has every key"), &format!("{key} = {value}"), 1)
        })
    }
}

impl Values {
    fn new(text: &str) -> Result<Self> {
        let uncommented = TEMPLATE
            .lines()
            .filter(|line| !line.starts_with("# "))
            .map(|line| line.trim_start_matches('#'));
        let defaults = flatten(uncommented.collect::<Vec<_>>().join("\n").parse()?)?;
        let given = flatten(text.parse().map_err(|error| {
            anyhow!("{error}hint: text values need quotes, as in host = \"ward1\"")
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

    fn is_given(&self, key: &str) -> bool {
        self.given.contains_key(key)
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let value = self.given.get(key).unwrap_or(&self.defaults[key]);
        value
            .clone()
            .try_into()
            .map_err(|error: toml::de::Error| self.invalid(key, error.message()))
    }

    fn time(&self, key: &str) -> Result<Duration> {
        // `M` would be months and `m` minutes, so capitals are not folded here.
        let time = humantime::parse_duration(&self.get::<String>(key)?)
            .map_err(|error| self.invalid(key, error))?;
        let sensible = (Duration::from_secs(1)..=LONGEST).contains(&time);
        sensible
            .then_some(time)
            .ok_or_else(|| self.invalid(key, "it must be between a second and 100 years"))
    }

    fn size(&self, key: &str) -> Result<u64> {
        let size: bytesize::ByteSize =
            self.get::<String>(key)?.parse().map_err(|error| self.invalid(key, error))?;
        (size.0 >= 1_000_000)
            .then_some(size.0)
            .ok_or_else(|| self.invalid(key, "it must be at least 1 MB"))
    }

    fn host(&self, key: &str, host: String) -> Result<String> {
        let anywhere = host.parse().is_ok_and(|address: IpAddr| address.is_unspecified());
        if anywhere || ServerName::try_from(&*host).is_err() {
            return Err(self.invalid(
                key,
                "it must be a host name or an IP address that others can reach, with no port",
            ));
        }
        Ok(host.to_ascii_lowercase())
    }

    fn invalid(&self, key: &str, why: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{key}: {why}\nhint: the default is {}", self.defaults[key])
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

fn listen_address(host: &str) -> IpAddr {
    match host.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => address,
        Ok(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
        _ if host == "localhost" => Ipv4Addr::LOCALHOST.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        Settings::parse(text).unwrap_err().to_string()
    }

    #[test]
    fn the_template_shows_the_real_defaults_and_listens_on_loopback() {
        let settings = Settings::parse(TEMPLATE).unwrap();
        assert_eq!(settings.vault, sealmq_vault::Settings::default());
        assert_eq!(
            (&settings.limits, &settings.retention),
            (&Limits::default(), &Retention::default())
        );
        assert!(
            settings.listen.is_loopback()
                && settings.plain_port.is_none()
                && settings.sandbox_required
        );
    }

    #[test]
    fn a_host_opens_the_listener() {
        let settings =
            Settings::parse(&Settings::template(&[("host", "Ward1.example".into())])).unwrap();
        assert!(settings.listen.is_unspecified());
        assert_eq!((&*settings.vault.host, settings.vault.uplink), ("ward1.example", None));
    }

    #[test]
    fn files_saved_on_windows_or_in_capitals_mean_the_same() {
        let settings = Settings::parse(
            "\u{feff}[Node]\r\nTLS_Port = 1\r\n\r\n[log]\r\nmax_size = \"2gb\"\r\n",
        )
        .unwrap();
        assert_eq!((settings.vault.port, settings.retention.max_bytes), (1, 2_000_000_000));
    }

    #[test]
    fn mistakes_are_named_with_their_cure() {
        assert!(error("[node]\ntls_prot = 1").contains("did you mean `tls_port` under [node]"));
        assert!(error("max_age = \"1d\"").contains("did you mean `max_age` under [log]"));
        assert!(error("[node]\ntls_port = 70000").starts_with("node.tls_port: "));
        assert!(error("[node]\nhost = \"ward:8883\"").contains("with no port"));
        assert!(error("[keys]\nlease = \"soon\"").contains("the default is \"24h\""));
        assert!(error("[node]\nhost = ward").contains("line 2"));
    }
}
