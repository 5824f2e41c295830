//! SenML packs (RFC 8428), in JSON and CBOR.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::label;
use crate::signal::MAX_TIME_S;

/// The longest pack that is read.
pub const MAX_BYTES: usize = 256 << 10;
/// Times below this are relative to when the pack was made.
const RELATIVE_BELOW: f64 = (1 << 28) as f64;
const VERSION: f64 = 10.0;

/// A record, with its base fields applied.
#[derive(Clone, PartialEq)]
pub struct Record {
    /// The base name and the name, joined.
    pub name: String,
    /// Where the name starts within [`name`](Self::name).
    pub base_len: usize,
    /// The unit, or nothing.
    pub unit: String,
    /// Seconds since 1970.
    pub time_s: f64,
    /// What it holds.
    pub value: Value,
}

/// What a [`Record`] holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    /// A number.
    Number(f64),
    /// Null or NaN, or no value at all.
    Missing,
    /// Text, a truth value, data or a sum.
    Other,
}

/// Why bytes are not a pack. It never quotes them, since they are patient data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the payload is not valid SenML: {0}\nhint: check the publisher against RFC 8428")]
pub struct Error(String);

/// Whether `bytes` start as a JSON or a CBOR array does.
pub fn is_pack(bytes: &[u8]) -> bool {
    matches!(bytes.first(), Some(0x80..=0x9f)) || json(bytes).is_some()
}

/// Reads a pack that was made at `now_s`, in seconds since 1970. Any input is safe.
///
/// ```
/// use sealmq_signals::senml::{self, Value};
///
/// let pack = senml::parse(br#"[{"bn": "bed4/", "n": "hr", "v": 72, "t": -2}]"#, 1.8e9)?;
/// assert_eq!((&*pack[0].name, pack[0].time_s), ("bed4/hr", 1.8e9 - 2.0));
/// assert!(pack[0].value == Value::Number(72.0));
/// # Ok::<(), senml::Error>(())
/// ```
pub fn parse(mut bytes: &[u8], now_s: f64) -> Result<Vec<Record>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error("a pack is at most 256 KB".into()));
    }
    let pack: Option<Vec<Fields>> = match json(bytes).map(serde_json::from_slice) {
        // Only this kind of message quotes no input.
        Some(Err(error)) if !error.is_data() => {
            return Err(Error(format!("{error}; JSON has decimal points and double quotes")));
        }
        Some(pack) => pack.ok(),
        None => ciborium::de::from_reader_with_recursion_limit(&mut bytes, 16)
            .ok()
            .filter(|_| bytes.is_empty()),
    };
    let pack = pack.ok_or_else(|| Error("it is not an array of records".into()))?;
    let (mut base, mut records) = (Fields::default(), Vec::new());
    for (number, fields) in (1..).zip(pack) {
        let fault = |rule: &str| Error(format!("record {number}: {rule}"));
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(fault(rule)) };
        if let Some(rule) = &fields.fault {
            return Err(fault(rule));
        }
        require(fields.version.is_none_or(|it| it <= VERSION), "its version is above 10")?;
        base.base_name = fields.base_name.or(base.base_name);
        base.base_unit = fields.base_unit.or(base.base_unit);
        base.base_time = fields.base_time.or(base.base_time);
        base.base_value = fields.base_value.or(base.base_value);
        let value = match (fields.value, fields.other) {
            (Some(Some(number)), _) if !number.is_nan() => {
                Value::Number(number + base.base_value.unwrap_or(0.0))
            }
            (None, true) => Value::Other,
            // It only sets base fields.
            (None, false) if fields.name.is_none() => continue,
            // It would pass for a sensor that is off.
            (None, false) if fields.unknown => {
                return Err(fault("it has an unknown field and no value, whose label is `v`"));
            }
            _ => Value::Missing,
        };
        let base_name = base.base_name.as_deref().unwrap_or_default();
        let name = [base_name, fields.name.as_deref().unwrap_or_default()].concat();
        let unit = fields.unit.as_deref().or(base.base_unit.as_deref()).unwrap_or_default();
        let time_s = base.base_time.unwrap_or(0.0) + fields.time.unwrap_or(0.0);
        let time_s = if time_s < RELATIVE_BELOW { now_s + time_s } else { time_s };
        require(is_name(&name), "a name is 1 to 255 letters, digits and `-:./_`")?;
        require(label::is_valid(unit), "a unit is up to 255 bytes of printable text")?;
        require((0.0..=MAX_TIME_S).contains(&time_s), "its time, in seconds, is out of range")?;
        require(!matches!(value, Value::Number(it) if it.is_infinite()), "a value is infinite")?;
        records.push(Record { name, base_len: base_name.len(), unit: unit.into(), time_s, value });
    }
    if records.is_empty() {
        return Err(Error("it holds no record with a name, `n`, or a value, `v`".into()));
    }
    Ok(records)
}

