//! What the board needs after a restart, and its record: alarms, limits and security events.

use anyhow::Result;
use sealmq_client::SecurityEvent;
use sealmq_client::sans_io::Now;

use super::audit::Deed;
use super::{Sql, Store};
use crate::access::{Actor, Wards};
use crate::board::Board;
use crate::board::alarm::{Alarm, Alarms, Cause};
use crate::board::limits::{Limits, Table};
use crate::time::{self, Millis};

const LISTED: usize = 500;
/// The most rows that are looked through to fill a list.
const SEARCHED: usize = 50_000;

/// Something that happened on the board.
pub enum Note {
    Alarm(Cause, Box<Alarm>),
    /// A bed is to be expected after a restart, or no longer.
    Expect(String, bool),
}

impl Store {
    pub(crate) fn board(&self, now: Now) -> Result<Board> {
        let mut board = self.control.read(|db| {
            let expected = db.all("SELECT bed FROM expected", [], |row| Ok(row.get(0)?))?;
            let open = db.all("SELECT sealed FROM alarms WHERE ended IS NULL", [], |row| {
                self.open_json("alarm", row.get_ref(0)?.as_blob()?)
            })?;
            let last = db.value("SELECT seq FROM sqlite_sequence WHERE name = 'alarms'", [])?;
            let limits = db.all("SELECT * FROM limits", [], |row| {
                Ok((row.get(0)?, self.open_json("limits", row.get_ref(1)?.as_blob()?)?))
            })?;
            // A crash may have kept the last few from the disk, and no id may be used twice.
            let last = last.unwrap_or(0).max(time::from_micros(now.wall));
            let limits = Limits(limits.into_iter().collect());
            Ok(Board::new(now, expected, Alarms::resume(now, open, last), limits))
        })?;
        board.wearers = self.present_wearers()?;
        Ok(board)
    }

    pub(crate) fn write_notes(&self, notes: &[Note]) -> Result<()> {
        self.control.write(|db| {
            for note in notes {
                match note {
                    Note::Expect(bed, true) => db.run("REPLACE INTO expected VALUES (?)", [bed])?,
                    Note::Expect(bed, false) => {
                        db.run("DELETE FROM expected WHERE bed = ?", [bed])?
                    }
                    Note::Alarm(cause, alarm) => {
                        let sealed = self.seal_json("alarm", &(cause, alarm))?;
                        let row = (alarm.id, &alarm.bed, alarm.raised, alarm.ended, sealed);
                        db.run("REPLACE INTO alarms VALUES (?, ?, ?, ?, ?)", row)?
                    }
                };
            }
            Ok(())
        })
    }

    pub(crate) fn alarm_history(
        &self,
        actor: &Actor,
        bed: Option<&str>,
        (from, to): (Millis, Millis),
    ) -> Result<Vec<Alarm>> {
        let place = match bed {
            Some(_) => "bed = ?1",
            None if actor.role.is_some_and(|role| role.sees_beds()) => "?1 IS NULL",
            None => "bed IS ?1",
        };
        let sql = format!(
            "SELECT sealed FROM alarms WHERE {place} AND raised >= ?2 AND raised < ?3
             ORDER BY id DESC LIMIT {SEARCHED}"
        );
        let alarms = self.control.read(|db| {
            let (mut statement, mut alarms) = (db.prepare_cached(&sql)?, Vec::new());
            let mut rows = statement.query((bed, from, to))?;
            while let Some(row) = rows.next()?.filter(|_| alarms.len() < LISTED) {
                let (_, alarm): (Cause, Alarm) =
                    self.open_json("alarm", row.get_ref(0)?.as_blob()?)?;
                alarms.extend(alarm.is_for(actor).then_some(alarm));
            }
            Ok(alarms)
        })?;
        let sources = self.sources("1", [])?;
        let devices: Vec<_> = sources.iter().map(|source| &*source.device).collect();
        let (wearers, mut patients) = (self.wearers_of(&devices, from, to)?, Vec::new());
        for alarm in &alarms {
            let there = sources.iter().filter(|it| {
                alarm.bed.as_ref() == Some(&it.bed)
                    && (it.span.0..it.span.1).contains(&alarm.raised)
            });
            patients.extend(
                there.filter_map(|it| Some(wearers.at(&it.device, alarm.raised)?.patient.id)),
            );
        }
        let deed = Deed::new("read.alarms").during(from, to).patients(patients);
        self.log(actor, if let Some(bed) = bed { deed.at(bed) } else { deed })?;
        Ok(alarms)
    }

    pub(crate) fn set_limits(&self, actor: &Actor, place: &str, table: &Table) -> Result<()> {
        let deed = Deed::new("limits.set").at(place).detail(serde_json::to_string(table)?);
        self.control.write(|db| {
            db.run("REPLACE INTO limits VALUES (?, ?)", (place, self.seal_json("limits", table)?))?;
            self.log_in(db, actor, deed)
        })
    }

    /// Says whether the event is new.
    pub(crate) fn note_security(&self, event: &SecurityEvent, wards: &Wards) -> Result<bool> {
        let (wards, text) = (serde_json::to_string(wards)?, serde_json::to_string(event)?);
        let row = (&event.id, event.time.min(i64::MAX as u64), wards, text);
        let sql = "INSERT OR IGNORE INTO security VALUES (NULL, ?, ?, ?, ?)";
        Ok(self.control.write(|db| db.run(sql, row))? > 0)
    }

    pub(crate) fn security_events(&self, actor: &Actor) -> Result<Vec<(i64, SecurityEvent)>> {
        let sql = "SELECT id, wards, event FROM security ORDER BY id DESC LIMIT 5000";
        let all = self.control.read(|db| {
            db.all(sql, [], |row| {
                let wards: Wards = serde_json::from_str(row.get_ref(1)?.as_str()?)?;
                let event = (row.get(0)?, serde_json::from_str(row.get_ref(2)?.as_str()?)?);
                Ok((actor.wards.is_all() || actor.wards.meets(&wards)).then_some(event))
            })
        })?;
        Ok(all.into_iter().flatten().take(LISTED).collect())
    }
}
