//! One metric as SVG: a line for each series or, where those would be too many, a row.

use anyhow::Result;
use plotters::prelude::*;

use super::html::{distinct, number};
use super::report::Figure;

const WIDTH: u32 = 900;
const FONT: (&str, u32) = ("sans-serif", 16);
/// Okabe and Ito's colours, which people who are colour-blind can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(0, 0, 0),
];

pub(super) fn draw(axis: &str, figures: &[&Figure]) -> Result<String> {
    let (series, xs) =
        (distinct(figures.iter().map(|it| &*it.series)), distinct(figures.iter().map(|it| it.x)));
    let (top, mut svg) =
        (1.05 * figures.iter().map(|it| it.most).fold(1e-9, f64::max), String::new());
    if xs.len() > 1 && series.len() <= COLOURS.len() {
        lines(&mut svg, axis, figures, &series, &xs, top)?;
    } else {
        rows(&mut svg, axis, figures, &series, &xs, top)?;
    }
    Ok(svg)
}

fn lines(
    svg: &mut String,
    axis: &str,
    figures: &[&Figure],
    series: &[&str],
    xs: &[usize],
    top: f64,
) -> Result<()> {
    let area = SVGBackend::with_string(svg, (WIDTH, 360)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .x_label_area_size(48)
        .y_label_area_size(64)
        .build_cartesian_2d((0..xs.len() - 1).into_segmented(), 0.0..top)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .light_line_style(TRANSPARENT)
        .x_labels(xs.len())
        .x_label_formatter(&|at| label(at, xs))
        .y_label_formatter(&|y| number(*y))
        .x_desc(axis)
        .label_style(FONT)
        .draw()?;
    let at = |figure: &Figure| {
        SegmentValue::CenterOf(xs.iter().position(|x| *x == figure.x).unwrap_or(0))
    };
    for (name, colour) in series.iter().zip(COLOURS) {
        let own = || figures.iter().filter(|it| it.series == *name);
        chart
            .draw_series(LineSeries::new(
                own().map(|it| (at(it), it.median)),
                colour.stroke_width(2),
            ))?
            .label(*name)
            .legend(move |point| Circle::new(point, 5, colour.filled()));
        chart.draw_series(own().map(|it| {
            ErrorBar::new_vertical(at(it), it.least, it.median, it.most, colour.filled(), 7)
        }))?;
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE.mix(0.8))
        .label_font(FONT)
        .draw()?;
    Ok(area.present()?)
}

fn rows(
    svg: &mut String,
    axis: &str,
    figures: &[&Figure],
    series: &[&str],
    xs: &[usize],
    top: f64,
) -> Result<()> {
    let area =
        SVGBackend::with_string(svg, (WIDTH, 60 + 24 * series.len() as u32)).into_drawing_area();
    let names: Vec<_> = series.iter().rev().collect();
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .x_label_area_size(28)
        .y_label_area_size(24 + 8 * names.iter().map(|name| name.len()).max().unwrap_or(0) as u32)
        .build_cartesian_2d(0.0..top, (0..names.len().max(2) - 1).into_segmented())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .y_labels(names.len())
        .y_label_formatter(&|at| label(at, &names))
        .x_label_formatter(&|x| number(*x))
        .label_style(FONT)
        .draw()?;
    let at = |figure: &Figure| {
        SegmentValue::CenterOf(names.iter().position(|it| **it == figure.series).unwrap_or(0))
    };
    for (x, colour) in xs.iter().zip(COLOURS.into_iter().cycle()) {
        let bar = |it: &&Figure| {
            ErrorBar::new_horizontal(at(it), it.least, it.median, it.most, colour.filled(), 9)
        };
        chart
            .draw_series(figures.iter().filter(|it| it.x == *x).map(bar))?
            .label(format!("{x} {axis}"))
            .legend(move |point| Circle::new(point, 5, colour.filled()));
    }
    if xs.len() > 1 {
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::LowerRight)
            .background_style(WHITE.mix(0.8))
            .label_font(FONT)
            .draw()?;
    }
    Ok(area.present()?)
}

fn label(at: &SegmentValue<usize>, names: &[impl ToString]) -> String {
    let SegmentValue::CenterOf(index) = at else { return String::new() };
    names.get(*index).map(ToString::to_string).unwrap_or_default()
}
