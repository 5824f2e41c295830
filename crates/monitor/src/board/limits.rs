//! Alarm limits: the defaults, and those set for a ward or a bed.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::alarm::Priority;
use crate::Fault;
use crate::access::ward_of;
use crate::reading::Vital;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limit {
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub critical_low: Option<f64>,
    pub critical_high: Option<f64>,
    pub delay_s: f64,
    pub priority: Priority,
    pub latching: Latching,
}

/// Which alarms outlast their cause until they are acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Latching {
    None,
    High,
    All,
}

pub type Table = BTreeMap<Vital, Limit>;

/// What has been set, by the name of the ward or the id of the bed.
#[derive(Default)]
pub struct Limits(pub HashMap<String, Table>);

/// Low, high, critical low and critical high, for an adult. Zero is no limit.
const DEFAULTS: [(Vital, [f64; 4]); 11] = [
    (Vital::Hr, [50.0, 120.0, 40.0, 150.0]),
    (Vital::Pulse, [50.0, 120.0, 40.0, 150.0]),
    (Vital::Spo2, [90.0, 0.0, 85.0, 0.0]),
    (Vital::Resp, [8.0, 30.0, 5.0, 40.0]),
    (Vital::Temp, [35.0, 39.0, 0.0, 0.0]),
    (Vital::Sys, [90.0, 180.0, 70.0, 220.0]),
    (Vital::Dia, [40.0, 110.0, 0.0, 0.0]),
    (Vital::Mean, [60.0, 130.0, 50.0, 0.0]),
    (Vital::NbpSys, [90.0, 180.0, 70.0, 220.0]),
    (Vital::NbpDia, [40.0, 110.0, 0.0, 0.0]),
    (Vital::NbpMean, [60.0, 130.0, 50.0, 0.0]),
];

impl Default for Limit {
    fn default() -> Self {
        Self {
            low: None,
            high: None,
            critical_low: None,
            critical_high: None,
            delay_s: 5.0,
            priority: Priority::Medium,
            latching: Latching::High,
        }
    }
}

impl Limit {
    pub fn check(&self, vital: Vital) -> Result<()> {
        let name = vital.label();
        let bounds = [self.critical_low, self.low, self.high, self.critical_high];
        if !bounds.into_iter().flatten().is_sorted() {
            let hint = "make critical low, low, high and critical high rise in that order";
            return Err(Fault::bad(format!("the limits of {name} are out of order"), hint));
        }
        // A limit that no patient can pass, such as 102 for °F or 385 for 38,5, would never alarm.
        let (most, unit) = match vital {
            Vital::Temp => (50.0, "°C"),
            Vital::Spo2 => (100.0, "%"),
            Vital::Resp => (200.0, "a minute"),
            Vital::Hr | Vital::Pulse => (400.0, "a minute"),
            _ => (400.0, "mmHg"),
        };
        if bounds.into_iter().flatten().any(|bound| !(0.0..=most).contains(&bound)) {
            let hint = format!("give 0 to {most} {unit}, or leave it empty to switch it off");
            return Err(Fault::bad(format!("a limit of {name} is out of range"), hint));
        }
        if !(0.0..=600.0).contains(&self.delay_s) {
            return Err(Fault::bad(
                format!("the delay of {name} is out of range"),
                "give 0 to 600 s",
            ));
        }
        Ok(())
    }

    /// The ordinary and the critical limit that `value` is past, if it is.
    pub fn passed(&self, value: f64) -> [Option<f64>; 2] {
        let past = |low: Option<f64>, high: Option<f64>| {
            low.filter(|low| value < *low).or(high.filter(|high| value > *high))
        };
        let critical = past(self.critical_low, self.critical_high);
        [past(self.low, self.high).or(critical), critical]
    }

    pub fn latches(&self, priority: Priority) -> bool {
        self.latching == Latching::All
            || self.latching == Latching::High && priority == Priority::High
    }
}

impl Limits {
    /// The limit in force for a ward or a bed.
    pub fn get(&self, place: &str, vital: Vital) -> Limit {
        let set = |place| self.0.get(place).and_then(|table| table.get(&vital)).copied();
        let ward = set(ward_of(place)).unwrap_or_else(|| {
            let [low, high, critical_low, critical_high] =
                DEFAULTS[vital as usize].1.map(|bound| (bound != 0.0).then_some(bound));
            Limit { low, high, critical_low, critical_high, ..Limit::default() }
        });
        // The organisation chooses what latches, and not the bedside.
        set(place).map_or(ward, |bed| Limit { latching: ward.latching, ..bed })
    }

    /// Gives a ward's new table the latching that the ward has now.
    pub fn keep_latching(&self, ward: &str, table: &mut Table) {
        for (vital, Limit { latching, .. }) in self.effective(ward) {
            let usual = Self::default().get(ward, vital);
            if latching != usual.latching || table.contains_key(&vital) {
                table.entry(vital).or_insert(usual).latching = latching;
            }
        }
    }

    pub fn effective(&self, place: &str) -> Table {
        DEFAULTS.iter().map(|&(vital, _)| (vital, self.get(place, vital))).collect()
    }
}
