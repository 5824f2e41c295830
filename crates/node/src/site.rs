//! A node's folder.
//!
//! | Path | Holds | Used by |
//! |---|---|---|
//! | `sealmq.toml` | the settings | `sealmq up` |
//! | `root-key` | the key to the vault's records, or that key's wrap | `sealmq up` |
//! | `vault/` | those records, and the admin socket | the vault |
//! | `broker/` | the log | the broker |
//! | `run/` | the broker's status socket, and the supervisor's socket | both |
//! | `monitor/` | all that the monitor keeps | the monitor |

mod making;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::Settings;

pub(crate) const SETTINGS: &str = "sealmq.toml";
pub(crate) const ADMIN_SOCKET: &str = "vault/admin.sock";
pub(crate) const STATUS_SOCKET: &str = "run/status.sock";
pub(crate) const NODE_SOCKET: &str = "run/node.sock";

/// A folder that `sealmq init` made.
#[derive(Debug, Clone)]
pub struct Site(pub(crate) PathBuf);

impl Site {
    /// Checks that `folder` holds a node.
    pub fn open(folder: &Path) -> Result<Self> {
        let shown = folder.display();
        let exists = folder.join(SETTINGS).try_exists();
        if !exists
            .with_context(|| format!("cannot look in {shown}; run this as the user that owns it"))?
        {
            bail!("{shown} holds no site\nhint: make one with `sealmq init --site {shown}`");
        }
        Ok(Self(std::path::absolute(folder)?))
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Reads its settings.
    pub fn settings(&self) -> Result<Settings> {
        self.read_settings().map(|(_, settings)| settings)
    }

    pub(crate) fn read_settings(&self) -> Result<(String, Settings)> {
        let path = self.0.join(SETTINGS);
        let text = fs::read_to_string(&path)
            .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        let settings = Settings::parse(&text).with_context(|| path.display().to_string())?;
        Ok((text, settings))
    }

    /// Reads the files under `[tls]`, which only a node that serves or adds identities needs.
    pub(crate) fn load_tls(&self, settings: &mut Settings) -> Result<()> {
        self.load_known_tls(settings, None)
    }

    /// On a running node, `known` are the CAs that its identities have been told of.
    pub(crate) fn load_known_tls(
        &self,
        settings: &mut Settings,
        known: Option<&[Vec<u8>]>,
    ) -> Result<()> {
        let tls = settings.tls.load(&self.0, &settings.vault.host, known);
        let hint = |error| {
            anyhow::anyhow!("{error:#}\nhint: see [tls] in {}", self.0.join(SETTINGS).display())
        };
        tls.map(|tls| settings.vault.outside_tls = tls).map_err(hint)
    }

    /// The vault's folder.
    pub fn vault_folder(&self) -> PathBuf {
        self.0.join("vault")
    }

    /// The broker's folder.
    pub fn broker_folder(&self) -> PathBuf {
        self.0.join("broker")
    }

    /// Claims the site until the result is dropped, unless a node or a command has it.
    pub(crate) fn try_claim(&self) -> Result<Option<File>> {
        let folder = File::open(&self.0)?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(folder)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub(crate) fn listen(&self, socket: &str) -> Result<UnixListener> {
        // It is left over from a process that has gone: the caller holds the part's folder.
        drop(fs::remove_file(self.0.join(socket)));
        self.at_socket(socket, UnixListener::bind).with_context(|| format!("cannot make {socket}"))
    }

    pub(crate) fn connect(&self, socket: &str) -> io::Result<UnixStream> {
        self.at_socket(socket, UnixStream::connect)
    }

    /// A socket's path may have only 107 bytes, so on Linux it is named through the open folder.
    fn at_socket<T>(
        &self,
        socket: &str,
        act: impl FnOnce(PathBuf) -> io::Result<T>,
    ) -> io::Result<T> {
        let folder = File::open(&self.0)?;
        let short = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&folder));
        act(if cfg!(target_os = "linux") { Path::new(&short) } else { &self.0 }.join(socket))
    }
}

/// Waits for any earlier process to leave `folder`, and holds it until the result is dropped.
pub(crate) fn hold(folder: &Path) -> Result<File> {
    let file = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
    file.lock()?;
    Ok(file)
}
