//! The key under which the vault's records rest, kept in a file, in AWS KMS or on a PKCS#11 token.
//!
//! `sealmq up` unwraps it once and hands it to each vault that it starts, so a running node does
//! not depend on the store. Neither the vault nor the broker can open the file.

#[cfg_attr(not(feature = "kms"), path = "no_kms.rs")]
mod kms;
pub(crate) mod optee;
mod pkcs11;

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use optee::check_optee;
pub use pkcs11::{PIN_VARIABLE, TokenKey};
use sealmq_seal::Secret;
use sealmq_seal::sign::digest;
use sealmq_store::{Folder, read_whole, replace_whole};
use sealmq_vault::admin::{Answer, Command};
use sealmq_wire::versioned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::Site;
use crate::site::{SETTINGS, hold};

pub(crate) const FILE: &str = "root-key";

/// Where a root key is kept.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Store {
    /// In the site's folder, as it is.
    #[default]
    File,
    /// Wrapped by the symmetric AWS KMS key with this ARN, id or `alias/NAME`.
    Kms(String),
    /// Wrapped by an AES key on a token.
    Pkcs11(TokenKey),
    /// In OP-TEE's secure storage, with the whole vault. Only a new node can be made so.
    Optee,
}

/// The node that a wrap was made for. The wrap opens under no other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The authority's fingerprint, in hex.
    pub site: String,
    /// The node's name.
    pub node: String,
}

/// What a site's `root-key` file says, apart from the key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    /// Where the key is kept.
    pub store: Store,
    /// What its wrap is bound to, if it is wrapped.
    pub owner: Option<Owner>,
}

impl Site {
    /// Says where the root key is kept, without asking the store.
    pub fn root_key(&self) -> Result<Description> {
        Ok(Stored::read(self)?.describe())
    }

    /// Checks that the store would give up the root key now, as the next start needs it to.
    pub fn check_root_key(&self) -> Result<()> {
        load(self).map(drop)
    }

    /// Moves the root key, whether or not the node is running. After an error it is where it was.
    pub fn move_root_key(&self, to: &Store) -> Result<Description> {
        // Two moves would share one temporary file. A running node holds the folder's own lock.
        let _turn = hold(&self.folder().join(SETTINGS))?;
        ensure!(
            *to != Store::Optee && self.root_key()?.store != Store::Optee,
            "a root key moves neither into OP-TEE nor out of it\nhint: make a new node, and revoke this one"
        );
        let key = load(self)?;
        store(self, &key, to, Owner::of(self.admin(&Command::Status)?)?)?;
        self.root_key()
    }
}

impl Owner {
    /// The pairs that AWS KMS authenticates with the wrap, and that an IAM policy can test.
    pub fn context(&self) -> [(&'static str, &str); 2] {
        [("sealmq:site", &self.site), ("sealmq:node", &self.node)]
    }

    /// Reads the answer to [`Command::Status`].
    pub(crate) fn of(answer: Answer) -> Result<Self> {
        let Answer::Status(status) = answer else { bail!("the vault gave no status") };
        Ok(Self { site: status.site, node: status.node })
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File => write!(f, "in the file `{FILE}`, unwrapped"),
            Self::Optee => write!(f, "in OP-TEE's secure storage, which it never leaves"),
            Self::Kms(key) => write!(f, "wrapped by the AWS KMS key {key}"),
            Self::Pkcs11(TokenKey { token, label, .. }) => {
                write!(f, "wrapped by the key `{label}` on the PKCS#11 token `{token}`")
            }
        }
    }
}

/// Replaces the `root-key` file, but only with contents that have been seen to give `key` back.
pub(crate) fn store(site: &Site, key: &Secret, store: &Store, owner: Owner) -> Result<()> {
    let stored = Stored::wrap(key, store, owner).context("cannot wrap the root key")?;
    let bytes = Zeroizing::new(versioned::encode(&stored));
    let opened = versioned::decode::<Stored>(&bytes)?.open();
    ensure!(
        opened.context("the root key's new wrap does not open")?.expose() == key.expose(),
        "the root key's new wrap opens to another key\nhint: this store is faulty; use another"
    );
    replace_whole(&Folder::open(site.folder())?, FILE, &bytes).map_err(|error| {
        let path = site.folder().join(FILE);
        anyhow!("cannot write {}: {error}\nhint: check the disk's space", path.display())
    })
}

/// The root key or, for a vault in OP-TEE, its name there.
pub(crate) fn load(site: &Site) -> Result<Secret> {
    let stored = Stored::read(site)?;
    site.check_backend(matches!(stored, Stored::Optee(_)))?;
    stored.open().context("cannot unwrap the root key")
}

pub(crate) fn derive(root: &Secret, purpose: &str) -> Secret {
    let input =
        Zeroizing::new([b"sealmq/1 derived\0", &root.expose()[..], purpose.as_bytes()].concat());
    // Hashed twice, so that one purpose's key cannot be extended into a longer purpose's.
    Secret::from_bytes(digest(&*Zeroizing::new(digest(&input))))
}

/// The file's contents. New variants go last.
#[derive(Serialize, Deserialize)]
enum Stored {
    File(Secret),
    Kms { arn: String, owner: Owner, wrap: Vec<u8> },
    Pkcs11 { key: TokenKey, owner: Owner, wrap: pkcs11::Wrap },
    Optee(Secret),
}

impl Stored {
    fn read(site: &Site) -> Result<Self> {
        let read = || {
            let bytes = read_whole(&Folder::open(site.folder())?, FILE)?;
            anyhow::Ok(versioned::decode(&Zeroizing::new(bytes.context("it is missing")?))?)
        };
        read().map_err(|error| {
            anyhow!(
                "cannot read {}: {error}\nhint: run this as the user that owns it; if it is lost \
                 or damaged, use `sealmq restore`",
                site.folder().join(FILE).display()
            )
        })
    }

    fn wrap(root: &Secret, store: &Store, owner: Owner) -> Result<Self> {
        Ok(match store {
            Store::File => Self::File(root.clone()),
            Store::Optee => Self::Optee(root.clone()),
            Store::Kms(key) => {
                let (arn, wrap) = kms::wrap(key, &owner, root)?;
                Self::Kms { arn, owner, wrap }
            }
            Store::Pkcs11(key) => {
                let key = key.absolute()?;
                Self::Pkcs11 { wrap: key.wrap(&owner, root)?, key, owner }
            }
        })
    }

    fn open(self) -> Result<Secret> {
        let bytes = match self {
            Self::File(root) | Self::Optee(root) => return Ok(root),
            Self::Kms { arn, owner, wrap } => kms::unwrap(&arn, &owner, wrap)?,
            Self::Pkcs11 { key, owner, wrap } => key.unwrap(&owner, wrap)?,
        };
        let bytes = bytes[..].try_into().ok();
        bytes.map(Secret::from_bytes).context("the wrap holds no key\nhint: use `sealmq restore`")
    }

    fn describe(self) -> Description {
        let (store, owner) = match self {
            Self::File(_) => (Store::File, None),
            Self::Optee(_) => (Store::Optee, None),
            Self::Kms { arn, owner, .. } => (Store::Kms(arn), Some(owner)),
            Self::Pkcs11 { key, owner, .. } => (Store::Pkcs11(key), Some(owner)),
        };
        Description { store, owner }
    }
}
