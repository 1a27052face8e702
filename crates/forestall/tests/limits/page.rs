//! The page of limits, from which each trial takes its value.

use std::fs;
use std::time::Duration;

const PAGE: &str = include_str!("../../../../docs/limits.md");

/// A row's value, as the page words it.
pub(crate) struct Value(&'static str);

pub(crate) fn row(limit: &str) -> Value {
    Value(rows().find(|row| row.0 == limit).unwrap_or_else(|| panic!("no row {limit:?}")).1)
}

impl Value {
    /// Its first number, in bytes or seconds if it has a unit.
    pub(crate) fn number(&self) -> usize {
        let mut words = self.0.split(' ').map(|word| word.replace(',', ""));
        let number: usize = words.next().unwrap().parse().unwrap();
        match words.next().as_deref() {
            Some("KiB") => number << 10,
            Some("MiB") => number << 20,
            Some("GiB") => number << 30,
            Some("h") => number * 3600,
            _ => number,
        }
    }

    pub(crate) fn time(&self) -> Duration {
        Duration::from_secs(self.number() as u64)
    }

    /// For a value that the trial spells out for itself.
    #[track_caller]
    pub(crate) fn is(&self, words: &str) {
        assert!(self.0.starts_with(words), "the page says {:?}", self.0);
    }
}

fn rows() -> impl Iterator<Item = (&'static str, &'static str)> {
    let cells = |line: &'static str| {
        let mut cells = line.strip_prefix("| ")?.split('|').map(str::trim);
        cells.next().zip(cells.next())
    };
    PAGE.lines().filter_map(cells).filter(|&(limit, _)| limit != "Limit")
}

#[test]
fn every_row_has_a_trial() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/limits")).unwrap();
    let source: String = files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    let mut limits: Vec<_> = rows().map(|(limit, _)| limit).collect();
    limits.sort_unstable();
    assert!(limits.len() > 50 && limits.is_sorted_by(|a, b| a != b), "each needs its own name");

    limits.retain(|limit| !source.contains(&format!("row({limit:?})")));
    assert!(limits.is_empty(), "nothing tries {limits:?}");
}
