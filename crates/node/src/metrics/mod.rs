//! `/metrics`, `/healthz` and `/readyz`. Nothing here names a topic, a device or an address.

mod http;
mod series;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Condvar, Mutex};
use sealmq_broker::AlarmKind;
pub(crate) use series::name;

use self::http::Response;
use crate::{Site, Status};

/// However many ask, the parts are asked no more often than this.
const FRESH: Duration = Duration::from_millis(500);
/// Parts that take longer count as not answering.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often each part has been restarted.
pub(crate) type Restarts = [AtomicU64; 2];

/// Asks the parts on a thread of its own, so that one that hangs holds up no answer.
struct Sampler {
    site: Site,
    latest: Mutex<Sample>,
    arrived: Condvar,
}

#[derive(Default)]
struct Sample {
    status: Option<Arc<Status>>,
    taken: Option<Instant>,
    asking: bool,
}

pub(crate) fn serve(site: &Site, address: SocketAddr, restarts: Arc<Restarts>) -> Result<()> {
    let listener = TcpListener::bind(address).map_err(|error| {
        anyhow!("cannot serve metrics on {address}: {error}\nhint: set another metrics_port under [operations]")
    })?;
    let sampler =
        Arc::new(Sampler { site: site.clone(), latest: Mutex::default(), arrived: Condvar::new() });
    let verdict = |problem: Option<&str>| match problem {
        None => Response::new("200 OK", "ok\n"),
        Some(problem) => Response::new("503 Service Unavailable", format!("{problem}\n")),
    };
    http::serve(listener, move |path| match path {
        "/metrics" => {
            Response::new("200 OK", series::render(sampler.status().as_deref(), &restarts))
        }
        "/healthz" => verdict(sampler.status().is_none().then_some(SILENT)),
        "/readyz" => verdict(hindrance(sampler.status().as_deref())),
        _ => Response::new("404 Not Found", "try /metrics, /healthz or /readyz\n"),
    });
    Ok(())
}

const SILENT: &str = "the broker or the vault does not answer";

/// Why the node cannot take readings now. It can with its uplink down.
fn hindrance(status: Option<&Status>) -> Option<&'static str> {
    let Some(Status { broker, .. }) = status else { return Some(SILENT) };
    let raised = |kind| broker.alarms.iter().any(|alarm| alarm.kind == kind);
    [
        (!broker.ready || !broker.vault_attached, "the broker has no vault"),
        (raised(AlarmKind::DiskFull), "the disk is full"),
        (raised(AlarmKind::QuotaFull), "the log is at its size limit"),
        (
            broker.ward.as_ref().is_some_and(|ward| !ward.connected),
            "the ward broker is not connected",
        ),
    ]
    .into_iter()
    .find_map(|(holds, why)| holds.then_some(why))
}

impl Sampler {
    fn status(self: &Arc<Self>) -> Option<Arc<Status>> {
        let mut latest = self.latest.lock();
        if !latest.asking && latest.taken.is_none_or(|taken| taken.elapsed() > FRESH) {
            let sampler = self.clone();
            latest.asking = thread::Builder::new().spawn(move || sampler.ask()).is_ok();
        }
        self.arrived.wait_while_for(&mut latest, |it| it.asking, PATIENCE);
        latest.status.clone().filter(|_| !latest.asking)
    }

    fn ask(&self) {
        let status = self.site.status().ok().map(Arc::new);
        *self.latest.lock() = Sample { status, taken: Some(Instant::now()), asking: false };
        self.arrived.notify_all();
    }
}
