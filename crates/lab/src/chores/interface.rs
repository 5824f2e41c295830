//! Publishing and reading from cold, through each interface that users call.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sealmq_client::{Device, Event, Reader};
use sealmq_mqtt::{
    Ack, AckKind, Connect, Packet, Publish, QoS, Reason, Subscribe, SubscribeOptions, Version,
};
use sealmq_node::Newcomer;
use sealmq_vault::admin::NewMember;
use serde::Serialize;

use super::{PATIENCE, command, finish, timed};
use crate::rig::{self, Bare, Node, Rig, Role, Signal, WARD};

pub(super) const READING: [u8; 100] = [b'7'; 100];
/// The C example, and the script that drives the dashboard. Both are looked for on `PATH`.
const BEDSIDE: &str = "bedside";
pub(super) const PAGE_SCRIPT: &str = "chores.mjs";
const SCRIPT: &str = include_str!("ends.py");
/// How many readings the proxy's client has in flight, which is libmosquitto's default.
const IN_FLIGHT: usize = 20;

/// What users call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Interface {
    /// The `sealmq` command.
    Command,
    /// `Device` and `Reader`, in this process.
    Rust,
    /// `sealmq proxy`, and an MQTT client at QoS 1.
    Proxy,
    /// The Python package, in a new interpreter.
    Python,
    /// The C library with libmosquitto. It has no reader and no spool.
    C,
    /// The monitor's API.
    Http,
    /// The monitor's page, in Chromium.
    Dashboard,
}

/// A device on the ward and, except in C, a reader in the cloud.
pub(super) struct Ends {
    interface: Interface,
    program: PathBuf,
    /// Holds both identities, as `NAME` and `NAME-reader`.
    folder: PathBuf,
    name: String,
    pub topic: String,
    plain_port: u16,
}

/// A running proxy.
struct Proxy(Child);

impl Interface {
    pub const CLIENTS: [Self; 5] = [Self::Command, Self::Rust, Self::Python, Self::Proxy, Self::C];

    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Rust => "Rust",
            Self::Proxy => "proxy",
            Self::Python => "Python",
            Self::C => "C",
            Self::Http => "HTTP",
            Self::Dashboard => "dashboard",
        }
    }

    pub fn is_present(self) -> bool {
        match self {
            Self::Python => {
                finish(command("python3", Path::new("/"), "-c").arg("import sealmq")).is_ok()
            }
            Self::C => Command::new(BEDSIDE).output().is_ok(),
            Self::Dashboard => Command::new(PAGE_SCRIPT).output().is_ok(),
            _ => true,
        }
    }
}

impl Ends {
    pub fn add(rig: &Rig, interface: Interface) -> Result<Self> {
        let (name, folder) =
            (interface.name().to_lowercase(), rig.folder.path().join("identities"));
        let topic = format!("ward1/{name}/pulse");
        if interface == Interface::C {
            let member = NewMember::new(&name, Role::Device, &[&topic]);
            rig.ward.site.add_firmware(Newcomer {
                member,
                preshared: true,
                out: folder.join(&name),
            })?;
        } else {
            rig.ward.add(Role::Device, &name, &topic)?;
            rig.cloud.add(Role::Reader, &format!("{name}-reader"), rig::WARD_TOPICS)?;
        }
        let plain_port = rig.ward.site.settings()?.plain_port.context("no plain port")?;
        Ok(Self { interface, program: rig.ward.program.clone(), folder, name, topic, plain_port })
    }

    /// Opens the device, and publishes `count` readings. With a `gateway`, it goes on until that has
    /// them and all that was spooled, which makes `due` in all. Without, the gateway is down.
    pub fn publish(&self, count: usize, gateway: Option<(&Node, usize)>) -> Result<Duration> {
        let Self { program, folder, name, topic, plain_port, .. } = self;
        let lines = || {
            fs::write(folder.join("lines"), [&READING[..], b"\n"].concat().repeat(count))?;
            File::open(folder.join("lines"))
        };
        let stored = |node: &Node| anyhow::Ok(node.site.status()?.broker.counters.stored);
        let goal = gateway.map(|(node, due)| stored(node).map(|it| (node, it + due as u64)));
        let goal = goal.transpose()?;
        let arrive = || match goal {
            Some((node, goal)) => rig::wait_for(|| (stored(node).ok()? >= goal).then_some(())),
            None => Ok(()),
        };
        let words = format!("pub -l --identity {name} -t {topic}");
        let time = match self.interface {
            Interface::Command if gateway.is_some() => {
                finish(command(program, folder, &words).stdin(lines()?))
            }
            Interface::Command => {
                // It ends in an error, for want of receipts.
                let mut spooling = command(program, folder, &format!("{words} -W 0.001"));
                spooling.stdin(lines()?);
                timed(|| Ok(spooling.output()?))
            }
            Interface::Rust => timed(|| {
                let device = Device::open(folder.join(name))?;
                (0..count).try_for_each(|_| device.publish(topic, &READING).map(drop))?;
                gateway.map_or(Ok(()), |_| device.flush(PATIENCE))?;
                Ok(device.close()?)
            }),
            Interface::Proxy => self
                .through_proxy(name, |client| send(client, topic, count).and_then(|()| arrive())),
            Interface::Python => {
                self.python(if gateway.is_some() { "publish" } else { "spool" }, name, topic, count)
            }
            Interface::C => {
                let words = format!("{name}/state 127.0.0.1 {plain_port} {WARD} {name} {topic}");
                finish(command(BEDSIDE, folder, &words).stdin(lines()?))
            }
            Interface::Http | Interface::Dashboard => bail!("the monitor does not publish"),
        }?;
        arrive().map(|()| time)
    }

