//! Sessions and emergency access. They are stored, so that screens carry on after a restart.

use anyhow::Result;
use rusqlite::{Connection, Params};
use sealmq_seal::sign::digest;
use serde::Serialize;

use super::audit::Deed;
use super::users::{self, Password, User};
use super::{Sql, Store, random_text};
use crate::Fault;
use crate::access::{self, Actor, Role};
use crate::time::{self, DAY, HOUR, Millis};

/// However busy a person is, they sign in again after this long.
const LONGEST: Millis = DAY;
const EMERGENCY: Millis = HOUR;
const MOST_PER_USER: i64 = 100;

#[derive(Clone)]
pub struct Session {
    hash: [u8; 32],
    pub user: User,
    started: Millis,
    touched: Millis,
    pub emergency: Option<Emergency>,
}

#[derive(Clone, Serialize)]
pub struct Emergency {
    ward: String,
    until: Millis,
}

impl Session {
    pub fn actor(&self, address: Option<String>) -> Actor {
        let mut actor = self.user.actor(address);
        actor.emergency = self.emergency.as_ref().map(|it| it.ward.clone());
        actor.emergency.iter().for_each(|ward| actor.wards.add(ward));
        actor
    }

    fn has_ended(&self, now: Millis, idle: Millis) -> bool {
        self.user.role != Role::Display
            && (now > self.touched + idle || now > self.started + LONGEST)
    }
}

impl Store {
    /// Gives the session with the secret for its cookie.
    pub(crate) fn start_session(
        &self,
        user: User,
        guest: &Actor,
        how: &str,
    ) -> Result<(Session, String)> {
        let (secret, now) = (random_text(), time::smooth());
        let hash = digest(secret.as_bytes());
        let session = Session { hash, user, started: now, touched: now, emergency: None };
        self.control.write(|db| {
            let name = &session.user.name;
            let sql = "DELETE FROM sessions WHERE hash IN
                       (SELECT hash FROM sessions WHERE user = ? ORDER BY touched DESC LIMIT -1 OFFSET ?)";
            db.run(sql, (name, MOST_PER_USER - 1))?;
            db.run("INSERT INTO sessions VALUES (?1, ?2, ?3, ?3, NULL, NULL)", (hash, name, now))?;
            db.run("UPDATE users SET last_sign_in = ? WHERE name = ?", (time::now(), name))?;
            self.log_in(db, &session.actor(guest.address.clone()), Deed::new("session.start").detail(how))
        })?;
        Ok((session, secret))
    }

    /// It only reads, and so never waits for a disk that is being written.
    pub(crate) fn session(&self, secret: &str, idle: Millis) -> Result<Option<Session>> {
        let (hash, now) = (digest(secret.as_bytes()), time::smooth());
        let found = self.control.read(|db| select(db, "hash = ?", [hash]))?.pop();
        Ok(found.filter(|it| !it.user.disabled && !it.has_ended(now, idle)).map(|mut session| {
            session.emergency.take_if(|emergency| emergency.until <= now);
            session
        }))
    }

    pub(crate) fn touch(&self, session: &Session) -> Result<()> {
        let sql = "UPDATE sessions SET touched = ? WHERE hash = ?";
        self.control.write(|db| db.run(sql, (time::smooth(), session.hash))).map(drop)
    }

    pub(crate) fn end_session(&self, actor: &Actor, session: &Session, why: &str) -> Result<()> {
        self.control.write(|db| {
            self.end_emergency_in(db, actor, session)?;
            db.run("DELETE FROM sessions WHERE hash = ?", [session.hash])?;
            self.log_in(db, actor, Deed::new("session.end").detail(why))
        })
    }

    pub(crate) fn change_password(
        &self,
        actor: &Actor,
        session: &Session,
        new: &Password,
    ) -> Result<()> {
        self.control.write(|db| self.set_password_in(db, actor, &actor.name, new, &session.hash))
    }

    pub(crate) fn start_emergency(
        &self,
        actor: &Actor,
        session: &Session,
        ward: &str,
        reason: &str,
    ) -> Result<Session> {
        access::check_ward(ward)?;
        let reason = Fault::line("reason", reason, 500)?;
        if session.user.wards.has(ward) {
            return Err(Fault::conflict(
                format!("{ward} is already one of your wards"),
                "choose another",
            ));
        }
        let until = time::smooth() + EMERGENCY;
        let opened =
            Session { emergency: Some(Emergency { ward: ward.into(), until }), ..session.clone() };
        self.control.write(|db| {
            self.end_emergency_in(db, actor, session)?;
            let sql = "UPDATE sessions SET emergency = ?, emergency_until = ? WHERE hash = ?";
            db.run(sql, (ward, until, session.hash))?;
            let deed = Deed::new("emergency.start").at(ward).detail(reason);
            self.log_in(db, &opened.actor(actor.address.clone()), deed)
        })?;
        Ok(opened)
    }

    pub(crate) fn end_emergency(&self, actor: &Actor, session: &Session) -> Result<()> {
        self.control.write(|db| self.end_emergency_in(db, actor, session))
    }

    /// Removes and logs what has run out.
    pub(crate) fn sweep_sessions(&self, idle: Millis) -> Result<()> {
        let now = time::smooth();
        for session in self.control.read(|db| select(db, "1", []))? {
            if session.has_ended(now, idle) {
                self.end_session(&session.actor(None), &session, "idle or too old")?;
            } else if session.emergency.as_ref().is_some_and(|emergency| emergency.until <= now) {
                self.end_emergency(&session.actor(None), &session)?;
            }
        }
        Ok(())
    }

    fn end_emergency_in(&self, db: &Connection, actor: &Actor, session: &Session) -> Result<()> {
        let Some(Emergency { ward, until }) = &session.emergency else { return Ok(()) };
        let sql = "UPDATE sessions SET emergency = NULL WHERE hash = ? AND emergency_until = ?";
        db.run(sql, (session.hash, until))?;
        self.log_in(db, actor, Deed::new("emergency.end").at(ward))
    }
}

fn select(db: &Connection, condition: &str, params: impl Params) -> Result<Vec<Session>> {
    let found = db.all(&format!("SELECT * FROM sessions WHERE {condition}"), params, |row| {
        let (hash, started, touched) = (row.get(0)?, row.get(2)?, row.get(3)?);
        let emergency = row.get::<_, Option<_>>(4)?.zip(row.get::<_, Option<_>>(5)?);
        let emergency = emergency.map(|(ward, until)| Emergency { ward, until });
        let user = users::select(db, "name = ?", [row.get_ref(1)?.as_str()?])?.pop();
        Ok(user.map(|user| Session { hash, user, started, touched, emergency }))
    })?;
    Ok(found.into_iter().flatten().collect())
}
