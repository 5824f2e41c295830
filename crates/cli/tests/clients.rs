//! Other people's MQTT clients: Mosquitto's tools, paho-mqtt and MQTT.js.
//!
//! They need `mosquitto_pub`, `mosquitto_sub`, `mosquitto_rr`, `openssl`, `node` and a `python3`
//! with paho-mqtt on PATH, and `npm ci` at the repository's root.

mod common;
#[path = "clients/open.rs"]
mod open;
#[path = "clients/sealed.rs"]
mod sealed;

use std::path::Path;
use std::process::{Command, Output};

const PAHO: [&str; 2] = ["python3", "paho_client.py"];
const MQTT_JS: [&str; 2] = ["node", "mqtt_js.mjs"];

/// Runs one of the scripts, which must succeed, and gives what it printed.
fn script([interpreter, file]: [&str; 2], arguments: &[&str]) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients").join(file);
    common::stdout(output(Command::new(interpreter).arg(path).args(arguments)))
}

/// One of Mosquitto's tools, such as `pub -t a -m b`, aimed at a loopback port.
fn mosquitto(port: u16, words: &str) -> Command {
    // `stdbuf`, because these tools hold back their lines when they write to a pipe.
    let mut command = Command::new("stdbuf");
    command.args(format!("-oL mosquitto_{words} -h 127.0.0.1 -p {port}").split_whitespace());
    command
}

fn output(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}
