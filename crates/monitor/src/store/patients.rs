//! Patients, and who wore which device when.

use anyhow::Result;
use foldhash::HashMap;
use rusqlite::{Connection, Params};
use serde::{Deserialize, Serialize};

use super::audit::Deed;
use super::{Sql, Store};
use crate::Fault;
use crate::access::{self, Actor, Wards};
use crate::time::{self, END, Millis};

/// The list shows those who wear a device, and then the newest, up to this many.
const LISTED: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Details {
    pub name: String,
    pub mrn: Option<String>,
    pub born: Option<String>,
    pub ward: String,
}

#[derive(Serialize)]
pub struct Patient {
    pub id: i64,
    #[serde(flatten)]
    pub details: Details,
    pub assignments: Vec<Assignment>,
}

#[derive(Serialize)]
pub struct Assignment {
    pub id: i64,
    pub device: String,
    pub from: Millis,
    pub to: Option<Millis>,
}

/// A patient, as named beside their readings.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Person {
    pub id: i64,
    pub name: String,
    pub mrn: Option<String>,
    #[serde(skip)]
    pub born: Option<String>,
}

/// A time during which a patient wore a device. `to` is not part of it.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Span {
    pub from: Millis,
    pub to: Option<Millis>,
    pub patient: Person,
}

/// Spans, by device.
#[derive(Default)]
pub struct Wearers(HashMap<String, Vec<Span>>);

impl Wearers {
    pub fn at(&self, device: &str, time: Millis) -> Option<&Span> {
        self.0.get(device)?.iter().find(|span| (span.from..span.to.unwrap_or(END)).contains(&time))
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.0.values().flatten()
    }
}

impl Details {
    fn checked(self) -> Result<Self> {
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let date = |text: String| {
            let date = text.trim().parse().ok().filter(|it: &jiff::civil::Date| it.year() >= 1800);
            date.map(|date| date.to_string()).ok_or_else(|| {
                Fault::bad("the date of birth is not a date", "write it as 1950-03-21")
            })
        };
        let number = |mrn: String| Fault::line("record number", &mrn, 64).map(String::from);
        access::check_ward(&self.ward)?;
        Ok(Self {
            name: Fault::line("name", &self.name, 200)?.into(),
            mrn: given(self.mrn).map(number).transpose()?,
            born: given(self.born).map(date).transpose()?,
            ward: self.ward,
        })
    }
}

impl Store {
    /// Adds a patient on `ward` who wears `device` from now on. A running monitor learns of it when
    /// it next starts.
    pub fn admit(
        &self,
        actor: &Actor,
        ward: &str,
        name: &str,
        mrn: &str,
        device: &str,
    ) -> Result<i64> {
        let details =
            Details { name: name.into(), mrn: Some(mrn.into()), born: None, ward: ward.into() };
        let id = self.save_patient(actor, None, details)?.id;
        self.assign(actor, id, device, time::now(), None).map(|_| id)
    }

