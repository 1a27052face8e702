//! Finds the wanted column of a CSV or TSV table, and reads keys from it.

use std::num::NonZero;
use std::str::FromStr;

use anyhow::{Result, bail};

use super::Options;
use crate::filter::spelling::quote;
use crate::messages::LineWarning;
use crate::messages::{print_status, warn};
use forestall_logs::text::LineLocation;
use forestall_logs::text::Lines;
use forestall_logs::text::{Row, Rows};

/// The delimiters that are found without being named.
const DELIMITERS: [u8; 4] = *b",\t;|";

/// The delimiter and the header are looked for in this many lines.
const SAMPLE_LINES: usize = 50;

type SampleLines<'a> = [(String, LineLocation<'a>)];

#[derive(Debug, Clone)]
pub(crate) enum Column {
    Name(String),
    /// Counted from 1. Digits are never a name: the first row of a table of ids could match them.
    Number(NonZero<usize>),
}

impl FromStr for Column {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            text.parse().map(Self::Number).map_err(|_| "give a name, or a number from 1 up")
        } else {
            Ok(Self::Name(text.to_owned()))
        }
    }
}

/// How a table is laid out.
struct Layout {
    delimiter: u8,
    /// The keys' column, from 0.
    column: usize,
    /// The number of cells in the header, or else in the first row.
    width: usize,
    /// The rows up to and including the header.
    rows_skipped: usize,
    /// Ends the message about a row that does not fit.
    advice: &'static str,
}

pub(super) fn for_each<'a>(
    mut lines: Lines<'a>,
    column: &Column,
    options: &Options,
    mut take: impl FnMut(&str, LineLocation<'_>) -> Result<()>,
) -> Result<()> {
    let mut sample = Vec::new();
    while sample.len() < SAMPLE_LINES
        && let Some((line, location)) = lines.next_line()?
    {
        if !(sample.is_empty() && line.trim().is_empty()) {
            sample.push((line.to_owned(), location));
        }
    }
    let layout = match column {
        Column::Name(name) => layout_by_name(&sample, lines.name(), name, options)?,
        Column::Number(number) => layout_by_number(&sample, lines.name(), *number, options)?,
    };

    let mut rows = Rows::new(layout.delimiter);
    let mut rows_seen = 0;
    let mut empty = LineWarning::default();
    let mut spanning = LineWarning::default();
    let mut take_line = |line: &str, location: LineLocation<'a>| {
        let Some(row) = rows.push(line, location)? else { return Ok(()) };
        rows_seen += 1;
        if rows_seen <= layout.rows_skipped {
            return Ok(());
        }
        let key = layout.key(&row)?;
        empty.count_if(key.trim().is_empty(), row.start);
        spanning.count_if(row.start.line < location.line, row.start);
        take(key, row.start)
    };
    sample.iter().try_for_each(|(line, location)| take_line(line, *location))?;
    while let Some((line, location)) = lines.next_line()? {
        take_line(line, location)?;
    }
    rows.finish()?;
    empty.warn("the key's cell is empty, so the row was skipped");
    spanning.warn("quotes join several lines into one row; if they are stray, keys are missing");
    Ok(())
}

impl Layout {
    fn key<'r>(&self, row: &Row<'r, '_>) -> Result<&'r str> {
        let location = row.start;
        let cells = row.cells().len();
        let delimiter = char::from(self.delimiter);
        if row.cells().skip(self.width).any(|cell| !cell.trim().is_empty()) {
            bail!(
                "{location}: the row has {cells} cells where the table has {}, so its key may have \
                 shifted; quote cells that hold {delimiter:?}, or pass --delimiter{}",
                self.width,
                self.advice,
            );
        }
        let Some(key) = row.cells().nth(self.column) else {
            bail!(
                "{location}: the row has no column {}, only {cells} when split at {delimiter:?}; \
                 fix or remove the row, or pass --delimiter{}",
                self.column + 1,
                self.advice,
            );
        };
        if key.trim().contains('\n') {
            bail!("{location}: the key runs over several lines; is a closing quote missing?");
        }
        Ok(key)
    }
}

