//! Keeps the monitor running beside a node. Nothing that happens to it stops the node.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::process::{self, Backoff};
use crate::Site;

/// A monitor that cannot start, as when its port is taken, is tried this often at the least.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const STABLE: Duration = Duration::from_secs(10);
const LOOK: Duration = Duration::from_millis(100);

/// Dropping it stops the monitor.
pub(crate) struct Monitor {
    stop: Sender<()>,
    keeper: Option<JoinHandle<()>>,
}

impl Monitor {
    pub fn start(site: &Site, mut command: Command) -> Self {
        command.args(["monitor", "--until-stdin-closes", "--site"]).arg(site.folder());
        command.stdin(Stdio::piped());
        let (stop, stopped) = mpsc::channel();
        Self { stop, keeper: Some(thread::spawn(move || keep(command, &stopped))) }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        drop(self.keeper.take().map(JoinHandle::join));
    }
}

fn keep(mut command: Command, stopped: &Receiver<()>) {
    let goes_on = |wait| stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
    let mut backoff = Backoff::new(LONGEST_WAIT, STABLE);
    loop {
        let since = Instant::now();
        let Some(how) = command
            .spawn()
            .map_or_else(|error| Some(error.to_string()), |child| watch(child, || goes_on(LOOK)))
        else {
            return;
        };
        // Ctrl-C reaches the monitor too, and its end is then no news.
        if !goes_on(LOOK) {
            return;
        }
        tracing::error!("the monitor ended ({how}); restarting it, while readings go on");
        if !goes_on(backoff.after(since.elapsed())) {
            return;
        }
    }
}

/// How the monitor ended, unless it was told to.
fn watch(mut child: Child, goes_on: impl Fn() -> bool) -> Option<String> {
    while goes_on() {
        if let Some(end) = child.try_wait().transpose() {
            return Some(end.map_or_else(|error| error.to_string(), |status| status.to_string()));
        }
    }
    drop(child.stdin.take());
    process::await_end(&mut child);
    None
}
