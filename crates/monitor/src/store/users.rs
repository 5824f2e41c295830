//! Users, their passwords, invitations and tokens.

use anyhow::{Result, anyhow};
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use rusqlite::{Connection, Params};
use sealmq_seal::sign::digest;
use sealmq_seal::{OsRandom, Random};
use serde::Serialize;

use super::audit::Deed;
use super::{Sql, Store, random_text};
use crate::Fault;
use crate::access::{Actor, Role, Wards};
use crate::time::{self, DAY, Millis};

const PASSWORD_LENGTHS: std::ops::RangeInclusive<usize> = 12..=1024;

/// A person, a display or a program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct User {
    /// Its name.
    pub name: String,
    /// Its role.
    pub role: Role,
    /// Its wards.
    pub wards: Wards,
    /// Whether it is shut out.
    pub disabled: bool,
    /// Whether it signs in through OpenID Connect.
    pub oidc: bool,
    /// Whether it has a password.
    pub has_password: bool,
    /// Whether it has an API token.
    pub has_token: bool,
    /// When it last signed in.
    pub last_sign_in: Option<Millis>,
}

/// A change to a [`User`]. What is not given stays.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// Its new role.
    pub role: Option<Role>,
    /// Its new wards.
    pub wards: Option<Wards>,
    /// Whether it is to be shut out.
    pub disabled: Option<bool>,
}

/// An Argon2id hash of a password that is long enough.
#[derive(Clone)]
pub struct Password(pub(super) String);

impl Password {
    /// Checks and hashes `password`, with 19 MiB and two passes.
    pub fn new(password: &str) -> Result<Self> {
        if !PASSWORD_LENGTHS.contains(&password.chars().count()) {
            let hint = "use 12 to 1,024 characters, such as four random words";
            return Err(Fault::bad("the password is too short or too long", hint));
        }
        let salt = OsRandom.array::<16>();
        let hash = Argon2::default().hash_password_with_salt(password.as_bytes(), &salt);
        Ok(Self(hash.map_err(|error| anyhow!("cannot hash the password: {error}"))?.to_string()))
    }
}

impl User {
    pub(crate) fn actor(&self, address: Option<String>) -> Actor {
        let (name, wards) = (self.name.clone(), self.wards.clone());
        Actor { name, role: Some(self.role), wards, address, emergency: None }
    }

    fn deed(&self, action: &'static str) -> Deed {
        let shut = if self.disabled { ", disabled" } else { "" };
        let deed = Deed::new(action).on(&self.name).wards(self.wards.clone());
        deed.detail(format!("{} on {}{shut}", self.role.name(), self.wards))
    }
}

impl Store {
    /// The users who are wholly within the actor's wards.
    pub fn users(&self, actor: &Actor) -> Result<Vec<User>> {
        let all = self.control.read(|db| select(db, "1 ORDER BY name", []))?;
        Ok(all.into_iter().filter(|user| actor.wards.covers(&user.wards)).collect())
    }

    /// Adds a user who cannot yet sign in.
    pub fn add_user(&self, actor: &Actor, name: &str, role: Role, wards: &Wards) -> Result<User> {
        self.control.write(|db| self.add_user_in(db, actor, name, role, wards))
    }

    /// Changes a user, and ends their sessions.
    pub fn change_user(&self, actor: &Actor, name: &str, change: Change) -> Result<User> {
        self.control.write(|db| {
            let old = other(db, actor, name)?;
            let user = User {
                role: change.role.unwrap_or(old.role),
                wards: change.wards.unwrap_or(old.wards.clone()),
                disabled: change.disabled.unwrap_or(old.disabled),
                ..old.clone()
            };
            user.wards.check()?;
            actor.require_all(&user.wards)?;
            if user.oidc && (user.role, &user.wards) != (old.role, &old.wards) {
                return Err(from_provider(&user));
            }
            self.update_in(db, actor, &old, &user).map(|()| user)
        })
    }

