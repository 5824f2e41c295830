//! The supervisor's socket, and the commands that use it. The broker cannot reach it.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use sealmq_mqtt::Stock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Reloaded;
use crate::site::NODE_SOCKET;
use crate::{Side, Site, channel};

const CLIENT_PATIENCE: Duration = Duration::from_secs(2);
/// Longer than a reload can wait for both parts, and then to undo itself.
const ANSWER_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The reply is a `Result<Reloaded, String>`.
    Reload,
    /// The reply is the ward's and the cloud's stock brokers, without the node's logins.
    Stocks,
}

/// A request, and where to answer it.
pub(super) type Asked = (Request, Option<UnixStream>);

pub(super) fn serve(site: &Site, requests: Sender<Asked>) -> Result<()> {
    let listener = site.listen(NODE_SOCKET)?;
    let read = |client: UnixStream| {
        client.set_read_timeout(Some(CLIENT_PATIENCE)).ok()?;
        client.set_write_timeout(Some(CLIENT_PATIENCE)).ok()?;
        Some((channel::receive(&client).ok()?, Some(client)))
    };
    thread::spawn(move || {
        // A lack of file descriptors passes.
        let clients = listener.incoming().filter_map(|client| {
            client.inspect_err(|_| thread::sleep(CLIENT_PATIENCE)).ok().and_then(read)
        });
        clients.for_each(|asked| drop(requests.send(asked)));
    });
    Ok(())
}

impl Site {
    /// Has the running node read its settings again. If they are broken, nothing changes.
    pub fn reload(&self) -> Result<Reloaded> {
        let supervisor = self.connect(NODE_SOCKET).map_err(|_| self.not_running())?;
        let outcome: Result<Reloaded, String> = ask(&supervisor, &Request::Reload)?;
        outcome.map_err(|error| anyhow!("the node keeps its earlier settings: {error}"))
    }

    /// The stock broker that the node uses on this side, or if it is stopped will use, with nothing
    /// of its own login there.
    pub fn stock(&self, side: Side) -> Result<Option<Stock>> {
        match self.connect(NODE_SOCKET) {
            Ok(supervisor) => {
                let mut stocks: [Option<Stock>; 2] = ask(&supervisor, &Request::Stocks)?;
                Ok(stocks[side as usize].take())
            }
            Err(_) => side.of(&self.settings()?).without_login().amend(None, self.folder()),
        }
    }
}

fn ask<T: DeserializeOwned>(supervisor: &UnixStream, request: &Request) -> Result<T> {
    supervisor.set_read_timeout(Some(ANSWER_PATIENCE))?;
    channel::ask(supervisor, request)
        .map_err(|error| anyhow!("the node did not answer: {error}\nhint: see the node's log"))
}
