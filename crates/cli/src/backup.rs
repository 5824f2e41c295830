//! `backup` and `restore`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use sealmq_node::{Passphrase, sandbox};
use zeroize::Zeroizing;

use crate::root_key::{self, StoreFlags};
use crate::shared::{self, SiteFlag};

const PASSPHRASE_VARIABLE: &str = "SEALMQ_BACKUP_PASSPHRASE";

#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    site: SiteFlag,
    /// A new file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    passphrase: PassphraseFlag,
}

#[derive(Args)]
pub struct Restore {
    /// The file from `sealmq backup`
    file: PathBuf,
    #[command(flatten)]
    site: SiteFlag,
    /// The name or address of the new machine; the certificate keeps the old one too
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    passphrase: PassphraseFlag,
    #[command(flatten)]
    root_key: StoreFlags,
}

#[derive(Args)]
struct PassphraseFlag {
    /// A file with the passphrase [default: $SEALMQ_BACKUP_PASSPHRASE, or else a prompt]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        sandbox::hide_memory()?;
        let site = self.site.open()?;
        // A slip of the finger would otherwise be found only on the day of the restore.
        let passphrase = self.passphrase.read(&["Passphrase: ", "Again: "])?;
        let summary = site.backup(&self.out, &passphrase)?;
        let (out, log) = (self.out.display(), shared::size(summary.log_bytes));
        println!("wrote {out}: settings, root key, {} records and {log} of log", summary.records);
        println!("with its passphrase it opens everything that this node can; keep the two apart");
        if !summary.left_out.is_empty() {
            eprintln!("note: not the node's, so not copied: {}", summary.left_out.join(", "));
        }
        Ok(())
    }
}

impl Restore {
    pub fn run(self) -> Result<()> {
        sandbox::hide_memory()?;
        let restore = sealmq_node::backup::Restore {
            root_key: self.root_key.store()?,
            passphrase: self.passphrase.read(&["Passphrase: "])?,
            file: self.file,
            host: self.host,
        };
        let (site, folder) = (restore.run(&self.site.site)?, self.site.site.display());
        println!("restored the node in {folder}, as {}", site.settings()?.vault.host);
        root_key::describe(&site.root_key()?);
        println!("next: stop the old node for good, then run sealmq up --site {folder}");
        Ok(())
    }
}

impl PassphraseFlag {
    fn read(&self, prompts: &[&str]) -> Result<Passphrase> {
        if let Some(file) = &self.passphrase_file {
            return Passphrase::from_file(file, "passphrase");
        }
        if let Some(passphrase) = Passphrase::from_variable(PASSPHRASE_VARIABLE) {
            return Ok(passphrase);
        }
        ensure!(
            std::io::stdin().is_terminal(),
            "there is no passphrase, and no terminal to ask on\nhint: use --passphrase-file, or \
             set {PASSPHRASE_VARIABLE}"
        );
        let typed = prompts.iter().map(|ask| rpassword::prompt_password(ask).map(Zeroizing::new));
        let typed = typed.collect::<Result<Vec<_>, _>>()?;
        ensure!(typed.iter().all(|it| *it == typed[0]), "the passphrases differ\nhint: try again");
        Ok(Passphrase::new(&typed[0]))
    }
}
