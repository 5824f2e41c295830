//! An alarm's life: raised, acknowledged, latched, escalated and ended.

use std::collections::BTreeMap;
use std::time::Duration;

use sealmq_client::sans_io::Now;
use serde::{Deserialize, Serialize};

use crate::access::{Actor, Role, Wards};
use crate::reading::Vital;
use crate::time::{self, Millis};

/// What sets the text of an alarm for a high value apart from that for a low one.
pub const ABOVE: &str = "above";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    Low,
    Medium,
    High,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Limit,
    SensorOff,
    Silent,
    Gap,
    Unparsed,
    Gateway,
    Security,
    Monitor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Active,
    Acknowledged,
    Latched,
    Ended,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Alarm {
    pub id: i64,
    pub kind: Kind,
    pub technical: bool,
    pub priority: Priority,
    pub state: State,
    pub wards: Wards,
    pub bed: Option<String>,
    pub vital: Option<Vital>,
    pub text: String,
    pub raised: Millis,
    pub reading_time: Option<Millis>,
    pub ended: Option<Millis>,
    pub acknowledged: Option<Millis>,
    pub acknowledged_by: Option<String>,
    pub escalated: Option<Millis>,
}

/// What an alarm is about. There is at most one alarm for each.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause {
    /// A bed's id, or for the other kinds whatever tells them apart.
    pub subject: String,
    pub kind: Kind,
    pub vital: Option<Vital>,
}

/// A cause that is present.
pub struct Condition {
    pub priority: Priority,
    pub text: String,
    pub wards: Wards,
    pub reading_time: Option<Millis>,
}

/// The alarms that have not ended.
#[derive(Default)]
pub struct Alarms {
    /// Each with the moment since when it has awaited an answer, until it is escalated.
    open: BTreeMap<Cause, (Alarm, Option<Duration>)>,
    next_id: i64,
    /// Every change, until the caller takes them.
    pub changed: Vec<(Cause, Alarm)>,
}

impl Alarm {
    pub fn is_for(&self, actor: &Actor) -> bool {
        let allowed = self.bed.is_none() || actor.role.is_some_and(Role::sees_beds);
        allowed && (self.wards.is_empty() || actor.wards.meets(&self.wards))
    }
}

impl Cause {
    pub fn new(kind: Kind, subject: &str, vital: Option<Vital>) -> Self {
        Self { subject: subject.into(), kind, vital }
    }

    fn is_at_bed(&self) -> bool {
        self.kind < Kind::Gateway
    }
}

impl Alarms {
    /// Carries on from before a restart. Whether a cause remains is not yet known, so alarms that
    /// nobody had answered are latched and the rest are ended.
    pub fn resume(now: Now, open: Vec<(Cause, Alarm)>, last_id: i64) -> Self {
        let mut alarms = Self { next_id: last_id, ..Self::default() };
        for (cause, alarm) in open {
            let waiting = alarm.escalated.is_none().then_some(now.steady);
            let latch = matches!(alarm.kind, Kind::Limit | Kind::Silent | Kind::Security);
            alarms.open.insert(cause.clone(), (alarm, waiting));
            alarms.clear(now, &cause, |_| latch);
        }
        alarms
    }

    pub fn iter(&self) -> impl Iterator<Item = &Alarm> {
        self.open.values().map(|(alarm, _)| alarm)
    }

    pub fn causes(&self) -> impl Iterator<Item = &Cause> {
        self.open.keys()
    }

    /// Ends the limit alarms that were acknowledged for a bed's last patient.
    pub fn end_answered(&mut self, now: Now, bed: &str) {
        for cause in self.at(bed).iter().filter(|cause| cause.kind == Kind::Limit) {
            if self.open[cause].0.state == State::Acknowledged {
                self.end(now, cause);
            }
        }
    }

    pub fn has(&self, cause: &Cause) -> bool {
        self.open.contains_key(cause)
    }

    pub fn cause_of(&self, id: i64) -> Option<&Cause> {
        self.open.iter().find(|(_, (alarm, _))| alarm.id == id).map(|(cause, _)| cause)
    }

    /// The causes of a bed's alarms.
    pub fn at(&self, bed: &str) -> Vec<Cause> {
        let from = self.open.range(Cause::new(Kind::Limit, bed, None)..).map(|(cause, _)| cause);
        from.take_while(|cause| cause.subject == bed && cause.is_at_bed()).cloned().collect()
    }