    /// Ends a user's password, token and sessions, and gives the path of a one-time link.
    pub fn invite(&self, actor: &Actor, name: &str) -> Result<(User, String)> {
        let code = random_text();
        let user = self.control.write(|db| {
            let user = local(other(db, actor, name)?)?;
            let sql = "UPDATE users SET password = NULL, token = NULL, invitation = ?,
                       invited_until = ? WHERE name = ?";
            db.run(sql, (digest(code.as_bytes()), time::smooth() + DAY, name))?;
            db.run("DELETE FROM sessions WHERE user = ?", [&user.name])?;
            self.log_in(db, actor, user.deed("user.invite"))?;
            Ok(User { has_password: false, has_token: false, ..user })
        })?;
        Ok((user, format!("/#invitation={code}")))
    }

    /// Sets a user's password, and ends their sessions.
    pub fn set_password(&self, actor: &Actor, name: &str, password: &Password) -> Result<()> {
        self.control.write(|db| self.set_password_in(db, actor, name, password, &[]))
    }

    /// Ends a user's API token, and with `renew` gives a new one.
    pub fn set_token(
        &self,
        actor: &Actor,
        name: &str,
        renew: bool,
    ) -> Result<(User, Option<String>)> {
        let token = renew.then(|| format!("sealmq_{}", random_text()));
        self.control.write(|db| {
            let (user, hash) =
                (named(db, actor, name)?, token.as_ref().map(|it| digest(it.as_bytes())));
            // It would outlive the person's place in the provider's groups.
            let user = local(user)?;
            db.run("UPDATE users SET token = ? WHERE name = ?", (hash, name))?;
            let deed = user.deed("user.token").detail(if renew { "issued" } else { "ended" });
            self.log_in(db, actor, deed).map(|()| (user, token))
        })
    }

    pub(crate) fn user_with_token(&self, token: &str) -> Result<Option<User>> {
        let hash = digest(token.as_bytes());
        Ok(self.control.read(|db| select(db, "token = ? AND NOT disabled", [hash]))?.pop())
    }

    /// The user of this name, if there is one, and whether this password lets them in.
    pub(crate) fn check_password(
        &self,
        name: &str,
        password: &str,
    ) -> Result<(Option<User>, bool)> {
        let (user, hash) = self.control.read(|db| {
            let hash: Option<String> =
                db.value("SELECT password FROM users WHERE name = ?", [name])?;
            Ok((select(db, "name = ?", [name])?.pop(), hash))
        })?;
        let right = match hash.and_then(|hash| PasswordHash::new(&hash).ok()) {
            Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
            // It takes as long, so that the time does not show which names exist.
            None => Password::new("a password for nobody").map(|_| false)?,
        };
        let allowed = right && user.as_ref().is_some_and(|user| !user.disabled);
        Ok((user, allowed))
    }

    /// Spends an invitation to set its user's password.
    pub(crate) fn accept(
        &self,
        guest: &Actor,
        code: &str,
        password: &Password,
    ) -> Result<Option<User>> {
        self.control.write(|db| {
            let condition = "invitation = ? AND invited_until > ? AND NOT disabled";
            let user = select(db, condition, (digest(code.as_bytes()), time::smooth()))?.pop();
            if let Some(user) = &user {
                self.set_password_in(
                    db,
                    &user.actor(guest.address.clone()),
                    &user.name,
                    password,
                    &[],
                )?;
            }
            Ok(user)
        })
    }

    /// The user whom a provider knows as `subject`, made or brought up to date. With no rights, one
    /// who had some loses their sessions.
    pub(crate) fn vouched_for(
        &self,
        subject: &str,
        name: &str,
        rights: Option<(Role, Wards)>,
    ) -> Result<Option<User>> {
        self.control.write(|db| {
            let (actor, known) = (Actor::monitor(), select(db, "oidc = ?", [subject])?.pop());
            match (known, rights) {
                (Some(old), Some((role, wards))) => {
                    let user = User { role, wards, ..old.clone() };
                    if user != old {
                        self.update_in(db, &actor, &old, &user)?;
                    }
                    Ok(Some(user).filter(|user| !user.disabled))
                }
                (Some(old), None) => {
                    db.run("DELETE FROM sessions WHERE user = ?", [old.name]).map(|_| None)
                }
                (None, Some((role, wards))) => {
                    let user = self.add_user_in(db, &actor, name, role, &wards)?;
                    db.run("UPDATE users SET oidc = ? WHERE name = ?", (subject, name))?;
                    Ok(Some(User { oidc: true, ..user }))
                }
                (None, None) => Ok(None),
            }
        })
    }

