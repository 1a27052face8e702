//! Finds the files that an item of `include` names.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use glob::Pattern;

/// How many names the search for one pattern may look at.
const NAMES_MAX: usize = 1_000_000;

/// What editors, package managers and operators add to the name of a copy that is not in use.
const BACKUP_ENDINGS: &[&str] = &[
    "~",
    ".bak",
    ".disabled",
    ".dpkg-bak",
    ".dpkg-dist",
    ".dpkg-new",
    ".dpkg-old",
    ".old",
    ".orig",
    ".rej",
    ".rpmnew",
    ".rpmorig",
    ".rpmsave",
    ".save",
    ".swp",
    ".tmp",
    ".ucf-dist",
    ".ucf-new",
    ".ucf-old",
];

/// A file's name or a pattern, and the folder that it is relative to.
#[derive(Clone, Debug)]
pub struct Include {
    pub(super) folder: PathBuf,
    pub(super) pattern: String,
}

/// What a search found.
#[derive(Debug, Default)]
pub struct Matches {
    /// The files, sorted by path.
    pub files: Vec<PathBuf>,
    /// The folders in which another file could come to match.
    pub folders: Vec<PathBuf>,
    names_seen: usize,
    /// The real paths of the folders that `**` has entered, since links can form a loop.
    entered: HashSet<(PathBuf, usize)>,
}

impl Include {
    /// Whether it has wildcards, and so may match no file.
    pub(super) fn is_pattern(&self) -> bool {
        has_wildcards(&self.pattern)
    }

    /// Searches the file system. A name without wildcards is returned even if it does not exist.
    pub fn find(&self) -> Result<Matches, String> {
        let mut matches = Matches::default();
        if !self.is_pattern() {
            matches.files.push(self.folder.join(&self.pattern));
            return Ok(matches);
        }
        let mut parts: Vec<_> = self.pattern.split('/').filter(|part| !part.is_empty()).collect();
        if parts.last() == Some(&"**") {
            parts.push("*");
        }
        let root = if self.pattern.starts_with('/') { Path::new("/") } else { &self.folder };
        let mut pending = vec![(root.to_owned(), &parts[..])];
        while let Some((path, parts)) = pending.pop() {
            match parts {
                // A link that leads nowhere is kept, and fails when it is read.
                [] if path.is_dir() || path.symlink_metadata().is_err() => {}
                [] => matches.files.push(path),
                ["**", rest @ ..] => {
                    if matches.enter(&path, parts.len()) {
                        let names = matches.list(&path)?;
                        pending.extend(names.iter().map(|name| (path.join(name), parts)));
                        pending.push((path, rest));
                    }
                }
                [part, rest @ ..] if has_wildcards(part) => {
                    let pattern = Pattern::new(part)
                        .map_err(|error| format!("{part:?} is not a pattern: {}", error.msg))?;
                    let mut names = matches.list(&path)?;
                    names.retain(|name| pattern.matches(&name.to_string_lossy()));
                    pending.extend(names.iter().map(|name| (path.join(name), rest)));
                }
                [name, rest @ ..] => pending.push((path.join(name), rest)),
            }
        }
        matches.files.sort();
        Ok(matches)
    }
}

impl Matches {
    /// Whether `path` is a folder that this `**` has not been in yet.
    fn enter(&mut self, path: &Path, parts_left: usize) -> bool {
        let real = or_current(path).canonicalize();
        real.is_ok_and(|real| real.is_dir() && self.entered.insert((real, parts_left)))
    }

    /// The names in a folder that a wildcard may match. A folder that is not there has none.
    fn list(&mut self, folder: &Path) -> Result<Vec<OsString>, String> {
        let folder = or_current(folder);
        let unreadable = |error| format!("{}: {error}; check its permissions", folder.display());
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(Vec::new());
            }
            Err(error) => return Err(unreadable(error)),
        };
        self.folders.push(folder.to_owned());
        let mut names = Vec::new();
        for entry in entries {
            self.names_seen += 1;
            if self.names_seen > NAMES_MAX {
                return Err(format!("this searches over {NAMES_MAX} names; narrow the pattern"));
            }
            let name = entry.map_err(unreadable)?.file_name();
            if !is_hidden_or_backup(&name.to_string_lossy()) {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }
}

fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

fn has_wildcards(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// The hidden names include Kubernetes' `..data`, behind which each file would be found again.
fn is_hidden_or_backup(name: &str) -> bool {
    name.starts_with(['.', '#'])
        || name == "lost+found"
        || BACKUP_ENDINGS.iter().any(|ending| name.ends_with(ending))
}
