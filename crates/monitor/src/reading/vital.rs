//! What signals' names and units mean.

use serde::{Deserialize, Serialize};

/// A vital sign. Stored trends hold its position, so new ones go last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vital {
    Hr,
    Pulse,
    Spo2,
    Resp,
    Temp,
    Sys,
    Dia,
    Mean,
    NbpSys,
    NbpDia,
    NbpMean,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WaveKind {
    Ecg,
    Pleth,
    Resp,
    Pressure,
    Other,
}

impl Vital {
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*plain(name) {
            "HR" | "HEARTRATE" | "ECGHR" | "88674" => Self::Hr,
            "PULSE" | "PR" | "PULSERATE" => Self::Pulse,
            "SPO2" | "SAO2" | "OXYGENSATURATION" | "27086" | "594085" => Self::Spo2,
            "RESP" | "RR" | "RESPRATE" | "RESPIRATION" | "RESPIRATORYRATE" | "92791" => Self::Resp,
            "TEMP" | "TEMPERATURE" | "BODYTEMP" | "TBLOOD" | "83105" => Self::Temp,
            "ABPSYS" | "ARTSYS" => Self::Sys,
            "ABPDIA" | "ABPDIAS" | "ARTDIA" | "ARTDIAS" => Self::Dia,
            "ABPMEAN" | "ARTMEAN" => Self::Mean,
            "NBPSYS" | "NIBPSYS" | "BPSYS" | "SYS" | "SYSTOLIC" | "SBP" | "84806" => Self::NbpSys,
            "NBPDIA" | "NBPDIAS" | "NIBPDIA" | "BPDIA" | "DIA" | "DIASTOLIC" | "DBP" | "84624" => {
                Self::NbpDia
            }
            "NBPMEAN" | "NIBPMEAN" | "BPMEAN" | "MAP" | "84780" => Self::NbpMean,
            _ => return None,
        })
    }

    /// A device's value in this vital's usual unit. Zero is how monitors say that a sensor is off.
    pub fn convert(self, value: f64, unit: &str) -> Option<f64> {
        let converted = match (self.sensor(), &*plain(unit)) {
            // In SenML, even `%` is a ratio.
            _ if self == Self::Spo2 && value <= 1.0 => value * 100.0,
            (Self::Temp, "F" | "DEGF" | "FAHRENHEIT") => (value - 32.0) / 1.8,
            (Self::Temp, "K") => value - 273.15,
            (Self::Sys | Self::NbpSys, "PA") => value / 133.322,
            (Self::Sys | Self::NbpSys, "KPA") => value / 0.133_322,
            (Self::Hr | Self::Spo2 | Self::Resp, "HZ" | "1S") => value * 60.0,
            _ => value,
        };
        (value != 0.0).then(|| (converted.clamp(-1e6, 1e6) * 100.0).round() / 100.0)
    }

    /// The first of the vitals that come from the same sensor.
    pub fn sensor(self) -> Self {
        match self {
            Self::Pulse => Self::Spo2,
            Self::Dia | Self::Mean => Self::Sys,
            Self::NbpDia | Self::NbpMean => Self::NbpSys,
            other => other,
        }
    }

    /// Whether it may be measured only now and then.
    pub fn is_occasional(self) -> bool {
        matches!(self.sensor(), Self::Temp | Self::NbpSys)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Hr => "HR",
            Self::Pulse => "Pulse",
            Self::Spo2 => "SpO2",
            Self::Resp => "Respiration",
            Self::Temp => "Temperature",
            Self::Sys => "Systolic",
            Self::Dia => "Diastolic",
            Self::Mean => "Mean pressure",
            Self::NbpSys => "Cuff systolic",
            Self::NbpDia => "Cuff diastolic",
            Self::NbpMean => "Cuff mean",
        }
    }

    pub fn sensor_label(self) -> &'static str {
        match self.sensor() {
            Self::Hr => "ECG",
            Self::Sys => "Arterial pressure",
            Self::NbpSys => "Cuff",
            other => other.label(),
        }
    }
}

impl WaveKind {
    pub fn named(name: &str) -> Self {
        const LEADS: [&str; 15] = [
            "I", "II", "III", "AVR", "AVL", "AVF", "V", "MCL", "ML", "MLI", "MLII", "MLIII", "CM",
            "MV", "LEADII",
        ];
        let name = plain(name);
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
            lead if LEADS.contains(&lead) || starts(&["ECG", "EKG"]) => Self::Ecg,
            _ if starts(&["PLETH", "PPG"]) => Self::Pleth,
            _ if starts(&["RESP"]) => Self::Resp,
            "ABP" | "ART" | "BP" | "PAP" | "CVP" | "ICP" => Self::Pressure,
            _ => Self::Other,
        }
    }

    pub fn sensor(self) -> Option<Vital> {
        match self {
            Self::Ecg => Some(Vital::Hr),
            Self::Pleth => Some(Vital::Spo2),
            Self::Resp => Some(Vital::Resp),
            Self::Pressure => Some(Vital::Sys),
            Self::Other => None,
        }
    }
}

/// Only the letters and digits, in capitals.
pub fn plain(name: &str) -> String {
    let ascii = name.chars().map(|c| match c {
        '₂' => '2',
        '℉' => 'F',
        // The full-width forms, which East Asian keyboards type.
        '！'..='～' => char::from((u32::from(c) - 0xfee0) as u8),
        _ => c,
    });
    ascii.filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_uppercase()).collect()
}
