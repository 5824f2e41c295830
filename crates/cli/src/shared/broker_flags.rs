//! The flags that describe a stock broker. They follow `mosquitto_pub`.

use std::path::PathBuf;

use clap::{ArgAction, Args};
use sealmq_node::{Passphrase, StockSettings};

// `-h` is the host, as it is to Mosquitto's tools.
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct BrokerFlags {
    /// The host of a stock broker, or of a node that has moved
    #[arg(short, long, conflicts_with = "broker")]
    host: Option<String>,
    /// Its port
    #[arg(short, long, conflicts_with = "broker")]
    port: Option<u16>,
    /// A stock broker: mqtts://HOST:PORT or mqtt://HOST:PORT, with ,HOST:PORT for more of a cluster
    #[arg(long, value_name = "URL", help_heading = STOCK)]
    broker: Option<String>,
    /// The CAs of its certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = STOCK)]
    cafile: Option<PathBuf>,
    /// A client certificate for it, in PEM
    #[arg(long, value_name = "FILE", requires = "key", help_heading = STOCK)]
    cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "cert", help_heading = STOCK)]
    key: Option<PathBuf>,
    /// The user name there
    #[arg(short, long, value_name = "NAME", help_heading = STOCK)]
    username: Option<String>,
    /// The password; others on this machine can see it, so prefer --password-file
    #[arg(short = 'P', long, value_name = "PASSWORD", allow_hyphen_values = true, help_heading = STOCK)]
    pw: Option<String>,
    /// A file with only the password
    #[arg(long, value_name = "FILE", conflicts_with = "pw", help_heading = STOCK)]
    password_file: Option<PathBuf>,
    /// Send the password over plain TCP to another machine
    #[arg(long, help_heading = STOCK)]
    allow_plain_password: bool,
    /// 5 or 3.1.1 [default: 5]
    #[arg(short = 'V', long, value_name = "VERSION", value_parser = StockSettings::parse_version, help_heading = STOCK)]
    protocol_version: Option<bool>,
    /// The longest packet that it takes, if it does not announce that
    #[arg(long, value_name = "SIZE", value_parser = StockSettings::parse_packet_size, help_heading = STOCK)]
    max_packet: Option<u32>,
    /// How many messages may wait for its acknowledgement, if it does not announce that
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..), help_heading = STOCK)]
    receive_maximum: Option<u16>,
    /// It takes no retained messages, and does not announce that
    #[arg(long, help_heading = STOCK)]
    no_retain: bool,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

#[derive(Args)]
pub struct CloudFlags {
    /// A stock broker between the site's nodes: mqtts://HOST:PORT, with ,HOST:PORT for more of a
    /// cluster. sealmq.toml has its limits
    #[arg(long, value_name = "URL", help_heading = CLOUD)]
    cloud: Option<String>,
    /// The CAs of its certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = CLOUD)]
    cloud_cafile: Option<PathBuf>,
    /// This node's client certificate for it, in PEM
    #[arg(long, value_name = "FILE", requires = "cloud_key", help_heading = CLOUD)]
    cloud_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "cloud_cert", help_heading = CLOUD)]
    cloud_key: Option<PathBuf>,
    /// This node's user name there
    #[arg(long, value_name = "NAME", help_heading = CLOUD)]
    cloud_username: Option<String>,
    /// A file with only the password
    #[arg(long, value_name = "FILE", help_heading = CLOUD)]
    cloud_password_file: Option<PathBuf>,
    /// Send that password over plain TCP to another machine
    #[arg(long, help_heading = CLOUD)]
    cloud_allow_plain_password: bool,
    /// 5 or 3.1.1 [default: 5]
    #[arg(long, value_name = "VERSION", value_parser = StockSettings::parse_version, help_heading = CLOUD)]
    cloud_version: Option<bool>,
}

const STOCK: &str = "Stock broker";
const CLOUD: &str = "Stock cloud broker";

impl BrokerFlags {
    pub fn settings(&self) -> StockSettings {
        StockSettings {
            url: self.broker.clone(),
            host: self.host.clone(),
            port: self.port,
            cafile: self.cafile.clone(),
            cert: self.cert.clone(),
            key: self.key.clone(),
            username: self.username.clone(),
            password: self.pw.as_deref().map(Passphrase::new),
            password_file: self.password_file.clone(),
            allow_plain_password: self.allow_plain_password,
            mqtt311: self.protocol_version,
            max_packet: self.max_packet,
            receive_maximum: self.receive_maximum,
            no_retain: self.no_retain,
        }
    }
}

impl CloudFlags {
    pub fn settings(self) -> StockSettings {
        StockSettings {
            url: self.cloud,
            cafile: self.cloud_cafile,
            cert: self.cloud_cert,
            key: self.cloud_key,
            username: self.cloud_username,
            password_file: self.cloud_password_file,
            allow_plain_password: self.cloud_allow_plain_password,
            mqtt311: self.cloud_version,
            ..StockSettings::default()
        }
    }
}
