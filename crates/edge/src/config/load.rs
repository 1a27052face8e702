//! Reads the configuration from its files, or makes one from the flags.

use std::cell::RefCell;
use std::path::Path;

use forestall_setup::config::{Document, Options, Texts};
use forestall_setup::{ConfigError, Problem};

use super::file::{File, SiteTable};
use super::flags::{Flags, Source};
use super::mounts::Mounts;
use super::route_table::RouteTable;
use super::settings::Settings;
use super::sources::{Sources, read_document, read_options};
use super::{lint, site_defaults};

impl Settings {
    /// Reads and validates. Paths in a file are relative to that file, and paths in flags to the
    /// working directory.
    pub fn new(source: &Source, flags: &Flags) -> Result<Settings, ConfigError> {
        let route = match source {
            Source::Folder(root) => RouteTable::for_folder(root),
            Source::Php(root, address) => RouteTable::for_php(root, address),
            Source::Origin(url) => RouteTable::for_origin(url),
            Source::Deployment { store, site } => {
                RouteTable::for_deployment(store, site.as_deref())
            }
            Source::File(path) => return Settings::from_file(path, flags, read_options(), |_| ()),
        };
        let file = File { site: vec![SiteTable::with(route)], ..File::default() };
        Ok(Settings::build(file, Path::new(""), flags)?)
    }

    /// Reads and validates a file. If it is valid, `inspect` gets it with its includes merged.
    pub fn from_file(
        path: &Path,
        flags: &Flags,
        options: Options<'_>,
        inspect: impl FnOnce(&Document<'_>),
    ) -> Result<Settings, ConfigError> {
        let mounts = RefCell::new(Mounts::default());
        let on_path = |path: &Path| mounts.borrow_mut().add_around(path);
        let texts = Texts::default();
        let document = read_document(path, &texts, Options { on_path: &on_path, ..options })?;
        let base = path.parent().unwrap_or(Path::new(""));
        let settings = read_tables(&document).and_then(|file| Settings::build(file, base, flags));
        let mut settings = settings.map_err(|problem| document.error(problem))?;
        settings.sources = Sources::new(&document, &settings.route_lines, mounts.take());
        for offset in &mut settings.route_lines {
            *offset = document.position(*offset).line;
        }
        inspect(&document);
        Ok(settings)
    }

    /// `message` without what may be secret in this configuration.
    pub fn hide_secrets(&self, message: &str) -> String {
        self.sources.redactor.hide(message)
    }
}

fn read_tables(document: &Document<'_>) -> Result<File, Problem> {
    let mut table = document.table.clone();
    site_defaults::apply(&mut table)?;
    lint::check(&table, document)?;
    document.deserialize(&table)
}
