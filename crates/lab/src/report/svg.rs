//! Draws charts as inline SVG. A mark's figure is its tooltip.

use super::scale::Scale;
use super::text::escaped;
use super::{Axis, BarChart, LineChart, Unit};

const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 300.0;
/// The edges of the plot, inside its labels.
const LEFT: f64 = 92.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 18.0;
const BOTTOM: f64 = HEIGHT - 48.0;

/// As many as page.css has. Past them, lines differ by their dashes.
const COLOURS: usize = 7;
const DASHES: [&str; 3] = ["none", "7 4", "2 3"];
/// A line with more points than this is drawn without dots.
const DOTS_MAX: usize = 30;
const BAR_WIDTH_MAX: f64 = 64.0;
/// About what a character of a label takes.
const CHARACTER_WIDTH: f64 = 8.5;

/// The charts of one page, in which a name keeps its colour.
#[derive(Default)]
pub(super) struct Charts {
    names: Vec<String>,
}

impl Charts {
    pub(super) fn lines(&mut self, chart: &LineChart) -> String {
        let shown = |&(x, y): &(f64, f64)| chart.x.can_show(x) && chart.y.can_show(y);
        let all = || chart.series.iter().flat_map(|(_, points)| points).copied().filter(shown);
        let across = Scale::new(&chart.x, all().map(|(x, _)| x));
        let up = Scale::new(&chart.y, all().map(|(_, y)| y));
        let tick = |(at, label): &(f64, String)| below(x_of(across.place(*at)), label);
        let mut marks: String = across.ticks.iter().map(tick).collect();
        let mut legend = String::new();
        for (name, points) in &chart.series {
            let (colour, dashes) = self.style(name, chart.series.len());
            let line = format!(r#"class="line s{colour}" stroke-dasharray="{dashes}""#);
            legend += &key(name, &format!(r#"<path {line} d="M0 5H26"/>"#));
            let points: Vec<_> = points.iter().copied().filter(shown).collect();
            let (name, mut path, mut dots) = (escaped(name), String::new(), String::new());
            for &(x, y) in &points {
                let (left, top) = (x_of(across.place(x)), y_of(up.place(y)));
                path += &format!("{left:.1},{top:.1} ");
                if points.len() <= DOTS_MAX {
                    let (x, y) = (chart.x.unit.format(x), chart.y.unit.format(y));
                    dots += &format!(
                        r#"<circle class="mark s{colour}" cx="{left:.1}" cy="{top:.1}" r="3.5"><title>{name}, {x}: {y}</title></circle>"#
                    );
                }
            }
            marks +=
                &format!(r#"<polyline {line} points="{path}"><title>{name}</title></polyline>"#);
            marks += &dots;
        }
        figure(&chart.title, &legend, &chart.x.label, (&chart.y, &up), &marks)
    }

    pub(super) fn bars(&mut self, chart: &BarChart) -> String {
        let up = Scale::new(&chart.y, chart.series.iter().flat_map(|(_, bars)| bars).copied());
        let (groups, count) = (chart.groups.len() as f64, chart.series.len() as f64);
        let middle = |group: usize| x_of((group as f64 + 0.5) / groups);
        let width = ((RIGHT - LEFT) / groups * 0.85 / count).min(BAR_WIDTH_MAX);
        let mut marks: String =
            chart.groups.iter().enumerate().map(|(at, name)| below(middle(at), name)).collect();
        // Every bar has its figure above it, or none has.
        let label = [Unit::format, Unit::format_briefly].into_iter().find(|label| {
            let len = |&value: &f64| label(chart.y.unit, value).chars().count() as f64;
            let mut values = chart.series.iter().flat_map(|(_, bars)| bars);
            values.all(|value| len(value) * CHARACTER_WIDTH <= width)
        });
        let mut legend = String::new();
        for (index, (name, heights)) in chart.series.iter().enumerate() {
            let mark = format!(r#"class="mark s{}""#, self.style(name, chart.series.len()).0);
            legend += &key(name, &format!(r#"<rect {mark} width="26" height="10"/>"#));
            let bars = heights.iter().zip(&chart.groups).enumerate();
            for (at, (&value, group)) in bars.filter(|(_, (value, _))| value.is_finite()) {
                let left = middle(at) + (index as f64 - count / 2.0) * width;
                let (end, base) = (y_of(up.place(value)), y_of(up.place(0.0)));
                let (top, height) = (end.min(base), (end - base).abs());
                let title = escaped(&format!("{name}, {group}: {}", chart.y.unit.format(value)));
                marks += &format!(
                    r#"<rect {mark} x="{left:.1}" y="{top:.1}" width="{:.1}" height="{height:.1}"><title>{title}</title></rect>"#,
                    width * 0.94,
                );
                if let Some(label) = label {
                    marks += &text(
                        left + width * 0.47,
                        top - 4.0,
                        "middle",
                        &label(chart.y.unit, value),
                    );
                }
            }
        }
        figure(&chart.title, &legend, &chart.x_label, (&chart.y, &up), &marks)
    }

    /// A chart's only series needs no colour of its own, and takes none from the others.
    fn style(&mut self, name: &str, series: usize) -> (usize, &'static str) {
        let index = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            if series == 1 {
                return 0;
            }
            self.names.push(name.to_owned());
            self.names.len() - 1
        });
        (index % COLOURS, DASHES[index / COLOURS % DASHES.len()])
    }
}

fn figure(title: &str, legend: &str, x_label: &str, y: (&Axis, &Scale), marks: &str) -> String {
    let (title, x_label, y_label) = (escaped(title), escaped(x_label), escaped(&y.0.label));
    let rule = |(at, label): &(f64, String)| {
        let top = y_of(y.1.place(*at));
        format!(r#"<path class="grid" d="M{LEFT} {top:.1}H{RIGHT}"/>"#)
            + &text(LEFT - 8.0, top + 4.0, "end", label)
    };
    let grid: String = y.1.ticks.iter().map(rule).collect();
    let (centre, middle, foot) = (x_of(0.5), y_of(0.5), HEIGHT - 8.0);
    format!(
        r#"<figure><figcaption>{title}</figcaption><ul class="legend">{legend}</ul>
<div class="plot"><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">
{grid}
{marks}
<text class="label" x="{centre}" y="{foot}" text-anchor="middle">{x_label}</text>
<text class="label" transform="translate(14 {middle}) rotate(-90)" text-anchor="middle">{y_label}</text>
</svg></div></figure>"#
    )
}

fn key(name: &str, sample: &str) -> String {
    format!(
        r#"<li><svg viewBox="0 0 26 10" aria-hidden="true">{sample}</svg>{}</li>"#,
        escaped(name)
    )
}

fn below(x: f64, label: &str) -> String {
    text(x, BOTTOM + 18.0, "middle", label)
}

fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escaped(text))
}

fn x_of(place: f64) -> f64 {
    LEFT + place * (RIGHT - LEFT)
}

fn y_of(place: f64) -> f64 {
    BOTTOM - place * (BOTTOM - TOP)
}