    pub fn raise(&mut self, now: Now, cause: Cause, condition: Condition) {
        let Condition { priority, text, wards, reading_time } = condition;
        let Some((alarm, waiting)) = self.open.get_mut(&cause) else {
            self.next_id += 1;
            let alarm = Alarm {
                id: self.next_id,
                kind: cause.kind,
                technical: cause.kind != Kind::Limit,
                priority,
                state: State::Active,
                wards,
                bed: cause.is_at_bed().then(|| cause.subject.clone()),
                vital: cause.vital,
                text,
                raised: time::from_micros(now.wall),
                reading_time,
                ended: None,
                acknowledged: None,
                acknowledged_by: None,
                escalated: None,
            };
            self.changed.push((cause.clone(), alarm.clone()));
            self.open.insert(cause, (alarm, Some(now.steady)));
            return;
        };
        // From too high to too low is news, whatever was acknowledged.
        let flipped =
            cause.kind == Kind::Limit && text.contains(ABOVE) != alarm.text.contains(ABOVE);
        if priority > alarm.priority || flipped {
            (alarm.acknowledged, alarm.acknowledged_by) = (None, None);
            // One that was already waiting keeps its place.
            let since = waiting.filter(|_| alarm.state != State::Acknowledged);
            *waiting = since.or(Some(now.steady));
            alarm.state = State::Active;
        } else if priority < alarm.priority && alarm.state != State::Acknowledged {
            // The worse condition stays on show until someone has seen it.
            if alarm.state == State::Latched {
                alarm.state = State::Active;
                self.changed.push((cause, alarm.clone()));
            }
            return;
        } else if alarm.state == State::Latched {
            alarm.state = State::Active;
        } else if priority == alarm.priority && (cause.kind == Kind::Limit || text == alarm.text) {
            return;
        }
        (alarm.priority, alarm.text, alarm.reading_time) = (priority, text, reading_time);
        self.changed.push((cause, alarm.clone()));
    }

    /// The cause has gone. `latches` says whether an alarm of that priority waits to be seen.
    pub fn clear(&mut self, now: Now, cause: &Cause, latches: impl Fn(Priority) -> bool) {
        let Some((alarm, _)) = self.open.get_mut(cause) else { return };
        match alarm.state {
            State::Latched => {}
            State::Active if latches(alarm.priority) => {
                alarm.state = State::Latched;
                self.changed.push((cause.clone(), alarm.clone()));
            }
            _ => drop(self.end(now, cause)),
        }
    }

    /// Ends an alarm whose cause has become milder, so that the milder one can take its place.
    pub fn end_above(&mut self, now: Now, cause: &Cause, priority: Priority) {
        if self.open.get(cause).is_some_and(|(alarm, _)| alarm.priority > priority) {
            self.end(now, cause);
        }
    }

    pub fn end(&mut self, now: Now, cause: &Cause) -> Option<Alarm> {
        let (cause, (mut alarm, _)) = self.open.remove_entry(cause)?;
        (alarm.state, alarm.ended) = (State::Ended, Some(time::from_micros(now.wall)));
        self.changed.push((cause, alarm.clone()));
        Some(alarm)
    }

    pub fn acknowledge(&mut self, now: Now, id: i64, by: &str) -> Option<Alarm> {
        let (cause, (alarm, waiting)) = self.open.iter_mut().find(|(_, it)| it.0.id == id)?;
        if alarm.state == State::Acknowledged {
            return Some(alarm.clone());
        }
        (alarm.acknowledged, *waiting) = (Some(time::from_micros(now.wall)), None);
        alarm.acknowledged_by = Some(by.into());
        let cause = cause.clone();
        if alarm.state == State::Latched {
            return self.end(now, &cause);
        }
        alarm.state = State::Acknowledged;
        self.changed.push((cause, alarm.clone()));
        Some(alarm.clone())
    }

    /// The alarms that have now waited longer than `patience` allows. Each is given once.
    pub fn overdue(
        &mut self,
        now: Now,
        patience: impl Fn(Priority) -> Option<Duration>,
    ) -> Vec<Alarm> {
        let due = self.open.values_mut().filter_map(|(alarm, waiting)| {
            let patience = patience(alarm.priority)?;
            waiting.take_if(|since| *since + patience <= now.steady).map(|_| alarm.clone())
        });
        due.collect()
    }

    /// Whether this alarm is still open and unanswered.
    pub fn is_unanswered(&self, id: i64) -> bool {
        self.iter().any(|alarm| alarm.id == id && alarm.state != State::Acknowledged)
    }

    pub fn mark_escalated(&mut self, now: Now, id: i64) {
        if let Some((cause, (alarm, _))) = self.open.iter_mut().find(|(_, it)| it.0.id == id) {
            alarm.escalated = Some(time::from_micros(now.wall));
            self.changed.push((cause.clone(), alarm.clone()));
        }
    }
}
