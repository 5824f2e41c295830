//! The index of retained values. The values themselves stay in the log.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use sealmq_mqtt::QoS;
use sealmq_store::{Position, RECORD_OVERHEAD};
use sealmq_wire::topic::is_control;
use serde::{Deserialize, Serialize};

use super::Millis;
use super::record::Message;
use super::stamp::Stamp;
use super::subject::copied_topic;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Value {
    /// Where its record is now.
    pub position: Position,
    /// Where it was first published.
    pub published: Position,
    pub size: u32,
    /// Whether its QoS is above 0.
    pub reliable: bool,
    pub expires: Option<Millis>,
    /// Whether it is a control value that another node sent. Those have a budget of their own.
    pub forwarded: bool,
    /// Whether it was put back by a bridge's resend, whose later values must replace it.
    pub restored: bool,
    /// A reading's age. After a restart it has to be read from the log.
    #[serde(skip)]
    pub stamp: Option<Stamp>,
}

/// What the values under one budget take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub values: usize,
    pub bytes: u64,
}

#[derive(Default)]
pub(crate) struct Retained {
    values: BTreeMap<Box<str>, Value>,
    /// By [`Value::forwarded`].
    usage: [Usage; 2],
    /// For a reading's topic, the topics that hold single readers' copies of it.
    copies: BTreeMap<Box<str>, BTreeSet<Box<str>>>,
}

impl Value {
    pub fn of(message: &Message<'_>, position: Position) -> Self {
        Self {
            position,
            published: position,
            size: (message.size() + RECORD_OVERHEAD) as u32,
            reliable: message.qos != QoS::AtMostOnce,
            expires: message.expires(),
            forwarded: message.publisher != 0
                && is_control(message.topic)
                && copied_topic(message.topic).is_none(),
            restored: false,
            stamp: message.header().as_ref().map(Stamp::of),
        }
    }
}

impl Usage {
    fn add(&mut self, value: Value) {
        self.values += 1;
        self.bytes += u64::from(value.size);
    }

    fn remove(&mut self, value: Value) {
        self.values -= 1;
        self.bytes -= u64::from(value.size);
    }
}

impl Retained {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// How much of the log they take.
    pub fn bytes(&self) -> u64 {
        self.usage.iter().map(|usage| usage.bytes).sum()
    }

    /// What the budget that `value` falls under would hold, were it the value of `topic`.
    pub fn usage_with(&self, topic: &str, value: Value) -> Usage {
        let mut usage = self.usage;
        if let Some(old) = self.get(topic) {
            usage[usize::from(old.forwarded)].remove(old);
        }
        let mut usage = usage[usize::from(value.forwarded)];
        usage.add(value);
        usage
    }

    pub fn copies_of(&self, topic: &str) -> Vec<Box<str>> {
        self.copies.get(topic).into_iter().flatten().cloned().collect()
    }

    pub fn get(&self, topic: &str) -> Option<Value> {
        self.values.get(topic).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Value)> {
        self.values.iter().map(|(topic, value)| (&**topic, *value))
    }

    pub fn set(&mut self, topic: &str, value: Value) {
        self.usage[usize::from(value.forwarded)].add(value);
        if let Some(old) = self.values.get_mut(topic) {
            let old = std::mem::replace(old, value);
            return self.usage[usize::from(old.forwarded)].remove(old);
        }
        self.values.insert(topic.into(), value);
        if let Some(original) = copied_topic(topic) {
            self.copies.entry(original.into()).or_default().insert(topic.into());
        }
    }

    pub fn remove(&mut self, topic: &str) {
        let Some(old) = self.values.remove(topic) else { return };
        self.usage[usize::from(old.forwarded)].remove(old);
        if let Some(original) = copied_topic(topic)
            && let Some(copies) = self.copies.get_mut(original)
        {
            copies.remove(topic);
            if copies.is_empty() {
                self.copies.remove(original);
            }
        }
    }

    /// Applies a message that has the retain flag. One that was not kept still outdates the old value.
    pub fn update(&mut self, message: &Message<'_>, position: Position) {
        match message.kept {
            true => self.set(message.topic, Value::of(message, position)),
            false => self.remove(message.topic),
        }
    }

    /// The first topic beyond `after` that starts as `filter` does. It may still not match.
    pub fn candidate(&self, filter: &str, after: Option<&str>) -> Option<(&str, Value)> {
        let wildcard = filter.find(['+', '#']);
        // `a/#` matches `a`, so the separator is not part of the prefix.
        let prefix = wildcard.map_or(filter, |at| &filter[..at.saturating_sub(1)]);
        let from = after.map_or(Bound::Included(prefix), Bound::Excluded);
        let (topic, value) = self.values.range::<str, _>((from, Bound::Unbounded)).next()?;
        let possible =
            if wildcard.is_some() { topic.starts_with(prefix) } else { **topic == *filter };
        possible.then_some((topic, *value))
    }
}
