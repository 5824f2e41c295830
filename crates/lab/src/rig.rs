//! Real nodes on loopback, in a temporary folder, for the demo, the benchmarks and the tests.

mod bare;
mod other;
mod process;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use sealmq_node::{Init, Newcomer, Site};
use sealmq_vault::admin::{self, NewMember};
pub use sealmq_wire::access::Role;
use tempfile::TempDir;

pub use bare::Bare;
pub use other::OtherBroker;
pub(crate) use process::Process;

/// The topics of a [`Rig`]'s ward.
pub const WARD_TOPICS: &str = "ward1/#";
/// The name of its gateway.
pub const WARD: &str = "ward1";
/// The name of that gateway's standby.
pub const STANDBY: &str = "standby";

/// A cloud node, which is the authority, and a ward gateway bridged to it.
pub struct Rig {
    /// The gateway.
    pub ward: Node,
    /// The authority.
    pub cloud: Node,
    /// Holds both sites and every identity folder.
    pub folder: TempDir,
}

/// One node. It stops when this is dropped, or when this process dies.
pub struct Node {
    /// Its folder.
    pub site: Site,
    /// Its TLS port.
    pub port: u16,
    /// The `sealmq` program.
    pub program: PathBuf,
    supervisor: Option<Child>,
}

impl Rig {
    /// Starts both nodes with default settings, and waits for the bridge.
    pub fn start(program: &Path) -> Result<Self> {
        Self::start_with(program, Init::default(), Init::default())
    }

    /// Starts both nodes with these settings.
    pub fn start_with(program: &Path, cloud: Init, ward: Init) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("sealmq-").tempdir()?;
        let cloud = Node::start(
            program,
            &folder.path().join("cloud"),
            Init { name: Some("cloud".into()), ..cloud },
        )?;
        Ok(Self { ward: cloud.join(WARD, WARD_TOPICS, ward)?, cloud, folder })
    }

    /// Starts a second gateway for the ward's topics, and makes it the first one's standby.
    pub fn add_standby(&self) -> Result<Node> {
        let standby = self.cloud.join(STANDBY, WARD_TOPICS, Init::default())?;
        self.cloud.site.admin(&admin::Command::SetFailover(vec![WARD.into(), STANDBY.into()]))?;
        self.wait_for_standby(&standby).map(|()| standby)
    }

    /// Waits until `standby` could take every identity that has enrolled on the ward.
    pub fn wait_for_standby(&self, standby: &Node) -> Result<()> {
        let ready = || {
            let statuses = [&self.ward, standby, &self.cloud].map(|node| node.site.status().ok());
            let [Some(first), Some(second), Some(cloud)] = statuses else { return None };
            let is_ready = |it: &admin::Status| {
                let is_current = it.policy_version == cloud.vault.policy_version;
                is_current && !it.failover.is_empty() && it.unsigned_changes + it.unshared == 0
            };
            (is_ready(&first.vault) && is_ready(&second.vault)).then_some(())
        };
        wait_for(ready).with_context(|| format!("the standby is not ready:\n{}", standby.log()))
    }
}

impl Node {
    /// Makes a node in `folder`, on a free TLS port, and starts it.
    pub fn start(program: &Path, folder: &Path, init: Init) -> Result<Self> {
        let mut node = Self::init(program, folder, init)?;
        node.up()?;
        Ok(node)
    }

    /// Makes a node without starting it.
    pub fn init(program: &Path, folder: &Path, mut init: Init) -> Result<Self> {
        init.ports.push(("tls_port", free_port()?));
        Self::at(program, init.run(folder)?)
    }

    /// The node of a site that exists, not yet started.
    pub fn at(program: &Path, site: Site) -> Result<Self> {
        Ok(Self {
            port: site.settings()?.vault.port,
            site,
            program: program.into(),
            supervisor: None,
        })
    }

    /// Adds a gateway below this node, starts it beside this one, and waits for its bridge.
    pub fn join(&self, name: &str, topic: &str, init: Init) -> Result<Self> {
        let join = Some(self.add(Role::Gateway, name, topic)?);
        let node = Self::start(&self.program, &self.beside(name), Init { join, ..init })?;
        node.wait_for_uplink()?;
        Ok(node)
    }

    /// Adds an identity, and gives its folder or, for a gateway, its token's file.
    pub fn add(&self, role: Role, name: &str, topic: &str) -> Result<PathBuf> {
        Ok(self.add_all([NewMember::new(name, role, &[topic])])?.remove(0))
    }

    /// Adds many identities at once.
    pub fn add_all(&self, members: impl IntoIterator<Item = NewMember>) -> Result<Vec<PathBuf>> {
        let newcomer = |member: NewMember| Newcomer {
            out: self.beside("identities").join(&member.name),
            preshared: false,
            member,
        };
        let newcomers: Vec<_> = members.into_iter().map(newcomer).collect();
        let folders = newcomers.iter().map(|newcomer| newcomer.out.clone()).collect();
        self.site.add(newcomers).map(|()| folders)
    }

    /// Runs `sealmq up`, and waits until it is ready.
    pub fn up(&mut self) -> Result<()> {
        self.up_with(&[])
    }

