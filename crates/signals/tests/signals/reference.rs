//! PhysioNet's recordings in `../shared/data`, against the values in its `expected.json`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use sealmq_signals::{Export, Frame, Recording};
use serde_json::Value;

use crate::Series;

#[test]
fn wfdb_records_match() {
    let Some((folder, expected)) = reference() else { return };
    for (record, expected) in expected["records"].as_object().unwrap() {
        let exported = carry(&folder.join(record));
        let signals = expected["signals"].as_array().unwrap();
        assert_eq!(exported.len(), signals.len(), "{record}");
        for signal in signals {
            let number = |key| signal[key].as_f64().unwrap();
            let (gain, baseline) = (number("gain"), number("baseline"));
            let rate_hz =
                expected["sampling_rate_hz"].as_f64().unwrap() * number("samples_per_frame");
            let sentinel = match signal["format"].as_str().unwrap() {
                "80" => -128.0,
                "212" => -2048.0,
                "16" => -32768.0,
                other => panic!("add the sentinel of format {other}"),
            };
            let series = &exported[signal["name"].as_str().unwrap()];
            let mut digital = Vec::new();
            for (index, &(time_s, value)) in series.iter().enumerate() {
                assert_eq!(time_s, index as f64 / rate_hz);
                digital.push(value.map_or(sentinel, |value| (value * gain + baseline).round()));
                assert!(value.is_none_or(|value| value == (digital[index] - baseline) / gain));
            }
            assert_eq!(digital.len() as f64, number("samples"), "{record}");
            assert_eq!(digital[..5], numbers(&signal["first5"]), "{record}");
            assert_eq!(digital.iter().sum::<f64>(), number("sum"), "{record}");
            assert_eq!(missing(series), signal["invalid"], "{record}");
        }
    }
}

#[test]
fn vitals_tables_match() {
    let Some((folder, expected)) = reference() else { return };
    for (file, expected) in expected["csv"].as_object().unwrap() {
        let exported = carry(&folder.join(file));
        let columns = expected["columns"].as_object().unwrap();
        assert_eq!(exported.len() + 1, columns.len());
        for (name, series) in &exported {
            let times: Vec<_> = series.iter().map(|sample| sample.0).collect();
            let values: Vec<_> = series.iter().filter_map(|sample| sample.1).collect();
            for (found, column) in [(times, &columns["Time [s]"]), (values, &columns[name])] {
                assert_eq!(found[..5], numbers(&column["first5"]), "{file} {name}");
                assert_eq!(found.iter().sum::<f64>(), column["sum"], "{file} {name}");
            }
            assert_eq!(series.len(), expected["sample_count"]);
            assert_eq!(missing(series), columns[name]["missing"]);
        }
    }
}

fn reference() -> Option<(PathBuf, Value)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    if !folder.is_dir() {
        assert!(env::var("CI").as_deref() != Ok("true"), "CI needs ../shared/data");
        // Written directly, because the test harness hides what a passing test prints.
        let note = b"skipped: the reference recordings in ../shared/data are absent\n";
        std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
        return None;
    }
    let expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap());
    Some((folder, expected.unwrap()))
}

/// Encodes, decodes and exports a recording, and reads the export back.
fn carry(path: &Path) -> HashMap<String, Series> {
    let mut export = Export::new(Vec::new()).unwrap();
    for frame in crate::frames(Recording::open(path).unwrap()) {
        let mut payload = Vec::new();
        frame.encode(&mut payload);
        assert!(payload.len() < 1200);
        export.write("bed-1", &Frame::decode(&payload).unwrap()).unwrap();
    }
    let text = export.finish().unwrap();
    let mut signals: HashMap<_, Series> = HashMap::new();
    for row in csv::Reader::from_reader(&text[..]).into_records().map(Result::unwrap) {
        let value = (!row[3].is_empty()).then(|| row[3].parse().unwrap());
        signals.entry(row[1].to_owned()).or_default().push((row[2].parse().unwrap(), value));
    }
    signals
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

fn missing(series: &Series) -> usize {
    series.iter().filter(|sample| sample.1.is_none()).count()
}
