//! `forestall check`: reads an edge's or a publisher's file as it would, and starts nothing.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use forestall_edge::admin;
use forestall_edge::config::{AdminPort, Flags, Settings, read_options};
use forestall_setup::config::Texts;
use forestall_setup::decode_text;

use crate::exit::CommandResult;
use crate::messages::pluralize;

#[derive(Debug, clap::Args)]
pub(crate) struct Check {
    /// The file of an edge, or of an id publisher
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The running edge's admin port, to learn what a reload would drop from its cache [default:
    /// the file's]
    #[arg(long, value_name = "ADDR")]
    admin: Option<AdminPort>,
    /// Print it as one file, with its includes and variables filled in and its secrets hidden
    #[arg(long)]
    print: bool,
}

impl Check {
    pub(crate) async fn run(self) -> CommandResult {
        let contents = if is_publisher_config(&self.config) {
            self.check_publisher()?
        } else {
            self.check_edge().await?
        };
        let verdict = format!("{} is valid: {contents}", self.config.display());
        if self.print {
            writeln!(io::stderr(), "forestall: {verdict}")?;
        } else {
            writeln!(io::stdout(), "{verdict}")?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns what the file has.
    fn check_publisher(&self) -> Result<String> {
        let settings = crate::ids::load_settings(&self.config)?;
        let texts = Texts::default();
        let document = crate::ids::read_document(&self.config, &texts)?;
        for warning in document.warnings() {
            writeln!(io::stderr(), "forestall: {warning}")?;
        }
        if self.print {
            write!(io::stdout(), "{}", document.to_toml())?;
        }
        Ok(pluralize(settings.sets.len() as u64, "set"))
    }

    /// Returns what the file has.
    async fn check_edge(&self) -> Result<String> {
        let flags = Flags { admin: self.admin, ..Flags::default() };
        let mut merged = String::new();
        let settings = Settings::from_file(&self.config, &flags, read_options(), |document| {
            if self.print {
                merged = document.to_toml();
            }
        })?;
        for warning in settings.warnings() {
            writeln!(io::stderr(), "forestall: {warning}")?;
        }
        for loss in admin::cache_losses(&settings).await {
            writeln!(io::stderr(), "forestall: at a reload, {}", settings.hide_secrets(&loss))?;
        }
        for advice in settings.id_advice().await {
            writeln!(io::stderr(), "forestall: {}", settings.hide_secrets(&advice))?;
        }
        write!(io::stdout(), "{merged}")?;
        Ok(pluralize(settings.route_count() as u64, "route"))
    }
}

/// A file that cannot be read is left to the edge's reader, which says why.
fn is_publisher_config(path: &Path) -> bool {
    // A pipe can be read only once.
    if !path.is_file() {
        return false;
    }
    let Ok(text) = decode_text(path) else { return false };
    let Ok(table) = text.parse::<toml::Table>() else { return false };
    table.contains_key("sets") && !table.contains_key("site")
}
