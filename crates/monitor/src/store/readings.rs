//! Storing messages once each, and finding them again by when their samples were taken.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::{Connection, Params};
use sealmq_client::Origin;
use sealmq_wire::ranges::Ranges;
use sealmq_wire::versioned;
use serde::{Deserialize, Serialize};

use super::trends::Rollup;
use super::{Sql, Store, damaged};
use crate::reading::{self, Arrival, Content, Interpreter, Numeric, Reading, Wave};
use crate::time::{self, MINUTE, Millis, SECOND};

/// The timeline's step. With 1,000 beds, a commit changes one slot's 50 pages at most.
pub(super) const SLOT: Millis = 15 * SECOND;
/// Past this many gaps in a stream, the oldest is given up, as the reader gives it up.
const MAX_GAPS: usize = 2048;
const VERSION: u8 = 1;

/// One device at one bed.
#[derive(Clone, Serialize)]
pub struct Source {
    #[serde(skip)]
    pub id: i64,
    pub bed: String,
    #[serde(rename = "name")]
    pub device: String,
    /// Its readings lie between these times.
    #[serde(skip)]
    pub span: (Millis, Millis),
}

/// What is kept before a payload.
#[derive(Serialize, Deserialize)]
pub struct Head {
    topic: String,
    time: f64,
    /// The heart rate, if the monitor counted one.
    counted: Option<Option<f64>>,
    pub backfill: bool,
    pub trusted_time: bool,
    pub attested: bool,
}

/// The part of one message that a scan asked for.
pub struct Piece<'a> {
    pub source: &'a Source,
    pub id: i64,
    pub head: Head,
    pub numerics: Vec<Numeric>,
    pub waves: Vec<Wave>,
}

impl Store {
    /// Stores messages as if they had been read, which is for benchmarks and tests.
    pub fn import(&self, arrivals: &[Arrival]) -> Result<usize> {
        let mut interpreter = Interpreter::default();
        self.record(
            &arrivals.iter().map(|it| (it.clone(), interpreter.read(it))).collect::<Vec<_>>(),
        )
    }

    /// Stores those that are new, with the read position, and says how many they were.
    pub(crate) fn record(&self, batch: &[(Arrival, Reading)]) -> Result<usize> {
        self.readings.write(|db| {
            let (mut rollup, mut new, now) = (Rollup::default(), 0, time::now());
            for (arrival, reading) in batch {
                if advance(db, arrival.origin, now)? {
                    self.insert(db, arrival, reading, now, &mut rollup)?;
                    new += 1;
                }
            }
            self.write_rollup(db, rollup).map(|()| new)
        })
    }

    pub(crate) fn sources(&self, condition: &str, params: impl Params) -> Result<Vec<Source>> {
        self.readings.read(|db| {
            db.all(
                &format!("SELECT * FROM sources WHERE {condition} ORDER BY bed, device"),
                params,
                |row| {
                    let span =
                        (row.get::<_, i64>(3)? * MINUTE, (row.get::<_, i64>(4)? + 2) * MINUTE);
                    Ok(Source { id: row.get(0)?, bed: row.get(1)?, device: row.get(2)?, span })
                },
            )
        })
    }

