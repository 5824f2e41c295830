//! Stock brokers as users describe them, in the settings or in flags.

mod address;
mod keys;
mod mosquitto;

use std::fmt;
use std::path::{Path, PathBuf};

pub use address::url;
pub(crate) use address::{authority, is_loopback};
use age::secrecy::ExposeSecret;
use anyhow::{Result, anyhow, bail, ensure};
pub use mosquitto::Mosquitto;
use sealmq_mqtt::{Abilities, Stock};

use self::address::{PLAIN_PORT, TLS_PORT, Url};
use crate::{Passphrase, Settings, Site, tls_files};

/// An enrolment's request and answer must fit in one packet.
const LEAST_PACKET: u64 = 16_000;
/// The most that MQTT allows in a user name or a password.
const LONGEST_LOGIN: usize = 65_535;

/// Which of a node's two stock brokers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The one that devices publish to.
    Ward,
    /// The one between the site's nodes.
    Cloud,
}

/// What a user has said about a stock broker. Whatever is left out stays as it was.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StockSettings {
    /// `mqtts://` or `mqtt://`, and then each node's host and port, with commas between.
    pub url: Option<String>,
    /// The host, in place of a URL.
    pub host: Option<String>,
    /// The port, in place of a URL.
    pub port: Option<u16>,
    /// Its CAs, if not the system's.
    pub cafile: Option<PathBuf>,
    /// The client's certificate.
    pub cert: Option<PathBuf>,
    /// That certificate's key.
    pub key: Option<PathBuf>,
    /// The user name.
    pub username: Option<String>,
    /// The password.
    pub password: Option<Passphrase>,
    /// A file with only the password.
    pub password_file: Option<PathBuf>,
    /// Whether the password may cross plain TCP to another machine.
    pub allow_plain_password: bool,
    /// Whether to speak MQTT 3.1.1 in place of 5.
    pub mqtt311: Option<bool>,
    /// The longest packet that it takes.
    pub max_packet: Option<u32>,
    /// How many messages may wait for its acknowledgement.
    pub receive_maximum: Option<u16>,
    /// Whether it takes no retained messages.
    pub no_retain: bool,
}

impl Side {
    /// Both, in the order of every pair.
    pub const BOTH: [Self; 2] = [Self::Ward, Self::Cloud];

    /// Its part of the settings.
    pub fn of(self, settings: &Settings) -> &StockSettings {
        [&settings.ward_broker, &settings.cloud_broker][self as usize]
    }

    pub(crate) fn section(self) -> &'static str {
        ["ward_broker", "cloud_broker"][self as usize]
    }
}

impl StockSettings {
    /// The broker that these describe, or `base` as these change it. It reads and checks each file;
    /// relative paths start at `folder`.
    pub fn amend(&self, base: Option<Stock>, folder: &Path) -> Result<Option<Stock>> {
        if *self == Self::default() {
            return Ok(base);
        }
        let mut stock = self.locate(base.clone(), folder)?;
        self.log_in(&mut stock, folder)?;
        // Whoever allowed it for a stored identity need not say so again.
        let was_allowed = base.is_some_and(|base| exposes(&base) && url(&base) == url(&stock));
        ensure!(
            !exposes(&stock) || self.allow_plain_password || was_allowed,
            "the password would cross plain TCP to {}\nhint: use mqtts://, or accept the risk with --allow-plain-password (in the settings, allow_plain_password)",
            url(&stock)
        );
        stock.mqtt311 = self.mqtt311.unwrap_or(stock.mqtt311);
        let Abilities { max_packet, receive_maximum, retain } = stock.abilities;
        stock.abilities = Abilities {
            max_packet: self.max_packet.unwrap_or(max_packet),
            receive_maximum: self.receive_maximum.unwrap_or(receive_maximum),
            retain: retain && !self.no_retain,
        };
        stock.tls()?;
        Ok(Some(stock))
    }

    /// Whether these can mean only a stock broker. A host and a port might be a node's.
    pub fn is_stock(&self) -> bool {
        self.port == Some(PLAIN_PORT)
            || Self { host: None, port: None, ..self.clone() } != Self::default()
    }

