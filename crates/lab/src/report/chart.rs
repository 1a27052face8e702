//! What a chart shows.

use super::Unit;

/// What an axis measures.
#[derive(Debug, Clone)]
pub(crate) struct Axis {
    pub(super) label: String,
    pub(super) unit: Unit,
    pub(super) is_logarithmic: bool,
}

impl Axis {
    /// An axis with even steps. As a y axis, it starts at zero.
    pub(crate) fn new(label: impl Into<String>, unit: Unit) -> Self {
        Self { label: label.into(), unit, is_logarithmic: false }
    }

    /// An axis of orders of magnitude. Points at or below zero are left out.
    pub(crate) fn logarithmic(label: impl Into<String>, unit: Unit) -> Self {
        Self { is_logarithmic: true, ..Self::new(label, unit) }
    }
}

/// Named lines over shared axes. A name keeps its colour throughout a report.
#[derive(Debug, Clone)]
pub(crate) struct LineChart {
    pub(super) title: String,
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) series: Vec<(String, Vec<(f64, f64)>)>,
}

impl LineChart {
    /// Starts a chart with no lines.
    pub(crate) fn new(title: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self { title: title.into(), x, y, series: Vec::new() }
    }

    /// Adds a line through `(x, y)` points. Points that are not finite are left out.
    pub(crate) fn series(
        &mut self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> &mut Self {
        self.series.push((name.into(), points.into_iter().collect()));
        self
    }
}

/// Bars in named groups, with one bar of each series in each group.
#[derive(Debug, Clone)]
pub(crate) struct BarChart {
    pub(super) title: String,
    pub(super) x_label: String,
    pub(super) groups: Vec<String>,
    pub(super) y: Axis,
    pub(super) series: Vec<(String, Vec<f64>)>,
}

impl BarChart {
    /// Starts a chart with no bars. `x_label` says what the groups are.
    pub(crate) fn new<G: Into<String>>(
        title: impl Into<String>,
        x_label: impl Into<String>,
        groups: impl IntoIterator<Item = G>,
        y: Axis,
    ) -> Self {
        let groups = groups.into_iter().map(Into::into).collect();
        Self { title: title.into(), x_label: x_label.into(), groups, y, series: Vec::new() }
    }

    /// Adds one bar to each group.
    pub(crate) fn series(
        &mut self,
        name: impl Into<String>,
        heights: impl IntoIterator<Item = f64>,
    ) -> &mut Self {
        self.series.push((name.into(), heights.into_iter().collect()));
        self
    }
}
