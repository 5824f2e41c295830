//! From a message to what it says about a bed.

mod beats;
mod payload;
#[cfg(test)]
mod tests;
mod vital;

use std::sync::Arc;

use foldhash::HashMap;
use sealmq_client::{Message, Origin};
use sealmq_signals::{Frame, MISSING};

use self::beats::Beats;
pub use self::payload::parse;
pub use self::vital::{Vital, WaveKind, plain};
use crate::time::{self, Millis};

/// A frame keeps to its predecessors' time line unless it was sealed this far from it.
const JITTER: f64 = 300.0;
/// Past this many topics, the interpreter starts afresh.
const MAX_TOPICS: usize = 100_000;

/// A message, as the monitor needs it.
#[derive(Clone)]
pub struct Arrival {
    /// Its identity.
    pub origin: Origin,
    /// Its topic.
    pub topic: Arc<str>,
    /// The name of its device.
    pub device: Arc<str>,
    /// The name of its gateway.
    pub gateway: Arc<str>,
    /// When it was sealed: by the device's clock if that is trusted, and otherwise by the gateway's.
    pub time: Millis,
    /// Whether `time` is the device's.
    pub trusted_time: bool,
    /// Whether it is current, and not backfill.
    pub live: bool,
    /// Whether only the broker vouches for it.
    pub attested: bool,
    /// What the device published.
    pub payload: Vec<u8>,
}

/// What a payload holds.
pub enum Content {
    Signals {
        numerics: Vec<Numeric>,
        waves: Vec<Wave>,
    },
    /// With its media type.
    Image(&'static str),
    /// With what is wrong.
    Unparsed(String),
}

/// One number.
pub struct Numeric {
    pub name: String,
    pub unit: String,
    pub time: Millis,
    /// As it was sent.
    pub raw: Option<f64>,
    pub vital: Option<Vital>,
    /// For a vital: in its usual unit, or none if the sensor is off.
    pub value: Option<f64>,
    /// How often the device says that it sends this.
    pub interval: Option<Millis>,
    /// Whether the monitor counted it from the ECG.
    pub derived: bool,
}

/// Up to a second of one waveform.
pub struct Wave {
    pub signal: String,
    pub unit: String,
    pub kind: WaveKind,
    /// Of the first sample.
    pub time: f64,
    pub rate: f64,
    pub gain: f64,
    pub baseline: i32,
    pub samples: Vec<i32>,
}

/// A message, understood.
pub struct Reading {
    pub bed: String,
    /// When its last sample was taken.
    pub time: f64,
    pub content: Content,
}

/// Keeps what carries over from one frame of a topic to the next.
#[derive(Default)]
pub struct Interpreter(HashMap<(Arc<str>, bool), Track>);

#[derive(Default)]
struct Track {
    /// When the record started.
    start: f64,
    beats: Beats,
}

impl From<Message> for Arrival {
    fn from(message: Message) -> Self {
        let sealed = if message.trusted_time { message.device_time } else { message.gateway_time };
        Self {
            origin: message.origin,
            topic: message.topic,
            device: message.source,
            gateway: message.gateway,
            time: time::from_micros(sealed),
            trusted_time: message.trusted_time,
            live: message.live && !message.late,
            attested: message.attested,
            payload: message.payload,
        }
    }
}

impl Interpreter {
    pub fn read(&mut self, arrival: &Arrival) -> Reading {
        let (bed, sealed) = (bed_of(&arrival.topic, &arrival.device), arrival.time as f64);
        let Ok(frame) = Frame::decode(&arrival.payload) else {
            let content = parse(&arrival.topic, &arrival.payload, sealed);
            return Reading { bed, time: sealed, content };
        };
        if self.0.len() > MAX_TOPICS {
            self.0.clear();
        }
        // Live frames overtake a backlog, so the two are followed apart.
        let track = self.0.entry((arrival.topic.clone(), arrival.live)).or_default();
        let due = frame.due_s() * 1e3;
        if (track.start + due - sealed).abs() > JITTER {
            track.start = sealed - due;
        }
        let time = track.start + due;
        let mut content = payload::frame(&frame, time);
        if let Content::Signals { numerics, waves } = &mut content
            && !numerics.iter().any(|numeric| numeric.vital == Some(Vital::Hr))
            && let Some(ecg) = waves.iter().find(|wave| wave.kind == WaveKind::Ecg)
        {
            numerics.extend(track.beats.count(ecg).map(|rate| Numeric::counted(time, rate)));
        }
        Reading { bed, time, content }
    }
}

impl Numeric {
    pub fn counted(time: f64, rate: Option<f64>) -> Self {
        let numeric = Self::new("HR", "/min", time, rate, Some(Vital::Hr));
        Self { derived: true, interval: Some(time::SECOND), ..numeric }
    }

    fn new(name: &str, unit: &str, time: f64, raw: Option<f64>, vital: Option<Vital>) -> Self {
        Self {
            name: name.into(),
            unit: unit.into(),
            time: time.round() as Millis,
            raw,
            vital,
            value: vital.zip(raw).and_then(|(vital, raw)| vital.convert(raw, unit)),
            interval: None,
            derived: false,
        }
    }
}

impl Wave {
    pub fn values(&self) -> impl Iterator<Item = Option<f64>> {
        self.samples.iter().map(|&sample| {
            (sample != MISSING).then(|| (f64::from(sample) - f64::from(self.baseline)) / self.gain)
        })
    }

    pub fn time_of(&self, index: usize) -> f64 {
        self.time + 1e3 * index as f64 / self.rate
    }

    /// The physical value of a digital zero.
    pub fn offset(&self) -> f64 {
        f64::from(self.baseline) / -self.gain + 0.0
    }

    fn millivolts(&self) -> f64 {
        match &*self.unit {
            "uV" | "µV" | "μV" => 1e-3,
            "V" => 1e3,
            _ => 1.0,
        }
    }
}

/// A topic's first two levels. With one level, the device stands for the bed.
pub fn bed_of(topic: &str, device: &str) -> String {
    // These could not be named in a path, or in a list of wards.
    let mut levels = topic
        .split('/')
        .map(|level| if matches!(level, "" | "." | ".." | "*") { "_" } else { level });
    [levels.next().unwrap_or_default(), levels.next().unwrap_or(device)].join("/")
}
