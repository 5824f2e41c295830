//! A backup's format: a tar stream inside an age file. `docs/backup.md` lists its entries.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::iter;

use age::stream::StreamReader;
use age::{DecryptError, Decryptor, Encryptor, scrypt};
use anyhow::{Context, Result, anyhow, ensure};
use sealmq_seal::Secret;
use sealmq_wire::versioned;
use tar::{Archive, Builder, Entries, EntryType, Header};
use zeroize::Zeroizing;

use crate::Passphrase;
use crate::storage::Records;

const FORMAT: &str = "sealmq-backup";
const VERSION: &[u8] = b"1\n";
const SETTINGS: &str = "sealmq.toml";
const ROOT_KEY: &str = "root-key";
const RECORDS: &str = "vault-records";
const LOG: &str = "broker/";
/// The age tool's own scrypt cost, 256 MB. It is fixed, not measured, so that a backup from a fast
/// server opens on a small gateway.
const WORK_FACTOR: u8 = 18;
/// A file that asks for more than 1 GB is refused.
const MAX_WORK_FACTOR: u8 = 20;
/// The most of an entry that is read into memory, as on the admin socket.
const MAX_HEAD_ENTRY: u64 = 512 << 20;
const DAMAGED: &str = "the backup has been changed or cut short";
const COPY_AGAIN: &str = "hint: copy it again, or use another backup";

/// What comes before the log.
pub(super) struct Head {
    pub settings: String,
    pub root: Secret,
    pub records: Records,
}

/// The first `len` bytes of one of the broker's files.
pub(super) struct LogFile {
    pub name: String,
    pub file: File,
    pub len: u64,
}

/// A backup whose passphrase has been accepted.
pub(super) struct Unlocked(Archive<Checked>);

pub(super) fn write(
    out: &File,
    passphrase: &Passphrase,
    head: &Head,
    log: Vec<LogFile>,
) -> Result<()> {
    let mut recipient = scrypt::Recipient::new(passphrase.0.clone());
    recipient.set_work_factor(WORK_FACTOR);
    let encryptor = Encryptor::with_recipients(iter::once(&recipient as _))?;
    let mut tar = Builder::new(encryptor.wrap_output(BufWriter::new(out))?);
    for (name, bytes) in [
        (FORMAT, VERSION),
        (SETTINGS, head.settings.as_bytes()),
        (ROOT_KEY, head.root.expose()),
        (RECORDS, &versioned::encode(&head.records)),
    ] {
        append(&mut tar, name, bytes.len() as u64, bytes)?;
    }
    for LogFile { name, file, len } in log {
        append(&mut tar, &format!("{LOG}{name}"), len, BufReader::with_capacity(1 << 16, file))?;
    }
    Ok(tar.into_inner()?.finish()?.flush()?)
}

/// Whether `name` can only mean a file directly inside a folder.
pub(super) fn is_plain(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}

impl Unlocked {
    pub fn new(file: File, passphrase: &Passphrase) -> Result<Self> {
        let mut identity = scrypt::Identity::new(passphrase.0.clone());
        identity.set_max_work_factor(MAX_WORK_FACTOR);
        let stream = Decryptor::new_buffered(BufReader::new(file))
            .and_then(|decryptor| decryptor.decrypt(iter::once(&identity as _)));
        let stream = stream.map_err(|error| match error {
            DecryptError::DecryptionFailed => anyhow!(
                "the passphrase is wrong, or the backup's first bytes have been changed\nhint: \
                 give the passphrase that `sealmq backup` was given"
            ),
            DecryptError::InvalidMac => anyhow!("{DAMAGED}\n{COPY_AGAIN}"),
            _ => not_a_backup(),
        })?;
        Ok(Self(Archive::new(Checked(stream))))
    }

    /// Hands each of the log's files to `keep`, and gives the rest once the whole is authentic.
    pub fn read(
        mut self,
        mut keep: impl FnMut(&str, &mut dyn Read) -> io::Result<()>,
    ) -> Result<Head> {
        // Raw entries are taken as they are: no extension header can rename one or fill memory.
        let mut entries = self.0.entries()?.raw(true);
        ensure!(
            *expect(&mut entries, FORMAT)? == VERSION,
            "the backup has a later format\nhint: restore it with the sealmq that made it"
        );
        let settings = expect(&mut entries, SETTINGS)?;
        let root = expect(&mut entries, ROOT_KEY)?;
        let records = expect(&mut entries, RECORDS)?;
        let head = Head {
            settings: str::from_utf8(&settings).map_err(|_| not_a_backup())?.into(),
            root: Secret::from_bytes(root[..].try_into().map_err(|_| not_a_backup())?),
            records: versioned::decode(&records).map_err(|_| not_a_backup())?,
        };
        for entry in entries {
            let mut entry = entry.map_err(explain)?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let is_file = entry.header().entry_type() == EntryType::Regular;
            let name = path.strip_prefix(LOG).filter(|name| is_file && is_plain(name));
            let name = name.with_context(|| {
                format!("the backup holds {path:?}, which is no part of a node\n{COPY_AGAIN}")
            })?;
            keep(name, &mut entry).map_err(|error| match error.downcast::<Damaged>() {
                Ok(damaged) => anyhow!(damaged),
                Err(error) => anyhow!("cannot write {path}: {error}\nhint: check the disk's space"),
            })?;
        }
        // tar stops at its own end mark, but only the last chunk proves that nothing was cut off.
        io::copy(&mut self.0.into_inner(), &mut io::sink()).map_err(explain)?;
        Ok(head)
    }
}

/// Marks the errors of reading, to tell them from those of writing what was read.
struct Checked(StreamReader<BufReader<File>>);

#[derive(Debug, thiserror::Error)]
#[error("{DAMAGED} ({0})\n{COPY_AGAIN}")]
struct Damaged(io::Error);

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::new(error.kind(), Damaged(error)))
    }
}

fn append(tar: &mut Builder<impl Write>, name: &str, len: u64, bytes: impl Read) -> Result<()> {
    let (mut header, mut bytes) = (Header::new_ustar(), bytes.take(len));
    header.set_entry_type(EntryType::Regular);
    header.set_mode(0o600);
    header.set_size(len);
    header.set_path(name)?;
    header.set_cksum();
    tar.append(&header, &mut bytes)?;
    // A broker that restarts may cut a torn tail off, and tar would not notice.
    ensure!(bytes.limit() == 0, "{name} shrank while it was being copied");
    Ok(())
}

fn expect(entries: &mut Entries<'_, Checked>, name: &str) -> Result<Zeroizing<Vec<u8>>> {
    let entry = entries.next().transpose().map_err(explain)?;
    let mut entry = entry
        .filter(|entry| *entry.path_bytes() == *name.as_bytes() && entry.size() <= MAX_HEAD_ENTRY)
        .ok_or_else(not_a_backup)?;
    let mut bytes = Zeroizing::new(vec![0; entry.size() as usize]);
    entry.read_exact(&mut bytes).map_err(explain)?;
    Ok(bytes)
}

fn explain(error: io::Error) -> anyhow::Error {
    error.downcast::<Damaged>().map_or_else(|_| not_a_backup(), Into::into)
}

fn not_a_backup() -> anyhow::Error {
    anyhow!(
        "this is not a sealmq backup, or its start is damaged\nhint: give the file that `sealmq \
         backup` wrote"
    )
}
