//! MQT-TZ, section 3, from `sealmq bench vault`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::report::{Experiment, MQT_TZ};
use crate::vault;

const CPU: &str = "gateway CPU (% of a core)";
const REPEATS: usize = 3;

pub(super) fn run(program: &Path, time: Duration) -> Result<Experiment> {
    let mut experiment = Experiment::new(
        MQT_TZ,
        "The vault's steps, and patients against CPU",
        "bytes, keys cached or patients",
        "This is `sealmq bench vault`, with the vault in OP-TEE where this machine has that. The \
         paper ran under QEMU, so its figure compares only with one that is emulated too.",
    );
    let (mut names, mut most) = (Vec::new(), 0);
    for _ in 0..REPEATS {
        let report = vault::run(program, time / 2, &[])?;
        names.clear();
        for column in report.columns {
            let name = format!(
                "{} vault{}",
                column.vault,
                if report.emulated { ", emulated" } else { "" }
            );
            for step in column.steps {
                let sized = step.step.strip_suffix(" B").and_then(|it| it.rsplit_once(' '));
                match sized.and_then(|(what, len)| Some((what, len.parse().ok()?))) {
                    Some((what, len)) => {
                        experiment.add("time (µs)", &format!("{name}: {what}"), len, step.micros)
                    }
                    None => experiment.add(
                        "time for a key or a call (µs)",
                        &format!("{name}: {}", step.step),
                        1,
                        step.micros,
                    ),
                }
            }
            column.caches.iter().for_each(|it| {
                experiment.add("time a reading, by cache size (µs)", &name, it.keys, it.micros)
            });
            for load in column.patients {
                experiment.add(CPU, &name, load.patients, load.vault_cpu + load.broker_cpu);
                most = most.max(load.patients);
            }
            names.push(name);
        }
    }
    for name in &names {
        experiment.cite(CPU, name, 50, 60.0);
        let [few, many] = [50, most].map(|patients| experiment.median(CPU, name, patients));
        experiment.judge(
            "A gateway holds 50 patients' ECG at 60% CPU.",
            few <= 60.0,
            format!("With the {name}, 50 take {few:.1}% of a core and {most} take {many:.1}%."),
        );
    }
    if let [outside, inside] = &names[..] {
        let encrypting =
            |name: &String| experiment.largest("time (µs)", &format!("{name}: encrypt"));
        let ratio = encrypting(inside) / encrypting(outside);
        experiment.judge(
            "AES is two orders of magnitude slower in the TEE.",
            ratio > 30.0,
            format!("At the largest size it takes {ratio:.1} times as long there."),
        );
    }
    Ok(experiment)
}