    /// Opens the reader where it last stopped on `filter`, and takes `count` readings.
    pub fn read(&self, filter: &str, count: usize) -> Result<Duration> {
        let name = &format!("{}-reader", self.name);
        match self.interface {
            Interface::C | Interface::Http | Interface::Dashboard => bail!("that has no reader"),
            Interface::Command => {
                let end = if count > 0 { format!("-C {count} -W 600") } else { "-W 0.001".into() };
                let words = format!("sub --identity {name} -t {filter} {end}");
                finish(&mut command(&self.program, &self.folder, &words))
            }
            Interface::Rust => timed(|| {
                let (mut reader, mut left) =
                    (Reader::open(self.folder.join(name), &[filter])?, count);
                while left > 0 {
                    let event =
                        reader.recv_timeout(PATIENCE)?.context("readings did not arrive")?;
                    left -= usize::from(matches!(event, Event::Message(_)));
                }
                Ok(reader.close()?)
            }),
            Interface::Proxy => self.through_proxy(name, |client| receive(client, filter, count)),
            Interface::Python => self.python("read", name, filter, count),
        }
    }

    fn python(&self, what: &str, name: &str, topic: &str, count: usize) -> Result<Duration> {
        let mut python = command("python3", &self.folder, "-c");
        finish(python.args([SCRIPT, what, name, topic, &count.to_string()]))
    }

    /// Starts a proxy, and has a client `work`. Stopping the proxy is not timed.
    fn through_proxy(
        &self,
        identity: &str,
        work: impl FnOnce(&mut Bare) -> Result<()>,
    ) -> Result<Duration> {
        let (port, start) = (rig::free_port()?, Instant::now());
        let _proxy = Proxy::start(&self.program, &self.folder, identity, port)?;
        let mut client = Bare::dial(port, None, PATIENCE)?;
        let connect = Connect { clean_start: false, ..Connect::new(Version::V5, "screen") };
        ensure!(client.ask(&Packet::Connect(connect))? == Reason::SUCCESS, "the proxy refused");
        work(&mut client)?;
        let time = start.elapsed();
        // The answer shows that the proxy has read every acknowledgement.
        client.send(&Packet::PingReq)?;
        client.receive(|_| ()).map(|_| time)
    }
}

impl Proxy {
    fn start(program: &Path, folder: &Path, identity: &str, port: u16) -> Result<Self> {
        let mut command = command(program, folder, &format!("proxy --listen {port} --identity"));
        let mut proxy =
            Self(command.arg(identity).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        let mut said = String::new();
        BufReader::new(proxy.0.stdout.as_mut().context("no pipe")?).read_line(&mut said)?;
        ensure!(said.contains("ready"), "the proxy did not start");
        Ok(proxy)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        drop(rig::signal(self.0.id(), Signal::TERM).map(|()| self.0.wait()));
    }
}

fn send(client: &mut Bare, topic: &str, count: usize) -> Result<()> {
    for number in 0..count + IN_FLIGHT {
        if number >= IN_FLIGHT {
            ensure!(client.answer()? == Reason::SUCCESS, "the proxy refused a reading");
        }
        if number < count {
            let (qos, id) = (QoS::AtLeastOnce, (number % IN_FLIGHT) as u16 + 1);
            client.send(&Packet::Publish(Publish { qos, id, ..Publish::new(topic, &READING) }))?;
        }
    }
    Ok(())
}

fn receive(client: &mut Bare, filter: &str, count: usize) -> Result<()> {
    let filters = vec![(filter, SubscribeOptions::new(QoS::AtLeastOnce))];
    let subscribe = Subscribe { id: 1, filters, properties: Default::default() };
    ensure!(!client.ask(&Packet::Subscribe(subscribe))?.is_error(), "the proxy refused {filter}");
    for _ in 0..count {
        let id = client.receive(|packet| match packet {
            Packet::Publish(publish) => Some(publish.id),
            _ => None,
        })?;
        let id = id.flatten().context("readings did not arrive")?;
        client.send(&Packet::Ack(Ack::new(AckKind::PubAck, id)))?;
    }
    Ok(())
}
