//! Tables. No cell of text can run as a formula in a spreadsheet.

use std::io::Write;

use anyhow::Result;
use sealmq_signals::push_text_cell;

use super::{Selection, Summary};
use crate::store::audit::Entry;
use crate::{Store, time};

pub const AUDIT_HEADER: &str =
    "number,time,user,role,address,action,wards,subject,patients,detail,success,emergency\n";

pub fn readings(store: &Store, selection: &Selection, out: &mut dyn Write) -> Result<Summary> {
    let mut written = 0;
    writeln!(out, "time,ward,bed,device,patient,signal,value,unit,flags")?;
    selection.each(store, |piece, patient| {
        let (ward, bed) = piece.source.bed.split_once('/').unwrap_or_default();
        let patient = patient.map_or(String::new(), |patient| patient.id.to_string());
        let head = &piece.head;
        let mut write =
            |signal: &str,
             unit: &str,
             off: bool,
             samples: &mut dyn Iterator<Item = (f64, Option<f64>)>| {
                let flags = [
                    ("backfill", head.backfill),
                    ("gateway_time", !head.trusted_time),
                    ("attested", head.attested),
                    ("sensor_off", off),
                ];
                let flags: Vec<_> =
                    flags.into_iter().filter_map(|(flag, set)| set.then_some(flag)).collect();
                let before = cells(&[ward, bed, &piece.source.device, &patient, signal]);
                let after = cells(&[unit]) + &flags.join(" ");
                for (time, value) in samples {
                    let time = jiff::Timestamp::from_microsecond((time * 1e3).round() as i64)
                        .unwrap_or_default();
                    match value {
                        Some(value) => writeln!(out, "{time:.6},{before}{value},{after}")?,
                        None => writeln!(out, "{time:.6},{before},{after}")?,
                    }
                    written += 1;
                }
                anyhow::Ok(())
            };
        for it in &piece.numerics {
            let off = it.vital.is_some() && it.value.is_none();
            write(&it.name, &it.unit, off, &mut [(it.time as f64, it.raw)].into_iter())?;
        }
        for wave in &piece.waves {
            let mut samples =
                wave.values().enumerate().map(|(index, value)| (wave.time_of(index), value));
            write(&wave.signal, &wave.unit, false, &mut samples)?;
        }
        Ok(())
    })?;
    Ok(Summary { written, unassigned: 0 })
}

pub fn entry(entry: &Entry) -> String {
    let Entry { number, user, action, subject, detail, success, emergency, .. } = entry;
    let patients: Vec<_> = entry.patients.iter().map(i64::to_string).collect();
    let (role, address) =
        (entry.role.map_or("", |it| it.name()), entry.address.as_deref().unwrap_or_default());
    let text = cells(&[
        user,
        role,
        address,
        action,
        &entry.wards.to_string(),
        subject,
        &patients.join(" "),
        detail,
    ]);
    format!("{number},{},{text}{success},{emergency}\n", time::format(entry.time))
}

/// Each with a comma after it.
fn cells(texts: &[&str]) -> String {
    let mut row = String::new();
    texts.iter().for_each(|text| push_text_cell(&mut row, text));
    row
}
