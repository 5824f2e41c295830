//! The audit log. Each entry's hash covers the one before, and is signed.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rusqlite::Connection;
use sealmq_seal::sign::digest;
use serde::{Deserialize, Serialize};

use super::{Sql, Store};
use crate::access::{Actor, Role, Wards};
use crate::time::{self, Millis};

/// A search gives up after this many entries, and says where to go on.
const MOST_SEARCHED: i64 = 100_000;
const PAGE: i64 = 1000;

/// Something that someone did.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub number: i64,
    pub time: Millis,
    pub user: String,
    pub role: Option<Role>,
    pub address: Option<String>,
    pub action: String,
    pub success: bool,
    pub wards: Wards,
    pub subject: String,
    pub patients: Vec<i64>,
    pub emergency: bool,
    pub detail: String,
}

/// The part of an [`Entry`] that its maker chooses.
#[derive(Default)]
pub(crate) struct Deed {
    action: &'static str,
    failed: bool,
    /// The actor's own, unless given.
    wards: Option<Wards>,
    subject: String,
    patients: Vec<i64>,
    detail: String,
}

/// Which entries are wanted.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Those by this user.
    pub user: Option<String>,
    /// Those whose action starts with this.
    pub action: Option<String>,
    /// Those that concern this ward.
    pub ward: Option<String>,
    /// Those that hold this text anywhere, in any letter case.
    pub text: Option<String>,
    /// Those from this time on.
    pub from: Option<Millis>,
    /// Those before this time.
    pub to: Option<Millis>,
}

/// An entry as it is kept.
pub(crate) struct Link {
    pub number: i64,
    /// Its JSON, unless that does not open.
    pub text: Option<String>,
    pub hash: Vec<u8>,
    pub signature: Vec<u8>,
    /// Whether its opening has shown that this is the signature that it was written with.
    pub bound: bool,
}

impl Deed {
    pub fn new(action: &'static str) -> Self {
        Self { action, ..Self::default() }
    }

