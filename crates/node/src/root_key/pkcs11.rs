//! Wrapping the root key with AES-256-GCM, under a key that never leaves a PKCS#11 token.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::aead::GcmParams;
use cryptoki::object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::Slot;
use sealmq_seal::{OsRandom, Random, Secret};
use sealmq_wire::versioned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::Owner;
use crate::Passphrase;

/// The environment variable that holds the PIN when no file does.
pub const PIN_VARIABLE: &str = "SEALMQ_PKCS11_PIN";
const TAG_BITS: std::ffi::c_ulong = 128;

/// An AES key on a token, and the way to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenKey {
    /// The token maker's shared library.
    pub module: PathBuf,
    /// The token's label.
    pub token: String,
    /// The key's label. It is made on the token if absent.
    pub label: String,
    /// A file with the user's PIN. While there is none, [`PIN_VARIABLE`] is read.
    pub pin_file: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Wrap {
    nonce: [u8; 12],
    sealed: Vec<u8>,
}

impl TokenKey {
    /// The same key, named so that it is found from any working folder.
    pub(super) fn absolute(&self) -> Result<Self> {
        let pin_file = self.pin_file.as_ref().map(std::path::absolute).transpose()?;
        Ok(Self { module: std::path::absolute(&self.module)?, pin_file, ..self.clone() })
    }

    pub(super) fn wrap(&self, owner: &Owner, root: &Secret) -> Result<Wrap> {
        self.logged_in(Pkcs11::open_rw_session, |session| {
            let key = match self.find(session)? {
                Some(key) => key,
                None => self.generate(session)?,
            };
            let attributes = session.get_attributes(key, &[AttributeType::Extractable])?;
            ensure!(
                !attributes.contains(&Attribute::Extractable(true)),
                "the key `{}` can be copied off the token\nhint: give an unused label to have a \
                 key made that cannot",
                self.label
            );
            // Some tokens choose the nonce themselves, and write it over this one.
            let (mut nonce, bound) = (OsRandom.array(), versioned::encode(owner));
            let sealed = session.encrypt(&gcm(&mut nonce, &bound)?, key, root.expose())?;
            Ok(Wrap { nonce, sealed })
        })
    }

    pub(super) fn unwrap(&self, owner: &Owner, mut wrap: Wrap) -> Result<Zeroizing<Vec<u8>>> {
        let Self { token, label, .. } = self;
        self.logged_in(Pkcs11::open_ro_session, |session| {
            let Some(key) = self.find(session)? else {
                bail!(
                    "the token `{token}` has no AES key called `{label}`\nhint: attach the right \
                     token; if the key is gone, use `sealmq restore`"
                );
            };
            let bound = versioned::encode(owner);
            let root = session.decrypt(&gcm(&mut wrap.nonce, &bound)?, key, &wrap.sealed);
            root.map(Zeroizing::new).map_err(|error| {
                anyhow!(
                    "the key `{label}` on the token `{token}` does not open this wrap ({})\nhint: \
                     the key or the `root-key` file has been replaced; put it back, or use \
                     `sealmq restore`",
                    brief(&error)
                )
            })
        })
    }

