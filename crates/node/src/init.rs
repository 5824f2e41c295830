//! Making a node: a new site's authority, or a gateway that joins one.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use sealmq_client::sans_io::Enrolment;
use sealmq_client::{Address, Credentials, Identity};
use sealmq_seal::enrol::Token;
use sealmq_seal::{OsRandom, Secret};
use sealmq_store::{Folder, read_whole, replace_whole};
use sealmq_tee::Start;
use sealmq_vault::admin::{Command, Denied};
use sealmq_vault::{Backend, Founding, Vault};
use sealmq_wire::versioned;

use crate::root_key::{self, Owner, Store, optee};
use crate::storage::Storage;
use crate::{Settings, Site, StockSettings, handover};

/// Holds a joining gateway's keys until its vault does, so that a failed join can be tried again.
const JOINING: &str = "joining";
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

/// What `sealmq init` is told. Whatever is left out keeps its default.
#[derive(Debug, Clone, Default)]
pub struct Init {
    /// The authority's name. A gateway has the name that it was added under.
    pub name: Option<String>,
    /// The host name or address at which others will reach the node.
    pub host: Option<String>,
    /// Ports, by their keys in the settings.
    pub ports: Vec<(&'static str, u16)>,
    /// The file from `sealmq gateway add`.
    pub join: Option<PathBuf>,
    /// Where to keep the root key. Unless that is a file, the key is never written to disk.
    /// [`Store::Optee`] puts the whole vault there.
    pub root_key: Store,
    /// The stock broker between the site's nodes, if any. A gateway joins through it.
    pub cloud: StockSettings,
}

impl Init {
    /// Makes the node's folder, keys and settings.
    pub fn run(self, folder: &Path) -> Result<Site> {
        let ports = self.ports.iter().map(|&(key, port)| (key, i64::from(port).into()));
        let host = self.host.map(|host| ("host", host.into()));
        let in_optee = self.root_key == Store::Optee;
        let backend = in_optee.then(|| ("backend", "optee".into()));
        let address =
            Address { stock: self.cloud.amend(None, Path::new(""))?, ..Address::default() };
        let text = Settings::template(
            &ports.chain(host).chain(backend).chain(self.cloud.cloud_keys()?).collect::<Vec<_>>(),
        );
        let settings = Settings::parse(&text)?;
        let name = self.name.unwrap_or_else(|| "authority".into());
        Denied::check_name(&name)?;
        let token = self.join.as_deref().map(handover::read_join_file).transpose()?;

        let joining = folder.join(JOINING);
        let site = Site::make(folder, &[JOINING], |site| {
            let (root, mut vault) = if in_optee {
                found_in_optee(&joining, token, &address, name, settings.vault)?
            } else {
                let founding = match token {
                    None => Founding::Authority { name },
                    Some(token) => join(&joining, token, &address)?,
                };
                let root = Secret::generate(&mut OsRandom);
                let storage = Storage::open(&site.vault_folder(), true)?;
                (
                    root.clone(),
                    Box::new(Vault::create(storage, root, settings.vault, founding)?) as _,
                )
            };
            let owner = Owner::of(vault.admin(Command::Status)??)?;
            root_key::store(site, &root, &self.root_key, owner)?;
            Ok(text)
        })?;
        if joining.exists() {
            fs::remove_dir_all(joining)?;
        }
        Ok(site)
    }
}

/// The keys are made inside, so a gateway's claim and its welcome are only carried here. Gives the
/// vault's name in secure storage.
fn found_in_optee(
    joining: &Path,
    token: Option<Token>,
    address: &Address,
    name: String,
    settings: sealmq_vault::Settings,
) -> Result<(Secret, Box<dyn Backend>)> {
    optee::check_optee()?;
    let mut handle = Secret::generate(&mut OsRandom);
    if let Some(token) = &token {
        let (attempts, attempt) =
            (Folder::open(joining)?, format!("optee-{}", token.membership.id));
        match read_whole(&attempts, &attempt)? {
            Some(earlier) => handle = versioned::decode(&earlier)?,
            None => replace_whole(&attempts, &attempt, &versioned::encode(&handle))?,
        }
    }
    let mut vault = optee::session(handle.clone())?;
    let start = match token {
        None => Start::Authority(name),
        Some(token) => {
            let request = vault.claim(&token)?;
            Start::Welcome(Enrolment::carry(&token, &request, address, JOIN_PATIENCE)?)
        }
    };
    vault.start(settings, start)?;
    Ok((handle, Box::new(vault)))
}

fn join(joining: &Path, token: Token, address: &Address) -> Result<Founding> {
    let attempt = joining.join(token.membership.id.to_string());
    if !Identity::exists(&attempt) {
        Identity::invite(&attempt, token)?;
    }
    let identity = Identity::open(&attempt, address, JOIN_PATIENCE)?;
    let Credentials { membership, keyring, card, policy, .. } = identity.credentials().clone();
    let policy = policy.context("the node sent no policy")?;
    Ok(Founding::Gateway { membership: Box::new(membership), keyring, card, policy })
}
