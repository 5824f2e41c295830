//! Deleting what is too old, or too much.

use anyhow::Result;
use serde::Serialize;

use super::readings::SLOT;
use super::{Sql, Store};
use crate::time::{DAY, END, MINUTE, Millis};

/// Deleted in one transaction, so that recording never waits long.
const BATCH: i64 = 2000;
/// Past any broker's retention, so that no message can come again once its stream is forgotten.
const STREAMS_KEPT: Millis = 90 * DAY;

/// How much the store holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// Messages.
    pub readings: u64,
    /// Those among them that were not understood.
    pub unparsed: u64,
    /// When the oldest was stored.
    pub oldest: Option<Millis>,
    /// Entries in the audit log.
    pub audit_entries: i64,
    /// The bytes that all this takes.
    pub bytes: u64,
}

impl Store {
    /// How much it holds.
    pub fn usage(&self) -> Result<Usage> {
        let (audit_entries, bytes) =
            (self.audit_head()?.0, self.readings.size()? + self.control.size()?);
        // Ids have no holes, and counting would read every page.
        let count = "SELECT (SELECT max(id) FROM readings) - (SELECT min(id) FROM readings) + 1";
        self.readings.read(|db| {
            Ok(Usage {
                readings: db.value(count, [])?.unwrap_or(0),
                unparsed: db.value("SELECT count(problem) FROM attachments", [])?.unwrap_or(0),
                oldest: db.value("SELECT received FROM readings ORDER BY id LIMIT 1", [])?,
                audit_entries,
                bytes,
            })
        })
    }

    /// Deletes what came before `cutoff`, and then the oldest readings until the rest fit in
    /// `max_bytes`. It gives how many readings went for each reason.
    pub fn expire(&self, cutoff: Millis, max_bytes: u64) -> Result<(usize, usize)> {
        let (mut old, mut early) = (0, 0);
        while let count @ 1.. = self.delete_readings(cutoff)? {
            old += count;
        }
        let sql = "DELETE FROM trends WHERE minute < min(?, (SELECT min(minute) + 10 FROM trends))";
        while self.readings.write(|db| db.run(sql, [cutoff / MINUTE]))? > 0 {}
        while self.readings.size()? > max_bytes
            && let count @ 1.. = self.delete_readings(END)?
        {
            early += count;
        }
        self.readings
            .write(|db| db.run("DELETE FROM streams WHERE touched < ?", [cutoff - STREAMS_KEPT]))?;
        self.control.write(|db| {
            db.run("DELETE FROM alarms WHERE ended < ?", [cutoff])?;
            db.run("DELETE FROM security WHERE time < ?", [cutoff * 1000])
        })?;
        Ok((old, early))
    }

    fn delete_readings(&self, before: Millis) -> Result<usize> {
        self.readings.write(|db| {
            let sql = "SELECT id, received FROM readings ORDER BY id LIMIT ?";
            let oldest =
                db.all(sql, [BATCH], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, Millis>(1)?)))?;
            let Some(&(id, received)) =
                oldest.iter().take_while(|(_, received)| *received < before).last()
            else {
                return Ok(0);
            };
            let slot = (received + 2 * MINUTE) / SLOT;
            db.run("DELETE FROM timeline WHERE slot <= ? AND reading <= ?", (slot, id))?;
            db.run("DELETE FROM attachments WHERE reading <= ?", [id])?;
            db.run("DELETE FROM readings WHERE id <= ?", [id])
        })
    }
}

#[cfg(test)]
mod tests {
    use sealmq_client::Origin;

    use super::*;
    use crate::access::Actor;
    use crate::{Arrival, Secret, time};

    #[test]
    fn the_oldest_go_by_size_and_all_by_age_and_none_is_stored_twice_even_then() {
        let (folder, now) = (tempfile::tempdir().unwrap(), time::now());
        let store = Store::open(folder.path(), &Secret::from_bytes([1; 32])).unwrap();
        let message = |sequence| Arrival {
            origin: Origin { device: 1, stream: [0; 12], sequence },
            topic: "ward1/bed1/hr".into(),
            device: "bed1".into(),
            gateway: "east".into(),
            time: now - 5 * MINUTE,
            trusted_time: true,
            live: true,
            attested: false,
            payload: sequence.to_string().into(),
        };
        let batch: Vec<_> = (1..=5000).map(message).collect();
        assert_eq!(
            [store.import(&batch[..3000]).unwrap(), store.import(&batch).unwrap()],
            [3000, 2000]
        );
        let least = |span| {
            let trends = store.trends(&Actor::monitor(), "ward1/bed1", (now - span, now), 100);
            serde_json::json!(trends.unwrap())["vitals"]["hr"][0][1].as_f64()
        };
        let (in_readings, in_trends) = (|| least(10 * MINUTE), || least(DAY));

        assert_eq!(store.expire(now - DAY, u64::MAX).unwrap(), (0, 0));
        assert_eq!(store.expire(now - DAY, store.readings.size().unwrap() - 1).unwrap(), (0, 2000));
        assert_eq!((in_readings(), in_trends()), (Some(2001.0), Some(1.0)));
        assert_eq!(store.expire(now + DAY, u64::MAX).unwrap(), (3000, 0));
        assert_eq!((in_readings(), in_trends(), store.import(&batch).unwrap()), (None, None, 0));
    }
}
