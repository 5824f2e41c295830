//! `root-key`, and the flags that choose a store.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use sealmq_node::root_key::{Description, PIN_VARIABLE, Store, TokenKey};
use sealmq_node::sandbox;

use crate::shared::SiteFlag;

const DEFAULT_LABEL: &str = "sealmq-root";

#[derive(Subcommand)]
pub enum RootKey {
    /// Say where the root key is kept
    Show {
        #[command(flatten)]
        site: SiteFlag,
        /// Also check that it unwraps now, as the next start needs it to
        #[arg(long)]
        check: bool,
    },
    /// Keep the root key somewhere else; the node may be running
    Move {
        #[command(flatten)]
        site: SiteFlag,
        /// The new store
        #[arg(long, value_name = "STORE", ignore_case = true)]
        to: Kind,
        #[command(flatten)]
        details: Details,
    },
}

/// The flags of a command that makes a node.
#[derive(Args)]
pub struct StoreFlags {
    /// Where to keep the root key
    #[arg(long, value_name = "STORE", default_value = "file", ignore_case = true)]
    root_key: Kind,
    #[command(flatten)]
    details: Details,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// In the node's folder, unwrapped
    File,
    /// Wrapped by AWS KMS
    Kms,
    /// Wrapped by a PKCS#11 token
    Pkcs11,
}

#[derive(Args)]
pub struct Details {
    /// For kms: a symmetric key's ARN, id or alias/NAME
    #[arg(long, value_name = "KEY")]
    kms_key: Option<String>,
    /// For pkcs11: the path of the token's library
    #[arg(long, value_name = "FILE")]
    pkcs11_module: Option<PathBuf>,
    /// For pkcs11: the token's label
    #[arg(long, value_name = "LABEL")]
    pkcs11_token: Option<String>,
    /// For pkcs11: the label of an AES key, which is made if absent [default: sealmq-root]
    #[arg(long, value_name = "LABEL")]
    pkcs11_key: Option<String>,
    /// For pkcs11: a file with the PIN, read at each start [default: $SEALMQ_PKCS11_PIN]
    #[arg(long, value_name = "FILE")]
    pkcs11_pin_file: Option<PathBuf>,
}

impl RootKey {
    pub fn run(self) -> Result<()> {
        sandbox::hide_memory()?;
        match self {
            Self::Show { site, check } => {
                let site = site.open()?;
                describe(&site.root_key()?);
                if check {
                    site.check_root_key()?;
                    println!("it unwraps");
                }
            }
            Self::Move { site, to, details } => {
                let (site, to) = (site.open()?, details.store(to, "--to")?);
                let was_bare = site.root_key()?.store == Store::File;
                describe(&site.move_root_key(&to)?);
                if was_bare && to != Store::File {
                    eprintln!(
                        "note: the key itself is unchanged, and the old file may survive in the \
                         disk's free space, in snapshots and in copies of the folder"
                    );
                }
            }
        }
        Ok(())
    }
}

impl StoreFlags {
    pub fn store(self) -> Result<Store> {
        self.details.store(self.root_key, "--root-key")
    }
}

impl Details {
    /// A flag for another store is refused: ignoring it could leave a key bare that was to be wrapped.
    fn store(self, kind: Kind, flag: &str) -> Result<Store> {
        let Self { kms_key, pkcs11_module, pkcs11_token, pkcs11_key, pkcs11_pin_file } = self;
        let for_token = pkcs11_module.is_some()
            || pkcs11_token.is_some()
            || pkcs11_key.is_some()
            || pkcs11_pin_file.is_some();
        ensure!(
            kind == Kind::Kms || kms_key.is_none(),
            "--kms-key is for another store\nhint: use `{flag} kms`, or leave it out"
        );
        ensure!(
            kind == Kind::Pkcs11 || !for_token,
            "the --pkcs11 flags are for another store\nhint: use `{flag} pkcs11`, or leave them out"
        );
        Ok(match kind {
            Kind::File => Store::File,
            Kind::Kms => {
                Store::Kms(kms_key.context("no KMS key is named\nhint: add --kms-key ARN")?)
            }
            Kind::Pkcs11 => {
                let (module, token) = pkcs11_module.zip(pkcs11_token).context(
                    "no token is named\nhint: give both --pkcs11-module FILE and --pkcs11-token LABEL",
                )?;
                let label = pkcs11_key.unwrap_or_else(|| DEFAULT_LABEL.into());
                Store::Pkcs11(TokenKey { module, token, label, pin_file: pkcs11_pin_file })
            }
        })
    }
}

pub fn describe(Description { store, owner }: &Description) {
    println!("the root key is {store}");
    if let Store::Pkcs11(TokenKey { module, pin_file, .. }) = store {
        let pin = pin_file.as_ref().map_or(PIN_VARIABLE.into(), |file| file.display().to_string());
        println!("module: {}\nPIN: from {pin}", module.display());
    }
    for (name, value) in owner.iter().flat_map(|owner| owner.context()) {
        println!("bound to: {name}={value}");
    }
}
