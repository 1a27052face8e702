//! A chart's size, and what is drawn around its marks: rules, ticks and the axes' labels.

use super::scale::Scale;
use super::text::escaped;

/// What a phone has left inside the page's margins.
pub(super) const NARROW_WIDTH: f64 = 340.0;
/// About what a character of a label takes.
pub(super) const CHARACTER_WIDTH: f64 = 8.5;

pub(super) struct Frame {
    width: f64,
    height: f64,
    /// The edges of the plot, inside its labels.
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
}

impl Frame {
    pub(super) const WIDE: Frame =
        Frame { width: 880.0, height: 300.0, left: 92.0, right: 850.0, top: 18.0, bottom: 252.0 };

    /// Its margins are no wider than these scales' ticks need. It has no room for `labels`.
    pub(super) fn narrow(across: &Scale, up: &Scale) -> Frame {
        let overhang = widest_tick(across) / 2.0;
        let left = (widest_tick(up) + 10.0).max(overhang);
        let right = NARROW_WIDTH - overhang;
        Frame { width: NARROW_WIDTH, height: 220.0, left, right, top: 12.0, bottom: 194.0 }
    }

    /// A narrow one with no margins.
    pub(super) fn bare(height: f64) -> Frame {
        Frame {
            width: NARROW_WIDTH,
            height,
            left: 0.0,
            right: NARROW_WIDTH,
            top: 0.0,
            bottom: height,
        }
    }

    pub(super) fn svg(&self, title: &str, content: &str) -> String {
        let Frame { width, height, .. } = self;
        let title = escaped(title);
        format!(
            r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">{content}</svg>"#
        )
    }

    /// A line across the plot at each tick of the upright scale.
    pub(super) fn rules(&self, up: &Scale) -> String {
        let Frame { left, right, .. } = self;
        let mut rules = String::new();
        for (at, label) in &up.ticks {
            let top = self.y(up.place(*at));
            rules += &format!(r#"<path class="grid" d="M{left} {top:.1}H{right}"/>"#);
            rules += &text(left - 8.0, top + 4.0, "end", label);
        }
        rules
    }

    /// The ticks under the plot. If they would touch, only every second or third is shown.
    pub(super) fn ticks(&self, across: &Scale) -> String {
        let gap = (self.right - self.left) / (across.ticks.len().max(2) - 1) as f64;
        let stride = (widest_tick(across) / gap).ceil().max(1.0) as usize;
        let shown = across.ticks.iter().step_by(stride);
        shown.map(|(at, label)| self.below(self.x(across.place(*at)), label)).collect()
    }

    pub(super) fn labels(&self, x_label: &str, y_label: &str) -> String {
        let centre = self.x(0.5);
        let middle = self.y(0.5);
        let foot = self.height - 8.0;
        format!(
            r#"<text class="label" x="{centre}" y="{foot}" text-anchor="middle">{}</text>
<text class="label" transform="translate(14 {middle}) rotate(-90)" text-anchor="middle">{}</text>"#,
            escaped(x_label),
            escaped(y_label),
        )
    }

    pub(super) fn below(&self, x: f64, label: &str) -> String {
        text(x, self.bottom + 20.0, "middle", label)
    }

    /// `place` runs from 0 to 1, as in a [`Scale`].
    pub(super) fn x(&self, place: f64) -> f64 {
        self.left + place * (self.right - self.left)
    }

    pub(super) fn y(&self, place: f64) -> f64 {
        self.bottom - place * (self.bottom - self.top)
    }
}

pub(super) fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escaped(text))
}

pub(super) fn text_width(text: &str) -> f64 {
    text.chars().count() as f64 * CHARACTER_WIDTH
}

fn widest_tick(scale: &Scale) -> f64 {
    scale.ticks.iter().map(|(_, label)| text_width(label)).fold(0.0, f64::max)
}
