//! The index of retained values. The values themselves stay in the log.

use std::collections::BTreeMap;
use std::ops::Bound;

use sealmq_mqtt::QoS;
use sealmq_store::{Position, RECORD_OVERHEAD};
use serde::{Deserialize, Serialize};

use super::Millis;
use super::record::Message;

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
}

#[derive(Default)]
pub(crate) struct Retained {
    values: BTreeMap<Box<str>, Value>,
    bytes: u64,
}

impl Value {
    pub fn of(message: &Message<'_>, position: Position) -> Self {
        Self {
            position,
            published: position,
            size: (message.size() + RECORD_OVERHEAD) as u32,
            reliable: message.qos != QoS::AtMostOnce,
            expires: message.expires(),
        }
    }
}

impl Retained {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// How much of the log they take.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn get(&self, topic: &str) -> Option<Value> {
        self.values.get(topic).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Value)> {
        self.values.iter().map(|(topic, value)| (&**topic, *value))
    }

    pub fn set(&mut self, topic: &str, value: Value) {
        self.bytes += u64::from(value.size);
        match self.values.get_mut(topic) {
            Some(old) => self.bytes -= u64::from(std::mem::replace(old, value).size),
            None => drop(self.values.insert(topic.into(), value)),
        }
    }

    pub fn remove(&mut self, topic: &str) {
        self.bytes -= self.values.remove(topic).map_or(0, |old| old.size.into());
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