/// The header is the first row that has the name, under whichever delimiter splits it most.
fn layout_by_name(
    sample: &SampleLines<'_>,
    file: &str,
    name: &str,
    options: &Options,
) -> Result<Layout> {
    let tables = split_by_each_delimiter(sample, options);
    let headers = tables.iter().filter_map(|(delimiter, rows)| {
        let row = rows.iter().position(|cells| !columns_named(cells, name).is_empty())?;
        Some((*delimiter, row, &rows[row]))
    });
    let best = headers.min_by_key(|&(_, row, cells)| (row, usize::MAX - cells.len()));
    let Some((delimiter, row, cells)) = best else {
        let first_rows = tables.iter().filter_map(|(_, rows)| rows.first());
        match first_rows.max_by_key(|cells| cells.len()) {
            Some(cells) => bail!(
                "{file} has no column named {name:?}; its first row is {:.300}",
                format!("{cells:?}")
            ),
            None => bail!("{file} has no whole row, so no column named {name:?}"),
        }
    };
    let &[column] = columns_named(cells, name).as_slice() else {
        bail!("{file} has several columns named {name:?}; give --column a number, with --header");
    };
    if row > 0 {
        warn(format_args!("{file}: the header is row {}; the rows above it were skipped", row + 1));
    }
    Ok(Layout { delimiter, column, width: cells.len(), rows_skipped: row + 1, advice: "" })
}

/// The columns with exactly this name or, failing that, with it in any case or padding.
fn columns_named(cells: &[String], name: &str) -> Vec<usize> {
    let matching = |is_match: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..cells.len()).filter(|&column| is_match(&cells[column])).collect()
    };
    let exact = matching(&|cell| cell == name);
    let loose = |text: &str| text.trim().to_lowercase();
    if exact.is_empty() { matching(&|cell| loose(cell) == loose(name)) } else { exact }
}

/// With no name to go by, the delimiter is the one that splits every row.
fn layout_by_number(
    sample: &SampleLines<'_>,
    file: &str,
    number: NonZero<usize>,
    options: &Options,
) -> Result<Layout> {
    let tables = split_by_each_delimiter(sample, options);
    let splits_every_row =
        |rows: &[Vec<String>]| !rows.is_empty() && rows.iter().all(|cells| cells.len() > 1);
    let fitting: Vec<_> = tables.iter().filter(|(_, rows)| splits_every_row(rows)).collect();
    let (delimiter, rows) = match fitting[..] {
        [only] => only,
        [(one, _), (other, _), ..] => bail!(
            "{file}: both {:?} and {:?} split every row; say which with --delimiter",
            char::from(*one),
            char::from(*other),
        ),
        // One column, or uneven rows. The delimiter that splits most will show which.
        [] => (tables.iter().rev())
            .max_by_key(|(_, rows)| rows.iter().filter(|cells| cells.len() > 1).count())
            .expect("there is a delimiter to try"),
    };
    let column = number.get() - 1;
    if options.header
        && let Some(name) = rows.first().and_then(|cells| cells.get(column))
    {
        // Printed so that the user can notice a title above the header, or columns that have moved.
        print_status(format_args!("{file}: column {number} is headed {}", quote(name)));
    }
    Ok(Layout {
        delimiter: *delimiter,
        column,
        width: rows.first().map_or(usize::MAX, Vec::len),
        rows_skipped: options.header.into(),
        advice: "; if other lines stand above the header, give --column a name",
    })
}

/// The sample's rows under each delimiter that it might use.
fn split_by_each_delimiter(
    sample: &SampleLines<'_>,
    options: &Options,
) -> Vec<(u8, Vec<Vec<String>>)> {
    let split = |&delimiter: &u8| {
        let mut rows = Rows::new(delimiter);
        // An error here may be due to the wrong delimiter. A real one recurs when the whole file is
        // read.
        let cells = sample.iter().filter_map(|(line, location)| {
            Some(rows.push(line, *location).ok()??.cells().map(str::to_owned).collect())
        });
        (delimiter, cells.collect())
    };
    options
        .delimiter
        .as_ref()
        .map_or(&DELIMITERS[..], std::slice::from_ref)
        .iter()
        .map(split)
        .collect()
}
