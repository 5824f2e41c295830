//! Commands that fit sealmq to other programs.

mod proxy;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

#[derive(Subcommand)]
pub enum Commands {
    /// Seal and open for unmodified MQTT clients on this machine
    Proxy(Box<proxy::Proxy>),
    /// Print a shell's completion script
    Completions {
        /// Which shell
        shell: Shell,
    },
    /// Print the manual page; read it with `sealmq man | man -l -`
    Man {
        /// Write it, and a page for each command, into this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

impl Commands {
    pub fn run(self) -> Result<()> {
        let (mut command, mut text) = (crate::Cli::command().disable_help_subcommand(true), vec![]);
        match self {
            Self::Proxy(proxy) => return proxy.run(),
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut command, "sealmq", &mut text)
            }
            Self::Man { out: None } => clap_mangen::Man::new(command).render(&mut text)?,
            Self::Man { out: Some(folder) } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(command, &folder))
                .with_context(|| format!("cannot write to {}", folder.display()))?,
        }
        Ok(std::io::stdout().write_all(&text)?)
    }
}
