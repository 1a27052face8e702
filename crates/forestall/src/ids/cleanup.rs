//! `forestall ids cleanup`: removes what the publisher made in a database.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Error;
use forestall_filter::KeyType;
use forestall_publisher::{Database, Source};

use super::load_settings;
use crate::exit::{CommandResult, UsageError};

#[derive(Debug, clap::Args)]
pub(super) struct Cleanup {
    /// The database, as for `ids publish`
    #[arg(long, value_name = "URL", required_unless_present = "config")]
    source: Option<String>,
    /// Read the database's password from this file, not from FORESTALL_SOURCE_PASSWORD
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Clean up each database of this publisher's file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["source", "password_file"])]
    config: Option<PathBuf>,
}

impl Cleanup {
    pub(super) async fn run(self) -> CommandResult {
        let sources = match &self.config {
            Some(path) => load_settings(path)?.sets.into_iter().map(|set| set.source).collect(),
            None => vec![self.source()?],
        };
        for source in sources {
            let removed = source.clean_up().await.map_err(Error::msg)?;
            if removed.is_empty() {
                writeln!(io::stdout(), "{source}: nothing to remove")?;
            }
            for thing in removed {
                writeln!(io::stdout(), "{source}: removed {}", thing.escape_debug())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The whole database is cleaned up, so no table is named.
    fn source(&self) -> Result<Source, UsageError> {
        let database = Database {
            url: self.source.as_deref().unwrap_or_default(),
            table: "",
            column: "",
            condition: None,
            key_type: KeyType::Text,
            password_file: self.password_file.as_deref(),
            base: Path::new(""),
        };
        Source::database(database).map_err(UsageError)
    }
}
