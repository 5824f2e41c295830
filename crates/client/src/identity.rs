//! The identity folder's keys: a token at first, and credentials once it has enrolled.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sealmq_mqtt::rustls::ClientConfig;
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::{Keyring, Membership, Token};
use sealmq_seal::{OsRandom, sign};
use sealmq_store::{Disk, Folder, read_whole, replace_whole};
use sealmq_wire::access::Role;
use sealmq_wire::message::{Ask, Card, Request, Signed};
use sealmq_wire::policy::{Policy, View};
use sealmq_wire::{FormatError, Refusal, control, topic, versioned};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::enrol::Enrolment;
use crate::{Address, Error, connection};

const FILE: &str = "identity";

/// An enrolled identity, and the place where changes to it are kept.
#[derive(Clone)]
pub struct Identity {
    credentials: Credentials,
    disk: Arc<dyn Disk>,
    /// The real folder, which other processes may be using too.
    folder: Option<PathBuf>,
}

/// All that an enrolled identity knows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Credentials {
    /// Who it is, and where it belongs.
    pub membership: Membership,
    /// Its private keys.
    pub keyring: Keyring,
    /// Its rights and certificate.
    pub card: Card,
    /// A device's secrets, oldest first. Older ones remain while a spool may need them.
    pub secrets: Vec<DeviceSecret>,
    /// Whether the secret was pre-shared, and so is renewed by ratcheting.
    pub preshared: bool,
    /// The gateway has lost the secrets before this epoch, as after a restore from backup.
    pub known_from: u16,
    /// For a reader: the newest view that it has had, with its version, so that no broker can bring back an older.
    pub view: Option<(u64, Signed<View>)>,
    /// For a gateway: the policy when it enrolled.
    pub policy: Option<Signed<Policy>>,
}

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant)] // There is only ever one.
enum Stored {
    Invited(Token),
    /// The keys are stored before they are claimed, so that a crash does not waste the token.
    Enrolling(Enrolment),
    Enrolled(Credentials),
}

impl Identity {
    /// Makes a folder that will enrol with `token` on first use.
    pub fn invite(folder: &Path, token: Token) -> Result<(), Error> {
        create(folder, &Stored::Invited(token))
    }

    /// Makes a folder for an identity that was given its keys.
    pub fn provision(folder: &Path, credentials: Credentials) -> Result<(), Error> {
        create(folder, &Stored::Enrolled(credentials))
    }

    /// Whether `folder` holds an identity, enrolled or not.
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    /// Opens a folder. If it has yet to enrol, this tries to reach its node for up to `patience`.
    pub fn open(folder: &Path, address: &Address, patience: Duration) -> Result<Self, Error> {
        if !folder.join(FILE).try_exists().unwrap_or(folder.is_dir()) {
            return Err(Error::NoIdentity(folder.into()));
        }
        let (disk, _lock) = (Folder::open(folder)?, lock(folder)?);
        let mut stored = load(&disk)?;
        let credentials = loop {
            stored = match stored {
                Stored::Invited(token) => Stored::Enrolling(Enrolment::new(token, &mut OsRandom)),
                Stored::Enrolling(enrolment) => Stored::Enrolled(enrolment.run(address, patience)?),
                Stored::Enrolled(credentials) => break credentials,
            };
            save(&disk, &stored)?;
        };
        Ok(Self { credentials, folder: Some(disk.path().into()), disk: Arc::new(disk) })
    }

    /// The identity kept on `disk`, which starts as `initial` if the disk has none.
    pub fn on_disk(disk: Arc<dyn Disk>, initial: Credentials) -> Result<Self, Error> {
        if read_whole(&*disk, FILE)?.is_none() {
            save(&*disk, &Stored::Enrolled(initial.clone()))?;
        }
        let mut identity = Self { credentials: initial, disk, folder: None };
        identity.reload()?;
        Ok(identity)
    }

