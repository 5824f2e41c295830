//! Starting, restarting and ending the processes of a node.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const FIRST_WAIT: Duration = Duration::from_millis(20);
const STOP_PATIENCE: Duration = Duration::from_secs(10);
/// The rest of the environment may hold a key store's credentials, which no child needs.
const PASSED_ON: [&str; 5] =
    ["SEALMQ_LOG", "SEALMQ_LOG_FORMAT", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// The waits before restarts, which double while a process keeps dying.
pub(crate) struct Backoff {
    wait: Duration,
    longest: Duration,
    /// A process that has run this long counts as having recovered.
    stable: Duration,
}

impl Backoff {
    pub fn new(longest: Duration, stable: Duration) -> Self {
        Self { wait: FIRST_WAIT, longest, stable }
    }

    /// The wait after a run of this length.
    pub fn after(&mut self, ran: Duration) -> Duration {
        self.wait = if ran >= self.stable { FIRST_WAIT } else { self.longest.min(2 * self.wait) };
        self.wait
    }
}

pub(crate) fn command(program: &Path, json_logs: bool) -> Command {
    let mut command = Command::new(program);
    let kept = std::env::vars_os().filter(|(name, _)| PASSED_ON.iter().any(|kept| name == kept));
    command
        .env_clear()
        .envs(json_logs.then_some(("SEALMQ_LOG_FORMAT", "json")))
        .envs(kept)
        .stdout(Stdio::null());
    command
}

/// Waits for a child that has been told to stop, and kills it if it does not.
pub(crate) fn await_end(child: &mut Child) {
    let start = Instant::now();
    while matches!(child.try_wait(), Ok(None)) {
        if start.elapsed() > STOP_PATIENCE {
            drop(child.kill());
        }
        thread::sleep(Duration::from_millis(2));
    }
}
