//! `sealmq.toml`. The commented template is also the list of keys and of their defaults.

mod values;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail};
use sealmq_broker::{Limits, Retention};
use toml::Value;
pub(crate) use values::Values;

use crate::stock::authority;
use crate::{Side, StockSettings, TlsFiles};

const TEMPLATE: &str = include_str!("../sealmq.toml");
/// What a running node cannot change.
const NEED_RESTART: [&str; 10] = [
    "node.host",
    "node.listen",
    "node.tls_port",
    "node.plain_port",
    "node.workers",
    "operations.metrics_port",
    "operations.metrics_listen",
    "operations.log_format",
    "sandbox.required",
    "vault.backend",
];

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
    /// The stock broker that the ward's devices publish to.
    pub ward_broker: StockSettings,
    /// The stock broker between this node and the rest of the site.
    pub cloud_broker: StockSettings,
    /// Where metrics, health and readiness are served.
    pub metrics: Option<SocketAddr>,
    /// Whether each line of the log is a JSON object.
    pub json_logs: bool,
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

/// What a running node makes of a new settings file.
pub(crate) struct Revision {
    /// The new settings, but for those that need a restart.
    pub text: String,
    pub applied: Vec<String>,
    pub need_restart: Vec<String>,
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
        let (port, path) = (|key| values.positive(key), |key| values.path(key));
        let metrics_listen = values.get("operations.metrics_listen")?;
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
            vault_backend: values.choice(
                "vault.backend",
                [("process", VaultBackend::Process), ("optee", VaultBackend::Optee)],
            )?,
            ward_broker: StockSettings::read(&values, Side::Ward)?,
            cloud_broker: StockSettings::read(&values, Side::Cloud)?,
            metrics: port("operations.metrics_port")?
                .map(|port| SocketAddr::new(metrics_listen, port)),
            json_logs: values.choice("operations.log_format", [("text", false), ("json", true)])?,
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
        Some(format!("https://{}", authority(&self.vault.host, self.web_port?)))
    }

    /// The commented template, with each key in `chosen` set. A key without its section is the
    /// first of that name.
    pub(crate) fn template(chosen: &[(&str, Value)]) -> String {
        chosen.iter().fold(TEMPLATE.to_owned(), |mut text, (key, value)| {
            let (section, key) = key.split_once('.').unwrap_or(("node", key));
            let line = |text: &str| {
                let from = text.find(&format!("\n[{section}]\n"))?;
                let start = from + 1 + text[from..].find(&format!("\n#{key} = "))?;
                Some(start..start + text[start..].find('\n')?)
            };
            let line = line(&text).expect("the template has every key");
            text.replace_range(line, &format!("{key} = {value}"));
            text
        })
    }

    /// Compares the text that a node runs with to a `new` one.
    pub(crate) fn revise(running: &str, new: &str) -> Result<Revision> {
        let (running, mut new) = (Values::new(running)?, Values::new(new)?);
        let (need_restart, applied): (Vec<_>, _) =
            new.changes(&running).into_iter().partition(|key| NEED_RESTART.contains(&&**key));
        for key in &need_restart {
            match running.given.get(key) {
                Some(value) => new.given.insert(key.clone(), value.clone()),
                None => new.given.remove(key),
            };
        }
        Ok(Revision { text: new.given.to_string(), applied, need_restart })
    }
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
        format!("{:#}", Settings::parse(text).unwrap_err())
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
    fn times_and_sizes_mean_what_they_say_or_are_refused() {
        let text = "[log]\nmax_age = '1,5 Days'\nmax_size = '2,5 GB'";
        let Retention { max_age, max_bytes } = Settings::parse(text).unwrap().retention;
        assert_eq!((max_age.as_secs(), max_bytes), (36 * 3600, 2_500_000_000));
        assert!(error("[keys]\nlease = '90M'").contains("minutes or months"));
        assert!(error("[log]\nmax_size = '1.500 MB'").contains("decimals or thousands"));
    }

    #[test]
    fn mistakes_are_named_with_their_cure() {
        assert!(error("[node]\ntls_prot = 1").contains("did you mean `tls_port` under [node]"));
        assert!(error("max_age = \"1d\"").contains("did you mean `max_age` under [log]"));
        assert!(error("[node]\ntls_port = 70000").starts_with("node.tls_port: "));
        assert!(error("[node]\nhost = \"ward:8883\"").contains("with no port"));
        assert!(error("[keys]\nlease = \"soon\"").contains("the default is \"24h\""));
        assert!(error("[node]\nhost = ward").contains("line 2"));
        assert!(error("[vault]\nbackend = \"sgx\"").contains("\"process\" or \"optee\""));
        assert!(error("[ward_broker]\nusername = \"ward1\"").contains("without ward_broker.url"));
    }

    #[test]
    fn a_password_put_in_the_file_is_never_repeated() {
        for line in ["password = \"hunter2\"", "password = hunter2", "url = \"mqtt://a:hunter2@b\""]
        {
            let error = error(&format!("[cloud_broker]\n{line}"));
            assert!(error.contains("hint: ") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_revision_keeps_what_needs_a_restart() {
        let new = "[node]\nplain_port = 2\nlisten = \"0.0.0.0\"\n[log]\nmax_age = \"1d\"";
        let revision = Settings::revise("[node]\nplain_port = 1", new).unwrap();
        assert_eq!(revision.need_restart, ["node.listen", "node.plain_port"]);
        assert_eq!(revision.applied, ["log.max_age"]);
        let settings = Settings::parse(&revision.text).unwrap();
        assert!(settings.listen.is_loopback());
        assert_eq!((settings.plain_port, settings.retention.max_age.as_secs()), (Some(1), 86_400));
    }

    #[test]
    fn a_key_is_set_in_its_own_section() {
        let text = Settings::template(&[("cloud_broker.url", "mqtt://cloud".into())]);
        let settings = Settings::parse(&text).unwrap();
        assert!(settings.cloud_broker.url.is_some() && settings.ward_broker.url.is_none());
    }
}