    /// `kept` is the hash of a session that goes on.
    pub(super) fn set_password_in(
        &self,
        db: &Connection,
        actor: &Actor,
        name: &str,
        password: &Password,
        kept: &[u8],
    ) -> Result<()> {
        let user = local(named(db, actor, name)?)?;
        db.run(
            "UPDATE users SET password = ?, invitation = NULL WHERE name = ?",
            (&password.0, name),
        )?;
        db.run("DELETE FROM sessions WHERE user = ? AND hash != ?", (&user.name, kept))?;
        self.log_in(db, actor, user.deed("session.password"))
    }

    fn add_user_in(
        &self,
        db: &Connection,
        actor: &Actor,
        name: &str,
        role: Role,
        wards: &Wards,
    ) -> Result<User> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-@+'".contains(c);
        if name.len() > 100
            || !name.starts_with(char::is_alphanumeric)
            || !name.chars().all(allowed)
        {
            let hint =
                "use up to 100 ASCII letters, digits and `._-@+'`, starting with a letter or digit";
            return Err(Fault::bad("that cannot be a user's name", hint));
        }
        wards.check()?;
        actor.require_all(wards)?;
        let sql = "INSERT OR IGNORE INTO users (name, role, wards) VALUES (?, ?, ?)";
        if db.run(sql, (name, role.name(), serde_json::to_string(wards)?))? == 0 {
            return Err(Fault::conflict(
                format!("there is already a user called {name}"),
                "choose another name",
            ));
        }
        let user = named(db, actor, name)?;
        self.log_in(db, actor, user.deed("user.add")).map(|()| user)
    }

    fn update_in(&self, db: &Connection, actor: &Actor, old: &User, user: &User) -> Result<()> {
        let (wards, name) = (serde_json::to_string(&user.wards)?, &user.name);
        let sql = "UPDATE users SET role = ?, wards = ?, disabled = ? WHERE name = ?";
        db.run(sql, (user.role.name(), wards, user.disabled, name))?;
        db.run("DELETE FROM sessions WHERE user = ?", [name])?;
        let both = old.wards.iter().chain(user.wards.iter()).collect();
        self.log_in(db, actor, user.deed("user.change").wards(both))
    }
}

pub(super) fn select(db: &Connection, condition: &str, params: impl Params) -> Result<Vec<User>> {
    let sql = format!(
        "SELECT name, role, wards, disabled, oidc NOT NULL, password NOT NULL, token NOT NULL,
         last_sign_in FROM users WHERE {condition}"
    );
    db.all(&sql, params, |row| {
        Ok(User {
            name: row.get(0)?,
            role: row.get_ref(1)?.as_str()?.parse().map_err(|_| super::damaged("list of users"))?,
            wards: serde_json::from_str(row.get_ref(2)?.as_str()?)?,
            disabled: row.get(3)?,
            oidc: row.get(4)?,
            has_password: row.get(5)?,
            has_token: row.get(6)?,
            last_sign_in: row.get(7)?,
        })
    })
}

fn named(db: &Connection, actor: &Actor, name: &str) -> Result<User> {
    let missing =
        || Fault::missing(format_args!("user called {:.100}", name.escape_debug().to_string()));
    let user = select(db, "name = ?", [name])?.pop().ok_or_else(missing)?;
    actor.require_all(&user.wards).map(|()| user)
}

fn other(db: &Connection, actor: &Actor, name: &str) -> Result<User> {
    match named(db, actor, name)? {
        user if user.name == actor.name => {
            Err(Fault::forbidden("nobody can change their own account"))
        }
        user => Ok(user),
    }
}

fn local(user: User) -> Result<User> {
    if user.oidc { Err(from_provider(&user)) } else { Ok(user) }
}

fn from_provider(user: &User) -> anyhow::Error {
    let error = format!("{} signs in through the hospital's provider", user.name);
    Fault::conflict(error, "change the account there; here it can only be disabled")
}
