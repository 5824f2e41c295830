//! The identity folder's keys: a token at first, and credentials once it has enrolled.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sealmq_mqtt::Stock;
use sealmq_mqtt::rustls::ClientConfig;
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::enrol::{Keyring, Membership, Token};
use sealmq_seal::{OsRandom, Secret, rest, sign};
use sealmq_store::{Disk, Folder, read_whole, replace_whole};
use sealmq_wire::access::Role;
use sealmq_wire::message::{Ask, Card, Request, Roster, Signed, Standby, Statement};
use sealmq_wire::policy::{Policy, View};
use sealmq_wire::{FormatError, Refusal, control, topic, versioned};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::claim::Claim;
use crate::enrol::Enrolment;
use crate::{Address, Error, connection};

const FILE: &str = "identity";
/// Opens a file that is encrypted, in place of the version that opens one that is not.
const LOCKED: u8 = 0x1c;
const ROSTER: &str = "roster";
const STOCK: &str = "broker";

/// An enrolled identity, and the place where changes to it are kept.
#[derive(Clone)]
pub struct Identity {
    credentials: Credentials,
    roster: Roster,
    stock: Option<Stock>,
    /// The key under which the credentials are stored, if any.
    key: Option<Secret>,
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

    /// Has the identity in `folder`, enrolled or not, connect to a stock broker from now on.
    pub fn set_stock(folder: &Path, stock: &Stock) -> Result<(), Error> {
        Ok(replace_whole(&Folder::open(folder)?, STOCK, &Zeroizing::new(versioned::encode(stock)))?)
    }

    /// The stock broker that the identity in `folder` connects to, if any.
    pub fn stock(folder: &Path) -> Result<Option<Stock>, Error> {
        if Self::exists(folder) { load_beside(&Folder::open(folder)?, STOCK) } else { Ok(None) }
    }

    /// Opens a folder. If it has yet to enrol, this tries to reach its node for up to `patience`.
    pub fn open(folder: &Path, address: &Address, patience: Duration) -> Result<Self, Error> {
        Self::open_locked(folder, address, patience, None)
    }

    /// Like [`open`](Self::open). With a `key`, the folder's keys are encrypted under it from their
    /// next change on, and it then opens only with that key.
    pub fn open_locked(
        folder: &Path,
        address: &Address,
        patience: Duration,
        key: Option<Secret>,
    ) -> Result<Self, Error> {
        if !folder.join(FILE).try_exists().unwrap_or(folder.is_dir()) {
            return Err(Error::NoIdentity(folder.into()));
        }
        let (disk, _lock) = (Folder::open(folder)?, Claim::take(folder)?);
        let (mut stored, stock) = (load(&disk, key.as_ref())?, load_beside(&disk, STOCK)?);
        let credentials = loop {
            stored = match stored {
                Stored::Invited(token) => Stored::Enrolling(Enrolment::new(token, &mut OsRandom)),
                Stored::Enrolling(enrolment) => {
                    Stored::Enrolled(enrolment.run(address, stock.as_ref(), patience)?)
                }
                Stored::Enrolled(credentials) => break credentials,
            };
            save(&disk, &stored, key.as_ref())?;
        };
        let (roster, folder) =
            (load_beside(&disk, ROSTER)?.unwrap_or_default(), Some(disk.path().into()));
        Ok(Self { credentials, roster, stock, key, folder, disk: Arc::new(disk) })
    }

    /// The identity kept on `disk`, which starts as `initial` if the disk has none.
    pub fn on_disk(disk: Arc<dyn Disk>, initial: Credentials) -> Result<Self, Error> {
        if read_whole(&*disk, FILE)?.is_none() {
            save(&*disk, &Stored::Enrolled(initial.clone()), None)?;
        }
        let mut identity = Self {
            credentials: initial,
            roster: Roster::default(),
            stock: None,
            key: None,
            disk,
            folder: None,
        };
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
        self.tls_trusting(&self.credentials.card.cas)
    }

    /// The gateways that stand in for its home, in order of preference.
    pub fn standbys(&self) -> &[Standby] {
        &self.roster.standbys
    }

    pub(crate) fn stock_broker(&self) -> Option<&Stock> {
        self.stock.as_ref()
    }

    pub(crate) fn tls_trusting(&self, cas: &[Vec<u8>]) -> Result<Arc<ClientConfig>, Error> {
        let Credentials { keyring, card, .. } = &self.credentials;
        connection::tls(cas, &card.certificate, &keyring.tls())
    }

