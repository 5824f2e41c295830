//! What the experiments found, and the files that hold it.

use std::fmt::{self, Write};
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sealmq_signals::push_text_cell;
use serde::Serialize;

use crate::measure::percentile;

pub(super) const HECS4MQTT: &str = "HECS4MQTT";
pub(super) const ADAPTIVE: &str = "Adaptive lightweight security";
pub(super) const TLS_COST: &str = "The cost of TLS in MQTT";
pub(super) const WHISPER: &str = "WhisperMQTT";
pub(super) const MQT_TZ: &str = "MQT-TZ";

/// The benchmark's result.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The version of this format.
    version: u32,
    pub(super) sealmq: &'static str,
    pub(super) hardware: String,
    /// Whether it was built without optimisation, so that its times mean nothing.
    pub(super) debug_build: bool,
    pub(super) seconds: u64,
    pub(super) experiments: Vec<Experiment>,
}

#[derive(Debug, Serialize)]
pub(super) struct Experiment {
    pub name: &'static str,
    pub paper: &'static str,
    pub title: &'static str,
    pub method: &'static str,
    /// What each figure's `x` counts.
    pub axis: &'static str,
    pub findings: Vec<Finding>,
    pub figures: Vec<Figure>,
}

/// One of a paper's conclusions, beside what was measured.
#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub claim: &'static str,
    pub agrees: bool,
    pub ours: String,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Figure {
    pub metric: &'static str,
    pub series: String,
    pub x: usize,
    pub median: f64,
    pub least: f64,
    pub most: f64,
    pub paper: Option<f64>,
    samples: Vec<f64>,
}

impl Report {
    pub(super) fn new(hardware: String, time: Duration, experiments: Vec<Experiment>) -> Self {
        let (sealmq, debug_build) = (env!("CARGO_PKG_VERSION"), cfg!(debug_assertions));
        Self { version: 1, sealmq, hardware, debug_build, seconds: time.as_secs(), experiments }
    }

    /// Writes `papers.csv`, `papers.json` and `papers.html` in `folder`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let files = [
            ("papers.csv", self.csv()?),
            ("papers.json", serde_json::to_vec_pretty(self)?),
            ("papers.html", super::html::page(self)?.into()),
        ];
        files.into_iter().try_for_each(|(name, bytes)| {
            let path = folder.join(name);
            fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))
        })
    }

    fn csv(&self) -> Result<Vec<u8>> {
        let mut csv = String::from("experiment,metric,series,x,median,least,most,repeats,paper\n");
        for Experiment { name, figures, .. } in &self.experiments {
            for Figure { metric, series, x, median, least, most, paper, samples } in figures {
                [*name, *metric, &**series].iter().for_each(|text| push_text_cell(&mut csv, text));
                let paper = paper.map(|it| it.to_string()).unwrap_or_default();
                writeln!(csv, "{x},{median},{least},{most},{},{paper}", samples.len())?;
            }
        }
        Ok(csv.into())
    }
}

impl Experiment {
    pub fn new(
        paper: &'static str,
        title: &'static str,
        axis: &'static str,
        method: &'static str,
    ) -> Self {
        Self { name: "", paper, title, method, axis, findings: Vec::new(), figures: Vec::new() }
    }

    /// Adds one repeat of a figure.
    pub fn add(&mut self, metric: &'static str, series: &str, x: usize, value: f64) {
        let index = self.find(metric, series, x).unwrap_or_else(|| {
            self.figures.push(Figure { metric, series: series.into(), x, ..Figure::default() });
            self.figures.len() - 1
        });
        let figure = &mut self.figures[index];
        figure.samples.push(value);
        [figure.least, figure.median, figure.most] =
            [0.0, 0.5, 1.0].map(|rank| percentile(&mut figure.samples, rank));
    }

    /// Sets the paper's own figure beside one of ours.
    pub fn cite(&mut self, metric: &str, series: &str, x: usize, paper: f64) {
        self.find(metric, series, x)
            .into_iter()
            .for_each(|at| self.figures[at].paper = Some(paper));
    }

    pub fn judge(&mut self, claim: &'static str, agrees: bool, ours: String) {
        self.findings.push(Finding { claim, agrees, ours });
    }

    pub fn median(&self, metric: &str, series: &str, x: usize) -> f64 {
        self.find(metric, series, x).map_or(f64::NAN, |at| self.figures[at].median)
    }

    /// A series's median at its greatest `x`.
    pub fn largest(&self, metric: &str, series: &str) -> f64 {
        let figures = self.figures.iter().filter(|it| it.metric == metric && it.series == series);
        figures.max_by_key(|it| it.x).map_or(f64::NAN, |it| it.median)
    }

    /// Each series with its median, lowest first.
    pub fn ranking(&self, metric: &str, x: usize) -> Vec<(String, f64)> {
        let figures = self.figures.iter().filter(|it| (it.metric, it.x) == (metric, x));
        let mut ranking: Vec<_> = figures.map(|it| (it.series.clone(), it.median)).collect();
        ranking.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranking
    }

    fn find(&self, metric: &str, series: &str, x: usize) -> Option<usize> {
        self.figures.iter().position(|it| (it.metric, &*it.series, it.x) == (metric, series, x))
    }
}

impl Finding {
    pub fn verdict(&self) -> &'static str {
        if self.agrees { "agrees" } else { "DISAGREES" }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "The papers' experiments, in {} s on {}.", self.seconds, self.hardware)?;
        for Experiment { paper, title, findings, .. } in &self.experiments {
            writeln!(f, "\n{paper}: {title}")?;
            for finding in findings {
                writeln!(
                    f,
                    "  {:<10} paper: {}\n  {:<10} here:  {}",
                    finding.verdict(),
                    finding.claim,
                    "",
                    finding.ours
                )?;
            }
        }
        Ok(())
    }
}
