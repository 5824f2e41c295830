//! Adding identities, and writing what each needs to its folder or file.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pem::Pem;
use sealmq_client::{Credentials, Identity};
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::{Keyring, Token};
use sealmq_seal::{OsRandom, Secret};
use sealmq_store::Folder;
use sealmq_vault::admin::{Answer, Command, Issued, NewMember};
use sealmq_wire::access::Role;
use sealmq_wire::policy::PublicKeys;
use sealmq_wire::versioned;

use crate::Site;

/// Each folder is synced three times. The disk commits those of many threads together.
const WRITERS: usize = 16;
const JOIN_LABEL: &str = "SEALMQ GATEWAY TOKEN";

/// An identity to add, and where to put what it needs.
#[derive(Debug, Clone)]
pub struct Newcomer {
    /// Its name and rights.
    pub member: NewMember,
    /// Whether a device is given its keys and a pre-shared secret now, in place of a token.
    pub preshared: bool,
    /// A new folder, or for a gateway a new file.
    pub out: PathBuf,
}

impl Site {
    /// Adds all of `newcomers` or none. If one is at fault, the error is a
    /// [`Denied::Entry`](sealmq_vault::admin::Denied::Entry) with its place.
    pub fn add(&self, newcomers: Vec<Newcomer>) -> Result<()> {
        self.add_for(None, newcomers)
    }

    /// Like [`add`](Self::add). With a `gateway`, they will connect to that, and this node must be
    /// the authority.
    pub fn add_for(&self, gateway: Option<&str>, mut newcomers: Vec<Newcomer>) -> Result<()> {
        // A token is shown once, so find out now if there is nowhere to put it.
        newcomers
            .iter()
            .try_for_each(|newcomer| check_vacant(&newcomer.out, newcomer.member.role))?;
        let keyrings: Vec<_> = newcomers.iter_mut().map(make_keys).collect();
        let members = newcomers.iter().map(|newcomer| newcomer.member.clone()).collect();
        let command = match gateway {
            Some(gateway) => Command::AddAt(gateway.into(), members),
            None => Command::Add(members),
        };
        let Answer::Added(issued) = self.admin(&command)? else {
            bail!("the vault gave no tokens")
        };
        let work = Mutex::new(newcomers.iter().zip(keyrings).zip(issued));
        let next = || work.lock().ok()?.next();
        let write_some = || {
            std::iter::from_fn(next).try_for_each(|((newcomer, keyring), issued)| {
            write(newcomer, keyring, issued).map_err(|error| {
                let (name, out) = (&newcomer.member.name, newcomer.out.display());
                anyhow!("{name} was added, but {out} cannot be written: {error:#}\nhint: revoke those that have no folder, and add them again")
            })
        })
        };
        thread::scope(|scope| {
            let writers: Vec<_> =
                (0..WRITERS.min(newcomers.len())).map(|_| scope.spawn(write_some)).collect();
            writers.into_iter().try_for_each(|writer| {
                writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }
}

impl Newcomer {
    /// Has a client use the certificate in this PEM file, from another CA, in place of a new one.
    pub fn certified_by(&mut self, path: &Path) -> Result<()> {
        let holder = sealmq_mqtt::tls::holder(&crate::tls_files::certificates(path)?[0]);
        let (tls, expires) = holder.with_context(|| {
            format!(
                "{} is not for a P-256 key\nhint: have the CA certify an ECDSA P-256 key",
                path.display()
            )
        })?;
        // A client signs nothing but its handshake, so nobody keeps the other half of this.
        let signing = Keyring::generate(&mut OsRandom).signing().public();
        self.member.keys = Some(PublicKeys { signing, tls, wrapping: Vec::new() });
        self.member.certified_until = Some(expires.duration_since(UNIX_EPOCH)?.as_micros() as u64);
        Ok(())
    }
}

pub(crate) fn read_join_file(path: &Path) -> Result<Token> {
    let read = || {
        let block = pem::parse(fs::read(path)?).ok().filter(|block| block.tag() == JOIN_LABEL);
        anyhow::Ok(versioned::decode(block.context("it holds no gateway token")?.contents())?)
    };
    read().map_err(|error| {
        anyhow!(
            "cannot use {}: {error}\nhint: give the file that `sealmq gateway add` wrote",
            path.display()
        )
    })
}

pub(crate) fn check_vacant(out: &Path, role: Role) -> Result<()> {
    let shown = out.display();
    let empty_folder = role != Role::Gateway
        && fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        empty_folder || !out.exists(),
        "{shown} already exists\nhint: choose a new path for --out"
    );
    let out = std::path::absolute(out)?;
    let nearest = out.ancestors().find(|path| path.exists()).filter(|path| path.is_dir());
    let writable =
        nearest.is_some_and(|path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok());
    ensure!(
        writable,
        "{shown} cannot be made\nhint: choose a path for --out in a folder that you may write to"
    );
    Ok(())
}

/// Makes the keys of an identity that cannot enrol by itself.
pub(crate) fn make_keys(newcomer: &mut Newcomer) -> Option<Keyring> {
    let member = &mut newcomer.member;
    let keyring = (newcomer.preshared || member.role == Role::Client && member.keys.is_none())
        .then(|| Keyring::generate(&mut OsRandom))?;
    member.keys = Some(PublicKeys {
        signing: keyring.signing().public(),
        tls: keyring.tls().public(),
        wrapping: Vec::new(),
    });
    member.preshared = newcomer.preshared.then(|| Secret::generate(&mut OsRandom));
    Some(keyring)
}

fn write(newcomer: &Newcomer, keyring: Option<Keyring>, issued: Issued) -> Result<()> {
    let (out, member) = (&newcomer.out, &newcomer.member);
    match (issued, keyring, member.preshared.clone()) {
        (Issued::Token(token), ..) if member.role == Role::Gateway => {
            write_pem(out, JOIN_LABEL, [versioned::encode(&token)])
        }
        (Issued::Token(token), ..) => Ok(Identity::invite(out, token)?),
        (Issued::Card(membership, card), Some(keyring), Some(secret)) => {
            let secrets = vec![DeviceSecret { device: membership.id, epoch: 1, secret }];
            let credentials = Credentials {
                membership,
                keyring,
                card,
                secrets,
                preshared: true,
                known_from: 0,
                view: None,
                policy: None,
            };
            Ok(Identity::provision(out, credentials)?)
        }
        (Issued::Card(_, card), keyring, _) => {
            write_pem(&out.join("ca.pem"), "CERTIFICATE", card.cas)?;
            let Some(keyring) = keyring else { return Ok(()) };
            write_pem(&out.join("cert.pem"), "CERTIFICATE", [card.certificate])?;
            write_pem(&out.join("key.pem"), "PRIVATE KEY", [keyring.tls().to_pkcs8().0])
        }
    }
}

fn write_pem(path: &Path, label: &str, blocks: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
    let blocks: Vec<_> = blocks.into_iter().map(|block| Pem::new(label, block)).collect();
    Folder::open(std::path::absolute(path)?.parent().unwrap_or(path))?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(pem::encode_many(&blocks).as_bytes())?;
    Ok(file.sync_all()?)
}
