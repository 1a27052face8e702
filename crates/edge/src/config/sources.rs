//! Reads a configuration's files, and keeps what is needed of them afterwards.

use std::path::{Path, PathBuf};

use forestall_http1::{Headers, Name};
use forestall_policy::credentials;
use forestall_setup::ConfigError;
use forestall_setup::config::{Document, Options, Redactor, Texts};

use super::mounts::{Mounts, OrdinaryFiles};
use super::paths;

#[derive(Debug, Default)]
pub(super) struct Sources {
    /// The main file comes first.
    pub(super) files: Vec<PathBuf>,
    /// For each route, an index into `files`.
    route_files: Vec<usize>,
    pub(super) warnings: Vec<String>,
    pub(super) redactor: Redactor,
    /// As they were before any file in them was read.
    pub(super) mounts: Mounts,
    pub(super) ordinary_files: OrdinaryFiles,
}

impl Sources {
    pub(super) fn new(document: &Document<'_>, route_offsets: &[usize], mounts: Mounts) -> Sources {
        let files: Vec<_> = document.paths().map(Path::to_owned).collect();
        let mut ordinary_files = OrdinaryFiles::default();
        if !mounts.is_empty() {
            ordinary_files = OrdinaryFiles::new(&files[0], document.includes());
        }
        Sources {
            files,
            route_files: route_offsets.iter().map(|&at| document.position(at).file).collect(),
            warnings: document.warnings().collect(),
            redactor: document.redactor(),
            mounts,
            ordinary_files,
        }
    }

    /// `None` unless there are several files.
    pub(super) fn file_of_route(&self, route: usize) -> Option<&Path> {
        if self.files.len() > 1 { Some(&self.files[self.route_files[route]]) } else { None }
    }
}

/// How an edge's file is read: with its includes, and with this process's environment.
pub fn read_options() -> Options<'static> {
    Options {
        environment: &|name| std::env::var_os(name),
        is_credential,
        has_includes: true,
        on_path: &|_| (),
    }
}

/// Reads an edge's files. Every path in the result is relative to the main file, and
/// `options.on_path` has been told of each.
pub(super) fn read_document<'a>(
    path: &Path,
    texts: &'a Texts,
    options: Options<'a>,
) -> Result<Document<'a>, ConfigError> {
    let mut document = Document::read(path, texts, options)?;
    let base = path.parent().unwrap_or(Path::new(""));
    paths::rebase(&mut document, &|named| (options.on_path)(&base.join(named)));
    Ok(document)
}

/// Whether the cache would take a header of this name for a credential.
fn is_credential(name: &str) -> bool {
    let Some(name) = Name::parse(name.as_bytes()) else { return false };
    let mut headers = Headers::new();
    headers.append(name, "a=b");
    credentials::has_any(&headers)
}