    pub(crate) fn patients(&self, actor: &Actor) -> Result<Vec<Patient>> {
        let patients: Vec<_> = self.control.read(|db| {
            let sql = "SELECT id, ward FROM patients
                       ORDER BY id IN (SELECT patient FROM assignments WHERE until IS NULL) DESC, id DESC";
            let all = db.all(sql, [], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))?;
            let own = all.into_iter().filter(|(_, ward)| actor.wards.has(ward)).take(LISTED);
            own.map(|(id, _)| self.patient_in(db, actor, id)).collect()
        })?;
        self.log(actor, Deed::new("read.patients").patients(patients.iter().map(|it| it.id)))?;
        Ok(patients)
    }

    /// Adds a patient, or changes the one with this id.
    pub(crate) fn save_patient(
        &self,
        actor: &Actor,
        id: Option<i64>,
        details: Details,
    ) -> Result<Patient> {
        let details = details.checked()?;
        actor.require(&details.ward)?;
        self.control.write(|db| {
            let mut wards = Wards::from_iter([&details.ward]);
            let (id, action) = match id {
                Some(id) => {
                    wards.add(&self.patient_in(db, actor, id)?.details.ward);
                    (id, "patient.change")
                }
                None => {
                    (db.value("SELECT max(id) + 1 FROM patients", [])?.unwrap_or(1), "patient.add")
                }
            };
            let sealed = self.seal_json(&format!("patient {id}"), &details)?;
            db.run("REPLACE INTO patients VALUES (?, ?, ?)", (id, &details.ward, sealed))?;
            self.log_in(db, actor, Deed::new(action).wards(wards).patients([id]))?;
            self.patient_in(db, actor, id)
        })
    }

    pub(crate) fn assign(
        &self,
        actor: &Actor,
        patient: i64,
        device: &str,
        from: Millis,
        to: Option<Millis>,
    ) -> Result<Patient> {
        self.amend(actor, patient, device, |db, _| {
            let sql = "UPDATE assignments SET until = ?2 WHERE device = ?1 AND until IS NULL AND since < ?2
                       RETURNING patient";
            let before = db.all(sql, (device, from), |row| Ok(row.get::<_, i64>(0)?))?;
            before.iter().try_for_each(|other| self.patient_in(db, actor, *other).map(drop))?;
// To put a short spell in the middle would silently take the rest from its wearer.
            if to.is_some() && !before.is_empty() {
                return Err(overlap(device));
            }
            db.run("INSERT INTO assignments VALUES (NULL, ?, ?, ?, ?)", (patient, device, from, to))?;
            check(db, db.last_insert_rowid(), device, from, to).map(|detail| (detail, before))
        })
    }

    /// Gives an assignment new times, or with none removes it.
    pub(crate) fn reassign(
        &self,
        actor: &Actor,
        (patient, id): (i64, i64),
        times: Option<(Option<Millis>, Option<Millis>)>,
    ) -> Result<Patient> {
        self.amend(actor, patient, &format!("assignment {id}"), |db, held| {
            let old = held.assignments.iter().find(|it| it.id == id);
            let Assignment { device, from, .. } =
                old.ok_or_else(|| Fault::missing("such assignment"))?;
            let Some((new_from, to)) = times else {
                db.run("DELETE FROM assignments WHERE id = ?", [id])?;
                return Ok((format!("{device} from {} removed", time::format(*from)), Vec::new()));
            };
            let from = new_from.unwrap_or(*from);
            db.run("UPDATE assignments SET since = ?, until = ? WHERE id = ?", (from, to, id))?;
            check(db, id, device, from, to).map(|detail| (detail, Vec::new()))
        })
    }

    /// It is not logged, so the caller must log what it does with the patient.
    pub(crate) fn patient(&self, actor: &Actor, id: i64) -> Result<Patient> {
        self.control.read(|db| self.patient_in(db, actor, id))
    }

    /// Who wore these devices between two times.
    pub(crate) fn wearers_of(&self, devices: &[&str], from: Millis, to: Millis) -> Result<Wearers> {
        let condition =
            "device IN (SELECT value FROM json_each(?)) AND since < ? AND ifnull(until > ?, 1)";
        self.wearers(condition, (serde_json::to_string(devices)?, to, from))
    }

    /// Who wears any device now or later. A day is added for a clock that is set back.
    pub(crate) fn present_wearers(&self) -> Result<Wearers> {
        self.wearers("ifnull(until > ?, 1)", [time::now() - time::DAY])
    }

    fn wearers(&self, condition: &str, params: impl Params) -> Result<Wearers> {
        let sql = format!(
            "SELECT device, since, until, patient, sealed FROM assignments
             JOIN patients ON patients.id = patient WHERE {condition}"
        );
        let mut wearers = Wearers::default();
        self.control.read(|db| {
            db.all(&sql, params, |row| {
                let id = row.get(3)?;
                let Details { name, mrn, born, .. } =
                    self.open_json(&format!("patient {id}"), row.get_ref(4)?.as_blob()?)?;
                let span = Span {
                    from: row.get(1)?,
                    to: row.get(2)?,
                    patient: Person { id, name, mrn, born },
                };
                wearers.0.entry(row.get(0)?).or_default().push(span);
                Ok(())
            })
        })?;
        Ok(wearers)
    }

    /// `change` gives what to log, and the other patients whom it touched.
    fn amend(
        &self,
        actor: &Actor,
        id: i64,
        subject: &str,
        change: impl FnOnce(&Connection, &Patient) -> Result<(String, Vec<i64>)>,
    ) -> Result<Patient> {
        self.control.write(|db| {
            let patient = self.patient_in(db, actor, id)?;
            let (detail, others) = change(db, &patient)?;
            let deed =
                Deed::new("patient.assign").at(&patient.details.ward).on(subject).detail(detail);
            self.log_in(db, actor, deed.patients(others.into_iter().chain([id])))?;
            self.patient_in(db, actor, id)
        })
    }

    fn patient_in(&self, db: &Connection, actor: &Actor, id: i64) -> Result<Patient> {
        let sealed: Option<Vec<u8>> = db.value("SELECT sealed FROM patients WHERE id = ?", [id])?;
        let sealed = sealed.ok_or_else(|| Fault::missing(format_args!("patient {id}")))?;
        let details: Details = self.open_json(&format!("patient {id}"), &sealed)?;
        actor.require_all(&Wards::from_iter([&details.ward]))?;
        let sql =
            "SELECT id, device, since, until FROM assignments WHERE patient = ? ORDER BY since";
        let assignments = db.all(sql, [id], |row| {
            Ok(Assignment {
                id: row.get(0)?,
                device: row.get(1)?,
                from: row.get(2)?,
                to: row.get(3)?,
            })
        })?;
        Ok(Patient { id, details, assignments })
    }
}

/// Checks an assignment that has been written, and describes it.
fn check(
    db: &Connection,
    id: i64,
    device: &str,
    from: Millis,
    to: Option<Millis>,
) -> Result<String> {
    let end = to.unwrap_or(END);
    if from < 0 || from >= end || end > END {
        return Err(Fault::bad("the assignment ends before it begins", "correct its times"));
    }
    let sql = "SELECT 1 FROM assignments WHERE device = ? AND id != ? AND since < ? AND ifnull(until > ?, 1)";
    if db.value::<i64>(sql, (device, id, end, from))?.is_some() {
        return Err(overlap(device));
    }
    let until = to.map_or(String::new(), |to| format!(" to {}", time::format(to)));
    Ok(format!("{device} from {}{until}", time::format(from)))
}

fn overlap(device: &str) -> anyhow::Error {
    let error = format!("{device} is already assigned for part of that time");
    Fault::conflict(error, "end or correct the other assignment first")
}
