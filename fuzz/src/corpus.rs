//! What a target starts from: its seeds, and a dictionary of the words that its parsers know.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::input::SEPARATOR;
use crate::targets::Target;

const WORD_BYTES_MAX: usize = 32;

/// Writes `seeds/` and `dictionary` into `folder`.
pub(crate) fn write(target: &Target, folder: &Path) {
    fs::create_dir_all(folder.join("seeds")).unwrap();
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(folder.join(format!("seeds/{number}")), seed).unwrap();
    }
    let line = |word: &[u8]| {
        format!("\"{}\"\n", word.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>())
    };
    let words = words(target);
    let lines: String = words.iter().map(String::as_bytes).chain([SEPARATOR]).map(line).collect();
    fs::write(folder.join("dictionary"), lines).unwrap();
}

/// The short strings in the parsers' source, and the names of their fields. Without a sanitizer,
/// libFuzzer cannot see what a string is compared with.
pub(crate) fn words(target: &Target) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    for path in target.sources.iter().flat_map(|source| files(&format!("crates/{source}"))) {
        for line in fs::read_to_string(path).unwrap().lines() {
            let field = line.split_once(": ").and_then(|(before, _)| before.rsplit(' ').next());
            let field = field.filter(|_| line.ends_with(',') && !line.starts_with("     "));
            let found = line.split('"').skip(1).step_by(2).chain(field);
            let found = found.filter(|word| (2..=WORD_BYTES_MAX).contains(&word.len()));
            words.extend(found.map(str::to_owned));
        }
    }
    words
}

/// A path in the repository.
pub(crate) fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}

pub(crate) fn read(relative: &str) -> Vec<u8> {
    fs::read(path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
}

/// The file at a path in the repository, or those that lie directly in that folder.
pub(crate) fn files(relative: &str) -> Vec<PathBuf> {
    let path = path(relative);
    if path.is_file() {
        return vec![path];
    }
    let entries = fs::read_dir(path).unwrap_or_else(|error| panic!("{relative}: {error}"));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.is_file());
    paths.sort();
    paths
}
