//! Writes a report as one page. It has no script, and its policy forbids fetching anything.

use super::svg::Charts;
use super::text::escape_html;
use super::{Block, Report, Table, Value};

const STYLE: &str = include_str!("page.css");

pub(super) fn render(report: &Report) -> String {
    let mut charts = Charts::default();
    let blocks: String = report.blocks.iter().map(|(it, _)| block(it, &mut charts)).collect();
    let title = escape_html(&report.title);
    let conclusion = escape_html(&report.conclusion);
    let version = env!("CARGO_PKG_VERSION");
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{STYLE}</style>
</head>
<body>
<header><p class="title">{title}</p><h1>{conclusion}</h1></header>
<main>
{blocks}</main>
<footer>Made by Forestall {version}</footer>
</body>
</html>
"#
    )
}

fn block(block: &Block, charts: &mut Charts) -> String {
    let html = match block {
        Block::Heading(text) => format!("<h2>{}</h2>", escape_html(text)),
        Block::Text(text) => format!("<p>{}</p>", escape_html(text)),
        Block::Code(code) => {
            format!("<pre>{}</pre>", code.lines().map(escape_html).collect::<Vec<_>>().join("\n"))
        }
        Block::Figures(figures) => {
            let figure = |(label, value): &(String, Value)| {
                format!("<div><dt>{}</dt>{}</div>", escape_html(label), element("dd", "", value))
            };
            format!("<dl>{}</dl>", figures.iter().map(figure).collect::<String>())
        }
        Block::Table(rows) => table(rows),
        Block::Lines(chart) => charts.lines(chart),
        Block::Bars(chart) => charts.bars(chart),
    };
    html + "\n"
}

fn table(table: &Table) -> String {
    let heading = |(column, name): (usize, &String)| {
        format!(r#"<th scope="col"{}>{}</th>"#, class(table.is_numeric(column)), escape_html(name))
    };
    // On a narrow screen, page.css puts each cell under its column's name.
    let cell = |(value, name): (&Value, &String)| {
        element("td", &format!(r#" data-label="{}""#, escape_html(name)), value)
    };
    let row = |row: &Vec<Value>| {
        format!("<tr>{}</tr>\n", row.iter().zip(&table.columns).map(cell).collect::<String>())
    };
    let head: String = table.columns.iter().enumerate().map(heading).collect();
    let body: String = table.rows.iter().map(row).collect();
    let width = match table.columns.len() {
        ..=3 => "narrow",
        4..=6 => "wide",
        _ => "widest",
    };
    format!(
        "<table class=\"{width}\"><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"
    )
}

fn element(tag: &str, attributes: &str, value: &Value) -> String {
    let pointer = value.pointer.as_ref().map(|at| format!(r#" data-json="{}""#, escape_html(at)));
    let class = class(value.is_number());
    let pointer = pointer.unwrap_or_default();
    format!("<{tag}{class}{pointer}{attributes}>{}</{tag}>", escape_html(&value.to_string()))
}

fn class(is_number: bool) -> &'static str {
    if is_number { r#" class="number""# } else { "" }
}