fn json(bytes: &[u8]) -> Option<&[u8]> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    text.starts_with(b"[").then_some(text)
}

fn is_name(name: &str) -> bool {
    name.len() <= label::MAX_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-:./_".contains(&byte))
}

/// A record as it was written.
#[derive(Default)]
struct Fields {
    version: Option<f64>,
    base_name: Option<String>,
    base_time: Option<f64>,
    base_unit: Option<String>,
    base_value: Option<f64>,
    name: Option<String>,
    unit: Option<String>,
    value: Option<Option<f64>>,
    time: Option<f64>,
    other: bool,
    unknown: bool,
    /// A rule that it breaks.
    fault: Option<String>,
}

/// JSON has names for fields, and CBOR numbers.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Label {
    Number(i64),
    Text(String),
}

/// A field's value. CBOR keeps integers and floats apart, and either may stand for a number.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Item {
    Number(f64),
    Text(String),
    Other(IgnoredAny),
}

impl Label {
    /// The RFC's spelling. Were `V` or `T` skipped as unknown, a reading would be lost or misdated.
    fn known(&self) -> Option<&'static str> {
        const FROM_MINUS_SIX: [&str; 15] =
            ["bs", "bv", "bu", "bt", "bn", "bver", "n", "u", "v", "vs", "vb", "s", "t", "ut", "vd"];
        match self {
            Self::Number(number @ -6..=8) => Some(FROM_MINUS_SIX[(number + 6) as usize]),
            Self::Number(_) => None,
            Self::Text(text) => FROM_MINUS_SIX.into_iter().find(|it| it.eq_ignore_ascii_case(text)),
        }
    }
}

impl Fields {
    fn set(&mut self, label: &str, item: Option<Item>) {
        let mut wrong = |kind| self.fault = Some(format!("`{label}` must be {kind}"));
        let (mut number, mut text) = (None, None);
        match (matches!(label, "bn" | "bu" | "n" | "u"), item) {
            (true, Some(Item::Text(it))) => text = Some(it),
            (true, _) => wrong("text"),
            (false, Some(Item::Number(it))) => number = Some(it),
            (false, Some(_)) => wrong("a number, without quotes"),
            (false, None) => {}
        }
        match label {
            "bver" => self.version = number,
            "bn" => self.base_name = text,
            "bt" => self.base_time = number,
            "bu" => self.base_unit = text,
            "bv" => self.base_value = number,
            "n" => self.name = text,
            "u" => self.unit = text,
            "t" => self.time = number,
            _ => self.value = Some(number),
        }
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = Vec::new();
        while let Some(label) = map.next_key::<Label>()? {
            match label.known() {
                Some(label @ ("bver" | "bn" | "bt" | "bu" | "bv" | "n" | "u" | "t" | "v")) => {
                    self.set(label, map.next_value()?);
                    if seen.contains(&label) {
                        self.fault = Some(format!("it has `{label}` twice"));
                    } else {
                        seen.push(label);
                    }
                }
                known => {
                    self.other |= matches!(known, Some("vs" | "vb" | "vd" | "s"));
                    self.unknown |= known.is_none();
                    if matches!(label, Label::Text(text) if text.ends_with('_')) {
                        self.fault = Some("it has an unknown field whose label ends in `_`".into());
                    }
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(self)
    }
}
