//! A chart's size, and what is drawn around its data: grid lines, ticks and axis labels.

use super::scale::Scale;
use super::text::escape_html;

/// What a phone has left inside the page's margins.
pub(super) const NARROW_WIDTH: f64 = 340.0;
/// About what a character of a label takes.
pub(super) const CHARACTER_WIDTH: f64 = 8.5;

pub(super) struct PlotArea {
    width: f64,
    height: f64,
    /// The edges of the plot, inside its labels.
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
}

impl PlotArea {
    pub(super) const WIDE: PlotArea = PlotArea {
        width: 880.0,
        height: 300.0,
        left: 92.0,
        right: 850.0,
        top: 18.0,
        bottom: 252.0,
    };

    /// Its margins are no wider than these scales' ticks need. It has no room for `labels`.
    pub(super) fn narrow(x_scale: &Scale, y_scale: &Scale) -> PlotArea {
        let overhang = widest_tick(x_scale) / 2.0;
        let left = (widest_tick(y_scale) + 10.0).max(overhang);
        let right = NARROW_WIDTH - overhang;
        PlotArea { width: NARROW_WIDTH, height: 220.0, left, right, top: 12.0, bottom: 194.0 }
    }

    /// A narrow one with no margins.
    pub(super) fn bare(height: f64) -> PlotArea {
        PlotArea {
            width: NARROW_WIDTH,
            height,
            left: 0.0,
            right: NARROW_WIDTH,
            top: 0.0,
            bottom: height,
        }
    }

    pub(super) fn svg(&self, title: &str, content: &str) -> String {
        let PlotArea { width, height, .. } = self;
        let title = escape_html(title);
        format!(
            r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">{content}</svg>"#
        )
    }

    /// A line across the plot at each tick of the y axis.
    pub(super) fn grid_lines(&self, y_scale: &Scale) -> String {
        let PlotArea { left, right, .. } = self;
        let mut grid_lines = String::new();
        for (at, label) in &y_scale.ticks {
            let top = self.y(y_scale.fraction(*at));
            grid_lines += &format!(r#"<path class="grid" d="M{left} {top:.1}H{right}"/>"#);
            grid_lines += &text(left - 8.0, top + 4.0, "end", label);
        }
        grid_lines
    }

    /// The ticks under the plot. If they would touch, only every second or third is shown.
    pub(super) fn ticks(&self, x_scale: &Scale) -> String {
        let gap = (self.right - self.left) / (x_scale.ticks.len().max(2) - 1) as f64;
        let stride = (widest_tick(x_scale) / gap).ceil().max(1.0) as usize;
        let shown = x_scale.ticks.iter().step_by(stride);
        shown.map(|(at, label)| self.below(self.x(x_scale.fraction(*at)), label)).collect()
    }

    pub(super) fn labels(&self, x_label: &str, y_label: &str) -> String {
        let centre = self.x(0.5);
        let middle = self.y(0.5);
        let foot = self.height - 8.0;
        format!(
            r#"<text class="label" x="{centre}" y="{foot}" text-anchor="middle">{}</text>
<text class="label" transform="translate(14 {middle}) rotate(-90)" text-anchor="middle">{}</text>"#,
            escape_html(x_label),
            escape_html(y_label),
        )
    }

    pub(super) fn below(&self, x: f64, label: &str) -> String {
        text(x, self.bottom + 20.0, "middle", label)
    }

    /// `fraction` runs from 0 to 1, as in a [`Scale`].
    pub(super) fn x(&self, fraction: f64) -> f64 {
        self.left + fraction * (self.right - self.left)
    }

    pub(super) fn y(&self, fraction: f64) -> f64 {
        self.bottom - fraction * (self.bottom - self.top)
    }
}

pub(super) fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape_html(text))
}

pub(super) fn text_width(text: &str) -> f64 {
    text.chars().count() as f64 * CHARACTER_WIDTH
}

fn widest_tick(scale: &Scale) -> f64 {
    scale.ticks.iter().map(|(_, label)| text_width(label)).fold(0.0, f64::max)
}
