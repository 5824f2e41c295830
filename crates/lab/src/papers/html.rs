//! The report as one page that needs no other file.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot;
use super::report::{Experiment, Figure, Report};

const STYLE: &str = "\
body{font:16px/1.5 system-ui,sans-serif;color:#1c2430;max-width:62rem;margin:2rem auto;padding:0 1rem}\
h2{margin-top:3rem;border-top:1px solid #ccd;padding-top:1rem}svg{max-width:100%;height:auto}\
table{border-collapse:collapse;font-size:.9rem;margin:.5rem 0}small{color:#566;display:block}\
th,td{border-bottom:1px solid #dde;padding:.3rem .6rem;text-align:left;vertical-align:top}\
details{overflow-x:auto}details td{text-align:right;white-space:nowrap}\
.false{color:#a11;font-weight:700}.true{color:#164}";

pub(super) fn page(report: &Report) -> Result<String> {
    let sections = report.experiments.iter().map(section).collect::<Result<Vec<_>>>()?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            title { "sealmq beside its five papers" }
            style { (PreEscaped(STYLE)) }
            h1 { "sealmq beside its five papers" }
            p {
                "sealmq " (report.sealmq) " on " (report.hardware) ", in " (report.seconds) " s. "
                "Each figure is the median of its repeats, and its whiskers reach the least and the "
                "greatest. The papers had other machines, links and languages, so their conclusions "
                "compare better than their numbers."
            }
            @if report.debug_build { p.false { "This was a debug build, so its times mean nothing." } }
            ul { @for it in &report.experiments { li { a href={ "#" (it.name) } { (it.paper) ": " (it.title) } } } }
            @for section in sections { (section) }
        }
    };
    Ok(page.into_string())
}

fn section(experiment: &Experiment) -> Result<Markup> {
    let metrics = distinct(experiment.figures.iter().map(|it| it.metric));
    let chart = |metric: &&str| {
        let figures: Vec<_> = experiment.figures.iter().filter(|it| it.metric == *metric).collect();
        Ok(html! {
            h3 { (metric) }
            (PreEscaped(plot::draw(experiment.axis, &figures)?))
            details open[figures.iter().any(|it| it.paper.is_some())] {
                summary { "Figures" }
                (table(experiment.axis, &figures))
            }
        })
    };
    let charts = metrics.iter().map(chart).collect::<Result<Vec<_>>>()?;
    Ok(html! {
        h2 id=(experiment.name) { (experiment.paper) ": " (experiment.title) }
        p { (experiment.method) }
        table {
            tr { th { "The paper concludes" } th { "This run" } th {} }
            @for finding in &experiment.findings {
                tr { td { (finding.claim) } td { (finding.ours) } td class=(finding.agrees) { (finding.verdict()) } }
            }
        }
        @for chart in charts { (chart) }
    })
}

fn table(axis: &str, figures: &[&Figure]) -> Markup {
    let columns = distinct(figures.iter().map(|it| it.x));
    html! {
        table {
            tr { th { @if columns.len() > 1 { (axis) } } @for x in &columns { th { @if columns.len() > 1 { (x) } } } }
            @for series in distinct(figures.iter().map(|it| &it.series)) {
                tr {
                    th { (series) }
                    @for x in &columns {
                        td {
                            @if let Some(it) = figures.iter().find(|it| (&it.series, it.x) == (series, *x)) {
                                (number(it.median))
                                small { (number(it.least)) " to " (number(it.most)) }
                                @if let Some(paper) = it.paper { b { "paper: " (number(paper)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Three significant digits, or the whole number.
pub(super) fn number(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) };
    format!("{value:.*}", decimals as usize)
}

/// The items in their order, each once.
pub(super) fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}