    pub fn on(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    /// On a bed or a ward.
    pub fn at(self, place: &str) -> Self {
        self.on(place).wards(Wards::from_iter([crate::access::ward_of(place)]))
    }

    pub fn wards(self, wards: Wards) -> Self {
        Self { wards: Some(wards), ..self }
    }

    pub fn patients(self, patients: impl IntoIterator<Item = i64>) -> Self {
        let distinct: std::collections::BTreeSet<_> = patients.into_iter().collect();
        Self { patients: distinct.into_iter().collect(), ..self }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn during(self, from: Millis, to: Millis) -> Self {
        self.detail(format!("{} to {}", time::format(from), time::format(to)))
    }

    pub fn failed(self) -> Self {
        Self { failed: true, ..self }
    }
}

impl Filter {
    /// The entry, if `actor` may see it and wants it.
    pub(crate) fn pick(&self, actor: &Actor, link: &Link) -> Option<Entry> {
        let text = link.text.as_deref().unwrap_or_default();
        // The rest of the log matters most when some of it has been tampered with.
        let Ok(entry) = serde_json::from_str::<Entry>(text) else {
            let (user, action) = ("unknown:".into(), "damaged".into());
            return Some(Entry { number: link.number, user, action, ..Entry::default() });
        };
        let holds = |part: &String| {
            let Entry { user, action, subject, detail, .. } = &entry;
            let all = [text, user, action, subject, detail].map(str::to_lowercase);
            all.iter().any(|it| it.contains(&part.to_lowercase()))
        };
        let wanted = (actor.wards.is_all() || actor.wards.meets(&entry.wards))
            && self.user.as_ref().is_none_or(|user| user.eq_ignore_ascii_case(&entry.user))
            && self.action.as_ref().is_none_or(|action| entry.action.starts_with(action))
            && self.ward.as_ref().is_none_or(|ward| entry.wards.has(ward))
            && self.from.is_none_or(|from| entry.time >= from)
            && self.to.is_none_or(|to| entry.time < to)
            && self.text.as_ref().is_none_or(holds);
        wanted.then_some(entry)
    }

    pub(crate) fn describe(&self) -> String {
        let Self { user, action, ward, text, from, to } = self.clone();
        let (from, to) = (from.map(time::format), to.map(time::format));
        let parts = [
            ("user", user),
            ("action", action),
            ("ward", ward),
            ("text", text),
            ("from", from),
            ("to", to),
        ];
        let given = parts.into_iter().filter_map(|(name, it)| Some(format!("{name} {:.100}", it?)));
        given.collect::<Vec<_>>().join(", ")
    }
}

impl Store {
    /// Logs many looks at beds' trends at once, each with its patient, for benchmarks and tests.
    pub fn import_looks(&self, looks: impl Iterator<Item = (Actor, String, i64)>) -> Result<()> {
        let now = time::now();
        self.control.write(|db| {
            for (actor, bed, patient) in looks {
                let deed = Deed::new("read.trends").at(&bed).during(now - time::HOUR, now);
                self.log_in(db, &actor, deed.patients([patient]))?;
            }
            Ok(())
        })
    }

    pub(crate) fn log(&self, actor: &Actor, deed: Deed) -> Result<()> {
        self.control.write(|db| self.log_in(db, actor, deed))
    }

    /// Logs within the transaction that does the deed, so that neither happens without the other.
    pub(super) fn log_in(&self, db: &Connection, actor: &Actor, deed: Deed) -> Result<()> {
        let (last, previous) = head(db)?;
        let wards = deed.wards.unwrap_or_else(|| actor.wards.clone());
        let entry = Entry {
            number: last + 1,
            time: time::now(),
            user: actor.name.clone(),
            role: actor.role,
            address: actor.address.clone(),
            action: deed.action.into(),
            success: !deed.failed,
            emergency: actor.emergency.as_ref().is_some_and(|ward| wards.has(ward)),
            wards,
            subject: deed.subject,
            patients: deed.patients,
            detail: deed.detail,
        };
        let text = serde_json::to_string(&entry)?;
        let hash = chain(&previous, &text);
        let signature = self.signer.sign(&hash).as_ref().to_vec();
        let row = (entry.number, self.seal(&name(&signature), text.as_bytes()), hash, signature);
        db.run("INSERT INTO audit VALUES (?, ?, ?, ?)", row).map(drop)
    }

    /// The newest entries before the one numbered `before`, and where to look for more.
    pub(crate) fn search(
        &self,
        actor: &Actor,
        filter: &Filter,
        before: Option<i64>,
        limit: usize,
    ) -> Result<(Vec<Entry>, Option<i64>)> {
        self.log(actor, Deed::new("audit.search").detail(filter.describe()))?;
        let (start, mut found) = (self.audit_head()?.0.saturating_add(1), Vec::new());
        let start = before.unwrap_or(start).min(start);
        let mut next = start;
        while next > 1 && start - next < MOST_SEARCHED {
            for link in self.links((next - PAGE - 1).max(0), next - 1)?.iter().rev() {
                found.extend(filter.pick(actor, link));
                if found.len() >= limit {
                    return Ok((found, Some(link.number).filter(|number| *number > 1)));
                }
            }
            next -= PAGE;
        }
        Ok((found, (next > 1).then_some(next)))
    }

    /// Every entry, oldest first, up to the one that is last now.
    pub(crate) fn each_link(&self, mut each: impl FnMut(Link) -> Result<()>) -> Result<()> {
        let (mut after, last) = (i64::MIN, self.audit_head()?.0);
        loop {
            let page = self.links(after, last)?;
            let Some(link) = page.last() else { return Ok(()) };
            after = link.number;
            page.into_iter().try_for_each(&mut each)?;
        }
    }

    pub(super) fn audit_head(&self) -> Result<(i64, Vec<u8>)> {
        self.control.read(head)
    }

    fn links(&self, after: i64, last: i64) -> Result<Vec<Link>> {
        let sql = "SELECT * FROM audit WHERE number > ? AND number <= ? ORDER BY number LIMIT ?";
        self.control.read(|db| {
            db.all(sql, (after, last, PAGE), |row| {
                // Whoever edited a row may have left any type in it.
                let bytes = |column| row.get::<_, Vec<u8>>(column).unwrap_or_default();
                let signature = bytes(3);
                let text = self.unseal(&name(&signature), &bytes(1));
                let bound = text.is_ok();
                let text = text.or_else(|_| self.unseal(UNBOUND, &bytes(1))).ok();
                let text = text.and_then(|it| String::from_utf8(it).ok());
                Ok(Link { number: row.get(0)?, text, hash: bytes(2), signature, bound })
            })
        })
    }
}

pub(super) fn chain(previous: &[u8], text: &str) -> [u8; 32] {
    digest(&[b"sealmq/1 audit\0", previous, text.as_bytes()].concat())
}

/// An entry opens only beside its own signature, so a check need not verify each to find one damaged.
fn name(signature: &[u8]) -> String {
    format!("audit {}", BASE64_STANDARD.encode(signature))
}

/// A store may also hold entries that were sealed apart from their signatures.
pub(super) const UNBOUND: &str = "audit";

/// The last entry's number and hash.
fn head(db: &Connection) -> Result<(i64, Vec<u8>)> {
    let sql = "SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1";
    let last = db.all(sql, [], |row| Ok((row.get(0)?, row.get(1).unwrap_or_default())))?.pop();
    Ok(last.unwrap_or((0, vec![0; 32])))
}
