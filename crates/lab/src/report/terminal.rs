//! Writes a report as plain text. Charts are left to the page.

use forestall_logs::printable;

use super::{Block, Report, Table, Value, Visibility};

const LINE_CHARS: usize = 100;
const CELL_CHARS_MAX: usize = 56;

pub(super) fn render(report: &Report) -> String {
    let mut text = wrapped(&report.conclusion);
    let mut follows_heading = false;
    for (block, _) in report.blocks.iter().filter(|(_, shown)| *shown == Visibility::Everywhere) {
        let lines = match block {
            Block::Heading(heading) => printable(heading) + "\n",
            Block::Text(paragraph) => wrapped(paragraph),
            Block::Code(code) => code.lines().map(|line| indented(&printable(line))).collect(),
            Block::Figures(figures) => {
                let row = |(label, value): &(_, Value)| vec![cell(label), cell(value)];
                aligned(&figures.iter().map(row).collect::<Vec<_>>(), |column| column == 1)
            }
            Block::Table(table) => tabulated(table),
            Block::Lines(_) | Block::Bars(_) => continue,
        };
        if !follows_heading {
            text.push('\n');
        }
        follows_heading = matches!(block, Block::Heading(_));
        text.push_str(&lines);
    }
    text
}

fn wrapped(paragraph: &str) -> String {
    let mut text = String::new();
    let mut column = 0;
    for word in printable(paragraph).split(' ') {
        let len = word.chars().count();
        if column > 0 {
            let fits = column + 1 + len <= LINE_CHARS;
            text.push(if fits { ' ' } else { '\n' });
            column = if fits { column + 1 } else { 0 };
        }
        text.push_str(word);
        column += len;
    }
    text + "\n"
}

fn tabulated(table: &Table) -> String {
    let mut rows = vec![table.columns.iter().map(cell).collect()];
    let shown = table.rows.iter().take(table.terminal_rows_max);
    rows.extend(shown.map(|row| row.iter().map(cell).collect()));
    aligned(&rows, |column| table.is_numeric(column))
}

fn cell(value: &impl ToString) -> String {
    let text = printable(value.to_string());
    if text.chars().count() <= CELL_CHARS_MAX {
        return text;
    }
    text.chars().take(CELL_CHARS_MAX - 1).chain(['…']).collect()
}

fn aligned(rows: &[Vec<String>], is_numeric: impl Fn(usize) -> bool) -> String {
    let column = |index| {
        let cells = rows.iter().filter_map(|row| row.get(index));
        (cells.map(|cell: &String| cell.chars().count()).max().unwrap_or(0), is_numeric(index))
    };
    let columns: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(column).collect();
    let pad = |(cell, &(width, is_numeric)): (&String, &(usize, bool))| {
        if is_numeric { format!("{cell:>width$}") } else { format!("{cell:width$}") }
    };
    let line = |row: &Vec<_>| row.iter().zip(&columns).map(pad).collect::<Vec<_>>().join("  ");
    rows.iter().map(|row| indented(&line(row))).collect()
}

fn indented(line: &str) -> String {
    format!("  {line}").trim_end().to_owned() + "\n"
}