    /// Reads a version of MQTT as Mosquitto's tools spell it, and says whether it is 3.1.1.
    pub fn parse_version(text: &str) -> Result<bool, &'static str> {
        match text.to_ascii_lowercase().trim_start_matches("mqttv") {
            "3.1.1" | "311" => Ok(true),
            "5" | "5.0" => Ok(false),
            _ => Err("it must be 5 or 3.1.1"),
        }
    }

    /// Reads a packet size, such as `128 KiB` or `131072`.
    pub fn parse_packet_size(text: &str) -> Result<u32, &'static str> {
        let size = text.parse::<bytesize::ByteSize>().ok().filter(|size| size.0 >= LEAST_PACKET);
        size.map(|size| size.0.min(Abilities::default().max_packet.into()) as u32)
            .ok_or("it must be a size of at least 16 KB, such as \"1 MiB\"")
    }

    pub(crate) fn without_login(&self) -> Self {
        let (cert, key, password_file) = (None, None, None);
        Self { cert, key, username: None, password: None, password_file, ..self.clone() }
    }

    /// Where it is, and whom to trust there. Without a URL, TLS follows Mosquitto's tools.
    fn locate(&self, base: Option<Stock>, folder: &Path) -> Result<Stock> {
        let url = self.url.as_deref().map(Url::parse).transpose()?;
        let needs_tls = self.cafile.is_some() || self.cert.is_some();
        let had_tls = base.as_ref().is_some_and(|base| !base.cas.is_empty());
        let tls = match &url {
            Some(url) => url.tls,
            None => needs_tls || had_tls || self.port == Some(TLS_PORT),
        };
        ensure!(
            tls || !needs_tls,
            "a CA or a certificate is given, but mqtt:// is plain TCP\nhint: use mqtts://"
        );
        ensure!(
            base.is_some() || url.is_some() || self.host.is_some() || self.port.is_some(),
            "no broker is named\nhint: give its host and port, or its URL"
        );
        let port = if tls { TLS_PORT } else { PLAIN_PORT };
        let mut stock = base.unwrap_or_else(|| Stock::new("localhost", port));
        if let Some(Url { first, others, .. }) = url {
            ((stock.host, stock.port), stock.others) = (first, others);
        }
        if let Some(host) = &self.host {
            (stock.host, stock.others) = (address::host(host)?, Vec::new());
        }
        stock.port = self.port.unwrap_or(stock.port);
        match &self.cafile {
            Some(path) => stock.cas = tls_files::certificates(&folder.join(path))?,
            None if !tls => (stock.cas, stock.chain, stock.key) = Default::default(),
            None if !had_tls => stock.cas = system_roots()?,
            None => {}
        }
        Ok(stock)
    }

    fn log_in(&self, stock: &mut Stock, folder: &Path) -> Result<()> {
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                stock.chain = tls_files::certificates(&folder.join(cert))?;
                stock.key = tls_files::private_key(&folder.join(key))?;
            }
            (None, None) => {}
            _ => bail!("a certificate and its key go together\nhint: give both"),
        }
        let read = |path| Passphrase::from_file(&folder.join(path), "password");
        let from_file = self.password_file.as_ref().map(read).transpose()?;
        if let Some(password) = self.password.as_ref().or(from_file.as_ref()) {
            stock.password = Some(password.0.expose_secret().into());
        }
        stock.username = self.username.clone().or(stock.username.take());
        let name = stock.username.as_deref().unwrap_or_default();
        ensure!(
            stock.password.is_none() || !name.is_empty(),
            "a password needs a user name\nhint: give one"
        );
        let longest = stock.password.as_ref().map_or(0, Vec::len).max(name.len());
        ensure!(
            longest <= LONGEST_LOGIN && !name.contains(char::is_control),
            "the login is over {LONGEST_LOGIN} bytes, or the user name holds a control character\nhint: give the one that the broker knows"
        );
        Ok(())
    }
}

impl Site {
    /// Reads the stock broker that `settings` have on this side, with the node's login.
    pub fn load_stock(&self, settings: &Settings, side: Side) -> Result<Option<Stock>> {
        side.of(settings).amend(None, self.folder()).map_err(|error| {
            let error = format!("[{}]: {error:#}", side.section());
            let hint = "\nhint: mend that file, or its path in sealmq.toml";
            anyhow!("{error}{}", if error.contains("\nhint: ") { "" } else { hint })
        })
    }

    /// The stock broker that a new device, or else a new reader, should use unless told otherwise.
    /// It holds nothing of the node's own login.
    pub fn stock_for(&self, reader: bool) -> Result<Option<Stock>> {
        let mut stock = self.stock(Side::Ward)?;
        if reader && stock.is_none() {
            // A gateway's readers are on its ward, and must not depend on its uplink.
            let cloud = self.stock(Side::Cloud)?;
            if cloud.is_some() && self.vault_status().map(|it| it.node == it.authority)? {
                stock = cloud;
            }
        }
        // A broker on this machine is, for everyone else, at the node's own host.
        let host = self.settings()?.vault.host;
        if let Some(stock) =
            stock.as_mut().filter(|it| is_loopback(&it.host) && !is_loopback(&host))
        {
            stock.host = host;
        }
        Ok(stock)
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["ward broker", "cloud broker"][*self as usize])
    }
}

pub(crate) fn without_login(stock: Stock) -> Stock {
    Stock { chain: Vec::new(), key: Vec::new(), username: None, password: None, ..stock }
}

/// Whether its password can be read on a network.
fn exposes(stock: &Stock) -> bool {
    stock.password.is_some()
        && stock.cas.is_empty()
        && !stock.addresses().all(|(host, _)| is_loopback(host))
}

fn system_roots() -> Result<Vec<Vec<u8>>> {
    let found = rustls_native_certs::load_native_certs().certs;
    let usable = found.iter().filter(|der| sealmq_mqtt::tls::trust(&[der]).is_ok());
    let roots: Vec<_> = usable.map(|der| der.to_vec()).collect();
    ensure!(
        !roots.is_empty(),
        "this system has no CA certificates\nhint: give the broker's CA as cafile, or install ca-certificates"
    );
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_password(url: &str) -> StockSettings {
        StockSettings {
            url: Some(url.into()),
            username: Some("ward1".into()),
            password: Some(Passphrase::new("hunter2")),
            ..StockSettings::default()
        }
    }

    #[test]
    fn a_password_leaves_the_machine_in_the_clear_only_when_that_is_allowed() {
        let load = |settings: &StockSettings, base| settings.amend(base, Path::new(""));
        let local = load(&with_password("mqtt://localhost,[::1]:1"), None).unwrap();
        let remote = with_password("mqtt://127.0.0.1,ward.example");
        let error = load(&remote, None).unwrap_err().to_string();
        assert!(error.contains("plain TCP") && !format!("{error}{remote:?}").contains("hunter2"));

        let moved = StockSettings { host: Some("other.example".into()), ..Default::default() };
        assert!(load(&moved, local).is_err());
        let allowed = load(&StockSettings { allow_plain_password: true, ..remote }, None).unwrap();
        let older = StockSettings { mqtt311: Some(true), ..Default::default() };
        assert!(load(&older, allowed.clone()).unwrap().unwrap().mqtt311);
        assert!(load(&moved, allowed).is_err());
    }
}
