//! What a monitor gets from the node beside it: a reader's identity, and administration.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sealmq_client::{Address, Identity};
use sealmq_monitor::{Administration, Member, Secret, Source, Subscription};
use sealmq_node::{Newcomer, Side, Site};
use sealmq_vault::admin::{Command, MemberInfo, NewMember, State};
use sealmq_wire::access::Role;

#[derive(Clone)]
pub struct Node {
    pub site: Site,
    /// The monitor's.
    pub folder: PathBuf,
}

impl Node {
    pub fn source(self, lock: Secret, topics: Vec<String>) -> Source {
        Box::new(move || {
            let (identity, settings) = (self.folder.join("identity"), self.site.settings()?);
            let status = self.site.vault_status()?;
            if !Identity::exists(&identity) {
                self.make_reader(&status.node, &identity)
                    .context("it cannot add a reader for itself")?;
            }
            let address = match self.site.load_stock(&settings, Side::Cloud)? {
                // Readings do not come down from a stock cloud broker to the authority.
                stock @ Some(_) if status.node == status.authority => {
                    Address { stock, ..Address::default() }
                }
                _ => Address::default(),
            };
            Ok(Subscription { identity, address, topics: topics.clone(), lock: Some(lock.clone()) })
        })
    }

    fn make_reader(&self, node: &str, out: &Path) -> Result<()> {
        let (members, name) = (self.site.members(None)?, format!("monitor.{node:.50}"));
        let named =
            |name: &str| members.iter().find(|it| it.name == name && it.state != State::Revoked);
        // Its keys are lost, as after a restore, so nobody should be reading under that name.
        if named(&name).is_some_and(|old| old.role == Role::Reader && old.home == node) {
            self.revoke(&name)?;
        }
        let topics = named(node).map_or(vec!["#".into()], |node| node.topics.clone());
        self.invite(&name, Role::Reader, &topics, out)
    }

    fn invite(&self, name: &str, role: Role, topics: &[String], out: &Path) -> Result<()> {
        let member = NewMember::new(name, role, topics);
        self.site.add(vec![Newcomer { member, preshared: false, out: out.into() }])
    }
}

impl Administration for Node {
    fn list(&self) -> Result<Vec<Member>> {
        let millis = |time| (time / 1000) as i64;
        let describe =
            |MemberInfo { name, role, home, topics, state, expires, last_contact, .. }| {
                let state = match state {
                    State::Invited => "invited",
                    State::Active => "active",
                    State::Revoked => "revoked",
                };
                let (expires, last_contact) = (expires.map(millis), last_contact.map(millis));
                Member { name, role, home, topics, state, expires, last_contact }
            };
        Ok(self.site.members(None)?.into_iter().map(describe).collect())
    }

    fn add(&self, name: &str, role: Role, topics: &[String]) -> Result<(String, Vec<u8>)> {
        const FILE: &str = "identity";
        let out = self.folder.join(format!("new-{}", sealmq_monitor::store::random_text()));
        let token =
            self.invite(name, role, topics, &out).and_then(|()| Ok(fs::read(out.join(FILE))?));
        drop(fs::remove_dir_all(out));
        Ok((FILE.into(), token?))
    }

    fn revoke(&self, name: &str) -> Result<()> {
        self.site.admin(&Command::Revoke(name.into())).map(drop)
    }
}