    /// Lets go of the token afterwards, so that nothing stays logged in while the node runs.
    fn logged_in<T>(
        &self,
        open: fn(&Pkcs11, Slot) -> Result<Session, Error>,
        work: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let pin = self.pin()?;
        let library = Pkcs11::new(&self.module).and_then(|library| {
            library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))?;
            Ok(library)
        });
        let library = library.map_err(|error| {
            anyhow!(
                "cannot load the PKCS#11 module {}: {}\nhint: install and configure the token's \
                 library at that path",
                self.module.display(),
                brief(&error)
            )
        })?;
        let outcome = self.slot(&library).and_then(|slot| {
            let session = open(&library, slot)?;
            session.login(UserType::User, Some(&pin.0))?;
            work(&session)
        });
        drop(library.finalize());
        outcome.map_err(|error| error.downcast().map_or_else(|other| other, |e| self.explain(&e)))
    }

    fn pin(&self) -> Result<Passphrase> {
        match (&self.pin_file, Passphrase::from_variable(PIN_VARIABLE)) {
            (Some(file), Some(pin)) if !file.exists() => Ok(pin),
            (Some(file), _) => Passphrase::from_file(file, "PIN"),
            (None, Some(pin)) => Ok(pin),
            (None, None) => {
                bail!("the token `{}` needs its PIN\nhint: set {PIN_VARIABLE}", self.token)
            }
        }
    }

    fn slot(&self, library: &Pkcs11) -> Result<Slot> {
        let (token, mut labels, mut slots) = (&self.token, Vec::new(), Vec::new());
        for slot in library.get_slots_with_initialized_token()? {
            let label = library.get_token_info(slot)?.label().to_owned();
            slots.extend((label == *token).then_some(slot));
            labels.push(label);
        }
        match slots[..] {
            [slot] => Ok(slot),
            [] => bail!(
                "no token is called `{token}`; the module has {labels:?}\nhint: attach it, or \
                 check its label"
            ),
            // Trying each would spend the wrong one's PIN attempts.
            _ => bail!("several tokens are called `{token}`\nhint: detach or rename the others"),
        }
    }

    fn find(&self, session: &Session) -> Result<Option<ObjectHandle>> {
        let keys = session.find_objects(&self.identity())?;
        ensure!(
            keys.len() <= 1,
            "the token has several keys called `{}`\nhint: rename the others",
            self.label
        );
        Ok(keys.first().copied())
    }

    fn generate(&self, session: &Session) -> Result<ObjectHandle> {
        let powers = [
            Attribute::ValueLen(32.into()),
            Attribute::Token(true),
            Attribute::Private(true),
            Attribute::Sensitive(true),
            Attribute::Extractable(false),
            Attribute::Encrypt(true),
            Attribute::Decrypt(true),
            Attribute::Wrap(false),
            Attribute::Unwrap(false),
        ];
        Ok(session
            .generate_key(&Mechanism::AesKeyGen, &[&self.identity()[..], &powers].concat())?)
    }

    fn identity(&self) -> [Attribute; 3] {
        [
            Attribute::Class(ObjectClass::SECRET_KEY),
            Attribute::KeyType(KeyType::AES),
            Attribute::Label(self.label.clone().into()),
        ]
    }

    fn explain(&self, error: &Error) -> anyhow::Error {
        let token = &self.token;
        match error {
            Error::Pkcs11(RvError::PinIncorrect | RvError::PinLenRange, _) => {
                let file = self.pin_file.as_ref().filter(|file| file.exists());
                let source = file.map_or(PIN_VARIABLE.into(), |file| file.display().to_string());
                anyhow!(
                    "the PIN for the token `{token}` is wrong\nhint: correct it in {source} before \
                     trying again, since a token may lock after a few attempts"
                )
            }
            Error::Pkcs11(RvError::PinLocked | RvError::PinExpired, _) => anyhow!(
                "the PIN for the token `{token}` is locked or has expired\nhint: have the token's \
                 security officer set a new one"
            ),
            _ => anyhow!(
                "the token `{token}` failed: {}\nhint: check that it is attached, and that it \
                 allows AES-256-GCM",
                brief(error)
            ),
        }
    }
}

fn gcm<'a>(nonce: &'a mut [u8], bound: &'a [u8]) -> Result<Mechanism<'a>, Error> {
    GcmParams::new(nonce, bound, TAG_BITS.into()).map(Mechanism::AesGcm)
}

/// The library's own text for a return value is a paragraph of the standard.
fn brief(error: &Error) -> String {
    match error {
        Error::Pkcs11(value, function) => format!("{value:?} from {function:?}"),
        other => other.to_string(),
    }
}