    /// Its credentials.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.credentials.membership.name
    }

    /// A TLS configuration that presents its certificate and accepts only its node's.
    pub fn tls(&self) -> Result<Arc<ClientConfig>, Error> {
        let Credentials { keyring, card, .. } = &self.credentials;
        connection::tls(&card.cas, &card.certificate, &keyring.tls())
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub(crate) fn require(&self, needs: Role) -> Result<(), Error> {
        match self.credentials.membership.role {
            is if is == needs => Ok(()),
            is => Err(Error::WrongRole { name: self.name().into(), is, needs }),
        }
    }

    pub(crate) fn forbidden(&self, topic: &str) -> Error {
        let allowed = self.credentials.card.topics.clone();
        Error::Forbidden { name: self.name().into(), topic: topic.into(), allowed }
    }

    pub(crate) fn may_use(&self, filter: &str) -> bool {
        topic::any_covers(&self.credentials.card.topics, filter)
    }

    pub(crate) fn inbox(&self, what: &str) -> String {
        control::inbox(&self.credentials.membership.home.name, self.name(), what)
    }

    /// The signed request for `ask`.
    pub(crate) fn ask(&self, ask: &Ask) -> Vec<u8> {
        let Credentials { membership, keyring, .. } = &self.credentials;
        let ask = keyring.signing().sign(&membership.site, ask);
        versioned::encode(&Request::Ask { sender: membership.id, ask })
    }

    /// Keeps a card from its node if that is newer than the one it has.
    pub(crate) fn take_card(&mut self, bytes: &[u8]) -> Result<Result<(), Refusal>, Error> {
        let membership = &self.credentials.membership;
        let signed = versioned::decode::<Signed<Card>>(bytes).map_err(Refusal::from);
        match signed
            .and_then(|signed| sign::verify(&membership.site, &membership.home.signing, &signed))
        {
            Ok(card) if card.id != membership.id => Ok(Err(Refusal::Forbidden)),
            Ok(card) if card.issued <= self.credentials.card.issued => Ok(Ok(())),
            Ok(card) => self
                .update(|it| {
                    if card.issued > it.card.issued {
                        it.card = card
                    }
                })
                .map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Takes in what other processes have stored.
    pub(crate) fn reload(&mut self) -> Result<(), Error> {
        let Stored::Enrolled(credentials) = load(&*self.disk)? else {
            return Err(Error::Corrupt("keys", FormatError::Malformed));
        };
        self.credentials = credentials;
        Ok(())
    }

    /// Changes the credentials. The change is on disk before it takes effect here.
    pub(crate) fn update(&mut self, change: impl FnOnce(&mut Credentials)) -> Result<(), Error> {
        let _lock = self.folder.as_deref().map(lock).transpose()?;
        self.reload()?;
        let mut changed = self.credentials.clone();
        change(&mut changed);
        save(&*self.disk, &Stored::Enrolled(changed.clone()))?;
        self.credentials = changed;
        Ok(())
    }
}

/// Claims a folder for this process until the result is dropped, unless another has it.
pub(crate) fn try_claim(folder: &Path) -> Result<Option<File>, Error> {
    let file = File::open(folder)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(std::fs::TryLockError::WouldBlock) => Ok(None),
        Err(std::fs::TryLockError::Error(error)) => Err(error.into()),
    }
}

pub(crate) fn lock(folder: &Path) -> Result<File, Error> {
    let file = File::open(folder)?;
    file.lock()?;
    Ok(file)
}

fn create(folder: &Path, stored: &Stored) -> Result<(), Error> {
    let (disk, _lock) = (Folder::open(folder)?, lock(folder)?);
    if Identity::exists(folder) {
        return Err(Error::IdentityExists(folder.into()));
    }
    save(&disk, stored)
}

fn load(disk: &dyn Disk) -> Result<Stored, Error> {
    let bytes = Zeroizing::new(read_whole(disk, FILE)?.unwrap_or_default());
    versioned::decode(&bytes).map_err(|error| Error::Corrupt("keys", error))
}

fn save(disk: &dyn Disk, stored: &Stored) -> Result<(), Error> {
    Ok(replace_whole(disk, FILE, &Zeroizing::new(versioned::encode(stored)))?)
}