    /// Like [`up`](Self::up), with more environment variables.
    pub fn up_with(&mut self, environment: &[(&str, &str)]) -> Result<()> {
        let mut command = Command::new(&self.program);
        command
            .args(["up", "--until-stdin-closes", "--site"])
            .arg(self.site.folder())
            .envs(environment.iter().copied());
        let log = File::options().create(true).append(true).open(self.log_path())?;
        let mut child = command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()?;
        let line = child.stdout.take().and_then(|out| BufReader::new(out).lines().next()?.ok());
        if !line.is_some_and(|line| line.contains("ready")) {
            child.wait()?;
            bail!("the node did not start:\n{}", self.log());
        }
        self.supervisor = Some(child);
        Ok(())
    }

    /// Stops it with SIGTERM.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        let mut child = self.supervisor.take().context("the node is not running")?;
        signal(child.id(), Signal::TERM)?;
        // It may be frozen.
        kill_process_group(Pid::from_child(&child), Signal::CONT)?;
        let _stdin = child.stdin.take();
        Ok(child.wait()?)
    }

    /// Ends all its processes at once with SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        let mut child = self.supervisor.take().context("the node is not running")?;
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
        Ok(())
    }

    /// Stops all its processes with SIGSTOP, so that its connections stay open and silent, or lets
    /// them go on.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        let child = self.supervisor.as_ref().context("the node is not running")?;
        let signal = if frozen { Signal::STOP } else { Signal::CONT };
        Ok(kill_process_group(Pid::from_child(child), signal)?)
    }

    /// Has the kernel fail each of the running broker's writes to a file, as a full disk does, or
    /// lets them through again. It lowers that process's limit on file size, which needs no root.
    #[cfg(target_os = "linux")]
    pub fn fill_disk(&self, full: bool) -> Result<()> {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let ([.., broker], ours) = (self.processes()?, getrlimit(Resource::Fsize));
        let limit = if full { Rlimit { current: Some(0), ..ours } } else { ours };
        Ok(prlimit(Some(pid(broker)?), Resource::Fsize, limit).map(drop)?)
    }

    /// Only Linux can change another process's limits.
    #[cfg(not(target_os = "linux"))]
    pub fn fill_disk(&self, _: bool) -> Result<()> {
        bail!("filling a node's disk needs Linux")
    }

    /// Adds `lines` to a section of its settings, which must not set those keys already. They take
    /// effect when it next starts or reloads.
    pub fn configure(&self, section: &str, lines: &str) -> Result<()> {
        let (path, heading) = (self.site.folder().join("sealmq.toml"), format!("\n[{section}]\n"));
        let mut text = fs::read_to_string(&path)?;
        if !text.contains(&heading) {
            text.push_str(&heading);
        }
        Ok(fs::write(path, text.replacen(&heading, &format!("{heading}{lines}\n"), 1))?)
    }

    /// Restarts it with its uplink through another loopback port, such as a proxy's.
    pub fn reroute_uplink(&mut self, port: u16) -> Result<()> {
        self.restart_with("uplink", &format!("host = '127.0.0.1'\nport = {port}"))?;
        self.wait_for_uplink()
    }

    /// Restarts it as a client of the broker on a plain loopback port. `section` is `ward_broker`
    /// or `cloud_broker`.
    pub fn attach(&mut self, section: &str, port: u16) -> Result<()> {
        self.restart_with(section, &format!("url = 'mqtt://127.0.0.1:{port}'"))
    }

    /// Kills it, destroys its broker's log, and starts it again.
    pub fn lose_log(&mut self) -> Result<()> {
        self.kill()?;
        // A broker that has been killed may take a moment to let go of the folder.
        wait_for(|| fs::remove_dir_all(self.site.broker_folder()).ok())?;
        self.up()
    }

    /// The ids of its supervisor, vault and broker.
    pub fn processes(&self) -> Result<[u32; 3]> {
        let (supervisor, pids) = (
            self.supervisor.as_ref().context("the node is not running")?,
            self.site.status()?.pids,
        );
        Ok([supervisor.id(), pids.vault, pids.broker])
    }

    /// What it has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    /// Waits until its bridge is connected.
    pub fn wait_for_uplink(&self) -> Result<()> {
        let connected = || self.site.status().ok()?.broker.uplink.filter(|uplink| uplink.connected);
        wait_for(connected)
            .map(drop)
            .with_context(|| format!("the bridge did not connect:\n{}", self.log()))
    }

    fn restart_with(&mut self, section: &str, lines: &str) -> Result<()> {
        self.stop()?;
        self.configure(section, lines)?;
        self.up()
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.site.folder().with_file_name(name)
    }

    fn log_path(&self) -> PathBuf {
        self.site.folder().with_extension("log")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        drop(self.stop());
    }
}

/// A loopback port that is free now. It is below the range from which the system picks ports for
/// outgoing connections, so it stays free while a node restarts.
pub fn free_port() -> Result<u16> {
    // Sites that start side by side in this process must not be given the same one.
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..22_000).into());
    let mut ports = (0..100).map(|_| 10_000 + (NEXT.fetch_add(1, Relaxed) % 22_000) as u16);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).context("no port is free")
}

/// Sends a signal to a process that this one started.
pub fn signal(process: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(pid(process)?, signal)?)
}

/// Asks until `probe` gives something, for up to a minute.
pub fn wait_for<T>(mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(60) {
        match probe() {
            Some(found) => return Ok(found),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
    bail!("it did not happen within a minute")
}

fn pid(process: u32) -> Result<Pid> {
    Pid::from_raw(process as i32).context("no such process")
}
