//! Turns an nginx configuration into Forestall's.
//!
//! `nginx` reads the files, `site` and `locations` decide which requests each block gets, `script`
//! runs `if`, `rewrite`, `set` and `map` for every kind of request, and `route` writes the keys.
//! Where a directive that guards access cannot be carried over, its routes refuse every request.

mod condition;
mod context;
mod file;
mod listeners;
mod locations;
mod logs;
mod nginx;
mod origins;
mod pcre;
mod report;
mod route;
mod script;
mod site;
mod toml;
mod value;

use std::path::Path;

use nginx::{Disk, FileSystem, NoFiles};
pub use report::{ImportError, Note, NoteKind, Source};

/// A configuration, and what its user must know about it.
#[derive(Debug)]
pub struct Import {
    /// The text of a `forestall.toml`.
    pub configuration: String,
    /// Ordered by file and line. Each is also a comment in `configuration`.
    pub notes: Vec<Note>,
}

/// Imports a whole `nginx.conf` or a file of `server` blocks, with the files that it includes.
pub fn import_nginx(path: &Path) -> Result<Import, ImportError> {
    let text = Disk.read(path).map_err(|why| ImportError::in_file(path, why))?;
    import(&text, path, &Disk)
}

/// Imports `text` as if no other file existed. It never touches the file system.
pub fn import_nginx_text(text: &str) -> Result<Import, ImportError> {
    import(text.trim_start_matches('\u{feff}'), Path::new("nginx.conf"), &NoFiles)
}

fn import(text: &str, path: &Path, files: &dyn FileSystem) -> Result<Import, ImportError> {
    let loaded = nginx::load(text, path, files)?;
    file::translate(&loaded, path, files)
}
