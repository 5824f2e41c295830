//! `monitor`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use sealmq_monitor::{Monitor, Options, Subscription};
use signal_hook::consts::SIGHUP;

use super::site::Node;
use super::{StoreFlags, operator};
use crate::serving;
use crate::shared::{self, IdentityFlags};

const PORT: u16 = 8443;
/// It says that it is ready once it reads, or after this long, since the page then says why not.
const READY_WITHIN: Duration = Duration::from_secs(20);

#[derive(Args)]
#[command(mut_arg("identity", |arg| {
    let arg = arg.required(false).default_value(".").hide_default_value(true);
    arg.required_unless_present("site").conflicts_with("site").help("A reader's folder, to run alone")
}))]
pub struct Serve {
    #[command(flatten)]
    store: StoreFlags,
    /// The dashboard's port; 0 is any free one [default: the site's web port, or 8443]
    #[arg(long, value_name = "PORT")]
    web_port: Option<u16>,
    /// The name by which browsers reach it, if it is to serve beyond loopback [default: the site's host]
    #[arg(long, value_name = "HOST")]
    web_host: Option<String>,
    /// The address to listen on [default: the site's, or all if there is a --web-host]
    #[arg(long, value_name = "ADDRESS")]
    web_listen: Option<IpAddr>,
    /// What to read; may be repeated [default: all that it may]
    #[arg(short, long, value_name = "FILTER")]
    topic: Vec<String>,
    /// Also stop when standard input ends, as when the program that started this one has died
    #[arg(long)]
    until_stdin_closes: bool,
    #[command(flatten)]
    reader: IdentityFlags,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        serving::prepare();
        sealmq_node::sandbox::hide_memory()?;
        let interrupted = shared::interrupted()?;
        signal_hook::flag::register(SIGHUP, Arc::<AtomicBool>::default())?;
        if self.until_stdin_closes {
            serving::stop_when_stdin_closes();
        }
        let (monitor, start, mut ready) = (Monitor::start(self.options()?)?, Instant::now(), false);
        tracing::info!(
            "the dashboard's certificate has the SHA-256 fingerprint {}",
            monitor.fingerprint()
        );
        if monitor.store().users(&operator())?.is_empty() {
            let (flag, folder) = self
                .store
                .site
                .as_deref()
                .map_or(("data", monitor.store().folder()), |it| ("site", it));
            tracing::warn!(
                "nobody can sign in yet; run `sealmq user add NAME --role clinician --ward '*' --{flag} {}`",
                folder.display()
            );
        }
        while !interrupted.load(Ordering::Relaxed) {
            ensure!(monitor.is_sound(), "a part of the monitor has failed\nhint: start it again");
            if !ready && (monitor.is_reading() || start.elapsed() > READY_WITHIN) {
                serving::say_ready(&format!("dashboard on {}", monitor.address()));
                ready = true;
            }
            std::thread::sleep(Duration::from_millis(if ready { 100 } else { 10 }));
        }
        Ok(())
    }

    fn options(&self) -> Result<Options> {
        let (site, topics) = (self.store.site()?, self.topic.clone());
        for filter in &topics {
            let checked = sealmq_wire::topic::check_filter(filter);
            checked.map_err(|error| sealmq_client::Error::Topic(filter.clone(), error))?;
        }
        let identity = self.reader.identity.clone();
        if site.is_none() && !sealmq_client::Identity::exists(&identity) {
            return Err(sealmq_client::Error::NoIdentity(identity).into());
        }
        let settings = site.as_ref().map(|site| site.settings()).transpose()?;
        let loopback = (Ipv4Addr::LOCALHOST.to_string(), IpAddr::from(Ipv4Addr::LOCALHOST));
        let (host, listen) = match (self.web_host.clone(), &settings) {
            (Some(host), _) => (host, Ipv4Addr::UNSPECIFIED.into()),
            (None, Some(settings)) => (settings.vault.host.clone(), settings.listen),
            (None, None) => loopback,
        };
        let port = self.web_port.or(settings.and_then(|it| it.web_port)).unwrap_or(PORT);
        let (listen, store) =
            (SocketAddr::new(self.web_listen.unwrap_or(listen), port), self.store.open_or_make()?);
        Ok(match site {
            Some(site) => {
                let node = Node { site, folder: store.folder().into() };
                let source = node.clone().source(store.identity_key(), topics);
                Options { store, listen, host, source, administration: Some(Box::new(node)) }
            }
            None => {
                let address = self.reader.route()?;
                let source = Box::new(move || {
                    let (identity, address, topics) =
                        (identity.clone(), address.clone(), topics.clone());
                    Ok(Subscription { identity, address, topics, lock: None })
                });
                Options { store, listen, host, source, administration: None }
            }
        })
    }
}
