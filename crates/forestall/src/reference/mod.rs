//! Generates `docs/reference` and the JSON Schema from the code, and fails if what is there differs.
//!
//! `make reference` writes them.

mod commands;
mod configuration;
mod definitions;
mod metrics;
mod schema;

use std::fs;
use std::path::{Path, PathBuf};

#[test]
fn the_commands_are_current() {
    compare("commands.md", &commands::page());
}

#[test]
fn the_configuration_keys_are_current() {
    compare("configuration.md", &configuration::page());
}

#[test]
fn the_metrics_are_current() {
    compare("metrics.md", &metrics::page());
}

#[test]
fn the_schema_is_current() {
    compare_file("crates/forestall/src/schema.json", &schema::text());
}

fn compare(name: &str, page: &str) {
    let page = format!("<!-- `make reference` writes this page from the code. -->\n\n{page}");
    compare_file(&format!("docs/reference/{name}"), &page);
}

fn compare_file(name: &str, text: &str) {
    let path = in_repository(name);
    if std::env::var_os("FORESTALL_REWRITE").is_some() {
        fs::write(&path, text).unwrap();
    }
    let kept = fs::read_to_string(path).unwrap();
    let differs = kept.lines().zip(text.lines()).find(|(kept, made)| kept != made);
    assert!(kept == text, "{name} is stale; run `make reference`: {differs:#?}");
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A Markdown table and the blank line before it, or nothing if there are no rows.
fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let row = |cells: [String; N]| {
        let cells = cells.map(|cell| cell.replace('|', "\\|").replace('\n', " "));
        format!("| {} |\n", cells.join(" | "))
    };
    let rows: String = rows.into_iter().map(row).collect();
    if rows.is_empty() {
        return rows;
    }
    format!("\n{}{}|\n{rows}", row(head.map(str::to_owned)), "|---".repeat(N))
}

/// Takes a last `[label: value]` off the end of `text`, and returns the value.
fn take_annotation(text: &mut String, label: &str) -> Option<String> {
    let (before, value) = text.strip_suffix(']')?.rsplit_once(&format!(" [{label}: "))?;
    let value = value.to_owned();
    text.truncate(before.len());
    Some(value)
}
