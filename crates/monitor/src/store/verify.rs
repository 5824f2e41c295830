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
/// A signature vouches for every entry before it, and costs as much to verify as 50 hashes.
const VERIFIED_EVERY: usize = 1000;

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
    /// The hashes and signatures of the latest entries, for which no signature has vouched yet.
    unproven: Vec<(Vec<u8>, Vec<u8>)>,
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
                    Link {
                        number,
                        text,
                        hash: bytes(hash),
                        signature: bytes(signature),
                        bound: false,
                    }
                }
                Err(_) if line.is_empty() => continue,
                Err(_) => {
                    let number = verifier.verdict.entries + 1;
                    Link {
                        number,
                        text: None,
                        hash: Vec::new(),
                        signature: Vec::new(),
                        bound: false,
                    }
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
        let verifier =
            Self { key, checkpoint, previous: vec![0; 32], unproven: Vec::new(), verdict };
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
        let sound = link.text.is_some_and(|text| chain(&self.previous, &text) == link.hash[..]);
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
            (self.verdict.entries, self.previous) = (number, link.hash.clone());
            self.unproven.push((link.hash, link.signature));
            None
        };
        if !link.bound || self.unproven.len() >= VERIFIED_EVERY {
            self.prove();
        }
    }

    /// Verifies the latest signature, and if it fails, finds the first that does.
    fn prove(&mut self) {
        let unproven = std::mem::take(&mut self.unproven);
        let is_signed = |(hash, signature): &(Vec<u8>, Vec<u8>)| self.is_signed(hash, signature);
        if !unproven.last().is_none_or(is_signed) {
            let forged = unproven.iter().skip_while(|it| is_signed(it)).count();
            let entries = self.verdict.entries - forged as i64;
            let problem = Some(format!("entry {} has been altered", entries + 1));
            self.verdict = Verdict { entries, problem };
        }
    }

    fn finish(mut self) -> Verdict {
        self.prove();
        let Verdict { entries, problem } = self.verdict;
        let counted = self.checkpoint.map_or(0, |checkpoint| checkpoint.entries);
        let cut = || format!("the log has been cut: the checkpoint counted {counted} entries");
        Verdict { entries, problem: problem.or((entries < counted).then(cut)) }
    }

    fn is_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.key).verify(message, signature).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Secret;

    #[test]
    fn an_unbound_entry_opens_and_a_changed_signature_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), &Secret::from_bytes([1; 32])).unwrap();
        store.import_looks((0..4).map(|it| (Actor::monitor(), "a/b".into(), it))).unwrap();
        let set = |sql, bytes: Vec<u8>| store.control.write(|db| Ok(db.execute(sql, [bytes])?));
        let mut texts = Vec::new();
        let keep = |link: Link| {
            texts.extend(link.text);
            Ok(())
        };
        store.each_link(keep).unwrap();
        let unbound = store.seal(crate::store::audit::UNBOUND, texts[0].as_bytes());
        set("UPDATE audit SET sealed = ? WHERE number = 1", unbound).unwrap();
        for (number, sql) in [
            (3, "UPDATE audit SET signature = ? WHERE number = 3"),
            (1, "UPDATE audit SET signature = ? WHERE number = 1"),
        ] {
            set(sql, vec![0; 64]).unwrap();
            let problem = Some(format!("entry {number} has been altered"));
            let verdict = store.verify(&Actor::monitor(), None).unwrap();
            assert_eq!(verdict, Verdict { entries: number - 1, problem });
        }
    }

    #[test]
    fn an_edit_is_found_though_the_hashes_after_it_are_made_anew() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), &Secret::from_bytes([1; 32])).unwrap();
        store.import_looks((0..2100).map(|it| (Actor::monitor(), "a/b".into(), it))).unwrap();
        let forge = |edited, rehashed_until| {
            let key = store.signer.public_key().as_ref().into();
            let mut verifier = Verifier::new(key, None).unwrap();
            let take = |mut link: Link| {
                link.text = if link.number == edited { Some("{}".into()) } else { link.text };
                if link.number <= rehashed_until {
                    link.hash = chain(&verifier.previous, link.text.as_ref().unwrap()).into();
                }
                verifier.take(link);
                Ok(())
            };
            store.each_link(take).unwrap();
            verifier.finish()
        };
        assert_eq!(forge(0, 2100), Verdict { entries: 2100, problem: None });
        for (edited, until) in [(1, 2100), (1000, 2100), (1001, 1005), (2050, 2100), (2100, 2100)] {
            let problem = Some(format!("entry {edited} has been altered"));
            assert_eq!(forge(edited, until), Verdict { entries: edited - 1, problem });
        }
    }
}
