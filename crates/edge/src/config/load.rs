//! Reads the configuration from a file, or makes one from the flags.

use std::path::Path;

use forestall_setup::{ConfigError, Problem, decode_text};
use serde::Deserialize;

use super::file::{File, SiteTable};
use super::flags::{Flags, Source};
use super::route_table::RouteTable;
use super::settings::Settings;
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
            Source::File(path) => {
                let text = decode_text(path).map_err(|why| ConfigError::about(path, why))?;
                let base = path.parent().unwrap_or(Path::new(""));
                let settings = read_file(&text).and_then(|file| Settings::build(file, base, flags));
                let mut settings = settings.map_err(|problem| problem.in_file(path, &text))?;
                let line_ends: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
                for offset in &mut settings.route_lines {
                    *offset = line_ends.partition_point(|end| end < offset) + 1;
                }
                settings.sources.files.push(path.clone());
                return Ok(settings);
            }
        };
        let file = File { site: vec![SiteTable::with(route)], ..File::default() };
        Ok(Settings::build(file, Path::new(""), flags)?)
    }
}

fn read_file(text: &str) -> Result<File, Problem> {
    let mut document = toml::de::DeTable::parse(text)?;
    site_defaults::apply(document.get_mut())?;
    lint::check(document.get_ref())?;
    Ok(File::deserialize(toml::de::Deserializer::from(document))?)
}
