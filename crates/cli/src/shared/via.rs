//! Whether a new device or reader goes through a stock broker.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use sealmq_mqtt::Stock;
use sealmq_node::Site;

use super::BrokerFlags;

#[derive(Args)]
pub struct Via {
    /// Connect to the node itself, even if it has a stock broker
    #[arg(long, conflicts_with = "BrokerFlags")]
    direct: bool,
    #[command(flatten)]
    broker: BrokerFlags,
}

impl Via {
    /// The stock broker of its `home`, if that is at hand, as the flags amend it. A password's user
    /// is `name` by default.
    pub fn stock(
        &self,
        home: Option<&Site>,
        reader: bool,
        name: Option<&str>,
    ) -> Result<Option<Stock>> {
        if self.direct {
            return Ok(None);
        }
        let mut flags = self.broker.settings();
        if flags.password.is_some() || flags.password_file.is_some() {
            flags.username = flags.username.or(name.map(Into::into));
        }
        flags.amend(home.map(|site| site.stock_for(reader)).transpose()?.flatten(), Path::new(""))
    }
}

/// What to tell the user about a new identity's stock broker.
pub fn describe(stock: &Stock) -> String {
    let login = match stock.username.is_some() || !stock.chain.is_empty() {
        true => "",
        false => "; if that needs a login, give `pub` or `sub` -u and -P, or --cert and --key",
    };
    format!("the way to the node is the broker at {}{login}", sealmq_node::stock_url(stock))
}