    /// Gives all that `sources` measured from `from` until `to`, nearly in order of time. It holds
    /// no transaction while `each` runs, so a slow download keeps nothing waiting.
    pub(crate) fn scan(
        &self,
        sources: &[Source],
        (from, to): (Millis, Millis),
        mut each: impl FnMut(Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        // A wave is filed under its first sample, and lasts up to a second.
        let first = sources.iter().map(|it| it.span.0).min().unwrap_or(to).max(from - SECOND);
        let last = sources.iter().map(|it| it.span.1).max().unwrap_or(from).min(to);
        let (mut slot, sql) =
            (first.div_euclid(SLOT) - 1, "SELECT min(slot) FROM timeline WHERE slot > ?");
        self.readings.read(|db| {
            while let Some(next) = db.value::<i64>(sql, [slot])?.filter(|next| next * SLOT < last) {
                slot = next;
                for source in
                    sources.iter().filter(|it| (it.span.0..it.span.1).contains(&(slot * SLOT)))
                {
                    self.scan_slot(db, source, slot, (from, to), &mut each)?;
                }
            }
            Ok(())
        })
    }

    /// A message's head and payload.
    pub(super) fn open_reading(&self, source: i64, sealed: &[u8]) -> Result<(Head, Vec<u8>)> {
        let mut plain = self.unseal(&format!("reading of source {source}"), sealed)?;
        match postcard::take_from_bytes::<(u8, Head)>(&plain) {
            Ok(((VERSION, head), payload)) => {
                let start = plain.len() - payload.len();
                plain.drain(..start);
                Ok((head, plain))
            }
            _ => Err(damaged("reading")),
        }
    }

    fn scan_slot(
        &self,
        db: &Connection,
        source: &Source,
        slot: i64,
        (from, to): (Millis, Millis),
        each: &mut impl FnMut(Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        const PAGE: usize = 64;
        let sql = "SELECT id, sealed FROM timeline JOIN readings ON id = reading
                   WHERE slot = ? AND source = ? AND reading > ? ORDER BY reading LIMIT 64";
        let mut after = 0;
        loop {
            let page = db.all(sql, (slot, source.id, after), |row| {
                Ok((row.get(0)?, self.open_reading(source.id, row.get_ref(1)?.as_blob()?)?))
            })?;
            let more = page.len() == PAGE;
            for (id, (head, payload)) in page {
                after = id;
                let content = reading::parse(&head.topic, &payload, head.time);
                let Content::Signals { mut numerics, mut waves } = content else { continue };
                numerics.extend(head.counted.map(|rate| Numeric::counted(head.time, rate)));
                numerics
                    .retain(|it| it.time.div_euclid(SLOT) == slot && (from..to).contains(&it.time));
                waves.retain_mut(|it| {
                    (it.time as Millis).div_euclid(SLOT) == slot && clip(it, from, to)
                });
                each(Piece { source, id, head, numerics, waves })?;
            }
            if !more {
                return Ok(());
            }
        }
    }

    fn insert(
        &self,
        db: &Connection,
        arrival: &Arrival,
        reading: &Reading,
        now: Millis,
        rollup: &mut Rollup,
    ) -> Result<()> {
        let (numerics, waves) = match &reading.content {
            Content::Signals { numerics, waves } => (&numerics[..], &waves[..]),
            _ => Default::default(),
        };
        let times =
            numerics.iter().map(|it| it.time).chain(waves.iter().map(|it| it.time as Millis));
        let slots: BTreeSet<_> = times.map(|time| time.div_euclid(SLOT)).collect();
        let minute =
            |slot: Option<&i64>| slot.map_or(arrival.time, |slot| slot * SLOT).div_euclid(MINUTE);
        let source =
            source(db, &reading.bed, &arrival.device, minute(slots.first()), minute(slots.last()))?;
        let head = Head {
            topic: arrival.topic.to_string(),
            time: reading.time,
            counted: numerics.iter().find(|it| it.derived).map(|it| it.raw),
            backfill: !arrival.live,
            trusted_time: arrival.trusted_time,
            attested: arrival.attested,
        };
        let plain = [&postcard::to_allocvec(&(VERSION, head))?[..], &arrival.payload].concat();
        let sealed = self.seal(&format!("reading of source {source}"), &plain);
        db.run("INSERT INTO readings VALUES (NULL, ?, ?)", (now, sealed))?;
        let id = db.last_insert_rowid();
        for slot in slots {
            db.run("INSERT INTO timeline VALUES (?, ?, ?)", (slot, source, id))?;
        }
        numerics.iter().for_each(|numeric| rollup.add(source, numeric));
        let (media_type, problem) = match &reading.content {
            Content::Signals { .. } => return Ok(()),
            Content::Image(media_type) => (Some(media_type), None),
            Content::Unparsed(problem) => (None, Some(problem)),
        };
        let row =
            (id, source, arrival.time, &*arrival.topic, arrival.payload.len(), media_type, problem);
        db.run("INSERT INTO attachments VALUES (?, ?, ?, ?, ?, ?, ?)", row).map(drop)
    }
}

/// Adds a message to the read position, and says whether it was new.
fn advance(
    db: &Connection,
    Origin { device, stream, sequence }: Origin,
    now: Millis,
) -> Result<bool> {
    let sql = "SELECT seen FROM streams WHERE device = ? AND stream = ?";
    let stored: Option<Vec<u8>> = db.value(sql, (device, stream))?;
    let seen = stored.map(|bytes| versioned::decode(&bytes)).transpose();
    let mut seen: Ranges = seen.map_err(|_| damaged("read position"))?.unwrap_or_default();
    if !seen.insert(sequence) {
        return Ok(false);
    }
    let oldest = seen.gaps().next().filter(|_| seen.runs().len() > MAX_GAPS);
    oldest.iter().for_each(|gap| seen.insert_run(*gap.start(), *gap.end()));
    db.run(
        "REPLACE INTO streams VALUES (?, ?, ?, ?)",
        (device, stream, versioned::encode(&seen), now),
    )?;
    Ok(true)
}

/// A source's id, once its span takes in these minutes.
fn source(db: &Connection, bed: &str, device: &str, first: i64, last: i64) -> Result<i64> {
    let sql = "SELECT id FROM sources WHERE bed = ? AND device = ? AND first <= ? AND last >= ?";
    if let Some(id) = db.value(sql, (bed, device, first, last))? {
        return Ok(id);
    }
    let sql = "INSERT INTO sources VALUES (NULL, ?1, ?2, ?3, ?4)
               ON CONFLICT DO UPDATE SET first = min(first, ?3), last = max(last, ?4) RETURNING id";
    db.value(sql, (bed, device, first, last))?.ok_or_else(|| damaged("list of sources"))
}

/// Cuts a wave down to a span, and says whether any is left.
fn clip(wave: &mut Wave, from: Millis, to: Millis) -> bool {
    let index = |time: Millis| ((time as f64 - wave.time) * wave.rate / 1e3).ceil() as usize;
    let end = index(to).min(wave.samples.len());
    let start = index(from).min(end);
    wave.time = wave.time_of(start);
    wave.samples.truncate(end);
    wave.samples.drain(..start);
    start < end
}
