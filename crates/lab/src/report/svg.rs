//! Draws charts as inline SVG. A mark's figure is its tooltip.
//!
//! Text in an SVG shrinks with it, so each chart is drawn twice: wide, and narrow for a phone.
//! page.css shows one of the two.

use super::area::{CHARACTER_WIDTH, NARROW_WIDTH, PlotArea, text, text_width};
use super::scale::Scale;
use super::text::escape_html;
use super::{BarChart, LineChart, Unit};

/// As many as page.css has. Past them, lines differ by their dashes.
const COLOURS: usize = 7;
const DASHES: [&str; 3] = ["none", "7 4", "2 3"];
/// A line with more points than this is drawn without dots.
const DOTS_MAX: usize = 30;
const BAR_WIDTH_MAX: f64 = 64.0;
/// In a narrow chart, each bar and each group's name has a row of its own.
const ROW_HEIGHT: f64 = 17.0;

/// The charts of one page, in which a name keeps its colour.
#[derive(Default)]
pub(super) struct Charts {
    names: Vec<String>,
}

impl Charts {
    pub(super) fn lines(&mut self, chart: &LineChart) -> String {
        let mut legend = String::new();
        let mut styles = Vec::new();
        for (name, _) in &chart.series {
            let style = self.style(name, chart.series.len());
            legend += &legend_entry(name, &format!(r#"<path {} d="M0 5H26"/>"#, style.line()));
            styles.push(style);
        }
        let all = || chart.series.iter().flat_map(|(_, points)| shown(chart, points));
        let x_scale = Scale::new(&chart.x, all().map(|(x, _)| x));
        let y_scale = Scale::new(&chart.y, all().map(|(_, y)| y));
        let draw = |area: &PlotArea| {
            area.grid_lines(&y_scale)
                + &area.ticks(&x_scale)
                + &lines(chart, &styles, area, &x_scale, &y_scale)
        };

        let wide = PlotArea::WIDE;
        let wide =
            wide.svg(&chart.title, &(draw(&wide) + &wide.labels(&chart.x.label, &chart.y.label)));
        let narrow = PlotArea::narrow(&x_scale, &y_scale);
        let narrow = format!(
            r#"<p class="label">{}</p>{}<p class="label below">{}</p>"#,
            escape_html(&chart.y.label),
            narrow.svg(&chart.title, &draw(&narrow)),
            escape_html(&chart.x.label),
        );
        figure(&chart.title, &legend, &wide, &narrow)
    }

    pub(super) fn bars(&mut self, chart: &BarChart) -> String {
        let mut legend = String::new();
        let mut styles = Vec::new();
        for (name, _) in &chart.series {
            let style = self.style(name, chart.series.len());
            legend +=
                &legend_entry(name, &format!(r#"<rect {} width="26" height="10"/>"#, style.mark()));
            styles.push(style);
        }
        let scale = Scale::new(&chart.y, chart.series.iter().flat_map(|(_, bars)| bars).copied());
        let wide = vertical_bars(chart, &styles, &scale);
        let narrow = format!(
            r#"<p class="label">{}, by {}</p>{}"#,
            escape_html(&chart.y.label),
            escape_html(&chart.x_label.to_lowercase()),
            horizontal_bars(chart, &styles, &scale),
        );
        figure(&chart.title, &legend, &wide, &narrow)
    }

    /// A chart's only series needs no colour of its own, and takes none from the others.
    fn style(&mut self, name: &str, series: usize) -> Style {
        let index = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            if series == 1 {
                return 0;
            }
            self.names.push(name.to_owned());
            self.names.len() - 1
        });
        Style { colour: index % COLOURS, dashes: DASHES[index / COLOURS % DASHES.len()] }
    }
}

/// How one series looks.
struct Style {
    colour: usize,
    dashes: &'static str,
}

impl Style {
    fn line(&self) -> String {
        format!(r#"class="line s{}" stroke-dasharray="{}""#, self.colour, self.dashes)
    }

    fn mark(&self) -> String {
        format!(r#"class="mark s{}""#, self.colour)
    }
}

fn shown(chart: &LineChart, points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    points.iter().copied().filter(|&(x, y)| chart.x.can_show(x) && chart.y.can_show(y)).collect()
}

fn lines(
    chart: &LineChart,
    styles: &[Style],
    area: &PlotArea,
    x_scale: &Scale,
    y_scale: &Scale,
) -> String {
    let mut marks = String::new();
    for ((name, points), style) in chart.series.iter().zip(styles) {
        let points = shown(chart, points);
        let name = escape_html(name);
        let mut path = String::new();
        let mut dots = String::new();
        for &(x, y) in &points {
            let left = area.x(x_scale.fraction(x));
            let top = area.y(y_scale.fraction(y));
            path += &format!("{left:.1},{top:.1} ");
            if points.len() <= DOTS_MAX {
                dots += &format!(
                    r#"<circle {} cx="{left:.1}" cy="{top:.1}" r="3.5"><title>{name}, {}: {}</title></circle>"#,
                    style.mark(),
                    chart.x.unit.format(x),
                    chart.y.unit.format(y),
                );
            }
        }
        let line = style.line();
        marks += &format!(r#"<polyline {line} points="{path}"><title>{name}</title></polyline>"#);
        marks += &dots;
    }
    marks
}

fn vertical_bars(chart: &BarChart, styles: &[Style], y_scale: &Scale) -> String {
    let area = PlotArea::WIDE;
    let groups = chart.groups.len() as f64;
    let count = chart.series.len() as f64;
    let middle = |group: usize| area.x((group as f64 + 0.5) / groups);
    let width = ((area.x(1.0) - area.x(0.0)) / groups * 0.85 / count).min(BAR_WIDTH_MAX);
    let mut marks = area.grid_lines(y_scale);
    for (at, name) in chart.groups.iter().enumerate() {
        marks += &area.below(middle(at), name);
    }
    // Every bar has its figure above it, or none has.
    let label = [Unit::format, Unit::format_briefly].into_iter().find(|label| {
        let mut values = chart.series.iter().flat_map(|(_, bars)| bars);
        values.all(|&value| text_width(&label(chart.y.unit, value)) <= width)
    });
    for (index, ((name, heights), style)) in chart.series.iter().zip(styles).enumerate() {
        let bars = heights.iter().zip(&chart.groups).enumerate();
        for (at, (&value, group)) in bars.filter(|(_, (value, _))| value.is_finite()) {
            let left = middle(at) + (index as f64 - count / 2.0) * width;
            let end = area.y(y_scale.fraction(value));
            let base = area.y(y_scale.fraction(0.0));
            let top = end.min(base);
            let title = format!("{name}, {group}: {}", chart.y.unit.format(value));
            marks += &bar(style, [left, top, width * 0.94, (end - base).abs()], &title);
            if let Some(label) = label {
                marks +=
                    &text(left + width * 0.47, top - 4.0, "middle", &label(chart.y.unit, value));
            }
        }
    }
    marks += &area.labels(&chart.x_label, &chart.y.label);
    area.svg(&chart.title, &marks)
}

/// Each bar has its figure beside it, so there is no axis.
fn horizontal_bars(chart: &BarChart, styles: &[Style], scale: &Scale) -> String {
    let values = chart.series.iter().flat_map(|(_, bars)| bars);
    let widths = values.map(|&value| text_width(&chart.y.unit.format(value)));
    let length = NARROW_WIDTH - widths.fold(0.0, f64::max) - CHARACTER_WIDTH;
    let base = 1.0 + scale.fraction(0.0) * length;
    let mut marks = String::new();
    let mut top = 0.0;
    for (at, group) in chart.groups.iter().enumerate() {
        marks += &format!(r#"<g class="label">{}</g>"#, text(1.0, top + 15.0, "start", group));
        top += ROW_HEIGHT + 4.0;
        for ((name, bars), style) in chart.series.iter().zip(styles) {
            let Some(&value) = bars.get(at).filter(|value| value.is_finite()) else { continue };
            let end = 1.0 + scale.fraction(value) * length;
            let figure = chart.y.unit.format(value);
            let rectangle = [end.min(base), top + 1.0, (end - base).abs(), ROW_HEIGHT - 3.0];
            marks += &bar(style, rectangle, &format!("{name}, {group}: {figure}"));
            marks += &text(end.max(base) + 5.0, top + 12.0, "start", &figure);
            top += ROW_HEIGHT;
        }
        top += 4.0;
    }
    PlotArea::bare(top).svg(&chart.title, &marks)
}

fn bar(style: &Style, [left, top, width, height]: [f64; 4], title: &str) -> String {
    format!(
        r#"<rect {} x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}"><title>{}</title></rect>"#,
        style.mark(),
        escape_html(title),
    )
}

fn figure(title: &str, legend: &str, wide: &str, narrow: &str) -> String {
    format!(
        r#"<figure><figcaption>{}</figcaption><ul class="legend">{legend}</ul>
<div class="plot wide">{wide}</div>
<div class="plot narrow">{narrow}</div></figure>"#,
        escape_html(title)
    )
}

fn legend_entry(name: &str, sample: &str) -> String {
    format!(
        r#"<li><svg viewBox="0 0 26 10" aria-hidden="true">{sample}</svg>{}</li>"#,
        escape_html(name)
    )
}
