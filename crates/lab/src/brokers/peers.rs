//! The other brokers, and how each is tuned.
//!
//! Each gets one worker thread, one loopback listener, TCP_NODELAY where it has the option, no
//! logging, and queue limits above anything that a load's window can reach.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// The names, in a peer's folder, of its TLS certificate and key.
pub(super) const CERTIFICATE: &str = "cert.pem";
pub(super) const KEY: &str = "key.pem";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Peer {
    Mosquitto,
    FlashMq,
    Rumqttd,
    Nats,
}

impl Peer {
    pub const ALL: [Self; 4] = [Self::Mosquitto, Self::FlashMq, Self::Rumqttd, Self::Nats];

    /// The name of its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mosquitto => "mosquitto",
            Self::FlashMq => "flashmq",
            Self::Rumqttd => "rumqttd",
            Self::Nats => "nats-server",
        }
    }

    /// Where on PATH it is.
    pub fn find(self) -> Option<PathBuf> {
        let folders = std::env::var_os("PATH")?;
        let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(self.name()));
        std::path::absolute(paths.find(|path| path.is_file())?).ok()
    }

    /// Writes its settings in `folder`, and gives the command that starts it there.
    pub fn command(self, folder: &Path, port: u16, tls: bool) -> Result<Command> {
        let settings = match self {
            Self::Mosquitto => mosquitto(port, tls),
            Self::FlashMq => flashmq(port, tls),
            Self::Rumqttd => rumqttd(port, tls),
            Self::Nats => nats(port, tls),
        };
        // rumqttd goes by the extension, and the others ignore it.
        let file = folder.join("settings.toml");
        fs::write(&file, settings)?;
        let mut command = Command::new(self.find().context("it is not on PATH")?);
        command.arg("-c").arg(file).current_dir(folder).env("GOMAXPROCS", "1");
        Ok(command)
    }
}

/// By default it has 20 messages in flight and drops past 1,000. `user` applies only under root,
/// where it would otherwise become a user who cannot read its key.
fn mosquitto(port: u16, tls: bool) -> String {
    let tls = only_if(tls, format!("certfile {CERTIFICATE}\nkeyfile {KEY}"));
    format!(
        "user root
allow_anonymous true
persistence false
log_type error
sys_interval 0
set_tcp_nodelay true
max_inflight_messages 0
max_queued_messages 1000000
listener {port} 127.0.0.1
{tls}
"
    )
}

/// By default it drops past 512 messages or 64 KB at QoS 1, and past 1 MB of buffer at QoS 0.
fn flashmq(port: u16, tls: bool) -> String {
    let tls = only_if(tls, format!("fullchain {CERTIFICATE}\nprivkey {KEY}"));
    format!(
        "thread_count 1
allow_anonymous true
log_level error
max_qos_msg_pending_per_client 65535
max_qos_bytes_pending_per_client 268435456
client_max_write_buffer_size 268435456
listen {{
protocol mqtt
inet_protocol ip4
inet4_bind_address 127.0.0.1
port {port}
tcp_nodelay true
{tls}
}}
"
    )
}

/// It always has one router thread and one for each listener, and cannot set TCP_NODELAY. Its
/// console and metrics listeners are off when they are not named.
fn rumqttd(port: u16, tls: bool) -> String {
    let tls = only_if(tls, format!("[v4.1.tls]\ncertpath = '{CERTIFICATE}'\nkeypath = '{KEY}'"));
    format!(
        "id = 0
[router]
max_connections = 20000
max_outgoing_packet_count = 1024
max_segment_size = 33554432
max_segment_count = 4
[v4.1]
name = 'bench'
listen = '127.0.0.1:{port}'
next_connection_delay_ms = 0
[v4.1.connections]
connection_timeout_ms = 60000
max_payload_size = 8388608
max_inflight_count = 1024
dynamic_filters = true
{tls}
"
    )
}

/// Its own protocol's listener cannot be turned off, so it gets a free loopback port. MQTT needs
/// JetStream, which writes QoS 1 to disk but by default does not sync before it acknowledges.
fn nats(port: u16, tls: bool) -> String {
    let tls = only_if(
        tls,
        format!("tls {{ cert_file: '{CERTIFICATE}', key_file: '{KEY}', timeout: 30 }}"),
    );
    format!(
        "server_name: bench
listen: '127.0.0.1:-1'
max_payload: 8MB
max_pending: 256MB
jetstream {{ store_dir: 'jetstream' }}
mqtt {{
listen: '127.0.0.1:{port}'
max_ack_pending: 16384
{tls}
}}
"
    )
}

fn only_if(wanted: bool, lines: String) -> String {
    if wanted { lines } else { String::new() }
}
