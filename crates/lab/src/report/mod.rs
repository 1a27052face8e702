//! One description of a result, shown in the terminal or as a page that works offline.
//!
//! Callers pass plain text, logged text included. Each output escapes it for itself.

mod value;

pub use value::{Unit, Value};

/// A result: its conclusion, then its evidence from top to bottom.
#[derive(Debug, Clone)]
pub struct Report {
    title: String,
    conclusion: String,
    blocks: Vec<(Block, Shown)>,
}

#[derive(Debug, Clone)]
enum Block {
    Heading(String),
    Text(String),
    Code(String),
    Figures(Vec<(String, Value)>),
    Table(Table),
    Lines(LineChart),
    Bars(BarChart),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Shown {
    Everywhere,
    OnPage,
}

impl Report {
    /// Starts a report. The conclusion is one sentence.
    pub fn new(title: impl Into<String>, conclusion: impl Into<String>) -> Self {
        Self { title: title.into(), conclusion: conclusion.into(), blocks: Vec::new() }
    }

    /// Starts a section.
    pub fn heading(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Heading(text.into()))
    }

    /// Adds a paragraph.
    pub fn text(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Text(text.into()))
    }

    /// Adds lines to be copied, such as a configuration.
    pub fn code(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Code(text.into()))
    }

    /// Adds a row of labelled headline figures.
    pub fn figures<L: Into<String>>(
        &mut self,
        figures: impl IntoIterator<Item = (L, Value)>,
    ) -> &mut Self {
        self.push(Block::Figures(figures.into_iter().map(|(l, value)| (l.into(), value)).collect()))
    }

    /// Adds a table.
    pub fn table(&mut self, table: Table) -> &mut Self {
        self.push(Block::Table(table))
    }

    /// Adds a line chart to the page.
    pub fn lines(&mut self, chart: LineChart) -> &mut Self {
        self.push(Block::Lines(chart))
    }

    /// Adds a bar chart to the page.
    pub fn bars(&mut self, chart: BarChart) -> &mut Self {
        self.push(Block::Bars(chart))
    }

    /// Keeps whatever `add` adds out of the terminal, whose summary should be short.
    pub fn page_only(&mut self, add: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.blocks.len();
        add(self);
        for (_, shown) in &mut self.blocks[start..] {
            *shown = Shown::OnPage;
        }
        self
    }

    /// The summary for a terminal.
    pub fn to_terminal(&self) -> String {
        String::new()
    }

    /// The page: one file, with no script and nothing to fetch.
    pub fn to_html(&self) -> String {
        String::new()
    }

    fn push(&mut self, block: Block) -> &mut Self {
        self.blocks.push((block, Shown::Everywhere));
        self
    }
}

/// Rows of values under named columns.
#[derive(Debug, Clone)]
pub struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
}

impl Table {
    /// Starts a table with these columns.
    pub fn new<C: Into<String>>(columns: impl IntoIterator<Item = C>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), rows: Vec::new() }
    }

    /// Adds a row, with one value for each column.
    pub fn row(&mut self, values: impl IntoIterator<Item = Value>) -> &mut Self {
        self.rows.push(values.into_iter().collect());
        self
    }
}

/// What an axis measures.
#[derive(Debug, Clone)]
pub struct Axis {
    label: String,
    unit: Unit,
    is_logarithmic: bool,
}

impl Axis {
    /// An axis with even steps. Upright, it starts at zero.
    pub fn new(label: impl Into<String>, unit: Unit) -> Self {
        Self { label: label.into(), unit, is_logarithmic: false }
    }

    /// An axis of orders of magnitude. Points at or below zero are left out.
    pub fn logarithmic(label: impl Into<String>, unit: Unit) -> Self {
        Self { is_logarithmic: true, ..Self::new(label, unit) }
    }
}

/// Named lines over shared axes. A name keeps its colour throughout a report.
#[derive(Debug, Clone)]
pub struct LineChart {
    title: String,
    x: Axis,
    y: Axis,
    series: Vec<(String, Vec<(f64, f64)>)>,
}

impl LineChart {
    /// Starts a chart with no lines.
    pub fn new(title: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self { title: title.into(), x, y, series: Vec::new() }
    }

    /// Adds a line through `(x, y)` points. Points that are not finite are left out.
    pub fn series(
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
pub struct BarChart {
    title: String,
    x_label: String,
    groups: Vec<String>,
    y: Axis,
    series: Vec<(String, Vec<f64>)>,
}

impl BarChart {
    /// Starts a chart with no bars. `x_label` says what the groups are.
    pub fn new<G: Into<String>>(
        title: impl Into<String>,
        x_label: impl Into<String>,
        groups: impl IntoIterator<Item = G>,
        y: Axis,
    ) -> Self {
        let groups = groups.into_iter().map(Into::into).collect();
        Self { title: title.into(), x_label: x_label.into(), groups, y, series: Vec::new() }
    }

    /// Adds one bar to each group.
    pub fn series(
        &mut self,
        name: impl Into<String>,
        heights: impl IntoIterator<Item = f64>,
    ) -> &mut Self {
        self.series.push((name.into(), heights.into_iter().collect()));
        self
    }
}
