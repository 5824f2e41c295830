//! Who is asking, and which wards are theirs.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::Fault;

const ALL: &str = "*";
const MAX_WARDS: usize = 200;

/// What a user does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Sees readings and patients.
    Clinician,
    /// A screen on a wall: sees live beds, and is never logged off.
    Display,
    /// Manages identities and users, and sees no readings.
    Administrator,
    /// Reads the audit log.
    Auditor,
}

/// Some wards, or with `*` all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wards(BTreeSet<String>);

/// Whoever does something, as the audit log names them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Actor {
    pub(crate) name: String,
    /// None for the monitor itself, its command line, and anyone not yet signed in.
    pub(crate) role: Option<Role>,
    pub(crate) wards: Wards,
    pub(crate) address: Option<String>,
    /// The ward that was opened for an emergency. It is among `wards`.
    pub(crate) emergency: Option<String>,
}

impl Role {
    /// Its name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clinician => "clinician",
            Self::Display => "display",
            Self::Administrator => "administrator",
            Self::Auditor => "auditor",
        }
    }

    pub(crate) fn sees_beds(self) -> bool {
        matches!(self, Self::Clinician | Self::Display)
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Clinician, Self::Display, Self::Administrator, Self::Auditor]
            .into_iter()
            .find(|role| role.name().eq_ignore_ascii_case(text))
            .ok_or("choose clinician, display, administrator or auditor")
    }
}

impl Wards {
    /// Every ward, present and future.
    pub fn all() -> Self {
        Self::from_iter([ALL])
    }

    pub(crate) fn is_all(&self) -> bool {
        self.0.contains(ALL)
    }

    pub(crate) fn has(&self, ward: &str) -> bool {
        self.is_all() || self.0.contains(ward)
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.iter().all(|ward| self.has(ward))
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        other.is_all() || other.iter().any(|ward| self.has(ward))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// The wards that are named, which leaves out `*`.
    pub(crate) fn named(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|ward| *ward != ALL)
    }

    pub(crate) fn add(&mut self, ward: &str) {
        if !self.0.contains(ward) {
            self.0.insert(ward.into());
        }
    }

    /// The wards that topic filters reach.
    pub(crate) fn of_filters(filters: &[String]) -> Self {
        let first = filters.iter().filter_map(|filter| filter.split('/').next());
        first.map(|level| if matches!(level, "#" | "+") { ALL } else { level }).collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_WARDS).contains(&self.0.len()) {
            let error = format!("a user needs 1 to {MAX_WARDS} wards");
            return Err(Fault::bad(error, "name them, or give `*` for all"));
        }
        self.named().try_for_each(check_ward)
    }
}

impl<T: Into<String>> FromIterator<T> for Wards {
    fn from_iter<I: IntoIterator<Item = T>>(wards: I) -> Self {
        Self(wards.into_iter().map(Into::into).collect())
    }
}

impl fmt::Display for Wards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().collect::<Vec<_>>().join(", "))
    }
}

impl Actor {
    /// Someone at the command line, who can read the monitor's folder and so may do anything.
    pub fn operator(account: &str) -> Self {
        Self { name: format!("shell:{account}"), wards: Wards::all(), ..Self::default() }
    }

    /// No user's name has a colon.
    pub(crate) fn monitor() -> Self {
        Self { name: "sealmq:monitor".into(), wards: Wards::all(), ..Self::default() }
    }

    pub(crate) fn require(&self, ward: &str) -> Result<()> {
        match self.wards.has(ward) {
            true => Ok(()),
            false => Err(Fault::forbidden(format!("{ward} is not one of your wards"))),
        }
    }

    pub(crate) fn require_all(&self, wards: &Wards) -> Result<()> {
        match self.wards.covers(wards) {
            true => Ok(()),
            false => Err(Fault::forbidden("this reaches beyond your wards")),
        }
    }
}

/// The ward of a bed's id.
pub(crate) fn ward_of(bed: &str) -> &str {
    bed.split('/').next().unwrap_or_default()
}

pub(crate) fn check_ward(ward: &str) -> Result<()> {
    if Fault::line("ward", ward, 200)? != ward || ward == ALL || ward.contains(['/', '#', '+']) {
        let hint = "give the first level of its topics, such as ward1";
        return Err(Fault::bad(format!("`{ward}` cannot be a ward"), hint));
    }
    Ok(())
}
