//! Commands for running a site from day to day.

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Commands {}

impl Commands {
    pub fn run(self) -> Result<()> {
        match self {}
    }
}
