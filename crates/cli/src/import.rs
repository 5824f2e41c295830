//! `device import`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use sealmq_client::Identity;
use sealmq_node::Newcomer;
use sealmq_signals::rows;
use sealmq_vault::admin::Denied;

use crate::device_list::{self, Entry};
use crate::shared::SiteFlag;
use crate::shared::via::{self, Via};

#[derive(Args)]
pub struct Import {
    /// A CSV file with the columns `name`, `topic` and, if wanted, `suite`
    file: PathBuf,
    #[command(flatten)]
    site: SiteFlag,
    /// Where to write an identity folder for each device, under its name
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// On the authority: add them for this gateway, whose own administrator then sees no token
    #[arg(long, value_name = "NAME")]
    gateway: Option<String>,
    #[command(flatten)]
    via: Via,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let (site, file, out) = (self.site.open()?, self.file.display(), self.out.display());
        let bytes = rows::read(&self.file, device_list::MAX_MB).map_err(|error| {
            anyhow!("cannot read {file}: {error}\nhint: give the device list's CSV file")
        })?;
        let entries = device_list::parse(&bytes).map_err(|error| anyhow!("{file}: {error}"))?;
        let newcomer = |Entry { member, .. }: &Entry| Newcomer {
            out: self.out.join(&member.name),
            member: member.clone(),
            preshared: false,
        };
        let stock = self.via.stock(self.gateway.is_none().then_some(&site), false, None)?;
        let added = site.add_for(self.gateway.as_deref(), entries.iter().map(newcomer).collect());
        added.map_err(|error| {
            let Some(Denied::Entry(index, why)) = error.downcast_ref() else { return error };
            anyhow!("{file}: {}", device_list::at(entries[*index].line, why, device_list::CORRECT))
        })?;
        let devices = if entries.len() == 1 { "device" } else { "devices" };
        println!("added {} {devices}; keep each folder in {out} secret", entries.len());
        if let Some(stock) = &stock {
            let mut folders = entries.iter().map(|entry| self.out.join(&entry.member.name));
            folders.try_for_each(|folder| Identity::set_stock(&folder, stock))?;
            println!("{}", via::describe(stock));
        }
        println!("next: move each folder to its device");
        Ok(())
    }
}
