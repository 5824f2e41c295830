//! Checking the audit log, in the store or exported, and the checkpoints that show a cut tail.

use std::io::BufRead;

use anyhow::{Result, ensure};
use aws_lc_rs::signature::{ED25519, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Store;
use super::audit::{Deed, Link, chain};
use crate::access::Actor;
use crate::time::{self, Millis};

const VERSION: u32 = 1;

/// The signed head of the log at one moment. It holds nothing secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    entries: i64,
    time: Millis,
    hash: String,
    key: String,
    signature: String,
}

/// What a check found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Verdict {
    /// How many entries are sound, from the first on.
    pub entries: i64,
    /// What is wrong after those.
    pub problem: Option<String>,
}

/// A line of an export.
#[derive(Serialize, Deserialize)]
pub(crate) struct Line {
    pub number: i64,
    pub entry: Box<RawValue>,
    pub hash: String,
    pub signature: String,
}

struct Verifier<'a> {
    key: Vec<u8>,
    checkpoint: Option<&'a Checkpoint>,
    previous: Vec<u8>,
    verdict: Verdict,
}

impl Store {
    /// Signs the log's present length and hash.
    pub fn checkpoint(&self, actor: &Actor) -> Result<Checkpoint> {
        self.log(actor, Deed::new("audit.export").on("checkpoint"))?;
        let (entries, hash) = self.audit_head()?;
        let mut checkpoint = Checkpoint {
            version: VERSION,
            entries,
            time: time::now(),
            hash: hex::encode(hash),
            key: hex::encode(self.signer.public_key()),
            signature: String::new(),
        };
        checkpoint.signature = hex::encode(self.signer.sign(checkpoint.signed().as_bytes()));
        Ok(checkpoint)
    }

    /// Checks every entry, and that the log still holds all that `checkpoint` counted.
    pub fn verify(&self, actor: &Actor, checkpoint: Option<&Checkpoint>) -> Result<Verdict> {
        let mut verifier = Verifier::new(self.signer.public_key().as_ref().into(), checkpoint)?;
        self.each_link(|link| {
            verifier.take(link);
            Ok(())
        })?;
        let (verdict, deed) = (verifier.finish(), Deed::new("audit.verify"));
        let deed = match &verdict.problem {
            Some(problem) => deed.failed().detail(problem),
            None => deed,
        };
        self.log(actor, deed).map(|()| verdict)
    }
}

impl Checkpoint {
    /// Checks a whole log that was exported as `jsonl`. This needs no store and no secret.
    pub fn verify(&self, export: impl BufRead) -> Result<Verdict> {
        let mut verifier = Verifier::new(hex::decode(&self.key).unwrap_or_default(), Some(self))?;
        for line in export.split(b'\n') {
            let line = line?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let bytes = |digits| hex::decode(digits).unwrap_or_default();
            verifier.take(match serde_json::from_slice(line) {
                Ok(Line { number, entry, hash, signature }) => {
                    let text = Some(entry.get().into());
                    Link { number, text, hash: bytes(hash), signature: bytes(signature) }
                }
                Err(_) if line.is_empty() => continue,
                Err(_) => {
                    let number = verifier.verdict.entries + 1;
                    Link { number, text: None, hash: Vec::new(), signature: Vec::new() }
                }
            });
        }
        Ok(verifier.finish())
    }

    fn signed(&self) -> String {
        format!("sealmq/1 checkpoint {} {} {}", self.entries, self.time, self.hash)
    }
}

impl<'a> Verifier<'a> {
    fn new(key: Vec<u8>, checkpoint: Option<&'a Checkpoint>) -> Result<Self> {
        let verdict = Verdict { entries: 0, problem: None };
        let verifier = Self { key, checkpoint, previous: vec![0; 32], verdict };
        if let Some(it) = checkpoint {
            let signature = hex::decode(&it.signature).unwrap_or_default();
            ensure!(
                it.version == VERSION && verifier.is_signed(it.signed().as_bytes(), &signature),
                "the checkpoint has been altered, or is another log's\nhint: use a file that `sealmq \
                 audit checkpoint` wrote for this monitor; if this is one, the log has been replaced"
            );
        }
        Ok(verifier)
    }

    fn take(&mut self, link: Link) {
        if self.verdict.problem.is_some() {
            return;
        }
        let number = self.verdict.entries + 1;
        let sound = link.text.is_some_and(|text| chain(&self.previous, &text) == link.hash[..])
            && self.is_signed(&link.hash, &link.signature);
        let marked = self.checkpoint.filter(|checkpoint| checkpoint.entries == number);
        self.verdict.problem = if link.number > number {
            Some(format!("entry {number} has been removed"))
        } else if !sound || link.number < number {
            Some(format!("entry {number} has been altered"))
        } else if marked.is_some_and(|checkpoint| checkpoint.hash != hex::encode(&link.hash)) {
            Some(format!(
                "entry {number} is not the checkpoint's: the log was cut, and has grown again"
            ))
        } else {
            (self.verdict.entries, self.previous) = (number, link.hash);
            None
        };
    }

    fn finish(self) -> Verdict {
        let Verdict { entries, problem } = self.verdict;
        let counted = self.checkpoint.map_or(0, |checkpoint| checkpoint.entries);
        let cut = || format!("the log has been cut: the checkpoint counted {counted} entries");
        Verdict { entries, problem: problem.or((entries < counted).then(cut)) }
    }

    fn is_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.key).verify(message, signature).is_ok()
    }
}