    /// What differs between this folder and a copy of it, here or on a clone of this machine.
    pub(crate) fn place(&self) -> [u8; 8] {
        let folder = self.folder().and_then(|folder| folder.metadata().ok());
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let digest =
            sign::digest(&versioned::encode(&(boot, folder.map(|it| (it.dev(), it.ino())))));
        std::array::from_fn(|index| digest[index])
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Fails unless it has this role.
    pub fn require(&self, needs: Role) -> Result<(), Error> {
        match self.credentials.membership.role {
            is if is == needs => Ok(()),
            is => Err(Error::WrongRole { name: self.name().into(), is, needs }),
        }
    }

    /// Fails unless this is the name of a topic that it has a right to.
    pub fn require_topic(&self, topic: &str) -> Result<(), Error> {
        topic::check_name(topic).map_err(|error| Error::Topic(topic.into(), error))?;
        if self.may_use(topic) { Ok(()) } else { Err(self.forbidden(topic)) }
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
        match self.verify_from_home::<Card>(bytes) {
            Ok(card) if card.id != self.credentials.membership.id => Ok(Err(Refusal::Forbidden)),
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

    /// Keeps a roster from its node if that is newer than the one it has.
    pub(crate) fn take_roster(&mut self, bytes: &[u8]) -> Result<Result<(), Refusal>, Error> {
        let roster = match self.verify_from_home::<Roster>(bytes) {
            Ok(roster) if roster.issued > self.roster.issued => roster,
            other => return Ok(other.map(drop)),
        };
        let _lock = self.folder.as_deref().map(Claim::take).transpose()?;
        self.roster = load_beside(&*self.disk, ROSTER)?.unwrap_or_default();
        if roster.issued > self.roster.issued {
            replace_whole(&*self.disk, ROSTER, &versioned::encode(&roster))?;
            self.roster = roster;
        }
        Ok(Ok(()))
    }

    fn verify_from_home<T: Statement>(&self, bytes: &[u8]) -> Result<T, Refusal> {
        let membership = &self.credentials.membership;
        sign::verify(&membership.site, &membership.home.signing, &versioned::decode(bytes)?)
    }

    /// Takes in what other processes have stored.
    pub(crate) fn reload(&mut self) -> Result<(), Error> {
        let Stored::Enrolled(credentials) = load(&*self.disk, self.key.as_ref())? else {
            return Err(Error::Corrupt("keys", FormatError::Malformed));
        };
        self.credentials = credentials;
        self.roster = load_beside(&*self.disk, ROSTER)?.unwrap_or_default();
        Ok(())
    }

    /// Changes the credentials. The change is on disk before it takes effect here.
    pub(crate) fn update(&mut self, change: impl FnOnce(&mut Credentials)) -> Result<(), Error> {
        let _lock = self.folder.as_deref().map(Claim::take).transpose()?;
        self.reload()?;
        let mut changed = self.credentials.clone();
        change(&mut changed);
        save(&*self.disk, &Stored::Enrolled(changed.clone()), self.key.as_ref())?;
        self.credentials = changed;
        Ok(())
    }
}

fn create(folder: &Path, stored: &Stored) -> Result<(), Error> {
    let (disk, _lock) = (Folder::open(folder)?, Claim::take(folder)?);
    if Identity::exists(folder) {
        return Err(Error::IdentityExists(folder.into()));
    }
    save(&disk, stored, None)
}

fn load(disk: &dyn Disk, key: Option<&Secret>) -> Result<Stored, Error> {
    let mut bytes = Zeroizing::new(read_whole(disk, FILE)?.unwrap_or_default());
    if let [LOCKED, sealed @ ..] = &bytes[..] {
        bytes = key.and_then(|key| rest::open(key, FILE, sealed).ok()).ok_or(Error::Locked)?;
    }
    versioned::decode(&bytes).map_err(|error| Error::Corrupt("keys", error))
}

fn load_beside<T: DeserializeOwned>(
    disk: &dyn Disk,
    name: &'static str,
) -> Result<Option<T>, Error> {
    let bytes = read_whole(disk, name)?.map(Zeroizing::new);
    bytes
        .map(|bytes| versioned::decode(&bytes).map_err(|error| Error::Corrupt(name, error)))
        .transpose()
}

fn save(disk: &dyn Disk, stored: &Stored, key: Option<&Secret>) -> Result<(), Error> {
    let mut bytes = Zeroizing::new(versioned::encode(stored));
    if let Some(key) = key {
        bytes = [&[LOCKED][..], &rest::seal(key, FILE, &bytes, &mut OsRandom)].concat().into();
    }
    Ok(replace_whole(disk, FILE, &bytes)?)
}
