//! Generates `docs/reference` from the code, and fails if what is there differs.
//!
//! `make reference` writes the pages.

mod commands;
mod configuration;
mod metrics;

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

fn compare(name: &str, page: &str) {
    let path = in_repository("docs/reference").join(name);
    let page = format!("<!-- `make reference` writes this page from the code. -->\n\n{page}");
    if std::env::var_os("FORESTALL_REWRITE").is_some() {
        fs::write(&path, &page).unwrap();
    }
    let kept = fs::read_to_string(path).unwrap();
    let differs = kept.lines().zip(page.lines()).find(|(kept, made)| kept != made);
    assert!(kept == page, "docs/reference/{name} is stale; run `make reference`: {differs:#?}");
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
