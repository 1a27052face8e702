//! One description of a result, shown in the terminal or as a page that works offline.
//!
//! Callers pass plain text, logged text included. Each output escapes it for itself.

mod area;
mod chart;
mod html;
mod logs;
mod scale;
mod svg;
mod terminal;
mod text;
mod value;

pub(crate) use chart::{Axis, BarChart, LineChart};
pub(crate) use logs::describe_logs;
pub use value::{Unit, Value};

/// A result: its conclusion, then its evidence from top to bottom.
#[derive(Debug, Clone)]
pub struct Report {
    title: String,
    conclusion: String,
    blocks: Vec<(Block, Visibility)>,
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
enum Visibility {
    Everywhere,
    OnPage,
}

impl Report {
    /// Starts a report. The conclusion is one sentence.
    pub(crate) fn new(title: impl Into<String>, conclusion: impl Into<String>) -> Self {
        Self { title: title.into(), conclusion: conclusion.into(), blocks: Vec::new() }
    }

    /// Starts a section.
    pub(crate) fn heading(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Heading(text.into()))
    }

    /// Adds a paragraph.
    pub(crate) fn text(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Text(text.into()))
    }

    /// Adds lines to be copied, such as a configuration.
    pub(crate) fn code(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Code(text.into()))
    }

    /// Adds a row of labelled headline figures.
    pub(crate) fn figures<L: Into<String>>(
        &mut self,
        figures: impl IntoIterator<Item = (L, Value)>,
    ) -> &mut Self {
        self.push(Block::Figures(figures.into_iter().map(|(l, value)| (l.into(), value)).collect()))
    }

    /// Adds a table.
    pub(crate) fn table(&mut self, table: Table) -> &mut Self {
        self.push(Block::Table(table))
    }

    /// Adds a line chart to the page.
    pub(crate) fn lines(&mut self, chart: LineChart) -> &mut Self {
        self.push(Block::Lines(chart))
    }

    /// Adds a bar chart to the page.
    pub(crate) fn bars(&mut self, chart: BarChart) -> &mut Self {
        self.push(Block::Bars(chart))
    }

    /// Shows the blocks that `add` adds only on the HTML page, to keep the terminal's summary
    /// short.
    pub(crate) fn page_only(&mut self, add: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.blocks.len();
        add(self);
        for (_, shown) in &mut self.blocks[start..] {
            *shown = Visibility::OnPage;
        }
        self
    }

    /// The summary for a terminal.
    pub fn to_terminal(&self) -> String {
        terminal::render(self)
    }

    /// The page: one file, with no script and nothing to fetch.
    pub fn to_html(&self) -> String {
        html::render(self)
    }

    fn push(&mut self, block: Block) -> &mut Self {
        self.blocks.push((block, Visibility::Everywhere));
        self
    }
}

/// Rows of values under named columns.
#[derive(Debug, Clone)]
pub(crate) struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
    terminal_rows_max: usize,
}

impl Table {
    /// Starts a table with these columns.
    pub(crate) fn new<C: Into<String>>(columns: impl IntoIterator<Item = C>) -> Self {
        let columns = columns.into_iter().map(Into::into).collect();
        Self { columns, rows: Vec::new(), terminal_rows_max: usize::MAX }
    }

    /// Adds a row, with one value for each column.
    pub(crate) fn row(&mut self, values: impl IntoIterator<Item = Value>) -> &mut Self {
        self.rows.push(values.into_iter().collect());
        self
    }

    /// Adds a row whose values are keys of the JSON object at `pointer`. See [`Value::at`].
    pub(crate) fn row_at<'a>(
        &mut self,
        pointer: &str,
        values: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> &mut Self {
        self.row(values.into_iter().map(|(key, value)| value.at(format!("{pointer}/{key}"))))
    }

    /// Shows only the first rows in the terminal.
    #[must_use]
    pub(crate) fn brief(self, terminal_rows_max: usize) -> Self {
        Self { terminal_rows_max, ..self }
    }

    /// Numbers line up on the right, and so do the names of their columns.
    fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().filter_map(|row| row.get(column)).any(Value::is_number)
    }
}
