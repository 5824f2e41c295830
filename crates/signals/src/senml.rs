//! SenML packs (RFC 8428), in JSON and CBOR.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::label;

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
pub struct Error(pub &'static str);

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
    require(bytes.len() <= MAX_BYTES, "a pack is at most 256 KB")?;
    let pack: Option<Vec<Fields>> = match json(bytes) {
        Some(text) => serde_json::from_slice(text).ok(),
        None => ciborium::de::from_reader_with_recursion_limit(&mut bytes, 16)
            .ok()
            .filter(|_| bytes.is_empty()),
    };
    let pack =
        pack.ok_or(Error("it is not an array of records whose fields have the right types"))?;
    let (mut base, mut records) = (Fields::default(), Vec::new());
    for fields in pack {
        require(!fields.must_understand, "it has an unknown field whose label ends in `_`")?;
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
            _ => Value::Missing,
        };
        let base_name = base.base_name.as_deref().unwrap_or_default();
        let name = [base_name, fields.name.as_deref().unwrap_or_default()].concat();
        let unit = fields.unit.as_deref().or(base.base_unit.as_deref()).unwrap_or_default();
        let time_s = base.base_time.unwrap_or(0.0) + fields.time.unwrap_or(0.0);
        let time_s = if time_s < RELATIVE_BELOW { now_s + time_s } else { time_s };
        require(is_name(&name), "a name is 1 to 255 letters, digits and `-:./_`")?;
        require(label::is_valid(unit), "a unit is up to 255 bytes of printable text")?;
        require((0.0..=crate::signal::MAX_TIME_S).contains(&time_s), "a time is out of range")?;
        require(!matches!(value, Value::Number(it) if it.is_infinite()), "a value is infinite")?;
        records.push(Record { name, base_len: base_name.len(), unit: unit.into(), time_s, value });
    }
    require(!records.is_empty(), "it holds no record")?;
    Ok(records)
}

fn json(bytes: &[u8]) -> Option<&[u8]> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    text.starts_with(b"[").then_some(text)
}

fn require(holds: bool, rule: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error(rule)) }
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
    must_understand: bool,
}

/// JSON has names for fields, and CBOR numbers.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Label {
    Number(i64),
    Text(String),
}

/// CBOR keeps integers and floats apart, and either may stand for a number.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Number {
    Any(f64),
}

impl Label {
    fn text(&self) -> &str {
        const FROM_MINUS_SIX: [&str; 15] =
            ["bs", "bv", "bu", "bt", "bn", "bver", "n", "u", "v", "vs", "vb", "s", "t", "ut", "vd"];
        match self {
            Self::Number(number @ -6..=8) => FROM_MINUS_SIX[(number + 6) as usize],
            Self::Number(_) => "",
            Self::Text(text) => text,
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
        let number = |map: &mut A| {
            map.next_value::<Option<Number>>().map(|it| it.map(|Number::Any(number)| number))
        };
        while let Some(label) = map.next_key::<Label>()? {
            match label.text() {
                "bver" => self.version = number(&mut map)?,
                "bn" => self.base_name = Some(map.next_value()?),
                "bt" => self.base_time = number(&mut map)?,
                "bu" => self.base_unit = Some(map.next_value()?),
                "bv" => self.base_value = number(&mut map)?,
                "n" => self.name = Some(map.next_value()?),
                "u" => self.unit = Some(map.next_value()?),
                "v" if self.value.is_some() => return Err(de::Error::duplicate_field("v")),
                "v" => self.value = Some(number(&mut map)?),
                "t" => self.time = number(&mut map)?,
                label => {
                    self.other |= matches!(label, "vs" | "vb" | "vd" | "s");
                    self.must_understand |= label.ends_with('_');
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(self)
    }
}
