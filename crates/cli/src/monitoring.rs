//! The monitor's commands.

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Commands {}

impl Commands {
    pub fn run(self) -> Result<()> {
        match self {}
    }
}
