//! What a node runs with, and changing that while it runs.

use std::io::Read;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sealmq_mqtt::Stock;
use sealmq_seal::Secret;
use sealmq_vault::OutsideTls;
use sealmq_vault::admin::Command;
use serde::{Deserialize, Serialize};

use super::Event;
use super::socket::{Asked, Request};
use crate::parts::{RELOADED, Start};
use crate::{Settings, Side, Site, StockSettings, channel, stock};

const TLS_LOOK: Duration = Duration::from_secs(1);
const BROKER_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: u64 = 4096;

/// What a reload did, by the keys of the settings.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reloaded {
    /// The changes that are now in effect.
    pub applied: Vec<String>,
    /// The changes that wait for the node's next start.
    pub need_restart: Vec<String>,
}

/// The settings, with the contents of every file that they name.
#[derive(Clone)]
pub(crate) struct Loaded {
    text: String,
    pub settings: Settings,
    stocks: [Option<Stock>; 2],
}

/// Has a thread of its own, since it waits for parts that the supervisor may have to restart.
pub(super) struct Reloader {
    site: Site,
    flags: [StockSettings; 2],
    current: Loaded,
    events: Sender<Event>,
}

impl Loaded {
    /// On a running node, `known` are the outside CAs that its identities have been told of.
    pub fn new(
        site: &Site,
        text: String,
        flags: &[StockSettings; 2],
        known: Option<&[Vec<u8>]>,
    ) -> Result<Self> {
        let mut settings = Settings::parse(&text)?;
        site.load_known_tls(&mut settings, known)?;
        let [ward, cloud] = Side::BOTH.map(|side| {
            let stock = site.load_stock(&settings, side)?;
            flags[side as usize].amend(stock, Path::new("")).with_context(|| format!("the {side}"))
        });
        Ok(Self { stocks: [ward?, cloud?], text, settings })
    }

    pub fn for_vault(&self, root: Secret) -> Start {
        let secrets = Some((root, self.settings.vault.outside_tls.clone()));
        Start { settings: self.text.clone(), secrets, stocks: [None, None] }
    }

    pub fn for_broker(&self) -> Start {
        Start { settings: self.text.clone(), secrets: None, stocks: self.stocks.clone() }
    }

    /// Where the node serves.
    pub fn describe(&self) -> String {
        let settings = &self.settings;
        let at = |port| SocketAddr::new(settings.listen, port);
        let listeners = [
            Some(format!("mutual TLS on {}", at(settings.vault.port))),
            settings.plain_port.map(|port| format!("plain on {}", at(port))),
            settings.web_address().map(|address| format!("dashboard on {address}")),
            settings.metrics.map(|address| format!("metrics on http://{address}/metrics")),
        ];
        let stocks = Side::BOTH.into_iter().zip(&self.stocks);
        let stocks =
            stocks.map(|(side, it)| Some(format!("{side} at {}", stock::url(it.as_ref()?))));
        listeners.into_iter().chain(stocks).flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Reloader {
    pub fn start(
        site: &Site,
        flags: [StockSettings; 2],
        current: Loaded,
        events: Sender<Event>,
    ) -> Sender<Asked> {
        let (requests, inbox) = mpsc::channel::<Asked>();
        let mut reloader = Self { site: site.clone(), flags, current, events };
        thread::spawn(move || {
            loop {
                match inbox.recv_timeout(TLS_LOOK) {
                    Ok((request, client)) => reloader.answer(request, client),
                    Err(RecvTimeoutError::Timeout) => reloader.look_at_tls(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        requests
    }

    /// Whoever asked may have gone.
    fn answer(&mut self, request: Request, client: Option<UnixStream>) {
        match request {
            Request::Stocks => {
                let stocks = self.current.stocks.clone().map(|it| it.map(stock::without_login));
                drop(client.map(|client| channel::send(&client, &stocks)));
            }
            Request::Reload => {
                let outcome = self.reload().map_err(|error| format!("{error:#}"));
                match &outcome {
                    Ok(Reloaded { applied, need_restart }) => tracing::info!(
                        applied = applied.join(" "),
                        need_restart = need_restart.join(" "),
                        "reloaded the settings"
                    ),
                    Err(error) => tracing::error!("the settings were not reloaded: {error}"),
                }
                drop(client.map(|client| channel::send(&client, &outcome)));
            }
        }
    }

    fn reload(&mut self) -> Result<Reloaded> {
        let revision = Settings::revise(&self.current.text, &self.site.read_settings()?.0)?;
        let known = Some(&*self.current.settings.vault.outside_tls.cas);
        let new = Loaded::new(&self.site, revision.text, &self.flags, known)?;
        let mut applied = revision.applied;
        // A password or a certificate may have changed in its own file.
        for side in Side::BOTH {
            let named = applied.iter().any(|key| key.starts_with(side.section()));
            if !named && new.stocks[side as usize] != self.current.stocks[side as usize] {
                applied.push(side.section().into());
            }
        }
        if let Err(error) = self.apply(&new) {
            drop(self.apply(&self.current));
            return Err(error);
        }
        self.current = new;
        Ok(Reloaded { applied, need_restart: revision.need_restart })
    }

    fn apply(&self, loaded: &Loaded) -> Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        // A part that restarts meanwhile is started with them.
        self.events.send(Event::Loaded(loaded.clone().into())).ok();
        self.events.send(Event::Reload(theirs)).ok();
        ours.set_read_timeout(Some(BROKER_PATIENCE))?;
        ours.set_write_timeout(Some(BROKER_PATIENCE))?;
        let mut answer = String::new();
        drop(channel::send(&ours, &loaded.for_broker()));
        drop((&ours).take(LONGEST_ANSWER).read_to_string(&mut answer));
        match &*answer {
            RELOADED => {
                self.site.admin(&Command::Reload(loaded.settings.vault.clone().into())).map(drop)
            }
            "" => bail!("the broker did not answer\nhint: see the node's log, and try again"),
            why => bail!("the broker refused them: {}", why.replace(char::is_control, " ")),
        }
    }

    /// Gives the vault the hospital's certificates whenever they change. Broken ones change nothing,
    /// and raise an alarm.
    fn look_at_tls(&mut self) {
        let Settings { tls, vault, .. } = &self.current.settings;
        let current = &vault.outside_tls;
        let latest = tls.load(self.site.folder(), &vault.host, Some(&current.cas));
        let latest = latest.unwrap_or_else(|error| {
            let problem =
                format!("{error:#}; the earlier certificates stay in use until that is mended");
            OutsideTls { problem: Some(problem), ..current.clone() }
        });
        if latest == *current {
            return;
        }
        let mut new = self.current.clone();
        new.settings.vault.outside_tls = latest.clone();
        self.events.send(Event::Loaded(new.clone().into())).ok();
        if self.site.admin(&Command::SetOutsideTls(latest)).is_ok() {
            self.current = new;
        }
    }
}
