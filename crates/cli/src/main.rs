//! The `sealmq` command.

#![forbid(unsafe_code)]

// The standard `println!` panics once a reader such as `head` has gone, and would leave work half done.
#[macro_use(println)]
extern crate anstream;

mod backup;
mod bench;
mod demo;
mod device_list;
mod drill;
mod identities;
mod import;
mod integration;
mod monitoring;
mod operations;
mod publish;
mod replay;
mod root_key;
mod serving;
mod setup;
mod shared;
mod status;
mod subscribe;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use sealmq_wire::access::Role;

/// Secure MQTT for hospitals: no broker can read or forge a reading, and none is lost silently.
#[derive(Parser)]
#[command(name = "sealmq", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch readings travel from beds through a real ward node and cloud node
    Demo(demo::Demo),
    /// Make a node: its keys, its CA and its settings
    Init(setup::Init),
    /// Run a node
    Up(setup::Up),
    /// Add devices, which seal readings
    #[command(subcommand)]
    Device(identities::Device),
    /// Add a reader, which opens readings
    #[command(subcommand)]
    Reader(identities::Reader),
    /// Add a gateway, which is another node below this one
    #[command(subcommand)]
    Gateway(identities::Other),
    /// Add an unmodified MQTT client, which publishes plaintext over TLS
    #[command(subcommand)]
    Client(identities::Client),
    /// List the site's identities
    List(status::List),
    /// Show one identity
    Show(status::Show),
    /// Replace an identity's topics or suites
    Change(identities::Change),
    /// End an identity's rights for good
    Revoke(identities::Revoke),
    /// Replace secrets, channel keys and certificates now
    Rotate(identities::Rotate),
    /// Set how some topics are resealed
    Channel(identities::Channel),
    /// Seal and publish messages
    Pub(publish::Pub),
    /// Read, verify and open messages
    Sub(subscribe::Sub),
    /// Publish a WFDB record or a vitals CSV file
    Replay(replay::Replay),
    /// Show a running node's state
    Status(status::Status),
    #[command(flatten)]
    Operations(operations::Commands),
    #[command(flatten)]
    Monitoring(monitoring::Commands),
    #[command(flatten)]
    Integration(integration::Commands),
    /// Show or change where the root key is kept: a file, AWS KMS or a PKCS#11 token
    #[command(subcommand)]
    RootKey(root_key::RootKey),
    /// Copy a node, running or stopped, into one encrypted file
    Backup(backup::Backup),
    /// Make a node from a backup
    Restore(backup::Restore),
    /// Run a plain, anonymous MQTT broker on loopback, for development
    Broker(setup::Broker),
    /// Measure sealmq beside its peers
    Bench(bench::Bench),
    /// Put a throw-away site through outages and intruders, and see what is lost
    Drill(drill::Drill),
    #[command(hide = true)]
    Part(setup::Part),
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(code) => code,
        // Whoever was reading, such as `head`, has had enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|it: &std::io::Error| it.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::from(141)
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    let done = match command {
        Command::Sub(sub) => return sub.run(),
        Command::Drill(drill) => return drill.run(),
        Command::Demo(demo) => demo.run(),
        Command::Init(init) => init.run(),
        Command::Up(up) => up.run(),
        Command::Device(device) => device.run(),
        Command::Reader(reader) => reader.run(),
        Command::Gateway(other) => other.run(Role::Gateway),
        Command::Client(client) => client.run(),
        Command::List(list) => list.run(),
        Command::Show(show) => show.run(),
        Command::Change(change) => change.run(),
        Command::Revoke(revoke) => revoke.run(),
        Command::Rotate(rotate) => rotate.run(),
        Command::Channel(channel) => channel.run(),
        Command::Pub(publish) => publish.run(),
        Command::Replay(replay) => replay.run(),
        Command::Status(status) => status.run(),
        Command::Operations(command) => command.run(),
        Command::Monitoring(command) => command.run(),
        Command::Integration(command) => command.run(),
        Command::RootKey(root_key) => root_key.run(),
        Command::Backup(backup) => backup.run(),
        Command::Restore(restore) => restore.run(),
        Command::Broker(broker) => broker.run(),
        Command::Bench(bench) => bench.run(),
        Command::Part(part) => part.run(),
    };
    done.map(|()| ExitCode::SUCCESS)
}
